//! Refuses to write over a release that may have gone further, where no inventory says how far.

use std::{
    cmp::Ordering,
    collections::{HashMap, HashSet},
    sync::Arc,
};

use jiff::Timestamp;

use super::{preflight::Report, recovery::survey::Survey, request::UpdateRequest, strays};
use crate::{
    api::{
        object_id::{CRD, ObjectId},
        version::Version,
    },
    apply::{kinds::holds_data, request::Outcome},
    controllers::cluster_version::{
        context::Context,
        inventory::{Inventory, LastRollout},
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
    if request.is_forced() && request.generation != 1 {
        return Ok(());
    }
    let other = request.later_rollout().filter(|later| later.version != proposed.progress.version);
    let fault = match (&request.inventory, other.zip(request.history.first())) {
        (_, Some((later, backup))) => Some(names_last(&moved_on(&backup.version), later)),
        (Some(backup), _) if backup.progress.is_outdated() => {
            after_outdated_backup(context, request, backup, proposed, differing(report)).await?
        }
        (None, _) if request.history.is_empty() => match after_deletion(request, proposed) {
            None if request.spec.auto_update.is_some() => {
                after_auto_update(context, &request.name, &differing(report)).await?
            }
            fault => fault,
        },
        _ => None,
    };
    report.faults.extend(fault.map(Problem::general));
    Ok(())
}

async fn after_outdated_backup(
    context: &Context,
    request: &UpdateRequest,
    backup: &Inventory,
    proposed: &Inventory,
    mut differing: Vec<&ObjectId>,
) -> Result<Option<String>, ApiError> {
    let (is_automatic, version) = (request.spec.auto_update.is_some(), &proposed.progress.version);
    let cause = moved_on(&backup.progress.version);
    // Drift must not get the version that runs refused.
    match backup.progress.later_rollout() {
        Some(later) if later.is_same_release(&proposed.progress) => differing.clear(),
        _ if !is_automatic && backup.progress.version != *version => {
            let overrides = Overrides::new(&request.spec.overrides);
            let manifests = with_edits_of(&backup.contents.target, &proposed.contents.target);
            let survey = Survey::of(context, &request.name, &manifests, &overrides).await?;
            let rewritten = survey.rewritten_since(Timestamp::MIN);
            differing.retain(|id| rewritten.contains(id));
        }
        _ => {}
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

/// The spec of a new ClusterVersion may be from a backup or from Git, and an install has no way back.
fn after_deletion(request: &UpdateRequest, Inventory { progress, .. }: &Inventory) -> Option<String> {
    let last =
        request.last_rollout.as_ref().filter(|last| !last.is_removed && !last.is_same_release(progress))?;
    let cause = format!("the cluster has objects of an earlier ClusterVersion {}", request.name);
    if last.given_up.is_some() && last.given_up == progress.origin.requested {
        return Some(names_last(&format!("{cause}, which rolled this request back"), last));
    }
    let is_back = progress.version != last.version
        && progress.version.precedence(&last.version).is_none_or(Ordering::is_lt);
    is_back.then(|| names_last(&cause, last))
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

fn moved_on(backup: &Version) -> String {
    format!("the cluster has moved on since the backup of {backup}")
}

fn names_last(cause: &str, last: &LastRollout) -> String {
    let image = last.image.as_ref().map(|image| format!(" from {image}")).unwrap_or_default();
    format!("{cause}, and its last rollout was of {}{image}; {ADVICE}", last.version)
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
