//! A kind with no gate of its own is judged by the conventions that kstatus reads.

use super::{Health, Subject, condition, describe};
use crate::util::json::Json;

pub fn check(subject: &Subject) -> Health {
    let current = |kind: &str| {
        Some(subject.condition(kind)).filter(|found| found["status"] == "True" && !subject.is_stale(found))
    };
    if subject.is_stale(&subject.status_view["status"]) {
        subject.unseen()
    } else if let Some(reconciling) = current("Reconciling") {
        Health::Waiting(describe(reconciling))
    } else if let Some(stalled) = current("Stalled") {
        Health::Failed(describe(stalled))
    } else if subject.condition("Ready").is_null() {
        Health::Healthy
    } else {
        condition::require(subject, "Ready", "True")
    }
}

/// Whether the status is known to be about the present spec, or says itself that it is not.
pub fn has_reacted(subject: &Subject) -> bool {
    let status = &subject.status_view["status"];
    let is_current = |found: &serde_json::Value| found["observedGeneration"] == subject.generation();
    let awaited = subject.expects.condition.as_ref().map_or("Ready", |(kind, _)| kind);
    status["observedGeneration"].is_i64()
        || status["conditions"].items().iter().any(is_current)
        || (subject.generation() == 1 && !subject.condition(awaited).is_null())
}
