//! Decides whether to accept the requested release. It writes nothing but a copy of the release's files.

pub mod dry_run;
pub mod fetch;
pub mod given_up;
pub mod machine;
mod obstacles;
pub mod preflight;
mod prune_limit;
pub mod recovery;
pub mod rejection;
pub mod request;
pub mod rollback_values;
mod self_upgrade;
mod strays;
mod unknown_version;
pub mod versions;

use std::sync::Arc;

use fetch::Fetched;
use preflight::{Purpose, Report};
use recovery::Reread;
use rejection::{Rejection, RejectionReason};
use request::{Place, UpdateRequest};

use super::{
    auto_update::release_needs_window,
    cache::Informer,
    context::Context,
    inventory::{
        Findings, Inventory, Origin, Release, Shaping, restarts, source_copy, source_copy::SourceCopy,
    },
    prune::{Pruned, Pruner},
    validation,
};
use crate::{
    api::{
        cluster_version::{ClusterVersionSpec, HistoryEntry, PRUNE_CHECK},
        condition::wall_clock,
        object_id::ObjectId,
    },
    k8s::server_version,
    manifest::{self, Intent, metadata::ObjectMatch, overrides::Overrides, problem::Problem},
    source::oci::cosign::Keys,
    util::text::{counted, some_of},
};

pub enum Loaded {
    /// The spec asks for what is already accepted.
    Current(Origin),
    New(Box<NewRelease>),
}

pub struct NewRelease {
    pub candidate: Release,
    /// What was left out, each with its cause.
    pub skipped: Vec<Problem>,
    removes: Vec<ObjectMatch>,
    waived_risks: Vec<String>,
    copy: Option<SourceCopy>,
}

pub enum Checked {
    Current(Origin, Arc<Shaping>),
    /// What runs, in place of a lost inventory. The request is yet to be checked against it.
    Recovered(Box<Inventory>),
    Accepted {
        candidate: Box<Release>,
        findings: Box<Findings>,
        /// Of its kinds, to keep them warm for later stages.
        informers: Vec<Arc<Informer>>,
        /// What was skipped or could not be checked, each part after a `; `.
        remarks: String,
    },
}

/// `may_start` says that a window is open for the request.
pub async fn check(
    context: Arc<Context>,
    request: UpdateRequest,
    may_start: bool,
) -> Result<Checked, Rejection> {
    let decide = || Box::pin(decide(context.clone(), request.clone(), may_start));
    let Some(reread) = Box::pin(Reread::of(&context, &request)).await else { return decide().await };
    if let Some(outdated) = Box::pin(reread.vet_history(&context, &request)).await? {
        return Ok(Checked::Recovered(outdated.into()));
    }
    // What can be read again needs no recovery, unless the request leaves it without repair.
    let checked = if reread.is_what_ran { Some(decide().await) } else { None };
    let is_held_up = match &checked {
        Some(Ok(Checked::Accepted { candidate, findings, .. })) => {
            !may_start && needs_window(candidate, findings, request.inventory.as_ref(), &request.history)
        }
        Some(Err(rejection)) => rejection.reason != RejectionReason::ClusterUnavailable,
        _ => true,
    };
    if is_held_up && let Some(inventory) = Box::pin(reread.recover(&context, &request)).await? {
        return Ok(Checked::Recovered(inventory.into()));
    }
    match checked {
        Some(checked) => checked,
        None => decide().await,
    }
}

pub fn needs_window(
    candidate: &Release,
    findings: &Findings,
    held: Option<&Inventory>,
    history: &[HistoryEntry],
) -> bool {
    let shaping = findings.shaping.clone().unwrap_or_default();
    !findings.is_running && release_needs_window(candidate, &shaping, held, history)
}

