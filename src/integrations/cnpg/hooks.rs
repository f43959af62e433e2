//! The plugin's defaulting and validation as admission hooks, since CloudNativePG never calls the RPCs for them.

use std::sync::Arc;

use super::{PLUGIN, apply_defaults, field_errors, validate_change};
use crate::{
    api::object_id::GroupKind,
    webhook::{
        Entries, Hook, Hooks, Route,
        configuration::{Webhook, match_condition, rule, webhook},
        fixed,
        review::{AdmissionRequest, Answers, Operation, Verdict},
    },
};

const CLUSTER: GroupKind = ("postgresql.cnpg.io", "Cluster");

pub fn all() -> Hooks {
    vec![
        Arc::new(ClusterHook(Route { name: "cnpg-mutate", path: "/mutate-cnpg-cluster", mutating: true })),
        Arc::new(ClusterHook(Route {
            name: "cnpg-validate",
            path: "/validate-cnpg-cluster",
            mutating: false,
        })),
    ]
}

struct ClusterHook(Route);

impl Hook for ClusterHook {
    fn route(&self) -> Route {
        self.0
    }

    fn entries(&self) -> Entries {
        fixed(entries())
    }

    fn admit(&self, request: &AdmissionRequest, _: Answers) -> Verdict {
        if !concerns(request) {
            Verdict::default()
        } else if self.0.mutating {
            let mut cluster = request.object.clone();
            apply_defaults(&mut cluster);
            Verdict { mutated: Some(cluster), ..Verdict::default() }
        } else {
            Verdict::unless(&field_errors(&validate_change(&request.old_object, &request.object)))
        }
    }
}

/// The same test as `concerns`, so that with mainstay away, all but a change to the plugin's entry
/// goes through, and so does turning the plugin off.
fn entries() -> Vec<Webhook> {
    let names_plugin = format!(
        "has(object.spec) && has(object.spec.plugins) && object.spec.plugins.exists(p, p.name == '{PLUGIN}' && (!has(p.enabled) || p.enabled))"
    );
    let changes_plugins = "oldObject == null || !has(oldObject.spec.plugins) || !has(object.spec.plugins) || oldObject.spec.plugins != object.spec.plugins";
    let rules = ["CREATE", "UPDATE"].map(|operation| rule(operation, CLUSTER.0, &["clusters"]));
    vec![Webhook {
        failure_policy: Some("Fail".into()),
        match_conditions: Some(vec![
            match_condition("names-plugin", names_plugin),
            match_condition("changes-plugins", changes_plugins),
        ]),
        ..webhook("clusters.cnpg.mainstay.dev", rules)
    }]
}

fn concerns(request: &AdmissionRequest) -> bool {
    let is_unchanged = request.object["spec"]["plugins"] == request.old_object["spec"]["plugins"];
    request.group_kind() == CLUSTER && request.operation != Operation::Delete && !is_unchanged
}
