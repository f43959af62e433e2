//! PostgresSidecars, from their first use to their deletion.

use mainstay::util::json::Json;
use serde_json::{Value, json};

use super::{
    NAMESPACE,
    database::{BUSYBOX, Database, WELL_BEHAVED, definition, entry},
    record, setup, stays, until,
};
use crate::{
    cluster::{API, HOME, pods, run},
    support::{
        api::{condition, path},
        objects::{Objects, With},
    },
};

/// Asks PostgreSQL through its socket, and leaves the answer in a volume that it shares.
fn reporter() -> Value {
    let ask = "trap exit TERM; while :; do psql -h /controller/run -Atc 'SELECT 6 * 7' >/out/new && mv /out/new /out/answer; sleep 2; done";
    let mounts = [("scratch-data", "/controller"), ("pgdata", "/data"), ("out", "/out")]
        .map(|(name, path)| json!({"name": name, "mountPath": path}));
    let image = setup::postgres_reference();
    let container =
        json!({"name": "reporter", "image": image, "command": ["sh", "-c", ask], "volumeMounts": mounts});
    let volumes = json!([{"name": "out", "emptyDir": {"sizeLimit": "64Mi"}}]);
    definition(
        "reporter",
        json!({"containers": [container], "volumes": volumes, "rollout": {"settleSeconds": 5}}),
    )
}

/// Has what Go does not store as it is given: empty lists, a missing divisor, and quantities.
fn agent(changes: Value) -> Value {
    let limit = json!({"containerName": "agent", "resource": "limits.memory"});
    let container = json!({
        "name": "agent",
        "image": BUSYBOX,
        "command": ["sh", "-c", WELL_BEHAVED],
        "args": ["first"],
        "envFrom": [],
        "env": [{"name": "LIMIT", "valueFrom": {"resourceFieldRef": limit}}],
        "ports": [{"name": "agent", "containerPort": 9000}],
        "resources": {"limits": {"memory": "64Mi"}},
        "securityContext": {"capabilities": {"add": [], "drop": ["ALL"]}},
        "volumeMounts": [{"name": "out", "mountPath": "/in"}, {"name": "facts", "mountPath": "/facts"}],
    });
    let volumes = json!([
        reporter()["spec"]["volumes"][0],
        {"name": "facts", "downwardAPI": {"items": [{"path": "limit", "resourceFieldRef": limit}]}},
        {"name": "settings", "configMap": {"name": "settings", "optional": true, "items": []}},
    ]);
    let spec = json!({"containers": [container.with(changes)], "volumes": volumes, "rollout": {"settleSeconds": 20}});
    definition("agent", spec)
}

fn readiness() -> Value {
    let live = API.get(&agent(json!({})));
    let ready = condition(&live, "Ready");
    if ready["observedGeneration"] == live["metadata"]["generation"] { ready.clone() } else { Value::Null }
}

fn switching_over() -> Value {
    json!({"primaryUpdateMethod": "switchover"})
}

