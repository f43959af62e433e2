//! Adds a Cluster's sidecars to an instance's pod.

mod inline;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{
    assignment::{Assignment, Revisions, Sidecars, annotate, annotation, revisions},
    definition::Template,
    parameters::{self, Sidecar, field_errors},
};
use crate::util::{digest::Digest, json::Json};

const INJECTED: &str = "mainstay.dev/injected";
/// CloudNativePG compares `env`, but not `args`, `workingDir` and several others. With this, it sees any change.
const REVISION_VARIABLE: &str = "MAINSTAY_SIDECAR_REVISION";
const CONTAINER_LISTS: [&str; 2] = ["initContainers", "containers"];

/// What mainstay added to a pod. It is kept in an annotation, which CloudNativePG does not compare.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Injected {
    pub parameters: Option<Digest>,
    pub definitions: Revisions,
    pub containers: Vec<String>,
    volumes: Vec<String>,
}

impl Injected {
    pub fn of(pod: &Value) -> Self {
        annotation(pod, INJECTED).unwrap_or_default()
    }
}

/// Going on without a sidecar would strip it from every instance, so any doubt is an error. Running pods
/// then stay, and new ones wait.
pub fn inject(pod: &mut Value, cluster: &Value) -> Result<(), String> {
    let names = parameters::definitions(cluster);
    let assignment = match Assignment::of(cluster) {
        _ if names.is_empty() || parameters::entry(cluster).is_none() => Assignment::default(),
        Some(assignment) => assignment,
        None => return Err(format!("waiting for a valid PostgresSidecar for each of: {}", names.join(", "))),
    };
    inject_these(pod, cluster, assignment.for_instance(pod["metadata"]["name"].text()))
}

/// Replaces whatever an earlier pass added: CloudNativePG sends each new pod through twice.
pub fn inject_these(pod: &mut Value, cluster: &Value, sidecars: &Sidecars) -> Result<(), String> {
    let inline = parameters::validate(cluster).map_err(|invalid| field_errors(&invalid).to_string())?;
    let earlier = Injected::of(pod);
    let is_done = earlier.parameters == inline.as_ref().map(|sidecar| sidecar.revision)
        && earlier.definitions == revisions(sidecars);
    if is_done || pod["metadata"]["labels"]["cnpg.io/podRole"] != "instance" || postgres(pod).is_null() {
        return Ok(());
    }
    let mut changed = pod.clone();
    remove(&mut changed, &earlier);
    let injected = add(&mut changed, inline.as_ref(), sidecars)?;
    check_mounts(&changed, sidecars, &[])?;
    annotate(&mut changed, INJECTED, &injected);
    *pod = changed;
    Ok(())
}

/// A volume whose name has one of these prefixes is taken to exist.
fn check_mounts(pod: &Value, sidecars: &Sidecars, prefixes: &[&str]) -> Result<(), String> {
    let exists = |name: &Value| {
        !named(pod, "volumes", name).is_null()
            || prefixes.iter().any(|prefix| name.text().starts_with(prefix))
    };
    for container in sidecars.values().flat_map(|template| &template.containers) {
        let mut mounted = container["volumeMounts"].items().iter().map(|mount| &mount["name"]);
        if let Some(volume) = mounted.find(|name| !exists(name)) {
            return Err(format!(
                "container {} mounts {volume}, and the pod has no such volume",
                container["name"]
            ));
        }
    }
    Ok(())
}

/// Whether the sidecars fit into this Cluster's instances, as far as that shows before there is one.
pub fn check_fit(cluster: &Value, inline: Option<&Sidecar>, sidecars: &Sidecars) -> Result<(), String> {
    let pod = any_instance_with(inline, sidecars)?;
    let others_add_volumes = cluster["spec"]["plugins"].items().len() > 1
        || cluster["metadata"]["annotations"]["cnpg.io/podPatch"].is_string();
    if others_add_volumes { Ok(()) } else { check_mounts(&pod, sidecars, &["tbs-", "ext-"]) }
}

/// Tries the sidecars on the names and ports that CloudNativePG may use in any instance.
pub fn any_instance_with(inline: Option<&Sidecar>, sidecars: &Sidecars) -> Result<Value, String> {
    let ports = [("postgresql", 5432), ("metrics", 9187), ("status", 8000)]
        .map(|(name, port)| json!({"name": name, "containerPort": port}));
    let volumes = ["pgdata", "pg-wal", "scratch-data", "shm", "projected", "plugins", "kube-api-access"];
    let mut pod = json!({"spec": {
        "initContainers": [{"name": "bootstrap-controller"}],
        "containers": [{"name": "postgres", "ports": ports}],
        "volumes": volumes.map(|name| json!({"name": name})),
    }});
    add(&mut pod, inline, sidecars)?;
    Ok(pod)
}

