//! `spec.windows`. The tables of times are beside its pure decision.

use jiff::{SignedDuration, Timestamp};
use mainstay::util::json::Json;
use serde_json::{Value, json};

use crate::{
    cluster::world::World,
    objects::{Objects, With, namespace},
    support::{
        api::{collection, path},
        eventually,
    },
};

/// An hour each day, which is half a day away.
pub fn closed() -> Value {
    let later = (Timestamp::now() + SignedDuration::from_hours(12)).in_tz("Asia/Tokyo").unwrap();
    json!([{"schedule": format!("0 {} * * *", later.hour()), "duration": "1h", "timeZone": "Asia/Tokyo"}])
}

#[test]
fn a_request_waits_and_the_release_stays_ready_but_an_install_repair_and_a_rollback_do_not_wait() {
    let w = World::new();
    let (release, map) = (w.release(), |version: &str| w.config_map("map", json!({"v": version})));
    for version in ["1.0.0", "1.1.0", "1.2.0"] {
        release.publish(version, &[&[&map(version)]]);
    }
    release.set(json!({"desiredUpdate": {"version": "1.0.0"}, "windows": closed()})).ready();
    w.says("upgrade --now", 0, &["No rollout is waiting"]);
    w.says("plan --to 1.1.0", 0, &["it would wait for a window, and the next opens at"]);
    w.says("upgrade --to 1.1.0", 1, &["1.1.0 waits for the window at", "--now"]);
    let status = release.refused(&["WaitingForWindow"]).ready().announces(&["WaitingForWindow"]).status();
    let start: Timestamp = status["window"]["start"].text().parse().unwrap();
    assert_eq!(status["next"]["time"], status["window"]["start"]);
    assert!((11..=12).contains(&start.duration_since(Timestamp::now()).as_hours()), "{start}");
    assert_eq!(w.operator().metric("mainstay_window_timestamp_seconds", "start"), start.as_second() as f64);
    w.restores(&map("1.0.0"), json!({"data": {"v": "edited"}}));
    assert_eq!(w.api.get(&map(""))["data"]["v"], "1.0.0");

    let until = Timestamp::now() + SignedDuration::from_hours(1);
    let start_now = json!({"mainstay.dev/start-now": format!("1.2.0 {until}")});
    w.edit(&release.object, json!({"metadata": {"annotations": start_now}}));
    assert!(!w.says("plan --to 1.2.0", 0, &[]).contains("would wait"));
    w.says("plan --to 1.1.0", 0, &["would wait"]);

    w.says("upgrade --now", 0, &["Cluster version is 1.1.0"]);
    let patch =
        json!([{"kind": "ConfigMap", "namespace": w.ns, "name": "map", "patch": {"data": {"site": "a"}}}]);
    release.set(json!({"overrides": patch})).refused(&["WaitingForWindow"]).ready();
    w.says("rollback", 0, &["Cluster version is 1.0.0"]);
    assert_eq!(w.api.get(&map(""))["data"], json!({"v": "1.0.0"}));
    release.request("9.0.0").refused(&["RetrievePayload"]).reaches("Ready", "False", &[]);
    let report: Value = serde_json::from_str(&w.says("upgrade --to 1.2.0 --now -o json", 0, &[])).unwrap();
    assert_eq!(json!([report["succeeded"], report["status"]["desired"]["version"]]), json!([true, "1.2.0"]));
}

