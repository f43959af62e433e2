//! The watch caches of released objects: one informer for each kind, shared by every release.

mod edits;
mod health_watches;

use std::{
    collections::{HashMap, HashSet, VecDeque},
    sync::{Arc, Weak},
    time::{Duration, Instant},
};

use edits::Edits;
use health_watches::HealthWatches;
pub use health_watches::Observer;
use parking_lot::Mutex;
use serde_json::Value;
use tokio::sync::Notify;

use crate::{
    api::{RELEASE_LABEL, object_id::ObjectId},
    apply::cached_object::{CachedObject, is_older},
    k8s::{
        client::Client,
        discovery::Resource,
        informer,
        informer::{Change, Filter, SyncStatus},
    },
    manifest::{Intent, Manifest, health_checks::Rules},
};

/// A deleted object is remembered this long, so that a slow answer cannot bring it back and a
/// Job's last state is still there to read.
const TOMBSTONE_LIFE: Duration = Duration::from_secs(600);
const TOMBSTONES: usize = 4096;

type InformerKey = (Arc<Resource>, Filter, Detail);
type Subscriptions = Arc<Mutex<Vec<Weak<Subscription>>>>;

pub struct Cache {
    client: Client,
    informers: Mutex<HashMap<InformerKey, Weak<Informer>>>,
    subscriptions: Subscriptions,
    pub health_watches: HealthWatches,
}

/// How much of each object an informer keeps.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Detail {
    Summary,
    /// For a health check, which may read any field.
    Whole,
}

impl Detail {
    pub fn of(rules: &Rules, manifest: &Manifest) -> Self {
        let is_checked = manifest.intent == Intent::Hold && rules.find(manifest.id.group_kind()).is_some();
        if is_checked { Self::Whole } else { Self::Summary }
    }
}

/// One watch and what it has seen. The watch ends when the last user drops it.
pub struct Informer {
    pub resource: Arc<Resource>,
    pub detail: Detail,
    table: Arc<Mutex<Table>>,
    _watch: informer::Informer,
}

#[derive(Default)]
struct Table {
    entries: HashMap<ObjectId, Entry>,
    deletions: VecDeque<(Instant, ObjectId)>,
    edits: Edits,
    status: SyncStatus,
}

#[derive(Clone)]
pub struct Entry {
    pub cached: Arc<CachedObject>,
    pub gone: bool,
}

/// What changed since a reader last looked. A set cannot overflow, so nothing is ever dropped.
#[derive(Default)]
pub struct Subscription {
    changes: Mutex<Changes>,
    ready: Notify,
}

#[derive(Default)]
pub struct Changes {
    pub objects: HashSet<ObjectId>,
    /// Kinds in which anything may have changed.
    pub kinds: HashSet<Arc<Resource>>,
}

impl Subscription {
    pub async fn next(&self) -> Changes {
        self.ready.notified().await;
        std::mem::take(&mut self.changes.lock())
    }
}

impl Cache {
    pub fn new(client: Client) -> Self {
        let subscriptions = Subscriptions::default();
        let health_watches = HealthWatches::new(client.clone(), subscriptions.clone());
        Self { client, informers: Mutex::default(), subscriptions, health_watches }
    }

    pub fn subscribe(&self) -> Arc<Subscription> {
        let subscription = Arc::default();
        self.subscriptions.lock().push(Arc::downgrade(&subscription));
        subscription
    }

    /// The objects of a kind that carry the release label.
    pub fn labelled(&self, resource: Arc<Resource>, detail: Detail) -> Arc<Informer> {
        self.detailed(resource, Filter::labelled(RELEASE_LABEL), detail)
    }

    /// For an object that cannot be labelled, such as a create-only one that already existed.
    pub fn single(&self, resource: Arc<Resource>, id: &ObjectId, detail: Detail) -> Arc<Informer> {
        self.detailed(resource, Filter::single(id), detail)
    }

    pub fn informer(&self, resource: Arc<Resource>, filter: Filter) -> Arc<Informer> {
        self.detailed(resource, filter, Detail::Summary)
    }

