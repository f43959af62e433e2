//! Moves a release from stage to stage, to pruning, to completion or back. It does no I/O.
//!
//! Each move is a new inventory, which is stored before anything is done about it. So a restart at any
//! point resumes where the cluster really is.

mod soak;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::{Duration, Instant},
};

use jiff::Timestamp;

use super::{
    acceptance::{is_trusted, request},
    inventory::{Findings, Inventory, Origin, Phase, Progress, Release, Shaping, retained::Retained},
    soak::Checks,
    status::report,
    sync::{Unstored, blocker::BlockerReason, blockers::Blocked},
};
use crate::{
    api::{
        cluster_version::{ClusterVersionSpec, HistoryEntry, Update},
        condition::whole_seconds,
        object_id::ObjectId,
    },
    k8s::events,
    util::text::{counted, elide, some_of},
};

/// The deadline may have passed while nobody was looking, so this process must see the gate shut too.
pub const WITNESS: Duration = Duration::from_secs(30);

/// A controller may take a moment to withdraw a failure that was about the manifest before.
const FAILURE_GRACE: Duration = Duration::from_secs(2);
/// A pod may crash for want of something in its own stage that is still starting. The kubelet's next try
/// comes about 20 s after the third crash.
const CRASH_GRACE: Duration = Duration::from_secs(30);

/// All that a step depends on.
pub struct Rollout<'a> {
    pub inventory: Option<&'a Inventory>,
    pub history: &'a [HistoryEntry],
    pub spec: &'a ClusterVersionSpec,
    pub generation: i64,
    /// This generation has been accepted or rejected.
    pub has_verdict: bool,
    pub blockers: &'a BTreeMap<ObjectId, Blocked>,
    pub last_recovery: Option<Instant>,
    pub unstored: &'a Unstored,
    /// Dropped objects that a write has just been refused for.
    pub blocking_objects: Option<&'a BTreeSet<ObjectId>>,
    /// Of the soak that `soak_to_watch` names.
    pub checks: Checks,
    pub now: Instant,
    pub clock: Timestamp,
}

pub enum Event<'a> {
    /// Anything in `Rollout` may have changed.
    Tick,
    /// A new release has passed its checks.
    Accepted { release: Box<Release>, findings: &'a Findings, remarks: &'a str },
    /// The spec asks for the release that is accepted already.
    Confirmed(Confirmation),
    /// What runs has been found, in place of a lost inventory.
    Recovered(Box<Inventory>),
    /// Pruning has ended, and left these.
    Pruned(Retained),
}

pub struct Confirmation {
    pub origin: Origin,
    pub shaping: Arc<Shaping>,
    pub auto_update_from: Option<Update>,
    pub is_started_by_hand: bool,
}

pub enum Effect {
    Store(Box<Transition>),
    Prune,
    /// Prune the blocking objects alone, since the release cannot become healthy while they stand.
    PruneEarly,
}

pub struct Transition {
    pub inventory: Inventory,
    pub cause: Cause,
    /// To publish once it is stored.
    pub events: Vec<events::Event>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Cause {
    Requested,
    Recovered,
    StageEnded { seconds: f64 },
    Soaked,
    RolledBack,
    Completed,
    Bookkeeping,
}

fn store(inventory: Inventory, cause: Cause, events: impl IntoIterator<Item = events::Event>) -> Effect {
    Effect::Store(Box::new(Transition { inventory, cause, events: events.into_iter().collect() }))
}

fn amend(inventory: &Inventory, change: impl FnOnce(&mut Inventory)) -> Effect {
    let mut inventory = inventory.clone();
    change(&mut inventory);
    store(inventory, Cause::Bookkeeping, [])
}

impl Rollout<'_> {
    pub fn step(&self, event: Event) -> Option<Effect> {
        match event {
            Event::Tick => self.catch_up(self.inventory?).or_else(|| self.advance(self.inventory?)),
            Event::Accepted { release, findings, remarks } => Some(self.accept(*release, findings, remarks)),
            Event::Confirmed(confirmation) => self.confirm(self.inventory?.clone(), confirmation),
            Event::Recovered(inventory) => Some(self.recover(*inventory)),
            Event::Pruned(retained) => self.complete(self.inventory?, retained),
        }
    }

    /// Stores what has happened outside the inventory.
    fn catch_up(&self, inventory: &Inventory) -> Option<Effect> {
        let (progress, paused) = (&inventory.progress, self.spec.paused);
        if progress.forced_request.is_some() && !self.spec.desired_update.force {
            Some(amend(inventory, |next| _ = self.use_up_force(&mut next.progress)))
        } else if !self.unstored.is_empty() {
            Some(amend(inventory, |next| self.unstored.add_to(next)))
        } else if progress.phase != Phase::Completed && progress.paused != paused {
            Some(amend(inventory, |next| {
                (next.progress.paused, next.progress.since) = (paused, self.wall_clock())
            }))
        } else {
            None
        }
    }

