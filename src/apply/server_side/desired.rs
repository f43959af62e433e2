//! What to send for a manifest, given what others have written to the live object.

use futures::TryStreamExt;
use k8s_openapi::api::autoscaling::v2::HorizontalPodAutoscaler;
use serde_json::Value;

use super::{ignored_fields, job};
use crate::{
    api::{
        RELEASE_LABEL,
        object_id::{ObjectId, SECRET, SERVICE_ACCOUNT},
    },
    apply::{managed_fields::ownership::Ownership, request::ApplyRequest, secret_keys},
    k8s::{client::Client, discovery::Resource, error::ApiError},
    util::json::Json,
};

/// The manifest with mainstay's own marks.
pub fn object(request: &ApplyRequest) -> Value {
    let mut desired = request.manifest.object();
    desired.set(&["metadata", "labels", RELEASE_LABEL], (*request.release).into());
    job::prepare(&mut desired, request);
    desired
}

/// The same, without the fields that are left to others.
pub async fn object_over(
    client: &Client,
    request: &ApplyRequest,
    live: &Value,
    ownership: &Ownership,
) -> Result<Value, ApiError> {
    let (id, mut desired) = (&request.manifest.id, object(request));
    let (stated, count) = (&desired["spec"]["replicas"], &live["spec"]["replicas"]);
    // An autoscaler leaves a workload at zero alone, so only a repair can bring it back.
    let rescaled = !stated.is_null()
        && stated != count
        && *count != 0
        && !ownership.ours().at(&["f:spec", "f:replicas"]).member;
    if ownership.is_autoscaled() || (rescaled && has_autoscaler(client, id).await?) {
        desired.remove_at("/spec", "replicas");
    }
    if id.is(SERVICE_ACCOUNT) {
        ignored_fields::keep_added_pull_secrets(&mut desired, live);
    }
    if id.is(SECRET) {
        secret_keys::spare_foreign(&mut desired, live, ownership);
    }
    for pointer in &request.policy.options.ignored_fields {
        ignored_fields::keep_live(&mut desired, live, pointer);
    }
    // An ignored `/metadata` must not take the label or bring in the server's bookkeeping.
    desired.remove_at("/metadata", "managedFields");
    desired.set(&["metadata", "labels", RELEASE_LABEL], (*request.release).into());
    Ok(desired)
}

/// Who is to own what before the apply, so that it removes what it should and no more.
pub fn ownership(request: &ApplyRequest, live: &Value, found: &Ownership, desired: &Value) -> Ownership {
    let is_handed_over = live["metadata"]["labels"][RELEASE_LABEL] != *request.release
        && found.has_written(&["metadata", "labels", RELEASE_LABEL]);
    let mut ownership = found.clone();
    if found.ours().is_empty() && !request.policy.held_before {
        ownership.adopt(desired);
    } else if found.is_strangers() || is_handed_over {
        ownership.mark_adopted();
    }
    if ownership.has_before_first_apply() {
        let known = request.live.as_ref().filter(|known| *known.uid == *live["metadata"]["uid"].text());
        ownership.split_before_first_apply(known.and_then(|known| known.foreign()).as_ref());
    }
    ownership.disown_adopted(desired);
    ownership
}

async fn has_autoscaler(client: &Client, id: &ObjectId) -> Result<bool, ApiError> {
    let autoscalers = client.api(&Resource::of::<HorizontalPodAutoscaler>(), id.namespace());
    let targets_this = |autoscaler: Value| {
        let target = &autoscaler["spec"]["scaleTargetRef"];
        std::future::ready(target["kind"] == id.group_kind().1 && target["name"] == id.name())
    };
    autoscalers.list().try_any(targets_this).await
}
