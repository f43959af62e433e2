//! A short record of the last rollout that outlasts the inventory, for the next ClusterVersion of that name.

mod remains;
mod storage;

use std::collections::{BTreeMap, BTreeSet, HashSet};

use remains::{Remains, Signs, count_signs};
use serde::{Deserialize, Serialize};
pub use storage::{delete, keep, load};

use super::{Inventory, Origin, Phase, Progress, Rollback, Run, history, hooks, progress::pairs};
use crate::{
    api::{
        cluster_version::{HistoryEntry, HistoryState},
        object_id::ObjectId,
        version::Version,
    },
    manifest::Intent,
    util::digest::Digest,
};

const EARLIER_SHAPINGS: usize = 100;

/// A field with no comment is that of `Progress`.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct LastRollout {
    /// The UID of the ClusterVersion that stored it.
    pub owner: String,
    pub serial: u64,
    pub version: Version,
    pub source: Digest,
    pub origin: Origin,
    pub is_complete: bool,
    history: Vec<HistoryEntry>,
    pub completed_sources: Vec<(Version, Digest)>,
    /// The `shaping` of this version's earlier rollouts that completed, oldest first.
    earlier_shapings: Vec<Digest>,
    /// See `Progress::given_up`.
    pub given_up: Option<Rollback>,
    spent: BTreeSet<ObjectId>,
    #[serde(with = "pairs")]
    runs: BTreeMap<ObjectId, Run>,
    /// See `Inventory::unheld`.
    pub unheld: HashSet<ObjectId>,
    /// See `Contents::adopted`.
    adopted: Option<BTreeSet<ObjectId>>,
    /// See `Inventory::added`.
    pub added: BTreeSet<ObjectId>,
    /// The hooks that it has yet to run.
    pub owed_hooks: BTreeSet<ObjectId>,
    signs: Signs,
    remains: Remains,
    /// From when a later ClusterVersion finds the record until it has an inventory.
    pub first_request: Option<FirstRequest>,
}

/// What a ClusterVersion was created with. It may be from a backup or an old commit, and so nobody's present wish.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct FirstRequest {
    /// Of its version and image.
    pub digest: Digest,
    /// It had `force`, which has not been unset since.
    pub has_force: bool,
    /// It came with an inventory or a status that is older than the record.
    pub is_outdated: bool,
}

impl LastRollout {
    /// `None` for an inventory that may know less than the record which it would replace.
    pub fn of(
        owner: String,
        inventory: &Inventory,
        history: &[HistoryEntry],
        unheld: &HashSet<ObjectId>,
    ) -> Option<Self> {
        let progress = &inventory.progress;
        if progress.is_outdated() || inventory.lacks_manifests() {
            return None;
        }
        let mut spent: BTreeSet<_> = progress.spent.iter().chain(progress.deleting.keys()).cloned().collect();
        let held =
            inventory.contents.target.iter().filter(|manifest| {
                manifest.intent != Intent::Delete && inventory.has_started(manifest.stage)
            });
        held.clone().for_each(|manifest| _ = spent.remove(&manifest.id));
        Some(Self {
            owner,
            serial: progress.serial,
            version: progress.version.clone(),
            source: progress.source,
            origin: progress.origin.clone(),
            history: history.to_vec(),
            completed_sources: progress.completed_sources.clone(),
            is_complete: progress.phase == Phase::Completed,
            earlier_shapings: Vec::new(),
            given_up: progress.given_up().map(|(rollback, _)| rollback.clone()),
            spent,
            runs: progress.runs.clone(),
            unheld: unheld.clone(),
            adopted: inventory.contents.adopted.clone(),
            added: inventory.added(),
            owed_hooks: progress
                .due_hooks
                .iter()
                .filter(|id| hooks::is_owed(Some(inventory), id))
                .cloned()
                .collect(),
            signs: count_signs(held.map(|manifest| &manifest.id)),
            remains: Remains::default(),
            first_request: None,
        })
    }

