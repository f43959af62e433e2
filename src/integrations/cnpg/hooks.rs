//! The plugin's defaulting and validation as admission hooks, since CloudNativePG never calls the RPCs for them.

use std::sync::Arc;

use serde_json::{Value, json};

use super::{PLUGIN, apply_defaults, field_errors, validate_change};
use crate::{
    api::object_id::GroupKind,
    webhook::{
        Entries, Hook, Hooks, Route,
        configuration::rule,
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
fn entries() -> Vec<Value> {
    let names_plugin = format!(
        "has(object.spec) && has(object.spec.plugins) && object.spec.plugins.exists(p, p.name == '{PLUGIN}' && (!has(p.enabled) || p.enabled))"
    );
    let changes_plugins = "oldObject == null || !has(oldObject.spec.plugins) || !has(object.spec.plugins) || oldObject.spec.plugins != object.spec.plugins";
    vec![json!({
        "name": "clusters.cnpg.mainstay.dev",
        "failurePolicy": "Fail",
        "rules": (["CREATE", "UPDATE"].map(|operation| rule(operation, CLUSTER.0, &["clusters"]))),
        "matchConditions": [{"name": "names-plugin", "expression": names_plugin}, {"name": "changes-plugins", "expression": changes_plugins}],
    })]
}

fn concerns(request: &AdmissionRequest) -> bool {
    let is_unchanged = request.object["spec"]["plugins"] == request.old_object["spec"]["plugins"];
    request.group_kind() == CLUSTER && request.operation != Operation::Delete && !is_unchanged
}
