//! The whole effect of a request, found with the operator's own checks and dry runs.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap, HashSet},
    future::ready,
    path::PathBuf,
    sync::Arc,
};

use futures::TryStreamExt;
use k8s_openapi::{api::core::v1::Node, apimachinery::pkg::apis::meta::v1::OwnerReference};
use kube::{Resource, ResourceExt};
use serde::Serialize;
use serde_json::Value;

use super::{
    acceptance,
    acceptance::{
        Loaded,
        dry_run::DryRunFinding,
        preflight,
        preflight::{DryRunResult, Purpose, Report},
        recovery::handover,
        rejection::{Rejection, RejectionReason},
        request::UpdateRequest,
        rollback_values,
    },
    auto_update::{self, Annotations, Request},
    context::Context,
    inventory::{
        Inventory, LastRollout, last_rollout,
        store::{self, Store},
    },
    sync::blocker::BlockerReason,
    values_from,
    windows::Windows,
};
use crate::{
    api::{
        cluster_version::{
            BlockerStatus, ClusterVersion, ClusterVersionSpec, ConditionType, HistoryEntry, ReleaseRef,
        },
        object_id::ObjectId,
    },
    apply::{health::pod::lost_since, request::Outcome},
    k8s::discovery,
    manifest::{Manifest, overrides::Overrides},
    util::{json::Json, text::some_of},
};

/// The output of `mainstay plan -o json`.
#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Plan {
    pub cluster_version: String,
    pub from: Option<ReleaseRef>,
    pub to: Option<ReleaseRef>,
    pub verified: bool,
    /// The operator would refuse the release if there is any.
    pub problems: Vec<String>,
    pub warnings: Vec<String>,
    pub stages: Vec<StagePlan>,
    /// The objects that are not healthy now, as the operator reports them.
    pub shut_gates: Vec<ShutGate>,
    pub pruned: Vec<Named>,
    pub kept: Vec<Kept>,
    /// What the release has and is never applied, each with its cause.
    pub skipped: Vec<String>,
}

/// An object that a guard keeps from being deleted or changed.
#[derive(Serialize)]
pub struct Kept {
    #[serde(flatten)]
    pub object: Named,
    pub reason: String,
}

#[derive(Serialize)]
pub struct ShutGate {
    /// `Kind namespace/name`.
    pub object: String,
    pub message: String,
    /// Whether the rollout would wait for it.
    pub awaited: bool,
}

#[derive(Serialize)]
pub struct StagePlan {
    pub name: String,
    pub unchanged: usize,
    pub changes: Vec<Change>,
}

#[derive(Serialize)]
pub struct Change {
    #[serde(flatten)]
    pub object: Named,
    /// `created`, `adopted`, `changed`, `replaced`, `deleted`, or `refused`.
    pub outcome: &'static str,
    pub file: String,
    pub restarts: bool,
    /// Nothing changes but that it gets mainstay's label.
    pub only_label: bool,
    /// Why no dry run could tell; the rest is then a guess.
    pub unchecked: Option<String>,
    pub diff: Option<String>,
}

#[derive(Serialize)]
pub struct Named {
    pub group: String,
    /// `Kind namespace/name`.
    pub object: String,
}

impl From<&ObjectId> for Named {
    fn from(id: &ObjectId) -> Self {
        Self { group: id.group_kind().0.into(), object: id.to_string() }
    }
}

impl Plan {
    pub fn has_changes(&self) -> bool {
        self.changes().next().is_some() || !self.pruned.is_empty()
    }

    pub fn changes(&self) -> impl Iterator<Item = &Change> {
        self.stages.iter().flat_map(|stage| &stage.changes)
    }
}