#[test]
fn a_rollback_keeps_the_values_that_run_and_those_that_wait_go_on_waiting() {
    let mut w = World::new();
    let source = |text: &str| {
        Objects { ns: "mainstay-system".into() }.config_map(&format!("values-{}", w.ns), json!({"b": text}))
    };
    let (first, second, map) = (source("running"), source("waiting"), w.marker("map"));
    w.api.apply_as("setup", &namespace("mainstay-system"));
    w.api.apply_as("setup", &first);
    let release = w.release();
    for version in ["1", "2", "3"] {
        let filled = w.config_map("map", json!({"v": format!("{version} ${{a}} ${{b}}")}));
        release.publish(version, &[&[&filled]]);
        release.write(version, "release-metadata", "values: {a: '', b: ''}");
    }
    release.write("3", "1-extra.yaml", w.config_map("extra", json!({"three": ""})).to_string());
    release.write("2", "1-extra.yaml", w.config_map("extra", json!({"two": ""})).to_string());
    let slow = w.job("slow", "task").with(json!({"spec": {"suspend": true}}));
    release.write("2", "1-slow.yaml", slow.annotated("mainstay.dev/wait-for", "Complete").to_string());
    let sources = json!([{"configMapRef": {"name": first["metadata"]["name"]}}]);
    let asking = |version: &str, a: &str| json!({"desiredUpdate": {"version": version}, "values": {"a": a}});
    let unmanaged =
        json!([{"group": "batch", "kind": "Job", "namespace": w.ns, "name": "slow", "unmanaged": true}]);
    release.set(asking("1", "one").with(json!({"valuesFrom": sources, "overrides": unmanaged}))).ready();
    release.set(asking("2", "two")).ready().set(asking("3", "three")).ready();
    release.set(json!({"windows": closed(), "overrides": null})).ready();
    release.set(json!({"values": {"a": "new"}})).refused(&["WaitingForWindow"]);
    w.api.apply_as("setup", &second);

    // The Job holds the rollback up, across a restart.
    w.says("plan --to 2", 0, &["2 three running"]);
    w.says("rollback --no-wait", 0, &[]);
    eventually("it is on the way back", || w.api.get(&map)["data"]["v"].text().starts_with('2'));
    assert_eq!(w.api.get(&map)["data"]["v"], "2 three running");
    w.start(&[]);
    let release = w.release();
    release.set(json!({"overrides": unmanaged}));
    w.says("rollback", 0, &["Cluster version is 2"]);
    release.refused(&["WaitingForWindow"]).ready();
    assert_eq!(w.api.get(&map)["data"]["v"], "2 three running");
    w.says("upgrade --now", 0, &[]);
    assert_eq!(w.api.get(&map)["data"]["v"], "2 new waiting");

    // What a version ran with is part of the way back to it, as when a commit is reverted.
    w.says("upgrade --to 3 --now", 0, &[]);
    release.set(json!({"values": {"a": "newer"}}));
    w.says("upgrade --to 3 --now", 0, &[]);
    release.set(asking("2", "new")).reaches("ReleaseAccepted", "True", &[]).ready();
    assert_eq!(w.api.get(&map)["data"]["v"], "2 new waiting");

    // A running patch that does not fit the earlier version must not bar the way back.
    let removal = json!([{"op": "remove", "path": "/data/three"}]);
    let patch = json!({"kind": "ConfigMap", "namespace": w.ns, "name": "extra", "jsonPatch": removal});
    release.set(json!({"overrides": [unmanaged[0], patch]}));
    w.says("upgrade --to 3 --now", 0, &[]);
    release.set(asking("2", "last").with(json!({"overrides": unmanaged, "paused": true})));
    w.says(&format!("plan {}", w.ns), 0, &["2 last waiting"]);
    release.set(json!({"paused": false})).ready();
    assert_eq!(w.api.get(&map)["data"]["v"], "2 last waiting");
}

