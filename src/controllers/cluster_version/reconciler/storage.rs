//! Writes the inventory in a task of its own, so that a slow write holds up no repair.

use std::time::Instant;

use crate::{
    api::object_id::ObjectId,
    controllers::cluster_version::{
        inventory::{Inventory, store::Store},
        rollout::{Cause, Transition},
        sync::blocker::{Blocker, BlockerReason},
    },
    k8s::{error::ApiError, events::Event},
    util::{
        backoff::{Backoff, Retry},
        task::Task,
    },
};

const RETRY: Backoff = Backoff::new(200, 30);

pub struct Storage {
    /// `None` while a job has it.
    store: Option<Store>,
    job: Task<(Store, Done)>,
    saving: Option<Cause>,
    head: ObjectId,
    save_retry: Retry,
    repair_retry: Retry,
    tidy_retry: Retry,
    save_failure: Option<(ObjectId, Blocker)>,
    /// While this stands, the inventory in force may not be the stored one, so no step is taken.
    repair_failure: Option<(ObjectId, Blocker)>,
}

enum Done {
    Saved(Box<Transition>, Result<(), ApiError>),
    /// With whether there was any damage.
    Repaired(Result<bool, ApiError>),
    Tidied(Result<(), ApiError>),
}

pub enum Outcome {
    Stored(Box<Transition>),
    NotStored(Cause, ApiError),
    Housekeeping(Option<Event>),
}

impl Storage {
    pub fn new(store: Store) -> Self {
        let [save_retry, repair_retry, tidy_retry] = [RETRY; 3].map(Retry::new);
        Self {
            head: store.head(),
            store: Some(store),
            job: Task::idle(),
            saving: None,
            save_retry,
            repair_retry,
            tidy_retry,
            save_failure: None,
            repair_failure: None,
        }
    }

    /// For reading, while nothing is held.
    pub fn store(&mut self) -> Option<&mut Store> {
        self.store.as_mut()
    }

    pub fn is_idle(&self) -> bool {
        self.store.is_some()
    }

    pub fn saving(&self) -> Option<Cause> {
        self.saving
    }

    pub fn blocker(&self) -> Option<&(ObjectId, Blocker)> {
        self.save_failure.as_ref().or(self.repair_failure.as_ref())
    }

    pub fn is_ready(&self, now: Instant) -> bool {
        self.is_idle() && self.save_retry.is_due(now) && self.repair_failure.is_none()
    }

    pub fn retry_at(&self, now: Instant) -> Option<Instant> {
        [&self.save_retry, &self.repair_retry, &self.tidy_retry]
            .into_iter()
            .filter_map(|retry| retry.pending(now))
            .min()
    }

    /// Callers see to it that storage is idle.
    pub fn save(&mut self, transition: Box<Transition>) {
        let Some(mut store) = self.store.take() else { return };
        self.saving = Some(transition.cause);
        self.job = Task::spawn(async move {
            let result = store.save(&transition.inventory).await;
            (store, Done::Saved(transition, result))
        });
    }

    /// Puts back a stored inventory that someone changed, and takes over one from a backup.
    pub fn repair_or_take_over(&mut self, inventory: &Inventory, now: Instant) {
        if self.store.as_ref().is_some_and(|store| !store.needs_takeover && !store.seems_damaged()) {
            self.repair_failure = None;
            return;
        }
        let is_due =
            self.repair_retry.is_due(now) && self.save_retry.is_due(now) && !inventory.lacks_manifests();
        let Some(mut store) = self.store.take_if(|_| is_due) else { return };
        let inventory = inventory.clone();
        self.job = Task::spawn(async move {
            let repair = async {
                let is_damaged = !store.needs_takeover && !store.verify().await?;
                if is_damaged || store.needs_takeover {
                    store.save(&inventory).await?;
                }
                Ok(is_damaged)
            };
            let result = repair.await;
            (store, Done::Repaired(result))
        });
    }

    /// Deletes the parts of earlier releases.
    pub fn tidy(&mut self, now: Instant) {
        let Some(mut store) = self.store.take_if(|store| store.untidy && self.tidy_retry.is_due(now)) else {
            return;
        };
        self.job = Task::spawn(async move {
            let result = store.tidy().await;
            (store, Done::Tidied(result))
        });
    }

    pub async fn finished(&mut self) -> Outcome {
        let (store, done) = self.job.finished().await;
        let now = Instant::now();
        (self.store, self.saving) = (Some(store), None);
        match done {
            Done::Saved(transition, Ok(())) => {
                self.save_failure = None;
                self.save_retry.reset();
                Outcome::Stored(transition)
            }
            Done::Saved(transition, Err(error)) => {
                self.save_retry.fail(now + error.retry_after);
                // A rejection reports the failure to store a request.
                self.save_failure =
                    Some(self.report(&error)).filter(|_| transition.cause != Cause::Requested);
                Outcome::NotStored(transition.cause, error.with_advice("the inventory cannot be stored"))
            }
            Done::Repaired(Ok(was_damaged)) => {
                self.repair_failure = None;
                // Whatever did that may do it again at once.
                self.repair_retry.reset();
                self.repair_retry.fail(now);
                let message = "Someone changed or deleted the stored inventory";
                Outcome::Housekeeping(
                    was_damaged.then(|| Event::warning("InventoryRestored", message.into())),
                )
            }
            Done::Repaired(Err(error)) => {
                self.repair_retry.fail(now + error.retry_after);
                self.repair_failure = Some(self.report(&error));
                Outcome::Housekeeping(None)
            }
            Done::Tidied(Ok(())) => {
                self.tidy_retry.reset();
                Outcome::Housekeeping(None)
            }
            Done::Tidied(Err(error)) => {
                tracing::warn!(%error, "cannot delete outdated parts of the inventory; will try again");
                self.tidy_retry.fail(now + error.retry_after);
                Outcome::Housekeeping(None)
            }
        }
    }

    fn report(&self, error: &ApiError) -> (ObjectId, Blocker) {
        tracing::warn!(%error, "cannot store the inventory");
        (self.head.clone(), BlockerReason::Retrying.because(error.to_string()))
    }
}
