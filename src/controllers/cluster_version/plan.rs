//! The whole effect of a request, found with the operator's own checks and dry runs.

use std::{
    collections::{BTreeMap, HashSet},
    path::PathBuf,
    sync::Arc,
};

use kube::{Resource, ResourceExt};
use serde::Serialize;

use super::{
    acceptance,
    acceptance::{
        Loaded,
        dry_run::DryRunFinding,
        preflight,
        preflight::{DryRunResult, Purpose, Report},
        rejection::{Rejection, RejectionReason},
        request::UpdateRequest,
    },
    context::Context,
    inventory::{Inventory, store::Store},
};
use crate::{
    api::{
        cluster_version::{ClusterVersion, ClusterVersionSpec, ConditionType, ReleaseRef},
        object_id::ObjectId,
    },
    apply::request::Outcome,
    manifest::{Manifest, overrides::Overrides},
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
    spec: ClusterVersionSpec,
    draft: Option<PathBuf>,
    waive: Vec<String>,
) -> Result<Plan, Rejection> {
    let mut inventory = None;
    context.owners.announce(&name.into(), 0);
    context.owners.mark_restored(name);
    for object in all {
        let loaded = restore(&context, object).await?;
        inventory = inventory.or(loaded.filter(|_| object.name_any() == name));
    }
    let status = all
        .iter()
        .find(|object| object.name_any() == name)
        .and_then(|object| object.status.clone())
        .unwrap_or_default();
    let mut plan = Plan { cluster_version: name.into(), from: status.desired.clone(), ..Plan::default() };
    let not_upgradeable =
        status.condition(ConditionType::Upgradeable).filter(|condition| condition.status == "False");
    plan.warnings
        .extend(not_upgradeable.map(|condition| format!("Upgradeable is False: {}", condition.message)));
    plan.warnings
        .extend(spec.paused.then(|| "spec.paused is set, so nothing happens until it is unset".into()));
    if draft.is_some() && spec.verification.is_some() {
        plan.warnings.push("spec.verification is set, so this folder must be pushed and signed first".into());
    }
    // Here `force` always counts as set anew; no stored generation is negative.
    inventory.iter_mut().for_each(|inventory: &mut Inventory| inventory.progress.forced_request = None);
    let request = UpdateRequest {
        name: name.into(),
        generation: -1,
        spec,
        inventory,
        history: status.history,
        updates: status.updates,
        draft,
        waive,
    };
    match foresee(context, &request, &mut plan).await {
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

async fn restore(context: &Arc<Context>, object: &ClusterVersion) -> Result<Option<Inventory>, Rejection> {
    let release: Arc<str> = object.name_any().into();
    let inventory =
        Store::new(context.clone(), object.owner_ref(&()).unwrap_or_default()).load().await?.inventory;
    if inventory.is_none() && object.status.as_ref().is_some_and(|status| status.desired.is_some()) {
        return Err(RejectionReason::ClusterUnavailable.because(format!(
            "namespace {} has no inventory of ClusterVersion {release}; give the operator's --namespace",
            context.namespace
        )));
    }
    let target = inventory.as_ref().map_or(&[][..], |inventory| &inventory.contents.target);
    context.owners.announce(&release, 0);
    let overrides = Overrides::new(&object.spec.overrides);
    context.owners.settle(&release, overrides.managed(target));
    inventory.iter().for_each(|inventory| context.owners.set_unheld(&release, inventory.unheld(&overrides)));
    context.owners.mark_restored(&release);
    Ok(inventory)
}

async fn foresee(context: Arc<Context>, request: &UpdateRequest, plan: &mut Plan) -> Result<(), Rejection> {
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
    plan.stages = stages(&proposed, &report, &held.map(Inventory::taken).unwrap_or_default());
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
    DryRunResult { manifest, outcome, diff, finding, .. }: &DryRunResult,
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
    let diff = diff.as_ref().filter(|diff| !diff.before.is_null());
    Some(Change {
        object: (&manifest.id).into(),
        outcome: word,
        file: manifest.origin(),
        restarts: diff
            .is_some_and(|diff| diff.restarts_pods(&manifest.id, *outcome == Some(Outcome::Replaced))),
        unchecked,
        diff: diff.map(|diff| diff.unified(&manifest.id)),
    })
}