#[test]
fn with_the_inventory_lost_the_values_that_run_are_taken_up_and_others_wait() {
    let mut w = World::new();
    let source =
        |token: &str| Objects { ns: "mainstay-system".into() }.secret(&w.ns, json!({"token": token}));
    let (first, second) = (source("running"), source("rotated"));
    w.api.apply_as("setup", &namespace("mainstay-system"));
    w.api.create_as("setup", &first);
    let (map, key) =
        (w.config_map("map", json!({"v": "${a}"})), w.secret("key", json!({"token": "${token}"})));
    let web =
        w.deployment("web").with_pod(json!({"volumes": [{"name": "key", "secret": {"secretName": "key"}}]}));
    let template = |w: &World| w.api.get(&web)["spec"]["template"].take();
    w.release().publish("1", &[&[&map, &key, &web]]);
    w.release().write("1", "release-metadata", "values: {a: '', token: ''}\nsecretValues: [token]");
    let spec = json!({"valuesFrom": [{"secretRef": {"name": w.ns}}], "windows": closed()});
    w.release().set(spec.with(json!({"desiredUpdate": {"version": "1"}, "values": {"a": "old"}}))).ready();
    let digest = |w: &World| w.release().status()["history"][0]["fingerprint"]["valuesFrom"].take();
    let waits = |w: &World| {
        w.release().reaches(
            "Ready",
            "False",
            &["InventoryLost", "held as they were found", "waits for a window"],
        );
        w.says(&format!("plan {}", w.ns), 0, &["would wait"]);
    };

    w.release().set(json!({"values": {"a": "new"}})).refused(&["WaitingForWindow"]);
    w.lose_inventory();
    waits(&w);
    w.recreates(&map);
    assert_eq!(w.api.get(&map)["data"]["v"], "old");
    w.release().set(json!({"values": {"a": "old"}})).ready();

    // No guess at a Secret can be checked against the status: the same bytes in another Secret give another digest.
    let before = digest(&w);
    w.api.delete(&first);
    w.api.create_as("setup", &first);
    eventually("the digest follows the Secret", || digest(&w) != before);
    w.kill();
    w.api.delete(&map);
    w.lose_inventory();
    eventually("repair waits for no window", || w.api.exists(&map));
    w.release().ready();

    w.kill();
    w.api.delete(&first);
    w.api.create_as("setup", &first);
    let before = digest(&w);
    w.lose_inventory();
    eventually("the same values in a new Secret are no change", || digest(&w) != before);
    w.release().ready();

    // No leader has seen this change.
    let (running, pods) = (w.api.get(&key)["data"].take(), template(&w));
    assert!(pods["metadata"]["annotations"].is_null(), "{pods}");
    w.kill();
    w.edit(&first, second);
    w.lose_inventory();
    waits(&w);
    assert_eq!(w.api.get(&key)["data"], running);
    w.says("upgrade --now", 0, &["Cluster version is 1"]);
    assert_ne!(w.api.get(&key)["data"], running);
    assert_ne!(template(&w), pods);
}

#[test]
fn with_the_inventory_lost_edited_files_are_refused_and_a_rollback_does_not_wait() {
    let mut w = World::new();
    let map = |text: &str| Objects { ns: w.ns.clone() }.config_map("map", json!({"v": text}));
    let [first, second, edited] = ["1", "2", "edited"].map(map);
    w.rollout("1", &[&first]);
    w.rollout("2", &[&second]);
    w.release().set(json!({"windows": closed()})).ready();
    w.kill();
    w.release().publish("2", &[&[&edited]]);
    w.lose_inventory();
    w.release().refused(&["its files have changed"]);
    w.recreates(&first);
    assert_eq!(w.api.get(&first)["data"]["v"], "2");
    w.says("upgrade --to 1", 0, &["Cluster version is 1"]);
}

#[test]
fn with_the_inventory_lost_what_runs_is_repaired_while_another_version_is_held_up() {
    let mut w = World::new();
    let (map, old) = (w.config_map("map", json!({"v": "1"})), w.marker("old"));
    let next = w.config_map("map", json!({"v": "${new}"}));
    w.rollout("1", &[&map, &old]);
    w.release().write("2", "release-metadata", "values: {new: ''}").publish("2", &[&[&next]]);
    for (version, values, reason) in [
        ("absent", json!(null), "RetrievePayload"),
        ("2", json!(null), "WaitingForWindow"),
        ("2", json!({"new": "2"}), "WaitingForWindow"),
    ] {
        let spec = json!({"desiredUpdate": {"version": version}, "values": values, "windows": closed()});
        w.release().set(spec).refused(&[reason]);
        w.lose_inventory();
        w.await_inventory();
        w.recreates(&map);
        assert_eq!(w.api.get(&map)["data"]["v"], "1");
        assert_eq!(w.release().refused(&[reason]).history(), ["1 Completed"]);
    }
    w.release().set(json!({"windows": null})).ready().prunes(&old);
    assert_eq!(w.api.get(&map)["data"]["v"], "2");
}

