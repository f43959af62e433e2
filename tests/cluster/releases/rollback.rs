//! Going back by itself.

use mainstay::util::json::Json;
use serde_json::json;

use super::plans::{await_policy, policy};
use crate::{
    cluster::{servers::Https, world::World},
    objects::{With, container},
    support::eventually,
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
fn bad_values_are_rolled_back_and_a_stuck_rollback_goes_nowhere() {
    let w = World::new();
    let (web, release) =
        (w.locked(w.deployment("web"), "key").with_container(json!({"image": "${image}"})), w.release());
    w.api.create_as("setup", &w.marker("key"));
    let web = web.with(json!({"spec": {"strategy": {"type": "Recreate"}}}));
    release.write("1", "release-metadata", "values: {image: good}").begin("1", &[&[&web]]).ready();
    w.api.delete(&w.marker("key"));
    release.set(json!({"values": {"image": "broken"}, "autoRollback": true, "progressDeadlineSeconds": 1}));
    release.reaches("Progressing", "True", &["RollingBack"]).reaches(
        "Failing",
        "True",
        &["ProgressDeadlineExceeded"],
    );
    w.settle();
    assert_eq!(
        (release.history(), &container(&w.api.get(&web))["image"]),
        (vec!["1 Partial".into(), "1 Completed".into()], &json!("good"))
    );
    w.api.create_as("setup", &w.marker("key"));
    release.set(json!({"values": null})).ready();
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
