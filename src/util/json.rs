//! Reading untyped objects without a check at every step.

use serde::{Deserialize, Deserializer};
use serde_json::Value;

/// Accessors that treat a missing or mistyped field as empty.
pub trait Json {
    fn text(&self) -> &str;
    fn items(&self) -> &[Value];
    fn at(&self, path: &[&str]) -> &Value;
    /// The UID of the owner that controls this object.
    fn controller_uid(&self) -> &str;
    /// The list at a JSON pointer.
    fn items_mut(&mut self, pointer: &str) -> &mut [Value];
    /// Removes a key from the map at a JSON pointer.
    fn remove_at(&mut self, pointer: &str, key: &str) -> Option<Value>;
    /// Adds to the list at a path, making it if need be.
    fn append(&mut self, path: &[&str], item: Value);
    /// Sets a field, making maps of whatever lies on the way.
    fn set(&mut self, path: &[&str], value: Value);
}

impl Json for Value {
    fn append(&mut self, path: &[&str], item: Value) {
        match path.iter().try_fold(&mut *self, |value, key| value.get_mut(key)) {
            Some(Value::Array(items)) => items.push(item),
            _ => self.set(path, vec![item].into()),
        }
    }

    fn at(&self, path: &[&str]) -> &Value {
        path.iter().fold(self, |value, key| &value[key])
    }

    fn controller_uid(&self) -> &str {
        let owners = self["metadata"]["ownerReferences"].items();
        owners.iter().find(|owner| owner["controller"] == true).map_or("", |owner| owner["uid"].text())
    }

    fn text(&self) -> &str {
        self.as_str().unwrap_or_default()
    }

    fn items(&self) -> &[Value] {
        self.as_array().map_or(&[], Vec::as_slice)
    }

    fn items_mut(&mut self, pointer: &str) -> &mut [Value] {
        self.pointer_mut(pointer).and_then(Value::as_array_mut).map_or(&mut [], Vec::as_mut_slice)
    }

    fn remove_at(&mut self, pointer: &str, key: &str) -> Option<Value> {
        self.pointer_mut(pointer)?.as_object_mut()?.remove(key)
    }

    fn set(&mut self, path: &[&str], value: Value) {
        let mut place = self;
        for key in path {
            if !place.is_object() {
                *place = Value::Null;
            }
            place = &mut place[key];
        }
        *place = value;
    }
}

pub fn pointer_steps(pointer: &str) -> Vec<String> {
    pointer.split('/').skip(1).map(|step| step.replace("~1", "/").replace("~0", "~")).collect()
}

/// Of the list's item that a step names, by its `name` or its position.
pub fn position(list: &Value, step: &str) -> Option<usize> {
    let named = list.items().iter().position(|item| item["name"] == step);
    named.or_else(|| step.parse().ok().filter(|index| *index < list.items().len()))
}

/// Whether two values differ only in members that are empty or zero, which Go clients add and drop.
pub fn same_but_for_empties(left: &Value, right: &Value) -> bool {
    without_members(left, is_empty) == without_members(right, is_empty)
}

pub fn is_empty(value: &Value) -> bool {
    match value {
        Value::Object(map) => map.is_empty(),
        Value::Array(items) => items.is_empty(),
        _ => value.is_null() || value == "" || value == false || value == 0,
    }
}

/// Drops such members of objects at any depth, innermost first. Lists keep their length.
pub fn without_members(value: &Value, is_dropped: fn(&Value) -> bool) -> Value {
    match value {
        Value::Object(map) => map
            .iter()
            .map(|(key, value)| (key.clone(), without_members(value, is_dropped)))
            .filter(|(_, value)| !is_dropped(value))
            .collect(),
        Value::Array(items) => items.iter().map(|item| without_members(item, is_dropped)).collect(),
        other => other.clone(),
    }
}

/// For `deserialize_with`: Go writes an empty list or map as null.
pub fn null_as_empty<'de, D: Deserializer<'de>, T: Default + Deserialize<'de>>(
    from: D,
) -> Result<T, D::Error> {
    Option::deserialize(from).map(Option::unwrap_or_default)
}
