//! One test's ClusterVersion and namespace, and manifests whose pods really run.

use std::{
    io::{Read, Write},
    net::{SocketAddr, TcpStream},
    ops::Deref,
    process::Command,
    time::{Duration, Instant},
};

use mainstay::util::json::Json;
use serde_json::{Value, json};

use crate::{
    cluster::{self, API, REGISTRY, is_terminating, mainstay, run},
    support::{
        PATIENCE,
        api::{condition, path},
        objects::{Objects, With, cluster_object, namespace},
        process::{Scratch, succeeds},
    },
};

pub const BUSYBOX: &str = "busybox:1.37";
pub const ABSENT_IMAGE: &str = "busybox:absent";
/// The kubelet alternates between the two.
pub const PULL_FAILURE: &[&str] = &["ImagePullBackOff", "ErrImagePull"];
/// Long enough for a pod to start on a busy machine, and well within a test's patience.
pub const SHORT_DEADLINE: u32 = 25;

/// Serves `$VERSION` over HTTP, in the background.
pub const SERVE: &str = "echo $VERSION >/tmp/index.html; httpd -h /tmp";

pub struct Scenario {
    objects: Objects,
    scratch: Scratch,
}

impl Deref for Scenario {
    type Target = Objects;

    fn deref(&self) -> &Objects {
        &self.objects
    }
}

impl Scenario {
    /// `name` is that of both the ClusterVersion and the namespace.
    pub fn new(name: &str) -> Self {
        cluster::prepare();
        API.create_as("setup", &namespace(name));
        Self { objects: Objects { ns: name.into() }, scratch: Scratch::new() }
    }

    /// A workload named `web` that serves its version.
    pub fn web(&self, kind: &str, version: &str) -> Value {
        let script = format!("trap exit TERM; {SERVE}; sleep 3600 & wait");
        let env = json!([{"name": "VERSION", "value": version}]);
        running(&self.workload(kind, "web"), &script).with_container(json!({"env": env}))
    }

    pub fn identity(&self) -> Value {
        cluster_object("mainstay.dev/v1alpha1", "ClusterVersion", &self.ns)
    }

    pub fn cluster_version(&self) -> Value {
        API.get(&self.identity())
    }

    /// Answers the release's image.
    pub fn publish(&self, version: &str, objects: &[&Value]) -> String {
        let documents: Vec<String> = objects.iter().map(ToString::to_string).collect();
        let file = self.scratch.write(&format!("{version}/10-all.yaml"), documents.join("\n---\n"));
        let tag = format!("{}/{}:{version}", *REGISTRY, self.ns);
        let folder = file.parent().unwrap();
        succeeds(mainstay().args(["release", "push", "--version", version]).arg(folder).arg(tag))
            .trim()
            .into()
    }

    /// Publishes a release and asks for it, with a patch of the rest of the spec.
    pub fn request(&self, version: &str, objects: &[&Value], spec: Value) {
        let spec = spec.with(json!({"desiredUpdate": {"image": self.publish(version, objects)}}));
        if API.exists(&self.identity()) {
            self.configure(spec);
        } else {
            API.create_as("user", &self.identity().with(json!({"spec": spec})));
        }
    }

    pub fn configure(&self, spec: Value) {
        API.patch_as("user", &self.identity(), &json!({"spec": spec}));
    }

    /// Requests a release, and waits until it has completed.
    #[track_caller]
    pub fn roll_out(&self, version: &str, objects: &[&Value]) {
        self.request(version, objects, json!({}));
        self.until(&format!("{version} has completed"), || {
            self.history().first() == Some(&format!("{version} Completed"))
        });
    }

    /// Looks less often than `eventually` does, since many tests wait on one API server.
    #[track_caller]
    pub fn until(&self, what: &str, mut check: impl FnMut() -> bool) {
        let start = Instant::now();
        while !check() {
            assert!(start.elapsed() < PATIENCE, "{}: timed out waiting until {what}", self.ns);
            std::thread::sleep(Duration::from_millis(500));
        }
    }

    pub fn condition(&self, kind: &str) -> Value {
        condition(&self.cluster_version(), kind).clone()
    }

    /// Newest first, as `VERSION STATE`.
    pub fn history(&self) -> Vec<String> {
        let describe = |entry: &Value| format!("{} {}", entry["version"].text(), entry["state"].text());
        self.cluster_version()["status"]["history"].items().iter().map(describe).collect()
    }

