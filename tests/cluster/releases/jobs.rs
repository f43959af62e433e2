//! Each Job runs once for each spec, whatever becomes of it afterwards.

use serde_json::{Value, json};

use crate::{
    cluster::{servers::Https, world::World},
    objects::{With, container},
    support::{
        api::{collection, condition},
        eventually,
    },
};

fn vanishing(job: Value) -> Value {
    job.with(json!({"spec": {"ttlSecondsAfterFinished": 0}}))
}

#[test]
fn a_job_that_vanishes_has_run_and_may_unblock_its_own_stage() {
    let mut w = World::new();
    let (web, job) = (w.locked(w.deployment("web"), "made-by-job"), vanishing(w.job("job", "task")));
    w.release().begin("1", &[&[&web, &job]]).waits_for(&["1 of 2 objects ready; waiting for Deployment"]);
    eventually("the Job has vanished", || !w.api.exists(&job));
    w.start(&[]);
    w.api.create_as("setup", &w.marker("made-by-job"));
    w.release().ready();
    w.rollout("2", &[&web, &job, &w.marker("new")]);
    w.settle();
    assert_eq!(w.applies("created"), 1.0);
    assert!(!w.api.exists(&job));

    w.rollout("3", &[&web, &job.with_container(json!({"image": "task:2"})), &w.marker("new")]);
    assert_eq!(w.applies("created"), 2.0);
}

#[test]
fn a_job_that_ends_while_the_operator_is_down_is_not_run_again() {
    let mut w = World::new();
    let job = vanishing(w.locked(w.job("job", "task"), "key"));
    w.release().begin("1", &[&[&job]]).waits_for(&["1 active"]);
    w.kill();
    w.api.create_as("setup", &w.marker("key"));
    eventually("the Job is complete", || condition(&w.api.get(&job), "Complete")["status"] == "True");
    w.start(&[]);
    w.release().ready();
    eventually("the Job has vanished", || !w.api.exists(&job));
    assert_eq!(w.applies("created"), 0.0);
}

#[test]
fn a_failed_job_that_vanished_is_no_success() {
    let mut w = World::new();
    let (job, later) = (vanishing(w.job("job", "fails")), w.marker("later"));
    w.release().begin("1", &[&[&job], &[&later]]).reaches(
        "Failing",
        "True",
        &["WorkloadFailed", "BackoffLimitExceeded"],
    );
    eventually("the Job has vanished", || !w.api.exists(&job));
    w.start(&[]);
    w.settle();
    w.release().reaches("Failing", "True", &["WorkloadFailed"]);
    assert!(!w.api.exists(&job) && !w.api.exists(&later));
    w.release().begin("2", &[&[&job.with_container(json!({"image": "task"}))], &[&later]]).ready();
}

#[test]
fn a_failed_job_runs_again_when_deleted_or_in_the_next_release() {
    let w = World::new();
    let job = w.job("job", "fails");
    let has_failed = || condition(&w.api.get(&job), "Failed")["status"] == "True";
    w.release().begin("1", &[&[&job]]).reaches("Failing", "True", &["WorkloadFailed"]);
    w.recreates(&job);
    eventually("it fails again", has_failed);
    w.settle();
    let uid = w.api.uid(&job);
    w.release().begin("2", &[&[&job, &w.marker("the-fix")]]).announces(&["Replaced"]);
    eventually("it fails a third time", has_failed);
    w.settle();
    assert_ne!(w.api.uid(&job), uid);
    assert_eq!(w.applies("replaced"), 1.0);
}

#[test]
fn a_job_that_cannot_start_is_replaced_and_one_that_runs_is_awaited() {
    let w = World::new();
    let release = w.release();
    release.begin("1", &[&[&w.job("job", "broken")]]).waits_for(&["1 active"]);
    let running = w.job("job", "endless");
    release.begin("2", &[&[&running]]);
    eventually("its pod runs", || w.api.get(&running)["status"]["ready"] == 1);
    release.begin("3", &[&[&w.job("job", "task")]]).waits_for(&["still runs its earlier spec"]);
    w.api.delete(&running);
    release.ready();
}

#[test]
fn a_job_that_a_webhook_changed_at_creation_is_not_replaced() {
    let mut w = World::new();
    let (_server, mut hook) = Https::webhook(&w.ns, "jobs", |_| {
        Ok(
            json!([{"op": "replace", "path": "/spec/template/spec/containers/0/image", "value": "mirror/task"}]),
        )
    });
    hook["webhooks"][0]["rules"][0]["operations"] = json!(["CREATE"]);
    w.api.create_as("setup", &hook);
    let job = w.locked(w.job("job", "task"), "key").with(json!({"spec": {"ttlSecondsAfterFinished": 999}}));
    let rehearsal = format!("{}?dryRun=All", collection(&job));
    eventually("the webhook is in force", || {
        container(&w.api.call("POST", &rehearsal, "json", &job).1)["image"] == "mirror/task"
    });
    w.release().begin("1", &[&[&job]]).waits_for(&["1 active"]);
    let uid = w.api.uid(&job);
    w.start(&[]);
    w.api.create_as("setup", &w.marker("key"));
    w.release().ready();
    assert_eq!(
        (w.api.uid(&job), w.api.get(&job)["spec"]["ttlSecondsAfterFinished"].take()),
        (uid, json!(999))
    );
}
