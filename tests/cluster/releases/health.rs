//! What counts as healthy, and what status says of the rest. `tests/nodes` has the same on real pods.

use mainstay::util::json::Json;
use serde_json::{Value, json};

use crate::{
    cluster::world::World,
    objects::With,
    support::{api::condition, eventually, kubelet},
};

const HOUR: i64 = 3600;

fn version_of(w: &World, map: &str) -> Value {
    w.api.get(&w.marker(map))["data"]["v"].take()
}

#[test]
fn a_new_pod_must_settle_and_a_change_that_starts_none_waits_for_nothing() {
    let w = World::new();
    let (web, release) = (w.deployment("web"), w.release());
    let later = |version: &str| w.config_map("later", json!({"v": version}));
    release.publish("1", &[&[&web], &[&later("1")]]);
    release.set(json!({"desiredUpdate": {"version": "1"}, "settleSeconds": HOUR}));
    release.waits_for(&["/web: its pods have not been ready for 3600 s yet"]);
    assert!(!w.api.exists(&later("1")));
    release.set(json!({"settleSeconds": 2})).ready();

    release.set(json!({"settleSeconds": HOUR})).ready();
    release.begin("2", &[&[&web.with(json!({"metadata": {"labels": {"v": "2"}}}))], &[&later("2")]]).ready();
    // At rest nothing of the pods is kept, so their events cost nothing.
    w.settle();
    let pod_watches = || {
        let metrics = String::from_utf8(w.plane().kubectl(&["get", "--raw", "/metrics"]).stdout).unwrap();
        let is_ours = |line: &&str| {
            ["apiserver_longrunning_requests{", r#"resource="pods""#, r#"scope="namespace""#]
                .iter()
                .all(|part| line.contains(part))
        };
        metrics
            .lines()
            .filter(is_ours)
            .filter_map(|line| line.rsplit(' ').next()?.parse::<u32>().ok())
            .sum::<u32>()
    };
    eventually("no pod is watched", || pod_watches() == 0);
    release
        .begin("3", &[&[&web.with_container(json!({"image": "app:3"}))], &[&later("3")]])
        .waits_for(&["3600 s"]);
    eventually("its pods are watched", || pod_watches() == 1);
    assert_eq!(version_of(&w, "later"), "2");
}

#[test]
fn many_workloads_of_a_namespace_each_get_their_own_cause() {
    let w = World::new();
    let broken: Vec<Value> =
        (0..6).map(|n| w.deployment(&format!("web{n}")).with_container(json!({"image": "broken"}))).collect();
    w.release().begin("1", &[&broken.iter().collect::<Vec<_>>()]);
    eventually("each names its own pod", || {
        let blockers = w.release().status()["blockers"].take();
        (0..6).all(|n| {
            let said = blockers[n]["message"].text();
            said.contains(&format!("pod web{n}-")) && said.ends_with("ImagePullBackOff")
        })
    });
}

#[test]
fn what_was_unhealthy_before_does_not_gate_an_upgrade_and_stays_failing_under_a_new_leader() {
    let mut w = World::new();
    let sick = w.locked(w.deployment("sick"), "key");
    let map = |w: &World, version: &str| w.config_map("map", json!({"v": version}));
    w.api.create_as("setup", &w.marker("key"));
    w.release().begin("1", &[&[&sick], &[&map(&w, "1")]]).ready();
    w.api.delete(&w.marker("key"));
    w.kubectl("delete pods --all");
    w.release().set(json!({"progressDeadlineSeconds": 8})).reaches("Failing", "True", &["/sick"]);
    let failing =
        |w: &World| condition(&w.api.get(&w.release().object), "Failing")["lastTransitionTime"].clone();
    let since = failing(&w);
    w.start(&[]);
    w.settle();

    w.release().publish("2", &[&[&sick], &[&map(&w, "2")]]);
    w.release().publish("3", &[&[&sick.with_container(json!({"image": "app:3"}))], &[&map(&w, "3")]]);
    w.says("plan --to 3", 0, &["Not healthy now", "awaited  Deployment"]);
    w.says("plan --to 2", 0, &["ignored  Deployment"]);
    w.says("upgrade --to 2", 0, &["Cluster version is 2", "warning: not Ready", "/sick"]);
    w.release().reaches("Ready", "False", &["/sick"]);
    assert_eq!(failing(&w), since);
    w.release().request("3").waits_for(&["/sick"]);
    assert_eq!(version_of(&w, "map"), "2");
}

#[test]
fn pods_on_a_lost_node_are_left_out_and_the_node_is_named() {
    let w = World::disposable();
    let agent = w.workload("DaemonSet", "agent").with_pod(json!({"tolerations": [{"operator": "Exists"}]}));
    w.rollout("1", &[&agent]);
    let node = kubelet::node("node-lost", None);
    w.api.create_as("kubelet", &node);
    w.release().reaches("Ready", "False", &["/agent"]);
    w.api.set_status(&node, json!({"conditions": [{"type": "Ready", "status": "Unknown"}]}));
    w.release()
        .reaches("Ready", "True", &["node-lost"])
        .publish("2", &[&[&agent.with_container(json!({"image": "app:2"}))]]);
    w.says("plan --to 2", 0, &["left out: node-lost"]);
    w.says("upgrade --to 2", 0, &["Cluster version is 2"]);
    let images = || {
        w.kubectl("get pods --field-selector spec.nodeName!=node-lost -o jsonpath={.items[*].spec.containers[0].image}")
    };
    assert_eq!(images(), "app:2 app:2");
    w.says("rollback", 0, &["Cluster version is 1"]);
    assert_eq!(images(), "app:1 app:1");
    w.api.set_status(&node, json!({"conditions": [{"type": "Ready", "status": "True"}]}));
    w.release().reaches("Ready", "False", &["/agent"]);
}

#[test]
fn a_custom_resource_is_waited_for_and_its_old_ready_does_not_count() {
    let w = World::new();
    let (crd, release) = (w.widget_crd(), w.release());
    let stages =
        |version: &str| [w.widget("w", json!({"v": version})), w.config_map("later", json!({"v": version}))];
    let report = |kind: &str, status: &str| {
        w.api.set_status(
            &stages("")[0],
            json!({"conditions": [{"type": kind, "status": status, "reason": "Disk"}]}),
        )
    };
    let [widget, later] = stages("1");
    release.publish("1", &[&[&crd, &widget], &[&later]]);
    release
        .set(json!({"desiredUpdate": {"version": "1"}, "settleSeconds": HOUR}))
        .waits_for(&["3600 s to react"]);
    report("Ready", "False");
    release.waits_for(&["Ready is False (Disk)"]);
    report("Ready", "True");
    release.ready();

    let [widget, later] = stages("2");
    release.begin("2", &[&[&crd, &widget], &[&later]]).waits_for(&["3600 s to react"]);
    report("Stalled", "True");
    release.set(json!({"settleSeconds": 1})).reaches(
        "Failing",
        "True",
        &["WorkloadFailed", "Stalled is True"],
    );
    assert_eq!(version_of(&w, "later"), "1");
}

#[test]
fn health_checks_read_the_live_object_and_the_specs_come_first() {
    let w = World::new();
    let (map, release) = (w.marker("map"), w.release());
    let checks = "healthChecks:\n- {apiVersion: v1, kind: ConfigMap, failed: \"data.state == 'lost'\", current: \"data.state == 'done'\"}";
    release
        .write("1", "release-metadata", checks)
        .begin("1", &[&[&map]])
        .waits_for(&["failed has no answer yet", "state"]);
    let fill = |state: &str| w.api.patch_as("filler", &map, &json!({"data": {"state": state}}));
    fill("busy");
    release.waits_for(&["current is false: data.state == 'done'"]);
    fill("lost");
    release.reaches("Failing", "True", &["WorkloadFailed", "failed is true"]);
    fill("done");
    release.ready();
    w.force_repair(&map);
    let check = |current: &str| json!({"healthChecks": [{"apiVersion": "v1", "current": current}]});
    release.set(check("data.key == 'other'")).reaches("Ready", "False", &["data.key == 'other'"]);
    release.set(check("data.key ==")).refused(&["spec.healthChecks[0].current: at 1:"]);
    release.set(check("true")).ready();

    let lint = |metadata: &str, said: &str| {
        release.publish("2", &[&[&map]]).write("2", "release-metadata", metadata);
        w.says(&format!("release lint {}/2", w.ns), 1, &["release-metadata:2", said]);
    };
    lint("#\nhealthChecks: [{apiVersion: v1, current: 'a.b('}]", "healthChecks[0].current: at 1:");
    lint("#\nhealthChecks: [{apiVersion: v1, current: a, faild: b}]", "the nearest is failed");
}

#[test]
fn a_load_balancer_waits_for_its_address_once_another_has_one() {
    let w = World::disposable();
    let balancer = |name: &str| w.service(name).with(json!({"spec": {"type": "LoadBalancer"}}));
    let provide = |name: &str| {
        w.api.set_status(&balancer(name), json!({"loadBalancer": {"ingress": [{"ip": "192.0.2.1"}]}}))
    };
    w.rollout("1", &[&balancer("old")]);
    provide("old");
    w.release().begin("2", &[&[&balancer("new")]]).waits_for(&["/new: its load balancer has no address yet"]);
    assert!(w.api.exists(&balancer("old")));
    provide("new");
    w.release().ready().prunes(&balancer("old"));
}

#[test]
fn what_its_manifest_holds_back_is_not_waited_for() {
    let w = World::new();
    let paused = w.deployment("web").with(json!({"spec": {"paused": true}}));
    let job = w.job("job", "task");
    w.rollout("1", &[&paused, &job.with(json!({"spec": {"suspend": true}}))]);
    // It has not run, so it still does once it may.
    w.rollout("2", &[&paused, &job]);
    assert_eq!(condition(&w.api.get(&job), "Complete")["status"], "True");
}

#[test]
fn plan_shows_the_servers_warnings() {
    let w = World::new();
    w.kubectl(&format!("label namespace {} pod-security.kubernetes.io/warn=restricted", w.ns));
    w.release().publish("1", &[&[&w.deployment("web")]]);
    let warning =
        format!(r#"warning: Deployment {}/web: would violate PodSecurity "restricted:latest""#, w.ns);
    eventually("plan warns", || w.cli(&format!("plan {0} --dir {0}/1", w.ns)).1.contains(&warning));
}

#[test]
fn causes_that_only_events_give_are_shown() {
    let w = World::new();
    let agent = w.workload("DaemonSet", "agent").with_pod(json!({"priorityClassName": "absent"}));
    let db = w.locked(w.workload("StatefulSet", "db"), "key");
    w.release()
        .begin("1", &[&[&agent, &db]])
        .waits_for(&["FailedCreate: ", "no PriorityClass with name absent"]);
    eventually("the pod exists", || w.api.exists(&w.pod("db-0")));
    let about = json!({"kind": "Pod", "namespace": w.ns, "name": "db-0", "uid": w.api.uid(&w.pod("db-0"))});
    let said = json!({"type": "Warning", "reason": "FailedMount", "message": "key not found", "involvedObject": about});
    w.api.create_as("kubelet", &w.object("v1", "Event", "e").with(said));
    w.release().waits_for(&["pod db-0: FailedMount: key not found"]);
}