/// `all` is every ClusterVersion that exists, which need not include this one. An error is no verdict.
pub async fn plan(
    context: Arc<Context>,
    all: &[ClusterVersion],
    name: &str,
    mut spec: ClusterVersionSpec,
    draft: Option<PathBuf>,
    waive: Vec<String>,
) -> Result<Plan, Rejection> {
    let live = all.iter().find(|object| object.name_any() == name);
    let mut heir = live.cloned().unwrap_or_else(|| ClusterVersion::new(name, spec.clone()));
    let Past { mut inventory, mut last_rollout } = recall(&context, all, &mut heir).await?;
    let status = heir.status.unwrap_or_default();
    let newest = |entry: &HistoryEntry| ReleaseRef {
        version: entry.version.clone(),
        image: entry.image.clone(),
        ..ReleaseRef::default()
    };
    let from = status.desired.clone().or_else(|| status.history.first().map(newest));
    let mut plan = Plan { cluster_version: name.into(), from, ..Plan::default() };
    let not_upgradeable =
        status.condition(ConditionType::Upgradeable).filter(|condition| condition.status == "False");
    plan.warnings
        .extend(not_upgradeable.map(|condition| format!("Upgradeable is False: {}", condition.message)));
    plan.warnings
        .extend(spec.paused.then(|| "spec.paused is set, so nothing happens until it is unset".into()));
    if draft.is_some() && spec.verification.is_some() {
        plan.warnings.push("spec.verification is set, so this folder must be pushed and signed first".into());
    }
    plan.warnings
        .extend(status.holds.iter().map(|hold| format!("on hold, so a stage that changes it waits: {hold}")));
    let annotations = live.map(|live| live.annotations().clone()).unwrap_or_default();
    let asked = &spec.desired_update;
    let Request { update, auto_update_from } = Request::of(asked, &annotations, &status.history, asked.force);
    plan.warnings.extend(auto_update_from.as_ref().map(|from| {
        format!(
            "autoUpdate has led on from {} to {}, so this is the plan for that",
            from.name(),
            update.name()
        )
    }));
    spec.desired_update = update;
    let wait = wait_for_window(&spec, &annotations);
    // Here `force` always counts as set anew; no stored generation is negative.
    inventory.iter_mut().for_each(|inventory: &mut Inventory| inventory.progress.forced_request = None);
    let first = last_rollout.as_mut().and_then(|last| last.first_request.as_mut());
    first.into_iter().for_each(|first| first.has_force &= live.is_none());
    let verdict = async {
        let read = values_from::read(&context, &spec).await;
        let values =
            rollback_values::read_or_running(read, &spec.desired_update, inventory.as_ref(), &status.history);
        let request = UpdateRequest {
            name: name.into(),
            generation: if live.is_some() { -1 } else { 1 },
            created: None,
            external_values: values?,
            spec,
            auto_update_from,
            has_prometheus: true,
            inventory,
            history: status.history,
            last_rollout,
            updates: status.updates,
            owner: None,
            draft,
            waive,
        };
        foresee(context, &request, &status.blockers, wait, &mut plan).await
    };
    match verdict.await {
        // What this machine cannot reach, the operator may.
        Err(rejection)
            if matches!(
                rejection.reason,
                RejectionReason::ClusterUnavailable | RejectionReason::RetrievePayload
            ) =>
        {
            Err(rejection)
        }
        verdict => Ok(Plan {
            problems: verdict.err().map(|rejection| rejection.problems).unwrap_or_default(),
            ..plan
        }),
    }
}

struct Past {
    inventory: Option<Inventory>,
    last_rollout: Option<LastRollout>,
}

/// What the operator would go by. The history that it would have is left in the object's status.
async fn recall(
    context: &Arc<Context>,
    all: &[ClusterVersion],
    object: &mut ClusterVersion,
) -> Result<Past, Rejection> {
    let name = object.name_any();
    let mut loaded =
        store::Loaded { inventory: restore_all(context, all, &name).await?, ..Default::default() };
    let mut last = last_rollout::load(context, &name).await?;
    let mut status = object.status.take().unwrap_or_default();
    // A new ClusterVersion takes over an inventory of its name that has no owner.
    if object.uid().is_none() {
        let owner = OwnerReference { name, ..OwnerReference::default() };
        loaded = Store::new(context.clone(), owner).load(&[], last.as_ref()).await?;
        status = loaded.inventory.as_ref().map(|held| held.progress.status()).unwrap_or_default();
    }
    if let Some(last) = &mut last {
        handover::inherit(context, object, &loaded, last, &mut status.history).await?;
    }
    let last_rollout = last.filter(|last| last.tells_more_than(loaded.inventory.as_ref(), &status.history));
    object.status = Some(status);
    Ok(Past { inventory: loaded.inventory, last_rollout })
}

