//! Upgrades of a Deployment whose new pod does not work.

use std::time::Instant;

use mainstay::util::json::Json;
use serde_json::{Value, json};

use crate::{
    cluster::API,
    scenario::{ABSENT_IMAGE, PULL_FAILURE, Scenario, has_any, running},
    support::objects::With,
};

/// With no readiness probe, the pod is ready for a moment after each restart.
const CRASH_SOON: &str = "sleep 3; exit 1";
const CRASH: &[&str] = &["CrashLoopBackOff", "exit code 1"];

#[test]
fn a_crash_loop_is_rolled_back_long_before_the_deadline() {
    let s = Scenario::new("crash-loop");
    let (service, marker) = (s.service("web"), s.marker("dropped"));
    s.roll_out("1.0.0", &[&s.web("Deployment", "1.0.0"), &service, &marker]);
    let (old_pod, marker_uid) = (s.pod_of("1.0.0"), API.uid(&marker));

    let crashing = running(&s.web("Deployment", "1.1.0"), CRASH_SOON);
    s.request("1.1.0", &[&crashing, &service], json!({"autoRollback": true}));
    s.pod_of("1.1.0");
    let start = Instant::now();
    s.until("the old version serves again", || {
        let history = s.history();
        assert_ne!(history[0], "1.1.0 Completed");
        history.len() == 3 && !s.pods_of("1.0.0").is_empty() && s.page("web").as_deref() == Some("1.0.0")
    });
    println!(
        "From the creation of a pod that crashes to the old version serving again: {:.0} s (the old pod {})",
        start.elapsed().as_secs_f64(),
        if s.pod_of("1.0.0") == old_pod { "never stopped" } else { "had been replaced" }
    );
    s.await_rollback();
    assert_eq!(API.uid(&marker), marker_uid);
}

#[test]
fn restarts_do_not_put_off_the_deadline() {
    let s = Scenario::new("restarts");
    s.roll_out("1.0.0", &[&s.web("Deployment", "1.0.0")]);
    let crashing = running(&s.web("Deployment", "1.1.0"), CRASH_SOON);
    s.request("1.1.0", &[&crashing], json!({"progressDeadlineSeconds": 20}));
    s.until("it is Failing", || {
        assert_ne!(s.history()[0], "1.1.0 Completed");
        s.condition("Failing")["status"] == "True"
    });

    let restarts = || s.pods_of("1.1.0")[0]["status"]["containerStatuses"][0]["restartCount"].as_u64();
    let before = restarts();
    s.until("the pod has restarted again", || restarts() > before);
    s.await_pod_status(&["CrashLoopBackOff"]);
    assert_eq!(s.condition("Failing")["status"], "True");
    assert!(!s.events().contains(&"Recovered".into()));
    assert_eq!(s.history(), ["1.1.0 Partial", "1.0.0 Completed"]);
}

/// Each message must have the pod's name, and one word from each list of `cause`.
#[track_caller]
fn assert_cause_is_given(name: &str, damage: impl Fn(&Value) -> Value, cause: &[&[&str]]) {
    let s = Scenario::new(name);
    s.roll_out("1.0.0", &[&s.web("Deployment", "1.0.0")]);
    s.request("1.1.0", &[&damage(&s.web("Deployment", "1.1.0"))], json!({"progressDeadlineSeconds": 15}));
    let pod = s.pod_of("1.1.0");
    let gives_cause = |entry: &Value| {
        let message = entry["message"].text();
        message.contains(&pod) && cause.iter().all(|words| has_any(message, words))
    };
    for (kind, status) in [("Progressing", "True"), ("Ready", "False"), ("Failing", "True")] {
        s.until(&format!("{kind} is {status}, and names {pod} and {cause:?}"), || {
            let condition = s.condition(kind);
            condition["status"] == status && gives_cause(&condition)
        });
    }

    s.configure(json!({"autoRollback": true}));
    s.await_rollback();
    s.until("the broken pod is gone", || !API.exists(&s.pod(&pod)));
    let failed = &s.cluster_version()["status"]["history"][1];
    assert!(gives_cause(failed), "{pod} and {cause:?} are not in {failed}");
    s.await_serving("1.0.0", 1);
}

#[test]
fn status_and_history_name_an_image_that_cannot_be_pulled() {
    let damage = |web: &Value| web.with_container(json!({"image": ABSENT_IMAGE}));
    assert_cause_is_given("bad-image", damage, &[PULL_FAILURE]);
}

#[test]
fn status_and_history_name_a_crash() {
    assert_cause_is_given("crash", |web| running(web, "exit 1"), &[CRASH]);
}

#[test]
fn status_and_history_name_a_missing_secret() {
    let damage =
        |web: &Value| web.with_container(json!({"envFrom": [{"secretRef": {"name": "db-password"}}]}));
    assert_cause_is_given("missing-secret", damage, &[&["CreateContainerConfigError"], &["db-password"]]);
}

#[test]
fn status_and_history_say_why_no_node_fits() {
    let damage = |web: &Value| web.with_container(json!({"resources": {"requests": {"cpu": "1000"}}}));
    assert_cause_is_given("no-node-fits", damage, &[&["Insufficient cpu"]]);
}
