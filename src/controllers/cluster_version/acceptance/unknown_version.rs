//! Refuses to write over a release that may have gone further, where no inventory says how far.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

use jiff::Timestamp;

use super::{
    preflight::Report,
    recovery::survey::Survey,
    request::{UpdateRequest, digest},
    strays,
};
use crate::{
    api::{
        object_id::{CRD, ObjectId},
        version::Version,
    },
    apply::{kinds::holds_data, request::Outcome},
    controllers::cluster_version::{
        context::Context,
        inventory::{Inventory, Progress, history},
    },
    k8s::error::ApiError,
    manifest::{Manifest, overrides::Overrides, problem::Problem},
    util::text::some_of,
};

const ADVICE: &str = "give the spec, in Git too if it is kept there, the version, image and values that run, or put \
    this release in their place, older or not, with `mainstay upgrade --force`";

pub async fn check(
    context: &Context,
    request: &UpdateRequest,
    proposed: &Inventory,
    report: &mut Report,
) -> Result<(), ApiError> {
    // A `force` that came with the new ClusterVersion was written for an earlier day.
    let is_forced = request.is_forced() && request.generation != 1;
    let fault = match &request.inventory {
        _ if request.first_request().is_some() && !request.history.is_empty() => {
            after_handover(request, &proposed.progress, &differing(report))
        }
        _ if is_forced => None,
        Some(backup) if backup.progress.is_outdated() => {
            after_outdated_backup(context, request, backup, proposed, differing(report)).await?
        }
        None if request.history.is_empty() && request.spec.auto_update.is_some() => {
            after_auto_update(context, &request.name, &differing(report)).await?
        }
        _ => None,
    };
    report.faults.extend(fault.map(Problem::general));
    Ok(())
}

/// Whether the spec is still the one that the ClusterVersion was created with, and the cluster is past that version.
pub fn is_left_behind(request: &UpdateRequest, version: &Version) -> bool {
    let Some((first, newest)) = request.first_request().zip(request.history.first()) else { return false };
    let is_unchanged =
        first.digest == digest(&request.spec.desired_update) && request.auto_update_from.is_none();
    newest.version != *version
        && !request.is_forced_anew()
        && (first.is_outdated || (is_unchanged && history::has_left(&request.history, version)))
}

/// A new ClusterVersion may go forwards. One from an outdated backup may only take over what runs.
fn after_handover(request: &UpdateRequest, proposed: &Progress, differing: &[&ObjectId]) -> Option<String> {
    let (last, newest) = request.last_rollout.as_ref().zip(request.history.first())?;
    let is_outdated = last.first_request.is_some_and(|first| first.is_outdated);
    let cause = match is_outdated {
        true => "the cluster has moved on since the backup".into(),
        false => format!("the cluster has objects of an earlier ClusterVersion {}", request.name),
    };
    if is_left_behind(request, &proposed.version) {
        let image = newest.image.as_ref().map(|image| format!(" from {image}")).unwrap_or_default();
        return Some(format!("{cause}, and its last rollout was of {}{image}; {ADVICE}", newest.version));
    }
    // Drift must not get the release that runs refused.
    let is_old = if is_outdated { !last.is_same_release(proposed) } else { last.has_replaced(proposed) };
    (is_old && !differing.is_empty() && !request.is_forced_anew()).then(|| differs(&cause, differing))
}

async fn after_outdated_backup(
    context: &Context,
    request: &UpdateRequest,
    backup: &Inventory,
    proposed: &Inventory,
    mut differing: Vec<&ObjectId>,
) -> Result<Option<String>, ApiError> {
    let (is_automatic, version) = (request.spec.auto_update.is_some(), &proposed.progress.version);
    let cause = format!("the cluster has moved on since the backup of {}", backup.progress.version);
    // Drift must not get the version that runs refused.
    if !is_automatic && backup.progress.version != *version {
        let overrides = Overrides::new(&request.spec.overrides);
        let manifests = with_edits_of(&backup.contents.target, &proposed.contents.target);
        let survey = Survey::of(context, &request.name, &manifests, &overrides).await?;
        let rewritten = survey.rewritten_since(Timestamp::MIN);
        differing.retain(|id| rewritten.contains(id));
    }
    Ok(if !differing.is_empty() {
        Some(differs(&cause, &differing))
    } else if is_automatic && backup.progress.version == *version {
        Some(format!(
            "{cause}, so autoUpdate may not know of a version that was rolled back; to let it go on, \
             run `mainstay upgrade --force`"
        ))
    } else {
        None
    })
}

async fn after_auto_update(
    context: &Context,
    name: &str,
    differing: &[&ObjectId],
) -> Result<Option<String>, ApiError> {
    if differing.is_empty() {
        return Ok(None);
    }
    // What holds data outlasts an uninstall, so of that only a CRD that would change is reason to stop.
    let touched: HashSet<&ObjectId> = differing.iter().copied().collect();
    let is_sign = |id: &ObjectId| !holds_data(id.group_kind()) || (id.is(CRD) && touched.contains(id));
    let cause = format!(
        "the cluster has objects of an earlier ClusterVersion {name}, which autoUpdate may have taken to a later version"
    );
    Ok(strays::find(context, name).await?.iter().any(is_sign).then(|| differs(&cause, differing)))
}

fn differs(cause: &str, differing: &[&ObjectId]) -> String {
    format!("{cause}, and this release differs in {}; {ADVICE}", some_of(differing, 3, ", "))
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
    // A Job that has run may be gone, and a hook is replaced whenever it is due.
    let differing = report.results.iter().filter(|found| match found.outcome {
        _ if found.manifest.run_on.is_some() => false,
        Some(Outcome::Created) => found.manifest.run.is_none(),
        outcome => outcome != Some(Outcome::Unchanged),
    });
    differing.map(|found| &found.manifest.id).collect()
}
