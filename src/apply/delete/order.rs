//! The order of deletions. Whatever may need a controller in order to go, goes before any workload.

use super::live::Live;
use crate::{
    api::object_id::{ADMISSION, API_SERVICE, CRD, GroupKind, INGRESS, NAMESPACE, SERVICE},
    apply::kinds::{Wave, wave},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Step {
    /// A webhook would refuse deletions once its backend has gone.
    Admission,
    CustomResources,
    /// Ingresses and whatever else has finalizers. A Namespace cannot finish while an APIService is
    /// down, so neither waits for the other.
    Finalized,
    /// A finalizer's controller may be called through one.
    Services,
    Workloads,
    Configuration,
}

impl Step {
    pub fn of_kind(kind: GroupKind) -> Self {
        match (kind, wave(kind)) {
            ((ADMISSION, _), _) => Self::Admission,
            (API_SERVICE | CRD | NAMESPACE | INGRESS, _) => Self::Finalized,
            (SERVICE, _) => Self::Services,
            (_, Wave::Dependents) => Self::CustomResources,
            (_, Wave::Configuration) => Self::Configuration,
            _ => Self::Workloads,
        }
    }

    pub fn of(live: &Live) -> Self {
        let (step, runs_pods) = (Self::of_kind(live.id.group_kind()), live.account.is_some());
        if live.finalizers.is_empty() || runs_pods { step } else { step.min(Self::Finalized) }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::api::object_id::ObjectId;

    #[test]
    fn things_with_finalizers_go_before_workloads() {
        for (kind, finalizers, expected) in [
            ((ADMISSION, "MutatingWebhookConfiguration"), json!(["a"]), Step::Admission),
            (("example.com", "Pool"), json!(["a"]), Step::CustomResources),
            (("networking.k8s.io", "Ingress"), json!([]), Step::Finalized),
            (("", "Service"), json!(["service.kubernetes.io/load-balancer-cleanup"]), Step::Finalized),
            (("", "Secret"), json!(["a"]), Step::Finalized),
            (("", "Service"), json!([]), Step::Services),
            (("apps", "Deployment"), json!(["a"]), Step::Workloads),
            (("", "Secret"), json!(["orphan"]), Step::Configuration),
        ] {
            let live =
                Live::of(ObjectId::new(kind, "ns", "x"), &json!({"metadata": {"finalizers": finalizers}}));
            assert_eq!(Step::of(&live), expected, "{kind:?}");
        }
    }
}
