//! Holds the cluster against a version, with no word from the tool that applied it.

use mainstay::util::json::Json;
use serde_json::Value;

use crate::support::{
    api::{Api, path},
    objects::name,
};

/// Helm and Config Sync put their own names there.
const MANAGED_BY: &str = "app.kubernetes.io/managed-by";

/// The first object that is missing, lacks what its manifest says, or is a workload that has not rolled out.
pub fn first_difference(api: &Api, objects: &[Value]) -> Option<String> {
    objects.iter().find_map(|object| {
        let live = api.get(object);
        let difference = difference(object, &live).or_else(|| unfinished(&live))?;
        Some(format!("{}: {difference}", name(object)))
    })
}

/// The first object that only the old version has, and that still exists. mainstay keeps a dropped CRD.
pub fn first_leftover(api: &Api, old: &[Value], new: &[Value]) -> Option<String> {
    let kept: Vec<String> = new.iter().map(path).collect();
    let is_dropped =
        |object: &&Value| object["kind"] != "CustomResourceDefinition" && !kept.contains(&path(object));
    old.iter().filter(is_dropped).find(|object| api.exists(object)).map(name)
}

/// The server adds defaults and each tool its labels, so `live` may have more fields. The server drops zero values.
fn difference(wanted: &Value, live: &Value) -> Option<String> {
    match wanted {
        Value::Null => None,
        Value::Object(fields) => {
            let mut fields = fields.iter().filter(|(key, _)| *key != MANAGED_BY);
            fields.find_map(|(key, wanted)| Some(format!(".{key}{}", difference(wanted, &live[key])?)))
        }
        Value::Array(items) if items.len() == live.items().len() => {
            let mut pairs = items.iter().zip(live.items()).enumerate();
            pairs.find_map(|(index, (wanted, live))| Some(format!("[{index}]{}", difference(wanted, live)?)))
        }
        _ if wanted == live || (wanted.is_number() && wanted.as_f64() == live.as_f64()) => None,
        _ if live.is_null() && (*wanted == "" || *wanted == 0 || *wanted == false) => None,
        _ => Some(format!(" is {live}, not {wanted}")),
    }
}

fn unfinished(live: &Value) -> Option<String> {
    let status = &live["status"];
    let (wanted, counts) = match live["kind"].text() {
        "Deployment" => (&live["spec"]["replicas"], ["updatedReplicas", "availableReplicas"]),
        "DaemonSet" => (&status["desiredNumberScheduled"], ["updatedNumberScheduled", "numberAvailable"]),
        _ => return None,
    };
    let is_current = status["observedGeneration"] == live["metadata"]["generation"];
    let is_done = is_current && counts.iter().all(|count| status[count] == *wanted);
    (!is_done).then(|| format!("has not rolled out: {status}"))
}
