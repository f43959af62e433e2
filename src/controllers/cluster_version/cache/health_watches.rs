//! Watches of what health gates need besides released objects: pods, their events, nodes and others' Services.
//! Each runs only while some gate asks for it, so a healthy release at rest has none.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    sync::{Arc, Weak},
    time::{Duration, Instant},
};

use jiff::Timestamp;
use k8s_openapi::api::core::v1 as core;
use parking_lot::Mutex;
use serde_json::Value;

use super::{Subscriptions, announce, lists};
use crate::{
    api::{
        names::{is_label_key, is_label_value},
        object_id::{JOB, ObjectId},
    },
    apply::health::{
        Need, Observed, has_address,
        pod::{Pod, lost_since},
        warning::Warning,
    },
    k8s::{
        client::Client,
        discovery::Resource,
        informer::{Change, Filter, Informer, SyncStatus},
    },
    util::json::Json,
};

/// Each watch takes a connection, so the further workloads of a namespace share one of all its pods.
const POD_WATCHES_IN_A_NAMESPACE: usize = 3;
/// A gate that the list alone opens has let go by then. Any longer, and pods would lag behind their workload's status.
const POD_WATCH_DELAY: Duration = Duration::from_millis(10);

/// Why there is no answer: the watch's error, or none while it lists.
type Pending = Option<String>;

type Warnings = Matches<Arc<Warning>>;

/// By namespace and selector.
type PodWatches = BTreeMap<(String, String), Weak<Watch<Pods>>>;

pub struct HealthWatches {
    client: Client,
    subscriptions: Subscriptions,
    pods: Mutex<PodWatches>,
    /// By namespace.
    warnings: Mutex<HashMap<String, Weak<Watch<Warnings>>>>,
    lost_nodes: Mutex<Weak<Watch<Matches<Timestamp>>>>,
    load_balancers: Mutex<Weak<Watch<Matches<()>>>>,
}

/// The watches that one object's gate uses. Dropping the last user of a watch ends it.
#[derive(Default)]
pub struct Observer {
    pods: Option<Arc<Watch<Pods>>>,
    warnings: Option<Arc<Watch<Warnings>>>,
    lost_nodes: Option<Arc<Watch<Matches<Timestamp>>>>,
    load_balancers: Option<Arc<Watch<Matches<()>>>>,
}

struct Watch<T> {
    table: Arc<Mutex<(SyncStatus, T)>>,
    _informer: Informer,
}

/// What a watch keeps. `Item` is what it reads of an object that matters.
trait Table: Default + Send + 'static {
    type Item: Send;

    /// Returns the released object that this is news for, if it is news; `Some(None)` stands for any.
    fn put(&mut self, id: ObjectId, item: Self::Item) -> Option<Option<ObjectId>>;
    fn remove(&mut self, id: &ObjectId) -> Option<Option<ObjectId>>;
}

impl HealthWatches {
    pub(super) fn new(client: Client, subscriptions: Subscriptions) -> Self {
        let (pods, warnings, lost_nodes, load_balancers) = Default::default();
        Self { client, subscriptions, pods, warnings, lost_nodes, load_balancers }
    }

