//! Checks a release against the live cluster: who owns its objects, and a dry run of every write.

use std::{
    cell::LazyCell,
    collections::{BTreeSet, HashMap},
    sync::Arc,
    time::{Duration, Instant},
};

use futures::{StreamExt, TryFutureExt, TryStreamExt, stream};

use super::{
    dry_run::{DryRunClassifier, DryRunFinding},
    rejection::{Rejection, RejectionReason},
    request::UpdateRequest,
    versions,
};
use crate::{
    api::{
        cluster_version::CRD_SCHEMA_CHECK,
        object_id::{DAEMON_SET, ObjectId},
    },
    apply::{
        cached_object::CachedObject,
        crd_schema,
        delete::{Deleter, retention::Retention},
        diff,
        request::{Applied, ApplyOptions, ApplyPolicy, ApplyRequest, ApplyResult, Outcome},
        server_side,
    },
    controllers::cluster_version::{
        cache::{Detail, Informer},
        context::Context,
        inventory::{Desired, Findings, Inventory, Phase},
        sync::object_state::{Action, GateInputs, Inputs, ObjectState, SyncMode},
    },
    k8s::{
        discovery::Resource,
        error::{ApiError, Class},
        warnings,
    },
    manifest::{
        Intent, Manifest,
        health_checks::Rules,
        overrides::Overrides,
        prerequisites::{Prerequisites, out_of_order},
        problem::{Problem, Problems},
    },
    util::{backoff::Backoff, text::some_of},
};

/// A kind whose list is slow is checked without its cache.
const LIST_TIMEOUT: Duration = Duration::from_secs(10);
const BUSY_RETRY: Backoff = Backoff::new(200, 5);
const BUSY_TRIES: u32 = 4;

#[derive(Clone, Copy, PartialEq)]
pub enum Purpose {
    /// Tries what the release changes.
    Accept,
    /// Tries all of it, keeps the diffs, and guesses where it cannot try.
    Plan,
}

/// What the rollout would do to one object.
pub struct DryRunResult {
    pub manifest: Arc<Manifest>,
    /// `None` if not even a guess was made.
    pub outcome: Option<Outcome>,
    /// As text, since the trees of a whole release would not fit in memory.
    pub diff: Option<String>,
    pub restarts_pods: bool,
    pub only_label: bool,
    pub finding: Option<DryRunFinding>,
    pub retention: Option<Retention>,
    pub lost_fields: Option<String>,
    /// Someone said no, and the rollout may yet lift that.
    pub denial: Option<ApiError>,
    /// The API server's.
    pub warnings: BTreeSet<String>,
}

impl DryRunResult {
    fn new(manifest: Arc<Manifest>, done: Option<ApplyResult>, finding: Option<DryRunFinding>) -> Self {
        let outcome = done.as_ref().map(|done| done.outcome);
        let (diff, retention, lost_fields) =
            done.map(|done| (done.diff, done.retention, done.lost_fields)).unwrap_or_default();
        let diff = diff.filter(|diff| !diff.before.is_null() && outcome != Some(Outcome::Unchanged));
        let is_replaced = outcome == Some(Outcome::Replaced);
        Self {
            restarts_pods: diff.as_ref().is_some_and(|diff| diff.restarts_pods(&manifest.id, is_replaced)),
            only_label: diff.as_ref().is_some_and(|diff| diff.only_adds_marks()),
            diff: diff.map(|diff| diff.unified(&manifest.id)),
            manifest,
            outcome,
            finding,
            retention,
            lost_fields,
            denial: None,
            warnings: BTreeSet::new(),
        }
    }
}

#[derive(Default)]
pub struct Report {
    pub results: Vec<DryRunResult>,
    pub informers: Vec<Arc<Informer>>,
    pub findings: Findings,
    conflicts: Vec<Problem>,
    pub(super) faults: Vec<Problem>,
}

