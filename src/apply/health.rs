//! Health gates: whether a live object lets the next stage start.

mod cluster_operator;
mod condition;
mod job;
mod workload;

use serde_json::Value;

use crate::{
    api::object_id::{API_SERVICE, CLUSTER_OPERATOR, CRD, GroupKind, JOB},
    manifest::Expectation,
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
    /// The object's own controller has given up.
    Failed(String),
}

/// What a gate may look at.
pub struct Subject<'a> {
    /// See `CachedObject::status_view`.
    pub status_view: &'a Value,
    pub expects: &'a Expectation,
    /// The release is the cluster's first and has not completed.
    pub installing: bool,
}

type Gate = fn(&Subject) -> Health;

const GATES: &[(GroupKind, Gate)] = &[
    (("apps", "DaemonSet"), workload::daemon_set),
    (("apps", "Deployment"), workload::deployment),
    (("apps", "StatefulSet"), workload::stateful_set),
    (API_SERVICE, |subject| condition::require(subject, "Available", "True")),
    (CLUSTER_OPERATOR, cluster_operator::check),
    (CRD, |subject| condition::require(subject, "Established", "True")),
    (JOB, job::check),
];

fn gate(kind: GroupKind) -> Option<Gate> {
    GATES.iter().find(|(gated, _)| *gated == kind).map(|(_, gate)| *gate)
}

pub fn has_gate(kind: GroupKind, expects: &Expectation) -> bool {
    expects.condition.is_some() || gate(kind).is_some()
}

/// The kind's own gate, and then the condition that the manifest names.
pub fn check(kind: GroupKind, subject: &Subject) -> Health {
    match (gate(kind).map_or(Health::Healthy, |gate| gate(subject)), &subject.expects.condition) {
        (Health::Healthy, Some((condition, status))) => condition::require(subject, condition, status),
        (health, _) => health,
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

    /// The condition of that type, or null.
    fn condition(&self, kind: &str) -> &Value {
        let conditions = self.status_view["status"]["conditions"].items();
        conditions.iter().find(|condition| condition["type"] == kind).unwrap_or(&Value::Null)
    }
}

/// `Type is Status (Reason: message)`.
fn describe(condition: &Value) -> String {
    let said: Vec<&str> = ["reason", "message"]
        .iter()
        .map(|key| condition[key].text())
        .filter(|text| !text.is_empty())
        .collect();
    let detail = if said.is_empty() { String::new() } else { format!(" ({})", said.join(": ")) };
    elide(&printable(&format!("{} is {}{detail}", condition["type"].text(), condition["status"].text())), 400)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn verdict(kind: GroupKind, expects: &Expectation, spec: Value, status: Value) -> String {
        let status_view = json!({"metadata": {"generation": 2}, "spec": spec, "status": status});
        match check(kind, &Subject { status_view: &status_view, expects, installing: false }) {
            Health::Healthy => "healthy".into(),
            Health::Waiting(why) => why,
            Health::Failed(why) => format!("failed: {why}"),
        }
    }

    #[test]
    fn workloads_pass_only_when_rolled_out_at_the_current_generation() {
        let stalled =
            json!([{"type": "Progressing", "status": "False", "reason": "ProgressDeadlineExceeded"}]);
        let two = json!({"replicas": 2});
        let partitioned = json!({"replicas": 2, "updateStrategy": {"rollingUpdate": {"partition": 1}}});
        let on_delete = json!({"replicas": 2, "updateStrategy": {"type": "OnDelete"}});
        let pods = |total: i64, updated: i64, available: i64| {
            json!({"observedGeneration": 2, "replicas": total, "updatedReplicas": updated, "availableReplicas": available,
                "desiredNumberScheduled": total, "updatedNumberScheduled": updated, "numberAvailable": available})
        };
        for (kind, spec, status, expected) in [
            ("Deployment", &two, pods(2, 2, 2), "healthy"),
            ("Deployment", &two, pods(3, 2, 3), "1 old pod left"),
            ("Deployment", &two, pods(2, 1, 2), "1 of 2 pods updated"),
            ("Deployment", &two, pods(2, 2, 1), "1 of 2 pods available"),
            (
                "Deployment",
                &two,
                json!({"observedGeneration": 1, "conditions": stalled}),
                "its controller has not seen generation 2",
            ),
            (
                "Deployment",
                &two,
                json!({"observedGeneration": 2, "conditions": stalled}),
                "failed: 0 of 2 pods updated; Progressing is False (ProgressDeadlineExceeded)",
            ),
            ("Deployment", &json!({"replicas": 0}), pods(0, 0, 0), "healthy"),
            ("DaemonSet", &json!({}), pods(3, 3, 3), "healthy"),
            ("DaemonSet", &json!({}), pods(3, 2, 3), "2 of 3 pods updated"),
            ("DaemonSet", &on_delete, pods(3, 0, 3), "healthy"),
            ("StatefulSet", &two, pods(2, 1, 2), "1 of 2 pods updated"),
            ("StatefulSet", &partitioned, pods(2, 1, 2), "healthy"),
            ("StatefulSet", &on_delete, pods(2, 0, 1), "1 of 2 pods available"),
        ] {
            assert_eq!(
                verdict(("apps", kind), &Expectation::default(), spec.clone(), status),
                expected,
                "{kind}"
            );
        }
    }

    #[test]
    fn a_job_between_retries_has_not_failed() {
        let job = |status: Value| verdict(JOB, &Expectation::default(), json!({}), status);
        assert_eq!(job(json!({"failed": 1})), "not complete: 0 active, 0 succeeded, 1 failed");
        assert_eq!(job(json!({"conditions": [{"type": "Complete", "status": "True"}]})), "healthy");
        assert_eq!(
            job(json!({"conditions": [{"type": "Failed", "status": "True"}]})),
            "failed: Failed is True"
        );
    }

    #[test]
    fn a_condition_from_an_older_generation_does_not_count() {
        let expects =
            Expectation { condition: Some(("Ready".into(), "True".into())), ..Expectation::default() };
        let widget = |status: Value| verdict(("example.com", "Widget"), &expects, json!({}), status);
        let ready = json!([{"type": "Ready", "status": "True"}]);
        assert_eq!(widget(json!({"conditions": ready})), "healthy");
        assert_eq!(widget(json!({})), "has no Ready condition yet");
        assert_eq!(
            widget(json!({"observedGeneration": 1, "conditions": ready})),
            "its controller has not seen generation 2"
        );
    }
}
