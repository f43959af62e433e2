//! Finds out what runs, where the inventory is lost or comes from a backup.

pub mod handover;
pub mod stopgap;
pub mod survey;

use std::{collections::HashSet, sync::Arc};

use jiff::Timestamp;
use survey::{Found, Survey};

use super::{
    fetch, given_up,
    preflight::{DryRunResult, Report},
    read,
    rejection::Rejection,
    request,
    request::UpdateRequest,
    strays,
};
use crate::{
    api::{
        cluster_version::{HistoryEntry, HistoryState},
        condition::wall_clock,
    },
    apply::request::Outcome,
    controllers::cluster_version::{
        context::Context,
        inventory::{Findings, Inventory, Loss, Origin, Phase, Release},
    },
    k8s::error::ApiError,
    manifest::{self, Intent, overrides::Overrides},
    util::digest::Digest,
};

/// The newest release of the history, read again with the spec's values and patches.
pub struct Reread {
    release: Release,
    /// Those, and its files, are the ones that ran.
    pub is_what_ran: bool,
}

impl Reread {
    /// `None` unless the inventory is lost and the release can be read. Under a new ClusterVersion, people may have
    /// had the objects to themselves for a long time, so those are only held as found.
    pub async fn of(context: &Context, request: &UpdateRequest) -> Option<Self> {
        let newest = request
            .history
            .first()
            .filter(|_| request.has_lost_inventory() && request.first_request().is_none())?;
        manifest::check_spec(&request.spec).ok()?;
        let mut release = read_entry(context, request, newest).await.ok()?;
        let named = request::named_in_history(&request.spec.desired_update, &request.history);
        if named == Some(&newest.version) || request.pinned().is_some() {
            release.origin.requested = request.origin().requested;
        }
        let is_what_ran = request.is_what_ran(&release);
        Some(Self { release, is_what_ran })
    }

    /// With no record, a history that is older than its ClusterVersion may be from an old backup. If the cluster
    /// has moved on since, this returns an inventory that takes nothing back.
    pub async fn vet_history(
        &self,
        context: &Context,
        request: &UpdateRequest,
    ) -> Result<Option<Inventory>, ApiError> {
        let Some(newest) = request
            .history
            .first()
            .filter(|_| request.has_restored_history() && request.last_rollout.is_none())
        else {
            return Ok(None);
        };
        let since = newest.completion_time.as_ref().unwrap_or(&newest.started_time).0;
        let findings = Findings { auto_update_from: newest.auto_update_from.clone(), ..Findings::default() };
        let head = request.inventory.as_ref();
        let mut backup = Inventory::accept(head, self.release.clone(), &request.history, &findings, since);
        backup.progress.history = request.history.clone();
        let overrides = Overrides::new(&request.spec.overrides);
        let vetted = vet_backup(context, &request.name, backup, &overrides).await?;
        Ok(Some(vetted).filter(|vetted| vetted.progress.is_outdated()))
    }

    /// An inventory that holds what runs. `None` if that cannot be told.
    pub async fn recover(
        self,
        context: &Context,
        request: &UpdateRequest,
    ) -> Result<Option<Inventory>, ApiError> {
        let (Self { mut release, is_what_ran }, head) = (self, request.inventory.as_ref());
        let Some(newest) = request.history.first() else { return Ok(None) };
        let is_complete = newest.state == HistoryState::Completed;
        // In mid-rollout, no survey tells which objects are still those of the release before.
        if !is_what_ran && !is_complete {
            return Ok(None);
        }
        let labelled = strays::find(context, &request.name).await?;
        let last_completed =
            if is_complete { None } else { read_last_completed(context, request, &release).await? };
        if !is_what_ran {
            let overrides = Overrides::new(&request.spec.overrides);
            let survey = Survey::of(context, &request.name, &release.manifests, &overrides).await?;
            release.manifests = survey.as_found(&release.manifests);
            release.origin = release.origin.after(Loss::Inventory);
            release.source =
                head.map(|head| head.progress.source).or(recorded_source(newest)).unwrap_or(release.source);
        }
        if release.manifests.is_empty() || labelled.is_empty() {
            return Ok(None);
        }
        let findings = Findings {
            existing: labelled.iter().cloned().collect(),
            strays: labelled,
            last_completed,
            in_place_of: given_up::despite_loss(request),
            auto_update_from: newest.auto_update_from.clone(),
            shaping: is_what_ran.then(|| request.shaping().into()),
            is_running: is_complete,
            last_rollout: request.last_rollout.clone(),
            ..Findings::default()
        };
        Ok(Some(Inventory::accept(head, release, &request.history, &findings, wall_clock())))
    }
}

/// Adds to the findings what an inventory would have told.
pub async fn look_back(
    context: &Context,
    request: &UpdateRequest,
    candidate: &Release,
    proposed: &Inventory,
    report: &mut Report,
) -> Result<(), ApiError> {
    if request.has_lost_inventory() || request.last_rollout.is_some() {
        report.findings.strays = strays::find(context, &request.name).await?;
        report.findings.last_completed = read_last_completed(context, request, candidate).await?;
    }
    report.findings.has_unknown_past =
        has_unknown_past(context, request, candidate, &report.findings).await?;
    report.findings.is_running = is_running(request, candidate, proposed, report);
    Ok(())
}