impl Report {
    /// Lists every problem.
    pub fn verdict(&self) -> Result<(), Rejection> {
        let faults = self.results.iter().filter_map(|result| match &result.finding {
            Some(DryRunFinding::Fault(why)) => Some(result.manifest.problem(why)),
            _ => None,
        });
        let reason = if self.conflicts.is_empty() {
            RejectionReason::PreflightFailed
        } else {
            RejectionReason::OwnershipConflict
        };
        Problems::check(faults.chain([&self.conflicts[..], &self.faults].concat()).collect())
            .map_err(|problems| reason.listing(problems))
    }

    fn note_live(
        &mut self,
        manifest: &Arc<Manifest>,
        live: &CachedObject,
        rules: &Rules,
        proposed: &Inventory,
    ) {
        let id = &manifest.id;
        self.findings.existing.insert(id.clone());
        if id.is(DAEMON_SET) && live.status_view()["status"]["desiredNumberScheduled"].as_i64() > Some(0) {
            self.findings.has_pods.insert(id.clone());
        }
        let state =
            ObjectState::new(Desired { manifest: manifest.clone(), stage_started: true, changed: false });
        let rule = rules.find(id.group_kind());
        if state.looks_unhealthy(live, rule, &proposed.progress, Instant::now()) {
            self.findings.unhealthy.insert(id.clone());
        }
    }

    fn note_findings(&mut self) {
        for DryRunResult { manifest, outcome, lost_fields, .. } in &self.results {
            match outcome.filter(|_| manifest.intent != Intent::Delete) {
                Some(Outcome::Created) => self.findings.absent.insert(manifest.id.clone()),
                Some(_) => self.findings.existing.insert(manifest.id.clone()),
                None => continue,
            };
            self.findings.waived.extend(lost_fields.as_ref().map(|_| CRD_SCHEMA_CHECK.into()));
        }
    }

    pub fn unchecked(&self) -> impl Iterator<Item = String> {
        self.results.iter().filter_map(|result| match &result.finding {
            Some(DryRunFinding::Unchecked(why)) => Some(format!("{} ({why})", result.manifest.id)),
            _ => None,
        })
    }
}

