//! Deployments, DaemonSets and StatefulSets pass once they are fully rolled out, and their new pods stay up.

use std::collections::BTreeSet;

use super::{
    Health, Need, Subject, describe,
    pod::Pod,
    pods::{Pods, ordinals},
};
use crate::{manifest::pod_spec::first_updated_pod, util::text::counted};

/// A workload's pods in numbers.
#[derive(Clone, Copy)]
struct Counts {
    wanted: i64,
    to_update: i64,
    updated: i64,
    available: i64,
    old: i64,
}

impl Counts {
    fn shortfall(self) -> Option<String> {
        let Self { wanted, to_update, updated, available, old } = self;
        if updated < to_update {
            Some(format!("{updated} of {to_update} pods updated"))
        } else if available < wanted {
            Some(format!("{available} of {wanted} pods available"))
        } else {
            (old > 0).then(|| format!("{} left", counted(old as usize, "old pod")))
        }
    }

    /// One pod is always wanted: a workload whose pods are all lost does not work.
    fn without(self, lost: i64, pods: &Pods) -> Self {
        let ready = count(pods.staying().filter(|pod| pod.is_ready()));
        Self { wanted: (self.wanted - lost).max(1), available: self.available.min(ready), ..self }
    }
}

pub fn deployment(subject: &Subject) -> Health {
    let (wanted, updated) = (replicas(subject), subject.count("updatedReplicas"));
    let (available, old) = (subject.count("availableReplicas"), subject.count("replicas") - updated);
    let counts = Counts { wanted, to_update: wanted, updated, available, old };
    // Its controller has already replaced the pods that are being deleted.
    let without_lost =
        |pods: &Pods| counts.without(count(pods.lost.iter().filter(|pod| !pod.terminating)), pods);
    let (progressing, replica_failure) =
        (subject.condition("Progressing"), subject.condition("ReplicaFailure"));
    match judge(subject, counts, without_lost) {
        health if is_unseen(subject) => health,
        Health::Waiting(why) | Health::Growing(why)
            if progressing["reason"] == "ProgressDeadlineExceeded" =>
        {
            Health::Failed(format!("{why}; {}", describe(progressing)))
        }
        Health::Waiting(why) | Health::Growing(why) if replica_failure["status"] == "True" => {
            Health::Waiting(format!("{why}; {}", describe(replica_failure)))
        }
        health => health,
    }
}

pub fn daemon_set(subject: &Subject) -> Health {
    let wanted = subject.count("desiredNumberScheduled");
    if wanted == 0 && subject.past.had_pods && !is_unseen(subject) {
        return Health::Failed(
            "it had pods, and now no node fits its selector, affinity and tolerations".into(),
        );
    }
    let [updated, available] =
        ["updatedNumberScheduled", "numberAvailable"].map(|field| subject.count(field));
    let counts = Counts { wanted, to_update: to_update(subject, wanted), updated, available, old: 0 };
    let without_lost = |pods: &Pods| {
        // A node whose taints it does not tolerate is out of the counts already.
        let lost = (pods.lost_nodes() as i64 - subject.count("numberMisscheduled")).max(0);
        // The status does not say which revision is current, so assume the worst of the lost pods.
        let revisions: BTreeSet<&str> = pods.staying().map(|pod| &*pod.revision).collect();
        let may_be_the_updated = |pod: &&&Pod| !pod.terminating && !revisions.contains(&*pod.revision);
        let rest = counts.without(lost, pods);
        let updated = (updated - count(pods.lost.iter().filter(may_be_the_updated)).min(lost)).max(0);
        let updated = if revisions.len() > 1 { updated.min(rest.wanted - 1) } else { updated };
        Counts { to_update: counts.to_update.min(rest.wanted), updated, ..rest }
    };
    judge(subject, counts, without_lost)
}

pub fn stateful_set(subject: &Subject) -> Health {
    let wanted = replicas(subject);
    let [updated, available] = ["updatedReplicas", "availableReplicas"].map(|field| subject.count(field));
    let counts = Counts { wanted, to_update: to_update(subject, wanted), updated, available, old: 0 };
    let without_lost = |pods: &Pods| {
        let (revision, lost) = (&subject.status_view["status"]["updateRevision"], count(pods.lost.iter()));
        let updated = count(pods.staying().filter(|pod| *revision == *pod.revision));
        let lost_to_update = count(pods.lost.iter().filter(|pod| pod.ordinal() >= Some(ordinals(subject).1)));
        Counts {
            to_update: (counts.to_update - lost_to_update).max(counts.to_update.min(1)),
            updated,
            ..counts.without(lost, pods)
        }
    };
    judge(subject, counts, without_lost)
}

fn judge(subject: &Subject, counts: Counts, without_lost: impl Fn(&Pods) -> Counts) -> Health {
    let must_settle = (subject.past.is_rolling_out || subject.past.was_unhealthy)
        && counts.wanted > 0
        && !subject.settle.is_zero();
    let mut shortfall = counts.shortfall();
    let waiting = |why: String, is_routine: bool| {
        if is_routine && subject.past.is_soaking { Health::Growing(why) } else { Health::Waiting(why) }
    };
    if is_unseen(subject) {
        return subject.unseen();
    } else if shortfall.is_none() && !must_settle {
        return Health::Healthy;
    }
    let Some(pods) = Pods::of(subject) else { return Health::Needs(Need::Pods) };
    if shortfall.is_some() && !pods.lost.is_empty() {
        shortfall = without_lost(&pods).shortfall();
    }
    pods.crash_loop().unwrap_or_else(|| match shortfall {
        Some(why) => waiting(pods.explain(why), pods.are_only_starting()),
        None => match pods.settling() {
            Health::Waiting(why) => waiting(why, pods.are_only_starting()),
            health => health,
        },
    })
}

fn count(items: impl Iterator) -> i64 {
    items.count() as i64
}

fn replicas(subject: &Subject) -> i64 {
    subject.status_view["spec"]["replicas"].as_i64().unwrap_or(1)
}

/// The controller never updates pods under `OnDelete` or below a partition, so no gate waits for them.
fn to_update(subject: &Subject, wanted: i64) -> i64 {
    first_updated_pod(&subject.status_view["spec"]).map_or(0, |first| wanted - first)
}

fn is_unseen(subject: &Subject) -> bool {
    subject.count("observedGeneration") < subject.generation().max(1)
}