/// A lost inventory takes the way back with it, so that is read again, with the values that the spec has now. If it
/// is the newest release and does not come out as it ran, the way back leads to the objects as they were found.
async fn read_last_completed(
    context: &Context,
    request: &UpdateRequest,
    candidate: &Release,
) -> Result<Option<Release>, ApiError> {
    let last = request.history.iter().enumerate().find(|(_, entry)| entry.state == HistoryState::Completed);
    let Some((age, last)) = last else { return Ok(None) };
    let is_the_way_back = |release: &Release| age > 0 || request.is_what_ran(release);
    if last.version != candidate.version {
        match read_entry(context, request, last).await {
            Ok(release) if is_the_way_back(&release) => return Ok(Some(release)),
            Ok(_) => {}
            Err(error) => tracing::warn!(%error, "the last completed release cannot be read"),
        }
    }
    let owner = request.owner.as_ref().filter(|_| !is_the_way_back(candidate));
    let (Some(owner), recorded) = (owner, request.last_rollout.as_ref()) else { return Ok(None) };
    let serial = Inventory::last_serial(request.inventory.as_ref(), &request.history);
    let found = stopgap::release(context, owner, serial, recorded.map(|last| &last.unheld)).await?;
    let unrecorded = || Origin {
        image: last.image.clone(),
        requested: candidate.origin.requested.filter(|_| last.version == candidate.version),
        ..Origin::default()
    };
    let origin = recorded.map_or_else(unrecorded, |last| last.origin.clone()).after(Loss::Inventory);
    Ok(found.map(|found| Release {
        version: last.version.clone(),
        source: recorded_source(last).unwrap_or(found.source),
        origin,
        ..found
    }))
}

async fn read_entry(
    context: &Context,
    request: &UpdateRequest,
    entry: &HistoryEntry,
) -> Result<Release, Rejection> {
    let pinned = request.for_entry(entry);
    Ok(read(context, &pinned, fetch::locate(context, &pinned).await?).await?.candidate)
}

fn recorded_source(entry: &HistoryEntry) -> Option<Digest> {
    Digest::parse(&entry.fingerprint.as_ref()?.files)
}

/// Whether the candidate has been rolled out already, under an inventory that is lost.
fn is_running(request: &UpdateRequest, candidate: &Release, proposed: &Inventory, report: &Report) -> bool {
    let findings = &report.findings;
    if let Some(last) = request.last_rollout.as_ref().filter(|last| last.is_same_release(&proposed.progress))
    {
        return last.is_whole() && !findings.existing.is_empty();
    }
    let Some(Inventory { progress: found, .. }) = &request.inventory else {
        return candidate.was_lost(&request.shaping(), None, &request.history)
            && request.history.first().is_some_and(|newest| newest.state == HistoryState::Completed)
            && !findings.strays.is_empty();
    };
    let changes_nothing = |DryRunResult { manifest, outcome, .. }: &DryRunResult| {
        let may_be_gone = manifest.run.is_some() && found.is_outdated();
        manifest.run_on.is_some()
            || *outcome == Some(Outcome::Unchanged)
            || (may_be_gone && *outcome == Some(Outcome::Created))
    };
    let kept: HashSet<_> = candidate.manifests.iter().map(|manifest| &manifest.id).collect();
    (found.is_outdated() || (found.origin.as_found.is_some() && found.version == candidate.version))
        && report.results.iter().all(changes_nothing)
        && proposed.earlier().all(|earlier| earlier.run.is_some() || kept.contains(&earlier.id))
}

/// Whether an install's delete manifests may have acted under an earlier ClusterVersion that left no record.
async fn has_unknown_past(
    context: &Context,
    request: &UpdateRequest,
    candidate: &Release,
    findings: &Findings,
) -> Result<bool, ApiError> {
    let mut deleting = candidate.manifests.iter().filter(|manifest| manifest.intent == Intent::Delete);
    Ok(request.history.is_empty()
        && request.inventory.is_none()
        && request.last_rollout.is_none()
        && deleting.any(|manifest| !findings.absent.contains(&manifest.id))
        && !strays::find(context, &request.name).await?.is_empty())
}

/// The inventory to carry on from. Where the cluster has moved on since the backup, it takes nothing back.
pub async fn vet_backup(
    context: &Context,
    name: &Arc<str>,
    mut backup: Inventory,
    overrides: &Overrides,
) -> Result<Inventory, ApiError> {
    let (contents, since) = (backup.contents.clone(), backup.progress.since);
    let target = Survey::of(context, name, &contents.target, overrides).await?;
    let earlier: Vec<_> = backup.earlier().cloned().map(Arc::new).collect();
    let before = Survey::of(context, name, &earlier, overrides).await?;
    // The backup's own rollout may have gone on, and an object that is as it was before that tells nothing.
    let superseded = before.rewritten_since(Timestamp::MIN);
    let as_before = earlier.iter().map(|manifest| &manifest.id).filter(|id| !superseded.contains(id));
    let is_rewritten = !target.rewritten_since(since).is_subset(&as_before.collect());
    let is_taken = backup.progress.phase == Phase::Completed
        && target.0.values().any(|found| matches!(found, Found::Taken));
    let (labelled, known) = (strays::dated(context, name).await?, backup.objects().collect::<HashSet<_>>());
    let is_added = labelled.iter().any(|(id, written)| Some(since) <= *written && !known.contains(id));
    if is_rewritten || is_taken || is_added {
        let labelled: Vec<_> = labelled.into_iter().map(|(id, _)| id).collect();
        return Ok(backup.outdated(target.as_found(&contents.target), &labelled));
    }
    // What it drops may have been pruned, and the name taken by someone else.
    let dropped: HashSet<_> = backup.dropped().into_iter().map(|dropped| dropped.id).collect();
    let gone =
        before.0.iter().filter(|(id, found)| dropped.contains(id) && !matches!(found, Found::Differs { .. }));
    backup.progress.withdrawn.extend(gone.map(|(id, _)| id).chain(superseded).cloned());
    Ok(backup)
}