    fn advance(&self, inventory: &Inventory) -> Option<Effect> {
        let progress = &inventory.progress;
        let blocking_objects = self.blocking_objects.filter(|objects| !objects.is_empty());
        // While a new request is checked, the old rollout goes no further.
        if self.spec.paused || !self.has_verdict {
            None
        } else if progress.phase == Phase::Completed {
            (!progress.retained.0.is_empty()).then_some(Effect::Prune)
        } else if inventory.lacks_manifests() {
            None
        } else if self.rollback_time().is_some_and(|time| time <= self.now) {
            self.roll_back(inventory)
        } else if self.move_on_time().is_some_and(|time| time <= self.now) {
            Some(self.end_stage(inventory))
        } else if let Some(objects) = blocking_objects {
            // They stop being repaired first.
            Some(if objects.is_subset(&progress.withdrawn) {
                Effect::PruneEarly
            } else {
                amend(inventory, |next| next.progress.withdrawn.extend(objects.iter().cloned()))
            })
        } else if progress.phase == Phase::Soaking {
            self.soak(inventory)
        } else if !self.is_gate_open(progress) {
            None
        } else if progress.phase == Phase::Pruning {
            Some(Effect::Prune)
        } else {
            Some(self.end_stage(inventory))
        }
    }

    /// Keys that were set halfway apply to the stages that have not started.
    fn is_gate_open(&self, progress: &Progress) -> bool {
        self.shutting_the_gate().next().is_none() && is_trusted(self.spec, &progress.origin)
    }

    fn shutting_the_gate(&self) -> impl Iterator<Item = (&ObjectId, &Blocked)> {
        self.blockers.iter().filter(|(_, blocked)| blocked.blocker.shuts_gate)
    }

    fn unwritten(&self) -> impl Iterator<Item = &ObjectId> {
        self.shutting_the_gate()
            .filter(|(_, blocked)| !blocked.blocker.reason.is_about_health())
            .map(|(id, _)| id)
    }

    /// What the present stage has yet to write. A rollout that interrupts it must not make up for that.
    fn abandoned(&self) -> Vec<ObjectId> {
        let desired = self.inventory.map(Inventory::desired).unwrap_or_default();
        self.unwritten().filter(|id| desired.get(id).is_some_and(|held| held.changed)).cloned().collect()
    }

    fn end_stage(&self, inventory: &Inventory) -> Effect {
        let mut next = inventory.advanced(self.wall_clock());
        next.progress.unwritten.extend(self.unwritten().cloned());
        let seconds = next.progress.since.duration_since(inventory.progress.since).as_secs_f64();
        if (inventory.progress.phase < Phase::Soaking && next.progress.phase == Phase::Pruning)
            && self.soaks(inventory)
        {
            self.start_soak(&mut next.progress);
        }
        let version = &next.progress.version;
        let started = match next.progress.phase {
            Phase::Applying(stage) => Some(("StageStarted", format!("Started stage {stage} of {version}"))),
            Phase::Soaking => Some(("SoakStarted", format!("Started the soak of {version}"))),
            _ => None,
        };
        let passed = self.waiting_for().map(|what| format!("The rollback no longer waits for {what}"));
        let events = [
            passed.map(|message| events::Event::warning("GatePassed", message)),
            started.map(|(reason, message)| events::Event::normal(reason, message)),
        ];
        let is_stage = inventory.progress.phase < Phase::Soaking;
        store(
            next,
            if is_stage { Cause::StageEnded { seconds } } else { Cause::Soaked },
            events.into_iter().flatten(),
        )
    }

