//! The one watch mechanism: kube-runtime's watcher, with each object reduced as it is read.

use std::{borrow::Cow, sync::Arc};

use futures::StreamExt;
use kube::{
    Api,
    api::ObjectMeta,
    core::DynamicResourceScope,
    runtime::{watcher, watcher::Event},
};
use serde::{Deserialize, Deserializer};
use serde_json::{Value, value::RawValue};
use tokio_util::task::AbortOnDropHandle;

use super::{
    client::Client,
    discovery::Resource,
    error::{ApiError, Class},
};
use crate::{
    api::object_id::ObjectId,
    util::{backoff::Backoff, json::Json},
};

const RETRY: Backoff = Backoff::new(100, 10);
/// A page is held in memory as text, and one CRD can take a megabyte.
const PAGE_SIZE: u32 = 100;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Filter {
    All,
    Label(&'static str),
    Single(ObjectId),
}

pub enum Change<T> {
    /// Everything that exists. Whatever is missing was deleted unseen.
    Listed(Vec<(ObjectId, T)>),
    Applied(ObjectId, T),
    /// Deleted or no longer matching the filter, with its last state.
    Deleted(ObjectId, T),
    /// The watch will try again by itself.
    Failed(ApiError),
}

/// Reports changes for ever. The objects that `reduce` gets may lack `apiVersion`.
pub async fn watch<T>(
    client: Client,
    resource: Arc<Resource>,
    filter: Filter,
    reduce: impl Fn(&Value) -> T,
    mut report: impl FnMut(Change<T>),
) {
    let timeouts = client.timeouts;
    let config =
        watcher::Config::default().page_size(PAGE_SIZE).timeout(timeouts.watch_timeout.as_secs() as u32);
    let everywhere = Api::<Item>::all_with(client.watches.clone(), &resource);
    let (api, config) = match &filter {
        Filter::All => (everywhere, config),
        Filter::Label(selector) => (everywhere, config.labels(selector)),
        Filter::Single(id) => {
            let name = id.name().replace('\\', "\\\\").replace(',', "\\,").replace('=', "\\=");
            let api = match id.namespace() {
                "" => everywhere,
                namespace => Api::namespaced_with(client.watches.clone(), namespace, &resource),
            };
            (api, config.fields(&format!("metadata.name={name}")))
        }
    };
    let id = |item: &Item| {
        let ObjectMeta { namespace, name, .. } = &item.metadata;
        ObjectId::new(
            resource.group_kind(),
            namespace.as_deref().unwrap_or(""),
            name.as_deref().unwrap_or(""),
        )
    };
    let reduce = |item: &Item| {
        let mut object = item.object();
        object.set(&["kind"], resource.kind.as_str().into());
        reduce(&object)
    };
    let mut failures = 0;
    // Every failure starts over with a list: a resumed watch can stay broken, as after an etcd restore.
    loop {
        let mut events = watcher::watcher(api.clone(), config.clone()).boxed();
        let mut listing = None;
        let started = tokio::time::Instant::now();
        let error = loop {
            let event = match listing {
                // The watcher puts no limit on reading a page.
                Some(_) => {
                    tokio::time::timeout(timeouts.request_timeout * 2, events.next()).await.ok().flatten()
                }
                None => events.next().await,
            };
            match event {
                Some(Ok(Event::Init)) => listing = Some(Vec::new()),
                Some(Ok(Event::InitApply(item))) => {
                    listing.get_or_insert_default().push((id(&item), reduce(&item)))
                }
                Some(Ok(Event::InitDone)) => report(Change::Listed(listing.take().unwrap_or_default())),
                Some(Ok(Event::Apply(item))) => report(Change::Applied(id(&item), reduce(&item))),
                Some(Ok(Event::Delete(item))) => report(Change::Deleted(id(&item), reduce(&item))),
                Some(Err(error)) => break classify(error),
                None => break ApiError::new(Class::Unavailable, "the list did not arrive in time"),
            }
        };
        failures =
            if listing.is_none() && started.elapsed() > RETRY.after(u32::MAX) { 1 } else { failures + 1 };
        // The first failures are routine: an expired watch, or a new CRD whose storage is starting.
        // Whoever watches knows whether a missing kind is news.
        if failures == 5 && error.class != Class::NotFound {
            tracing::warn!(kind = resource.kind, %error, "cannot watch; still trying");
        }
        report(Change::Failed(error));
        tokio::time::sleep(RETRY.after(failures)).await;
    }
}

/// The latest state of one object.
pub struct Single {
    pub resource: Arc<Resource>,
    state: tokio::sync::watch::Receiver<Option<Value>>,
    _task: AbortOnDropHandle<()>,
}

impl Single {
    pub fn watch(client: &Client, resource: Arc<Resource>, namespace: &str, name: &str) -> Self {
        let (sender, state) = tokio::sync::watch::channel(None);
        let report = move |change: Change<Value>| {
            sender.send_replace(Some(match change {
                Change::Listed(mut objects) => objects.pop().map(|(_, object)| object).unwrap_or_default(),
                Change::Applied(_, object) => object,
                Change::Deleted(..) => Value::Null,
                Change::Failed(_) => return,
            }));
        };
        let filter = Filter::Single(ObjectId::new(resource.group_kind(), namespace, name));
        let task = tokio::spawn(watch(client.clone(), resource.clone(), filter, Value::clone, report));
        Self { resource, state, _task: AbortOnDropHandle::new(task) }
    }

    /// `None` until it has been listed, and null while it does not exist.
    pub fn current(&mut self) -> Option<Value> {
        self.state.borrow_and_update().clone()
    }

    pub async fn changed(&mut self) {
        if self.state.changed().await.is_err() {
            std::future::pending().await
        }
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

#[derive(Clone, Debug)]
struct Item {
    metadata: ObjectMeta,
    raw: Box<RawValue>,
}

impl<'de> Deserialize<'de> for Item {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        #[derive(Deserialize)]
        struct Head {
            metadata: Identity,
        }
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Identity {
            namespace: Option<String>,
            name: Option<String>,
            resource_version: Option<String>,
        }
        let raw = Box::<RawValue>::deserialize(deserializer)?;
        let Head { metadata: Identity { namespace, name, resource_version } } =
            serde_json::from_str(raw.get()).map_err(serde::de::Error::custom)?;
        let metadata = ObjectMeta { namespace, name, resource_version, ..ObjectMeta::default() };
        Ok(Self { metadata, raw })
    }
}

impl Item {
    /// One object nested too deeply to read must not end the watch of its whole kind.
    fn object(&self) -> Value {
        serde_json::from_str(self.raw.get())
            .unwrap_or_else(|_| serde_json::json!({"metadata": self.metadata}))
    }
}

impl kube::Resource for Item {
    type DynamicType = Arc<Resource>;
    type Scope = DynamicResourceScope;

    fn kind(resource: &Arc<Resource>) -> Cow<'_, str> {
        resource.kind.as_str().into()
    }

    fn group(resource: &Arc<Resource>) -> Cow<'_, str> {
        resource.group.as_str().into()
    }

    fn version(resource: &Arc<Resource>) -> Cow<'_, str> {
        resource.version.as_str().into()
    }

    fn plural(resource: &Arc<Resource>) -> Cow<'_, str> {
        resource.plural.as_str().into()
    }

    fn meta(&self) -> &ObjectMeta {
        &self.metadata
    }

    fn meta_mut(&mut self) -> &mut ObjectMeta {
        &mut self.metadata
    }
}
