//! Checks a release against the live cluster: who owns its objects, and a dry run of every write.

use std::{
    cell::LazyCell,
    collections::HashMap,
    sync::Arc,
    time::{Duration, Instant},
};

use futures::{StreamExt, TryStreamExt, stream};

use super::{
    prospects::{Doubt, Prospects},
    refusal::{Refusal, RefusalReason},
    request::Request,
    versions,
};
use crate::{
    api::{cluster_version::CRD_SCHEMA_CHECK, object_id::ObjectId},
    apply::{crd_schema, delete::Deleter},
    backoff::Backoff,
    cluster::{
        discovery::Resource,
        error::{ApiError, Class},
    },
    payload::{
        manifest::{Intent, Manifest},
        overrides::Overrides,
        prerequisites::{Prerequisites, out_of_order},
        problem::{Problem, Problems},
    },
    release::{
        cache::Feed,
        context::Context,
        holdings::slot::{Action, Facts, Slot, Stance},
        inventory::{Findings, InForce, Inventory, Phase, retained::Retention},
        write::{
            order::{Done, Mode, Order, Outcome, Plan, Preview, Terms, Written},
            write,
        },
    },
    text::some_of,
};

/// A kind whose list is slow is checked without its cache.
const FEED_PATIENCE: Duration = Duration::from_secs(10);
const BUSY_RETRY: Backoff = Backoff::new(200, 5);
const BUSY_TRIES: u32 = 4;

/// What the rollout would do to one object.
pub struct Rehearsal {
    pub manifest: Arc<Manifest>,
    /// `None` if not even a guess was made.
    pub outcome: Option<Outcome>,
    pub preview: Option<Box<Preview>>,
    pub doubt: Option<Doubt>,
    pub retention: Option<Retention>,
    pub lost_fields: Option<String>,
}

impl Rehearsal {
    fn new(manifest: Arc<Manifest>, done: Option<Done>, doubt: Option<Doubt>) -> Self {
        let outcome = done.as_ref().map(|done| done.outcome);
        let (preview, retention, lost_fields) =
            done.map(|done| (done.preview, done.retention, done.lost_fields)).unwrap_or_default();
        Self { manifest, outcome, preview, doubt, retention, lost_fields }
    }
}

#[derive(Default)]
pub struct Report {
    pub rehearsals: Vec<Rehearsal>,
    pub feeds: Vec<Arc<Feed>>,
    pub findings: Findings,
    conflicts: Vec<Problem>,
    pub(super) faults: Vec<Problem>,
}

impl Report {
    /// Lists every problem.
    pub fn verdict(&self) -> Result<(), Refusal> {
        let faults = self.rehearsals.iter().filter_map(|rehearsal| match &rehearsal.doubt {
            Some(Doubt::Fault(why)) => Some(rehearsal.manifest.problem(why)),
            _ => None,
        });
        let reason = if self.conflicts.is_empty() {
            RefusalReason::PreflightFailed
        } else {
            RefusalReason::OwnershipConflict
        };
        Problems::check(faults.chain([&self.conflicts[..], &self.faults].concat()).collect())
            .map_err(|problems| reason.listing(problems))
    }

    fn note_findings(&mut self) {
        for Rehearsal { manifest, outcome, lost_fields, .. } in &self.rehearsals {
            match outcome.filter(|_| manifest.intent != Intent::Delete) {
                Some(Outcome::Created) => self.findings.absent.insert(manifest.id.clone()),
                Some(_) => self.findings.existing.insert(manifest.id.clone()),
                None => continue,
            };
            self.findings.waived.extend(lost_fields.as_ref().map(|_| CRD_SCHEMA_CHECK.into()));
        }
    }

    pub fn unchecked(&self) -> impl Iterator<Item = String> {
        self.rehearsals.iter().filter_map(|rehearsal| match &rehearsal.doubt {
            Some(Doubt::Unchecked(why)) => Some(format!("{} ({why})", rehearsal.manifest.id)),
            _ => None,
        })
    }
}

