//! Guards, the CRD check, gates and placement among 5,000 nodes, 150,000 pods, 20,000 claims and 50,000 custom resources.

mod population;

use std::time::Instant;

use base64::{Engine, prelude::BASE64_STANDARD};
use mainstay::util::json::Json;
use population::{APP_PODS, GROUP, NODES, app_pod, pod_status, team, widget};
use serde_json::{Value, json};

use crate::{
    admission::{self, ZONES},
    generated::Release,
    rig::Rig,
    support::{
        api::condition,
        objects::{Objects, With, cluster_object, crd},
        operator::{Operator, mainstay},
        webhook::{Caller, POD_HOOK, ca_bundle, review},
    },
    table::Table,
};

/// In each subnet.
const HOSTS: usize = 65_534;
const FIRST: usize = 1;
/// Changes 1,000 objects and the DaemonSet, and drops objects that the guards must look into.
const ORDINARY: usize = 2;
/// Also drops a field from the CRD.
const NARROWING: usize = 3;
/// Drops two PriorityClasses instead, which any pod of the cluster may use.
const CLASSLESS: usize = 4;

fn agent() -> Value {
    Objects { ns: "default".into() }.workload("DaemonSet", "agent")
}

fn database() -> Value {
    widget(0, "database").with(json!({"metadata": {"annotations": {"mainstay.dev/wait-for": "none"}}}))
}

fn write(rig: &Rig, patch: usize) -> String {
    let mut fields = json!({"size": {"type": "integer"}, "notes": {"type": "string"}});
    if patch != NARROWING {
        fields["legacy"] = json!({"type": "boolean"});
    }
    let mut definition = crd(GROUP, "Widget", "widgets", "Namespaced");
    let status = json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true});
    definition["spec"]["versions"][0]["schema"]["openAPIV3Schema"] = json!({"type": "object", "properties": {"spec": {"type": "object", "properties": fields}, "status": status}});
    let image = if patch == FIRST { "app:1" } else { "app:2" };
    let mut objects = vec![definition, agent().with_container(json!({"image": image}))];
    for name in ["used", "unused"] {
        let class = cluster_object("scheduling.k8s.io/v1", "PriorityClass", name).with(json!({"value": 1}));
        objects.extend((patch != CLASSLESS).then_some(class));
        objects.extend((patch == FIRST).then(|| team(APP_PODS - 1).marker(name)));
    }
    if patch == FIRST {
        objects.extend([database(), cluster_object("rbac.authorization.k8s.io/v1", "ClusterRole", "unused")]);
    }
    let release = Release::new(50, patch, if patch == FIRST { 0 } else { 1000 });
    let text: String = objects.iter().map(Value::to_string).collect();
    std::fs::write(release.write(rig).join("release-manifests/0000_20_own.json"), text).unwrap();
    release.version
}

fn report_agents(rig: &Rig, generation: usize, wanted: usize, available: usize) {
    let status = json!({
        "observedGeneration": generation, "desiredNumberScheduled": wanted, "currentNumberScheduled": wanted,
        "updatedNumberScheduled": wanted, "numberAvailable": available, "numberReady": available,
    });
    rig.await_that(|| rig.plane.api.get(&agent())["metadata"]["generation"] == generation);
    rig.plane.api.set_status(&agent(), status);
}

fn cluster_version(rig: &Rig) -> Value {
    rig.plane.api.get(&cluster_object("mainstay.dev/v1alpha1", "ClusterVersion", "bench"))
}

/// Each pair is a list of the plan's JSON, and a text that it must have.
fn plan(table: &mut Table, rig: &Rig, measure: &str, patch: usize, expected: &[(&str, &str)]) {
    let (version, releases) = (write(rig, patch), rig.plane.scratch.path.join("releases"));
    let flags =
        format!("plan --to={version} -o=json --release-quiet-period=0s --release-dir={}", releases.display());
    let (time, requests) = rig.time(|| {
        let output = mainstay(&rig.kubeconfig, &flags.split(' ').collect::<Vec<_>>());
        let plan: Value = serde_json::from_slice(&output.stdout).unwrap_or_else(|_| panic!("{output:?}"));
        for (list, text) in expected {
            assert!(plan[list].to_string().contains(text), "{list} lacks {text}: {}", plan[list]);
        }
    });
    table.judge(measure, time.as_secs_f64(), " s", 10.0, format!("{requests} requests"));
}

