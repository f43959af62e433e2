//! The time under watch between the last stage and pruning.

use std::time::{Duration, Instant};

use super::{Cause, Effect, FAILURE_GRACE, Rollout, amend, store};
use crate::{
    api::cluster_version::Soak,
    controllers::cluster_version::{
        inventory::{Inventory, Phase, Progress, Soaking},
        soak::{self, Checks},
        sync::blockers::Blocked,
    },
    k8s::events::Event,
};

/// A gate that shuts this often is not bad luck, and the soak would never end.
const INTERRUPTIONS: u8 = 3;

impl Rollout<'_> {
    /// An install has nothing to prune or go back to, and nothing may hold up a rollback.
    pub(super) fn soaks(&self, inventory: &Inventory) -> bool {
        // An inventory that was lost on the way takes the last completed release with it, but not the history.
        let Progress { upgrade, repeat, .. } = inventory.progress;
        let is_upgrade = inventory.last_completed().is_some() || upgrade || repeat;
        !self.terms().length().is_zero() && is_upgrade && !inventory.progress.is_rollback()
    }

    fn terms(&self) -> &Soak {
        static NONE: Soak = Soak { seconds: 0, checks: Vec::new() };
        self.spec.soak.as_ref().filter(|soak| soak.seconds > 0).unwrap_or(&NONE)
    }

    pub(super) fn start_soak(&self, progress: &mut Progress) {
        progress.soak = Soaking { spec: Some(self.terms().clone()), ..Soaking::default() };
        (progress.phase, progress.since) = (Phase::Soaking, self.wall_clock());
    }

    /// Whether the soak that is under way is the one that the spec describes now.
    fn has_same_terms(&self, progress: &Progress) -> bool {
        progress.soak.spec.as_ref() == Some(self.terms())
    }

    /// The checks to evaluate, and since when.
    pub fn soak_to_watch(&self) -> Option<(Soak, jiff::Timestamp)> {
        let progress = &self.inventory?.progress;
        let is_running = progress.phase == Phase::Soaking
            && !self.spec.paused
            && !progress.paused
            && progress.soak.failure.is_none()
            && self.has_same_terms(progress);
        (is_running && !self.terms().checks.is_empty()).then(|| (self.terms().clone(), progress.since))
    }

    pub(super) fn soak(&self, inventory: &Inventory) -> Option<Effect> {
        let progress = &inventory.progress;
        let Soaking { failure, is_interrupted, interruptions, .. } = &progress.soak;
        let is_shut = self.interruption_time().is_some_and(|time| time <= self.now);
        if !self.has_same_terms(progress) {
            Some(amend(inventory, |next| self.start_soak(&mut next.progress)))
        } else if let Some(cause) = failure.clone().or_else(|| self.soak_failure(progress, is_shut)) {
            let reason = format!("{} failed its soak: {cause}", progress.version);
            if self.fallback().is_some() {
                return self.go_back(inventory, reason, cause);
            }
            let mut stopped = inventory.clone();
            stopped.progress.soak.failure = Some(cause);
            failure.is_none().then(|| store(stopped, Cause::Bookkeeping, []))
        } else if is_shut && !is_interrupted {
            let mut next = inventory.clone();
            (next.progress.soak.is_interrupted, next.progress.soak.interruptions) = (true, interruptions + 1);
            let message =
                format!("The soak of {} starts again after {}", progress.version, self.waiting_for()?);
            Some(store(next, Cause::Bookkeeping, [Event::warning("SoakInterrupted", message)]))
        } else if !self.is_gate_open(progress) {
            None
        } else if *is_interrupted {
            Some(amend(inventory, |next| {
                (next.progress.soak.is_interrupted, next.progress.since) = (false, self.wall_clock())
            }))
        } else {
            let has_passed = self.terms().checks.is_empty() || self.checks == Checks::Passed;
            (has_passed && soak::end(self.terms(), progress.since) <= self.clock)
                .then(|| self.end_stage(inventory))
        }
    }

    fn soak_failure(&self, progress: &Progress, is_shut: bool) -> Option<String> {
        if let Checks::Failed(why) = &self.checks {
            Some(why.clone())
        } else if is_shut && !progress.soak.is_interrupted && progress.soak.interruptions + 1 >= INTERRUPTIONS
        {
            Some(format!("a gate shut {INTERRUPTIONS} times, last at {}", self.waiting_for()?))
        } else {
            self.give_up_time().filter(|time| *time <= self.now).and_then(|_| self.waiting_for())
        }
    }

    /// When a shut gate is believed. More pods that are starting beside ready ones only make the soak wait.
    fn interruption_time(&self) -> Option<Instant> {
        let interrupts =
            |Blocked { blocker, .. }: &&Blocked| blocker.reason.is_trouble() && !blocker.is_routine;
        let blockers = self.shutting_the_gate().map(|(_, blocked)| blocked);
        blockers.filter(interrupts).map(|blocked| blocked.alarming_since + FAILURE_GRACE).min()
    }

    pub(super) fn soak_wake_time(&self) -> Option<Instant> {
        let progress =
            &self.inventory.filter(|inventory| inventory.progress.phase == Phase::Soaking)?.progress;
        let left = Duration::try_from(soak::end(self.terms(), progress.since).duration_since(self.clock));
        let times = [left.ok().map(|left| self.now + left), self.interruption_time(), self.give_up_time()];
        times.into_iter().flatten().filter(|time| self.now < *time).min()
    }
}
