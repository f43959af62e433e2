//! What a ClusterVersion has accepted and how far it has got. Stored, so that it outlives the
//! process and the release folder.

mod accept;
mod before_rollout;
mod dropped;
pub mod found_copy;
pub mod history;
mod hooks;
pub mod last_rollout;
mod migration;
mod progress;
mod recovered;
mod release;
pub mod restarts;
pub mod retained;
pub mod seals;
mod secrets;
mod shaping;
pub mod source_copy;
pub mod store;
pub mod succession;

use std::{
    collections::{BTreeMap, BTreeSet, HashSet},
    sync::Arc,
};

pub use accept::Findings;
pub use dropped::Dropped;
use jiff::Timestamp;
pub use last_rollout::{FirstRequest, LastRollout};
pub use progress::{Origin, Phase, Progress, Rollback, Run, Soaking};
pub use recovered::Loss;
pub use release::Release;
use retained::Retained;
use serde::{Deserialize, Serialize};
pub use shaping::Shaping;

use crate::{
    api::object_id::ObjectId,
    apply::delete::{Cause, retention::Retention},
    manifest::{Intent, Manifest, overrides::Overrides, stage::Stage},
    util::digest::Digest,
};

/// As many as history holds.
const COMPLETED_SOURCES: usize = 100;

#[derive(Clone)]
pub struct Inventory {
    pub progress: Progress,
    pub contents: Arc<Contents>,
}

/// The large part, written once for each accepted release.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Contents {
    /// In stage order.
    pub target: Vec<Arc<Manifest>>,
    /// Objects of the target that were already in force exactly as it states them.
    unchanged: Vec<ObjectId>,
    /// Earlier manifests, in force until the target's stage replaces them or pruning begins.
    carried: Vec<Arc<Manifest>>,
    /// Earlier manifests that only await pruning.
    #[serde(rename = "abandoned")]
    awaiting_prune: Vec<Arc<Manifest>>,
    /// The last completed release, so that going back to it needs no folder or registry.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    fallback: Option<Release>,
    /// The objects that were there before the release took them. `None` if that was not recorded.
    #[serde(default)]
    adopted: Option<BTreeSet<ObjectId>>,
    /// What shaped the target and the fallback, each with the digest that its origin has.
    #[serde(default)]
    shapings: Vec<(Digest, Arc<Shaping>)>,
}

/// A manifest that the cluster must match now.
pub struct Desired {
    pub manifest: Arc<Manifest>,
    /// It belongs to a stage of the target that has started, so the rollout waits for it.
    pub stage_started: bool,
    /// Its stage is the one under way, and it differs from what was in force before.
    pub changed: bool,
}

impl Inventory {
    pub fn new(progress: Progress, mut contents: Contents) -> Self {
        if progress.phase == Phase::Completed {
            let Contents { target, adopted, shapings, .. } = contents;
            contents = Contents { target, adopted, shapings, ..Contents::default() };
            contents.note_shaping(&progress.origin, None);
        }
        Self { progress, contents: Arc::new(contents) }
    }

    /// `None` if the manifests are lost.
    pub fn accepted(&self) -> Option<Release> {
        let Progress { version, source, origin, variables, known_capabilities, enabled_capabilities, .. } =
            self.progress.clone();
        let manifests = Some(self.contents.target.clone()).filter(|target| !target.is_empty())?;
        Some(Release {
            version,
            source,
            origin,
            variables,
            manifests,
            known_capabilities,
            enabled_capabilities,
            health_checks: self.progress.health_checks.clone(),
            kube_version: self.progress.kube_version.clone(),
        })
    }

    /// The head could be read, and the contents could not.
    pub fn lacks_manifests(&self) -> bool {
        self.contents.target.is_empty()
    }

    pub fn last_completed(&self) -> Option<Release> {
        if self.progress.phase == Phase::Completed { self.accepted() } else { self.contents.fallback.clone() }
    }

    /// The release to go back to. There is none on the way back, so a rollback never turns round.
    pub fn fallback(&self) -> Option<&Release> {
        let Progress { version, origin, .. } = &self.progress;
        let is_other = |fallback: &&Release| fallback.version != *version || fallback.origin != *origin;
        self.contents.fallback.as_ref().filter(|_| !self.progress.is_rollback()).filter(is_other)
    }

    /// Every object that an override could be about.
    pub fn objects(&self) -> impl Iterator<Item = &ObjectId> {
        let Contents { target, carried, awaiting_prune, .. } = &*self.contents;
        target
            .iter()
            .chain(carried)
            .chain(awaiting_prune)
            .map(|manifest| &manifest.id)
            .chain(self.progress.retained.0.keys())
    }

