//! Repair after a lost inventory, while its release cannot be read and once it can.

use mainstay::util::json::Json;
use serde_json::json;

use crate::{
    cluster::world::World,
    objects::{Objects, With, cluster_object},
    support::eventually,
};

const HELD: &[&str] = &["Objects are held as they were found"];

#[test]
fn objects_are_held_as_found_until_the_release_can_be_read_again() {
    let mut w = World::new();
    let (map, key, web) = (w.marker("map"), w.secret("key", json!({"ours": "1"})), w.deployment("web"));
    let rules = json!({"rules": [{"apiGroups": [""], "resources": ["pods"], "verbs": ["get"]}]});
    let role = cluster_object("rbac.authorization.k8s.io/v1", "ClusterRole", &w.ns).with(rules);
    let (job, dropped) = (w.job("once", "task"), w.marker("dropped").annotated("mainstay.dev/keep", "true"));
    w.rollout("1", &[&map, &dropped]);
    w.rollout("2", &[&map, &key, &web, &role, &job]);
    w.settle();
    w.kill();
    let folder = w.scratch.path.join(&w.ns);
    std::fs::rename(&folder, folder.with_extension("away")).unwrap();
    w.kubectl("set image deployment/web *=app:edited");
    w.edit(&key, json!({"data": {"theirs": "Mg=="}}));
    let image =
        |w: &World| w.api.get(&web)["spec"]["template"]["spec"]["containers"].items()[0]["image"].clone();
    w.lose_inventory();

    w.release().reaches("Ready", "False", HELD).announces(&["InventoryRecovered"]);
    w.settle();
    w.recreates(&map);
    w.restores(&map, json!({"data": {"key": "edited"}}));
    w.restores(&key, json!({"data": {"ours": "Mw=="}}));
    w.restores(&role, json!({"rules": [{"apiGroups": ["*"], "resources": ["*"], "verbs": ["*"]}]}));
    w.force_repair(&web);
    assert_eq!(image(&w), "app:edited");
    w.says(&format!("uninstall {} --yes", w.ns), 2, &["the inventory is lost"]);
    w.api.delete(&job);
    w.api.delete(&dropped);
    w.settle();

    std::fs::rename(folder.with_extension("away"), &folder).unwrap();
    w.release().set(json!({"progressDeadlineSeconds": 500})).ready();
    assert_ne!(image(&w), "app:edited");
    assert_eq!(w.api.get(&key)["data"], json!({"ours": "MQ==", "theirs": "Mg=="}));
    assert_eq!([&job, &dropped].map(|object| w.api.exists(object)), [false, false]);
}

#[test]
fn what_was_found_outlasts_a_restart_and_comes_back_whole() {
    let mut w = World::new();
    let (map, gone, key) =
        (w.config_map("map", json!({"v": "1"})), w.marker("gone"), w.secret("key", json!({"ours": "1"})));
    let web = w.deployment("web");
    w.rollout("1", &[&map, &gone, &key, &web]);
    w.settle();
    w.kill();
    let folder = w.scratch.path.join(&w.ns);
    std::fs::rename(&folder, folder.with_extension("away")).unwrap();
    w.kubectl("scale deployment/web --replicas=3");
    w.edit(&key, json!({"data": {"ours": "Mg==", "theirs": "Mw=="}}));
    w.lose_inventory();
    w.release().reaches("Ready", "False", HELD);
    w.settle();

    w.kill();
    w.edit(&map, json!({"data": {"v": "edited"}}));
    [&gone, &key, &web].into_iter().for_each(|object| w.api.delete(object));
    w.start(&[]);
    eventually("all is back", || {
        [&gone, &key, &web].iter().all(|object| w.api.exists(object)) && w.api.get(&map)["data"]["v"] == "1"
    });
    w.force_repair(&key);
    w.force_repair(&web);
    assert_eq!(w.api.get(&key)["data"], json!({"ours": "Mg==", "theirs": "Mw=="}));
    assert_eq!(w.api.get(&web)["spec"]["replicas"], 3);
    w.recreates(&key);

    std::fs::rename(folder.with_extension("away"), &folder).unwrap();
    w.release().set(json!({"progressDeadlineSeconds": 500})).ready();
    assert_eq!(w.api.get(&key)["data"], json!({"ours": "MQ==", "theirs": "Mw=="}));
    let stored = format!("get secrets -n mainstay-system -l mainstay.dev/inventory={} -o name", w.ns);
    eventually("the copy has gone", || !w.kubectl(&stored).contains("-found-"));
}

