//! A database fails over whatever becomes of the plugin or of a sidecar.

use mainstay::util::json::Json;
use serde_json::{Value, json};

use super::{
    PLUGIN,
    database::{Database, WELL_BEHAVED, entry, is_ready, script},
    failing_sidecar::crash_sidecar_of,
    record,
    setup::{self, CNPG_HOME},
    shop, stays, until,
};
use crate::{
    cluster::{API, LostNode, pods, run},
    support::objects::With,
};

fn plugin_pods() -> Vec<Value> {
    let is_plugin = |pod: &Value| pod["metadata"]["labels"]["app.kubernetes.io/component"] == "plugin";
    pods(CNPG_HOME).into_iter().filter(is_plugin).collect()
}

fn scale_plugin(replicas: usize) {
    API.patch_as("test", &setup::deployment("mainstay-plugin"), &json!({"spec": {"replicas": replicas}}));
    until(&format!("the plugin has {replicas} pods"), || {
        let pods = plugin_pods();
        pods.len() == replicas && pods.iter().all(is_ready)
    });
}

#[test]
fn neither_the_plugin_nor_a_sidecar_stands_in_its_way() {
    setup::install();
    let orders = Database::create("orders", &["node2", "node3"], entry(script(WELL_BEHAVED)));
    orders.await_running("sidecar");
    let has_failed_over = |from: &str| orders.status("currentPrimary") != from && orders.takes_writes();

    scale_plugin(0);
    until("CloudNativePG notices", || orders.status("phase").contains("plugin"));
    let reason = orders.status("phaseReason");
    record("plugin-away", &json!({"phase": orders.status("phase"), "phaseReason": reason.split(':').next()}));
    assert!(orders.takes_writes());
    // Whatever the method, CloudNativePG first connects to each of the Cluster's plugins.
    let spec =
        json!({"cluster": {"name": "orders"}, "method": "plugin", "pluginConfiguration": {"name": PLUGIN}});
    let backup = shop().object("postgresql.cnpg.io/v1", "Backup", "nightly").with(json!({"spec": spec}));
    API.create_as("owner", &backup);
    let is_backup_begun = || API.get(&backup)["status"]["phase"].is_string();
    let spec = API.get(&orders.object())["spec"].take();
    stays("there is no backup", || !is_backup_begun());
    let survivor = orders.replica()["metadata"]["uid"].take();
    API.delete(&orders.primary());
    until("it fails over without the plugin", || has_failed_over("orders-1"));
    until("the entry is as it was", || API.get(&orders.object())["spec"] == spec);
    // With node 1 closed, the plugin's pods land beside the two instances.
    run("kubectl", "taint node node1 closed:NoSchedule");
    scale_plugin(2);
    run("kubectl", "taint node node1 closed-");
    orders.await_running("sidecar");
    assert_eq!(orders.primary()["metadata"]["uid"], survivor);
    until("the Backup is taken up", is_backup_begun);

    let mut nodes: Vec<String> =
        plugin_pods().iter().map(|pod| pod["spec"]["nodeName"].text().into()).collect();
    nodes.sort();
    assert_eq!(nodes, ["node2", "node3"]);
    let lost = LostNode::cut_off("node3");
    until("it fails over from a lost node that had a plugin pod too", || has_failed_over("orders-2"));
    drop(lost);
    orders.await_running("sidecar");

    let rows = || orders.query("SELECT count(*) FROM rows");
    let (before, primary) = (rows().unwrap(), orders.primary());
    crash_sidecar_of(&primary);
    until("it switches over from a crashing sidecar", || {
        orders.status("currentPrimary") == "orders-2" && rows().is_some()
    });
    assert_eq!(rows(), Some(before));
    stays("the new primary serves", || orders.status("targetPrimary") == "orders-2" && orders.takes_writes());
    assert_eq!(orders.replica()["metadata"]["uid"], primary["metadata"]["uid"]);
}
