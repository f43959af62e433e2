//! A PodSubnetTopologySpread's status and, with CCE, its copy.

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;
use kube::Resource;
use serde_json::json;

use super::stranded;
use crate::{
    api::{
        condition::{Finding, condition, finding, wall_clock},
        object_id::ObjectId,
    },
    controllers::subnets::{
        PROBE_ANNOTATION, PROBE_ANSWER,
        cce::mirror,
        context::Context,
        exempt_namespaces,
        kinds::SPREAD,
        status::{Snapshot, transitions},
    },
    k8s::{
        controller::Action,
        error::{ApiError, Class},
    },
};

/// The API server takes a moment to act on a changed webhook configuration.
const PROBES: u32 = 8;
const PROBE_PAUSE: Duration = Duration::from_millis(100);

pub async fn reconcile(id: ObjectId, context: Arc<Context>) -> Result<Action, ApiError> {
    let snapshot = Snapshot::take(
        &context.shared.index.lock(),
        &id,
        context.shared.settings.schedules(),
        Timestamp::now(),
    );
    let Some(snapshot) = snapshot else {
        context.metrics.set_spread_ready(&id, None);
        context.deletion_delays.lock().remove(&id);
        return Ok(Action::await_change());
    };
    let (object, mut status) = (&snapshot.spread.object, snapshot.status());
    let fault = snapshot.invalid.clone().or_else(|| unhooked(&context, id.namespace()));

    // A step that failed, with the reason under which Ready reports it.
    let mut failure = None;
    if context.shared.settings.cni.reads_mirrors && snapshot.invalid.is_none() {
        failure = mirror::spread(&context, object).await.err().map(|error| ("MirrorFailed", error));
    }
    if failure.is_none() && fault.is_none() {
        failure = probe(&context, &id).await.err().map(|error| ("HookNotInForce", error));
    }
    let places_pods = failure.is_none() && fault.is_none() && context.shared.settings.schedules();
    let ready = match &failure {
        // The index was behind, which says nothing about readiness.
        Some((_, error)) if error.is_stale_write() => return Err(error.clone()),
        Some((reason, error)) => finding(false, reason, error.to_string()),
        None => fault.unwrap_or_else(|| snapshot.readiness(&status)),
    };
    context.metrics.set_spread_ready(&id, Some(ready.status == Some(true)));

    let previous = snapshot.spread.status().unwrap_or_default();
    let generation = object.metadata.generation.unwrap_or_default();
    status.conditions = vec![condition("Ready", ready, &previous.conditions, generation, wall_clock())];
    if status != previous {
        context.write_status(&SPREAD, object, &status).await?;
        for event in transitions(&previous, &status) {
            context.events.publish(&object.object_ref(&()), event);
        }
    }
    if let Some((_, error)) = failure {
        return Err(error);
    }
    let next_deletion = if places_pods { stranded::replace(&context, &id, object).await? } else { None };
    let recheck = snapshot.stuck.recheck.into_iter().chain(next_deletion).min();
    Ok(recheck.map_or_else(Action::await_change, Action::requeue))
}

/// Why the pod hook is not even registered for a namespace.
fn unhooked(context: &Context, namespace: &str) -> Option<Finding> {
    if exempt_namespaces(&context.shared.namespace).contains(&namespace) {
        Some(finding(
            false,
            "ExemptNamespace",
            "The pod hook never matches kube-system or mainstay's own namespace",
        ))
    } else if !context.shared.settings.enable_pod_subnet_topology_webhook {
        Some(finding(false, "HookDisabled", "mainstay runs with --enable-pod-subnet-topology-webhook=false"))
    } else if context.shared.hooked.borrow().as_ref().is_none_or(|hooked| !hooked.contains(namespace)) {
        Some(finding(
            false,
            "HookNotInForce",
            "The pod hook is not registered for this namespace; it needs mainstay's Service or --webhook-url",
        ))
    } else {
        None
    }
}

/// A stored configuration proves little. The pod hook's own entry also matches a dry run of this
/// object, so an answer shows that the API server has loaded it, reaches it and trusts it.
async fn probe(context: &Context, id: &ObjectId) -> Result<(), ApiError> {
    let objects = context.api(&SPREAD, id.namespace()).dry_run(true);
    for _ in 0..PROBES {
        if context.proven.lock().contains(id.namespace()) {
            return Ok(());
        }
        let answer = objects
            .patch(id.name(), &json!({"metadata": {"annotations": {PROBE_ANNOTATION: "asked"}}}))
            .await?;
        if answer["metadata"]["annotations"][PROBE_ANNOTATION] == PROBE_ANSWER {
            context.proven.lock().insert(id.namespace().into());
            return Ok(());
        }
        tokio::time::sleep(PROBE_PAUSE).await;
    }
    Err(ApiError::new(Class::Unavailable, "The API server does not call the pod hook yet"))
}
