//! A PostgresSidecar's status.

use jiff::Timestamp;

use super::{
    cache::{Definition, Phase, State},
    rollout::{Member, Standing},
};
use crate::{
    api::{
        condition::{Finding, condition, finding},
        object_id::ObjectId,
        postgres_sidecar::PostgresSidecarStatus,
    },
    util::text::some_of,
};

const MOST_NAMED: usize = 5;

/// Those that differ from what is stored.
pub fn changed(state: &State, now: Timestamp) -> Vec<(String, PostgresSidecarStatus)> {
    let members = Member::all(state);
    let changed = |(name, definition): (&str, &Definition)| {
        let status = status(name, definition, &members, &Standing::of(state, &members, name, now), now);
        (status != definition.status).then(|| (name.to_owned(), status))
    };
    state.definitions().filter_map(changed).collect()
}

fn status(
    name: &str,
    definition: &Definition,
    members: &[Member],
    standing: &Standing,
    now: Timestamp,
) -> PostgresSidecarStatus {
    let newest = definition.revision();
    let is_updated = |member: &&Member| {
        let pods = member.pods().map(|(_, pod)| &pod.injected.definitions);
        let mut all = pods.chain([&member.current]);
        newest.is_some() && all.all(|revisions| revisions.get(name) == newest.as_ref())
    };
    let (updated, behind): (Vec<&Member>, Vec<&Member>) =
        members.iter().filter(|member| member.uses(name)).partition(is_updated);
    let ready = match &definition.template {
        Err(errors) => finding(false, "Invalid", format!("Clusters keep what they have: {errors}")),
        Ok(_) => readiness(standing, &behind),
    };
    let count = |count: usize| i32::try_from(count).unwrap_or(i32::MAX);
    PostgresSidecarStatus {
        clusters: count(updated.len() + behind.len()),
        updated_clusters: count(updated.len()),
        conditions: vec![condition(
            "Ready",
            ready,
            &definition.status.conditions,
            definition.generation,
            now,
        )],
    }
}

fn readiness(standing: &Standing, behind: &[&Member]) -> Finding {
    let named = |id: &ObjectId| format!("{}/{}", id.namespace(), id.name());
    let halted = if standing.is_halted() && !behind.is_empty() { "The rollout has stopped. " } else { "" };
    if !standing.failing.is_empty() {
        let pods = standing.failing.iter().map(|(id, pod, why)| format!("{}/{pod}: {why}", id.namespace()));
        finding(false, "SidecarFailing", format!("{halted}{}", some_of(pods, MOST_NAMED, "; ")))
    } else if !standing.withdrawn.is_empty() {
        let clusters =
            standing.withdrawn.iter().map(|(id, why)| format!("Withdrawn from {}: {why}", named(id)));
        finding(false, "TrialFailed", format!("{halted}{}", some_of(clusters, MOST_NAMED, "; ")))
    } else if !standing.changing.is_empty() {
        let clusters = standing.changing.iter().map(|id| named(id));
        finding(false, "Progressing", format!("Updating {}", some_of(clusters, MOST_NAMED, ", ")))
    } else if !behind.is_empty() {
        let clusters = behind.iter().map(|member| format!("{} {}", named(member.id), obstacle(member)));
        finding(false, "Waiting", some_of(clusters, MOST_NAMED, "; "))
    } else {
        finding(true, "RolledOut", "")
    }
}

fn obstacle(member: &Member) -> String {
    match &member.wanted {
        Err(missing) => format!("also names {}, which is missing or invalid", missing.join(", ")),
        Ok(_) if member.cluster.is_paused => "is hibernated, fenced or not reconciled".into(),
        Ok(_) if !member.is_healthy() => "is not healthy".into(),
        Ok(_) if member.cluster.phase == Phase::WaitingForUser => "waits for a switchover".into(),
        Ok(_) => "waits for another PostgresSidecar, or for CloudNativePG".into(),
    }
}
