//! Where server-side apply refuses a valid manifest, or takes one and does something else.

use serde_json::Value;

use crate::{
    api::object_id::{ObjectId, SERVICE},
    apply::{cached_object::CachedObject, managed_fields::ownership::Ownership},
    k8s::error::{ApiError, Class},
    manifest::object::RESTARTED_AT,
    util::json::Json,
};

/// Whether the write changes a field that takes a closer look than the cache gives.
pub fn needs_live_object(desired: &Value, live: &CachedObject) -> bool {
    if live.was_restarted && desired.at(&RESTARTED_AT).is_null() {
        return true;
    }
    let (stated, live) = (&desired["spec"], live.status_view());
    let is_rescaled = stated["replicas"] != live["spec"]["replicas"]
        && !(stated["replicas"].is_null() && live["spec"]["replicas"] == 1);
    is_rescaled || (live["spec"]["clusterIP"] == "None" && stated["clusterIP"] != "None")
}

/// Other writes drop a custom resource's null where its schema has none, and an apply is refused for it.
/// Elsewhere a null may mean something, so only those in the server's `fields` go. Returns whether any did.
pub fn drop_nulls(object: &mut Value, fields: &[String]) -> bool {
    fields.iter().filter(|field| drop_null(object, field)).count() > 0
}

/// `field` is like `spec.rules[0].host`. A key may hold dots itself.
fn drop_null(value: &mut Value, field: &str) -> bool {
    match value {
        Value::Object(map) if map.get(field).is_some_and(Value::is_null) => map.remove(field).is_some(),
        Value::Object(map) => map.iter_mut().any(|(key, child)| {
            let rest = field.strip_prefix(key.as_str()).filter(|rest| rest.starts_with(['.', '[']));
            rest.is_some_and(|rest| drop_null(child, rest.strip_prefix('.').unwrap_or(rest)))
        }),
        Value::Array(items) => {
            let Some((index, rest)) = field.strip_prefix('[').and_then(|field| field.split_once(']')) else {
                return false;
            };
            let item = index.parse().ok().and_then(|index: usize| items.get_mut(index));
            item.is_some_and(|item| drop_null(item, rest.strip_prefix('.').unwrap_or(rest)))
        }
        _ => false,
    }
}

/// Removing the last field of a custom resource's map leaves a null, which the server then refuses.
pub fn has_made_a_null(error: &ApiError) -> bool {
    error.to_string().contains("Invalid value: \"null\"")
}

/// The ownership to store, if the refusal is about an entry at a version that the CRD has dropped.
pub fn without_lost_version(error: &ApiError, live: &Value) -> Option<Ownership> {
    let (text, mut ownership) = (error.to_string(), Ownership::of(live));
    let (_, lost) = text.split_once("invalid group/version: ")?;
    ownership
        .move_to_served_version(|version| lost.split([' ', ';']).next() == Some(version))
        .then_some(ownership)
}

/// The server keeps `clusterIP: None` when a manifest drops it.
pub fn stays_headless(
    id: &ObjectId,
    desired: &Value,
    live: &Value,
    ownership: &Ownership,
) -> Option<ApiError> {
    let is_dropped = id.is(SERVICE)
        && live["spec"]["clusterIP"] == "None"
        && desired["spec"]["clusterIP"].text().is_empty()
        && desired["spec"]["clusterIPs"].items().is_empty()
        && desired["spec"]["type"] != "ExternalName"
        && ownership.ours().at(&["f:spec", "f:clusterIP"]).member;
    is_dropped.then(|| {
        ApiError::new(Class::Invalid, "spec.clusterIP: a headless Service cannot be given an address")
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_the_nulls_that_the_server_names_are_dropped() {
        let object = json!({"a": null, "b": {"x.y": null, "z": 1}, "c": [{"d": null}]});
        for (field, gone) in
            [("a", "/a"), ("b.x.y", "/b/x.y"), ("c[0].d", "/c/0/d"), ("b.z", ""), ("c[1].d", ""), ("c[", "")]
        {
            let mut after = object.clone();
            assert_eq!(drop_nulls(&mut after, &[field.into()]), !gone.is_empty(), "{field}");
            assert_eq!(
                json_patch::diff(&object, &after)
                    .iter()
                    .map(|change| change.path().to_string())
                    .collect::<String>(),
                gone
            );
        }
    }
}
