//! What the rollout keeps of an instance's pod.

use jiff::{SignedDuration, Timestamp};
use serde_json::Value;

use super::inject::Injected;
use crate::{
    apply::health::pod::{condition, fault, restarts, time},
    util::{json::Json, text::elide},
};

/// A sidecar may well exit once or twice while PostgreSQL is starting beside it.
const RESTARTS_UNTIL_FAILING: u64 = 3;
/// As the kubelet has it: a container that has run for this long is no longer crash-looping.
const STABLE_AFTER: SignedDuration = SignedDuration::from_mins(10);
const CANNOT_START: [&str; 5] = [
    "ImagePullBackOff",
    "ErrImageNeverPull",
    "InvalidImageName",
    "CreateContainerConfigError",
    "CreateContainerError",
];

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Instance {
    pub uid: String,
    pub cluster: String,
    pub created: Timestamp,
    pub injected: Injected,
    pub is_labelled_primary: bool,
    /// Since when it has been ready, with no restart of a sidecar.
    pub ready_since: Option<Timestamp>,
    /// It is not ready, and neither is one of mainstay's sidecars. That one may be just starting.
    pub is_held_back: bool,
    /// Why a sidecar is failing, in the kubelet's words.
    pub failure: Option<String>,
    /// When a sidecar that keeps restarting last ended. It may be running, and the pod ready, right now.
    pub crashed: Option<Timestamp>,
}

impl Instance {
    pub fn of(pod: &Value) -> Self {
        let injected = Injected::of(pod);
        let sidecars: Vec<&Value> = ["initContainerStatuses", "containerStatuses"]
            .into_iter()
            .flat_map(|list| pod["status"][list].items())
            .filter(|status| injected.containers.iter().any(|name| status["name"] == *name))
            .collect();
        let is_terminating = !pod["metadata"]["deletionTimestamp"].is_null();
        let ready = condition(pod, "Ready");
        let is_ready = ready["status"] == "True";
        let starts = sidecars.iter().map(|status| &status["state"]["running"]["startedAt"]);
        let ready_since = starts.chain([&ready["lastTransitionTime"]]).filter_map(time).max();
        let mut unready =
            sidecars.iter().filter(|status| !is_ready && !is_terminating && status["ready"] != true);
        Self {
            uid: pod["metadata"]["uid"].text().into(),
            cluster: pod["metadata"]["labels"]["cnpg.io/cluster"].text().into(),
            created: time(&pod["metadata"]["creationTimestamp"]).unwrap_or_default(),
            is_labelled_primary: pod["metadata"]["labels"]["cnpg.io/instanceRole"] == "primary",
            ready_since: ready_since.filter(|_| is_ready && !is_terminating),
            is_held_back: unready.clone().next().is_some(),
            failure: unready.find_map(|status| failure(pod, status)),
            crashed: sidecars.iter().filter_map(|status| crashed(status)).max(),
            injected,
        }
    }

    pub fn is_crash_looping(&self, now: Timestamp) -> bool {
        self.crashed.is_some_and(|crashed| now.duration_since(crashed) < STABLE_AFTER)
    }
}

/// An old pod gathers restarts from reboots, so only a short run counts.
fn crashed(status: &Value) -> Option<Timestamp> {
    let runs = ["state", "lastState"].map(|state| &status[state]["terminated"]);
    let run = runs
        .into_iter()
        .find(|run| run.is_object())
        .filter(|_| restarts(status) >= RESTARTS_UNTIL_FAILING)?;
    let (start, end) = (time(&run["startedAt"])?, time(&run["finishedAt"])?);
    (end.duration_since(start) < STABLE_AFTER).then_some(end)
}

fn failure(pod: &Value, status: &Value) -> Option<String> {
    let reason = status["state"]["waiting"]["reason"].text();
    let is_failing = CANNOT_START.contains(&reason)
        || crashed(status).is_some()
        || (reason == "CrashLoopBackOff" && restarts(status) >= RESTARTS_UNTIL_FAILING);
    let keeps_ending = || format!("container {}: keeps restarting", status["name"].text());
    is_failing.then(|| elide(&fault(pod, &[status]).unwrap_or_else(keeps_ending), 400))
}
