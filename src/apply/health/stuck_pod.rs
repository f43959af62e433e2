//! The pod that must be deleted for a workload's rollout to go on, where its controller never would.

use std::collections::BTreeMap;

use super::{
    Subject,
    pod::Pod,
    pods::{Pods, ordinals},
};
use crate::{
    api::object_id::{DAEMON_SET, GroupKind, STATEFUL_SET},
    apply::cached_object::applied_at,
    util::json::Json,
};

pub fn stuck_pod<'a>(kind: GroupKind, subject: &'a Subject) -> Option<&'a Pod> {
    let view = subject.status_view;
    let is_seen = subject.count("observedGeneration") >= subject.generation();
    if !subject.past.is_rolling_out || !is_seen || view["spec"]["updateStrategy"]["type"] == "OnDelete" {
        return None;
    }
    match kind {
        STATEFUL_SET => of_stateful_set(subject, &Pods::of(subject)?),
        DAEMON_SET => of_daemon_set(subject, &Pods::of(subject)?),
        _ => None,
    }
}

/// The controller may make the same pod again, and that one stays.
fn is_earlier(subject: &Subject, pod: &Pod) -> bool {
    applied_at(subject.status_view).is_some_and(|time| pod.created <= time)
}

/// A StatefulSet's controller waits for a broken pod to be ready before it replaces it, which is for ever.
fn of_stateful_set<'a>(subject: &Subject, pods: &Pods<'a>) -> Option<&'a Pod> {
    let status = &subject.status_view["status"];
    let wanted = status["updateRevision"].as_str()?;
    let (first, first_updated) = ordinals(subject);
    let is_stuck = |pod: &&Pod| {
        // A pod of the last good revision that runs may be recovering its data.
        let is_broken =
            pod.fault.is_some() || !pod.has_started || *pod.revision != *status["currentRevision"].text();
        *pod.revision != *wanted
            && !pod.is_ready()
            && is_broken
            && is_earlier(subject, pod)
            && pod.ordinal() >= Some(first_updated)
    };
    // One that runs may be serving although it is not ready, so it waits until every pod before it is ready.
    let has_its_turn = |pod: &&Pod| {
        let ready_before = pods.staying().filter(|other| other.is_ready() && other.ordinal() < pod.ordinal());
        !pod.is_running || pod.ordinal() == Some(first.saturating_add(ready_before.count() as u64))
    };
    pods.staying().filter(is_stuck).filter(has_its_turn).min_by_key(|pod| pod.ordinal())
}

/// A DaemonSet's controller spends `maxUnavailable` on lost nodes, and then replaces no pod that works.
/// This takes its place, one node at a time.
fn of_daemon_set<'a>(subject: &Subject, pods: &Pods<'a>) -> Option<&'a Pod> {
    let (budget, wanted) = (
        &subject.status_view["spec"]["updateStrategy"]["rollingUpdate"]["maxUnavailable"],
        subject.count("desiredNumberScheduled"),
    );
    let percent = || budget.as_str()?.strip_suffix('%')?.parse::<u32>().ok();
    let budget =
        budget.as_i64().or_else(|| Some((i64::from(percent()?).saturating_mul(wanted) + 99) / 100))?;
    let lost = pods.lost_nodes() as i64;
    // A node that went during the rollout may have gone because of it, and then the budget is the only brake.
    let were_lost_before =
        subject.observed?.pods.iter().filter_map(|(_, lost_at)| *lost_at).max() <= subject.past.written_at;
    let working = pods.staying().filter(|pod| pod.is_ready()).count() as i64;
    let all_others_work = working == pods.counted.len() as i64
        && working >= wanted - (lost - subject.count("numberMisscheduled")).max(0)
        && working <= subject.count("numberAvailable");
    // With a budget of none it surges, and a lost node does not stop that.
    if budget == 0 || lost < budget || !were_lost_before || !all_others_work {
        return None;
    }
    // Nothing names the current revision, so a pod goes only if its own cannot be that.
    let template = subject.status_view["metadata"]["template"].text().parse::<i64>().ok()?;
    let revision_of = |generation: i64| {
        let mut all = pods.counted.iter().chain(&pods.lost);
        all.find(|pod| pod.template_generation == Some(generation)).map(|pod| &pod.revision)
    };
    let (current, previous) = (revision_of(template), revision_of(template.saturating_sub(1)));
    let mut counts = BTreeMap::<&str, i64>::new();
    pods.staying().for_each(|pod| *counts.entry(&pod.revision).or_default() += 1);
    let is_outdated = |pod: &&Pod| {
        current.is_some_and(|current| *current != pod.revision)
            || previous == Some(&pod.revision)
            || counts.get(&*pod.revision) > Some(&subject.count("updatedNumberScheduled"))
    };
    pods.staying().filter(|pod| is_earlier(subject, pod)).find(is_outdated)
}
