//! The one way to delete a released object. Pruning, delete manifests, replacing and rollback all end
//! in [`Deleter::delete`], which asks the [`guards`] first.

mod contents;
mod dependents;
mod generated_secrets;
pub mod guards;
pub mod keep_reason;
pub mod live;
pub mod operator;
pub mod order;
pub mod retention;
mod stateful_set;
pub mod stuck_pod;
mod usage;
pub mod users;

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

use dependents::Dependents;
use futures::{StreamExt, TryStreamExt, stream};
use generated_secrets::Content;
use guards::{Subject, Surroundings};
use keep_reason::KeepReason;
use live::Live;
use order::Step;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::sync::OnceCell;
use users::{Users, referrers::Referrers};

use super::Applier;
use crate::{
    api::object_id::{ObjectId, STATEFUL_SET},
    k8s::{
        dynamic_api::{DynamicApi, Propagation},
        error::{ApiError, Class},
    },
    manifest::Manifest,
};

/// How often an object is judged again because it changed before it could be deleted.
const TRIES: usize = 5;
const CONCURRENT_READS: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Cause {
    /// The release no longer has the object, after an upgrade or a rollback.
    Prune,
    DeleteManifest,
    /// It is created again at once, to change an immutable field.
    Replace,
}

/// Why an object is to be deleted, and what the caller knows that the object does not show.
#[derive(Clone, Debug)]
pub struct DeleteRequest {
    pub cause: Cause,
    /// The caller's own reason to keep it.
    pub keep: Option<KeepReason>,
    /// It existed before the release took it, or may have.
    pub adopted: bool,
    /// The move is forwards, from a completed release that had the object.
    pub may_prune_adopted: bool,
    /// An object that goes before this one, and still waits for its finalizers.
    pub finalizing: Option<ObjectId>,
    /// The object that will stand in its place.
    pub replacement: Option<Value>,
}

impl DeleteRequest {
    pub fn new(cause: Cause) -> Self {
        Self {
            cause,
            keep: None,
            adopted: false,
            may_prune_adopted: false,
            finalizing: None,
            replacement: None,
        }
    }

    /// A replaced StatefulSet leaves its pods and claims to the new one.
    fn orphans(&self, id: &ObjectId) -> bool {
        self.cause == Cause::Replace && id.is(STATEFUL_SET)
    }
}

/// The default is an object that was gone already.
#[derive(Default)]
pub struct Deletion {
    pub deleted: bool,
    /// Why it is still there.
    pub stays: Option<KeepReason>,
}

/// Deletes objects that go together. It reads each part of the cluster once, so it must not live long.
pub struct Deleter {
    applier: Arc<Applier>,
    release: Arc<str>,
    dry_run: bool,
    /// Every object that is meant to go.
    departing: HashSet<ObjectId>,
    /// Those that are dropped and stay, so that nothing may take them along.
    kept: Vec<Live>,
    /// Those that are dropped and have owners, which must wait for as long as they do.
    owned: Vec<Live>,
    /// Those whose delete manifests are about to act.
    imminent: HashSet<ObjectId>,
    /// For a dry run: the manifests that will be in force by then.
    forecast: Option<Vec<Arc<Manifest>>>,
    deleted: Mutex<HashSet<ObjectId>>,
    dependents: PerNamespace<Dependents>,
    owned_dependents: PerNamespace<Dependents>,
    users: PerNamespace<Users>,
    own_roles: PerNamespace<HashSet<ObjectId>>,
    referrers: OnceCell<Referrers>,
    rights_in_use: OnceCell<HashMap<ObjectId, KeepReason>>,
    finalizing: OnceCell<Option<Live>>,
}

impl Deleter {
    pub fn new(applier: Arc<Applier>, release: Arc<str>, dry_run: bool) -> Self {
        Self {
            applier,
            release,
            dry_run,
            departing: HashSet::new(),
            kept: Vec::new(),
            owned: Vec::new(),
            imminent: HashSet::new(),
            forecast: None,
            deleted: Mutex::default(),
            dependents: PerNamespace::new(),
            owned_dependents: PerNamespace::new(),
            users: PerNamespace::new(),
            own_roles: PerNamespace::new(),
            referrers: OnceCell::new(),
            rights_in_use: OnceCell::new(),
            finalizing: OnceCell::new(),
        }
    }

    pub fn of_all(self, departing: HashSet<ObjectId>) -> Self {
        Self { departing, ..self }
    }