/// `Rehearse` tries what the release changes. `Preview` tries all of it, and guesses where it cannot try.
pub async fn check(
    context: &Context,
    request: &Request,
    prospect: &Inventory,
    mode: Mode,
) -> Result<Report, Refusal> {
    let (target, overrides) = (&prospect.contents.target, Overrides::new(&request.spec.overrides));
    let in_force = request.inventory.as_ref().map(Inventory::in_force).unwrap_or_default();
    let mut prospects = Prospects::new(target, &in_force, request.is_forced(), prospect.progress.going_back);
    let mut report =
        Report { conflicts: reserve(context, request, target, &overrides).await?, ..Report::default() };
    let is_involved = |manifest: &&Arc<Manifest>| {
        let is_wanted = match manifest.intent {
            Intent::Delete => {
                mode == Mode::Preview
                    && prospect.progress.deletes(&manifest.id)
                    && prospect.progress.phase <= Phase::Applying(manifest.stage)
            }
            _ => {
                context.claims.rival(&request.release, &manifest.id).is_none()
                    && manifest.unwanted_hook.is_none()
            }
        };
        is_wanted && !overrides.is_unmanaged(&manifest.id)
    };
    let deleter = Arc::new(Deleter::new(context.applier.clone(), request.release.clone(), true));
    let (catalog, mut feeds, mut served) = (context.discovery.latest(), HashMap::new(), HashMap::new());
    let mut batches = [Vec::new(), Vec::new()];
    for manifest in target.iter().filter(is_involved) {
        let (kind, is_deletion) = (manifest.id.group_kind(), manifest.intent == Intent::Delete);
        let resource =
            catalog.find(kind, &manifest.version).or_else(|| catalog.preferred(kind).filter(|_| is_deletion));
        let doubt = prospects.withdrawn_version(manifest, &mut served);
        let doubt = doubt
            .or_else(|| prospects.unserved(manifest, &catalog).filter(|_| resource.is_none()))
            .filter(|_| !is_deletion);
        // An object of a kind that is served at another version can at least be looked at.
        match resource.or_else(|| catalog.preferred(kind).filter(|_| doubt.is_some())) {
            Some(resource) => {
                let feed = feeds
                    .entry(resource)
                    .or_insert_with_key(|resource| context.cache.labelled(resource.clone()));
                batches[usize::from(!Prerequisites::is_one(&manifest.id))].push((
                    manifest,
                    feed.clone(),
                    doubt,
                ));
            }
            None if doubt.is_none() => {}
            None => report.rehearsals.push(Rehearsal::new(
                manifest.clone(),
                Some(Done::new(Outcome::Created, None)),
                doubt,
            )),
        }
    }
    await_lists(context, &feeds).await;

    let is_step = request
        .history
        .first()
        .is_some_and(|current| versions::is_minor_step(&current.version, &prospect.progress.version));
    let repairs = mode == Mode::Preview && Stance::of(&request.spec) == Stance::Repair;
    for batch in batches {
        let mut orders = Vec::new();
        for (manifest, feed, doubt) in batch {
            let live = feed.live(&manifest.id);
            report.findings.existing.extend(live.as_ref().map(|_| manifest.id.clone()));
            if let Some(objection) =
                live.as_ref().and_then(|live| live.objection.as_ref()).filter(|_| is_step)
            {
                let refused = request.unless_forced(objection).err();
                report.faults.extend(refused.map(|refusal| manifest.problem(refusal)));
            }
            let (is_changed, awaited) = (prospects.is_changed(manifest), prospects.awaited(&manifest.id));
            let is_missing = awaited.is_some() && live.is_none();
            let is_tried = is_changed
                || doubt.is_some()
                || (mode == Mode::Preview && (manifest.run.is_some() || manifest.intent == Intent::Delete))
                || (repairs && (awaited.is_none() || is_missing));
            if is_tried && let Some(order) = order(request, prospect, &overrides, manifest, &feed, is_changed)
            {
                let order = Order { deleter: Some(deleter.clone()), ..order };
                orders.push((order, doubt.or(awaited).filter(|_| manifest.intent != Intent::Delete)));
            }
        }
        let judge = &prospects;
        let rehearsals =
            stream::iter(orders).map(|(order, doubt)| rehearse(context, judge, order, doubt, mode));
        let rehearsals: Vec<Rehearsal> =
            rehearsals.buffered(context.settings.concurrency.into()).try_collect().await?;
        for Rehearsal { manifest, outcome, .. } in
            rehearsals.iter().filter(|found| Prerequisites::is_one(&found.manifest.id))
        {
            // With no answer about a CRD, its objects must not be judged by the old schema.
            prospects.outcomes.insert(manifest.id.clone(), outcome.unwrap_or(Outcome::Changed));
        }
        report.rehearsals.extend(rehearsals);
    }
    for (manifest, needed) in out_of_order(target) {
        if prospects.outcomes.get(&needed.id) == Some(&Outcome::Created)
            && !overrides.is_unmanaged(&manifest.id)
        {
            report.faults.push(
                manifest
                    .problem(format!("needs {}, which the later stage {} creates", needed.id, needed.stage)),
            );
        }
    }
    report.faults.extend(outgrown(target, &prospects, &overrides));
    report.note_findings();
    if !prospect.progress.upgrade {
        report.findings.absent.extend(absent_deletions(context, &deleter, target).await?);
    }
    Ok(Report { feeds: feeds.into_values().collect(), ..report })
}

/// The release's own objects that state a field which its CRD drops. No dry run can reach them.
fn outgrown(target: &[Arc<Manifest>], prospects: &Prospects, overrides: &Overrides) -> Vec<Problem> {
    let mut problems = Vec::new();
    for definition in
        target.iter().filter(|manifest| prospects.outcomes.get(&manifest.id) == Some(&Outcome::Changed))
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
        reads.buffered(context.settings.concurrency.into()).try_collect().await;
    Ok(absent?.into_iter().flatten().collect())
}

