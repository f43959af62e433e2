//! What a status says of the request that `upgrade` is following.

use crate::api::cluster_version::{ClusterVersionStatus, ConditionType};

pub enum RolloutState {
    Ended(Result<String, String>),
    /// It fails unless this passes soon.
    Troubled(String),
    Waiting(String),
}

pub fn rollout_state(status: &ClusterVersionStatus) -> RolloutState {
    let said = |kind: ConditionType| {
        status.condition(kind).map_or(("", String::new()), |found| (&*found.reason, found.message.clone()))
    };
    if !status.is_true(ConditionType::ReleaseAccepted) {
        return match said(ConditionType::ReleaseAccepted) {
            ("ClusterUnavailable", why) => RolloutState::Troubled(why),
            ("RolledBack" | "Paused", why) => RolloutState::Ended(Err(why)),
            (_, why) => RolloutState::Ended(Err(format!(
                "{why}. The request stands and is tried again until `mainstay rollback` or `upgrade` replaces it"
            ))),
        };
    }
    match (
        status.is_true(ConditionType::Progressing),
        said(ConditionType::Progressing),
        said(ConditionType::Failing),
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
