//! The causes that Kubernetes gives only in events.

use jiff::Timestamp;
use serde_json::Value;

use crate::util::{
    json::Json,
    text::{elide, printable},
};

pub const FAILED_CREATE: &str = "FailedCreate";
/// A failed probe is not among them, since its event quotes the container's output.
const REASONS: [&str; 4] = [FAILED_CREATE, "FailedAttachVolume", "FailedCreatePodSandBox", "FailedMount"];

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
        Some(Self {
            about: event["involvedObject"]["uid"].text().into(),
            time: times.into_iter().find_map(|time| time.as_str()?.parse().ok())?,
            text: elide(&printable(&format!("{reason}: {}", event["message"].text())), 400).into(),
        })
    }
}
