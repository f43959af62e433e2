//! Stages and the health gates between them.

use mainstay::util::json::Json;
use serde_json::{Value, json};

use crate::{
    cluster::world::World,
    objects::{With, cluster_object, container_patch, crd, crd_version, namespace},
    support::{api::condition, eventually},
};

#[test]
fn each_workload_holds_back_the_next_stage_on_install_and_upgrade() {
    let w = World::new();
    let kinds = ["Deployment", "DaemonSet", "StatefulSet", "Job"];
    let release = w.release();
    for version in ["1", "2"] {
        let key = |kind: &str| format!("{}-{version}", kind.to_lowercase());
        // Level 100 would come first if levels were compared as text.
        for (kind, level) in kinds.iter().zip([9, 10, 20, 100]) {
            let name = kind.to_lowercase();
            let workload = if *kind == "Job" { w.job(&name, "task") } else { w.workload(kind, &name) };
            release.write(
                version,
                &format!("0000_{level}_a_workload.json"),
                w.locked(workload, &key(kind)).to_string(),
            );
            release.write(
                version,
                &format!("{level}-b/deep/map.json"),
                w.config_map(&name, json!({"v": version})).to_string(),
            );
        }
        release
            .write(version, "0.json", w.config_map("last", json!({"v": version})).to_string())
            .request(version);
        for (index, kind) in kinds.iter().enumerate() {
            release.waits_for(&[&format!("waiting for {kind} {}/{}: ", w.ns, kind.to_lowercase())]);
            w.settle();
            let at_version = |name: &str| w.api.get(&w.marker(&name.to_lowercase()))["data"]["v"] == version;
            assert_eq!(kinds.iter().chain(&["last"]).filter(|name| at_version(name)).count(), index + 1);
            w.api.create_as("setup", &w.marker(&key(kind)));
        }
        release.ready();
    }
    assert_eq!(release.history(), ["2 Completed", "1 Completed"]);
    release.announces(&["StageStarted", "stage 100 of 2"]).announces(&["Completed: Cluster version is 2"]);
}

#[test]
fn any_kind_can_be_gated_on_a_condition_without_polling() {
    let w = World::new();
    let (widget, later) =
        (w.widget("w", json!({})).annotated("mainstay.dev/wait-for", "Synced"), w.marker("later"));
    let release = w.release();
    release
        .begin("1", &[&[&w.widget_crd(), &widget], &[&later]])
        .waits_for(&["Widget", "has no Synced condition yet"]);
    w.settle();
    w.api.set_status(
        &widget,
        json!({"conditions": [{"type": "Synced", "status": "False", "message": "disk\nfull"}]}),
    );
    release.waits_for(&["Synced is False (disk\\nfull)"]);
    assert!(!w.api.exists(&later));
    w.api.set_status(&widget, json!({"conditions": [{"type": "Synced", "status": "True"}]}));
    release.ready();
}

#[test]
fn a_definition_that_is_not_established_holds_back_its_stage() {
    let w = World::new();
    let squatter = crd(&w.group(), "Widget", "squatters", "Namespaced");
    w.api.install_crd(&squatter);
    w.release()
        .begin("1", &[&[&w.widget_crd()], &[&w.marker("later")]])
        .waits_for(&["CustomResourceDefinition", "Established is False"]);
    w.api.delete(&squatter);
    w.release().ready();
}

pub fn check_cluster_operator(w: &World, definition: &Value) {
    let versions = |version: &str| json!([{"name": "operator", "version": version}]);
    let expecting = |version: &str| {
        cluster_object("config.openshift.io/v1", "ClusterOperator", "dns")
            .with(json!({"spec": {}, "status": {"versions": versions(version)}}))
    };
    let report = |version: &str, available: &str, degraded: &str| {
        let condition = |kind: &str, status: &str| json!({"type": kind, "status": status, "lastTransitionTime": "2027-01-01T00:00:00Z"});
        let conditions = [condition("Available", available), condition("Degraded", degraded)];
        w.api.set_status(
            &expecting(version),
            json!({"versions": versions(version), "conditions": conditions}),
        );
    };
    // Where the kind is not served, there is nothing to wait for.
    w.rollout("1", &[&expecting("1")]);
    w.api.install_crd(definition);
    let release = w.release();
    release.begin("2", &[&[&expecting("2")]]).waits_for(&["ClusterOperator dns: has no Available condition"]);
    report("1", "True", "False");
    release.waits_for(&["operator reports 1, not 2"]);
    report("2", "True", "True");
    release.waits_for(&["Degraded is True"]);
    report("2", "True", "Unknown");
    release.waits_for(&["Degraded is Unknown"]);
    report("2", "True", "False");
    release.ready();
    release.begin("3", &[&[&expecting("3")]]).waits_for(&["operator reports 2, not 3"]);
}

#[test]
fn cluster_operators() {
    check_cluster_operator(
        &World::disposable(),
        &crd("config.openshift.io", "ClusterOperator", "clusteroperators", "Cluster"),
    );
}

