//! Going back by itself.

use mainstay::util::json::Json;
use serde_json::{Value, json};

use super::plans::{await_policy, policy};
use crate::{
    cluster::{servers::Https, world::World},
    objects::{Objects, With, cluster_object, container, crd_version, namespace},
    support::{api::collection, eventually},
};

#[test]
fn a_missed_deadline_goes_back_once_and_leaves_the_spec_alone() {
    let mut w = World::new();
    let (web, extra) = (w.deployment("web"), w.marker("extra"));
    w.rollout("1", &[&web]);
    std::fs::remove_dir_all(w.scratch.path.join(&w.ns).join("1")).unwrap();
    let update = json!({"version": "2", "force": true});
    w.release().publish("2", &[&[&extra, &w.locked(web.clone(), "key")]]);
    w.release()
        .set(json!({"desiredUpdate": update, "autoRollback": true, "progressDeadlineSeconds": 2}))
        .waits_for(&["Working towards 2"]);
    let requested = w.api.get(&w.release().object);
    w.start(&[]);
    let once = ["1 Completed", "2 Partial", "1 Completed"];
    eventually("it is back", || w.release().history() == once);
    w.release().refused(&["RolledBack", "2 missed its deadline", "Deployment"]).announces(&["RollingBack"]);
    assert!(w.release().status()["history"][0]["rollbackReason"].text().contains("/web"));
    assert!(!w.api.exists(&extra) && w.api.get(&web)["spec"]["template"]["spec"]["volumes"].is_null());

    w.start(&[]);
    w.restores(&web, crate::objects::container_patch(json!({"image": "edited"})));
    w.settle();
    let stored = w.api.get(&w.release().object);
    assert_eq!(
        (&stored["spec"], &stored["metadata"]["generation"]),
        (&requested["spec"], &requested["metadata"]["generation"])
    );
    w.release().set(json!({"progressDeadlineSeconds": 100})).refused(&["RolledBack"]);
    assert_eq!(w.release().history(), once);

    w.api.create_as("setup", &w.marker("key"));
    w.release().refused(&["Gave up on 2", "set force anew"]);
    w.says("upgrade --to 2 --force", 0, &["Cluster version is 2"]);
}

#[test]
fn bad_values_are_rolled_back_and_the_way_back_waits_no_longer_than_the_deadline() {
    let w = World::new();
    let (web, release) =
        (w.locked(w.deployment("web"), "key").with_container(json!({"image": "${image}"})), w.release());
    w.api.create_as("setup", &w.marker("key"));
    let web = web.with(json!({"spec": {"strategy": {"type": "Recreate"}}}));
    release.write("1", "release-metadata", "values: {image: good}").begin("1", &[&[&web]]).ready();
    w.api.delete(&w.marker("key"));
    release.set(json!({"values": {"image": "broken"}, "autoRollback": true, "progressDeadlineSeconds": 1}));
    release.announces(&["GatePassed", "/web"]).reaches("Progressing", "False", &[]).reaches(
        "Failing",
        "True",
        &["ProgressDeadlineExceeded"],
    );
    assert_eq!(
        (release.history(), &container(&w.api.get(&web))["image"]),
        (vec!["1 Completed".into(); 2], &json!("good"))
    );
    w.api.create_as("setup", &w.marker("key"));
    release.set(json!({"values": null})).ready();
}

#[test]
fn a_lost_inventory_does_not_bring_bad_values_back() {
    let mut w = World::new();
    let web = w.locked(w.deployment("web"), "${key}");
    let key = |w: &World| w.api.get(&web)["spec"]["template"]["spec"]["volumes"].to_string();
    w.api.create_as("setup", &w.marker("present"));
    let source = Objects { ns: "mainstay-system".into() }.secret(&w.ns, json!({"token": "t"}));
    w.api.apply_as("setup", &namespace("mainstay-system"));
    w.api.create_as("setup", &source);
    w.release().write("1", "release-metadata", "values: {key: present}").begin("1", &[&[&web]]).ready();
    w.release().set(json!({"valuesFrom": [{"secretRef": {"name": w.ns}}]})).ready();
    w.release()
        .set(json!({"values": {"key": "absent"}, "autoRollback": true, "progressDeadlineSeconds": 1}))
        .refused(&["RolledBack"])
        .reaches("Progressing", "False", &["Completed"]);

    // As when mainstay's namespace has been deleted.
    w.kill();
    w.api.delete(&source);
    w.api.create_as("setup", &source);
    w.lose_inventory();
    w.release().set(json!({"progressDeadlineSeconds": 600})).refused(&["RolledBack"]);
    w.release().reaches("Ready", "False", &["RolledBack", "held as they were found"]);
    w.force_repair(&web);
    assert!(key(&w).contains("present"), "{}", key(&w));
    w.release().set(json!({"values": null})).ready();
}

