//! What a ClusterVersion with no inventory inherits from the record of the last rollout.

use kube::ResourceExt;

use crate::{
    api::cluster_version::{ClusterVersion, HistoryEntry},
    controllers::cluster_version::{
        acceptance::{request::digest, strays},
        context::Context,
        inventory::{FirstRequest, LastRollout, history, store::Loaded},
    },
    k8s::error::ApiError,
};

/// Brings the history up to the record, and makes the record this ClusterVersion's.
pub async fn inherit(
    context: &Context,
    heir: &ClusterVersion,
    loaded: &Loaded,
    last: &mut LastRollout,
    history: &mut Vec<HistoryEntry>,
) -> Result<(), ApiError> {
    if !last.tells_more_than(loaded.inventory.as_ref(), history) {
        return Ok(());
    }
    let (uid, update) = (heir.uid().unwrap_or_default(), &heir.spec.desired_update);
    // No release has been read yet, so a plan knows no kinds.
    context.discovery.refresh().await?;
    if !last.added.is_empty() {
        // Someone else's object may have taken the name.
        let unadopted = strays::unadopted(context, &heir.name_any()).await?;
        last.added.retain(|id| unadopted.contains(id));
    }
    if last.owner != uid {
        last.compare_with(&strays::find(context, &heir.name_any()).await?);
        let is_old_status =
            loaded.inventory.is_none() && !history.is_empty() && history::serial(history) < last.serial;
        let first = FirstRequest { digest: digest(update), has_force: true, is_outdated: is_old_status };
        (last.owner, last.first_request) = (uid, Some(first));
    }
    if let Some(first) = &mut last.first_request {
        first.is_outdated |= loaded.is_outdated_backup;
        first.has_force &= update.force;
    }
    if loaded.inventory.is_none() {
        last.complete_history(history);
    }
    Ok(())
}
