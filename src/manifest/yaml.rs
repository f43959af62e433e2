//! Builds JSON from YAML parser events, with kubectl's rules for scalars, keys and merges.
//!
//! Messages never quote a value, because the file may hold a Secret.

use std::{
    borrow::Cow,
    collections::{HashMap, HashSet},
};

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Map, Value};
use serde_saphyr::granit_parser::{Event, Parser, ScalarStyle, StrInput, Tag};

use super::{
    limits,
    limits::{Budget, within},
    scalar,
};
use crate::util::{json::Json, weight};

/// A message and the line it is about.
pub type Fault = (usize, String);

pub struct Reader<'a> {
    parser: Parser<'a, StrInput<'a>>,
    line: usize,
    /// Of the document so far, without the items that have been put aside.
    weight: usize,
    anchors: HashMap<usize, Value>,
    splits_lists: bool,
    items: Vec<Item<'a>>,
}

/// A document and the line it starts on.
pub struct Parsed<'a> {
    pub value: Value,
    pub line: usize,
    /// What belongs in its `items`. They stay text, so that a `List` is never one tree.
    pub items: Vec<Item<'a>>,
}

pub struct Item<'a> {
    pub line: usize,
    pub json: Cow<'a, str>,
}

impl<'a> Reader<'a> {
    pub fn new(text: &'a str) -> Self {
        let parser = Parser::new_from_str(text);
        Self { parser, line: 1, weight: 0, anchors: HashMap::new(), splits_lists: true, items: Vec::new() }
    }

    pub fn next_document(&mut self, budget: &mut Budget) -> Result<Option<Parsed<'a>>, Fault> {
        self.document(budget).map_err(|message| (self.line, message))
    }

    fn document(&mut self, budget: &mut Budget) -> Result<Option<Parsed<'a>>, String> {
        self.weight = 0;
        self.anchors.clear();
        loop {
            match self.event()? {
                Event::StreamEnd => return Ok(None),
                event if event.is_node() => {
                    let line = self.line;
                    let value = self.node(event, 0, false, budget)?;
                    return Ok(Some(Parsed { value, line, items: std::mem::take(&mut self.items) }));
                }
                _ => {}
            }
        }
    }

    fn event(&mut self) -> Result<Event<'a>, String> {
        loop {
            match self.parser.next_event() {
                Some(Ok((Event::Comment(..), _))) => {}
                Some(Ok((event, span))) => {
                    self.line = span.start.line();
                    return Ok(event);
                }
                Some(Err(error)) => {
                    self.line = error.marker().line();
                    return Err(format!("invalid YAML: {}", error.info()));
                }
                None => return Ok(Event::StreamEnd),
            }
        }
    }

    fn node(
        &mut self,
        event: Event,
        depth: usize,
        is_items: bool,
        budget: &mut Budget,
    ) -> Result<Value, String> {
        check_depth(depth)?;
        let (anchor, value) = match event {
            Event::Scalar(text, style, anchor, tag) => (anchor, tagged(&text, style, tag.as_deref())?),
            Event::SequenceStart(_, 0, _) if is_items && self.splits_lists => {
                (0, self.put_items_aside(depth, budget)?)
            }
            Event::SequenceStart(_, anchor, _) => (anchor, self.sequence(depth, budget)?),
            Event::MappingStart(_, anchor, _) => (anchor, self.mapping(depth, budget)?),
            Event::Alias(anchor) => {
                let value = self.anchors.get(&anchor).ok_or("an alias refers to a value that contains it")?;
                let value = copy(value, depth, budget)?;
                self.add_weight(weight::of(&value))
                    .map_err(|fault| format!("with its YAML aliases expanded, {fault}"))?;
                return Ok(value);
            }
            _ => return Err("invalid YAML: the document ends early".into()),
        };
        // A map's keys have been counted as they came.
        self.add_weight(match &value {
            Value::Object(map) if !map.is_empty() => weight::SLOT + weight::MAP,
            other => weight::of_node(other),
        })?;
        if anchor != 0 {
            self.anchors.insert(anchor, copy(&value, depth, budget)?);
        }
        Ok(value)
    }

    fn add_weight(&mut self, weight: usize) -> Result<(), String> {
        self.weight += weight;
        limits::check_weight(self.weight)
    }

    /// Whether they are a `List`'s is not known yet, since `kind` may come after them.
    fn put_items_aside(&mut self, depth: usize, budget: &mut Budget) -> Result<Value, String> {
        loop {
            let event = self.event()?;
            if matches!(event, Event::SequenceEnd) {
                return Ok(Value::Array(Vec::new()));
            }
            let (line, weight) = (self.line, self.weight);
            let mut json = self.node(event, depth + 1, false, budget)?.to_string();
            json.shrink_to_fit();
            budget.add_json(json.len())?;
            self.items.push(Item { line, json: json.into() });
            self.weight = weight + weight::SLOT;
        }
    }

    fn sequence(&mut self, depth: usize, budget: &mut Budget) -> Result<Value, String> {
        let mut items = Vec::new();
        loop {
            let event = self.event()?;
            if matches!(event, Event::SequenceEnd) {
                return Ok(items.into());
            }
            items.push(self.node(event, depth + 1, false, budget)?);
        }
    }

    /// As in kubectl, whatever comes later wins, a merge key included. A key written twice is refused.
    fn mapping(&mut self, depth: usize, budget: &mut Budget) -> Result<Value, String> {
        let mut map = Map::new();
        let mut written = HashSet::new();
        loop {
            let key = match self.event()? {
                Event::MappingEnd => return Ok(map.into()),
                Event::Scalar(text, ScalarStyle::Plain, ..) if text == "<<" => None,
                event => Some(key_text(self.node(event, depth + 1, false, budget)?)?),
            };
            if let Some(key) = key.as_ref().filter(|key| !written.insert((*key).clone())) {
                return Err(format!("the key {key:?} is written twice; is a `---` missing?"));
            }
            let event = self.event()?;
            let value = self.node(event, depth + 1, depth == 0 && key.as_deref() == Some("items"), budget)?;
            match key {
                Some(key) => drop(map.insert(key, value)),
                None => {
                    if depth == 0
                        && [&value].into_iter().chain(value.items()).any(|map| map.get("items").is_some())
                    {
                        self.items.clear();
                    }
                    merge(&mut map, value)?
                }
            }
        }
    }
}

