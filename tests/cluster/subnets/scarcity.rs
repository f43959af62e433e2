//! The last addresses, with the real scheduler. No pod here gets an address, so each stays on its way.

use mainstay::util::json::Json;
use serde_json::{Value, json};

use super::{ZONE, occupy, subnet, unstarted};
use crate::{
    cluster::world::World,
    objects::{With, cluster_object},
    support::{
        eventually,
        kubelet::node,
        webhook::{Caller, POD_HOOK, ca_bundle, review},
    },
};

const FLAGS: [&str; 2] = ["--enable=subnets", "--webhook-url=$WEBHOOK"];

/// The spread `s` over zones `a` and `b`, which have a node each and so many addresses.
fn zones(sizes: [i64; 2]) -> World {
    let w = World::hooked(&FLAGS[..1]);
    for (index, zone) in ["a", "b"].into_iter().enumerate() {
        w.api.create_as("kubelet", &node(zone, Some(zone)));
        w.api.create_as("user", &subnet(zone, index));
        resize(&w, zone, sizes[index]);
    }
    w.api.create_as(
        "user",
        &w.spread("s", &["a", "b"]).with(json!({"spec": {"enablePodTopologySpread": true}})),
    );
    w.condition(&w.spread("s", &[]), "Ready", "True", &[]);
    w
}

fn resize(w: &World, zone: &str, size: i64) {
    w.edit(&subnet(zone, 0), json!({"spec": {"reserved": 254 - size}}));
}

/// Waits until so many pods are on `a`, on `b` and at the gate.
#[track_caller]
fn comes_to(w: &World, expected: [usize; 3]) {
    eventually(&format!("the pods are {expected:?}"), || {
        let pods = w.api.read(&format!("/api/v1/namespaces/{}/pods", w.ns));
        let count = |field: &str, value: Value| {
            pods["items"].items().iter().filter(|pod| pod["spec"][field] == value).count()
        };
        let gate = json!([{"name": "mainstay.dev/subnet"}]);
        [count("nodeName", json!("a")), count("nodeName", json!("b")), count("schedulingGates", gate)]
            == expected
    });
}

#[test]
fn a_burst_takes_the_last_addresses_and_the_rest_wait_for_more() {
    let mut w = zones([6, 44]);
    std::thread::scope(|scope| {
        for number in 0..60 {
            let (api, pod) = (&w.api, unstarted(&w.pod(&format!("p{number}"))));
            scope.spawn(move || api.create_as("user", &pod));
        }
    });
    comes_to(&w, [6, 44, 10]);
    let spread = w.spread("s", &[]);
    w.condition(&spread, "Ready", "False", &["PodsStuck", "needs an address in a or b"]);
    eventually("all ten are named", || w.api.get(&spread)["status"]["stuckPods"].items().len() == 10);
    w.settle();

    // What is on its way is read from the pods, so another process counts the same.
    w.kill();
    resize(&w, "a", 9);
    w.start(&FLAGS);
    comes_to(&w, [9, 44, 7]);
    w.api.delete(&spread);
    eventually("no pod is left at the gate", || !w.kubectl("get pods").contains("SchedulingGated"));
}

#[test]
fn pods_spread_evenly_while_the_small_zone_has_room() {
    let w = zones([4, 200]);
    let pod = unstarted(&w.pod("p"));
    w.api.create_as(
        "user",
        &w.deployment("web").with(json!({"spec": {"replicas": 20}})).with_pod(pod["spec"].clone()),
    );
    comes_to(&w, [4, 16, 0]);
}

