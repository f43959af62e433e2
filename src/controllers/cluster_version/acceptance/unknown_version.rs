//! Refuses to install over a release that `autoUpdate` may have taken further, when nothing says how far.

use std::collections::HashSet;

use super::{preflight::Report, request::UpdateRequest, strays};
use crate::{
    api::object_id::{CRD, ObjectId},
    apply::{kinds::holds_data, request::Outcome},
    controllers::cluster_version::context::Context,
    manifest::problem::Problem,
    util::text::some_of,
};

pub async fn check(context: &Context, request: &UpdateRequest, report: &mut Report) {
    let is_install = request.inventory.is_none() && request.history.is_empty();
    // A `force` that came with the new ClusterVersion was written for an earlier day.
    let is_forced = request.is_forced() && request.generation != 1;
    if !is_install || request.spec.auto_update.is_none() || is_forced {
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
    // What holds data outlasts an uninstall, so of that only a CRD that would change is reason to stop.
    let touched: HashSet<&ObjectId> = differing.iter().copied().collect();
    let labelled = strays::find(context, &request.name).await;
    if labelled.iter().any(|id| !holds_data(id.group_kind()) || (id.is(CRD) && touched.contains(id))) {
        let why = format!(
            "the cluster has objects of an earlier ClusterVersion {}, which autoUpdate may have taken to a later \
             version, and this release differs in {}; set spec.desiredUpdate to the version that runs, or run \
             `mainstay upgrade --force`",
            request.name,
            some_of(&differing, 3, ", ")
        );
        report.faults.push(Problem::general(why));
    }
}
