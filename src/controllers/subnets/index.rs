//! Everything known about subnets and their pods. The reconcilers and the admission rules read this
//! one index; its counts follow each change, so that no admission walks the pods.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    net::IpAddr,
    sync::Arc,
};

use ipnet::IpNet;

use super::{
    ZONE_LABEL, cni,
    cni::{Backend, Capacity, Usable, WatchedKind},
    kinds::{NODE, SPREAD, SUBNET},
    records::{Pool, Record, Spread},
    reservations::{Reservation, Reservations},
};
use crate::api::{
    object_id::ObjectId,
    subnet::{Subnet, SubnetStatus},
};

/// The largest count that every JSON reader gets right.
const MOST: u64 = 1 << 53;

pub struct Index {
    pub backend: &'static Backend,
    /// Offline, a Subnet's stored status stands in for the pods and pools that were not given.
    pub is_offline: bool,
    /// False until every kind has been listed.
    pub synced: bool,
    pub reservations: Reservations,
    records: BTreeMap<ObjectId, Record>,
    subnets: HashMap<String, Measured>,
}

struct Measured {
    object: Arc<Subnet>,
    pool: Option<Arc<Pool>>,
    zone: String,
    cidrs: Vec<IpNet>,
    used: u64,
}

pub fn pool_name(subnet: &Subnet) -> &str {
    if subnet.spec.pool.is_empty() {
        subnet.metadata.name.as_deref().unwrap_or_default()
    } else {
        &subnet.spec.pool
    }
}

impl Index {
    pub fn new(backend: &'static Backend) -> Self {
        Self {
            backend,
            is_offline: false,
            synced: false,
            reservations: Reservations::default(),
            records: BTreeMap::new(),
            subnets: HashMap::new(),
        }
    }

    /// Stores or removes a record, and returns the one it replaces.
    pub fn set(&mut self, id: &ObjectId, record: Option<Record>) -> Option<Record> {
        let old = match record.clone() {
            Some(record) => self.records.insert(id.clone(), record),
            None => self.records.remove(id),
        };
        for (record, change) in [(&old, -1), (&record, 1)] {
            record.iter().for_each(|record| self.count(id, record, change));
        }
        match record.as_ref().or(old.as_ref()) {
            Some(Record::Subnet(_)) => self.measure(id.name()),
            Some(Record::Pool(_)) => {
                let users =
                    self.subnets.iter().filter(|(_, measured)| pool_name(&measured.object) == id.name());
                users
                    .map(|(name, _)| name.clone())
                    .collect::<Vec<_>>()
                    .iter()
                    .for_each(|name| self.measure(name));
            }
            _ => {}
        }
        old
    }

    /// Makes these the only records of their kind.
    pub fn replace(&mut self, source: &WatchedKind, records: Vec<(ObjectId, Option<Record>)>) {
        let listed: HashSet<&ObjectId> = records.iter().map(|(id, _)| id).collect();
        let gone: Vec<ObjectId> =
            self.all(source).map(|(id, _)| id).filter(|id| !listed.contains(id)).cloned().collect();
        for (id, record) in gone.into_iter().map(|id| (id, None)).chain(records) {
            self.set(&id, record);
        }
    }

    fn count(&mut self, id: &ObjectId, record: &Record, change: i64) {
        for (address, count) in addresses(record, self.backend) {
            for measured in self.subnets.values_mut().filter(|measured| contains(&measured.cidrs, address)) {
                measured.used = measured.used.saturating_add_signed(change * i64::from(count));
            }
        }
        let Record::Pod(pod) = record else { return };
        let Some(placed) = &pod.placed else { return };
        placed.ticket.iter().filter(|_| change > 0).for_each(|ticket| self.reservations.redeem(ticket));
        if let Some((owner, pool)) = &placed.pinned {
            let [namespace, spread, owner, pool] =
                [id.namespace(), &placed.spread, owner, pool].map(String::from);
            self.reservations.count(&Reservation { namespace, spread, owner, pool }, change);
        }
    }

