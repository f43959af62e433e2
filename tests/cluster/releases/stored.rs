//! What an earlier mainstay stored must still open. The files in `tests/data/stored/` never change.

use base64::{Engine, prelude::BASE64_STANDARD};
use mainstay::util::json::Json;
use serde_json::{Value, json};

use crate::{
    cluster::world::World,
    objects::{Objects, With, namespace},
    support::eventually,
};

/// Creates the ClusterVersion `release` with this stored inventory, and starts the operator on it.
fn resume(stored: &Value, spec: Value) -> World {
    let mut w = World::disposable();
    w.kill();
    let release = w.release_named("release").object;
    w.release_named("release")
        .write("1", "10-base.yaml", include_str!("../../data/stored/release/1/10-base.yaml"))
        .set(spec);
    w.api.apply_as("setup", &namespace("mainstay-system"));
    for (name, content) in stored.as_object().unwrap() {
        let json = content.to_string().replace("OWNER", &w.api.uid(&release));
        let mut packed = Vec::new();
        std::io::copy(&mut flate2::read::GzEncoder::new(json.as_bytes(), Default::default()), &mut packed)
            .unwrap();
        let secret = Objects { ns: "mainstay-system".into() }.secret(name, json!({}));
        let secret = secret.with(
            json!({"type": "mainstay.dev/inventory", "data": {"data": BASE64_STANDARD.encode(packed)}}),
        );
        w.api.create_as("mainstay", &secret.annotated("mainstay.dev/format", "1"));
    }
    w.start(&[]);
    w
}

#[test]
fn a_stuck_upgrade_between_signed_images_is_resumed_and_rolled_back_with_no_registry() {
    let stored: Value =
        serde_json::from_str(include_str!("../../data/stored/inventory-1-images.json")).unwrap();
    let w = resume(&stored["secrets"], stored["spec"].clone());
    let (release, map) = (w.release_named("release"), Objects { ns: "default".into() }.marker("map"));
    release.waits_for(&["Working towards 2", "Deployment"]).reaches("ReleaseAccepted", "True", &[]);
    assert_eq!(w.api.get(&map)["data"]["v"], "2 blue");
    release.set(json!({"autoRollback": true, "progressDeadlineSeconds": 1}));
    eventually("it is back", || release.history() == ["1 Completed", "2 Partial", "1 Completed"]);
    assert_eq!(
        (&w.api.get(&map)["data"]["v"], &release.status()["history"][0]["verified"]),
        (&json!("1 blue"), &json!(true))
    );
}

#[test]
fn an_inventory_of_format_1_is_resumed() {
    let stored: Value = serde_json::from_str(include_str!("../../data/stored/inventory-1.json")).unwrap();
    let w = resume(&stored, json!({"desiredUpdate": {"version": "1"}}));

    let (objects, release) = (Objects { ns: "stored".into() }, w.release_named("release"));
    let held = objects.secret("held", json!({}));
    release.ready();
    assert_eq!(
        release.status()["history"][0]["startedTime"],
        stored["inventory-release"]["progress"]["started"]
    );
    assert_eq!(w.api.get(&held)["data"]["key"].text(), BASE64_STANDARD.encode("value"));
    assert_eq!(w.applies("created"), 2.0, "the Job has run already");
    assert!(!release.events().concat().contains("Accepted"), "the same files must give the same digests");
    release.begin("2", &[&[&w.marker("other")]]).ready();
    assert!(!w.api.exists(&held));
}

/// Version 3 waits at its first stage. It adopted `adopted`, and its second stage has an uninstall hook
/// and the delete manifest for `legacy` that version 2 carried out.
fn resume_mid_upgrade() -> (World, Objects) {
    let stored: Value =
        serde_json::from_str(include_str!("../../data/stored/inventory-1-mid-upgrade.json")).unwrap();
    let (w, objects) =
        (resume(&stored, json!({"desiredUpdate": {"version": "3"}})), Objects { ns: "default".into() });
    let labels = json!({"metadata": {"labels": {"mainstay.dev/release": "release"}}});
    w.api.apply_as("mainstay", &objects.marker("pinned").with(labels));
    w.api.create_as("team", &objects.marker("legacy"));
    w.release_named("release")
        .waits_for(&["Working towards 3", "/gate"])
        .retains(&objects.marker("pinned"), "an earlier release");
    (w, objects)
}

#[test]
fn an_upgrade_that_was_stored_halfway_completes_and_repeats_no_deletion() {
    let (w, objects) = resume_mid_upgrade();
    let release = w.release_named("release");
    w.api.create_as("setup", &objects.marker("key"));
    eventually("it is complete", || release.history() == ["3 Completed", "2 Completed", "1 Completed"]);
    release.prunes(&objects.marker("dropped")).retains(&objects.marker("pinned"), "an earlier release");
    assert!(w.api.exists(&objects.marker("legacy")) && !w.api.exists(&objects.job("uninstall", "")));
}

#[test]
fn where_adoption_was_not_recorded_going_back_deletes_nothing() {
    let (w, objects) = resume_mid_upgrade();
    let release = w.release_named("release");
    release.set(json!({"autoRollback": true, "progressDeadlineSeconds": 1}));
    eventually("it is back", || release.history()[..2] == ["2 Completed", "3 Partial"]);
    release.retains(&objects.marker("adopted"), "may have been").retains(&objects.gate(), "may have been");
    assert!(w.api.exists(&objects.marker("legacy")));
}
