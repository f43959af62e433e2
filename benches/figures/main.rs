//! `make bench`: the release reconciler against the API server's own floor, and the pod hook.

#![allow(clippy::expect_used, clippy::panic, clippy::unwrap_used)]

mod admission;
mod generated;
#[allow(dead_code)]
#[path = "../../tests/support/mod.rs"]
mod support;

use std::{
    collections::HashSet,
    time::{Duration, Instant},
};

use futures::{StreamExt, stream};
use k8s_openapi::api::{apps::v1::Deployment, core::v1::ConfigMap};
use kube::{
    ResourceExt,
    runtime::{WatchStreamExt, watcher},
};
use mainstay::{api::cluster_version::ClusterVersion, json::Json};
use serde_json::{Value, json};
use support::{
    PATIENCE, RUNTIME,
    api::{Api, path},
    control_plane::ControlPlane,
    eventually,
    operator::Operator,
};
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;

/// The server delays each create by two seconds while its CRD is under five seconds old.
const WARM_UP: Duration = Duration::from_secs(6);
const ROUNDS: usize = 5;
const CONCURRENCY: usize = 16;
const DRIFT_SAMPLES: usize = 200;
/// Longer than a watch lives, so that reopening them is part of what is counted.
const REST: Duration = Duration::from_secs(90);

fn main() {
    match std::env::args().skip(1).find(|argument| !argument.starts_with('-')).as_deref() {
        None => {
            release();
            admission::run();
        }
        Some("release") => release(),
        Some("admission") => admission::run(),
        Some("secrets") => unrelated_secrets(),
        Some(other) => panic!("there is no benchmark named {other}"),
    }
}

fn release() {
    let stages = generated::stages();
    let objects: Vec<Value> = stages.concat();
    let (mut floors, mut installs, mut last) = (Vec::new(), Vec::new(), None);
    for round in 1..=ROUNDS {
        drop(last.take());
        floors.push(floor(&objects));
        let plane = ControlPlane::start();
        let (operator, time) = install(&plane, &stages);
        installs.push(time);
        eprintln!("round {round}: floor {:.2?}, install {time:.2?}", floors[round - 1]);
        last = Some((operator, plane));
    }
    let (operator, plane) = last.unwrap();
    let install_requests = plane.requests_since(0).len();
    let repairs = drift(&plane.api, &objects);
    std::thread::sleep(Duration::from_secs(3));
    let mark = plane.audit_mark();
    std::thread::sleep(REST);
    let at_rest = plane.requests_since(mark);

    let (floor, install) = (percentile(&floors, 50), percentile(&installs, 50));
    let ratio = install.as_secs_f64() / floor.as_secs_f64();
    let (median, resident) = (percentile(&repairs, 50), operator.process.memory("VmRSS"));
    println!("\n{} objects; times are medians of {ROUNDS} rounds, each on a fresh server", objects.len());
    println!("Floor, {CONCURRENCY} concurrent bare applies   {floor:.2?}");
    println!(
        "Install, until Ready                {install:.2?}, {ratio:.2} times the floor, {install_requests} requests"
    );
    println!(
        "Drift repair, {DRIFT_SAMPLES} edits             median {median:.1?}, p99 {:.1?}",
        percentile(&repairs, 99)
    );
    println!(
        "At rest for {REST:?}                     {} requests besides watches {at_rest:?}",
        at_rest.len()
    );
    println!(
        "Resident memory                     {resident:.1} MiB, peak {:.1} MiB",
        operator.process.memory("VmHWM")
    );
}

fn percentile(samples: &[Duration], percent: usize) -> Duration {
    let mut sorted = samples.to_vec();
    sorted.sort();
    sorted[(sorted.len() * percent).div_ceil(100) - 1]
}

/// Stands in for the controllers in both runs: reports each Deployment as rolled out when a watch
/// shows it, and counts those that the watch shows as rolled out.
fn report_rollouts(api: &Api) -> (AbortOnDropHandle<()>, watch::Receiver<HashSet<String>>) {
    let (api, (rolled_out, count)) = (api.clone(), watch::channel(HashSet::new()));
    let task = RUNTIME.spawn(async move {
        let deployments = watcher(kube::Api::<Deployment>::all(api.0.clone()), Default::default()).applied_objects();
        let report = async |deployment: Result<Deployment, watcher::Error>| {
            let object = serde_json::to_value(deployment.unwrap()).unwrap();
            let generation = &object["metadata"]["generation"];
            if object["status"]["observedGeneration"] == *generation {
                return rolled_out.send_modify(|paths| _ = paths.insert(path(&object)));
            }
            let status = json!({"observedGeneration": generation, "replicas": 1, "updatedReplicas": 1, "readyReplicas": 1, "availableReplicas": 1});
            let url = format!("{}/status", path(&object));
            assert_eq!(api.send("PATCH", &url, "merge-patch+json", &json!({"status": status})).await.0, 200);
        };
        deployments.for_each_concurrent(CONCURRENCY, &report).await;
    });
    (AbortOnDropHandle::new(task), count)
}