/// The first document as one value, whatever it is.
pub fn value(text: &str, budget: &mut Budget) -> Result<Value, String> {
    let mut reader = Reader { splits_lists: false, ..Reader::new(text) };
    Ok(reader.document(budget)?.map(|parsed| parsed.value).unwrap_or_default())
}

fn check_depth(depth: usize) -> Result<(), String> {
    within(depth, limits::DEPTH, || format!("values are nested more than {} deep", limits::DEPTH))
}

fn copy(value: &Value, depth: usize, budget: &mut Budget) -> Result<Value, String> {
    measure(value, depth, &mut |bytes| budget.add_alias(bytes))?;
    Ok(value.clone())
}

/// Reports roughly the memory of each part of a value, and checks its nesting.
pub fn measure(
    value: &Value,
    depth: usize,
    spend: &mut impl FnMut(usize) -> Result<(), String>,
) -> Result<(), String> {
    check_depth(depth)?;
    spend(weight::of_node(value))?;
    match value {
        Value::Array(items) => items.iter().try_for_each(|item| measure(item, depth + 1, spend)),
        Value::Object(map) => map.values().try_for_each(|item| measure(item, depth + 1, spend)),
        _ => Ok(()),
    }
}

fn merge(map: &mut Map<String, Value>, source: Value) -> Result<(), String> {
    let sources = match source {
        Value::Array(sources) => sources,
        single => vec![single],
    };
    // Within one merge key, earlier sources win.
    for source in sources.into_iter().rev() {
        let Value::Object(source) = source else {
            return Err("`<<` needs a map or a list of maps".into());
        };
        map.extend(source);
    }
    Ok(())
}

fn key_text(key: Value) -> Result<String, String> {
    match key {
        Value::String(text) => Ok(text),
        Value::Bool(_) | Value::Number(_) => Ok(key.to_string()),
        _ => Err("a key is empty, a list or a map; is this an unrendered template?".into()),
    }
}

fn tagged(text: &str, style: ScalarStyle, tag: Option<&Tag>) -> Result<Value, String> {
    let Some(tag) = tag else {
        return if style == ScalarStyle::Plain { Ok(scalar::resolve(text)?) } else { Ok(text.into()) };
    };
    match tag.suffix_in_namespace("tag:yaml.org,2002:").as_deref() {
        Some(name @ ("bool" | "int" | "float" | "null")) => match (name, scalar::resolve(text)?) {
            ("bool", value @ Value::Bool(_))
            | ("int" | "float", value @ Value::Number(_))
            | ("null", value @ Value::Null) => Ok(value),
            _ => Err(format!("the value does not fit its tag !!{name}")),
        },
        Some("binary") => {
            let bytes = BASE64_STANDARD.decode(text.split_whitespace().collect::<String>());
            let text = bytes.ok().and_then(|bytes| String::from_utf8(bytes).ok());
            Ok(text.ok_or("a !!binary value is not base64 of UTF-8 text")?.into())
        }
        _ => Ok(text.into()),
    }
}
