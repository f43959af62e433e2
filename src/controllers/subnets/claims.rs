//! The addresses that pods will take but have not yet. Claims follow from the pod cache, so all replicas see
//! them. A ticket holds a replica's own decision until the cache shows it.

mod totals;

use std::{
    collections::{BTreeMap, HashMap},
    hash::Hash,
    time::{Duration, Instant},
};

pub use totals::{SubnetNames, Totals};

use super::{cni::Backend, kinds::SPREAD, records::Pod};
use crate::{api::object_id::ObjectId, util::digest::Digest};

/// A write that has not appeared by then was refused by something else.
pub const TICKET_LIFE: Duration = Duration::from_secs(15);

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Claim {
    /// The scheduler may send a pod to this zone, so it holds an address in each that it may go to.
    Zone { spread: ObjectId, zone: String, hold: Hold },
    /// The pod has a node or a pool, or both. Made by `Claim::address`.
    Address { pod: String, spread: Option<ObjectId>, node: String, pools: Vec<String> },
    /// Takes no address: it is for balancing the pods that are pinned to pools.
    Pin(Pin),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Hold {
    Scheduling,
    /// The scheduler cannot bind it for now. It has the UID of the pod's controller.
    Parked(String),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Pin {
    pub spread: ObjectId,
    /// The UID of the pod's controller. `None` counts the pods of all controllers.
    pub owner: Option<String>,
    pub pool: String,
}

impl Pin {
    /// Among its controller's pods, and among all of its PodSubnetTopologySpread.
    pub fn both(spread: &ObjectId, owner: &str, pool: &str) -> [Self; 2] {
        [Some(owner.into()), None].map(|owner| Self { spread: spread.clone(), owner, pool: pool.into() })
    }
}

/// What the cache has yet to show. All but the first have the pod's UID.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Ticket {
    Created(Digest),
    Patched(Digest),
    Bound(Digest),
    /// The cloud's count does not have the pod's address yet. This one only expires.
    Addressed(Digest),
}

/// As IPAMs name a pod.
pub fn holder(namespace: &str, name: &str) -> String {
    format!("{namespace}/{name}")
}

impl Claim {
    /// It names the pod only if the IPAM does, and its PodSubnetTopologySpread only if a cloud picks the subnet by
    /// that. So the claims of a node's pods are mostly one.
    pub fn address(
        backend: &Backend,
        (namespace, name): (&str, &str),
        spread: Option<ObjectId>,
        node: &str,
        pools: Vec<String>,
    ) -> Self {
        let names_pods = backend.pools().is_some_and(|pools| pools.names_pods);
        Self::Address {
            pod: if names_pods { holder(namespace, name) } else { String::new() },
            spread: spread.filter(|_| backend.discovers_subnets()),
            node: node.into(),
            pools,
        }
    }
}

pub fn of_pod(id: &ObjectId, pod: &Pod, backend: &Backend) -> Vec<Claim> {
    let mut claims = Vec::new();
    let placed = pod.placed.as_deref().map(|placed| (placed, SPREAD.id(id.namespace(), &placed.spread)));
    if let Some((placed, spread)) = &placed
        && let Some(pool) = &placed.pinned
    {
        claims.extend(Pin::both(spread, &placed.owner, pool).map(Claim::Pin));
    }
    let Some(pending) = pod.pending.as_deref().filter(|_| pod.addresses.is_empty()) else { return claims };
    if !pending.node.is_empty() || (backend.pins() && !pending.needs.pools.is_empty()) {
        let (spread, pools) = (placed.map(|(_, spread)| spread), pending.needs.pools.clone());
        claims.push(Claim::address(backend, (id.namespace(), id.name()), spread, &pending.node, pools));
    } else if let Some((placed, spread)) = placed.filter(|_| !pending.needs.is_gated) {
        let hold =
            pending.parked.as_ref().map_or(Hold::Scheduling, |_| Hold::Parked(placed.owner.to_string()));
        let claim =
            |zone: &String| Claim::Zone { spread: spread.clone(), zone: zone.clone(), hold: hold.clone() };
        claims.extend(pending.needs.zones.iter().map(claim));
    }
    claims
}

#[derive(Default)]
pub struct Claims {
    open: HashMap<Claim, i64>,
    totals: Totals,
    pins: HashMap<Pin, i64>,
    tickets: HashMap<Ticket, (Expiry, Vec<Claim>)>,
    expiries: BTreeMap<Expiry, Ticket>,
    issued: u64,
    unseen: i64,
}

/// The number keeps apart tickets of one instant.
type Expiry = (Instant, u64);

impl Claims {
    pub fn count(&mut self, claims: &[Claim], change: i64) {
        for claim in claims {
            match claim {
                Claim::Pin(pin) => add(&mut self.pins, pin.clone(), change),
                _ => {
                    add(&mut self.open, claim.clone(), change);
                    self.totals.count(claim, change);
                }
            }
        }
    }

    pub fn totals(&self) -> &Totals {
        &self.totals
    }

    /// `None` for a PodSubnetTopologySpread that is gone.
    pub fn set_subnets(&mut self, id: &ObjectId, subnets: Option<SubnetNames>) {
        self.totals.set_subnets(id, subnets, &self.open);
    }

    /// `None` for a node that is gone.
    pub fn set_zone(&mut self, node: &str, zone: Option<&str>) {
        self.totals.set_zone(node, zone, &self.open);
    }

    /// Each claim on an address, with the number of pods that make it.
    #[cfg(test)]
    pub fn open(&self) -> impl Iterator<Item = (&Claim, i64)> {
        self.open.iter().map(|(claim, count)| (claim, *count))
    }

    pub fn pinned(&self, pin: &Pin) -> i64 {
        self.pins.get(pin).copied().unwrap_or(0)
    }

    /// How many pods this replica has admitted that no cache may have seen.
    pub fn unseen(&self) -> i64 {
        self.unseen
    }

    pub fn holds(&self, ticket: Ticket) -> bool {
        self.tickets.contains_key(&ticket)
    }

    pub fn has_tickets(&self) -> bool {
        !self.tickets.is_empty()
    }

    pub fn reserve(&mut self, ticket: Ticket, claims: Vec<Claim>, until: Instant) {
        self.redeem(ticket);
        self.count(&claims, 1);
        self.unseen += i64::from(matches!(ticket, Ticket::Created(_)));
        self.issued += 1;
        self.expiries.insert((until, self.issued), ticket);
        self.tickets.insert(ticket, ((until, self.issued), claims));
    }

    pub fn redeem(&mut self, ticket: Ticket) {
        if let Some((expiry, claims)) = self.tickets.remove(&ticket) {
            self.expiries.remove(&expiry);
            self.unseen -= i64::from(matches!(ticket, Ticket::Created(_)));
            self.count(&claims, -1);
        }
    }

    /// Redeems the tickets that this change of a pod answers.
    pub fn observe(&mut self, old: Option<&Pod>, new: Option<&Pod>) {
        if let Some(ticket) = new.and_then(|pod| pod.ticket) {
            self.redeem(Ticket::Created(ticket));
        }
        let Some(old) = old.filter(|old| Some(*old) != new) else { return };
        // The patch has the old version as its precondition, so any other version is either it or its end.
        self.redeem(Ticket::Patched(old.uid));
        let pending = new.filter(|new| new.uid == old.uid).and_then(|new| new.pending.as_ref());
        if pending.is_none_or(|pending| !pending.node.is_empty()) {
            self.redeem(Ticket::Bound(old.uid));
        }
    }

    pub fn expire(&mut self, now: Instant) {
        while let Some((_, ticket)) = self.expiries.first_key_value().filter(|((until, _), _)| *until <= now)
        {
            self.redeem(*ticket);
        }
    }
}

/// Keeps no count of zero.
pub fn add<K: Eq + Hash>(counts: &mut HashMap<K, i64>, key: K, change: i64) {
    let count = counts.remove(&key).unwrap_or(0) + change;
    if count != 0 {
        counts.insert(key, count);
    }
}
