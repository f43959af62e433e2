//! Restoring a ClusterVersion and its inventory from a backup.

use mainstay::util::json::Json;
use serde_json::{Value, json};

use crate::{
    cluster::{releases::windows::closed, world::World},
    objects::With,
    support::eventually,
};

fn inventory(w: &World) -> Vec<Value> {
    let url =
        format!("/api/v1/namespaces/mainstay-system/secrets?labelSelector=mainstay.dev/inventory={}", w.ns);
    w.api.read(&url)["items"].items().to_vec()
}

fn as_backed_up(object: &Value) -> Value {
    object.with(json!({"metadata": {"uid": null, "resourceVersion": null, "ownerReferences": null, "managedFields": null}}))
}

fn back_up(w: &World) -> Vec<Value> {
    w.settle();
    let typed = |secret| as_backed_up(secret).with(json!({"apiVersion": "v1", "kind": "Secret"}));
    inventory(w).iter().map(typed).collect()
}

/// Leaves the backup's inventory, and no ClusterVersion.
fn restore(w: &World, backup: &[Value]) {
    w.api.delete(&w.release().object);
    eventually("the inventory has gone with it", || inventory(w).is_empty());
    backup.iter().for_each(|secret| drop(w.api.create_as("velero-server", secret)));
}

fn frozen(version: &str) -> Value {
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

    restore(&w, &backup);
    w.release().set(frozen("2")).ready().announces(&["InventoryRecovered"]);
    assert_eq!(w.release().history(), ["2 Completed", "1 Completed"]);
    is_untouched();

    restore(&w, &backup);
    w.release().request("1").refused(&["moved on since the backup", "ConfigMap"]);
    is_untouched();
    w.release().set(frozen("3")).reaches("Ready", "False", &["InventoryLost", "older than they are"]);
    is_untouched();
    w.recreates(&late);
    assert_eq!(w.api.get(&late)["data"]["v"], "2");
    w.release().set(json!({"windows": null})).ready();
    assert_eq!(w.api.get(&late)["data"]["v"], "3");
    assert_eq!(w.release().status()["retained"], Value::Null);
}

#[test]
fn a_backup_that_only_drift_differs_from_is_repaired_from_while_the_spec_waits() {
    let w = World::new();
    let (edited, deleted) = (w.config_map("edited", json!({"v": "1"})), w.marker("deleted"));
    w.rollout("1", &[&edited, &deleted]);
    w.release().publish("2", &[&[&w.marker("next")]]);
    restore(&w, &back_up(&w));
    w.api.patch_as("kubectl-edit", &edited, &json!({"data": {"v": "edited", "added": "by hand"}}));
    w.api.delete(&deleted);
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
