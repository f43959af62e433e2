//! Fills in what a policy leaves unset.

use serde_json::{Value, json};

use super::{
    Settings, Version,
    kinds::{Family, Kind},
    policy::{is_divided, is_graceful},
};
use crate::{
    util::json::Json,
    webhook::review::{AdmissionRequest, Operation},
};

const GRACE_PERIOD_SECONDS: i64 = 600;
/// What Karmada gave every policy up to 1.14.
const TOLERATION_SECONDS: u32 = 300;

pub fn apply(kind: &Kind, request: &AdmissionRequest, settings: &Settings, new_id: fn() -> String) -> Value {
    let mut policy = request.object.clone();
    kind.shape().mend(&mut policy, settings.karmada_version);
    for selector in policy.items_mut("/spec/resourceSelectors") {
        if kind.namespaced && selector["namespace"].text().is_empty() {
            selector.set(&["namespace"], request.namespace.as_str().into());
        }
    }
    let Family::Propagation { id_label, finalizer } = kind.family else { return policy };
    default_propagation(&mut policy, settings);
    if request.operation == Operation::Create {
        policy.set(&["metadata", "labels", id_label], new_id().into());
        if !policy["metadata"]["finalizers"].items().iter().any(|listed| listed == finalizer) {
            policy.append(&["metadata", "finalizers"], finalizer.into());
        }
    }
    policy
}

fn default_propagation(policy: &mut Value, settings: &Settings) {
    for constraint in policy.items_mut("/spec/placement/spreadConstraints") {
        if constraint["spreadByField"].text().is_empty() && constraint["spreadByLabel"].text().is_empty() {
            constraint.set(&["spreadByField"], "cluster".into());
        }
        if constraint["minGroups"].is_null() || constraint["minGroups"] == 0 {
            constraint.set(&["minGroups"], 1.into());
        }
    }
    let is_import = |selector: &Value| {
        selector["kind"] == "ServiceImport" && selector["apiVersion"] == "multicluster.x-k8s.io/v1alpha1"
    };
    if policy["spec"]["resourceSelectors"].items().iter().any(is_import) {
        policy.set(&["spec", "propagateDeps"], true.into());
    }
    if let Some(scheduling) =
        policy.pointer_mut("/spec/placement/replicaScheduling").filter(|scheduling| scheduling.is_object())
        && is_divided(scheduling["replicaSchedulingType"].as_str())
        && scheduling["replicaDivisionPreference"].text().is_empty()
    {
        scheduling.set(&["replicaDivisionPreference"], "Weighted".into());
    }
    if let Some(failover) =
        policy.pointer_mut("/spec/failover/application").filter(|failover| failover.is_object())
        && is_graceful(failover["purgeMode"].as_str())
        && failover["gracePeriodSeconds"].is_null()
    {
        failover.set(&["gracePeriodSeconds"], GRACE_PERIOD_SECONDS.into());
    }
    let stock = (settings.karmada_version < Version::V1_15).then_some(TOLERATION_SECONDS);
    for (taint, seconds) in [
        ("cluster.karmada.io/not-ready", settings.default_not_ready_toleration_seconds),
        ("cluster.karmada.io/unreachable", settings.default_unreachable_toleration_seconds),
    ] {
        tolerate(policy, taint, seconds.or(stock));
    }
}

/// The policy's own toleration of the same taint wins, whatever its seconds.
fn tolerate(policy: &mut Value, key: &str, seconds: Option<u32>) {
    let is_same = |own: &Value| {
        own["key"] == key
            && own["operator"] == "Exists"
            && own["effect"] == "NoExecute"
            && own["value"].text().is_empty()
    };
    if seconds.is_some() && !policy["spec"]["placement"]["clusterTolerations"].items().iter().any(is_same) {
        let toleration =
            json!({"key": key, "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": seconds});
        policy.append(&["spec", "placement", "clusterTolerations"], toleration);
    }
}