async fn decide(
    context: Arc<Context>,
    request: UpdateRequest,
    may_start: bool,
) -> Result<Checked, Rejection> {
    let Some(held) = given_up::redirect(&request)? else {
        return match rollback_values::as_running(&request).filter(|_| !may_start) {
            Some(as_running) => examine_rollback(context, as_running, request).await,
            None => examine(context, request).await,
        };
    };
    match examine(context, held.request)
        .await
        .map_err(|rejection| given_up::blame_change(&request, rejection))?
    {
        Checked::Accepted { candidate, mut findings, informers, remarks } => {
            findings.in_place_of = Some(held.in_place_of);
            Ok(Checked::Accepted { candidate, findings, informers, remarks })
        }
        Checked::Current(..) | Checked::Recovered(_) => Err(given_up::rejection(&held.in_place_of)),
    }
}

async fn examine_rollback(
    context: Arc<Context>,
    as_running: UpdateRequest,
    as_asked: UpdateRequest,
) -> Result<Checked, Rejection> {
    let mut checked = Box::pin(examine(context.clone(), as_running)).await;
    match &mut checked {
        Ok(Checked::Accepted { findings, .. }) => findings.leaves_values_waiting = true,
        Err(rejection) if rollback_values::calls_for_the_specs(rejection) => {
            return Box::pin(examine(context, as_asked)).await;
        }
        _ => {}
    }
    checked
}

async fn examine(context: Arc<Context>, request: UpdateRequest) -> Result<Checked, Rejection> {
    let new = match load(&context, &request).await? {
        Loaded::Current(origin) => return Ok(Checked::Current(origin, request.shaping().into())),
        Loaded::New(new) => *new,
    };
    let proposed = proposed(&request, &new.candidate);
    let mut report = preflight::check(&context, &request, &proposed, Purpose::Accept).await?;
    // The guards can only keep objects, so most releases pass with no request made.
    if check_pruning(&request, &new, proposed.dropped().iter().map(|dropped| &dropped.id)).is_err() {
        let forecast = forecast_pruning(&context, &request, &proposed, &report).await;
        limit_pruning(&request, &new, &forecast, &mut report);
    }
    check_consequences(&context, &request, &proposed, &mut report).await?;
    report.verdict()?;
    if request.spec.paused {
        return Err(
            RejectionReason::Paused.because("it passes every check, and waits until spec.paused is unset")
        );
    }
    store_copy(&context, &request, &new).await;
    Box::pin(recovery::look_back(&context, &request, &new.candidate, &proposed, &mut report)).await?;
    let NewRelease { candidate, skipped, waived_risks, .. } = new;
    let mut findings = std::mem::take(&mut report.findings);
    findings.waived.extend(waived_risks);
    findings.shaping = Some(request.shaping().into());
    findings.auto_update_from = request.auto_update_from.clone();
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
    Ok(Checked::Accepted {
        candidate: Box::new(candidate),
        findings: Box::new(findings),
        informers: report.informers,
        remarks,
    })
}

/// The checks that start from what the dry runs found.
pub async fn check_consequences(
    context: &Arc<Context>,
    request: &UpdateRequest,
    proposed: &Inventory,
    report: &mut Report,
) -> Result<(), Rejection> {
    obstacles::check(context, request, proposed, report).await;
    unknown_version::check(context, request, proposed, report).await?;
    Ok(self_upgrade::check(context, request, proposed, report).await?)
}

/// The copy only spares a later fetch, so a failure refuses nothing.
async fn store_copy(context: &Context, request: &UpdateRequest, new: &NewRelease) {
    let Some((copy, owner)) = new.copy.as_ref().zip(request.owner.as_ref()) else { return };
    let held =
        request.inventory.iter().flat_map(|held| held.accepted().into_iter().chain(held.last_completed()));
    let others: Vec<_> = held.map(|release| source_copy::key(&release)).collect();
    if let Err(error) = copy.save(context, owner, source_copy::key(&new.candidate), others.into_iter()).await
    {
        tracing::warn!(%error, "cannot store a copy of the release's files");
    }
}

/// The inventory as it would be, were the candidate accepted now.
pub fn proposed(request: &UpdateRequest, candidate: &Release) -> Inventory {
    let findings = Findings { last_rollout: request.last_rollout.clone(), ..Findings::default() };
    Inventory::accept(
        request.inventory.as_ref(),
        candidate.clone(),
        &request.history,
        &findings,
        wall_clock(),
    )
}

