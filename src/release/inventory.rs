//! What a ClusterVersion has accepted and how far it has got. Stored, so that it outlives the
//! process and the release folder.

pub mod history;
mod progress;
pub mod store;

use std::{
    collections::{BTreeMap, BTreeSet, HashMap, HashSet},
    sync::Arc,
};

use jiff::Timestamp;
pub use progress::{Origin, Phase, Progress, Rollback, Run};
use serde::{Deserialize, Serialize};

use crate::{
    api::{object_id::ObjectId, version::Version},
    digest::Digest,
    payload::{
        manifest::{Intent, Manifest},
        stage::Stage,
    },
};

/// As many as history holds.
const COMPLETED_SOURCES: usize = 100;

#[derive(Clone)]
pub struct Inventory {
    pub progress: Progress,
    pub contents: Arc<Contents>,
}

/// The large part, written once for each accepted release.
#[derive(Default, Serialize, Deserialize)]
pub struct Contents {
    /// In stage order.
    pub target: Vec<Arc<Manifest>>,
    /// Objects of the target that were already in force exactly as it states them.
    unchanged: Vec<ObjectId>,
    /// Earlier manifests, in force until the target's stage replaces them or pruning begins.
    carried: Vec<Arc<Manifest>>,
    /// Earlier manifests that only await pruning.
    abandoned: Vec<Arc<Manifest>>,
    /// The last completed release, so that going back to it needs no folder or registry.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    fallback: Option<Candidate>,
}

/// A release that passed every check.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Candidate {
    pub version: Version,
    pub source: Digest,
    pub origin: Origin,
    pub variables: BTreeSet<String>,
    /// In stage order.
    pub manifests: Vec<Arc<Manifest>>,
    pub known_capabilities: BTreeSet<String>,
    pub enabled_capabilities: BTreeSet<String>,
}

impl Candidate {
    pub fn selected(&self) -> Digest {
        let manifests = self.manifests.iter();
        let mut parts: Vec<String> =
            manifests.map(|manifest| format!("{} {}", manifest.stage, manifest.digest)).collect();
        parts.sort();
        Digest::of(parts.iter().chain(&self.enabled_capabilities))
    }
}

/// A manifest that the cluster must match now.
pub struct InForce {
    pub manifest: Arc<Manifest>,
    /// It belongs to a stage of the target that has started, so the rollout waits for it.
    pub opened: bool,
    /// Its stage is the one under way, and it differs from what was in force before.
    pub arriving: bool,
}

/// An object that the target no longer has.
pub struct Dropped {
    pub id: ObjectId,
    pub stage: Stage,
    /// Its manifest forbids pruning it.
    pub keep: bool,
}

impl Inventory {
    /// Starts a rollout. Whatever an interrupted one may have written stays listed.
    pub fn accept(previous: Option<&Self>, candidate: Candidate, upgrade: bool, now: Timestamp) -> Self {
        let selected = candidate.selected();
        let Candidate {
            version,
            source,
            origin,
            variables,
            manifests,
            known_capabilities,
            enabled_capabilities,
        } = candidate;
        let fallback = previous.and_then(Self::last_completed);
        let repeat = fallback.as_ref().is_some_and(|last| last.version == version && last.source == source);
        let mut contents = Contents { target: manifests, fallback, ..Contents::default() };
        let digests: HashMap<ObjectId, Digest> =
            contents.target.iter().map(|manifest| (manifest.id.clone(), manifest.digest)).collect();
        if let Some(previous) = previous {
            let in_force = previous.in_force();
            let kept: HashSet<&ObjectId> = previous
                .contents
                .target
                .iter()
                .filter(|manifest| manifest.keep)
                .map(|manifest| &manifest.id)
                .collect();
            let settled = previous.progress.phase >= Phase::Pruning;
            let unheld = previous.contents.carried.iter().chain(&previous.contents.abandoned);
            contents
                .abandoned
                .extend(unheld.filter(|manifest| !in_force.contains_key(&manifest.id)).cloned());
            for InForce { manifest, arriving, .. } in in_force.into_values() {
                if manifest.intent == Intent::Delete {
                    contents.abandoned.extend((!settled).then_some(manifest));
                } else if !arriving && digests.get(&manifest.id) == Some(&manifest.digest) {
                    contents.unchanged.push(manifest.id.clone());
                } else {
                    // A wish to keep an object holds even if its stage never started.
                    let keep = manifest.keep || kept.contains(&manifest.id);
                    contents.carried.push(if keep == manifest.keep {
                        manifest
                    } else {
                        Arc::new(manifest.kept())
                    });
                }
            }
        }
        let previous = previous.map(|previous| &previous.progress);
        let progress = Progress {
            version,
            source,
            selected,
            serial: previous.map_or(1, |previous| previous.serial + 1),
            completed_sources: previous
                .map(|previous| previous.completed_sources.clone())
                .unwrap_or_default(),
            forced_generation: None,
            forced_request: None,
            repeat,
            upgrade,
            started: now,
            phase: Phase::Applying(contents.target.first().map_or(Stage::Last, |manifest| manifest.stage)),
            since: now,
            runs: previous.map(|previous| previous.runs.clone()).unwrap_or_default(),
            retained: previous.map(|previous| previous.retained.clone()).unwrap_or_default(),
            known_capabilities,
            enabled_capabilities,
            origin,
            variables,
            paused: false,
            withdrawn: BTreeSet::new(),
            rollback: None,
            history: Vec::new(),
        };
        Self::new(progress, contents)
    }

