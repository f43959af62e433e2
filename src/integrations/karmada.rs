//! Defaults and validates Karmada's propagation and override policies, on upstream's paths.

mod defaults;
mod kinds;
mod offline;
mod overrides;
mod policy;
mod schema;
mod validation;

use std::sync::Arc;

use kinds::{Family, KINDS, Kind};

use crate::webhook::{
    Entries, Hook, Hooks, Route,
    configuration::{Webhook, rule, webhook},
    finalizing::not_finalizing,
    fixed,
    review::{AdmissionRequest, Answers, Verdict},
};

#[derive(Clone, clap::Args)]
#[group(id = "karmada")]
#[command(next_help_heading = "Karmada")]
pub struct Settings {
    /// The Karmada whose rules apply
    #[arg(long, env = "MAINSTAY_KARMADA_VERSION", value_name = "VERSION", default_value = "1.18")]
    pub karmada_version: Version,
    /// What the API server does with a policy while mainstay is unreachable
    #[arg(long, env = "MAINSTAY_KARMADA_FAILURE_POLICY", value_name = "POLICY", default_value = "Fail", value_parser = ["Fail", "Ignore"])]
    pub karmada_failure_policy: String,
    /// Make policies tolerate not-ready clusters for this long [default: 300 for Karmada 1.14, else no toleration]
    #[arg(long, env = "MAINSTAY_DEFAULT_NOT_READY_TOLERATION_SECONDS", value_name = "SECONDS")]
    pub default_not_ready_toleration_seconds: Option<u32>,
    /// Make policies tolerate unreachable clusters for this long [default: 300 for Karmada 1.14, else no toleration]
    #[arg(long, env = "MAINSTAY_DEFAULT_UNREACHABLE_TOLERATION_SECONDS", value_name = "SECONDS")]
    pub default_unreachable_toleration_seconds: Option<u32>,
}

#[derive(Clone, Copy, PartialEq, PartialOrd, clap::ValueEnum)]
pub enum Version {
    #[value(name = "1.14")]
    V1_14 = 14,
    #[value(name = "1.15")]
    V1_15,
    #[value(name = "1.16")]
    V1_16,
    #[value(name = "1.17")]
    V1_17,
    #[value(name = "1.18")]
    V1_18,
}

impl std::fmt::Display for Version {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(formatter, "Karmada 1.{}", *self as u8)
    }
}

/// `new_id` draws a policy's permanent id.
pub fn hooks(settings: &Settings, new_id: fn() -> String) -> Hooks {
    let mut hooks = offline::hooks(settings.karmada_version);
    for kind in &KINDS {
        for route in kind.mutate.into_iter().chain([kind.validate]) {
            hooks.push(Arc::new(PolicyHook { kind, route, settings: settings.clone(), new_id }));
        }
    }
    hooks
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
        let plural = self.kind.plural;
        let rules = ["CREATE", "UPDATE"].map(|operation| rule(operation, kinds::GROUP, &[plural]));
        fixed(vec![Webhook {
            failure_policy: Some(self.settings.karmada_failure_policy.clone()),
            timeout_seconds: Some(3),
            match_conditions: Some(vec![not_finalizing()]),
            // A second call would draw a second permanent id.
            reinvocation_policy: Some("Never".into()),
            ..webhook(&format!("{plural}.karmada.mainstay.dev"), rules)
        }])
    }

    fn admit(&self, request: &AdmissionRequest, _: Answers) -> Verdict {
        let (kind, version) = (self.kind, self.settings.karmada_version);
        if !kind.concerns(request) {
            return Verdict::default();
        }
        if self.route.mutating {
            // A default must not hide a field of the wrong type, and the CRD lets through numbers that Karmada cannot read.
            if !kind.shape().can_read(&request.object, version) {
                return Verdict::unless(&kind.shape().errors(&request.object, version));
            }
            let policy = defaults::apply(kind, request, &self.settings, self.new_id);
            return Verdict { mutated: Some(policy), ..Verdict::default() };
        }
        Verdict::unless(&match kind.family {
            Family::Propagation { id_label, .. } => validation::check(kind, id_label, request, version),
            Family::Override => overrides::check(kind, request, version),
        })
    }
}
