//! Writes a placement into a pod. Each edit changes nothing the second time.

use serde_json::{Value, json};

use crate::{
    controllers::subnets::{
        GATE, SPREAD_ANNOTATION, ZONE_LABEL,
        affinity::{REQUIRED_AFFINITY, is_gated},
        placement::Placement,
        records::Spread,
    },
    k8s::selector::is_empty_term,
    util::json::Json,
};

/// Gives a constraint something to count when the PodSubnetTopologySpread selects every pod.
const SPREAD_LABEL: &str = "mainstay.dev/subnet-spread";
const IP_RESOURCE: &str = "cce.baidubce.com/ip";
const ENI_RESOURCE: &str = "cce.baidubce.com/eni";

pub fn apply(pod: &mut Value, placement: &Placement) {
    set_gate(pod, placement.wait.is_some());
    let Some((name, spread)) = placement.spread else {
        // CCE's IPAM would obey an annotation that was copied from another pod.
        pod.remove_at("/metadata/annotations", SPREAD_ANNOTATION);
        return;
    };
    pod.set(&["metadata", "annotations", SPREAD_ANNOTATION], name.into());
    annotate(pod, placement);
    if !placement.zones.is_empty() {
        require(
            pod,
            "matchExpressions",
            json!({"key": ZONE_LABEL, "operator": "In", "values": placement.zones}),
        );
    }
    // A field requirement takes one value, but unlike the hostname label it is sure to be the node's name.
    for node in &placement.barred {
        require(pod, "matchFields", json!({"key": "metadata.name", "operator": "NotIn", "values": [node]}));
    }
    if placement.scheduler_spreads {
        constrain(pod, name, spread);
    }
}

pub fn annotate(object: &mut Value, placement: &Placement) {
    for (key, value) in &placement.annotations {
        object.set(&["metadata", "annotations", key], value.as_str().into());
    }
}

fn set_gate(pod: &mut Value, is_wanted: bool) {
    if is_wanted && !is_gated(pod) {
        pod.append(&["spec", "schedulingGates"], json!({"name": GATE}));
    } else if let Some(Value::Array(gates)) = pod.pointer_mut("/spec/schedulingGates").filter(|_| !is_wanted)
    {
        gates.retain(|gate| gate["name"] != GATE);
    }
}

/// Terms are alternatives, so each must carry the requirement.
fn require(pod: &mut Value, list: &str, requirement: Value) {
    let path = [&REQUIRED_AFFINITY[..], &["nodeSelectorTerms"]].concat();
    let terms = pod.items_mut(&format!("/{}", path.join("/")));
    if terms.is_empty() {
        return pod.set(&path, json!([{list: [requirement]}]));
    }
    for term in
        terms.iter_mut().filter(|term| !is_empty_term(term) && !term[list].items().contains(&requirement))
    {
        term.append(&[list], requirement.clone());
    }
}

/// The API server refuses two constraints with the same key and action, so the pod's own wins.
fn constrain(pod: &mut Value, name: &str, spread: &Spread) {
    let spec = &spread.object.spec;
    let is_same = |constraint: &Value| {
        constraint["topologyKey"] == ZONE_LABEL && constraint["whenUnsatisfiable"] == spec.when_unsatisfiable
    };
    if pod["spec"]["topologySpreadConstraints"].items().iter().any(is_same) {
        return;
    }
    let selector = spec.selector.as_ref().map(|selector| json!(selector)).unwrap_or_else(|| {
        pod.set(&["metadata", "labels", SPREAD_LABEL], name.into());
        json!({"matchLabels": {SPREAD_LABEL: name}})
    });
    let constraint = json!({"maxSkew": spec.max_skew, "topologyKey": ZONE_LABEL, "whenUnsatisfiable": spec.when_unsatisfiable, "labelSelector": selector,
        // Or a zone whose nodes are dead or cordoned would count as empty, and stop the others at `maxSkew`.
        "nodeTaintsPolicy": "Honor"});
    pod.append(&["spec", "topologySpreadConstraints"], constraint);
}

/// CCE's nodes publish how many addresses they can hold, and the scheduler counts them like memory.
pub fn request_one_address(pod: &mut Value) {
    for (position, container) in pod.items_mut("/spec/containers").iter_mut().enumerate() {
        for side in ["requests", "limits"] {
            for resource in [IP_RESOURCE, ENI_RESOURCE] {
                container.remove_at(&format!("/resources/{side}"), resource);
            }
            if position == 0 {
                container.set(&["resources", side, IP_RESOURCE], "1".into());
            }
        }
    }
}
