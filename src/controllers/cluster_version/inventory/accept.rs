//! The inventory that a rollout starts with, and what it inherits from the one before.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap, HashSet},
    sync::Arc,
};

use jiff::Timestamp;

use super::{
    Contents, Desired, Inventory, LastRollout, Origin, Phase, Progress, Release, Rollback, Shaping, Soaking,
    before_rollout, history, hooks, restarts,
};
use crate::{
    api::{
        cluster_version::{HistoryEntry, Update},
        object_id::ObjectId,
    },
    manifest::{Intent, Manifest, stage::Stage},
    util::digest::Digest,
};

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
    /// The release has been rolled out already, under an inventory that is lost.
    pub is_running: bool,
    /// See `UpdateRequest::last_rollout`.
    pub last_rollout: Option<LastRollout>,
    /// An earlier ClusterVersion of this name has left objects, and no record.
    pub has_unknown_past: bool,
}

impl Findings {
    /// The release that a lost inventory held, if that was complete and has been read again exactly.
    fn running_before(&self) -> Option<&Release> {
        let (last, read) = self.last_rollout.as_ref().zip(self.last_completed.as_ref())?;
        (last.is_whole()
            && read.origin.as_found.is_none()
            && last.is_of(&read.version, read.source, &read.origin))
        .then_some(read)
    }
}

impl Inventory {
    /// Starts a rollout, unless the release is running already. Whatever an interrupted one may have written stays listed.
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
        let last_rollout = findings.last_rollout.as_ref();
        let going_back = history::is_going_back(history, &version)
            || (previous.is_none_or(Self::lacks_manifests) && history::is_on_the_way_back(history, &version));
        let desired = previous.map(Self::desired).unwrap_or_default();
        let last = before_rollout::LastCompleted::of(fallback.as_ref());
        let target = last.allow_undoing_replacements(manifests, &desired, history, going_back);
        let shapings = previous.map(|previous| previous.contents.shapings.clone()).unwrap_or_default();
        let mut contents = Contents { target, fallback, shapings, ..Contents::default() };
        contents.note_shaping(&origin, findings.shaping.clone());
        let held = desired.iter().filter(|(_, held)| held.manifest.intent != Intent::Delete);
        let held_before: HashSet<ObjectId> = held.map(|(id, _)| id.clone()).collect();
        if let Some(previous) = previous {
            carry_over(&mut contents, previous, desired, &held_before);
        }
        if let Some(running) = findings.running_before() {
            contents.unchanged = unchanged(&contents.target, running, findings);
        }
        let spent = spent(previous, &held_before, &contents.target, going_back, findings);
        contents.adopted = Some(adopted(previous, findings));
        let serial = Self::last_serial(previous, history);
        let withdrawn = previous.into_iter().flat_map(Self::successors).collect();
        let unfinished_hooks = previous.map(hooks::unfinished).unwrap_or_default();
        let is_backups = |Self { progress, .. }: &Self| progress.is_outdated() && progress.version == version;
        let is_no_upgrade = going_back || previous.is_some_and(is_backups);
        let (earlier, previous) = (previous, previous.map(|previous| &previous.progress));
        let mut retained = previous.map(|previous| previous.retained.clone()).unwrap_or_default();
        // A release has taken the object again, which ends what a delete manifest began.
        retained.0.retain(|id, retention| retention.uid.is_none() || !held_before.contains(id));
        let mut deleting = previous.map(|previous| previous.deleting.clone()).unwrap_or_default();
        deleting.retain(|id, _| !held_before.contains(id) && !spent.contains(id));
        if let Some(last) = last_rollout {
            let named: HashSet<&ObjectId> = contents.target.iter().map(|manifest| &manifest.id).collect();
            retained.add_abandoned(last.added.iter().filter(|id| !named.contains(id)));
        }
        retained.add_strays(&findings.strays);
        let mut progress = Progress {
            repeat: history::completed(history).next() == Some(&version),
            returning: history::completed(history).any(|completed| *completed == version),
            deleting,
            upgrade: history::completed(history).any(|completed| *completed != version),
            version,
            source,
            selected,
            serial: last_rollout.map_or(serial, |last| last.serial.max(serial)).saturating_add(1),
            completed_sources: previous
                .map(|previous| previous.completed_sources.clone())
                .or_else(|| {
                    last_rollout.filter(|_| !history.is_empty()).map(|last| last.completed_sources.clone())
                })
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
            withdrawn,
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
            regained: BTreeSet::new(),
            amendments: 0,
            health_checks,
            kube_version,
            due_hooks: BTreeSet::new(),
            unfinished_hooks,
            soak: Soaking::default(),
            auto_update_from: findings.auto_update_from.clone(),
            history: Vec::new(),
        };
        let repeated = last_rollout.filter(|last| last.is_same_release(&progress));
        progress.due_hooks = hooks::due(earlier, &contents, findings, repeated, is_no_upgrade);
        // Each of these knows of later runs than the one before.
        if let Some(last) = findings.last_completed.as_ref().filter(|_| previous.is_none()) {
            progress.count_as_done(&last.manifests);
        }
        last_rollout.iter().for_each(|last| last.add_to(&mut progress));
        if !findings.is_running {
            return Self::new(progress, contents);
        } else if !repeated.is_some_and(|last| last.is_complete) {
            progress.count_as_done(&contents.target);
        }
        // A rollout would write over drift that is only to be reported, and leave later stages without repair.
        Self::new(progress, contents).in_force()
    }

    /// Starts the way back to the fallback, if there is one.
    pub fn rolled_back(&self, reason: String, history: &[HistoryEntry], now: Timestamp) -> Option<Self> {
        let mut fallback = Release { variables: self.progress.variables.clone(), ..self.fallback()?.clone() };
        restarts::mark(&mut fallback.manifests, self, now);
        // A credential that was rotated meanwhile may be revoked, so the held release gets one try with the new one.
        let has_stale_values = fallback.version != self.progress.version
            && fallback.origin.external != self.progress.origin.external;
        let mut back = Self::accept(Some(self), fallback, history, &Findings::default(), now);
        (back.progress.had_pods, back.progress.due_hooks) = Default::default();
        let held = self.contents.target.iter().filter(|manifest| manifest.intent != Intent::Delete);
        let kept: HashSet<&ObjectId> = held.map(|manifest| &manifest.id).collect();
        let ids = back.contents.target.iter().map(|manifest| &manifest.id);
        back.progress.regained =
            ids.filter(|id| !kept.contains(id) || self.progress.regained.contains(id)).cloned().collect();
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
}

