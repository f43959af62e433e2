//! Fills the Rancher caches, and writes each cluster's Pod Security Secret from the stored cluster.
//! Admission writes nothing, so a denied request or a dry run leaves no trace. Nothing here writes to a cluster.

mod step;

use std::{collections::HashMap, sync::Arc, time::Instant};

use base64::{Engine, prelude::BASE64_STANDARD};
use parking_lot::Mutex;
use serde_json::{Value, json};
use step::{Observed, Pending, Step};
use tokio::task::JoinSet;

use super::{
    Shared,
    cache::{CLUSTER, PSA_SECRET, State, TEMPLATE, WATCHED_KINDS},
    pod_security,
    pod_security::{File, Secret},
};
use crate::{
    api::object_id::ObjectId,
    k8s::{
        client::Client,
        controller::{Action, Controller, Queue},
        dynamic_api::{DynamicApi, Propagation},
        error::{ApiError, Class},
        informer::{Change, Filter, IfMissing, InformerSet},
    },
    telemetry::probes::Part,
    util::json::Json,
};

/// Marks the Secrets that mainstay looks after.
const MANAGED_LABEL: &str = "mainstay.dev/pod-security";

struct Context {
    shared: Arc<Shared>,
    client: Client,
    /// Clusters that have been seen to read their Secret, with the file that each mounted. The Secret goes when they
    /// stop, even if it is upstream's.
    readers: Mutex<HashMap<ObjectId, Option<File>>>,
    pending: Mutex<HashMap<ObjectId, Pending>>,
}

pub fn start(
    shared: Arc<Shared>,
    client: Client,
    controller: Controller,
    readiness: Part,
    tasks: &mut JoinSet<()>,
) {
    tasks.spawn(watch(shared.clone(), client.clone(), controller.queue(), readiness));
    let context = Arc::new(Context { shared, client, readers: Mutex::default(), pending: Mutex::default() });
    tasks.spawn(controller.run(reconcile, |context| all_keys(&context.shared.state.lock()), context));
}

/// Fills the cache, on every replica, and queues the clusters that each change concerns.
async fn watch(shared: Arc<Shared>, client: Client, queue: Queue, readiness: Part) {
    let mut informers = InformerSet::new(client, readiness);
    for watched in WATCHED_KINDS {
        let filter =
            if watched.kind == PSA_SECRET.kind { Filter::labelled(MANAGED_LABEL) } else { Filter::all() };
        // Rancher creates its CRDs when it starts, which may be later.
        informers.start(watched, filter, IfMissing::Empty, watched.reduce);
    }
    loop {
        let (kind, change) = informers.next().await;
        let mut state = shared.state.lock();
        let changed = match change {
            Change::Applied(id, object) if state.records.get(&id).is_some_and(|known| *known == object) => {
                continue;
            }
            Change::Applied(id, object) => {
                state.records.insert(id.clone(), object);
                Some(id)
            }
            Change::Deleted(id, _) => state.records.remove_entry(&id).map(|(id, _)| id),
            Change::Listed(objects) => {
                state.records.retain(|id, _| !id.is(kind));
                state.records.extend(objects);
                None
            }
            Change::Failed(_) => continue,
        };
        state.synced = informers.unsynced().next().is_none();
        state.has_listed_clusters = informers.status(CLUSTER.kind).is_some_and(|status| status.lists() > 0);
        match changed.filter(|_| kind != TEMPLATE.kind) {
            Some(id) => queue.extend(cluster_of(&id).filter(|_| may_reconcile(&state))),
            None => queue.extend(all_keys(&state)),
        }
        shared.changed.send_replace(());
    }
}

/// Until clusters have really been listed, no Secret may be taken for an orphan.
fn may_reconcile(state: &State) -> bool {
    state.synced && state.has_listed_clusters
}

fn all_keys(state: &State) -> Vec<ObjectId> {
    if may_reconcile(state) { state.records.keys().filter_map(cluster_of).collect() } else { Vec::new() }
}

