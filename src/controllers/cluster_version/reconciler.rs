//! The task that drives one ClusterVersion. It waits for something to happen, asks `acceptance::machine`,
//! `rollout` and `sync` what follows, and starts that. Once it holds a release it awaits no request itself.

mod channel;
mod checking;
mod prune_task;
pub mod reporter;
mod restoring;
mod self_upgrade;
mod storage;
mod summary;
mod updater;
mod writes;

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use channel::Channel;
use futures::future::OptionFuture;
use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube::{Resource, ResourceExt};
use prune_task::{PruneTask, Scope};
use reporter::Reporter;
use storage::{Outcome, Storage};
use summary::Summary;
use tokio::sync::watch;
use updater::Updater;
use writes::{Finished, Writes, Written};

use super::{
    acceptance::{
        Checked,
        machine::{self, Acceptance},
        rejection::Rejection,
    },
    cache::Informer,
    context::Context,
    inventory::{
        Inventory, LastRollout, Phase, history, last_rollout, seals, store::Store, succession::Succession,
    },
    prune::{Pruned, Pruner, obstacles::Refusal},
    rollout::{self, Cause, Effect, Rollout, Transition},
    soak,
    status::{publish::publish, report},
    sync::{Allowed, Tracker, blocker::BlockerReason},
    values_from,
    watchdog::launch::Launch,
};
use crate::{
    api::cluster_version::{
        CRD_SCHEMA_CHECK, ClusterVersion, HistoryEntry, ROLL_BACK_ANNOTATION, START_NOW_ANNOTATION,
    },
    apply::request::Applied,
    k8s::{error::Class, server_version},
    manifest::overrides::Overrides,
    source,
    util::task::Task,
};

/// A status that cannot be written must not stop a rollback.
const RECORD_TIMEOUT: Duration = Duration::from_secs(5);

pub struct Reconciler {
    context: Arc<Context>,
    reporter: Reporter,
    /// The generation being acted on.
    object: Arc<ClusterVersion>,
    overrides: Overrides,
    unmatched_overrides: Vec<String>,
    /// As stored.
    inventory: Option<Inventory>,
    /// What is repaired while that has no manifests.
    stopgap: Option<Inventory>,
    finding_stopgap: Task<Option<Inventory>>,
    last_rollout: watch::Sender<Option<LastRollout>>,
    history: Vec<HistoryEntry>,
    acceptance: Acceptance,
    check: Task<Result<Checked, Rejection>>,
    updater: Updater,
    /// While a soak with checks runs.
    soak: Option<soak::Watcher>,
    /// Of the kinds that later stages will need.
    warm_informers: Vec<Arc<Informer>>,
    tracker: Tracker,
    writes: Writes,
    prune_task: PruneTask,
    storage: Storage,
    storing_seals: Task<()>,
    watchdog: Option<Launch>,
    calling_off_watchdog: Task<()>,
    channel: Channel,
    values: values_from::Follower,
    /// While the release has a `kubeVersion`.
    server_version: Option<server_version::Follower>,
    summary: Summary,
    /// Until when a rollout that has just been stored waits for the status to show it.
    record_deadline: Option<Instant>,
}

impl Reconciler {
    pub fn new(
        context: Arc<Context>,
        channels: source::channel::Settings,
        reporter: Reporter,
        object: Arc<ClusterVersion>,
    ) -> Self {
        let status = object.status.clone().unwrap_or_default();
        Self {
            overrides: Overrides::new(&object.spec.overrides),
            unmatched_overrides: Vec::new(),
            inventory: None,
            stopgap: None,
            finding_stopgap: Task::idle(),
            last_rollout: watch::Sender::new(None),
            history: status.history.clone(),
            acceptance: Acceptance::of(&object.spec),
            check: Task::idle(),
            updater: Updater::of(&object.spec),
            soak: None,
            warm_informers: Vec::new(),
            tracker: Tracker::new(context.clone(), reporter.name.clone(), &status.blockers),
            writes: Writes::new(
                context.clone(),
                reporter.metrics.reconcile_seconds.with_label_values(&[&*reporter.name]),
            ),
            prune_task: PruneTask::new(),
            storage: Storage::new(Store::new(context.clone(), object.owner_ref(&()).unwrap_or_default())),
            storing_seals: Task::idle(),
            watchdog: None,
            calling_off_watchdog: Task::idle(),
            channel: Channel::new(&object, &status, channels, context.clone()),
            values: values_from::Follower::new(&context, &object.spec.values_from),
            server_version: None,
            summary: Summary::new(status),
            record_deadline: None,
            context,
            reporter,
            object,
        }
    }

