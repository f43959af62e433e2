//! The kinds that subnets depend on, and how each is reduced to a record.

mod pod;

use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::{
    ZONE_LABEL,
    cni::{Backend, WatchedKind, cce},
    records::{Node, Record, Spread, VolumeClaim},
};
use crate::{
    api::{
        spread::{PodSubnetTopologySpread, PodSubnetTopologySpreadTable},
        subnet::Subnet,
    },
    k8s::selector::{Labels, Selector},
    util::json::Json,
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
pub const POD: WatchedKind = WatchedKind::cluster("", "v1", "Pod", "pods", pod::reduce).in_namespaces();
pub const NODE: WatchedKind = WatchedKind::cluster("", "v1", "Node", "nodes", node);
pub const CLAIM: WatchedKind =
    WatchedKind::cluster("", "v1", "PersistentVolumeClaim", "persistentvolumeclaims", |object, _| {
        let [volume, class] =
            ["volumeName", "storageClassName"].map(|field| object["spec"][field].text().into());
        let is_owned_by_pod =
            object["metadata"]["ownerReferences"].items().iter().any(|owner| owner["kind"] == "Pod");
        Some(Record::VolumeClaim(VolumeClaim { volume, class, is_owned_by_pod }.into()))
    })
    .in_namespaces();
pub const VOLUME: WatchedKind =
    WatchedKind::cluster("", "v1", "PersistentVolume", "persistentvolumes", volume);
pub const STORAGE_CLASS: WatchedKind =
    WatchedKind::cluster("storage.k8s.io", "v1", "StorageClass", "storageclasses", |object, _| {
        (object["volumeBindingMode"] == "WaitForFirstConsumer").then_some(Record::LateBinding)
    });

pub const OWN_KINDS: [WatchedKind; 3] = [SUBNET, SPREAD, TABLE];

/// Watched only once a cluster has a Subnet or a PodSubnetTopologySpread.
pub fn foreign_kinds(backend: &Backend) -> Vec<WatchedKind> {
    let mut sources = vec![POD, NODE, CLAIM, VOLUME, STORAGE_CLASS];
    sources.extend(backend.pools().iter().flat_map(|pools| pools.sources));
    if backend.reads_mirrors {
        sources.extend([cce::SUBNET, cce::SPREAD, cce::ENDPOINT]);
    }
    sources
}

fn typed<K: DeserializeOwned + kube::Resource>(object: &Value) -> Option<K> {
    let mut typed = K::deserialize(object).ok()?;
    typed.meta_mut().managed_fields = None;
    Some(typed)
}

fn spread(object: &Value, _: &Backend) -> Option<Record> {
    let selector = Selector::read(&object["spec"]["selector"]);
    let mut object: PodSubnetTopologySpread = typed(object)?;
    let status = serde_json::to_string(&object.status.take()).ok()?.as_str().into();
    Some(Record::Spread(Spread { object, selector, status }.into()))
}

/// Older volumes have their zones in a label, joined by two underscores.
fn volume(object: &Value, _: &Backend) -> Option<Record> {
    let labelled = || {
        let labels = &object["metadata"]["labels"];
        let zones =
            labels[ZONE_LABEL].as_str().or(labels["failure-domain.beta.kubernetes.io/zone"].as_str())?;
        let within =
            json!({"key": ZONE_LABEL, "operator": "In", "values": zones.split("__").collect::<Vec<_>>()});
        Selector::of_node_terms(&json!({"nodeSelectorTerms": [{"matchExpressions": [within]}]}))
    };
    Some(Record::Volume(
        Selector::of_node_terms(&object["spec"]["nodeAffinity"]["required"]).or_else(labelled)?.into(),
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
    let addresses = object["status"]["addresses"].items().iter();
    let addresses = addresses.filter_map(|entry| entry["address"].text().parse().ok()).collect();
    Some(Record::Node(Node { labels: Labels::of(object), taints, addresses }.into()))
}
