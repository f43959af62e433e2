//! Calico with `calico-ipam`. It ignores a pool's node selector once a pod names pools, so the pod
//! must name those of one zone only.

use serde_json::{Value, json};

use super::{Backend, Capacity, NONE, POOLS, Pools, WatchedKind, by_family, denies, is_deleted, spans};
use crate::{
    controllers::subnets::{
        addresses::{Ranges, address, cidr, span},
        records::{Allocated, BlockRules, Blocks, Pool, Record, Reserved},
    },
    util::json::Json,
};

/// Calico itself uses the second group only where the first is not served.
const GROUP: &str = "crd.projectcalico.org";
const NATIVE: &str = "projectcalico.org";
const BLOCKS_PER_NODE: u64 = 20;
const IPV4: &str = "cni.projectcalico.org/ipv4pools";
const IPV6: &str = "cni.projectcalico.org/ipv6pools";
const ADDRESSES: &str = "cni.projectcalico.org/ipAddrs";

pub const BACKEND: Backend = Backend {
    name: "calico",
    capacity: Capacity::Pools(Pools {
        sources: &[
            WatchedKind::cluster(GROUP, "v1", "IPPool", "ippools", pool)
                .or(NATIVE, "v3", "IPPool", "ippools"),
            WatchedKind::cluster(GROUP, "v1", "IPAMBlock", "ipamblocks", block).or(
                NATIVE,
                "v3",
                "IPAMBlock",
                "ipamblocks",
            ),
            WatchedKind::cluster(GROUP, "v1", "IPReservation", "ipreservations", reservation).or(
                NATIVE,
                "v3",
                "IPReservation",
                "ipreservations",
            ),
            WatchedKind::cluster(GROUP, "v1", "IPAMConfig", "ipamconfigs", configuration).or(
                NATIVE,
                "v3",
                "IPAMConfiguration",
                "ipamconfigurations",
            ),
        ],
        falls_through: true,
        block_rules: BlockRules { may_borrow: true, most_per_node: BLOCKS_PER_NODE },
        assigned: Some("cni.projectcalico.org/podIPs"),
        annotations: &[IPV4, IPV6, ADDRESSES, "cni.projectcalico.org/ipAddrsNoIpam"],
        named_by: |annotations| {
            let listed =
                |key: &str| serde_json::from_str::<Vec<String>>(annotations[key].text()).unwrap_or_default();
            [listed(ADDRESSES), listed(IPV4), listed(IPV6)].concat()
        },
        annotate: |subnets| {
            by_family(subnets)
                .map(|(ipv6, pools)| (if ipv6 { IPV6 } else { IPV4 }, json!(pools).to_string()))
                .collect()
        },
        ..POOLS
    }),
    ..NONE
};

fn pool(object: &Value, _: &Backend) -> Option<Record> {
    let (spec, range) = (&object["spec"], cidr(object["spec"]["cidr"].text())?);
    let uses = spec["allowedUses"].items();
    let disabled = spec["disabled"] == true
        || is_deleted(object)
        || denies(object, "Allocatable")
        || (!uses.is_empty() && !uses.contains(&"Workload".into()));
    let size = spec["blockSize"].as_u64().filter(|size| *size > 0).and_then(|size| u8::try_from(size).ok());
    let host_bits = size.map_or(6, |size| range.max_prefix_len().saturating_sub(size));
    let (ranges, blocks) = (Ranges::from_iter([span(&range)]), Some(Blocks { host_bits, lost: 0 }));
    let is_default = spec["assignmentMode"] != "Manual";
    Some(Record::Pool(
        Pool { cidrs: vec![range], ranges, blocks, is_default, disabled, ..Pool::default() }.into(),
    ))
}

/// An empty block counts as nobody's, since a node that finds no other takes it over.
fn block(object: &Value, _: &Backend) -> Option<Record> {
    let (spec, range) = (&object["spec"], cidr(object["spec"]["cidr"].text())?);
    let used = span(&range).zip(spec["allocations"].items()).filter(|(_, allocation)| !allocation.is_null());
    let addresses: Box<[_]> = used.map(|(number, _)| address(number)).collect();
    let node = spec["affinity"].text().trim_start_matches("host:").into();
    (!addresses.is_empty()).then(|| {
        Record::Allocated(
            Allocated { addresses, blocks: [range.network()].into(), node, ..Allocated::default() }.into(),
        )
    })
}

fn reservation(object: &Value, _: &Backend) -> Option<Record> {
    let ranges = spans(&object["spec"]["reservedCIDRs"]).collect();
    Some(Record::Reserved(Reserved { ranges, pool: Box::default() }.into()))
}

fn configuration(object: &Value, _: &Backend) -> Option<Record> {
    let spec = &object["spec"];
    let most_per_node = spec["maxBlocksPerHost"].as_u64().filter(|most| *most > 0).unwrap_or(BLOCKS_PER_NODE);
    let rules = BlockRules { may_borrow: spec["strictAffinity"] != true, most_per_node };
    (object["metadata"]["name"] == "default").then_some(Record::BlockRules(rules))
}
