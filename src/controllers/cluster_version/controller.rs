//! Watches ClusterVersions and runs one reconciler for each.
//!
//! kube-runtime's `Controller` runs one reconcile of an object at a time, to its end. A release must
//! repair objects one by one while it waits at a gate, and give way to a new target at once, so
//! each ClusterVersion gets a long-lived task instead.

use std::{collections::HashMap, sync::Arc};

use kube::Resource as _;
use serde::Deserialize;
use serde_json::Value;
use tokio::{
    sync::{mpsc, watch},
    task::{AbortHandle, JoinError, JoinSet},
};
use tracing::Instrument;

use super::{
    context::Context,
    reconciler::{Reconciler, reporter::Reporter},
    standby,
};
use crate::{
    api::{cluster_version::ClusterVersion, object_id::ObjectId},
    k8s::{
        discovery::Resource,
        events::Events,
        informer::{Change, Filter, Informer},
        leadership::{Leadership, Role},
    },
    source::channel,
    telemetry::{metrics::Metrics, probes::Part},
};

type Parsed = Result<Arc<ClusterVersion>, String>;

fn parse(object: &Value) -> Parsed {
    let mut parsed = ClusterVersion::deserialize(object).map_err(|error| error.to_string())?;
    parsed.metadata.managed_fields = None;
    Ok(Arc::new(parsed))
}

struct Running {
    object: watch::Sender<Arc<ClusterVersion>>,
    task: AbortHandle,
}

struct Controller {
    context: Arc<Context>,
    channels: channel::Settings,
    events: Events,
    metrics: Arc<Metrics>,
    readiness: Part,
    role: Role,
    running: HashMap<Arc<str>, Running>,
    tasks: JoinSet<()>,
}

/// Runs until a reconciler crashes. Each term starts from a fresh list and the stored inventories,
/// so nothing that this replica knew in an earlier one can bring an old release back.
pub async fn run(
    context: Arc<Context>,
    channels: channel::Settings,
    events: Events,
    metrics: Arc<Metrics>,
    leadership: Arc<Leadership>,
    readiness: Part,
) -> JoinError {
    loop {
        let (context, channels) = (context.clone(), channels.clone());
        let (_term, role, mut changes) = leadership.term().await;
        let mut controller = Controller {
            context,
            channels,
            events: events.clone(),
            metrics: metrics.clone(),
            readiness: readiness.clone(),
            role,
            running: HashMap::new(),
            tasks: JoinSet::new(),
        };
        tokio::select! {
            crash = controller.serve(), if role != Role::Undecided => return crash,
            _ = changes.changed() => {}
        }
        controller.tasks.shutdown().await;
        controller.context.owners.start_over();
        controller.running.keys().for_each(|name| controller.metrics.forget_release(name));
    }
}

impl Controller {
    async fn serve(&mut self) -> JoinError {
        let (sender, mut changes) = mpsc::unbounded_channel();
        let report = move |change: Change<Parsed>| drop(sender.send(change));
        let resource = Resource::of::<ClusterVersion>();
        let mut informer = Informer::start(&self.context.client, resource, Filter::all(), parse, report);
        loop {
            tokio::select! {
                crash = informer.crashed() => return crash,
                Some(Err(error)) = self.tasks.join_next() => if error.is_panic() { return error },
                Some(change) = changes.recv() => match change {
                    Change::Listed(objects) => {
                        self.replace_all(objects);
                        self.readiness.done();
                    }
                    Change::Applied(id, object) => self.update(&id, object),
                    Change::Deleted(id, _) => self.stop(id.name()),
                    Change::Failed(error) => self.readiness.stuck(error.about_listing("ClusterVersion")),
                },
            }
        }
    }

    fn replace_all(&mut self, objects: Vec<(ObjectId, Parsed)>) {
        let is_gone = |name: &&Arc<str>| !objects.iter().any(|(id, _)| id.name() == &***name);
        for name in self.running.keys().filter(is_gone).cloned().collect::<Vec<_>>() {
            self.stop(&name);
        }
        // All are announced before any starts, so that none claims what another has stored.
        for (id, object) in &objects {
            if let Ok(object) = object {
                self.context
                    .owners
                    .announce(&id.name().into(), object.metadata.generation.unwrap_or_default());
            }
        }
        self.context.owners.forget_unannounced();
        for (id, object) in objects {
            self.update(&id, object);
        }
    }

    fn update(&mut self, id: &ObjectId, object: Parsed) {
        let name: Arc<str> = id.name().into();
        let object = match object {
            Ok(object) if object.metadata.deletion_timestamp.is_none() => object,
            Ok(_) => return self.stop(&name),
            Err(error) => return tracing::error!(release = &*name, error, "cannot read this ClusterVersion"),
        };
        if self
            .running
            .get(&name)
            .is_some_and(|running| running.object.borrow().metadata.uid != object.metadata.uid)
        {
            self.stop(&name);
        }
        self.context.owners.announce(&name, object.metadata.generation.unwrap_or_default());
        if let Some(running) = self.running.get(&name) {
            running.object.send_replace(object);
            return;
        }
        let (object, receiver) = watch::channel(object);
        let span = tracing::info_span!("reconcile", release = &*name);
        let context = self.context.clone();
        let task = if self.role == Role::Leader {
            let latest = object.borrow().clone();
            let reporter = Reporter {
                name: name.clone(),
                reference: latest.object_ref(&()),
                events: self.events.clone(),
                metrics: self.metrics.clone(),
            };
            self.tasks.spawn(
                Reconciler::new(context, self.channels.clone(), reporter, latest)
                    .run(receiver)
                    .instrument(span),
            )
        } else {
            let unread = self.readiness.also_wait_for("reading the inventories");
            self.tasks.spawn(standby::follow(context, name.clone(), receiver, unread).instrument(span))
        };
        self.running.insert(name, Running { object, task });
    }

    /// Leaves the release's objects as they are.
    fn stop(&mut self, name: &str) {
        if let Some(running) = self.running.remove(name) {
            running.task.abort();
            tracing::info!(release = name, "no longer held; its objects stay");
        }

        self.context.owners.forget(name);
        self.metrics.forget_release(name);
    }
}
