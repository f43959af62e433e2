//! Spiderpool. Naming only the bound zone's pools is right whether or not they have node affinity.

use serde_json::{Map, Value, json};

use super::{Backend, Capacity, NONE, POOLS, Pools, WatchedKind, by_family, is_deleted, spans};
use crate::{
    controllers::subnets::{
        addresses::{Ranges, cidr, span, without},
        records::{Limit, Limits, Pool, Record, Reserved},
    },
    k8s::selector::{Labels, Selector},
    util::json::Json,
};

const GROUP: &str = "spiderpool.spidernet.io";
const IPPOOL: &str = "ipam.spidernet.io/ippool";

pub const BACKEND: Backend = Backend {
    name: "spiderpool",
    capacity: Capacity::Pools(Pools {
        sources: &[
            WatchedKind::cluster(GROUP, "v2beta1", "SpiderIPPool", "spiderippools", pool),
            WatchedKind::cluster(GROUP, "v2beta1", "SpiderReservedIP", "spiderreservedips", reservation),
            WatchedKind::cluster("", "v1", "Namespace", "namespaces", |object, _| {
                Some(Record::Namespace(Labels::of(object).into()))
            }),
        ],
        falls_through: true,
        names_pods: true,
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
        ..POOLS
    }),
    ..NONE
};

/// A pool has no room until Spiderpool has counted its addresses.
fn pool(object: &Value, _: &Backend) -> Option<Record> {
    let (spec, status) = (&object["spec"], &object["status"]);
    let range = cidr(spec["subnet"].text())?;
    let [total, used] = ["totalIPCount", "allocatedIPCount"].map(|field| status[field].as_u64().unwrap_or(0));
    let listed: Ranges = spans(&spec["ips"]).collect();
    let allocations: Map<String, Value> =
        serde_json::from_str(status["allocatedIPs"].text()).unwrap_or_default();
    let pool = Pool {
        cidrs: vec![range],
        ranges: without(
            if listed.is_empty() { Ranges::from_iter([span(&range)]) } else { listed },
            spans(&spec["excludeIPs"]),
        ),
        reported_free: Some(total.saturating_sub(used)),
        reported_used: Some(used),
        is_capped: true,
        is_default: spec["default"] == true,
        allocated: allocations.keys().filter_map(|address| address.parse().ok()).collect(),
        holders: allocations.values().map(|allocation| allocation["pod"].text().into()).collect(),
        blocks: None,
        limits: Limits {
            namespaces: limit(&spec["namespaceName"], &spec["namespaceAffinity"]),
            nodes: limit(&spec["nodeName"], &spec["nodeAffinity"]),
            pods: limit(&Value::Null, &spec["podAffinity"]),
            networks: spec["multusName"].items().iter().map(|name| name.text().into()).collect(),
        },
        disabled: spec["disable"] == true || is_deleted(object),
    };
    Some(Record::Pool(pool.into()))
}

/// Names outrank the selector, and a selector that does not parse lets nothing by.
fn limit(names: &Value, selector: &Value) -> Limit {
    if names.items().is_empty() && selector.is_null() {
        return Limit::Any;
    }
    match Selector::read(selector).filter(|_| names.items().is_empty()) {
        Some(selector) => Limit::Labelled(selector),
        None => Limit::Names(names.items().iter().map(|name| name.text().into()).collect()),
    }
}

fn reservation(object: &Value, _: &Backend) -> Option<Record> {
    let reserved = Reserved { ranges: spans(&object["spec"]["ips"]).collect(), pool: Box::default() };
    (!is_deleted(object)).then(|| Record::Reserved(reserved.into()))
}
