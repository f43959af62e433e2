//! A fresh API server, and the steps that are timed on it.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

use futures::{StreamExt, stream};
use k8s_openapi::api::{apps::v1::Deployment, core::v1::ConfigMap};
use kube::{
    ResourceExt,
    runtime::{WatchStreamExt, watcher},
};
use mainstay::{
    api::cluster_version::{ClusterVersion, ConditionType},
    util::json::Json,
};
use serde_json::{Value, json};
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;

use crate::{
    profile::Profile,
    support::{
        RUNTIME,
        api::{Api, path},
        control_plane::ControlPlane,
        operator::Operator,
        process::Process,
    },
};

pub const CONCURRENCY: usize = 16;
const PATIENCE: Duration = Duration::from_secs(900);
/// The server delays each create by two seconds while its CRD is under five seconds old.
const WARM_UP: Duration = Duration::from_secs(6);
const DRIFT: &str = "drift";

pub struct Rig {
    _reporter: Option<AbortOnDropHandle<()>>,
    rolled_out: watch::Receiver<HashSet<String>>,
    /// As the operator's user, so that the server audits every run alike.
    audited: Api,
    pub kubeconfig: PathBuf,
    started: Instant,
    pub plane: ControlPlane,
}

pub fn within_patience<T>(work: impl Future<Output = T>) -> T {
    RUNTIME.block_on(async { tokio::time::timeout(PATIENCE, work).await.expect("the step finishes") })
}

fn is_edited(map: &ConfigMap) -> bool {
    map.data.as_ref().and_then(|data| data.get("content")).is_some_and(|content| content == DRIFT)
}

/// The floor does not pay for opening its connections.
fn connect(kubeconfig: &Path) -> Api {
    let api = Api::connect(kubeconfig);
    RUNTIME.block_on(futures::future::join_all(
        (0..CONCURRENCY).map(|_| api.send("GET", "/version", "json", &Value::Null)),
    ));
    api
}

impl Rig {
    pub fn new() -> Self {
        Self::on(ControlPlane::start())
    }

    /// In place of the controllers, reports each Deployment as rolled out when a watch shows it.
    pub fn on(plane: ControlPlane) -> Self {
        let (api, (seen, rolled_out)) = (plane.api.clone(), watch::channel(HashSet::new()));
        let reporter = RUNTIME.spawn(async move {
            let deployments = watcher(kube::Api::<Deployment>::all(api.0.clone()), Default::default()).applied_objects();
            let report = async |deployment: Result<Deployment, watcher::Error>| {
                let Ok(object) = deployment.map(|deployment| json!(deployment)) else { return };
                let generation = &object["metadata"]["generation"];
                if object["status"]["observedGeneration"] == *generation {
                    return seen.send_modify(|paths| _ = paths.insert(path(&object)));
                }
                // Helm, Flux and Config Sync wait for these too.
                let conditions = json!([
                    {"type": "Available", "status": "True", "reason": "MinimumReplicasAvailable"},
                    {"type": "Progressing", "status": "True", "reason": "NewReplicaSetAvailable"},
                ]);
                let status = json!({"observedGeneration": generation, "replicas": 1, "updatedReplicas": 1, "readyReplicas": 1, "availableReplicas": 1, "conditions": conditions});
                let url = format!("{}/status", path(&object));
                assert_eq!(api.send("PATCH", &url, "merge-patch+json", &json!({"status": status})).await.0, 200);
            };
            deployments.for_each_concurrent(CONCURRENCY, &report).await;
        });
        Self { _reporter: Some(AbortOnDropHandle::new(reporter)), rolled_out, ..Self::unattended(plane) }
    }

    /// With the real controllers, and pods that a stand-in kubelet reports as ready.
    pub fn with_workloads() -> Self {
        Self::unattended(ControlPlane::start().with_workloads())
    }

    fn unattended(plane: ControlPlane) -> Self {
        let kubeconfig = plane.operator_kubeconfig(plane.port);
        let (audited, rolled_out) = (connect(&kubeconfig), watch::channel(HashSet::new()).1);
        Self { _reporter: None, rolled_out, audited, kubeconfig, started: Instant::now(), plane }
    }

    /// Sends the floor and the operator through this port.
    pub fn through(self, port: u16) -> Self {
        let kubeconfig = self.plane.operator_kubeconfig(port);
        Self { audited: connect(&kubeconfig), kubeconfig, ..self }
    }

    pub fn operator(&self, flags: &[&str]) -> Operator {
        self.launch(flags).ready()
    }

