//! Refuses to write over a release that may have gone further, when nothing says how far.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

use jiff::Timestamp;

use super::{preflight::Report, recovery::survey::Survey, request::UpdateRequest, strays};
use crate::{
    api::object_id::{CRD, ObjectId},
    apply::{kinds::holds_data, request::Outcome},
    controllers::cluster_version::{context::Context, inventory::Inventory},
    k8s::error::ApiError,
    manifest::{Manifest, overrides::Overrides, problem::Problem},
    util::text::some_of,
};

pub async fn check(
    context: &Context,
    request: &UpdateRequest,
    proposed: &Inventory,
    report: &mut Report,
) -> Result<(), ApiError> {
    // A `force` that came with the new ClusterVersion was written for an earlier day.
    if request.is_forced() && request.generation != 1 {
        return Ok(());
    }
    let (is_automatic, mut differing) = (request.spec.auto_update.is_some(), differing(report));
    let cause = match &request.inventory {
        Some(backup) if backup.progress.is_outdated() => {
            // Drift must not get the version that runs refused.
            if !is_automatic && backup.progress.version != proposed.progress.version {
                let overrides = Overrides::new(&request.spec.overrides);
                let manifests = with_edits_of(&backup.contents.target, &proposed.contents.target);
                let survey = Survey::of(context, &request.name, &manifests, &overrides).await?;
                let rewritten = survey.rewritten_since(Timestamp::MIN);
                differing.retain(|id| rewritten.contains(id));
            }
            let cause = format!("the cluster has moved on since the backup of {}", backup.progress.version);
            if is_automatic && differing.is_empty() && backup.progress.version == proposed.progress.version {
                report.faults.push(Problem::general(format!(
                    "{cause}, so autoUpdate may not know of a version that was rolled back; to let it go on, \
                     run `mainstay upgrade --force`"
                )));
                return Ok(());
            }
            cause
        }
        None if is_automatic
            && request.history.is_empty()
            && !differing.is_empty()
            && has_earlier_objects(context, &request.name, &differing).await =>
        {
            format!(
                "the cluster has objects of an earlier ClusterVersion {}, which autoUpdate may have taken to a \
                 later version",
                request.name
            )
        }
        _ => return Ok(()),
    };
    if !differing.is_empty() {
        report.faults.push(Problem::general(format!(
            "{cause}, and this release differs in {}; give the spec, in Git too if it is kept there, the \
             version, image and values that run, or put this release in their place, older or not, with \
             `mainstay upgrade --force`",
            some_of(&differing, 3, ", ")
        )));
    }
    Ok(())
}

/// Holding an edit as found has made its field mainstay's, but no release wrote it.
fn with_edits_of(found: &[Arc<Manifest>], manifests: &[Arc<Manifest>]) -> Vec<Arc<Manifest>> {
    let edits: HashMap<_, _> =
        found.iter().filter_map(|found| Some((&found.id, found.edited.as_ref()?))).collect();
    let mut manifests = manifests.to_vec();
    for manifest in &mut manifests {
        if let Some(&edited) = edits.get(&manifest.id) {
            Arc::make_mut(manifest).edited = Some(edited.clone());
        }
    }
    manifests
}

fn differing(report: &Report) -> Vec<&ObjectId> {
    // A Job that has run may be gone.
    let differing = report.results.iter().filter(|found| match found.outcome {
        Some(Outcome::Created) => found.manifest.run.is_none(),
        outcome => outcome != Some(Outcome::Unchanged),
    });
    differing.map(|found| &found.manifest.id).collect()
}

/// What holds data outlasts an uninstall, so of that only a CRD that would change is reason to stop.
async fn has_earlier_objects(context: &Context, name: &str, differing: &[&ObjectId]) -> bool {
    let touched: HashSet<&ObjectId> = differing.iter().copied().collect();
    let labelled = strays::find(context, name).await;
    labelled.iter().any(|id| !holds_data(id.group_kind()) || (id.is(CRD) && touched.contains(id)))
}