#[test]
fn values_that_replace_lost_ones_are_rolled_back_to_what_was_live() {
    let mut w = World::new();
    let (web, map) =
        (w.locked(w.deployment("web"), "${key}"), w.config_map("map", json!({"v": "${key}", "w": "1"})));
    w.api.create_as("setup", &w.marker("present"));
    w.release().write("1", "release-metadata", "values: {key: ''}").publish("1", &[&[&map, &web]]);
    w.release().set(json!({"desiredUpdate": {"version": "1"}, "values": {"key": "present"}})).ready();
    let template = w.api.get(&web)["spec"]["template"].take();
    w.kill();
    w.api.patch_as("kubectl-edit", &map, &json!({"data": {"w": "edited"}}));
    w.api.patch_as("a-controller", &map, &json!({"data": {"foreign": "kept"}}));
    w.release().set(json!({"values": {"key": "absent"}, "autoRollback": true, "progressDeadlineSeconds": 1}));
    w.lose_inventory();
    for _ in 0..2 {
        w.await_inventory();
        w.release().refused(&["RolledBack"]).reaches("Progressing", "False", &["Completed"]);
        assert_eq!(w.api.get(&web)["spec"]["template"], template);
        assert_eq!(w.api.get(&map)["data"], json!({"v": "present", "w": "edited", "foreign": "kept"}));
        assert_eq!(w.release().history(), ["1 Completed", "1 Completed"]);
        w.lose_inventory();
    }
    w.release().set(json!({"values": {"key": "present"}, "progressDeadlineSeconds": 600})).ready();
    assert_eq!(w.api.get(&map)["data"], json!({"v": "present", "w": "1", "foreign": "kept"}));
}

#[test]
fn a_lost_inventory_leaves_no_bad_release_live() {
    let mut w = World::new();
    let web = w.deployment("web");
    w.rollout("1", &[&web]);
    w.release().begin("2", &[&[&w.locked(web.clone(), "key")]]).waits_for(&["Working towards 2"]);
    w.lose_inventory();
    w.release().set(json!({"autoRollback": true, "progressDeadlineSeconds": 1}));
    let once = ["1 Completed", "2 Partial", "1 Completed"];
    eventually("it is back", || w.release().history() == once);

    w.lose_inventory();
    w.release()
        .set(json!({"progressDeadlineSeconds": 600}))
        .refused(&["RolledBack", "2 missed its deadline"]);
    w.force_repair(&web);
    assert_eq!(w.release().history(), once);
    assert!(w.api.get(&web)["spec"]["template"]["spec"]["volumes"].is_null());
}

#[test]
fn a_rollback_that_loses_its_inventory_still_has_no_soak() {
    let mut w = World::new();
    let web = w.deployment("web").with(json!({"spec": {"strategy": {"type": "Recreate"}}}));
    let key = w.marker("key");
    w.api.create_as("setup", &key);
    w.rollout("0", &[&w.marker("first")]);
    w.rollout("1", &[&w.locked(web.clone(), "key")]);
    w.release().begin("2", &[&[&w.locked(web, "absent")]]).waits_for(&["Working towards 2"]);
    eventually("the pod of 1 is gone", || !w.kubectl("get pods").contains("Running"));
    w.api.delete(&key);
    w.release().set(json!({"soak": {"seconds": 600}})).request("1").waits_for(&["Working towards 1"]);
    w.lose_inventory();
    w.api.create_as("setup", &key);
    w.release().ready();
}

#[test]
fn a_first_install_has_nowhere_to_go_back_to() {
    let w = World::new();
    let release = w.release();
    release
        .begin("1", &[&[&w.locked(w.deployment("web"), "never")]])
        .set(json!({"autoRollback": true, "progressDeadlineSeconds": 1}));
    release.reaches("Failing", "True", &[]);
    w.settle();
    assert_eq!(release.history(), ["1 Partial"]);
}