/// Sorts the manifests of the rollout before into `unchanged`, `carried` and `awaiting_prune`.
fn carry_over(
    contents: &mut Contents,
    previous: &Inventory,
    desired: BTreeMap<ObjectId, Desired>,
    held_before: &HashSet<ObjectId>,
) {
    let digests: HashMap<ObjectId, Digest> =
        contents.target.iter().map(|manifest| (manifest.id.clone(), manifest.digest)).collect();
    let kept: HashSet<&ObjectId> = previous
        .contents
        .target
        .iter()
        .filter(|manifest| manifest.keep)
        .map(|manifest| &manifest.id)
        .collect();
    // What a delete manifest names is pruned if the manifest never gets to it.
    let earlier = previous.contents.carried.iter().chain(&previous.contents.awaiting_prune);
    contents.awaiting_prune.extend(earlier.filter(|manifest| !held_before.contains(&manifest.id)).cloned());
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
            contents.carried.push(if keep == manifest.keep { manifest } else { Arc::new(manifest.kept()) });
        }
    }
}

/// What `carry_over` would find unchanged, but for objects that someone else has put in place meanwhile.
fn unchanged(target: &[Arc<Manifest>], running: &Release, findings: &Findings) -> Vec<ObjectId> {
    let before: HashSet<_> =
        running.manifests.iter().map(|manifest| (&manifest.id, manifest.digest)).collect();
    let ours: HashSet<&ObjectId> = findings.strays.iter().chain(&findings.absent).collect();
    let is_same = |manifest: &&Arc<Manifest>| {
        manifest.intent != Intent::Delete
            && ours.contains(&manifest.id)
            && before.contains(&(&manifest.id, manifest.digest))
    };
    target.iter().filter(is_same).map(|manifest| manifest.id.clone()).collect()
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
    let is_unknown = |previous: &Inventory| previous.progress.is_outdated();
    let may_have_acted = going_back || findings.has_unknown_past || previous.is_some_and(is_unknown);
    // Whatever takes the name after this is not what the manifest was written for.
    let deleting =
        target.iter().filter(|manifest| manifest.intent == Intent::Delete).map(|manifest| &manifest.id);
    spent.extend(deleting.filter(|id| may_have_acted || findings.absent.contains(id)).cloned());
    spent
}

/// What `Contents::adopted` is for the next rollout.
fn adopted(previous: Option<&Inventory>, findings: &Findings) -> BTreeSet<ObjectId> {
    let taken = previous.map(Inventory::taken).unwrap_or_default();
    // A way back that was taken from the live objects leaves some out, and must not prune those.
    let is_partial = findings.last_completed.as_ref().is_some_and(|last| last.origin.as_found.is_some());
    let record = findings.last_rollout.as_ref().filter(|_| !is_partial);
    let is_made = |id: &&ObjectId| record.is_some_and(|last| last.has_made(id));
    let made: HashSet<&ObjectId> = findings.strays.iter().filter(is_made).collect();
    let recorded = previous.and_then(|previous| previous.contents.adopted.as_ref());
    let before = taken.iter().copied().filter(|id| recorded.is_none_or(|adopted| adopted.contains(id)));
    let now = findings.existing.iter().filter(|id| !taken.contains(id) && !made.contains(id));
    before.chain(now).filter(|id| !findings.absent.contains(id)).cloned().collect()
}
