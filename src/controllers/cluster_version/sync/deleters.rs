//! Lets writes that start together share one `Deleter`, and so one reading of the cluster.

use std::{
    collections::HashSet,
    sync::{Arc, Weak},
    time::{Duration, Instant},
};

use crate::{
    api::object_id::ObjectId,
    apply::{
        Applier,
        delete::{Cause, Deleter},
        kinds::holds_data,
    },
    controllers::cluster_version::inventory::{Inventory, Phase},
    manifest::{Intent, overrides::Overrides},
};

/// After this, what a deleter has read is too old to start another write on.
const FRESH: Duration = Duration::from_secs(2);

pub struct Deleters {
    applier: Arc<Applier>,
    name: Arc<str>,
    /// All that is yet to go in this rollout, and the part of it that goes in this stage.
    departing: HashSet<ObjectId>,
    imminent: HashSet<ObjectId>,
    for_delete_manifests: Option<(Instant, Weak<Deleter>)>,
    for_replacing: Option<(Instant, Weak<Deleter>)>,
}

impl Deleters {
    pub fn new(applier: Arc<Applier>, name: Arc<str>) -> Self {
        Self {
            applier,
            name,
            departing: HashSet::new(),
            imminent: HashSet::new(),
            for_delete_manifests: None,
            for_replacing: None,
        }
    }

    pub fn follow(&mut self, inventory: &Inventory, overrides: &Overrides) {
        let progress = &inventory.progress;
        let deleting = inventory.contents.target.iter().filter(|manifest| {
            manifest.intent == Intent::Delete
                && progress.deletes(&manifest.id)
                && !overrides.is_unmanaged(&manifest.id)
        });
        let (now, later): (Vec<_>, Vec<_>) =
            deleting.partition(|manifest| progress.phase == Phase::Applying(manifest.stage));
        self.imminent = now.into_iter().map(|manifest| manifest.id.clone()).collect();
        (self.departing, self.for_delete_manifests) = (self.imminent.clone(), None);
        if self.imminent.is_empty() {
            return;
        }
        let begun = progress
            .retained
            .0
            .iter()
            .filter(|(_, retention)| retention.pending == Some(Cause::DeleteManifest));
        self.departing.extend(begun.map(|(id, _)| id.clone()));
        // Every Namespace has a finalizer, which says nothing of needing a controller of this release.
        let dropped = inventory.dropped().into_iter().filter(|dropped| dropped.request.keep.is_none());
        let coming =
            later.into_iter().map(|manifest| manifest.id.clone()).chain(dropped.map(|dropped| dropped.id));
        self.departing
            .extend(coming.filter(|id| !holds_data(id.group_kind()) && !overrides.is_unmanaged(id)));
    }

    pub fn get(&mut self, intent: Intent, now: Instant) -> Arc<Deleter> {
        let is_deletion = intent == Intent::Delete;
        let shared = if is_deletion { &mut self.for_delete_manifests } else { &mut self.for_replacing };
        if let Some(deleter) =
            shared.as_ref().filter(|(made, _)| now < *made + FRESH).and_then(|(_, deleter)| deleter.upgrade())
        {
            return deleter;
        }
        let mut deleter = Deleter::new(self.applier.clone(), self.name.clone(), false);
        if is_deletion {
            deleter = deleter.of_all(self.departing.clone()).expecting(self.imminent.clone());
        }
        let deleter = Arc::new(deleter);
        *shared = Some((now, Arc::downgrade(&deleter)));
        deleter
    }
}