    fn accept(&self, release: Release, findings: &Findings, remarks: &str) -> Effect {
        // `force` is about the release that the spec names.
        let (version, forced) = (release.version.clone(), self.is_forced() && findings.in_place_of.is_none());
        let message = format!("Accepted {version}: {}{remarks}", counted(release.manifests.len(), "object"));
        // The check saw one moment, and no pods or nodes, so it counts only where the gates have not been judged.
        let (mut findings, desired) =
            (findings.clone(), self.inventory.map(Inventory::desired).unwrap_or_default());
        findings.unhealthy.retain(|id| {
            self.blockers.contains_key(id) || desired.get(id).is_none_or(|held| !held.stage_started)
        });
        let troubled = self.blockers.iter().filter(|(_, Blocked { blocker, .. })| {
            blocker.reason.is_about_health() || blocker.reason == BlockerReason::NotAwaited
        });
        findings.unhealthy.extend(troubled.map(|(id, _)| id.clone()));
        let mut inventory =
            Inventory::accept(self.inventory, release, self.history, &findings, self.wall_clock());
        (inventory.progress.forced, inventory.progress.interrupted) = (forced, self.waiting_for());
        inventory.progress.withdrawn.extend(self.abandoned());
        self.use_up_force(&mut inventory.progress);
        let mut events = vec![events::Event::normal("ReleaseAccepted", message)];
        events.extend(findings.waived.iter().map(|check| report::waiver(&version, check)));
        events.extend(forced.then(|| report::force(&version)));
        store(inventory, Cause::Requested, events)
    }

    fn recover(&self, mut inventory: Inventory) -> Effect {
        let progress = &mut inventory.progress;
        if let Some(Inventory { progress: head, .. }) = self.inventory {
            (progress.forced_generation, progress.forced_request) =
                (head.forced_generation, head.forced_request);
        }
        // An old `force` would look new, and undo a rollback or what `autoUpdate` has reached.
        if progress.given_up().is_some() || progress.auto_update_from.is_some() {
            self.use_up_force(progress);
        }
        let event = report::recovery(progress);
        store(inventory, Cause::Recovered, [event])
    }

    /// Stores what is new about the request, if anything is.
    fn confirm(&self, mut inventory: Inventory, confirmation: Confirmation) -> Option<Effect> {
        let Confirmation { origin, shaping, auto_update_from, is_started_by_hand } = confirmation;
        let (progress, forced) = (&mut inventory.progress, self.is_forced());
        progress.forced |= forced;
        let event = forced.then(|| report::force(&progress.version));
        let is_forced_anew = self.use_up_force(progress);
        let failed = progress.rollback.as_mut().and_then(|rollback| rollback.failed.take());
        let was_in_place = progress.in_place_of.take().is_some();
        let soaks_again =
            is_started_by_hand && progress.phase == Phase::Soaking && progress.soak.failure.is_some();
        if soaks_again {
            self.start_soak(progress);
        }
        let is_news = failed.is_some()
            || soaks_again
            || was_in_place
            || is_forced_anew
            || (&progress.origin, &progress.auto_update_from) != (&origin, &auto_update_from);
        (progress.origin, progress.auto_update_from) = (origin, auto_update_from);
        (inventory.record_shaping(shaping) || is_news).then(|| store(inventory, Cause::Requested, event))
    }

    fn complete(&self, inventory: &Inventory, retained: Retained) -> Option<Effect> {
        match inventory.progress.phase {
            Phase::Applying(_) | Phase::Soaking => None,
            Phase::Pruning => {
                let event = events::Event::normal(
                    "Completed",
                    format!("Cluster version is {}", inventory.progress.version),
                );
                Some(store(inventory.completed(retained, self.wall_clock()), Cause::Completed, [event]))
            }
            Phase::Completed => (inventory.progress.retained != retained)
                .then(|| amend(inventory, |next| next.progress.retained = retained)),
        }
    }

    /// When waiting becomes failing. A rollout counts from the stored start of its stage, so a restart
    /// does not reset the clock.
    pub fn deadline(&self) -> Option<Instant> {
        let allowed = self.spec.progress_deadline();
        let progress = &self.inventory.filter(|_| !self.spec.paused)?.progress;
        // Stored times were rounded down to a second.
        let after = |since: Timestamp| {
            let spent = Duration::try_from(self.clock.duration_since(since)).unwrap_or_default();
            self.now + (allowed + Duration::from_secs(1)).saturating_sub(spent)
        };
        if !matches!(progress.phase, Phase::Soaking | Phase::Completed) {
            return Some(after(progress.since));
        }
        let counts = |Blocked { blocker, .. }: &&Blocked| {
            blocker.reason != BlockerReason::Drifted
                && (blocker.shuts_gate || progress.phase == Phase::Completed)
        };
        let waiting = self.blockers.values().filter(counts);
        waiting.map(|blocked| blocked.blocker.since.map_or(blocked.since + allowed, after)).min()
    }

    /// When the next step comes with no event, if things stay as they are.
    pub fn wake_time(&self) -> Option<Instant> {
        self.rollback_time().or_else(|| self.move_on_time()).or_else(|| self.soak_wake_time())
    }

    fn is_applying(&self) -> bool {
        let is_applying = |inventory: &Inventory| inventory.progress.phase < Phase::Soaking;
        !self.spec.paused && self.has_verdict && self.inventory.is_some_and(is_applying)
    }