#[test]
fn a_dropped_policy_or_dead_webhook_is_pruned_early_only_if_it_is_in_the_way() {
    let w = World::new();
    let (old, new) = (w.config_map("map", json!({"forbidden": ""})), w.marker("map"));
    let [policy, binding] = policy(&w);
    w.rollout("1", &[&old]);
    w.release().begin("2", &[&[&new], &[&policy, &binding]]).ready();
    await_policy(&w);
    w.release().begin("3", &[&[&new, &w.locked(w.deployment("web"), "never")]]).waits_for(&["0 of 1 pods"]);
    assert!(w.api.exists(&policy));
    w.says("rollback", 0, &["Cluster version is 2"]);
    w.says("upgrade --to 1 --force", 0, &["Cluster version is 1"]);
    assert!(!w.api.exists(&policy) && !w.api.exists(&binding));

    let (server, hook) = Https::webhook(&w.ns, "configmaps", |_| Ok(json!([])));
    drop(server);
    w.release().publish("4", &[&[&new], &[&hook], &[&w.locked(w.deployment("web"), "never")]]);
    w.release()
        .set(json!({"desiredUpdate": {"version": "4"}, "autoRollback": true, "progressDeadlineSeconds": 3}));
    eventually("it is back", || w.release().history()[..2] == ["1 Completed", "4 Partial"]);
    assert!(!w.api.exists(&hook) && w.api.get(&old)["data"] == old["data"]);
}

#[test]
fn a_repeated_rollback_goes_no_further_and_never_turns_round() {
    let w = World::new();
    let (map, release) = (w.marker("map"), w.release());
    w.rollout("old", &[&map]);
    w.rollout("new", &[&map]);
    w.says("upgrade --to absent", 1, &["no release folder"]);
    for _ in 0..2 {
        w.says("rollback", 0, &["Cluster version is new"]);
    }
    w.says("upgrade --to new --force --no-wait", 0, &["Accepted new"]);
    assert_eq!(w.api.get(&release.object)["spec"]["desiredUpdate"], json!({"version": "new"}));

    release.set(json!({"paused": true})).reaches("Ready", "True", &[]);
    w.says("rollback --no-wait", 0, &["Requested old"]);
    w.says("rollback", 1, &["Requested old", "paused"]);
    release.set(json!({"paused": false})).ready();
    w.says("rollback", 0, &["Cluster version is old"]);
    assert_eq!(release.history(), ["old Completed", "new Completed", "old Completed"]);
}

fn rolls_back(w: &World, stages: &[&[&Value]], cause: &[&str]) {
    let release = w.release();
    release.publish("2", stages).set(json!({"desiredUpdate": {"version": "2"}, "autoRollback": true}));
    eventually("it is back", || release.history() == ["1 Completed", "2 Partial", "1 Completed"]);
    let history = &release.status()["history"];
    for said in [&history[0]["rollbackReason"], &history[1]["message"]] {
        assert!(cause.iter().all(|text| said.text().contains(text)), "{said}");
    }
}

#[test]
fn a_crash_loop_is_rolled_back_at_once_and_its_stuck_pod_is_replaced() {
    let w = World::new();
    let db = w.workload("StatefulSet", "db").with(json!({"spec": {"replicas": 2}}));
    w.rollout("1", &[&db]);
    let untouched = w.api.uid(&w.pod("db-0"));
    rolls_back(&w, &[&[&db.with_container(json!({"image": "crashing"}))]], &["pod db-1", "CrashLoopBackOff"]);
    w.release().announces(&["PodDeleted", "db-1"]);
    assert_eq!(w.api.get(&w.pod("db-1"))["spec"]["containers"][0]["image"], "app:1");
    assert_eq!(w.api.uid(&w.pod("db-0")), untouched);
}

#[test]
fn a_failed_job_is_rolled_back_at_once_and_a_replacement_is_undone() {
    let w = World::new();
    let class = |tier: &str| {
        cluster_object("storage.k8s.io/v1", "StorageClass", &w.ns)
            .with(json!({"provisioner": "example.com/x", "parameters": {"tier": tier}}))
    };
    w.rollout("1", &[&class("a")]);
    let replacing = class("b").annotated("mainstay.dev/replace", "true");
    rolls_back(&w, &[&[&replacing], &[&w.job("job", "fails")]], &["BackoffLimitExceeded", "exit code 3"]);
    assert_eq!(w.api.get(&replacing)["parameters"]["tier"], "a");
}

