//! A watched copy of one kind's objects, so that waiting costs the server nothing.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use futures::StreamExt;
use kube::{
    ResourceExt,
    api::{ApiResource, DynamicObject, GroupVersionKind},
    runtime::watcher::{Config, Event, watcher},
};
use parking_lot::{Condvar, Mutex};
use serde_json::{Value, json};
use tokio_util::task::AbortOnDropHandle;

use crate::support::{RUNTIME, api::Api};

const PAUSE: Duration = Duration::from_millis(200);

pub struct Mirror {
    shared: Arc<(Mutex<BTreeMap<String, Value>>, Condvar)>,
    _task: AbortOnDropHandle<()>,
}

impl Mirror {
    pub fn of(api: &Api, group: &str, version: &str, kind: &str) -> Self {
        let resource = ApiResource::from_gvk(&GroupVersionKind::gvk(group, version, kind));
        let api = kube::Api::<DynamicObject>::all_with(api.0.clone(), &resource);
        let shared = Arc::<(Mutex<BTreeMap<_, _>>, Condvar)>::default();
        let written = shared.clone();
        let entry = |mut object: DynamicObject| {
            object.metadata.managed_fields = None;
            (object.name_any(), json!(object))
        };
        let task = RUNTIME.spawn(async move {
            let (objects, changed) = &*written;
            let (mut events, mut listed) = (watcher(api, Config::default()).boxed(), Vec::new());
            while let Some(event) = events.next().await {
                match event {
                    Ok(Event::Init) => listed.clear(),
                    Ok(Event::InitApply(object)) => listed.push(entry(object)),
                    Ok(Event::InitDone) => *objects.lock() = listed.drain(..).collect(),
                    Ok(Event::Apply(object)) => objects.lock().extend([entry(object)]),
                    Ok(Event::Delete(object)) => drop(objects.lock().remove(&object.name_any())),
                    Err(_) => tokio::time::sleep(PAUSE).await,
                }
                changed.notify_all();
            }
        });
        Self { shared, _task: AbortOnDropHandle::new(task) }
    }

    /// The objects that pass. While there is none, it first waits a moment for a change.
    pub fn select(&self, passes: impl Fn(&Value) -> bool) -> Vec<Value> {
        let (objects, changed) = &*self.shared;
        let mut objects = objects.lock();
        changed.wait_while_for(&mut objects, |objects| !objects.values().any(&passes), PAUSE);
        objects.values().filter(|object| passes(object)).cloned().collect()
    }
}
