//! The one sidecar that the plugin's own parameters describe. Any change to what this builds restarts the
//! instances of every Cluster that has one.

use std::path::Path;

use serde_json::{Value, json};

use super::super::parameters::{CONTROLLER_PATH, DATA_ROOT, Sidecar};
use crate::util::json::Json;

pub const VOLUME: &str = "backups";

/// Adds or replaces by name, and fails rather than replace what someone else put in the pod.
pub fn add(pod: &mut Value, postgres: &Value, sidecar: &Sidecar) -> Result<(), String> {
    let named = |list: &str, name: &str| pod["spec"][list].items().iter().find(|item| item["name"] == name);
    if named("containers", sidecar.name).is_some()
        || named("initContainers", sidecar.name).is_some_and(|other| other["image"] != sidecar.image)
    {
        return Err(format!("the pod has another container named {}; set containerName", sidecar.name));
    }
    if !sidecar.claim.is_empty()
        && named("volumes", VOLUME)
            .is_some_and(|other| other["persistentVolumeClaim"]["claimName"] != sidecar.claim)
    {
        return Err(format!("the pod has another volume named {VOLUME}, which pvc needs"));
    }
    // As an init container that keeps running, it starts before PostgreSQL and stops after it.
    let mut container = json!({
        "name": sidecar.name,
        "image": sidecar.image,
        "imagePullPolicy": sidecar.pull_policy,
        "restartPolicy": "Always",
        "resources": {},
        "volumeMounts": mounts(postgres, sidecar),
    });
    if postgres["securityContext"].is_object() {
        container.set(&["securityContext"], postgres["securityContext"].clone());
    }
    if !sidecar.command.is_empty() {
        container.set(&["command"], json!(sidecar.command));
    }
    if !sidecar.secret_name.is_empty() {
        let reference = json!({"secretKeyRef": {"name": sidecar.secret_name, "key": sidecar.secret_key}});
        container.set(&["env"], json!([{"name": sidecar.secret_env, "valueFrom": reference}]));
    }
    // Equal requests and limits keep a Guaranteed pod Guaranteed.
    for (resource, amount) in [("cpu", sidecar.cpu), ("memory", sidecar.memory)]
        .into_iter()
        .filter(|(_, amount)| !amount.is_empty())
    {
        ["requests", "limits"]
            .into_iter()
            .for_each(|side| container.set(&["resources", side, resource], amount.into()));
    }
    put(pod, "initContainers", container);
    if !sidecar.claim.is_empty() {
        put(pod, "volumes", json!({"name": VOLUME, "persistentVolumeClaim": {"claimName": sidecar.claim}}));
    }
    Ok(())
}

fn mounts(postgres: &Value, sidecar: &Sidecar) -> Vec<Value> {
    let mut mounts = vec![json!({"name": "scratch-data", "mountPath": CONTROLLER_PATH})];
    mounts.extend(
        (!sidecar.claim.is_empty()).then(|| json!({"name": VOLUME, "mountPath": sidecar.mount_path})),
    );
    let is_data = |mount: &&Value| {
        sidecar.data_access != "none" && Path::new(mount["mountPath"].text()).starts_with(DATA_ROOT)
    };
    for mut mount in postgres["volumeMounts"].items().iter().filter(is_data).cloned() {
        if sidecar.data_access == "readOnly" {
            mount.set(&["readOnly"], true.into());
        }
        mounts.push(mount);
    }
    mounts
}

fn put(pod: &mut Value, list: &str, item: Value) {
    match pod.items_mut(&format!("/spec/{list}")).iter_mut().find(|existing| existing["name"] == item["name"])
    {
        Some(existing) => *existing = item,
        None => pod.append(&["spec", list], item),
    }
}
