//! Status conditions.

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};

use crate::util::text::{elide, printable};

/// Half of what a condition's message may hold.
const MESSAGE_BYTES: usize = 16 << 10;

/// What a condition is to say.
#[derive(Clone, Debug, PartialEq)]
pub struct Finding {
    /// `None` is Unknown.
    pub status: Option<bool>,
    pub reason: String,
    pub message: String,
}

pub fn finding(status: impl Into<Option<bool>>, reason: &str, message: impl Into<String>) -> Finding {
    Finding { status: status.into(), reason: reason.into(), message: message.into() }
}

pub fn wall_clock() -> Timestamp {
    whole_seconds(Timestamp::now())
}

/// As Kubernetes stores times.
pub fn whole_seconds(time: Timestamp) -> Timestamp {
    Timestamp::from_second(time.as_second()).unwrap_or_default()
}

/// The transition time moves only with the status.
pub fn condition(
    kind: &str,
    Finding { status, reason, message }: Finding,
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
