//! The keys that a controller has yet to reconcile.
//!
//! The applier runs only for what is in its store. That store holds a key from when it is added until it
//! has succeeded, so a deleted object is still reconciled, and no object is cached a second time.

use std::{borrow::Cow, collections::HashMap, convert::Infallible, sync::Arc};

use futures::channel::mpsc;
use kube::{
    api::ObjectMeta,
    core::ClusterResourceScope,
    runtime::{
        controller::Action,
        reflector::{ObjectRef, Store, store::Writer},
        watcher::Event,
    },
};
use parking_lot::Mutex;

use crate::api::object_id::ObjectId;

type Trigger = Result<ObjectRef<Request>, Infallible>;

/// Open only while this replica leads. At other times it drops what it is given.
#[derive(Clone, Default)]
pub struct Queue(Arc<Mutex<Option<Open>>>);

struct Open {
    keys: HashMap<ObjectId, KeyState>,
    store: Writer<Request>,
    triggers: mpsc::UnboundedSender<Trigger>,
}

#[derive(Default)]
struct KeyState {
    /// Added since its last reconcile started.
    is_waiting: bool,
    failures: u32,
}

impl Queue {
    /// Call it after the cache has the change. It cuts short a wait for a retry.
    pub fn add(&self, id: ObjectId) {
        let Some(open) = &mut *self.0.lock() else { return };
        let state = open.keys.entry(id.clone()).or_default();
        if std::mem::replace(&mut state.is_waiting, true) {
            return;
        }
        let request = Request::new(id);
        let trigger = ObjectRef::from_obj(&request);
        open.store.apply_watcher_event(&Event::Apply(request));
        drop(open.triggers.unbounded_send(Ok(trigger)));
    }

    pub fn extend(&self, ids: impl IntoIterator<Item = ObjectId>) {
        ids.into_iter().for_each(|id| self.add(id));
    }

    pub(super) fn open(&self) -> (Store<Request>, mpsc::UnboundedReceiver<Trigger>) {
        let (triggers, receiver) = mpsc::unbounded();
        let mut store = Writer::default();
        // The applier waits for its store's first list.
        store.apply_watcher_event(&Event::InitDone);
        let reader = store.as_reader();
        *self.0.lock() = Some(Open { keys: HashMap::new(), store, triggers });
        (reader, receiver)
    }

    pub(super) fn close(&self) {
        *self.0.lock() = None;
    }

    pub(super) fn start(&self, id: &ObjectId) {
        if let Some(state) = self.0.lock().as_mut().and_then(|open| open.keys.get_mut(id)) {
            state.is_waiting = false;
        }
    }

    /// Returns how many failures there have been in a row.
    pub(super) fn count_failure(&self, id: &ObjectId) -> u32 {
        let mut open = self.0.lock();
        let Some(state) = open.as_mut().and_then(|open| open.keys.get_mut(id)) else { return 1 };
        state.failures = state.failures.saturating_add(1);
        state.failures
    }

    /// Forgets the key unless it is to run again.
    pub(super) fn succeed(&self, id: &ObjectId, action: &Action) {
        let Some(open) = &mut *self.0.lock() else { return };
        let Some(state) = open.keys.get_mut(id) else { return };
        state.failures = 0;
        if !state.is_waiting && *action == Action::await_change() {
            open.keys.remove(id);
            open.store.apply_watcher_event(&Event::Delete(Request::new(id.clone())));
        }
    }

    #[cfg(test)]
    pub(super) fn is_empty(&self) -> bool {
        self.0.lock().as_ref().is_none_or(|open| open.keys.is_empty() && open.store.as_reader().is_empty())
    }
}

/// A key, in the form of the object that the applier needs.
#[derive(Clone, Debug)]
pub(super) struct Request {
    pub id: ObjectId,
    metadata: ObjectMeta,
}

impl Request {
    fn new(id: ObjectId) -> Self {
        let (group, kind) = id.group_kind();
        let name = [group, kind, id.namespace(), id.name()].join("/");
        Self { id, metadata: ObjectMeta { name: Some(name), ..ObjectMeta::default() } }
    }
}

impl kube::Resource for Request {
    type DynamicType = ();
    type Scope = ClusterResourceScope;

    fn kind((): &()) -> Cow<'_, str> {
        "Request".into()
    }

    fn group((): &()) -> Cow<'_, str> {
        "".into()
    }

    fn version((): &()) -> Cow<'_, str> {
        "".into()
    }

    fn plural((): &()) -> Cow<'_, str> {
        "requests".into()
    }

    fn meta(&self) -> &ObjectMeta {
        &self.metadata
    }

    fn meta_mut(&mut self) -> &mut ObjectMeta {
        &mut self.metadata
    }
}
