//! The leader's side: it starts the watchdog, and holds the new Deployment back until that is at its post.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use k8s_openapi::api::{apps::v1::Deployment, batch::v1::Job};
use serde_json::{Value, json};
use tokio::sync::watch;

use super::job::{self, NOT_RUNNING, RETRY};
use crate::{
    api::object_id::{JOB, ObjectId},
    apply::health::{self, Need, Past, Subject},
    controllers::cluster_version::{cache::Observer, context::Context, inventory::succession::Succession},
    k8s::{discovery::Resource, dynamic_api::Propagation, error::Class, informer::Single},
    manifest::{Expectation, Manifest},
    util::{json::Json, task::Task},
};

pub struct Launch {
    context: Arc<Context>,
    pub job: Value,
    pub succession: Succession,
    /// What keeps the watchdog from its post.
    obstacle: watch::Receiver<Option<String>>,
    _task: Task<()>,
}

impl Launch {
    pub fn new(context: Arc<Context>, job: Value, succession: Succession) -> Self {
        let (sender, obstacle) = watch::channel(Some(NOT_RUNNING.into()));
        let launcher =
            Launcher { context: context.clone(), job: job.clone(), obstacle: sender, is_too_late: false };
        let task = Task::spawn(launcher.run(succession.after.clone()));
        Self { context, job, succession, obstacle, _task: task }
    }

    /// Why the Deployment is not to be written yet.
    pub fn obstacle(&self) -> Option<String> {
        let job = id(&self.context, &self.job);
        self.obstacle.borrow().as_ref().map(|why| format!("waits for its watchdog, {job}, which {why}"))
    }

    pub async fn changed(&mut self) {
        if self.obstacle.changed().await.is_err() {
            std::future::pending().await
        }
    }

    /// A Job whose pod cannot start would never end by itself.
    pub async fn call_off(self, is_rollback: bool) {
        drop(self._task);
        // On the way back it stays to restore the old pods.
        if is_rollback && !are_asked_for(&self.context, &self.succession.before).await {
            return;
        }
        let jobs = self.context.client.api(&Resource::of::<Job>(), &self.context.namespace);
        let name = self.job["metadata"]["name"].text();
        if let Err(error) = jobs.delete(name, json!({}), Propagation::Background).await {
            tracing::warn!(%error, "cannot delete Job {name}, which is no longer needed");
        }
    }
}

fn id(context: &Context, job: &Value) -> ObjectId {
    ObjectId::new(JOB, &context.namespace, job["metadata"]["name"].text())
}

/// Whether the live Deployment is known to have this one's pods. Only the server knows its defaults.
async fn are_asked_for(context: &Context, deployment: &Value) -> bool {
    let api = || context.client.api(&Resource::of::<Deployment>(), &context.namespace);
    let (name, dry_run) = (deployment["metadata"]["name"].text(), api().dry_run(true));
    match (api().get(name).await, dry_run.apply(name, deployment).await) {
        (Ok(Some(live)), Ok((_, applied))) => applied["spec"]["template"] == live["spec"]["template"],
        _ => false,
    }
}

struct Launcher {
    context: Arc<Context>,
    job: Value,
    obstacle: watch::Sender<Option<String>>,
    /// The new pods are asked for. Waiting would protect nothing, and the old image may be one with no watchdog.
    is_too_late: bool,
}

impl Launcher {
    /// Creates the Job again whenever it goes.
    async fn run(mut self, deployment: Arc<Manifest>) {
        let jobs = self.context.client.api(&Resource::of::<Job>(), &self.context.namespace);
        for failures in 1.. {
            self.is_too_late = self.is_too_late || are_asked_for(&self.context, &deployment.object()).await;
            match jobs.create(&self.job).await {
                Err(error) if error.class != Class::AlreadyExists => {
                    tracing::warn!(%error, "cannot start the watchdog of mainstay's upgrade; will try again");
                    self.report(Some(format!("cannot be created: {error}")));
                }
                _ => self.follow_job().await,
            }
            tokio::time::sleep(RETRY.wait(failures, Duration::ZERO)).await;
        }
    }

    /// Ends when it goes.
    async fn follow_job(&self) {
        let (Context { client, cache, .. }, id) = (&*self.context, id(&self.context, &self.job));
        let mut watched = Single::watch(client, Resource::of::<Job>(), id.namespace(), id.name());
        let (changes, mut observer) = (cache.subscribe(), Observer::default());
        loop {
            match watched.current() {
                Some(Value::Null) => return self.report(Some(NOT_RUNNING.into())),
                Some(job) => {
                    self.report(job::shortfall(&job).map(|why| self.explain(why, &job, &mut observer)))
                }
                None => {}
            }
            tokio::select! {
                () = watched.changed() => {}
                _ = changes.next() => {}
            }
        }
    }

    /// Adds what its pods and their events say.
    fn explain(&self, why: &str, job: &Value, observer: &mut Observer) -> String {
        let (watches, uid) = (&self.context.cache.health_watches, job["metadata"]["uid"].text());
        let id = id(&self.context, job);
        let mut observed =
            watches.observe(observer, Need::Pods, &id, || job.clone(), uid).unwrap_or_default();
        watches.add_warnings(observer, &mut observed, id.namespace(), uid);
        let subject = Subject {
            status_view: job,
            expects: &Expectation::default(),
            observed: Some(&observed),
            past: Past::default(),
            settle: Duration::ZERO,
            now: Instant::now(),
        };
        health::explain_job(&subject, why.into())
    }

    fn report(&self, obstacle: Option<String>) {
        let obstacle = obstacle.filter(|_| !self.is_too_late);
        self.obstacle.send_if_modified(|before| std::mem::replace(before, obstacle) != *before);
    }
}
