//! Every object that one ClusterVersion holds: what each waits for, and which are due a write.
//! The cost of a change follows the objects it touches, not the size of the release.

pub mod fight;
pub mod obstacle;
pub mod queue;
pub mod slot;

use std::{
    collections::{BTreeMap, BTreeSet, HashMap, HashSet},
    sync::{Arc, Weak},
    time::Instant,
};

use obstacle::{Reason, Standing};
use queue::{Lane, Queue};
use slot::{Action, Decision, Facts, Slot, Stance};

use super::{
    cache::{Changes, Feed},
    context::Context,
    inventory::{Inventory, Progress, Run, retained::Retention},
    write::order::{Order, Written},
};
use crate::{
    api::{
        cluster_version::{CRD_SCHEMA_CHECK, ClusterVersionSpec},
        object_id::{CLUSTER_OPERATOR, ObjectId},
    },
    apply::delete::{Cause, Deleter},
    cluster::error::ApiError,
    payload::{manifest::Intent, overrides::Overrides, prerequisites::Prerequisites},
};

pub struct Holdings {
    context: Arc<Context>,
    release: Arc<str>,
    overrides: Overrides,
    stance: Stance,
    waives_schema: bool,
    /// Lives while any delete manifest is being carried out.
    deleter: Weak<Deleter>,
    prerequisites: Prerequisites,
    held: HashMap<ObjectId, Held>,
    dirty: HashSet<ObjectId>,
    queue: Queue,
    timers: BTreeSet<(Instant, ObjectId)>,
    /// For a Namespace or CRD, the objects that wait for it.
    dependents: HashMap<ObjectId, HashSet<ObjectId>>,
    /// Only objects of started stages have obstacles.
    obstacles: BTreeMap<ObjectId, Standing>,
    /// Objects whose kind discovery does not show.
    unserved: HashSet<ObjectId>,
    /// What objects that report `Upgradeable=False` say.
    pub objections: BTreeMap<ObjectId, Box<str>>,
    /// The Secrets with keys that mainstay did not write, and those keys.
    pub foreign_keys: BTreeMap<ObjectId, Box<str>>,
    /// The CRDs that are left as they are, and why.
    pub left: BTreeMap<ObjectId, String>,
    /// Jobs that have ended and delete manifests that have acted, and are not yet in the inventory.
    pub ended: BTreeMap<ObjectId, Run>,
    pub spent: BTreeMap<ObjectId, Option<Retention>>,
}

struct Held {
    slot: Slot,
    feed: Option<Arc<Feed>>,
    /// False while objects that need this one must wait.
    usable: bool,
}

/// A write under way, with what is needed to put its answer in the cache.
pub struct Ticket {
    pub order: Order,
    feed: Arc<Feed>,
    lists: u64,
    serial: u64,
}

impl Holdings {
    pub fn new(context: Arc<Context>, release: Arc<str>) -> Self {
        Self {
            queue: Queue::new(context.settings.concurrency.into()),
            context,
            release,
            overrides: Overrides::default(),
            stance: Stance::Repair,
            objections: BTreeMap::new(),
            prerequisites: Prerequisites::default(),
            held: HashMap::new(),
            dirty: HashSet::new(),
            timers: BTreeSet::new(),
            dependents: HashMap::new(),
            obstacles: BTreeMap::new(),
            unserved: HashSet::new(),
            waives_schema: false,
            deleter: Weak::new(),
            foreign_keys: BTreeMap::new(),
            left: BTreeMap::new(),
            ended: BTreeMap::new(),
            spent: BTreeMap::new(),
        }
    }

