//! Shows what a write would change.

use std::collections::BTreeSet;

use serde_json::Value;

use super::request::Diff;
use crate::{
    api::object_id::{ObjectId, SECRET, STATEFUL_SET},
    manifest::normalize::remove_bookkeeping,
    util::{json::Json, yaml_diff::yaml_diff},
};

impl Diff {
    /// A unified diff of the object as YAML, without bookkeeping or Secret values.
    pub fn diff(&self, id: &ObjectId) -> String {
        let [mut before, mut after] = [&self.before, &self.after].map(essence);
        if id.is(SECRET) {
            // Tools copy a Secret's values into annotations of their own.
            for pointer in ["/data", "/metadata/annotations"] {
                mask(before.pointer_mut(pointer), after.pointer_mut(pointer));
            }
        }
        yaml_diff(&before, &after)
    }

    /// Whether the change replaces the pods of a workload.
    pub fn restarts_pods(&self, id: &ObjectId, is_replaced: bool) -> bool {
        let (before, after) = (&self.before["spec"], &self.after["spec"]);
        let rolls = before["template"] != after["template"]
            && after["updateStrategy"]["type"] != "OnDelete"
            && after["paused"] != true;
        id.is_workload()
            && before.is_object()
            && before["replicas"] != 0
            && (rolls || (is_replaced && !id.is(STATEFUL_SET)))
    }
}

fn essence(object: &Value) -> Value {
    let mut essence = object.clone();
    remove_bookkeeping(&mut essence);
    essence.remove_at("/metadata/annotations", "deprecated.daemonset.template.generation");
    essence
}

fn mask(before: Option<&mut Value>, after: Option<&mut Value>) {
    let [before, after] = [before, after].map(|map| map.and_then(Value::as_object_mut));
    let changed: BTreeSet<String> = match (&before, &after) {
        (Some(before), Some(after)) => before
            .iter()
            .filter(|(key, value)| after.get(*key).is_some_and(|other| other != *value))
            .map(|(key, _)| key.clone())
            .collect(),
        _ => BTreeSet::new(),
    };
    for (map, side) in [(before, "(hidden, old)"), (after, "(hidden, new)")] {
        for (key, value) in map.into_iter().flatten() {
            *value = if changed.contains(key) { side } else { "(hidden)" }.into();
        }
    }
}
