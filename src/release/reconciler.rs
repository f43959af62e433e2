//! The task that drives one ClusterVersion: it waits for something to happen, then takes every step
//! that has become possible.

mod pruning;
mod rollback;
mod rollout;
mod storage;
mod summary;
mod withdrawal;
mod writes;

use std::{collections::BTreeSet, sync::Arc, time::Instant};

use futures::future::OptionFuture;
use k8s_openapi::api::core::v1::ObjectReference;
use kube::Resource;
use tokio::{sync::watch, task::JoinSet};
use tokio_util::task::AbortOnDropHandle;
use tracing::Instrument;

use super::{
    cache::Feed,
    context::Context,
    holdings::{
        Holdings, Ticket,
        obstacle::{Obstacle, Reason},
    },
    intake,
    intake::{
        Verdict,
        refusal::{Refusal, RefusalReason},
        request::Request,
    },
    inventory::{Inventory, store::Store},
    prune::Pruned,
    status::publish::publish,
    write::order::Written,
};
use crate::{
    api::{
        cluster_version::{ClusterVersion, ClusterVersionStatus, HistoryEntry},
        condition::{finding, wall_clock},
        object_id::ObjectId,
    },
    backoff::{Backoff, Retry},
    channel,
    channel::{Follower, Offer, Query},
    cluster::{error::ApiError, events::Note},
    payload::overrides::Overrides,
};

const INTAKE_RETRY: Backoff = Backoff::new(1000, 30);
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
    holdings: Holdings,
    warm_feeds: Vec<Arc<Feed>>,

    /// `None` until this generation has been examined.
    verdict: Option<Result<String, Refusal>>,
    intake: Task<Result<Verdict, Refusal>>,
    intake_retry: Retry,
    discovery: Task<()>,
    discovery_retry: Retry,
    /// With whether it covers all that the release dropped.
    pruning: Task<(Pruned, bool)>,
    /// Dropped webhooks and policies that have just refused a write.
    culprits: BTreeSet<ObjectId>,
    /// Those that a guard has kept, so that they will go on refusing.
    spared: BTreeSet<ObjectId>,
    prune_retry: Retry,
    /// Ends when it is worth looking at the retained objects again.
    retained_watch: Task<()>,
    /// What stands in the way of pruning or of storing progress.
    setbacks: Vec<(ObjectId, Obstacle)>,
    writes: JoinSet<(Ticket, Result<Written, ApiError>)>,

    summary: summary::Summary,
}

fn spawn<T: Send + 'static>(work: impl Future<Output = T> + Send + 'static) -> Task<T> {
    Some(AbortOnDropHandle::new(tokio::spawn(work.in_current_span())))
}

