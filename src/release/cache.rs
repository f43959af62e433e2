//! The watch caches of released objects: one feed for each kind, shared by every release.

use std::{
    collections::{HashMap, HashSet, VecDeque},
    sync::{Arc, Weak},
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio_util::task::AbortOnDropHandle;
use tracing::Instrument;

use super::observed::{Observed, is_older};
use crate::{
    api::{RELEASE_LABEL, object_id::ObjectId},
    cluster::{
        connection::Connection,
        discovery::Resource,
        error::{ApiError, Class},
        watch::{Change, Filter, watch},
    },
};

/// A deleted object is remembered this long, so that a slow answer cannot bring it back and a
/// Job's last state is still there to read.
const TOMBSTONE_LIFE: Duration = Duration::from_secs(600);
const TOMBSTONES: usize = 4096;
/// About three seconds of retries. After that, what the feed holds is no longer believed.
const FAILURES_UNTIL_STALE: u32 = 6;

type FeedKey = (Arc<Resource>, Filter);
type Inboxes = Arc<Mutex<Vec<Weak<Inbox>>>>;

pub struct Cache {
    connection: Connection,
    feeds: Mutex<HashMap<FeedKey, Weak<Feed>>>,
    inboxes: Inboxes,
}

/// One watch and what it has seen. The watch ends when the last user drops it.
pub struct Feed {
    pub resource: Arc<Resource>,
    table: Arc<Mutex<Table>>,
    _task: AbortOnDropHandle<()>,
}

#[derive(Default)]
struct Table {
    entries: HashMap<ObjectId, Entry>,
    deletions: VecDeque<(Instant, ObjectId)>,
    lists: u64,
    /// Since the last list.
    failures: u32,
    error: Option<ApiError>,
}

#[derive(Clone)]
pub struct Entry {
    pub observed: Arc<Observed>,
    pub gone: bool,
}

/// What changed since a reader last looked. A set cannot overflow, so nothing is ever dropped.
#[derive(Default)]
pub struct Inbox {
    changes: Mutex<Changes>,
    ready: Notify,
}

#[derive(Default)]
pub struct Changes {
    pub objects: HashSet<ObjectId>,
    /// Kinds in which anything may have changed.
    pub kinds: HashSet<Arc<Resource>>,
}

impl Inbox {
    pub async fn next(&self) -> Changes {
        self.ready.notified().await;
        std::mem::take(&mut self.changes.lock())
    }
}

impl Cache {
    pub fn new(connection: Connection) -> Self {
        Self { connection, feeds: Mutex::default(), inboxes: Inboxes::default() }
    }

    pub fn subscribe(&self) -> Arc<Inbox> {
        let inbox = Arc::default();
        self.inboxes.lock().push(Arc::downgrade(&inbox));
        inbox
    }

    /// The objects of a kind that carry the release label.
    pub fn labelled(&self, resource: Arc<Resource>) -> Arc<Feed> {
        self.feed(resource, Filter::Label(RELEASE_LABEL))
    }

    /// For an object that cannot be labelled, such as a create-only one that already existed.
    pub fn single(&self, resource: Arc<Resource>, id: &ObjectId) -> Arc<Feed> {
        self.feed(resource, Filter::Single(id.clone()))
    }

    pub fn feed(&self, resource: Arc<Resource>, filter: Filter) -> Arc<Feed> {
        let mut feeds = self.feeds.lock();
        let key = (resource.clone(), filter.clone());
        if let Some(feed) = feeds.get(&key).and_then(Weak::upgrade) {
            return feed;
        }
        let table = Arc::<Mutex<Table>>::default();
        let report = {
            let (table, inboxes, resource) = (table.clone(), self.inboxes.clone(), resource.clone());
            move |change| {
                let changed = table.lock().take_in(change, Instant::now());
                announce(&inboxes, changed, &resource);
            }
        };
        let span = tracing::info_span!(parent: None, "watch", kind = resource.kind);
        let task = tokio::spawn(
            watch(self.connection.clone(), resource.clone(), filter, Observed::of, report).instrument(span),
        );
        let feed = Arc::new(Feed { resource, table, _task: AbortOnDropHandle::new(task) });
        feeds.retain(|_, feed| feed.strong_count() > 0);
        feeds.insert(key, Arc::downgrade(&feed));
        feed
    }
}

fn announce(inboxes: &Inboxes, changed: Option<ObjectId>, resource: &Arc<Resource>) {
    inboxes.lock().retain(|inbox| {
        let Some(inbox) = inbox.upgrade() else { return false };
        match &changed {
            Some(id) => inbox.changes.lock().objects.insert(id.clone()),
            None => inbox.changes.lock().kinds.insert(resource.clone()),
        };
        inbox.ready.notify_one();
        true
    });
}

impl Feed {
    /// How many lists have arrived. Before the first, and while the watch stays broken, its last error.
    pub fn lists(&self) -> Result<u64, Option<String>> {
        let table = self.table.lock();
        if table.lists == 0 || table.failures >= FAILURES_UNTIL_STALE {
            Err(table.error.as_ref().map(ToString::to_string))
        } else {
            Ok(table.lists)
        }
    }

    /// The kind has gone with its CRD.
    pub fn is_unserved(&self) -> bool {
        self.table.lock().error.as_ref().is_some_and(|error| error.class == Class::NotFound)
    }

    pub fn entry(&self, id: &ObjectId) -> Option<Entry> {
        self.table.lock().entries.get(id).cloned()
    }

    pub fn live(&self, id: &ObjectId) -> Option<Arc<Observed>> {
        self.entry(id).filter(|entry| !entry.gone).map(|entry| entry.observed)
    }

    /// Takes in the answer to a write without waiting for its event. `lists` is the count from before
    /// the write: a list since then may have seen the object deleted.
    pub fn record(&self, id: &ObjectId, observed: Arc<Observed>, lists: u64) {
        let mut table = self.table.lock();
        let is_deleted =
            |entry: &Entry| entry.gone && entry.observed.resource_version == observed.resource_version;
        if table.lists == lists && !table.entries.get(id).is_some_and(is_deleted) {
            table.store(id, Entry { observed, gone: false });
        }
    }
}

impl Table {
    /// Answers which object changed, or `None` if any may have.
    fn take_in(&mut self, change: Change<Observed>, now: Instant) -> Option<ObjectId> {
        let entry = |observed: Observed, gone: bool| Entry { observed: Arc::new(observed), gone };
        match change {
            Change::Listed(objects) => {
                let entries =
                    objects.into_iter().map(|(id, observed)| (id, entry(observed, false))).collect();
                *self = Self { entries, lists: self.lists + 1, ..Self::default() };
                None
            }
            Change::Failed(error) => {
                (self.error, self.failures) = (Some(error), self.failures.saturating_add(1));
                None
            }
            Change::Applied(id, observed) => {
                let observed = observed.following(self.entries.get(&id).map(|known| &*known.observed));
                self.store(&id, entry(observed, false));
                Some(id)
            }
            Change::Deleted(id, observed) => {
                self.store(&id, entry(observed, true));
                self.deletions.push_back((now, id.clone()));
                self.forget_old_deletions(now);
                Some(id)
            }
        }
    }

    /// An event and the answer to a write may arrive in either order.
    fn store(&mut self, id: &ObjectId, entry: Entry) {
        let is_newer =
            |known: &Entry| is_older(&entry.observed.resource_version, &known.observed.resource_version);
        if !self.entries.get(id).is_some_and(is_newer) {
            self.entries.insert(id.clone(), entry);
        }
    }

    fn forget_old_deletions(&mut self, now: Instant) {
        loop {
            let is_full = self.deletions.len() > TOMBSTONES;
            let Some((_, id)) =
                self.deletions.pop_front_if(|(time, _)| is_full || *time + TOMBSTONE_LIFE < now)
            else {
                return;
            };
            if self.entries.get(&id).is_some_and(|entry| entry.gone) {
                self.entries.remove(&id);
            }
        }
    }
}
