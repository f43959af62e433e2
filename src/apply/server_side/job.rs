//! What writing a Job takes. `sync/object_state/job` decides when one runs.

use futures::TryStreamExt;
use k8s_openapi::api::core::v1::Pod;
use serde_json::Value;

use crate::{
    apply::{health::pod::is_at_work, request::ApplyRequest},
    k8s::{client::Client, discovery::Resource, error::ApiError},
    util::json::Json,
};

/// Says which spec a live Job was made from, whatever admission did to it.
const RUN_ANNOTATION: &str = "mainstay.dev/run";

/// Does nothing to another kind.
pub fn prepare(desired: &mut Value, request: &ApplyRequest) {
    if let Some(run) = request.manifest.run {
        desired.set(&["metadata", "annotations", RUN_ANNOTATION], run.to_string().into());
    }
    if request.policy.options.withhold_ttl {
        desired.remove_at("/spec", "ttlSecondsAfterFinished");
    }
}

pub fn is_same_run(live: &Value, desired: &Value) -> bool {
    let [live, desired] = [live, desired].map(|job| &job["metadata"]["annotations"][RUN_ANNOTATION]);
    live.is_string() && live == desired
}

/// A Job with a running container may be in the middle of a migration. One that cannot start, or waits to
/// crash again, is not.
pub async fn is_running(client: &Client, job: &Value) -> Result<bool, ApiError> {
    let metadata = &job["metadata"];
    let pods = client.api(&Resource::of::<Pod>(), metadata["namespace"].text());
    let runs = |pod: Value| std::future::ready(pod.controller_uid() == metadata["uid"] && is_at_work(&pod));
    if job["status"]["active"].is_null() { Ok(false) } else { pods.list().try_any(runs).await }
}
