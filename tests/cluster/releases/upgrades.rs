//! Moving between versions.

use std::time::Duration;

use mainstay::util::json::Json;
use serde_json::{Value, json};

use crate::{
    cluster::world::World,
    objects::{With, crd_version},
    support::eventually,
};

#[test]
fn an_upgrade_writes_only_what_differs() {
    let w = World::new();
    let (same, changed) = (w.marker("same"), w.marker("changed"));
    w.rollout("1", &[&same, &changed]);
    w.settle();
    let requests =
        w.requests_during(|| w.rollout("2", &[&same, &changed.annotated("v", "2"), &w.marker("new")]));
    let about = |name: &str| {
        requests.iter().filter(|request| request.contains(&format!("/configmaps/{name}"))).count()
    };
    // One dry run and one apply each.
    assert_eq!(["same", "changed", "new"].map(about), [0, 2, 2], "{requests:#?}");
    assert_eq!(["created", "changed", "unchanged"].map(|outcome| w.applies(outcome)), [3.0, 1.0, 0.0]);
}

#[test]
fn an_immutable_field_stops_the_upgrade_before_its_first_write() {
    let w = World::new();
    let claims = |size: &str| {
        let template = w.claim("data").with(
            json!({"metadata": {"namespace": null}, "spec": {"resources": {"requests": {"storage": size}}}}),
        );
        w.workload("StatefulSet", "db")
            .with(json!({"spec": {"replicas": 0, "volumeClaimTemplates": [template]}}))
    };
    let (web, claim, early) = (w.deployment("web"), w.claim("claim"), w.marker("early"));
    let witness = w.marker("witness");
    w.rollout("1", &[&web, &claims("1Gi"), &claim, &witness]);
    let claim_uid = w.api.uid(&claim);
    let labels = json!({"app": "renamed"});
    let reselected = web.with(
        json!({"spec": {"selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}}}}),
    );
    w.writes_nothing_before_repairing(&witness, || {
        w.release().begin("2", &[&[&early], &[&reselected, &claims("2Gi")]]);
        w.release().refused(&[
            "PreflightFailed",
            "2-stage.yaml:1: Deployment",
            "spec.selector",
            "2-stage.yaml:3: StatefulSet",
            "/db: spec: Forbidden",
        ]);
    });

    let replaceable = |object: &Value| object.annotated("mainstay.dev/replace", "true");
    let reclassed = claim.with(json!({"spec": {"accessModes": ["ReadWriteMany"]}}));
    w.release()
        .begin("3", &[&[&replaceable(&reclassed)]])
        .refused(&["PersistentVolumeClaim", "never replaces"]);
    // Opting in does not delete an object for the sake of a manifest that could not be created either.
    w.release()
        .begin("4", &[&[&replaceable(&reselected.with(json!({"spec": {"replicas": -1}})))]])
        .refused(&["spec.replicas"]);

    w.rollout("5", &[&replaceable(&reselected), &replaceable(&claims("2Gi")), &claim]);
    assert_eq!(w.api.get(&web)["spec"]["selector"]["matchLabels"], labels);
    assert_eq!((w.applies("replaced"), w.api.uid(&claim)), (2.0, claim_uid));
    assert_eq!(w.release().history(), ["5 Completed", "1 Completed"]);
}

#[test]
fn a_stored_version_goes_only_through_a_release_that_serves_both() {
    let w = World::new();
    let versions = |versions: Value| w.widget_crd().with(json!({"spec": {"versions": versions}}));
    let only_v2 = versions(json!([crd_version("v2", true)]));
    let witness = w.marker("witness");
    w.rollout("1", &[&w.widget_crd(), &witness]);
    let widget = w.widget("users-own", json!({"size": 1}));
    let created = w.api.create_as("user", &widget);
    w.writes_nothing_before_repairing(&witness, || {
        w.release().begin("2", &[&[&w.marker("early")], &[&only_v2]]);
        w.release().refused(&[
            "CustomResourceDefinition widgets.",
            "status.storedVersions",
            "\"v1\"",
            "serves both",
        ]);
    });
    w.rollout("3", &[&versions(json!([crd_version("v1", false), crd_version("v2", true)]))]);
    w.settle();
    w.rollout("4", &[&only_v2]);
    assert_eq!(w.api.get(&only_v2)["status"]["storedVersions"], json!(["v2"]));
    let moved = w.api.get(&widget.with(json!({"apiVersion": format!("{}/v2", w.group())})));
    assert_eq!((&moved["metadata"]["uid"], &moved["spec"]), (&created["metadata"]["uid"], &widget["spec"]));
    assert_ne!(moved["metadata"]["resourceVersion"], created["metadata"]["resourceVersion"]);
}

#[test]
fn a_new_target_interrupts_a_stuck_one() {
    let w = World::new();
    let (web, only_two, never) = (w.deployment("web"), w.marker("only-two"), w.marker("never"));
    w.rollout("1", &[&web]);
    let release = w.release();
    release.begin("2", &[&[&web.with_container(json!({"image": "broken"})), &only_two], &[&never]]);
    release.waits_for(&["Working towards 2: stage 1", &format!("Deployment {}/web", w.ns)]);
    assert!(w.api.exists(&only_two));
    w.rollout("3", &[&web.with_container(json!({"image": "app:3"}))]);
    assert!(!w.api.exists(&only_two) && !w.api.exists(&never));
    assert_eq!(release.history(), ["3 Completed", "2 Partial", "1 Completed"]);
    assert!(release.status()["history"].items().iter().all(|entry| entry["completionTime"].is_string()));
}

#[test]
fn an_upgrade_resumes_after_kills_at_any_point() {
    const STAGES: usize = 4;
    let mut w = World::new();
    let list = format!("/api/v1/namespaces/{}/configmaps?labelSelector=stage", w.ns);
    for version in 1..=4 {
        let map = |stage: usize, name: String| {
            w.config_map(&name, json!({"v": version.to_string()}))
                .with(json!({"metadata": {"labels": {"stage": stage.to_string()}}}))
        };
        let stages: Vec<Vec<Value>> = (0..STAGES)
            .map(|stage| {
                (0..6)
                    .flat_map(|n| {
                        [
                            map(stage, format!("kept-{stage}-{n}")),
                            map(stage, format!("v{version}-{stage}-{n}")),
                        ]
                    })
                    .collect()
            })
            .collect();
        let stages: Vec<Vec<&Value>> = stages.iter().map(|stage| stage.iter().collect()).collect();
        w.release()
            .removing(&version.to_string())
            .begin(&version.to_string(), &stages.iter().map(Vec::as_slice).collect::<Vec<_>>());
        let (mut lifetime, mut kills, mut furthest) = (Duration::from_millis(3 * version), 0, 0);
        while w.release().history().first() != Some(&format!("{version} Completed")) {
            w.launch(w.plane().port, &["--concurrency=2"]);
            std::thread::sleep(lifetime);
            w.kill();
            (lifetime, kills) = (lifetime.mul_f64(1.15) + Duration::from_millis(5), kills + 1);
            assert!(kills < 60, "the upgrade does not finish");

            let maps = w.api.read(&list)["items"].take();
            let upgraded = |stage: usize| {
                let is_done = |map: &&Value| {
                    map["metadata"]["labels"]["stage"].text().parse() == Ok(stage)
                        && map["data"]["v"].text().parse() == Ok(version)
                };
                maps.items().iter().filter(is_done).count()
            };
            let counts: Vec<usize> = (0..STAGES).map(upgraded).collect();
            assert!(
                counts.windows(2).all(|pair| pair[1] == 0 || pair[0] == 12),
                "a stage ran early: {counts:?}"
            );
            let total = counts.iter().sum();
            assert!(total >= std::mem::replace(&mut furthest, total), "an object went back");
            assert!(version == 1 || total == 48 || maps.items().len() >= 48, "pruning began early");
        }
        assert!(kills > 1);
        assert_eq!((furthest, w.api.read(&list)["items"].items().len()), (48, 48));
    }
    assert_eq!(w.release().history(), ["4 Completed", "3 Completed", "2 Completed", "1 Completed"]);
}

#[test]
fn going_down_needs_force_except_to_the_last_completed_version() {
    let w = World::new();
    let release = w.release();
    for version in ["1.0.0", "1.1.0", "1.2.0"] {
        w.rollout(version, &[&w.config_map("map", json!({"v": version}))]);
    }
    release.request("1.0.0").refused(&["PreconditionChecks", "lower than 1.2.0", "force"]);
    release.request("1.1.0").ready();
    release.write("2.0.0", "release-metadata", r#"{"version": "2.0.0", "previous": ["1.2.0"]}"#);
    release.begin("2.0.0", &[&[&w.marker("map")]]).refused(&["upgrades only from 1.2.0"]);
    release.set(json!({"desiredUpdate": {"version": "1.0.0", "force": true}})).ready();
    assert_eq!(w.api.get(&w.marker("map"))["data"]["v"], "1.0.0");
}

#[test]
fn status_that_someone_wipes_comes_back() {
    let w = World::new();
    w.rollout("1", &[&w.marker("map")]);
    let status = w.release().status();
    w.api.set_status(&w.release().object, Value::Null);
    eventually("the status is back", || w.release().status() == status);
}

#[test]
fn a_repair_never_replaces_an_object_even_if_upgrades_may() {
    let mut w = World::new();
    let size = json!({"type": "integer", "x-kubernetes-validations": [{"rule": "self >= oldSelf"}]});
    let schema = json!({"properties": {"spec": {"type": "object", "properties": {"size": size}}}});
    let version = crd_version("v1", true).with(json!({"schema": {"openAPIV3Schema": schema}}));
    let database = w.widget("db", json!({"size": 10})).annotated("mainstay.dev/replace", "true");
    w.rollout("1", &[&w.widget_crd().with(json!({"spec": {"versions": [version]}})), &database]);
    let uid = w.api.uid(&database);
    w.edit(&database, json!({"spec": {"size": 20}}));
    w.release().reaches("Failing", "True", &["spec.size", "a repair never deletes"]);
    w.start(&[]);
    eventually("it has been tried again", || {
        w.operator().metric("mainstay_reconciles_total", "error") >= 2.0
    });
    assert_eq!(w.api.uid(&database), uid);
}

#[test]
fn a_stateful_set_that_owns_its_claims_is_not_pruned() {
    let w = World::new();
    // Its pods never start, for want of a volume, so its gate is off.
    let claim = w.claim("data").with(json!({"metadata": {"namespace": null}}));
    let spec = json!({"persistentVolumeClaimRetentionPolicy": {"whenDeleted": "Delete"}, "volumeClaimTemplates": [claim]});
    w.rollout(
        "1",
        &[&w.workload("StatefulSet", "db")
            .with(json!({"spec": spec}))
            .annotated("mainstay.dev/wait-for", "none")],
    );
    let (claim, pod) = (w.claim("data-db-0"), w.object("v1", "Pod", "db-0"));
    eventually("the claim is owned", || {
        w.api.get(&claim)["metadata"]["ownerReferences"].is_array() && w.api.exists(&pod)
    });
    w.rollout("2", &[&w.marker("other")]);
    w.release().retains(&w.workload("StatefulSet", "db"), "would take PersistentVolumeClaim");
    assert!(w.api.exists(&pod) && w.api.is_intact(&claim));
}

#[test]
fn a_node_port_can_move_to_a_replacement() {
    let w = World::new();
    let fixed = |name: &str| {
        w.service(name)
            .with(json!({"spec": {"type": "NodePort", "ports": [{"port": 80, "nodePort": 30007}]}}))
    };
    w.rollout("1", &[&fixed("old")]);
    w.release()
        .begin("2", &[&[&fixed("old").annotated("mainstay.dev/delete", "true")], &[&fixed("new")]])
        .ready();
    let moved = fixed("new")
        .with(json!({"spec": {"clusterIP": "127.77.0.77"}}))
        .annotated("mainstay.dev/replace", "true");
    w.rollout("3", &[&moved]);
    assert_eq!(w.api.get(&moved)["spec"]["clusterIP"], "127.77.0.77");
    let renumbered = moved.with(json!({"spec": {"ports": [{"port": 80, "nodePort": 30008}]}}));
    w.release().begin("4", &[&[&renumbered], &[&fixed("heir")]]).ready();
}
