//! Every object that one ClusterVersion holds: what each waits for, and which are due a write.
//! The cost of a change follows the objects it touches, not the size of the release.

mod autoscalers;
mod baselines;
pub mod blocker;
pub mod blockers;
mod deleters;
pub mod gates;
pub mod hot_loop;
pub mod object_state;
pub mod queue;

use std::{
    collections::{BTreeMap, BTreeSet, HashMap, HashSet},
    sync::Arc,
    time::Instant,
};

use autoscalers::Autoscalers;
use baselines::Baselines;
use blocker::{Blocker, BlockerReason};
use blockers::{Blocked, Blockers};
use deleters::Deleters;
use gates::{Gates, excuse};
use jiff::Timestamp;
use object_state::{Action, Decision, GateInputs, Inputs, ObjectState, SyncMode};
use queue::{Lane, Queue};

use super::{
    cache::{Changes, Informer},
    context::Context,
    inventory::{Inventory, Phase, Progress, Run},
};
use crate::{
    api::{
        cluster_version::{BlockerStatus, CRD_SCHEMA_CHECK, ClusterVersionSpec},
        object_id::{CLUSTER_OPERATOR, NODE, ObjectId, POD},
    },
    apply::{
        delete::retention::Retention,
        request::{Applied, ApplyRequest, ReleaseFacts},
    },
    k8s::error::ApiError,
    manifest::{Intent, overrides::Overrides, prerequisites::Prerequisites},
    util::digest::Digest,
};

pub struct Tracker {
    context: Arc<Context>,
    name: Arc<str>,
    overrides: Overrides,
    mode: SyncMode,
    waives_schema: bool,
    pub gates: Gates,
    deleters: Deleters,
    facts: Arc<ReleaseFacts>,
    autoscalers: Autoscalers,
    baselines: Baselines,
    prerequisites: Prerequisites,
    held: HashMap<ObjectId, Tracked>,
    dirty: HashSet<ObjectId>,
    queue: Queue,
    timers: BTreeSet<(Instant, ObjectId)>,
    /// For a Namespace or CRD, the objects that wait for it.
    dependents: HashMap<ObjectId, HashSet<ObjectId>>,
    /// Only objects of started stages have blockers.
    blockers: Blockers,
    /// Objects whose kind discovery does not show.
    unserved: HashSet<ObjectId>,
    /// What objects that report `Upgradeable=False` say.
    pub not_upgradeable: BTreeMap<ObjectId, Box<str>>,
    /// The Secrets with keys that mainstay did not write, and those keys.
    pub foreign_keys: BTreeMap<ObjectId, Box<str>>,
    /// The CRDs that are left as they are, and why.
    pub left: BTreeMap<ObjectId, String>,
    pub unstored: Unstored,
}

/// What has happened and is not yet in the inventory.
#[derive(Default)]
pub struct Unstored {
    pub ended: BTreeMap<ObjectId, Run>,
    /// The UIDs that delete manifests have found.
    pub found: BTreeMap<ObjectId, Box<str>>,
    /// The delete manifests that have acted, and why each object is still there.
    pub spent: BTreeMap<ObjectId, Option<Retention>>,
    /// Objects whose kinds have turned out to be namespaced, or not, after all.
    pub scopes: BTreeMap<ObjectId, bool>,
    /// Those of `Progress::unwritten` that have been written since.
    pub written: BTreeSet<ObjectId>,
}

impl Unstored {
    pub fn add_to(&self, inventory: &mut Inventory) {
        inventory.progress.runs.extend(self.ended.clone());
        inventory.place(&self.scopes);
        inventory.progress.unwritten.retain(|id| !self.written.contains(id));
        inventory.progress.deleting.extend(self.found.clone());
        self.spent.iter().for_each(|(id, retention)| inventory.spend(id.clone(), retention.clone()));
    }

    pub fn is_empty(&self) -> bool {
        self.ended.is_empty()
            && self.found.is_empty()
            && self.spent.is_empty()
            && self.written.is_empty()
            && self.scopes.is_empty()
    }
}

