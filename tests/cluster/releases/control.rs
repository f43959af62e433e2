//! What the cluster's owner can decide: values, patches, pausing and only reporting.

use serde_json::json;

use crate::{
    cluster::world::World,
    objects::{With, container},
    support::eventually,
};

#[test]
fn values_fill_what_the_release_declares_and_nothing_else() {
    let w = World::new();
    let web = w.deployment("web").with(json!({"spec": {"replicas": "${replicas}"}}));
    let web =
        web.with_container(json!({"image": "app:${tag}", "env": [{"name": "N", "value": "${replicas}"}]}));
    let script = w.config_map("script", json!({"run.sh": "echo ${HOME} ${1:-x} ${greeting}"}));
    let release = w.release();
    release.write("1", "release-metadata", "values:\n  replicas: 1\n  tag: '1'\n  greeting: hello\n");
    release.begin("1", &[&[&web, &script]]).ready();
    assert_eq!(w.api.get(&script)["data"]["run.sh"], "echo ${HOME} ${1:-x} hello");

    let nasty = "\"\n---\nkind: Namespace ${tag}";
    release.set(json!({"values": {"replicas": 2, "greeting": nasty}})).ready();
    let live = w.api.get(&web);
    assert_eq!(
        json!([live["spec"]["replicas"], container(&live)["image"], container(&live)["env"][0]["value"]]),
        json!([2, "app:1", "2"])
    );
    assert_eq!(w.api.get(&script)["data"]["run.sh"], format!("echo ${{HOME}} ${{1:-x}} {nasty}"));
    release.set(json!({"values": {"tag": 1.10}})).refused(&["spec.values.tag: must be a string"]);
    release
        .set(json!({"values": {"tag": null, "replica": 3}}))
        .refused(&["no variable \"replica\"; it declares greeting, replicas, tag"]);
    w.says(&format!("release lint {}/1 --set replicas=many", w.ns), 1, &["must be a number"]);

    // A later release need not declare what an earlier one did.
    release.set(json!({"values": {"replica": null}})).removing("2").begin("2", &[&[&script]]).ready();
    assert_eq!(w.api.get(&script)["data"]["run.sh"], script["data"]["run.sh"]);
}

#[test]
fn an_override_patches_an_object_and_one_that_matches_nothing_is_reported() {
    let w = World::new();
    let web = w.deployment("web").with_container(json!({"args": ["a"]}));
    let entry = json!({"group": "apps", "kind": "Deployment", "namespace": w.ns, "name": "web"});
    let patch = crate::objects::container_patch(json!({"resources": {"limits": {"cpu": "1"}}}));
    let append = json!([{"op": "add", "path": "/spec/template/spec/containers/0/args/-", "value": "b"}]);
    let patching = entry.with(json!({"patch": patch, "jsonPatch": append}));
    let release = w.release();
    release
        .begin("1", &[&[&web]])
        .set(json!({"overrides": [patching, entry, entry.with(json!({"group": ""}))]}))
        .ready();
    let patched = json!({"image": "app:1", "args": ["a", "b"], "resources": {"limits": {"cpu": "1"}}});
    assert_eq!(container(&w.api.get(&web)).with(patched), *container(&w.api.get(&web)));
    w.restores(&web, crate::objects::container_patch(json!({"resources": {"limits": {"cpu": "2"}}})));
    let unmatched = [
        format!("spec.overrides[1]: spec.overrides[0] already decides about Deployment {}/web", w.ns),
        format!("spec.overrides[2]: the release has no Deployment {}/web in group \"\"", w.ns),
    ];
    assert_eq!(
        release.announces(&["OverrideUnmatched", &unmatched[1]]).status()["unmatchedOverrides"],
        json!(unmatched)
    );

    let ignoring = entry.with(json!({"ignoreFields": ["/spec/replcas", "/spec/replicas", "/spec/template/spec/containers/app/env"]}));
    let reported =
        release.set(json!({"overrides": [ignoring]})).ready().status()["unmatchedOverrides"].take();
    assert_eq!(
        reported,
        json!([format!("spec.overrides[0]: Deployment {}/web can have no field /spec/replcas", w.ns)])
    );

    for (faulty, expected) in [
        (json!({"patch": {"metadata": {"name": "other"}}}), "cannot rename"),
        (json!({"patch": {"spec": {"replicas": "two"}}}), "spec.replicas: must be an integer"),
        (json!({"jsonPatch": [{"op": "remove", "path": "/spec/absent"}]}), "jsonPatch[0]: /spec/absent"),
    ] {
        release.set(json!({"overrides": [entry.with(faulty)]})).refused(&[
            "1-stage.yaml:1",
            "spec.overrides[0]",
            expected,
        ]);
    }
    assert!(release.set(json!({"overrides": null})).ready().status()["unmatchedOverrides"].is_null());
    assert_eq!(
        json!([container(&w.api.get(&web))["args"], container(&w.api.get(&web))["resources"]]),
        json!([["a"], {}])
    );
}