#[test]
fn with_the_inventory_lost_no_job_runs_again_and_no_delete_manifest_acts_again() {
    let mut w = World::new();
    let (job, cache) = (w.job("once", "task"), w.marker("cache"));
    w.rollout("1", &[&cache]);
    let objects = [&job, &cache.deleting(), &w.marker("kept")];
    w.rollout("2", &objects);
    w.api.delete(&job);
    w.api.create_as("team", &cache);
    for (version, windows) in [("2", json!(null)), ("3", closed()), ("4", json!(null))] {
        w.kill();
        w.release().publish(version, &[&objects]);
        w.release().set(json!({"desiredUpdate": {"version": version}, "windows": windows}));
        w.lose_inventory();
        w.await_inventory();
        w.release().set(json!({"windows": null})).ready();
        w.settle();
        assert_eq!([&job, &cache].map(|object| w.api.exists(object)), [false, true], "{version}");
    }
    w.lose_inventory();
    w.await_inventory();
    w.rollout("5", &objects);
    assert!(w.api.exists(&cache));
}

#[test]
fn an_inventory_from_an_older_backup_takes_nothing_back() {
    let mut w = World::new();
    let (map, extra) = (w.config_map("map", json!({"v": "${a}"})), w.marker("extra"));
    for (version, objects) in [("1", &[&map][..]), ("2", &[&map, &extra])] {
        w.release().write(version, "release-metadata", "values: {a: first}").publish(version, &[objects]);
    }
    w.release().request("1").ready();
    let secrets = format!("secrets -n mainstay-system -l mainstay.dev/inventory={}", w.ns);
    for (value, version) in [("second", "1"), ("third", "2")] {
        let backup = w.kubectl(&format!("get {secrets} -o json"));
        let spec = json!({"desiredUpdate": {"version": version}, "values": {"a": value}, "windows": null});
        w.release().set(spec).ready().set(json!({"windows": closed()})).ready();
        let history = w.release().history();
        w.kill();
        w.kubectl(&format!("delete {secrets}"));
        for secret in serde_json::from_str::<Value>(&backup).unwrap()["items"].as_array().unwrap() {
            w.api.create_as(
                "backup",
                &secret.with(json!({"metadata": {"resourceVersion": null, "uid": null}})),
            );
        }
        w.api.delete(&map);
        w.start(&[]);
        eventually("it is repaired", || w.api.exists(&map));
        assert_eq!(w.api.get(&map)["data"]["v"], value);
        assert_eq!(w.release().ready().announces(&["InventoryLost"]).history(), history);
    }
}

#[test]
fn a_version_that_was_rolled_back_is_not_next_when_a_change_to_the_spec_waits() {
    let w = World::new();
    let (map, web) = (w.config_map("map", json!({"v": "${a}"})), w.deployment("web"));
    for version in ["0", "1"] {
        w.release().write(version, "release-metadata", "values: {a: old}").begin(version, &[&[&map]]).ready();
    }
    w.release()
        .set(json!({"autoRollback": true, "progressDeadlineSeconds": 1}))
        .write("2", "release-metadata", "values: {a: old}")
        .begin("2", &[&[&map, &w.locked(web, "absent")]])
        .refused(&["RolledBack"])
        .reaches("Progressing", "False", &["Completed"])
        .set(json!({"windows": closed(), "values": {"a": "new"}, "progressDeadlineSeconds": 600}))
        .refused(&["WaitingForWindow"])
        .reaches("Ready", "False", &["RolledBack", "to reach 1"]);
    assert_eq!(w.release().status()["next"]["version"], "1");
    w.says("upgrade --now", 0, &["Cluster version is 1"]);
    assert_eq!(w.api.get(&map)["data"]["v"], "new");
    w.release().set(json!({"values": {"a": "newer"}})).refused(&["WaitingForWindow"]);
    w.says("rollback", 0, &["Cluster version is 1"]);
}