    /// Starts the watches that the answer takes. `uid` is the live object's, and `manifest` has its selector.
    pub fn observe(
        &self,
        observer: &mut Observer,
        need: Need,
        id: &ObjectId,
        manifest: impl FnOnce() -> Value,
        uid: &str,
    ) -> Result<Observed, Pending> {
        if need == Need::LoadBalancers {
            let start = || {
                self.shared::<core::Service, _>(&self.load_balancers, |service| {
                    has_address(service).then_some(())
                })
            };
            let has_load_balancers =
                observer.load_balancers.get_or_insert_with(start).read(|all| !all.0.is_empty())?;
            return Ok(Observed { has_load_balancers, ..Observed::default() });
        }
        let is_own = |pod: &&Arc<Pod>| pod.workload_uid.as_ref().is_none_or(|owner| **owner == *uid);
        let pods: Vec<Arc<Pod>> =
            observer.pods.get_or_insert_with(|| self.pods_of(id, manifest)).read(|pods| {
                pods.by_workload
                    .get(id)
                    .into_iter()
                    .flat_map(BTreeMap::values)
                    .filter(is_own)
                    .cloned()
                    .collect()
            })?;
        // The pods of a lost node are marked as not ready, or are never seen to go.
        let may_be_lost =
            |pod: &Arc<Pod>| !pod.node.is_empty() && !pod.has_ended && (!pod.is_ready() || pod.terminating);
        if observer.lost_nodes.is_none() && pods.iter().any(may_be_lost) {
            observer.lost_nodes = Some(self.shared::<core::Node, _>(&self.lost_nodes, lost_since));
        }
        let placed = |lost: &Matches<Timestamp>| {
            pods.iter().map(|pod| (pod.clone(), lost.0.get(&pod.node).copied())).collect()
        };
        let pods = match &observer.lost_nodes {
            Some(nodes) => nodes.read(placed)?,
            None => placed(&Matches::default()),
        };
        Ok(Observed { pods, ..Observed::default() })
    }

    /// Adds what events say of a workload that is waited for. They only explain, so nothing waits for their list.
    pub fn add_warnings(&self, observer: &mut Observer, observed: &mut Observed, namespace: &str, uid: &str) {
        let watch = observer.warnings.get_or_insert_with(|| {
            let mut watches = self.warnings.lock();
            watches.retain(|_, watch| watch.strong_count() > 0);
            watches.get(namespace).and_then(Weak::upgrade).unwrap_or_else(|| {
                let filter = Filter::with_fields("type=Warning").in_namespace(namespace);
                let watch = self
                    .start(Resource::of::<core::Event>(), filter, |event| Warning::of(event).map(Arc::new));
                watches.insert(namespace.into(), Arc::downgrade(&watch));
                watch
            })
        });
        let uids: HashSet<&str> = observed.pods.iter().map(|(pod, _)| &*pod.uid).chain([uid]).collect();
        let own = |all: &Warnings| {
            all.0.values().filter(|warning| uids.contains(&*warning.about)).cloned().collect()
        };
        observed.warnings = watch.read(own).unwrap_or_default();
        observed.warnings.sort_by(|left, right| (left.time, &left.text).cmp(&(right.time, &right.text)));
    }

    fn pods_of(&self, workload: &ObjectId, manifest: impl FnOnce() -> Value) -> Arc<Watch<Pods>> {
        let (mut watches, namespace) = (self.pods.lock(), workload.namespace());
        watches.retain(|_, watch| watch.strong_count() > 0);
        let is_crowded =
            watches.keys().filter(|(other, _)| other == namespace).count() >= POD_WATCHES_IN_A_NAMESPACE;
        let key =
            (namespace.to_owned(), if is_crowded { String::new() } else { selector(workload, &manifest()) });
        let known = watches.get(&(key.0.clone(), String::new())).or(watches.get(&key));
        known.and_then(Weak::upgrade).unwrap_or_else(|| {
            let filter = if key.1.is_empty() { Filter::all() } else { Filter::labelled(&key.1) };
            let read = |pod: &Value| Pod::of(pod, Instant::now(), Timestamp::now());
            let filter = filter.in_namespace(namespace).watched_after(POD_WATCH_DELAY);
            let watch = self.start(Resource::of::<core::Pod>(), filter, read);
            watches.insert(key, Arc::downgrade(&watch));
            watch
        })
    }

    fn shared<K: kube::Resource<DynamicType = (), Scope: 'static>, T: Table>(
        &self,
        slot: &Mutex<Weak<Watch<T>>>,
        read: fn(&Value) -> Option<T::Item>,
    ) -> Arc<Watch<T>> {
        let mut slot = slot.lock();
        let watch = slot.upgrade().unwrap_or_else(|| self.start(Resource::of::<K>(), Filter::all(), read));
        *slot = Arc::downgrade(&watch);
        watch
    }

    fn start<T: Table>(
        &self,
        resource: Arc<Resource>,
        filter: Filter,
        read: fn(&Value) -> Option<T::Item>,
    ) -> Arc<Watch<T>> {
        let table = Arc::<Mutex<(SyncStatus, T)>>::default();
        let handle = {
            let (table, subscriptions, resource) =
                (table.clone(), self.subscriptions.clone(), resource.clone());
            move |change| {
                let news = take_in(&mut table.lock(), change);
                news.into_iter().for_each(|changed| announce(&subscriptions, changed, &resource));
            }
        };
        Arc::new(Watch { table, _informer: Informer::start(&self.client, resource, filter, read, handle) })
    }
}

