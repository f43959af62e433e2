//! Keeps the plugin and its sidecars out of the way of failover. CloudNativePG stops short of one in two places:
//!
//! - It connects to each enabled plugin before anything else, and gives up if one does not answer.
//! - It waits for a primary that answers but whose pod is not ready, however long a sidecar keeps it so.

use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use super::{PLUGIN, cache::Entry, parameters, rollout::Member};
use crate::util::json::Json;

/// When mainstay turned the Cluster's entry off.
pub const BYPASS: &str = "mainstay.dev/plugin-bypassed";
/// While it is `disabled`, CloudNativePG restarts no pod to take its sidecars away.
pub const RECONCILE_POD_SPEC: &str = "cnpg.io/reconcilePodSpec";
/// Between two tries, where something else keeps turning the entry back on.
const BYPASS_PAUSE: SignedDuration = SignedDuration::from_secs(30);

#[derive(Clone, Debug, PartialEq)]
pub enum Rescue {
    /// Turns the entry off, so that CloudNativePG can fail over.
    Bypass,
    EndBypass,
    /// To the first of these replicas that the primary streams to.
    SwitchOver(Vec<String>),
}

pub fn rescue(member: &Member, now: Timestamp) -> Option<Rescue> {
    let cluster = member.cluster;
    let primary = member.pod(&cluster.primary);
    // The Service follows the label, which CloudNativePG sets only after the promotion.
    let serves = member.has_ready_primary() && primary.is_some_and(|pod| pod.is_labelled_primary);
    if let Some(since) = cluster.bypassed {
        let is_undone = cluster.entry != Entry::Off && now.duration_since(since) >= BYPASS_PAUSE;
        return (serves || is_undone).then_some(Rescue::EndBypass);
    }
    if serves || cluster.is_paused || cluster.primary.is_empty() || member.instances.len() < 2 {
        return None;
    }
    let mut ready = member.pods().filter(|(_, pod)| pod.ready_since.is_some());
    if primary.is_some_and(|pod| pod.failure.is_some()) {
        // A sidecar that fails on whichever instance is the primary must not send the role back and forth.
        let sound = ready.filter(|(_, pod)| !pod.is_crash_looping(now));
        let replicas: Vec<String> = sound.map(|(name, _)| name.into()).collect();
        let may_switch = member.is_reconciled() && !cluster.is_changing_primary && !replicas.is_empty();
        return may_switch.then_some(Rescue::SwitchOver(replicas));
    }
    // A pod that is made meanwhile has no sidecars, and PostgreSQL must not start without an essential one.
    let has_essential = cluster
        .assignment
        .iter()
        .flat_map(|assignment| assignment.sidecars.values())
        .any(|template| template.essential);
    let is_blocked = cluster.is_plugin_away && matches!(cluster.entry, Entry::On(_));
    (is_blocked && !has_essential && ready.next().is_some()).then_some(Rescue::Bypass)
}

/// Whether CloudNativePG cannot connect to this plugin. It says which one only if it has never heard of it.
pub fn is_plugin_away(status: &Value) -> bool {
    let reason = status["phaseReason"].text();
    status["phase"].text().contains("plugin")
        && (reason.starts_with("Error while discovering plugins")
            || reason.starts_with(&format!("Unknown plugin: '{PLUGIN}'")))
}

/// The merge patch that starts a bypass at that time or, with none, ends it.
pub fn bypass_patch(cluster: &Value, since: Option<Timestamp>) -> Value {
    let annotations = json!({BYPASS: since, RECONCILE_POD_SPEC: since.map(|_| "disabled")});
    let mut patch = json!({"metadata": {"resourceVersion": cluster["metadata"]["resourceVersion"], "annotations": annotations}});
    if since.is_some() == parameters::entry(cluster).is_some() {
        let mut plugins = cluster["spec"]["plugins"].clone();
        for entry in plugins.items_mut("").iter_mut().filter(|entry| entry["name"] == PLUGIN) {
            entry.set(&["enabled"], since.is_none().into());
        }
        patch.set(&["spec", "plugins"], plugins);
    }
    patch
}

/// Where an instance's pod tells its status, as the API server's proxy names it.
pub fn status_port(pod: &Value) -> String {
    let mut words =
        pod["spec"]["containers"].items().iter().flat_map(|container| container["command"].items());
    let scheme = if words.any(|word| word == "--status-port-tls") { "https" } else { "http" };
    format!("{scheme}:{}:8000", pod["metadata"]["name"].text())
}

/// A primary that shuts down sends all of its WAL to the replicas that it streams to. Any other may lack commits.
pub fn streamed_to<'a>(primary_status: &Value, replicas: &'a [String]) -> Option<&'a String> {
    let senders = primary_status["replicationInfo"].items();
    replicas.iter().find(|name| {
        senders.iter().any(|sender| sender["applicationName"] == **name && sender["state"] == "streaming")
    })
}

/// The JSON patch of a Cluster's status that asks for a switchover, with the fields that `kubectl cnpg promote` sets.
pub fn switchover_patch(cluster: &Value, target: &str, now: Timestamp) -> Value {
    let fields = [
        ("targetPrimary", target.to_owned()),
        ("targetPrimaryTimestamp", format!("{now:.6}")),
        ("phase", "Switchover in progress".into()),
        ("phaseReason", format!("Switching over to {target}")),
    ];
    let unchanged = json!({"op": "replace", "path": "/metadata/resourceVersion", "value": cluster["metadata"]["resourceVersion"]});
    let set = |(field, value)| json!({"op": "add", "path": format!("/status/{field}"), "value": value});
    [unchanged].into_iter().chain(fields.map(set)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_replica_that_is_streamed_to_is_promoted() {
        let replicas = ["a-2", "a-3"].map(String::from);
        for (states, expected) in [
            (["streaming", "streaming", "streaming"], Some("a-2")),
            (["catchup", "streaming", "streaming"], Some("a-3")),
            (["startup", "catchup", "streaming"], None),
        ] {
            let sender = |(name, state)| json!({"applicationName": name, "state": state});
            let senders: Value = ["a-2", "a-3", "a-4"].into_iter().zip(states).map(sender).collect();
            assert_eq!(
                streamed_to(&json!({"replicationInfo": senders}), &replicas).map(String::as_str),
                expected
            );
        }
        assert_eq!(streamed_to(&json!({}), &replicas), None);
    }
}
