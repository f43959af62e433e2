//! What a status says of the request that `upgrade` is following.

use crate::api::{
    cluster_version::{ClusterVersionStatus, ConditionType, HistoryEntry, HistoryState, NextReason},
    version::Version,
};

pub enum RolloutState {
    Ended(Result<String, String>),
    /// It fails unless this passes soon.
    Troubled(String),
    Waiting(String),
}

/// For a version that the spec does not name: one that `autoUpdate` is to take, or go back to.
pub fn automatic_state(
    status: &ClusterVersionStatus,
    version: &Version,
    is_going_back: bool,
    earlier: &[HistoryEntry],
) -> RolloutState {
    let next = status.next.as_ref().filter(|next| next.version == *version);
    // An earlier try of the version says nothing of this one.
    let is_new = |entry: &HistoryEntry| is_going_back || !earlier.contains(entry);
    let position = status.history.iter().position(|entry| entry.version == *version);
    match (position.filter(|position| *position == 0 || is_new(&status.history[*position])), next) {
        (Some(0), _) => rollout_state(status, true, is_going_back),
        _ if !status.is_true(ConditionType::ReleaseAccepted) => match rollout_state(status, true, false) {
            // It may be the refusal that the annotation is about to end.
            RolloutState::Ended(Err(why)) => RolloutState::Troubled(why),
            state => state,
        },
        (Some(later), _) if !is_going_back => RolloutState::Ended(match &status.history[later - 1] {
            HistoryEntry { rollback_reason: Some(reason), .. } => Err(reason.clone()),
            _ if status.history[later].state == HistoryState::Completed => Ok(format!("Completed {version}")),
            other => Err(format!("{} has taken the place of {version}", other.version)),
        }),
        (None, Some(next))
            if ![NextReason::Starting, NextReason::Window, NextReason::Delay]
                .iter()
                .any(|reason| next.is(*reason)) =>
        {
            RolloutState::Troubled(next.message.clone())
        }
        (None, None) => RolloutState::Troubled(format!("{version} is no longer the next update")),
        _ => RolloutState::Waiting(format!("the operator has not started on {version}")),
    }
}

/// For values or patches that reach the held release, while the spec names one that was rolled back.
pub fn held_state(status: &ClusterVersionStatus, earlier: &[HistoryEntry]) -> RolloutState {
    let start = |history: &[HistoryEntry]| history.first().map(|newest| newest.started_time.clone());
    if !status.is_rolled_back(ConditionType::ReleaseAccepted) {
        rollout_state(status, true, false)
    } else if let Some(newest) = status.history.first().filter(|_| start(&status.history) != start(earlier)) {
        RolloutState::Ended(Err(newest.rollback_reason.clone().unwrap_or_default()))
    } else {
        progress_state(status)
    }
}

/// A rollback is of the version alone, so values that are waiting do not keep it from being followed.
pub fn is_accepted(status: &ClusterVersionStatus, is_going_back: bool) -> bool {
    status.is_true(ConditionType::ReleaseAccepted) || (is_going_back && status.has_waiting_values())
}

pub fn rollout_state(
    status: &ClusterVersionStatus,
    is_started_by_hand: bool,
    is_going_back: bool,
) -> RolloutState {
    if !is_accepted(status, is_going_back) {
        return match said(status, ConditionType::ReleaseAccepted) {
            ("ClusterUnavailable", why) => RolloutState::Troubled(why),
            ("RolledBack" | "Paused", why) => RolloutState::Ended(Err(why)),
            ("WaitingForWindow", why) => {
                match status.next.as_ref().filter(|next| next.is(NextReason::Window)) {
                    Some(next) if !is_started_by_hand => RolloutState::Ended(Err(format!(
                        "{}. The request stands, and `mainstay upgrade --now` starts it at once",
                        next.message
                    ))),
                    _ => RolloutState::Waiting(why),
                }
            }
            (_, why) => RolloutState::Ended(Err(format!(
                "{why}. The request stands and is tried again until `mainstay rollback` or `upgrade` replaces it"
            ))),
        };
    }
    progress_state(status)
}

fn said(status: &ClusterVersionStatus, kind: ConditionType) -> (&str, String) {
    status.condition(kind).map_or(("", String::new()), |found| (&*found.reason, found.message.clone()))
}

fn progress_state(status: &ClusterVersionStatus) -> RolloutState {
    match (
        status.is_true(ConditionType::Progressing),
        said(status, ConditionType::Progressing),
        said(status, ConditionType::Failing),
    ) {
        (false, ("Paused", message), _) => RolloutState::Ended(Err(message)),
        (false, (_, message), _) => RolloutState::Ended(Ok(message)),
        // Neither of these holds up an upgrade.
        (.., (reason, why))
            if status.is_true(ConditionType::Failing) && !matches!(reason, "Contested" | "NotAwaited") =>
        {
            RolloutState::Troubled(why)
        }
        (_, (_, message), _) => RolloutState::Waiting(message),
    }
}