pub async fn check(
    context: &Context,
    request: &UpdateRequest,
    proposed: &Inventory,
    purpose: Purpose,
) -> Result<Report, Rejection> {
    let (target, overrides) = (&proposed.contents.target, Overrides::new(&request.spec.overrides));
    let desired = request.inventory.as_ref().map(Inventory::desired).unwrap_or_default();
    let mut classifier =
        DryRunClassifier::new(target, &desired, request.is_forced(), proposed.progress.going_back);
    let mut report =
        Report { conflicts: reserve(context, request, target, &overrides).await?, ..Report::default() };
    let is_involved = |manifest: &&Arc<Manifest>| {
        let is_wanted = match manifest.intent {
            Intent::Delete => {
                purpose == Purpose::Plan
                    && proposed.progress.deletes(&manifest.id)
                    && proposed.progress.phase <= Phase::Applying(manifest.stage)
            }
            _ => {
                context.owners.other_owner(&request.name, &manifest.id).is_none()
                    && manifest.unwanted_hook.is_none()
            }
        };
        is_wanted && !overrides.is_unmanaged(&manifest.id)
    };
    let deleter = Arc::new(Deleter::new(context.applier.clone(), request.name.clone(), true));
    let facts = Arc::new(proposed.facts(&overrides));
    let (mapper, mut informers, mut served) = (context.discovery.latest(), HashMap::new(), HashMap::new());
    let rules = Rules::of(request.spec.health_checks.iter().chain(&proposed.progress.health_checks));
    let mut batches = [Vec::new(), Vec::new()];
    for manifest in target.iter().filter(is_involved) {
        let (kind, is_deletion) = (manifest.id.group_kind(), manifest.intent == Intent::Delete);
        let resource =
            mapper.find(kind, &manifest.version).or_else(|| mapper.preferred(kind).filter(|_| is_deletion));
        let finding = classifier.withdrawn_version(manifest, &mut served);
        let finding = finding
            .or_else(|| classifier.unserved(manifest, &mapper).filter(|_| resource.is_none()))
            .filter(|_| !is_deletion);
        // An object of a kind that is served at another version can at least be looked at.
        match resource.or_else(|| mapper.preferred(kind).filter(|_| finding.is_some())) {
            Some(resource) => {
                let informer = informers.entry(resource).or_insert_with_key(|resource| {
                    context.cache.labelled(resource.clone(), Detail::of(&rules, manifest))
                });
                batches[usize::from(!Prerequisites::is_one(&manifest.id))].push((
                    manifest,
                    informer.clone(),
                    finding,
                ));
            }
            None if finding.is_none() => {}
            None => report.results.push(DryRunResult::new(
                manifest.clone(),
                Some(ApplyResult::new(Outcome::Created, None)),
                finding,
            )),
        }
    }
    await_lists(context, &informers).await;

    let is_step = request
        .history
        .first()
        .is_some_and(|current| versions::is_minor_step(&current.version, &proposed.progress.version));
    let repairs = purpose == Purpose::Plan && SyncMode::of(&request.spec) == SyncMode::Repair;
    for batch in batches {
        let mut requests = Vec::new();
        for (manifest, informer, finding) in batch {
            let live = informer.live(&manifest.id);
            live.iter().for_each(|live| report.note_live(manifest, live, &rules, proposed));
            if let Some(not_upgradeable) =
                live.as_ref().and_then(|live| live.not_upgradeable.as_ref()).filter(|_| is_step)
            {
                let refused = request.unless_forced(not_upgradeable).err();
                report.faults.extend(refused.map(|rejection| manifest.problem(rejection)));
            }
            let (is_changed, awaited) = (classifier.is_changed(manifest), classifier.awaited(&manifest.id));
            let is_missing = awaited.is_some() && live.is_none();
            let is_tried = is_changed
                || finding.is_some()
                || (purpose == Purpose::Plan
                    && (manifest.run.is_some() || manifest.intent == Intent::Delete))
                || (repairs && (awaited.is_none() || is_missing));
            if is_tried
                && let Some(apply_request) =
                    apply_request(request, proposed, &overrides, manifest, &informer, is_changed)
            {
                let apply_request = ApplyRequest {
                    deleter: Some(deleter.clone()),
                    release_facts: facts.clone(),
                    ..apply_request
                };
                requests
                    .push((apply_request, finding.or(awaited).filter(|_| manifest.intent != Intent::Delete)));
            }
        }
        let results = dry_run_all(context, &classifier, requests, purpose).await?;
        for DryRunResult { manifest, outcome, .. } in
            results.iter().filter(|found| Prerequisites::is_one(&found.manifest.id))
        {
            // With no answer about a CRD, its objects must not be judged by the old schema.
            classifier.outcomes.insert(manifest.id.clone(), outcome.unwrap_or(Outcome::Changed));
        }
        report.results.extend(results);
    }
    for (manifest, needed) in out_of_order(target) {
        if classifier.outcomes.get(&needed.id) == Some(&Outcome::Created)
            && !overrides.is_unmanaged(&manifest.id)
        {
            report.faults.push(
                manifest
                    .problem(format!("needs {}, which the later stage {} creates", needed.id, needed.stage)),
            );
        }
    }
    report.faults.extend(outgrown(target, &classifier, &overrides));
    report.note_findings();
    report.findings.last_rollout = request.last_rollout.clone();
    if !proposed.progress.upgrade {
        report.findings.absent.extend(absent_deletions(context, &deleter, target).await?);
    }
    Ok(Report { informers: informers.into_values().collect(), ..report })
}

/// The release's own objects that state a field which its CRD drops. No dry run can reach them.
fn outgrown(target: &[Arc<Manifest>], classifier: &DryRunClassifier, overrides: &Overrides) -> Vec<Problem> {
    let mut problems = Vec::new();
    for definition in
        target.iter().filter(|manifest| classifier.outcomes.get(&manifest.id) == Some(&Outcome::Changed))
    {
        let Some(defined) = &definition.defines else { continue };
        let is_instance = |manifest: &&Arc<Manifest>| {
            manifest.id.is(defined.group_kind())
                && manifest.intent == Intent::Hold
                && !overrides.is_unmanaged(&manifest.id)
        };
        let crd = LazyCell::new(|| definition.object());
        for manifest in target.iter().filter(is_instance) {
            let fields = crd_schema::unknown_fields(&crd, &manifest.version, &manifest.object());
            if !fields.is_empty() {
                let message =
                    format!("the CRD at {} does not have {}", definition.origin(), some_of(fields, 5, ", "));
                problems.push(manifest.problem(message));
            }
        }
    }
    problems
}

