//! Runs the pruner: to end a rollout, and afterwards whenever a retained object may have become free.

use std::{collections::BTreeSet, sync::Arc, time::Instant};

use crate::{
    api::object_id::ObjectId,
    controllers::cluster_version::{
        context::Context,
        inventory::{Inventory, Phase, Progress, retained::Retained},
        prune::{
            Pruned, Pruner,
            obstacles::{self, Refusal},
            watch_retained,
        },
        sync::blocker::{Blocker, BlockerReason},
    },
    manifest::overrides::Overrides,
    util::{
        backoff::{Backoff, Retry},
        task::Task,
    },
};

const RETRY: Backoff = Backoff::new(200, 30);
const RELIST: Backoff = Backoff::new(500, 300);
/// A failure to prune needs a person after this many tries.
const TRIES_BEFORE_FAILING: u32 = 4;

pub struct PruneTask {
    pub run: Task<(Pruned, Scope)>,
    /// Ends when it is worth looking at the retained objects again.
    pub watch: Task<()>,
    pub retry: Retry,
    pub blockers: Vec<(ObjectId, Blocker)>,
    /// Dropped objects that a write has just been refused for.
    blocking_objects: BTreeSet<ObjectId>,
    /// Those that a guard has kept, so that they will go on refusing.
    spared: BTreeSet<ObjectId>,
}

#[derive(PartialEq)]
pub enum Scope {
    AllDropped,
    BlockingObjects,
}

impl PruneTask {
    pub fn new() -> Self {
        Self {
            run: Task::idle(),
            watch: Task::idle(),
            retry: Retry::new(RETRY),
            blockers: Vec::new(),
            blocking_objects: BTreeSet::new(),
            spared: BTreeSet::new(),
        }
    }

    /// `is_quiet`: no write is under way, and no other release may be about to ask for an object.
    pub fn start(
        &mut self,
        inventory: &Inventory,
        is_quiet: bool,
        now: Instant,
        pruner: impl FnOnce() -> Pruner,
    ) {
        // A completed release's retained objects are looked at once, and then only when a watch says so.
        let is_watched = inventory.progress.phase == Phase::Completed && !self.watch.is_idle();
        if !self.run.is_idle() || !self.retry.is_due(now) || is_watched {
            return;
        }
        let dropped = inventory.dropped();
        if is_quiet || dropped.is_empty() {
            let pruner = pruner();
            self.run = Task::spawn(async move { (pruner.prune(dropped).await, Scope::AllDropped) });
        }
    }

    pub fn start_early(&mut self, inventory: &Inventory, pruner: Pruner) {
        let blocking = std::mem::take(&mut self.blocking_objects);
        let dropped =
            inventory.dropped().into_iter().filter(|dropped| blocking.contains(&dropped.id)).collect();
        self.run = Task::spawn(async move { (pruner.prune(dropped).await, Scope::BlockingObjects) });
    }

    /// `None` while a run is under way, or must wait after a failure.
    pub fn blocking_objects(&self, now: Instant) -> Option<&BTreeSet<ObjectId>> {
        (self.run.is_idle() && self.retry.is_due(now)).then_some(&self.blocking_objects)
    }

    /// Notes the dropped objects that a refusal comes from, and returns whether there are any.
    pub fn blame(&mut self, refusal: &Refusal, inventory: &Inventory, overrides: &Overrides) -> bool {
        if !refusal.may_have_obstacles() || inventory.progress.phase >= Phase::Pruning {
            return false;
        }
        let mut prunable = obstacles::prunable(inventory, overrides);
        prunable.retain(|manifest| !self.spared.contains(&manifest.id));
        let blamed = refusal.obstacles(&prunable);
        self.blocking_objects.extend(blamed.iter().map(|id| (*id).clone()));
        !blamed.is_empty()
    }

    /// Returns what is retained, if pruning is over for now.
    pub fn finish(
        &mut self,
        (pruned, scope): (Pruned, Scope),
        progress: &Progress,
        context: &Arc<Context>,
        name: &Arc<str>,
    ) -> Option<Retained> {
        let Pruned { retained, uses, has_unread_users, finalizing, failures, .. } = pruned;
        let asked = failures.values().map(|error| error.retry_after).max().unwrap_or_default();
        if scope == Scope::BlockingObjects {
            self.spared.extend(retained.0.into_keys());
            // A workload reports the refusal of its pods only once.
            if !failures.is_empty() {
                self.retry.fail(Instant::now() + asked);
                self.blocking_objects.extend(failures.into_keys());
            }
            return None;
        }
        // Even a run that went well counts, so that a busy namespace cannot make them follow each other at once.
        let tries = self.retry.fail(Instant::now() + asked);
        let reason =
            if tries < TRIES_BEFORE_FAILING { BlockerReason::Retrying } else { BlockerReason::PruneFailed };
        self.blockers = failures
            .into_iter()
            .map(|(id, error)| (id, reason.because(format!("cannot be pruned: {error}"))))
            .collect();
        if !self.blockers.is_empty() {
            return None;
        } else if progress.phase != Phase::Completed {
            self.blockers.extend(
                finalizing.into_iter().map(|(id, why)| (id, BlockerReason::MissingPrerequisite.because(why))),
            );
        } else if retained.0.len() < progress.retained.0.len() {
            self.retry.reset();
        }
        if !retained.0.is_empty() {
            let changed =
                watch_retained::until_changed(context.clone(), name.clone(), retained.clone(), uses);
            self.watch = Task::spawn(async move {
                tokio::select! {
                    () = changed => {}
                    () = tokio::time::sleep(RELIST.after(tries)), if has_unread_users => {}
                }
            });
        }
        self.blockers.is_empty().then_some(retained)
    }
}
