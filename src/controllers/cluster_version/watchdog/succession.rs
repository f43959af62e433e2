//! The stage of a rollout in which new pods of mainstay replace the old ones.

use std::{sync::Arc, time::Duration};

use serde_json::Value;

use crate::{
    api::object_id::{DEPLOYMENT, ObjectId},
    apply::delete::operator::NAME,
    controllers::cluster_version::inventory::{Inventory, Phase},
    manifest::{Intent, Manifest},
};

/// How long a new replica must have led before its stage ends.
const PROBATION: Duration = Duration::from_secs(15);

pub struct Succession {
    /// The Deployment as it last completed.
    pub before: Value,
    pub after: Arc<Manifest>,
    /// How long the new pods must be ready. The last old one is told to stop after `minReadySeconds`.
    pub settle: Duration,
}

pub fn own_deployment<'a>(manifests: &'a [Arc<Manifest>], namespace: &str) -> Option<&'a Arc<Manifest>> {
    let id = ObjectId::new(DEPLOYMENT, namespace, NAME);
    manifests.iter().find(|manifest| manifest.id == id && manifest.intent == Intent::Hold)
}

impl Succession {
    /// `None` in any other stage, and where there is no way back.
    pub fn of(inventory: &Inventory, namespace: &str) -> Option<Self> {
        let manifest = own_deployment(&inventory.contents.target, namespace)
            .filter(|manifest| inventory.progress.phase == Phase::Applying(manifest.stage))?;
        let before = own_deployment(&inventory.fallback()?.manifests, namespace)?.object();
        let after = manifest.object();
        let min_ready =
            after["spec"]["minReadySeconds"].as_u64().and_then(|seconds| u32::try_from(seconds).ok());
        let settle = Duration::from_secs(min_ready.unwrap_or(0).into()) + PROBATION;
        (before["spec"]["template"] != after["spec"]["template"]).then(|| Self {
            before,
            after: manifest.clone(),
            settle,
        })
    }
}
