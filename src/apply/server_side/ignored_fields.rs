//! The `ignoreFields` of an override.

use serde_json::Value;

use crate::util::json::{pointer_steps, position};

/// Gives the field at a JSON pointer its live value, or removes it if the live object lacks it.
/// Merely omitting it would make the apply delete it.
pub fn keep_live(desired: &mut Value, live: &Value, pointer: &str) {
    copy(desired, live, &pointer_steps(pointer));
}

fn copy(desired: &mut Value, live: &Value, steps: &[String]) {
    let Some((step, rest)) = steps.split_first() else { return };
    let source = position(live, step).map_or_else(|| live.get(step), |index| live.get(index));
    if desired.is_null() && source.is_some() {
        *desired = if live.is_array() { Value::Array(Vec::new()) } else { Value::Object(Default::default()) };
    }
    let index = position(desired, step);
    match (desired, source, rest.is_empty()) {
        (Value::Object(map), Some(value), true) => drop(map.insert(step.clone(), value.clone())),
        (Value::Object(map), None, true) => drop(map.remove(step)),
        (Value::Object(map), source, false) => {
            let mut child = map.remove(step).unwrap_or_default();
            copy(&mut child, source.unwrap_or(&Value::Null), rest);
            if !child.is_null() {
                map.insert(step.clone(), child);
            }
        }
        (Value::Array(items), source, is_last) => match (index, source, is_last) {
            (Some(index), Some(value), true) => items[index] = value.clone(),
            (Some(index), None, true) => drop(items.remove(index)),
            // An item that the live object lacks is created as the manifest states it.
            (Some(index), Some(value), false) => copy(&mut items[index], value, rest),
            (None, Some(value), true) => items.push(value.clone()),
            _ => {}
        },
        _ => {}
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn ignored_fields_take_their_live_value() {
        let live = json!({"n": 5, "a/b": 1, "more": {"x": 1}, "list": [{"name": "side"}, {"name": "app", "image": "live"}]});
        for (pointer, field, expected) in [
            ("/n", "/n", json!(5)),
            ("/a~1b", "/a~1b", json!(1)),
            ("/more/x", "/more", json!({"x": 1})),
            ("/gone", "/gone", Value::Null),
            ("/absent/deep", "/absent", Value::Null),
            ("/n/below", "/n", json!(1)),
            ("/list/app/image", "/list", json!([{"name": "app", "image": "live"}])),
            ("/list/side", "/list", json!([{"name": "app", "image": "new"}, {"name": "side"}])),
        ] {
            let mut desired = json!({"n": 1, "gone": 1, "list": [{"name": "app", "image": "new"}]});
            keep_live(&mut desired, &live, pointer);
            assert_eq!(desired.pointer(field).unwrap_or(&Value::Null), &expected, "{pointer}");
        }
    }
}
