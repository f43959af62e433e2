//! The real IPAMs. Each is asked for addresses until it refuses, and `make test` checks that mainstay reads
//! that number from its objects.

mod calico;
mod kube_ovn;
mod spiderpool;

use std::{
    io::Write,
    process::{Command, Stdio},
};

use mainstay::util::json::Json;
use serde_json::{Value, json};

use crate::{
    burst::node_folder,
    programs::{counterpart, recorded_in_part},
    support::{
        api::Api,
        kubelet::node,
        objects::{Objects, With, namespace},
    },
};

/// What would only clutter the record.
const VOLATILE: [&str; 8] = [
    "attributes",
    "affinityClaimTime",
    "sequenceNumber",
    "sequenceNumberForAllocation",
    "macAddress",
    "lastTransitionTime",
    "lastUpdateTime",
    "activateGateway",
];

trait Ipam {
    /// The collections in which it keeps its pools and what it has given out.
    fn collections(&self) -> Vec<String>;
    /// The annotations with which a pod names a pool.
    fn annotations(&self, pool: &str) -> Value;
    /// Whether a stored pod gets an address. Returns once the IPAM's objects say so.
    fn serves(&self, pod: &Value, pool: &Value) -> bool;
    /// Returns once it has taken note of a new pool.
    fn await_pool(&self, _: &Value) {}
}

/// The first object is the pool. Pods on the `earlier` nodes get addresses before `node-a` takes the rest.
struct Case {
    name: &'static str,
    objects: Vec<Value>,
    earlier: &'static [&'static str],
}

fn install_crds(api: &Api, folder: &str) {
    for file in std::fs::read_dir(counterpart(folder)).unwrap() {
        let text = std::fs::read_to_string(file.unwrap().path()).unwrap();
        let all: Vec<Value> = serde_saphyr::from_multiple(&text).unwrap();
        all.iter().filter(|crd| crd.is_object()).for_each(|crd| api.install_crd(crd));
    }
}

/// A line for the start of each case, and one for its end: the IPAM's objects, and how many more pods it served.
fn drain(api: &Api, ipam: &impl Ipam, cases: Vec<Case>) -> String {
    let (objects, mut lines) = (Objects { ns: "ns".into() }, String::new());
    api.create_as("setup", &namespace("ns"));
    api.create_as("setup", &objects.object("v1", "ServiceAccount", "default"));
    for (name, rack, address) in [("node-a", "a", "192.0.2.1"), ("other", "b", "192.0.2.2")] {
        let status = json!({"addresses": [{"type": "InternalIP", "address": address}]});
        api.create_as(
            "setup",
            &node(name, None).with(json!({"metadata": {"labels": {"rack": rack}}, "status": status})),
        );
    }
    let list = || {
        ipam.collections().iter().flat_map(|url| api.read(url)["items"].items().to_vec()).collect::<Vec<_>>()
    };
    for (number, case) in cases.iter().enumerate() {
        let before: Vec<Value> = list().iter().map(|object| object["metadata"]["uid"].clone()).collect();
        let pool = &case.objects[0];
        for object in &case.objects {
            api.create_as("user", object);
            ipam.await_pool(pool);
        }
        let mut pods = 0..;
        let mut serves = |node: &str| {
            let annotations = ipam.annotations(pool["metadata"]["name"].text());
            let pod = json!({"metadata": {"labels": {"app": "shop"}, "annotations": annotations}, "spec": {"nodeName": node}});
            ipam.serves(
                &api.create_as(
                    "user",
                    &objects.pod(&format!("p{number}-{}", pods.next().unwrap())).with(pod),
                ),
                pool,
            )
        };
        let state = || -> Vec<Value> {
            list().iter().filter(|object| !before.contains(&object["metadata"]["uid"])).map(steady).collect()
        };
        case.earlier.iter().for_each(|node| assert!(serves(node), "{}: no address on {node}", case.name));
        let start = state();
        let served = (0..100).take_while(|_| serves("node-a")).count();
        for (objects, left) in [(start, served), (state(), 0)].into_iter().take(1 + served.min(1)) {
            lines += &format!("{}\n", json!({"case": case.name, "left": left, "objects": objects}));
        }
        // These are not tied to one pool.
        case.objects
            .iter()
            .filter(|object| object["metadata"]["name"] == "default")
            .for_each(|object| api.delete(object));
    }
    let pods = api.read("/api/v1/namespaces/ns/pods");
    pods["items"].items().iter().fold(lines, |lines, pod| lines.replace(pod["metadata"]["uid"].text(), "uid"))
}

/// An IPAM picks blocks and orders conditions as it likes, so only the numbers are compared.
#[track_caller]
fn recorded(name: &str, lines: &str) {
    recorded_in_part(name, lines, |line| {
        let line: Value = serde_json::from_str(line).unwrap();
        format!("{}: {}", line["case"], line["left"])
    });
}

fn steady(object: &Value) -> Value {
    fn without_volatile(value: &Value) -> Value {
        match value {
            Value::Object(fields) => {
                let kept = fields.iter().filter(|(key, _)| !VOLATILE.contains(&key.as_str()));
                kept.map(|(key, value)| (key, without_volatile(value))).collect()
            }
            Value::Array(items) => items.iter().map(without_volatile).collect(),
            other => other.clone(),
        }
    }
    let [kind, spec, status] = ["kind", "spec", "status"].map(|field| without_volatile(&object[field]));
    json!({"kind": kind, "name": object["metadata"]["name"], "spec": spec, "status": status})
}

/// Calls an IPAM plugin as a container runtime would. It must serve the pod, or refuse with one of these words.
fn add(plugin: &str, configuration: Value, pod: &Value, refusals: &[&str]) -> bool {
    let [name, uid] = ["name", "uid"].map(|field| pod["metadata"][field].text());
    let mut child = Command::new(counterpart(plugin))
        .envs([
            ("CNI_COMMAND", "ADD"),
            ("CNI_CONTAINERID", name),
            ("CNI_IFNAME", "eth0"),
            ("CNI_PATH", "/none"),
        ])
        .envs([("CNI_NETNS", "/proc/self/ns/net"), ("CNI_NETNS_OVERRIDE", "1")])
        .env(
            "CNI_ARGS",
            format!("IgnoreUnknown=1;K8S_POD_NAMESPACE=ns;K8S_POD_NAME={name};K8S_POD_UID={uid}"),
        )
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::null())
        .spawn()
        .unwrap();
    let configuration = json!({"cniVersion": "1.0.0", "name": "small"}).with(configuration);
    child.stdin.take().unwrap().write_all(configuration.to_string().as_bytes()).unwrap();
    let output = child.wait_with_output().unwrap();
    let said = String::from_utf8_lossy(&output.stdout);
    assert!(output.status.success() || refusals.iter().any(|words| said.contains(words)), "{name}: {said}");
    output.status.success()
}

fn install_plugin(node: u8, name: &str) {
    std::os::unix::fs::symlink(counterpart(name), node_folder(node).join("plugins").join(name)).unwrap();
}
