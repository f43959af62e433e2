//! What the API server prunes from a custom resource under a structural schema.

use serde_json::Value;

use crate::apply::managed_fields::field_set::FieldSet;

fn preserves(schema: &Value) -> bool {
    schema["x-kubernetes-preserve-unknown-fields"] == true
}

fn is_resource(schema: &Value) -> bool {
    schema["x-kubernetes-embedded-resource"] == true
}

fn field<'a>(schema: &'a Value, key: &str) -> Option<&'a Value> {
    schema["properties"].get(key).or(schema.get("additionalProperties"))
}

/// The paths of what `new` drops from an object, but for the fields in `released` and for defaults
/// that the `old` schema filled in.
pub fn dropped(object: &Value, old: &Value, new: &Value, released: &FieldSet) -> Vec<String> {
    let mut found = Vec::new();
    walk(object, &Place { path: String::new(), old, new, released, preserved: false }, &mut found);
    found
}

struct Place<'a> {
    path: String,
    old: &'a Value,
    new: &'a Value,
    released: &'a FieldSet,
    /// A list that preserves unknown fields does so for its items.
    preserved: bool,
}

fn walk(value: &Value, place: &Place, found: &mut Vec<String>) {
    let Place { path, old, new, released, .. } = place;
    let preserved = place.preserved || preserves(new);
    // An atomic value is owned as a whole.
    if released.member && released.children.is_empty() && value.is_array() {
        return;
    }
    match value {
        Value::Array(items) => {
            let steps = released.steps(value);
            for (index, item) in items.iter().enumerate() {
                let released = released.child(steps.get(index).map_or("", |(step, _)| step));
                let place = Place {
                    path: format!("{path}[]"),
                    old: &old["items"],
                    new: &new["items"],
                    released,
                    preserved,
                };
                walk(item, &place, found);
            }
        }
        Value::Object(map) => {
            for (key, value) in map {
                if (path.is_empty() || is_resource(new))
                    && matches!(key.as_str(), "apiVersion" | "kind" | "metadata")
                {
                    continue;
                }
                let path = if path.is_empty() { key.clone() } else { format!("{path}.{key}") };
                let (old, released) =
                    (field(old, key).unwrap_or(&Value::Null), released.child(&format!("f:{key}")));
                match field(new, key) {
                    Some(new) => walk(value, &Place { path, old, new, released, preserved: false }, found),
                    None if preserved || !holds_user_data(value, old, released) => {}
                    None => found.push(path),
                }
            }
        }
        _ => {}
    }
}

/// Whether any part of a value is neither a default nor released.
fn holds_user_data(value: &Value, schema: &Value, released: &FieldSet) -> bool {
    match value {
        _ if *value == schema["default"] || (released.member && released.children.is_empty()) => false,
        Value::Object(map) if !map.is_empty() => map.iter().any(|(key, value)| {
            holds_user_data(
                value,
                field(schema, key).unwrap_or(&Value::Null),
                released.child(&format!("f:{key}")),
            )
        }),
        Value::Array(_) if !released.is_empty() => released
            .steps(value)
            .iter()
            .any(|(step, item)| holds_user_data(item, &schema["items"], released.child(step))),
        _ => true,
    }
}

