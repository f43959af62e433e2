//! What a new rollout must remember of the time before it, for its gates and its way back.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap, HashSet},
    sync::Arc,
};

use super::{Contents, Desired, Findings, Inventory, Progress, Release};
use crate::{
    api::{
        cluster_version::{HistoryEntry, HistoryState},
        object_id::ObjectId,
    },
    manifest::Manifest,
    util::digest::Digest,
};

/// They are stored in one Secret, beside the rest of the progress.
const REMEMBERED: usize = 1000;

/// The manifests of the last completed release.
pub struct LastCompleted(HashMap<ObjectId, Digest>);

impl LastCompleted {
    pub fn of(release: Option<&Release>) -> Self {
        let manifests = release.iter().flat_map(|release| &release.manifests);
        Self(manifests.map(|manifest| (manifest.id.clone(), manifest.digest)).collect())
    }

    fn has(&self, manifest: &Manifest) -> bool {
        self.0.get(&manifest.id) == Some(&manifest.digest)
    }

    /// What was replaced on the way here may be replaced on the way back, or by a correction. The object's
    /// age tells whether it was: one that was changed in place may hold data that a new one would not.
    pub fn allow_undoing_replacements(
        &self,
        mut target: Vec<Arc<Manifest>>,
        in_force: &BTreeMap<ObjectId, Desired>,
        history: &[HistoryEntry],
        going_back: bool,
    ) -> Vec<Arc<Manifest>> {
        let unfinished = history.iter().take_while(|entry| entry.state == HistoryState::Partial);
        let Some(since) = unfinished.last().or(history.first()).map(|entry| entry.started_time.0) else {
            return target;
        };
        for manifest in &mut target {
            let held = in_force.get(&manifest.id).map(|held| &held.manifest);
            let held = held.filter(|held| held.replace || (held.replace_since.is_some() && !self.has(held)));
            if held.is_some_and(|held| going_back || !self.has(held)) && !manifest.replace {
                *manifest = Arc::new(manifest.replacing_since(since));
            }
        }
        target
    }

    /// An object that an interrupted rollout brought has yet to prove itself, so it is not among them.
    pub fn unhealthy_before(&self, contents: &Contents, unhealthy: &HashSet<ObjectId>) -> BTreeSet<ObjectId> {
        let unchanged: HashSet<&ObjectId> = contents.unchanged.iter().collect();
        let excused = contents.target.iter().filter(|manifest| {
            unhealthy.contains(&manifest.id)
                && manifest.run.is_none()
                && unchanged.contains(&manifest.id)
                && self.has(manifest)
        });
        excused.take(REMEMBERED).map(|manifest| manifest.id.clone()).collect()
    }
}

impl Inventory {
    /// Which of these unhealthy objects the rollout would not wait for.
    pub fn excusable<'a>(&self, unhealthy: impl Iterator<Item = &'a ObjectId>) -> BTreeSet<ObjectId> {
        LastCompleted::of(self.contents.fallback.as_ref())
            .unhealthy_before(&self.contents, &unhealthy.cloned().collect())
    }
}

/// The DaemonSets that have pods, and whose placement the rollout changes; nodes also go for reasons of their
/// own. Those of an interrupted rollout are among them, since it may have emptied them already.
pub fn had_pods(previous: Option<&Progress>, contents: &Contents, findings: &Findings) -> BTreeSet<ObjectId> {
    let placement = |manifests: &[Arc<Manifest>], id: &ObjectId| {
        let object = manifests.iter().find(|manifest| manifest.id == *id)?.object();
        Some(
            ["nodeName", "nodeSelector", "affinity", "tolerations"]
                .map(|key| object["spec"]["template"]["spec"][key].clone()),
        )
    };
    let moved = findings
        .has_pods
        .iter()
        .filter(|id| placement(&contents.target, id) != placement(&contents.carried, id));
    let all = moved.chain(previous.into_iter().flat_map(|previous| &previous.had_pods));
    all.filter(|id| !contents.unchanged.contains(id)).take(REMEMBERED).cloned().collect()
}