fn upgrade(table: &mut Table, rig: &Rig) {
    let (api, version, start) = (&rig.plane.api, write(rig, ORDINARY), Instant::now());
    rig.request(&version);
    report_agents(rig, 2, NODES, NODES - 2);
    rig.await_that(|| {
        let blockers = cluster_version(rig)["status"]["blockers"].to_string();
        blockers.contains("agent-1") && blockers.contains("ImagePullBackOff")
    });
    api.set_status(&Objects { ns: "default".into() }.pod("agent-1"), pod_status(true));
    // The pod on the dead node never comes back.
    report_agents(rig, 2, NODES, NODES - 1);
    rig.roll_out(&version);
    let detail = "with a gate over 5,000 pods, and pruning".into();
    table.note("At scale: that ordinary upgrade", start.elapsed().as_secs_f64(), " s", detail);
    let dropped = [database(), team(APP_PODS - 1).marker("used"), team(APP_PODS - 1).marker("unused")];
    assert_eq!(dropped.each_ref().map(|object| api.exists(object)), [true, true, false]);
}

/// A new pod may go to every zone, until the last free address of one is reserved.
fn check_placement(rig: &Rig, operator: &Operator) {
    let mut caller = Caller::connect(operator.webhook_port, &ca_bundle(&rig.plane.api)).unwrap();
    let free_in_c = HOSTS - 1 - APP_PODS / 3;
    for (reserved, zones) in [(1, r#"["a","b","c"]"#), (1 + free_in_c, r#"["a","b"]"#)] {
        rig.plane.api.patch_as("bench", &admission::subnets()[2], &json!({"spec": {"reserved": reserved}}));
        let free = (ZONES.len() * HOSTS - 2 - reserved - APP_PODS) as f64;
        rig.await_that(|| operator.metric("mainstay_subnet_free_addresses", "") == free);
        let (_, answer) = caller.post(POD_HOOK, &review(&app_pod(APP_PODS)));
        let patch =
            String::from_utf8(BASE64_STANDARD.decode(answer["response"]["patch"].text()).unwrap()).unwrap();
        assert!(patch.contains(&format!(r#""values":{zones}"#)), "{zones} are not chosen: {patch}");
    }
}

pub fn scale(table: &mut Table) {
    let rig = Rig::new();
    let (api, mut first) = (&rig.plane.api, rig.operator(&[]));
    rig.apply(&population::namespaces());
    rig.request(&write(&rig, FIRST));
    report_agents(&rig, 1, 0, 0);
    rig.await_that(|| condition(&cluster_version(&rig), "Ready")["status"] == "True");
    rig.apply(&admission::subnets());
    first.process.terminate();
    population::populate(&rig, &api.get(&agent()), &api.get(&database()));

    let guarded = [
        ("pruned", "ConfigMap team-99/unused"),
        ("pruned", "ClusterRole unused"),
        ("kept", "Pod team-99/app-999-7d9c5b8f64-144999"),
        ("kept", "PersistentVolumeClaim team-0/data-0"),
        ("warnings", "node-0"),
    ];
    plan(table, &rig, "At scale: `plan` of an ordinary upgrade", ORDINARY, &guarded);
    let lost = [("problems", "spec.legacy (Widget team-99/widget-49999)")];
    plan(table, &rig, "At scale: `plan` that narrows the CRD", NARROWING, &lost);
    plan(
        table,
        &rig,
        "At scale: `plan` that drops PriorityClasses",
        CLASSLESS,
        &[("pruned", "PriorityClass unused")],
    );

    for (kind, collection) in [("pod", "/api/v1/pods"), ("custom resource", "/apis/example.com/v1/widgets")] {
        let (time, requests) = rig.time(|| rig.fetch_all(collection));
        let measure = format!("At scale: the floor of reading every {kind}");
        table.note(&measure, time.as_secs_f64(), " s", format!("{requests} requests, with nothing parsed"));
    }

    rig.apply(&population::spreads());
    let (operator, start) = (rig.launch(&[]), Instant::now());
    rig.await_that(|| operator.http("/readyz").0 == 200);
    let detail =
        format!("{:.1?} of CPU; {:.0} MiB", operator.process.cpu_time(), operator.process.memory("VmRSS"));
    table.note("At scale: start, with every pod under a spread", start.elapsed().as_secs_f64(), " s", detail);
    check_placement(&rig, &operator);
    upgrade(table, &rig);
    rig.roll_out(&write(&rig, CLASSLESS));
    let classes =
        ["used", "unused"].map(|name| cluster_object("scheduling.k8s.io/v1", "PriorityClass", name));
    assert_eq!(classes.each_ref().map(|class| api.exists(class)), [true, false]);
    let detail = format!("{:.0} MiB at the end", operator.process.memory("VmRSS"));
    table.judge("At scale: the operator's peak", operator.process.memory("VmHWM"), " MiB", 256.0, detail);
}
