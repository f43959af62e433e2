//! Repair while the inventory is lost and its release cannot be read again.

use mainstay::util::json::Json;
use serde_json::json;

use crate::{
    cluster::world::World,
    objects::{Objects, With, cluster_object},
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