#[test]
fn a_missing_source_of_values_stops_no_repair_and_nothing_that_was_found_is_pruned() {
    let mut w = World::new();
    let source = Objects { ns: "mainstay-system".into() }.config_map(&w.ns, json!({"site": "a"}));
    let (map, old) = (w.config_map("map", json!({"site": "${site}"})), w.marker("old"));
    w.api.create_as("setup", &source);
    for (version, objects) in [("1", &[&map, &old][..]), ("2", &[&map])] {
        w.release().publish(version, &[objects]).write(version, "release-metadata", "values: {site: none}");
    }
    let spec = json!({"desiredUpdate": {"version": "1"}, "valuesFrom": [{"configMapRef": {"name": w.ns}}]});
    w.release().set(spec).ready();
    w.kill();
    w.api.delete(&source);
    w.lose_inventory();
    w.release().reaches("Ready", "False", HELD).refused(&["does not exist"]);
    w.settle();
    w.recreates(&map);
    assert_eq!(w.api.get(&map)["data"]["site"], "a");

    w.release().request("2").refused(&["Refused 2"]);
    w.api.create_as("setup", &source);
    w.release().ready().retains(&old, "lost");
}

#[test]
fn an_upgrade_from_a_release_that_cannot_be_read_rolls_back_to_what_was_found() {
    let mut w = World::new();
    let (web, map, added) = (w.deployment("web"), w.config_map("map", json!({"v": "1"})), w.marker("added"));
    let once = w.job("once", "task");
    w.rollout("1", &[&web, &map, &once]);
    w.api.delete(&once);
    w.settle();
    w.kill();
    std::fs::remove_dir_all(w.scratch.path.join(&w.ns)).unwrap();
    let broken = web.with_container(json!({"image": "broken"}));
    w.release().begin("2", &[&[&broken, &map.with(json!({"data": {"v": "2"}})), &added]]);
    w.release().set(json!({"autoRollback": true, "progressDeadlineSeconds": 2}));
    w.lose_inventory();
    w.release().refused(&["RolledBack"]).reaches("Progressing", "False", &["Cluster version is 1"]);
    assert_eq!((w.api.get(&map)["data"]["v"].take(), w.api.exists(&added)), (json!("1"), false));
    assert!(!w.api.get(&web)["spec"].to_string().contains("broken"));
    w.release().set(json!({"progressDeadlineSeconds": 600}));
    w.rollout("3", &[&web, &map, &once]);
    assert!(!w.api.exists(&once));
}

#[test]
fn a_release_that_is_read_again_is_not_rolled_out_again() {
    let mut w = World::new();
    let (web, late) = (w.deployment("web"), w.marker("late"));
    w.release().begin("1", &[&[&web], &[&late]]).set(json!({"driftPolicy": "Report"})).ready();
    w.edit(&late, json!({"data": {"key": "hotfix"}}));
    w.lose_inventory();
    w.await_inventory();
    w.settle();
    w.release().reaches("Ready", "False", &["Drifted"]);
    assert_eq!(w.api.get(&late)["data"]["key"], "hotfix");

    // An object on hold would shut the first stage's gate.
    w.says(&format!("hold deployment/web -n {} --for 1h", w.ns), 0, &[]);
    w.kubectl("set image deployment/web *=app:edited");
    w.release().set(json!({"driftPolicy": null})).ready();
    w.lose_inventory();
    w.await_inventory();
    w.settle();
    w.recreates(&late);
}
