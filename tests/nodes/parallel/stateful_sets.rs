//! Kubernetes never replaces a StatefulSet's pod that is not ready, so mainstay must.

use serde_json::{Value, json};

use crate::{
    scenario::{ABSENT_IMAGE, PULL_FAILURE, SHORT_DEADLINE, Scenario},
    support::objects::With,
};

fn set(s: &Scenario, version: &str) -> Value {
    s.web("StatefulSet", version).with(json!({"spec": {"replicas": 2}}))
}

fn broken_upgrade(name: &str, spec: Value) -> Scenario {
    let s = Scenario::new(name);
    s.roll_out("1.0.0", &[&set(&s, "1.0.0")]);
    s.request("1.1.0", &[&set(&s, "1.1.0").with_container(json!({"image": ABSENT_IMAGE}))], spec);
    s.await_pod_status(PULL_FAILURE);
    s
}

#[test]
fn a_rollback_replaces_the_broken_pod_and_no_other() {
    let spec = json!({"autoRollback": true, "progressDeadlineSeconds": SHORT_DEADLINE});
    let s = broken_upgrade("set-rollback", spec);
    let working_pod = || s.pods_of("1.0.0")[0]["metadata"]["uid"].clone();
    let before = working_pod();
    s.await_rollback();
    s.await_serving("1.0.0", 2);
    assert_eq!(working_pod(), before);
}

#[test]
fn a_corrected_release_replaces_the_broken_pod() {
    let s = broken_upgrade("set-corrected", json!({}));
    s.roll_out("1.1.1", &[&set(&s, "1.1.1")]);
    s.await_serving("1.1.1", 2);
}