/// Learns which release has which object, and returns the inventory of the one with that name.
pub(super) async fn restore_all(
    context: &Arc<Context>,
    all: &[ClusterVersion],
    name: &str,
) -> Result<Option<Inventory>, Rejection> {
    let mut inventory = None;
    context.owners.announce(&name.into(), 0);
    context.owners.mark_restored(name);
    for object in all {
        let loaded = restore(context, object).await?;
        inventory = inventory.or(loaded.filter(|_| object.name_any() == name));
    }
    Ok(inventory)
}

async fn restore(context: &Arc<Context>, object: &ClusterVersion) -> Result<Option<Inventory>, Rejection> {
    let release: Arc<str> = object.name_any().into();
    let mut store = Store::new(context.clone(), object.owner_ref(&()).unwrap_or_default());
    let store::Loaded { inventory, damaged, .. } = store.load(object.history(), None).await?;
    if inventory.is_none()
        && !damaged
        && object.status.as_ref().is_some_and(|status| status.desired.is_some())
    {
        // It may have been deleted since it was listed, and its inventory with it.
        let live = context.client.api(&discovery::Resource::of::<ClusterVersion>(), "").get(&release).await?;
        let metadata = &live.unwrap_or_default()["metadata"];
        if metadata["uid"].as_str() != object.uid().as_deref() || metadata["deletionTimestamp"].is_string() {
            return Ok(None);
        }
        return Err(RejectionReason::ClusterUnavailable.because(format!(
            "namespace {} has no inventory of ClusterVersion {release}; give the operator's --namespace, or start the operator if the inventory is lost",
            context.namespace
        )));
    }
    context.owners.announce(&release, 0);
    let overrides = Overrides::new(&object.spec.overrides);
    context.owners.settle(&release, inventory.as_ref(), &overrides);
    inventory.iter().for_each(|inventory| context.owners.set_unheld(&release, inventory.unheld(&overrides)));
    context.owners.mark_restored(&release);
    Ok(inventory)
}

async fn foresee(
    context: Arc<Context>,
    request: &UpdateRequest,
    blockers: &[BlockerStatus],
    wait: Option<String>,
    plan: &mut Plan,
) -> Result<(), Rejection> {
    let for_held = acceptance::given_up::redirect(request)?;
    let rolled_back = format!(
        "{} was rolled back, so the spec applies to the held release",
        request.spec.desired_update.name()
    );
    plan.warnings.extend(for_held.as_ref().map(|_| rolled_back));
    let request = for_held.as_ref().map_or(request, |held| &held.request);
    let may_keep_values = for_held.is_none() && wait.is_some();
    if let Some(as_running) = rollback_values::as_running(request).filter(|_| may_keep_values) {
        let warnings = plan.warnings.len();
        let waiting = "the rollback keeps the running values and patches, and the spec's wait for a window";
        plan.warnings.push(waiting.into());
        match Box::pin(examine(context.clone(), &as_running, blockers, wait.clone(), plan)).await {
            Err(rejection) if rollback_values::calls_for_the_specs(&rejection) => {
                plan.warnings.truncate(warnings)
            }
            verdict => return verdict,
        }
    }
    Box::pin(examine(context, request, blockers, wait, plan)).await
}

/// What to say while no window is open, and nobody has let the release start.
fn wait_for_window(spec: &ClusterVersionSpec, annotations: &Annotations) -> Option<String> {
    let now = jiff::Timestamp::now();
    if auto_update::started_by_hand(annotations, spec.desired_update.name(), now).is_some() {
        return None;
    }
    let start = Windows::parse(&spec.windows).ok().and_then(|windows| windows.opens(now));
    let when = start.map_or("none will open".into(), |start| format!("the next opens at {start}"));
    (start != Some(now)).then(|| format!("it would wait for a window, and {when}"))
}