/// What pruning would do once the proposed inventory is rolled out.
pub async fn forecast_pruning(
    context: &Arc<Context>,
    request: &UpdateRequest,
    proposed: &Inventory,
    report: &Report,
) -> Pruned {
    forecaster(context, request, proposed, report).prune(proposed.dropped()).await
}

fn forecaster(
    context: &Arc<Context>,
    request: &UpdateRequest,
    proposed: &Inventory,
    report: &Report,
) -> Pruner {
    let target = &proposed.contents.target;
    let uid = |id: &ObjectId| {
        report.informers.iter().find_map(|informer| informer.live(id)).map(|live| live.uid.clone())
    };
    let held = target.iter().filter(|manifest| manifest.intent != Intent::Delete);
    Pruner {
        context: context.clone(),
        name: request.name.clone(),
        overrides: Overrides::new(&request.spec.overrides),
        staying: held.filter_map(|manifest| uid(&manifest.id)).collect(),
        forecast: Some(target.clone()),
    }
}

/// Adds the result of the `Prune` check to the report.
pub fn limit_pruning(request: &UpdateRequest, new: &NewRelease, forecast: &Pruned, report: &mut Report) {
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
    request: &UpdateRequest,
    new: &NewRelease,
    pruned: impl Iterator<Item = &'a ObjectId>,
) -> Result<(), String> {
    let (Some(inventory), candidate) = (&request.inventory, &new.candidate) else { return Ok(()) };
    // A folder that has changed since it completed is not that version any more.
    if versions::is_rollback(&request.history, &candidate.version)
        && !has_changed_since_completion(request, candidate)
    {
        return Ok(());
    }
    // What only an interrupted rollout brought may go, as it would in a rollback.
    let before = match inventory.last_completed() {
        Some(last) => last.manifests,
        None => inventory.desired().into_values().map(|held| held.manifest).collect(),
    };
    prune_limit::check(&before, &candidate.manifests, &new.removes, pruned)
}

fn keys(spec: &ClusterVersionSpec) -> Result<Option<Keys>, Rejection> {
    let keys = spec.verification.as_ref().map(|verification| Keys::parse(&verification.public_keys));
    keys.transpose().map_err(|why| RejectionReason::VerifySignature.because(why))
}

/// Whether the spec's keys, if it has any, cover a release that was verified earlier.
pub fn is_trusted(spec: &ClusterVersionSpec, origin: &Origin) -> bool {
    keys(spec)
        .is_ok_and(|keys| keys.is_none_or(|keys| origin.signer.is_some_and(|signer| keys.contains(signer))))
}

/// Every check that needs no dry run.
pub async fn load(context: &Context, request: &UpdateRequest) -> Result<Loaded, Rejection> {
    manifest::check_spec(&request.spec).map_err(|problems| RejectionReason::LoadPayload.listing(problems))?;
    check_automation(request)?;
    let place = fetch::locate(context, request).await?;
    let mut new = match recall(request, &place) {
        Some(candidate) => {
            let (skipped, removes, waived_risks, copy) = Default::default();
            NewRelease { candidate, skipped, removes, waived_risks, copy }
        }
        None => read(context, request, place).await?,
    };
    mark_restarts(request, &mut new.candidate);
    let candidate = &new.candidate;
    if let Some(held @ Inventory { progress, .. }) = &request.inventory
        && (&progress.version, &progress.origin.image, progress.selected)
            == (&candidate.version, &candidate.origin.image, candidate.selected())
        && !held.lacks_manifests()
        && !progress.is_outdated()
    {
        return Ok(Loaded::Current(new.candidate.origin));
    } else if has_changed_since_completion(request, candidate) {
        request
            .unless_forced("its files have changed since it was completed; give the change a new version")?;
    }
    Ok(Loaded::New(Box::new(new)))
}

fn mark_restarts(request: &UpdateRequest, candidate: &mut Release) {
    let now = jiff::Timestamp::now();
    if request.has_lost_inventory() && request.has_other_values() {
        restarts::mark_every_reader(&mut candidate.manifests, now);
    } else if let Some(held) = &request.inventory {
        restarts::mark(&mut candidate.manifests, held, now);
    }
}

