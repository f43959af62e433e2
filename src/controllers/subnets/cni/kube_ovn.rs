//! Kube-OVN. Its controller assigns an address as soon as the pod exists, without waiting for a node.

use ipnet::IpNet;
use serde_json::Value;

use super::{Backend, Capacity, NONE, POOLS, Pools, WatchedKind, denies, is_deleted, spans};
use crate::{
    controllers::subnets::{
        addresses::{cidr, hosts, without},
        claims::holder,
        records::{Allocated, Pool, Record, Reserved},
    },
    util::json::Json,
};

const GROUP: &str = "kubeovn.io";
const SWITCH: &str = "ovn.kubernetes.io/logical_switch";
const ADDRESS: &str = "ovn.kubernetes.io/ip_address";
/// A list of addresses, or the name of an IPPool.
const ADDRESS_POOL: &str = "ovn.kubernetes.io/ip_pool";

pub const BACKEND: Backend = Backend {
    name: "kube-ovn",
    capacity: Capacity::Pools(Pools {
        sources: &[
            WatchedKind::cluster(GROUP, "v1", "Subnet", "subnets", pool),
            WatchedKind::cluster(GROUP, "v1", "IP", "ips", allocation),
            WatchedKind::cluster(GROUP, "v1", "IPPool", "ippools", reservation),
        ],
        assigns_at_creation: true,
        // Each VPC has its own addresses.
        may_overlap: true,
        names_pods: true,
        assigned: Some(ADDRESS),
        annotations: &[SWITCH, ADDRESS, ADDRESS_POOL],
        named_by: |annotations| {
            let lists =
                [ADDRESS_POOL, ADDRESS, SWITCH].into_iter().filter_map(|key| annotations[key].as_str());
            lists.flat_map(|list| list.split([',', ';'])).map(|item| item.trim().into()).collect()
        },
        annotate: |subnets| subnets.iter().take(1).map(|subnet| (SWITCH, subnet.pool.into())).collect(),
        ..POOLS
    }),
    ..NONE
};

fn pool(object: &Value, _: &Backend) -> Option<Record> {
    let spec = &object["spec"];
    let cidrs: Vec<IpNet> = spec["cidrBlock"].text().split(',').filter_map(cidr).collect();
    // The counts are floats, as IPv6 overflows 64 bits. They are absent until Kube-OVN has seen the subnet.
    let count = |range: &IpNet, what: &str| {
        let family = if range.addr().is_ipv4() { 4 } else { 6 };
        object["status"][format!("v{family}{what}IPs")].as_f64().map(|count| count as u64)
    };
    let pool = Pool {
        ranges: without(cidrs.first().map(hosts).unwrap_or_default(), spans(&spec["excludeIps"])),
        reported_free: cidrs.iter().filter_map(|range| count(range, "available")).min(),
        reported_used: cidrs.first().and_then(|range| count(range, "using")),
        cidrs,
        disabled: is_deleted(object) || denies(object, "Ready"),
        ..Pool::default()
    };
    Some(Record::Pool(pool.into()))
}

/// That of a StatefulSet's pod stays when the pod goes.
fn allocation(object: &Value, _: &Backend) -> Option<Record> {
    let spec = &object["spec"];
    let (namespace, pod) = (spec["namespace"].text(), spec["podName"].text());
    // A further interface has its provider in the name too.
    let is_primary = object["metadata"]["name"] == format!("{pod}.{namespace}") && !is_deleted(object);
    let all = ["ipAddress", "v4IpAddress", "v6IpAddress"]
        .into_iter()
        .flat_map(|field| spec[field].text().split(','));
    let mut addresses: Vec<_> = all.filter_map(|address| address.parse().ok()).collect();
    addresses.dedup();
    let allocated = Allocated {
        addresses: addresses.into(),
        pool: spec["subnet"].text().into(),
        holder: is_primary.then(|| holder(namespace, pod).into()),
        ..Allocated::default()
    };
    Some(Record::Allocated(allocated.into()))
}

/// Only pods that ask for an IPPool get its addresses.
fn reservation(object: &Value, _: &Backend) -> Option<Record> {
    let spec = &object["spec"];
    Some(Record::Reserved(
        Reserved { ranges: spans(&spec["ips"]).collect(), pool: spec["subnet"].text().into() }.into(),
    ))
}
