//! Inventories that stand in for one that is lost or out of date.

use std::{collections::HashSet, sync::Arc};

use serde::{Deserialize, Serialize};

use super::{
    Contents, Inventory, Origin, Phase, Progress, Release, Run, Shaping, history, retained::Retained,
};
use crate::{
    api::{cluster_version::HistoryEntry, object_id::ObjectId},
    manifest::{Intent, Manifest},
};

/// Why a release's manifests were taken from the live objects.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Loss {
    /// The version is known, but not its values, patches or files.
    Inventory,
    /// Not even the version is known.
    OutdatedBackup,
}

impl Origin {
    pub fn after(self, loss: Loss) -> Self {
        Self { shaping: None, as_found: Some(loss), ..self }
    }
}

impl Progress {
    /// It is from a backup, and the cluster has moved on to some other release.
    pub fn is_outdated(&self) -> bool {
        self.origin.as_found == Some(Loss::OutdatedBackup)
    }

    /// For a release that has completed with no record left: its Jobs have run, and its delete manifests acted.
    pub(super) fn count_as_done(&mut self, manifests: &[Arc<Manifest>]) {
        let deleting = manifests.iter().filter(|manifest| manifest.intent == Intent::Delete);
        self.spent.extend(deleting.map(|manifest| manifest.id.clone()));
        for manifest in manifests.iter().filter(|manifest| manifest.run_on.is_none()) {
            let recorded = self.runs.get(&manifest.id).map(|run| run.spec);
            if let Some(spec) = manifest.run.filter(|spec| recorded != Some(*spec)) {
                let run = Run { spec, uid: Box::default(), serial: self.serial, failure: None };
                self.runs.insert(manifest.id.clone(), run);
            }
        }
    }
}

impl Release {
    /// Whether its manifests are lost, and it was the accepted release, with these files and this shaping.
    pub fn was_lost(&self, shaping: &Shaping, held: Option<&Inventory>, history: &[HistoryEntry]) -> bool {
        let Some(held @ Inventory { progress, .. }) = held else {
            return history.first().is_some_and(|newest| {
                (&newest.version, &newest.image) == (&self.version, &self.origin.image)
                    && newest.fingerprint.as_ref().is_none_or(|known| known.files == self.source.to_string())
                    && !shaping.differs_from(newest)
            });
        };
        held.lacks_manifests()
            && (&progress.version, progress.source, progress.origin.shaping)
                == (&self.version, self.source, self.origin.shaping)
    }
}

impl Inventory {
    /// Whether releases have been accepted, and what they held is no longer known.
    pub fn is_lost(held: Option<&Self>, history: &[HistoryEntry]) -> bool {
        !history.is_empty() && held.is_none_or(|held| held.lacks_manifests() && !held.progress.is_outdated())
    }

    /// Of the last rollout that the inventory or else the history knows of.
    pub fn last_serial(held: Option<&Self>, history: &[HistoryEntry]) -> u64 {
        held.map_or(history::serial(history), |held| held.progress.serial)
    }

    /// As if its rollout were over, with nothing written or pruned and no hook run.
    pub fn in_force(mut self) -> Self {
        let held = self.contents.target.iter().filter(|manifest| manifest.intent != Intent::Delete);
        let held: HashSet<&ObjectId> = held.map(|manifest| &manifest.id).collect();
        let mut retained = std::mem::take(&mut self.progress.retained);
        retained.add_strays(&self.earlier().map(|earlier| earlier.id.clone()).collect::<Vec<_>>());
        retained.0.retain(|id, retention| retention.uid.is_some() || !held.contains(id));
        self.progress.due_hooks.clear();
        self.completed(retained, self.progress.since)
    }

    /// A backup's, with the manifests of what has come since. What it was to prune may be in use again.
    pub fn outdated(&self, target: Vec<Arc<Manifest>>, labelled: &[ObjectId]) -> Self {
        let mut retained = Retained::default();
        retained.add_strays(labelled);
        let mut progress = Progress {
            origin: self.progress.origin.clone().after(Loss::OutdatedBackup),
            phase: Phase::Pruning,
            retained,
            history: self.progress.status().history,
            ..self.progress.clone()
        };
        progress.count_as_done(&target);
        let mut found = Self::new(progress, Contents { target, ..Contents::default() }).in_force();
        found.progress.selected = found.accepted().map_or(self.progress.selected, |held| held.selected());
        found
    }
}
