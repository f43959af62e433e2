//! Looks up `spec.overrides` by object.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

use super::{Intent, Manifest, builtin::Schema};
use crate::{
    api::{cluster_version::Override, object_id::ObjectId},
    util::text::printable,
};

#[derive(Clone, Default)]
pub struct Overrides {
    entries: Arc<[Override]>,
    /// The first entry for each object. Each is also under an empty namespace, for cluster-scoped objects.
    positions: HashMap<ObjectId, usize>,
}

fn named(entry: &Override, namespace: &str) -> ObjectId {
    ObjectId::new((&entry.group, &entry.kind), namespace, &entry.name)
}

impl Overrides {
    pub fn new(entries: &[Override]) -> Self {
        let mut positions = HashMap::new();
        for (position, entry) in entries.iter().enumerate() {
            positions.entry(named(entry, &entry.namespace)).or_insert(position);
            positions.entry(named(entry, "")).or_insert(position);
        }
        Self { entries: entries.into(), positions }
    }

    /// The entry that decides about an object, and its position.
    pub fn find(&self, id: &ObjectId) -> Option<(usize, &Override)> {
        let position = *self.positions.get(id)?;
        Some((position, self.entries.get(position)?))
    }

    pub fn is_unmanaged(&self, id: &ObjectId) -> bool {
        self.find(id).is_some_and(|(_, entry)| entry.unmanaged)
    }

    /// The objects that a release with these manifests claims as its own.
    pub fn managed(&self, manifests: &[Arc<Manifest>]) -> HashSet<ObjectId> {
        let managed = manifests
            .iter()
            .filter(|manifest| manifest.intent != Intent::Delete && !self.is_unmanaged(&manifest.id));
        managed.map(|manifest| manifest.id.clone()).collect()
    }

    pub fn ignored_fields(&self, id: &ObjectId) -> &[String] {
        self.find(id).map_or(&[], |(_, entry)| &entry.ignore_fields)
    }

    /// The part of the entries that shapes manifests.
    pub fn patches(&self) -> Vec<Override> {
        let decides = |(position, entry): &(usize, &Override)| {
            entry.has_patch() && self.positions.get(&named(entry, &entry.namespace)) == Some(position)
        };
        let bare = |(_, entry): (usize, &Override)| Override {
            unmanaged: false,
            ignore_fields: Vec::new(),
            ..entry.clone()
        };
        self.entries.iter().enumerate().filter(decides).map(bare).collect()
    }

    /// Describes each entry that decides about none of these objects, and each ignored field that cannot exist.
    pub fn unmatched<'a>(
        &self,
        objects: impl Iterator<Item = &'a ObjectId>,
        manifests: &[Arc<Manifest>],
    ) -> Vec<String> {
        let matched: HashSet<usize> = objects.filter_map(|id| self.positions.get(id).copied()).collect();
        let describe = |(position, entry): (usize, &Override)| {
            let id = named(entry, &entry.namespace);
            let why = match self.positions.get(&id).filter(|first| matched.contains(first)) {
                Some(first) => format!("spec.overrides[{first}] already decides about {id}"),
                None => format!("the release has no {id} in group {:?}", entry.group),
            };
            format!("spec.overrides[{position}]: {why}")
        };
        self.entries
            .iter()
            .enumerate()
            .filter(|(position, _)| !matched.contains(position))
            .map(describe)
            .chain(manifests.iter().flat_map(|manifest| self.misspelt_fields(manifest)))
            .collect()
    }

    fn misspelt_fields(&self, manifest: &Manifest) -> Vec<String> {
        let Some((position, entry)) =
            self.find(&manifest.id).filter(|(_, entry)| !entry.ignore_fields.is_empty())
        else {
            return Vec::new();
        };
        let object = manifest.object();
        let unknown = entry
            .ignore_fields
            .iter()
            .filter(|pointer| object.pointer(pointer).is_none() && !Schema::of(&object).may_have(pointer));
        unknown
            .map(|pointer| {
                printable(&format!("spec.overrides[{position}]: {} can have no field {pointer}", manifest.id))
            })
            .collect()
    }
}
