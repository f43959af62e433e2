//! The patches of `spec.overrides`.

use std::collections::HashMap;

use serde::Deserialize;
use serde_json::{Value, json};

use super::{Document, Manifest, limits, overrides::Overrides, problem::Problem, yaml};
use crate::{
    api::{cluster_version::Override, object_id::SECRET},
    util::json::Json,
};

pub fn apply_all(manifests: &mut [Manifest], overrides: &Overrides) -> Vec<Problem> {
    let mut problems = Vec::new();
    let mut bytes: usize = manifests.iter().map(Manifest::bytes).sum();
    for manifest in manifests {
        let Some((position, entry)) = overrides.find(&manifest.id).filter(|(_, entry)| entry.has_patch())
        else {
            continue;
        };
        let others = bytes - manifest.bytes();
        let fits = |patched: Manifest| limits::check_json(others + patched.bytes()).map(|()| patched);
        match patched(manifest, entry).and_then(fits) {
            Ok(patched) => (bytes, *manifest) = (others + patched.bytes(), patched),
            Err(why) => problems.push(manifest.problem(format!("spec.overrides[{position}]: {why}"))),
        }
    }
    problems
}

fn patched(manifest: &Manifest, entry: &Override) -> Result<Manifest, String> {
    let mut object = authored(manifest);
    let before = object.clone();
    let offers_data = manifest.id.is(SECRET) && object["stringData"].is_object();
    if offers_data {
        object.set(&["data"], manifest.object()["data"].take());
    }
    let data = object["data"].clone();
    merge(&mut object, &entry.patch.clone().into());
    for (index, operation) in entry.json_patch.iter().enumerate() {
        let fail = |why: String| format!("jsonPatch[{index}]: {why}");
        // serde's own text would quote a value.
        let operation = json_patch::PatchOperation::deserialize(operation)
            .map_err(|_| fail("is not an RFC 6902 operation".into()))?;
        json_patch::patch(&mut object, std::slice::from_ref(&operation))
            .map_err(|error| fail(format!("{}: {}", error.path, error.kind)))?;
        // Each `copy` can double the object.
        let mut bytes = 0;
        let mut spend = |more: usize| {
            bytes += more;
            limits::within(bytes, limits::ALIAS_BYTES, || "the object grows too large".into())
        };
        yaml::measure(&object, 0, &mut spend).map_err(fail)?;
    }
    if offers_data {
        settle_secret(&mut object, &before, &data);
    }
    let mut patched =
        Manifest::new(&manifest.file, manifest.stage, Document { line: manifest.line, value: object })
            .map_err(|problems| format!("after the patch, {}", Problem::messages(&problems)))?;
    if patched.id != manifest.id {
        return Err("a patch cannot rename an object".into());
    }
    (patched.names_namespace, patched.values) = (manifest.names_namespace, manifest.values);
    Ok(patched)
}

/// As its author wrote it, in the namespace that it ends up in.
fn authored(manifest: &Manifest) -> Value {
    let mut object: Value = manifest
        .authored
        .as_deref()
        .and_then(|text| serde_json::from_str(text).ok())
        .unwrap_or_else(|| manifest.object());
    object.remove_at("/metadata", "namespace");
    if !manifest.id.namespace().is_empty() {
        object.set(&["metadata", "namespace"], manifest.id.namespace().into());
    }
    object
}

/// A Secret's key that was written under `stringData` may be patched there, or under `data` where the cluster shows it.
fn settle_secret(secret: &mut Value, authored: &Value, offered: &Value) {
    for key in authored["stringData"].as_object().into_iter().flat_map(|keys| keys.keys()) {
        secret.remove_at(if secret["data"][key] == offered[key] { "/data" } else { "/stringData" }, key);
    }
    // The digest must not move for a map that only the patching made.
    if secret["data"].as_object().is_some_and(|data| data.is_empty()) && authored["data"].is_null() {
        secret.remove_at("", "data");
    }
}

/// RFC 7386, except that two lists whose items all have distinct names merge by name.
fn merge(target: &mut Value, patch: &Value) {
    match (patch, positions(target).filter(|_| positions(patch).is_some())) {
        (Value::Object(fields), _) => {
            if !target.is_object() {
                *target = json!({});
            }
            for (key, value) in fields {
                match value {
                    Value::Null => drop(target.remove_at("", key)),
                    _ => merge(&mut target[key], value),
                }
            }
        }
        (Value::Array(patches), Some(positions)) => {
            let mut items = target.items().to_vec();
            for patch in patches {
                let position = positions.get(patch["name"].text()).copied().unwrap_or_else(|| {
                    items.push(Value::Null);
                    items.len() - 1
                });
                merge(&mut items[position], patch);
            }
            *target = items.into();
        }
        _ => *target = patch.clone(),
    }
}

fn positions(list: &Value) -> Option<HashMap<String, usize>> {
    let named =
        list.items().iter().zip(0..).map(|(item, index)| Some((item["name"].as_str()?.into(), index)));
    named
        .collect::<Option<HashMap<_, _>>>()
        .filter(|named| !named.is_empty() && named.len() == list.items().len())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn named_items_merge_and_other_lists_are_replaced() {
        let mut object = json!({"a": [{"name": "x", "v": 1, "w": 1}, {"name": "y"}], "b": [1], "c": [{"name": "x"}], "d": 1});
        merge(
            &mut object,
            &json!({"a": [{"name": "x", "v": 2, "w": null}, {"name": "z"}], "b": [2], "c": [], "d": null}),
        );
        assert_eq!(
            object,
            json!({"a": [{"name": "x", "v": 2}, {"name": "y"}, {"name": "z"}], "b": [2], "c": []})
        );
    }
}