    fn fallback(&self) -> Option<&Release> {
        let fallback = self.inventory?.fallback();
        fallback.filter(|fallback| self.spec.auto_rollback && is_trusted(self.spec, &fallback.origin))
    }

    fn rollback_time(&self) -> Option<Instant> {
        self.fallback().filter(|_| self.is_applying())?;
        self.give_up_time()
    }

    /// When the gates show that the rollout has failed.
    fn give_up_time(&self) -> Option<Instant> {
        self.failure_times().flatten().chain(self.overdue_time()).min()
    }

    /// When a rollback stops waiting for its stage. Each of the stage's writes has been tried by then.
    fn move_on_time(&self) -> Option<Instant> {
        let progress = &self.inventory?.progress;
        let is_writing =
            self.shutting_the_gate().any(|(_, blocked)| blocked.blocker.reason == BlockerReason::Applying);
        if !self.is_applying()
            || !progress.is_rollback()
            || !is_trusted(self.spec, &progress.origin)
            || is_writing
        {
            return None;
        }
        let all_failed =
            self.failure_times().collect::<Option<Vec<_>>>().and_then(|times| times.into_iter().max());
        all_failed.into_iter().chain(self.overdue_time()).min()
    }

    fn overdue_time(&self) -> Option<Instant> {
        let stuck =
            self.shutting_the_gate().filter(|(_, blocked)| blocked.blocker.reason != BlockerReason::Applying);
        let since = stuck.map(|(_, blocked)| blocked.since).min()?;
        Some(self.deadline()?.max(since + WITNESS.min(self.spec.progress_deadline())))
    }

    /// For each object that shuts the gate, when its failure is believed. `None` if time may cure it.
    fn failure_times(&self) -> impl Iterator<Item = Option<Instant>> {
        let others_are_starting = self.shutting_the_gate().any(|(_, blocked)| blocked.failed_at.is_none());
        self.shutting_the_gate().map(move |(_, Blocked { blocker, failed_at, .. })| {
            let may_lack_something = blocker.reason == BlockerReason::CrashLooping
                && (others_are_starting || self.last_recovery > *failed_at);
            let grace = if may_lack_something { CRASH_GRACE } else { FAILURE_GRACE };
            failed_at.filter(|_| blocker.is_hopeless).map(|time| time + grace)
        })
    }

    /// What shuts the gate of an unfinished rollout, the most telling first.
    fn waiting_for(&self) -> Option<String> {
        let progress =
            &self.inventory.filter(|inventory| inventory.progress.phase != Phase::Completed)?.progress;
        if let Some(failure) = progress.soak.failure.as_ref().filter(|_| progress.phase == Phase::Soaking) {
            return Some(failure.clone());
        }
        let mut shut: Vec<_> = self.shutting_the_gate().collect();
        shut.sort_by_key(|(_, blocked)| blocked.blocker.reason);
        let said = shut.iter().map(|(id, blocked)| elide(&format!("{id}: {}", blocked.blocker.message), 600));
        (!shut.is_empty()).then(|| some_of(said, 3, "; "))
    }

    fn roll_back(&self, inventory: &Inventory) -> Option<Effect> {
        let (version, cause) = (&inventory.progress.version, self.waiting_for()?);
        let reason = match self.failure_times().flatten().next() {
            Some(_) => format!("{version} failed at {cause}"),
            None => format!("{version} missed its deadline, waiting for {cause}"),
        };
        self.go_back(inventory, reason, cause)
    }

    fn go_back(&self, inventory: &Inventory, reason: String, cause: String) -> Option<Effect> {
        let mut back = inventory.rolled_back(reason.clone(), self.history, self.wall_clock())?;
        back.progress.interrupted = Some(cause);
        back.progress.withdrawn.extend(self.abandoned());
        let event = events::Event::warning(
            "RollingBack",
            format!("Going back to {}: {reason}", back.progress.version),
        );
        Some(store(back, Cause::RolledBack, [event]))
    }

    fn is_forced(&self) -> bool {
        request::is_forced(&self.spec.desired_update, self.generation, self.inventory)
    }

    /// Returns whether that is news.
    fn use_up_force(&self, progress: &mut Progress) -> bool {
        let update = &self.spec.desired_update;
        let request = update.force.then(|| request::digest(update));
        progress.forced_generation = update.force.then_some(self.generation);
        std::mem::replace(&mut progress.forced_request, request) != request
    }

    fn wall_clock(&self) -> Timestamp {
        whole_seconds(self.clock)
    }
}

#[cfg(test)]
mod tests;
