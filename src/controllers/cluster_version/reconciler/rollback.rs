//! Going back to the last completed release when a gate misses its deadline.

use std::time::{Duration, Instant};

use super::{Reconciler, wall_clock};
use crate::{
    controllers::cluster_version::{acceptance, inventory::Phase, sync::blocker::BlockerReason},
    k8s::events::Event,
    util::text::{elide, some_of},
};

/// The deadline may have passed while nobody was looking, so this process must see the gate shut too.
const WITNESS: Duration = Duration::from_secs(30);

impl Reconciler {
    /// When the rollout is to be given up, if things stay as they are.
    pub(super) fn rollback_time(&self, now: Instant) -> Option<Instant> {
        let (spec, inventory) = (&self.object.spec, self.inventory.as_ref()?);
        if !spec.auto_rollback
            || spec.paused
            || self.verdict.is_none()
            || inventory.progress.phase >= Phase::Pruning
        {
            return None;
        }
        inventory.fallback().filter(|fallback| acceptance::is_trusted(spec, &fallback.origin))?;
        let shut = self.tracker.blockers().values().filter(|blocked| blocked.blocker.shuts_gate);
        let since = shut
            .filter(|blocked| blocked.blocker.reason != BlockerReason::Applying)
            .map(|blocked| blocked.since)
            .min()?;
        Some(self.deadline(now)?.max(since + WITNESS.min(spec.progress_deadline())))
    }

    /// Returns whether it did.
    pub(super) async fn roll_back(&mut self) -> bool {
        let Some(inventory) = &self.inventory else { return false };
        let shut = self.tracker.blockers().iter().filter(|(_, blocked)| blocked.blocker.shuts_gate);
        let blockers =
            some_of(shut.map(|(id, blocked)| format!("{id}: {}", blocked.blocker.message)), 3, "; ");
        let reason = elide(
            &format!("{} missed its deadline, waiting for {blockers}", inventory.progress.version),
            800,
        );
        let Some(back) = inventory.rolled_back(reason.clone(), &self.history, wall_clock()) else {
            return false;
        };
        let message = format!("Going back to {}: {reason}", back.progress.version);
        if self.commit(back).await.is_err() {
            return false;
        }
        self.announce(Event::warning("RollingBack", message));
        self.context.metrics.rollbacks.with_label_values(&[&*self.release]).inc();
        self.examine_anew();
        self.settle_claims();
        true
    }
}
