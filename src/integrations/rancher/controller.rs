//! Fills the Rancher caches, and writes each cluster's Pod Security Secret from the stored cluster.
//! Admission writes nothing, so a denied request or a dry run leaves no trace.

mod step;

use std::{collections::HashSet, sync::Arc};

use base64::{Engine, prelude::BASE64_STANDARD};
use parking_lot::Mutex;
use serde_json::{Value, json};
use step::{Observed, Step};
use tokio::task::JoinSet;

use super::{
    Shared,
    cache::{CLUSTER, PSA_SECRET, State, TEMPLATE, WATCHED_KINDS},
    pod_security,
    pod_security::{File, Spec},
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
    /// Clusters whose Secret is upstream's and differs from the template. It waits for their next update.
    inherited: Mutex<HashSet<ObjectId>>,
}

pub fn start(
    shared: Arc<Shared>,
    client: Client,
    controller: Controller,
    readiness: Part,
    tasks: &mut JoinSet<()>,
) {
    tasks.spawn(watch(shared.clone(), client.clone(), controller.queue(), readiness));
    let context = Arc::new(Context { shared, client, inherited: Mutex::default() });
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
    let name = format!("{}{}", id.name(), pod_security::SECRET_SUFFIX);
    let is_inherited = context.inherited.lock().contains(&id);
    let observed = Observed::of(&context.shared.state.lock(), &id, &name, is_inherited);
    let has_unwatched_secret = observed.needs_lookup() && context.secrets(&id).get(&name).await?.is_some();
    match observed.next_step(has_unwatched_secret) {
        Step::Nothing => {}
        Step::WriteSecret(file) => context.write_secret(&id, &name, &file).await?,
        Step::Remount => context.remount(&id).await?,
        Step::Inherit => drop(context.inherited.lock().insert(id)),
        Step::DeleteSecret => {
            context.delete_secret(&id, &name).await?;
            context.inherited.lock().remove(&id);
        }
    }
    Ok(Action::await_change())
}

impl Context {
    /// The cluster is read afresh, since its cache may be behind that of the Secrets.
    async fn delete_secret(&self, id: &ObjectId, name: &str) -> Result<(), ApiError> {
        let Some(live) = self.secrets(id).get(name).await?.filter(|live| is_marked_for(live, id)) else {
            return Ok(());
        };
        let cluster = self.client.api(&CLUSTER.resource(), id.namespace()).get(id.name()).await?;
        if cluster.is_some_and(|cluster| !pod_security::mounted(&cluster).is_empty()) {
            return Ok(());
        }
        tracing::info!(cluster = %id, "deleting the Pod Security Secret");
        self.secrets(id)
            .delete(name, json!({"uid": live["metadata"]["uid"]}), Propagation::Background)
            .await
            .map(drop)
    }

    fn secrets(&self, cluster: &ObjectId) -> DynamicApi {
        self.client.api(&PSA_SECRET.resource(), cluster.namespace())
    }

    async fn write_secret(&self, id: &ObjectId, name: &str, file: &File) -> Result<(), ApiError> {
        let live = self.secrets(id).get(name).await?;
        if live.as_ref().is_some_and(|live| !is_marked_for(live, id)) {
            return Err(ApiError::new(
                Class::Denied,
                format!("Secret {name} exists and is not marked for this cluster"),
            ));
        }
        let secret = json!({
            "apiVersion": "v1",
            "kind": "Secret",
            "metadata": {"name": name, "labels": {MANAGED_LABEL: "true", pod_security::BACKUP_LABEL: "true"}, "annotations": {pod_security::AUTHORIZED: id.name()}},
            "data": {pod_security::KEY: BASE64_STANDARD.encode(&file.content)},
        });
        tracing::info!(cluster = %id, "writing the Pod Security Secret");
        self.secrets(id).apply(name, &secret).await.map(drop)
    }

    /// The template has changed. The cluster's hash moves first, and its Secret follows.
    async fn remount(&self, id: &ObjectId) -> Result<(), ApiError> {
        let clusters = self.client.api(&CLUSTER.resource(), id.namespace());
        let Some(live) = clusters.get(id.name()).await?.filter(pod_security::applies) else { return Ok(()) };
        let mut cluster = live.clone();
        let file = self.shared.state.lock().pod_security_file(&Spec::of(&cluster));
        if file.and_then(|file| pod_security::mount(&mut cluster, file.as_ref())).is_err() || cluster == live
        {
            return Ok(());
        }
        tracing::info!(cluster = %id, "bringing the cluster up to its Pod Security template");
        cluster.remove_at("/metadata", "managedFields");
        clusters.update(id.name(), &cluster).await.map(drop)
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
    secret["metadata"]["annotations"][pod_security::AUTHORIZED] == cluster.name()
        || secret["metadata"]["labels"][MANAGED_LABEL].is_string()
}
