//! When an object may be deleted and created again, to change a field that is immutable.

use serde_json::Value;

use super::kinds::{holds_data, is_disposable};
use crate::{
    api::object_id::JOB,
    cluster::{
        error::{ApiError, Class},
        object::{Objects, Propagation},
    },
    payload::manifest::Manifest,
};

/// Succeeds if replacing is allowed and would work; otherwise answers why the manifest is refused.
///
/// Servers word "immutable" in many ways. What it means is that an update is refused while
/// creating the same object would not be, and a dry run tells that.
pub async fn check(
    objects: &Objects,
    manifest: &Manifest,
    desired: &Value,
    refusal: ApiError,
) -> Result<(), ApiError> {
    let kind = manifest.id.group_kind();
    match objects.clone().dry_run(true).create(desired).await {
        Err(error) if matches!(error.class, Class::Unavailable | Class::ServerFault) => Err(error),
        Err(error) if error.class != Class::AlreadyExists => Err(refusal),
        _ if holds_data(kind) => {
            Err(refusal.with_advice("mainstay never replaces this kind, as it holds data"))
        }
        _ if is_disposable(kind) || manifest.replace => Ok(()),
        _ => Err(refusal.with_advice(
            "annotate the manifest mainstay.dev/replace=true to delete and recreate the object",
        )),
    }
}

/// A Job with running pods may be in the middle of a migration. One that cannot start is not.
pub fn is_running_job(manifest: &Manifest, live: &Value) -> bool {
    manifest.id.is(JOB) && live["status"]["ready"].as_i64().is_some_and(|ready| ready > 0)
}

/// A StatefulSet may own its claims, which must outlive it.
pub fn propagation(live: &Value) -> Propagation {
    if live["spec"]["persistentVolumeClaimRetentionPolicy"]["whenDeleted"] == "Delete" {
        Propagation::Orphan
    } else {
        Propagation::Background
    }
}
