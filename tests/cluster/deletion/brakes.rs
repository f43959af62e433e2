//! The checks `Prune` and `CRDSchema`, their waivers, and what else stops a release before its first write.

use std::sync::atomic::{AtomicBool, Ordering};

use serde_json::{Value, json};

use crate::{
    cluster::{servers::Https, world::World},
    objects::{With, crd_version, name},
    support::{api::collection, eventually},
};

fn idle(w: &World, name: &str) -> Value {
    w.deployment(name).with(json!({"spec": {"replicas": 0}}))
}

#[test]
fn a_release_that_prunes_a_workload_needs_a_waiver_for_its_own_version() {
    let w = World::new();
    let ([a, b, c], release) = (["a", "b", "c"].map(|name| idle(&w, name)), w.release());
    w.rollout("1", &[&a, &b, &c]);
    release.publish("2", &[&[&a, &b]]).publish("3", &[&[&a]]);
    let said = format!("would prune 1 workload and add 0 ({})", name(&c));
    w.writes_nothing_before_repairing(&a, || {
        w.says("plan --to 2", 1, &[&said]);
        w.says("plan --to 2 --waive Prune", 0, &["only a waiver lets it past the check Prune"]);
        w.says("upgrade --to 2 --force", 1, &[&said, "waive Prune"]);
        w.says("upgrade --to 2 --waive Purne", 2, &["the nearest is Prune"]);
    });
    w.says("upgrade --to v2.0 --waive Prune --waive CRDSchema", 0, &["Cluster version is v2.0"]);
    release.prunes(&c).announces(&["Waived", "v2.0", "Prune"]);
    assert_eq!(release.status()["history"][0]["waived"], json!(["Prune"]));
    w.says("upgrade --to 3", 1, &["would prune 1 workload"]);
    release.removing("3").ready().prunes(&b);

    w.says("upgrade --to 1 --force", 0, &[]);
    release.announces(&["Forced", "1 was accepted with force"]);
    w.says("status", 0, &["forced", "waived Prune"]);
    let history = release.status()["history"].take();
    assert_eq!(
        json!([history[0]["forced"], history[1]["forced"], history[1]["waived"]]),
        json!([true, null, null])
    );
}

#[test]
fn the_way_back_is_exempt_unless_its_folder_has_lost_files() {
    let w = World::new();
    let ([a, b], base, release) = (["a", "b"].map(|name| idle(&w, name)), w.marker("base"), w.release());
    w.rollout("1", &[&base, &a]);
    w.rollout("2", &[&base, &a, &b]);
    release.publish("1", &[&[&base]]);
    w.says("upgrade --to 1 --force", 1, &["would prune 2 workloads"]);
    release.publish("1", &[&[&base, &a]]).ready().prunes(&b);
}

#[test]
fn only_what_would_really_be_pruned_counts() {
    let w = World::new();
    let (maps, claims): (Vec<Value>, Vec<Value>) =
        (0..12).map(|n| (w.marker(&format!("m{n}")), w.claim(&format!("c{n}")))).unzip();
    w.rollout("1", &maps.iter().chain(&claims).collect::<Vec<_>>());
    w.release().begin("2", &[&[&maps[0]]]).refused(&["would prune 11 of 24 objects"]);
    w.rollout("3", &[&maps[0], &maps[1]]);
}

#[test]
fn a_folder_is_not_accepted_while_it_is_being_written() {
    let w = World::with_flags(&["--release-quiet-period=2s"]);
    let (maps, release) = ([0, 1, 2].map(|n| w.marker(&format!("m{n}"))), w.release());
    w.rollout("1", &maps.each_ref());
    let (uid, is_copying) = (w.api.uid(&maps[2]), AtomicBool::new(true));
    std::thread::scope(|scope| {
        release.write("2", "a.yaml", maps[0].to_string());
        scope.spawn(|| {
            for count in (1..1200).take_while(|_| is_copying.load(Ordering::Relaxed)) {
                release.write("2", ".b.yaml.Xa3f", "#".repeat(count));
                std::thread::sleep(std::time::Duration::from_millis(100));
            }
        });
        release.request("2").refused(&[".b.yaml.Xa3f: is still being written"]);
        release.write("2", "b.yaml", format!("{}\n---\n{}", maps[1], maps[2]));
        is_copying.store(false, Ordering::Relaxed);
    });
    release.ready();
    assert_eq!(w.api.uid(&maps[2]), uid);
}

/// Widgets whose spec has these fields.
fn widgets(w: &World, fields: &[&str]) -> Value {
    let fields: Value = fields.iter().map(|field| (*field, json!({"type": "string"}))).collect();
    let mut version = crd_version("v1", true);
    version["schema"]["openAPIV3Schema"] =
        json!({"type": "object", "properties": {"spec": {"type": "object", "properties": fields}}});
    w.widget_crd().with(json!({"spec": {"versions": [version]}}))
}

/// The server prunes by the old schema for a moment after a CRD changes.
fn store(w: &World, widget: &Value) {
    eventually("the fields are stored", || {
        w.api
            .call(
                "POST",
                &format!("{}?fieldValidation=Strict&fieldManager=team", collection(widget)),
                "json",
                widget,
            )
            .0
            == 201
    });
}

