//! Shows what a write would change.

use std::{collections::BTreeSet, sync::Arc};

use serde_json::Value;

use super::{
    Applier,
    managed_fields::{field_set::FieldSet, ownership::Ownership, rules},
    request::{Applied, ApplyRequest, ApplyResult, Diff, Outcome},
    server_side::{self, desired, merge},
};
use crate::{
    api::{
        RELEASE_LABEL,
        object_id::{ObjectId, SECRET, STATEFUL_SET},
    },
    k8s::error::ApiError,
    manifest::pod_spec::first_updated_pod,
    manifest::{
        Intent,
        normalize::{PULL_SECRETS_ANNOTATION, remove_bookkeeping},
    },
    util::{json::Json, yaml_diff::yaml_diff},
};

const MARKS: [&str; 2] = [RELEASE_LABEL, PULL_SECRETS_ANNOTATION];

/// What an apply would do, with the object before and after. It writes nothing.
pub async fn diff(applier: &Arc<Applier>, request: &ApplyRequest) -> Result<Applied, ApiError> {
    server_side::dry_run_on_live(applier, request).await
}

/// The same from the live object alone, for when the server cannot be asked yet.
pub async fn local_diff(applier: &Arc<Applier>, request: &ApplyRequest) -> Result<Applied, ApiError> {
    let (client, id) = (&applier.client, &request.manifest.id);
    let plainly = |outcome| Ok(Applied::Done(ApplyResult::new(outcome, None)));
    let live = match (
        client.api(&request.resource, id.namespace()).get(id.name()).await?,
        request.manifest.intent,
    ) {
        (_, Intent::Delete) => return diff(applier, request).await,
        (None, _) if request.policy.never_create => return plainly(Outcome::Unchanged),
        (None, _) => return plainly(Outcome::Created),
        (Some(_), Intent::CreateOnly) => return plainly(Outcome::Unchanged),
        (Some(live), Intent::Hold) => live,
    };
    let found = Ownership::of(&live);
    let (object, _) = desired::object_over(applier, request, &live, &found).await?;
    let ownership = desired::ownership(request, &live, &found, &object);
    let additions = rules::unwanted(id.group_kind(), &object, &live, &ownership);
    let is_replaced = request.policy.discard.is_some() || !live["metadata"]["deletionTimestamp"].is_null();
    Ok(merge::foresee(is_replaced.then_some(Outcome::Replaced), &live, &object, &ownership, additions))
}

/// What mainstay has applied to the live object, and which of the manifest's fields someone has edited. It
/// has those too, or they would pass for additions.
pub async fn in_force(
    applier: &Applier,
    request: &ApplyRequest,
    live: &Value,
) -> Result<(Value, FieldSet), ApiError> {
    let ownership = Ownership::of(live);
    let (stated, _) = desired::object_over(applier, request, live, &ownership).await?;
    let shape = ownership.shape();
    let mut fields = shape.minus(&shape.unstated(&stated));
    fields.add(ownership.ours());
    Ok((fields.extract(live, &shape), fields.minus(ownership.ours())))
}

impl Diff {
    /// A unified diff of the object as YAML, without bookkeeping or Secret values.
    pub fn unified(&self, id: &ObjectId) -> String {
        let [mut before, mut after] = [&self.before, &self.after].map(essence);
        if id.is(SECRET) {
            // Tools copy a Secret's values into annotations of their own.
            for pointer in ["/data", "/metadata/annotations"] {
                mask(before.pointer_mut(pointer), after.pointer_mut(pointer));
            }
        }
        yaml_diff(&before, &after)
    }

    /// An edit moves a field to its editor, so what mainstay still owns is as mainstay wrote it.
    /// `taken_over` are edits that it has since written itself.
    pub fn undoes_own_write(&self, taken_over: &FieldSet) -> bool {
        let ownership = Ownership::of(&self.before);
        let (ours, shape) = (ownership.ours().minus(taken_over), ownership.shape());
        ours.extract(&self.before, &shape) != ours.extract(&self.after, &shape)
    }

    /// Whether all that changes is mainstay's own bookkeeping.
    pub fn only_adds_marks(&self) -> bool {
        let [before, after] = [&self.before, &self.after].map(|object| {
            let mut object = essence(object);
            for field in ["labels", "annotations"] {
                let entries = object.remove_at("/metadata", field).unwrap_or_default();
                let others = entries
                    .as_object()
                    .into_iter()
                    .flatten()
                    .filter(|(key, _)| !MARKS.contains(&key.as_str()));
                object.set(
                    &["metadata", field],
                    others.map(|(key, value)| (key.clone(), value.clone())).collect(),
                );
            }
            object
        });
        before == after
    }

    /// Whether the change replaces the pods of a workload.
    pub fn restarts_pods(&self, id: &ObjectId, is_replaced: bool) -> bool {
        let (before, after) = (&self.before["spec"], &self.after["spec"]);
        let reaches_a_pod = |first: i64| first == 0 || first < after["replicas"].as_i64().unwrap_or(1);
        let rolls =
            before["template"] != after["template"] && first_updated_pod(after).is_some_and(reaches_a_pod);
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
