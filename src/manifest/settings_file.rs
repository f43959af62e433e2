//! Reads a settings file into a type, and says on which line a fault is.

use serde::de::DeserializeOwned;
use serde_json::Value;
use serde_path_to_error::Segment;
use serde_saphyr::granit_parser::{Event, Parser};

use super::{
    SourceFile,
    documents::{decode, documents},
    limits::Budget,
    problem::Problem,
};

/// The first document of a file such as `release-metadata`.
pub struct SettingsFile {
    path: String,
    text: String,
    pub value: Value,
}

/// Where the parser is in one open list or map.
enum Open {
    List { index: usize },
    Map { awaits_key: bool },
}

impl SettingsFile {
    pub fn read(file: &SourceFile) -> Result<Self, Problem> {
        let (text, mut first) = (decode(&file.path, &file.bytes)?, None);
        documents(&file.path, &text, &mut Budget::default(), |document| {
            first.get_or_insert(document.value);
        })?;
        let value = first.ok_or_else(|| Problem::in_file(&file.path, "the file is empty"))?;
        Ok(Self { path: file.path.clone(), text: text.into(), value })
    }

    pub fn parse<T: DeserializeOwned>(&self) -> Result<T, Problem> {
        serde_path_to_error::deserialize(&self.value).map_err(|error| {
            let step = |segment: &Segment| match segment {
                Segment::Seq { index } => index.to_string(),
                other => other.to_string(),
            };
            self.problem(&error.path().iter().map(step).collect::<Vec<_>>(), error.to_string())
        })
    }

    /// `path` has a key or a position for each level.
    pub fn problem(&self, path: &[impl AsRef<str>], message: impl Into<String>) -> Problem {
        Problem::at(&self.path, line_of(&self.text, path), message)
    }
}

/// The line of the path, or of as much of it as is written out.
fn line_of(text: &str, path: &[impl AsRef<str>]) -> usize {
    let (mut open, mut line, mut reached) = (Vec::new(), 1, 0);
    for (event, span) in Parser::new_from_str(text).map_while(Result::ok) {
        if matches!(event, Event::SequenceEnd | Event::MappingEnd) {
            open.pop();
            if open.len() < reached {
                break;
            }
            continue;
        } else if !event.is_node() {
            continue;
        }
        let step = match (open.last_mut(), &event) {
            (Some(Open::List { index }), _) => Some(std::mem::replace(index, *index + 1).to_string()),
            (Some(Open::Map { awaits_key }), event) => {
                match (std::mem::replace(awaits_key, !*awaits_key), event) {
                    (true, Event::Scalar(key, ..)) => Some(key.to_string()),
                    _ => None,
                }
            }
            (None, _) => None,
        };
        let is_next = open.len() == reached + 1;
        if is_next && step.is_some() && step.as_deref() == path.get(reached).map(AsRef::as_ref) {
            (line, reached) = (span.start.line(), reached + 1);
        } else if step.is_some() && open.len() <= reached {
            break;
        }
        match event {
            Event::SequenceStart(..) => open.push(Open::List { index: 0 }),
            Event::MappingStart(..) => open.push(Open::Map { awaits_key: true }),
            _ => {}
        }
    }
    line
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_is_found_among_keys_of_the_same_name() {
        let text =
            "# b: 1\na:\n  b: {c: b}\nb:\n- c: 1\n  d: [c]\n- d: c\n\n  c:\n    e: 1\nc: 2\nf: {e: 1}\n";
        for (path, line) in [
            ("b", 4),
            ("a b", 3),
            ("b 1", 7),
            ("b 1 c", 9),
            ("b 1 c e", 10),
            ("c", 11),
            ("b 0 e", 5),
            ("c e", 11),
            ("x", 1),
        ] {
            assert_eq!(line_of(text, &path.split(' ').collect::<Vec<_>>()), line, "{path}");
        }
    }
}
