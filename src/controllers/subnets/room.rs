//! How many more pods each zone of a PodSubnetTopologySpread is sure to have addresses for.

mod nodes;

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet, HashMap},
};

use super::{
    addresses,
    addresses::Ranges,
    claims::Totals,
    cni::{Capacity, Usable},
    index::{Index, pool_name},
    multus,
    records::{Pod, Record, Spread},
};
use crate::{
    api::{
        object_id::{NAMESPACE, ObjectId},
        spread::Allocation,
    },
    k8s::selector::Labels,
};

/// Whom the room is for.
#[derive(Clone, Copy, Default)]
pub struct Applicant<'a> {
    pub namespace: &'a str,
    /// `None` stands for any pod.
    pub labels: Option<&'a Labels>,
    /// The UID of the pod's controller.
    pub owner: &'a str,
    /// From `multus::network_of`.
    pub network: &'a str,
}

impl<'a> Applicant<'a> {
    pub fn of(namespace: &'a str, pod: &'a Pod) -> Self {
        let (owner, network) =
            pod.placed.as_ref().map_or(("", ""), |placed| (&*placed.owner, &*placed.network));
        Self { namespace, labels: Some(&pod.labels), owner, network }
    }
}

/// The zones that have an enabled subnet of each address family.
pub struct Zones<'a>(pub BTreeMap<&'a str, Zone<'a>>);

#[derive(Default)]
pub struct Zone<'a> {
    offers: Vec<Offer<'a>>,
    /// Pods that are sure of an address on whichever nodes they land, the barred ones apart. Those that have
    /// a node or a pool are allowed for.
    pub free: i64,
    /// Nodes that can get no address although the zone can.
    pub barred: Vec<&'a str>,
    /// Pods that the scheduler is about to bind, maybe here.
    pub scheduling: i64,
    /// Pods that may come here but cannot be scheduled now: of the applicant's controller, and of others.
    pub parked_siblings: i64,
    pub parked_others: i64,
    /// Pods on the zone's nodes that have no address and name no pool.
    arriving: i64,
}

struct Offer<'a> {
    subnet: Usable<'a>,
    /// The pods that are on their way to it, by their node.
    claimed: HashMap<&'a str, i64>,
    /// What each node is sure of, where that is less than the subnet has.
    nodes: Option<HashMap<&'a str, i64>>,
}

impl Offer<'_> {
    fn free_on(&self, node: Option<&str>) -> i64 {
        let limit = self.nodes.as_ref().zip(node).map(|(nodes, node)| nodes.get(node).copied().unwrap_or(0));
        self.subnet.free.min(limit.unwrap_or(i64::MAX))
    }
}

impl<'a> Zones<'a> {
    pub fn of(index: &'a Index, spread: &Spread, applicant: Applicant) -> Self {
        Self::given(index, spread, applicant, Some(index.claims.totals()))
    }

    /// As the IPAM sees them, which knows of no pod that is on its way.
    pub fn unclaimed(index: &'a Index, spread: &Spread, applicant: Applicant) -> Self {
        Self::given(index, spread, applicant, None)
    }

    fn given(index: &'a Index, spread: &Spread, applicant: Applicant, claims: Option<&'a Totals>) -> Self {
        let (mut zones, mut families) = (BTreeMap::<_, Zone>::new(), BTreeSet::new());
        for (name, allocation) in &spread.object.spec.subnets {
            if let Some(range) = index.cidrs(name).first().filter(|_| index.backend.chooses_at_binding()) {
                families.insert(range.addr().is_ipv6());
            }
            let Some(mut subnet) = index.usable(name).ok().filter(|_| serves(index, name, applicant)) else {
                continue;
            };
            subnet.free = subnet.free.min(listed_free(index, allocation).unwrap_or(i64::MAX));
            let offers = &mut zones.entry(subnet.zone).or_default().offers;
            // Two Subnets may stand for one pool.
            if offers.iter().all(|offer| offer.subnet.pool != subnet.pool) {
                offers.push(Offer { subnet, claimed: HashMap::new(), nodes: None });
            }
        }
        // A dual-stack pod needs a pool of each family.
        zones.retain(|_, zone| {
            families.iter().all(|ipv6| zone.offers.iter().any(|offer| offer.subnet.is_ipv6() == *ipv6))
        });
        for (name, zone) in &mut zones {
            if let Some(claims) = claims {
                zone.count_without_pools(index, name, claims, applicant.owner);
                zone.count_with_pools(index, claims);
            }
            zone.settle(index, name);
        }
        Self(zones)
    }

    pub fn have_room(&self) -> bool {
        self.0.values().any(|zone| zone.free > 0)
    }
}

impl<'a> Zone<'a> {
    /// What is left once every pod that may come has come.
    pub fn unheld(&self) -> i64 {
        self.free - self.scheduling - self.parked_siblings - self.parked_others
    }

    pub fn has_room_on(&self, node: &str) -> bool {
        self.free > 0 && !self.barred.contains(&node)
    }

