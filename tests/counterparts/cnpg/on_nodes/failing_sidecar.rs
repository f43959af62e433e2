//! What a sidecar does to a database where no trial stands in its way.

use mainstay::util::json::Json;
use serde_json::{Value, json};

use super::{
    NAMESPACE,
    database::{BUSYBOX, Database, WELL_BEHAVED, container_status, definition, entry, is_ready, script},
    record,
    setup::{self, CNPG_HOME},
    stays, until,
};
use crate::{
    cluster::{API, run},
    support::objects::{Objects, With},
};

const NO_SWITCHOVER: &str = "Primary instance is being restarted without a switchover";

fn waits_with(pod: &Value, container: &str, reason: &str) -> bool {
    container_status(pod, container)["state"]["waiting"]["reason"] == reason
}

fn runs_postgres(pod: &Value) -> bool {
    container_status(pod, "postgres")["state"]["running"].is_object()
}

pub fn crash_sidecar_of(pod: &Value) {
    let name = pod["metadata"]["name"].text();
    run("kubectl", &format!("exec -n {NAMESPACE} {name} -c postgres -- touch /controller/crash"));
    until(&format!("{name}'s sidecar crash-loops"), || {
        container_status(&API.get(pod), "sidecar")["restartCount"].as_u64() >= Some(3)
    });
}

fn delete_and_wait(pod: &Value) {
    API.delete(pod);
    until("the pod is gone", || API.get(pod)["metadata"]["uid"] != pod["metadata"]["uid"]);
}

#[test]
fn on_a_running_cluster() {
    setup::install();
    let orders = Database::create("orders", &["node2", "node3"], entry(script(WELL_BEHAVED)));
    orders.await_running("sidecar");

    let rows = || orders.query("SELECT count(*) FROM rows");
    let (before, primary, replica) = (rows().unwrap(), orders.primary(), orders.replica());
    [&replica, &primary].into_iter().for_each(crash_sidecar_of);
    [&primary, &replica].into_iter().for_each(delete_and_wait);
    until("both instances are back", || orders.runs("sidecar") && rows().is_some());
    assert_eq!(rows(), Some(before));

    let primary = orders.primary()["metadata"]["uid"].take();
    orders.edit(entry(script(WELL_BEHAVED).with(json!({"secretName": "absent", "secretKey": "key"}))));
    until("the replica lacks its Secret", || {
        waits_with(&orders.replica(), "sidecar", "CreateContainerConfigError")
    });
    stays("the rollout stops there", || {
        orders.primary()["metadata"]["uid"] == primary
            && !runs_postgres(&orders.replica())
            && orders.takes_writes()
    });
    // CloudNativePG replaces only ready pods, so this one is mainstay's to replace.
    orders.edit(entry(script(WELL_BEHAVED)));
    orders.await_running("sidecar");
    assert_eq!(orders.primary()["metadata"]["uid"], primary);
}

#[test]
fn on_a_new_cluster() {
    setup::install();
    let define = |name: &str, is_essential: bool, changes: Value| {
        let container = json!({"name": "agent", "image": BUSYBOX, "command": ["sh", "-c", WELL_BEHAVED]});
        let spec = json!({"essential": is_essential, "containers": [container.with(changes)]});
        API.apply_as("admin", &definition(name, spec));
    };
    let failing = json!({"exec": {"command": ["false"]}, "periodSeconds": 2});
    let secret = json!({"envFrom": [{"secretRef": {"name": "absent"}}]});
    let cases = [
        ("unpulled", false, json!({"image": "absent:1"}), "ImagePullBackOff"),
        ("unpulled-native", true, json!({"image": "absent:1"}), "ImagePullBackOff"),
        ("secretless", false, secret, "CreateContainerConfigError"),
        ("exiting", false, json!({"command": ["true"]}), "CrashLoopBackOff"),
        ("probed", true, json!({"readinessProbe": failing}), ""),
    ];
    let databases = cases.clone().map(|(name, is_essential, changes, _)| {
        define(name, is_essential, changes);
        Database::create(name, &["node2"], entry(json!({"sidecars": name})))
    });
    let mut seen = json!({});
    for (database, (name, _, _, reason)) in databases.iter().zip(cases) {
        until(&format!("{name} has got as far as it can"), || {
            let pod = database.pods().pop().unwrap_or_default();
            let sidecar = container_status(&pod, "agent");
            let restarts = sidecar["restartCount"].as_u64().unwrap_or(0).min(3);
            let status = json!({
                "name": "agent",
                "ready": sidecar["ready"],
                "restartCount": restarts,
                "state": {"waiting": {"reason": sidecar["state"]["waiting"]["reason"]}},
            });
            seen[name] =
                json!({"phase": pod["status"]["phase"], "isReady": is_ready(&pod), "sidecar": status});
            sidecar["state"]["waiting"]["reason"].text() == reason
                && runs_postgres(&pod) == (name != "unpulled-native")
                && (restarts == 3) == (name == "exiting")
        });
    }
    record("faults", &seen);
    // One that exits at once is running, and so ready, for a moment at each restart.
    let (lasting, native) = (databases.iter().filter(|database| database.0 != "exiting"), &databases[1]);
    stays("none takes writes, and a native sidecar holds PostgreSQL back", || {
        !lasting.clone().any(Database::takes_writes) && !runs_postgres(&native.pods()[0])
    });

    for database in &databases {
        define(database.0, false, json!({"args": ["mended"]}));
    }
    databases.iter().for_each(|database| database.await_running("mended"));
}

#[test]
fn while_the_primary_restarts() {
    setup::install();
    let orders = Database::create("orders", &["node2", "node3"], json!({"stopDelay": 90}));
    orders.await_running("postgres");
    let restarts_primary_in_place = |text: &str| {
        let primary = orders.status("currentPrimary");
        until("the primary is restarted", || orders.status("phase") == NO_SWITCHOVER);
        until("it refuses writes", || !orders.takes_writes());
        orders.await_running(text);
        assert_eq!(orders.status("currentPrimary"), primary);
    };
    orders.edit(entry(script(WELL_BEHAVED)));
    restarts_primary_in_place("sidecar");

    let mut spec = entry(script(&format!(": second; {WELL_BEHAVED}")));
    orders.edit(spec.with(json!({"primaryUpdateMethod": "switchover"})));
    orders.await_running("second");
    assert_eq!(orders.status("currentPrimary"), "orders-2");

    // CloudNativePG decides by the entry alone, so mainstay's pods under another name can be the archiver.
    let service = API.get(&Objects { ns: CNPG_HOME.into() }.service("mainstay-plugin"));
    let annotations =
        service["metadata"]["annotations"].with(json!({"cnpg.io/pluginServerName": "mainstay-plugin"}));
    let archiver = Objects { ns: CNPG_HOME.into() }.object("v1", "Service", "archiver").with(json!({
        "metadata": {"labels": {"cnpg.io/pluginName": "archiver.example.com"}, "annotations": annotations},
        "spec": {"selector": service["spec"]["selector"], "ports": service["spec"]["ports"]},
    }));
    API.create_as("setup", &archiver);
    spec = entry(script("sleep 9999; : deaf").with(json!({"containerName": "added"})));
    spec.append(&["plugins"], json!({"name": "archiver.example.com", "isWALArchiver": true}));
    orders.edit(spec);
    restarts_primary_in_place("added");

    // As pid 1, this sidecar ignores SIGTERM.
    let replica = orders.replica();
    API.delete(&replica);
    stays("the deleted pod is there", || API.get(&replica)["metadata"]["uid"] == replica["metadata"]["uid"]);
    orders.await_running("added");
}