#[test]
fn a_daemon_set_that_falls_to_no_pods_is_rolled_back_past_a_sick_bystander() {
    let w = World::new();
    let (agent, bystander) = (w.workload("DaemonSet", "agent"), w.locked(w.deployment("bystander"), "key"));
    w.api.create_as("setup", &w.marker("key"));
    w.release().begin("1", &[&[&bystander], &[&agent]]).ready();
    w.api.delete(&w.marker("key"));
    w.kubectl("delete pods -l app=bystander");
    let nowhere = agent.with_pod(json!({"nodeSelector": {"kubernetes.io/os": "linus"}}));
    w.release().reaches("Ready", "False", &["/bystander"]);
    rolls_back(&w, &[&[&bystander], &[&nowhere]], &["/agent: it had pods"]);
}

#[test]
fn a_corrected_release_gets_past_a_broken_pod_and_a_job_that_cannot_finish() {
    let w = World::new();
    let (db, release) = (w.workload("StatefulSet", "db"), w.release());
    release.begin("1", &[&[&db.with_container(json!({"image": "broken"})), &w.job("job", "crashing")]]);
    release.waits_for(&["pod db-0: container app: ImagePullBackOff", "CrashLoopBackOff"]);
    w.rollout("2", &[&db, &w.job("job", "task")]);
    assert!(release.status()["history"][1]["message"].text().contains("ImagePullBackOff"));
}

#[test]
fn after_a_rollback_values_and_patches_go_to_the_held_release() {
    let w = World::new();
    let (map, web, release) =
        (w.marker("map"), w.deployment("web").with_container(json!({"image": "${image}"})), w.release());
    for version in ["1", "2"] {
        release.write(version, "release-metadata", "values: {image: good}");
    }
    w.rollout("1", &[&map, &web]);
    let bad = w.config_map("map", json!({"key": "bad"}));
    rolls_back(&w, &[&[&bad, &web], &[&w.job("job", "fails")]], &["/job"]);

    let patch = |patch: Value| json!({"overrides": [{"kind": "ConfigMap", "namespace": w.ns, "name": "map", "patch": patch}]});
    release.set(patch(json!({"data": {"fix": "yes"}}))).refused(&["RolledBack", "Gave up on 2"]);
    eventually("the patch is applied", || w.api.get(&map)["data"] == json!({"key": "value", "fix": "yes"}));
    release.reaches("Progressing", "False", &["Cluster version is 1"]);

    // A change that fails is undone in turn, and still does not bring 2 back.
    release.set(json!({"values": {"image": "crashing"}})).refused(&["RolledBack", "keeps crashing"]);
    release.reaches("Progressing", "False", &["Cluster version is 1"]);
    assert_eq!(container(&w.api.get(&web))["image"], "good");
    release.set(json!({"values": {"image": "better"}}));
    eventually("the value is applied", || container(&w.api.get(&web))["image"] == "better");
    release.set(patch(json!({"datum": "x"}))).refused(&["has not reached 1", "datum"]);
    assert_eq!(release.history().iter().filter(|entry| entry.starts_with('2')).count(), 1);

    release.set(json!({"overrides": null, "autoRollback": false, "desiredUpdate": {"force": true}}));
    eventually("2 is tried again", || w.api.get(&map)["data"] == bad["data"]);
}

#[test]
fn a_dropped_quota_goes_first_if_it_refuses_an_object_or_its_pods() {
    let w = World::new();
    let quota = |name: &str, resource: &str| {
        w.object("v1", "ResourceQuota", name).with(json!({"spec": {"hard": {resource: "0"}}}))
    };
    let (of_pods, of_services, idle) =
        (quota("pods", "pods"), quota("services", "services"), quota("idle", "secrets"));
    w.rollout("1", &[&of_pods, &of_services, &idle]);
    for quota in [&of_pods, &of_services] {
        eventually("the quota is in force", || w.api.get(quota)["status"]["used"].is_object());
    }
    w.release()
        .removing("2")
        .publish("2", &[&[&w.service("web"), &w.workload("StatefulSet", "db")], &[&w.gate()]]);
    w.says("plan --to 2", 0, &["/services is pruned first"]);
    w.release().request("2").waits_for(&["stage 2"]);
    assert_eq!([&of_pods, &of_services, &idle].map(|quota| w.api.exists(quota)), [false, false, true]);
}

