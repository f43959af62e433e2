//! Which addresses are taken, and how many that leaves in each subnet. The counts follow each change, so that
//! no admission walks the pods.

use std::{
    collections::{BTreeMap, HashMap, btree_map::Entry},
    net::IpAddr,
    sync::Arc,
};

use ipnet::IpNet;

use super::pool_name;
use crate::{
    api::{object_id::ObjectId, subnet::Subnet},
    controllers::subnets::{
        addresses::{
            Ranges, Span, address, cidr, contains, count, host_mask, hosts, number, span, whole_blocks,
            without,
        },
        cni::Backend,
        records::{Allocated, Pool, Record, Reserved},
    },
};

/// The largest count that every JSON reader gets right.
pub const MOST: u64 = 1 << 53;

#[derive(Default)]
pub struct Supply {
    pub subnets: HashMap<String, Measured>,
    /// For each scope, how many records have each address. A pod and its IPAM both have the pod's.
    taken: HashMap<Box<str>, BTreeMap<u128, u32>>,
    /// The node of each block, by the block's first address.
    blocks: BTreeMap<u128, Arc<Allocated>>,
    holders: HashMap<Box<str>, Arc<Allocated>>,
    reserved: HashMap<ObjectId, Arc<Reserved>>,
}

pub struct Measured {
    pub object: Arc<Subnet>,
    pub pool: Option<Arc<Pool>>,
    pub zone: String,
    pub cidrs: Vec<IpNet>,
    scope: Box<str>,
    /// What ordinary pods can get, and what the pool has but a reservation keeps from them.
    open: Share,
    withheld: Share,
}

struct Share {
    ranges: Ranges,
    taken: u64,
}

/// The blocks of a pool.
#[derive(Default)]
pub struct BlockUse<'a> {
    pub unassigned: u64,
    /// At most so many addresses of the unassigned blocks are reserved.
    pub reserved: u64,
    /// For each node, how many blocks it has and how many addresses are free in them.
    pub nodes: HashMap<&'a str, (u64, u64)>,
}

impl Supply {
    /// Adds before it takes away, so that an address that stays moves no count.
    pub fn change(&mut self, id: &ObjectId, old: Option<&Record>, new: Option<&Record>) {
        for (record, is_added) in [(new, true), (old, false)] {
            let (scope, addresses) = record.map_or(("", &[][..]), addresses);
            addresses.iter().for_each(|address| self.count(scope, number(*address), is_added));
        }
        match old {
            Some(Record::Reserved(_)) => drop(self.reserved.remove(id)),
            Some(Record::Allocated(old)) => {
                // A block or a name may have passed to another record already.
                for first in old.blocks.iter().copied().map(number) {
                    if self.blocks.get(&first).is_some_and(|known| Arc::ptr_eq(known, old)) {
                        self.blocks.remove(&first);
                    }
                }
                if let Some(holder) = &old.holder
                    && self.holders.get(holder).is_some_and(|known| Arc::ptr_eq(known, old))
                {
                    self.holders.remove(holder);
                }
            }
            _ => {}
        }
        match new {
            Some(Record::Reserved(new)) => drop(self.reserved.insert(id.clone(), new.clone())),
            Some(Record::Allocated(new)) => {
                self.blocks.extend(new.blocks.iter().map(|first| (number(*first), new.clone())));
                self.holders.extend(new.holder.clone().map(|holder| (holder, new.clone())));
            }
            _ => {}
        }
    }

    fn count(&mut self, scope: &str, address: u128, is_added: bool) {
        match (self.taken.entry(scope.into()).or_default().entry(address), is_added) {
            (Entry::Vacant(first), true) => drop(first.insert(1)),
            (Entry::Occupied(last), false) if *last.get() == 1 => drop(last.remove()),
            (Entry::Occupied(mut records), _) => {
                *records.get_mut() = records.get().saturating_add_signed(if is_added { 1 } else { -1 });
                return;
            }
            (Entry::Vacant(_), false) => return,
        }
        if self.taken.get(scope).is_some_and(BTreeMap::is_empty) {
            self.taken.remove(scope);
        }
        let subnets = self.subnets.values_mut().filter(|subnet| *subnet.scope == *scope);
        for share in subnets.flat_map(|subnet| [&mut subnet.open, &mut subnet.withheld]) {
            if share.ranges.contains(&address) {
                share.taken = share.taken.saturating_add_signed(if is_added { 1 } else { -1 });
            }
        }
    }

    pub fn measure(&mut self, name: &str, object: Arc<Subnet>, pool: Option<Arc<Pool>>, backend: &Backend) {
        let stated = || {
            [&object.spec.cidr, &object.spec.ipv6_cidr].into_iter().filter_map(|text| cidr(text)).collect()
        };
        let cidrs: Vec<IpNet> = pool.as_ref().map_or_else(stated, |pool| pool.cidrs.clone());
        let all = pool
            .as_ref()
            .map_or_else(|| cidrs.first().map(hosts).unwrap_or_default(), |pool| pool.ranges.clone());
        let scope = backend.scope(pool_name(&object));
        let reserved = self.reserved.values().filter(|reserved| *reserved.pool == *scope);
        let open = without(all.clone(), reserved.flat_map(|reserved| reserved.ranges.iter().cloned()));
        let withheld = without(all, open.iter().cloned());

        let before = self.subnets.get(name).filter(|before| *before.scope == *scope);
        let share = |ranges: Ranges, before: Option<&Share>| {
            let known = before.filter(|before| before.ranges == ranges).map(|before| before.taken);
            Share { taken: known.unwrap_or_else(|| self.taken_in(scope, ranges.iter().cloned())), ranges }
        };
        let measured = Measured {
            open: share(open, before.map(|before| &before.open)),
            withheld: share(withheld, before.map(|before| &before.withheld)),
            zone: (backend.zone_label)(&object.spec.availability_zone),
            scope: scope.into(),
            cidrs,
            pool,
            object: object.clone(),
        };
        self.subnets.insert(name.into(), measured);
    }

