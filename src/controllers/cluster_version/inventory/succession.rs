//! The part of a rollout in which new pods of mainstay may replace the old ones.

use std::{sync::Arc, time::Duration};

use serde_json::Value;

use super::{Inventory, Phase};
use crate::{
    api::object_id::{DEPLOYMENT, ObjectId},
    apply::delete::operator::NAME,
    manifest::{Intent, Manifest},
};

/// How long a new replica must have led before its stage ends.
const PROBATION: Duration = Duration::from_secs(15);

pub struct Succession {
    /// The Deployment as it last completed.
    pub before: Value,
    pub after: Arc<Manifest>,
    /// How long the present stage's new pods must be ready. The last old one is told to stop after `minReadySeconds`.
    pub settle: Duration,
}

pub fn own_deployment<'a>(manifests: &'a [Arc<Manifest>], namespace: &str) -> Option<&'a Arc<Manifest>> {
    let id = ObjectId::new(DEPLOYMENT, namespace, NAME);
    manifests.iter().find(|manifest| manifest.id == id && manifest.intent == Intent::Hold)
}

impl Succession {
    /// In mainstay's stage, and up to it if this rollout interrupted one. `None` where there is no way back.
    pub fn of(inventory: &Inventory, namespace: &str) -> Option<Self> {
        let manifest = own_deployment(&inventory.contents.target, namespace)?;
        let is_own_stage = inventory.progress.phase == Phase::Applying(manifest.stage);
        let is_inherited = inventory.has_interrupted_succession(manifest);
        let fallback = inventory.fallback().filter(|_| is_own_stage || is_inherited)?;
        let (before, after) = (own_deployment(&fallback.manifests, namespace)?.object(), manifest.object());
        let min_ready =
            after["spec"]["minReadySeconds"].as_u64().and_then(|seconds| u32::try_from(seconds).ok());
        let probation = Duration::from_secs(min_ready.unwrap_or(0).into()) + PROBATION;
        let settle = if is_own_stage { probation } else { Duration::ZERO };
        (is_inherited || before["spec"]["template"] != after["spec"]["template"]).then(|| Self {
            before,
            after: manifest.clone(),
            settle,
        })
    }
}

impl Inventory {
    /// Whether the pods of an earlier rollout, which never passed mainstay's stage, may still be there.
    pub fn has_interrupted_succession(&self, own: &Manifest) -> bool {
        self.progress.withdrawn.contains(&own.id) && self.progress.phase <= Phase::Applying(own.stage)
    }

    /// The same, where the target has no mainstay to take their place.
    pub fn drops_succession(&self, namespace: &str) -> bool {
        self.progress.withdrawn.contains(&ObjectId::new(DEPLOYMENT, namespace, NAME))
            && own_deployment(&self.contents.target, namespace).is_none()
    }

    /// mainstay's Deployment, during a succession. The next rollout does not hold it until its stage, so that
    /// abandoned pods are not asked for, and the watchdog can bring the old ones back at once.
    pub(super) fn successors(&self) -> impl Iterator<Item = ObjectId> {
        let candidates = self.contents.target.iter().filter(|manifest| manifest.id.name() == NAME);
        candidates
            .filter_map(|manifest| Some(Succession::of(self, manifest.id.namespace())?.after.id.clone()))
    }
}