/// False only if `new` keeps all that `old` does, so that no object needs to be read.
pub fn may_drop(old: &Value, new: &Value) -> bool {
    let is_open = |schema: &Value| {
        preserves(schema) || is_resource(schema) || schema.get("additionalProperties").is_some()
    };
    let keys = |schema: &'_ Value| {
        schema["properties"].as_object().map(|map| map.keys().cloned().collect::<Vec<_>>())
    };
    let same = |key: &str| old.get(key) == new.get(key);
    if old == new {
        return false;
    }
    // Where `old` takes any key, a new rule for some of them may drop what lies below.
    if is_open(old)
        && !(same("x-kubernetes-preserve-unknown-fields")
            && same("x-kubernetes-embedded-resource")
            && keys(old) == keys(new))
    {
        return true;
    }
    let below = |old: Option<&Value>, new: Option<&Value>| match (old, new) {
        (Some(old), Some(new)) => may_drop(old, new),
        (old, _) => old.is_some(),
    };
    let mut properties = old["properties"].as_object().into_iter().flatten();
    properties.any(|(key, old)| below(Some(old), new["properties"].get(key)))
        || ["items", "additionalProperties"]
            .iter()
            .any(|key| below(old.get(key), new.get(key)) || (preserves(old) && !same(key)))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::json;

    use super::*;
    use crate::{apply::managed_fields::field_set::EMPTY, manifest::tests::json_with_keys};

    const PRESERVE: &str = "x-kubernetes-preserve-unknown-fields";

    fn with_spec(spec: &Value) -> Value {
        json!({"properties": {"spec": spec}})
    }

    #[test]
    fn fields_are_dropped_as_the_api_server_prunes_them() {
        let only_a = json!({"properties": {"a": {}}});
        for (spec, new, expected) in [
            (json!({"a": 1, "b": 1}), only_a.clone(), "spec.b"),
            (json!({"a": {"deep": 1}}), only_a.clone(), "spec.a.deep"),
            (json!({"b": {"deep": 1}}), json!({PRESERVE: true}), ""),
            (json!({"a": {"deep": 1}}), json!({PRESERVE: true, "properties": {"a": {}}}), "spec.a.deep"),
            (json!([{"a": 1}, {"b": 1}]), json!({"items": only_a}), "spec[].b"),
            (json!([{"b": 1}]), json!({PRESERVE: true, "items": only_a}), ""),
            (json!({"x": {"a": 1, "b": 1}}), json!({"additionalProperties": only_a}), "spec.x.b"),
            (json!({"kind": "A", "b": 1}), json!({"x-kubernetes-embedded-resource": true}), "spec.b"),
        ] {
            let object = json!({"kind": "A", "metadata": {"name": "x"}, "spec": spec});
            assert_eq!(dropped(&object, &Value::Null, &with_spec(&new), &EMPTY).concat(), expected, "{spec}");
        }
    }

    #[test]
    fn defaults_and_released_fields_are_nobodys() {
        let old = with_spec(
            &json!({"properties": {"a": {"default": 1}, "map": {"properties": {"a": {"default": 1}}}}}),
        );
        let released = FieldSet::parse(&json!({"f:spec": {"f:b": {}, "f:map": {"f:b": {}}, "f:list": {}}}));
        for (spec, expected) in [
            (json!({"a": 1, "b": 1, "map": {"a": 1, "b": 1}, "list": [{"a": 1}]}), ""),
            (json!({"a": 2}), "spec.a"),
            (json!({"map": {"b": 1, "c": 1}}), "spec.map"),
        ] {
            let new = with_spec(&json!({"properties": {"list": {}}}));
            assert_eq!(dropped(&json!({"spec": spec}), &old, &new, &released).concat(), expected, "{spec}");
        }
    }

    fn any_schema() -> impl Strategy<Value = Value> {
        let leaf =
            prop::bool::ANY.prop_map(|preserve| if preserve { json!({PRESERVE: true}) } else { json!({}) });
        leaf.prop_recursive(3, 12, 2, |inner| {
            let properties = prop::collection::btree_map("[ab]", inner.clone(), 1..3)
                .prop_map(|map| json!({"properties": map}));
            let node = prop_oneof![
                3 => properties,
                1 => inner.clone().prop_map(|items| json!({"items": items})),
                1 => inner.prop_map(|values| json!({"additionalProperties": values})),
            ];
            (node, prop::bool::weighted(0.3)).prop_map(|(mut node, preserve)| {
                if preserve {
                    node[PRESERVE] = true.into();
                }
                node
            })
        })
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 20_000, rng_seed: prop::test_runner::RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn no_loss_is_skipped(old in any_schema(), new in any_schema(), spec in json_with_keys("a b")) {
            let (object, old, new) = (json!({"spec": spec}), with_spec(&old), with_spec(&new));
            let loses = |schema: &Value| !dropped(&object, &Value::Null, schema, &EMPTY).is_empty();
            prop_assert!(loses(&old) || !loses(&new) || may_drop(&old, &new));
        }
    }

    #[test]
    fn a_schema_that_only_grows_needs_no_reading() {
        let old = json!({"description": "old", "properties": {"a": {}, "free": {PRESERVE: true}}});
        let new = json!({"description": "new", "properties": {"a": {"minimum": 1}, "b": {}, "free": {PRESERVE: true}}});
        assert!(!may_drop(&old, &new) && may_drop(&new, &old));
    }
}
