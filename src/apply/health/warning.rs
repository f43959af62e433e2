//! The causes that Kubernetes gives only in events.

use jiff::Timestamp;
use serde_json::Value;

use crate::util::{
    json::Json,
    text::{elide, printable},
};

pub const FAILED_CREATE: &str = "FailedCreate";
pub const FAILED_PROBE: &str = "Unhealthy";
const REASONS: [&str; 5] =
    [FAILED_CREATE, FAILED_PROBE, "FailedAttachVolume", "FailedCreatePodSandBox", "FailedMount"];

#[derive(PartialEq)]
pub struct Warning {
    /// The UID of a workload or a pod.
    pub about: Box<str>,
    pub time: Timestamp,
    /// `Reason: message`.
    pub text: Box<str>,
}

impl Warning {
    pub fn of(event: &Value) -> Option<Self> {
        let reason = event["reason"].as_str().filter(|reason| REASONS.contains(reason))?;
        let times = [&event["lastTimestamp"], &event["metadata"]["creationTimestamp"]];
        let mut message = event["message"].text().lines().next().unwrap_or_default();
        // The rest may be the container's output, or a URL with a token.
        if reason == FAILED_PROBE && !message.contains("failed: HTTP probe failed with statuscode") {
            message = message.split(':').next().unwrap_or_default();
        }
        Some(Self {
            about: event["involvedObject"]["uid"].text().into(),
            time: times.into_iter().find_map(|time| time.as_str()?.parse().ok())?,
            text: elide(&printable(&format!("{reason}: {message}")), 400).into(),
        })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_probes_output_is_never_shown() {
        for (message, expected) in [
            ("Readiness probe failed: password=hunter2", "Readiness probe failed"),
            (
                "Startup probe failed: HTTP probe failed with statuscode: 500\nbody",
                "Startup probe failed: HTTP probe failed with statuscode: 500",
            ),
        ] {
            let event =
                json!({"reason": "Unhealthy", "message": message, "lastTimestamp": Timestamp::UNIX_EPOCH});
            assert_eq!(*Warning::of(&event).unwrap().text, format!("Unhealthy: {expected}"));
        }
    }
}