#[test]
fn a_definition_may_not_drop_a_field_that_someones_object_holds() {
    let w = World::new();
    let (release, theirs) = (w.release(), w.widget("theirs", json!({"cidr": "192.0.2.0/24"})));
    let own = |spec: Value| w.widget("own", spec);
    w.rollout("1", &[&widgets(&w, &["cidr", "unused", "old", "note"]), &own(json!({"old": "x"}))]);
    store(&w, &theirs);
    release
        .begin("2", &[&[&widgets(&w, &["cidr", "note"]), &own(json!({"old": "x"}))]])
        .refused(&["/own: the CRD at 1-stage.yaml:1 does not have spec.old"]);
    w.rollout("3", &[&widgets(&w, &["cidr", "note"]), &own(json!({"note": "x"}))]);

    release.publish("4", &[&[&w.marker("early")], &[&widgets(&w, &["note"]), &own(json!({"note": "x"}))]]);
    let said = format!("spec.cidr ({})", name(&theirs));
    w.writes_nothing_before_repairing(&own(json!({})), || {
        drop(w.says("upgrade --to 4 --force", 1, &[&said, "waive CRDSchema"]))
    });
    w.says("upgrade --waive CRDSchema", 0, &["Cluster version is 4"]);
    release.announces(&["FieldsDropped", &said]).announces(&["Waived", "CRDSchema"]);
    assert_eq!(release.status()["history"][0]["waived"], json!(["CRDSchema"]));
}

#[test]
fn a_field_that_comes_into_use_after_acceptance_stops_the_rollout() {
    let w = World::new();
    let (release, theirs) = (w.release(), w.widget("theirs", json!({"cidr": "x"})));
    w.rollout("1", &[&widgets(&w, &["cidr"])]);
    release.begin("2", &[&[&w.gate()], &[&widgets(&w, &["note"])]]).waits_for(&["/gate: 0 of 1"]);
    store(&w, &theirs);
    w.api.create_as("setup", &w.marker("key"));
    release.reaches("Failing", "True", &["spec.cidr", "/theirs"]);
    assert_eq!(w.api.get(&theirs)["spec"], theirs["spec"]);
    release.set(json!({"waivers": [{"version": "2", "checks": ["CRDSchema"]}]})).ready();
    assert_eq!(release.status()["history"][0]["waived"], json!(["CRDSchema"]));
}

#[test]
fn on_the_way_back_such_a_definition_stays_as_it_is() {
    let mut w = World::new();
    let (old, theirs, map) =
        (widgets(&w, &["note"]), w.widget("theirs", json!({"cidr": "x"})), w.marker("map"));
    w.rollout("1", &[&old, &map]);
    w.release()
        .begin(
            "2",
            &[&[&widgets(&w, &["cidr", "note"]), &map.with(json!({"data": {"key": "2"}})), &w.gate()]],
        )
        .waits_for(&["/gate"]);
    store(&w, &theirs);
    w.says("plan --to 1", 0, &["kept     CustomResourceDefinition", "spec.cidr"]);
    w.release().set(json!({"autoRollback": true, "progressDeadlineSeconds": 1}));
    eventually("it is back", || w.release().history() == ["1 Completed", "2 Partial", "1 Completed"]);
    w.start(&[]);
    w.release().request("1").ready().retains(&old, &format!("would drop spec.cidr ({})", name(&theirs)));
    w.settle();
    assert_eq!(
        json!([w.api.get(&theirs)["spec"], w.api.get(&map)["data"]]),
        json!([theirs["spec"], map["data"]])
    );
}

#[test]
fn on_the_way_back_a_definition_keeps_a_version_that_objects_are_stored_in() {
    let w = World::new();
    let both = w
        .widget_crd()
        .with(json!({"spec": {"versions": [crd_version("v1", false), crd_version("v2", true)]}}));
    w.rollout("1", &[&w.widget_crd()]);
    w.rollout("2", &[&both]);
    w.says("rollback", 0, &["Kept CustomResourceDefinition", "lacks a version that objects are stored in"]);
}

#[test]
fn a_dry_run_that_gets_a_5xx_refuses_the_release_until_it_passes() {
    let w = World::new();
    let (early, map) = (w.account("early"), w.marker("map"));
    w.rollout("1", &[&map]);
    w.rollout("2", &[&map.annotated("changed", "yes")]);
    let (server, hook) = Https::webhook(&w.ns, "configmaps", |_| Ok(json!([])));
    drop(server);
    w.api.create_as("someone", &hook);
    eventually("the webhook fails", || {
        w.api.call("POST", &format!("{}?dryRun=All", collection(&map)), "json", &map).0 == 500
    });
    w.release().begin("3", &[&[&early], &[&map]]).refused(&[
        "ClusterUnavailable",
        "failed calling webhook",
        "/map could not be checked",
    ]);
    assert!(!w.api.exists(&early));
    w.says("plan --to 3", 2, &["failed calling webhook"]);
    w.says("plan --to 1", 0, &["cannot be checked yet"]);
    w.api.delete(&hook);
    w.release().ready();
}

#[test]
fn the_fields_of_a_dropped_resource_count_only_if_a_guard_keeps_it() {
    let w = World::new();
    let [database, idle] = ["database", "idle"].map(|name| w.widget(name, json!({name: "x"})));
    w.rollout("1", &[&widgets(&w, &["database", "idle", "note"]), &database, &idle]);
    w.api.create_as("operator", &w.claim("data").owned_by(&w.api.get(&database)));
    w.release()
        .begin("2", &[&[&widgets(&w, &["note"])]])
        .refused(&[&format!("spec.database ({});", name(&database))]);
    w.release()
        .begin("3", &[&[&widgets(&w, &["database"])]])
        .ready()
        .prunes(&idle)
        .retains(&database, "would take");
}
