//! What each CNI reads from a pod, and how its pools show their capacity.

mod calico;
mod cilium;
mod kube_ovn;
mod spiderpool;

use clap::builder::{PossibleValuesParser, TypedValueParser};
use ipnet::IpNet;
use serde_json::Value;

use super::records::Record;
use crate::k8s::informer;

pub const BACKENDS: &[&Backend] =
    &[&NONE, &calico::BACKEND, &cilium::BACKEND, &kube_ovn::BACKEND, &spiderpool::BACKEND, &CCE];

const NONE: Backend = Backend { name: "none", pools: None };
/// CCE's IPAM picks a subnet by itself, from a mirror of the PodSubnetTopologySpread.
const CCE: Backend = Backend { name: "cce", pools: None };

pub type WatchedKind = informer::WatchedKind<fn(&Value, &Backend) -> Option<Record>>;

pub struct Backend {
    pub name: &'static str,
    pub pools: Option<Pools>,
}

pub struct Pools {
    /// The pool kind first, then any kinds that record allocations.
    pub sources: &'static [WatchedKind],
    /// The CNI assigns an address before the pod has a node, so the zone is chosen at creation.
    /// Otherwise the scheduler chooses, and the pool follows when the pod is bound.
    pub assigns_at_creation: bool,
    /// A pool's use is counted from pod addresses, for want of any other record.
    pub counts_pods: bool,
    /// Every annotation by which a pod can choose its pool or address.
    pub annotations: &'static [&'static str],
    /// The pools that a pod's annotations name: by an address, a CIDR or, last in the list, a name.
    pub named_by: fn(&Value) -> Vec<String>,
    /// The annotations for these subnets of one zone, which come most free first.
    pub annotate: fn(&[&Usable]) -> Vec<(&'static str, String)>,
}

/// An enabled subnet.
#[derive(Debug)]
pub struct Usable<'a> {
    /// As nodes are labelled.
    pub zone: &'a str,
    pub pool: &'a str,
    pub cidrs: &'a [IpNet],
    pub free: u64,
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
    pub fn is_cce(&self) -> bool {
        self.name == CCE.name
    }

    pub fn pins(&self) -> bool {
        self.pools.as_ref().is_some_and(|pools| pools.assigns_at_creation)
    }

    pub fn chooses_at_binding(&self) -> bool {
        self.pools.is_some() && !self.pins()
    }

    pub fn counts_pods(&self) -> bool {
        self.pools.as_ref().map_or(!self.is_cce(), |pools| pools.counts_pods)
    }

    /// The annotation with which a pod has chosen its own pool, if it has.
    pub fn own_choice(&self, annotations: &Value) -> Option<&'static str> {
        self.pools.as_ref()?.annotations.iter().copied().find(|key| annotations.get(key).is_some())
    }

    /// The node label for a zone. CCE labels the nodes of `cn-bj-d` with `zoneD`.
    pub fn zone_label(&self, zone: &str) -> String {
        match zone.rsplit_once('-') {
            Some((_, suffix)) if self.is_cce() => format!("zone{}", suffix.to_uppercase()),
            _ => zone.into(),
        }
    }
}

pub fn cidr(text: &str) -> Option<IpNet> {
    text.trim().parse::<IpNet>().ok().map(|range| range.trunc())
}

/// Saturates for large IPv6 ranges.
pub fn size(range: &IpNet) -> u64 {
    1u64.checked_shl((range.max_prefix_len() - range.prefix_len()).into()).unwrap_or(u64::MAX)
}

/// The pools of each address family among these subnets.
fn by_family<'a>(subnets: &'a [&Usable]) -> impl Iterator<Item = (bool, Vec<&'a str>)> {
    let pools = |ipv6: bool| {
        subnets.iter().filter(|subnet| subnet.is_ipv6() == ipv6).map(|subnet| subnet.pool).collect::<Vec<_>>()
    };
    [false, true].map(|ipv6| (ipv6, pools(ipv6))).into_iter().filter(|(_, pools)| !pools.is_empty())
}