async fn examine(
    context: Arc<Context>,
    request: &UpdateRequest,
    blockers: &[BlockerStatus],
    wait: Option<String>,
    plan: &mut Plan,
) -> Result<(), Rejection> {
    context.discovery.refresh().await?;
    let held = request.inventory.as_ref();
    let is_accepted = request.draft.is_none()
        && held.is_some_and(|held| held.progress.origin.answers_same_request(&request.origin()));
    let (proposed, origin, new) = match (acceptance::load(&context, request).await, held) {
        (Ok(Loaded::New(new)), _) => {
            (acceptance::proposed(request, &new.candidate), new.candidate.origin.clone(), Some(new))
        }
        (Ok(Loaded::Current(origin)), Some(held)) => (held.clone(), origin, None),
        // The operator's folder is seldom on this machine.
        (Err(rejection), Some(held))
            if is_accepted && rejection.reason == RejectionReason::RetrievePayload =>
        {
            (held.clone(), held.progress.origin.clone(), None)
        }
        (other, _) => return other.map(drop),
    };
    plan.verified = origin.signer.is_some();
    plan.to = Some(proposed.progress.release());
    let overrides = Overrides::new(&request.spec.overrides);
    plan.warnings.extend(overrides.unmatched(proposed.objects(), &proposed.contents.target));

    plan.skipped = new.iter().flat_map(|new| &new.skipped).map(ToString::to_string).collect();

    let mut report = preflight::check(&context, request, &proposed, Purpose::Plan).await?;
    acceptance::check_consequences(&context, request, &proposed, &mut report).await?;
    plan.shut_gates = shut_gates(blockers, &proposed, request);
    for DryRunResult { manifest, warnings, .. } in &report.results {
        plan.warnings.extend(warnings.iter().map(|warning| format!("{}: {warning}", manifest.id)));
    }
    if let Some(new) = &new {
        acceptance::recovery::look_back(&context, request, &new.candidate, &proposed, &mut report).await?;
    }
    // Only the dry runs tell an adoption, and its hooks, from an install.
    let accepted = new.as_ref().map(|new| {
        Inventory::accept(
            held,
            new.candidate.clone(),
            &request.history,
            &report.findings,
            proposed.progress.started,
        )
    });
    let progress = &accepted.as_ref().unwrap_or(&proposed).progress;
    report.results.retain(|found| {
        !progress.skips_hook(&found.manifest) || matches!(found.finding, Some(DryRunFinding::Fault(_)))
    });
    plan.stages = stages(&proposed, &report, &held.map(Inventory::taken).unwrap_or_default());
    if proposed.contents.target.iter().any(|manifest| manifest.id.is_workload()) {
        plan.warnings.extend(lost_nodes(&context).await);
    }
    let mut forecast = acceptance::forecast_pruning(&context, request, &proposed, &report).await;
    if let Some((id, error)) = forecast.failures.pop_first() {
        return Err(error.with_advice(&format!("{id} cannot be looked at")).into());
    }
    forecast.deleted.sort();
    plan.pruned = forecast.deleted.iter().map(Named::from).collect();
    let left =
        report.results.iter().filter_map(|found| Some((&found.manifest.id, found.retention.as_ref()?)));
    let kept: BTreeMap<_, _> = forecast.retained.0.iter().chain(left).collect();
    plan.kept = kept
        .into_iter()
        .map(|(id, retention)| Kept { object: id.into(), reason: retention.reason.clone() })
        .collect();
    // What is accepted already is not examined again.
    let Some(new) = new else { return Ok(()) };
    if !report.findings.is_running
        && auto_update::release_needs_window(&new.candidate, &request.shaping(), held, &request.history)
    {
        plan.warnings.extend(wait);
    }
    acceptance::limit_pruning(request, &new, &forecast, &mut report);
    let losses = report
        .results
        .iter()
        .filter_map(|found| Some(format!("{} drops {}", found.manifest.id, found.lost_fields.as_ref()?)));
    let waived =
        report.findings.waived.iter().map(|check| format!("only a waiver lets it past the check {check}"));
    plan.warnings.extend(losses.chain(waived));
    report.verdict()
}

