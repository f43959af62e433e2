//! Fills `${name}` in parsed objects, so that a value can never change the structure around it.

use std::collections::BTreeMap;

use serde_json::Value;

use super::{
    builtin::{Schema, type_name},
    limits::Budget,
    problem::{Problem, Problems},
    yaml,
};
use crate::util::digest::Digest;

type Values = BTreeMap<String, Value>;

pub struct Variables<'a> {
    defaults: &'a Values,
    given: &'a Values,
}

fn is_name_character(character: char) -> bool {
    character.is_ascii_alphanumeric() || "_.-".contains(character)
}

impl<'a> Variables<'a> {
    pub fn new(defaults: &'a Values, given: &'a Values) -> Result<Self, Problems> {
        let fault = |(name, default): (&String, &Value)| {
            let value = given.get(name).filter(|value| !value.is_null()).unwrap_or(default);
            let (expected, found) = (type_name(default), type_name(value));
            let message = if name.is_empty() || !name.chars().all(is_name_character) {
                format!("release-metadata: values: {name:?} may hold only letters, digits, `_`, `.` and `-`")
            } else if default.is_null() {
                format!("release-metadata: values: {name} needs a default")
            } else if expected != found {
                format!("spec.values.{name}: must be {expected} like its default, not {found}")
            } else {
                return None;
            };
            Some(Problem::general(message))
        };
        Problems::check(defaults.iter().filter_map(fault).collect()).map(|()| Self { defaults, given })
    }

    /// A line for each variable and its default.
    pub fn declared(&self) -> Vec<String> {
        self.defaults.iter().map(|(name, default)| format!("{name}={default}")).collect()
    }

    /// Returns the digest that the object had before, if it has changed.
    pub fn fill(&self, object: &mut Value, budget: &mut Budget) -> Result<Option<Digest>, String> {
        if self.defaults.is_empty() {
            return Ok(None);
        }
        let before = object.to_string();
        let changed = self.walk(object, Schema::of(object), 0, budget)?;
        Ok(changed.then(|| Digest::of([before])))
    }

    fn walk(
        &self,
        value: &mut Value,
        schema: Schema,
        depth: usize,
        budget: &mut Budget,
    ) -> Result<bool, String> {
        let mut changed = false;
        match value {
            Value::Object(map) => {
                for (key, field) in map {
                    changed |= self.walk(field, schema.field(key), depth + 1, budget)?;
                }
            }
            Value::Array(items) => {
                for item in items {
                    changed |= self.walk(item, schema.items(), depth + 1, budget)?;
                }
            }
            Value::String(text) => {
                let filled = match text.strip_prefix("${").and_then(|rest| self.reference(rest)) {
                    Some((_, whole, "")) if !schema.is_text() => {
                        yaml::measure(whole, depth, &mut |bytes| budget.add_alias(bytes))?;
                        whole.clone()
                    }
                    _ => self.interpolate(text, budget)?.into(),
                };
                changed = std::mem::replace(value, filled) != *value;
            }
            _ => {}
        }
        Ok(changed)
    }

    /// The declared variable that follows a `${`, and the text after its `}`.
    fn reference<'t>(&self, text: &'t str) -> Option<(&'t str, &'a Value, &'t str)> {
        let (name, rest) = text.split_at(text.find(|character| !is_name_character(character))?);
        let default = self.defaults.get(name)?;
        Some((
            name,
            self.given.get(name).filter(|value| !value.is_null()).unwrap_or(default),
            rest.strip_prefix('}')?,
        ))
    }

    fn interpolate(&self, mut text: &str, budget: &mut Budget) -> Result<String, String> {
        let mut filled = String::new();
        while let Some((before, after)) = text.split_once("${") {
            filled.push_str(before);
            text = after;
            match self.reference(after) {
                None => filled.push_str("${"),
                // `$${name}` stands for a literal `${name}`.
                Some(_) if before.ends_with('$') => filled.push('{'),
                Some((name, value @ (Value::Array(_) | Value::Object(_)), _)) => {
                    return Err(format!("${{{name}}} is {}, which cannot stand in text", type_name(value)));
                }
                Some((_, value, rest)) => {
                    let shown = value.as_str().map_or_else(|| value.to_string(), String::from);
                    budget.add_alias(shown.len())?;
                    filled.push_str(&shown);
                    text = rest;
                }
            }
        }
        Ok(filled + text)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    fn fill(given: Value, mut object: Value) -> Result<Value, String> {
        let defaults = from_value(json!({"n": 2, "s": "x", "list": [1], "big": ""})).unwrap();
        let given = from_value(given).unwrap();
        let variables = Variables::new(&defaults, &given).map_err(|problems| problems.to_string())?;
        variables.fill(&mut object, &mut Budget::default()).map(|_| object)
    }

    #[test]
    fn a_value_stays_a_value() {
        let nasty = "a\n---\nkind: \"${n}\" #";
        for (text, expected) in [
            ("${n}", json!(2)),
            ("${list}", json!([1])),
            ("${s}", json!(nasty)),
            ("${n}${n}:${s}", json!(format!("22:{nasty}"))),
            ("$n ${HOME} $${HOME} ${n:-1} ${ ${n", json!("$n ${HOME} $${HOME} ${n:-1} ${ ${n")),
            ("$${n} ${other:-${n}}", json!("${n} ${other:-2}")),
        ] {
            assert_eq!(fill(json!({"s": nasty}), json!({"spec": text})).unwrap()["spec"], expected, "{text}");
        }
        let map = json!({"apiVersion": "v1", "kind": "ConfigMap", "data": {"port": "${n}"}});
        assert_eq!(fill(json!({}), map).unwrap()["data"]["port"], "2");
    }

    #[test]
    fn misuse_is_named() {
        for (given, object, expected) in [
            (json!({"s": 1.10}), json!({}), "spec.values.s: must be a string like its default, not a number"),
            (json!({}), json!({"a": "x${list}"}), "${list} is a list, which cannot stand in text"),
            (json!({"big": "x".repeat(1 << 20)}), json!({"a": "${big}".repeat(99)}), "more than 64 MiB"),
        ] {
            assert!(fill(given, object).unwrap_err().contains(expected), "{expected}");
        }
    }
}