    pub async fn run(mut self, mut updates: watch::Receiver<Arc<ClusterVersion>>) {
        let _publisher =
            Task::spawn(publish(self.context.clone(), updates.clone(), self.summary.subscribe()));
        let _keeper = Task::spawn(last_rollout::keep(
            self.context.clone(),
            self.reporter.name.clone(),
            self.last_rollout.subscribe(),
        ));
        let (cache, mut owners) = (self.context.cache.subscribe(), self.context.owners.subscribe());
        self.restore(&mut updates).await;
        loop {
            let timer = OptionFuture::from(self.step().map(|time| tokio::time::sleep_until(time.into())));
            // These results lead to a write of the inventory, and there is one such at a time.
            let may_store = self.storage.is_idle();
            tokio::select! {
                Ok(()) = updates.changed() => self.on_spec(updates.borrow_and_update().clone()),
                changes = cache.next() => self.tracker.touch(changes),
                finished = self.writes.finished() => match finished {
                    Finished::Writes(writes) => writes.into_iter().for_each(|write| self.on_written(write)),
                    Finished::Discovery => self.tracker.touch_unserved(),
                },
                outcome = self.storage.finished() => self.on_storage(outcome),
                () = self.storing_seals.finished() => {}
                found = self.finding_stopgap.finished() => self.hold_stopgap(found),
                Some(()) = OptionFuture::from(self.watchdog.as_mut().map(Launch::changed)) => self.follow_watchdog(),
                () = self.calling_off_watchdog.finished() => {}
                result = self.check.finished(), if may_store => {
                    if self.has_late_inventory().await {
                        self.restore(&mut updates).await;
                    } else {
                        self.on_checked(result);
                    }
                }
                result = self.prune_task.run.finished(), if may_store => self.on_pruned(result),
                () = self.prune_task.watch.finished() => {
                    if self.phase() == Some(Phase::Pruning) {
                        self.prune_task.retry.reset();
                    }
                }
                Some(()) = OptionFuture::from(self.soak.as_mut().map(soak::Watcher::changed)) => {}
                () = self.channel.follower.changed() => {
                    self.updater.is_stale = true;
                    if self.channel.follower.offer().updates != self.summary.latest.updates {
                        self.tell_acceptance(machine::Event::OfferChanged);
                    }
                }
                () = self.values.changed() => self.check_anew(),
                Some(()) = OptionFuture::from(self.server_version.as_mut().map(server_version::Follower::changed)) => {}
                Ok(()) = owners.changed() => self.on_owners(),
                Some(()) = timer => {}
            }
        }
    }

