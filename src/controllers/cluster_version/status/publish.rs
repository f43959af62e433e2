//! Keeps a ClusterVersion's stored status equal to the derived one.

use std::{sync::Arc, time::Duration};

use serde_json::json;
use tokio::{sync::watch, time::Instant};

use crate::{
    api::cluster_version::{ClusterVersion, ClusterVersionStatus},
    apply::cached_object::is_older,
    controllers::cluster_version::context::Context,
    k8s::discovery::Resource,
    util::{backoff::Backoff, json::Json},
};

/// Counts and messages are written at most this often; a change of verdict is written at once.
const PROGRESS_INTERVAL: Duration = Duration::from_secs(1);
const RETRY: Backoff = Backoff::new(200, 10);

pub async fn publish(
    context: Arc<Context>,
    mut stored: watch::Receiver<Arc<ClusterVersion>>,
    mut derived: watch::Receiver<Option<ClusterVersionStatus>>,
) {
    let objects = context.client.api(&Resource::of::<ClusterVersion>(), "");
    // The last write and its resource version, which the watch may not have delivered yet.
    let mut written: Option<(ClusterVersionStatus, String, Instant)> = None;
    let mut failures = 0;
    loop {
        let object = stored.borrow_and_update().clone();
        let version = object.metadata.resource_version.as_deref().unwrap_or_default();
        let current = match &written {
            Some((status, written_version, _)) if !is_older(written_version, version) => Some(status),
            _ => object.status.as_ref(),
        };
        let wanted = derived.borrow_and_update().clone().filter(|wanted| Some(wanted) != current);
        let mut wake_at = None;
        if let Some(wanted) = wanted {
            let is_progress = current.is_some_and(|current| verdict(current) == verdict(&wanted));
            wake_at = written
                .as_ref()
                .map(|(.., time)| *time + PROGRESS_INTERVAL)
                .filter(|time| is_progress && Instant::now() < *time);
            if wake_at.is_none() {
                let operations = json!([
                    {"op": "test", "path": "/metadata/uid", "value": object.metadata.uid},
                    {"op": "add", "path": "/status", "value": wanted},
                ]);
                match objects
                    .patch_status(object.metadata.name.as_deref().unwrap_or_default(), &operations)
                    .await
                {
                    Ok(answer) => {
                        written = Some((
                            wanted,
                            answer["metadata"]["resourceVersion"].text().into(),
                            Instant::now(),
                        ));
                        failures = 0;
                    }
                    Err(error) => {
                        failures += 1;
                        tracing::warn!(%error, "cannot write status");
                        tokio::time::sleep(RETRY.wait(failures, error.retry_after)).await;
                    }
                }
                continue;
            }
        }
        tokio::select! {
            Ok(()) = stored.changed() => {}
            Ok(()) = derived.changed() => {}
            () = tokio::time::sleep_until(wake_at.unwrap_or_else(Instant::now)), if wake_at.is_some() => {}
            else => return,
        }
    }
}

fn verdict(status: &ClusterVersionStatus) -> (Option<i64>, Vec<&String>) {
    (status.observed_generation, status.conditions.iter().map(|condition| &condition.status).collect())
}
