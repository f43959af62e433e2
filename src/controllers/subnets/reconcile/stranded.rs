//! Deletes the stranded pods of one PodSubnetTopologySpread, so that their controllers make ones that can start.

use std::time::{Duration, Instant};

use kube::Resource;
use serde_json::{Value, json};

use crate::{
    api::{object_id::ObjectId, spread::PodSubnetTopologySpread},
    controllers::subnets::{
        context::Context,
        kinds::POD,
        stranded::{Stranded, find},
    },
    k8s::{
        dynamic_api::Propagation,
        error::{ApiError, Class},
        events::Event,
    },
    util::text::some_of,
};

/// Returns when to look again.
pub async fn replace(
    context: &Context,
    id: &ObjectId,
    spread: &PodSubnetTopologySpread,
) -> Result<Option<Duration>, ApiError> {
    let stranded = find(&context.shared.index.lock(), id);
    let mut delays = context.deletion_delays.lock().remove(id).unwrap_or_default();
    let (due, next) = delays.take_due(stranded, Instant::now());
    if !delays.is_empty() {
        context.deletion_delays.lock().insert(id.clone(), delays);
    }
    // A pod that some policy protects must not hold up the others.
    let mut outcome = Ok(next);
    for pod in due {
        match delete(context, &pod).await {
            Ok(true) => {
                let (name, zones) = (pod.id.name(), some_of(&pod.zones, 10, " or "));
                let message = format!(
                    "Deleted pod {name}, which could not start in its zones. The next can use {zones}"
                );
                context.events.publish(&spread.object_ref(&()), Event::normal("StrandedPodDeleted", message));
            }
            Ok(false) => {}
            Err(error) if error.is_stale_write() || error.class == Class::NotFound => {}
            Err(error) => outcome = Err(error),
        }
    }
    outcome
}

/// Each write has the pod's version as its precondition, so one that has been bound or served meanwhile stays.
async fn delete(
    context: &Context,
    Stranded { id, pod, controller, zones }: &Stranded,
) -> Result<bool, ApiError> {
    let live = context.client.api(&controller.resource(), id.namespace()).get(&controller.name).await?;
    let is_replaced = live.is_some_and(|live| controller.will_replace(&live, &pod.labels, zones));
    let Some(pending) = pod.pending.as_ref().filter(|_| is_replaced) else { return Ok(false) };
    let pods = context.api(&POD, id.namespace());
    let delete_at = async |version: &Value| {
        let deleted =
            pods.delete(id.name(), json!({"resourceVersion": version}), Propagation::Background).await;
        deleted.map(|answer| answer.is_some())
    };
    let version = json!(pending.resource_version);
    let Some(finalizer) = controller.tracking() else { return delete_at(&version).await };

    // The Job must not lose sight of a pod that some policy then keeps.
    pods.clone().dry_run(true).delete(id.name(), json!({}), Propagation::Background).await?;
    let untracked =
        pods.patch(id.name(), &json!({"metadata": {"resourceVersion": version, "finalizers": null}})).await?;
    let deleted = delete_at(&untracked["metadata"]["resourceVersion"]).await;
    if deleted.is_err() {
        let tracked = json!({"metadata": {"uid": untracked["metadata"]["uid"], "finalizers": [finalizer]}});
        pods.patch(id.name(), &tracked).await?;
    }
    deleted
}