/// `id` is a provisioning cluster, which may be gone.
async fn reconcile(id: ObjectId, context: Arc<Context>) -> Result<Action, ApiError> {
    let earlier = context.readers.lock().get(&id).cloned();
    let observed = Observed::of(&context.shared.state.lock(), &id, earlier.clone().flatten());
    if observed.is_read {
        context.readers.lock().insert(id.clone(), observed.mounted_file.clone());
    }
    let Some(step) = observed.next_step(earlier.is_some()) else {
        context.pending.lock().remove(&id);
        return Ok(Action::await_change());
    };
    let name = pod_security::secret_name(id.name());
    let live = context.secrets(&id).get(&name).await?;
    let version = live.as_ref().map_or("", |live| live["metadata"]["resourceVersion"].text());
    let now = Instant::now();
    let pending = Pending::after(context.pending.lock().remove(&id), &step, version, now);
    let remaining = pending.remaining(now);
    context.pending.lock().insert(id.clone(), pending);
    if !remaining.is_zero() {
        return Ok(Action::requeue(remaining));
    }
    match (step, live) {
        (Step::Write(file), live) => context.write_secret(&id, &name, live, &file).await?,
        (Step::Adopt(file), Some(live)) => context.adopt_secret(&id, &name, &live, &file).await?,
        (Step::Adopt(_), None) => {}
        (Step::Delete, live) => {
            if let Some(live) = live {
                context.delete_secret(&id, &name, &live).await?;
            }
            context.readers.lock().remove(&id);
        }
    }
    context.pending.lock().remove(&id);
    Ok(Action::await_change())
}

impl Context {
    fn secrets(&self, cluster: &ObjectId) -> DynamicApi {
        self.client.api(&PSA_SECRET.resource(), cluster.namespace())
    }

    /// The cluster as it is now, since its cache may be behind that of the Secrets. Null if it is gone.
    async fn live_cluster(&self, id: &ObjectId) -> Result<Value, ApiError> {
        Ok(self.client.api(&CLUSTER.resource(), id.namespace()).get(id.name()).await?.unwrap_or_default())
    }

    /// The label brings the Secret into the cache, where admission sees that its hash need not move.
    async fn adopt_secret(
        &self,
        id: &ObjectId,
        name: &str,
        live: &Value,
        file: &File,
    ) -> Result<(), ApiError> {
        if !is_marked_for(live, id) || !Secret::of(live).has_settings_of(file) {
            return Ok(());
        }
        let metadata = json!({"labels": {MANAGED_LABEL: "true"}, "resourceVersion": live["metadata"]["resourceVersion"]});
        self.secrets(id).patch(name, &json!({"metadata": metadata})).await.map(drop)
    }

    async fn delete_secret(&self, id: &ObjectId, name: &str, live: &Value) -> Result<(), ApiError> {
        let is_shared = Secret::of(live).clusters.iter().any(|cluster| cluster != id.name());
        if is_shared || !is_marked_for(live, id) || pod_security::reads_secret(&self.live_cluster(id).await?)
        {
            return Ok(());
        }
        tracing::info!(cluster = %id, "deleting the Pod Security Secret");
        let unchanged =
            json!({"uid": live["metadata"]["uid"], "resourceVersion": live["metadata"]["resourceVersion"]});
        self.secrets(id).delete(name, unchanged, Propagation::Background).await.map(drop)
    }

    async fn write_secret(
        &self,
        id: &ObjectId,
        name: &str,
        live: Option<Value>,
        file: &File,
    ) -> Result<(), ApiError> {
        if live.as_ref().is_some_and(|live| !is_marked_for(live, id)) {
            return Err(ApiError::new(
                Class::Denied,
                format!("Secret {name} exists and is not marked for this cluster"),
            ));
        }
        if !pod_security::mounted_hashes(&self.live_cluster(id).await?).any(|hash| hash == file.hash) {
            return Ok(());
        }
        let mut clusters = live.as_ref().map(|live| Secret::of(live).clusters).unwrap_or_default();
        if !clusters.iter().any(|cluster| cluster == id.name()) {
            clusters.push(id.name().into());
        }
        let mut secret = json!({
            "apiVersion": "v1",
            "kind": "Secret",
            "metadata": {"name": name, "labels": {MANAGED_LABEL: "true", pod_security::BACKUP_LABEL: "true"}, "annotations": {pod_security::AUTHORIZED: clusters.join(",")}},
            "data": {pod_security::KEY: BASE64_STANDARD.encode(&file.content)},
        });
        tracing::info!(cluster = %id, "writing the Pod Security Secret");
        let Some(live) = live else { return self.secrets(id).create(&secret).await.map(drop) };
        secret.set(&["metadata", "resourceVersion"], live["metadata"]["resourceVersion"].clone());
        self.secrets(id).patch(name, &secret).await.map(drop)
    }
}

/// The cluster that an object is, or holds the file of.
fn cluster_of(id: &ObjectId) -> Option<ObjectId> {
    match id.name().strip_suffix(pod_security::SECRET_SUFFIX) {
        _ if id.is(CLUSTER.kind) => Some(id.clone()),
        Some(name) if id.is(PSA_SECRET.kind) => Some(CLUSTER.id(id.namespace(), name)),
        _ => None,
    }
}

fn is_marked_for(secret: &Value, cluster: &ObjectId) -> bool {
    Secret::of(secret).clusters.iter().any(|name| name == cluster.name())
        || secret["metadata"]["labels"][MANAGED_LABEL].is_string()
}
