//! Two ways out of a rollout that cannot go on: back to the last completed release, and past a
//! webhook or policy that the new release no longer has.

use std::time::{Duration, Instant};

use super::{Reconciler, spawn, wall_clock};
use crate::{
    cluster::{error::ApiError, events::Note},
    release::{
        holdings::obstacle::Reason,
        intake,
        inventory::{Inventory, Phase},
        kinds::is_interceptor_named,
    },
    text::{elide, some_of},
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
        inventory.fallback().filter(|fallback| intake::is_trusted(spec, &fallback.origin))?;
        let shut = self.holdings.obstacles().values().filter(|standing| standing.obstacle.shuts_gate);
        let since = shut
            .filter(|standing| standing.obstacle.reason != Reason::Applying)
            .map(|standing| standing.since)
            .min()?;
        Some(self.deadline(now)?.max(since + WITNESS.min(spec.progress_deadline())))
    }

    /// Answers whether it did.
    pub(super) async fn roll_back(&mut self) -> bool {
        let Some(inventory) = &self.inventory else { return false };
        let shut = self.holdings.obstacles().iter().filter(|(_, standing)| standing.obstacle.shuts_gate);
        let blockers =
            some_of(shut.map(|(id, standing)| format!("{id}: {}", standing.obstacle.message)), 3, "; ");
        let reason = elide(
            &format!("{} missed its deadline, waiting for {blockers}", inventory.progress.version),
            800,
        );
        let Some(back) = inventory.rolled_back(reason.clone(), wall_clock()) else { return false };
        let message = format!("Going back to {}: {reason}", back.progress.version);
        if self.commit(back).await.is_err() {
            return false;
        }
        self.announce(Note::warning("RollingBack", message));
        self.context.metrics.rollbacks.with_label_values(&[&*self.release]).inc();
        self.examine_anew();
        self.settle_claims();
        true
    }

    /// Notes the dropped webhooks and policies that refused a write, and answers whether there are any.
    pub(super) fn blame(&mut self, error: &ApiError) -> bool {
        let Some(inventory) = self.inventory.as_ref().filter(|_| !error.interceptors.is_empty()) else {
            return false;
        };
        let dropped = inventory
            .dropped()
            .into_iter()
            .filter(|dropped| !dropped.keep && !self.overrides.is_unmanaged(&dropped.id));
        let is_culprit = |id: &_| {
            inventory.earlier(id).is_some_and(|manifest| is_interceptor_named(manifest, &error.interceptors))
        };
        let culprits: Vec<_> = dropped.map(|dropped| dropped.id).filter(is_culprit).collect();
        self.culprits.extend(culprits.iter().cloned());
        !culprits.is_empty()
    }

    /// Prunes them ahead of their time, since the release cannot become healthy while they stand.
    pub(super) async fn withdraw(&mut self, mut inventory: Inventory) -> bool {
        let culprits = std::mem::take(&mut self.culprits);
        let dropped =
            inventory.dropped().into_iter().filter(|dropped| culprits.contains(&dropped.id)).collect();
        let is_news = !culprits.is_subset(&inventory.progress.withdrawn);
        inventory.progress.withdrawn.extend(culprits);
        if is_news && self.commit(inventory).await.is_err() {
            return false;
        }
        let pruner = self.pruner();
        self.pruning = spawn(async move { (pruner.prune(dropped).await, false) });
        is_news
    }
}
