//! What the objects' writes have shown, until the next step of the rollout stores it.

use std::collections::{BTreeMap, BTreeSet};

use crate::{
    api::object_id::ObjectId,
    apply::delete::retention::Retention,
    controllers::cluster_version::inventory::{Inventory, Run},
};

/// What has happened and is not yet in the inventory.
#[derive(Default)]
pub struct Unstored {
    pub ended: BTreeMap<ObjectId, Run>,
    /// The UIDs that delete manifests have found.
    pub found: BTreeMap<ObjectId, Box<str>>,
    /// The delete manifests that have acted, and why each object is still there.
    pub spent: BTreeMap<ObjectId, Option<Retention>>,
    /// Objects whose kinds have turned out to be namespaced, or not, after all.
    pub scopes: BTreeMap<ObjectId, bool>,
    /// Those of `Progress::unwritten` that have been written since.
    pub written: BTreeSet<ObjectId>,
}

impl Unstored {
    pub fn add_to(&self, inventory: &mut Inventory) {
        inventory.progress.runs.extend(self.ended.clone());
        inventory.place(&self.scopes);
        inventory.progress.unwritten.retain(|id| !self.written.contains(id));
        inventory.progress.deleting.extend(self.found.clone());
        self.spent.iter().for_each(|(id, retention)| inventory.spend(id.clone(), retention.clone()));
    }

    pub fn is_empty(&self) -> bool {
        self.ended.is_empty()
            && self.found.is_empty()
            && self.spent.is_empty()
            && self.written.is_empty()
            && self.scopes.is_empty()
    }
}
