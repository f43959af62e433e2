//! Gives a rollback the values and patches that are running, where the spec's wait for a window or cannot be read.

use super::{
    rejection::{Rejection, RejectionReason},
    request::{self, UpdateRequest},
};
use crate::{
    api::{
        cluster_version::{HistoryEntry, Update},
        version::Version,
    },
    controllers::cluster_version::{
        inventory::{Inventory, Phase, Progress, Release},
        values_from::Merged,
    },
};

/// The earlier version that the update goes back to, if it does.
fn way_back<'a>(update: &Update, progress: &Progress, history: &'a [HistoryEntry]) -> Option<&'a Version> {
    request::named_in_history(update, history)
        .filter(|version| **version != progress.version && request::is_return(update, history))
}

/// What `valuesFrom` gave. A rollback that cannot read it keeps what is running, since the bad release may have
/// taken the source away.
pub fn read_or_running(
    read: Merged,
    update: &Update,
    inventory: Option<&Inventory>,
    history: &[HistoryEntry],
) -> Merged {
    let Some(held) = inventory else { return read };
    read.or_else(|rejection| match way_back(update, &held.progress, history).and(held.shaping()) {
        Some(running) => Ok(running.external.clone()),
        None => Err(name_the_refusal(rejection, update, &held.progress, history)),
    })
}

/// A missing source gets a reason of its own where the update is the held release, so that `rollback` may go ahead.
fn name_the_refusal(
    rejection: Rejection,
    update: &Update,
    held: &Progress,
    history: &[HistoryEntry],
) -> Rejection {
    let is_held = request::named_in_history(update, history) == Some(&held.version);
    let is_missing = is_held && rejection.reason == RejectionReason::LoadPayload;
    Rejection {
        reason: if is_missing { RejectionReason::MissingValues } else { rejection.reason },
        ..rejection
    }
}

/// For a time outside the windows: the request with the values and patches that are running, if it is a rollback
/// and has others. Those that the earlier version ran with are part of the way back.
pub fn as_running(request: &UpdateRequest) -> Option<UpdateRequest> {
    let (inventory, update) = (request.inventory.as_ref()?, &request.spec.desired_update);
    let (progress, asked) = (&inventory.progress, request.origin().shaping?);
    let version = way_back(update, progress, &request.history)?;
    let is_new = progress.origin.shaping != Some(asked)
        && !progress.completed_shapings.iter().any(|(other, shaping)| (other, *shaping) == (version, asked));
    let running = inventory.shaping().filter(|_| is_new)?;
    Some(UpdateRequest {
        spec: running.applied_to(&request.spec),
        external_values: running.external.clone(),
        ..request.clone()
    })
}

/// The way back must work, so a version that is refused like this with the running values gets the spec's.
pub fn calls_for_the_specs(rejection: &Rejection) -> bool {
    matches!(rejection.reason, RejectionReason::LoadPayload | RejectionReason::PreflightFailed)
}

/// Whether the candidate only brings other values or patches to a rollback that was asked for and is under way.
/// They are no correction of it, and may be the ones that it left waiting. One whose own are lost has no others.
pub fn would_join_rollback(held: &Inventory, candidate: &Release) -> bool {
    let progress = &held.progress;
    progress.is_rollback()
        && !held.lacks_manifests()
        && progress.rollback.is_none()
        && progress.phase != Phase::Completed
        && candidate.version == progress.version
        && candidate.origin.shaping != progress.origin.shaping
}
