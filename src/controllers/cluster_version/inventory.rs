//! What a ClusterVersion has accepted and how far it has got. Stored, so that it outlives the
//! process and the release folder.

mod before_rollout;
mod dropped;
pub mod history;
mod hooks;
mod migration;
mod progress;
pub mod restarts;
pub mod retained;
pub mod seals;
mod shaping;
pub mod source_copy;
pub mod store;

use std::{
    collections::{BTreeMap, BTreeSet, HashMap, HashSet},
    sync::Arc,
};

pub use dropped::Dropped;
use jiff::Timestamp;
pub use progress::{Origin, Phase, Progress, Rollback, Run, Soaking};
use retained::Retained;
use serde::{Deserialize, Serialize};
pub use shaping::Shaping;

use crate::{
    api::{
        cluster_version::{HealthCheck, HistoryEntry, Update},
        object_id::ObjectId,
        version::Version,
    },
    apply::delete::{Cause, retention::Retention},
    manifest::{Intent, Manifest, kube_version::KubeVersions, overrides::Overrides, stage::Stage},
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

impl Contents {
    /// Lists the new one, if it shaped a release of this origin, and drops those that shaped neither that nor the fallback.
    fn note_shaping(&mut self, origin: &Origin, new: Option<Arc<Shaping>>) {
        if let Some((digest, new)) = origin.shaping.zip(new) {
            self.shapings.retain(|(known, _)| *known != digest);
            self.shapings.push((digest, new));
        }
        let needed = [origin.shaping, self.fallback.as_ref().and_then(|last| last.origin.shaping)];
        self.shapings.retain(|(digest, _)| needed.contains(&Some(*digest)));
    }
}

/// A release that passed every check.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Release {
    pub version: Version,
    pub source: Digest,
    pub origin: Origin,
    pub variables: BTreeSet<String>,
    /// In stage order.
    pub manifests: Vec<Arc<Manifest>>,
    pub known_capabilities: BTreeSet<String>,
    pub enabled_capabilities: BTreeSet<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub health_checks: Vec<HealthCheck>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub kube_version: Option<KubeVersions>,
}

impl Release {
    /// With no version or origin.
    pub fn of(manifests: Vec<Arc<Manifest>>) -> Self {
        let (version, origin, variables, known_capabilities, enabled_capabilities) = Default::default();
        Self {
            version,
            source: Digest::of([""]),
            origin,
            variables,
            manifests,
            known_capabilities,
            enabled_capabilities,
            health_checks: Vec::new(),
            kube_version: None,
        }
    }

    pub fn selected(&self) -> Digest {
        let manifests = self.manifests.iter();
        let mut parts: Vec<String> =
            manifests.map(|manifest| format!("{} {}", manifest.stage, manifest.digest)).collect();
        parts.sort();
        parts.extend(self.health_checks.iter().map(|check| serde_json::json!(check).to_string()));
        parts.extend(self.kube_version.iter().map(ToString::to_string));
        Digest::of(parts.iter().chain(&self.enabled_capabilities))
    }
}

/// A manifest that the cluster must match now.
pub struct Desired {
    pub manifest: Arc<Manifest>,
    /// It belongs to a stage of the target that has started, so the rollout waits for it.
    pub stage_started: bool,
    /// Its stage is the one under way, and it differs from what was in force before.
    pub changed: bool,
}

/// What the checks of a release found in the cluster.
#[derive(Clone, Default)]
pub struct Findings {
    /// Objects of the release that exist, and that do not. Of the rest nothing is known.
    pub existing: HashSet<ObjectId>,
    pub absent: HashSet<ObjectId>,
    /// Objects with the release's label that a lost inventory had listed.
    pub strays: Vec<ObjectId>,
    /// The release that a lost inventory would have gone back to.
    pub last_completed: Option<Release>,
    /// The checks that it would have failed but for a waiver.
    pub waived: BTreeSet<String>,
    /// Objects that are unhealthy now, and DaemonSets that have pods.
    pub unhealthy: HashSet<ObjectId>,
    pub has_pods: HashSet<ObjectId>,
    /// See `Progress::in_place_of`.
    pub in_place_of: Option<Rollback>,
    pub auto_update_from: Option<Update>,
    pub shaping: Option<Arc<Shaping>>,
    /// The spec has other values or patches, which are yet to be checked.
    pub leaves_values_waiting: bool,
}

