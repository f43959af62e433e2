//! Carries out a delete manifest.

use crate::{
    apply::{
        delete::{Cause, DeleteRequest, Deleter, keep_reason::KeepReason, order::Step, retention::Retention},
        request::{Applied, ApplyRequest, ApplyResult, Outcome},
    },
    k8s::error::ApiError,
};

pub async fn delete(deleter: &Deleter, request: &ApplyRequest, dry_run: bool) -> Result<Applied, ApiError> {
    let id = &request.manifest.id;
    let meant = request.policy.options.delete_uid.as_ref();
    let Some(live) = deleter.read(id).await?.filter(|live| meant.is_none_or(|uid| *uid == live.uid)) else {
        return Ok(Applied::Done(ApplyResult::new(Outcome::Unchanged, None)));
    };
    if meant.is_none() && !dry_run {
        return Ok(Applied::Found(live.uid));
    }
    let may_be_needed = Step::of_kind(id.group_kind()) >= Step::Workloads && !dry_run;
    let awaited = if may_be_needed { deleter.first_with_finalizers().await? } else { None };
    let request = DeleteRequest {
        finalizing: awaited.map(|other| other.id.clone()),
        ..DeleteRequest::new(Cause::DeleteManifest)
    };
    let uid = live.uid.clone();
    let deletion = deleter.delete(&request, live).await?;
    // A later stage may count on it being gone, so its own stage waits for a while.
    if let Some(reason @ KeepReason::AwaitsFinalizer(_)) = &deletion.stays
        && awaited.is_some_and(|other| deleter.is_going(other))
    {
        return Ok(Applied::Postponed(reason.to_string()));
    }
    let retention = deletion.stays.map(|reason| Retention::new(&reason, Cause::DeleteManifest, &uid));
    let outcome = if deletion.deleted { Outcome::Deleted } else { Outcome::Unchanged };
    Ok(Applied::Done(ApplyResult { retention, ..ApplyResult::new(outcome, None) }))
}
