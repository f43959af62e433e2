//! Which of today's users will still be as they are once a release has been rolled out.

use std::{
    collections::{BTreeMap, HashSet},
    sync::Arc,
};

use serde_json::Value;

use super::references::spellings;
use crate::{
    api::object_id::{GroupKind, JOB, ObjectId, POD, REPLICA_SET},
    apply::{delete::live::Owner, health::pod::workload},
    manifest::{
        Intent, Manifest,
        pod_spec::{first_updated_pod, pod_spec},
    },
};

pub struct Forecast<'a> {
    /// The manifests that take the place of live objects.
    manifests: BTreeMap<&'a ObjectId, &'a Manifest>,
    /// The workloads among those whose pods of today will go.
    rolling: HashSet<&'a ObjectId>,
    /// With what the garbage collector takes along, as far as that has been seen.
    deleted: HashSet<ObjectId>,
}

impl<'a> Forecast<'a> {
    /// The empty namespace stands for all.
    pub fn of(manifests: &'a [Arc<Manifest>], namespace: &str, deleted: HashSet<ObjectId>) -> Self {
        let takes_its_place = |manifest: &&Manifest| {
            (namespace.is_empty() || manifest.id.namespace() == namespace)
                && !manifest.id.is(JOB)
                && manifest.intent != Intent::CreateOnly
        };
        let manifests = manifests.iter().map(Arc::as_ref).filter(takes_its_place);
        let is_rolling = |manifest: &&Manifest| {
            let kind = manifest.id.group_kind();
            pod_spec(kind, &Value::Null).is_some()
                && (manifest.intent == Intent::Delete || replaces_every_pod(kind, &manifest.object()["spec"]))
        };
        Self {
            rolling: manifests.clone().filter(is_rolling).map(|manifest| &manifest.id).collect(),
            manifests: manifests.map(|manifest| (&manifest.id, manifest)).collect(),
            deleted,
        }
    }

    pub fn held(&self) -> impl Iterator<Item = &'a Manifest> {
        self.manifests.values().copied().filter(|manifest| manifest.intent == Intent::Hold)
    }

    /// Whether the object goes with its owners. Owners must be asked about before what they own.
    pub fn collects(&mut self, id: &ObjectId, object: &Value) -> bool {
        let is_collected = are_all_deleted(&owners(id, object), &self.deleted);
        self.deleted.extend((is_collected && !id.is(POD)).then(|| id.clone()));
        is_collected
    }

    /// Whether the live object stays as it is.
    pub fn leaves(&self, id: &ObjectId, object: &Value) -> bool {
        let owner =
            matches!(id.group_kind(), POD | REPLICA_SET).then(|| workload(&object["metadata"])).flatten();
        let goes_with_it =
            owner.is_some_and(|(owner, _)| self.rolling.contains(&owner) || self.deleted.contains(&owner));
        !(goes_with_it || self.manifests.contains_key(id) || self.deleted.contains(id))
    }
}

/// A cluster-scoped owner gets the object's namespace too.
pub fn owners(id: &ObjectId, object: &Value) -> Vec<ObjectId> {
    let identify = |owner: Owner| ObjectId::new((&owner.group, &owner.kind), id.namespace(), &owner.name);
    Owner::all_of(object).into_iter().map(identify).collect()
}

pub fn are_all_deleted(owners: &[ObjectId], deleted: &HashSet<ObjectId>) -> bool {
    !owners.is_empty() && owners.iter().all(|owner| spellings(owner).any(|id| deleted.contains(&id)))
}

fn replaces_every_pod(kind: GroupKind, spec: &Value) -> bool {
    matches!(kind, ("apps", "DaemonSet" | "Deployment" | "StatefulSet")) && first_updated_pod(spec) == Some(0)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn some_workloads_leave_their_pods_as_they_are() {
        let partition = |first: u8| json!({"updateStrategy": {"rollingUpdate": {"partition": first}}});
        for (kind, spec, expected) in [
            ("Deployment", json!({}), true),
            ("Deployment", json!({"paused": true}), false),
            ("DaemonSet", json!({"updateStrategy": {"type": "OnDelete"}}), false),
            ("StatefulSet", partition(0), true),
            ("StatefulSet", partition(1), false),
            ("ReplicaSet", json!({}), false),
        ] {
            assert_eq!(replaces_every_pod(("apps", kind), &spec), expected, "{kind} {spec}");
        }
    }
}
