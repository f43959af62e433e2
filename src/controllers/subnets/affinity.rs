//! Reads where a pod may be scheduled, and whether.

use serde_json::Value;

use super::{GATE, ZONE_LABEL};
use crate::{
    k8s::selector::{Selector, is_empty_term},
    util::json::Json,
};

pub const REQUIRED_AFFINITY: [&str; 4] =
    ["spec", "affinity", "nodeAffinity", "requiredDuringSchedulingIgnoredDuringExecution"];

pub fn required_affinity(pod: &Value) -> &Value {
    REQUIRED_AFFINITY.iter().fold(pod, |value, key| &value[key])
}

/// The one node that a pod can run on: named outright, or as the DaemonSet controller names it.
pub fn tied_node(pod: &Value) -> Option<&str> {
    fn named(term: &Value) -> Option<&str> {
        let field = term["matchFields"]
            .items()
            .iter()
            .find(|field| field["key"] == "metadata.name" && field["operator"] == "In")?;
        if let [name] = field["values"].items() { name.as_str() } else { None }
    }
    pod["spec"]["nodeName"].as_str().filter(|name| !name.is_empty()).or_else(|| {
        let (first, rest) = required_affinity(pod)["nodeSelectorTerms"].items().split_first()?;
        named(first).filter(|name| rest.iter().all(|term| named(term) == Some(name)))
    })
}

/// Rules that must all hold, each by one of its alternatives.
pub fn node_rules(pod: &Value) -> Vec<Vec<Selector>> {
    let mut rules = vec![vec![Selector::of_map(&pod["spec"]["nodeSelector"])]];
    rules.extend(Selector::of_node_terms(required_affinity(pod)));
    rules
}

/// Whether what these rules say of zones lets a pod into this one.
pub fn allow_zone(rules: &[Vec<Selector>], zone: &str) -> bool {
    rules.iter().all(|any| any.iter().any(|rule| rule.allows(ZONE_LABEL, zone)))
}

fn is_zone_list(expression: &Value) -> bool {
    expression["key"] == ZONE_LABEL && expression["operator"] == "In"
}

/// The zones of a pod that has been placed. They are the last such list in each term.
pub fn given_zones(pod: &Value) -> Vec<&str> {
    let term = required_affinity(pod)["nodeSelectorTerms"].items().iter().find(|term| !is_empty_term(term));
    let list = term.and_then(|term| term["matchExpressions"].items().iter().rfind(|list| is_zone_list(list)));
    list.into_iter().flat_map(|list| list["values"].items()).map(Json::text).collect()
}

/// A pod that has been placed, with the node affinity that its author gave it.
pub fn without_given_zones(pod: &Value) -> Value {
    let (mut own, required) = (pod.clone(), format!("/{}", REQUIRED_AFFINITY.join("/")));
    for term in own.items_mut(&format!("{required}/nodeSelectorTerms")) {
        if let Some(Value::Array(expressions)) = term.get_mut("matchExpressions")
            && let Some(position) = expressions.iter().rposition(is_zone_list)
        {
            expressions.remove(position);
        }
    }
    if required_affinity(&own)["nodeSelectorTerms"].items().iter().all(is_empty_term) {
        own.remove_at(&required, "nodeSelectorTerms");
    }
    own
}

pub fn is_gated(pod: &Value) -> bool {
    pod["spec"]["schedulingGates"].items().iter().any(|gate| gate["name"] == GATE)
}
