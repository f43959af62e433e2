//! The one informer: it lists, watches, and reduces each object as it is read.
//!
//! Every failure but brief throttling starts over with a list, and nothing polls. [`Informer`] hands changes
//! to a cache of the caller's, [`InformerSet`] feeds one cache from several kinds, and [`Single`] follows
//! one object.

mod filter;
mod raw_object;
mod set;
mod single;
mod sync_status;
mod throttling;
mod watched_kind;

use std::sync::Arc;

pub use filter::Filter;
use futures::StreamExt;
use kube::{
    Api,
    runtime::{watcher, watcher::Event},
};
use raw_object::RawObject;
use serde_json::Value;
pub use set::{IfMissing, InformerSet};
pub use single::Single;
pub use sync_status::SyncStatus;
use throttling::Throttling;
use tokio::{sync::watch, task::JoinError, time::Instant};
use tokio_util::task::AbortOnDropHandle;
use tracing::Instrument;
pub use watched_kind::WatchedKind;

use super::{
    client::Client,
    discovery::Resource,
    error::{ApiError, Class},
};
use crate::{api::object_id::ObjectId, util::backoff::Backoff};

const RETRY: Backoff = Backoff::new(100, 10);
/// The first failures are routine: an expired watch, or a new CRD whose storage is starting.
const FAILURES_UNTIL_WARNING: u32 = 5;
/// The client asks for fewer where objects are large.
const PAGE_SIZE: u32 = 100;

pub enum Change<T> {
    /// Everything that exists. Whatever is missing was deleted unseen.
    Listed(Vec<(ObjectId, T)>),
    Applied(ObjectId, T),
    /// Deleted or no longer matching the filter, with its last state.
    Deleted(ObjectId, T),
    /// The informer will list again by itself.
    Failed(ApiError),
}

/// A running watch. Dropping it ends the watch.
pub struct Informer {
    task: AbortOnDropHandle<()>,
    served: watch::Receiver<Option<Arc<Resource>>>,
}

impl Informer {
    /// `reduce` picks what is kept of each object. `handle` must not block.
    pub fn start<T: Send + 'static>(
        client: &Client,
        resource: Arc<Resource>,
        filter: Filter,
        reduce: impl Fn(&Value) -> T + Send + 'static,
        handle: impl FnMut(Change<T>) + Send + 'static,
    ) -> Self {
        Self::start_either(client, (resource, None), filter, reduce, handle)
    }

    /// Watches the second resource whenever the first is not served. Objects get the ids of the first.
    fn start_either<T: Send + 'static>(
        client: &Client,
        (preferred, fallback): (Arc<Resource>, Option<Arc<Resource>>),
        filter: Filter,
        reduce: impl Fn(&Value) -> T + Send + 'static,
        handle: impl FnMut(Change<T>) + Send + 'static,
    ) -> Self {
        // An informer may outlive the work that started it.
        let span = tracing::info_span!(parent: None, "watch", kind = preferred.kind);
        let (reduce, handle, (listed, served)) = (Box::new(reduce), Box::new(handle), watch::channel(None));
        let reflector =
            Reflector { client: client.clone(), preferred, fallback, listed, filter, reduce, handle };
        Self { task: AbortOnDropHandle::new(tokio::spawn(reflector.run().instrument(span))), served }
    }

    /// Ends only if `reduce` or `handle` panics.
    pub async fn crashed(&mut self) -> JoinError {
        match (&mut self.task).await {
            Err(crash) => crash,
            Ok(()) => std::future::pending().await,
        }
    }
}

struct Reflector<T> {
    client: Client,
    preferred: Arc<Resource>,
    fallback: Option<Arc<Resource>>,
    /// Which of the two was listed last.
    listed: watch::Sender<Option<Arc<Resource>>>,
    filter: Filter,
    reduce: Box<dyn Fn(&Value) -> T + Send>,
    handle: Box<dyn FnMut(Change<T>) + Send>,
}

struct Failure {
    error: ApiError,
    while_listing: bool,
}