fn apply_all(api: &Api, objects: impl Iterator<Item = Value>) {
    RUNTIME.block_on(stream::iter(objects).for_each_concurrent(CONCURRENCY, async |object| {
        let (code, answer) = api
            .send(
                "PATCH",
                &format!("{}?fieldManager=floor&force=true", path(&object)),
                "apply-patch+yaml",
                &object,
            )
            .await;
        assert_eq!(code, 201, "{answer}");
    }));
}

/// No order but Namespaces first, no checks, no stages.
fn floor(objects: &[Value]) -> Duration {
    let plane = ControlPlane::start();
    let (_reporter, mut rolled_out) = report_rollouts(&plane.api);
    // As the operator's user, so that the server audits both runs alike.
    let audited = Api::connect(&plane.operator_kubeconfig(plane.port));
    let deployments = objects.iter().filter(|object| object["kind"] == "Deployment").count();
    let (namespaces, rest): (Vec<Value>, Vec<Value>) =
        objects.iter().cloned().partition(|object| object["kind"] == "Namespace");
    std::thread::sleep(WARM_UP);
    let start = Instant::now();
    apply_all(&audited, namespaces.into_iter().chain(rest));
    within_patience(async { drop(rolled_out.wait_for(|paths| paths.len() == deployments).await.unwrap()) });
    start.elapsed()
}

fn within_patience<T>(work: impl Future<Output = T>) -> T {
    RUNTIME.block_on(async { tokio::time::timeout(PATIENCE, work).await.expect("the step finishes") })
}

fn start_operator(plane: &ControlPlane) -> Operator {
    let (releases, log) = (plane.scratch.path.join("releases"), plane.scratch.path.join("mainstay.log"));
    Operator::launch(&plane.operator_kubeconfig(plane.port), &releases, log, &["--webhook-url=$WEBHOOK"])
        .ready()
}

/// From creating the ClusterVersion until a watch shows it Ready.
fn install(plane: &ControlPlane, stages: &[Vec<Value>]) -> (Operator, Duration) {
    for (level, objects) in stages.iter().enumerate() {
        let documents: Vec<String> =
            objects.iter().map(|object| serde_saphyr::to_string(object).unwrap()).collect();
        plane.scratch.write(&format!("releases/bench/1.0.0/{level}-stage.yaml"), documents.join("---\n"));
    }
    let (operator, _reporter) = (start_operator(plane), report_rollouts(&plane.api));
    let spec = json!({"desiredUpdate": {"version": "1.0.0"}});
    let object = json!({"apiVersion": "mainstay.dev/v1alpha1", "kind": "ClusterVersion", "metadata": {"name": "bench"}, "spec": spec});
    let is_ready = |object: Option<&ClusterVersion>| {
        object
            .and_then(|object| object.status.as_ref()?.condition("Ready"))
            .is_some_and(|ready| ready.status == "True")
    };
    std::thread::sleep(WARM_UP);
    let start = Instant::now();
    plane.api.create_as("bench", &object);
    within_patience(kube::runtime::wait::await_condition(
        kube::Api::all(plane.api.0.clone()),
        "bench",
        is_ready,
    ))
    .unwrap();
    (operator, start.elapsed())
}

/// From a watch showing an edit until the same watch shows the repair.
fn drift(api: &Api, objects: &[Value]) -> Vec<Duration> {
    within_patience(async {
        let mut events = watcher(kube::Api::<ConfigMap>::all(api.0.clone()), Default::default()).boxed();
        while !matches!(events.next().await, Some(Ok(watcher::Event::InitDone))) {}
        let mut maps = events.applied_objects();
        let mut samples = Vec::new();
        for object in objects.iter().filter(|object| object["kind"] == "ConfigMap").take(DRIFT_SAMPLES) {
            let mut shows = async |value: &str| loop {
                let map = maps.next().await.unwrap().unwrap();
                if map.name_any() == object["metadata"]["name"] && map.data.unwrap()["content"] == value {
                    return Instant::now();
                }
            };
            let (url, edit) = (
                format!("{}?fieldManager=kubectl-edit", path(object)),
                json!({"data": {"content": "drift"}}),
            );
            let observe = async { (shows("drift").await, shows(object["data"]["content"].text()).await) };
            let (_, (edited, repaired)) =
                tokio::join!(api.send("PATCH", &url, "merge-patch+json", &edit), observe);
            samples.push(repaired - edited);
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
        samples
    })
}

/// Memory at start-up, with and without a gigabyte of Secrets that are not the release's.
fn unrelated_secrets() {
    let plane = ControlPlane::start();
    let secret = |name: String, bytes: usize| json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"namespace": "default", "name": name}, "stringData": {"key": "x".repeat(bytes)}});
    drop(install(&plane, &[vec![secret("ours".into(), 10)]]));
    let measure = |label: &str| {
        let operator = start_operator(&plane);
        eventually("the Secret is verified", || {
            operator.metric("mainstay_applies_total", "unchanged") == 1.0
        });
        std::thread::sleep(Duration::from_secs(2));
        println!(
            "{label:<40}{:.1} MiB, peak {:.1} MiB",
            operator.process.memory("VmRSS"),
            operator.process.memory("VmHWM")
        );
    };
    measure("One Secret in the release");
    apply_all(&plane.api, (0..20_000).map(|n| secret(format!("unrelated-{n}"), 50_000)));
    measure("With 20,000 unrelated Secrets of 50 KB");
}