    pub fn launch(&self, flags: &[&str]) -> Operator {
        let (releases, log) =
            (self.plane.scratch.path.join("releases"), self.plane.scratch.path.join("mainstay.log"));
        Operator::launch(&self.kubeconfig, &releases, log, &[flags, &["--webhook-url=$WEBHOOK"]].concat())
    }

    /// For a step that may outlast a test's patience.
    pub fn await_that(&self, mut check: impl FnMut() -> bool) {
        let start = Instant::now();
        while !check() {
            assert!(start.elapsed() < PATIENCE, "the step finishes");
            std::thread::sleep(Duration::from_millis(250));
        }
    }

    pub fn warm_up(&self) {
        std::thread::sleep(WARM_UP.saturating_sub(self.started.elapsed()).max(Duration::from_secs(1)));
    }

    /// Answers how long the step took, and how many requests.
    pub fn time(&self, step: impl FnOnce()) -> (Duration, usize) {
        let (profile, requests) = self.profile(step);
        (profile.time(), requests)
    }

    pub fn profile(&self, step: impl FnOnce()) -> (Profile, usize) {
        self.warm_up();
        let (mark, profile) = (self.plane.audit_mark(), Profile::of(&self.plane, step));
        // The events that follow a step belong to it.
        std::thread::sleep(Duration::from_millis(300));
        let requests = self.plane.requests_since(mark);
        let mut verbs = BTreeMap::<&str, usize>::new();
        requests.iter().for_each(|request| *verbs.entry(&request.verb).or_default() += 1);
        eprintln!("{:.2?}: {verbs:?}; {profile}", profile.time());
        (profile, requests.len())
    }

    pub fn await_rollouts(&self, objects: &[Value]) {
        let (count, mut seen) =
            (objects.iter().filter(|object| object["kind"] == "Deployment").count(), self.rolled_out.clone());
        within_patience(async { drop(seen.wait_for(|paths| paths.len() >= count).await.unwrap()) });
    }

    /// The floor: no checks, and no order but Namespaces first.
    pub fn apply(&self, objects: &[Value]) {
        let (namespaces, rest): (Vec<&Value>, Vec<&Value>) =
            objects.iter().partition(|object| object["kind"] == "Namespace");
        for batch in [namespaces, rest] {
            self.send_applies(batch, "");
        }
        self.await_rollouts(objects);
    }

    /// The floor of a first install, with the requests of mainstay's checks and still none of its stages.
    pub fn check_and_apply(&self, objects: &[Value]) {
        let can_be_tried = |object: &&Value| object["metadata"]["namespace"].is_null();
        self.send_applies(objects.iter().filter(can_be_tried).collect(), "&dryRun=All");
        self.apply(objects);
        let workloads = objects.iter().filter(|object| object["kind"] == "Deployment");
        RUNTIME.block_on(stream::iter(workloads).for_each_concurrent(CONCURRENCY, async |object| {
            let [namespace, name] = ["namespace", "name"].map(|key| object["metadata"][key].text());
            let url = format!("/api/v1/namespaces/{namespace}/pods?labelSelector=app%3D{name}");
            assert_eq!(self.audited.send("GET", &url, "json", &Value::Null).await.0, 200);
        }));
    }

    fn send_applies(&self, objects: Vec<&Value>, query: &str) {
        RUNTIME.block_on(stream::iter(objects).for_each_concurrent(CONCURRENCY, async |object| {
            let url = format!("{}?fieldManager=floor&force=true{query}", path(object));
            let (code, answer) = self.audited.send("PATCH", &url, "apply-patch+yaml", object).await;
            assert!(matches!(code, 200 | 201), "{answer}");
        }));
    }

    pub fn delete(&self, objects: &[Value]) {
        RUNTIME.block_on(stream::iter(objects).for_each_concurrent(CONCURRENCY, async |object| {
            assert_eq!(self.plane.api.send("DELETE", &path(object), "json", &Value::Null).await.0, 200);
        }));
    }

    /// Answers the generation that asks for the version.
    pub fn request(&self, version: &str) -> Option<i64> {
        let spec = json!({"desiredUpdate": {"version": version}});
        let object = json!({"apiVersion": "mainstay.dev/v1alpha1", "kind": "ClusterVersion", "metadata": {"name": "bench"}, "spec": spec});
        self.plane.api.apply_as("bench", &object)["metadata"]["generation"].as_i64()
    }

