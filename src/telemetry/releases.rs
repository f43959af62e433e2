//! The gauges that a ClusterVersion's status implies. Names without `mainstay_` are those of OpenShift's
//! cluster-version-operator, with the same meaning.

use std::{cmp::Ordering, collections::BTreeMap};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use prometheus::Registry;

use super::metrics::gauges;
use crate::api::cluster_version::{
    ClusterVersionStatus, ConditionType, HistoryEntry, HistoryState, ReleaseRef, count_objects,
};

/// What the gauges tell of one ClusterVersion.
pub struct Reported {
    pub channel: Option<String>,
    pub status: ClusterVersionStatus,
}

pub fn register(registry: &Registry, releases: &BTreeMap<String, Reported>) -> prometheus::Result<()> {
    let family = |name: &str, help: &str, labels: &[&str]| {
        let family = gauges(registry, name, help, labels)?;
        Ok::<_, prometheus::Error>(move |labels: &[&str], value: i64| {
            family.with_label_values(labels).set(value)
        })
    };
    let version = family(
        "cluster_version",
        "Unix time at which a version was accepted (current, updating), rolled out in full (completed) or began to fail (failure).",
        &["release", "type", "version", "image", "from_version"],
    )?;
    let payload = family(
        "cluster_version_payload",
        "Objects that are ready (applied) or not (pending).",
        &["release", "version", "type"],
    )?;
    let capability = family("cluster_version_capability", "1 if enabled, else 0.", &["release", "name"])?;
    let available = family("cluster_version_available_updates", "Recommended updates.", &["release"])?;
    let conditional = family(
        "cluster_version_conditional_update_condition_seconds",
        "Unix time at which a conditional update's condition last changed.",
        &["release", "version", "condition", "status", "reason"],
    )?;
    let reasoned = family(
        "cluster_operator_conditions",
        "1 if True, else 0, with the reason.",
        &["name", "condition", "reason"],
    )?;
    let condition = family("mainstay_release_condition", "1 if True, else 0.", &["release", "condition"])?;
    let drifted = family(
        "mainstay_drifted_objects",
        "Objects that differ from the release and are left so.",
        &["release"],
    )?;
    let next = family(
        "mainstay_next_rollout_timestamp_seconds",
        "Unix time at which the next rollout is to start, or 0 if that depends on more than time.",
        &["release", "version", "reason"],
    )?;
    let window = family(
        "mainstay_window_timestamp_seconds",
        "Unix time of the start and the end of the open window, or else of the next.",
        &["release", "edge"],
    )?;
    let behind = family(
        "mainstay_behind_since_timestamp_seconds",
        "Unix time since which the channel has recommended a higher version.",
        &["release"],
    )?;
    let rolled_back = family(
        "mainstay_last_rollback_timestamp_seconds",
        "Unix time at which the last automatic rollback in the history began.",
        &["release"],
    )?;
    let info = family(
        "mainstay_release_info",
        "Always 1, with the accepted version and the channel.",
        &["release", "version", "channel"],
    )?;

    for (release, Reported { channel, status }) in releases {
        let accepted = status.desired.as_ref().map_or("", |desired| &desired.version);
        info(&[release, accepted, channel.as_deref().unwrap_or_default()], 1);
        if let Some(rollback) = status.history.iter().find(|entry| entry.rollback_reason.is_some()) {
            rolled_back(&[release], rollback.started_time.0.as_second());
        }
        let completed = |skipped: usize| {
            status
                .history
                .iter()
                .skip(skipped)
                .position(|entry| entry.state == HistoryState::Completed)
                .map(|index| index + skipped)
        };
        let mark = |kind: &str, index: usize, time: Option<&Time>| {
            let Some(HistoryEntry { version: name, image, started_time, .. }) = status.history.get(index)
            else {
                return;
            };
            let from = completed(index + 1).map_or("", |from| &status.history[from].version);
            version(
                &[release, kind, name, image.as_deref().unwrap_or_default(), from],
                time.unwrap_or(started_time).0.as_second(),
            );
        };
        mark("current", 0, None);
        if completed(0) != Some(0) {
            mark("updating", 0, None);
        }
        completed(0)
            .into_iter()
            .for_each(|index| mark("completed", index, status.history[index].completion_time.as_ref()));
        if let Some(failing) =
            status.condition(ConditionType::Failing).filter(|failing| failing.status == "True")
        {
            mark("failure", 0, Some(&failing.last_transition_time));
        }
        if let Some(desired) = &status.desired {
            let (ready, total) = count_objects(&status.stages);
            payload(&[release, &desired.version, "applied"], ready);
            payload(&[release, &desired.version, "pending"], total - ready);
        }
        if let Some(capabilities) = &status.capabilities {
            for name in &capabilities.known_capabilities {
                capability(&[release, name], capabilities.enabled_capabilities.contains(name).into());
            }
        }
        for found in &status.conditions {
            condition(&[release, &found.type_], (found.status == "True").into());
            reasoned(&[release, &found.type_, &found.reason], (found.status == "True").into());
        }
        for update in &status.updates.conditional_updates {
            for found in &update.conditions {
                let labels = [release, &*update.release.version, &found.type_, &found.status, &found.reason];
                conditional(&labels, found.last_transition_time.0.as_second());
            }
        }
        if let Some(found) = &status.next {
            next(
                &[release, &found.version, &found.reason],
                found.time.as_ref().map_or(0, |time| time.0.as_second()),
            );
        }
        for (edge, time) in status.window.iter().flat_map(|open| [("start", &open.start), ("end", &open.end)])
        {
            time.iter().for_each(|time| window(&[release, edge], time.0.as_second()));
        }
        let is_higher = |update: &&ReleaseRef| {
            status
                .desired
                .as_ref()
                .and_then(|held| update.version.precedence(&held.version))
                .is_some_and(Ordering::is_gt)
        };
        let since = status
            .updates
            .available_updates
            .iter()
            .filter(is_higher)
            .filter_map(|update| update.since.as_ref())
            .min();
        since.into_iter().for_each(|time| behind(&[release], time.0.as_second()));
        available(&[release], status.updates.available_updates.len() as i64);
        drifted(&[release], status.drifted_objects.unwrap_or_default());
    }
    Ok(())
}
