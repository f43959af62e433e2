//! Reads a stream of JSON documents, and weighs each before it is parsed.

use std::borrow::Cow;

use serde::Deserialize;
use serde_json::{Deserializer, Value, value::RawValue};

use super::{
    limits, scalar,
    yaml::{self, Fault, Item, Parsed},
};
use crate::util::weight;

/// Objects with no `---` between them, which are not YAML.
pub fn is_stream(text: &str) -> bool {
    let values = Deserializer::from_str(text).into_iter::<&RawValue>();
    text.trim_start().starts_with('{') && values.take(2).map_while(Result::ok).count() == 2
}

pub fn read<'a>(text: &'a str, mut found: impl FnMut(Parsed<'a>) -> Result<(), Fault>) -> Result<(), Fault> {
    let mut lines = Lines { text, offset: 0, line: 1 };
    for raw in Deserializer::from_str(text).into_iter::<&RawValue>() {
        let raw = raw.map_err(|error| (error.line(), format!("invalid JSON: {error}")))?.get();
        let line = lines.of(raw);
        found(document(raw, line, &mut lines).map_err(|message| (line, message))?)?;
    }
    Ok(())
}

pub fn parse(text: &str) -> Result<Value, String> {
    limits::check_weight(weight::of_text(text.as_bytes()))?;
    let mut value = serde_json::from_str(text).map_err(|error| format!("invalid JSON: {error}"))?;
    yaml::measure(&value, 0, &mut |_| Ok(()))?;
    scalar::make_whole_numbers_integers(&mut value);
    Ok(value)
}

fn document<'a>(text: &'a str, line: usize, lines: &mut Lines) -> Result<Parsed<'a>, String> {
    #[derive(Deserialize)]
    struct Head<'a> {
        #[serde(borrow)]
        items: &'a RawValue,
    }
    let list = serde_json::from_str(text).ok().map(|head: Head| head.items.get());
    let Some(list) = list.filter(|list| text.starts_with('{') && list.starts_with('[')) else {
        return Ok(Parsed { value: parse(text)?, line, items: Vec::new() });
    };
    let (before, rest) = text.split_at(offset(text, list));
    let value = parse(&[before, "[]", rest.split_at(list.len()).1].concat())?;
    let (mut items, mut rest) = (Vec::new(), list.split_at(1).1);
    // The list is known to be valid, so only its end is no value.
    while let Ok(item) = <&RawValue>::deserialize(&mut Deserializer::from_str(rest)).map(RawValue::get) {
        limits::check_weight(items.len() * weight::SLOT)?;
        items.push(Item { line: lines.of(item), json: Cow::Borrowed(item) });
        rest = rest.split_at(offset(rest, item) + item.len()).1.trim_start().trim_start_matches(',');
    }
    Ok(Parsed { value, line, items })
}

fn offset(whole: &str, part: &str) -> usize {
    part.as_ptr().addr() - whole.as_ptr().addr()
}

/// Finds the lines of parts of a text, which must be asked for in order.
struct Lines<'a> {
    text: &'a str,
    offset: usize,
    line: usize,
}

impl Lines<'_> {
    fn of(&mut self, part: &str) -> usize {
        let passed = &self.text.as_bytes()[self.offset..offset(self.text, part)];
        self.line += passed.iter().filter(|byte| **byte == b'\n').count();
        self.offset += passed.len();
        self.line
    }
}