    /// Requests the version, and waits until a watch shows it Ready.
    pub fn roll_out(&self, version: &str) {
        let generation = self.request(version);
        let is_ready = move |object: Option<&ClusterVersion>| {
            let ready = object.and_then(|object| object.status.as_ref()?.condition(ConditionType::Ready));
            ready.is_some_and(|ready| ready.status == "True" && ready.observed_generation == generation)
        };
        within_patience(kube::runtime::wait::await_condition(
            kube::Api::all(self.plane.api.0.clone()),
            "bench",
            is_ready,
        ))
        .unwrap();
    }

    /// Edits ConfigMaps, `at_once` at a time, and times each from when a watch shows the edit until it shows the repair.
    pub fn drift(&self, objects: &[Value], samples: usize, at_once: usize) -> Vec<Duration> {
        let maps: Vec<&Value> = objects.iter().filter(|object| object["kind"] == "ConfigMap").collect();
        let chosen: Vec<&Value> = maps.iter().step_by(maps.len() / samples).take(samples).copied().collect();
        let (api, edit) = (&self.plane.api, json!({"data": {"content": DRIFT}}));
        within_patience(async {
            let mut events = watcher(kube::Api::<ConfigMap>::all(api.0.clone()), Default::default()).boxed();
            while !matches!(events.next().await, Some(Ok(watcher::Event::InitDone))) {}
            let (mut changes, mut times) = (events.applied_objects(), Vec::new());
            for batch in chosen.chunks(at_once) {
                let send = stream::iter(batch).for_each(async |object| {
                    api.send(
                        "PATCH",
                        &format!("{}?fieldManager=kubectl-edit", path(object)),
                        "merge-patch+json",
                        &edit,
                    )
                    .await;
                });
                let observe = async {
                    let (mut edited, wanted) = (HashMap::new(), times.len() + batch.len());
                    while times.len() < wanted {
                        let map = changes.next().await.unwrap().unwrap();
                        if is_edited(&map) {
                            edited.insert(map.name_any(), Instant::now());
                        } else {
                            times.extend(edited.remove(&map.name_any()).map(|time| time.elapsed()));
                        }
                    }
                };
                tokio::join!(send, observe);
                tokio::time::sleep(Duration::from_millis(20)).await;
            }
            times
        })
    }

    /// The floor of drift repair: a watch, and one apply for each edit that it shows.
    pub fn repair_blindly(&self, objects: &[Value]) -> AbortOnDropHandle<()> {
        let manifests: HashMap<String, Value> =
            objects.iter().map(|object| (path(object), object.clone())).collect();
        let api = self.audited.clone();
        let maps = watcher(kube::Api::<ConfigMap>::all(api.0.clone()), Default::default()).applied_objects();
        AbortOnDropHandle::new(RUNTIME.spawn(async move {
            let mut maps = maps.boxed();
            while let Some(Ok(map)) = maps.next().await {
                if is_edited(&map) {
                    let (namespace, name) = (map.namespace().unwrap(), map.name_any());
                    let path = format!("/api/v1/namespaces/{namespace}/configmaps/{name}");
                    let url = format!("{path}?fieldManager=floor&force=true");
                    assert_eq!(api.send("PATCH", &url, "apply-patch+yaml", &manifests[&path]).await.0, 200);
                }
            }
        }))
    }

    /// The floor of a check that must see every object of a kind: its pages are fetched, and not parsed.
    pub fn fetch_all(&self, collection: &str) {
        let mut token = Some(String::new());
        while let Some(next) = token {
            let request = http::Request::get(format!("{collection}?limit=1000&continue={next}"));
            let page =
                RUNTIME.block_on(self.audited.0.request_text(request.body(Vec::new()).unwrap())).unwrap();
            let rest = page.rsplit_once(r#""continue":""#).and_then(|(_, rest)| rest.split('"').next());
            token = rest.filter(|token| !token.is_empty()).map(String::from);
        }
    }

    pub fn requests_at_rest(&self, spell: Duration) -> usize {
        std::thread::sleep(Duration::from_secs(3));
        self.time(|| std::thread::sleep(spell)).1
    }
}

impl Process {
    pub fn cpu_time(&self) -> Duration {
        cpu_times(self.id)[0]
    }
}

/// The user and system time of a process, and that of its children that have ended. Linux's process status counts
/// them in hundredths of a second.
pub fn cpu_times(id: u32) -> [Duration; 2] {
    let status = std::fs::read_to_string(format!("/proc/{id}/stat")).unwrap();
    [11, 13].map(|field| {
        let ticks = status.rsplit(')').next().unwrap().split_whitespace().skip(field).take(2);
        Duration::from_millis(10 * ticks.map(|ticks| ticks.parse::<u64>().unwrap()).sum::<u64>())
    })
}
