//! The names of Multus's networks, as `namespace/name` or `name`.

use serde_json::Value;

use crate::util::json::Json;

pub const DEFAULT_NETWORK: &str = "v1.multus-cni.io/default-network";

/// The network of a pod's first interface. Empty if that is the cluster's, which only the CNI's settings name.
pub fn network_of(pod: &Value) -> String {
    let text = pod["metadata"]["annotations"][DEFAULT_NETWORK].text();
    let Ok(Value::Array(listed)) = serde_json::from_str(text) else {
        return text.split([',', '@']).next().unwrap_or_default().trim().into();
    };
    let first = listed.first().unwrap_or(&Value::Null);
    format!("{}/{}", first["namespace"].text(), first["name"].text()).trim_start_matches('/').into()
}

/// A name with no namespace is in the CNI's own, which may be any.
pub fn may_be_same(one: &str, other: &str) -> bool {
    let is_within = |long: &str, short: &str| long.split_once('/').is_some_and(|(_, name)| name == short);
    one == other || is_within(one, other) || is_within(other, one)
}
