//! Baidu's CCE. Its IPAM picks a subnet by itself, from a mirror of the PodSubnetTopologySpread.

use serde_json::{Value, json};

use super::{Backend, Capacity, WatchedKind, is_deleted};
use crate::{
    controllers::subnets::{
        claims::holder,
        records::{Allocated, Record},
    },
    util::json::Json,
};

pub const V2: &str = "cce.baidubce.com";
const V1: &str = "cce.io";
const SPREAD_KIND: &str = "PodSubnetTopologySpread";
const SPREADS: &str = "podsubnettopologyspreads";

/// Driver v2 has its Subnets in no namespace, and v1 in `default`.
pub const SUBNET: WatchedKind = WatchedKind::cluster(V2, "v1", "Subnet", "subnets", whole)
    .in_namespaces()
    .or(V1, "v1alpha1", "Subnet", "subnets");
pub const SPREAD: WatchedKind = WatchedKind::cluster(V2, "v2", SPREAD_KIND, SPREADS, whole)
    .in_namespaces()
    .or(V1, "v1alpha1", SPREAD_KIND, SPREADS);
pub const ENDPOINT: WatchedKind = WatchedKind::cluster(V2, "v2", "CCEEndpoint", "cceendpoints", endpoint)
    .in_namespaces()
    .or(V1, "v1alpha1", "WorkloadEndpoint", "workloadendpoints");

/// The generation of CCE's CNI driver, which shows in the API group that is served.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Driver {
    #[default]
    V1,
    V2,
}

pub const BACKEND: Backend = Backend {
    name: "cce",
    capacity: Capacity::Cloud,
    zone_label,
    honours_address_lists: true,
    reads_mirrors: true,
    needs_ip_resource: true,
};

/// CCE labels the nodes of `cn-bj-d` with `zoneD`.
fn zone_label(zone: &str) -> String {
    match zone.rsplit_once('-') {
        Some((_, suffix)) => format!("zone{}", suffix.to_uppercase()),
        None => zone.into(),
    }
}

fn whole(object: &Value, _: &Backend) -> Option<Record> {
    let mut kept =
        json!({"metadata": object["metadata"], "spec": object["spec"], "status": object["status"]});
    kept.remove_at("/metadata", "managedFields");
    Some(Record::Mirror(kept.into()))
}

/// It is named like its pod, and outlasts a pod whose address is kept.
fn endpoint(object: &Value, _: &Backend) -> Option<Record> {
    let metadata = &object["metadata"];
    let of_v2 = object["status"]["networking"]["addressing"].items().iter().map(|pair| &pair["ip"]);
    let allocated = Allocated {
        addresses: of_v2
            .chain([&object["spec"]["ip"]])
            .filter_map(|address| address.text().parse().ok())
            .collect(),
        holder: (!is_deleted(object))
            .then(|| holder(metadata["namespace"].text(), metadata["name"].text()).into()),
        ..Allocated::default()
    };
    Some(Record::Allocated(allocated.into()))
}
