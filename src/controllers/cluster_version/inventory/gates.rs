//! What a new rollout must remember of the time before it, for its gates and its way back.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap, HashSet},
    sync::Arc,
};

use super::{Contents, Desired, Findings, Inventory, Progress, Release};
use crate::{api::object_id::ObjectId, manifest::Manifest, util::digest::Digest};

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

    /// What may have been replaced on the way here may be replaced on the way back, or by a correction.
    pub fn allow_undoing_replacements(
        &self,
        mut target: Vec<Arc<Manifest>>,
        in_force: &BTreeMap<ObjectId, Desired>,
        going_back: bool,
    ) -> Vec<Arc<Manifest>> {
        for manifest in &mut target {
            let held = in_force.get(&manifest.id).map(|held| &held.manifest);
            let was_replaced = held.is_some_and(|held| held.replace && (going_back || !self.has(held)));
            if was_replaced && !manifest.replace {
                *manifest = Arc::new(manifest.replacing());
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

/// With those of an interrupted rollout, which may have emptied them already.
pub fn had_pods(previous: Option<&Progress>, contents: &Contents, findings: &Findings) -> BTreeSet<ObjectId> {
    let all = findings.has_pods.iter().chain(previous.into_iter().flat_map(|previous| &previous.had_pods));
    all.filter(|id| !contents.unchanged.contains(id)).take(REMEMBERED).cloned().collect()
}
