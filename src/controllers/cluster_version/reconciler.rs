//! The task that drives one ClusterVersion: it waits for something to happen, then takes every step
//! that has become possible.

mod early_prune;
mod pruning;
mod rollback;
mod rollout;
mod storage;
mod summary;
mod writes;

use std::{collections::BTreeSet, sync::Arc, time::Instant};

use futures::future::OptionFuture;
use k8s_openapi::api::core::v1::ObjectReference;
use kube::Resource;
use tokio::{sync::watch, task::JoinSet};
use tokio_util::task::AbortOnDropHandle;
use tracing::Instrument;

use super::{
    acceptance,
    acceptance::{
        Checked,
        rejection::{Rejection, RejectionReason},
        request::UpdateRequest,
    },
    cache::Informer,
    context::Context,
    inventory::{Inventory, store::Store},
    prune::Pruned,
    status::publish::publish,
    sync::{
        InFlight, Tracker,
        blocker::{Blocker, BlockerReason},
    },
};
use crate::{
    api::{
        cluster_version::{ClusterVersion, ClusterVersionStatus, HistoryEntry},
        condition::{finding, wall_clock},
        object_id::ObjectId,
    },
    apply::request::Applied,
    k8s::{error::ApiError, events::Event},
    manifest::overrides::Overrides,
    source::{
        channel,
        channel::{Follower, Offer, Query},
    },
    util::backoff::{Backoff, Retry},
};

const ACCEPTANCE_RETRY: Backoff = Backoff::new(1000, 30);
/// Registries count pulls.
const IMAGE_RETRY: Backoff = Backoff::new(1000, 300);
const DISCOVERY_RETRY: Backoff = Backoff::new(20, 15);
const STEP_RETRY: Backoff = Backoff::new(200, 30);
/// The API server may blink without that being news.
const UNAVAILABLE_TRIES: u32 = 3;

type Task<T> = Option<AbortOnDropHandle<T>>;

pub struct Reconciler {
    context: Arc<Context>,
    release: Arc<str>,
    reference: ObjectReference,
    updates: watch::Receiver<Arc<ClusterVersion>>,
    /// The generation being acted on.
    object: Arc<ClusterVersion>,
    overrides: Overrides,
    unmatched_overrides: Vec<String>,
    channels: channel::Settings,
    channel: Follower,

    store: Store,
    store_retry: Retry,
    tidy_retry: Retry,
    inventory: Option<Inventory>,
    history: Vec<HistoryEntry>,
    tracker: Tracker,
    warm_informers: Vec<Arc<Informer>>,

    /// `None` until this generation has been examined.
    verdict: Option<Result<String, Rejection>>,
    acceptance: Task<Result<Checked, Rejection>>,
    acceptance_retry: Retry,
    discovery: Task<()>,
    discovery_retry: Retry,
    /// With whether it covers all that the release dropped.
    pruning: Task<(Pruned, bool)>,
    /// Dropped webhooks and policies that have just refused a write.
    blocking_objects: BTreeSet<ObjectId>,
    /// Those that a guard has kept, so that they will go on refusing.
    spared: BTreeSet<ObjectId>,
    prune_retry: Retry,
    /// Ends when it is worth looking at the retained objects again.
    retained_watch: Task<()>,
    /// What stands in the way of pruning or of storing progress.
    own_blockers: Vec<(ObjectId, Blocker)>,
    writes: JoinSet<(InFlight, Result<Applied, ApiError>)>,

    summary: summary::Summary,
}

fn spawn<T: Send + 'static>(work: impl Future<Output = T> + Send + 'static) -> Task<T> {
    Some(AbortOnDropHandle::new(tokio::spawn(work.in_current_span())))
}

fn acceptance_retry(object: &ClusterVersion) -> Retry {
    let pulls = object.spec.desired_update.image.is_some() || object.spec.upstream.is_some();
    Retry::new(if pulls { IMAGE_RETRY } else { ACCEPTANCE_RETRY })
}

/// A crash in a subtask is a crash of the reconciler, which ends the process.
fn joined<T>(result: Result<T, tokio::task::JoinError>) -> T {
    result.unwrap_or_else(|error| std::panic::resume_unwind(Box::new(error)))
}