fn named<'a>(pod: &'a Value, list: &str, name: &Value) -> &'a Value {
    pod["spec"][list].items().iter().find(|item| item["name"] == *name).unwrap_or(&Value::Null)
}

fn postgres(pod: &Value) -> &Value {
    named(pod, "containers", &"postgres".into())
}

fn remove(pod: &mut Value, injected: &Injected) {
    let lists = CONTAINER_LISTS.map(|list| (list, &injected.containers));
    for (list, names) in lists.into_iter().chain([("volumes", &injected.volumes)]) {
        if let Some(Value::Array(items)) = pod.pointer_mut(&format!("/spec/{list}")) {
            items.retain(|item| !names.iter().any(|name| item["name"] == *name));
        }
    }
}

fn add(pod: &mut Value, inline: Option<&Sidecar>, sidecars: &Sidecars) -> Result<Injected, String> {
    let original = pod.clone();
    let mut injected = Injected { definitions: revisions(sidecars), ..Injected::default() };
    if let Some(sidecar) = inline {
        inline::add(pod, postgres(&original), sidecar)?;
        injected.parameters = Some(sidecar.revision);
        injected.containers.push(sidecar.name.into());
        injected.volumes.extend((!sidecar.claim.is_empty()).then(|| inline::VOLUME.into()));
    }
    for (name, template) in sidecars {
        let clash = |what: String| format!("the pod already has {what}, which PostgresSidecar {name} needs");
        for volume in &template.volumes {
            let is_ours = injected.volumes.iter().any(|name| volume["name"] == *name);
            match named(pod, "volumes", &volume["name"]) {
                // Two definitions share a volume by both listing it.
                other if is_ours && other == volume => continue,
                Value::Null => pod.append(&["spec", "volumes"], volume.clone()),
                _ => return Err(clash(format!("a volume named {}", volume["name"]))),
            }
            injected.volumes.push(volume["name"].text().into());
        }
        for container in &template.containers {
            if let Some(what) = taken(pod, container) {
                return Err(clash(what));
            }
            let list = if template.essential { "initContainers" } else { "containers" };
            pod.append(&["spec", list], completed(container, name, template, &original));
            injected.containers.push(container["name"].text().into());
        }
    }
    Ok(injected)
}

/// The name or port that another container has. They all share one network.
fn taken(pod: &Value, container: &Value) -> Option<String> {
    let mut others = CONTAINER_LISTS.into_iter().flat_map(|list| pod["spec"][list].items());
    let used: Vec<&Value> = others.clone().flat_map(|other| other["ports"].items()).collect();
    if others.any(|other| other["name"] == container["name"]) {
        return Some(format!("a container named {}", container["name"]));
    }
    let address =
        |port: &Value| format!("{}/{}", port["containerPort"], port["protocol"].as_str().unwrap_or("TCP"));
    container["ports"].items().iter().find_map(|port| {
        if used.iter().any(|other| address(other) == address(port)) {
            return Some(format!("the port {}", address(port)));
        }
        let is_name_taken =
            port["name"].is_string() && used.iter().any(|other| other["name"] == port["name"]);
        is_name_taken.then(|| format!("a port named {}", port["name"]))
    })
}

/// `instance` is the pod as CloudNativePG built it.
fn completed(container: &Value, name: &str, template: &Template, instance: &Value) -> Value {
    let mut container = container.clone();
    container.append(&["env"], json!({"name": REVISION_VARIABLE, "value": template.revision(name)}));
    if template.essential {
        container.set(&["restartPolicy"], "Always".into());
    }
    // So it passes whichever Pod Security level PostgreSQL passes.
    for (key, value) in postgres(instance)["securityContext"].as_object().into_iter().flatten() {
        if container["securityContext"][key].is_null() {
            container.set(&["securityContext", key], value.clone());
        }
    }
    for mount in container.items_mut("/volumeMounts") {
        let is_data = named(instance, "volumes", &mount["name"])["persistentVolumeClaim"].is_object();
        if is_data && mount["readOnly"].is_null() {
            mount.set(&["readOnly"], true.into());
        }
    }
    container
}

#[cfg(test)]
mod tests;