    /// Most free first. Full ones stay in the list, since one may be keeping the pod's own address.
    pub fn subnets(&self, node: Option<&str>) -> Vec<&Usable<'a>> {
        let mut offers: Vec<&Offer> = self.offers.iter().collect();
        offers.sort_by_key(|offer| Reverse(offer.free_on(node)));
        offers.into_iter().map(|offer| &offer.subnet).collect()
    }

    fn count_without_pools(&mut self, index: &Index, name: &str, claims: &Totals, owner: &str) {
        let is_default = |offer: &Offer| index.pool(offer.subnet.name).is_some_and(|pool| pool.is_default);
        let has_default = self.offers.iter().any(is_default);
        for (subnets, demand) in claims.in_zone(name) {
            let is_shared = self.is_shared_with(index, subnets);
            if is_shared {
                let siblings = demand.parked_by_controller.get(owner).filter(|_| !owner.is_empty());
                let siblings = siblings.copied().unwrap_or(0);
                self.scheduling += demand.scheduling;
                self.parked_siblings += siblings;
                self.parked_others += demand.parked - siblings;
            }
            let draws_here = match index.backend.capacity {
                Capacity::StatedCidr => true,
                Capacity::Cloud => is_shared,
                Capacity::Pools(_) => has_default,
            };
            if draws_here {
                self.arriving += demand.arriving;
            }
        }
    }

    /// A pod draws from the first pool that it names of each family.
    fn count_with_pools(&mut self, index: &Index, claims: &'a Totals) {
        let subnets: Vec<&str> = self.offers.iter().map(|offer| offer.subnet.name).collect();
        // The kubelet reports an address only after it has pulled the images. The IPAM has counted it by then.
        let is_served =
            |pod: &str| !pod.is_empty() && subnets.iter().any(|subnet| index.kept_in(subnet, pod).is_some());
        for (pools, claimants) in claims.by_pools() {
            for ipv6 in [false, true] {
                let position = |named: &String| {
                    let is_named = |offer: &Offer| {
                        offer.subnet.is_ipv6() == ipv6 && index.stands_for(offer.subnet.name, named)
                    };
                    self.offers.iter().position(is_named)
                };
                let Some(offer) =
                    pools.iter().find_map(position).and_then(|first| self.offers.get_mut(first))
                else {
                    continue;
                };
                for ((_, node), pods) in claimants.iter().filter(|((pod, _), _)| !is_served(pod)) {
                    offer.subnet.free -= pods;
                    *offer.claimed.entry(node).or_default() += pods;
                }
            }
        }
    }

    fn is_shared_with(&self, index: &Index, subnets: &[String]) -> bool {
        let mut subnets = subnets.iter().filter_map(|name| index.subnet(name));
        subnets.any(|subnet| self.offers.iter().any(|offer| offer.subnet.pool == pool_name(subnet)))
    }

    fn settle(&mut self, index: &'a Index, name: &str) {
        for offer in &mut self.offers {
            offer.nodes = nodes::room(index, &offer.subnet, &offer.claimed);
        }
        self.free = self.free_on(index, None);
        if self.offers.iter().any(|offer| offer.nodes.is_some()) && index.nodes_in(name).next().is_some() {
            let rooms = index.nodes_in(name).map(|(node, _)| (node, self.free_on(index, Some(node))));
            let (served, barred): (Vec<_>, Vec<_>) = rooms.partition(|(_, free)| *free > 0);
            self.free = served.iter().map(|(_, free)| *free).min().unwrap_or(0);
            self.barred = barred.into_iter().map(|(node, _)| node).collect();
        }
    }

    fn free_on(&self, index: &Index, node: Option<&str>) -> i64 {
        // Pods that overflow one pool take from the next only where they have named both.
        let floor = if index.backend.pools().is_some_and(|pools| pools.falls_through) { i64::MIN } else { 0 };
        let family = |ipv6: bool| {
            // A pinned pod gets one subnet, whatever its family.
            let offers =
                self.offers.iter().filter(|offer| index.backend.pins() || offer.subnet.is_ipv6() == ipv6);
            offers.map(|offer| offer.free_on(node).max(floor)).reduce(i64::saturating_add)
        };
        [false, true].into_iter().filter_map(family).min().unwrap_or(0) - self.arriving
    }
}

/// Whether the subnet's pool is open to this namespace and pod.
pub fn serves(index: &Index, subnet: &str, Applicant { namespace, labels, network, .. }: Applicant) -> bool {
    let Some(pool) = index.pool(subnet) else { return true };
    let of_namespace = match index.record(&ObjectId::new(NAMESPACE, "", namespace)) {
        Some(Record::Namespace(labels)) => &**labels,
        _ => &Labels::default(),
    };
    let networks = &pool.limits.networks;
    let is_on_network = networks.is_empty()
        || network.is_empty()
        || networks.iter().any(|name| multus::may_be_same(name, network));
    is_on_network
        && pool.limits.namespaces.allows(namespace, of_namespace)
        && labels.is_none_or(|labels| pool.limits.pods.allows("", labels))
}

/// How many of the addresses that an allocation lists are free. `None` if it lists none.
pub fn listed_free(index: &Index, allocation: &Allocation) -> Option<i64> {
    let listed = addresses::listed(allocation);
    let is_ipv6 = listed.iter().map(|listed| listed.is_ipv6).min()?;
    let ranges: Ranges = listed
        .into_iter()
        .filter(|listed| listed.is_ipv6 == is_ipv6)
        .filter_map(|listed| listed.span)
        .collect();
    let free = addresses::count(&ranges) - index.supply.taken_in("", ranges.iter().cloned());
    Some(free.try_into().unwrap_or(i64::MAX))
}

#[cfg(test)]
mod tests;
