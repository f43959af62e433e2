//! Restoring a ClusterVersion and its inventory from a backup.

use mainstay::util::json::Json;
use serde_json::{Value, json};

use crate::{
    cluster::{
        releases::{channels::Upstream, windows::closed},
        world::World,
    },
    objects::With,
    support::eventually,
};

fn inventory(w: &World) -> Vec<Value> {
    let url =
        format!("/api/v1/namespaces/mainstay-system/secrets?labelSelector=mainstay.dev/inventory={}", w.ns);
    w.api.read(&url)["items"].items().to_vec()
}

pub fn as_backed_up(object: &Value) -> Value {
    object.with(json!({"metadata": {"uid": null, "resourceVersion": null, "ownerReferences": null, "managedFields": null}}))
}

pub fn back_up(w: &World) -> Vec<Value> {
    w.settle();
    let typed = |secret| as_backed_up(secret).with(json!({"apiVersion": "v1", "kind": "Secret"}));
    inventory(w).iter().map(typed).collect()
}

/// Leaves the backup's inventory, and no ClusterVersion.
pub fn restore(w: &World, backup: &[Value]) {
    w.settle();
    w.api.delete(&w.release().object);
    eventually("the inventory has gone with it", || inventory(w).is_empty());
    backup.iter().for_each(|secret| drop(w.api.create_as("velero-server", secret)));
}

/// The same on a cluster that has no record of the last rollout, where only the objects tell what has run.
fn restore_unrecorded(w: &World, backup: &[Value]) {
    restore(w, backup);
    w.kubectl(&format!("delete secret -n kube-system mainstay-last-rollout-{} --ignore-not-found", w.ns));
}

/// Creates the ClusterVersion with that status, before the operator can see it without.
pub fn restore_status(w: &mut World, version: &str, status: &Value) {
    w.kill();
    w.release().request(version);
    let file = w.scratch.write("status.json", json!({"status": status}).to_string());
    let target = format!("clusterversion {} --subresource=status --type=merge", w.ns);
    w.kubectl(&format!("patch {target} --patch-file={}", file.display()));
    w.start(&[]);
}

pub fn frozen(version: &str) -> Value {
    json!({"desiredUpdate": {"version": version}, "windows": closed()})
}

#[test]
fn an_old_backup_takes_nothing_back_whatever_the_new_spec_names() {
    let w = World::new();
    let map = |name: &str, text: &str| w.config_map(name, json!({"v": text}));
    let (dropped, added, early, late) =
        (w.marker("dropped"), w.marker("added"), map("early", "2"), map("late", "2"));
    w.release().begin("1", &[&[&map("early", "1"), &dropped], &[&map("late", "1")]]).ready();
    let backup = back_up(&w);
    w.release().begin("2", &[&[&early, &added], &[&late]]).ready().prunes(&dropped);
    w.release().publish("3", &[&[&map("early", "3"), &added], &[&map("late", "3")]]);
    let state =
        || [&early, &late, &added].map(|object| w.api.get(object)["metadata"]["resourceVersion"].take());
    let before = state();
    let is_untouched = || {
        w.settle();
        assert_eq!((state(), w.api.exists(&dropped)), (before.clone(), false));
    };

    restore_unrecorded(&w, &backup);
    w.release().set(frozen("2")).ready().announces(&["InventoryRecovered"]);
    assert_eq!(w.release().history(), ["2 Completed", "1 Completed"]);
    is_untouched();

    restore_unrecorded(&w, &backup);
    for version in ["1", "3"] {
        w.release().request(version).refused(&["moved on since the backup of 1", "ConfigMap"]);
        is_untouched();
    }
    w.release().reaches("Progressing", "False", &["moved on from 1"]);
    w.recreates(&late);
    assert_eq!(w.api.get(&late)["data"]["v"], "2");
    w.says("upgrade --force", 0, &["Cluster version is 3"]);
    assert_eq!(w.api.get(&late)["data"]["v"], "3");
    assert_eq!(w.release().status()["retained"], Value::Null);
}

