//! Fills small subnets to their last address, whichever IPAM the nodes have.

use std::path::PathBuf;

use ipnet::IpNet;
use mainstay::util::json::Json;
use serde_json::{Value, json};

use crate::{
    cluster::{API, pods},
    support::{
        api::condition,
        eventually,
        objects::{Objects, With, cluster_object, namespace},
    },
};

/// Each zone, its node's number and its subnet. The nodes have routes to these ranges.
pub const ZONES: [(&str, u8, &str); 3] =
    [("a", 1, "10.244.1.240/29"), ("b", 2, "10.244.2.240/28"), ("c", 3, "10.244.3.240/29")];
const SURPLUS: usize = 3;

/// A node's CNI configuration, replaced until this is dropped. containerd reloads it.
pub struct Network(PathBuf);

impl Network {
    pub fn on(node: u8, plugin: Value) -> Self {
        // It takes the first file by name.
        let file = node_folder(node).join("cni/00-small.conflist");
        std::fs::write(
            &file,
            json!({"cniVersion": "1.0.0", "name": "small", "plugins": [plugin]}).to_string(),
        )
        .unwrap();
        Self(file)
    }
}

impl Drop for Network {
    fn drop(&mut self) {
        std::fs::remove_file(&self.0).unwrap();
    }
}

pub fn node_folder(node: u8) -> PathBuf {
    PathBuf::from(std::env::var("STATE").unwrap()).join(format!("node{node}"))
}

pub fn sleeper(objects: &Objects, name: &str) -> Value {
    let container = json!({"name": "app", "image": "busybox:1.37", "command": ["sleep", "9999"]});
    let spec = json!({"containers": [container], "tolerations": [{"key": "spare", "operator": "Exists"}], "terminationGracePeriodSeconds": 1});
    objects.pod(name).with(json!({"spec": spec}))
}

/// Whether the kubelet has been refused an address for a pod of the namespace.
pub fn was_refused_an_address(objects: &Objects) -> bool {
    !API.read(&format!(
        "/api/v1/namespaces/{}/events?fieldSelector=reason=FailedCreatePodSandBox",
        objects.ns
    ))["items"]
        .items()
        .is_empty()
}

/// `sizes` is how many pods each zone has addresses for. The Subnets are named `small-a` and so on.
pub fn fill(objects: &Objects, sizes: [usize; 3]) {
    API.create_as("user", &namespace(&objects.ns));
    for (zone, _, cidr) in ZONES {
        let spec = json!({"availabilityZone": format!("zone-{zone}"), "cidr": cidr});
        API.create_as(
            "user",
            &cluster_object("mainstay.dev/v1alpha1", "Subnet", &format!("small-{zone}"))
                .with(json!({"spec": spec})),
        );
    }
    let spread = objects
        .spread("all", &["small-a", "small-b", "small-c"])
        .with(json!({"spec": {"enablePodTopologySpread": true}}));
    API.create_as("user", &spread);
    let is_ready = || condition(&API.get(&spread), "Ready")["status"] == "True";
    eventually("the spread is Ready", || {
        is_ready()
            && API.get(&spread)["status"]["availableSubnetsNum"] == 3
            && API.exists(&objects.object("v1", "ServiceAccount", "default"))
    });

    let total: usize = sizes.iter().sum();
    std::thread::scope(|scope| {
        for number in 0..total + SURPLUS {
            scope.spawn(move || API.create_as("user", &sleeper(objects, &format!("p{number}"))));
        }
    });
    let running = || {
        pods(&objects.ns).into_iter().filter(|pod| pod["status"]["phase"] == "Running").collect::<Vec<_>>()
    };
    let is_full = || {
        assert!(!was_refused_an_address(objects), "a pod was sent where there is no address");
        let running = running();
        let count = |(_, node, cidr): (&str, u8, &str)| {
            let has_address = |pod: &Value| {
                cidr.parse::<IpNet>()
                    .unwrap()
                    .contains(&pod["status"]["podIP"].text().parse::<std::net::IpAddr>().unwrap())
            };
            running
                .iter()
                .filter(|pod| pod["spec"]["nodeName"] == format!("node{node}") && has_address(pod))
                .count()
        };
        ZONES.map(count) == sizes
    };
    eventually("every address is taken", is_full);
    eventually("the rest are named", || {
        API.get(&spread)["status"]["stuckPods"].items().len() == SURPLUS && !is_ready()
    });

    running().iter().take(SURPLUS).for_each(|pod| API.delete(&objects.pod(pod["metadata"]["name"].text())));
    eventually("they get the addresses that others give up", || {
        pods(&objects.ns).len() == total && is_full()
    });
    eventually("none is stuck", || API.get(&spread)["status"]["stuckPods"].is_null());
}

/// Whether the IPAM, left to itself, refuses one more pod on each node.
pub fn has_no_address_left(annotations: impl Fn(&str) -> Value) {
    for (zone, node, _) in ZONES {
        let objects = Objects { ns: format!("unplaced-{zone}") };
        API.create_as("user", &namespace(&objects.ns));
        eventually("pods can be created", || API.exists(&objects.object("v1", "ServiceAccount", "default")));
        let pod = json!({"metadata": {"annotations": annotations(zone)}, "spec": {"nodeName": format!("node{node}")}});
        API.create_as("user", &sleeper(&objects, "extra").with(pod));
        eventually("the IPAM refuses it", || was_refused_an_address(&objects));
        API.delete(&objects.pod("extra"));
    }
}
