//! Fills the cache, and carries out the rollout's steps.

mod rescue;

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
    time::Duration,
};

use k8s_openapi::api::core::v1::ObjectReference;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::task::JoinSet;

use super::{
    Shared,
    assignment::{ASSIGNMENT, FAILURE, Failure, Sidecars, annotate, annotation, revisions},
    cache::{CLUSTER, Cluster, DEFINITION, POD, State},
    inject::inject_these,
    instance::Instance,
    rollout::{Member, Step, next_step},
    status,
};
use crate::{
    api::{condition::wall_clock, object_id::ObjectId},
    k8s::{
        client::Client,
        controller::{Action, Controller, Queue},
        dynamic_api::{DynamicApi, Propagation},
        error::{ApiError, Class},
        events::{Event, Events},
        informer::{Change, Filter, IfMissing, InformerSet},
    },
    telemetry::probes::Part,
    util::json::Json,
};

/// How often the cache is looked at again while a trial or a deadline is running.
const TICK: Duration = Duration::from_secs(2);
const CACHE_TIMEOUT: Duration = Duration::from_secs(10);

struct Context {
    shared: Arc<Shared>,
    client: Client,
    events: Events,
    /// The definitions that each Cluster was last said to lack.
    reported: Mutex<HashMap<ObjectId, Vec<String>>>,
}

/// Whose turn it is depends on every Cluster, so there is one key for them all.
fn fleet() -> ObjectId {
    DEFINITION.id("", "*")
}

pub fn start(
    shared: Arc<Shared>,
    client: Client,
    events: Events,
    controller: Controller,
    readiness: Part,
    tasks: &mut JoinSet<()>,
) {
    let controller = controller.debounce(Duration::from_millis(200));
    tasks.spawn(watch(shared.clone(), client.clone(), controller.queue(), readiness));
    let context = Arc::new(Context { shared, client, events, reported: Mutex::default() });
    tasks.spawn(controller.run(reconcile, |_| vec![fleet()], context));
}

/// Runs on every replica, since the hooks read the definitions.
async fn watch(shared: Arc<Shared>, client: Client, queue: Queue, readiness: Part) {
    let mut informers = InformerSet::new(client, readiness);
    for (watched, filter) in [
        (DEFINITION, Filter::all()),
        (CLUSTER, Filter::all()),
        (POD, Filter::labelled("cnpg.io/podRole=instance")),
    ] {
        informers.start(&watched, filter, IfMissing::Empty, watched.reduce);
    }
    loop {
        let (kind, change) = informers.next().await;
        let mut state = shared.state.lock();
        match change {
            Change::Applied(id, record) if state.records.get(&id) == Some(&record) => continue,
            Change::Applied(id, record) => drop(state.records.insert(id, record)),
            Change::Deleted(id, _) => drop(state.records.remove(&id)),
            Change::Listed(records) => {
                state.records.retain(|id, _| !id.is(kind));
                state.records.extend(records);
            }
            Change::Failed(_) => continue,
        }
        state.synced = informers.unsynced().next().is_none();
        drop(state);
        queue.add(fleet());
        shared.changed.send_replace(());
    }
}

async fn reconcile(_: ObjectId, context: Arc<Context>) -> Result<Action, ApiError> {
    if !context.read(|state| state.synced) {
        return Ok(Action::await_change());
    }
    // A Cluster that cannot be written must not hold up the others.
    let (mut skipped, mut outcome) = (HashSet::new(), Ok(()));
    while let Some((id, step, cluster)) = context.read(|state| {
        let (id, step) = next_step(state, &skipped, wall_clock())?;
        let cluster = state.cluster(&id)?.clone();
        Some((id, step, cluster))
    }) {
        match context.take(&id, &cluster, step).await {
            Ok(()) => {}
            Err(error) if error.is_stale_write() || error.class == Class::Unavailable => return Err(error),
            Err(error) => {
                outcome = Err(error.with_advice(&format!("{id} is left as it is")));
                skipped.insert(id);
            }
        }
    }
    context.report_missing();
    let now = wall_clock();
    for (name, status) in context.read(|state| status::changed(state, now)) {
        let operations = json!([{"op": "add", "path": "/status", "value": status}]);
        context.client.api(&DEFINITION.resource(), "").patch_status(&name, &operations).await?;
    }
    let is_waiting =
        context.read(|state| Member::all(state).iter().any(|member| member.waits_on_the_clock(now)));
    outcome.map(|()| if is_waiting { Action::requeue(TICK) } else { Action::await_change() })
}

