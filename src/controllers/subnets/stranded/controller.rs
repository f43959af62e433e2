//! Whether a pod that has never run can be deleted at no cost, because its controller will make one like it.

use std::sync::Arc;

use k8s_openapi::api::{
    apps::v1::{ReplicaSet, StatefulSet},
    batch::v1::Job,
};
use serde_json::Value;

use crate::{
    controllers::subnets::affinity::{allow_zone, node_rules},
    k8s::{discovery::Resource, selector::Labels},
    util::json::Json,
};

/// A Job counts a deleted pod against its `backoffLimit` only if the pod has this finalizer.
const JOB_TRACKING: &str = "batch.kubernetes.io/job-tracking";
/// With `backoffLimitPerIndex`, only the pod knows how often its index has failed.
const INDEX_FAILURES: &str = "batch.kubernetes.io/job-index-failure-count";

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Controller {
    kind: Kind,
    pub name: String,
    pub uid: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Kind {
    ReplicaSet,
    StatefulSet,
    Job,
}

impl Controller {
    /// `None` where a deletion may mean something: to an unknown controller, to another scheduler's queue or gang,
    /// or to whoever has put a gate or a finalizer on the pod.
    pub fn of(pod: &Value) -> Option<Self> {
        let (metadata, spec) = (&pod["metadata"], &pod["spec"]);
        let owner = metadata["ownerReferences"].items().iter().find(|owner| owner["controller"] == true)?;
        let kind = match (owner["apiVersion"].text(), owner["kind"].text()) {
            ("apps/v1", "ReplicaSet") => Kind::ReplicaSet,
            ("apps/v1", "StatefulSet") => Kind::StatefulSet,
            ("batch/v1", "Job") => Kind::Job,
            _ => return None,
        };
        let is_free = matches!(spec["schedulerName"].text(), "" | "default-scheduler")
            && spec["schedulingGates"].items().is_empty()
            && metadata["deletionTimestamp"].is_null()
            && metadata["finalizers"].items().iter().all(|name| kind == Kind::Job && name == JOB_TRACKING)
            && matches!(metadata["annotations"][INDEX_FAILURES].text(), "" | "0");
        is_free.then(|| Self { kind, name: owner["name"].text().into(), uid: owner["uid"].text().into() })
    }

    pub fn resource(&self) -> Arc<Resource> {
        match self.kind {
            Kind::ReplicaSet => Resource::of::<ReplicaSet>(),
            Kind::StatefulSet => Resource::of::<StatefulSet>(),
            Kind::Job => Resource::of::<Job>(),
        }
    }

    pub fn reuses_names(&self) -> bool {
        self.kind == Kind::StatefulSet
    }

    /// The finalizer that the pod must lose first, or its deletion would count as a failure.
    pub fn tracking(&self) -> Option<&'static str> {
        (self.kind == Kind::Job).then_some(JOB_TRACKING)
    }

    /// Whether the controller, as it is now, will replace the pod with one that may go to one of these zones.
    pub fn will_replace(&self, live: &Value, pod: &Labels, zones: &[String]) -> bool {
        let (metadata, spec) = (&live["metadata"], &live["spec"]);
        // Its owner decides when a pod gets the newer template.
        let would_update = spec["updateStrategy"]["type"] == "OnDelete"
            && live["status"]["updateRevision"].as_str() != pod.get("controller-revision-hash");
        // The pod does not show whether its list of zones was also its author's.
        let rules = node_rules(&spec["template"]);
        metadata["uid"] == self.uid
            && metadata["deletionTimestamp"].is_null()
            && matches!(spec["managedBy"].text(), "" | "kubernetes.io/job-controller")
            && !would_update
            && zones.iter().any(|zone| allow_zone(&rules, zone))
    }
}
