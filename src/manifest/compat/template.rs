//! The Go template actions that files in CVO's `manifests/` folder use.

use std::collections::BTreeMap;

use crate::manifest::{Inputs, limits, problem::Problem, selection};

pub fn render(
    path: &str,
    text: &str,
    inputs: &Inputs,
    images: &BTreeMap<String, String>,
) -> Result<String, Problem> {
    let mut rendered = String::with_capacity(text.len());
    for (index, mut rest) in text.split_inclusive('\n').enumerate() {
        let problem = |message: String| Problem::at(path, index + 1, message);
        while let Some((before, after)) = rest.split_once("{{") {
            let (action, after) = split_action(after).ok_or_else(|| problem("unclosed `{{`".into()))?;
            rendered.push_str(before);
            rendered.push_str(&evaluate(action.trim(), inputs, images).map_err(problem)?);
            if rendered.len() > text.len() + limits::OBJECT_BYTES {
                return Err(problem(format!(
                    "the template grows by more than {} KiB",
                    limits::OBJECT_BYTES >> 10
                )));
            }
            rest = after;
        }
        rendered.push_str(rest);
    }
    Ok(rendered)
}

/// Splits at the `}}` that ends an action, which is not one inside a string.
fn split_action(text: &str) -> Option<(&str, &str)> {
    let (mut quote, mut is_escaped) = (None, false);
    for (index, character) in text.char_indices() {
        match (quote, character) {
            _ if std::mem::take(&mut is_escaped) => {}
            (Some('"'), '\\') => is_escaped = true,
            (Some(open), _) => quote = Some(open).filter(|open| *open != character),
            (None, '"' | '`') => quote = Some(character),
            (None, _) => {
                if let Some(after) = text.get(index..)?.strip_prefix("}}") {
                    return Some((text.get(..index)?, after));
                }
            }
        }
    }
    None
}

/// The escapes that Go's strings share with JSON are enough for manifests.
fn unquote(text: &str) -> Option<String> {
    let raw =
        text.strip_prefix('`').and_then(|text| text.strip_suffix('`')).filter(|text| !text.contains('`'));
    raw.map(String::from).or_else(|| serde_json::from_str(text).ok())
}

fn evaluate(action: &str, inputs: &Inputs, images: &BTreeMap<String, String>) -> Result<String, String> {
    let indexed = action.strip_prefix("index .Images ").and_then(|tag| unquote(tag.trim()));
    if let Some(tag) = indexed.as_deref().or_else(|| action.strip_prefix(".Images.")) {
        return images.get(tag).cloned().ok_or_else(|| format!("image-references has no tag {tag:?}"));
    }
    match action {
        ".ClusterProfile" => Ok(selection::profile(inputs.spec).into()),
        ".ReleaseImage" => inputs.image.map(String::from).ok_or(
            "a release read from a folder has no .ReleaseImage; push it, or lint it with --image".into(),
        ),
        _ => unquote(action).ok_or_else(|| format!("unknown template action {{{{{action}}}}}")),
    }
}