impl Reconciler {
    pub fn new(
        context: Arc<Context>,
        channels: channel::Settings,
        release: Arc<str>,
        updates: watch::Receiver<Arc<ClusterVersion>>,
    ) -> Self {
        let object = updates.borrow().clone();
        let status: ClusterVersionStatus = object.status.clone().unwrap_or_default();
        let query = Query::new(&object.spec, status.desired.as_ref().map(|release| &*release.version));
        let known = status
            .condition("RetrievedUpdates")
            .filter(|known| known.observed_generation == object.metadata.generation);
        let known = known.map(|known| Offer {
            retrieved: finding(known.status == "True", &known.reason, &known.message),
            updates: status.updates.clone(),
        });
        Self {
            channel: Follower::new(query, known, &channels, &context.settings.registry.ca_file),
            channels,
            unmatched_overrides: Vec::new(),
            blocking_objects: BTreeSet::new(),
            reference: object.object_ref(&()),
            overrides: Overrides::new(&object.spec.overrides),
            store: Store::new(context.clone(), object.owner_ref(&()).unwrap_or_default()),
            store_retry: Retry::new(STEP_RETRY),
            tidy_retry: Retry::new(STEP_RETRY),
            inventory: None,
            history: status.history.clone(),
            tracker: Tracker::new(context.clone(), release.clone()),
            warm_informers: Vec::new(),
            verdict: None,
            acceptance: None,
            acceptance_retry: acceptance_retry(&object),
            discovery: None,
            discovery_retry: Retry::new(DISCOVERY_RETRY),
            pruning: None,
            spared: BTreeSet::new(),
            prune_retry: Retry::new(STEP_RETRY),
            retained_watch: None,
            own_blockers: Vec::new(),
            writes: JoinSet::new(),
            summary: summary::Summary::new(status),
            context,
            release,
            updates,
            object,
        }
    }

    pub async fn run(mut self) {
        let _publisher = spawn(publish(self.context.clone(), self.updates.clone(), self.summary.subscribe()));
        let subscription = self.context.cache.subscribe();
        let mut owners = self.context.owners.subscribe();
        self.restore().await;
        loop {
            let wake_at = self.step().await;
            let timer = OptionFuture::from(wake_at.map(|time| tokio::time::sleep_until(time.into())));
            tokio::select! {
                Ok(()) = self.updates.changed() => self.take_spec(),
                changes = subscription.next() => self.tracker.touch(changes),
                Some(result) = self.writes.join_next() => self.finish_write(joined(result)),
                Some(result) = OptionFuture::from(self.acceptance.as_mut()) => self.finish_intake(joined(result)).await,
                Some(result) = OptionFuture::from(self.pruning.as_mut()) => self.finish_pruning(joined(result)).await,
                Some(result) = OptionFuture::from(self.discovery.as_mut()) => {
                    joined(result);
                    self.discovery = None;
                    self.discovery_retry.fail(Instant::now());
                    self.tracker.touch_unserved();
                }
                Some(result) = OptionFuture::from(self.retained_watch.as_mut()) => {
                    joined(result);
                    self.review_retained();
                }
                () = self.channel.changed() => self.review_offer(),
                Ok(()) = owners.changed() => self.review_claims(),
                Some(()) = timer => {}
            }
        }
    }

    /// Starts whatever is due, and returns when something next will be.
    async fn step(&mut self) -> Option<Instant> {
        let (began, unserved) = (Instant::now(), self.tracker.unserved());
        self.start_writes();
        while self.advance().await {
            self.start_writes();
        }
        self.tidy_inventory().await;
        let now = Instant::now();
        let is_settled = self.verdict.as_ref().is_some_and(|verdict| {
            verdict.as_ref().err().is_none_or(|rejection| rejection.reason.is_lasting())
        });
        // The channel may have the image, or know of a risk.
        let is_informed = self.channel.is_informed();
        if self.acceptance.is_none() && !is_settled && is_informed && self.acceptance_retry.is_due(now) {
            let (release, spec) = (self.release.clone(), self.object.spec.clone());
            let request = UpdateRequest {
                release,
                generation: self.generation(),
                spec,
                inventory: self.inventory.clone(),
                history: self.history.clone(),
                updates: self.channel.offer().updates,
                draft: None,
                waive: Vec::new(),
            };
            self.acceptance = spawn(acceptance::check(self.context.clone(), request));
        }
        if self.tracker.unserved() > unserved {
            self.discovery_retry.reset();
        }
        if self.tracker.unserved() > 0 && self.discovery.is_none() && self.discovery_retry.is_due(now) {
            let context = self.context.clone();
            self.discovery = spawn(async move { drop(context.discovery.refresh().await) });
        }
        let retries = [
            &self.acceptance_retry,
            &self.discovery_retry,
            &self.store_retry,
            &self.tidy_retry,
            &self.prune_retry,
        ];
        let retry = retries.into_iter().filter_map(|retry| retry.pending(began)).min();
        let rollback = self.rollback_time(now).filter(|time| began < *time && self.store_retry.is_due(now));
        [retry, rollback, self.summarize(now), self.tracker.next_timer()].into_iter().flatten().min()
    }