    /// `None` if the manifests are lost.
    pub fn accepted(&self) -> Option<Candidate> {
        let Progress { version, source, origin, variables, known_capabilities, enabled_capabilities, .. } =
            self.progress.clone();
        let manifests = Some(self.contents.target.clone()).filter(|target| !target.is_empty())?;
        Some(Candidate {
            version,
            source,
            origin,
            variables,
            manifests,
            known_capabilities,
            enabled_capabilities,
        })
    }

    pub fn last_completed(&self) -> Option<Candidate> {
        if self.progress.phase == Phase::Completed { self.accepted() } else { self.contents.fallback.clone() }
    }

    /// The release to go back to. There is none on the way back, so a rollback cannot loop.
    pub fn fallback(&self) -> Option<&Candidate> {
        let Progress { rollback, version, origin, .. } = &self.progress;
        let is_other = |fallback: &&Candidate| fallback.version != *version || fallback.origin != *origin;
        self.contents.fallback.as_ref().filter(|_| rollback.is_none()).filter(is_other)
    }

    pub fn rolled_back(&self, reason: String, now: Timestamp) -> Option<Self> {
        let fallback = Candidate { variables: self.progress.variables.clone(), ..self.fallback()?.clone() };
        let mut back = Self::accept(Some(self), fallback, self.progress.upgrade, now);
        back.progress.forced_generation = self.progress.forced_generation;
        back.progress.forced_request = self.progress.forced_request;
        back.progress.rollback = Some(Rollback { reason, failed: Some(self.progress.origin.clone()) });
        Some(back)
    }

    /// Every object that an override could be about.
    pub fn objects(&self) -> impl Iterator<Item = &ObjectId> {
        let Contents { target, carried, abandoned, .. } = &*self.contents;
        target
            .iter()
            .chain(carried)
            .chain(abandoned)
            .map(|manifest| &manifest.id)
            .chain(&self.progress.retained)
    }

    /// The manifest that an earlier release had for the object.
    pub fn earlier(&self, id: &ObjectId) -> Option<&Arc<Manifest>> {
        self.contents.carried.iter().chain(&self.contents.abandoned).find(|manifest| manifest.id == *id)
    }

    pub fn new(progress: Progress, mut contents: Contents) -> Self {
        if progress.phase == Phase::Completed {
            contents = Contents { target: contents.target, ..Contents::default() };
        }
        Self { progress, contents: Arc::new(contents) }
    }

    pub fn has_started(&self, stage: Stage) -> bool {
        Phase::Applying(stage) <= self.progress.phase
    }

