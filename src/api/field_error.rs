//! The one way to say what is wrong with a field.

use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::util::{
    json::without_members,
    text::{elide, printable, some_of},
};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct FieldErrors(Vec<String>);

impl FieldErrors {
    pub fn add(&mut self, path: &str, message: impl std::fmt::Display) {
        self.0.push(elide(&printable(&format!("{path}: {message}")), 600));
    }

    pub fn check(&mut self, holds: bool, path: &str, message: &str) {
        if !holds {
            self.add(path, message);
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = &str> {
        self.0.iter().map(String::as_str)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

impl std::fmt::Display for FieldErrors {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.write_str(&some_of(&self.0, 100, "; "))
    }
}

/// Reads a typed view of an object, or names the field that does not fit. A null counts as absent.
pub fn parse<T: DeserializeOwned>(object: &Value) -> Result<T, FieldErrors> {
    // Copying the object and tracking paths cost more than the rules, and are seldom needed.
    if !has_null(object)
        && let Ok(parsed) = T::deserialize(object)
    {
        return Ok(parsed);
    }
    serde_path_to_error::deserialize(without_members(object, Value::is_null)).map_err(|error| {
        let mut errors = FieldErrors::default();
        errors.add(&error.path().to_string(), error.inner());
        errors
    })
}

fn has_null(value: &Value) -> bool {
    match value {
        Value::Object(map) => map.values().any(has_null),
        Value::Array(items) => items.iter().any(has_null),
        other => other.is_null(),
    }
}
