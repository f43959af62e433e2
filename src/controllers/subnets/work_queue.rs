//! Which objects a change makes out of date, and how soon they are reconciled.

use std::collections::BTreeSet;

use super::{
    index::Index,
    kinds::{CCE_SUBNET, SPREAD, SUBNET, TABLE},
    records::Record,
    status::{has_placed, selects},
};
use crate::api::{object_id::ObjectId, subnet::Subnet};

#[derive(Default)]
pub struct Work {
    pub urgent: BTreeSet<ObjectId>,
    /// Only counts have moved. These wait, so that pod churn does not become a stream of writes.
    pub lazy: BTreeSet<ObjectId>,
    /// The use of some subnet has moved.
    pub recount: bool,
}

impl Work {
    pub fn add_everything(&mut self, index: &Index) {
        for (id, record) in [SUBNET, SPREAD, TABLE].iter().flat_map(|source| index.all(source)) {
            self.urgent.insert(id.clone());
            self.add_missing_subnets(index, record);
        }
    }

    pub fn add_change(&mut self, index: &Index, id: &ObjectId, old: Option<&Record>, new: Option<&Record>) {
        let namespace = id.namespace();
        match (old, new) {
            (Some(Record::Pod(old)), Some(Record::Pod(new))) if old == new => return,
            (Some(Record::Subnet(old)), Some(Record::Subnet(new))) => {
                let state = |subnet: &Subnet| {
                    subnet.status.as_ref().map(|status| (status.enable, status.has_no_more_ip))
                };
                if old.spec == new.spec && state(old) == state(new) {
                    return self.lazy.extend(users(index, id.name()).chain([id.clone()]));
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
                    let concerned = index
                        .spreads(namespace)
                        .filter(|(id, spread)| has_placed(id.name(), pod) || selects(spread, pod));
                    self.lazy.extend(concerned.map(|(id, _)| id.clone()));
                    self.recount |= !pod.addresses.is_empty();
                }
                Record::Pool(_) | Record::Block(..) => self.recount = true,
                Record::Subnet(_) => self.urgent.extend(users(index, id.name()).chain([id.clone()])),
                Record::Spread(_) => {
                    self.urgent.extend(tables_of(index, id).chain([id.clone()]));
                    self.add_missing_subnets(index, record);
                }
                Record::Table(_) => drop(self.urgent.insert(id.clone())),
                Record::Mirror(_) => {
                    let mirrored = if id.is(CCE_SUBNET.kind) { &SUBNET } else { &SPREAD };
                    self.lazy.insert(mirrored.id(namespace, id.name()));
                }
                Record::Node(_) | Record::Claim(_) | Record::Volume(_) => {}
            }
        }
    }

    /// With CCE, naming a subnet is enough to have its Subnet created.
    fn add_missing_subnets(&mut self, index: &Index, record: &Record) {
        if let Record::Spread(spread) = record
            && index.backend.is_cce()
        {
            let missing = spread.object.spec.subnets.keys().filter(|name| index.subnet(name).is_none());
            self.urgent.extend(missing.map(|name| SUBNET.id("", name)));
        }
    }
}

/// The PodSubnetTopologySpreads that name a subnet.
pub fn users<'a>(index: &'a Index, subnet: &'a str) -> impl Iterator<Item = ObjectId> + 'a {
    let names_it = move |record: &Record| matches!(record, Record::Spread(spread) if spread.object.spec.subnets.contains_key(subnet));
    index.all(&SPREAD).filter(move |(_, record)| names_it(record)).map(|(id, _)| id.clone())
}

/// Any Table of the namespace may own, want or have dropped this name.
fn tables_of<'a>(index: &'a Index, spread: &'a ObjectId) -> impl Iterator<Item = ObjectId> + 'a {
    index.within(&TABLE, spread.namespace()).map(|(id, _)| id.clone())
}
