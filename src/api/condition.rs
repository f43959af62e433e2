//! Status conditions.

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};

use crate::text::{elide, printable};

/// Half of what a condition's message may hold.
const MESSAGE_BYTES: usize = 16 << 10;

/// A condition's status (`None` is Unknown), reason and message.
pub type Finding = (Option<bool>, String, String);

pub fn finding(status: impl Into<Option<bool>>, reason: &str, message: impl Into<String>) -> Finding {
    (status.into(), reason.into(), message.into())
}

/// Kubernetes stores times in whole seconds.
pub fn wall_clock() -> Timestamp {
    Timestamp::from_second(Timestamp::now().as_second()).unwrap_or_default()
}

/// The transition time moves only with the status.
pub fn condition(
    kind: &str,
    (status, reason, message): Finding,
    previous: &[Condition],
    generation: i64,
    now: Timestamp,
) -> Condition {
    let status = status.map_or("Unknown", |status| if status { "True" } else { "False" });
    let unchanged = previous.iter().find(|condition| condition.type_ == kind && condition.status == status);
    Condition {
        type_: kind.into(),
        status: status.into(),
        reason,
        message: elide(&printable(&message), MESSAGE_BYTES),
        last_transition_time: unchanged.map_or(Time(now), |condition| condition.last_transition_time.clone()),
        observed_generation: Some(generation),
    }
}