    /// Starts whatever is due, and returns when something next will be.
    fn step(&mut self) -> Option<Instant> {
        if self.overrides.valid_for() == Some(Duration::ZERO) {
            self.overrides = Overrides::new(&self.object.spec.overrides);
            self.follow_inventory();
        }
        let now = Instant::now();
        if self.record_deadline.is_some_and(|time| time <= now || self.is_recorded()) {
            self.record_deadline = None;
        }
        self.start_writes(now);
        self.follow_soak(now);
        // Before the tick, so that a time which passes in between is not missed by both.
        let rollout_at = self.rollout(now).wake_time().filter(|time| now < *time);
        if self.storage.is_ready(now) && self.record_deadline.is_none() {
            self.tell_rollout(rollout::Event::Tick);
        }
        self.start_due_check(now);
        self.storage.tidy(now);
        let times = [
            self.acceptance.retry_at(now),
            self.channel.answer_deadline(now).filter(|_| self.acceptance.is_due(now)),
            self.updater.wake_time(now),
            self.writes.discovery_retry.pending(now),
            self.storage.retry_at(now),
            self.prune_task.retry.pending(now),
            rollout_at,
            self.record_deadline,
            self.overrides.valid_for().map(|time| Instant::now() + time),
            self.tracker.next_timer(),
            self.summarize(now),
        ];
        times.into_iter().flatten().min()
    }

    fn start_writes(&mut self, now: Instant) {
        if let Some(stopgap) = &self.stopgap {
            return self.writes.start_due(&mut self.tracker, &stopgap.progress, Allowed::All, now);
        }
        let Some(inventory) = &self.inventory else { return };
        // A release that is being superseded, or is not on record yet, is still repaired, but goes no further.
        let is_changing = self.record_deadline.is_some()
            || matches!(self.storage.saving(), Some(Cause::Requested | Cause::RolledBack));
        // The request that is being checked may be there to stop this rollout.
        let may_be_abandoned = self.acceptance.verdict().is_none() && !inventory.progress.is_rollback();
        let allowed = match (is_changing, may_be_abandoned) {
            (true, _) => Allowed::Repairs,
            (false, true) => Allowed::Holding,
            (false, false) => Allowed::All,
        };
        self.writes.start_due(&mut self.tracker, &inventory.progress, allowed, now);
        self.storage.repair_or_take_over(inventory, now);
        if self.storing_seals.is_idle()
            && let Some(seals) = self.tracker.seals_to_store(&inventory.progress)
        {
            self.storing_seals = Task::spawn(seals::save(self.context.clone(), self.owner(), seals));
        }
        for (workload, refusal) in std::mem::take(&mut self.tracker.gates.pod_refusals) {
            self.prune_task.blame(&Refusal::of_pods(&workload, &refusal), inventory, &self.overrides);
        }
    }

    /// Whether the stored status has the newest entry of the history.
    fn is_recorded(&self) -> bool {
        let [stored, newest] = [self.object.history().first(), self.history.first()]
            .map(|entry| entry.map(|entry| (&entry.version, entry.started_time.0.as_second())));
        stored == newest
    }

    fn follow_soak(&mut self, now: Instant) {
        let wanted = self.rollout(now).soak_to_watch();
        if wanted.as_ref() != self.soak.as_ref().map(|watcher| &watcher.of) {
            let (prometheus, ca_file) =
                (self.channel.settings.prometheus.clone(), self.channel.registries.settings.ca_file.clone());
            self.soak = wanted.map(|(terms, start)| soak::Watcher::new(terms, start, prometheus, ca_file));
        }
    }

    fn tell_rollout(&mut self, event: rollout::Event) {
        let now = Instant::now();
        let effect = self.rollout(now).step(event);
        let pruner = || Pruner {
            context: self.context.clone(),
            name: self.reporter.name.clone(),
            overrides: self.overrides.clone(),
            staying: self.tracker.live_uids(),
            forecast: None,
        };
        match (effect, &self.inventory) {
            (Some(Effect::Store(mut transition)), _) => {
                transition.inventory.progress.history = self.history.clone();
                self.storage.save(transition);
            }
            (Some(Effect::Prune), Some(inventory)) => {
                let is_quiet = self.tracker.is_idle() && self.context.owners.are_all_checked();
                self.prune_task.start(inventory, is_quiet, now, pruner);
            }
            (Some(Effect::PruneEarly), Some(inventory)) => self.prune_task.start_early(inventory, pruner()),
            _ => {}
        }
    }