struct Tracked {
    state: ObjectState,
    informer: Option<Arc<Informer>>,
    /// False while objects that need this one must wait.
    usable: bool,
    /// Its entry in `Tracker::timers`.
    wake_at: Option<Instant>,
}

/// A write under way, with what is needed to put its answer in the cache.
pub struct InFlight {
    pub request: ApplyRequest,
    informer: Arc<Informer>,
    lists: u64,
    serial: u64,
}

impl Tracker {
    /// `stored` is from the status that the last leader left.
    pub fn new(context: Arc<Context>, name: Arc<str>, stored: &[BlockerStatus]) -> Self {
        Self {
            queue: Queue::new(context.settings.concurrency.into()),
            deleters: Deleters::new(context.applier.clone(), name.clone()),
            facts: Arc::default(),
            autoscalers: Autoscalers::default(),
            baselines: Baselines::default(),
            gates: Gates::new(context.clone()),
            context,
            name,
            overrides: Overrides::default(),
            mode: SyncMode::Repair,
            not_upgradeable: BTreeMap::new(),
            prerequisites: Prerequisites::default(),
            held: HashMap::new(),
            dirty: HashSet::new(),
            timers: BTreeSet::new(),
            dependents: HashMap::new(),
            blockers: Blockers::inheriting(stored),
            unserved: HashSet::new(),
            waives_schema: false,
            foreign_keys: BTreeMap::new(),
            left: BTreeMap::new(),
            unstored: Unstored::default(),
        }
    }

    /// Takes on the manifests that are in force. An object whose manifest is the same is not written again.
    pub fn follow(&mut self, inventory: &Inventory, overrides: &Overrides, spec: &ClusterVersionSpec) {
        (self.overrides, self.mode) = (overrides.clone(), SyncMode::of(spec));
        self.waives_schema = spec.waives(&inventory.progress.version, CRD_SCHEMA_CHECK);
        self.gates.follow(&inventory.progress, spec);
        self.prerequisites = Prerequisites::of(&inventory.contents.target);
        let mut before = std::mem::take(&mut self.held);
        for (id, desired) in inventory.desired() {
            let held = match before.remove(&id) {
                Some(mut held) => {
                    held.informer.take_if(|informer| {
                        informer.resource.version != *desired.manifest.version
                            || informer.detail != self.gates.detail(&desired.manifest)
                    });
                    // A replaced workload may select other pods.
                    if held.state.manifest.digest != desired.manifest.digest {
                        self.gates.forget(&id);
                    }
                    held.state.reassign(desired);
                    held
                }
                None => {
                    Tracked { state: ObjectState::new(desired), informer: None, usable: false, wake_at: None }
                }
            };
            self.held.insert(id, held);
        }
        self.blockers
            .retain(|id| self.held.get(id).is_some_and(|held| held.state.stage_started), Instant::now());
        before.keys().for_each(|id| drop(self.gates.forget(id)));
        self.dependents.clear();
        self.unserved.clear();
        self.unstored = Unstored::default();
        self.deleters.follow(inventory, overrides);
        self.facts = Arc::new(inventory.facts(overrides));
        self.autoscalers.retain(|id| self.held.contains_key(id));
        self.foreign_keys.retain(|id, _| self.held.contains_key(id));
        self.left.retain(|id, _| self.held.contains_key(id));
        self.not_upgradeable.retain(|id, _| self.held.contains_key(id));
        self.touch_all();
    }

    pub fn inherit(&mut self, seals: Vec<Digest>) {
        self.baselines = Baselines::inheriting(seals);
    }

    /// The seals, when it is time to store them. A count that is left to an autoscaler gets none, since only a
    /// write finds the autoscaler to watch.
    pub fn seals_to_store(&mut self, progress: &Progress) -> Option<Vec<Digest>> {
        let is_quiet = self.queue.is_idle() && !matches!(progress.phase, Phase::Applying(_));
        (is_quiet && self.baselines.take_due(self.held.len())).then(|| {
            let sealed = self.held.iter().filter(|(id, _)| !self.autoscalers.scales(id));
            sealed.filter_map(|(_, held)| held.state.seal()).collect()
        })
    }

