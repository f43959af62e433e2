//! Jobs that neither finish nor fail soon, though Kubernetes counts their pods as active.

use serde_json::{Value, json};

use crate::{
    cluster::API,
    scenario::{ABSENT_IMAGE, BUSYBOX, PULL_FAILURE, SHORT_DEADLINE, Scenario, running},
    support::objects::{With, container},
};

fn migration(s: &Scenario, script: &str) -> Value {
    running(&s.job("migrate", BUSYBOX), script).with(json!({"spec": {"backoffLimit": 100}}))
}

fn unpullable_beside_a_sidecar(s: &Scenario) -> Value {
    let command = ["sh", "-c", "trap exit TERM; sleep 3600 & wait"];
    let sidecar = json!({"name": "proxy", "image": BUSYBOX, "restartPolicy": "Always", "command": command});
    migration(s, "true")
        .with_container(json!({"image": ABSENT_IMAGE}))
        .with_pod(json!({"initContainers": [sidecar]}))
}

fn crashing_in_place(s: &Scenario) -> Value {
    migration(s, "exit 1").with_pod(json!({"restartPolicy": "OnFailure"}))
}

#[track_caller]
fn assert_rolled_back(name: &str, broken: fn(&Scenario) -> Value) {
    let s = Scenario::new(name);
    s.roll_out("1.0.0", &[&migration(&s, "echo 1.0.0")]);
    s.request(
        "1.1.0",
        &[&broken(&s)],
        json!({"autoRollback": true, "progressDeadlineSeconds": SHORT_DEADLINE}),
    );
    s.await_rollback();
    s.until("no pod of the broken Job is left", || {
        s.pods().iter().all(|pod| pod["status"]["phase"] == "Succeeded")
    });
}

#[track_caller]
fn assert_corrected(name: &str, broken: fn(&Scenario) -> Value, stuck: &[&str]) {
    let s = Scenario::new(name);
    s.roll_out("1.0.0", &[&migration(&s, "echo 1.0.0")]);
    s.request("1.1.0", &[&broken(&s)], json!({}));
    s.await_pod_status(stuck);
    let corrected = migration(&s, "echo 1.1.1");
    s.roll_out("1.1.1", &[&corrected]);
    let live = API.get(&corrected);
    assert_eq!(container(&live)["command"], container(&corrected)["command"]);
    assert_eq!(live["status"]["succeeded"], 1);
}

#[test]
fn a_rollback_is_not_held_by_a_sidecar_whose_job_cannot_be_pulled() {
    assert_rolled_back("sidecar-rollback", unpullable_beside_a_sidecar);
}

#[test]
fn a_corrected_release_is_not_held_by_a_sidecar_whose_job_cannot_be_pulled() {
    assert_corrected("sidecar-corrected", unpullable_beside_a_sidecar, PULL_FAILURE);
}

#[test]
fn a_rollback_is_not_held_by_a_job_that_crashes_in_place() {
    assert_rolled_back("job-rollback", crashing_in_place);
}

#[test]
fn a_corrected_release_is_not_held_by_a_job_that_crashes_in_place() {
    assert_corrected("job-corrected", crashing_in_place, &["CrashLoopBackOff"]);
}
