//! Everything known about subnets and their pods. The reconcilers and the admission rules read this one index.

mod members;
mod supply;

use std::{
    collections::{BTreeMap, BTreeSet, HashMap, HashSet},
    sync::Arc,
};

use internment::ArcIntern;
use ipnet::IpNet;
use members::Members;
pub use supply::BlockUse;
use supply::{MOST, Measured, Supply};

use super::{
    ZONE_LABEL, claims,
    claims::{Claims, SubnetNames},
    cni::{Backend, Capacity, Usable, WatchedKind, cce::Driver},
    kinds::{NODE, POD, SPREAD, SUBNET},
    records::{BlockRules, Node, Pod, Pool, Record, Spread},
    validation,
};
use crate::api::{
    object_id::ObjectId,
    subnet::{Subnet, SubnetStatus},
};

pub struct Index {
    pub backend: &'static Backend,
    /// Offline, a Subnet's stored status stands in for the pods and pools that were not given.
    pub is_offline: bool,
    /// False until every kind has been listed.
    pub synced: bool,
    pub claims: Claims,
    pub supply: Supply,
    pub members: Members,
    pool_cap: u64,
    driver: Driver,
    block_rules: Option<BlockRules>,
    records: BTreeMap<ObjectId, Record>,
    /// By zone and name.
    nodes: HashMap<String, BTreeMap<String, Arc<Node>>>,
    /// The pods that have mainstay's scheduling gate.
    gated: BTreeSet<ObjectId>,
    /// What is wrong with each PodSubnetTopologySpread that is invalid.
    invalid: HashMap<ObjectId, String>,
    /// The namespaces that hold one, or did.
    with_spreads: HashSet<String>,
}

pub fn pool_name(subnet: &Subnet) -> &str {
    if subnet.spec.pool.is_empty() {
        subnet.metadata.name.as_deref().unwrap_or_default()
    } else {
        &subnet.spec.pool
    }
}

impl Index {
    /// `pool_cap` is the most that a capped pool gives out.
    pub fn new(backend: &'static Backend, pool_cap: u64) -> Self {
        Self {
            backend,
            is_offline: false,
            synced: false,
            claims: Claims::default(),
            supply: Supply::default(),
            members: Members::default(),
            pool_cap,
            driver: Driver::default(),
            block_rules: None,
            records: BTreeMap::new(),
            nodes: HashMap::new(),
            gated: BTreeSet::new(),
            invalid: HashMap::new(),
            with_spreads: HashSet::new(),
        }
    }

    /// Stores or removes a record, and returns the one it replaces.
    pub fn set(&mut self, id: &ObjectId, new: Option<Record>) -> Option<Record> {
        let old = match new.clone() {
            Some(record) => self.records.insert(id.clone(), record),
            None => self.records.remove(id),
        };
        self.supply.change(id, old.as_ref(), new.as_ref());
        match new.as_ref().or(old.as_ref()) {
            Some(Record::Pod(_)) => {
                self.track_pod(id, old.as_ref().and_then(as_pod), new.as_ref().and_then(as_pod))
            }
            Some(Record::Node(_)) => self.track_node(id.name(), old.as_ref(), new.as_ref()),
            Some(Record::Spread(_)) => self.track_spread(id),
            Some(Record::Subnet(_)) => self.measure(id.name()),
            Some(Record::Pool(_)) => self.measure_each(self.subnets_of_pool(id.name()).cloned().collect()),
            Some(Record::Reserved(_)) => self.measure_each(self.supply.subnets.keys().cloned().collect()),
            Some(Record::BlockRules(rules)) => self.block_rules = new.is_some().then_some(*rules),
            _ => {}
        }
        old
    }

    /// Which fields a PodSubnetTopologySpread may have depends on it.
    pub fn set_driver(&mut self, driver: Driver) {
        self.driver = driver;
        self.validate(self.all(&SPREAD).map(|(id, _)| id.clone()).collect());
    }

    pub fn driver(&self) -> Driver {
        self.driver
    }

    /// Makes these the only records of their kind.
    pub fn replace(&mut self, source: &WatchedKind, records: Vec<(ObjectId, Option<Record>)>) {
        let listed: HashSet<&ObjectId> = records.iter().map(|(id, _)| id).collect();
        let gone: Vec<ObjectId> =
            self.all(source).map(|(id, _)| id).filter(|id| !listed.contains(id)).cloned().collect();
        for (id, record) in gone.into_iter().map(|id| (id, None)).chain(records) {
            // Keeping the old record frees the new list in one piece, which the allocator can give back.
            if self.records.get(&id) != record.as_ref() {
                self.set(&id, record);
            }
        }
    }