#[test]
fn a_pause_writes_nothing_and_stops_the_clock() {
    let mut w = World::new();
    let (map, late, web) = (w.marker("map"), w.marker("late"), w.locked(w.deployment("web"), "key"));
    w.rollout("1", &[&map]);
    w.release().begin("2", &[&[&map, &web], &[&late]]).waits_for(&["0 of 1 pods"]);
    w.release().set(json!({"paused": true, "autoRollback": true, "progressDeadlineSeconds": 4})).reaches(
        "Progressing",
        "False",
        &["Paused"],
    );
    w.kill();
    std::thread::sleep(std::time::Duration::from_secs(4));
    w.start(&[]);
    w.writes_nothing(|| {
        w.api.create_as("setup", &w.marker("key"));
        w.edit(&map, json!({"data": {"key": "edited"}}));
        eventually("the drift shows", || w.release().status()["driftedObjects"] == 1);
        w.release().publish("3", &[&[&w.marker("three")]]);
        w.says("upgrade --to 3", 1, &["Holding back 3", "spec.paused"]);
    });
    w.release()
        .reaches("Failing", "False", &[])
        .set(json!({"paused": false, "desiredUpdate": {"version": "2"}}))
        .ready();
    assert_eq!(
        (w.release().history(), w.api.get(&map)["data"].take()),
        (vec!["2 Completed".into(), "1 Completed".into()], map["data"].clone())
    );
}

#[test]
fn report_only_shows_drift_leaves_it_and_still_upgrades() {
    let mut w = World::new();
    let maps = ["edited", "extended", "deleted", "unlabelled", "fine"].map(|name| w.marker(name));
    w.release()
        .begin("1", &[&maps.each_ref()])
        .set(json!({"driftPolicy": "Report", "progressDeadlineSeconds": 1}))
        .ready();
    let drifted = |w: &World, count: f64| {
        eventually("drift is counted", || w.operator().metric("mainstay_drifted_objects", "") == count)
    };
    w.writes_nothing(|| {
        w.edit(&maps[0], json!({"data": {"key": "edited"}}));
        w.edit(&maps[1], json!({"data": {"extra": "added"}}));
        w.api.delete(&maps[2]);
        w.edit(&maps[3], json!({"metadata": {"labels": null}}));
        drifted(&w, 4.0);
    });
    w.release().reaches(
        "Ready",
        "False",
        &["Drifted", "deleted: is missing", "data.key was changed by kubectl-edit", "data.extra"],
    );
    w.start(&[]);
    drifted(&w, 4.0);
    w.settle();
    w.edit(&maps[0], json!({"data": {"key": "value"}}));
    drifted(&w, 3.0);
    w.release().reaches("Failing", "False", &[]);

    let job = w.job("job", "job:1").with(json!({"spec": {"ttlSecondsAfterFinished": 1000}}));
    let changed = maps[4].annotated("v", "2");
    w.release()
        .publish("2", &[&[&maps[0], &maps[1], &maps[2], &maps[3]], &[&changed, &job]])
        .set(json!({"progressDeadlineSeconds": null}));
    w.says("plan --to 2", 0, &["Plan: 1 created, 1 changed"]);
    w.says("upgrade --to 2", 0, &[]);
    eventually("the Job gets its TTL", || w.api.get(&job)["spec"]["ttlSecondsAfterFinished"] == 1000);
    assert!(
        w.repairs() == 0.0
            && !w.api.exists(&maps[2])
            && w.api.get(&changed)["metadata"]["annotations"]["v"] == "2"
    );

    w.release().set(json!({"driftPolicy": "Repair"})).ready();
    assert!(maps.iter().all(|map| w.api.get(map)["data"] == map["data"]));
    drifted(&w, 0.0);
}

#[test]
fn a_change_of_values_repeats_no_deletion_and_is_not_a_version_to_roll_back() {
    let w = World::new();
    let (legacy, web, release) =
        (w.marker("legacy"), w.deployment("web").with_container(json!({"image": "${image}"})), w.release());
    w.rollout("1", &[&legacy]);
    release.write("2", "release-metadata", "values: {image: good}");
    w.rollout("2", &[&web, &legacy.annotated("mainstay.dev/delete", "true")]);
    w.api.create_as("user", &legacy);
    release.set(json!({"values": {"image": "broken"}})).waits_for(&["pod"]);
    w.says("rollback", 1, &["the spec already names 2; undo the change"]);
    release.set(json!({"values": null})).ready();
    assert!(w.api.exists(&legacy));
}

#[test]
fn a_force_that_is_left_in_the_spec_is_not_armed_by_other_edits() {
    let w = World::new();
    let (release, second) = (w.release(), w.marker("second"));
    release
        .publish("1", &[&[&w.marker("first")], &[&second]])
        .set(json!({"desiredUpdate": {"version": "1", "force": true}}))
        .ready();
    std::fs::remove_file(w.scratch.path.join(&w.ns).join("1/2-stage.yaml")).unwrap();
    release.set(json!({"progressDeadlineSeconds": 100})).refused(&["its files have changed"]);
    w.says("plan", 1, &["its files have changed"]);
    assert!(w.api.exists(&second));
    w.says("upgrade --to 1 --force", 0, &[]);
    assert!(!w.api.exists(&second));
}