    pub fn touch_all(&mut self) {
        self.dirty.extend(self.held.keys().cloned());
    }

    pub fn touch(&mut self, changes: Changes) {
        for id in self.autoscalers.take_changed(&changes) {
            self.held.get_mut(&id).into_iter().for_each(|held| held.state.look_again());
            self.dirty.insert(id);
        }
        self.dirty.extend(changes.objects);
        for resource in changes.kinds {
            if matches!(resource.group_kind(), POD | NODE | ("", "Event")) {
                self.dirty.extend(self.gates.observing().cloned());
            }
            self.dirty.extend(self.held.keys().filter(|id| id.is(resource.group_kind())).cloned());
        }
    }

    pub fn touch_unserved(&mut self) {
        self.dirty.extend(self.unserved.iter().cloned());
    }

    pub fn unserved(&self) -> usize {
        self.unserved.len()
    }

    pub fn blockers(&self) -> &BTreeMap<ObjectId, Blocked> {
        &self.blockers.current
    }

    pub fn last_recovery(&self) -> Option<Instant> {
        self.blockers.last_recovery
    }

    pub fn is_idle(&self) -> bool {
        self.queue.is_idle()
    }

    pub fn next_timer(&self) -> Option<Instant> {
        self.timers.first().map(|(time, _)| *time)
    }

    pub fn live_uids(&self) -> HashSet<Box<str>> {
        self.held
            .iter()
            .filter_map(|(id, held)| Some(held.informer.as_ref()?.live(id)?.uid.clone()))
            .collect()
    }

    /// Decides about everything that changed, and returns the writes to start now.
    /// With `repairs_only`, other writes are passed over until their objects are touched again.
    pub fn due(&mut self, progress: &Progress, repairs_only: bool, now: Instant) -> Vec<InFlight> {
        while self.next_timer().is_some_and(|time| time <= now) {
            self.dirty.extend(self.timers.pop_first().map(|(_, id)| id));
        }
        let mut started = Vec::new();
        loop {
            while !self.dirty.is_empty() {
                for id in std::mem::take(&mut self.dirty) {
                    if let Some((_, lane)) = self.evaluate(&id, progress, now) {
                        self.queue.push(&id, lane);
                    }
                }
            }
            let Some((id, lane)) = self.queue.pop() else { return started };
            // Things may have moved while the object was queued.
            if let Some((mut in_flight, _)) = self.evaluate(&id, progress, now)
                && (in_flight.request.policy.drifted || !repairs_only)
            {
                let InFlight { request, informer, .. } = &mut in_flight;
                request.deleter = Some(self.deleters.get(request.manifest.intent, now));
                request.seen = request.live.as_ref().and_then(|live| informer.take_edit(&id, live));
                self.queue.start(&id, lane);
                started.push(in_flight);
            }
        }
    }

    pub fn finish(&mut self, in_flight: &InFlight, result: &Result<Applied, ApiError>, now: Instant) {
        let id = &in_flight.request.manifest.id;
        self.queue.finish(id);
        self.dirty.insert(id.clone());
        let Some(held) = self.held.get_mut(id) else { return };
        let seal = held.state.seal();
        held.state.on_result(&in_flight.request, in_flight.serial, result, now);
        if let Ok(Applied::Done(done)) = result
            && !self.autoscalers.watch(&self.context.cache, id, done.autoscaler.clone())
        {
            held.state.look_again();
        }
        if held.state.seal() != seal && !self.autoscalers.scales(id) {
            self.baselines.note_new_seal(id);
        }
        if let Ok(Applied::Done(done)) = result
            && let Some(live) = &done.live
        {
            let informer = if live.release.is_some() {
                &in_flight.informer
            } else {
                held.informer.insert(self.context.cache.single(
                    in_flight.request.resource.clone(),
                    id,
                    in_flight.informer.detail,
                ))
            };
            if Arc::ptr_eq(informer, &in_flight.informer) && !in_flight.request.policy.inspect {
                informer.record(id, live.clone(), in_flight.lists);
            }
        }
    }

