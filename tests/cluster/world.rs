//! One test's cluster, operator, namespace and ClusterVersion.
//!
//! Control planes take seconds to start, so tests take turns on a pool of them.

use std::{
    ops::Deref,
    process::Command,
    sync::atomic::{AtomicU32, Ordering},
    time::{Duration, Instant},
};

use mainstay::util::json::Json;
use parking_lot::Mutex;
use serde_json::{Value, json};

use crate::{
    objects::{Objects, With, cluster_object, name, namespace},
    support::{
        api::{Api, condition, path},
        control_plane::ControlPlane,
        eventually,
        operator::{Operator, binary},
        process::{Scratch, free_port},
    },
};

static POOL: Mutex<Vec<ControlPlane>> = Mutex::new(Vec::new());
/// Longer than the operator holds back a status write.
const QUIET: Duration = Duration::from_millis(1500);

pub struct World {
    pub api: Api,
    objects: Objects,
    operator: Option<Operator>,
    plane: Option<ControlPlane>,
    reusable: bool,
    /// The operator has only the rights that the chart gives its modules.
    pub confined: bool,
    /// A restart on the same port need not wait for the Lease.
    metrics_port: u16,
    pub scratch: Scratch,
}

impl Deref for World {
    type Target = Objects;

    fn deref(&self) -> &Objects {
        &self.objects
    }
}

/// A ClusterVersion and its release folders.
pub struct Release<'a> {
    world: &'a World,
    pub object: Value,
}

impl World {
    pub fn new() -> Self {
        Self::with_flags(&[])
    }

    pub fn with_flags(flags: &[&str]) -> Self {
        let pooled = POOL.lock().pop();
        let mut world = Self::on(pooled.unwrap_or_else(|| ControlPlane::start().with_workloads()));
        world.reusable = true;
        world.start(flags);
        world
    }

    /// For a test that leaves the cluster unfit for others.
    pub fn disposable() -> Self {
        let mut world = Self::new();
        world.reusable = false;
        world
    }

    /// A fresh cluster whose API server calls the operator's webhook.
    pub fn hooked(flags: &[&str]) -> Self {
        let mut world = Self::confined_on(ControlPlane::start().with_workloads());
        world.start(&[flags, &["--webhook-url=$WEBHOOK"]].concat());
        let account = world.object("v1", "ServiceAccount", "default");
        eventually("pods can be created", || world.api.exists(&account));
        world
    }

    /// The test fails if the operator is refused any request for want of a right.
    pub fn confined_on(plane: ControlPlane) -> Self {
        let mut world = Self::on(plane);
        world.confined = true;
        world
    }

    /// With no operator yet.
    pub fn on(plane: ControlPlane) -> Self {
        static COUNT: AtomicU32 = AtomicU32::new(0);
        let objects = Objects { ns: format!("t{}", COUNT.fetch_add(1, Ordering::Relaxed)) };
        plane.api.create_as("setup", &namespace(&objects.ns));
        Self {
            api: plane.api.clone(),
            objects,
            operator: None,
            plane: Some(plane),
            reusable: false,
            confined: false,
            metrics_port: free_port(),
            scratch: Scratch::new(),
        }
    }

    pub fn plane(&self) -> &ControlPlane {
        self.plane.as_ref().unwrap()
    }

    pub fn operator(&self) -> &Operator {
        self.operator.as_ref().unwrap()
    }

    /// Kills the operator, if one runs, and starts another that reaches the server through this port.
    pub fn launch(&mut self, port: u16, flags: &[&str]) -> &mut Operator {
        self.kill();
        let kubeconfig = if self.confined {
            self.grant_charts_rights(flags)
        } else {
            self.plane().operator_kubeconfig(port)
        };
        let (log, metrics) =
            (self.scratch.path.join(".log"), format!("--metrics-addr=127.0.0.1:{}", self.metrics_port));
        self.operator.insert(Operator::launch(
            &kubeconfig,
            &self.scratch.path,
            log,
            &[flags, &[&metrics]].concat(),
        ))
    }

    pub fn start(&mut self, flags: &[&str]) {
        self.launch(self.plane().port, flags);
        self.operator = self.operator.take().map(Operator::ready);
    }

    pub fn kill(&mut self) {
        self.operator = None;
    }

    /// Leaves no copy of it, in the cluster or in a leader's memory.
    pub fn lose_inventory(&mut self) {
        self.kill();
        self.kubectl(&format!("delete secrets -n mainstay-system -l mainstay.dev/inventory={}", self.ns));
        self.start(&[]);
    }

    pub fn await_inventory(&self) {
        let list = format!("get secrets -n mainstay-system -l mainstay.dev/inventory={} -o name", self.ns);
        eventually("there is an inventory", || self.kubectl(&list).lines().count() > 1);
    }

