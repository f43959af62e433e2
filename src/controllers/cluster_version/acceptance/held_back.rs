//! Keeps values and patches that wait for a window out of a rollback, which waits for none.

use super::request::{self, UpdateRequest};
use crate::controllers::cluster_version::inventory::{Phase, Progress, Release};

/// For a time outside the windows: the request with the values and patches that are running, if it is a rollback
/// and has others. Those that the earlier version ran with are part of the way back.
pub fn redirect(request: &UpdateRequest) -> Option<UpdateRequest> {
    let (inventory, update) = (request.inventory.as_ref()?, &request.spec.desired_update);
    let (progress, asked) = (&inventory.progress, request.origin().shaping?);
    let version = request::known(update, &request.history)?;
    let is_new = progress.origin.shaping != Some(asked)
        && !progress.completed_shapings.iter().any(|(other, shaping)| (other, *shaping) == (version, asked));
    let is_way_back = *version != progress.version && request::is_return(update, &request.history);
    let running = inventory.shaping().filter(|_| is_new && is_way_back)?;
    Some(UpdateRequest {
        spec: running.applied_to(&request.spec),
        external_values: running.external.clone(),
        ..request.clone()
    })
}

/// Whether the candidate only brings other values or patches to a rollback that was asked for and is under way.
/// They are no correction of it, and may be the ones that it left waiting.
pub fn would_join_rollback(progress: &Progress, candidate: &Release) -> bool {
    progress.is_rollback()
        && progress.rollback.is_none()
        && progress.phase != Phase::Completed
        && candidate.version == progress.version
        && candidate.origin.shaping != progress.origin.shaping
}
