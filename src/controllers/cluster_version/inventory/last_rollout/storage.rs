//! Keeps the record in `kube-system`, since mainstay's own namespace is lost and restored with the inventory.

use std::sync::Arc;

use k8s_openapi::api::core::v1::Secret;
use serde_json::json;
use tokio::sync::watch;

use super::LastRollout;
use crate::{
    controllers::cluster_version::{
        context::Context,
        inventory::secrets::{data, pack, secret, unpack},
    },
    k8s::{
        discovery::Resource,
        dynamic_api::{DynamicApi, Propagation},
        error::ApiError,
    },
    util::backoff::Backoff,
};

const HOME: &str = "kube-system";
const LABEL: &str = "mainstay.dev/last-rollout";
const RETRY: Backoff = Backoff::new(200, 300);

fn locate(context: &Context, release: &str) -> (DynamicApi, String) {
    (context.client.api(&Resource::of::<Secret>(), HOME), format!("mainstay-last-rollout-{release}"))
}

/// A cluster may keep even its administrators out of `kube-system`, and mainstay must work there too.
pub async fn load(context: &Context, release: &str) -> Result<Option<LastRollout>, ApiError> {
    let (secrets, name) = locate(context, release);
    match secrets.get(&name).await {
        Err(error) if error.is_lack_of_rights() => Ok(None),
        found => Ok(found?.and_then(|secret| unpack(&data(&secret)))),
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
            tracing::warn!(%error, "cannot store Secret {HOME}/{name}; an outdated backup may pass as current");
            tokio::time::sleep(RETRY.wait(failures, error.retry_after)).await;
        }
    }
}

pub async fn delete(context: &Context, release: &str) -> Result<(), ApiError> {
    let (secrets, name) = locate(context, release);
    match secrets.delete(&name, json!({}), Propagation::Background).await {
        Err(error) if error.is_lack_of_rights() => Ok(()),
        deleted => deleted.map(drop),
    }
}
