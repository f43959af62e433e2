//! Tolerations and affinity of the agents and of Rancher's webhook.

use serde_json::Value;

use super::{AGENTS, Review, scheduling::check_budget};
use crate::{
    api::{
        field_error::{FieldErrors, parse},
        names::is_label_key,
    },
    k8s::selector::Selector,
    util::json::Json,
};

const WEBHOOK: &str = "spec.webhookDeploymentCustomization";
const REQUIRED: &str = "requiredDuringSchedulingIgnoredDuringExecution";
const PREFERRED: &str = "preferredDuringSchedulingIgnoredDuringExecution";

pub(super) fn check(review: &mut Review) {
    for customization in AGENTS.iter().chain([&WEBHOOK]) {
        let path = format!("{customization}.appendTolerations");
        for (path, toleration) in entries(review.changed(&path).unwrap_or(&Value::Null), &path) {
            let key = toleration["key"].text();
            let is_valid = is_label_key(key) || (key.is_empty() && toleration["operator"] == "Exists");
            review.errors.check(
                is_valid,
                &path,
                "key must be a valid label key, or empty with the operator Exists",
            );
        }
        let path = format!("{customization}.overrideAffinity");
        review
            .changed(&path)
            .into_iter()
            .for_each(|affinity| check_affinity(affinity, &path, &mut review.errors));
    }
    let path = format!("{WEBHOOK}.replicaCount");
    review.errors.check(
        review.changed(&path).and_then(Value::as_i64).is_none_or(|count| count >= 1),
        &path,
        "must be at least 1",
    );
    let path = format!("{WEBHOOK}.podDisruptionBudget");
    review.changed(&path).into_iter().for_each(|budget| check_budget(budget, &path, &mut review.errors));
}

fn entries<'a>(list: &'a Value, path: &str) -> Vec<(String, &'a Value)> {
    list.items().iter().enumerate().map(|(index, item)| (format!("{path}[{index}]"), item)).collect()
}

/// The required terms, and the terms inside the preferred ones.
fn terms<'a>(
    required: &'a Value,
    required_path: &str,
    affinity: &'a Value,
    path: &str,
    inner: &str,
) -> Vec<(String, &'a Value)> {
    let preferred = entries(&affinity[PREFERRED], &format!("{path}.{PREFERRED}")).into_iter();
    entries(required, required_path)
        .into_iter()
        .chain(preferred.map(|(path, term)| (format!("{path}.{inner}"), &term[inner])))
        .collect()
}

fn check_affinity(affinity: &Value, path: &str, errors: &mut FieldErrors) {
    let (nodes, node_path) = (&affinity["nodeAffinity"], format!("{path}.nodeAffinity"));
    let required = format!("{node_path}.{REQUIRED}.nodeSelectorTerms");
    for (path, term) in
        terms(&nodes[REQUIRED]["nodeSelectorTerms"], &required, nodes, &node_path, "preference")
    {
        for (path, requirement) in ["matchFields", "matchExpressions"]
            .iter()
            .flat_map(|list| entries(&term[list], &format!("{path}.{list}")))
        {
            errors.check(
                is_label_key(requirement["key"].text()),
                &format!("{path}.key"),
                "must be a valid label key",
            );
        }
    }
    for side in ["podAffinity", "podAntiAffinity"] {
        let (pods, path) = (&affinity[side], format!("{path}.{side}"));
        for (path, term) in
            terms(&pods[REQUIRED], &format!("{path}.{REQUIRED}"), pods, &path, "podAffinityTerm")
        {
            for name in
                ["labelSelector", "namespaceSelector"].into_iter().filter(|name| !term[name].is_null())
            {
                let path = format!("{path}.{name}");
                match parse(&term[name]) {
                    Ok(selector) => drop(Selector::parse(&selector, &path, errors)),
                    Err(unreadable) => errors.add(&path, unreadable),
                }
            }
        }
    }
}