    /// Takes on the manifests that are in force. An object whose manifest is the same is not written again.
    pub fn follow(&mut self, inventory: &Inventory, overrides: &Overrides, spec: &ClusterVersionSpec) {
        (self.overrides, self.stance) = (overrides.clone(), Stance::of(spec));
        self.waives_schema = spec.waives(&inventory.progress.version, CRD_SCHEMA_CHECK);
        self.prerequisites = Prerequisites::of(&inventory.contents.target);
        let mut before = std::mem::take(&mut self.held);
        for (id, in_force) in inventory.in_force() {
            let held = match before.remove(&id) {
                Some(mut held) => {
                    held.feed.take_if(|feed| feed.resource.version != *in_force.manifest.version);
                    held.slot.reassign(in_force);
                    held
                }
                None => Held { slot: Slot::new(in_force), feed: None, usable: false },
            };
            self.held.insert(id, held);
        }
        self.obstacles.retain(|id, _| self.held.get(id).is_some_and(|held| held.slot.opened));
        self.dependents.clear();
        self.unserved.clear();
        self.ended.clear();
        self.spent.clear();
        self.foreign_keys.retain(|id, _| self.held.contains_key(id));
        self.left.retain(|id, _| self.held.contains_key(id));
        self.objections.retain(|id, _| self.held.contains_key(id));
        self.touch_all();
    }

    pub fn touch_all(&mut self) {
        self.dirty.extend(self.held.keys().cloned());
    }

    pub fn touch(&mut self, changes: Changes) {
        self.dirty.extend(changes.objects);
        for resource in changes.kinds {
            self.dirty.extend(self.held.keys().filter(|id| id.is(resource.group_kind())).cloned());
        }
    }

    pub fn touch_unserved(&mut self) {
        self.dirty.extend(self.unserved.iter().cloned());
    }

    pub fn unserved(&self) -> usize {
        self.unserved.len()
    }

    pub fn obstacles(&self) -> &BTreeMap<ObjectId, Standing> {
        &self.obstacles
    }

    pub fn is_idle(&self) -> bool {
        self.queue.is_idle()
    }

    pub fn next_timer(&self) -> Option<Instant> {
        self.timers.first().map(|(time, _)| *time)
    }

    pub fn live_uids(&self) -> HashSet<Box<str>> {
        self.held.iter().filter_map(|(id, held)| Some(held.feed.as_ref()?.live(id)?.uid.clone())).collect()
    }

    /// Decides about everything that changed, and answers the writes to start now.
    pub fn due(&mut self, progress: &Progress, now: Instant) -> Vec<Ticket> {
        while self.next_timer().is_some_and(|time| time <= now) {
            self.dirty.extend(self.timers.pop_first().map(|(_, id)| id));
        }
        let mut tickets = Vec::new();
        loop {
            while !self.dirty.is_empty() {
                for id in std::mem::take(&mut self.dirty) {
                    if let Some((_, lane)) = self.evaluate(&id, progress, now) {
                        self.queue.push(&id, lane);
                    }
                }
            }
            let Some((id, lane)) = self.queue.pop() else { return tickets };
            // Things may have moved while the object was queued.
            if let Some((mut ticket, _)) = self.evaluate(&id, progress, now) {
                ticket.order.deleter =
                    (ticket.order.manifest.intent == Intent::Delete).then(|| self.deleter(progress));
                self.queue.start(&id, lane);
                tickets.push(ticket);
            }
        }
    }

    fn deleter(&mut self, progress: &Progress) -> Arc<Deleter> {
        if let Some(deleter) = self.deleter.upgrade() {
            return deleter;
        }
        let is_due = |(id, held): &(&ObjectId, &Held)| {
            held.slot.manifest.intent == Intent::Delete
                && !held.slot.is_inert(progress)
                && !self.overrides.is_unmanaged(id)
        };
        let begun = progress
            .retained
            .0
            .iter()
            .filter(|(_, retention)| retention.pending == Some(Cause::DeleteManifest));
        let departing = self.held.iter().filter(is_due).map(|(id, _)| id).chain(begun.map(|(id, _)| id));
        let deleter = Deleter::new(self.context.applier.clone(), self.release.clone(), false);
        let deleter = Arc::new(deleter.of_all(departing.cloned().collect()));
        self.deleter = Arc::downgrade(&deleter);
        deleter
    }

