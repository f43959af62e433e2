//! Jobs that run when their component is installed or upgraded.

use serde_json::{Value, json};

use crate::{cluster::world::World, objects::With};

#[test]
fn a_hook_runs_again_at_each_upgrade_of_its_component_and_never_on_the_way_back() {
    let w = World::new();
    let hook = |name: &str, moves: &str| w.job(name, "image").annotated("mainstay.dev/run-on", moves);
    let hooks = [hook("always", "install,upgrade"), hook("welcome", "install"), hook("migrate", "upgrade")];
    let release = w.release();
    let publish = |version: &str, shop: &str, other: &str| {
        let files = [
            ("10.pre1-shop.json", hooks[0].clone()),
            ("10-shop.json", w.deployment("shop").with_container(json!({"image": shop}))),
            ("10.post1-shop.json", hooks[1].clone()),
            ("10.post2-shop.json", hooks[2].clone()),
            ("20-other.json", w.config_map("other", json!({"a": other}))),
        ];
        files.iter().for_each(|(name, object)| _ = release.write(version, name, object.to_string()));
    };
    let mut uids = [Value::Null, Value::Null, Value::Null];
    let mut ran = || {
        let now = hooks.each_ref().map(|hook| w.api.get(hook)["metadata"]["uid"].clone());
        let before = std::mem::replace(&mut uids, now);
        [0, 1, 2].map(|index| before[index] != uids[index])
    };
    for (version, shop, other) in [("1", "a", "a"), ("2", "b", "a"), ("3", "b", "b"), ("4", "broken", "b")] {
        publish(version, shop, other);
    }
    release.request("1").ready();
    assert_eq!(ran(), [true, true, false]);
    assert!(!w.says(&format!("plan {} --to 2", w.ns), 0, &["/always", "/migrate"]).contains("/welcome"));
    for (version, expected) in
        [("2", [true, false, true]), ("1", [false; 3]), ("2", [true, false, true]), ("3", [false; 3])]
    {
        release.request(version).ready();
        assert_eq!(ran(), expected, "on the way to {version}");
    }
    release.request("4").waits_for(&["stage 10,"]);
    assert_eq!(ran(), [true, false, false]);
    release
        .set(json!({"autoRollback": true, "progressDeadlineSeconds": 1}))
        .refused(&["RolledBack"])
        .reaches("Progressing", "False", &[]);
    assert_eq!(ran(), [false; 3]);
}

#[test]
fn a_rollback_removes_a_hook_that_has_yet_to_start() {
    let w = World::new();
    let hook = |image: &str| w.job("migrate", image).annotated("mainstay.dev/run-on", "upgrade");
    for (version, image) in [("1", "image"), ("2", "broken")] {
        let shop = w.config_map("shop", json!({"a": version}));
        w.release().write(version, "1.pre1-shop.json", hook(image).to_string()).write(
            version,
            "1-shop.json",
            shop.to_string(),
        );
    }
    w.release().request("1").ready().request("2").waits_for(&["/migrate", "ImagePullBackOff"]);
    w.release().request("1").ready();
    assert!(!w.api.exists(&hook("")));
}