fn stale(id: &ObjectId) -> ApiError {
    ApiError::new(Class::Conflict, format!("{id} has changed"))
}

impl Context {
    fn read<T>(&self, read: impl FnOnce(&State) -> T) -> T {
        read(&self.shared.state.lock())
    }

    fn clusters(&self, id: &ObjectId) -> DynamicApi {
        self.client.api(&CLUSTER.resource(), id.namespace())
    }

    fn pods(&self, cluster: &ObjectId) -> DynamicApi {
        self.client.api(&POD.resource(), cluster.namespace())
    }

    /// `cluster` is what the step was decided on. Nothing is done unless that is still true.
    async fn take(&self, id: &ObjectId, cluster: &Cluster, mut step: Step) -> Result<(), ApiError> {
        let live = self.clusters(id).get(id.name()).await?;
        let live = live.filter(|live| Cluster::of(live) == *cluster).ok_or_else(|| stale(id))?;
        let tried = cluster.assignment.as_ref().and_then(|assignment| assignment.trial.as_ref());
        let mut subject = tried.map(|trial| revisions(&trial.sidecars)).unwrap_or_default();
        let proposal = match &step {
            Step::DeletePod(name, pod) => return self.delete_pod(id, cluster, name, pod).await,
            Step::Rescue(rescue) => return self.rescue(id, cluster, &live, rescue).await,
            Step::StartTrial(trial) => trial.instances.first().map(|instance| (instance, &trial.sidecars)),
            Step::Adopt(sidecars) if cluster.assignment.is_some() => {
                cluster.instances.first().zip(Some(sidecars))
            }
            _ => None,
        };
        let mut pod = None;
        if let Some((instance, sidecars)) = proposal
            && let Some(model) = self.first_pod(id, [instance].into_iter().chain(&cluster.instances)).await?
            && let Some(refusal) = self.dry_run(id, &live, &model, sidecars).await?
        {
            (subject, pod) = (revisions(sidecars), Some(model["metadata"]["uid"].text().into()));
            step = Step::Fail(format!("{instance} would be refused: {refusal}"));
        }

        let mut patch = json!({"metadata": {"resourceVersion": live["metadata"]["resourceVersion"]}});
        if let Some(assignment) = step.assignment(cluster.assignment.as_ref(), wall_clock()) {
            annotate(&mut patch, ASSIGNMENT, &assignment);
        }
        match &step {
            Step::Fail(message) => {
                annotate(&mut patch, FAILURE, &Failure { message: message.clone(), revisions: subject, pod })
            }
            Step::ForgetFailure => patch.set(&["metadata", "annotations", FAILURE], Value::Null),
            Step::Unassign => {
                patch.set(&["metadata", "annotations"], json!({ASSIGNMENT: null, FAILURE: null}))
            }
            _ => {}
        }
        let stored = self.clusters(id).patch(id.name(), &patch).await?;
        self.finish(id, cluster, &stored, event(&step)).await
    }

    /// After a write to the Cluster, which was `cluster` and is now `stored`.
    async fn finish(
        &self,
        id: &ObjectId,
        cluster: &Cluster,
        stored: &Value,
        event: Option<Event>,
    ) -> Result<(), ApiError> {
        if Cluster::of(stored) == *cluster {
            return Err(ApiError::new(Class::Denied, "a webhook or a policy undid the change"));
        }
        if let Some(event) = event {
            self.events.publish(&reference(id, cluster), event);
        }
        self.await_cache(id, |state| state.cluster(id) != Some(cluster)).await
    }

    async fn first_pod(
        &self,
        id: &ObjectId,
        names: impl Iterator<Item = &String>,
    ) -> Result<Option<Value>, ApiError> {
        for name in names {
            if let Some(pod) = self.pods(id).get(name).await? {
                return Ok(Some(pod));
            }
        }
        Ok(None)
    }

