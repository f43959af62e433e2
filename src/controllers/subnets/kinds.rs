//! The kinds that subnets depend on, and how each is reduced to a record.

use std::net::IpAddr;

use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::{
    OPT_OUT_ANNOTATION, SPREAD_ANNOTATION, TICKET_ANNOTATION,
    affinity::tied_node,
    cni::{Backend, WatchedKind},
    records::{Node, Placed, Pod, Record, Spread},
};
use crate::{
    api::{
        field_error::FieldErrors,
        spread::{PodSubnetTopologySpread, PodSubnetTopologySpreadTable},
        subnet::Subnet,
    },
    k8s::selector::{Labels, Selector},
    util::{digest::Digest, json::Json},
};

const OURS: &str = "mainstay.dev";
pub const SUBNET: WatchedKind = WatchedKind::cluster(OURS, "v1alpha1", "Subnet", "subnets", |object, _| {
    Some(Record::Subnet(typed::<Subnet>(object)?.into()))
});
pub const SPREAD: WatchedKind =
    WatchedKind::cluster(OURS, "v1alpha1", "PodSubnetTopologySpread", "podsubnettopologyspreads", spread)
        .in_namespaces();
pub const TABLE: WatchedKind = WatchedKind::cluster(
    OURS,
    "v1alpha1",
    "PodSubnetTopologySpreadTable",
    "podsubnettopologyspreadtables",
    |object, _| Some(Record::Table(typed::<PodSubnetTopologySpreadTable>(object)?.into())),
)
.in_namespaces();
pub const POD: WatchedKind = WatchedKind::cluster("", "v1", "Pod", "pods", pod).in_namespaces();
pub const NODE: WatchedKind = WatchedKind::cluster("", "v1", "Node", "nodes", node);
pub const CLAIM: WatchedKind =
    WatchedKind::cluster("", "v1", "PersistentVolumeClaim", "persistentvolumeclaims", |object, _| {
        Some(Record::Claim(object["spec"]["volumeName"].as_str()?.into()))
    })
    .in_namespaces();
pub const VOLUME: WatchedKind =
    WatchedKind::cluster("", "v1", "PersistentVolume", "persistentvolumes", |object, _| {
        Some(Record::Volume(Selector::of_node_terms(&object["spec"]["nodeAffinity"]["required"])?.into()))
    });
pub const CCE_SUBNET: WatchedKind =
    WatchedKind::cluster("cce.io", "v1alpha1", "Subnet", "subnets", mirror).in_namespaces();
pub const CCE_SPREAD: WatchedKind =
    WatchedKind::cluster("cce.io", "v1alpha1", "PodSubnetTopologySpread", "podsubnettopologyspreads", mirror)
        .in_namespaces();

pub const OWN_KINDS: [WatchedKind; 3] = [SUBNET, SPREAD, TABLE];

/// Watched only once a cluster has a Subnet or a PodSubnetTopologySpread.
pub fn foreign_kinds(backend: &Backend) -> Vec<WatchedKind> {
    let mut sources = vec![POD, NODE];
    sources.extend(backend.pools().iter().flat_map(|pools| pools.sources));
    if backend.pins() {
        sources.extend([CLAIM, VOLUME]);
    }
    if backend.reads_mirrors {
        sources.extend([CCE_SUBNET, CCE_SPREAD]);
    }
    sources
}

fn typed<K: DeserializeOwned + kube::Resource>(object: &Value) -> Option<K> {
    let mut typed = K::deserialize(object).ok()?;
    typed.meta_mut().managed_fields = None;
    Some(typed)
}

fn spread(object: &Value, _: &Backend) -> Option<Record> {
    let object: PodSubnetTopologySpread = typed(object)?;
    let selector =
        Selector::parse(&object.spec.selector.clone().unwrap_or_default(), "", &mut FieldErrors::default());
    Some(Record::Spread(Spread { object, selector }.into()))
}

fn pod(object: &Value, backend: &Backend) -> Option<Record> {
    let (metadata, status) = (&object["metadata"], &object["status"]);
    let annotations = &metadata["annotations"];
    let is_networked =
        object["spec"]["hostNetwork"] != true && !matches!(status["phase"].text(), "Succeeded" | "Failed");
    let mut addresses: Vec<IpAddr> =
        status["podIPs"].items().iter().filter_map(|entry| entry["ip"].text().parse().ok()).collect();
    addresses.extend(status["podIP"].text().parse().ok().filter(|address| !addresses.contains(address)));
    let pool = backend.pools().filter(|_| backend.pins() && metadata["deletionTimestamp"].is_null());
    let placed = annotations[SPREAD_ANNOTATION].as_str().filter(|_| is_networked).map(|spread| Placed {
        spread: spread.into(),
        runs_anywhere: annotations.get(OPT_OUT_ANNOTATION).is_some() || tied_node(object).is_some(),
        has_pool: backend.own_choice(annotations).is_some(),
        pinned: pool
            .and_then(|pools| (pools.named_by)(annotations).pop())
            .map(|pool| (object.controller_uid().into(), pool.into())),
        ticket: annotations[TICKET_ANNOTATION].as_str().map(Box::from),
    });
    let addresses = if is_networked { addresses.into() } else { Box::default() };
    Some(Record::Pod(
        Pod {
            labels: Labels::of(object),
            uid: Digest::of([metadata["uid"].text()]),
            addresses,
            placed: placed.map(Box::new),
        }
        .into(),
    ))
}

fn node(object: &Value, _: &Backend) -> Option<Record> {
    let taints =
        object["spec"]["taints"].items().iter().filter(|taint| taint["effect"] != "PreferNoSchedule");
    let mut taints: Vec<_> =
        taints.map(|taint| ["key", "value", "effect"].map(|field| taint[field].text().to_owned())).collect();
    if object["spec"]["unschedulable"] == true {
        taints.push(["node.kubernetes.io/unschedulable", "", "NoSchedule"].map(String::from));
    }
    Some(Record::Node(Node { labels: Labels::of(object), taints }.into()))
}

fn mirror(object: &Value, _: &Backend) -> Option<Record> {
    let mut kept =
        json!({"metadata": object["metadata"], "spec": object["spec"], "status": object["status"]});
    kept.remove_at("/metadata", "managedFields");
    Some(Record::Mirror(kept.into()))
}