    pub fn sparing(self, kept: Vec<Live>, owned: Vec<Live>) -> Self {
        Self { kept, owned, ..self }
    }

    pub fn expecting(self, imminent: HashSet<ObjectId>) -> Self {
        Self { imminent, ..self }
    }

    pub fn after_rollout_of(self, forecast: Option<Vec<Arc<Manifest>>>) -> Self {
        Self { forecast, ..self }
    }

    /// Deletes the object unless a guard objects, and only if it is still as the guards saw it.
    pub async fn delete(&self, request: &DeleteRequest, mut live: Live) -> Result<Deletion, ApiError> {
        for _ in 0..TRIES {
            if let Some(reason) = self.judge(request, &live).await? {
                return Ok(Deletion { deleted: false, stays: Some(reason) });
            }
            match self.send(request, &live).await {
                Err(error) if error.class == Class::Conflict => {}
                result => return result,
            }
            let is_same = |now: &Live| (&now.uid, &now.release) == (&live.uid, &live.release);
            let Some(now) = self.read(&live.id).await?.filter(is_same) else {
                return Ok(Deletion::default());
            };
            live = now;
        }
        Err(ApiError::new(Class::Conflict, "the object keeps changing while it is deleted"))
    }

    /// The first guard's objection. The cluster is asked only about an object that gives no reason itself.
    pub async fn judge(&self, request: &DeleteRequest, live: &Live) -> Result<Option<KeepReason>, ApiError> {
        if request.cause == Cause::DeleteManifest
            && let Some(other) = self.applier.owners.unread_release()
        {
            let why = format!("the objects of ClusterVersion {other} are not known yet");
            return Err(ApiError::new(Class::Unavailable, why));
        }
        let mut around = Surroundings {
            other_owner: self.applier.owners.other_owner_within(&self.release, live),
            ..Surroundings::default()
        };
        let reason = guards::check(&Subject { request, live, around: &around });
        if reason.as_ref().is_some_and(|reason| !matches!(reason, KeepReason::AwaitsFinalizer(_))) {
            return Ok(reason);
        }
        let scope = live.id.namespace();
        let dependents = self
            .dependents
            .get(scope, Dependents::list(&self.applier, &self.release, scope, &self.kept))
            .await?;
        let (dependents, reproducible) = self.split_dependents(&dependents, live).await?;
        let of_others = |dependent: &&Live| self.applier.owners.other_owner_within(&self.release, dependent);
        around.other_owner = dependents.iter().find_map(of_others);
        around.dependent = dependents.first().map(|dependent| dependent.id.clone());
        if request.cause == Cause::DeleteManifest {
            around.marked_within = match dependents.iter().find(|dependent| dependent.foreign_mark.is_some())
            {
                Some(dependent) => Some(dependent.id.clone()),
                None => contents::first_marked(&self.applier, live).await?,
            };
        }
        around.is_operators = self.is_operators(live).await?;
        if request.cause != Cause::Replace {
            around.used = match self.use_of(&live.id).await? {
                None => self.use_of_dependents(live, reproducible).await?,
                used => used,
            };
        }
        Ok(guards::check(&Subject { request, live, around: &around }))
    }