    pub fn finish(&mut self, ticket: &Ticket, result: &Result<Written, ApiError>, now: Instant) {
        let id = &ticket.order.manifest.id;
        self.queue.finish(id);
        self.dirty.insert(id.clone());
        let Some(held) = self.held.get_mut(id) else { return };
        held.slot.note(&ticket.order, ticket.serial, result, now);
        if let Ok(Written::Done(done)) = result
            && let Some(live) = &done.live
        {
            let feed = if live.release.is_some() {
                &ticket.feed
            } else {
                held.feed.insert(self.context.cache.single(ticket.order.resource.clone(), id))
            };
            if Arc::ptr_eq(feed, &ticket.feed) && !ticket.order.plan.inspect {
                feed.record(id, live.clone(), ticket.lists);
            }
        }
    }

    fn evaluate(&mut self, id: &ObjectId, progress: &Progress, now: Instant) -> Option<(Ticket, Lane)> {
        let opened = self.held.get(id)?.slot.opened;
        if self.queue.is_running(id) {
            // The write under way may be of an earlier manifest, so the gate stays shut.
            let applying = || Standing { obstacle: Reason::Applying.because("is being applied"), since: now };
            if opened {
                self.obstacles.entry(id.clone()).or_insert_with(applying).obstacle.shuts_gate = true;
            }
            return None;
        }
        self.unserved.remove(id);
        self.objections.remove(id);
        self.foreign_keys.remove(id);
        self.left.remove(id);
        let (mut decision, usable);
        let mut ticket = None;
        match self.feed(id, progress) {
            Err(verdict) => (usable, decision) = (verdict.obstacle.is_none(), verdict),
            Ok((feed, lists)) => {
                let slot = &self.held.get(id)?.slot;
                let entry = feed.entry(id);
                let live = entry.as_ref().filter(|entry| !entry.gone).map(|entry| &entry.observed);
                self.objections.extend(live.and_then(|live| Some((id.clone(), live.objection.clone()?))));
                if slot.manifest.intent == Intent::Hold {
                    self.foreign_keys
                        .extend(live.and_then(|live| Some((id.clone(), live.foreign_keys.clone()?))));
                    self.left
                        .extend(slot.retention().map(|retention| (id.clone(), retention.reason.clone())));
                }
                let facts = Facts {
                    waives_schema: self.waives_schema,
                    stance: self.stance,
                    live: live.map(Arc::as_ref),
                    last_seen: entry.as_ref().map(|entry| &*entry.observed),
                    ignored_fields: self.overrides.ignored_fields(id),
                    progress,
                    now,
                };
                decision = slot.decide(&facts);
                usable = !Prerequisites::is_one(id) || slot.is_usable(&facts);
                let (manifest, retrying) = (slot.manifest.clone(), slot.is_retrying());
                match decision.action.take() {
                    Some(Action::Record(run)) => drop(self.ended.insert(id.clone(), run)),
                    Some(Action::Spend) => drop(self.spent.insert(id.clone(), slot.retention().cloned())),
                    Some(Action::Write(plan)) => match self.awaited(id) {
                        Some(waiting) => decision = waiting,
                        None => {
                            let lane = if retrying {
                                Lane::Retry
                            } else if plan.drifted {
                                Lane::Repair
                            } else {
                                Lane::Rollout
                            };
                            let (release, resource) = (self.release.clone(), feed.resource.clone());
                            let order = Order {
                                release,
                                manifest,
                                resource,
                                live: live.cloned(),
                                plan,
                                deleter: None,
                            };
                            ticket = Some((Ticket { order, feed, lists, serial: progress.serial }, lane));
                        }
                    },
                    None => {}
                }
            }
        }
        let held = self.held.get_mut(id)?;
        if ticket.is_none() && decision.wake_at.is_none() {
            held.slot.recover();
        }
        if !std::mem::replace(&mut held.usable, usable) && usable {
            self.dirty.extend(self.dependents.remove(id).unwrap_or_default());
        }
        self.timers.extend(decision.wake_at.map(|time| (time, id.clone())));
        let since = self.obstacles.remove(id).map_or(now, |standing| standing.since);
        if let Some(obstacle) = decision.obstacle.filter(|_| opened) {
            self.obstacles.insert(id.clone(), Standing { obstacle, since });
        }
        ticket
    }

