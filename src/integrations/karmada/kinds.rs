//! The four kinds of policy, and what differs between them.

use super::{
    Version,
    schema::{Shape, fields},
};
use crate::webhook::{
    Route,
    review::{AdmissionRequest, Operation},
};

pub const GROUP: &str = "policy.karmada.io";

pub struct Kind {
    pub name: &'static str,
    pub plural: &'static str,
    pub namespaced: bool,
    pub family: Family,
    pub mutate: Option<Route>,
    pub validate: Route,
}

pub enum Family {
    Propagation { id_label: &'static str, finalizer: &'static str },
    Override,
}

pub static KINDS: [Kind; 4] = [
    Kind {
        name: "ClusterPropagationPolicy",
        plural: "clusterpropagationpolicies",
        namespaced: false,
        family: Family::Propagation {
            id_label: "clusterpropagationpolicy.karmada.io/permanent-id",
            finalizer: "karmada.io/cluster-propagation-policy-controller",
        },
        mutate: Some(mutating("karmada-mutate-cluster-policy", "/mutate-clusterpropagationpolicy")),
        validate: validating("karmada-validate-cluster-policy", "/validate-clusterpropagationpolicy"),
    },
    Kind {
        name: "PropagationPolicy",
        plural: "propagationpolicies",
        namespaced: true,
        family: Family::Propagation {
            id_label: "propagationpolicy.karmada.io/permanent-id",
            finalizer: "karmada.io/propagation-policy-controller",
        },
        mutate: Some(mutating("karmada-mutate-policy", "/mutate-propagationpolicy")),
        validate: validating("karmada-validate-policy", "/validate-propagationpolicy"),
    },
    Kind {
        name: "ClusterOverridePolicy",
        plural: "clusteroverridepolicies",
        namespaced: false,
        family: Family::Override,
        mutate: None,
        validate: validating("karmada-validate-cluster-override", "/validate-clusteroverridepolicy"),
    },
    Kind {
        name: "OverridePolicy",
        plural: "overridepolicies",
        namespaced: true,
        family: Family::Override,
        mutate: Some(mutating("karmada-mutate-override", "/mutate-overridepolicy")),
        validate: validating("karmada-validate-override", "/validate-overridepolicy"),
    },
];

pub const fn mutating(name: &'static str, path: &'static str) -> Route {
    Route { name, path, mutating: true }
}

pub const fn validating(name: &'static str, path: &'static str) -> Route {
    Route { name, path, mutating: false }
}

impl Kind {
    pub fn concerns(&self, request: &AdmissionRequest) -> bool {
        request.group_kind() == (GROUP, self.name)
            && matches!(request.operation, Operation::Create | Operation::Update)
            && request.object.is_object()
    }

    pub fn shape(&self) -> &'static Shape {
        match self.family {
            Family::Propagation { .. } => &fields::PROPAGATION_POLICY,
            Family::Override => &fields::OVERRIDE_POLICY,
        }
    }

    /// The one namespace that a policy may select from, if there is such a limit.
    pub fn confined_to<'a>(&self, request: &'a AdmissionRequest, version: Version) -> Option<&'a str> {
        (self.namespaced && version >= Version::V1_17).then_some(&request.namespace)
    }
}
