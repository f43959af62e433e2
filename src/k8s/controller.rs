//! Runs a `reconcile` function on kube-runtime's `applier`, on the leader only and with one error policy.
//!
//! As in controller-runtime, a reconciler is given a key and reads the object from a cache, so it also
//! runs for an object that is gone. Whoever fills that cache adds keys to the controller's [`Queue`].

mod queue;

use std::{sync::Arc, time::Duration};

use futures::{FutureExt, StreamExt, future::BoxFuture};
pub use kube::runtime::controller::Action;
use kube::runtime::{Config, applier};
use prometheus::IntCounterVec;
pub use queue::Queue;
use queue::Request;
use tracing::Instrument;

use super::{
    error::ApiError,
    leadership::{Leadership, Role},
};
use crate::{api::object_id::ObjectId, util::backoff::Backoff};

const RETRY: Backoff = Backoff::new(200, 30);

/// Boxed, so that the program holds one copy of the applier and not one for each controller.
type Reconcile = Box<dyn Fn(ObjectId) -> BoxFuture<'static, Result<Action, ApiError>> + Send + Sync>;
type AllKeys = Box<dyn Fn() -> Vec<ObjectId> + Send + Sync>;

pub struct Controller {
    leadership: Arc<Leadership>,
    reconciles: IntCounterVec,
    config: Config,
    queue: Queue,
}

impl Controller {
    /// `reconciles` has the labels `kind` and `result`.
    pub fn new(leadership: &Arc<Leadership>, reconciles: &IntCounterVec) -> Self {
        Self {
            leadership: leadership.clone(),
            reconciles: reconciles.clone(),
            config: Config::default().concurrency(1),
            queue: Queue::default(),
        }
    }

    /// How many keys are reconciled at once; one unless set. No key is ever reconciled twice at once.
    pub fn concurrency(self, concurrency: u16) -> Self {
        Self { config: self.config.concurrency(concurrency), ..self }
    }

    /// Makes a key wait this long from when it is first added, so that a burst costs one reconcile.
    pub fn debounce(self, delay: Duration) -> Self {
        Self { config: self.config.debounce(delay), ..self }
    }

    pub fn queue(&self) -> Queue {
        self.queue.clone()
    }

    /// Never ends. A standby queues nothing, so each term as the leader starts from `all_keys`.
    pub fn run<C, F>(
        self,
        reconcile: impl Fn(ObjectId, Arc<C>) -> F + Send + Sync + 'static,
        all_keys: impl Fn(&C) -> Vec<ObjectId> + Send + Sync + 'static,
        context: Arc<C>,
    ) -> BoxFuture<'static, ()>
    where
        C: Send + Sync + 'static,
        F: Future<Output = Result<Action, ApiError>> + Send + 'static,
    {
        let for_keys = context.clone();
        let all_keys = Box::new(move || all_keys(&for_keys));
        let reconcile = Box::new(move |id| reconcile(id, context.clone()).boxed());
        Arc::new(Runner { controller: self, reconcile, all_keys }).run().boxed()
    }
}

struct Runner {
    controller: Controller,
    reconcile: Reconcile,
    all_keys: AllKeys,
}

impl Runner {
    async fn run(self: Arc<Self>) {
        loop {
            let (_term, role, mut role_changes) = self.controller.leadership.term().await;
            let work =
                if role == Role::Leader { self.clone().lead() } else { std::future::pending().boxed() };
            tokio::select! {
                biased;
                _ = role_changes.changed() => {}
                () = work => {}
            }
            self.controller.queue.close();
        }
    }

    /// Dropping the future cancels the reconciles under way.
    fn lead(self: Arc<Self>) -> BoxFuture<'static, ()> {
        let Controller { queue, config, .. } = &self.controller;
        let (store, requests) = queue.open();
        queue.extend((self.all_keys)());
        let reconcile = |request: Arc<Request>, runner: Arc<Self>| {
            let span = tracing::info_span!("reconcile", object = %request.id);
            runner.reconcile(request.id.clone()).instrument(span).boxed()
        };
        let on_error = |request: Arc<Request>, error: &ApiError, runner: Arc<Self>| {
            error_policy(&request.id, error, runner.controller.queue.count_failure(&request.id))
        };
        applier(reconcile, on_error, self.clone(), store, requests, config.clone())
            .for_each(|_| std::future::ready(()))
            .boxed()
    }

    async fn reconcile(self: Arc<Self>, id: ObjectId) -> Result<Action, ApiError> {
        let Controller { queue, reconciles, .. } = &self.controller;
        queue.start(&id);
        let result = (self.reconcile)(id.clone()).await;
        let outcome = if result.is_ok() { "success" } else { "error" };
        reconciles.with_label_values(&[id.group_kind().1, outcome]).inc();
        if let Ok(action) = &result {
            queue.succeed(&id, action);
        }
        result
    }
}

/// `failures` counts those in a row, this one included.
fn error_policy(id: &ObjectId, error: &ApiError, failures: u32) -> Action {
    if !error.is_stale_write() {
        tracing::warn!(object = %id, %error, "cannot reconcile; will try again");
    }
    Action::requeue(RETRY.wait(failures, error.retry_after))
}

#[cfg(test)]
mod tests;
