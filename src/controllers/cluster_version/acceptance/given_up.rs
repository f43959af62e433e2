//! What a spec means while it still asks for a release that was rolled back.

use super::{
    rejection::{Rejection, RejectionReason},
    request::{UpdateRequest, named_in_history},
};
use crate::{
    api::{cluster_version::Update, version::Version},
    controllers::cluster_version::inventory::{Origin, Rollback},
};

/// The spec's values and patches, for the release that is held.
pub struct ForHeldRelease {
    pub request: UpdateRequest,
    pub in_place_of: Rollback,
}

/// `None` if the request means what it says.
pub fn redirect(request: &UpdateRequest) -> Result<Option<ForHeldRelease>, Rejection> {
    if let Some(rollback) = from_record(request) {
        return Err(rejection(rollback));
    }
    if let Some(held) = from_history(request) {
        return Ok(Some(held));
    }
    if let Some(failed) = failed_values(request) {
        return Err(RejectionReason::RolledBack
            .because(format!("{}; give the spec other values or patches", failed.reason)));
    }
    let Some(progress) = request.inventory.as_ref().map(|inventory| &inventory.progress) else {
        return Ok(None);
    };
    let Some((rollback, failed)) = progress.given_up() else { return Ok(None) };
    let asked = request.origin();
    if failed.requested != asked.requested || request.is_forced() || request.draft.is_some() {
        return Ok(None);
    } else if failed.shaping == asked.shaping {
        return Err(rejection(rollback));
    } else if failed.requested == progress.origin.requested {
        // Only its values or patches had failed, and these are new ones.
        return Ok(None);
    } else if progress.origin.shaping == asked.shaping {
        return Err(rejection(rollback));
    }
    let mut request = request.clone();
    request.spec.desired_update = Update {
        version: Some(progress.version.clone()),
        image: progress.origin.image.clone(),
        force: false,
    };
    let failed = Some(Origin { shaping: asked.shaping, ..failed.clone() });
    Ok(Some(ForHeldRelease { request, in_place_of: Rollback { reason: rollback.reason.clone(), failed } }))
}

/// What a lost inventory would say of the spec's request.
pub fn despite_loss(request: &UpdateRequest) -> Option<Rollback> {
    let of_head = request.inventory.as_ref().and_then(|head| Some(head.progress.given_up()?.0));
    let mut rollback = match of_head.or(from_record(request)) {
        Some(recorded) => return Some(recorded.clone()),
        None => from_history(request).map(|held| held.in_place_of),
    };
    // The spec's values may be yet to reach the held release.
    rollback.iter_mut().flat_map(|rollback| &mut rollback.failed).for_each(|failed| failed.shaping = None);
    rollback.or_else(|| failed_values(request))
}

/// With the inventory lost: the request is the very one that failed, and the held release has never had its values.
fn from_record(request: &UpdateRequest) -> Option<&Rollback> {
    let (last, asked) = (request.last_rollout.as_ref()?, request.origin());
    let has_failed = |rollback: &&Rollback| {
        rollback.failed.as_ref().is_some_and(|failed| failed.answers_same_request(&asked))
    };
    let is_news = request.is_forced_anew() || request.draft.is_some() || !request.has_lost_inventory();
    last.given_up.as_ref().filter(has_failed).filter(|_| !is_news && last.origin.shaping != asked.shaping)
}

/// With the inventory lost, the history too says that the spec's release was rolled back. An old `force` would
/// look new, so it counts only if the record shows that it is.
fn from_history(request: &UpdateRequest) -> Option<ForHeldRelease> {
    let [held, failed, ..] = &request.history[..] else { return None };
    let reason = held.rollback_reason.clone().filter(|_| held.version != failed.version)?;
    let is_asked_for =
        named_in_history(&request.spec.desired_update, &request.history) == Some(&failed.version);
    (is_asked_for && request.has_lost_inventory() && request.draft.is_none() && !request.is_forced_anew())
        .then(|| ForHeldRelease {
            request: request.for_entry(held),
            in_place_of: Rollback { reason, failed: Some(request.origin()) },
        })
}

/// Likewise where only values or patches were rolled back. Those that replaced them went with the inventory.
fn failed_values(request: &UpdateRequest) -> Option<Rollback> {
    let (None, None, [held, failed, ..]) = (&request.inventory, &request.draft, &request.history[..]) else {
        return None;
    };
    let reason = held.rollback_reason.clone().filter(|_| held.version == failed.version)?;
    let (held, known) = held.fingerprint.as_ref().zip(failed.fingerprint.as_ref())?;
    let (spec, values_from) = request.shaping().public_digests()?;
    // The sources may have been lost too, and made anew, so they count only if they were all that changed.
    let has_failed = spec == known.spec
        && (spec != held.spec || (values_from == known.values_from && values_from != held.values_from));
    (has_failed
        && !request.is_forced_anew()
        && named_in_history(&request.spec.desired_update, &request.history) == Some(&failed.version))
    .then(|| Rollback { reason, failed: Some(request.origin()) })
}

pub fn change_waits(held: &Version) -> Rejection {
    let why = format!("it was rolled back, and the change to the spec waits for a window to reach {held}");
    Rejection { for_held: Some(held.clone()), ..RejectionReason::WaitingForWindow.because(why) }
}

pub fn rejection(rollback: &Rollback) -> Rejection {
    let advice = "request something else, or set force anew to try it again";
    RejectionReason::RolledBack.because(format!("{}; {advice}", rollback.reason))
}

/// The problems are not those of the version that the spec names.
pub fn blame_change(request: &UpdateRequest, mut rejection: Rejection) -> Rejection {
    if let Some((first, held)) = rejection.problems.first_mut().zip(request.inventory.as_ref()) {
        *first = format!(
            "it was rolled back, and the change to the spec has not reached {}: {first}",
            held.progress.version
        );
    }
    rejection
}