    fn measure(&mut self, name: &str) {
        let before = self.subnets.remove(name);
        let Some(Record::Subnet(object)) = self.get(&SUBNET, "", name).cloned() else { return };
        let pool = self.backend.pools().and_then(|pools| {
            match self.get(pools.sources.first()?, "", pool_name(&object))? {
                Record::Pool(pool) => Some(pool.clone()),
                _ => None,
            }
        });
        let stated = || {
            [&object.spec.cidr, &object.spec.ipv6_cidr]
                .into_iter()
                .filter_map(|text| cni::cidr(text))
                .collect()
        };
        let cidrs: Vec<IpNet> = pool.as_ref().map_or_else(stated, |pool| pool.cidrs.clone());
        let used = before.filter(|before| before.cidrs == cidrs).map_or_else(
            || {
                let all = self.records.values().flat_map(|record| addresses(record, self.backend));
                all.filter(|(address, _)| contains(&cidrs, *address)).map(|(_, count)| u64::from(count)).sum()
            },
            |before| before.used,
        );
        let zone = (self.backend.zone_label)(&object.spec.availability_zone);
        self.subnets.insert(name.into(), Measured { object, pool, zone, cidrs, used });
    }

    pub fn get(&self, source: &WatchedKind, namespace: &str, name: &str) -> Option<&Record> {
        self.records.get(&source.id(namespace, name))
    }