#[test]
fn a_request_starts_by_itself_when_a_freeze_ends() {
    let w = World::new();
    w.rollout("1.0.0", &[&w.marker("map")]);
    let thaw = Timestamp::from_second(Timestamp::now().as_second() + 5).unwrap();
    let windows = json!([{"freeze": {"from": "2020-01-01", "to": thaw}}]);
    let release = w.release();
    release.set(json!({"windows": windows})).begin("1.1.0", &[&[&w.marker("map"), &w.marker("new")]]);
    eventually("it is rolled out", || release.history()[0] == "1.1.0 Completed");
    let status = release.status();
    assert!(status["history"][0]["startedTime"].text().parse::<Timestamp>().unwrap() >= thaw);
    assert_eq!(json!([status["next"], status["window"]]), json!([null, {"start": thaw}]));
}

#[test]
fn bad_input_is_denied_by_field_and_what_got_in_stops_no_rollback() {
    let mut w = World::hooked(&["--enable=releases"]);
    let object = w.release().object.with(json!({"spec": {"desiredUpdate": {"version": "1.0.0"}}}));
    let denial = |spec: Value| {
        let url = format!("{}?dryRun=All", collection(&object));
        w.api.call("POST", &url, "json", &object.with(json!({"spec": spec}))).1["message"].text().to_owned()
    };
    let bad_zone = json!({"windows": [{"schedule": "0 2 * * *", "duration": "1h", "timeZone": "Berlin"}]});
    eventually("the hook is in force", || denial(bad_zone.clone()).contains("spec.windows[0].timeZone"));
    for (spec, field) in [
        (json!({"windows": [{"schedule": "tuesdays", "duration": "1h"}]}), "spec.windows[0].schedule"),
        (json!({"windows": [{"schedule": "0 2 * * *", "duration": "3 hours"}]}), "spec.windows[0].duration"),
        (json!({"windows": [{"schedule": "0 2 * * *"}]}), "give either schedule and duration"),
        (
            json!({"windows": [{"freeze": {"from": "2027-13-01", "to": "2028-01-01"}}]}),
            "spec.windows[0].freeze.from",
        ),
        (json!({"autoUpdate": {"delay": "9999d"}}), "spec.autoUpdate.delay"),
        (json!({"autoUpdate": {"allow": "minor"}}), "spec.autoUpdate.allow"),
        (
            json!({"soak": {"seconds": 1, "checks": [{"name": "a", "promql": "rate(x"}]}}),
            "spec.soak.checks[0].promql",
        ),
        (json!({"upstream": "registry.example.com/platform:graph"}), "spec.upstream"),
        (json!({"upstream": "oci://platform:graph"}), "spec.upstream"),
    ] {
        assert!(denial(spec.clone()).contains(field), "{spec}: {}", denial(spec.clone()));
    }

    w.rollout("1.0.0", &[&w.marker("map")]);
    w.rollout("1.1.0", &[&w.marker("map"), &w.marker("new")]);
    w.kill();
    w.release().set(bad_zone);
    w.start(&["--enable=releases", "--webhook-url=$WEBHOOK"]);
    w.release().refused(&["spec.windows[0].timeZone"]);
    let worse = json!({"spec": {"autoUpdate": {"delay": "9999d"}}});
    eventually("the hook is back", || {
        w.api.call("PATCH", &format!("{}?dryRun=All", path(&object)), "merge-patch+json", &worse).0 != 200
    });
    w.release().request("1.0.0").ready();
    assert!(!w.api.exists(&w.marker("new")));
}
