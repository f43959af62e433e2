//! The credentials and snapshots that a cluster names.

use std::collections::HashSet;

use super::Review;
use crate::{
    api::object_id::{ObjectId, SECRET},
    util::json::{Json, same_but_for_empties},
    webhook::review::{Answer, Lookup},
};

const GLOBAL_NAMESPACE: &str = "cattle-global-data";
const CREDENTIAL: &str = "spec.cloudCredentialSecretName";
const S3_CREDENTIAL: &str = "spec.rkeConfig.etcd.s3.cloudCredentialName";
const RESTORE: &str = "spec.rkeConfig.etcdSnapshotRestore";

pub(super) fn check(review: &mut Review) {
    let changed = |review: &Review, path: &str| {
        review.changed(path).map(|value| value.text().to_owned()).filter(|text| !text.is_empty())
    };
    if let Some(reference) = changed(review, CREDENTIAL) {
        may_read(review, CREDENTIAL, &reference);
    }
    let (pools, old_pools) = review.both("spec.rkeConfig.machinePools");
    let mut known: HashSet<&str> =
        old_pools.items().iter().map(|pool| pool["cloudCredentialSecretName"].text()).collect();
    // Giving a pool the credential that the cluster already has grants nothing new.
    known.extend(["", review.both(CREDENTIAL).1.text()]);
    for (index, reference) in
        pools.items().iter().map(|pool| pool["cloudCredentialSecretName"].text()).enumerate()
    {
        if known.insert(reference) {
            may_read(
                review,
                &format!("spec.rkeConfig.machinePools[{index}].cloudCredentialSecretName"),
                reference,
            );
        }
    }
    // Only someone who may read the Secret learns whether it exists.
    if let Some(reference) = changed(review, S3_CREDENTIAL)
        && let Some(secret) = may_read(review, S3_CREDENTIAL, &reference)
        && !review.is_local()
    {
        require(review, S3_CREDENTIAL, Lookup::Exists(secret.clone()), format!("{secret} does not exist"));
    }
    if !review.is_create {
        check_restore(review);
    }
}

/// `cattle-global-data:name`, or else a name in the cluster's own namespace.
fn secret(reference: &str, namespace: &str) -> ObjectId {
    match reference.split_once(':').map(|(left, right)| (left.trim(), right.trim())) {
        Some((GLOBAL_NAMESPACE, name)) if !name.is_empty() => ObjectId::new(SECRET, GLOBAL_NAMESPACE, name),
        _ => ObjectId::new(SECRET, namespace, reference),
    }
}

fn may_read(review: &mut Review, path: &str, reference: &str) -> Option<ObjectId> {
    let secret = secret(reference, &review.request.namespace);
    let refusal = format!("user {:?} may not get {secret}", review.request.user_info.username);
    require(review, path, Lookup::MayGet(secret.clone()), refusal).then_some(secret)
}

/// Anything but a yes denies, an unanswered question included.
fn require(review: &mut Review, path: &str, lookup: Lookup, refusal: String) -> bool {
    match (review.answers)(&lookup) {
        Some(Answer::Yes) => return true,
        Some(Answer::No) => review.errors.add(path, refusal),
        Some(Answer::Failed(why)) => review.errors.add(path, format!("could not be checked: {why}")),
        None => {
            review.errors.add(path, "could not be checked");
            review.verdict.lookups.push(lookup);
        }
    }
    false
}

fn check_restore(review: &mut Review) {
    let (restore, old) = review.both(RESTORE);
    let (name, mode) = (restore["name"].text(), restore["restoreRKEConfig"].text());
    if name.is_empty() || same_but_for_empties(restore, old) {
        return;
    }
    let is_etcd_only = matches!(mode, "" | "none");
    let snapshot = match review.cache.snapshot(&review.request.namespace, name) {
        Some(snapshot) => snapshot,
        None if is_etcd_only => return,
        None => return review.missing(RESTORE, format!("there is no snapshot {name:?}")),
    };
    let owner = snapshot.cluster.as_str();
    let fault = match (mode, snapshot.saved_spec) {
        _ if !owner.is_empty() && owner != review.new["metadata"]["name"] => {
            "the snapshot belongs to another cluster"
        }
        _ if is_etcd_only => return,
        (_, None) => "the snapshot's metadata holds no cluster spec",
        ("kubernetesVersion" | "all", Some(saved)) if !saved.has_version => {
            "the snapshot holds no Kubernetes version"
        }
        ("all", Some(saved)) if !saved.has_rke_config => "the snapshot holds no rkeConfig",
        ("kubernetesVersion" | "all", _) => return,
        _ => "restoreRKEConfig must be none, kubernetesVersion or all",
    };
    review.errors.add(RESTORE, fault);
}