fn take_in<T: Table>(
    (status, table): &mut (SyncStatus, T),
    change: Change<Option<T::Item>>,
) -> Option<Option<ObjectId>> {
    status.observe(&change);
    match change {
        Change::Listed(objects) => {
            *table = T::default();
            for (id, item) in objects {
                item.and_then(|item| table.put(id, item));
            }
            Some(None)
        }
        Change::Failed(_) => Some(None),
        Change::Applied(id, Some(item)) => table.put(id, item),
        Change::Applied(id, None) | Change::Deleted(id, _) => table.remove(&id),
    }
}

impl<T> Watch<T> {
    fn read<R>(&self, look: impl FnOnce(&T) -> R) -> Result<R, Pending> {
        let (status, table) = &*self.table.lock();
        lists(status).map(|_| look(table))
    }
}

#[derive(Default)]
struct Pods {
    by_workload: HashMap<ObjectId, BTreeMap<Box<str>, Arc<Pod>>>,
    workloads: HashMap<Box<str>, ObjectId>,
}

impl Table for Pods {
    type Item = Pod;

    fn put(&mut self, id: ObjectId, pod: Pod) -> Option<Option<ObjectId>> {
        let workload = pod.workload.clone();
        let earlier = self.by_workload.get(&workload).and_then(|pods| pods.get(id.name())).cloned();
        let pod = Arc::new(pod.following(earlier.as_deref(), Instant::now()));
        self.remove(&id);
        self.workloads.insert(pod.name.clone(), workload.clone());
        self.by_workload.entry(workload.clone()).or_default().insert(pod.name.clone(), pod.clone());
        (earlier != Some(pod)).then_some(Some(workload))
    }

    fn remove(&mut self, id: &ObjectId) -> Option<Option<ObjectId>> {
        let workload = self.workloads.remove(id.name())?;
        let pods = self.by_workload.get_mut(&workload)?;
        pods.remove(id.name());
        if pods.is_empty() {
            self.by_workload.remove(&workload);
        }
        Some(Some(workload))
    }
}

/// The objects of a kind for which something holds, by `namespace/name` or name.
struct Matches<T>(HashMap<Box<str>, T>);

impl<T> Default for Matches<T> {
    fn default() -> Self {
        Self(HashMap::new())
    }
}

impl<T: PartialEq + Send + 'static> Table for Matches<T> {
    type Item = T;

    fn put(&mut self, id: ObjectId, item: T) -> Option<Option<ObjectId>> {
        let is_news = self.0.get(&key(&id)) != Some(&item);
        self.0.insert(key(&id), item);
        is_news.then_some(None)
    }

    fn remove(&mut self, id: &ObjectId) -> Option<Option<ObjectId>> {
        self.0.remove(&key(id)).map(|_| None)
    }
}

fn key(id: &ObjectId) -> Box<str> {
    format!("{}/{}", id.namespace(), id.name()).trim_start_matches('/').into()
}

/// It may match too much, since pods are told apart by their owners.
fn selector(workload: &ObjectId, object: &Value) -> String {
    let labels = object["spec"]["selector"]["matchLabels"].as_object().into_iter().flatten();
    let mut labels: Vec<(&str, &str)> = labels.map(|(key, value)| (key.as_str(), value.text())).collect();
    if workload.is(JOB) && object["spec"]["manualSelector"] != true {
        labels = vec![("batch.kubernetes.io/job-name", workload.name())];
    }
    labels.retain(|(key, value)| is_label_key(key) && is_label_value(value));
    labels.iter().map(|(key, value)| format!("{key}={value}")).collect::<Vec<_>>().join(",")
}
