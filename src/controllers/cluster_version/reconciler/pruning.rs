//! Runs the pruner: to end a rollout, and afterwards whenever a retained object may have become free.

use std::time::Instant;

use super::{Reconciler, spawn, wall_clock};
use crate::{
    controllers::cluster_version::{
        inventory::{Inventory, Phase},
        prune::{Pruned, Pruner, changes},
        sync::blocker::BlockerReason,
    },
    k8s::events::Event,
    util::text::some_of,
};

/// A failure to prune needs a person after this many tries.
const TRIES_BEFORE_FAILING: u32 = 4;

impl Reconciler {
    pub(super) fn pruner(&self) -> Pruner {
        let (context, release, overrides) =
            (self.context.clone(), self.release.clone(), self.overrides.clone());
        Pruner { context, release, overrides, staying: self.tracker.live_uids(), forecast: None }
    }

    pub(super) fn start_pruning(&mut self, now: Instant) {
        let Some(inventory) =
            self.inventory.as_ref().filter(|_| self.pruning.is_none() && self.prune_retry.is_due(now))
        else {
            return;
        };
        let is_safe = self.tracker.is_idle() && self.context.owners.are_all_checked();
        if is_safe || inventory.dropped().is_empty() {
            let (pruner, dropped) = (self.pruner(), inventory.dropped());
            self.pruning = spawn(async move { (pruner.prune(dropped).await, true) });
        }
    }

    /// For a completed release. Retained objects are looked at once, and then only when a watch says so.
    pub(super) fn prune_retained(&mut self, now: Instant) {
        let has_retained =
            self.inventory.as_ref().is_some_and(|inventory| !inventory.progress.retained.0.is_empty());
        let may_write = !self.object.spec.paused && self.verdict.is_some();
        if has_retained
            && may_write
            && self.retained_watch.is_none()
            && self.tracker.is_idle()
            && self.context.owners.are_all_checked()
        {
            self.start_pruning(now);
        }
    }

    pub(super) fn review_retained(&mut self) {
        self.retained_watch = None;
        if self.inventory.as_ref().is_some_and(|inventory| inventory.progress.phase == Phase::Pruning) {
            self.prune_retry.reset();
        }
    }

    pub(super) async fn finish_pruning(&mut self, (pruned, is_whole): (Pruned, bool)) {
        self.pruning = None;
        let Pruned { deleted, retained, uses, finalizing, failures } = pruned;
        for object in &deleted {
            tracing::info!(%object, outcome = "pruned", "applied");
            self.context.metrics.applies.with_label_values(&[&*self.release, "pruned"]).inc();
        }
        if !deleted.is_empty() {
            self.announce(Event::normal("Pruned", format!("Pruned {}", some_of(&deleted, 10, ", "))));
        }
        let Some(inventory) = self.inventory.clone() else { return };
        if !is_whole {
            return self.spared.extend(retained.0.into_keys());
        }
        let asked = failures.values().map(|error| error.retry_after).max().unwrap_or_default();
        // Even a run that went well counts, so that a busy namespace cannot make them follow each other at once.
        let tries = self.prune_retry.fail(Instant::now() + asked);
        if !failures.is_empty() {
            let reason = if tries < TRIES_BEFORE_FAILING {
                BlockerReason::Retrying
            } else {
                BlockerReason::PruneFailed
            };
            let retry = |(id, error)| (id, reason.because(format!("cannot be pruned: {error}")));
            self.own_blockers = failures.into_iter().map(retry).collect();
            return;
        }
        let watch = changes::next(self.context.clone(), self.release.clone(), retained.clone(), uses);
        self.own_blockers.clear();
        let is_stored = if inventory.progress.phase == Phase::Completed {
            let is_news = inventory.progress.retained != retained;
            if inventory.progress.retained.0.len() > retained.0.len() {
                self.prune_retry.reset();
            }
            let mut inventory = inventory;
            inventory.progress.retained = retained;
            !is_news || self.commit(inventory).await.is_ok()
        } else if finalizing.is_empty() {
            self.complete(inventory.completed(retained, wall_clock())).await
        } else {
            let retry = |(id, reason): (_, String)| (id, BlockerReason::MissingPrerequisite.because(reason));
            self.own_blockers = finalizing.into_iter().map(retry).collect();
            true
        };
        if is_stored
            && self.inventory.as_ref().is_some_and(|inventory| {
                inventory.progress.phase == Phase::Pruning || !inventory.progress.retained.0.is_empty()
            })
        {
            self.retained_watch = spawn(watch);
        }
    }

    /// Returns whether it is stored.
    async fn complete(&mut self, inventory: Inventory) -> bool {
        let message = format!("Cluster version is {}", inventory.progress.version);
        let is_stored = self.commit(inventory).await.is_ok();
        if is_stored {
            self.prune_retry.reset();
            self.warm_informers.clear();
            self.announce(Event::normal("Completed", message));
        }
        is_stored
    }
}
