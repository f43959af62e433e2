//! Every object that one ClusterVersion holds: what each waits for, and which are due a write.
//! The cost of a change follows the objects it touches, not the size of the release.

mod autoscalers;
mod baselines;
pub mod blocker;
pub mod blockers;
mod deleters;
mod evaluate;
pub mod gates;
pub mod hot_loop;
pub mod object_state;
pub mod queue;
mod unstored;

use std::{
    collections::{BTreeMap, BTreeSet, HashMap, HashSet},
    sync::Arc,
    time::Instant,
};

use autoscalers::Autoscalers;
use baselines::Baselines;
use blockers::{Blocked, Blockers};
use deleters::Deleters;
use gates::Gates;
use object_state::{ObjectState, SyncMode};
use queue::Queue;
pub use unstored::Unstored;

use super::{
    cache::{Changes, Informer},
    context::Context,
    inventory::{Inventory, Phase, Progress, succession::Succession},
};
use crate::{
    api::{
        cluster_version::{BlockerStatus, CRD_SCHEMA_CHECK, ClusterVersionSpec},
        object_id::{NODE, ObjectId, POD},
    },
    apply::request::{Applied, ApplyRequest, ReleaseFacts},
    k8s::error::ApiError,
    manifest::{overrides::Overrides, prerequisites::Prerequisites},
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
    /// Those whose writes were not allowed.
    passed_over: HashSet<ObjectId>,
    allowed: Allowed,
    queue: Queue,
    timers: BTreeSet<(Instant, ObjectId)>,
    /// For a Namespace or CRD, the objects that wait for it.
    dependents: HashMap<ObjectId, HashSet<ObjectId>>,
    /// An object that is not to be written yet, and why.
    held_back: Option<(ObjectId, String)>,
    /// Only objects of started stages have blockers.
    blockers: Blockers,
    /// Objects whose kind discovery does not show.
    unserved: HashSet<ObjectId>,
    /// Objects that were let go once, and are not written until it is known that no other release has them.
    owner_unknown: HashSet<ObjectId>,
    /// What objects that report `Upgradeable=False` say.
    pub not_upgradeable: BTreeMap<ObjectId, Box<str>>,
    /// The Secrets with keys that mainstay did not write, and those keys.
    pub foreign_keys: BTreeMap<ObjectId, Box<str>>,
    /// The CRDs that are left as they are, and why.
    pub left: BTreeMap<ObjectId, String>,
    pub unstored: Unstored,
}

struct Tracked {
    state: ObjectState,
    informer: Option<Arc<Informer>>,
    /// False while objects that need this one must wait.
    usable: bool,
    /// Its entry in `Tracker::timers`.
    wake_at: Option<Instant>,
}

/// Which writes may start.
#[derive(Clone, Copy, PartialEq)]
pub enum Allowed {
    All,
    /// All but what the stage under way changes.
    Holding,
    Repairs,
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
            passed_over: HashSet::new(),
            allowed: Allowed::All,
            timers: BTreeSet::new(),
            dependents: HashMap::new(),
            held_back: None,
            blockers: Blockers::inheriting(stored),
            unserved: HashSet::new(),
            owner_unknown: HashSet::new(),
            waives_schema: false,
            foreign_keys: BTreeMap::new(),
            left: BTreeMap::new(),
            unstored: Unstored::default(),
        }
    }

    /// Takes on the manifests that are in force. An object whose manifest is the same is not written again.
    pub fn follow(
        &mut self,
        inventory: &Inventory,
        overrides: &Overrides,
        spec: &ClusterVersionSpec,
        succession: Option<&Succession>,
    ) {
        (self.overrides, self.mode) = (overrides.clone(), SyncMode::of(spec));
        self.waives_schema = spec.waives(&inventory.progress.version, CRD_SCHEMA_CHECK);
        self.gates.follow(inventory, spec, succession);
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

    pub fn hold_back(&mut self, object: Option<(ObjectId, String)>) {
        let before = std::mem::replace(&mut self.held_back, object);
        self.dirty.extend(before.iter().chain(&self.held_back).map(|(id, _)| id.clone()));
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

    pub fn touch_owner_unknown(&mut self) {
        self.dirty.extend(self.owner_unknown.drain());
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
    pub fn due(&mut self, progress: &Progress, allowed: Allowed, now: Instant) -> Vec<InFlight> {
        if std::mem::replace(&mut self.allowed, allowed) != allowed {
            self.dirty.extend(std::mem::take(&mut self.passed_over));
        }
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
            let Some((mut in_flight, _)) = self.evaluate(&id, progress, now) else { continue };
            if self.is_allowed(&in_flight.request) {
                let InFlight { request, informer, .. } = &mut in_flight;
                request.deleter = Some(self.deleters.get(request.manifest.intent, now));
                request.seen = request.live.as_ref().and_then(|live| informer.take_edit(&id, live));
                self.queue.start(&id, lane);
                started.push(in_flight);
            } else {
                self.passed_over.insert(id);
            }
        }
    }

    fn is_allowed(&self, request: &ApplyRequest) -> bool {
        let is_changed = || self.held.get(&request.manifest.id).is_some_and(|held| held.state.changed);
        match self.allowed {
            Allowed::All => true,
            Allowed::Holding => request.policy.drifted || !is_changed(),
            Allowed::Repairs => request.policy.drifted,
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
}
