//! What to send for a manifest, given what others have written to the live object.

use std::sync::Arc;

use futures::TryStreamExt;
use serde_json::Value;

use super::{ignored_fields, job};
use crate::{
    api::{
        RELEASE_LABEL,
        object_id::{ObjectId, SECRET},
    },
    apply::{
        Applier,
        cached_object::CachedObject,
        managed_fields::{
            ownership::Ownership,
            rules::{self, Subject, replicas},
        },
        request::{ApplyRequest, Autoscaler},
        secret_keys,
    },
    k8s::error::{ApiError, Class},
    manifest::object::RESTARTED_AT,
    util::json::Json,
};

/// The manifest with mainstay's own marks.
pub fn object(request: &ApplyRequest) -> Value {
    marked(request.manifest.object(), request)
}

/// The same, for an object that does not exist.
pub fn new_object(request: &ApplyRequest) -> Value {
    marked(on_creation(request).unwrap_or_else(|| request.manifest.object()), request)
}

fn on_creation(request: &ApplyRequest) -> Option<Value> {
    serde_json::from_str(request.manifest.on_creation.as_ref()?).ok()
}

fn marked(mut desired: Value, request: &ApplyRequest) -> Value {
    desired.set(&["metadata", "labels", RELEASE_LABEL], (*request.release).into());
    job::prepare(&mut desired, request);
    desired
}

/// The same, fitted to what others have written. Also returns the autoscaler that it leaves the count to.
pub async fn object_over(
    applier: &Applier,
    request: &ApplyRequest,
    live: &Value,
    ownership: &Ownership,
) -> Result<(Value, Option<Arc<Autoscaler>>), ApiError> {
    let (id, mut desired) = (&request.manifest.id, object(request));
    let (mut autoscaler, mut is_autoscaled) = (None, false);
    if replicas::is_in_question(&desired, live, ownership) {
        autoscaler = find_autoscaler(applier, id, &live["spec"]["replicas"]).await?;
        // The release's own autoscaler may be yet to come.
        let is_handed_over =
            desired["spec"]["replicas"].is_null() && request.release_facts.autoscaled.contains(id);
        is_autoscaled = autoscaler.is_some() || is_handed_over;
    }
    rules::fit(&mut desired, &Subject { kind: id.group_kind(), live, ownership, is_autoscaled });
    // Dropping the time of an earlier holder's restart would be another restart.
    if desired.at(&RESTARTED_AT).is_null() && live.at(&RESTARTED_AT).is_string() {
        desired.set(&RESTARTED_AT, live.at(&RESTARTED_AT).clone());
    }
    for pointer in &request.policy.options.ignored_fields {
        ignored_fields::keep_live(&mut desired, live, pointer);
    }
    // An ignored `/metadata` must not take the label or bring in the server's bookkeeping.
    desired.remove_at("/metadata", "managedFields");
    desired.set(&["metadata", "labels", RELEASE_LABEL], (*request.release).into());
    Ok((desired, autoscaler))
}

/// Who is to own what before the apply, so that it removes what it should and no more.
pub fn ownership(request: &ApplyRequest, live: &Value, found: &Ownership, desired: &Value) -> Ownership {
    let is_handed_over = live["metadata"]["labels"][RELEASE_LABEL] != *request.release
        && found.has_written(&["metadata", "labels", RELEASE_LABEL]);
    let mut ownership = found.clone();
    if found.ours().is_empty() && !request.policy.held_before {
        if request.manifest.id.is(SECRET) {
            ownership.forget(&secret_keys::folded_paths(&request.manifest.object()));
        }
        ownership.adopt(desired);
    } else if found.is_strangers() || is_handed_over {
        ownership.mark_adopted();
    }
    if ownership.has_before_first_apply() {
        let known = request.live.as_ref().filter(|known| *known.uid == *live["metadata"]["uid"].text());
        ownership.split_before_first_apply(known.and_then(|known| known.foreign()).as_ref());
    }
    ownership.shield_earlier_tools();
    on_creation(request).iter().for_each(|created| ownership.give_up(created, desired));
    ownership.disown_adopted(desired);
    ownership
}

async fn find_autoscaler(
    applier: &Applier,
    id: &ObjectId,
    count: &Value,
) -> Result<Option<Arc<Autoscaler>>, ApiError> {
    let mapper = applier.discovery.latest();
    let resources = replicas::AUTOSCALERS.into_iter().filter(|_| !id.namespace().is_empty());
    for resource in resources.filter_map(|kind| mapper.preferred(kind)) {
        let (kind, objects) = (resource.group_kind(), applier.client.api(&resource, id.namespace()));
        let holds = |found: &Value| {
            std::future::ready(
                replicas::target(found, id.namespace()) == *id && replicas::can_hold(kind, found, count),
            )
        };
        match std::pin::pin!(objects.list().try_filter(holds)).try_next().await {
            Ok(Some(found)) => {
                let (id, content) = (ObjectId::of(kind, &found), CachedObject::of(&found).content);
                return Ok(Some(Arc::new(Autoscaler { resource: resource.clone(), id, content })));
            }
            Err(error) if error.class != Class::NotFound => return Err(error),
            _ => {}
        }
    }
    Ok(None)
}
