//! Cilium with `ipam.mode=multi-pool`. A pod names one pool, and pools keep no count.

use serde_json::Value;

use super::{Backend, Capacity, NONE, Pools, WatchedKind, by_family, cidr, size};
use crate::{
    controllers::subnets::records::{Pool, Record},
    util::json::Json,
};

const ANNOTATIONS: &[&str] =
    &["ipam.cilium.io/ip-pool", "ipam.cilium.io/ipv4-pool", "ipam.cilium.io/ipv6-pool"];

pub const BACKEND: Backend = Backend {
    name: "cilium",
    capacity: Capacity::Pools(Pools {
        sources: &[WatchedKind::cluster(
            "cilium.io",
            "v2alpha1",
            "CiliumPodIPPool",
            "ciliumpodippools",
            pool,
        )],
        assigns_at_creation: false,
        counts_pods: true,
        annotations: ANNOTATIONS,
        named_by: |annotations| {
            ANNOTATIONS.iter().filter_map(|key| Some(annotations[key].as_str()?.into())).collect()
        },
        annotate: |subnets| {
            let best: Vec<String> = by_family(subnets).map(|(_, pools)| pools[0].into()).collect();
            let keys = if best.len() == 1 { ANNOTATIONS } else { &ANNOTATIONS[1..] };
            keys.iter().copied().zip(best).collect()
        },
    }),
    ..NONE
};

/// A dual-stack pool is measured by its IPv4 ranges, which run out first.
fn pool(object: &Value, _: &Backend) -> Option<Record> {
    let family = object["spec"].get("ipv4").unwrap_or(&object["spec"]["ipv6"]);
    let cidrs: Vec<_> = family["cidrs"].items().iter().filter_map(|range| cidr(range.text())).collect();
    let free = cidrs.iter().map(size).fold(0, u64::saturating_add);
    Some(Record::Pool(
        Pool { cidrs, free, disabled: object["metadata"]["deletionTimestamp"].is_string() }.into(),
    ))
}