    fn take_spec(&mut self) {
        let object = self.updates.borrow_and_update().clone();
        if object.metadata.generation != self.object.metadata.generation {
            self.overrides = Overrides::new(&object.spec.overrides);
            self.object = object;
            self.examine_anew();
            self.follow_inventory();
        }
    }

    fn examine_anew(&mut self) {
        (self.verdict, self.acceptance, self.pruning, self.retained_watch) = (None, None, None, None);
        self.spared.clear();
        self.acceptance_retry = acceptance_retry(&self.object);
        self.prune_retry.reset();
    }

    fn aim_channel(&mut self) {
        let query = Query::new(
            &self.object.spec,
            self.inventory.as_ref().map(|inventory| &*inventory.progress.version),
        );
        if query != self.channel.query {
            self.channel =
                Follower::new(query, None, &self.channels, &self.context.settings.registry.ca_file);
        }
    }

    /// The channel may now have the version that could not be found, or recommend it.
    fn review_offer(&mut self) {
        if self.channel.offer().updates != self.summary.latest().updates {
            self.acceptance_retry.reset();
        }
    }

    async fn finish_intake(&mut self, result: Result<Checked, Rejection>) {
        self.acceptance = None;
        let verdict = match result {
            Ok(Checked::Current(origin)) => {
                self.confirm(origin).await.map(|()| String::new()).map_err(Rejection::from)
            }
            // A restore tool may have brought the ClusterVersion a moment before its inventory.
            Ok(Checked::Accepted { .. }) if self.inventory.is_none() && self.store.has_appeared().await => {
                return self.restore().await;
            }
            Ok(Checked::Accepted { candidate, findings, informers, remarks }) => self
                .accept(*candidate, &findings, informers, &remarks)
                .await
                .map(|()| remarks)
                .map_err(Rejection::from),
            Err(rejection) => Err(rejection),
        };
        self.settle_claims();
        self.give_verdict(verdict);
    }

    fn give_verdict(&mut self, verdict: Result<String, Rejection>) {
        if let Err(rejection) = &verdict {
            let failures = self.acceptance_retry.fail(Instant::now());
            if rejection.reason == RejectionReason::ClusterUnavailable && failures < UNAVAILABLE_TRIES {
                return tracing::warn!(error = %rejection, "cannot examine the release yet");
            }
        }
        self.verdict = Some(verdict);
        self.context.owners.mark_checked(&self.release, self.generation());
    }

    fn generation(&self) -> i64 {
        self.object.metadata.generation.unwrap_or_default()
    }

    fn settle_claims(&self) {
        let target = self.inventory.as_ref().map_or(&[][..], |inventory| &inventory.contents.target);
        self.context.owners.settle(&self.release, self.overrides.managed(target));
    }

    /// Another release let go of something, which this one may have been waiting for.
    fn review_claims(&mut self) {
        if matches!(&self.verdict, Some(Err(rejection)) if rejection.reason == RejectionReason::OwnershipConflict)
        {
            self.acceptance_retry.reset();
        }
        if self
            .tracker
            .blockers()
            .values()
            .any(|blocked| blocked.blocker.reason == BlockerReason::OwnershipConflict)
        {
            // A running check holds a reservation, and settles when it ends.
            if self.acceptance.is_none() {
                self.settle_claims();
            }
            self.tracker.touch_all();
        }
    }

    fn announce(&self, event: Event) {
        self.context.events.publish(&self.reference, event);
    }
}