    fn detailed(&self, resource: Arc<Resource>, filter: Filter, detail: Detail) -> Arc<Informer> {
        let mut informers = self.informers.lock();
        let key = (resource.clone(), filter.clone(), detail);
        if let Some(informer) = informers.get(&key).and_then(Weak::upgrade) {
            return informer;
        }
        let table = Arc::<Mutex<Table>>::default();
        let handle = {
            let (table, subscriptions, resource) =
                (table.clone(), self.subscriptions.clone(), resource.clone());
            move |change| {
                let changed = table.lock().take_in(change, Instant::now());
                announce(&subscriptions, changed, &resource);
            }
        };
        let reduce = {
            let (table, resource) = (table.clone(), resource.clone());
            let summarize = if detail == Detail::Whole { CachedObject::whole_of } else { CachedObject::of };
            move |object: &Value| {
                let (id, cached) = (ObjectId::of(resource.group_kind(), object), summarize(object));
                let Table { entries, edits, .. } = &mut *table.lock();
                if let Some(known) = entries.get(&id) {
                    edits.note(id, &known.cached, &cached, object);
                }
                cached
            }
        };
        let watch = informer::Informer::start(&self.client, resource.clone(), filter, reduce, handle);
        let informer = Arc::new(Informer { resource, detail, table, _watch: watch });
        informers.retain(|_, informer| informer.strong_count() > 0);
        informers.insert(key, Arc::downgrade(&informer));
        informer
    }
}

fn announce(subscriptions: &Subscriptions, changed: Option<ObjectId>, resource: &Arc<Resource>) {
    subscriptions.lock().retain(|subscription| {
        let Some(subscription) = subscription.upgrade() else { return false };
        match &changed {
            Some(id) => subscription.changes.lock().objects.insert(id.clone()),
            None => subscription.changes.lock().kinds.insert(resource.clone()),
        };
        subscription.ready.notify_one();
        true
    });
}

fn lists(status: &SyncStatus) -> Result<u64, Option<String>> {
    if status.is_current() { Ok(status.lists()) } else { Err(status.error().map(ToString::to_string)) }
}

impl Informer {
    /// How many lists have arrived. Before the first, and while the watch stays broken, its last error.
    pub fn lists(&self) -> Result<u64, Option<String>> {
        lists(&self.table.lock().status)
    }

    /// The kind has gone with its CRD.
    pub fn is_unserved(&self) -> bool {
        self.table.lock().status.is_missing()
    }

    pub fn entry(&self, id: &ObjectId) -> Option<Entry> {
        self.table.lock().entries.get(id).cloned()
    }

    pub fn live(&self, id: &ObjectId) -> Option<Arc<CachedObject>> {
        self.entry(id).filter(|entry| !entry.gone).map(|entry| entry.cached)
    }

    /// The whole object, if the watch has just shown someone else changing it.
    pub fn take_edit(&self, id: &ObjectId, live: &CachedObject) -> Option<Value> {
        self.table.lock().edits.take(id, live)
    }

    /// Takes in the answer to a write without waiting for its event. `lists` is the count from before
    /// the write: a list since then may have seen the object deleted.
    pub fn record(&self, id: &ObjectId, cached: Arc<CachedObject>, lists: u64) {
        let mut table = self.table.lock();
        let is_known = |entry: &Entry| entry.cached.resource_version == cached.resource_version;
        if table.entries.get(id).is_some_and(is_known) {
            // What the watch showed was this very write.
            table.edits.forget(id);
        } else if table.status.lists() == lists {
            table.store(id, Entry { cached, gone: false });
        }
    }
}

impl Table {
    /// Returns which object changed, or `None` if any may have.
    fn take_in(&mut self, change: Change<CachedObject>, now: Instant) -> Option<ObjectId> {
        let entry = |cached: CachedObject, gone: bool| Entry { cached: Arc::new(cached), gone };
        self.status.observe(&change);
        match change {
            Change::Listed(objects) => {
                self.entries = objects.into_iter().map(|(id, cached)| (id, entry(cached, false))).collect();
                self.deletions = VecDeque::new();
                None
            }
            Change::Failed(_) => None,
            Change::Applied(id, cached) => {
                let cached = cached.following(self.entries.get(&id).map(|known| &*known.cached));
                self.store(&id, entry(cached, false));
                Some(id)
            }
            Change::Deleted(id, cached) => {
                self.store(&id, entry(cached, true));
                self.deletions.push_back((now, id.clone()));
                self.forget_old_deletions(now);
                Some(id)
            }
        }
    }

    /// An event and the answer to a write may arrive in either order.
    fn store(&mut self, id: &ObjectId, entry: Entry) {
        let is_newer =
            |known: &Entry| is_older(&entry.cached.resource_version, &known.cached.resource_version);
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
