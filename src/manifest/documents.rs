//! Splits a file into the objects it holds.

use std::borrow::Cow;

use serde_json::Value;

use super::{
    json,
    limits::{self, Budget},
    problem::Problem,
    yaml,
    yaml::{Fault, Item, Parsed},
};
use crate::util::{json::Json, weight};

const BYTE_ORDER_MARK: char = '\u{feff}';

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
        if has_extension(path, &["json"]) || json::is_stream(text) {
            return json::read(text, |parsed| expand(parsed, budget, &mut found));
        }
        let text = without_marks(text);
        let mut reader = yaml::Reader::new(&text);
        while let Some(parsed) = reader.next_document(budget)? {
            expand(parsed, budget, &mut found)?;
        }
        Ok(())
    };
    read().map_err(|(line, message)| Problem::at(path, line, message))
}

/// Files that are joined with `---` between them keep their byte-order marks, and kubectl skips those.
fn without_marks(text: &str) -> Cow<'_, str> {
    if !text.contains(BYTE_ORDER_MARK) {
        return text.into();
    }
    let is_separator = |line: &str| {
        line.strip_prefix("---").map(str::trim).is_some_and(|rest| rest.is_empty() || rest.starts_with('#'))
    };
    let lines = || text.split_inclusive('\n');
    let pairs = std::iter::once("").chain(lines()).zip(lines());
    pairs
        .map(
            |(above, line)| if is_separator(above) { line.trim_start_matches(BYTE_ORDER_MARK) } else { line },
        )
        .collect()
}

fn expand(parsed: Parsed, budget: &mut Budget, found: &mut impl FnMut(Document)) -> Result<(), Fault> {
    let Parsed { mut value, line, items } = parsed;
    if value.is_null() {
        return Ok(());
    }
    let item_kind = value["kind"].text().strip_suffix("List").map(str::to_owned);
    let is_list = value.get("items").is_some_and(|items| items.is_array() || items.is_null());
    let Some(item_kind) = item_kind.filter(|_| is_list) else {
        budget.add_object().and_then(|()| put_back(&mut value, &items)).map_err(|message| (line, message))?;
        found(Document { line, value });
        return Ok(());
    };
    let api_version = value["apiVersion"].clone();
    // Those of a list within a list, or of one with an anchor, were not put aside.
    let in_place = value.items_mut("/items").iter_mut().map(|item| (line, Ok(item.take())));
    for (line, item) in in_place.chain(items.into_iter().map(|item| (item.line, json::parse(&item.json)))) {
        let mut item = item.map_err(|message| (line, message))?;
        // The API server leaves the type off the items of a typed list.
        if item.is_object() && item["kind"].is_null() && item["apiVersion"].is_null() {
            item.set(&["kind"], item_kind.as_str().into());
            item.set(&["apiVersion"], api_version.clone());
        }
        expand(Parsed { value: item, line, items: Vec::new() }, budget, found)?;
    }
    Ok(())
}

/// For an object that has a field named `items` and is no list.
fn put_back(object: &mut Value, items: &[Item]) -> Result<(), String> {
    if !items.is_empty() {
        let weights = items.iter().map(|item| weight::of_text(item.json.as_bytes()));
        limits::check_weight(weight::of(object) + weights.sum::<usize>())?;
        object.set(&["items"], items.iter().map(|item| json::parse(&item.json)).collect::<Result<_, _>>()?);
        yaml::measure(object, 0, &mut |_| Ok(()))?;
    }
    Ok(())
}
