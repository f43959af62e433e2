//! The writes under way, and the discovery that objects of unserved kinds wait for.

use std::{sync::Arc, time::Instant};

use tokio::task::JoinSet;
use tracing::Instrument;

use crate::{
    apply::{delete::stuck_pod, diff::diff, request::Applied, server_side::apply},
    controllers::cluster_version::{
        context::Context,
        inventory::Progress,
        sync::{Allowed, InFlight, Tracker},
    },
    k8s::error::ApiError,
    util::{
        backoff::{Backoff, Retry},
        task::{Task, joined},
    },
};

const DISCOVERY_RETRY: Backoff = Backoff::new(20, 15);
/// Keeps writes that failed together from coming back together.
const RETRY_JITTER: Backoff = Backoff::new(200, 1);

pub struct Writes {
    context: Arc<Context>,
    seconds: prometheus::Histogram,
    running: JoinSet<Box<Written>>,
    discovery: Task<()>,
    pub discovery_retry: Retry,
}

pub type Written = (InFlight, Result<Applied, ApiError>);

pub enum Finished {
    /// All that have ended, so that a busy reconciler takes one step for many.
    Writes(Vec<Written>),
    Discovery,
}

impl Writes {
    pub fn new(context: Arc<Context>, seconds: prometheus::Histogram) -> Self {
        Self {
            context,
            seconds,
            running: JoinSet::new(),
            discovery: Task::idle(),
            discovery_retry: Retry::new(DISCOVERY_RETRY),
        }
    }

    pub fn start_due(&mut self, tracker: &mut Tracker, progress: &Progress, allowed: Allowed, now: Instant) {
        let unserved = tracker.unserved();
        for in_flight in tracker.due(progress, allowed, now) {
            let (context, timer) = (self.context.clone(), self.seconds.start_timer());
            let work = async move {
                let (applier, request) = (&context.applier, &in_flight.request);
                let _share = context.budgets.for_object(request).await;
                let mut result = match &request.policy.stuck_pod {
                    Some(pod) => stuck_pod::delete(&applier.client, pod).await,
                    None if request.policy.inspect => diff(applier, request).await,
                    None => apply(applier, request).await,
                };
                timer.observe_duration();
                // Here, so that the decision of when to retry stays pure.
                if let Err(error) = &mut result {
                    error.retry_after = RETRY_JITTER.wait(1, error.retry_after);
                }
                Box::new((in_flight, result))
            };
            self.running.spawn(work.in_current_span());
        }
        if tracker.unserved() > unserved {
            self.discovery_retry.reset();
        }
        if tracker.unserved() > 0 && self.discovery.is_idle() && self.discovery_retry.is_due(now) {
            let discovery = self.context.discovery.clone();
            self.discovery = Task::spawn(async move { drop(discovery.refresh().await) });
        }
    }

    pub async fn finished(&mut self) -> Finished {
        tokio::select! {
            Some(first) = self.running.join_next() => {
                let others = std::iter::from_fn(|| self.running.try_join_next());
                Finished::Writes([first].into_iter().chain(others).map(|result| *joined(result)).collect())
            }
            () = self.discovery.finished() => {
                self.discovery_retry.fail(Instant::now());
                Finished::Discovery
            }
        }
    }
}