    /// What the object would take with it: what is precious, and the Secrets that can be made again.
    async fn split_dependents<'a>(
        &self,
        dependents: &'a Dependents,
        owner: &Live,
    ) -> Result<(Vec<&'a Live>, Vec<&'a Live>), ApiError> {
        let (mut precious, mut reproducible) = (Vec::new(), Vec::new());
        for dependent in dependents.of(&owner.uid) {
            if dependents.is_generated_secret(dependent) && self.is_reproducible(dependent).await? {
                reproducible.push(dependent);
            } else {
                precious.push(dependent);
            }
        }
        Ok((precious, reproducible))
    }

    async fn is_reproducible(&self, secret: &Live) -> Result<bool, ApiError> {
        for owner in &secret.owners {
            let id = ObjectId::new((&owner.group, &owner.kind), secret.id.namespace(), &owner.name);
            let is_reproducible = match generated_secrets::content(id.group_kind()) {
                Content::Reproducible => true,
                Content::ReproducibleIf(holds) => self.get(&id).await?.as_ref().is_some_and(holds),
                Content::Unknown => false,
            };
            if !is_reproducible {
                return Ok(false);
            }
        }
        Ok(true)
    }

    async fn send(&self, request: &DeleteRequest, live: &Live) -> Result<Deletion, ApiError> {
        self.deleted.lock().insert(live.id.clone());
        if self.dry_run {
            return Ok(Deletion { deleted: true, stays: None });
        }
        let Some(objects) = self.objects(&live.id)? else { return Ok(Deletion::default()) };
        let (client, orphans) = (&self.applier.client, request.orphans(&live.id));
        if let Some(replacement) = request.replacement.as_ref().filter(|_| orphans) {
            stateful_set::relabel_pods(client, live, replacement).await?;
        }
        let preconditions = json!({"uid": live.uid, "resourceVersion": live.resource_version});
        let propagation = if orphans { Propagation::Orphan } else { Propagation::Background };
        let Some(answer) = objects.delete(live.id.name(), preconditions, propagation).await? else {
            return Ok(Deletion::default());
        };
        let answer = Live::of(live.id.clone(), &answer);
        Ok(Deletion {
            deleted: true,
            stays: answer.is_finalizing().then_some(KeepReason::Terminating(answer.finalizers)),
        })
    }

    /// `None` if the object cannot exist.
    fn objects(&self, id: &ObjectId) -> Result<Option<DynamicApi>, ApiError> {
        let mapper = self.applier.discovery.latest();
        match mapper.preferred(id.group_kind()) {
            Some(resource) if resource.namespaced && id.namespace().is_empty() => Ok(None),
            Some(resource) => Ok(Some(self.applier.client.api(&resource, id.namespace()))),
            None if mapper.is_stale(id.group_kind().0) => {
                Err(ApiError::new(Class::Unavailable, "its API group does not answer"))
            }
            None => Ok(None),
        }
    }

    async fn get(&self, id: &ObjectId) -> Result<Option<Value>, ApiError> {
        let Some(objects) = self.objects(id)? else { return Ok(None) };
        objects.get(id.name()).await
    }

    pub async fn read(&self, id: &ObjectId) -> Result<Option<Live>, ApiError> {
        Ok(self.get(id).await?.map(|object| Live::of(id.clone(), &object)))
    }

    async fn read_departing(&self, is_wanted: fn(&ObjectId) -> bool) -> Result<Vec<Live>, ApiError> {
        let ids: Vec<ObjectId> = self.departing.iter().filter(|id| is_wanted(id)).cloned().collect();
        let reads = stream::iter(ids).map(|id| async move { self.read(&id).await });
        let found: Vec<Option<Live>> = reads.buffered(CONCURRENT_READS).try_collect().await?;
        Ok(found.into_iter().flatten().collect())
    }

    /// A departing object with finalizers, which needs its controller until it is gone.
    pub async fn first_with_finalizers(&self) -> Result<Option<&Live>, ApiError> {
        let find = async || {
            let found = self.read_departing(|id| Step::of_kind(id.group_kind()) < Step::Workloads).await?;
            let held = found.into_iter().filter(|live| !live.finalizers.is_empty());
            Ok::<_, ApiError>(held.min_by_key(|live| (!self.is_going(live), live.id.clone())))
        };
        Ok(self.finalizing.get_or_try_init(find).await?.as_ref())
    }

    async fn is_operators(&self, live: &Live) -> Result<bool, ApiError> {
        let Applier { client, operator, .. } = &*self.applier;
        if !live.is_role() {
            return operator.runs_on(client, live).await;
        }
        for namespace in ["", &operator.namespace, live.id.namespace()] {
            if self.own_roles.get(namespace, operator.roles(client, namespace)).await?.contains(&live.id) {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Whether a stage does well to wait for this object with finalizers to go.
    pub fn is_going(&self, live: &Live) -> bool {
        (live.deleted_at.is_some() || self.imminent.contains(&live.id)) && !live.is_overdue()
    }
}

/// What was read about each namespace. The empty one stands for the whole cluster.
struct PerNamespace<T>(Mutex<HashMap<String, Arc<OnceCell<Arc<T>>>>>);

impl<T> PerNamespace<T> {
    fn new() -> Self {
        Self(Mutex::default())
    }

    async fn get(
        &self,
        namespace: &str,
        read: impl Future<Output = Result<T, ApiError>>,
    ) -> Result<Arc<T>, ApiError> {
        let cell = self.0.lock().entry(namespace.into()).or_default().clone();
        cell.get_or_try_init(|| async { read.await.map(Arc::new) }).await.cloned()
    }
}