    fn rollout(&self, now: Instant) -> Rollout<'_> {
        Rollout {
            inventory: self.inventory.as_ref(),
            history: &self.history,
            spec: &self.object.spec,
            generation: self.generation(),
            has_verdict: self.acceptance.verdict().is_some(),
            blockers: self.tracker.blockers(),
            last_recovery: self.tracker.last_recovery(),
            unstored: &self.tracker.unstored,
            blocking_objects: self.prune_task.blocking_objects(now),
            checks: self.soak.as_ref().map(soak::Watcher::checks).unwrap_or_default(),
            now,
            clock: Timestamp::now(),
        }
    }

    fn on_spec(&mut self, object: Arc<ClusterVersion>) {
        let has_new = |key: &str| {
            object
                .annotations()
                .get(key)
                .is_some_and(|value| self.object.annotations().get(key) != Some(value))
        };
        if object.metadata.generation == self.object.metadata.generation
            && !has_new(START_NOW_ANNOTATION)
            && !has_new(ROLL_BACK_ANNOTATION)
        {
            self.object = object;
        } else {
            (self.overrides, self.object) = (Overrides::new(&object.spec.overrides), object);
            if self.values.sources != self.object.spec.values_from {
                self.values = values_from::Follower::new(&self.context, &self.object.spec.values_from);
            }
            self.follow_force();
            self.check_anew();
            self.follow_inventory();
        }
    }

    fn on_storage(&mut self, outcome: Outcome) {
        match outcome {
            Outcome::Stored(transition) => {
                let Transition { inventory, cause, events } = *transition;
                if self
                    .inventory
                    .as_ref()
                    .is_none_or(|before| before.progress.serial != inventory.progress.serial)
                {
                    self.prune_task = PruneTask::new();
                    self.updater.forget_refusals();
                    // The spec does not name this release. Were the inventory lost, only the status would.
                    if cause == Cause::RolledBack || inventory.progress.auto_update_from.is_some() {
                        self.record_deadline = Some(Instant::now() + RECORD_TIMEOUT);
                    }
                }
                // The spec still asks for the release that failed, and must be told so.
                let is_given_up = cause == Cause::RolledBack
                    || (cause == Cause::Requested && inventory.progress.in_place_of.is_some());
                self.inventory = Some(inventory);
                self.reporter.stored(cause);
                self.reporter.announce(events);
                // A rollback does without a missing source of values, which status must then name.
                let lacks_values = cause == Cause::Completed && !self.values.has_every_source();
                if is_given_up || lacks_values || cause == Cause::Recovered {
                    self.check_anew();
                }
                self.follow_inventory();
                if cause == Cause::Requested {
                    self.tell_acceptance(machine::Event::Stored);
                } else if cause == Cause::Completed {
                    self.prune_task.retry.reset();
                    self.warm_informers.clear();
                }
            }
            Outcome::NotStored(cause, error) => {
                // What pruning found may be lost, so it must run again.
                self.prune_task.watch = Task::idle();
                self.tracker.touch_all();
                self.settle_owners();
                if matches!(cause, Cause::Requested | Cause::Recovered) {
                    self.tell_acceptance(machine::Event::NotStored(error.into()));
                    self.updater.is_stale = true;
                }
            }
            Outcome::Housekeeping(event) => self.reporter.announce(event),
        }
    }

    fn on_written(&mut self, (in_flight, mut result): Written) {
        if let (Err(error), Some(inventory)) = (&mut result, &self.inventory)
            && !in_flight.request.policy.inspect
            && self.prune_task.blame(
                &Refusal::of(&in_flight.request.manifest.id, error),
                inventory,
                &self.overrides,
            )
        {
            // It is about to be cured, so it is no reason to call a person.
            error.class = Class::ServerFault;
        }
        self.tracker.finish(&in_flight, &result, Instant::now());
        let is_repair = self.stopgap.is_some() || self.phase() == Some(Phase::Completed);
        self.reporter.applied(&in_flight.request, &result, is_repair);
        if matches!(&result, Ok(Applied::Done(done)) if done.lost_fields.is_some() && !in_flight.request.policy.inspect)
        {
            self.record_waiver(CRD_SCHEMA_CHECK);
        }
    }

    /// For one that was not needed yet when the release was accepted. The next step stores it.
    fn record_waiver(&mut self, check: &str) {
        if let Some(newest) = self.history.first_mut()
            && !newest.waived.iter().any(|waived| waived == check)
        {
            newest.waived.push(check.into());
            self.reporter.announce([report::waiver(&newest.version, check)]);
        }
    }

    fn on_pruned(&mut self, result: (Pruned, Scope)) {
        self.reporter.pruned(&result.0.deleted);
        let Some(inventory) = &self.inventory else { return };
        if let Some(retained) =
            self.prune_task.finish(result, &inventory.progress, &self.context, &self.reporter.name)
        {
            self.tell_rollout(rollout::Event::Pruned(retained));
        }
    }

    fn on_owners(&mut self) {
        self.tell_acceptance(machine::Event::OwnersChanged);
        self.tracker.touch_owner_unknown();
        if self
            .tracker
            .blockers()
            .values()
            .any(|blocked| blocked.blocker.reason == BlockerReason::OwnershipConflict)
        {
            self.settle_owners();
            self.tracker.touch_all();
        }
    }

    /// Brings all that follows from the inventory and the spec up to date.
    fn follow_inventory(&mut self) {
        if self.inventory.as_ref().is_some_and(|inventory| !inventory.lacks_manifests()) {
            (self.stopgap, self.finding_stopgap) = (None, Task::idle());
        }
        self.updater.is_stale = true;
        self.settle_owners();
        if let Some(stopgap) = &self.stopgap {
            self.tracker.follow(stopgap, &self.overrides, &self.object.spec, None);
        }
        self.channel
            .aim(&self.object.spec, self.inventory.as_ref().map(|inventory| &*inventory.progress.version));
        let Some(inventory) = &self.inventory else { return };
        let follow_server = || server_version::Follower::new(self.context.client.clone());
        self.server_version = inventory
            .progress
            .kube_version
            .as_ref()
            .map(|_| self.server_version.take().unwrap_or_else(follow_server));
        history::record(&mut self.history, inventory.history_entry());
        history::explain_interruption(&mut self.history, &inventory.progress);
        self.unmatched_overrides = self.overrides.unmatched(inventory.objects(), &inventory.contents.target);
        let succession = Succession::of(inventory, &self.context.namespace);
        if self.stopgap.is_none() {
            self.tracker.follow(inventory, &self.overrides, &self.object.spec, succession.as_ref());
        }
        let unheld = inventory.unheld(&self.overrides);
        if let Some(last) = LastRollout::of(self.owner().uid, inventory, &self.history, &unheld) {
            self.last_rollout.send_if_modified(|known| {
                let last = last.after(known.as_ref());
                known.replace(last) != *known
            });
        }
        self.context.owners.set_unheld(&self.reporter.name, unheld);
        self.follow_succession(succession);
    }

    /// A release that is being checked or stored has reserved its objects, and settles when that ends.
    fn settle_owners(&self) {
        if self.check.is_idle() && self.storage.saving().is_none() {
            let held = self.stopgap.as_ref().or(self.inventory.as_ref());
            self.context.owners.settle(&self.reporter.name, held, &self.overrides);
        }
    }

    fn phase(&self) -> Option<Phase> {
        self.inventory.as_ref().map(|inventory| inventory.progress.phase)
    }

    fn owner(&self) -> OwnerReference {
        self.object.owner_ref(&()).unwrap_or_default()
    }

    fn generation(&self) -> i64 {
        self.object.metadata.generation.unwrap_or_default()
    }
}
