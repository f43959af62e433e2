//! Spiderpool. Naming only the bound zone's pools is right whether or not they have node affinity.

use serde_json::{Value, json};

use super::{Backend, Capacity, NONE, Pools, WatchedKind, by_family, cidr};
use crate::{
    controllers::subnets::records::{Pool, Record},
    util::json::Json,
};

const IPPOOL: &str = "ipam.spidernet.io/ippool";

pub const BACKEND: Backend = Backend {
    name: "spiderpool",
    capacity: Capacity::Pools(Pools {
        sources: &[WatchedKind::cluster(
            "spiderpool.spidernet.io",
            "v2beta1",
            "SpiderIPPool",
            "spiderippools",
            pool,
        )],
        assigns_at_creation: false,
        counts_pods: false,
        annotations: &[
            IPPOOL,
            "ipam.spidernet.io/ippools",
            "ipam.spidernet.io/subnet",
            "ipam.spidernet.io/subnets",
        ],
        named_by: |annotations| {
            let named: Value = serde_json::from_str(annotations[IPPOOL].text()).unwrap_or_default();
            named["ipv4"].items().iter().chain(named["ipv6"].items()).map(|pool| pool.text().into()).collect()
        },
        annotate: |subnets| {
            let named: Value = by_family(subnets)
                .map(|(ipv6, pools)| (if ipv6 { "ipv6" } else { "ipv4" }, json!(pools)))
                .collect();
            vec![(IPPOOL, named.to_string())]
        },
    }),
    ..NONE
};

/// A pool has no room until Spiderpool has counted its addresses.
fn pool(object: &Value, _: &Backend) -> Option<Record> {
    let [total, allocated] =
        ["totalIPCount", "allocatedIPCount"].map(|field| object["status"][field].as_u64().unwrap_or(0));
    let disabled = object["spec"]["disable"] == true || object["metadata"]["deletionTimestamp"].is_string();
    let cidrs = vec![cidr(object["spec"]["subnet"].text())?];
    Some(Record::Pool(Pool { cidrs, free: total.saturating_sub(allocated), disabled }.into()))
}
