//! Fills a real API server with a cluster at Kubernetes' stated limits.
//!
//! One object of each kind goes through the API, and so gets its defaults and field managers. Its copies go
//! straight into etcd, which takes a fraction of the time.

use base64::{Engine, prelude::BASE64_STANDARD};
use futures::{StreamExt, stream};
use mainstay::util::json::Json;
use serde_json::{Value, json};

use crate::{
    admission::{self, ZONES},
    rig::Rig,
    support::{
        RUNTIME,
        api::{Api, path},
        objects::{Objects, With, cluster_object, namespace},
    },
};

pub const NODES: usize = 5000;
/// With the DaemonSet's pod on each node, they make 150,000.
pub const APP_PODS: usize = 145_000;
const CLAIMS: usize = 20_000;
/// The other claims belong to custom resources.
const PODS_CLAIMS: usize = 1000;
const WIDGETS: usize = 50_000;
const TEAMS: usize = 100;
const APPS: usize = 1000;
pub const GROUP: &str = "example.com";
const LONG_AGO: &str = "2025-01-01T00:00:00Z";

pub fn team(index: usize) -> Objects {
    Objects { ns: format!("team-{}", index % TEAMS) }
}

pub fn widget(index: usize, name: &str) -> Value {
    let spec = json!({"size": 3, "notes": "x".repeat(500)});
    team(index).object(&format!("{GROUP}/v1"), "Widget", name).with(json!({"spec": spec}))
}

pub fn app_pod(index: usize) -> Value {
    admission::pod(index).with(json!({"metadata": {"namespace": team(index).ns}}))
}

pub fn namespaces() -> Vec<Value> {
    (0..TEAMS).flat_map(|index| [namespace(&team(index).ns), team(index).account("default")]).collect()
}

pub fn spreads() -> Vec<Value> {
    (0..APPS).map(|app| admission::spread(&team(app), app)).collect()
}

fn uid(kind: u8, index: usize) -> String {
    uuid::Uuid::from_u64_pair(kind.into(), index as u64).to_string()
}

fn owned_by(api_version: &str, kind: &str, name: &str, uid: &str) -> Value {
    json!([{"apiVersion": api_version, "kind": kind, "name": name, "uid": uid, "controller": true}])
}

pub fn pod_status(is_ready: bool) -> Value {
    let state = match is_ready {
        true => json!({"running": {"startedAt": LONG_AGO}, "waiting": null}),
        false => json!({"running": null, "waiting": {"reason": "ImagePullBackOff"}}),
    };
    let ready = if is_ready { "True" } else { "False" };
    let conditions = ["PodReadyToStartContainers", "Initialized", "Ready", "ContainersReady", "PodScheduled"]
        .map(|kind| json!({"type": kind, "status": if kind.ends_with("Ready") { ready } else { "True" }, "lastTransitionTime": LONG_AGO}));
    let container = json!({"name": "app", "ready": is_ready, "restartCount": 0, "image": "example.com/app:1.2.3", "imageID": "a".repeat(90), "state": state});
    json!({"phase": "Running", "conditions": conditions, "containerStatuses": [container]})
}

struct Etcd<'a> {
    rig: &'a Rig,
    gateway: Api,
}

impl Etcd<'_> {
    /// Stores `count` copies of the sample, each with its merge patch.
    fn copy(&self, prefix: &str, sample: Value, status: Value, count: usize, patch: impl Fn(usize) -> Value) {
        let api = &self.rig.plane.api;
        api.create_as("kube-controller-manager", &sample);
        api.patch_subresource("kubelet", &sample, "status", json!({"status": status}));
        let stored = api
            .get(&sample)
            .with(json!({"metadata": {"resourceVersion": null, "creationTimestamp": LONG_AGO}}));
        api.patch_as("bench", &sample, &json!({"metadata": {"finalizers": null}}));
        assert_eq!(api.call("DELETE", &path(&sample), "json", &json!({"gracePeriodSeconds": 0})).0, 200);
        let put = |index: usize| {
            let object = stored.with(patch(index));
            let [namespace, name] = ["namespace", "name"].map(|key| object["metadata"][key].text());
            let key = format!("/registry/{prefix}/{namespace}/{name}").replace("//", "/");
            let [key, value] = [key, object.to_string()].map(|text| BASE64_STANDARD.encode(text));
            json!({"requestPut": {"key": key, "value": value}})
        };
        RUNTIME.block_on(stream::iter(0..count).chunks(100).for_each_concurrent(2, async |batch| {
            let puts: Value = batch.into_iter().map(put).collect();
            let (code, answer) =
                self.gateway.send("POST", "/v3/kv/txn", "json", &json!({"success": puts})).await;
            assert_eq!(code, 200, "{answer}");
        }));
        eprintln!("stored {count} of {prefix}, of {} bytes each", stored.to_string().len());
    }
}