    pub fn in_force(&self) -> BTreeMap<ObjectId, InForce> {
        let Contents { target, unchanged, carried, .. } = &*self.contents;
        let unchanged: HashSet<&ObjectId> = unchanged.iter().collect();
        let carried = carried
            .iter()
            .filter(|manifest| {
                self.progress.phase < Phase::Pruning && !self.progress.withdrawn.contains(&manifest.id)
            })
            .map(|manifest| (manifest, false));
        let target = target.iter().map(|manifest| (manifest, self.has_started(manifest.stage)));
        let target = target.filter(|(manifest, opened)| *opened || unchanged.contains(&manifest.id));
        let is_arriving = |manifest: &Manifest| {
            self.progress.phase == Phase::Applying(manifest.stage) && !unchanged.contains(&manifest.id)
        };
        let entry = |(manifest, opened): (&Arc<Manifest>, bool)| {
            let arriving = opened && is_arriving(manifest);
            (manifest.id.clone(), InForce { manifest: manifest.clone(), opened, arriving })
        };
        let mut in_force: BTreeMap<_, _> = carried.map(entry).collect();
        in_force.extend(target.map(entry));
        in_force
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
        Self {
            progress: Progress { phase, since: now, ..self.progress.clone() },
            contents: self.contents.clone(),
        }
    }

    pub fn dropped(&self) -> Vec<Dropped> {
        // Where delete manifests do nothing, what an earlier attempt made is pruned instead.
        let accounted = self
            .contents
            .target
            .iter()
            .filter(|manifest| self.progress.deletes() || manifest.intent != Intent::Delete);
        let mut seen: HashSet<&ObjectId> = accounted.map(|manifest| &manifest.id).collect();
        let earlier = self.contents.carried.iter().chain(&self.contents.abandoned);
        let earlier = earlier.map(|manifest| {
            (&manifest.id, manifest.stage, manifest.keep || manifest.intent == Intent::CreateOnly)
        });
        let retained = self.progress.retained.iter().map(|id| (id, Stage::Last, true));
        let dropped = earlier.chain(retained).filter(|(id, ..)| seen.insert(id));
        dropped.map(|(id, stage, keep)| Dropped { id: id.clone(), stage, keep }).collect()
    }

    pub fn completed(&self, retained: BTreeSet<ObjectId>, now: Timestamp) -> Self {
        let target = self.contents.target.clone();
        let jobs: HashSet<&ObjectId> =
            target.iter().filter(|manifest| manifest.run.is_some()).map(|manifest| &manifest.id).collect();
        let mut progress =
            Progress { phase: Phase::Completed, since: now, retained, ..self.progress.clone() };
        progress.runs.retain(|id, _| jobs.contains(id));
        let sources = &mut progress.completed_sources;
        sources.retain(|(version, _)| *version != progress.version);
        sources.push((progress.version.clone(), progress.source));
        sources.drain(..sources.len().saturating_sub(COMPLETED_SOURCES));
        Self::new(progress, Contents { target, ..Contents::default() })
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::payload::tests::select_files;

    /// Object number to stage and content.
    type Release = BTreeMap<u8, (u8, u8)>;

    fn candidate(release: &Release) -> Candidate {
        let files: Vec<(String, String)> = release
            .iter()
            .map(|(name, (stage, content))| {
                let text = format!("{{apiVersion: v1, kind: ConfigMap, metadata: {{name: c{name}}}, data: {{a: c{content}}}}}");
                (format!("{stage}-x/{name}.yaml"), text)
            })
            .collect();
        Candidate {
            version: "1".into(),
            source: Digest::of([""]),
            manifests: select_files(&files).unwrap().manifests,
            origin: Origin::default(),
            variables: [].into(),
            known_capabilities: [].into(),
            enabled_capabilities: [].into(),
        }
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
                let mut inventory = Inventory::accept(last.as_ref(), candidate(release), true, now);
                for step in 0..=*steps {
                    if step > 0 && inventory.progress.phase == Phase::Pruning {
                        inventory.dropped().iter().for_each(|dropped| _ = cluster.remove(&dropped.id));
                        inventory = inventory.completed(BTreeSet::new(), now);
                        let target = inventory.contents.target.iter().map(|manifest| (manifest.id.clone(), manifest.digest));
                        prop_assert_eq!(&cluster, &target.collect());
                        break;
                    } else if step > 0 {
                        let next = inventory.advanced(now);
                        prop_assert!(next.progress.phase > inventory.progress.phase);
                        inventory = next;
                    }
                    for (id, InForce { manifest, opened, .. }) in inventory.in_force() {
                        let before = cluster.insert(id, manifest.digest);
                        prop_assert!(opened || before == Some(manifest.digest));
                        prop_assert!(!opened || inventory.has_started(manifest.stage));
                    }
                }
                last = Some(inventory);
            }
        }
    }
}
