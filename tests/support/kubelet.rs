//! Stands in for the kubelets: it runs nothing, and reports each bound pod by its image's name.
//!
//! | Pod | Reported as |
//! |---|---|
//! | A Secret or ConfigMap volume is missing, or its node's name contains `lost` | nothing |
//! | Image contains `broken` | `ImagePullBackOff` |
//! | Image contains `crashing` | `CrashLoopBackOff` |
//! | A Job's, and the image contains `fails` | failed |
//! | A Job's, and the image does not contain `endless` | succeeded |
//! | Any other | running and ready |

use std::{collections::HashMap, time::Duration};

use futures::StreamExt;
use k8s_openapi::api::core::v1::Pod;
use kube::runtime::{WatchStreamExt, watcher};
use mainstay::util::json::Json;
use serde_json::{Value, json};
use tokio_util::task::AbortOnDropHandle;

use super::{
    RUNTIME,
    api::{Api, path},
};

pub fn node(name: &str, zone: Option<&str>) -> Value {
    let room = json!({"cpu": "1000", "memory": "1000Gi", "pods": "5000", "cce.baidubce.com/ip": "5000"});
    let mut labels = json!({"kubernetes.io/os": "linux", "kubernetes.io/hostname": name});
    zone.into_iter().for_each(|zone| labels.set(&["topology.kubernetes.io/zone"], zone.into()));
    let status =
        json!({"capacity": room, "allocatable": room, "conditions": [{"type": "Ready", "status": "True"}]});
    json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": name, "labels": labels}, "status": status})
}

pub fn start(api: &Api) -> AbortOnDropHandle<()> {
    for name in ["node-a", "node-b"] {
        api.create_as("kubelet", &node(name, None));
    }
    AbortOnDropHandle::new(RUNTIME.spawn(run(api.clone())))
}

async fn run(api: Api) {
    let mut pods = watcher(kube::Api::<Pod>::all(api.0.clone()), Default::default())
        .default_backoff()
        .applied_objects()
        .boxed();
    let mut waiting: HashMap<String, Value> = HashMap::new();
    let mut retry = tokio::time::interval(Duration::from_millis(200));
    loop {
        let due = tokio::select! {
            Some(Ok(pod)) = pods.next() => vec![serde_json::to_value(pod).unwrap()],
            _ = retry.tick() => waiting.drain().map(|(_, pod)| pod).collect(),
        };
        for pod in due {
            waiting.remove(&path(&pod));
            if !tend(&api, &pod).await {
                waiting.insert(path(&pod), pod);
            }
        }
    }
}

/// Answers false while the pod waits for a volume.
async fn tend(api: &Api, pod: &Value) -> bool {
    let (metadata, spec) = (&pod["metadata"], &pod["spec"]);
    let image = spec["containers"][0]["image"].text();
    if spec["nodeName"].text().contains("lost") {
        return true;
    } else if !metadata["deletionTimestamp"].is_null() {
        let options = json!({"gracePeriodSeconds": 0, "preconditions": {"uid": metadata["uid"]}});
        api.send("DELETE", &path(pod), "json", &options).await;
        return true;
    }
    if spec["nodeName"].is_null()
        || pod["status"]["phase"] != "Pending"
        || pod["status"]["containerStatuses"].is_array()
    {
        return true;
    }
    for volume in spec["volumes"].items() {
        for (source, key, plural) in
            [("secret", "secretName", "secrets"), ("configMap", "name", "configmaps")]
        {
            let Some(name) = volume[source][key].as_str().filter(|_| volume[source]["optional"] != true)
            else {
                continue;
            };
            let url = format!("/api/v1/namespaces/{}/{plural}/{name}", metadata["namespace"].text());
            if api.send("GET", &url, "json", &Value::Null).await.0 != 200 {
                return false;
            }
        }
    }
    let container = |state: Value, restarts: u8| {
        let name = &spec["containers"][0]["name"];
        json!([{"name": name, "image": image, "imageID": "", "ready": state["running"].is_object(), "restartCount": restarts, "state": state}])
    };
    let waiting = |reason: &str| json!({"waiting": {"reason": reason}});
    let status = if image.contains("broken") {
        json!({"containerStatuses": container(waiting("ImagePullBackOff"), 0)})
    } else if image.contains("crashing") {
        json!({"phase": "Running", "containerStatuses": container(waiting("CrashLoopBackOff"), 3)})
    } else if spec["restartPolicy"] == "Always" || image.contains("endless") {
        let ready =
            json!({"type": "Ready", "status": "True", "lastTransitionTime": metadata["creationTimestamp"]});
        // An address reserved for documentation. Nothing dials a pod.
        json!({"phase": "Running", "podIP": "192.0.2.1", "conditions": [ready], "containerStatuses": container(json!({"running": {}}), 0)})
    } else {
        let (phase, code) = if image.contains("fails") { ("Failed", 3) } else { ("Succeeded", 0) };
        json!({"phase": phase, "containerStatuses": container(json!({"terminated": {"exitCode": code}}), 0)})
    };
    let patch = json!({"metadata": {"uid": metadata["uid"]}, "status": status});
    api.send("PATCH", &format!("{}/status", path(pod)), "strategic-merge-patch+json", &patch).await;
    true
}