#[test]
fn nothing_that_happened_since_an_old_backup_happens_again() {
    let w = World::new();
    let (job, cache, renamed) = (w.job("once", "task"), w.claim("cache"), w.marker("old-name"));
    let key = |version: &str| w.secret("key", json!({"filled": "", "version": version}));
    w.rollout("1", &[&key("MQ=="), &renamed]);
    let backup = back_up(&w);
    w.api.patch_as("kubectl-edit", &key(""), &json!({"data": {"filled": "bWluZQ=="}}));
    w.rollout("2", &[&key("MQ=="), &w.marker("between")]);
    let (running, later) = (key("Mw=="), key("NA=="));
    w.release().write("3", "release-metadata", "previous: ['2']");
    w.rollout("3", &[&running, &job, &cache.deleting()]);
    w.release().publish("4", &[&[&later, &cache.deleting()]]);
    w.api.delete(&job);
    w.api.create_as("team", &cache);
    for (spec, command) in [(frozen("3"), "upgrade --to 3"), (frozen("4"), "upgrade --force --now")] {
        restore_unrecorded(&w, &backup);
        w.release().set(spec).reaches("Available", "True", &[]);
        w.says(command, 0, &["Cluster version is"]);
        w.settle();
        assert!(w.api.is_intact(&cache), "{command}");
        assert_eq!([&job, &renamed].map(|object| w.api.exists(object)), [false, false]);
        assert_eq!(w.api.get(&running)["data"]["filled"], "bWluZQ==");
    }
}

#[test]
fn an_object_that_a_backup_does_not_know_shows_it_to_be_old() {
    let w = World::new();
    let (old, new) = (w.marker("old-name"), w.marker("new-name"));
    w.rollout("1", &[&old, &w.marker("same")]);
    let backup = back_up(&w);
    w.rollout("2", &[&new, &w.marker("same")]);
    restore_unrecorded(&w, &backup);
    w.release().request("1").refused(&["moved on since the backup", "old-name"]);
    assert!(!w.api.exists(&old));
    w.release().set(frozen("2")).ready();
}

#[test]
fn an_edit_that_was_held_as_found_does_not_get_the_version_that_runs_refused() {
    let w = World::new();
    let map = |version: &str| w.config_map("map", json!({"edited": version, "other": version}));
    w.rollout("1", &[&map("1")]);
    let backup = back_up(&w);
    w.rollout("2", &[&map("2")]);
    w.rollout("3", &[&map("3")]);
    restore_unrecorded(&w, &backup);
    w.api.patch_as("kubectl-edit", &map(""), &json!({"data": {"edited": "by hand"}}));
    w.release().request("1").refused(&["moved on since the backup of 1"]);
    // From here on, mainstay alone owns the edited field.
    w.recreates(&map(""));
    w.release().request("2").refused(&["Refused 2", "moved on since the backup of 1"]);
    w.release().request("3").ready();
    assert_eq!(w.api.get(&map(""))["data"], map("3")["data"]);
}

#[test]
fn an_old_status_that_is_restored_without_an_inventory_takes_nothing_back() {
    let mut w = World::new();
    let map = w.config_map("map", json!({"v": "2"}));
    w.rollout("1", &[&w.config_map("map", json!({"v": "1"}))]);
    let old = w.release().status();
    w.rollout("2", &[&map]);
    w.settle();
    let current = w.release().status();
    for (status, version) in [(old, "1"), (current, "2")] {
        restore_unrecorded(&w, &[]);
        restore_status(&mut w, version, &status);
        w.await_inventory();
        if version == "1" {
            w.release().refused(&["moved on since the backup of 1"]);
        }
        w.recreates(&map);
        assert_eq!(w.api.get(&map)["data"]["v"], "2");
    }
    w.release().ready();
}