    /// The objects that the release has taken on: those it may have written, and those that wait to be pruned.
    pub fn taken(&self) -> HashSet<&ObjectId> {
        let Contents { target, unchanged, carried, awaiting_prune, .. } = &*self.contents;
        let started = target.iter().filter(|manifest| self.has_started(manifest.stage));
        let written =
            started.filter(|manifest| manifest.intent != Intent::Delete).chain(carried).chain(awaiting_prune);
        let pending =
            self.progress.retained.0.iter().filter(|(_, retention)| retention.pending == Some(Cause::Prune));
        written.map(|manifest| &manifest.id).chain(unchanged).chain(pending.map(|(id, _)| id)).collect()
    }

    /// The release's own objects that it does not hold now.
    pub fn unheld(&self, overrides: &Overrides) -> HashSet<ObjectId> {
        let Contents { target, carried, awaiting_prune, .. } = &*self.contents;
        let managed = overrides.managed(target);
        let made = target
            .iter()
            .chain(carried)
            .chain(awaiting_prune)
            .filter(|manifest| manifest.intent != Intent::Delete);
        made.map(|manifest| &manifest.id)
            .chain(self.progress.retained.labelled())
            .filter(|id| !managed.contains(id))
            .cloned()
            .collect()
    }

    /// The manifests of earlier releases, the newer first.
    pub fn earlier(&self) -> impl Iterator<Item = &Manifest> {
        self.contents.carried.iter().chain(&self.contents.awaiting_prune).map(Arc::as_ref)
    }

    pub fn has_started(&self, stage: Stage) -> bool {
        Phase::Applying(stage) <= self.progress.phase
    }

    pub fn desired(&self) -> BTreeMap<ObjectId, Desired> {
        let Contents { target, unchanged, carried, .. } = &*self.contents;
        let unchanged: HashSet<&ObjectId> = unchanged.iter().collect();
        let carried = carried
            .iter()
            .filter(|manifest| {
                self.progress.phase < Phase::Pruning && !self.progress.withdrawn.contains(&manifest.id)
            })
            .map(|manifest| (manifest, false));
        let target = target.iter().map(|manifest| (manifest, self.has_started(manifest.stage)));
        let target =
            target.filter(|(manifest, stage_started)| *stage_started || unchanged.contains(&manifest.id));
        let is_changed = |manifest: &Manifest| {
            self.progress.phase == Phase::Applying(manifest.stage) && !unchanged.contains(&manifest.id)
        };
        let entry = |(manifest, stage_started): (&Arc<Manifest>, bool)| {
            let changed = stage_started && is_changed(manifest);
            (manifest.id.clone(), Desired { manifest: manifest.clone(), stage_started, changed })
        };
        let mut desired: BTreeMap<_, _> = carried.map(entry).collect();
        desired.extend(target.map(entry));
        desired
    }

    /// The next stage, or pruning after the last.
    pub fn advanced(&self, now: Timestamp) -> Self {
        let next = self
            .contents
            .target
            .iter()
            .map(|manifest| manifest.stage)
            .find(|stage| !self.has_started(*stage));
        let phase = next.map_or(Phase::Pruning, Phase::Applying);
        let mut progress = Progress { phase, since: now, ..self.progress.clone() };
        // A delete manifest has had its turn even if its kind is not served or its object is unmanaged.
        let ended = self
            .contents
            .target
            .iter()
            .filter(|manifest| self.progress.phase == Phase::Applying(manifest.stage));
        let passed =
            ended.filter(|manifest| manifest.intent == Intent::Delete && self.progress.deletes(&manifest.id));
        progress.spent.extend(passed.map(|manifest| manifest.id.clone()));
        Self { progress, contents: self.contents.clone() }
    }

    /// Drops or adds the namespace of these objects. None of them can exist under its present identity.
    pub fn place(&mut self, scopes: &BTreeMap<ObjectId, bool>) {
        if scopes.is_empty() {
            return;
        }
        let mut contents = Contents::clone(&self.contents);
        let fallback = contents.fallback.iter_mut().map(|last| &mut last.manifests);
        for manifests in [&mut contents.target, &mut contents.carried].into_iter().chain(fallback) {
            for manifest in manifests.iter_mut() {
                if let Some(namespaced) = scopes.get(&manifest.id) {
                    *manifest = Arc::new(manifest.placed(*namespaced));
                    // It may well exist under the new one.
                    contents.adopted.iter_mut().for_each(|adopted| _ = adopted.insert(manifest.id.clone()));
                }
            }
            let mut seen = HashSet::new();
            manifests.retain(|manifest| seen.insert(manifest.id.clone()));
        }
        contents.unchanged.retain(|id| !scopes.contains_key(id));
        (self.contents, self.progress.amendments) = (Arc::new(contents), self.progress.amendments + 1);
    }

