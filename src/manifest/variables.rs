//! Fills `${name}` in parsed objects, so that a value can never change the structure around it.

use std::collections::BTreeSet;

use serde_json::Value;

use super::{
    builtin::{Schema, type_name},
    limits::Budget,
    values::Values,
    yaml,
};
use crate::util::{digest::Digest, json::Json};

pub struct Variables<'a> {
    pub values: &'a Values,
    /// These may go only into a Secret's data.
    pub secret: &'a BTreeSet<String>,
}

/// What filling did to an object.
pub struct Filled {
    pub digest_before: Digest,
    /// Of the values that went in, if any did.
    pub values: Option<Digest>,
}

/// The state of filling one object.
struct Walk<'a, 'b> {
    variables: &'b Variables<'a>,
    budget: &'b mut Budget,
    may_take_secrets: bool,
    used: BTreeSet<&'a str>,
}

fn is_name_character(character: char) -> bool {
    character.is_ascii_alphanumeric() || "_.-".contains(character)
}

pub fn is_name(text: &str) -> bool {
    !text.is_empty() && text.chars().all(is_name_character)
}

/// The name of each `${name}` in the text, declared or not.
pub fn references(text: &str) -> impl Iterator<Item = &str> {
    text.split("${").skip(1).filter_map(|rest| Some(rest.split_once('}')?.0)).filter(|name| is_name(name))
}

impl Variables<'_> {
    /// `None` if the object stays as it is.
    pub fn fill(&self, object: &mut Value, budget: &mut Budget) -> Result<Option<Filled>, String> {
        let before = Some(&*object).filter(|_| !self.values.is_empty()).map(Value::to_string);
        let Some(before) = before.filter(|text| text.contains("${")) else { return Ok(None) };
        let (schema, is_secret) =
            (Schema::of(object), object["apiVersion"] == "v1" && object["kind"] == "Secret");
        let mut walk = Walk { variables: self, budget, may_take_secrets: false, used: BTreeSet::new() };
        let subject = format!("{} {}", object["kind"].text(), object["metadata"]["name"].text());
        let mut changed = false;
        for (key, field) in object.as_object_mut().into_iter().flatten() {
            walk.may_take_secrets = is_secret && matches!(key.as_str(), "data" | "stringData");
            changed |=
                walk.walk(field, schema.field(key), 1).map_err(|fault| format!("{subject}: {key}{fault}"))?;
        }
        let used = walk.used.iter().filter_map(|name| Some(format!("{name}={}", self.values.get(*name)?)));
        let values = (!walk.used.is_empty()).then(|| Digest::of(used));
        Ok(changed.then(|| Filled { digest_before: Digest::of([before]), values }))
    }
}

impl<'a> Walk<'a, '_> {
    /// A fault starts with the rest of the field's path.
    fn walk(&mut self, value: &mut Value, schema: Schema, depth: usize) -> Result<bool, String> {
        let mut changed = false;
        match value {
            Value::Object(map) => {
                for (key, field) in map {
                    changed |= self
                        .walk(field, schema.field(key), depth + 1)
                        .map_err(|fault| format!(".{key}{fault}"))?;
                }
            }
            Value::Array(items) => {
                for (index, item) in items.iter_mut().enumerate() {
                    changed |= self
                        .walk(item, schema.items(), depth + 1)
                        .map_err(|fault| format!("[{index}]{fault}"))?;
                }
            }
            Value::String(text) => {
                let filled = self.fill_text(text, schema, depth).map_err(|fault| format!(": {fault}"))?;
                changed = std::mem::replace(value, filled) != *value;
            }
            _ => {}
        }
        Ok(changed)
    }

    fn fill_text(&mut self, text: &str, schema: Schema, depth: usize) -> Result<Value, String> {
        match text.strip_prefix("${").and_then(|rest| self.reference(rest)) {
            Some((name, whole, "")) if !schema.is_text() => {
                self.note_use(name)?;
                yaml::measure(whole, depth, &mut |bytes| self.budget.add_alias(bytes))?;
                Ok(whole.clone())
            }
            _ => self.interpolate(text).map(Value::from),
        }
    }

    /// The declared variable that follows a `${`, and the text after its `}`.
    fn reference<'t>(&self, text: &'t str) -> Option<(&'a str, &'a Value, &'t str)> {
        let (name, rest) = text.split_at(text.find(|character| !is_name_character(character))?);
        let (name, value) = self.variables.values.get_key_value(name)?;
        Some((name, value, rest.strip_prefix('}')?))
    }

    fn note_use(&mut self, name: &'a str) -> Result<(), String> {
        if !self.may_take_secrets && self.variables.secret.contains(name) {
            return Err(format!(
                "${{{name}}} is a secret value, so it may only go into the data of a Secret; put it in one, and refer to that here"
            ));
        }
        self.used.insert(name);
        Ok(())
    }

    fn interpolate(&mut self, mut text: &str) -> Result<String, String> {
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
                Some((name, value, rest)) => {
                    self.note_use(name)?;
                    let shown = value.as_str().map_or_else(|| value.to_string(), String::from);
                    self.budget.add_alias(shown.len())?;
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
        let mut values: Values = from_value(json!({"n": 2, "s": "x", "list": [1], "token": "t"})).unwrap();
        values.extend(from_value::<Values>(given).unwrap());
        let variables = Variables { values: &values, secret: &["token".into()].into() };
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
            (
                json!({}),
                json!({"apiVersion": "v1", "kind": "ConfigMap", "data": {"a": "${token}"}}),
                "only go into",
            ),
            (json!({}), json!({"apiVersion": "a/v1", "kind": "Secret", "data": "${token}"}), "only go into"),
            (
                json!({}),
                json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "a${token}"}}),
                "only go into",
            ),
            (
                json!({}),
                json!({"kind": "A", "a": [{"b": "x${list}"}]}),
                "A : a[0].b: ${list} is a list, which cannot stand in text",
            ),
            (json!({"big": "x".repeat(1 << 20)}), json!({"a": "${big}".repeat(99)}), "more than 64 MiB"),
        ] {
            assert!(fill(given, object).unwrap_err().contains(expected), "{expected}");
        }
    }
}