/// `agent` and `database` are live objects of the release: a DaemonSet, and a Widget that gets a claim.
///
/// Node 0 is dead, and the agent on node 1 cannot start. The last pod, a bare one, alone uses the ConfigMap and the
/// PriorityClass called `used`, and the last Widget alone has `spec.legacy`.
pub fn populate(rig: &Rig, agent: &Value, database: &Value) {
    let config = kube::Config::new(format!("http://127.0.0.1:{}", rig.plane.etcd_port).parse().unwrap());
    let etcd = Etcd { rig, gateway: Api(RUNTIME.block_on(async { config.try_into().unwrap() })) };

    let images: Value = (0..50)
        .map(|n| json!({"names": [format!("example.com/image-{n}@sha256:{:064}", n)], "sizeBytes": 1}))
        .collect();
    let ready = |status: &str| json!([{"type": "Ready", "status": status, "lastTransitionTime": LONG_AGO}]);
    let status = json!({"images": images, "conditions": ready("True")});
    etcd.copy("minions", cluster_object("v1", "Node", "sample"), status, NODES, |n| {
        let labels = json!({"topology.kubernetes.io/zone": ZONES[n % 3], "kubernetes.io/hostname": format!("node-{n}")});
        let metadata = json!({"name": format!("node-{n}"), "uid": uid(0, n), "labels": labels});
        json!({"metadata": metadata, "status": {"conditions": ready(if n == 0 { "Unknown" } else { "True" })}})
    });

    let sample = app_pod(0).with(json!({"metadata": {"name": "sample"}, "spec": {"nodeName": "node-0"}}));
    etcd.copy("pods", sample.clone(), pod_status(true), APP_PODS, |n| {
        let (zone, host) = (n % 3, 2 + n / 3);
        let address = format!("10.{zone}.{}.{}", host / 256, host % 256);
        let owner = owned_by("apps/v1", "ReplicaSet", &format!("app-{}-7d9c5b8f64", n % APPS), &uid(1, n % APPS));
        let owner = (n < APP_PODS - 1).then_some(owner);
        let metadata = app_pod(n)["metadata"].with(json!({"uid": uid(2, n), "ownerReferences": owner}));
        let mut spec = json!({"nodeName": format!("node-{}", 3 + n % 1600 * 3 + zone)});
        if n == APP_PODS - 1 {
            spec = spec.with(json!({"priorityClassName": "used", "volumes": [{"name": "v", "configMap": {"name": "used"}}]}));
        }
        json!({"metadata": metadata, "spec": spec, "status": {"podIP": address, "podIPs": [{"ip": address}]}})
    });
    etcd.copy("pods", sample, pod_status(true), NODES, |n| {
        let mut status = pod_status(n > 1);
        // The dead node last reported its container as running.
        if n == 0 {
            status["containerStatuses"] = pod_status(true)["containerStatuses"].take();
        }
        let labels = json!({"app": "agent", "pod-template-generation": "2", "controller-revision-hash": "new", "pod-template-hash": null});
        let owner = owned_by("apps/v1", "DaemonSet", "agent", agent["metadata"]["uid"].text());
        let metadata = json!({"namespace": agent["metadata"]["namespace"], "name": format!("agent-{n}"), "uid": uid(3, n), "labels": labels, "ownerReferences": owner});
        json!({"metadata": metadata, "spec": {"nodeName": format!("node-{n}"), "hostNetwork": true}, "status": status})
    });

    etcd.copy(&format!("{GROUP}/widgets"), widget(0, "sample"), json!({"phase": "Ready"}), WIDGETS, |n| {
        let metadata = json!({"namespace": team(n).ns, "name": format!("widget-{n}"), "uid": uid(4, n)});
        json!({"metadata": metadata, "spec": {"legacy": (n == WIDGETS - 1).then_some(true)}})
    });
    etcd.copy("persistentvolumeclaims", team(0).claim("sample"), json!({"phase": "Bound"}), CLAIMS, |n| {
        let of_widget = |name: &str, uid: &str| owned_by(&format!("{GROUP}/v1"), "Widget", name, uid);
        let owner = match n {
            0 => of_widget("database", database["metadata"]["uid"].text()),
            1..=PODS_CLAIMS => owned_by("v1", "Pod", app_pod(n)["metadata"]["name"].text(), &uid(2, n)),
            _ => of_widget(&format!("widget-{n}"), &uid(4, n)),
        };
        json!({"metadata": {"namespace": team(n).ns, "name": format!("data-{n}"), "uid": uid(5, n), "ownerReferences": owner}})
    });

    // A list is served from the server's cache, once that has caught up.
    let lists =
        ["/api/v1/nodes", "/api/v1/pods", "/api/v1/persistentvolumeclaims", "/apis/example.com/v1/widgets"];
    for (list, count) in lists.into_iter().zip([NODES, APP_PODS + NODES, CLAIMS, WIDGETS + 1]) {
        rig.await_that(|| {
            let url = format!("{list}?resourceVersion=1&resourceVersionMatch=NotOlderThan&limit=1");
            rig.plane.api.call("GET", &url, "json", &Value::Null).1["metadata"]["remainingItemCount"]
                == count - 1
        });
    }
}
