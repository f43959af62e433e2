//! The entry that mounts the file, and the argument that names it.
//!
//! A change to either restarts the control plane, so each edit here is one that upstream makes too. That includes
//! leaving alone what upstream has stranded or repeated.

use serde_json::{Value, json};

use super::{Fault, File, KEY, fault, runtime, secret_name};
use crate::util::json::{Json, same_but_for_empties};

const FILES: &str = "machineSelectorFiles";
const ARGUMENTS: &str = "kube-apiserver-arg";
const FLAG: &str = "admission-control-config-file=";
const HASH: &str = "/fileSources/0/secret/items/0/hash";

fn mount_path(cluster: &Value) -> String {
    let runtime = runtime(cluster["spec"]["kubernetesVersion"].text()).unwrap_or_default();
    format!("/etc/rancher/{runtime}/config/rancher-psact.yaml")
}

fn entries(cluster: &Value) -> &[Value] {
    cluster["spec"]["rkeConfig"][FILES].items()
}

fn new_entry(cluster: &Value, hash: &str) -> Value {
    let item = json!({"key": KEY, "path": mount_path(cluster), "hash": hash});
    let secret = json!({"name": secret_name(cluster["metadata"]["name"].text()), "items": [item]});
    json!({"machineLabelSelector": {"matchLabels": {"rke.cattle.io/control-plane-role": "true"}}, "fileSources": [{"secret": secret}]})
}

/// The hash of an entry that mainstay or upstream would have made for this cluster. Any other entry is the user's.
fn managed_hash<'a>(cluster: &Value, entry: &'a Value) -> Option<&'a str> {
    let hash = entry.pointer(HASH).map_or("", Json::text);
    let expected = new_entry(cluster, hash);
    // A label with an empty value still selects.
    let labels = "/machineLabelSelector/matchLabels";
    (same_but_for_empties(entry, &expected) && entry.pointer(labels) == expected.pointer(labels))
        .then_some(hash)
}

/// The hashes that a cluster's managed entries expect of its Secret.
pub fn mounted_hashes(cluster: &Value) -> impl Iterator<Item = &str> {
    entries(cluster).iter().filter_map(|entry| managed_hash(cluster, entry))
}

/// Whether any entry reads the Secret, managed or not.
pub fn reads_secret(cluster: &Value) -> bool {
    let name = secret_name(cluster["metadata"]["name"].text());
    let mut sources = entries(cluster).iter().flat_map(|entry| entry["fileSources"].items());
    sources.any(|source| source["secret"]["name"] == name)
}

fn arguments(cluster: &Value) -> Result<Vec<Value>, Fault> {
    let as_text = |item: &Value| match item {
        Value::String(text) => text.trim().into(),
        Value::Null => "".into(),
        Value::Bool(_) => item.to_string().into(),
        _ if item.as_i64().is_some_and(|number| number.unsigned_abs() < 1_000_000) => item.to_string().into(),
        // Go has its own way to print the rest, none of which is a usable argument.
        _ => item.clone(),
    };
    match &cluster["spec"]["rkeConfig"]["machineGlobalConfig"][ARGUMENTS] {
        Value::Null => Ok(Vec::new()),
        one @ Value::String(_) => Ok(vec![as_text(one)]),
        Value::Array(items) => Ok(items.iter().map(as_text).collect()),
        _ => Err(fault(
            "spec.rkeConfig.machineGlobalConfig",
            format!("{ARGUMENTS} must be a string or a list"),
        )),
    }
}

fn managed_argument(cluster: &Value) -> Value {
    format!("{FLAG}{}", mount_path(cluster)).into()
}

/// Makes the cluster mount this file, or none. `old` is null on a create.
/// Returns a warning if another argument overrides the file.
pub fn mount(cluster: &mut Value, old: &Value, file: Option<&File>) -> Result<Option<String>, Fault> {
    let (mut arguments, mut files) = (arguments(cluster)?, entries(cluster).to_vec());
    // Upstream strands these. The control plane is restarting anyway, for its new runtime.
    if old.is_object() && mount_path(old) != mount_path(cluster) {
        arguments.retain(|argument| *argument != managed_argument(old));
        files.retain(|entry| managed_hash(old, entry).is_none());
    }
    let last = files.iter().rposition(|entry| managed_hash(cluster, entry).is_some());
    let given = last.map(|position| files.remove(position));
    let managed = managed_argument(cluster);
    if let Some(file) = file {
        let stored = entries(old).iter().rfind(|entry| managed_hash(cluster, entry).is_some());
        let entry = entry_for(cluster, file, [given.as_ref(), stored]);
        if !files.iter().any(|other| managed_hash(cluster, other) == managed_hash(cluster, &entry)) {
            files.push(entry);
        }
        if !arguments.contains(&managed) {
            arguments.insert(0, managed.clone());
        }
    } else {
        arguments.retain(|argument| *argument != managed);
    }
    let is_overridden = file.is_some()
        && arguments.iter().any(|argument| argument.text().starts_with(FLAG) && *argument != managed);
    if files != entries(cluster) {
        set_list(cluster, "/spec/rkeConfig", FILES, files);
    }
    set_list(cluster, "/spec/rkeConfig/machineGlobalConfig", ARGUMENTS, arguments);
    Ok(is_overridden
        .then(|| format!("the cluster's own {FLAG} argument may override its Pod Security template")))
}

/// An entry that already has the file stays as it is.
fn entry_for(cluster: &Value, file: &File, known: [Option<&Value>; 2]) -> Value {
    let is_current = |entry: &&Value| managed_hash(cluster, entry).is_some_and(|hash| file.has_hash(hash));
    known.into_iter().flatten().find(is_current).cloned().unwrap_or_else(|| new_entry(cluster, &file.hash))
}

fn set_list(cluster: &mut Value, parent: &str, key: &str, list: Vec<Value>) {
    if list.is_empty() {
        cluster.remove_at(parent, key);
    } else {
        cluster.set(&parent.split('/').skip(1).chain([key]).collect::<Vec<_>>(), list.into());
    }
}

/// What differs from how `mount` would leave the cluster.
pub fn check_mounted(cluster: &Value, file: Option<&File>) -> Vec<Fault> {
    let mut faults = Vec::new();
    let is_right = match file {
        Some(file) => mounted_hashes(cluster).any(|hash| file.has_hash(hash)),
        None => mounted_hashes(cluster).next().is_none(),
    };
    if !is_right {
        faults.push(fault(
            "spec.rkeConfig.machineSelectorFiles",
            "the Pod Security file does not match the cluster's template",
        ));
    }
    match arguments(cluster) {
        Err(fault) => faults.push(fault),
        Ok(arguments) if arguments.contains(&managed_argument(cluster)) != file.is_some() => {
            faults.push(fault(
                "spec.rkeConfig.machineGlobalConfig",
                format!("the {FLAG} argument does not match the cluster's template"),
            ));
        }
        Ok(_) => {}
    }
    faults
}
