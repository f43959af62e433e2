//! Lets the pods of one namespace through the scheduling gate, as addresses allow. Only the leader does this,
//! so the last addresses are given out by one count.

use std::{
    cmp::Reverse,
    collections::HashSet,
    sync::Arc,
    time::{Duration, Instant},
};

use futures::{StreamExt, stream};
use internment::ArcIntern;
use jiff::Timestamp;
use serde_json::{Value, json};

use crate::{
    api::object_id::ObjectId,
    controllers::subnets::{
        claims::{TICKET_LIFE, Ticket},
        context::Context,
        edits,
        index::Index,
        kinds::POD,
        placement::{Placement, Turn, Wait, place},
        records::{Needs, Pending},
    },
    k8s::{
        controller::Action,
        error::{ApiError, Class},
    },
};

const PATCHES_AT_ONCE: usize = 16;
/// Some waits end with time, and no watch tells of that.
const RECHECK: Duration = Duration::from_millis(500);

pub fn key(namespace: &str) -> ObjectId {
    POD.id(namespace, "")
}

pub async fn reconcile(id: ObjectId, context: Arc<Context>) -> Result<Action, ApiError> {
    let (shared, namespace) = (&context.shared, id.namespace());
    let queue = queue(&shared.index.lock(), namespace);
    let mut pass = Pass { schedules: shared.settings.schedules(), ..Pass::default() };
    let pods = context.api(&POD, namespace);
    let patch =
        async |(id, ticket, patch): (ObjectId, Ticket, Value)| match pods.patch(id.name(), &patch).await {
            Ok(_) => Ok(()),
            // It may have been written all the same.
            Err(error) if error.class == Class::Unavailable => Err(error),
            Err(error) => {
                shared.index.lock().claims.redeem(ticket);
                // The watch brings the pod's next version, or its end.
                if error.is_stale_write() || error.class == Class::NotFound { Ok(()) } else { Err(error) }
            }
        };
    // Each is decided only when its turn to be written comes, so that no ticket expires in the queue.
    let decisions = queue.into_iter().filter_map(|id| pass.decide(&mut shared.index.lock(), id));
    let outcomes: Vec<_> =
        stream::iter(decisions).map(patch).buffer_unordered(PATCHES_AT_ONCE).collect().await;
    outcomes.into_iter().collect::<Result<(), _>>()?;
    let index = shared.index.lock();
    let may_end_by_itself =
        index.gated_in(namespace).next().is_some() && (pass.is_anyone_next || index.claims.has_tickets());
    Ok(if may_end_by_itself { Action::requeue(RECHECK) } else { Action::await_change() })
}

/// The highest priority first, and then the oldest.
fn queue(index: &Index, namespace: &str) -> Vec<ObjectId> {
    let mut queue: Vec<_> = index.gated_in(namespace).cloned().collect();
    queue.sort_by_cached_key(|id| {
        let pending = index.pod(namespace, id.name())?.pending.as_ref()?;
        Some((Reverse(pending.needs.priority), pending.since))
    });
    queue
}

/// What the leader would do with a pod that has the gate.
pub fn review<'a>(
    index: &'a Index,
    id: &'a ObjectId,
    pending: &Pending,
    schedules: bool,
    now: Timestamp,
) -> Placement<'a> {
    let turn = Turn::Gate { waited: now.duration_since(pending.since).try_into().unwrap_or_default() };
    let pod = &pending.object(id.name()).unwrap_or_default();
    place(index, id.namespace(), pod, schedules, turn).unwrap_or_else(|why| Placement {
        wait: Some(Wait::Stuck(format!("cannot be placed: {why}"))),
        ..Placement::default()
    })
}

#[derive(Default)]
struct Pass {
    schedules: bool,
    /// What the pods that must wait have in common with their like, who need not be looked at.
    waiting: HashSet<ArcIntern<Needs>>,
    is_anyone_next: bool,
}

impl Pass {
    /// The patch for a pod, whose claims count from now on.
    fn decide(&mut self, index: &mut Index, id: ObjectId) -> Option<(ObjectId, Ticket, Value)> {
        index.claims.expire(Instant::now());
        let pod = index.pod(id.namespace(), id.name())?.clone();
        let (pending, ticket) =
            (pod.pending.as_deref().filter(|pending| pending.needs.is_gated)?, Ticket::Patched(pod.uid));
        // A pinned pod waits for its own address.
        if index.claims.holds(ticket) || (self.waiting.contains(&pending.needs) && !index.backend.pins()) {
            return None;
        }
        let placement = review(index, &id, pending, self.schedules, Timestamp::now());
        self.is_anyone_next |= placement.wait == Some(Wait::Turn);
        if placement.wait.is_some() && placement.annotations.is_empty() {
            self.waiting.insert(pending.needs.clone());
            return None;
        }
        let before = &pending.object(id.name())?;
        let mut after = before.clone();
        edits::apply(&mut after, &placement);
        let Placement { claims, .. } = placement;
        index.claims.reserve(ticket, claims, Instant::now() + TICKET_LIFE);
        Some((id, ticket, merge_patch(before, &after, &pending.resource_version)))
    }
}

/// Of a pod's spec, only these two may change, and only while it has a gate.
fn merge_patch(before: &Value, after: &Value, resource_version: &str) -> Value {
    let [old, new] = [before, after].map(|pod| &pod["metadata"]["annotations"]);
    let keys = [old, new].into_iter().filter_map(Value::as_object).flat_map(|annotations| annotations.keys());
    let annotations: Value =
        keys.filter(|key| old[key] != new[key]).map(|key| (key, new[key].clone())).collect();
    json!({
        "metadata": {"resourceVersion": resource_version, "annotations": annotations},
        "spec": {"schedulingGates": after["spec"]["schedulingGates"], "affinity": after["spec"]["affinity"]},
    })
}

#[cfg(test)]
mod tests;