    fn evaluate(&mut self, id: &ObjectId, progress: &Progress, now: Instant) -> Option<(InFlight, Lane)> {
        let stage_started = self.held.get(id)?.state.stage_started;
        if self.queue.is_running(id) {
            if stage_started {
                self.blockers.await_write(id, now, Timestamp::now());
            }
            return None;
        }
        self.unserved.remove(id);
        self.not_upgradeable.remove(id);
        self.foreign_keys.remove(id);
        self.left.remove(id);
        let observer = self.gates.forget(id);
        let (mut decision, usable);
        let mut in_flight = None;
        match self.informer(id, progress) {
            Err(blocker) => {
                (usable, decision) = (blocker.is_none(), Decision { blocker, ..Decision::default() })
            }
            Ok((informer, lists)) => {
                let entry = informer.entry(id);
                let live = entry.as_ref().filter(|entry| !entry.gone).map(|entry| &entry.cached);
                let ignored_fields = self.overrides.ignored_fields(id);
                if let Some(live) = live.filter(|_| self.baselines.has_inherited()) {
                    let claim = |seal| self.baselines.claim(seal);
                    self.held.get_mut(id)?.state.resume(live, ignored_fields, progress, claim);
                }
                let state = &self.held.get(id)?.state;
                self.not_upgradeable
                    .extend(live.and_then(|live| Some((id.clone(), live.not_upgradeable.clone()?))));
                if state.manifest.intent == Intent::Hold {
                    self.foreign_keys
                        .extend(live.and_then(|live| Some((id.clone(), live.foreign_keys.clone()?))));
                    self.left
                        .extend(state.retention().map(|retention| (id.clone(), retention.reason.clone())));
                }
                let inputs = Inputs {
                    waives_schema: self.waives_schema,
                    mode: self.mode,
                    live: live.map(Arc::as_ref),
                    last_seen: entry.as_ref().map(|entry| &*entry.cached),
                    ignored_fields,
                    progress,
                    gate: GateInputs {
                        was_unhealthy: self.blockers.troubled_since(id).is_some(),
                        ..GateInputs::default()
                    },
                    now,
                };
                decision = self.gates.decide(state, inputs, &informer.resource, observer);
                usable = !Prerequisites::is_one(id) || state.is_usable(&inputs);
                let (manifest, retrying) = (state.manifest.clone(), state.is_retrying());
                match decision.action.take() {
                    Some(Action::Record(run)) => drop(self.unstored.ended.insert(id.clone(), run)),
                    Some(Action::RecordUid(uid)) => drop(self.unstored.found.insert(id.clone(), uid)),
                    Some(Action::Spend) => {
                        drop(self.unstored.spent.insert(id.clone(), state.retention().cloned()))
                    }
                    Some(Action::Write(policy)) => match self.awaited(id) {
                        Some(waiting) => decision = Decision::blocked(waiting),
                        None => {
                            let lane = if retrying {
                                Lane::Retry
                            } else if policy.drifted {
                                Lane::Repair
                            } else {
                                Lane::Rollout
                            };
                            let (release, resource) = (self.name.clone(), informer.resource.clone());
                            let request = ApplyRequest {
                                release,
                                manifest,
                                resource,
                                live: live.cloned(),
                                seen: None,
                                policy,
                                deleter: None,
                                release_facts: self.facts.clone(),
                            };
                            in_flight =
                                Some((InFlight { request, informer, lists, serial: progress.serial }, lane));
                        }
                    },
                    None => {}
                }
            }
        }
        let held = self.held.get_mut(id)?;
        if in_flight.is_none() && decision.wake_at.is_none() {
            held.state.recover();
        }
        if !std::mem::replace(&mut held.usable, usable) && usable {
            self.dirty.extend(self.dependents.remove(id).unwrap_or_default());
        }
        if let Some(earlier) = std::mem::replace(&mut held.wake_at, decision.wake_at) {
            self.timers.remove(&(earlier, id.clone()));
        }
        self.timers.extend(decision.wake_at.map(|time| (time, id.clone())));
        if progress.unwritten.contains(id) && held.state.is_written() {
            self.unstored.written.insert(id.clone());
        }
        let is_changed = held.state.changed;
        let blocker = decision.blocker.filter(|_| stage_started);
        self.gates.note_pod_refusal(&held.state.manifest, blocker.as_ref(), self.blockers.current.get(id));
        let blocker = blocker.map(|blocker| excuse(blocker, id, is_changed, progress));
        self.blockers.set(id, blocker, now, Timestamp::now());
        in_flight
    }

