use std::thread;

use mainstay::util::json::Json;
use serde_json::{Value, json};

use crate::{
    cluster::{LostNode, SPARE_NODE, mainstay},
    scenario::{Scenario, running},
    support::{objects::With, process::succeeds},
};

#[test]
fn one_that_falls_to_no_pods_is_rolled_back_long_before_the_deadline() {
    let s = Scenario::new("no-pods");
    let on =
        |os: &str| s.web("DaemonSet", "1.0.0").with_pod(json!({"nodeSelector": {"kubernetes.io/os": os}}));
    s.roll_out("1.0.0", &[&on("linux")]);
    s.await_serving("1.0.0", 2);
    s.request("1.1.0", &[&on("linus")], json!({"autoRollback": true}));
    s.await_rollback();
    s.await_serving("1.0.0", 2);
}

/// A DaemonSet that tolerates everything, as a network add-on's does.
struct Agent {
    s: Scenario,
    max_unavailable: u32,
}

impl Agent {
    fn install(max_unavailable: u32) -> Self {
        let agent = Self { s: Scenario::new(&format!("lost-node-{max_unavailable}")), max_unavailable };
        agent.s.roll_out("1.0.0", &[&agent.manifest("1.0.0")]);
        agent.s.await_serving("1.0.0", 3);
        agent
    }

    fn manifest(&self, version: &str) -> Value {
        let strategy = json!({"rollingUpdate": {"maxUnavailable": self.max_unavailable}});
        self.s
            .web("DaemonSet", version)
            .with(json!({"spec": {"updateStrategy": strategy}}))
            .with_pod(json!({"tolerations": [{"operator": "Exists"}]}))
    }

    #[track_caller]
    fn await_lost_node_in_ready(&self) {
        let s = &self.s;
        s.until("Ready names the lost node", || s.condition("Ready")["message"].text().contains(SPARE_NODE));
    }

    fn assert_status_and_plan_name_the_lost_node(&self) {
        self.await_lost_node_in_ready();
        let image = self.s.publish("1.2.0", &[&self.manifest("1.2.0")]);
        let plan = succeeds(mainstay().args(["plan", &self.s.ns, "--to-image", &image]));
        assert!(plan.contains(SPARE_NODE), "{plan}");
    }

    fn assert_a_rollback_and_an_upgrade_complete(&self) {
        let s = &self.s;
        s.request("1.1.0", &[&running(&self.manifest("1.1.0"), "exit 1")], json!({"autoRollback": true}));
        s.await_rollback();
        s.await_serving("1.0.0", 2);

        s.roll_out("1.2.0", &[&self.manifest("1.2.0")]);
        s.await_serving("1.2.0", 2);
        self.await_lost_node_in_ready();
    }
}

/// At the default `maxUnavailable` of 1 the lost pod uses it up, and Kubernetes itself replaces no other.
#[test]
fn a_lost_node_is_named_and_holds_up_neither_a_rollback_nor_an_upgrade() {
    let agents = thread::scope(|scope| {
        [1, 2].map(|budget| scope.spawn(move || Agent::install(budget))).map(|agent| agent.join().unwrap())
    });
    let lost = LostNode::cut_off(SPARE_NODE);
    thread::scope(|scope| {
        for agent in &agents {
            scope.spawn(|| {
                agent.assert_status_and_plan_name_the_lost_node();
                agent.assert_a_rollback_and_an_upgrade_complete();
            });
        }
    });

    drop(lost);
    for Agent { s, .. } in &agents {
        s.await_serving("1.2.0", 3);
        s.until("Ready no longer names the node", || {
            let ready = s.condition("Ready");
            ready["status"] == "True" && !ready["message"].text().contains(SPARE_NODE)
        });
    }
}