#[test]
fn a_pod_waits_for_an_address_in_the_zone_of_its_volume() {
    let w = zones([1, 200]);
    let squatter =
        w.pod("squatter").with(json!({"metadata": {"namespace": "default"}, "spec": {"nodeName": "a"}}));
    occupy(&w, &squatter, "10.0.0.7");
    w.condition(&w.spread("s", &[]), "Ready", "True", &["1 of 2"]);
    let claim = w.claim("data");
    w.api.create_as("user", &claim);
    let volumes = json!([{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]);
    w.api.create_as("user", &w.pod("db").with(json!({"spec": {"volumes": volumes}})));

    // The volume comes after the pod, as it does from a provisioner.
    let in_a = json!({"nodeSelectorTerms": [{"matchExpressions": [{"key": ZONE, "operator": "In", "values": ["a"]}]}]});
    let spec = json!({"capacity": {"storage": "1Gi"}, "accessModes": ["ReadWriteOnce"], "local": {"path": "/disk"}, "nodeAffinity": {"required": in_a}});
    w.api.create_as("user", &cluster_object("v1", "PersistentVolume", "disk").with(json!({"spec": spec})));
    w.edit(&claim, json!({"spec": {"volumeName": "disk"}}));
    w.condition(&w.spread("s", &[]), "Ready", "False", &["pod db needs an address in a,"]);
    w.api.delete(&squatter);
    comes_to(&w, [1, 0, 0]);
    w.condition(&w.spread("s", &[]), "Ready", "True", &[]);
}

#[test]
fn a_pod_that_is_stranded_in_a_disabled_subnet_is_replaced_unless_nothing_would_make_another() {
    let w = zones([200, 200]);
    // They are all given both zones, and the scheduler will insist on `a`.
    let in_a = json!({"matchExpressions": [{"key": ZONE, "operator": "In", "values": ["a"]}]});
    let preferred =
        json!({"preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 100, "preference": in_a}]});
    let ignored = json!({"maxSkew": 99, "topologyKey": ZONE, "whenUnsatisfiable": "DoNotSchedule", "labelSelector": {}});
    let spec = json!({"nodeSelector": {"gpu": "yes"}, "affinity": {"nodeAffinity": preferred}, "topologySpreadConstraints": [ignored]});
    let (bare, job) =
        (w.pod("bare").with(json!({"spec": spec})), w.job("once", "app:1").with_pod(spec.clone()));
    let workloads = ["Deployment", "StatefulSet"]
        .map(|kind| w.workload(kind, &kind.to_lowercase()).with_pod(spec.clone()));
    for object in workloads.iter().chain([&bare, &job]) {
        w.api.create_as("user", object);
    }
    eventually("all four wait", || w.kubectl("get pods").matches("Pending").count() == 4);
    w.edit(&subnet("a", 0), json!({"spec": {"disabled": true}}));
    w.condition(&w.spread("s", &[]), "Ready", "True", &["1 of 2"]);
    for name in ["a", "b"] {
        w.edit(&node(name, None), json!({"metadata": {"labels": {"gpu": "yes"}}}));
    }
    comes_to(&w, [0, 3, 0]);
    eventually("the Job is done, with no retry spent", || w.api.get(&job)["status"]["succeeded"] == 1);
    assert!(w.api.get(&job)["status"]["failed"].is_null());
    eventually("events tell of it", || w.kubectl("get events").matches("StrandedPodDeleted").count() == 3);
    w.condition(
        &w.spread("s", &[]),
        "Ready",
        "False",
        &["PodsStuck", "pod bare cannot be bound", "no enabled subnet"],
    );
    w.edit(&subnet("a", 0), json!({"spec": {"disabled": false}}));
    comes_to(&w, [1, 3, 0]);
    w.condition(&w.spread("s", &[]), "Ready", "True", &[]);
}

#[test]
fn a_zone_whose_nodes_are_dead_or_cordoned_does_not_stop_the_others() {
    let w = zones([200, 200]);
    let taints = json!([{"key": "node.kubernetes.io/unreachable", "effect": "NoSchedule"}]);
    w.edit(&node("a", None), json!({"spec": {"taints": taints}}));
    w.api.create_as("user", &w.deployment("web").with(json!({"spec": {"replicas": 6}})));
    comes_to(&w, [0, 6, 0]);
}

#[test]
fn a_replica_that_has_not_seen_the_namespaces_spread_lets_no_pod_by_unplaced() {
    let w = zones([200, 200]);
    let mut caller = Caller::connect(w.operator().webhook_port, &ca_bundle(&w.api)).unwrap();
    let mut is_allowed = |pod: Value| caller.post(POD_HOOK, &review(&pod)).1["response"]["allowed"] == true;
    assert!(!is_allowed(w.pod("p").with(json!({"metadata": {"namespace": "unseen"}}))));
    // The API server goes on calling for a moment after the last spread has gone.
    w.api.delete(&w.spread("s", &[]));
    eventually("it is gone", || w.operator().metric("mainstay_spreads", "") == 0.0);
    assert!(is_allowed(w.pod("p")));
}
