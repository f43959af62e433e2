//! Looks up `spec.overrides` by object.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

use crate::{
    api::{cluster_version::Override, object_id::ObjectId},
    payload::manifest::{Intent, Manifest},
};

#[derive(Clone, Default)]
pub struct Overrides {
    exact: HashMap<ObjectId, Override>,
    /// The same entries under an empty namespace, for cluster-scoped objects.
    anywhere: HashMap<ObjectId, Override>,
}

impl Overrides {
    pub fn new(entries: &[Override]) -> Self {
        let mut overrides = Self::default();
        for entry in entries {
            let id = |namespace: &str| ObjectId::new((&entry.group, &entry.kind), namespace, &entry.name);
            overrides.exact.entry(id(&entry.namespace)).or_insert_with(|| entry.clone());
            overrides.anywhere.entry(id("")).or_insert_with(|| entry.clone());
        }
        overrides
    }

    fn find(&self, id: &ObjectId) -> Option<&Override> {
        if id.namespace().is_empty() { self.anywhere.get(id) } else { self.exact.get(id) }
    }

    pub fn is_unmanaged(&self, id: &ObjectId) -> bool {
        self.find(id).is_some_and(|entry| entry.unmanaged)
    }

    /// The objects that a release with these manifests claims as its own.
    pub fn managed(&self, manifests: &[Arc<Manifest>]) -> HashSet<ObjectId> {
        let managed = manifests
            .iter()
            .filter(|manifest| manifest.intent != Intent::Delete && !self.is_unmanaged(&manifest.id));
        managed.map(|manifest| manifest.id.clone()).collect()
    }

    pub fn ignored_fields(&self, id: &ObjectId) -> &[String] {
        self.find(id).map_or(&[], |entry| &entry.ignore_fields)
    }
}
