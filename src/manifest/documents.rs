//! Splits a file into the objects it holds.

use std::borrow::Cow;

use serde_json::Value;

use super::{
    limits::Budget,
    problem::Problem,
    scalar, yaml,
    yaml::{Fault, Parsed},
};
use crate::util::json::Json;

/// One object of a file, and the line it starts on.
pub struct Document {
    pub line: usize,
    pub value: Value,
}

pub fn has_extension(path: &str, extensions: &[&str]) -> bool {
    let extension = path.rsplit_once('.').map_or("", |(_, extension)| extension);
    extensions.iter().any(|known| extension.eq_ignore_ascii_case(known))
}

pub fn decode<'a>(path: &str, bytes: &'a [u8]) -> Result<Cow<'a, str>, Problem> {
    let (text, _, malformed) = encoding_rs::UTF_8.decode(bytes);
    if malformed || text.contains('\0') {
        let line = text.split('\n').take_while(|line| !line.contains(['\u{fffd}', '\0'])).count() + 1;
        return Err(Problem::at(path, line, "the file is not UTF-8 text"));
    }
    Ok(text)
}

/// Hands over each object in turn, so that only one document is in memory at a time.
/// Empty documents are skipped and lists are expanded.
pub fn documents(
    path: &str,
    text: &str,
    budget: &mut Budget,
    mut found: impl FnMut(Document),
) -> Result<(), Problem> {
    let mut read = || {
        if has_extension(path, &["json"]) {
            return json_documents(text, |parsed| expand(parsed, budget, &mut found));
        }
        let mut reader = yaml::Reader::new(text);
        while let Some(parsed) = reader.next_document(budget)? {
            expand(parsed, budget, &mut found)?;
        }
        Ok(())
    };
    read().map_err(|(line, message)| Problem::at(path, line, message))
}

fn json_documents(text: &str, mut found: impl FnMut(Parsed) -> Result<(), Fault>) -> Result<(), Fault> {
    let newlines = |bytes: &[u8]| bytes.iter().filter(|byte| **byte == b'\n').count();
    let mut stream = serde_json::Deserializer::from_str(text).into_iter::<Value>();
    let (mut offset, mut line) = (0, 1);
    while let Some(value) = stream.next() {
        let mut value = value.map_err(|error| (error.line(), format!("invalid JSON: {error}")))?;
        let source = &text.as_bytes()[offset..stream.byte_offset()];
        let start = line + newlines(source) - newlines(source.trim_ascii_start());
        yaml::measure(&value, 0, &mut |_| Ok(())).map_err(|message| (start, message))?;
        scalar::make_whole_numbers_integers(&mut value);
        found(Parsed { value, line: start, item_lines: Vec::new() })?;
        line += newlines(source);
        offset = stream.byte_offset();
    }
    Ok(())
}

fn expand(parsed: Parsed, budget: &mut Budget, found: &mut impl FnMut(Document)) -> Result<(), Fault> {
    let Parsed { mut value, line, item_lines } = parsed;
    if value.is_null() {
        return Ok(());
    }
    let item_kind = value["kind"].text().strip_suffix("List").map(str::to_owned);
    let is_list = value.get("items").is_some_and(|items| items.is_array() || items.is_null());
    let Some(item_kind) = item_kind.filter(|_| is_list) else {
        budget.add_object().map_err(|message| (line, message))?;
        found(Document { line, value });
        return Ok(());
    };
    let api_version = value["apiVersion"].clone();
    for (index, item) in value.items_mut("/items").iter_mut().enumerate() {
        // The API server leaves the type off the items of a typed list.
        if item.is_object() && item["kind"].is_null() && item["apiVersion"].is_null() {
            item.set(&["kind"], item_kind.as_str().into());
            item.set(&["apiVersion"], api_version.clone());
        }
        let line = item_lines.get(index).copied().unwrap_or(line);
        expand(Parsed { value: item.take(), line, item_lines: Vec::new() }, budget, found)?;
    }
    Ok(())
}