#[test]
fn a_gate_past_its_deadline_is_failing_and_still_waited_for() {
    let mut w = World::new();
    w.release().publish("1", &[&[&w.locked(w.deployment("web"), "key")]]);
    w.release().set(json!({"desiredUpdate": {"version": "1"}, "progressDeadlineSeconds": 2}));
    w.release()
        .reaches("Failing", "True", &["ProgressDeadlineExceeded", "/web: 0 of 1 pods available"])
        .announces(&["Failing: "]);
    let failing = |w: &World| condition(&w.api.get(&w.release().object), "Failing").clone();
    let before = failing(&w);
    w.start(&[]);
    w.settle();
    assert_eq!(failing(&w), before);
    w.release().waits_for(&["/web"]).reaches("Available", "False", &[]);
    w.api.create_as("setup", &w.marker("key"));
    w.release().ready().reaches("Failing", "False", &[]).announces(&["Recovered"]);
}

#[test]
fn ready_follows_health_after_completion_and_repairs_go_on() {
    let w = World::new();
    let (key, map) = (w.marker("key"), w.marker("map"));
    w.api.create_as("setup", &key);
    w.release().begin("1", &[&[&w.locked(w.deployment("web"), "key")], &[&map]]).ready();
    w.api.delete(&key);
    w.kubectl("delete pods --all");
    w.release().reaches("Ready", "False", &["NotHealthy", "/web"]).reaches("Available", "True", &[]).reaches(
        "Progressing",
        "False",
        &[],
    );
    w.restores(&map, json!({"data": {"key": "edited"}}));
    w.api.create_as("setup", &key);
    w.release().ready();
}

#[test]
fn a_stuck_upgrade_holds_later_stages_at_the_old_version_even_after_a_restart() {
    let mut w = World::new();
    let (web, later, dropped) = (w.deployment("web"), w.marker("later"), w.marker("dropped"));
    w.release().begin("1", &[&[&web], &[&later, &dropped]]).ready();
    let broken = web.with_container(json!({"image": "broken"}));
    w.release()
        .begin("2", &[&[&broken], &[&w.config_map("later", json!({"key": "new"}))]])
        .waits_for(&["/web: 1 old pod left"]);
    std::fs::remove_dir_all(w.scratch.path.join(&w.ns).join("1")).unwrap();
    w.start(&[]);
    w.settle();
    w.restores(&later, json!({"data": {"key": "edited"}}));
    w.restores(&web, container_patch(json!({"image": "app:1"})));
    w.recreates(&dropped);
    assert_eq!(w.api.get(&later)["data"]["key"], "value");
    assert_eq!(w.release().history(), ["2 Partial", "1 Completed"]);
}

#[test]
fn a_namespace_a_large_definition_and_its_resource_install_in_one_go() {
    let w = World::new();
    let schema = json!({"schema": {"openAPIV3Schema": {"description": "words ".repeat(80_000)}}});
    let crd = w.widget_crd().with(json!({"spec": {"versions": [crd_version("v1", true).with(schema)]}}));
    let name = format!("{}-new", w.ns);
    let widget = w.widget("w", json!({})).with(json!({"metadata": {"namespace": name}}));
    w.release().write("1", "a.json", widget.to_string()).write("1", "b.json", crd.to_string());
    w.release().write("1", "c.json", namespace(&name).to_string()).request("1").ready();
    assert!(w.api.exists(&widget));
    assert!(w.api.get(&crd)["metadata"]["annotations"].is_null());
    assert_eq!(w.operator().metric("mainstay_reconciles_total", "error"), 0.0);
}

#[test]
fn an_object_waits_for_a_kind_that_something_else_defines() {
    let w = World::new();
    let (widget, beside) = (w.widget("w", json!({})), w.marker("beside"));
    w.release()
        .begin("1", &[&[&widget, &beside]])
        .waits_for(&[&format!("does not serve Widget in {}/v1", w.group())]);
    eventually("the rest of the stage is applied", || w.api.exists(&beside));
    w.api.install_crd(&w.widget_crd());
    assert_eq!(w.release().ready().status()["stages"][0]["name"].text(), "1");
}

#[test]
fn a_fight_does_not_open_the_gate_of_an_unhealthy_object() {
    let w = World::new();
    let web = w.locked(w.deployment("web"), "key").with(json!({"metadata": {"labels": {"team": "a"}}}));
    let later = w.marker("later");
    w.release().begin("1", &[&[&web], &[&later]]).waits_for(&["0 of 1 pods available"]);
    eventually("the fight is named", || {
        w.api.patch_as("rival", &web, &json!({"metadata": {"labels": {"team": "b"}}}));
        w.release().status()["blockers"][0]["reason"] == "Contested"
    });
    w.settle();
    assert!(!w.api.exists(&later));
}

#[test]
fn ready_is_false_while_a_kind_cannot_be_watched() {
    let w = World::disposable();
    let versions = |served: bool| json!({"spec": {"versions": [crd_version("v1", true).with(json!({"served": served})), crd_version("v2", false)]}});
    w.api.install_crd(&w.widget_crd().with(versions(true)));
    w.rollout("1", &[&w.widget("w", json!({}))]);
    w.edit(&w.widget_crd(), versions(false));
    w.release().reaches("Ready", "False", &["Widget", "cannot be watched"]);
    w.edit(&w.widget_crd(), versions(true));
    w.release().ready();
}
