//! A gate on one status condition.

use super::{Health, Subject, describe, workload::unseen};

pub fn require(subject: &Subject, kind: &str, status: &str) -> Health {
    let condition = subject.condition(kind);
    let seen = condition["observedGeneration"]
        .as_i64()
        .or(subject.status_view["status"]["observedGeneration"].as_i64());
    if condition.is_null() {
        Health::Waiting(format!("has no {} condition yet", crate::util::text::printable(kind)))
    } else if seen.is_some_and(|seen| seen < subject.generation()) {
        unseen(subject)
    } else if condition["status"] == status {
        Health::Healthy
    } else {
        Health::Waiting(describe(condition))
    }
}
