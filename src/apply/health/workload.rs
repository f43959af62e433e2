//! Deployments, DaemonSets and StatefulSets pass once they are fully rolled out.

use super::{Health, Subject, describe};
use crate::util::text::counted;

pub fn deployment(subject: &Subject) -> Health {
    let wanted = replicas(subject);
    let health = rollout(subject, wanted, wanted, ["updatedReplicas", "availableReplicas"]);
    let old = subject.count("replicas") - subject.count("updatedReplicas");
    let why = match health {
        Health::Waiting(why) if !is_unseen(subject) => why,
        Health::Healthy if old > 0 => format!("{} left", counted(old as usize, "old pod")),
        health => return health,
    };
    let (progressing, replica_failure) =
        (subject.condition("Progressing"), subject.condition("ReplicaFailure"));
    if progressing["reason"] == "ProgressDeadlineExceeded" {
        Health::Failed(format!("{why}; {}", describe(progressing)))
    } else if replica_failure["status"] == "True" {
        Health::Waiting(format!("{why}; {}", describe(replica_failure)))
    } else {
        Health::Waiting(why)
    }
}

pub fn daemon_set(subject: &Subject) -> Health {
    let wanted = subject.count("desiredNumberScheduled");
    rollout(subject, wanted, to_update(subject, wanted), ["updatedNumberScheduled", "numberAvailable"])
}

pub fn stateful_set(subject: &Subject) -> Health {
    let wanted = replicas(subject);
    rollout(subject, wanted, to_update(subject, wanted), ["updatedReplicas", "availableReplicas"])
}

fn replicas(subject: &Subject) -> i64 {
    subject.status_view["spec"]["replicas"].as_i64().unwrap_or(1)
}

/// The controller never updates pods under `OnDelete` or below a partition, so no gate waits for them.
fn to_update(subject: &Subject, wanted: i64) -> i64 {
    let strategy = &subject.status_view["spec"]["updateStrategy"];
    let partition = strategy["rollingUpdate"]["partition"].as_i64().unwrap_or(0);
    if strategy["type"] == "OnDelete" { 0 } else { wanted - partition }
}

fn rollout(subject: &Subject, wanted: i64, to_update: i64, fields: [&str; 2]) -> Health {
    let [updated, available] = fields.map(|field| subject.count(field));
    if is_unseen(subject) {
        unseen(subject)
    } else if updated < to_update {
        Health::Waiting(format!("{updated} of {to_update} pods updated"))
    } else if available < wanted {
        Health::Waiting(format!("{available} of {wanted} pods available"))
    } else {
        Health::Healthy
    }
}

fn is_unseen(subject: &Subject) -> bool {
    subject.count("observedGeneration") < subject.generation().max(1)
}

pub fn unseen(subject: &Subject) -> Health {
    Health::Waiting(format!("its controller has not seen generation {}", subject.generation().max(1)))
}
