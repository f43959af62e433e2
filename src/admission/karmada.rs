//! Defaults and validates Karmada's PropagationPolicy and ClusterPropagationPolicy, on upstream's paths.

mod defaults;
mod policy;
mod validation;

use serde_json::{Value, json};

use super::{
    Hook,
    review::{Operation, Request, Verdict, View},
    webhooks::{not_finalizing, rule},
};
use crate::api::Module;

const GROUP: &str = "policy.karmada.io";

#[derive(Clone, Default, clap::Args)]
#[group(id = "karmada")]
pub struct Settings {
    /// Karmada: make policies tolerate not-ready clusters for this long [default: add no toleration]
    #[arg(long, env = "MAINSTAY_DEFAULT_NOT_READY_TOLERATION_SECONDS", value_name = "SECONDS")]
    pub default_not_ready_toleration_seconds: Option<u32>,
    /// Karmada: make policies tolerate unreachable clusters for this long [default: add no toleration]
    #[arg(long, env = "MAINSTAY_DEFAULT_UNREACHABLE_TOLERATION_SECONDS", value_name = "SECONDS")]
    pub default_unreachable_toleration_seconds: Option<u32>,
}

/// What differs between the two kinds.
struct Kind {
    name: &'static str,
    plural: &'static str,
    namespaced: bool,
    id_label: &'static str,
    finalizer: &'static str,
}

const CLUSTER: Kind = Kind {
    name: "ClusterPropagationPolicy",
    plural: "clusterpropagationpolicies",
    namespaced: false,
    id_label: "clusterpropagationpolicy.karmada.io/permanent-id",
    finalizer: "karmada.io/cluster-propagation-policy-controller",
};

const NAMESPACED: Kind = Kind {
    name: "PropagationPolicy",
    plural: "propagationpolicies",
    namespaced: true,
    id_label: "propagationpolicy.karmada.io/permanent-id",
    finalizer: "karmada.io/propagation-policy-controller",
};

pub const MUTATE_CLUSTER: Hook = Hook {
    name: "karmada-mutate-cluster-policy",
    path: "/mutate-clusterpropagationpolicy",
    module: Module::Karmada,
    mutating: true,
    rule: |request, view| CLUSTER.mutate(request, view),
    webhooks: |_| CLUSTER.webhooks(true),
};

pub const MUTATE_NAMESPACED: Hook = Hook {
    name: "karmada-mutate-policy",
    path: "/mutate-propagationpolicy",
    rule: |request, view| NAMESPACED.mutate(request, view),
    webhooks: |_| NAMESPACED.webhooks(true),
    ..MUTATE_CLUSTER
};

pub const VALIDATE_CLUSTER: Hook = Hook {
    name: "karmada-validate-cluster-policy",
    path: "/validate-clusterpropagationpolicy",
    module: Module::Karmada,
    mutating: false,
    rule: |request, _| CLUSTER.validate(request),
    webhooks: |_| CLUSTER.webhooks(false),
};

pub const VALIDATE_NAMESPACED: Hook = Hook {
    name: "karmada-validate-policy",
    path: "/validate-propagationpolicy",
    rule: |request, _| NAMESPACED.validate(request),
    webhooks: |_| NAMESPACED.webhooks(false),
    ..VALIDATE_CLUSTER
};

impl Kind {
    fn webhooks(&self, mutating: bool) -> Vec<Value> {
        let mut entry = json!({
            "name": format!("{}.karmada.mainstay.dev", self.plural),
            "failurePolicy": "Fail",
            "timeoutSeconds": 3,
            "rules": (["CREATE", "UPDATE"].map(|operation| rule(operation, GROUP, &[self.plural]))),
            "matchConditions": [not_finalizing()],
        });
        if mutating {
            // A second call would draw a second permanent id.
            entry["reinvocationPolicy"] = "Never".into();
        }
        vec![entry]
    }

    fn concerns(&self, request: &Request) -> bool {
        request.group_kind() == (GROUP, self.name)
            && matches!(request.operation, Operation::Create | Operation::Update)
            && request.object.is_object()
    }

    fn mutate(&self, request: &Request, view: &View) -> Verdict {
        Verdict {
            mutated: self.concerns(request).then(|| defaults::apply(self, request, view)),
            ..Verdict::default()
        }
    }

    fn validate(&self, request: &Request) -> Verdict {
        if self.concerns(request) {
            Verdict::unless(&validation::check(self, request))
        } else {
            Verdict::default()
        }
    }
}
