//! When a reconciler derives its status, and from what.

use std::time::{Duration, Instant};

use tokio::sync::watch;

use super::{Reconciler, reporter::Reporter};
use crate::{
    api::{
        cluster_version::{ClusterVersionStatus, HistoryEntry},
        condition::wall_clock,
    },
    controllers::cluster_version::{
        inventory::Phase,
        rollout::Cause,
        status::{self, Situation},
        sync::blocker::BlockerReason,
    },
    k8s::server_version,
};

/// Deriving walks the whole release, so it is not done for every event.
const INTERVAL: Duration = Duration::from_millis(100);
/// On a slow or throttled processor, this much more time is left for the writes than a derivation took.
const PAUSE_FACTOR: u32 = 9;
/// A process that was frozen in mid-derivation must not fall silent for nine times as long.
const LONGEST_PAUSE: Duration = Duration::from_secs(5);
/// A completed release reports nothing while it is only writing, for up to this long, so that
/// `Ready` does not flicker with each repair or restart.
const REPAIR_GRACE: Duration = Duration::from_secs(15);

pub struct Summary {
    pub latest: ClusterVersionStatus,
    derived: watch::Sender<Option<ClusterVersionStatus>>,
    not_before: Option<Instant>,
    repairing_since: Option<Instant>,
}

impl Summary {
    pub fn new(stored: ClusterVersionStatus) -> Self {
        Self { latest: stored, derived: watch::Sender::new(None), not_before: None, repairing_since: None }
    }

    pub fn subscribe(&self) -> watch::Receiver<Option<ClusterVersionStatus>> {
        self.derived.subscribe()
    }

    /// Until when the status must not be derived. `completed` is the history, if the release is complete.
    pub fn held_until(
        &mut self,
        completed: Option<&[HistoryEntry]>,
        is_writing: impl FnOnce() -> bool,
        now: Instant,
    ) -> Option<Instant> {
        let just_completed = completed.is_some_and(|history| self.latest.history != history);
        if let Some(next) = self.not_before.filter(|next| now < *next && !just_completed) {
            return Some(next);
        }
        self.repairing_since =
            (completed.is_some() && is_writing()).then(|| self.repairing_since.unwrap_or(now));
        self.repairing_since.map(|time| time + REPAIR_GRACE).filter(|end| now < *end)
    }

    pub fn pause_after(&mut self, started: Instant, ended: Instant) {
        self.not_before = Some(ended + INTERVAL.max((ended - started) * PAUSE_FACTOR).min(LONGEST_PAUSE));
    }

    pub fn derive(&mut self, situation: Situation, reporter: &Reporter) {
        let channel = situation.spec.channel.clone();
        let status = status::derive(situation, &self.latest, wall_clock());
        if self.derived.borrow().as_ref() != Some(&status) {
            reporter.announce(status::transitions(&self.latest, &status));
            reporter.metrics.set_status(&reporter.name, channel, status.clone());
            self.derived.send_replace(Some(status.clone()));
            self.latest = status;
        }
    }
}

impl Reconciler {
    /// Derives the status if it is time to, and returns when to try again.
    pub(super) fn summarize(&mut self, now: Instant) -> Option<Instant> {
        // A rollback is no failure to report on the way.
        if self.storage.saving() == Some(Cause::RolledBack) {
            return None;
        }
        let completed = (self.phase() == Some(Phase::Completed)).then_some(&self.history[..]);
        let is_writing = || {
            self.tracker.blockers().values().any(|blocked| blocked.blocker.reason == BlockerReason::Applying)
        };
        if let Some(time) = self.summary.held_until(completed, is_writing, now) {
            return Some(time);
        }
        let (deadline, started) = (self.rollout(now).deadline(), Instant::now());
        self.derive_status(deadline.is_some_and(|deadline| deadline <= now));
        self.summary.pause_after(started, Instant::now());
        deadline.filter(|deadline| now < *deadline)
    }

    /// Says nothing about a generation until it has a verdict, so that no reader mistakes old news for new.
    pub(super) fn derive_status(&mut self, overdue: bool) {
        let Some(verdict) = self.acceptance.verdict() else { return };
        let of_objects = self.tracker.blockers().iter().map(|(id, blocked)| (id, &blocked.blocker));
        let own =
            self.prune_task.blockers.iter().chain(self.storage.blocker()).map(|(id, blocker)| (id, blocker));
        let situation = Situation {
            generation: self.generation(),
            spec: &self.object.spec,
            requested: &self.request().update,
            outlook: &self.updater.outlook,
            verdict,
            offer: self.channel.follower.offer(),
            not_upgradeable: &self.tracker.not_upgradeable,
            server_version: self.server_version.as_ref().and_then(server_version::Follower::latest),
            left: &self.tracker.left,
            foreign_keys: &self.tracker.foreign_keys,
            unmatched_overrides: &self.unmatched_overrides,
            overrides: &self.overrides,
            lost_nodes: self.tracker.gates.lost_nodes.values().flatten().map(|node| &**node).collect(),
            inventory: self.inventory.as_ref(),
            has_stopgap: self.stopgap.is_some(),
            history: &self.history,
            blockers: of_objects.chain(own).collect(),
            overdue,
        };
        self.summary.derive(situation, &self.reporter);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_slow_derivation_leaves_most_of_the_time_to_the_writes() {
        for (cost, pause) in [(0, 100), (10, 100), (150, 1350), (60_000, 5000)] {
            let (mut summary, started) = (Summary::new(ClusterVersionStatus::default()), Instant::now());
            let ended = started + Duration::from_millis(cost);
            let next = ended + Duration::from_millis(pause);
            summary.pause_after(started, ended);
            assert_eq!(summary.held_until(None, || true, ended), Some(next), "{cost} ms");
            assert_eq!(summary.held_until(None, || true, next), None, "{cost} ms");
        }
    }
}
