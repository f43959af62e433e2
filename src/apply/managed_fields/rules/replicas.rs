//! `spec.replicas` is an autoscaler's for as long as one targets the object.

use serde_json::Value;

use super::Subject;
use crate::{
    api::object_id::{AUTOSCALER, GroupKind, ObjectId, split_api_version},
    apply::managed_fields::ownership::Ownership,
    util::json::Json,
};

/// KEDA's comes first: it outlasts the HorizontalPodAutoscaler that it makes.
pub const AUTOSCALERS: [GroupKind; 2] = [("keda.sh", "ScaledObject"), AUTOSCALER];

/// Whether applying the manifest would change the count, so that it is worth looking for an autoscaler.
pub fn is_in_question(desired: &Value, live: &Value, ownership: &Ownership) -> bool {
    let (stated, count) = (&desired["spec"]["replicas"], &live["spec"]["replicas"]);
    count.is_number() && stated != count && (!stated.is_null() || is_ours(ownership))
}

fn is_ours(ownership: &Ownership) -> bool {
    ownership.ours().at(&["f:spec", "f:replicas"]).member
}

/// What an autoscaler in that namespace scales. KEDA takes a missing kind for a Deployment.
pub fn target(autoscaler: &Value, namespace: &str) -> ObjectId {
    let target = &autoscaler["spec"]["scaleTargetRef"];
    let kind = target["kind"].as_str().unwrap_or("Deployment");
    let group = match target["apiVersion"].as_str().map(|version| split_api_version(version).0) {
        None | Some("extensions") => "apps",
        Some(group) => group,
    };
    ObjectId::new((group, kind), namespace, target["name"].text())
}

/// A plain HorizontalPodAutoscaler never leaves zero, so only a repair can bring such a workload back.
pub fn can_hold(kind: GroupKind, autoscaler: &Value, count: &Value) -> bool {
    let is_kedas =
        kind != AUTOSCALER || autoscaler["metadata"]["labels"]["scaledobject.keda.sh/name"].is_string();
    *count != 0 || is_kedas || autoscaler["spec"]["minReplicas"] == 0
}

pub fn leave_to_autoscaler(desired: &mut Value, subject: &Subject) {
    if subject.is_autoscaled && is_ours(subject.ownership) {
        // Omitting a field that mainstay owns would reset it.
        desired.set(&["spec", "replicas"], subject.live["spec"]["replicas"].clone());
    } else if subject.is_autoscaled {
        desired.remove_at("/spec", "replicas");
    }
}
