//! Calico with `calico-ipam`. It ignores a pool's node selector once a pod names pools, so the pod
//! must name those of one zone only.

use serde_json::{Value, json};

use super::{Backend, Capacity, NONE, Pools, WatchedKind, by_family, cidr, size};
use crate::{
    controllers::subnets::records::{Pool, Record},
    util::json::Json,
};

const GROUP: &str = "crd.projectcalico.org";
const IPV4: &str = "cni.projectcalico.org/ipv4pools";
const IPV6: &str = "cni.projectcalico.org/ipv6pools";
const ADDRESSES: &str = "cni.projectcalico.org/ipAddrs";

pub const BACKEND: Backend = Backend {
    name: "calico",
    capacity: Capacity::Pools(Pools {
        sources: &[
            WatchedKind::cluster(GROUP, "v1", "IPPool", "ippools", pool),
            WatchedKind::cluster(GROUP, "v1", "IPAMBlock", "ipamblocks", block),
        ],
        assigns_at_creation: false,
        counts_pods: false,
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
    }),
    ..NONE
};

fn pool(object: &Value, _: &Backend) -> Option<Record> {
    let (spec, range) = (&object["spec"], cidr(object["spec"]["cidr"].text())?);
    let uses = spec["allowedUses"].items();
    let is_blocked = |condition: &Value| condition["type"] == "Allocatable" && condition["status"] == "False";
    let disabled = spec["disabled"] == true
        || object["metadata"]["deletionTimestamp"].is_string()
        || object["status"]["conditions"].items().iter().any(is_blocked)
        || (!uses.is_empty() && !uses.contains(&"Workload".into()));
    Some(Record::Pool(Pool { cidrs: vec![range], free: size(&range), disabled }.into()))
}

fn block(object: &Value, _: &Backend) -> Option<Record> {
    let used =
        object["spec"]["allocations"].items().iter().filter(|allocation| !allocation.is_null()).count();
    Some(Record::Block(cidr(object["spec"]["cidr"].text())?.network(), used as u32))
}