    /// Waits until mainstay has gone back from 1.1.0 to 1.0.0. Fails at once if 1.1.0 completes.
    #[track_caller]
    pub fn await_rollback(&self) {
        self.until("the rollback has completed", || {
            let history = self.history();
            assert!(!history.contains(&"1.1.0 Completed".into()), "the broken release has completed");
            history == ["1.0.0 Completed", "1.1.0 Partial", "1.0.0 Completed"]
        });
    }

    /// Those that are not being deleted.
    pub fn pods(&self) -> Vec<Value> {
        cluster::pods(&self.ns).into_iter().filter(|pod| !is_terminating(pod)).collect()
    }

    /// The pods that `web` made for a version.
    pub fn pods_of(&self, version: &str) -> Vec<Value> {
        let is_of_version = |pod: &Value| pod["spec"]["containers"][0]["env"][0]["value"] == version;
        self.pods().into_iter().filter(is_of_version).collect()
    }

    /// Waits for one, and answers its name.
    #[track_caller]
    pub fn pod_of(&self, version: &str) -> String {
        let mut found = None;
        self.until(&format!("{version} has a pod"), || {
            found = self.pods_of(version).pop();
            found.is_some()
        });
        found.unwrap()["metadata"]["name"].text().into()
    }

    /// Waits until some pod's status has one of these words.
    #[track_caller]
    pub fn await_pod_status(&self, words: &[&str]) {
        self.until(&format!("a pod shows one of {words:?}"), || {
            self.pods().iter().any(|pod| has_any(&pod["status"].to_string(), words))
        });
    }

    #[track_caller]
    pub fn exec(&self, pod: &str, command: &str) {
        run("kubectl", &format!("-n {} exec {pod} -- {command}", self.ns));
    }

    /// What a Service answers, through kube-proxy.
    pub fn page(&self, service: &str) -> Option<String> {
        page(API.get(&self.service(service))["spec"]["clusterIP"].text())
    }

    /// Waits until exactly this many pods answer with the version.
    #[track_caller]
    pub fn await_serving(&self, version: &str, count: usize) {
        let serves = |pod: &&Value| page(pod["status"]["podIP"].text()).as_deref() == Some(version);
        self.until(&format!("{count} pods serve {version}"), || {
            self.pods_of(version).iter().filter(serves).count() == count
        });
    }

    /// Deletes a released object, and waits until it is back.
    #[track_caller]
    pub fn await_repair_of(&self, object: &Value) {
        API.delete(object);
        self.until("a deleted object is back", || API.exists(object));
    }

    /// The reasons of the ClusterVersion's events.
    pub fn events(&self) -> Vec<String> {
        let selector = format!("involvedObject.kind%3DClusterVersion,involvedObject.name%3D{}", self.ns);
        let events = API.read(&format!("/api/v1/events?fieldSelector={selector}"));
        events["items"].items().iter().map(|event| event["reason"].text().into()).collect()
    }

    fn print_state(&self) {
        let (mut status, mut pods) = (mainstay(), Command::new("kubectl"));
        status.args(["status", &self.ns]);
        pods.args(["get", "all", "-o", "wide", "-n", &self.ns]);
        for output in [status.output(), pods.output()].into_iter().flatten() {
            println!("{}", String::from_utf8_lossy(&[output.stdout, output.stderr].concat()));
        }
    }
}

impl Drop for Scenario {
    fn drop(&mut self) {
        if std::thread::panicking() {
            self.print_state();
        }
        // Pods that crash would go on taking the processor from other tests.
        for object in [self.identity(), namespace(&self.ns)] {
            API.call("DELETE", &path(&object), "json", &Value::Null);
        }
    }
}

/// The workload, with a shell script as its container.
pub fn running(workload: &Value, script: &str) -> Value {
    workload.with_container(json!({"image": BUSYBOX, "command": ["sh", "-c", script]}))
}

pub fn has_any(text: &str, words: &[&str]) -> bool {
    words.iter().any(|word| text.contains(word))
}

/// Gives up soon, since nothing refuses a connection to a pod that is gone.
fn page(ip: &str) -> Option<String> {
    let (address, timeout) = (SocketAddr::new(ip.parse().ok()?, 80), Duration::from_secs(1));
    let (mut stream, mut response) = (TcpStream::connect_timeout(&address, timeout).ok()?, String::new());
    stream.set_read_timeout(Some(timeout)).ok()?;
    stream.write_all(b"GET / HTTP/1.0\r\n\r\n").ok()?;
    stream.read_to_string(&mut response).ok()?;
    Some(response.split_once("\r\n\r\n")?.1.trim().into())
}