    /// Notes that a delete manifest has had its turn, and why its object is still there, if it is.
    pub fn spend(&mut self, id: ObjectId, retention: Option<Retention>) {
        match retention {
            Some(retention) => self.progress.retained.0.insert(id.clone(), retention),
            None => self.progress.retained.0.remove(&id),
        };
        self.progress.deleting.remove(&id);
        self.progress.spent.insert(id);
    }

    pub fn completed(&self, retained: Retained, now: Timestamp) -> Self {
        let target = self.contents.target.clone();
        let jobs: HashSet<&ObjectId> =
            target.iter().filter(|manifest| manifest.run.is_some()).map(|manifest| &manifest.id).collect();
        let mut progress =
            Progress { phase: Phase::Completed, since: now, retained, ..self.progress.clone() };
        // Manifests that were taken from the live objects leave out Jobs.
        progress.runs.retain(|id, _| jobs.contains(id) || self.progress.origin.as_found.is_some());
        (progress.unhealthy_before, progress.had_pods, progress.unfinished_hooks) = Default::default();
        for (completed, digest) in [
            (&mut progress.completed_sources, Some(progress.source)),
            (&mut progress.completed_shapings, progress.origin.shaping),
        ] {
            completed.retain(|(version, _)| *version != progress.version);
            completed.extend(digest.map(|digest| (progress.version.clone(), digest)));
            completed.drain(..completed.len().saturating_sub(COMPLETED_SOURCES));
        }
        let (adopted, shapings) = (self.contents.adopted.clone(), self.contents.shapings.clone());
        Self::new(progress, Contents { target, adopted, shapings, ..Contents::default() })
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::manifest::tests::select_files;

    /// Object number to stage and content.
    type Layout = BTreeMap<u8, (u8, u8)>;

    fn candidate(release: &Layout) -> Release {
        let files: Vec<(String, String)> = release
            .iter()
            .map(|(name, (stage, content))| {
                let text = format!("{{apiVersion: v1, kind: ConfigMap, metadata: {{name: c{name}}}, data: {{a: c{content}}}}}");
                (format!("{stage}-x/{name}.yaml"), text)
            })
            .collect();
        Release { version: "1".into(), ..Release::of(select_files(&files).unwrap().manifests) }
    }

    proptest! {
        /// Rollouts are interrupted at any phase. Nothing changes before its stage, and nothing
        /// that was ever written is forgotten before it is pruned.
        #[test]
        fn interrupted_rollouts_keep_order_and_lose_nothing(
            rollouts in prop::collection::vec((prop::collection::btree_map(0u8..8, (8u8..12, 0u8..2), 1..6), 0usize..7), 1..6)
        ) {
            let now = Timestamp::UNIX_EPOCH;
            let mut cluster: BTreeMap<ObjectId, Digest> = BTreeMap::new();
            let mut last: Option<Inventory> = None;
            for (release, steps) in &rollouts {
                let mut inventory = Inventory::accept(last.as_ref(), candidate(release), &[], &Findings::default(), now);
                for step in 0..=*steps {
                    if step > 0 && inventory.progress.phase == Phase::Pruning {
                        inventory.dropped().iter().for_each(|dropped| _ = cluster.remove(&dropped.id));
                        inventory = inventory.completed(Retained::default(), now);
                        let target = inventory.contents.target.iter().map(|manifest| (manifest.id.clone(), manifest.digest));
                        prop_assert_eq!(&cluster, &target.collect());
                        break;
                    } else if step > 0 {
                        let next = inventory.advanced(now);
                        prop_assert!(next.progress.phase > inventory.progress.phase);
                        inventory = next;
                    }
                    for (id, Desired { manifest, stage_started, .. }) in inventory.desired() {
                        let before = cluster.insert(id, manifest.digest);
                        prop_assert!(stage_started || before == Some(manifest.digest));
                        prop_assert!(!stage_started || inventory.has_started(manifest.stage));
                    }
                }
                last = Some(inventory);
            }
        }
    }
}

#[cfg(test)]
mod safety;