#[test]
fn objects_that_are_restored_without_their_field_managers_are_not_taken_back() {
    let w = World::new();
    let map = w.config_map("map", json!({"v": "2"}));
    w.rollout("1", &[&w.config_map("map", json!({"v": "1"}))]);
    let old = back_up(&w);
    w.rollout("2", &[&map]);
    let (current, copy) = (back_up(&w), as_backed_up(&w.api.get(&map)));
    let restore_all = |backup: &[Value]| {
        restore_unrecorded(&w, backup);
        w.api.delete(&map);
        w.api.create_as("restore", &copy);
    };
    restore_all(&old);
    w.release().request("1").refused(&["moved on since the backup of 1"]);
    assert_eq!(w.api.get(&map)["data"]["v"], "2");
    restore_all(&current);
    w.release().set(frozen("2")).ready();
}

#[test]
fn forcing_the_version_of_an_old_backup_runs_no_upgrade_hook() {
    let w = World::new();
    let hook = w.job("migrate", "task").annotated("mainstay.dev/run-on", "upgrade");
    let (web, map) = (w.deployment("web"), |text: &str| w.config_map("map", json!({"v": text})));
    w.rollout("1", &[&web, &map("1"), &hook]);
    let backup = back_up(&w);
    w.rollout("2", &[&web, &map("2")]);
    restore_unrecorded(&w, &backup);
    w.release().request("1").refused(&["moved on since the backup of 1"]);
    w.says("upgrade --force", 0, &["Cluster version is 1"]);
    assert_eq!((w.api.get(&map(""))["data"]["v"].take(), w.api.exists(&hook)), (json!("1"), false));
}

#[test]
fn auto_update_waits_for_a_person_after_an_old_backup_even_if_its_version_runs_again() {
    let w = World::new();
    let same = w.marker("same");
    w.rollout("1", &[&same]);
    let backup = back_up(&w);
    w.rollout("2", &[&same, &w.claim("left")]);
    w.release().request("1").ready();
    restore_unrecorded(&w, &backup);
    let upstream = Upstream::serve(json!({"nodes": [{"version": "1"}], "edges": []}));
    let channel = json!({"autoUpdate": {}, "upstream": upstream.url, "channel": "stable"});
    w.release().set(frozen("1").with(channel)).refused(&["moved on since the backup of 1", "rolled back"]);
    w.says("upgrade --force", 0, &["Cluster version is 1"]);
}

#[test]
fn with_auto_update_and_no_history_a_hook_is_no_sign_of_another_version() {
    let w = World::new();
    let (web, hook) =
        (w.deployment("web"), w.job("migrate", "task").annotated("mainstay.dev/run-on", "upgrade"));
    w.rollout("1", &[&web]);
    w.rollout("2", &[&web, &hook]);
    restore_unrecorded(&w, &[]);
    // The same objects under a new version make the hook due.
    w.release().publish("3", &[&[&web, &hook]]);
    let upstream = Upstream::serve(json!({"nodes": [{"version": "3"}], "edges": []}));
    w.release()
        .set(frozen("3").with(json!({"autoUpdate": {}, "upstream": upstream.url, "channel": "stable"})))
        .ready();
}

#[test]
fn with_no_record_left_a_delete_manifest_does_not_act_on_what_took_the_name() {
    let w = World::new();
    let (cache, kept) = (w.claim("cache"), w.marker("kept"));
    w.rollout("1", &[&kept]);
    w.rollout("2", &[&kept, &cache.deleting()]);
    w.api.create_as("team", &cache);
    restore_unrecorded(&w, &[]);
    w.release().request("2").ready();
    w.rollout("3", &[&kept, &cache.deleting()]);
    w.settle();
    assert!(w.api.is_intact(&cache));
}

