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
    is_saving: bool,
    head: ObjectId,
    save_retry: Retry,
    mend_retry: Retry,
    tidy_retry: Retry,
    /// Why the last step could not be stored.
    pub blocker: Option<(ObjectId, Blocker)>,
}

enum Done {
    Saved(Box<Transition>, Result<(), ApiError>),
    /// With whether there was any damage.
    Mended(Result<bool, ApiError>),
    Tidied(Result<(), ApiError>),
}

pub enum Outcome {
    Stored(Box<Transition>),
    NotStored(Cause, ApiError),
    Housekeeping(Option<Event>),
}

impl Storage {
    pub fn new(store: Store) -> Self {
        let [save_retry, mend_retry, tidy_retry] = [RETRY; 3].map(Retry::new);
        Self {
            head: store.head(),
            store: Some(store),
            job: Task::idle(),
            is_saving: false,
            save_retry,
            mend_retry,
            tidy_retry,
            blocker: None,
        }
    }

    /// For reading, while nothing is held.
    pub fn store(&mut self) -> Option<&mut Store> {
        self.store.as_mut()
    }

    pub fn is_idle(&self) -> bool {
        self.store.is_some()
    }

    pub fn is_saving(&self) -> bool {
        self.is_saving
    }

    pub fn is_ready(&self, now: Instant) -> bool {
        self.is_idle() && self.save_retry.is_due(now)
    }

    pub fn retry_at(&self, now: Instant) -> Option<Instant> {
        [&self.save_retry, &self.mend_retry, &self.tidy_retry]
            .into_iter()
            .filter_map(|retry| retry.pending(now))
            .min()
    }

    /// Callers see to it that storage is idle.
    pub fn save(&mut self, transition: Box<Transition>) {
        let Some(mut store) = self.store.take() else { return };
        self.is_saving = true;
        self.job = Task::spawn(async move {
            let result = store.save(&transition.inventory).await;
            (store, Done::Saved(transition, result))
        });
    }

    /// Puts back a stored inventory that someone changed, and takes over one from a backup.
    pub fn mend(&mut self, inventory: &Inventory, now: Instant) {
        let is_due = self.mend_retry.is_due(now) && !inventory.contents.target.is_empty();
        let Some(mut store) = self.store.take_if(|store| is_due && (store.unowned || store.seems_damaged()))
        else {
            return;
        };
        let inventory = inventory.clone();
        self.job = Task::spawn(async move {
            let mend = async {
                let is_damaged = !store.unowned && !store.verify().await?;
                if is_damaged || store.unowned {
                    store.save(&inventory).await?;
                }
                Ok(is_damaged)
            };
            let result = mend.await;
            (store, Done::Mended(result))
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
        (self.store, self.is_saving) = (Some(store), false);
        match done {
            Done::Saved(transition, Ok(())) => {
                self.blocker = None;
                self.save_retry.reset();
                Outcome::Stored(transition)
            }
            Done::Saved(transition, Err(error)) => {
                self.save_retry.fail(now + error.retry_after);
                self.report(&error);
                // A rejection reports that.
                self.blocker.take_if(|_| transition.cause == Cause::Requested);
                Outcome::NotStored(transition.cause, error.with_advice("the inventory cannot be stored"))
            }
            Done::Mended(Ok(was_damaged)) => {
                // Whatever did that may do it again at once.
                self.blocker = None;
                self.mend_retry.reset();
                self.mend_retry.fail(now);
                let message = "Someone changed or deleted the stored inventory";
                Outcome::Housekeeping(
                    was_damaged.then(|| Event::warning("InventoryRestored", message.into())),
                )
            }
            Done::Mended(Err(error)) => {
                self.mend_retry.fail(now + error.retry_after);
                self.report(&error);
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

    fn report(&mut self, error: &ApiError) {
        tracing::warn!(%error, "cannot store the inventory");
        self.blocker = Some((self.head.clone(), BlockerReason::Retrying.because(error.to_string())));
    }
}
