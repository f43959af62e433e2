//! Moves a rollout from phase to phase. Each move is stored before anything is done about it, so a
//! restart at any point resumes where the cluster really is.

use std::{sync::Arc, time::Instant};

use super::{Reconciler, wall_clock};
use crate::{
    controllers::cluster_version::{
        acceptance,
        acceptance::request,
        cache::Informer,
        inventory::{Findings, Inventory, Origin, Phase, Progress, Release},
        status::report,
    },
    k8s::{error::ApiError, events::Event},
    util::text::counted,
};

impl Reconciler {
    pub(super) async fn accept(
        &mut self,
        candidate: Release,
        findings: &Findings,
        informers: Vec<Arc<Informer>>,
        remarks: &str,
    ) -> Result<(), ApiError> {
        (self.pruning, self.retained_watch) = (None, None);
        self.prune_retry.reset();
        let message = format!(
            "Accepted {}: {}{remarks}",
            candidate.version,
            counted(candidate.manifests.len(), "object")
        );
        let mut inventory =
            Inventory::accept(self.inventory.as_ref(), candidate, &self.history, findings, wall_clock());
        let (version, forced) = (inventory.progress.version.clone(), self.is_forced());
        inventory.progress.forced = forced;
        self.use_up_force(&mut inventory.progress);
        let accepted = self.commit(inventory).await;
        // The refusal reports a failure here.
        self.own_blockers.clear();
        accepted?;
        self.warm_informers = informers;
        self.announce(Event::normal("ReleaseAccepted", message));
        let waivers = findings.waived.iter().map(|check| report::waiver(&version, check));
        waivers.chain(forced.then(|| report::force(&version))).for_each(|event| self.announce(event));
        Ok(())
    }

    fn is_forced(&self) -> bool {
        request::is_forced(&self.object.spec.desired_update, self.generation(), self.inventory.as_ref())
    }

    /// Returns whether that is news.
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
        let (progress, forced) = (&mut inventory.progress, self.is_forced());
        progress.forced |= forced;
        let event = forced.then(|| report::force(&progress.version));
        let is_forced_anew = self.use_up_force(progress);
        let failed = progress.rollback.as_mut().and_then(|rollback| rollback.failed.take());
        if failed.is_none() && !is_forced_anew && progress.origin == origin {
            return Ok(());
        }
        progress.origin = origin;
        self.commit(inventory).await?;
        event.into_iter().for_each(|event| self.announce(event));
        Ok(())
    }

    /// Takes one step if the way is clear, and returns whether the inventory changed.
    pub(super) async fn advance(&mut self) -> bool {
        let now = Instant::now();
        if self.store_retry.is_due(now) && self.store.seems_damaged() {
            self.mend_inventory().await;
        }
        let Some(inventory) = self.inventory.as_ref().filter(|_| self.store_retry.is_due(now)) else {
            return false;
        };
        if self.store.unowned {
            return self.commit(inventory.clone()).await.is_ok();
        } else if inventory.progress.forced_request.is_some() && !self.object.spec.desired_update.force {
            let mut inventory = inventory.clone();
            self.use_up_force(&mut inventory.progress);
            return self.commit(inventory).await.is_ok();
        } else if !self.tracker.unstored.is_empty() {
            let mut inventory = inventory.clone();
            inventory.progress.runs.extend(self.tracker.unstored.ended.clone());
            inventory.progress.deleting.extend(self.tracker.unstored.found.clone());
            self.tracker
                .unstored
                .spent
                .clone()
                .into_iter()
                .for_each(|(id, retention)| inventory.spend(id, retention));
            return self.commit(inventory).await.is_ok();
        }
        let paused = self.object.spec.paused;
        if inventory.progress.phase == Phase::Completed {
            self.prune_retained(now);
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
        } else if !self.blocking_objects.is_empty() && self.pruning.is_none() {
            return self.withdraw(inventory.clone()).await;
        } else if self.tracker.blockers().values().any(|blocked| blocked.blocker.shuts_gate)
            // Keys that were set halfway apply to the stages that have not started.
            || !acceptance::is_trusted(&self.object.spec, &inventory.progress.origin)
        {
            return false;
        }
        if inventory.progress.phase == Phase::Pruning {
            self.start_pruning(now);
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
            self.announce(Event::normal("StageStarted", message));
        }
        advanced
    }
}