#[test]
fn reach_a_fleet_one_cluster_at_a_time() {
    setup::install();
    let parameters = json!({"sidecars": "agent, reporter"});
    let orders = Database::create("orders", &["node2", "node3"], switching_over());
    let alone = Database::create("alone", &["node1"], entry(parameters.clone()));
    orders.await_running("postgres");
    until("a new Cluster says what it waits for", || alone.status("phaseReason").contains("PostgresSidecar"));
    assert!(alone.pods().is_empty());
    let (built, healthy) = (orders.stored_spec(2), orders.status("phase"));

    let definitions = [agent(json!({})), reporter()];
    definitions.iter().for_each(|definition| drop(API.apply_as("admin", definition)));
    alone.await_running("first");
    orders.edit(entry(parameters.clone()));
    orders.await_running("first");
    let in_agent =
        |command: &str| run("kubectl", &format!("exec -n {NAMESPACE} orders-2 -c agent -- {command}"));
    assert_eq!(in_agent("cat /in/answer /facts/limit"), "42\n67108864");
    let uids = || [orders.uids(), alone.uids()];
    let settled = uids();
    stays("no pod is replaced", || uids() == settled);
    let stored = orders.stored_spec(2);
    record(
        "definitions",
        &json!({"phase": healthy, "built": built, "definitions": definitions, "parameters": parameters, "stored": stored}),
    );

    // CloudNativePG does not compare args.
    API.apply_as("admin", &agent(json!({"args": ["second"]})));
    until("the Cluster with a replica has the change", || {
        let is_untouched = alone.uids() == settled[1];
        let is_done = orders.pods().iter().all(|pod| pod["spec"].to_string().contains("second"));
        assert!(is_untouched || is_done);
        is_done && orders.runs("second")
    });
    alone.await_running("second");
    until("it has rolled out", || readiness()["status"] == "True");
    println!("{}", run("kubectl", "get postgressidecars"));

    let settled = uids();
    let mut replaced = API.get(&orders.object());
    replaced["metadata"] =
        orders.object()["metadata"].with(json!({"resourceVersion": replaced["metadata"]["resourceVersion"]}));
    assert_eq!(API.call("PUT", &path(&replaced), "json", &replaced).0, 200);
    definitions.iter().for_each(|definition| API.delete(definition));
    stays("neither a replaced Cluster nor a deleted definition restarts a pod", || uids() == settled);

    let operator = Objects { ns: HOME.into() }.object("apps/v1", "Deployment", "mainstay");
    API.patch_as("test", &operator, &json!({"spec": {"replicas": 0}}));
    until("mainstay's operator is gone", || pods(HOME).is_empty());
    let primary = orders.primary();
    API.delete(&primary);
    until("it fails over without it", || {
        orders.status("currentPrimary") != primary["metadata"]["name"].text() && orders.takes_writes()
    });
    orders.await_running("second");
}

#[test]
fn a_bad_edit_reaches_one_replica_and_is_withdrawn() {
    setup::install();
    API.apply_as("admin", &agent(json!({})));
    let spec = entry(json!({"sidecars": "agent"}));
    let orders = Database::create("orders", &["node2", "node3"], spec.with(switching_over()));
    let alone = Database::create("alone", &["node1"], spec);
    [&orders, &alone].into_iter().for_each(|database| database.await_running("first"));
    let spared = || (orders.primary()["metadata"]["uid"].take(), alone.uids());
    let before = spared();

    let secret = json!([{"name": "KEY", "valueFrom": {"secretKeyRef": {"name": "absent", "key": "key"}}}]);
    let probe = json!({"readinessProbe": {"exec": {"command": ["false"]}}});
    let impatient = json!({"spec": {"essential": true, "rollout": {"progressDeadlineSeconds": 30}}});
    for (edit, words) in [
        (agent(json!({"securityContext": {"runAsUser": 0}})), "violates PodSecurity"),
        (agent(json!({"image": "absent:1"})), "ImagePullBackOff"),
        (agent(json!({"env": secret})), "secret \"absent\" not found"),
        (agent(json!({"command": ["false"]})), "exit code 1"),
        // Long enough to be ready, after which CloudNativePG alone would go on to the primary.
        (agent(json!({"command": ["sleep", "15"], "args": null})), "container agent"),
        (agent(probe).with(impatient), "did not become ready"),
    ] {
        API.apply_as("admin", &edit);
        until(&format!("the edit is withdrawn with {words:?}"), || {
            assert!(spared() == before && orders.takes_writes());
            readiness()["reason"] == "TrialFailed"
        });
        println!("{}", readiness()["message"].text());
        assert!(readiness()["message"].text().contains(words));
        orders.await_running("first");
    }
    println!(
        "{}",
        run("kubectl", &format!("get events -n {NAMESPACE} --field-selector=involvedObject.kind=Cluster"))
    );
    API.apply_as("admin", &agent(json!({})));
    until("the old spec counts as rolled out", || readiness()["status"] == "True");
    assert_eq!(spared(), before);
}