/// Only advice, so it is left out for someone who may not list nodes.
async fn lost_nodes(context: &Context) -> Option<String> {
    let nodes = context.client.api(&discovery::Resource::of::<Node>(), "");
    let name = |node: Value| ready(Ok(lost_since(&node).map(|_| node["metadata"]["name"].text().to_owned())));
    let lost: Vec<String> = nodes.list().try_filter_map(name).try_collect().await.ok()?;
    (!lost.is_empty())
        .then(|| format!("pods on nodes that are not Ready are left out: {}", some_of(lost, 10, ", ")))
}

fn shut_gates(blockers: &[BlockerStatus], proposed: &Inventory, request: &UpdateRequest) -> Vec<ShutGate> {
    use BlockerReason::{CrashLooping, NotAwaited, NotHealthy, WorkloadFailed};
    let is_about_health = |found: &&BlockerStatus| {
        [WorkloadFailed, CrashLooping, NotHealthy, NotAwaited]
            .iter()
            .any(|reason| reason.as_str() == found.reason)
    };
    let ids: HashMap<String, &ObjectId> =
        proposed.contents.target.iter().map(|manifest| (manifest.id.to_string(), &manifest.id)).collect();
    let shut: Vec<_> = blockers
        .iter()
        .filter(is_about_health)
        .filter_map(|found| Some((*ids.get(&found.object)?, found)))
        .collect();
    // A rollout that is under way has settled what it waits for.
    let is_new =
        request.inventory.as_ref().is_none_or(|held| held.progress.serial != proposed.progress.serial);
    let excused = if is_new { proposed.excusable(shut.iter().map(|(id, _)| *id)) } else { BTreeSet::new() };
    let gate = |(id, found): (&ObjectId, &BlockerStatus)| ShutGate {
        object: found.object.clone(),
        message: found.message.clone(),
        awaited: !excused.contains(id) && (is_new || found.reason != NotAwaited.as_str()),
    };
    shut.into_iter().map(gate).collect()
}

fn stages(proposed: &Inventory, report: &Report, taken: &HashSet<&ObjectId>) -> Vec<StagePlan> {
    let results: BTreeMap<&ObjectId, &DryRunResult> =
        report.results.iter().map(|found| (&found.manifest.id, found)).collect();
    let stage = |manifests: &[Arc<Manifest>]| {
        let changes: Vec<Change> =
            manifests.iter().filter_map(|manifest| change(results.get(&manifest.id)?, taken)).collect();
        StagePlan {
            name: manifests[0].stage.to_string(),
            unchanged: manifests.len() - changes.len(),
            changes,
        }
    };
    proposed.contents.target.chunk_by(|left, right| left.stage == right.stage).map(stage).collect()
}

fn change(
    DryRunResult { manifest, outcome, diff, restarts_pods, only_label, finding, .. }: &DryRunResult,
    taken: &HashSet<&ObjectId>,
) -> Option<Change> {
    let (word, unchecked) = match (outcome, finding) {
        (_, Some(DryRunFinding::Fault(_))) => ("refused", None),
        (Some(Outcome::Unchanged), _) => return None,
        (outcome, Some(DryRunFinding::Unchecked(why))) => {
            (outcome.unwrap_or(Outcome::Changed).as_str(), Some(why.clone()))
        }
        (outcome, None) => ((*outcome)?.as_str(), None),
    };
    let word = if *outcome == Some(Outcome::Changed) && word == "changed" && !taken.contains(&manifest.id) {
        "adopted"
    } else {
        word
    };
    Some(Change {
        object: (&manifest.id).into(),
        outcome: word,
        file: manifest.origin(),
        restarts: *restarts_pods,
        only_label: *only_label && word == "adopted",
        unchecked,
        diff: diff.clone(),
    })
}
