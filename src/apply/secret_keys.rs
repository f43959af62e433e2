//! The keys of a Secret that someone else wrote, which may be the only copy of a credential.

use serde_json::Value;

use super::managed_fields::{field_set::Path, ownership::Ownership};
use crate::util::{base64, json::Json};

/// The keys whose values mainstay did not write.
pub fn foreign<'a>(live: &'a Value, ownership: &Ownership) -> Vec<&'a String> {
    // An apply of `stringData` changes `data` and leaves its owner as it was.
    let shape = ownership.shape();
    let is_folded = |key: &str| shape.at(&["f:stringData", &format!("f:{key}")]).member;
    let keys = live["data"].as_object().into_iter().flat_map(|data| data.keys());
    keys.filter(|key| !is_ours(key, ownership) || is_folded(key)).collect()
}

fn is_ours(key: &str, ownership: &Ownership) -> bool {
    ownership.ours().at(&["f:data", &format!("f:{key}")]).member
}

fn is_blank(encoded: &Value) -> bool {
    base64::decode(encoded.text()).is_some_and(|bytes| bytes.trim_ascii().is_empty())
}

/// Where an earlier apply of `stringData` is recorded for the keys that the manifest has a value for.
pub fn folded_paths(desired: &Value) -> Vec<Path> {
    let stated = desired["data"].as_object().into_iter().flatten().filter(|(_, value)| !is_blank(value));
    stated.map(|(key, _)| vec!["f:stringData".into(), format!("f:{key}")]).collect()
}

/// Changes a manifest so that applying it neither blanks nor removes a foreign key.
pub fn spare_foreign(desired: &mut Value, live: &Value, ownership: &Ownership) {
    for key in foreign(live, ownership) {
        let (stated, value) = (&desired["data"][key], &live["data"][key]);
        if !is_blank(stated) || (stated.is_string() && is_blank(value)) {
            continue;
        } else if is_ours(key, ownership) {
            // Omitting a key that mainstay owns would remove it.
            desired.set(&["data", key], value.clone());
        } else if desired.remove_at("/data", key).is_none() && !desired["data"].is_object() {
            // Dropping the whole map would take the keys that have no recorded owner.
            desired.set(&["data"], serde_json::Map::new().into());
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_blank_or_missing_key_yields_to_whoever_filled_it() {
        let (ours, filled) = (json!({"f:data": {"f:a": {}}}), json!("eA=="));
        let by = |manager: &str, fields: &Value| json!({"manager": manager, "operation": "Apply", "fieldsV1": fields});
        let (own, theirs) = (json!([by("mainstay", &ours)]), json!([by("controller", &ours)]));
        let folded = json!([by("mainstay", &ours), by("kubectl", &json!({"f:stringData": {"f:a": {}}}))]);
        for (managers, value, stated, applied) in [
            (&theirs, &filled, json!({"a": ""}), json!({})),
            (&theirs, &filled, json!({"a": "Cg==", "b": ""}), json!({"b": ""})),
            (&theirs, &filled, json!({"a": "eQ=="}), json!({"a": "eQ=="})),
            (&theirs, &json!(""), json!({"a": ""}), json!({"a": ""})),
            (&own, &filled, json!({"a": ""}), json!({"a": ""})),
            (&own, &filled, json!(null), json!(null)),
            (&json!([]), &filled, json!(null), json!({})),
            (&folded, &filled, json!({"a": ""}), json!({"a": filled})),
            (&folded, &filled, json!(null), json!({"a": filled})),
        ] {
            let live = json!({"metadata": {"managedFields": managers}, "data": {"a": value}});
            let mut desired = json!({"data": stated});
            spare_foreign(&mut desired, &live, &Ownership::of(&live));
            assert_eq!(desired["data"], applied, "{stated} over {live}");
        }
    }
}
