//! The cluster that all tests share, and mainstay's chart on it.

use std::{
    path::Path,
    process::Command,
    sync::{LazyLock, Once},
};

use mainstay::util::json::Json;
use serde_json::{Value, json};

use crate::support::{
    api::Api,
    eventually,
    objects::{Objects, With, namespace},
    operator::binary,
    process::{Scratch, succeeds},
};

pub const ROOT: &str = env!("CARGO_MANIFEST_DIR");
pub const HOME: &str = "mainstay-system";
/// Only pods that tolerate every taint run there, so one test can cut it off while the others go on.
pub const SPARE_NODE: &str = "node3";

pub static REGISTRY: LazyLock<String> =
    LazyLock::new(|| std::env::var("REGISTRY").expect("these tests run under `make test-nodes`"));
pub static API: LazyLock<Api> =
    LazyLock::new(|| Api::connect(Path::new(&std::env::var("KUBECONFIG").unwrap())));

/// Returns once mainstay runs, installing it if need be.
pub fn prepare() {
    static PREPARED: Once = Once::new();
    PREPARED.call_once(|| {
        if API.exists(&namespace(HOME)) {
            return;
        }
        succeeds(Command::new(format!("{ROOT}/scripts/nodes/push-mainstay")).arg(binary()));
        run("kubectl", &format!("taint node {SPARE_NODE} spare:NoSchedule"));
        let labels = json!({"pod-security.kubernetes.io/enforce": "restricted"});
        API.create_as("setup", &namespace(HOME).with(json!({"metadata": {"labels": labels}})));
        helm("install", json!({}));
    });
}

/// Answers what the program printed. `arguments` is split at spaces.
#[track_caller]
pub fn run(program: &str, arguments: &str) -> String {
    succeeds(Command::new(program).args(arguments.split(' ')))
}

pub fn mainstay() -> Command {
    let mut command = Command::new(binary());
    command.env("MAINSTAY_INSECURE_REGISTRY", &*REGISTRY);
    command
}

/// Installs or upgrades the chart, and waits until its pods have replaced all earlier ones.
#[track_caller]
pub fn helm(command: &str, values: Value) {
    let image = json!({"repository": format!("{}/mainstay", *REGISTRY), "tag": "test"});
    let values = json!({"image": image, "registry": {"insecure": [*REGISTRY]}}).with(values);
    let scratch = Scratch::new();
    succeeds(
        Command::new("helm")
            .args(command.split(' '))
            .args(["mainstay", &format!("{ROOT}/charts/mainstay"), "-n", HOME])
            .args(["--wait", "--timeout=2m", "--values"])
            .arg(scratch.write("values.json", values.to_string())),
    );
    eventually("only the new replicas are left", || pods(HOME).len() == 2);
}

pub fn pods(namespace: &str) -> Vec<Value> {
    API.read(&format!("/api/v1/namespaces/{namespace}/pods"))["items"].items().to_vec()
}

/// Waits until a pod that exists holds the Lease.
#[track_caller]
pub fn leader() -> Value {
    let home = Objects { ns: HOME.into() };
    let mut leader = Value::Null;
    eventually("a pod leads", || {
        let lease = API.get(&home.object("coordination.k8s.io/v1", "Lease", "mainstay"));
        if let Some((pod, _)) = lease["spec"]["holderIdentity"].text().split_once('_') {
            leader = API.get(&home.pod(pod));
        }
        !leader.is_null() && !is_terminating(&leader)
    });
    leader
}

pub fn is_terminating(pod: &Value) -> bool {
    pod["metadata"]["deletionTimestamp"].is_string()
}

/// A node whose cable is pulled until this is dropped. Its pods go on running.
pub struct LostNode(&'static str);

impl LostNode {
    /// Returns once Kubernetes has noticed.
    pub fn cut_off(node: &'static str) -> Self {
        run("ip", &format!("link set {node} down"));
        let lost = Self(node);
        run("kubectl", &format!("wait --for=condition=Ready=Unknown --timeout=2m node/{node}"));
        lost
    }
}

impl Drop for LostNode {
    fn drop(&mut self) {
        run("ip", &format!("link set {} up", self.0));
    }
}