/// What an install's delete manifests name, and the cluster does not have.
async fn absent_deletions(
    context: &Context,
    deleter: &Deleter,
    target: &[Arc<Manifest>],
) -> Result<Vec<ObjectId>, ApiError> {
    let deleting: Vec<ObjectId> = target
        .iter()
        .filter(|manifest| manifest.intent == Intent::Delete)
        .map(|manifest| manifest.id.clone())
        .collect();
    let reads =
        stream::iter(deleting).map(|id| async move { Ok(deleter.read(&id).await?.is_none().then_some(id)) });
    let absent: Result<Vec<Option<ObjectId>>, ApiError> =
        reads.buffer_unordered(context.settings.concurrency.into()).try_collect().await;
    Ok(absent?.into_iter().flatten().collect())
}

/// Claims the release's objects, or returns which of them others have.
async fn reserve(
    context: &Context,
    UpdateRequest { name: release, .. }: &UpdateRequest,
    target: &[Arc<Manifest>],
    overrides: &Overrides,
) -> Result<Vec<Problem>, Rejection> {
    context.owners.await_restored().await.map_err(|other| {
        let why =
            format!("the inventory of ClusterVersion {other} cannot be read, so its objects are unknown");
        RejectionReason::ClusterUnavailable.because(why)
    })?;
    let taken = context.owners.reserve(release, overrides.managed(target)).err().unwrap_or_default();
    let conflict = |manifest: &Arc<Manifest>| {
        let other_owner = taken.get(&manifest.id)?;
        Some(manifest.problem(format!(
            "belongs to ClusterVersion {other_owner}, so ClusterVersion {release} cannot have it; to hand it over, \
             drop it from {other_owner}'s release or mark it unmanaged in {other_owner}'s spec.overrides"
        )))
    };
    Ok(target.iter().filter_map(conflict).collect())
}

async fn await_lists(context: &Context, informers: &HashMap<Arc<Resource>, Arc<Informer>>) {
    let subscription = context.cache.subscribe();
    let listed = async {
        while informers.values().any(|informer| informer.lists() == Err(None)) {
            subscription.next().await;
        }
    };
    let _ = tokio::time::timeout(LIST_TIMEOUT, listed).await;
}

/// The write that the rollout would start with, decided as the rollout will decide it.
fn apply_request(
    request: &UpdateRequest,
    proposed: &Inventory,
    overrides: &Overrides,
    manifest: &Arc<Manifest>,
    informer: &Informer,
    changed: bool,
) -> Option<ApplyRequest> {
    // The rollout waits for a deletion to finish, and then creates the object.
    let live = informer.live(&manifest.id).filter(|live| !live.terminating);
    let inputs = Inputs {
        live: live.as_deref(),
        last_seen: None,
        ignored_fields: overrides.ignored_fields(&manifest.id),
        progress: &proposed.progress,
        mode: SyncMode::Repair,
        waives_schema: request.waives(&proposed.progress.version, CRD_SCHEMA_CHECK),
        gate: GateInputs::default(),
        now: Instant::now(),
    };
    let state = ObjectState::new(Desired { manifest: manifest.clone(), stage_started: true, changed });
    let Some(Action::Write(policy)) = state.decide(&inputs).action else { return None };
    let policy = ApplyPolicy { options: ApplyOptions { withhold_ttl: false, ..policy.options }, ..policy };
    Some(ApplyRequest {
        release: request.name.clone(),
        manifest: manifest.clone(),
        resource: informer.resource.clone(),
        live,
        seen: None,
        policy,
        deleter: None,
        release_facts: Arc::default(),
    })
}