impl<T> Reflector<T> {
    /// Never resumes a failed watch, which can stay broken, as after an etcd restore.
    async fn run(mut self) {
        let mut failures = 0u32;
        loop {
            let started = Instant::now();
            let mut failure = self.list_and_watch(self.preferred.clone()).await;
            if let Some(fallback) = self.fallback.clone().filter(|_| failure.error.class == Class::NotFound) {
                failure = self.list_and_watch(fallback).await;
            }
            let Failure { error, while_listing } = failure;
            let was_healthy = !while_listing && started.elapsed() > RETRY.after(u32::MAX);
            failures = if was_healthy { 1 } else { failures.saturating_add(1) };
            // Whoever watches knows whether a missing kind is news.
            if failures == FAILURES_UNTIL_WARNING && error.class != Class::NotFound {
                tracing::warn!(kind = self.preferred.kind, %error, "cannot watch; still trying");
            }
            let wait = RETRY.wait(failures, error.retry_after);
            (self.handle)(Change::Failed(error));
            tokio::time::sleep(wait).await;
        }
    }

    async fn list_and_watch(&mut self, resource: Arc<Resource>) -> Failure {
        let mut events = watcher::watcher(self.api(&resource), self.config()).boxed();
        // The watcher puts no limit on reading a page.
        let page_timeout = self.client.timeouts.request_timeout * 2;
        let (mut listing, mut throttling) = (None, Throttling::new(self.client.timeouts.watch_timeout));
        let error = loop {
            let event = match listing {
                Some(_) => tokio::time::timeout(page_timeout, events.next()).await.ok().flatten(),
                None => events.next().await,
            };
            if matches!(event, Some(Ok(_))) {
                throttling.end();
            }
            let read = |raw: RawObject| (raw.id(&self.preferred), (self.reduce)(&raw.parse(&resource)));
            match event {
                Some(Ok(Event::Init)) => listing = Some(Vec::new()),
                Some(Ok(Event::InitApply(raw))) => listing.get_or_insert_default().push(read(raw)),
                Some(Ok(Event::InitDone)) => {
                    self.listed.send_replace(Some(resource.clone()));
                    (self.handle)(Change::Listed(listing.take().unwrap_or_default()));
                    if !self.filter.watch_delay.is_zero() {
                        tokio::time::sleep(self.filter.watch_delay).await;
                    }
                }
                Some(Ok(Event::Apply(raw))) => {
                    let (id, object) = read(raw);
                    (self.handle)(Change::Applied(id, object));
                }
                Some(Ok(Event::Delete(raw))) => {
                    let (id, object) = read(raw);
                    (self.handle)(Change::Deleted(id, object));
                }
                // A watch that was only told to wait has lost nothing, and a list would add to the load.
                Some(Err(watcher::Error::WatchStartFailed(error))) => {
                    let error = ApiError::from(error);
                    match throttling.resume_at(Instant::now(), error.retry_after) {
                        Some(time) if error.is_throttled() => tokio::time::sleep_until(time).await,
                        _ => break error,
                    }
                }
                Some(Err(error)) => break classify(error),
                None => break ApiError::new(Class::Unavailable, "the list did not arrive in time"),
            }
        };
        Failure { error, while_listing: listing.is_some() }
    }

    fn api(&self, resource: &Arc<Resource>) -> Api<RawObject> {
        let client = self.client.watches.clone();
        match &self.filter.namespace {
            Some(namespace) => Api::namespaced_with(client, namespace, resource),
            None => Api::all_with(client, resource),
        }
    }

    fn config(&self) -> watcher::Config {
        let config = watcher::Config {
            label_selector: self.filter.labels.clone(),
            field_selector: self.filter.fields.clone(),
            ..watcher::Config::default()
        };
        config.page_size(PAGE_SIZE).timeout(self.client.timeouts.watch_timeout.as_secs() as u32)
    }
}

fn classify(error: watcher::Error) -> ApiError {
    use watcher::Error::{InitialListFailed, NoResourceVersion, WatchError, WatchFailed, WatchStartFailed};
    match error {
        InitialListFailed(error) | WatchStartFailed(error) | WatchFailed(error) => error.into(),
        WatchError(status) => ApiError::from_status(*status, false),
        NoResourceVersion => ApiError::new(Class::Denied, "the kind does not support watches"),
    }
}
