//! Reduces a pod to its addresses and, until it has a node and an address, to what it will need.

use std::net::IpAddr;

use internment::ArcIntern;
use serde_json::{Value, json};

use crate::{
    controllers::subnets::{
        OPT_OUT_ANNOTATION, SPREAD_ANNOTATION, TICKET_ANNOTATION,
        affinity::{allow_zone, given_zones, is_gated, node_rules, tied_node},
        cni::Backend,
        multus,
        records::{Needs, Pending, Placed, Pod, Record},
        stranded::Controller,
    },
    k8s::selector::Labels,
    util::{digest::Digest, json::Json},
};

/// In the hook's refusal of a binding for want of an address.
const NO_ADDRESS: &str = "denied the request: PodSubnetTopologySpread ";

pub fn reduce(object: &Value, backend: &Backend) -> Option<Record> {
    let metadata = &object["metadata"];
    let mut pod = Pod {
        labels: Labels::of(object).into(),
        uid: Digest::of([metadata["uid"].text()]),
        addresses: Box::default(),
        placed: None,
        ticket: metadata["annotations"][TICKET_ANNOTATION].as_str().map(|ticket| Digest::of([ticket])),
        pending: None,
        scope: Box::default(),
    };
    if object["spec"]["hostNetwork"] != true
        && !matches!(object["status"]["phase"].text(), "Succeeded" | "Failed")
    {
        let pools = backend.named_by(&metadata["annotations"]);
        pod.addresses = addresses(object, backend);
        pod.scope = backend.scope(pools.last().map_or("", String::as_str)).into();
        pod.placed = placed(object, backend, &pools).map(ArcIntern::new);
        pod.pending = pending(object, backend, &pod, pools).map(Box::new);
    }
    Some(Record::Pod(pod.into()))
}

fn addresses(object: &Value, backend: &Backend) -> Box<[IpAddr]> {
    let status = &object["status"];
    let reported =
        status["podIPs"].items().iter().map(|entry| entry["ip"].text()).chain([status["podIP"].text()]);
    let assigned = backend.pools().and_then(|pools| pools.assigned);
    let assigned = assigned.map_or("", |key| object["metadata"]["annotations"][key].text()).split(',');
    let mut addresses: Vec<IpAddr> =
        reported.chain(assigned).filter_map(|text| text.split('/').next()?.trim().parse().ok()).collect();
    addresses.sort();
    addresses.dedup();
    addresses.into()
}

fn placed(object: &Value, backend: &Backend, pools: &[String]) -> Option<Placed> {
    let (metadata, annotations) = (&object["metadata"], &object["metadata"]["annotations"]);
    let is_pinned = backend.pins() && metadata["deletionTimestamp"].is_null();
    Some(Placed {
        spread: annotations[SPREAD_ANNOTATION].as_str()?.into(),
        runs_anywhere: annotations.get(OPT_OUT_ANNOTATION).is_some() || tied_node(object).is_some(),
        has_pool: backend.own_choice(annotations).is_some(),
        owner: object.controller_uid().into(),
        network: multus::network_of(object).into(),
        pinned: pools.last().filter(|_| is_pinned).map(|pool| pool.as_str().into()),
    })
}

fn pending(object: &Value, backend: &Backend, pod: &Pod, pools: Vec<String>) -> Option<Pending> {
    let (metadata, node) = (&object["metadata"], object["spec"]["nodeName"].text());
    let is_bound = !node.is_empty();
    let needs_nothing =
        if is_bound { !pod.addresses.is_empty() } else { metadata["deletionTimestamp"].is_string() };
    if needs_nothing {
        return None;
    }
    let conditions = object["status"]["conditions"].items();
    let scheduled =
        conditions.iter().find(|condition| condition["type"] == "PodScheduled").unwrap_or(&Value::Null);
    // Our own gate leaves this reason behind until the scheduler has tried the pod. A binding that found no
    // replica ready to judge it is tried again at once.
    let is_retried =
        scheduled["reason"] == "SchedulerError" && !scheduled["message"].text().contains(NO_ADDRESS);
    let is_parked =
        (scheduled["status"] == "False" && scheduled["reason"] != "SchedulingGated" && !is_retried)
            || !object["spec"]["schedulingGates"].items().is_empty();
    let since = scheduled["lastTransitionTime"]
        .as_str()
        .filter(|_| is_bound)
        .unwrap_or(metadata["creationTimestamp"].text());
    let (is_gated, rules) = (is_gated(object), node_rules(object));
    let has_excerpt = (!is_bound || backend.pins()) && (is_gated || pod.placed.is_some());
    let needs = Needs {
        pools,
        zones: given_zones(object)
            .into_iter()
            .filter(|zone| allow_zone(&rules, zone))
            .map(String::from)
            .collect(),
        is_gated,
        priority: object["spec"]["priority"].as_i64(),
        controller: has_excerpt.then(|| Controller::of(object)).flatten(),
        excerpt: has_excerpt.then(|| excerpt(object, backend).to_string().as_str().into()),
    };
    Some(Pending {
        node: node.into(),
        parked: is_parked.then(|| ArcIntern::new(scheduled["message"].text().to_owned())),
        is_nominated: !object["status"]["nominatedNodeName"].text().is_empty(),
        since: since.parse().unwrap_or_default(),
        resource_version: if has_excerpt { metadata["resourceVersion"].text() } else { "" }.into(),
        needs: needs.into(),
    })
}

/// It leaves out what differs between the pods of one controller.
fn excerpt(object: &Value, backend: &Backend) -> Value {
    let pick = |from: &Value, fields: &[&str]| -> Value {
        fields.iter().filter_map(|field| Some((*field, from.get(field)?.clone()))).collect()
    };
    let mut metadata = pick(&object["metadata"], &["labels", "ownerReferences"]);
    let of_backend = backend.pools().map_or(&[][..], |pools| pools.annotations);
    let keys = [&[SPREAD_ANNOTATION, OPT_OUT_ANNOTATION, multus::DEFAULT_NETWORK], of_backend].concat();
    metadata.set(&["annotations"], pick(&object["metadata"]["annotations"], &keys));
    let mut spec =
        pick(&object["spec"], &["nodeSelector", "affinity", "tolerations", "schedulingGates", "priority"]);
    let volumes =
        object["spec"]["volumes"].items().iter().filter(|volume| volume["persistentVolumeClaim"].is_object());
    spec.set(&["volumes"], volumes.cloned().collect());
    json!({"metadata": metadata, "spec": spec})
}