/// Claims the release's objects, or answers which of them others have.
async fn reserve(
    context: &Context,
    Request { release, .. }: &Request,
    target: &[Arc<Manifest>],
    overrides: &Overrides,
) -> Result<Vec<Problem>, Refusal> {
    context.claims.await_restored().await.map_err(|other| {
        let why =
            format!("the inventory of ClusterVersion {other} cannot be read, so its objects are unknown");
        RefusalReason::ClusterUnavailable.because(why)
    })?;
    let taken = context.claims.reserve(release, overrides.managed(target)).err().unwrap_or_default();
    let conflict = |manifest: &Arc<Manifest>| {
        let rival = taken.get(&manifest.id)?;
        Some(manifest.problem(format!(
            "belongs to ClusterVersion {rival}, so ClusterVersion {release} cannot have it"
        )))
    };
    Ok(target.iter().filter_map(conflict).collect())
}

async fn await_lists(context: &Context, feeds: &HashMap<Arc<Resource>, Arc<Feed>>) {
    let inbox = context.cache.subscribe();
    let listed = async {
        while feeds.values().any(|feed| feed.lists() == Err(None)) {
            inbox.next().await;
        }
    };
    let _ = tokio::time::timeout(FEED_PATIENCE, listed).await;
}

/// The write that the rollout would start with, decided as the rollout will decide it.
fn order(
    request: &Request,
    prospect: &Inventory,
    overrides: &Overrides,
    manifest: &Arc<Manifest>,
    feed: &Feed,
    arriving: bool,
) -> Option<Order> {
    // The rollout waits for a deletion to finish, and then creates the object.
    let live = feed.live(&manifest.id).filter(|live| !live.terminating);
    let facts = Facts {
        live: live.as_deref(),
        last_seen: None,
        ignored_fields: overrides.ignored_fields(&manifest.id),
        progress: &prospect.progress,
        stance: Stance::Repair,
        waives_schema: request.waives(&prospect.progress.version, CRD_SCHEMA_CHECK),
        now: Instant::now(),
    };
    let slot = Slot::new(InForce { manifest: manifest.clone(), opened: true, arriving });
    let Some(Action::Write(plan)) = slot.decide(&facts).action else { return None };
    let plan = Plan { terms: Terms { withhold_ttl: false, ..plan.terms }, ..plan };
    Some(Order {
        release: request.release.clone(),
        manifest: manifest.clone(),
        resource: feed.resource.clone(),
        live,
        plan,
        deleter: None,
    })
}

/// An error means that the server could not be asked, so no verdict is possible.
async fn rehearse(
    context: &Context,
    prospects: &Prospects<'_>,
    order: Order,
    doubt: Option<Doubt>,
    mode: Mode,
) -> Result<Rehearsal, ApiError> {
    let manifest = order.manifest.clone();
    let (mut done, mut doubt) = (None, doubt);
    if doubt.is_none() {
        match patiently(context, prospects, &order, mode).await? {
            Ok(Written::Done(written)) => done = Some(written),
            Ok(Written::Postponed(why)) => doubt = Some(Doubt::Unchecked(format!("it {why}"))),
            Ok(Written::Replacing) => {}
            // It says nothing about what the operator could do.
            Err(error) if mode == Mode::Preview && error.is_lack_of_rights() => {
                return Err(error.with_advice("a dry run takes the rights of the write"));
            }
            Err(error) if prospects.is_changed(&manifest) => {
                doubt = Some(prospects.refused(&manifest, &error))
            }
            Err(error) => doubt = Some(Doubt::Unchecked(error.to_string())),
        }
    }
    if done.is_none()
        && mode == Mode::Preview
        && let Ok(Written::Done(guess)) = patiently(context, prospects, &order, Mode::Guess).await?
    {
        done = Some(guess);
    }
    Ok(Rehearsal::new(manifest, done, doubt))
}

/// The outer error says that the server kept failing, and the inner one is its answer.
async fn patiently(
    context: &Context,
    prospects: &Prospects<'_>,
    order: &Order,
    mode: Mode,
) -> Result<Result<Written, ApiError>, ApiError> {
    let is_no_answer = |error: &ApiError| match error.class {
        Class::ServerFault => {
            prospects.is_changed(&order.manifest) && !prospects.may_outlast(&order.manifest, error)
        }
        class => class == Class::Unavailable,
    };
    let mut tries = 1;
    loop {
        match write(&context.applier, order, mode).await {
            Err(error) if is_no_answer(&error) && tries == BUSY_TRIES => {
                return Err(error.with_advice(&format!("{} could not be checked", order.manifest.id)));
            }
            Err(error) if is_no_answer(&error) => {
                tokio::time::sleep(BUSY_RETRY.after(tries).max(error.retry_after)).await
            }
            result => return Ok(result),
        }
        tries += 1;
    }
}
