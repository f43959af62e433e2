//! A short record of the last rollout that outlasts the inventory, to tell what a backup does not know.
//!
//! It is kept in `kube-system`, since mainstay's own namespace is lost and restored with the inventory.

use std::{
    collections::{BTreeMap, BTreeSet, HashSet},
    sync::Arc,
};

use k8s_openapi::{api::core::v1::Secret, apimachinery::pkg::apis::meta::v1::OwnerReference};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::sync::watch;

use super::{
    Inventory, Phase, Progress, Run,
    progress::pairs,
    secrets::{data, pack, secret, unpack},
};
use crate::{
    api::{object_id::ObjectId, version::Version},
    controllers::cluster_version::context::Context,
    k8s::{
        discovery::Resource,
        dynamic_api::DynamicApi,
        error::{ApiError, Class},
    },
    manifest::Intent,
    util::{backoff::Backoff, digest::Digest},
};

const NAMESPACE: &str = "kube-system";
const LABEL: &str = "mainstay.dev/last-rollout";
const RETRY: Backoff = Backoff::new(200, 300);

/// Its fields are those of `Progress`.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct LastRollout {
    pub serial: u64,
    pub version: Version,
    pub image: Option<String>,
    source: Digest,
    shaping: Option<Digest>,
    pub is_complete: bool,
    spent: BTreeSet<ObjectId>,
    #[serde(with = "pairs")]
    pub runs: BTreeMap<ObjectId, Run>,
    /// See `Inventory::unheld`.
    pub unheld: HashSet<ObjectId>,
}

impl LastRollout {
    /// `None` for an inventory that may know less than the record which it would replace.
    pub fn of(inventory: &Inventory, unheld: &HashSet<ObjectId>) -> Option<Self> {
        let progress = &inventory.progress;
        if progress.is_outdated() || inventory.lacks_manifests() {
            return None;
        }
        let mut spent: BTreeSet<_> = progress.spent.iter().chain(progress.deleting.keys()).cloned().collect();
        for manifest in &inventory.contents.target {
            if manifest.intent != Intent::Delete && inventory.has_started(manifest.stage) {
                spent.remove(&manifest.id);
            }
        }
        Some(Self {
            serial: progress.serial,
            version: progress.version.clone(),
            image: progress.origin.image.clone(),
            source: progress.source,
            shaping: progress.origin.shaping,
            is_complete: progress.phase == Phase::Completed,
            spent,
            runs: progress.runs.clone(),
            unheld: unheld.clone(),
        })
    }

    /// Whether that rollout has the same version, files, values and patches.
    pub fn is_same_release(&self, progress: &Progress) -> bool {
        (&self.version, self.source, self.shaping)
            == (&progress.version, progress.source, progress.origin.shaping)
    }

    /// For a backup that was taken during this very rollout, which has gone on since.
    pub fn catch_up(&self, backup: &mut Progress) {
        self.add_to(backup);
        if self.is_complete {
            backup.phase = backup.phase.max(Phase::Pruning);
        }
    }

    /// Keeps its Jobs and delete manifests from acting again.
    pub(super) fn add_to(&self, progress: &mut Progress) {
        progress.spent.extend(self.spent.iter().cloned());
        progress.runs.extend(self.runs.clone());
    }
}

fn locate(context: &Context, release: &str) -> (DynamicApi, String) {
    (context.client.api(&Resource::of::<Secret>(), NAMESPACE), format!("mainstay-last-rollout-{release}"))
}

/// A cluster may keep even its administrators out of `kube-system`, and mainstay must work there too.
pub async fn load(context: &Context, release: &str) -> Result<Option<LastRollout>, ApiError> {
    let (secrets, name) = locate(context, release);
    // One with an owner is of a release that was uninstalled, and is about to go.
    let is_unbound = |secret: &Value| secret["metadata"]["ownerReferences"].is_null();
    match secrets.get(&name).await {
        Err(error) if error.is_lack_of_rights() => Ok(None),
        found => Ok(found?.filter(is_unbound).and_then(|secret| unpack(&data(&secret)))),
    }
}

/// Stores each new record. No step waits for that, so a failure holds up no rollback.
pub async fn keep(
    context: Arc<Context>,
    release: Arc<str>,
    mut latest: watch::Receiver<Option<LastRollout>>,
) {
    let (secrets, name) = locate(&context, &release);
    while latest.changed().await.is_ok() {
        for failures in 1.. {
            let packed = pack(&*latest.borrow_and_update(), 0);
            let write = async {
                secrets.apply(&name, &secret(&name, json!({LABEL: &*release}), None, &packed?)).await
            };
            let Err(error) = write.await else { break };
            tracing::warn!(%error, "cannot store Secret {NAMESPACE}/{name}; an outdated backup may pass as current");
            tokio::time::sleep(RETRY.wait(failures, error.retry_after)).await;
        }
    }
}

/// Makes the record go with the ClusterVersion.
pub async fn bind(context: &Context, owner: &OwnerReference) -> Result<(), ApiError> {
    let (secrets, name) = locate(context, &owner.name);
    match secrets.patch(&name, &json!({"metadata": {"ownerReferences": [owner]}})).await {
        Err(error) if matches!(error.class, Class::NotFound | Class::Denied) => Ok(()),
        bound => bound.map(drop),
    }
}
