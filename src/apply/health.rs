//! Health gates: whether a live object lets the next stage start.

mod cluster_operator;
mod condition;
mod custom_resource;
pub mod expression;
mod job;
mod load_balancer;
pub mod pod;
mod pods;
mod stuck_pod;
pub mod warning;
mod workload;

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

pub use custom_resource::has_reacted;
use jiff::Timestamp;
pub use job::explain as explain_job;
pub use load_balancer::has_address;
use pod::Pod;
use serde_json::Value;
pub use stuck_pod::stuck_pod;
use warning::Warning;

use crate::{
    api::object_id::{
        API_SERVICE, CLUSTER_OPERATOR, CRD, DAEMON_SET, DEPLOYMENT, GroupKind, JOB, SERVICE, STATEFUL_SET,
    },
    manifest::{Expectation, is_builtin_group},
    util::{
        json::Json,
        text::{elide, printable},
    },
};

#[derive(Clone, Debug, PartialEq)]
pub enum Health {
    Healthy,
    /// Time may cure it.
    Waiting(String),
    /// During a soak: it waits only for more pods, beside ready ones.
    Growing(String),
    /// As `Waiting`, and the answer may change at that time with no event.
    WaitingUntil(String, Instant),
    /// A pod that the rollout started keeps crashing. Unless `is_down`, it is having another try.
    CrashLoop {
        why: String,
        is_down: bool,
    },
    /// Time will not cure it.
    Failed(String),
    /// The object alone does not tell. Ask again with this observed.
    Needs(Need),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Need {
    Pods,
    LoadBalancers,
    /// It comes by itself, with the next event.
    WholeObject,
}

/// The answer to a [`Need`].
#[derive(Default)]
pub struct Observed {
    /// The workload's own, by name. With each, since when its node has not been Ready.
    pub pods: Vec<(Arc<Pod>, Option<Timestamp>)>,
    /// About the workload and those pods, oldest first.
    pub warnings: Vec<Arc<Warning>>,
    /// Some Service in the cluster has the address of a load balancer.
    pub has_load_balancers: bool,
}

/// What a gate may look at.
pub struct Subject<'a> {
    /// See `CachedObject::status_view`.
    pub status_view: &'a Value,
    pub expects: &'a Expectation,
    pub observed: Option<&'a Observed>,
    pub past: Past,
    /// `spec.settleSeconds`.
    pub settle: Duration,
    pub now: Instant,
}

/// What has happened to the object lately.
#[derive(Clone, Copy, Default)]
pub struct Past {
    /// The release is the cluster's first and has not completed.
    pub installing: bool,
    /// The stage under way changes it.
    pub is_rolling_out: bool,
    pub is_soaking: bool,
    /// When the rollout under way wrote it. Pods from then on are that rollout's.
    pub written_at: Option<Timestamp>,
    /// It is a DaemonSet that had pods before the rollout.
    pub had_pods: bool,
    /// Its gate was shut at the last look.
    pub was_unhealthy: bool,
}

type Gate = fn(&Subject) -> Health;

const GATES: &[(GroupKind, Gate)] = &[
    (DAEMON_SET, workload::daemon_set),
    (DEPLOYMENT, workload::deployment),
    (STATEFUL_SET, workload::stateful_set),
    (API_SERVICE, |subject| condition::require(subject, "Available", "True")),
    (CLUSTER_OPERATOR, cluster_operator::check),
    (CRD, |subject| condition::require(subject, "Established", "True")),
    (JOB, job::check),
];

fn own_gate(kind: GroupKind) -> Option<Gate> {
    GATES.iter().find(|(gated, _)| *gated == kind).map(|(_, gate)| *gate)
}

/// For the kinds of which most objects have nothing to wait for. A condition that the manifest names replaces it.
fn default_gate(kind: GroupKind) -> Option<Gate> {
    match kind {
        SERVICE => Some(load_balancer::check),
        _ if is_custom(kind) => Some(custom_resource::check),
        _ => None,
    }
}

pub fn is_custom(kind: GroupKind) -> bool {
    !is_builtin_group(kind.0) && own_gate(kind).is_none()
}

/// Whether every such object has something to wait for.
pub fn has_gate(kind: GroupKind, expects: &Expectation) -> bool {
    expects.condition.is_some() || own_gate(kind).is_some()
}

/// The kind's own gate, and then the condition that the manifest names.
pub fn check(kind: GroupKind, subject: &Subject) -> Health {
    let gate = own_gate(kind).or_else(|| default_gate(kind).filter(|_| subject.expects.condition.is_none()));
    gate.map_or(Health::Healthy, |gate| gate(subject)).and_expected(subject)
}

impl Health {
    fn and_expected(self, subject: &Subject) -> Self {
        match (self, &subject.expects.condition) {
            (Self::Healthy, Some((condition, status))) => condition::require(subject, condition, status),
            (health, _) => health,
        }
    }
}

pub fn not_upgradeable(object: &Value) -> Option<String> {
    let mut conditions = object["status"]["conditions"].items().iter();
    conditions
        .find(|condition| condition["type"] == "Upgradeable" && condition["status"] == "False")
        .map(describe)
}

impl Subject<'_> {
    /// A count in the status; the server omits zeros.
    fn count(&self, field: &str) -> i64 {
        self.status_view["status"][field].as_i64().unwrap_or(0)
    }

    fn generation(&self) -> i64 {
        self.status_view["metadata"]["generation"].as_i64().unwrap_or(0)
    }

    /// Whether a status, or one of its conditions, says that it is about an earlier generation.
    fn is_stale(&self, report: &Value) -> bool {
        report["observedGeneration"].as_i64().is_some_and(|seen| seen < self.generation())
    }

    fn unseen(&self) -> Health {
        Health::Waiting(format!("its controller has not seen generation {}", self.generation().max(1)))
    }

    /// The condition of that type, or null.
    fn condition(&self, kind: &str) -> &Value {
        pod::condition(self.status_view, kind)
    }
}

/// `Reason: message`.
fn reason_and_message(report: &Value) -> String {
    let parts = [report["reason"].text(), report["message"].text()];
    parts.into_iter().filter(|part| !part.is_empty()).collect::<Vec<_>>().join(": ")
}

/// `Type is Status (Reason: message)`.
fn describe(condition: &Value) -> String {
    let said = reason_and_message(condition);
    let detail = if said.is_empty() { String::new() } else { format!(" ({said})") };
    elide(&printable(&format!("{} is {}{detail}", condition["type"].text(), condition["status"].text())), 400)
}

#[cfg(test)]
mod tests;
