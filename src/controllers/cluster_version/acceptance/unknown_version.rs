//! Refuses to write over a release that may have gone further, when nothing says how far.

use std::collections::HashSet;

use super::{preflight::Report, request::UpdateRequest, strays};
use crate::{
    api::object_id::{CRD, ObjectId},
    apply::{kinds::holds_data, request::Outcome},
    controllers::cluster_version::{
        context::Context,
        inventory::{Inventory, Loss},
    },
    manifest::problem::Problem,
    util::text::some_of,
};

pub async fn check(context: &Context, request: &UpdateRequest, proposed: &Inventory, report: &mut Report) {
    let is_automatic = request.spec.auto_update.is_some();
    let is_install = is_automatic && request.inventory.is_none() && request.history.is_empty();
    let is_behind = request.inventory.as_ref().is_some_and(|Inventory { progress, .. }| {
        progress.origin.as_found == Some(Loss::OutdatedBackup)
            && (is_automatic || progress.version == proposed.progress.version)
    });
    // A `force` that came with the new ClusterVersion was written for an earlier day.
    let is_forced = request.is_forced() && request.generation != 1;
    if !(is_install || is_behind) || is_forced {
        return;
    }
    // A Job that has run may be gone.
    let differing = report.results.iter().filter(|found| match found.outcome {
        Some(Outcome::Created) => found.manifest.run.is_none(),
        outcome => outcome != Some(Outcome::Unchanged),
    });
    let differing: Vec<&ObjectId> = differing.map(|found| &found.manifest.id).collect();
    if differing.is_empty() {
        return;
    }
    let cause = if is_behind {
        "the cluster has moved on since the backup that its inventory comes from".into()
    } else if has_earlier_objects(context, &request.name, &differing).await {
        format!(
            "the cluster has objects of an earlier ClusterVersion {}, which autoUpdate may have taken to a later version",
            request.name
        )
    } else {
        return;
    };
    report.faults.push(Problem::general(format!(
        "{cause}, and this release differs in {}; set spec.desiredUpdate to the version that runs, or run \
         `mainstay upgrade --force`",
        some_of(&differing, 3, ", ")
    )));
}

/// What holds data outlasts an uninstall, so of that only a CRD that would change is reason to stop.
async fn has_earlier_objects(context: &Context, name: &str, differing: &[&ObjectId]) -> bool {
    let touched: HashSet<&ObjectId> = differing.iter().copied().collect();
    let labelled = strays::find(context, name).await;
    labelled.iter().any(|id| !holds_data(id.group_kind()) || (id.is(CRD) && touched.contains(id)))
}
