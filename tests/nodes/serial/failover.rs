//! Changes of leader.

use std::time::{Duration, Instant};

use mainstay::util::json::Json;
use serde_json::{Value, json};

use crate::{
    cluster::{API, HOME, LostNode, is_terminating, leader, pods},
    scenario::Scenario,
    support::{api::condition, objects::With},
};

#[test]
fn failing_outlasts_a_restart_of_the_leader() {
    let s = Scenario::new("leader-restart");
    let probe = json!({"exec": {"command": ["test", "!", "-e", "/tmp/down"]}, "periodSeconds": 1, "failureThreshold": 1});
    let (web, marker) =
        (s.web("Deployment", "1.0.0").with_container(json!({"readinessProbe": probe})), s.marker("held"));
    s.roll_out("1.0.0", &[&web, &marker]);
    let pod = s.pod_of("1.0.0");
    s.exec(&pod, "touch /tmp/down");
    s.configure(json!({"progressDeadlineSeconds": 5}));
    s.until("it is Failing", || s.condition("Failing")["status"] == "True");
    let since = s.condition("Failing")["lastTransitionTime"].take();

    API.delete(&leader());
    leader();
    s.await_repair_of(&marker);
    let repaired = Instant::now();
    s.until("the new leader has had time to write the status", || {
        let failing = s.condition("Failing");
        assert_eq!((failing["status"].text(), &failing["lastTransitionTime"]), ("True", &since));
        repaired.elapsed() > Duration::from_secs(5)
    });
    let has_recovered = || s.events().contains(&"Recovered".into());
    assert!(!has_recovered());

    s.exec(&pod, "rm /tmp/down");
    s.until("it has recovered", has_recovered);
}

/// Deletes a replica that is in the wrong place. True once this node has the leader, and another the standby.
fn lead_from(node: &str) -> bool {
    let replicas: Vec<Value> = pods(HOME).into_iter().filter(|pod| !is_terminating(pod)).collect();
    if replicas.len() != 2 || replicas.iter().any(|pod| condition(pod, "Ready")["status"] != "True") {
        return false;
    }
    let (leader, is_there) = (leader(), |pod: &Value| pod["spec"]["nodeName"] == node);
    let is_placed = is_there(&leader) && !replicas.iter().all(is_there);
    if !is_placed {
        API.delete(&leader);
    }
    is_placed
}

#[test]
fn losing_the_leaders_node_stops_neither_repairs_nor_an_upgrade() {
    let s = Scenario::new("lost-leader");
    let on = |node: &str, version: &str| -> Value {
        s.web("Deployment", version).with_pod(json!({"nodeSelector": {"kubernetes.io/hostname": node}}))
    };
    let marker = s.marker("held");
    s.roll_out("1.0.0", &[&on("node2", "1.0.0"), &marker]);
    // Node 1 has no cable to pull: it shares the control plane's network.
    s.until("node 2 has the leader, and node 1 a standby", || lead_from("node2"));

    let _lost = LostNode::cut_off("node2");
    s.await_repair_of(&marker);
    assert_eq!(leader()["spec"]["nodeName"], "node1");
    s.roll_out("1.1.0", &[&on("node1", "1.1.0"), &marker]);
    s.await_serving("1.1.0", 1);
}