    /// The object's synced feed, or what to report while the object cannot be looked at.
    fn feed(&mut self, id: &ObjectId, progress: &Progress) -> Result<(Arc<Feed>, u64), Decision> {
        let missing = |why: String| Decision::blocked(Reason::MissingPrerequisite.because(why));
        let held = self.held.get_mut(id).ok_or_else(Decision::default)?;
        if self.overrides.is_unmanaged(id) || held.slot.is_inert(progress) {
            held.feed = None;
            return Err(Decision::default());
        }
        // The guards keep another release's object from a delete manifest.
        if let Some(rival) = self
            .context
            .claims
            .rival(&self.release, id)
            .filter(|_| held.slot.manifest.intent != Intent::Delete)
        {
            let why = format!(
                "belongs to ClusterVersion {rival}, and ClusterVersion {} claims it too",
                self.release
            );
            return Err(Decision::blocked(Reason::OwnershipConflict.because(why)));
        }
        let manifest = held.slot.manifest.clone();
        let feed = match &held.feed {
            Some(feed) => feed.clone(),
            None => {
                let (catalog, kind) = (self.context.discovery.latest(), id.group_kind());
                let deleting = manifest.intent == Intent::Delete;
                let resource = catalog
                    .find(kind, &manifest.version)
                    .or_else(|| catalog.preferred(kind).filter(|_| deleting));
                let Some(resource) = resource else {
                    let is_optional =
                        deleting || (id.is(CLUSTER_OPERATOR) && self.prerequisites.definition(id).is_none());
                    if is_optional && !catalog.is_stale(kind.0) {
                        return Err(Decision::default());
                    }
                    return Err(self.awaited(id).unwrap_or_else(|| {
                        self.unserved.insert(id.clone());
                        missing(format!("the API server does not serve {}", manifest.served_as()))
                    }));
                };
                if resource.namespaced == id.namespace().is_empty() {
                    let why = if resource.namespaced {
                        "needs a metadata.namespace"
                    } else {
                        "must have no metadata.namespace"
                    };
                    return Err(Decision::blocked(
                        Reason::ApplyFailed.because(format!("{why} ({})", manifest.origin())),
                    ));
                }
                held.feed.insert(self.context.cache.labelled(resource)).clone()
            }
        };
        match feed.lists() {
            Ok(lists) => Ok((feed, lists)),
            Err(Some(error)) => Err(missing(format!("its kind cannot be watched: {error}"))),
            Err(None) => Err(Decision::blocked(Reason::Applying.because("its kind is being listed"))),
        }
    }

    /// If the object's Namespace or CRD is not usable yet, arranges to be woken when it is.
    fn awaited(&mut self, id: &ObjectId) -> Option<Decision> {
        let needed = self
            .prerequisites
            .needed_by(id)
            .find(|needed| self.held.get(*needed).is_some_and(|held| !held.usable))?;
        self.dependents.entry(needed.clone()).or_default().insert(id.clone());
        // While the prerequisite is merely being written, so is this object.
        let is_stuck =
            self.obstacles.get(needed).is_some_and(|standing| standing.obstacle.reason != Reason::Applying);
        let reason = if is_stuck { Reason::MissingPrerequisite } else { Reason::Applying };
        Some(Decision::blocked(reason.because(format!("waits for {needed}"))))
    }
}