    fn track_pod(&mut self, id: &ObjectId, old: Option<&Pod>, new: Option<&Pod>) {
        for (pod, change) in [(old, -1), (new, 1)] {
            pod.iter().for_each(|pod| self.claims.count(&claims::of_pod(id, pod, self.backend), change));
        }
        self.claims.observe(old, new);
        self.members.change_pod(id, old, new);
        if new.and_then(|pod| pod.pending.as_ref()).is_some_and(|pending| pending.needs.is_gated) {
            self.gated.insert(id.clone());
        } else {
            self.gated.remove(id);
        }
    }

    fn track_spread(&mut self, id: &ObjectId) {
        let spread = self.spread(id.namespace(), id.name()).cloned();
        let subnets =
            |spread: &Spread| SubnetNames::new(spread.object.spec.subnets.keys().cloned().collect());
        self.claims.set_subnets(id, spread.as_deref().map(subnets));
        let pods = within(&self.records, &POD, id.namespace()).filter_map(|(_, record)| as_pod(record));
        let selector = spread.as_ref().and_then(|spread| spread.selector.as_ref());
        self.members.change_selector(id, selector, pods.map(|pod| &*pod.labels));
        self.with_spreads.insert(id.namespace().into());
        self.validate(vec![id.clone()])
    }

    fn track_node(&mut self, name: &str, old: Option<&Record>, new: Option<&Record>) {
        self.claims.set_zone(name, if let Some(Record::Node(node)) = new { Some(zone(node)) } else { None });
        if let Some(Record::Node(node)) = old {
            self.nodes.entry(zone(node).into()).or_default().remove(name);
        }
        if let Some(Record::Node(node)) = new {
            self.nodes.entry(zone(node).into()).or_default().insert(name.into(), node.clone());
        }
    }

    fn validate(&mut self, spreads: Vec<ObjectId>) {
        for id in spreads {
            let spread = self.spread(id.namespace(), id.name());
            let errors = spread.map(|spread| validation::spread(id.name(), &spread.object.spec, self).errors);
            match errors.filter(|errors| !errors.is_empty()) {
                Some(errors) => self.invalid.insert(id, errors.to_string()),
                None => self.invalid.remove(&id),
            };
        }
    }

    fn measure_each(&mut self, subnets: Vec<String>) {
        subnets.iter().for_each(|name| self.measure(name));
    }

    fn measure(&mut self, name: &str) {
        let judged_by =
            |index: &Self| (index.subnet(name).map(|subnet| subnet.spec.clone()), index.cidrs(name).to_vec());
        let before = judged_by(self);
        if let Some(Record::Subnet(object)) = self.get(&SUBNET, "", name).cloned() {
            let source = self.backend.pools().and_then(|pools| pools.sources.first());
            let pool = match source.and_then(|source| self.get(source, "", pool_name(&object))) {
                Some(Record::Pool(pool)) => Some(pool.clone()),
                _ => None,
            };
            self.supply.measure(name, object, pool, self.backend);
        } else {
            self.supply.subnets.remove(name);
        }
        if judged_by(self) != before {
            self.validate(self.spreads_naming(name).collect());
        }
    }

    pub fn get(&self, source: &WatchedKind, namespace: &str, name: &str) -> Option<&Record> {
        self.records.get(&source.id(namespace, name))
    }

    pub fn record(&self, id: &ObjectId) -> Option<&Record> {
        self.records.get(id)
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
        within(&self.records, source, namespace)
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

    pub fn has_had_spreads(&self, namespace: &str) -> bool {
        self.with_spreads.contains(namespace)
    }

    pub fn invalidity(&self, spread: &ObjectId) -> Option<&str> {
        self.invalid.get(spread).map(String::as_str)
    }

    pub fn pod(&self, namespace: &str, name: &str) -> Option<&ArcIntern<Pod>> {
        if let Record::Pod(pod) = self.get(&POD, namespace, name)? { Some(pod) } else { None }
    }

    pub fn gated_in<'a>(&'a self, namespace: &'a str) -> impl Iterator<Item = &'a ObjectId> {
        self.gated.range(POD.id(namespace, "")..).take_while(move |id| id.namespace() == namespace)
    }

    pub fn namespaces_with_gated_pods(&self) -> impl Iterator<Item = &str> {
        // The smallest name that sorts after a namespace.
        let next =
            |last: &&ObjectId| self.gated.range(POD.id(&format!("{}\0", last.namespace()), "")..).next();
        std::iter::successors(self.gated.first(), next).map(ObjectId::namespace)
    }

    /// `None` for an unknown node, and an empty zone for one with no label.
    pub fn zone_of(&self, node: &str) -> Option<&str> {
        if let Record::Node(node) = self.get(&NODE, "", node)? { Some(zone(node)) } else { None }
    }

    pub fn nodes_in(&self, zone: &str) -> impl Iterator<Item = (&str, &Node)> + Clone + use<'_> {
        self.nodes.get(zone).into_iter().flatten().map(|(name, node)| (name.as_str(), &**node))
    }