fn intake_retry(object: &ClusterVersion) -> Retry {
    let pulls = object.spec.desired_update.image.is_some() || object.spec.upstream.is_some();
    Retry::new(if pulls { IMAGE_RETRY } else { INTAKE_RETRY })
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
            culprits: BTreeSet::new(),
            reference: object.object_ref(&()),
            overrides: Overrides::new(&object.spec.overrides),
            store: Store::new(context.clone(), object.owner_ref(&()).unwrap_or_default()),
            store_retry: Retry::new(STEP_RETRY),
            tidy_retry: Retry::new(STEP_RETRY),
            inventory: None,
            history: status.history.clone(),
            holdings: Holdings::new(context.clone(), release.clone()),
            warm_feeds: Vec::new(),
            verdict: None,
            intake: None,
            intake_retry: intake_retry(&object),
            discovery: None,
            discovery_retry: Retry::new(DISCOVERY_RETRY),
            pruning: None,
            spared: BTreeSet::new(),
            prune_retry: Retry::new(STEP_RETRY),
            retained_watch: None,
            setbacks: Vec::new(),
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
        let inbox = self.context.cache.subscribe();
        let mut claims = self.context.claims.subscribe();
        self.restore().await;
        loop {
            let wake_at = self.step().await;
            let timer = OptionFuture::from(wake_at.map(|time| tokio::time::sleep_until(time.into())));
            tokio::select! {
                Ok(()) = self.updates.changed() => self.take_spec(),
                changes = inbox.next() => self.holdings.touch(changes),
                Some(result) = self.writes.join_next() => self.finish_write(joined(result)),
                Some(result) = OptionFuture::from(self.intake.as_mut()) => self.finish_intake(joined(result)).await,
                Some(result) = OptionFuture::from(self.pruning.as_mut()) => self.finish_pruning(joined(result)).await,
                Some(result) = OptionFuture::from(self.discovery.as_mut()) => {
                    joined(result);
                    self.discovery = None;
                    self.discovery_retry.fail(Instant::now());
                    self.holdings.touch_unserved();
                }
                Some(result) = OptionFuture::from(self.retained_watch.as_mut()) => {
                    joined(result);
                    self.review_retained();
                }
                () = self.channel.changed() => self.review_offer(),
                Ok(()) = claims.changed() => self.review_claims(),
                Some(()) = timer => {}
            }
        }
    }

    /// Starts whatever is due, and answers when something next will be.
    async fn step(&mut self) -> Option<Instant> {
        let (began, unserved) = (Instant::now(), self.holdings.unserved());
        self.start_writes();
        while self.advance().await {
            self.start_writes();
        }
        self.tidy_inventory().await;
        let now = Instant::now();
        let is_settled = self
            .verdict
            .as_ref()
            .is_some_and(|verdict| verdict.as_ref().err().is_none_or(|refusal| refusal.reason.is_lasting()));
        // The channel may have the image, or know of a risk.
        let is_informed = self.channel.is_informed();
        if self.intake.is_none() && !is_settled && is_informed && self.intake_retry.is_due(now) {
            let (release, spec) = (self.release.clone(), self.object.spec.clone());
            let request = Request {
                release,
                generation: self.generation(),
                spec,
                inventory: self.inventory.clone(),
                history: self.history.clone(),
                updates: self.channel.offer().updates,
                draft: None,
                waive: Vec::new(),
            };
            self.intake = spawn(intake::examine(self.context.clone(), request));
        }
        if self.holdings.unserved() > unserved {
            self.discovery_retry.reset();
        }
        if self.holdings.unserved() > 0 && self.discovery.is_none() && self.discovery_retry.is_due(now) {
            let context = self.context.clone();
            self.discovery = spawn(async move { drop(context.discovery.refresh().await) });
        }
        let retries = [
            &self.intake_retry,
            &self.discovery_retry,
            &self.store_retry,
            &self.tidy_retry,
            &self.prune_retry,
        ];
        let retry = retries.into_iter().filter_map(|retry| retry.pending(began)).min();
        let rollback = self.rollback_time(now).filter(|time| began < *time && self.store_retry.is_due(now));
        [retry, rollback, self.summarize(now), self.holdings.next_timer()].into_iter().flatten().min()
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
        (self.verdict, self.intake, self.pruning, self.retained_watch) = (None, None, None, None);
        self.spared.clear();
        self.intake_retry = intake_retry(&self.object);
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
            self.intake_retry.reset();
        }
    }

    async fn finish_intake(&mut self, result: Result<Verdict, Refusal>) {
        self.intake = None;
        let verdict = match result {
            Ok(Verdict::Current(origin)) => {
                self.confirm(origin).await.map(|()| String::new()).map_err(Refusal::from)
            }
            // A restore tool may have brought the ClusterVersion a moment before its inventory.
            Ok(Verdict::Accepted { .. }) if self.inventory.is_none() && self.store.has_appeared().await => {
                return self.restore().await;
            }
            Ok(Verdict::Accepted { candidate, findings, feeds, remarks }) => self
                .accept(*candidate, &findings, feeds, &remarks)
                .await
                .map(|()| remarks)
                .map_err(Refusal::from),
            Err(refusal) => Err(refusal),
        };
        self.settle_claims();
        self.give_verdict(verdict);
    }

    fn give_verdict(&mut self, verdict: Result<String, Refusal>) {
        if let Err(refusal) = &verdict {
            let failures = self.intake_retry.fail(Instant::now());
            if refusal.reason == RefusalReason::ClusterUnavailable && failures < UNAVAILABLE_TRIES {
                return tracing::warn!(error = %refusal, "cannot examine the release yet");
            }
        }
        self.verdict = Some(verdict);
        self.context.claims.mark_examined(&self.release, self.generation());
    }

    fn generation(&self) -> i64 {
        self.object.metadata.generation.unwrap_or_default()
    }

    fn settle_claims(&self) {
        let target = self.inventory.as_ref().map_or(&[][..], |inventory| &inventory.contents.target);
        self.context.claims.settle(&self.release, self.overrides.managed(target));
    }

    /// Another release let go of something, which this one may have been waiting for.
    fn review_claims(&mut self) {
        if matches!(&self.verdict, Some(Err(refusal)) if refusal.reason == RefusalReason::OwnershipConflict) {
            self.intake_retry.reset();
        }
        if self
            .holdings
            .obstacles()
            .values()
            .any(|standing| standing.obstacle.reason == Reason::OwnershipConflict)
        {
            // A running intake holds a reservation, and settles when it ends.
            if self.intake.is_none() {
                self.settle_claims();
            }
            self.holdings.touch_all();
        }
    }

    fn announce(&self, note: Note) {
        self.context.events.publish(&self.reference, note);
    }
}