    pub fn all(&self, source: &WatchedKind) -> impl Iterator<Item = (&ObjectId, &Record)> + use<'_> {
        let kind = source.kind;
        self.records.range(source.id("", "")..).take_while(move |(id, _)| id.is(kind))
    }

    pub fn within<'a>(
        &'a self,
        source: &WatchedKind,
        namespace: &'a str,
    ) -> impl Iterator<Item = (&'a ObjectId, &'a Record)> + use<'a> {
        let kind = source.kind;
        self.records
            .range(source.id(namespace, "")..)
            .take_while(move |(id, _)| id.namespace() == namespace && id.is(kind))
    }

    /// In the order of their names.
    pub fn spreads<'a>(
        &'a self,
        namespace: &'a str,
    ) -> impl Iterator<Item = (&'a ObjectId, &'a Arc<Spread>)> {
        self.within(&SPREAD, namespace).filter_map(|(id, record)| {
            if let Record::Spread(spread) = record { Some((id, spread)) } else { None }
        })
    }

    /// The PodSubnetTopologySpreads that name a subnet.
    pub fn spreads_naming<'a>(&'a self, subnet: &'a str) -> impl Iterator<Item = ObjectId> + 'a {
        self.all(&SPREAD).filter_map(move |(id, record)| match record {
            Record::Spread(spread) if spread.object.spec.subnets.contains_key(subnet) => Some(id.clone()),
            _ => None,
        })
    }

    pub fn spread(&self, namespace: &str, name: &str) -> Option<&Arc<Spread>> {
        if let Record::Spread(spread) = self.get(&SPREAD, namespace, name)? { Some(spread) } else { None }
    }

    /// `None` for an unknown node, and an empty zone for one with no label.
    pub fn zone_of(&self, node: &str) -> Option<&str> {
        if let Record::Node(node) = self.get(&NODE, "", node)? {
            Some(node.labels.get(ZONE_LABEL).unwrap_or_default())
        } else {
            None
        }
    }

    pub fn subnet(&self, name: &str) -> Option<&Arc<Subnet>> {
        self.subnets.get(name).map(|measured| &measured.object)
    }

    pub fn cidrs(&self, name: &str) -> &[IpNet] {
        self.subnets.get(name).map_or(&[], |measured| &measured.cidrs)
    }

    /// The zones of the Subnets that stand for a pool, which is given by name, CIDR or an address in it.
    pub fn zones_of_pool(&self, pool: &str) -> Vec<&str> {
        let address = pool.trim().parse().ok().or(cni::cidr(pool).map(|range| range.network()));
        let stands_for = |measured: &&Measured| {
            pool_name(&measured.object) == pool
                || address.is_some_and(|address| contains(&measured.cidrs, address))
        };
        self.subnets
            .values()
            .filter(stands_for)
            .map(|measured| measured.zone.as_str())
            .filter(|zone| !zone.is_empty())
            .collect()
    }

    /// Free addresses, and why the subnet is not enabled if it is not.
    fn capacity<'a>(&self, measured: &'a Measured) -> (u64, Option<&'a str>) {
        let Subnet { spec, status, .. } = &*measured.object;
        let stored = status.as_ref().map(|status| {
            // Whether it is `Disabled` is for the spec to say, however old the status.
            let reason = if status.reason.is_empty() { "NotEnabled" } else { &status.reason };
            let fault = (!status.enable && status.reason != "Disabled").then_some(reason);
            (status.available_ip_num.max(0).unsigned_abs(), fault)
        });
        let (free, fault) = match (&self.backend.capacity, stored) {
            (_, Some(stored)) if self.is_offline => stored,
            (Capacity::Cloud, _) => stored.unwrap_or((0, Some("NotDescribed"))),
            (Capacity::Pools(_), _) => match &measured.pool {
                Some(pool) => {
                    (pool.free.saturating_sub(measured.used), pool.disabled.then_some("PoolDisabled"))
                }
                None => (0, Some("PoolNotFound")),
            },
            (Capacity::StatedCidr, _) => match measured.cidrs.first() {
                Some(range) => {
                    // An IPv4 network's first and last addresses are not for hosts.
                    let reserved = if range.addr().is_ipv4() && range.prefix_len() < 31 { 2 } else { 0 };
                    (cni::size(range).saturating_sub(reserved + measured.used), None)
                }
                None => (0, Some("InvalidCIDR")),
            },
        };
        let no_zone = measured.zone.is_empty().then_some("NoZone");
        (free.min(MOST), spec.disabled.then_some("Disabled").or(fault).or(no_zone))
    }

    pub fn subnet_status(&self, name: &str) -> Option<SubnetStatus> {
        let measured = self.subnets.get(name)?;
        let (free, fault) = self.capacity(measured);
        Some(SubnetStatus {
            enable: fault.is_none(),
            reason: fault.unwrap_or_default().into(),
            message: measured.object.status.as_ref().map(|status| status.message.clone()).unwrap_or_default(),
            cidr: measured.cidrs.iter().map(ToString::to_string).collect::<Vec<_>>().join(","),
            available_ip_num: free as i64,
            has_no_more_ip: free == 0,
        })
    }

    /// The subnet if it is enabled, else why not.
    pub fn usable(&self, name: &str) -> Result<Usable<'_>, &str> {
        let measured = self.subnets.get(name).ok_or("NotFound")?;
        let ((free, fault), pool) = (self.capacity(measured), pool_name(&measured.object));
        let free = free.saturating_sub(self.reservations.promised(pool));
        fault.map_or(Ok(Usable { zone: &measured.zone, pool, cidrs: &measured.cidrs, free }), Err)
    }
}

pub fn contains(cidrs: &[IpNet], address: IpAddr) -> bool {
    cidrs.iter().any(|range| range.contains(&address))
}

/// The addresses that a record uses up, each with a count.
fn addresses<'a>(record: &'a Record, backend: &Backend) -> impl Iterator<Item = (IpAddr, u32)> + use<'a> {
    let (pods, block) = match record {
        Record::Pod(pod) if backend.counts_pods() => (&pod.addresses[..], None),
        Record::Block(address, count) => (&[][..], Some((*address, *count))),
        _ => (&[][..], None),
    };
    pods.iter().map(|address| (*address, 1)).chain(block)
}

#[cfg(test)]
mod tests;