    pub fn taken_in(&self, scope: &str, spans: impl Iterator<Item = Span>) -> u64 {
        self.taken.get(scope).map_or(0, |taken| spans.map(|span| taken.range(span).count() as u64).sum())
    }

    /// Whether the IPAM has an address of this subnet under a pod's `namespace/name`.
    pub fn keeps(&self, subnet: &Measured, pod: &str) -> bool {
        let is_within = |held: &Arc<Allocated>| match &*subnet.scope {
            "" => held.addresses.iter().any(|address| contains(&subnet.cidrs, *address)),
            scope => *held.pool == *scope,
        };
        subnet.pool.as_ref().is_some_and(|pool| pool.holders.contains(pod))
            || self.holders.get(pod).is_some_and(is_within)
    }

    /// Whether a name, a CIDR or an address in a pod's annotation means this subnet.
    pub fn stands_for(&self, subnet: &Measured, named: &str) -> bool {
        let first = || named.trim().parse().ok().or(cidr(named).map(|range| range.network()));
        let is_part =
            |(id, part): (&ObjectId, &Arc<Reserved>)| id.name() == named && part.pool == subnet.scope;
        pool_name(&subnet.object) == named
            || first().is_some_and(|address| contains(&subnet.cidrs, address))
            || (!subnet.scope.is_empty() && self.reserved.iter().any(is_part))
    }

    /// Each node's share takes a walk over the addresses, which is spared if `enough` blocks are unassigned.
    pub fn block_use(&self, subnet: &Measured, enough: u64) -> BlockUse<'_> {
        let Some(blocks) = subnet.pool.as_ref().and_then(|pool| pool.blocks) else {
            return BlockUse::default();
        };
        let is_measured = |first: u128| {
            subnet.cidrs.first().map(|range| range.addr().is_ipv4()) == Some(address(first).is_ipv4())
        };
        let (open, host_mask) = (&subnet.open.ranges, host_mask(blocks.host_bits));
        let whole: Ranges = open.iter().map(|span| whole_blocks(span, blocks.host_bits)).collect();
        let assigned = || {
            let all = subnet.cidrs.iter().flat_map(|range| self.blocks.range(span(range)));
            all.filter(|(first, _)| is_measured(**first) && whole.contains(first))
        };
        let total = count(&whole).checked_shr(blocks.host_bits.into()).unwrap_or(1);
        let mut used = BlockUse {
            unassigned: total.saturating_sub(assigned().count() as u64),
            reserved: count(&whole) - count(open),
            ..BlockUse::default()
        };
        for (first, owner) in assigned().filter(|_| used.unassigned < enough) {
            let last = first | host_mask;
            let within = |span: &Span| *span.start().max(first)..=last.min(*span.end());
            let open: Ranges = open.overlapping(*first..=last).map(within).collect();
            used.reserved =
                used.reserved.saturating_sub(count(&Ranges::from_iter([*first..=last])) - count(&open));
            let free =
                count(&open).saturating_sub(blocks.lost + self.taken_in(&subnet.scope, open.iter().cloned()));
            let node = used.nodes.entry(&owner.node).or_default();
            *node = (node.0 + 1, node.1.saturating_add(free));
        }
        used
    }
}

impl Measured {
    /// The lower of mainstay's own count and the pool's. `cap` is the most that a capped pool gives out.
    pub fn free(&self, cap: u64) -> u64 {
        let size = count(&self.open.ranges);
        let Some(pool) = &self.pool else { return size.saturating_sub(self.open.taken) };
        let lost = pool.blocks.map_or(0, |blocks| {
            size.checked_shr(blocks.host_bits.into()).unwrap_or(1).saturating_mul(blocks.lost)
        });
        let used = (self.open.taken + self.withheld.taken).max(pool.reported_used.unwrap_or(0));
        let reported = pool.reported_free.filter(|free| *free < MOST).map(|free| {
            let unreported = pool.reported_used.map_or(0, |reported| used - reported);
            free.saturating_sub(unreported).saturating_sub(count(&self.withheld.ranges) - self.withheld.taken)
        });
        let own = size.saturating_sub(lost).saturating_sub(self.open.taken);
        [reported, pool.is_capped.then(|| cap.saturating_sub(used))].into_iter().flatten().fold(own, u64::min)
    }
}

/// The addresses that a record uses up, with their scope.
fn addresses(record: &Record) -> (&str, &[IpAddr]) {
    match record {
        Record::Pod(pod) => (&pod.scope, &pod.addresses),
        Record::Node(node) => ("", &node.addresses),
        Record::Pool(pool) => ("", &pool.allocated),
        Record::Allocated(allocated) => (&allocated.pool, &allocated.addresses),
        _ => ("", &[]),
    }
}
