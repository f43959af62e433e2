//! Which objects a change makes out of date, and how soon they are reconciled.

use std::{
    collections::BTreeSet,
    time::{Duration, Instant},
};

use super::{
    cni::cce,
    index::Index,
    kinds::{SPREAD, SUBNET, TABLE},
    reconcile::gate,
    records::Record,
};
use crate::api::{object_id::ObjectId, subnet::Subnet};

/// Counts are refreshed at most once a second, and at most fifty objects a second.
const BATCH_PAUSE: Duration = Duration::from_secs(1);
const BATCH_PAUSE_EACH: Duration = Duration::from_millis(20);

#[derive(Default)]
pub struct Triggers {
    pub urgent: BTreeSet<ObjectId>,
    /// Only counts have moved. These wait for a batch, so that pod churn does not become a stream of writes.
    lazy: BTreeSet<ObjectId>,
    /// The use of some subnet has moved, so the next batch has every Subnet.
    recount: bool,
    /// The next batch has the spreads of these namespaces, and those over these pools. They are looked up only
    /// then, since each pod may add one.
    namespaces: BTreeSet<String>,
    pools: BTreeSet<String>,
    no_batch_before: Option<Instant>,
}

impl Triggers {
    /// Takes the keys that are to be reconciled now.
    pub fn take_due(&mut self, index: &Index, now: Instant) -> BTreeSet<ObjectId> {
        let mut due = std::mem::take(&mut self.urgent);
        if self.has_batch() && self.no_batch_before.is_none_or(|time| time <= now) {
            for namespace in std::mem::take(&mut self.namespaces) {
                self.lazy.extend(index.spreads(&namespace).map(|(id, _)| id.clone()));
            }
            for pool in std::mem::take(&mut self.pools) {
                self.lazy
                    .extend(index.subnets_of_pool(&pool).flat_map(|subnet| index.spreads_naming(subnet)));
            }
            self.no_batch_before = Some(now + BATCH_PAUSE.max(BATCH_PAUSE_EACH * self.lazy.len() as u32));
            due.append(&mut self.lazy);
            if std::mem::take(&mut self.recount) {
                due.extend(index.all(&SUBNET).map(|(id, _)| id.clone()));
            }
        }
        due
    }

    /// When what `take_due` has held back is due.
    pub fn next_batch(&self) -> Option<Instant> {
        self.no_batch_before.filter(|_| self.has_batch())
    }

    fn has_batch(&self) -> bool {
        self.recount || !self.lazy.is_empty() || !self.namespaces.is_empty()
    }

    pub fn add_recount(&mut self) {
        self.recount = true;
    }

    pub fn add_everything(&mut self, index: &Index) {
        for (id, record) in [SUBNET, SPREAD, TABLE].iter().flat_map(|source| index.all(source)) {
            self.urgent.insert(id.clone());
            self.add_missing_subnets(index, record);
        }
        self.add_gated_pods(index);
    }

    pub fn add_change(&mut self, index: &Index, id: &ObjectId, old: Option<&Record>, new: Option<&Record>) {
        let namespace = id.namespace();
        if old == new && !matches!(new, Some(Record::Subnet(_) | Record::Spread(_))) {
            return;
        }
        self.add_gated_pods(index);
        match (old, new) {
            (Some(Record::Subnet(old)), Some(Record::Subnet(new))) => {
                let state = |subnet: &Subnet| {
                    subnet.status.as_ref().map(|status| (status.enable, status.has_no_more_ip))
                };
                if old.spec == new.spec && state(old) == state(new) {
                    return self.lazy.extend(index.spreads_naming(id.name()).chain([id.clone()]));
                }
            }
            // A write of status comes back as a change; answering it at once would undo the pacing.
            (Some(Record::Spread(old)), Some(Record::Spread(new))) => {
                let [old, new] = [old, new].map(|spread| &spread.object);
                let (was, is) = (&old.metadata, &new.metadata);
                if (was.generation, &was.uid, &was.owner_references)
                    == (is.generation, &is.uid, &is.owner_references)
                {
                    self.urgent.extend(tables_of(index, id));
                    return self.lazy.extend([id.clone()]);
                }
            }
            _ => {}
        }
        for record in old.into_iter().chain(new) {
            match record {
                Record::Pod(pod) => {
                    self.lazy.extend(index.members.selecting(namespace, &pod.labels).into_iter().cloned());
                    self.lazy.extend(pod.placed.as_ref().map(|placed| SPREAD.id(namespace, &placed.spread)));
                    self.recount |= !pod.addresses.is_empty();
                }
                Record::Allocated(_) | Record::Reserved(_) | Record::Node(_) => self.recount = true,
                Record::Pool(_) => {
                    self.recount = true;
                    // Whom a pool serves shows in no Subnet's status.
                    self.pools.insert(id.name().into());
                }
                Record::Namespace(_) => self.lazy.extend(index.spreads(id.name()).map(|(id, _)| id.clone())),
                Record::Subnet(_) => self.urgent.extend(index.spreads_naming(id.name()).chain([id.clone()])),
                Record::Spread(_) => {
                    self.urgent.extend(tables_of(index, id).chain([id.clone()]));
                    self.add_missing_subnets(index, record);
                }
                Record::Table(_) => drop(self.urgent.insert(id.clone())),
                Record::Mirror(_) => {
                    let mirrored = if id.is(cce::SUBNET.kind) { &SUBNET } else { &SPREAD };
                    self.lazy.insert(mirrored.id(namespace, id.name()));
                }
                Record::BlockRules(_) | Record::VolumeClaim(_) | Record::Volume(_) | Record::LateBinding => {}
            }
        }
    }

