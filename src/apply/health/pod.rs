//! What the gates keep of a pod.

use std::time::{Duration, Instant};

use jiff::Timestamp;
use serde_json::Value;

use super::reason_and_message;
use crate::{
    api::object_id::{DEPLOYMENT, ObjectId, REPLICA_SET, split_api_version},
    util::{
        json::Json,
        text::{counted, elide, printable},
    },
};

/// Every container waits for these reasons at first.
const STARTING: [&str; 3] = ["", "ContainerCreating", "PodInitializing"];

#[derive(Clone, Debug, PartialEq)]
pub struct Pod {
    pub name: Box<str>,
    pub uid: Box<str>,
    pub workload: ObjectId,
    /// Of the workload, unless that is a Deployment.
    pub workload_uid: Option<Box<str>>,
    /// The hash of its template.
    pub revision: Box<str>,
    /// Of a DaemonSet's pod: which of its templates it was made from.
    pub template_generation: Option<i64>,
    /// Empty until it is known.
    pub node: Box<str>,
    pub created: Timestamp,
    pub terminating: bool,
    pub has_ended: bool,
    /// Some container has run.
    pub has_started: bool,
    /// Some container is running.
    pub is_running: bool,
    /// How often the container that did so most has exited with an error or been restarted.
    pub crashes: u64,
    /// A container has crashed and is not running.
    pub is_down: bool,
    /// Since when it has been ready with no restart, by this process's clock.
    pub ready_since: Option<Instant>,
    /// It stopped being ready after a container had started. A pod's first `Ready=False` comes before that.
    pub was_ready: bool,
    /// The same as the kubelet reports it, to tell one spell from the next.
    ready_mark: Option<(Timestamp, u64)>,
    /// What is wrong, in Kubernetes' words.
    pub fault: Option<Box<str>>,
    /// What it waits for, if nothing is wrong.
    pub delay: Option<Box<str>>,
}

impl Pod {
    /// `None` for a pod that no workload controls.
    pub fn of(object: &Value, now: Instant, clock: Timestamp) -> Option<Self> {
        let (metadata, status) = (&object["metadata"], &object["status"]);
        let (workload, workload_uid) = workload(metadata)?;
        let containers: Vec<&Value> = ["initContainerStatuses", "containerStatuses"]
            .iter()
            .flat_map(|key| status[key].items())
            .collect();
        let ready = condition(object, "Ready");
        let starts = || containers.iter().map(|container| &container["state"]["running"]["startedAt"]);
        let ready_mark = (ready["status"] == "True").then(|| {
            let latest = starts().chain([&ready["lastTransitionTime"]]).filter_map(time).max();
            (latest.unwrap_or(clock), containers.iter().map(|container| restarts(container)).sum())
        });
        // The reported time was rounded down to a second.
        let age = |since: Timestamp| {
            Duration::try_from(clock.duration_since(since))
                .unwrap_or_default()
                .saturating_sub(Duration::from_secs(1))
        };
        let labels = &metadata["labels"];
        let revision = if workload_uid.is_some() { "controller-revision-hash" } else { "pod-template-hash" };
        let crashes = |container: &&Value| restarts(container) + u64::from(is_down(container));
        let shown = |text: String| elide(&printable(&text), 400).into();
        Some(Self {
            name: metadata["name"].text().into(),
            uid: metadata["uid"].text().into(),
            workload,
            workload_uid,
            revision: labels[revision].text().into(),
            template_generation: labels["pod-template-generation"].text().parse().ok(),
            node: node(&object["spec"]).into(),
            created: time(&metadata["creationTimestamp"]).unwrap_or(clock),
            terminating: !metadata["deletionTimestamp"].is_null(),
            has_ended: matches!(status["phase"].text(), "Succeeded" | "Failed"),
            has_started: status["phase"] != "Pending"
                || containers.iter().any(|container| container["state"]["waiting"].is_null()),
            is_running: containers.iter().any(|container| container["state"]["running"].is_object()),
            crashes: containers.iter().map(crashes).max().unwrap_or(0),
            is_down: containers.iter().any(|container| is_down(container)),
            ready_since: ready_mark.map(|(since, _)| now.checked_sub(age(since)).unwrap_or(now)),
            was_ready: starts()
                .filter_map(time)
                .min()
                .is_some_and(|start| time(&ready["lastTransitionTime"]) > Some(start)),
            ready_mark,
            fault: fault(object, &containers).map(shown),
            delay: delay(object, &containers).map(shown),
        })
    }

    /// A change that was seen as it happened is timed by this process, since the node's clock may be off.
    pub fn following(mut self, earlier: Option<&Self>, now: Instant) -> Self {
        if let Some(earlier) = earlier.filter(|earlier| earlier.uid == self.uid) {
            let is_same_spell = earlier.ready_mark == self.ready_mark;
            self.ready_since =
                if is_same_spell { earlier.ready_since } else { self.ready_since.map(|_| now) };
        }
        self
    }

    /// Of a StatefulSet's pod.
    pub fn ordinal(&self) -> Option<u64> {
        self.name.rsplit('-').next()?.parse().ok()
    }

    pub fn is_ready(&self) -> bool {
        self.ready_since.is_some()
    }
}