/// A rollback waits for no window and has no soak, so it does not depend on them.
fn check_automation(request: &UpdateRequest) -> Result<(), Rejection> {
    let mut problems = validation::problems(&request.spec);
    let has_checks = request.spec.soak.as_ref().is_some_and(|soak| !soak.checks.is_empty());
    problems.extend(
        (has_checks && !request.has_prometheus)
            .then(|| "spec.soak.checks: mainstay runs without --prometheus-url".into()),
    );
    if problems.is_empty() || request::is_return(&request.spec.desired_update, &request.history) {
        return Ok(());
    }
    Err(Rejection { problems, ..RejectionReason::LoadPayload.because("") })
}

/// An image never changes, so neither a restart nor the way back from a stuck upgrade needs the registry.
fn recall(request: &UpdateRequest, place: &Place) -> Option<Release> {
    let (inventory, asked) = (request.inventory.as_ref()?, request.origin());
    let is_wanted = |Release { version, origin, .. }: &Release| {
        matches!(place, Place::Image(image) if origin.image.as_ref() == Some(image))
            && request.spec.desired_update.version.as_ref().is_none_or(|wanted| wanted == version)
            && origin.shaping == asked.shaping
            && is_trusted(&request.spec, origin)
    };
    let known = inventory.accepted().into_iter().chain(inventory.last_completed()).find(is_wanted)?;
    let origin = Origin { requested: asked.requested, ..known.origin };
    Some(Release { origin, variables: inventory.progress.variables.clone(), ..known })
}

async fn read(context: &Context, request: &UpdateRequest, place: Place) -> Result<NewRelease, Rejection> {
    let Fetched { release, version, origin, copy } =
        fetch::load(context, request, place, keys(&request.spec)?.as_ref()).await?;
    // An outdated backup does not tell which version the move starts from.
    let is_known = request.inventory.as_ref().is_none_or(|held| !held.progress.is_outdated());
    let previous = release.metadata.previous.as_deref().filter(|_| is_known).unwrap_or_default();
    // That is refused later on, with advice that does not begin at `force`.
    if !unknown_version::is_left_behind(request, &version) {
        versions::check(&request.history, &version, previous).or_else(|why| request.unless_forced(why))?;
    }
    let waived_risks = request.check_risks(&version)?;
    // Once the cluster has left the range, the held release must still take new values, and the way back work.
    let has_run_here = request.history.first().is_some_and(|current| current.version == version)
        || versions::is_rollback(&request.history, &version);
    if let Some(range) = release.metadata.kube_version.as_ref().filter(|_| !has_run_here) {
        let running = server_version::read(&context.client).await?;
        if !range.has(&running) {
            request
                .unless_forced(format_args!("it needs Kubernetes {range}, and the cluster runs {running}"))?;
        }
    }
    origin.image.iter().try_for_each(|image| request.check_image(image, &version))?;

    let candidate = Release {
        version,
        source: release.digest,
        origin,
        variables: release.metadata.values.keys().cloned().chain(request.declared_before()).collect(),
        manifests: release.manifests,
        known_capabilities: release.known_capabilities,
        enabled_capabilities: release.enabled_capabilities,
        health_checks: release.metadata.health_checks,
        kube_version: release.metadata.kube_version,
    };
    Ok(NewRelease {
        candidate,
        skipped: release.skipped,
        removes: release.metadata.removes.unwrap_or_default(),
        waived_risks,
        copy,
    })
}

/// A half-copied folder looks like a release that dropped objects.
fn has_changed_since_completion(request: &UpdateRequest, Release { version, source, .. }: &Release) -> bool {
    let (accepted, completed) = match (&request.inventory, &request.last_rollout) {
        (Some(Inventory { progress, .. }), _) => {
            ((&progress.version, &progress.source), &progress.completed_sources)
        }
        (None, Some(last)) if !request.history.is_empty() => {
            ((&last.version, &last.source), &last.completed_sources)
        }
        _ => return false,
    };
    accepted != (version, source)
        && completed.iter().any(|(other, digest)| other == version && digest != source)
}
