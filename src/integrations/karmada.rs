//! Defaults and validates Karmada's PropagationPolicy and ClusterPropagationPolicy, on upstream's paths.

mod defaults;
mod policy;
mod validation;

use std::sync::Arc;

use crate::webhook::{
    Entries, Hook, Hooks, Route,
    configuration::{Webhook, rule, webhook},
    finalizing::not_finalizing,
    fixed,
    review::{AdmissionRequest, Answers, Operation, Verdict},
};

const GROUP: &str = "policy.karmada.io";

#[derive(Clone, Default, clap::Args)]
#[group(id = "karmada")]
#[command(next_help_heading = "Karmada")]
pub struct Settings {
    /// Make policies tolerate not-ready clusters for this long [default: add no toleration]
    #[arg(long, env = "MAINSTAY_DEFAULT_NOT_READY_TOLERATION_SECONDS", value_name = "SECONDS")]
    pub default_not_ready_toleration_seconds: Option<u32>,
    /// Make policies tolerate unreachable clusters for this long [default: add no toleration]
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

/// `new_id` draws a policy's permanent id.
pub fn hooks(settings: &Settings, new_id: fn() -> String) -> Hooks {
    let hook = |(kind, name, path, mutating)| -> Arc<dyn Hook> {
        Arc::new(PolicyHook {
            kind,
            route: Route { name, path, mutating },
            settings: settings.clone(),
            new_id,
        })
    };
    [
        (&CLUSTER, "karmada-mutate-cluster-policy", "/mutate-clusterpropagationpolicy", true),
        (&NAMESPACED, "karmada-mutate-policy", "/mutate-propagationpolicy", true),
        (&CLUSTER, "karmada-validate-cluster-policy", "/validate-clusterpropagationpolicy", false),
        (&NAMESPACED, "karmada-validate-policy", "/validate-propagationpolicy", false),
    ]
    .map(hook)
    .into()
}

pub fn random_id() -> String {
    uuid::Uuid::new_v4().to_string()
}

struct PolicyHook {
    kind: &'static Kind,
    route: Route,
    settings: Settings,
    new_id: fn() -> String,
}

impl Hook for PolicyHook {
    fn route(&self) -> Route {
        self.route
    }

    fn entries(&self) -> Entries {
        fixed(self.kind.entries())
    }

    fn admit(&self, request: &AdmissionRequest, _: Answers) -> Verdict {
        if !self.kind.concerns(request) {
            Verdict::default()
        } else if self.route.mutating {
            let policy = defaults::apply(self.kind, request, &self.settings, self.new_id);
            Verdict { mutated: Some(policy), ..Verdict::default() }
        } else {
            Verdict::unless(&validation::check(self.kind, request))
        }
    }
}

impl Kind {
    fn entries(&self) -> Vec<Webhook> {
        let rules = ["CREATE", "UPDATE"].map(|operation| rule(operation, GROUP, &[self.plural]));
        vec![Webhook {
            failure_policy: Some("Fail".into()),
            timeout_seconds: Some(3),
            match_conditions: Some(vec![not_finalizing()]),
            // A second call would draw a second permanent id.
            reinvocation_policy: Some("Never".into()),
            ..webhook(&format!("{}.karmada.mainstay.dev", self.plural), rules)
        }]
    }

    fn concerns(&self, request: &AdmissionRequest) -> bool {
        request.group_kind() == (GROUP, self.name)
            && matches!(request.operation, Operation::Create | Operation::Update)
            && request.object.is_object()
    }
}
