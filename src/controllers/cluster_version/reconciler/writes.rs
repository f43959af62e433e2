//! The writes under way, and the discovery that objects of unserved kinds wait for.

use std::{sync::Arc, time::Instant};

use tokio::task::JoinSet;
use tracing::Instrument;

use crate::{
    apply::{
        request::{Applied, Mode},
        server_side::apply,
    },
    controllers::cluster_version::{
        context::Context,
        inventory::Progress,
        sync::{InFlight, Tracker},
    },
    k8s::error::ApiError,
    util::{
        backoff::{Backoff, Retry},
        task::{Task, joined},
    },
};

const DISCOVERY_RETRY: Backoff = Backoff::new(20, 15);

pub struct Writes {
    context: Arc<Context>,
    seconds: prometheus::Histogram,
    running: JoinSet<Box<Finished>>,
    discovery: Task<()>,
    pub discovery_retry: Retry,
}

pub type Finished = (InFlight, Result<Applied, ApiError>);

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

    pub fn start_due(
        &mut self,
        tracker: &mut Tracker,
        progress: &Progress,
        repairs_only: bool,
        now: Instant,
    ) {
        let unserved = tracker.unserved();
        for in_flight in tracker.due(progress, repairs_only, now) {
            let (applier, timer) = (self.context.applier.clone(), self.seconds.start_timer());
            let work = async move {
                let mode = if in_flight.request.policy.inspect { Mode::Diff } else { Mode::Apply };
                let result = apply(&applier, &in_flight.request, mode).await;
                timer.observe_duration();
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

    /// `None` says that discovery was refreshed.
    pub async fn finished(&mut self) -> Option<Box<Finished>> {
        tokio::select! {
            Some(result) = self.running.join_next() => Some(joined(result)),
            () = self.discovery.finished() => {
                self.discovery_retry.fail(Instant::now());
                None
            }
        }
    }
}