    pub fn subnet(&self, name: &str) -> Option<&Arc<Subnet>> {
        self.supply.subnets.get(name).map(|measured| &measured.object)
    }

    pub fn subnets_of_pool<'a>(&'a self, pool: &'a str) -> impl Iterator<Item = &'a String> {
        self.supply
            .subnets
            .iter()
            .filter(move |(_, measured)| pool_name(&measured.object) == pool)
            .map(|(name, _)| name)
    }

    pub fn pool(&self, subnet: &str) -> Option<&Pool> {
        self.supply.subnets.get(subnet)?.pool.as_deref()
    }

    pub fn cidrs(&self, name: &str) -> &[IpNet] {
        self.supply.subnets.get(name).map_or(&[], |measured| &measured.cidrs)
    }

    pub fn block_rules(&self) -> Option<BlockRules> {
        self.block_rules.or(self.backend.pools().map(|pools| pools.block_rules))
    }

    pub fn block_use(&self, subnet: &str, enough: u64) -> BlockUse<'_> {
        self.supply
            .subnets
            .get(subnet)
            .map(|measured| self.supply.block_use(measured, enough))
            .unwrap_or_default()
    }

    /// Whether a name, a CIDR or an address in a pod's annotation means this subnet.
    pub fn stands_for(&self, subnet: &str, named: &str) -> bool {
        self.supply.subnets.get(subnet).is_some_and(|measured| self.supply.stands_for(measured, named))
    }

    /// The zones of the Subnets that stand for a pool.
    pub fn zones_of_pool(&self, named: &str) -> Vec<&str> {
        let subnets = self.supply.subnets.values().filter(|measured| self.supply.stands_for(measured, named));
        subnets.map(|measured| measured.zone.as_str()).filter(|zone| !zone.is_empty()).collect()
    }

    /// The subnet, enabled or not, if the IPAM has one of its addresses under a pod's `namespace/name`.
    pub fn kept_in(&self, subnet: &str, pod: &str) -> Option<Usable<'_>> {
        let (name, measured) = self.supply.subnets.get_key_value(subnet)?;
        self.supply.keeps(measured, pod).then(|| offer(name, measured, 0))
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
        let counted = |reserved: i64| {
            measured
                .free(self.pool_cap)
                .saturating_sub(spec.reserved.unwrap_or(reserved).max(0).unsigned_abs())
        };
        let (free, fault) = match (&self.backend.capacity, stored) {
            (_, Some(stored)) if self.is_offline => stored,
            (Capacity::Cloud, _) => stored.unwrap_or((0, Some("NotDescribed"))),
            (Capacity::Pools(_), _) => match &measured.pool {
                Some(pool) => (counted(0), pool.disabled.then_some("PoolDisabled")),
                None => (0, Some("PoolNotFound")),
            },
            // One address is the gateway's.
            (Capacity::StatedCidr, _) => (counted(1), measured.cidrs.is_empty().then_some("InvalidCIDR")),
        };
        let no_zone = measured.zone.is_empty().then_some("NoZone");
        (free.min(MOST), spec.disabled.then_some("Disabled").or(fault).or(no_zone))
    }

    pub fn subnet_status(&self, name: &str) -> Option<SubnetStatus> {
        let measured = self.supply.subnets.get(name)?;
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

    /// The subnet if it is enabled, else why not. Pods that are on their way are not counted.
    pub fn usable(&self, name: &str) -> Result<Usable<'_>, &str> {
        let (name, measured) = self.supply.subnets.get_key_value(name).ok_or("NotFound")?;
        let (free, fault) = self.capacity(measured);
        fault.map_or(Ok(offer(name, measured, free as i64)), Err)
    }
}

fn within<'a>(
    records: &'a BTreeMap<ObjectId, Record>,
    source: &WatchedKind,
    namespace: &'a str,
) -> impl Iterator<Item = (&'a ObjectId, &'a Record)> + use<'a> {
    let kind = source.kind;
    records
        .range(source.id(namespace, "")..)
        .take_while(move |(id, _)| id.namespace() == namespace && id.is(kind))
}

fn offer<'a>(name: &'a str, measured: &'a Measured, free: i64) -> Usable<'a> {
    Usable { name, zone: &measured.zone, pool: pool_name(&measured.object), cidrs: &measured.cidrs, free }
}

fn zone(node: &Node) -> &str {
    node.labels.get(ZONE_LABEL).unwrap_or_default()
}

fn as_pod(record: &Record) -> Option<&Pod> {
    if let Record::Pod(pod) = record { Some(pod) } else { None }
}

#[cfg(test)]
mod tests;
