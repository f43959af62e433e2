//! Carries out a delete manifest.

use super::order::{Done, Order, Outcome, Written};
use crate::{
    apply::delete::{Cause, Deleter, Request, order::Step, reason::Reason},
    cluster::error::ApiError,
    release::inventory::retained::Retention,
};

pub async fn delete(deleter: &Deleter, order: &Order, dry_run: bool) -> Result<Written, ApiError> {
    let id = &order.manifest.id;
    let Some(live) = deleter.read(id).await? else {
        return Ok(Written::Done(Done::new(Outcome::Unchanged, None)));
    };
    let may_be_needed = Step::of_kind(id.group_kind()) >= Step::Workloads && !dry_run;
    let awaited = if may_be_needed { deleter.first_with_finalizers().await? } else { None };
    let request =
        Request { finalizing: awaited.map(|other| other.id.clone()), ..Request::new(Cause::DeleteManifest) };
    let uid = live.uid.clone();
    let deletion = deleter.delete(&request, live).await?;
    // A later stage may count on it being gone, so its own stage waits for a while.
    if let Some(reason @ Reason::AwaitsFinalizer(_)) = &deletion.stays
        && awaited.is_some_and(|other| !other.is_overdue())
    {
        return Ok(Written::Postponed(reason.to_string()));
    }
    let retention = deletion.stays.map(|reason| Retention::new(&reason, Cause::DeleteManifest, &uid));
    let outcome = if deletion.deleted { Outcome::Deleted } else { Outcome::Unchanged };
    Ok(Written::Done(Done { retention, ..Done::new(outcome, None) }))
}
