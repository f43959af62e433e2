//! A gate that a `healthChecks` entry states, in place of the kind's own.

use std::time::Duration;

use serde_json::Value;

use super::{Health, Subject};
use crate::manifest::health_checks::{Fault, Rule};

/// The machine may only have been busy.
const RETRY_AFTER_TIMEOUT: Duration = Duration::from_secs(5);

/// `object` is the whole live object.
pub fn check(rule: &Rule, object: &Value, subject: &Subject) -> Health {
    if subject.is_stale(&object["status"]) {
        return subject.unseen();
    }
    let health = match rule.first_true(object) {
        Ok(Some(("current", _))) => Health::Healthy,
        Ok(Some((key @ "failed", source))) => {
            Health::Failed(format!("its health check's {key} is true: {source}"))
        }
        Ok(Some((key, source))) => Health::Waiting(format!("its health check's {key} is true: {source}")),
        Ok(None) => Health::Waiting(format!("its health check's current is false: {}", rule.current())),
        Err(Fault { message, is_timeout: true }) => {
            Health::WaitingUntil(format!("its health check's {message}"), subject.now + RETRY_AFTER_TIMEOUT)
        }
        Err(Fault { message, .. }) => Health::Waiting(format!("its health check's {message}")),
    };
    health.and_expected(subject)
}
