//! The plugin's defaulting and validation as admission hooks, since CloudNativePG never calls the RPCs for them.

use serde_json::{Value, json};

use super::{
    Hook,
    review::{Operation, Request, Verdict},
    webhooks::{Scope, rule},
};
use crate::{
    api::{Module, object_id::GroupKind},
    cnpg::{self, PLUGIN},
};

const CLUSTER: GroupKind = ("postgresql.cnpg.io", "Cluster");

pub const MUTATE: Hook = Hook {
    name: "cnpg-mutate",
    path: "/mutate-cnpg-cluster",
    module: Module::Cnpg,
    mutating: true,
    rule: |request, _| {
        let mut cluster = concerns(request).then(|| request.object.clone());
        cluster.iter_mut().for_each(cnpg::apply_defaults);
        Verdict { mutated: cluster, ..Verdict::default() }
    },
    webhooks,
};

pub const VALIDATE: Hook = Hook {
    name: "cnpg-validate",
    path: "/validate-cnpg-cluster",
    mutating: false,
    rule: |request, _| {
        if !concerns(request) {
            return Verdict::default();
        }
        Verdict::unless(&cnpg::field_errors(&cnpg::validate_change(&request.old_object, &request.object)))
    },
    ..MUTATE
};

/// The same test as `concerns`, so that with mainstay away, all but a change to the plugin's entry
/// goes through, and so does turning the plugin off.
fn webhooks(_: &Scope) -> Vec<Value> {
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

fn concerns(request: &Request) -> bool {
    let is_unchanged = request.object["spec"]["plugins"] == request.old_object["spec"]["plugins"];
    request.group_kind() == CLUSTER && request.operation != Operation::Delete && !is_unchanged
}