    /// Why a pod like `model` could not be created with these sidecars. By the time that CloudNativePG found
    /// out, it would have deleted the old one.
    async fn dry_run(
        &self,
        id: &ObjectId,
        cluster: &Value,
        model: &Value,
        sidecars: &Sidecars,
    ) -> Result<Option<String>, ApiError> {
        let Some(spec) = annotation::<Value>(model, "cnpg.io/podSpec") else { return Ok(None) };
        let (labels, annotations) = (&model["metadata"]["labels"], &model["metadata"]["annotations"]);
        let instance = model["metadata"]["name"].text();
        let metadata =
            json!({"name": format!("{instance}-trial"), "labels": labels, "annotations": annotations});
        let mut pod = json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec});
        if let Err(clash) = inject_these(&mut pod, cluster, sidecars) {
            return Ok(Some(clash));
        }
        let Err(error) = self.pods(id).dry_run(true).create(&pod).await else { return Ok(None) };
        match error.class {
            // The real pod takes the place of another, and this one does not.
            Class::Denied if error.to_string().contains("exceeded quota") => Ok(None),
            Class::AlreadyExists => Ok(None),
            Class::Invalid | Class::Malformed | Class::Denied if !error.is_lack_of_rights() => {
                Ok(Some(error.to_string()))
            }
            _ => Err(error),
        }
    }

    async fn delete_pod(
        &self,
        id: &ObjectId,
        cluster: &Cluster,
        name: &str,
        pod: &Instance,
    ) -> Result<(), ApiError> {
        let live = self.pods(id).get(name).await?;
        let live = live.filter(|live| Instance::of(live) == *pod).ok_or_else(|| stale(id))?;
        let unchanged = json!({"uid": pod.uid, "resourceVersion": live["metadata"]["resourceVersion"]});
        self.pods(id).delete(name, unchanged, Propagation::Background).await?;
        let message =
            format!("Deleted pod {name}, which a sidecar that is no longer wanted kept from being ready");
        self.events.publish(&reference(id, cluster), Event::normal("StuckPodDeleted", message));
        self.await_cache(id, |state| state.instance(id.namespace(), name) != Some(pod)).await
    }

    /// The next step must not be decided on a cache that lacks this one.
    async fn await_cache(&self, id: &ObjectId, has_it: impl Fn(&State) -> bool) -> Result<(), ApiError> {
        let mut changes = self.shared.changed.subscribe();
        let seen = async { while !self.read(&has_it) && changes.changed().await.is_ok() {} };
        tokio::time::timeout(CACHE_TIMEOUT, seen).await.map_err(|_| stale(id))
    }

    fn report_missing(&self) {
        let (state, mut reported) = (self.shared.state.lock(), self.reported.lock());
        let earlier = std::mem::take(&mut *reported);
        for (id, cluster) in state.clusters() {
            let Err(missing) = state.resolve(&cluster.names, None) else { continue };
            if earlier.get(id) != Some(&missing) {
                let message = format!(
                    "The Cluster keeps the sidecars that it has, since there is no valid PostgresSidecar named {}",
                    missing.join(", ")
                );
                self.events.publish(&reference(id, cluster), Event::warning("SidecarMissing", message));
            }
            reported.insert(id.clone(), missing);
        }
    }
}

fn event(step: &Step) -> Option<Event> {
    match step {
        Step::StartTrial(trial) => Some(Event::normal(
            "SidecarTrial",
            format!("Trying changed sidecars on {}", trial.instances.join(", ")),
        )),
        Step::Promote | Step::Adopt(_) => {
            Some(Event::normal("SidecarsAssigned", "Assigned the sidecars to every instance".into()))
        }
        Step::Fail(why) => {
            Some(Event::warning("SidecarTrialFailed", format!("Withdrew changed sidecars: {why}")))
        }
        Step::Abandon | Step::ForgetFailure | Step::Unassign | Step::DeletePod(..) | Step::Rescue(_) => None,
    }
}

fn reference(id: &ObjectId, cluster: &Cluster) -> ObjectReference {
    ObjectReference {
        api_version: Some("postgresql.cnpg.io/v1".into()),
        kind: Some("Cluster".into()),
        namespace: Some(id.namespace().into()),
        name: Some(id.name().into()),
        uid: Some(cluster.uid.clone()),
        ..ObjectReference::default()
    }
}
