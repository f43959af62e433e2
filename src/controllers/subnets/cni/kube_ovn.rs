//! Kube-OVN. Its controller assigns an address as soon as the pod exists, without waiting for a node.

use ipnet::IpNet;
use serde_json::Value;

use super::{Backend, Capacity, NONE, Pools, WatchedKind, cidr, size};
use crate::{
    controllers::subnets::records::{Pool, Record},
    util::json::Json,
};

const SWITCH: &str = "ovn.kubernetes.io/logical_switch";
const ADDRESS: &str = "ovn.kubernetes.io/ip_address";

pub const BACKEND: Backend = Backend {
    name: "kube-ovn",
    capacity: Capacity::Pools(Pools {
        sources: &[WatchedKind::cluster("kubeovn.io", "v1", "Subnet", "subnets", pool)],
        assigns_at_creation: true,
        counts_pods: false,
        annotations: &[SWITCH, ADDRESS, "ovn.kubernetes.io/ip_pool"],
        named_by: |annotations| {
            [ADDRESS, SWITCH]
                .iter()
                .filter_map(|key| annotations[key].as_str())
                .flat_map(|list| list.split(','))
                .map(String::from)
                .collect()
        },
        annotate: |subnets| subnets.iter().take(1).map(|subnet| (SWITCH, subnet.pool.into())).collect(),
    }),
    ..NONE
};

fn pool(object: &Value, _: &Backend) -> Option<Record> {
    let cidrs: Vec<IpNet> = object["spec"]["cidrBlock"].text().split(',').filter_map(cidr).collect();
    // The counts are floats, as IPv6 overflows 64 bits. They are absent until Kube-OVN has seen the subnet.
    let free = |range: &IpNet| {
        let field = if range.addr().is_ipv4() { "v4availableIPs" } else { "v6availableIPs" };
        object["status"][field].as_f64().map_or(size(range), |count| count as u64)
    };
    let is_unready = |condition: &Value| condition["type"] == "Ready" && condition["status"] == "False";
    let disabled = object["metadata"]["deletionTimestamp"].is_string()
        || object["status"]["conditions"].items().iter().any(is_unready);
    Some(Record::Pool(Pool { free: cidrs.iter().map(free).min().unwrap_or(0), cidrs, disabled }.into()))
}