/// The results come in the order of the requests. A slow request holds up only its own worker.
async fn dry_run_all(
    context: &Context,
    classifier: &DryRunClassifier<'_>,
    requests: Vec<(ApplyRequest, Option<DryRunFinding>)>,
    purpose: Purpose,
) -> Result<Vec<DryRunResult>, ApiError> {
    let results = stream::iter(requests).enumerate().map(|(index, (request, finding))| {
        dry_run(context, classifier, request, finding, purpose).map_ok(move |result| (index, result))
    });
    let mut results: Vec<_> =
        results.buffer_unordered(context.settings.concurrency.into()).try_collect().await?;
    results.sort_unstable_by_key(|(index, _)| *index);
    Ok(results.into_iter().map(|(_, result)| result).collect())
}

/// An error means that the server could not be asked, so no verdict is possible.
async fn dry_run(
    context: &Context,
    classifier: &DryRunClassifier<'_>,
    apply_request: ApplyRequest,
    finding: Option<DryRunFinding>,
    purpose: Purpose,
) -> Result<DryRunResult, ApiError> {
    let _share = context.budgets.for_object(&apply_request).await;
    let (applier, manifest) = (&context.applier, apply_request.manifest.clone());
    let (mut done, mut finding, mut denial, mut warnings) = (None, finding, None, BTreeSet::new());
    if finding.is_none() {
        let ask = || async {
            match purpose {
                Purpose::Accept => server_side::dry_run(applier, &apply_request).await,
                Purpose::Plan => diff::diff(applier, &apply_request).await,
            }
        };
        let answer;
        (answer, warnings) = warnings::collect(Box::pin(with_retries(classifier, &manifest, ask))).await;
        match answer? {
            Ok(Applied::Done(written)) => done = Some(written),
            Ok(Applied::Postponed(why)) => finding = Some(DryRunFinding::Unchecked(format!("it {why}"))),
            Ok(Applied::Replacing | Applied::Found(_) | Applied::PodDeleted(_)) => {}
            // It says nothing about what the operator could do.
            Err(error) if purpose == Purpose::Plan && error.is_lack_of_rights() => {
                return Err(error.with_advice("a dry run takes the rights of the write"));
            }
            Err(error) if classifier.is_changed(&manifest) => {
                finding = Some(classifier.refused(&manifest, &error));
                let is_left_open = matches!(finding, Some(DryRunFinding::Unchecked(_)));
                denial = (is_left_open && error.class == Class::Denied).then_some(error);
            }
            Err(error) => finding = Some(DryRunFinding::Unchecked(error.to_string())),
        }
    }
    if done.is_none()
        && purpose == Purpose::Plan
        && let Ok(Applied::Done(guess)) =
            with_retries(classifier, &manifest, || diff::local_diff(applier, &apply_request)).await?
    {
        done = Some(guess);
    }
    Ok(DryRunResult { denial, warnings, ..DryRunResult::new(manifest, done, finding) })
}

/// The outer error says that the server kept failing, and the inner one is its answer.
async fn with_retries<F: Future<Output = Result<Applied, ApiError>>>(
    classifier: &DryRunClassifier<'_>,
    manifest: &Manifest,
    ask: impl Fn() -> F,
) -> Result<Result<Applied, ApiError>, ApiError> {
    let is_no_answer = |error: &ApiError| match error.class {
        Class::ServerFault => classifier.is_changed(manifest) && !classifier.may_outlast(manifest, error),
        class => class == Class::Unavailable,
    };
    let mut tries = 1;
    loop {
        // A write is a large future, and each layer around it would otherwise hold a copy on the stack.
        match Box::pin(ask()).await {
            Err(error) if is_no_answer(&error) && tries == BUSY_TRIES => {
                return Err(error.with_advice(&format!("{} could not be checked", manifest.id)));
            }
            Err(error) if is_no_answer(&error) => {
                tokio::time::sleep(BUSY_RETRY.wait(tries, error.retry_after)).await
            }
            result => return Ok(result),
        }
        tries += 1;
    }
}
