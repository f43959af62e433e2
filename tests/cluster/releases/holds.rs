//! `mainstay hold`, and the warnings that name it.

use serde_json::json;

use crate::{
    cluster::world::World,
    objects::With,
    support::{api::path, eventually},
};

#[test]
fn a_hold_stops_repair_until_it_ends_and_keeps_other_overrides() {
    let w = World::new();
    let (map, witness, release) = (w.marker("map"), w.marker("witness"), w.release());
    let patched = json!([{"group": "", "kind": "ConfigMap", "namespace": w.ns, "name": "map", "unmanaged": false, "patch": {"data": {"site": "a"}}}]);
    release.begin("1", &[&[&map, &witness]]).set(json!({"overrides": patched})).ready();
    let (held, hold) =
        (w.api.get(&map)["data"].take(), |rest: &str| format!("hold cm/map -n {} {rest}", w.ns));

    w.says(&hold("--for 2h --reason INC-1"), 0, &["/map of ClusterVersion", "is on hold until"]);
    w.edit(&map, json!({"data": {"key": "edited"}}));
    w.force_repair(&witness);
    assert_eq!(w.api.get(&map)["data"], held.with(json!({"key": "edited"})));
    release.reaches("Ready", "True", &["on hold", "(INC-1)"]).announces(&["Held", "INC-1"]);
    w.says("status", 0, &["ON HOLD", "(INC-1)"]);
    w.says(&hold("--release"), 0, &["is repaired again"]);
    eventually("it is repaired", || w.api.get(&map)["data"] == held);
    assert_eq!(w.api.get(&release.object)["spec"]["overrides"], patched);
    w.says(&hold("--release"), 2, &["is not on hold"]);

    w.says(&hold("--for 3s"), 0, &[]);
    w.api.delete(&map);
    eventually("it is back by itself", || {
        w.api.get(&map)["data"] == held && release.status()["holds"].is_null()
    });
    assert!(release.status()["unmatchedOverrides"].is_null());

    // A time that the operator could not read would stop the whole release.
    for entry in [
        json!({"unmanaged": true, "until": "9999-12-31T23:59:59Z"}),
        json!({"until": "2100-01-01T00:00:00Z"}),
    ] {
        let spec = json!({"spec": {"overrides": [entry.with(json!({"kind": "ConfigMap", "name": "map"}))]}});
        assert_eq!(w.api.call("PATCH", &path(&release.object), "merge-patch+json", &spec).0, 422, "{entry}");
    }

    w.api.create_as("user", &w.marker("theirs"));
    for (object, said) in [
        ("cm/theirs", "belongs to no release"),
        ("cm/absent", "there is no"),
        ("cmap/x", "no kind"),
        ("map", "KIND/NAME"),
    ] {
        w.says(&format!("hold {object} -n {} --for 1h", w.ns), 2, &[said]);
    }
}

#[test]
fn scaling_and_deleting_warn_with_a_command_that_works() {
    let w = World::hooked(&[]);
    let web = w.deployment("web").with(json!({"spec": {"replicas": 2}}));
    w.rollout("1", &[&web]);
    w.api.create_as("user", &w.deployment("theirs"));
    let warning = |command: &str| {
        let words: Vec<&str> = ["-n", &w.ns].into_iter().chain(command.split(' ')).collect();
        String::from_utf8(w.plane().kubectl(&words).stderr).unwrap()
    };
    let command = format!("hold deployment/web -n {} --for 2h", w.ns);
    eventually("scaling warns", || {
        warning("scale deployment web --replicas=0").contains(&format!("`mainstay {command}`"))
    });
    assert!(warning("delete deployment web --dry-run=server").contains("creates it again"));
    assert_eq!(warning("scale deployment theirs --replicas=0"), "");
    w.says(&command, 0, &["on hold"]);
    assert_eq!(warning("scale deployment web --replicas=0"), "");
}

#[test]
fn holding_a_workload_that_fails_does_not_complete_its_release() {
    let w = World::new();
    let (web, dropped, release) = (w.deployment("web"), w.marker("dropped"), w.release());
    w.rollout("1", &[&web, &dropped]);
    release
        .begin("2", &[&[&web.with_container(json!({"image": "broken"}))]])
        .waits_for(&["ImagePullBackOff"]);
    let hold = format!("hold deploy/web -n {} --for 1h", w.ns);
    w.says(&hold, 0, &[]);
    release.waits_for(&["/web: is on hold"]);
    w.api.delete(&web);
    w.says(&hold, 0, &["is on hold until"]);
    w.says("rollback", 0, &["Cluster version is 1"]);
    assert!(w.api.exists(&dropped) && !w.api.exists(&web));
    assert_eq!(release.history(), ["1 Completed", "2 Partial", "1 Completed"]);
}

#[test]
fn what_an_interrupted_stage_has_not_written_stays_unwritten() {
    for next in ["1", "3"] {
        let w = World::new();
        let (release, map) = (w.release(), w.marker("map"));
        let publish = |version: &str| {
            let early = w.deployment("early").with_container(json!({"image": version}));
            release.publish(version, &[&[&early], &[&w.config_map("map", json!({"v": version}))]]);
        };
        ["1", "2", "3"].into_iter().for_each(publish);
        release.request("1").ready();
        w.says(&format!("hold configmap/map -n {} --for 1h", w.ns), 0, &[]);
        release.request("2").waits_for(&["is on hold"]);
        release.set(json!({"desiredUpdate": {"version": next}, "settleSeconds": 600}));
        release.waits_for(&[&format!("towards {next}"), "early"]);
        w.says(&format!("hold configmap/map -n {} --release", w.ns), 0, &[]);
        w.settle();
        assert_eq!(w.api.get(&map)["data"]["v"], "1");
        release.set(json!({"settleSeconds": 0})).ready();
        assert_eq!(w.api.get(&map)["data"]["v"], next);
    }
}

#[test]
fn a_request_that_also_ends_a_hold_or_a_pause_writes_nothing_of_the_version_it_abandons() {
    for (next, was_paused) in [("3", false), ("3", true), ("1", true)] {
        let w = World::new();
        let release = w.release();
        for version in ["1", "2", "3"] {
            release.publish(version, &[&[&w.deployment("app").with_container(json!({"image": version}))]]);
        }
        release.request("1").ready();
        w.says(&format!("hold deployment/app -n {} --for 1h", w.ns), 0, &[]);
        release.request("2").waits_for(&["is on hold"]);
        let request = json!({"desiredUpdate": {"version": next}, "overrides": null});
        if was_paused {
            release.set(request.with(json!({"paused": true}))).reaches("Progressing", "False", &["Paused"]);
        }
        release.set(request.with(json!({"paused": false}))).ready();
        let generation = w.api.get(&w.deployment("app"))["metadata"]["generation"].take();
        assert_eq!(generation, if next == "1" { 1 } else { 2 }, "{next}, paused: {was_paused}");
    }
}
