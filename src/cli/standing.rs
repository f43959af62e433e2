//! What a status says of the request that `upgrade` is following.

use crate::api::cluster_version::ClusterVersionStatus;

pub enum Standing {
    Ended(Result<String, String>),
    /// It fails unless this passes soon.
    Troubled(String),
    Waiting(String),
}

pub fn standing(status: &ClusterVersionStatus) -> Standing {
    let said = |kind: &str| {
        status.condition(kind).map_or(("", String::new()), |found| (&*found.reason, found.message.clone()))
    };
    if !status.is_true("ReleaseAccepted") {
        return match said("ReleaseAccepted") {
            ("ClusterUnavailable", why) => Standing::Troubled(why),
            ("RolledBack" | "Paused", why) => Standing::Ended(Err(why)),
            (_, why) => Standing::Ended(Err(format!(
                "{why}. The request stands and is tried again until `mainstay rollback` or `upgrade` replaces it"
            ))),
        };
    }
    match (status.is_true("Progressing"), said("Progressing"), said("Failing")) {
        (false, ("Paused", message), _) => Standing::Ended(Err(message)),
        (false, (_, message), _) => Standing::Ended(Ok(message)),
        // A contested object does not hold up an upgrade.
        (.., (reason, why)) if status.is_true("Failing") && reason != "Contested" => Standing::Troubled(why),
        (_, (_, message), _) => Standing::Waiting(message),
    }
}
