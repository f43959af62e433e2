//! Fills the Rancher caches, and writes each cluster's Pod Security Secret from the stored cluster.
//! Admission writes nothing, so a denied request or a dry run leaves no trace.

use std::{
    collections::{BTreeSet, HashSet},
    sync::Arc,
    time::{Duration, Instant},
};

use base64::{Engine, prelude::BASE64_STANDARD};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::task::{JoinError, JoinSet};

use super::{
    Shared,
    cache::{CLUSTER, PSA_SECRET, TEMPLATE, WATCHED_KINDS, WatchedKind},
    pod_security,
    pod_security::File,
};
use crate::{
    api::object_id::{GroupKind, ObjectId},
    k8s::{
        client::Client,
        dynamic_api::Propagation,
        error::{ApiError, Class},
        informer::{Change, Filter, Informer},
        leadership::Leadership,
    },
    telemetry::probes::Part,
    util::{
        backoff::{Backoff, Retry},
        json::Json,
    },
};

/// Marks the Secrets that mainstay looks after.
const MANAGED_LABEL: &str = "mainstay.dev/pod-security";
const RETRY: Backoff = Backoff::new(200, 60);

struct Controller {
    shared: Arc<Shared>,
    client: Client,
    readiness: Part,
    unlisted: Mutex<HashSet<GroupKind<'static>>>,
    /// Until clusters have really been listed, no Secret may be taken for an orphan.
    knows_clusters: Mutex<bool>,
    dirty: Mutex<BTreeSet<ObjectId>>,
    /// Clusters whose Secret is upstream's and differs from the template. It waits for their next update.
    inherited: Mutex<HashSet<ObjectId>>,
}

/// Runs until a task crashes.
pub async fn run(
    shared: Arc<Shared>,
    client: Client,
    leadership: Arc<Leadership>,
    readiness: Part,
) -> JoinError {
    let unlisted = Mutex::new(WATCHED_KINDS.iter().map(|source| source.kind).collect());
    let controller = Arc::new(Controller {
        shared,
        client,
        readiness,
        unlisted,
        knows_clusters: false.into(),
        dirty: Mutex::default(),
        inherited: Mutex::default(),
    });
    let mut tasks = JoinSet::new();
    for source in WATCHED_KINDS {
        let (filter, taker) = (
            if source.kind == PSA_SECRET.kind { Filter::labelled(MANAGED_LABEL) } else { Filter::all() },
            controller.clone(),
        );
        let handle = move |change| taker.take_in(source, change);
        let mut informer =
            Informer::start(&controller.client, source.resource(), filter, source.reduce, handle);
        tasks.spawn(async move { crate::util::task::joined(Err(informer.crashed().await)) });
    }
    tasks.spawn(async move { controller.work(&leadership).await });
    loop {
        if let Some(Err(crash)) = tasks.join_next().await {
            return crash;
        }
    }
}

impl Controller {
    fn take_in(&self, source: &WatchedKind, change: Change<Value>) {
        let mut state = self.shared.state.lock();
        let changed = match change {
            Change::Applied(id, object) if state.objects.get(&id).is_some_and(|known| **known == object) => {
                return;
            }
            Change::Applied(id, object) => {
                state.objects.insert(id.clone(), object.into());
                Some(id)
            }
            Change::Deleted(id, _) => state.objects.remove_entry(&id).map(|(id, _)| id),
            Change::Listed(objects) => {
                state.objects.retain(|id, _| !id.is(source.kind));
                state.objects.extend(objects.into_iter().map(|(id, object)| (id, object.into())));
                *self.knows_clusters.lock() |= source.kind == CLUSTER.kind;
                None
            }
            // Rancher creates its CRDs when it starts, which may be later.
            Change::Failed(error)
                if error.class == Class::NotFound && self.unlisted.lock().contains(&source.kind) =>
            {
                None
            }
            Change::Failed(error) if error.class == Class::NotFound => return,
            Change::Failed(error) => return self.readiness.stuck(error.about_listing(source.kind.1)),
        };
        let mut unlisted = self.unlisted.lock();
        unlisted.remove(&source.kind);
        state.synced = unlisted.is_empty();
        if state.synced {
            self.readiness.done();
        }
        match changed.filter(|_| source.kind != TEMPLATE.kind) {
            Some(id) => self.dirty.lock().extend(cluster_of(&id)),
            None => self.dirty.lock().extend(state.objects.keys().filter_map(cluster_of)),
        }
        self.shared.changed.send_replace(());
    }

    async fn work(&self, leadership: &Leadership) {
        let mut role = leadership.subscribe();
        let (mut changes, mut retry) = (self.shared.changed.subscribe(), Retry::new(RETRY));
        let mut failed = BTreeSet::new();
        loop {
            let is_informed = self.shared.state.lock().synced && *self.knows_clusters.lock();
            let mut due = if is_informed { std::mem::take(&mut *self.dirty.lock()) } else { BTreeSet::new() };
            if !leadership.leads() {
                (due, failed) = Default::default();
            } else if retry.is_due(Instant::now()) {
                due.append(&mut failed);
            }
            for id in due {
                if let Err(error) = self.reconcile(&id).await {
                    tracing::warn!(cluster = %id, %error, "cannot reconcile the Pod Security Secret; will try again");
                    failed.insert(id);
                }
            }
            let now = Instant::now();
            if failed.is_empty() {
                retry.reset();
            } else if retry.is_due(now) {
                retry.fail(now);
            }
            let pause = retry.pending(now).map_or(Duration::MAX, |time| time - now);
            tokio::select! {
                _ = tokio::time::timeout(pause, changes.changed()) => {}
                Ok(()) = role.changed() => {
                    let state = self.shared.state.lock();
                    self.dirty.lock().extend(state.objects.keys().filter_map(cluster_of));
                }
            }
        }
    }

    async fn reconcile(&self, id: &ObjectId) -> Result<(), ApiError> {
        let name = format!("{}{}", id.name(), pod_security::SECRET_SUFFIX);
        let (cluster, secret, file) = {
            let state = self.shared.state.lock();
            let cluster = state.objects.get(id).cloned();
            let file = cluster
                .as_ref()
                .filter(|cluster| pod_security::applies(cluster))
                .map(|cluster| state.pod_security_file(cluster));
            (cluster, state.get(&PSA_SECRET, id.namespace(), &name).cloned(), file)
        };
        let hashes: Vec<&str> =
            cluster.iter().flat_map(|cluster| pod_security::mounted(cluster)).map(|(_, hash)| hash).collect();
        match file {
            Some(Ok(Some(file))) if hashes == [&file.hash] => {
                let wanted = json!({"hash": file.hash, "authorized": id.name(), "backup": "true"});
                if secret.as_deref() == Some(&wanted) {
                    Ok(())
                } else {
                    self.write_secret(id, &name, &file).await
                }
            }
            Some(Ok(Some(_))) if secret.is_some() || self.secrets(id).get(&name).await?.is_none() => {
                self.remount(id).await
            }
            _ if hashes.is_empty() && (secret.is_some() || self.inherited.lock().contains(id)) => {
                self.delete_secret(id, &name).await?;
                self.inherited.lock().remove(id);
                Ok(())
            }
            _ => {
                self.inherited.lock().extend((!hashes.is_empty() && secret.is_none()).then(|| id.clone()));
                Ok(())
            }
        }
    }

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

    fn secrets(&self, cluster: &ObjectId) -> crate::k8s::dynamic_api::DynamicApi {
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
        let file = self.shared.state.lock().pod_security_file(&cluster);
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
