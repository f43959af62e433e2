//! Finds the fields that live objects would lose to a CRD's new schema.

mod dropped_fields;

use std::{
    collections::{BTreeMap, BTreeSet},
    pin::pin,
    sync::Arc,
};

use futures::TryStreamExt;
use serde_json::Value;

use super::{
    Applier,
    delete::{Deleter, live::Live},
    managed_fields::{field_set::EMPTY, ownership::Ownership},
    request::{ApplyRequest, Fate},
};
use crate::{
    api::object_id::ObjectId,
    k8s::{discovery::Resource, error::ApiError},
    util::{
        json::Json,
        text::{elide, printable, some_of},
    },
};

/// The keys of a map with no schema can be countless.
const FIELDS_COUNTED: usize = 100;
const OBJECTS_NAMED: usize = 3;

/// The first objects that hold one field, and how many do.
#[derive(Default)]
struct Holders(Vec<ObjectId>, usize);

/// Names the fields that `desired` would drop and the objects that hold them, if there are any.
pub async fn lost_fields(
    applier: &Arc<Applier>,
    request: &ApplyRequest,
    live: &Value,
    desired: &Value,
) -> Result<Option<String>, ApiError> {
    let mut lost: BTreeMap<String, Holders> = BTreeMap::new();
    let deleter = Deleter::new(applier.clone(), request.release.clone(), true);
    for (version, schemas) in narrowed(live, desired) {
        let (resource, old) = (Resource::defined_by(live, version), schema(live, version));
        let api = applier.client.api(&resource, "");
        let mut objects = pin!(api.list());
        while let Some(object) = objects.try_next().await? {
            let dropped = |exempt| -> BTreeSet<String> {
                schemas.iter().flat_map(|new| dropped_fields::dropped(&object, old, new, exempt)).collect()
            };
            let mut fields = dropped(&EMPTY);
            if fields.is_empty() {
                continue;
            }
            let (id, ownership) = (ObjectId::of(resource.group_kind(), &object), Ownership::of(&object));
            let found = Live::of(id.clone(), &object);
            // The release's own fields change with its manifests, or go with their object.
            let is_exempt = match request
                .release_facts
                .fates
                .get(&id)
                .filter(|_| found.release.as_deref() == Some(&*request.release))
            {
                Some(Fate::Applied) => true,
                Some(Fate::Deleted(deletion)) => deleter.judge(deletion, &found).await?.is_none(),
                None => false,
            };
            if is_exempt {
                fields = dropped(ownership.ours());
            }
            for field in fields {
                if lost.len() < FIELDS_COUNTED || lost.contains_key(&field) {
                    let Holders(named, count) = lost.entry(field).or_default();
                    named.extend((named.len() < OBJECTS_NAMED).then(|| id.clone()));
                    *count += 1;
                }
            }
        }
    }
    let describe = |(field, Holders(named, count)): (&String, &Holders)| {
        let more =
            if *count > named.len() { format!(", and {} more", count - named.len()) } else { String::new() };
        format!("{} ({}{more})", elide(&printable(field), 120), some_of(named, OBJECTS_NAMED, ", "))
    };
    Ok((!lost.is_empty()).then(|| some_of(lost.iter().map(describe), 5, ", ")))
}

/// The fields of a manifest that its CRD does not have.
pub fn unknown_fields(crd: &Value, version: &str, manifest: &Value) -> Vec<String> {
    let schema = schema(crd, version);
    if schema.is_null() {
        Vec::new()
    } else {
        dropped_fields::dropped(manifest, &Value::Null, schema, &EMPTY)
    }
}

fn versions(crd: &Value) -> impl Iterator<Item = &Value> {
    crd["spec"]["versions"].items().iter()
}

pub fn storage_version(crd: &Value) -> &Value {
    versions(crd).find(|version| version["storage"] == true).unwrap_or(&Value::Null)
}

fn schema<'a>(crd: &'a Value, name: &str) -> &'a Value {
    versions(crd)
        .find(|version| version["name"] == name)
        .map_or(&Value::Null, |version| &version["schema"]["openAPIV3Schema"])
}

/// Each version to read the objects at, with the new schemas that may not hold all that they have there.
fn narrowed<'a>(live: &'a Value, desired: &'a Value) -> BTreeMap<&'a str, Vec<&'a Value>> {
    let had_no_pruning = live["spec"]["preserveUnknownFields"] == true;
    let mut found: BTreeMap<&str, Vec<&Value>> = BTreeMap::new();
    if had_no_pruning && desired["spec"]["preserveUnknownFields"] != false {
        return found;
    }
    let served =
        || versions(live).filter(|version| version["served"] == true).map(|version| version["name"].text());
    let stored = [live, desired].map(|crd| storage_version(crd)["name"].text());
    for name in BTreeSet::from(stored) {
        // With no webhook, an object has the same fields at every version.
        let read_at = if desired["spec"]["conversion"]["strategy"] == "Webhook"
            || live["spec"]["conversion"]["strategy"] == "Webhook"
        {
            served().find(|served| *served == name)
        } else {
            served().find(|served| *served == stored[0]).or_else(|| served().next())
        };
        let new = schema(desired, name);
        if let Some(read_at) = read_at.filter(|_| !new.is_null())
            && (had_no_pruning || dropped_fields::may_drop(schema(live, read_at), new))
        {
            found.entry(read_at).or_default().push(new);
        }
    }
    found
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// Each word is a version and its one field; `*` marks the one that is stored.
    fn crd(versions: &str, strategy: &str) -> Value {
        let version = |word: &str| {
            let (name, field) = word.trim_end_matches('*').split_once(':').unwrap();
            let schema = json!({"openAPIV3Schema": {"properties": {field: {}}}});
            json!({"name": name, "served": true, "storage": word.ends_with('*'), "schema": schema})
        };
        json!({"spec": {"conversion": {"strategy": strategy}, "versions": versions.split(' ').map(version).collect::<Value>()}})
    }

    #[test]
    fn objects_are_read_only_where_a_stored_version_narrows() {
        for (old, new, strategy, expected) in [
            ("v1:a*", "v1:a*", "None", ""),
            ("v1:a*", "v1:b*", "None", "v1"),
            ("v1:a*", "v1:a* v2:b", "None", ""),
            ("v1:a*", "v1:a v2:b*", "None", "v1"),
            ("v1:a*", "v1:a v2:b*", "Webhook", ""),
            ("v1:a v2:b*", "v2:c*", "Webhook", "v2"),
            ("v1:a* v2:b", "v1:a v2:c*", "Webhook", "v2"),
        ] {
            let (live, desired) = (crd(old, strategy), crd(new, strategy));
            assert_eq!(narrowed(&live, &desired).into_keys().collect::<String>(), expected, "{old} to {new}");
        }
    }
}
