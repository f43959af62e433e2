//! Where a pod's spec is in an object, and the configuration that it reads.

use serde_json::Value;

use crate::{
    api::object_id::{CONFIG_MAP, GroupKind, JOB, POD, SECRET},
    util::json::Json,
};

pub fn pod_spec<'a>(kind: GroupKind, object: &'a Value) -> Option<&'a Value> {
    match kind {
        POD => Some(&object["spec"]),
        ("apps", "DaemonSet" | "Deployment" | "ReplicaSet" | "StatefulSet")
        | ("", "ReplicationController")
        | JOB => Some(&object["spec"]["template"]["spec"]),
        ("batch", "CronJob") => Some(&object["spec"]["jobTemplate"]["spec"]["template"]["spec"]),
        _ => None,
    }
}

/// The ordinal from which a workload's controller replaces pods when the template changes. `None` if it replaces none.
pub fn first_updated_pod(workload_spec: &Value) -> Option<i64> {
    let strategy = &workload_spec["updateStrategy"];
    (workload_spec["paused"] != true && strategy["type"] != "OnDelete")
        .then(|| strategy["rollingUpdate"]["partition"].as_i64().unwrap_or(0))
}

/// The names of the ConfigMaps and Secrets in its environment and volumes. Many are null.
pub fn configuration(pod: &Value) -> Vec<(GroupKind<'static>, &Value)> {
    let mut named = Vec::new();
    for container in
        ["containers", "initContainers", "ephemeralContainers"].iter().flat_map(|key| pod[key].items())
    {
        for source in container["envFrom"].items() {
            named.extend([
                (CONFIG_MAP, &source["configMapRef"]["name"]),
                (SECRET, &source["secretRef"]["name"]),
            ]);
        }
        for source in container["env"].items().iter().map(|variable| &variable["valueFrom"]) {
            named.extend([
                (CONFIG_MAP, &source["configMapKeyRef"]["name"]),
                (SECRET, &source["secretKeyRef"]["name"]),
            ]);
        }
    }
    for volume in pod["volumes"].items() {
        for source in volume["projected"]["sources"].items().iter().chain([volume]) {
            named.extend([(CONFIG_MAP, &source["configMap"]["name"]), (SECRET, &source["secret"]["name"])]);
        }
        // `secret`, `csi` and the in-tree storage drivers each name a Secret in one of these ways.
        for driver in volume.as_object().into_iter().flat_map(|volume| volume.values()) {
            let secrets = [
                &driver["secretName"],
                &driver["secretRef"]["name"],
                &driver["nodePublishSecretRef"]["name"],
            ];
            named.extend(secrets.map(|name| (SECRET, name)));
        }
    }
    named
}
