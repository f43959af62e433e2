//! Reads a pod's required node affinity.

use serde_json::Value;

use crate::util::json::Json;

pub const REQUIRED_AFFINITY: [&str; 4] =
    ["spec", "affinity", "nodeAffinity", "requiredDuringSchedulingIgnoredDuringExecution"];

pub fn required_affinity(pod: &Value) -> &Value {
    REQUIRED_AFFINITY.iter().fold(pod, |value, key| &value[key])
}

/// The one node that a pod can run on: named outright, or as the DaemonSet controller names it.
pub fn tied_node(pod: &Value) -> Option<&str> {
    fn named(term: &Value) -> Option<&str> {
        let field = term["matchFields"]
            .items()
            .iter()
            .find(|field| field["key"] == "metadata.name" && field["operator"] == "In")?;
        if let [name] = field["values"].items() { name.as_str() } else { None }
    }
    pod["spec"]["nodeName"].as_str().filter(|name| !name.is_empty()).or_else(|| {
        let (first, rest) = required_affinity(pod)["nodeSelectorTerms"].items().split_first()?;
        named(first).filter(|name| rest.iter().all(|term| named(term) == Some(name)))
    })
}
