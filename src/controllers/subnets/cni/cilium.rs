//! Cilium with `ipam.mode=multi-pool`. A pod names one pool of each family. Nodes take whole blocks of a
//! pool and never share them, and nothing counts the addresses in use.

use ipnet::IpNet;
use serde_json::Value;

use super::{Backend, Capacity, NONE, POOLS, Pools, Usable, WatchedKind, is_deleted};
use crate::{
    controllers::subnets::{
        addresses::{between, cidr, span, whole_blocks, without},
        records::{Allocated, Blocks, Pool, Record},
    },
    util::json::Json,
};

const GROUP: &str = "cilium.io";
const IPV4: &str = "ipam.cilium.io/ipv4-pool";
const IPV6: &str = "ipam.cilium.io/ipv6-pool";
/// The last is for both families, so it would ask a pool for one that it lacks.
const ANNOTATIONS: &[&str] = &[IPV4, IPV6, "ipam.cilium.io/ip-pool"];

pub const BACKEND: Backend = Backend {
    name: "cilium",
    capacity: Capacity::Pools(Pools {
        sources: &[
            WatchedKind::cluster(GROUP, "v2", "CiliumPodIPPool", "ciliumpodippools", pool).or(
                GROUP,
                "v2alpha1",
                "CiliumPodIPPool",
                "ciliumpodippools",
            ),
            WatchedKind::cluster(GROUP, "v2", "CiliumNode", "ciliumnodes", node),
        ],
        annotations: ANNOTATIONS,
        named_by: |annotations| {
            ANNOTATIONS.iter().filter_map(|key| Some(annotations[key].as_str()?.into())).collect()
        },
        annotate: |subnets| {
            let best = |(key, is_ipv6): (&'static str, bool)| {
                let serves = |subnet: &&&Usable| {
                    subnet.is_ipv6() == is_ipv6
                        || subnet.cidrs.iter().any(|range| range.addr().is_ipv6() == is_ipv6)
                };
                Some((key, subnets.iter().find(serves)?.pool.into()))
            };
            [(IPV4, false), (IPV6, true)].into_iter().filter_map(best).collect()
        },
        ..POOLS
    }),
    ..NONE
};

fn cidrs(holder: &Value) -> impl Iterator<Item = IpNet> {
    holder["cidrs"].items().iter().filter_map(|range| cidr(range.text()))
}

fn pool(object: &Value, _: &Backend) -> Option<Record> {
    let spec = &object["spec"];
    let (family, bits) = spec.get("ipv4").map_or((&spec["ipv6"], 128u64), |ipv4| (ipv4, 32));
    let host_bits = bits.saturating_sub(family["maskSize"].as_u64().unwrap_or(bits)).min(127) as u8;
    // Blocks of one or two addresses are used whole.
    let lost =
        ["allowFirstIP", "allowLastIP"].iter().filter(|end| host_bits > 1 && spec[end] != true).count();
    // A block that touches a reserved range is given to no node.
    let reserved = (family["pool"].items().iter().flat_map(|entry| entry["reservedRanges"].items()))
        .filter_map(|range| between(range["start"].text(), range["end"].text()))
        .map(|span| whole_blocks(&span, host_bits));
    let pool = Pool {
        cidrs: cidrs(&spec["ipv4"]).chain(cidrs(&spec["ipv6"])).collect(),
        ranges: without(cidrs(family).map(|range| span(&range)).collect(), reserved),
        blocks: Some(Blocks { host_bits, lost: lost as u64 }),
        is_default: object["metadata"]["name"] == "default",
        disabled: is_deleted(object),
        ..Pool::default()
    };
    Some(Record::Pool(pool.into()))
}

/// The agent takes addresses for its router, its health endpoint and ingress.
fn node(object: &Value, _: &Backend) -> Option<Record> {
    let spec = &object["spec"];
    let endpoints =
        ["health", "ingress"].into_iter().flat_map(|name| [&spec[name]["ipv4"], &spec[name]["ipv6"]]);
    let own = spec["addresses"].items().iter().map(|address| &address["ip"]).chain(endpoints);
    let blocks = spec["ipam"]["pools"]["allocated"].items().iter().flat_map(cidrs);
    let allocated = Allocated {
        addresses: own.filter_map(|address| address.text().parse().ok()).collect(),
        blocks: blocks.map(|block| block.network()).collect(),
        node: object["metadata"]["name"].text().into(),
        ..Allocated::default()
    };
    Some(Record::Allocated(allocated.into()))
}