#[test]
fn a_backup_that_only_drift_differs_from_is_repaired_from_while_the_spec_waits() {
    let w = World::new();
    let (edited, deleted) = (w.config_map("edited", json!({"v": "1"})), w.marker("deleted"));
    // The server fills in the `apiVersion` of this field, which is owned whole.
    let node = json!({"name": "NODE", "valueFrom": {"fieldRef": {"fieldPath": "spec.nodeName"}}});
    let web =
        w.deployment("web").with_pod(json!({"containers": [{"name": "app", "image": "app", "env": [node]}]}));
    w.rollout("1", &[&edited, &deleted, &web]);
    w.release().publish("2", &[&[&edited, &web, &w.marker("next")]]);
    restore(&w, &back_up(&w));
    w.api.patch_as("kubectl-edit", &edited, &json!({"data": {"v": "edited", "added": "by hand"}}));
    w.api.delete(&deleted);
    w.kubectl("set env deployment/web ADDED=1");
    w.release().set(frozen("2")).refused(&["WaitingForWindow"]).reaches("Ready", "True", &[]);
    assert_eq!((w.api.get(&edited)["data"].take(), w.api.exists(&deleted)), (json!({"v": "1"}), true));
}

#[test]
fn a_backup_from_the_middle_of_a_rollout_undoes_no_later_stage() {
    let w = World::new();
    let (web, late) = (w.deployment("web"), w.config_map("late", json!({"v": "2"})));
    w.release().begin("1", &[&[&web], &[&w.config_map("late", json!({"v": "1"}))]]).ready();
    w.release().begin("2", &[&[&w.locked(web, "key")], &[&late]]).waits_for(&["Working towards 2"]);
    let backup = back_up(&w);
    w.api.create_as("setup", &w.marker("key"));
    w.release().ready();
    let version = || w.api.get(&late)["metadata"]["resourceVersion"].take();
    let before = version();
    restore(&w, &backup);
    assert_eq!(w.release().request("2").ready().history(), ["2 Completed", "1 Completed"]);
    assert_eq!(version(), before);
}

#[test]
fn a_backup_from_the_middle_of_a_rollout_neither_brings_back_nor_takes_what_that_has_pruned() {
    for restore in [restore, restore_unrecorded] {
        let w = World::new();
        let (web, gone, reused) = (w.deployment("web"), w.marker("gone"), w.marker("reused"));
        w.rollout("1", &[&web, &gone, &reused]);
        w.release().begin("2", &[&[&w.locked(web, "key")]]).waits_for(&["Working towards 2"]);
        let backup = back_up(&w);
        w.api.create_as("setup", &w.marker("key"));
        w.release().ready().prunes(&reused);
        let theirs = w.api.create_as("team", &w.config_map("reused", json!({"key": "theirs"})));
        restore(&w, &backup);
        let requests = w.requests_during(|| _ = w.release().request("2").ready());
        assert!(w.api.exists(&theirs) && w.api.get(&theirs) == theirs);
        assert!(!requests.iter().any(|request| request.starts_with("patch") && request.contains("/gone?")));
    }
}

#[test]
fn a_restored_inventory_is_taken_over_with_its_history_and_its_finished_jobs() {
    let mut w = World::new();
    let (once, old, claim) = (w.job("once", "task"), w.marker("old"), w.claim("data"));
    let marked = w.marker("marked");
    w.rollout("1", &[&old, &claim, &marked]);
    w.api.patch_as("team", &marked, &json!({}).annotated("mainstay.dev/keep", "true"));
    w.rollout("2", &[&old, &once, &marked.deleting()]);
    restore(&w, &back_up(&w));
    w.api.delete(&once);

    let copy = as_backed_up(&w.api.get(&marked));
    w.api.delete(&marked);
    w.api.create_as("velero-server", &copy);
    w.release().request("2").ready().announces(&["InventoryTakenOver"]).retains(&claim, "holds data");
    w.release().retains(&marked, "was restored");
    assert_eq!(w.release().history(), ["2 Completed", "1 Completed"]);
    let uid = w.api.uid(&w.release().object);
    eventually("it has its new owner", || {
        inventory(&w).iter().all(|secret| secret["metadata"]["ownerReferences"][0]["uid"] == uid)
    });
    w.start(&[]);
    w.release().begin("3", &[&[&once]]).ready().prunes(&old);
    assert!(!w.api.exists(&once));
}