    /// With what it must remember of the record that it replaces.
    pub fn after(mut self, previous: Option<&Self>) -> Self {
        if let Some(previous) = previous.filter(|previous| previous.version == self.version) {
            let completed = previous.origin.shaping.filter(|_| previous.is_complete);
            let all = previous.earlier_shapings.iter().copied().chain(completed);
            self.earlier_shapings = all.filter(|shaping| Some(*shaping) != self.origin.shaping).collect();
            self.earlier_shapings.drain(..self.earlier_shapings.len().saturating_sub(EARLIER_SHAPINGS));
        }
        self
    }

    /// Whether that rollout has values or patches which others have replaced since, for good.
    pub fn has_replaced(&self, Progress { version, origin, .. }: &Progress) -> bool {
        self.is_complete
            && self.version == *version
            && origin.shaping.is_some_and(|shaping| self.earlier_shapings.contains(&shaping))
    }

    /// Whether the manifests are lost, and no later rollout is known.
    pub fn tells_more_than(&self, held: Option<&Inventory>, history: &[HistoryEntry]) -> bool {
        held.is_none_or(|held| held.lacks_manifests() && !held.progress.is_outdated())
            && self.serial >= Inventory::last_serial(held, history)
    }

    /// Replaces a history that ends earlier. Where the release has gone with its data, an empty one stays.
    pub fn complete_history(&self, known: &mut Vec<HistoryEntry>) {
        let reach = |history: &[HistoryEntry]| {
            history.first().map(|newest| (history::serial(history), newest.state == HistoryState::Completed))
        };
        let is_restored = !known.is_empty() || self.first_request.is_some_and(|first| first.is_outdated);
        if reach(known) < reach(&self.history)
            && (is_restored || !self.remains.is_removed || self.remains.has_data)
        {
            known.clone_from(&self.history);
        }
    }

    /// For a new ClusterVersion, which finds these objects.
    pub fn compare_with(&mut self, labelled: &[ObjectId]) {
        self.remains = Remains::of(&self.signs, &self.unheld, labelled);
    }

    /// A Job that has its namespace to itself goes by the release as a whole.
    fn is_undone(&self, job: &ObjectId) -> bool {
        self.remains.emptied.contains(job.namespace())
            || (self.remains.is_removed && !self.signs.contains_key(job.namespace()))
    }

    /// Of an object that mainstay has labelled. What is left in an emptied namespace does not count.
    pub fn has_held(&self, id: &ObjectId) -> bool {
        !self.unheld.contains(id)
            && !self.remains.is_removed
            && !self.remains.emptied.contains(id.namespace())
    }

    /// The same, if it was not there before.
    pub fn has_made(&self, id: &ObjectId) -> bool {
        self.has_held(id) && self.adopted.as_ref().is_some_and(|adopted| !adopted.contains(id))
    }

    pub fn has_succeeded(&self, job: &ObjectId) -> bool {
        !self.is_undone(job) && self.runs.get(job).is_some_and(|run| run.failure.is_none())
    }

    /// Whether that has the same version, files, values and patches.
    pub fn is_of(&self, version: &Version, source: Digest, origin: &Origin) -> bool {
        (&self.version, self.source, self.origin.shaping) == (version, source, origin.shaping)
    }

    pub fn is_same_release(&self, progress: &Progress) -> bool {
        self.is_of(&progress.version, progress.source, &progress.origin)
    }

    /// Whether a rollout of the same release would have nothing left to do.
    pub fn is_whole(&self) -> bool {
        self.is_complete && !self.remains.is_removed && self.remains.emptied.is_empty()
    }

    /// For a backup that was taken during this very rollout, which has gone on since.
    pub fn catch_up(&self, backup: &mut Progress) {
        if self.serial != backup.serial {
            return;
        }
        self.add_to(backup);
        if self.is_complete {
            backup.phase = backup.phase.max(Phase::Pruning);
        }
    }

    /// Keeps its Jobs and delete manifests from acting again.
    pub(super) fn add_to(&self, progress: &mut Progress) {
        progress.spent.extend(self.spent.iter().cloned());
        progress.runs.extend(self.runs.clone());
        progress.runs.retain(|id, _| !self.is_undone(id));
    }
}
