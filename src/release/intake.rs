//! Decides whether to accept the requested release. Writes nothing.

pub mod preflight;
pub mod prospects;
mod prune_limit;
pub mod refusal;
pub mod request;
pub mod source;
pub mod versions;

use std::sync::Arc;

use preflight::Report;
use refusal::{Refusal, RefusalReason};
use request::{Place, Request};
use source::Source;

use super::{
    cache::Feed,
    context::Context,
    inventory::{Candidate, Findings, Inventory, Origin, Progress},
    prune::{Pruned, Pruner, strays},
    write::order::Mode,
};
use crate::{
    api::{
        cluster_version::{ClusterVersionSpec, PRUNE_CHECK},
        condition::wall_clock,
        object_id::ObjectId,
    },
    payload::{manifest::Intent, metadata::Removal, overrides::Overrides, problem::Problem},
    registry::cosign::Keys,
    text::{counted, some_of},
};

pub enum Loaded {
    /// The spec asks for what is already accepted.
    Current(Origin),
    New(Box<NewRelease>),
}

pub struct NewRelease {
    pub candidate: Candidate,
    /// What was left out, each with its cause.
    pub skipped: Vec<Problem>,
    removes: Vec<Removal>,
    waived_risks: Vec<String>,
}

pub enum Verdict {
    Current(Origin),
    Accepted {
        candidate: Box<Candidate>,
        findings: Box<Findings>,
        /// Of its kinds, to keep them warm for later stages.
        feeds: Vec<Arc<Feed>>,
        /// What was skipped or could not be checked, each part after a `; `.
        remarks: String,
    },
}

pub async fn examine(context: Arc<Context>, request: Request) -> Result<Verdict, Refusal> {
    let new = match load(&context, &request).await? {
        Loaded::Current(origin) => return Ok(Verdict::Current(origin)),
        Loaded::New(new) => *new,
    };
    let prospect = prospect(&request, &new.candidate);
    let mut report = preflight::check(&context, &request, &prospect, Mode::Rehearse).await?;
    // The guards can only keep objects, so most releases pass with no request made.
    if check_pruning(&request, &new, prospect.dropped().iter().map(|dropped| &dropped.id)).is_err() {
        let forecast = forecast_pruning(&context, &request, &prospect, &report).await;
        limit_pruning(&request, &new, &forecast, &mut report);
    }
    report.verdict()?;
    if request.spec.paused {
        return Err(
            RefusalReason::Paused.because("it passes every check, and waits until spec.paused is unset")
        );
    }
    let NewRelease { candidate, skipped, waived_risks, .. } = new;
    let mut findings = std::mem::take(&mut report.findings);
    findings.waived.extend(waived_risks);
    if request.has_lost_inventory() {
        findings.strays = strays::find(&context, &request.release).await;
    }
    skipped.iter().for_each(|skipped| tracing::info!("skipped {skipped}"));
    let mut remarks = String::new();
    if !skipped.is_empty() {
        remarks += &format!("; {} skipped: {}", skipped.len(), some_of(&skipped, 3, "; "));
    }
    let unchecked: Vec<String> = report.unchecked().collect();
    if !unchecked.is_empty() {
        remarks += &format!(
            "; {} cannot be checked yet: {}",
            counted(unchecked.len(), "object"),
            some_of(unchecked, 3, "; ")
        );
    }
    Ok(Verdict::Accepted {
        candidate: Box::new(candidate),
        findings: Box::new(findings),
        feeds: report.feeds,
        remarks,
    })
}

/// The inventory as it would be, were the candidate accepted now.
pub fn prospect(request: &Request, candidate: &Candidate) -> Inventory {
    Inventory::accept(
        request.inventory.as_ref(),
        candidate.clone(),
        &request.history,
        &Findings::default(),
        wall_clock(),
    )
}

/// What pruning would do once the prospect is rolled out.
pub async fn forecast_pruning(
    context: &Arc<Context>,
    request: &Request,
    prospect: &Inventory,
    report: &Report,
) -> Pruned {
    let target = &prospect.contents.target;
    let uid = |id: &ObjectId| report.feeds.iter().find_map(|feed| feed.live(id)).map(|live| live.uid.clone());
    let held = target.iter().filter(|manifest| manifest.intent != Intent::Delete);
    let pruner = Pruner {
        context: context.clone(),
        release: request.release.clone(),
        overrides: Overrides::new(&request.spec.overrides),
        staying: held.filter_map(|manifest| uid(&manifest.id)).collect(),
        forecast: Some(target.clone()),
    };
    pruner.prune(prospect.dropped()).await
}

/// Adds the result of the `Prune` check to the report.
pub fn limit_pruning(request: &Request, new: &NewRelease, forecast: &Pruned, report: &mut Report) {
    let pending =
        forecast.retained.0.iter().filter(|(_, retention)| retention.pending.is_some()).map(|(id, _)| id);
    match check_pruning(request, new, forecast.deleted.iter().chain(pending).chain(forecast.failures.keys()))
    {
        Ok(()) => {}
        Err(_) if request.waives(&new.candidate.version, PRUNE_CHECK) => {
            report.findings.waived.extend([PRUNE_CHECK.into()])
        }
        Err(why) => report.faults.push(Problem::general(why)),
    }
}