    /// Almost any change may end a pod's wait, or change what it waits for.
    fn add_gated_pods(&mut self, index: &Index) {
        for namespace in index.namespaces_with_gated_pods() {
            self.urgent.insert(gate::key(namespace));
            self.namespaces.insert(namespace.into());
        }
    }

    /// With a cloud, naming a subnet is enough to have its Subnet created.
    fn add_missing_subnets(&mut self, index: &Index, record: &Record) {
        if let Record::Spread(spread) = record
            && index.backend.discovers_subnets()
        {
            let missing = spread.object.spec.subnets.keys().filter(|name| index.subnet(name).is_none());
            self.urgent.extend(missing.map(|name| SUBNET.id("", name)));
        }
    }
}

/// Any Table of the namespace may own, want or have dropped this name.
fn tables_of<'a>(index: &'a Index, spread: &'a ObjectId) -> impl Iterator<Item = ObjectId> + 'a {
    index.within(&TABLE, spread.namespace()).map(|(id, _)| id.clone())
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::controllers::subnets::{
        GATE,
        cni::{BACKENDS, WatchedKind},
        kinds::{NODE, POD},
    };

    struct Rig(Index, Triggers);

    impl Rig {
        /// The Subnets `a` and `b`, the spread `s` over `a` for pods with `app=shop`, and the Table `t`.
        fn new(cni: &str) -> Self {
            let backend = BACKENDS.iter().find(|backend| backend.name == cni).unwrap();
            let mut rig = Self(Index::new(backend, 5000), Triggers::default());
            rig.put(&SUBNET, "a", json!({"spec": {}}));
            rig.put(&SUBNET, "b", json!({"spec": {}}));
            rig.put(&SPREAD, "s", spread("a", 1));
            rig.put(&TABLE, "t", json!({"spec": []}));
            Self(rig.0, Triggers::default())
        }

        fn put(&mut self, watched: &WatchedKind, name: &str, mut object: Value) {
            object["metadata"]["name"] = name.into();
            let (id, new) = (watched.id("ns", name), (watched.reduce)(&object, self.0.backend).unwrap());
            let old = self.0.set(&id, Some(new.clone()));
            self.1.add_change(&self.0, &id, old.as_ref(), Some(&new));
        }

        fn due(&mut self, now: Instant) -> String {
            self.1
                .take_due(&self.0, now)
                .iter()
                .map(|id| if id.is(POD.kind) { "Pod" } else { id.name() })
                .collect()
        }
    }

    fn spread(subnet: &str, generation: i64) -> Value {
        let spec = json!({"subnets": {subnet: {}}, "selector": {"matchLabels": {"app": "shop"}}});
        json!({"metadata": {"generation": generation}, "spec": spec})
    }

    #[test]
    fn a_changed_spec_is_due_at_once_and_counts_wait_for_the_next_batch() {
        let pod = |app, address| json!({"metadata": {"labels": {"app": app}}, "status": {"podIP": address}});
        for (cni, watched, name, object, at_once, batched) in [
            ("none", SUBNET, "a", json!({"spec": {"disabled": true}}), "sa", ""),
            ("none", SUBNET, "a", json!({"spec": {}}), "", "sa"),
            ("none", SPREAD, "s", spread("c", 2), "st", ""),
            ("cce", SPREAD, "s", spread("c", 2), "stc", ""),
            ("none", SPREAD, "s", spread("a", 1), "t", "s"),
            ("none", POD, "p", pod("shop", ""), "", "s"),
            ("none", POD, "p", pod("other", "10.0.0.1"), "", "ab"),
            ("none", POD, "p", pod("other", ""), "", ""),
            ("none", NODE, "n", json!({}), "", "ab"),
            ("none", POD, "p", json!({"spec": {"schedulingGates": [{"name": GATE}]}}), "Pod", "s"),
        ] {
            let (mut rig, now) = (Rig::new(cni), Instant::now());
            rig.1.add_recount();
            assert_eq!(rig.due(now), "ab");
            rig.put(&watched, name, object.clone());
            assert_eq!(rig.due(now), at_once, "{object}");
            assert_eq!(rig.1.next_batch(), (!batched.is_empty()).then_some(now + BATCH_PAUSE), "{object}");
            assert_eq!(rig.due(now + BATCH_PAUSE), batched, "{object}");
        }
    }
}
