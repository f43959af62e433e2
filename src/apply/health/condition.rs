//! A gate on one status condition.

use super::{Health, Subject, describe};
use crate::util::text::printable;

/// By convention these are present only while they are True.
const ABNORMAL: [&str; 2] = ["Reconciling", "Stalled"];

pub fn require(subject: &Subject, kind: &str, status: &str) -> Health {
    let condition = subject.condition(kind);
    let passes_when_absent = status == "False" && ABNORMAL.contains(&kind);
    let has_own_generation = condition["observedGeneration"].is_i64();
    if condition.is_null() && !passes_when_absent {
        Health::Waiting(format!("has no {} condition yet", printable(kind)))
    } else if subject.is_stale(if has_own_generation { condition } else { &subject.status_view["status"] }) {
        subject.unseen()
    } else if condition.is_null() || condition["status"] == status {
        Health::Healthy
    } else {
        Health::Waiting(describe(condition))
    }
}