#[test]
fn a_renamed_object_replaces_its_old_self_or_is_refused_before_any_write() {
    let w = World::new();
    let (release, named) =
        (w.release(), |name: &str| w.marker(name).with(json!({"metadata": {"labels": {"slot": "one"}}})));
    // Like an ingress controller's webhook, it refuses a second holder of the slot.
    let exclusive = |message: &str| {
        let [policy, binding] = policy(&w);
        let validation = json!({"expression": "object.metadata.name == params.metadata.name || !object.metadata.name.startsWith('v')", "messageExpression": message});
        let selector =
            json!({"selector": {"matchLabels": {"slot": "one"}}, "parameterNotFoundAction": "Allow"});
        [
            policy.with(json!({"spec": {"paramKind": {"apiVersion": "v1", "kind": "ConfigMap"}, "validations": [validation]}})),
            binding.with(json!({"spec": {"paramRef": selector}})),
        ]
    };
    let refuses = |text: &str| {
        let rehearsal = format!("{}?dryRun=All", collection(&named("v0")));
        eventually("the policy is in force", || {
            w.api.call("POST", &rehearsal, "json", &named("v0")).1["message"].text().contains(text)
        });
    };
    let [policy, binding] = exclusive("'the slot is taken by ConfigMap ' + params.metadata.name");
    release.begin("1", &[&[&named("v1")], &[&policy, &binding]]).ready();
    refuses("ConfigMap v1");
    release.begin("2", &[&[&named("v2")], &[&policy, &binding]]).ready();

    w.api.create_as("user", &w.locked(w.deployment("user"), "v2"));
    refuses("ConfigMap v2");
    release
        .begin("3", &[&[&named("v3")], &[&policy, &binding]])
        .refused(&["/v2 cannot be pruned first", "/user"]);

    let [vague, binding] = exclusive("'the slot is taken'");
    release.begin("4", &[&[&named("v2")], &[&vague, &binding]]).ready();
    release
        .begin("5", &[&[&named("v5")], &[&vague, &binding]])
        .refused(&["the slot is taken; if ConfigMap", "delete manifest"]);
}

#[test]
fn a_rollback_never_replaces_what_was_changed_in_place_and_keeps_trying_what_it_could_not_write() {
    let w = World::new();
    let size = json!({"type": "integer", "x-kubernetes-validations": [{"rule": "self >= oldSelf"}]});
    let schema = json!({"openAPIV3Schema": {"properties": {"spec": {"type": "object", "properties": {"size": size}}}}});
    let crd = w
        .widget_crd()
        .with(json!({"spec": {"versions": [crd_version("v1", true).with(json!({"schema": schema}))]}}));
    let (disk, release) = (|size: u8| w.widget("disk", json!({"size": size})), w.release());
    w.rollout("1", &[&crd, &disk(1)]);
    let uid = w.api.uid(&disk(1));
    // The object's age is known to the second.
    std::thread::sleep(std::time::Duration::from_secs(1));
    release.set(json!({"progressDeadlineSeconds": 4, "driftPolicy": "Report"}));
    let grown = disk(2).annotated("mainstay.dev/replace", "true");
    rolls_back(&w, &[&[&crd, &grown], &[&w.job("job", "fails")]], &["/job"]);
    release.reaches("Failing", "True", &["ApplyFailed", "/disk"]);
    assert_eq!(w.api.uid(&disk(1)), uid);
    w.api.delete(&disk(1));
    eventually("the rollback's write is made", || w.api.get(&disk(1))["spec"]["size"] == 1);
}

#[test]
fn a_renamed_daemon_set_gets_the_host_port_of_its_old_self() {
    let w = World::disposable();
    let agent = |name: &str, port: u16| {
        w.workload("DaemonSet", name)
            .with_container(json!({"ports": [{"containerPort": 80, "hostPort": port}]}))
    };
    let (old, other) = (agent("old", 80), agent("other", 81));
    w.rollout("1", &[&old, &other]);
    w.release().removing("2").begin("2", &[&[&agent("new", 80)], &[&w.gate()]]).waits_for(&["stage 2"]);
    assert_eq!([&old, &other].map(|object| w.api.exists(object)), [false, true]);
}

#[test]
fn a_requested_rollback_lands_although_its_own_job_fails() {
    let w = World::new();
    let (job, map) =
        (|image: &str| w.locked(w.job("job", image), "key"), |v: &str| w.config_map("map", json!({"v": v})));
    w.api.create_as("setup", &w.marker("key"));
    w.release().begin("1", &[&[&job("task:1")], &[&map("1")]]).ready();
    w.release().begin("2", &[&[&job("task:2")], &[&map("2")]]).ready();
    w.api.delete(&w.marker("key"));
    w.release()
        .set(json!({"desiredUpdate": {"version": "1"}, "autoRollback": true, "progressDeadlineSeconds": 1}));
    eventually("it is back", || w.release().history() == ["1 Completed", "2 Completed", "1 Completed"]);
    assert_eq!(w.api.get(&map(""))["data"]["v"], "1");
}
