//! What an unreachable plugin does to a database.

use mainstay::util::json::Json;
use serde_json::{Value, json};

use super::{
    PLUGIN,
    database::{Database, WELL_BEHAVED, entry, is_ready, script},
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
fn failover_needs_one_plugin_pod() {
    setup::install();
    let orders = Database::create("orders", &["node2", "node3"], entry(script(WELL_BEHAVED)));
    orders.await_running("sidecar");
    let has_failed_over = |from: &str| orders.status("currentPrimary") != from && orders.takes_writes();

    scale_plugin(0);
    until("CloudNativePG notices", || orders.status("phase").contains("plugin"));
    record("plugin-away", &json!({"phase": orders.status("phase")}));
    assert!(orders.takes_writes());
    // Whatever the method, CloudNativePG first connects to each of the Cluster's plugins.
    let spec =
        json!({"cluster": {"name": "orders"}, "method": "plugin", "pluginConfiguration": {"name": PLUGIN}});
    let backup = shop().object("postgresql.cnpg.io/v1", "Backup", "nightly").with(json!({"spec": spec}));
    API.create_as("owner", &backup);
    let is_backup_begun = || API.get(&backup)["status"]["phase"].is_string();
    API.delete(&orders.primary());
    until("the primary is gone", || orders.pods().len() == 1);
    stays("there is no failover, no new pod and no backup", || {
        orders.status("targetPrimary") == "orders-1"
            && orders.pods().len() == 1
            && !orders.takes_writes()
            && !is_backup_begun()
    });
    // With node 1 closed, the plugin's pods land beside the two instances.
    run("kubectl", "taint node node1 closed:NoSchedule");
    scale_plugin(2);
    run("kubectl", "taint node node1 closed-");
    until("it fails over, now that the plugin is back", || has_failed_over("orders-1"));
    orders.await_running("sidecar");
    until("the Backup is taken up", is_backup_begun);

    let mut nodes: Vec<String> =
        plugin_pods().iter().map(|pod| pod["spec"]["nodeName"].text().into()).collect();
    nodes.sort();
    assert_eq!(nodes, ["node2", "node3"]);
    let lost = LostNode::cut_off("node3");
    until("it fails over from a lost node that had a plugin pod too", || has_failed_over("orders-2"));
    drop(lost);
    orders.await_running("sidecar");

    scale_plugin(0);
    until("CloudNativePG notices", || orders.status("phase").contains("plugin"));
    API.delete(&orders.primary());
    until("the primary is gone", || orders.pods().len() == 1);
    orders.edit(json!({"plugins": [{"name": PLUGIN, "enabled": false}]}));
    until("it fails over, now that the entry is disabled", || has_failed_over("orders-1"));
}
