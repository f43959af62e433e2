//! A Job passes once it is complete.

use super::{Health, Subject, describe};

pub fn check(subject: &Subject) -> Health {
    let failed = subject.condition("Failed");
    if subject.condition("Complete")["status"] == "True" {
        Health::Healthy
    } else if failed["status"] == "True" {
        Health::Failed(describe(failed))
    } else {
        let [active, succeeded, failed] = ["active", "succeeded", "failed"].map(|field| subject.count(field));
        Health::Waiting(format!("not complete: {active} active, {succeeded} succeeded, {failed} failed"))
    }
}