impl Inventory {
    /// Starts a rollout. Whatever an interrupted one may have written stays listed.
    pub fn accept(
        previous: Option<&Self>,
        candidate: Release,
        history: &[HistoryEntry],
        findings: &Findings,
        now: Timestamp,
    ) -> Self {
        let selected = candidate.selected();
        let Release {
            version,
            source,
            origin,
            variables,
            manifests,
            known_capabilities,
            enabled_capabilities,
            health_checks,
            kube_version,
        } = candidate;
        let fallback = previous.and_then(Self::last_completed).or_else(|| findings.last_completed.clone());
        let is_lost = previous.is_none_or(|previous| previous.contents.target.is_empty());
        let going_back = history::is_going_back(history, &version)
            || (is_lost && history::is_on_the_way_back(history, &version));
        let desired = previous.map(Self::desired).unwrap_or_default();
        let last = before_rollout::LastCompleted::of(fallback.as_ref());
        let target = last.allow_undoing_replacements(manifests, &desired, history, going_back);
        let shapings = previous.map(|previous| previous.contents.shapings.clone()).unwrap_or_default();
        let mut contents = Contents { target, fallback, shapings, ..Contents::default() };
        contents.note_shaping(&origin, findings.shaping.clone());
        let digests: HashMap<ObjectId, Digest> =
            contents.target.iter().map(|manifest| (manifest.id.clone(), manifest.digest)).collect();
        let held = desired.iter().filter(|(_, held)| held.manifest.intent != Intent::Delete);
        let held_before: HashSet<ObjectId> = held.map(|(id, _)| id.clone()).collect();
        if let Some(previous) = previous {
            let kept: HashSet<&ObjectId> = previous
                .contents
                .target
                .iter()
                .filter(|manifest| manifest.keep)
                .map(|manifest| &manifest.id)
                .collect();
            // What a delete manifest names is pruned if the manifest never gets to it.
            let earlier = previous.contents.carried.iter().chain(&previous.contents.awaiting_prune);
            contents
                .awaiting_prune
                .extend(earlier.filter(|manifest| !held_before.contains(&manifest.id)).cloned());
            for Desired { manifest, changed, .. } in desired.into_values() {
                if manifest.intent == Intent::Delete {
                    continue;
                } else if !changed
                    && !previous.progress.unwritten.contains(&manifest.id)
                    && digests.get(&manifest.id) == Some(&manifest.digest)
                {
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
        let spent = spent(previous, &held_before, &contents.target, going_back, findings);
        contents.adopted = Some(adopted(previous, findings));
        let unfinished_hooks = previous.map(hooks::unfinished).unwrap_or_default();
        let due_hooks = hooks::due(previous, &contents, findings, going_back);
        let previous = previous.map(|previous| &previous.progress);
        let mut retained = previous.map(|previous| previous.retained.clone()).unwrap_or_default();
        // A release has taken the object again, which ends what a delete manifest began.
        retained.0.retain(|id, retention| retention.uid.is_none() || !held_before.contains(id));
        let mut deleting = previous.map(|previous| previous.deleting.clone()).unwrap_or_default();
        deleting.retain(|id, _| !held_before.contains(id) && !spent.contains(id));
        for id in &findings.strays {
            retained
                .0
                .entry(id.clone())
                .or_insert_with(|| Retention::for_good("was in an inventory that is lost"));
        }
        let progress = Progress {
            repeat: history::completed(history).next() == Some(&version),
            returning: history::completed(history).any(|completed| *completed == version),
            deleting,
            upgrade: history::completed(history).any(|completed| *completed != version),
            version,
            source,
            selected,
            serial: previous.map_or(1, |previous| previous.serial + 1),
            completed_sources: previous
                .map(|previous| previous.completed_sources.clone())
                .unwrap_or_default(),
            completed_shapings: previous
                .map(|previous| previous.completed_shapings.clone())
                .unwrap_or_default(),
            forced_generation: None,
            forced_request: None,
            forced: false,
            waived: findings.waived.clone(),
            going_back,
            spent,
            started: now,
            phase: Phase::Applying(contents.target.first().map_or(Stage::Last, |manifest| manifest.stage)),
            since: now,
            runs: previous.map(|previous| previous.runs.clone()).unwrap_or_default(),
            retained,
            known_capabilities,
            enabled_capabilities,
            origin,
            variables,
            paused: false,
            withdrawn: BTreeSet::new(),
            rollback: None,
            in_place_of: findings.in_place_of.clone(),
            interrupted: None,
            unhealthy_before: last.unhealthy_before(&contents, &findings.unhealthy),
            had_pods: if going_back {
                BTreeSet::new()
            } else {
                before_rollout::had_pods(previous, &contents, findings)
            },
            unwritten: BTreeSet::new(),
            amendments: 0,
            health_checks,
            kube_version,
            due_hooks,
            unfinished_hooks,
            soak: Soaking::default(),
            auto_update_from: findings.auto_update_from.clone(),
            history: Vec::new(),
        };
        Self::new(progress, contents)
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

    /// What shaped the accepted release. `None` if that was not recorded.
    pub fn shaping(&self) -> Option<&Shaping> {
        let mut known = self.contents.shapings.iter();
        known.find(|(digest, _)| Some(*digest) == self.progress.origin.shaping).map(|(_, shaping)| &**shaping)
    }

    /// Records what shaped the accepted release, unless that is known. Returns whether it was news.
    pub fn record_shaping(&mut self, shaping: Arc<Shaping>) -> bool {
        let is_news = self.shaping().is_none();
        if is_news {
            Arc::make_mut(&mut self.contents).note_shaping(&self.progress.origin, Some(shaping));
            self.progress.amendments += 1;
        }
        is_news
    }

    /// Whether this is the accepted release, with the same values, and its manifests are lost.
    pub fn has_lost(&self, release: &Release) -> bool {
        let Progress { version, source, origin, .. } = &self.progress;
        self.contents.target.is_empty()
            && (version, source, origin.shaping)
                == (&release.version, &release.source, release.origin.shaping)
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

    pub fn rolled_back(&self, reason: String, history: &[HistoryEntry], now: Timestamp) -> Option<Self> {
        let mut fallback = Release { variables: self.progress.variables.clone(), ..self.fallback()?.clone() };
        restarts::mark(&mut fallback.manifests, self, now);
        // A credential that was rotated meanwhile may be revoked, so the held release gets one try with the new one.
        let has_stale_values = fallback.version != self.progress.version
            && fallback.origin.external != self.progress.origin.external;
        let mut back = Self::accept(Some(self), fallback, history, &Findings::default(), now);
        (back.progress.had_pods, back.progress.due_hooks) = Default::default();
        // The spec still asks for the release that failed first.
        let asked = self.progress.given_up().map_or(&self.progress.origin, |(_, failed)| failed);
        let failed =
            Origin { shaping: self.progress.origin.shaping.filter(|_| !has_stale_values), ..asked.clone() };
        (back.progress.upgrade, back.progress.going_back) = (self.progress.upgrade, true);
        back.progress.forced_generation = self.progress.forced_generation;
        back.progress.forced_request = self.progress.forced_request;
        back.progress.auto_update_from = self.progress.auto_update_from.clone();
        back.progress.rollback = Some(Rollback { reason, failed: Some(failed) });
        Some(back)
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

    pub fn new(progress: Progress, mut contents: Contents) -> Self {
        if progress.phase == Phase::Completed {
            let Contents { target, adopted, shapings, .. } = contents;
            contents = Contents { target, adopted, shapings, ..Contents::default() };
            contents.note_shaping(&progress.origin, None);
        }
        Self { progress, contents: Arc::new(contents) }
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
        progress.runs.retain(|id, _| jobs.contains(id));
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

/// What `Progress::spent` is for the next rollout.
fn spent(
    previous: Option<&Inventory>,
    held_before: &HashSet<ObjectId>,
    target: &[Arc<Manifest>],
    going_back: bool,
    findings: &Findings,
) -> BTreeSet<ObjectId> {
    let mut spent = previous.map(|previous| previous.progress.spent.clone()).unwrap_or_default();
    spent.retain(|id| !held_before.contains(id));
    // Whatever takes the name after this is not what the manifest was written for.
    let deleting =
        target.iter().filter(|manifest| manifest.intent == Intent::Delete).map(|manifest| &manifest.id);
    spent.extend(deleting.filter(|id| going_back || findings.absent.contains(id)).cloned());
    spent
}

/// What `Contents::adopted` is for the next rollout.
fn adopted(previous: Option<&Inventory>, findings: &Findings) -> BTreeSet<ObjectId> {
    let taken = previous.map(Inventory::taken).unwrap_or_default();
    let recorded = previous.and_then(|previous| previous.contents.adopted.as_ref());
    let before = taken.iter().copied().filter(|id| recorded.is_none_or(|adopted| adopted.contains(id)));
    let now = findings.existing.iter().filter(|id| !taken.contains(id));
    before.chain(now).filter(|id| !findings.absent.contains(id)).cloned().collect()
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
