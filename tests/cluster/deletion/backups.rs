//! Restoring a ClusterVersion and its inventory from a backup.

use mainstay::util::json::Json;
use serde_json::{Value, json};

use crate::{cluster::world::World, objects::With, support::eventually};

#[test]
fn a_restored_inventory_is_taken_over_with_its_history_and_its_finished_jobs() {
    let mut w = World::new();
    let (once, old, claim) = (w.job("once", "task"), w.marker("old"), w.claim("data"));
    let marked = w.marker("marked");
    w.rollout("1", &[&old, &claim, &marked]);
    w.api.patch_as("team", &marked, &json!({}).annotated("mainstay.dev/keep", "true"));
    w.rollout("2", &[&old, &once, &marked.deleting()]);
    w.settle();
    let url =
        format!("/api/v1/namespaces/mainstay-system/secrets?labelSelector=mainstay.dev/inventory={}", w.ns);
    let list = |w: &World| w.api.read(&url)["items"].items().to_vec();
    let server_set =
        json!({"uid": null, "resourceVersion": null, "ownerReferences": null, "managedFields": null});
    let backup: Vec<Value> = list(&w)
        .iter()
        .map(|secret| secret.with(json!({"apiVersion": "v1", "kind": "Secret", "metadata": server_set})))
        .collect();
    w.api.delete(&w.release().object);
    eventually("the inventory has gone with it", || list(&w).is_empty());
    w.api.delete(&once);

    let copy = w.api.get(&marked).with(json!({"metadata": server_set}));
    w.api.delete(&marked);
    w.api.create_as("velero-server", &copy);
    backup.iter().for_each(|secret| drop(w.api.create_as("velero-server", secret)));
    w.release().request("2").ready().announces(&["InventoryTakenOver"]).retains(&claim, "holds data");
    w.release().retains(&marked, "was restored");
    assert_eq!(w.release().history(), ["2 Completed", "1 Completed"]);
    let uid = w.api.uid(&w.release().object);
    eventually("it has its new owner", || {
        list(&w).iter().all(|secret| secret["metadata"]["ownerReferences"][0]["uid"] == uid)
    });
    w.start(&[]);
    w.release().begin("3", &[&[&once]]).ready().prunes(&old);
    assert!(!w.api.exists(&once));
}
