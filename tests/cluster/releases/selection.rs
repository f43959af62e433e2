//! Annotations, overrides, profiles and capabilities.

use serde_json::json;

use crate::{cluster::world::World, objects::With, support::eventually};

#[test]
fn a_create_only_object_is_created_when_missing_and_never_written_or_gated() {
    let w = World::new();
    let existing = w.marker("existing").annotated("mainstay.dev/create-only", "true");
    let fresh = w.marker("fresh").annotated("release.openshift.io/create-only", "True");
    let sick = w
        .deployment("sick")
        .with_container(json!({"image": "broken"}))
        .annotated("mainstay.dev/create-only", "true");
    let before = w.api.create_as("user", &w.config_map("existing", json!({"key": "theirs"})));
    let witness = w.marker("witness");
    w.rollout("1", &[&existing, &fresh, &sick, &witness]);
    w.writes_nothing_before_repairing(&witness, || drop(w.edit(&fresh, json!({"data": {"key": "edited"}}))));
    w.rollout("2", &[&existing.annotated("v", "2"), &fresh.annotated("v", "2")]);
    assert_eq!((w.api.get(&existing), w.api.get(&fresh)["data"]["key"].take()), (before, json!("edited")));
    w.recreates(&existing);
    w.recreates(&fresh);
    // It may hold what its users put there.
    assert_eq!(
        w.release().status()["retained"],
        json!([format!("Deployment {}/sick: was create-only", w.ns)])
    );
}

#[test]
fn an_unmanaged_object_is_not_created_changed_deleted_or_gated() {
    let w = World::new();
    let (map, dropped, absent) = (w.marker("map"), w.marker("dropped"), w.marker("absent"));
    let web = w.deployment("web");
    w.rollout("1", &[&map, &dropped, &web]);
    let entry = |group: &str, kind: &str, name: &str| json!({"group": group, "kind": kind, "namespace": w.ns, "name": name, "unmanaged": true});
    let mut entries = Vec::from(["map", "dropped", "absent"].map(|name| entry("", "ConfigMap", name)));
    entries.push(entry("apps", "Deployment", "web"));
    w.release().set(json!({"overrides": entries})).ready();
    w.writes_nothing(|| {
        w.edit(&map, json!({"data": {"key": "edited", "added": "1"}}));
        w.kubectl("set image deploy/web app=broken");
    });
    w.rollout("2", &[&w.config_map("map", json!({"key": "new"})), &absent, &web]);
    assert_eq!(w.api.get(&map)["data"]["key"], "edited");
    assert!(w.api.exists(&dropped) && !w.api.exists(&absent));

    w.release().set(json!({"overrides": []})).ready();
    assert_eq!(w.api.get(&map)["data"], json!({"key": "new"}));
    assert!(w.api.exists(&absent));
}

#[test]
fn profiles_choose_among_variants() {
    let w = World::new();
    let variant = |profile: &str| {
        w.config_map("map", json!({"for": profile}))
            .annotated(&format!("include.release.openshift.io/{profile}"), "true")
    };
    w.rollout("1", &[&variant("self-managed-high-availability"), &variant("edge"), &w.marker("everywhere")]);
    w.release().announces(&["2 objects; 1 skipped"]);
    assert_eq!(w.api.get(&variant("edge"))["data"]["for"], "self-managed-high-availability");
    w.release().set(json!({"profile": "edge"})).ready();
    assert_eq!(w.api.get(&variant("edge"))["data"]["for"], "edge");
    assert!(w.api.exists(&w.marker("everywhere")));
    assert_eq!(w.release().history(), ["1 Completed"]);
}

#[test]
fn capabilities_can_be_turned_on_and_never_off() {
    let w = World::new();
    let needing = |name: &str, capabilities: &str| {
        w.marker(name).annotated("capability.openshift.io/name", capabilities)
    };
    let (console, both, base) =
        (needing("console", "Console"), needing("both", "Console+Insights"), w.marker("base"));
    let release = w.release();
    release.publish("1", &[&[&console, &both, &base]]);
    release
        .set(json!({"desiredUpdate": {"version": "1"}, "capabilities": {"baselineCapabilitySet": "None"}}))
        .ready();
    assert!(!w.api.exists(&console));
    release.set(json!({"capabilities": {"additionalEnabledCapabilities": ["Console"]}})).ready();
    eventually("the capability is installed", || w.api.exists(&console));
    release.set(json!({"capabilities": {"additionalEnabledCapabilities": []}})).ready();

    w.rollout("2", &[&console, &both, &needing("base", "Base")]);
    assert!(w.api.exists(&console) && w.api.exists(&base) && !w.api.exists(&both));
    let expected = json!({"enabledCapabilities": ["Base", "Console"], "knownCapabilities": ["Base", "Console", "Insights"]});
    assert_eq!(release.status()["capabilities"], expected);
    release
        .set(json!({"capabilities": {"baselineCapabilitySet": "typo"}}))
        .refused(&["no capability set \"typo\""]);
}

#[test]
fn keep_counts_though_its_stage_never_started_and_a_create_only_object_is_adopted_when_held() {
    let w = World::new();
    let (precious, seeded) = (w.marker("precious"), w.marker("seeded"));
    w.rollout("1", &[&precious, &seeded.annotated("mainstay.dev/create-only", "true")]);
    w.edit(&seeded, json!({"data": {"users": "1"}}));
    let gate = w.locked(w.deployment("gate"), "key");
    w.release()
        .begin("2", &[&[&gate], &[&precious.annotated("mainstay.dev/keep", "true")]])
        .waits_for(&["/gate"]);
    w.rollout("3", &[&seeded]);
    assert!(w.api.exists(&precious));
    assert_eq!(w.api.get(&seeded)["data"]["users"], "1");
}
