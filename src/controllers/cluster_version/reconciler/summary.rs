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
/// A completed release reports nothing while it is only writing, for up to this long, so that
/// `Ready` does not flicker with each repair or restart.
const REPAIR_GRACE: Duration = Duration::from_secs(15);

pub struct Summary {
    pub latest: ClusterVersionStatus,
    derived: watch::Sender<Option<ClusterVersionStatus>>,
    derived_at: Option<Instant>,
    repairing_since: Option<Instant>,
}

impl Summary {
    pub fn new(stored: ClusterVersionStatus) -> Self {
        Self { latest: stored, derived: watch::Sender::new(None), derived_at: None, repairing_since: None }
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
        if let Some(next) =
            self.derived_at.map(|time| time + INTERVAL).filter(|next| now < *next && !just_completed)
        {
            return Some(next);
        }
        self.repairing_since =
            (completed.is_some() && is_writing()).then(|| self.repairing_since.unwrap_or(now));
        let grace_ends = self.repairing_since.map(|time| time + REPAIR_GRACE).filter(|end| now < *end);
        if grace_ends.is_none() {
            self.derived_at = Some(now);
        }
        grace_ends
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