fn check_pruning<'a>(
    request: &Request,
    new: &NewRelease,
    pruned: impl Iterator<Item = &'a ObjectId>,
) -> Result<(), String> {
    let (Some(inventory), candidate) = (&request.inventory, &new.candidate) else { return Ok(()) };
    // A folder that has changed since it completed is not that version any more.
    if versions::is_rollback(&request.history, &candidate.version)
        && !has_changed_since_completion(&inventory.progress, candidate)
    {
        return Ok(());
    }
    // What only an interrupted rollout brought may go, as it would in a rollback.
    let before = match inventory.last_completed() {
        Some(last) => last.manifests,
        None => inventory.in_force().into_values().map(|held| held.manifest).collect(),
    };
    prune_limit::check(&before, &candidate.manifests, &new.removes, pruned)
}

fn keys(spec: &ClusterVersionSpec) -> Result<Option<Keys>, Refusal> {
    let keys = spec.verification.as_ref().map(|verification| Keys::parse(&verification.public_keys));
    keys.transpose().map_err(|why| RefusalReason::VerifySignature.because(why))
}

/// Whether the spec's keys, if it has any, cover a release that was verified earlier.
pub fn is_trusted(spec: &ClusterVersionSpec, origin: &Origin) -> bool {
    keys(spec)
        .is_ok_and(|keys| keys.is_none_or(|keys| origin.signer.is_some_and(|signer| keys.contains(signer))))
}

/// Every check that needs no dry run.
pub async fn load(context: &Context, request: &Request) -> Result<Loaded, Refusal> {
    if let Some(rollback) =
        request.inventory.as_ref().and_then(|inventory| inventory.progress.rollback.as_ref())
        && rollback.failed.as_ref().is_some_and(|failed| failed.answers_same_request(&request.origin()))
        && !request.is_forced()
        && request.draft.is_none()
    {
        let advice = "request something else, or set force anew to try it again";
        return Err(RefusalReason::RolledBack.because(format!("{}; {advice}", rollback.reason)));
    }
    let place = source::locate(context, request).await?;
    let new = match recall(request, &place) {
        Some(candidate) => {
            NewRelease { candidate, skipped: Vec::new(), removes: Vec::new(), waived_risks: Vec::new() }
        }
        None => read(context, request, place).await?,
    };
    let Some(Inventory { progress, contents }) = &request.inventory else {
        return Ok(Loaded::New(Box::new(new)));
    };
    let candidate = &new.candidate;
    if (&progress.version, &progress.origin.image, progress.selected)
        == (&candidate.version, &candidate.origin.image, candidate.selected())
        && !contents.target.is_empty()
    {
        return Ok(Loaded::Current(new.candidate.origin));
    } else if has_changed_since_completion(progress, candidate) {
        request
            .unless_forced("its files have changed since it was completed; give the change a new version")?;
    }
    Ok(Loaded::New(Box::new(new)))
}

/// An image never changes, so neither a restart nor the way back from a stuck upgrade needs the registry.
fn recall(request: &Request, place: &Place) -> Option<Candidate> {
    let (inventory, asked) = (request.inventory.as_ref()?, request.origin());
    let is_wanted = |Candidate { version, origin, .. }: &Candidate| {
        matches!(place, Place::Image(image) if origin.image.as_ref() == Some(image))
            && request.spec.desired_update.version.as_ref().is_none_or(|wanted| wanted == version)
            && origin.shaping == asked.shaping
            && is_trusted(&request.spec, origin)
    };
    let known = inventory.accepted().into_iter().chain(inventory.last_completed()).find(is_wanted)?;
    let origin = Origin { requested: asked.requested, ..known.origin };
    Some(Candidate { origin, variables: inventory.progress.variables.clone(), ..known })
}

async fn read(context: &Context, request: &Request, place: Place) -> Result<NewRelease, Refusal> {
    let Source { release, version, origin } =
        source::load(context, request, place, keys(&request.spec)?.as_ref()).await?;
    versions::check(&request.history, &version, release.metadata.previous.as_deref().unwrap_or_default())
        .or_else(|why| request.unless_forced(why))?;
    let waived_risks = request.check_risks(&version)?;
    origin.image.iter().try_for_each(|image| request.check_image(image, &version))?;

    let declared_before = request.inventory.iter().flat_map(|inventory| &inventory.progress.variables);
    let candidate = Candidate {
        version,
        source: release.digest,
        origin,
        variables: release.metadata.values.keys().chain(declared_before).cloned().collect(),
        manifests: release.manifests,
        known_capabilities: release.known_capabilities,
        enabled_capabilities: release.enabled_capabilities,
    };
    Ok(NewRelease {
        candidate,
        skipped: release.skipped,
        removes: release.metadata.removes.unwrap_or_default(),
        waived_risks,
    })
}

/// A half-copied folder looks like a release that dropped objects.
fn has_changed_since_completion(progress: &Progress, Candidate { version, source, .. }: &Candidate) -> bool {
    (&progress.version, &progress.source) != (version, source)
        && progress
            .completed_sources
            .iter()
            .any(|(completed, digest)| completed == version && digest != source)
}
