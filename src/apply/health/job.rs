//! A Job passes once it is complete. Its own `backoffLimit` says how often its pods may crash.

use super::{Health, Need, Subject, describe, pods::Pods};

pub fn check(subject: &Subject) -> Health {
    if subject.condition("Complete")["status"] == "True" {
        return Health::Healthy;
    }
    let Some(pods) = Pods::of_job(subject) else { return Health::Needs(Need::Pods) };
    let failed = subject.condition("Failed");
    if failed["status"] == "True" {
        Health::Failed(pods.explain(describe(failed)))
    } else {
        let [active, succeeded, failed] = ["active", "succeeded", "failed"].map(|field| subject.count(field));
        Health::Waiting(
            pods.explain(format!("not complete: {active} active, {succeeded} succeeded, {failed} failed")),
        )
    }
}

/// Adds what its pods and their events say.
pub fn explain(subject: &Subject, why: String) -> String {
    match Pods::of_job(subject) {
        Some(pods) => pods.explain(why),
        None => why,
    }
}