/// Since when the node has not been Ready.
pub fn lost_since(node: &Value) -> Option<Timestamp> {
    let ready = condition(node, "Ready");
    (!ready.is_null() && ready["status"] != "True")
        .then(|| time(&ready["lastTransitionTime"]).unwrap_or_default())
}

/// Whether a container other than a sidecar runs, so that deleting the pod would cut work short.
pub fn is_at_work(pod: &Value) -> bool {
    let is_sidecar = |name: &Value| {
        let mut declared = pod["spec"]["initContainers"].items().iter();
        declared.any(|container| container["name"] == *name && container["restartPolicy"] == "Always")
    };
    let mut containers =
        ["initContainerStatuses", "containerStatuses"].iter().flat_map(|key| pod["status"][key].items());
    containers.any(|container| container["state"]["running"].is_object() && !is_sidecar(&container["name"]))
}

/// What controls the pod and, unless that is a Deployment, its UID.
pub fn workload(metadata: &Value) -> Option<(ObjectId, Option<Box<str>>)> {
    let owner = metadata["ownerReferences"].items().iter().find(|owner| owner["controller"] == true)?;
    let (namespace, name) = (metadata["namespace"].text(), owner["name"].text());
    let kind = (split_api_version(owner["apiVersion"].text()).0, owner["kind"].text());
    // A Deployment names each ReplicaSet after itself and the template's hash.
    let hash = metadata["labels"]["pod-template-hash"].as_str().filter(|_| kind == REPLICA_SET);
    Some(match hash.and_then(|hash| name.strip_suffix(hash)?.strip_suffix('-')) {
        Some(name) => (ObjectId::new(DEPLOYMENT, namespace, name), None),
        None => (ObjectId::new(kind, namespace, name), Some(owner["uid"].text().into())),
    })
}

/// Until a DaemonSet's pod is scheduled, its affinity names its node.
fn node(spec: &Value) -> &str {
    const TARGET: &str = "/affinity/nodeAffinity/requiredDuringSchedulingIgnoredDuringExecution/nodeSelectorTerms/0/matchFields/0/values/0";
    spec["nodeName"].as_str().or_else(|| spec.pointer(TARGET)?.as_str()).unwrap_or_default()
}

/// The condition of that type in any object's status, or null.
pub fn condition<'a>(object: &'a Value, kind: &str) -> &'a Value {
    object["status"]["conditions"].items().iter().find(|found| found["type"] == kind).unwrap_or(&Value::Null)
}

pub fn time(text: &Value) -> Option<Timestamp> {
    text.as_str()?.parse().ok()
}

pub fn restarts(container: &Value) -> u64 {
    container["restartCount"].as_u64().unwrap_or(0).min(u32::MAX.into())
}

fn is_down(container: &Value) -> bool {
    let state = &container["state"];
    state["waiting"]["reason"] == "CrashLoopBackOff"
        || state["terminated"]["exitCode"].as_i64().is_some_and(|code| code != 0)
}

/// What a program writes as it ends may be secret, so only the runtime's own message is shown.
fn exit(ended: &Value) -> Option<String> {
    let reason = if ended["reason"] == "StartError" {
        reason_and_message(ended)
    } else {
        ended["reason"].text().into()
    };
    let reason = if reason.is_empty() { reason } else { format!(" ({reason})") };
    Some(format!("exit code {}{reason}", ended["exitCode"].as_i64()?))
}

pub fn fault(pod: &Value, containers: &[&Value]) -> Option<String> {
    let scheduled = condition(pod, "PodScheduled");
    if scheduled["status"] == "False" {
        return Some(reason_and_message(scheduled));
    } else if pod["status"]["phase"] == "Failed" && !pod["status"]["reason"].is_null() {
        return Some(reason_and_message(&pod["status"]));
    }
    containers.iter().find_map(|container| {
        let (name, state) = (container["name"].text(), &container["state"]);
        match state["waiting"]["reason"].text() {
            "CrashLoopBackOff" => {
                let last = exit(&container["lastState"]["terminated"]).map(|exit| format!(" after {exit}"));
                Some(format!("container {name}: CrashLoopBackOff{}", last.unwrap_or_default()))
            }
            _ if is_down(container) => Some(format!("container {name}: {}", exit(&state["terminated"])?)),
            reason if STARTING.contains(&reason) => None,
            _ => Some(format!("container {name}: {}", reason_and_message(&state["waiting"]))),
        }
    })
}

fn delay(pod: &Value, containers: &[&Value]) -> Option<String> {
    let restarted = containers.iter().filter(|container| restarts(container) > 0).find_map(|container| {
        let (times, last) = (restarts(container) as usize, exit(&container["lastState"]["terminated"])?);
        Some(format!(
            "container {}: restarted {}, last after {last}",
            container["name"].text(),
            counted(times, "time")
        ))
    });
    let waiting = || {
        containers.iter().find_map(|container| {
            let reason = container["state"]["waiting"]["reason"].as_str()?;
            Some(format!("container {}: {reason}", container["name"].text()))
        })
    };
    let unready =
        || Some(condition(pod, "Ready")).filter(|ready| ready["status"] == "False").map(reason_and_message);
    restarted.or_else(waiting).or_else(unready).filter(|text| !text.is_empty())
}