    /// The object's synced informer, or what to report while the object cannot be looked at.
    fn informer(
        &mut self,
        id: &ObjectId,
        progress: &Progress,
    ) -> Result<(Arc<Informer>, u64), Option<Blocker>> {
        let missing = |why: String| Some(BlockerReason::MissingPrerequisite.because(why));
        let held = self.held.get_mut(id).ok_or(None)?;
        if self.overrides.is_unmanaged(id) || held.state.is_inert(progress) {
            held.informer = None;
            // Otherwise holding a workload that fails would complete its release.
            let is_awaited = self.overrides.is_on_hold(id) && held.state.changed && !progress.is_rollback();
            return Err(
                is_awaited.then(|| BlockerReason::Paused.because("is on hold, and this stage changes it"))
            );
        }
        // The guards keep another release's object from a delete manifest.
        if let Some(other_owner) = self
            .context
            .owners
            .other_owner(&self.name, id)
            .filter(|_| held.state.manifest.intent != Intent::Delete)
        {
            let why = format!(
                "belongs to ClusterVersion {other_owner}, and ClusterVersion {} claims it too",
                self.name
            );
            return Err(Some(BlockerReason::OwnershipConflict.because(why)));
        }
        let manifest = held.state.manifest.clone();
        let informer = match &held.informer {
            Some(informer) => informer.clone(),
            None => {
                let (mapper, kind) = (self.context.discovery.latest(), id.group_kind());
                let deleting = manifest.intent == Intent::Delete;
                let resource = mapper
                    .find(kind, &manifest.version)
                    .or_else(|| mapper.preferred(kind).filter(|_| deleting));
                let Some(resource) = resource else {
                    let is_optional =
                        deleting || (id.is(CLUSTER_OPERATOR) && self.prerequisites.definition(id).is_none());
                    if is_optional && !mapper.is_stale(kind.0) {
                        return Err(None);
                    }
                    return Err(self.awaited(id).or_else(|| {
                        self.unserved.insert(id.clone());
                        missing(format!("the API server does not serve {}", manifest.served_as()))
                    }));
                };
                if resource.namespaced == id.namespace().is_empty() {
                    self.unstored.scopes.insert(id.clone(), resource.namespaced);
                    return Err(Some(
                        BlockerReason::Applying
                            .because("is being placed, now that its kind's scope is known"),
                    ));
                }
                held.informer
                    .insert(self.context.cache.labelled(resource, self.gates.detail(&manifest)))
                    .clone()
            }
        };
        match informer.lists() {
            Ok(lists) => Ok((informer, lists)),
            Err(Some(error)) => Err(missing(format!("its kind cannot be watched: {error}"))),
            Err(None) => Err(Some(BlockerReason::Applying.because("its kind is being listed"))),
        }
    }

    /// If the object's Namespace or CRD is not usable yet, arranges to be woken when it is.
    fn awaited(&mut self, id: &ObjectId) -> Option<Blocker> {
        let needed = self
            .prerequisites
            .needed_by(id)
            .find(|needed| self.held.get(*needed).is_some_and(|held| !held.usable))?;
        self.dependents.entry(needed.clone()).or_default().insert(id.clone());
        // While the prerequisite is merely being written, so is this object.
        let is_stuck = self
            .blockers
            .current
            .get(needed)
            .is_some_and(|blocked| blocked.blocker.reason != BlockerReason::Applying);
        let reason = if is_stuck { BlockerReason::MissingPrerequisite } else { BlockerReason::Applying };
        Some(reason.because(format!("waits for {needed}")))
    }
}