    /// The test's own ClusterVersion, named like its namespace.
    pub fn release(&self) -> Release<'_> {
        self.release_named(&self.ns)
    }

    pub fn release_named(&self, name: &str) -> Release<'_> {
        Release { world: self, object: cluster_object("mainstay.dev/v1alpha1", "ClusterVersion", name) }
    }

    /// Rolls out a release of one file and waits until it is ready.
    #[track_caller]
    pub fn rollout(&self, version: &str, objects: &[&Value]) {
        self.release().begin(version, &[objects]).ready();
    }

    /// Runs kubectl in the test's namespace. Arguments are split at spaces.
    #[track_caller]
    pub fn kubectl(&self, command: &str) -> String {
        let output =
            self.plane().kubectl(&["-n", &self.ns].into_iter().chain(command.split(' ')).collect::<Vec<_>>());
        assert!(output.status.success(), "kubectl {command}: {}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap()
    }

    /// Runs `mainstay` as the administrator, and answers its exit code and all that it printed.
    pub fn cli(&self, command: &str) -> (i32, String) {
        let output = self.command(binary()).args(command.split(' ')).output().unwrap();
        (output.status.code().unwrap(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
    }

    /// Checks a `mainstay` command's exit code, and that it printed these texts.
    #[track_caller]
    pub fn says(&self, command: &str, code: i32, texts: &[&str]) -> String {
        let (found, printed) = self.cli(command);
        assert!(
            found == code && texts.iter().all(|text| printed.contains(text)),
            "{command} gave {found}:\n{printed}"
        );
        printed
    }

    /// A program that sees the test's cluster and folder, and none of the user's settings.
    pub fn command(&self, program: impl AsRef<std::ffi::OsStr>) -> Command {
        let mut command = Command::new(program);
        command.env_clear().env("PATH", std::env::var_os("PATH").unwrap()).env("HOME", &self.scratch.path);
        command.env("KUBECONFIG", &self.plane().kubeconfig).env("MAINSTAY_RELEASE_DIR", &self.scratch.path);
        let authorities = Some(self.scratch.path.join("trusted.crt")).filter(|file| file.exists());
        command
            .envs(authorities.map(|file| ("SSL_CERT_FILE", file)))
            .env("MAINSTAY_RELEASE_QUIET_PERIOD", "0s")
            .env("COSIGN_PASSWORD", "")
            .current_dir(&self.scratch.path);
        command
    }

    #[track_caller]
    pub fn kubectl_with(&self, command: &str, object: &Value) {
        self.kubectl(&format!(
            "{command} -f {}",
            self.scratch.write("input.json", object.to_string()).display()
        ));
    }

    #[track_caller]
    pub fn edit(&self, object: &Value, patch: Value) -> Value {
        self.api.patch_as("kubectl-edit", object, &patch)
    }

    /// Checks that a change is undone, in the same object.
    #[track_caller]
    pub fn undoes(&self, object: &Value, change: impl FnOnce()) {
        let before = self.api.get(object);
        let repairs = self.repairs();
        change();
        eventually("the change is repaired", || {
            self.repairs() > repairs && content(&self.api.get(object)) == content(&before)
        });
        assert_eq!(self.api.uid(object), before["metadata"]["uid"]);
    }

    /// Checks that a patch made by hand is undone.
    #[track_caller]
    pub fn restores(&self, object: &Value, patch: Value) {
        self.undoes(object, || drop(self.edit(object, patch)));
    }

    /// Checks that a patch survives a repair of the same object.
    #[track_caller]
    pub fn keeps(&self, manager: &str, object: &Value, patch: Value) {
        let before = content(&self.api.get(object));
        let patched = content(&self.api.patch_as(manager, object, &patch));
        assert_ne!(patched, before, "the patch changes nothing");
        self.force_repair(object);
        assert_eq!(content(&self.api.get(object)), patched);
    }

    /// Makes the operator look at an object and apply it, and waits until it has.
    #[track_caller]
    pub fn force_repair(&self, object: &Value) {
        self.edit(object, json!({"metadata": {"labels": {"mainstay.dev/release": "tampered"}}}));
        eventually("the label is repaired", || {
            self.api.get(object)["metadata"]["labels"]["mainstay.dev/release"] != "tampered"
        });
    }

    #[track_caller]
    pub fn recreates(&self, object: &Value) {
        let uid = self.api.uid(object);
        self.api.delete(object);
        eventually("the object is back", || {
            self.api.get(object)["metadata"]["uid"].as_str().is_some_and(|now| now != uid)
        });
    }

    /// Waits for a condition of the current generation, with these texts in its reason or message.
    #[track_caller]
    pub fn condition(&self, object: &Value, kind: &str, status: &str, texts: &[&str]) {
        eventually(&format!("{kind} is {status} with {texts:?}"), || {
            let object = self.api.get(object);
            let found = condition(&object, kind);
            let said = format!("{} {}", found["reason"].text(), found["message"].text());
            found["observedGeneration"] == object["metadata"]["generation"]
                && found["status"] == status
                && texts.iter().all(|text| said.contains(text))
        });
    }

    pub fn repairs(&self) -> f64 {
        self.operator().metric("mainstay_repairs_total", "")
    }

    pub fn applies(&self, outcome: &str) -> f64 {
        self.operator().metric("mainstay_applies_total", &format!("outcome=\"{outcome}\""))
    }

    /// Waits for a spell in which the operator sends nothing but watches.
    #[track_caller]
    pub fn settle(&self) {
        let (mut mark, mut last_request) = (self.plane().audit_mark(), Instant::now());
        eventually("the operator is silent", || {
            let (next_mark, now) = (self.plane().audit_mark(), Instant::now());
            if !self.plane().requests_since(mark).is_empty() {
                last_request = Instant::now();
            }
            mark = next_mark;
            now >= last_request + QUIET
        });
    }

    /// The operator's requests, other than watches, during an action and a while after it.
    pub fn requests_during(&self, action: impl FnOnce()) -> Vec<String> {
        let mark = self.plane().audit_mark();
        action();
        std::thread::sleep(QUIET);
        self.requests_since(mark)
    }

    fn requests_since(&self, mark: u64) -> Vec<String> {
        let requests = self.plane().requests_since(mark);
        requests.into_iter().map(|request| format!("{} {}", request.verb, request.uri)).collect()
    }

    /// Checks that an action makes the operator write nothing but status and events.
    /// It waits out two quiet spells, so prefer `writes_nothing_before_repairing`.
    #[track_caller]
    pub fn writes_nothing(&self, action: impl FnOnce()) {
        self.settle();
        assert_eq!(writes_among(self.requests_during(action)), [""; 0]);
    }

    /// Checks that an action makes the operator write nothing but status and events, with no sleep: the
    /// check ends once the operator has repaired a later edit of `witness`, which the release holds.
    ///
    /// Only events of one kind arrive in order. So the action must change objects of the witness's kind
    /// alone, or else wait for the status that answers it. It must not concern the witness.
    #[track_caller]
    pub fn writes_nothing_before_repairing(&self, witness: &Value, action: impl FnOnce()) {
        let mark = self.plane().audit_mark();
        action();
        // The first repair shows that the action was seen. A write that began beside it ends during the second.
        self.force_repair(witness);
        self.force_repair(witness);
        let mut writes = writes_among(self.requests_since(mark));
        let repair = format!("patch {}?", path(witness));
        // Old parts of an inventory are tidied away after a rollout has been reported, and its record may land then.
        let recording = "patch /api/v1/namespaces/kube-system/secrets/mainstay-last-rollout-";
        let tidying = "deletecollection /api/v1/namespaces/mainstay-system/secrets?";
        writes.retain(|write| ![&repair, tidying, recording].iter().any(|start| write.starts_with(start)));
        assert_eq!(writes, [""; 0]);
    }
}

fn writes_among(mut requests: Vec<String>) -> Vec<String> {
    let harmless = ["get /", "list /", "dryRun=All", "/clusterversions/", "/events?"];
    requests.retain(|request| !harmless.iter().any(|sign| request.contains(sign)));
    requests
}

impl Drop for World {
    fn drop(&mut self) {
        const ALL: &str = "/apis/mainstay.dev/v1alpha1/clusterversions";
        if std::thread::panicking() {
            eprintln!(
                "{}",
                self.operator.as_ref().map(|operator| operator.process.log_tail()).unwrap_or_default()
            );
            eprintln!(
                "{}",
                String::from_utf8_lossy(&self.plane().kubectl(&["get", "mainstay", "-A"]).stdout)
            );
        } else if self.confined {
            let refused: Vec<_> =
                self.plane().audited_since(0).into_iter().filter(|request| request.code == 403).collect();
            assert!(refused.is_empty(), "the chart lacks rights: {refused:#?}");
        } else if self.reusable {
            self.kill();
            let handover = json!({"spec": {"holderIdentity": null, "leaseDurationSeconds": 1}});
            self.api.call(
                "PATCH",
                &path(&crate::cluster::operator::failover::lease()),
                "merge-patch+json",
                &handover,
            );
            assert_eq!(self.api.call("DELETE", ALL, "json", &Value::Null).0, 200);
            POOL.lock().extend(self.plane.take());
        }
    }
}

/// An object without status and bookkeeping.
pub fn content(object: &Value) -> Value {
    let mut content = object.clone();
    content.remove_at("", "status");
    for key in ["uid", "resourceVersion", "generation", "managedFields", "creationTimestamp"] {
        content.remove_at("/metadata", key);
    }
    if let Some(Value::Object(annotations)) = content.pointer_mut("/metadata/annotations") {
        let bookkeeping = ["/revision", "daemonset.template.generation", "last-applied-configuration"];
        annotations.retain(|key, _| !bookkeeping.iter().any(|suffix| key.ends_with(suffix)));
        if annotations.is_empty() {
            content.remove_at("/metadata", "annotations");
        }
    }
    content
}

impl Release<'_> {
    pub fn write(&self, version: &str, file: &str, text: impl AsRef<[u8]>) -> &Self {
        self.world
            .scratch
            .write(&format!("{}/{version}/{file}", self.object["metadata"]["name"].text()), text);
        self
    }

    /// Writes one file for each stage: `1-stage.yaml` and so on.
    pub fn publish(&self, version: &str, stages: &[&[&Value]]) -> &Self {
        for (index, objects) in stages.iter().enumerate() {
            let documents: Vec<String> = objects.iter().map(ToString::to_string).collect();
            self.write(version, &format!("{}-stage.yaml", index + 1), documents.join("\n---\n"));
        }
        self
    }

    #[track_caller]
    pub fn set(&self, spec: Value) -> &Self {
        if self.world.api.exists(&self.object) {
            self.world.edit(&self.object, json!({"spec": spec}));
        } else {
            self.create(spec);
        }
        self
    }

    /// Pods and custom resources get no time to settle unless the test gives them some.
    #[track_caller]
    fn create(&self, spec: Value) {
        let defaults = json!({"settleSeconds": 0});
        self.world.api.create_as("kubectl-create", &self.object.with(json!({"spec": defaults.with(spec)})));
    }

    #[track_caller]
    pub fn request(&self, version: &str) -> &Self {
        self.set(json!({"desiredUpdate": {"version": version}}))
    }

    #[track_caller]
    pub fn begin(&self, version: &str, stages: &[&[&Value]]) -> &Self {
        self.publish(version, stages).request(version)
    }

    pub fn status(&self) -> Value {
        self.world.api.get(&self.object)["status"].take()
    }

    /// `version State` for each entry, newest first.
    pub fn history(&self) -> Vec<String> {
        self.status()["history"]
            .items()
            .iter()
            .map(|entry| format!("{} {}", entry["version"].text(), entry["state"].text()))
            .collect()
    }

    #[track_caller]
    pub fn reaches(&self, kind: &str, status: &str, texts: &[&str]) -> &Self {
        self.world.condition(&self.object, kind, status, texts);
        self
    }

    #[track_caller]
    pub fn ready(&self) -> &Self {
        self.reaches("Ready", "True", &[])
    }

    #[track_caller]
    pub fn waits_for(&self, texts: &[&str]) -> &Self {
        self.reaches("Progressing", "True", texts)
    }

    #[track_caller]
    pub fn refused(&self, texts: &[&str]) -> &Self {
        self.reaches("ReleaseAccepted", "False", texts)
    }

    /// Waits until `status.retained` lists an object of that name with this in its reason.
    #[track_caller]
    pub fn retains(&self, object: &Value, reason: &str) -> &Self {
        eventually(&format!("{} is retained: {reason}", object["metadata"]["name"]), || {
            self.retention(object).is_some_and(|found| found.contains(reason))
        });
        assert!(self.world.api.exists(object));
        self
    }

    pub fn retention(&self, object: &Value) -> Option<String> {
        let start = format!("{}: ", name(object));
        self.status()["retained"]
            .items()
            .iter()
            .find_map(|entry| entry.text().strip_prefix(&start).map(String::from))
    }

    /// Waits until the object is gone, and off the list.
    #[track_caller]
    pub fn prunes(&self, object: &Value) -> &Self {
        eventually(&format!("{} is pruned", name(object)), || {
            !self.world.api.exists(object) && self.retention(object).is_none()
        });
        self
    }

    /// Tells the `Prune` check that this version drops objects of the test's namespace on purpose.
    pub fn removing(&self, version: &str) -> &Self {
        self.write(version, "release-metadata", format!("removes: [{{namespace: {}}}]", self.world.ns))
    }

    /// `Reason: note` for each event.
    pub fn events(&self) -> Vec<String> {
        let name = self.object["metadata"]["name"].text();
        let events = self
            .world
            .api
            .read(&format!("/apis/events.k8s.io/v1/events?fieldSelector=regarding.name={name}"));
        events["items"]
            .items()
            .iter()
            .map(|event| format!("{}: {}", event["reason"].text(), event["note"].text()))
            .collect()
    }

    #[track_caller]
    pub fn announces(&self, texts: &[&str]) -> &Self {
        let matches = |event: &String| texts.iter().all(|text| event.contains(text));
        eventually(&format!("an event says {texts:?}"), || self.events().iter().any(matches));
        self
    }
}
