//! What each CNI reads from a pod, and how its pools show their capacity.

mod calico;
pub(super) mod cce;
mod cilium;
mod kube_ovn;
mod spiderpool;

use clap::builder::{PossibleValuesParser, TypedValueParser};
use ipnet::IpNet;
use serde_json::Value;

use super::{
    addresses,
    addresses::Span,
    records::{BlockRules, Record},
};
use crate::{k8s::informer, util::json::Json};

/// Spiderpool's default.
pub const SPIDERPOOL_CAP: u64 = 5000;

pub const BACKENDS: &[&Backend] =
    &[&NONE, &calico::BACKEND, &cilium::BACKEND, &kube_ovn::BACKEND, &spiderpool::BACKEND, &cce::BACKEND];

/// The other backends take from this whatever they do not set.
const NONE: Backend = Backend {
    name: "none",
    capacity: Capacity::StatedCidr,
    zone_label: |zone| zone.into(),
    honours_address_lists: false,
    reads_mirrors: false,
    needs_ip_resource: false,
};

pub type WatchedKind = informer::WatchedKind<fn(&Value, &Backend) -> Option<Record>>;

pub struct Backend {
    pub name: &'static str,
    pub capacity: Capacity,
    /// The value that the nodes of a Subnet's zone are labelled with.
    pub zone_label: fn(&str) -> String,
    /// Its IPAM can give pods the addresses that a PodSubnetTopologySpread lists, and keep them for later pods.
    pub honours_address_lists: bool,
    /// Its IPAM reads copies of Subnets and PodSubnetTopologySpreads, which mainstay keeps in CCE's API group.
    pub reads_mirrors: bool,
    /// Its nodes count addresses as an extended resource, which pods request unless a flag says otherwise.
    pub needs_ip_resource: bool,
}

/// Where a Subnet's range and free addresses come from.
pub enum Capacity {
    /// The CIDR in its spec, less the addresses of pods and nodes.
    StatedCidr,
    /// The CNI's pool objects.
    Pools(Pools),
    /// A cloud's API, by way of the Subnet's status.
    Cloud,
}

pub struct Pools {
    /// The pool kind first, then the kinds that say what is given out or kept back, and to whom.
    pub sources: &'static [WatchedKind],
    /// The CNI assigns an address before the pod has a node, so the zone is chosen at creation.
    /// Otherwise the scheduler chooses, and the pool follows when the pod is bound.
    pub assigns_at_creation: bool,
    /// Two pools may have the same range, so an address counts only in the pool that gave it.
    pub may_overlap: bool,
    /// A pod names several pools, and the IPAM tries each.
    pub falls_through: bool,
    /// The IPAM's objects say which pod has each address.
    pub names_pods: bool,
    /// How nodes take blocks, unless the cluster says otherwise.
    pub block_rules: BlockRules,
    /// The annotation in which the CNI writes a pod's addresses, long before the kubelet reports them.
    pub assigned: Option<&'static str>,
    /// Every annotation by which a pod can choose its pool or address.
    pub annotations: &'static [&'static str],
    /// The pools that a pod's annotations name: by an address, a CIDR or, last in the list, a name.
    pub named_by: fn(&Value) -> Vec<String>,
    /// The annotations for these subnets of one zone, which come most free first.
    pub annotate: fn(&[&Usable]) -> Vec<(&'static str, String)>,
}

/// The backends with pools take from this whatever they do not set.
const POOLS: Pools = Pools {
    sources: &[],
    assigns_at_creation: false,
    may_overlap: false,
    falls_through: false,
    names_pods: false,
    block_rules: BlockRules { may_borrow: false, most_per_node: u64::MAX },
    assigned: None,
    annotations: &[],
    named_by: |_| Vec::new(),
    annotate: |_| Vec::new(),
};

/// An enabled subnet.
#[derive(Debug)]
pub struct Usable<'a> {
    pub name: &'a str,
    /// As nodes are labelled.
    pub zone: &'a str,
    pub pool: &'a str,
    pub cidrs: &'a [IpNet],
    /// Below zero if more pods are on their way than it has addresses for.
    pub free: i64,
}

impl Usable<'_> {
    pub fn is_ipv6(&self) -> bool {
        !self.cidrs.is_empty() && self.cidrs.iter().all(|range| range.addr().is_ipv6())
    }
}

pub fn parser() -> impl TypedValueParser<Value = &'static Backend> {
    let find =
        |name: String| BACKENDS.iter().copied().find(|backend| backend.name == name).ok_or("unknown CNI");
    PossibleValuesParser::new(BACKENDS.iter().map(|backend| backend.name)).try_map(find)
}

impl Backend {
    pub fn pools(&self) -> Option<&Pools> {
        if let Capacity::Pools(pools) = &self.capacity { Some(pools) } else { None }
    }

    /// A cloud knows each subnet's zone and range, so a Subnet is made for any name that is used.
    pub fn discovers_subnets(&self) -> bool {
        matches!(self.capacity, Capacity::Cloud)
    }

    pub fn pins(&self) -> bool {
        self.pools().is_some_and(|pools| pools.assigns_at_creation)
    }

    pub fn chooses_at_binding(&self) -> bool {
        self.pools().is_some() && !self.pins()
    }

    /// The name under which a pool's addresses are counted: the same for all, unless they may overlap.
    pub fn scope<'a>(&self, pool: &'a str) -> &'a str {
        if self.pools().is_some_and(|pools| pools.may_overlap) { pool } else { "" }
    }

    /// The pools that a pod's annotations name.
    pub fn named_by(&self, annotations: &Value) -> Vec<String> {
        self.pools().map(|pools| (pools.named_by)(annotations)).unwrap_or_default()
    }

    /// The annotation with which a pod has chosen its own pool, if it has.
    pub fn own_choice(&self, annotations: &Value) -> Option<&'static str> {
        self.pools()?.annotations.iter().copied().find(|key| annotations.get(key).is_some())
    }
}

fn spans(list: &Value) -> impl Iterator<Item = Span> {
    list.items().iter().filter_map(|text| addresses::parse(text.text()))
}

fn is_deleted(object: &Value) -> bool {
    object["metadata"]["deletionTimestamp"].is_string()
}

/// Whether the object's status says `False` for this condition.
fn denies(object: &Value, kind: &str) -> bool {
    let conditions = object["status"]["conditions"].items();
    conditions.iter().any(|condition| condition["type"] == kind && condition["status"] == "False")
}

/// The pools of each address family among these subnets.
fn by_family<'a>(subnets: &'a [&Usable]) -> impl Iterator<Item = (bool, Vec<&'a str>)> {
    let pools = |ipv6: bool| {
        subnets.iter().filter(|subnet| subnet.is_ipv6() == ipv6).map(|subnet| subnet.pool).collect::<Vec<_>>()
    };
    [false, true].map(|ipv6| (ipv6, pools(ipv6))).into_iter().filter(|(_, pools)| !pools.is_empty())
}
