//! Moves a rollout from phase to phase. Each move is stored before anything is done about it, so a
//! restart at any point resumes where the cluster really is.

use std::{sync::Arc, time::Instant};

use super::{Reconciler, spawn, wall_clock};
use crate::{
    cluster::{error::ApiError, events::Note},
    release::{
        cache::Feed,
        holdings::obstacle::Reason,
        intake,
        intake::request,
        inventory::{Candidate, Inventory, Origin, Phase, Progress, history},
        write::prune::{Pruned, Pruner},
    },
    text::{counted, some_of},
};

impl Reconciler {
    pub(super) async fn accept(
        &mut self,
        candidate: Candidate,
        feeds: Vec<Arc<Feed>>,
        remarks: &str,
    ) -> Result<(), ApiError> {
        self.pruning = None;
        let message = format!(
            "Accepted {}: {}{remarks}",
            candidate.version,
            counted(candidate.manifests.len(), "object")
        );
        let upgrade = history::completed(&self.history).any(|version| *version != candidate.version);
        let mut inventory = Inventory::accept(self.inventory.as_ref(), candidate, upgrade, wall_clock());
        self.use_up_force(&mut inventory.progress);
        let accepted = self.commit(inventory).await;
        // The refusal reports a failure here.
        self.setbacks.clear();
        accepted?;
        self.warm_feeds = feeds;
        self.announce(Note::normal("ReleaseAccepted", message));
        Ok(())
    }

    /// Answers whether that is news.
    fn use_up_force(&self, progress: &mut Progress) -> bool {
        let update = &self.object.spec.desired_update;
        let request = update.force.then(|| request::digest(update));
        let is_news = std::mem::replace(&mut progress.forced_request, request) != request;
        progress.forced_generation = update.force.then(|| self.generation());
        is_news
    }

    /// Stores what is new about a request for the accepted release.
    pub(super) async fn confirm(&mut self, origin: Origin) -> Result<(), ApiError> {
        let Some(mut inventory) = self.inventory.clone() else { return Ok(()) };
        let progress = &mut inventory.progress;
        let is_forced_anew = self.use_up_force(progress);
        let failed = progress.rollback.as_mut().and_then(|rollback| rollback.failed.take());
        if failed.is_none() && !is_forced_anew && progress.origin == origin {
            return Ok(());
        }
        progress.origin = origin;
        self.commit(inventory).await
    }

    pub(super) fn pruner(&self) -> Pruner {
        let (context, release, overrides) =
            (self.context.clone(), self.release.clone(), self.overrides.clone());
        Pruner { context, release, overrides, staying: self.holdings.live_uids(), dry_run: false }
    }

    /// Takes one step if the way is clear, and answers whether the inventory changed.
    pub(super) async fn advance(&mut self) -> bool {
        let now = Instant::now();
        if self.store_retry.is_due(now) && self.store.seems_damaged() {
            self.mend_inventory().await;
        }
        let Some(inventory) = self.inventory.as_ref().filter(|_| self.store_retry.is_due(now)) else {
            return false;
        };
        if inventory.progress.forced_request.is_some() && !self.object.spec.desired_update.force {
            let mut inventory = inventory.clone();
            self.use_up_force(&mut inventory.progress);
            return self.commit(inventory).await.is_ok();
        } else if !self.holdings.ended.is_empty() {
            let mut inventory = inventory.clone();
            inventory.progress.runs.extend(self.holdings.ended.clone());
            return self.commit(inventory).await.is_ok();
        }
        let paused = self.object.spec.paused;
        if inventory.progress.phase == Phase::Completed {
            return false;
        } else if inventory.progress.paused != paused {
            let mut inventory = inventory.clone();
            (inventory.progress.paused, inventory.progress.since) = (paused, wall_clock());
            return self.commit(inventory).await.is_ok();
        }
        // While a new request is examined, the old rollout goes no further.
        if paused || self.verdict.is_none() || inventory.contents.target.is_empty() {
            return false;
        } else if self.rollback_time(now).is_some_and(|time| time <= now) {
            return self.roll_back().await;
        } else if !self.culprits.is_empty() && self.pruning.is_none() {
            return self.withdraw(inventory.clone()).await;
        } else if self.holdings.obstacles().values().any(|standing| standing.obstacle.shuts_gate)
            // Keys that were set halfway apply to the stages that have not started.
            || !intake::is_trusted(&self.object.spec, &inventory.progress.origin)
        {
            return false;
        }
        if inventory.progress.phase == Phase::Pruning {
            let dropped = inventory.dropped();
            let is_safe =
                dropped.is_empty() || (self.holdings.is_idle() && self.context.claims.are_all_examined());
            if is_safe && self.pruning.is_none() && self.prune_retry.is_due(now) {
                let pruner = self.pruner();
                self.pruning = spawn(async move { (pruner.prune(dropped).await, true) });
            }
            return false;
        }
        let next = inventory.advanced(wall_clock());
        let took = next.progress.since.duration_since(inventory.progress.since).as_secs_f64();
        let started = match next.progress.phase {
            Phase::Applying(stage) => Some(format!("Started stage {stage} of {}", next.progress.version)),
            _ => None,
        };
        let advanced = self.commit(next).await.is_ok();
        if advanced {
            self.context.metrics.stage_seconds.with_label_values(&[&*self.release]).observe(took);
        }
        if let Some(message) = started.filter(|_| advanced) {
            self.announce(Note::normal("StageStarted", message));
        }
        advanced
    }

    pub(super) async fn finish_pruning(&mut self, (pruned, is_whole): (Pruned, bool)) {
        self.pruning = None;
        let Pruned { deleted, retained, finalizing, failures } = pruned;
        for object in &deleted {
            tracing::info!(%object, outcome = "pruned", "applied");
            self.context.metrics.applies.with_label_values(&[&*self.release, "pruned"]).inc();
        }
        if !deleted.is_empty() {
            self.announce(Note::normal("Pruned", format!("Pruned {}", some_of(&deleted, 10, ", "))));
        }
        if !is_whole {
            return;
        } else if !failures.is_empty() || !finalizing.is_empty() {
            let asked = failures.values().map(|error| error.retry_after).max().unwrap_or_default();
            let reason = if self.prune_retry.fail(Instant::now() + asked) > 3 {
                Reason::PruneFailed
            } else {
                Reason::Retrying
            };
            self.setbacks = failures
                .into_iter()
                .map(|(id, error)| (id, reason.because(format!("cannot be pruned: {error}"))))
                .collect();
            self.setbacks.extend(finalizing.into_iter().map(|id| {
                (id, Reason::MissingPrerequisite.because("is pruned and waits for its finalizers"))
            }));
            return;
        }
        self.prune_retry.reset();
        let Some(inventory) = &self.inventory else { return };
        let newly_retained = some_of(retained.difference(&inventory.progress.retained), 10, ", ");
        let message = format!("Cluster version is {}", inventory.progress.version);
        if self.commit(inventory.completed(retained, wall_clock())).await.is_ok() {
            self.warm_feeds.clear();
            if !newly_retained.is_empty() {
                self.announce(Note::warning(
                    "Retained",
                    format!("Kept, though no longer in the release: {newly_retained}"),
                ));
            }
            self.announce(Note::normal("Completed", message));
        }
    }
}
