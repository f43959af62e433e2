//! The shape of a policy, and what the API server and karmada-webhook do with it.

pub mod fields;

use std::ops::RangeInclusive;

use serde_json::{Value, json};

use super::Version;
use crate::{api::field_error::FieldErrors, util::json::Json};

pub enum Shape {
    Any,
    Flag,
    Text,
    TextOfLength(RangeInclusive<usize>),
    OneOf(&'static [&'static str]),
    Integer(RangeInclusive<i64>),
    Map(&'static Shape),
    List(&'static Shape),
    NonEmptyList(&'static Shape),
    /// Its fields come in groups, so that objects can share some.
    Object(&'static [&'static [Field]]),
}

pub struct Field {
    name: &'static str,
    shape: &'static Shape,
    is_required: bool,
    since: Version,
    /// The first version without it.
    removed_in: Option<Version>,
}

impl Field {
    fn exists_in(&self, version: Version) -> bool {
        self.since <= version && self.removed_in.is_none_or(|removed| version < removed)
    }
}

fn fields_in(groups: &'static [&'static [Field]], version: Version) -> impl Iterator<Item = &'static Field> {
    groups.iter().copied().flatten().filter(move |field| field.exists_in(version))
}

fn child(path: &str, name: &str) -> String {
    if path.is_empty() { name.into() } else { format!("{path}.{name}") }
}

impl Shape {
    /// Drops nulls and unknown fields, as the API server does before any webhook. Lists the unknown ones.
    pub fn prune(&self, value: &mut Value, path: &str, version: Version, unknown: &mut FieldErrors) {
        match (self, value) {
            (Self::List(item) | Self::NonEmptyList(item), Value::Array(items)) => {
                for (index, value) in items.iter_mut().enumerate() {
                    item.prune(value, &format!("{path}[{index}]"), version, unknown);
                }
            }
            (Self::Map(_), Value::Object(members)) => members.retain(|_, value| !value.is_null()),
            (Self::Object(groups), Value::Object(members)) => members.retain(|name, value| {
                let field = fields_in(groups, version).find(|field| field.name == name);
                match field {
                    Some(field) => field.shape.prune(value, &child(path, name), version, unknown),
                    None => unknown.add(&child(path, name), format!("{version} has no such field")),
                }
                field.is_some() && !value.is_null()
            }),
            _ => {}
        }
    }

    /// Whether each known field has the right type, or is null.
    pub fn can_read(&self, value: &Value, version: Version) -> bool {
        match (self, value) {
            (Self::List(item) | Self::NonEmptyList(item), Value::Array(items)) => {
                items.iter().all(|value| item.can_read(value, version))
            }
            (Self::Object(groups), Value::Object(members)) => members.iter().all(|(name, value)| {
                let field = fields_in(groups, version).find(|field| field.name == name);
                field.is_none_or(|field| field.shape.can_read(value, version))
            }),
            (Self::Integer(range), Value::Number(number)) => {
                number.as_i64().is_some_and(|number| range.contains(&number))
            }
            (Self::Any, _)
            | (_, Value::Null)
            | (Self::Flag, Value::Bool(_))
            | (Self::Text | Self::TextOfLength(_) | Self::OneOf(_), Value::String(_))
            | (Self::Map(_), Value::Object(_)) => true,
            _ => false,
        }
    }

    /// karmada-webhook writes a policy out again from Go's types, which gives a missing required field its
    /// zero value and drops an empty choice. The CRD then accepts what it would have refused.
    pub fn mend(&self, value: &mut Value, version: Version) {
        if value.is_null() {
            *value = self.zero();
        }
        match (self, value) {
            (Self::List(item) | Self::NonEmptyList(item), Value::Array(items)) => {
                items.iter_mut().for_each(|value| item.mend(value, version));
            }
            (Self::Object(groups), Value::Object(members)) => {
                for Field { name, shape, is_required, .. } in fields_in(groups, version) {
                    match members.get_mut(*name) {
                        Some(value) if !is_required && matches!(shape, Self::OneOf(_)) && value == "" => {
                            members.remove(*name);
                        }
                        Some(value) => shape.mend(value, version),
                        None if *is_required && !shape.zero().is_null() => {
                            shape.mend(members.entry(*name).or_insert(Value::Null), version);
                        }
                        None => {}
                    }
                }
            }
            _ => {}
        }
    }

    /// Null where Go's zero value would be refused too.
    fn zero(&self) -> Value {
        match self {
            Self::Text => json!(""),
            Self::Object(_) => json!({}),
            _ => Value::Null,
        }
    }

    /// What does not fit.
    pub fn errors(&self, policy: &Value, version: Version) -> FieldErrors {
        let mut errors = FieldErrors::default();
        self.check(policy, "", version, &mut errors);
        errors
    }

    fn check(&self, value: &Value, path: &str, version: Version, errors: &mut FieldErrors) {
        if let Some(wanted) = self.unmet_by(value) {
            return errors.add(path, format!("must be {wanted}"));
        }
        match self {
            Self::Map(member) => {
                for (key, value) in value.as_object().into_iter().flatten() {
                    member.check(value, &format!("{path}[{key}]"), version, errors);
                }
            }
            Self::List(item) | Self::NonEmptyList(item) => {
                for (index, value) in value.items().iter().enumerate() {
                    item.check(value, &format!("{path}[{index}]"), version, errors);
                }
            }
            Self::Object(groups) => {
                for Field { name, shape, is_required, .. } in fields_in(groups, version) {
                    match value.get(name) {
                        Some(value) => shape.check(value, &child(path, name), version, errors),
                        None => errors.check(!is_required, &child(path, name), "is required"),
                    }
                }
            }
            _ => {}
        }
    }

    /// What the value itself should be, if it is not.
    fn unmet_by(&self, value: &Value) -> Option<String> {
        let unless = |holds: bool, wanted: &str| (!holds).then(|| wanted.into());
        match self {
            Self::Any => None,
            Self::Flag => unless(value.is_boolean(), "true or false"),
            Self::Text => unless(value.is_string(), "a string"),
            Self::TextOfLength(range) => unless(
                value.as_str().is_some_and(|text| range.contains(&text.chars().count())),
                &format!("a string of {} to {} characters", range.start(), range.end()),
            ),
            Self::OneOf(choices) => {
                unless(choices.contains(&value.text()), &format!("one of {}", choices.join(", ")))
            }
            Self::Integer(range) => unless(
                value.as_i64().is_some_and(|number| range.contains(&number)),
                &format!("a whole number from {} to {}", range.start(), range.end()),
            ),
            Self::Map(_) | Self::Object(_) => unless(value.is_object(), "a map"),
            Self::List(_) => unless(value.is_array(), "a list"),
            Self::NonEmptyList(_) => unless(!value.items().is_empty(), "a list with at least one entry"),
        }
    }
}
