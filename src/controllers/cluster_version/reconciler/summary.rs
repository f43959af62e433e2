//! When a reconciler derives its status.

use std::time::{Duration, Instant};

use tokio::sync::watch;

use super::reporter::Reporter;
use crate::{
    api::{
        cluster_version::{ClusterVersionStatus, HistoryEntry},
        condition::wall_clock,
    },
    controllers::cluster_version::status::{self, Situation},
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
