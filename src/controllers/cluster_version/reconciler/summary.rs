//! When a reconciler derives its status.

use std::time::{Duration, Instant};

use jiff::Timestamp;
use tokio::sync::watch;

use super::{Reconciler, wall_clock};
use crate::{
    api::cluster_version::ClusterVersionStatus,
    controllers::cluster_version::{
        inventory::Phase, status, status::Situation, sync::blocker::BlockerReason,
    },
};

/// Deriving walks the whole release, so it is not done for every event.
const INTERVAL: Duration = Duration::from_millis(100);
/// A completed release reports nothing while it is only writing, for up to this long, so that
/// `Ready` does not flicker with each repair or restart.
const REPAIR_GRACE: Duration = Duration::from_secs(15);

pub struct Summary {
    latest: ClusterVersionStatus,
    derived: watch::Sender<Option<ClusterVersionStatus>>,
    derived_at: Option<Instant>,
    repairing_since: Option<Instant>,
}

impl Summary {
    pub fn new(stored: ClusterVersionStatus) -> Self {
        Self { latest: stored, derived: watch::Sender::new(None), derived_at: None, repairing_since: None }
    }

    pub fn latest(&self) -> &ClusterVersionStatus {
        &self.latest
    }

    pub fn subscribe(&self) -> watch::Receiver<Option<ClusterVersionStatus>> {
        self.derived.subscribe()
    }
}

impl Reconciler {
    /// Derives the status if it is time to, and returns when to try again.
    pub(super) fn summarize(&mut self, now: Instant) -> Option<Instant> {
        let is_complete =
            self.inventory.as_ref().is_some_and(|inventory| inventory.progress.phase == Phase::Completed);
        let just_completed = is_complete && self.summary.latest.history != self.history;
        if let Some(next) =
            self.summary.derived_at.map(|time| time + INTERVAL).filter(|next| now < *next && !just_completed)
        {
            return Some(next);
        }
        if is_complete
            && self
                .tracker
                .blockers()
                .values()
                .any(|blocked| blocked.blocker.reason == BlockerReason::Applying)
        {
            let end = *self.summary.repairing_since.get_or_insert(now) + REPAIR_GRACE;
            if now < end {
                return Some(end);
            }
        } else {
            self.summary.repairing_since = None;
        }
        self.summary.derived_at = Some(now);
        let deadline = self.deadline(now);
        self.derive(deadline.is_some_and(|deadline| deadline <= now));
        deadline.filter(|deadline| now < *deadline)
    }

    /// When waiting becomes failing. A rollout counts from the stored start of its stage, so a restart
    /// does not reset the clock.
    pub(super) fn deadline(&self, now: Instant) -> Option<Instant> {
        let allowed = self.object.spec.progress_deadline();
        let progress = &self.inventory.as_ref().filter(|_| !self.object.spec.paused)?.progress;
        if progress.phase == Phase::Completed {
            let waiting = self
                .tracker
                .blockers()
                .values()
                .filter(|blocked| blocked.blocker.reason != BlockerReason::Drifted);
            return waiting.map(|blocked| blocked.since + allowed).min();
        }
        // The stored time was rounded down to a second.
        let spent = Duration::try_from(Timestamp::now().duration_since(progress.since)).unwrap_or_default();
        Some(now + (allowed + Duration::from_secs(1)).saturating_sub(spent))
    }

    /// Says nothing about a generation until it has a verdict, so that no reader mistakes old news for new.
    pub(super) fn derive(&mut self, overdue: bool) {
        let Some(verdict) = &self.verdict else { return };
        let blockers = self.tracker.blockers().iter().map(|(id, blocked)| (id, &blocked.blocker));
        let situation = Situation {
            generation: self.generation(),
            spec: &self.object.spec,
            verdict,
            offer: self.channel.offer(),
            not_upgradeable: &self.tracker.not_upgradeable,
            left: &self.tracker.left,
            foreign_keys: &self.tracker.foreign_keys,
            unmatched_overrides: &self.unmatched_overrides,
            inventory: self.inventory.as_ref(),
            history: &self.history,
            blockers: blockers.chain(self.own_blockers.iter().map(|(id, blocker)| (id, blocker))).collect(),
            overdue,
        };
        let status = status::derive(situation, &self.summary.latest, wall_clock());
        if self.summary.derived.borrow().as_ref() != Some(&status) {
            status::transitions(&self.summary.latest, &status)
                .into_iter()
                .for_each(|event| self.announce(event));
            self.context.metrics.set_status(&self.release, status.clone());
            self.summary.derived.send_replace(Some(status.clone()));
            self.summary.latest = status;
        }
    }
}
