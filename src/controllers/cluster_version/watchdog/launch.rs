//! The leader's side: it starts the watchdog, and holds the new Deployment back until that is at its post.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use k8s_openapi::api::{apps::v1::Deployment, batch::v1::Job};
use serde_json::{Value, json};
use tokio::sync::watch;

use super::job::{self, RETRY};
use crate::{
    api::object_id::{JOB, ObjectId},
    apply::health::{self, Need, Past, Subject},
    controllers::cluster_version::{cache::Observer, context::Context},
    k8s::{
        discovery::Resource,
        dynamic_api::Propagation,
        error::{ApiError, Class},
        informer::Single,
    },
    manifest::{Expectation, Manifest},
    util::{json::Json, task::Task},
};

const NOT_YET: &str = "has not checked in";

pub struct Launch {
    context: Arc<Context>,
    pub job: Value,
    pub deployment: Arc<Manifest>,
    /// What keeps the watchdog from its post.
    obstacle: watch::Receiver<Option<String>>,
    _task: Task<()>,
}

impl Launch {
    pub fn new(context: Arc<Context>, job: Value, deployment: Arc<Manifest>) -> Self {
        let (report, obstacle) = watch::channel(Some(NOT_YET.into()));
        let launcher = Launcher { context: context.clone(), job: job.clone(), report };
        let task = Task::spawn(launcher.run(deployment.clone()));
        Self { context, job, deployment, obstacle, _task: task }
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
    pub async fn call_off(self) {
        let jobs = self.context.client.api(&Resource::of::<Job>(), &self.context.namespace);
        drop(self._task);
        let name = self.job["metadata"]["name"].text();
        if let Err(error) = jobs.delete(name, json!({}), Propagation::Background).await {
            tracing::warn!(%error, "cannot delete Job {name}, which is no longer needed");
        }
    }
}

fn id(context: &Context, job: &Value) -> ObjectId {
    ObjectId::new(JOB, &context.namespace, job["metadata"]["name"].text())
}

struct Launcher {
    context: Arc<Context>,
    job: Value,
    report: watch::Sender<Option<String>>,
}

impl Launcher {
    async fn run(self, deployment: Arc<Manifest>) {
        let jobs = self.context.client.api(&Resource::of::<Job>(), &self.context.namespace);
        for failures in 1.. {
            // Waiting would then protect nothing, and the old image may be one that has no watchdog.
            if self.are_new_pods_asked_for(&deployment).await.unwrap_or(false) {
                self.report.send_replace(None);
            }
            match jobs.create(&self.job).await {
                Err(error) if error.class != Class::AlreadyExists => {
                    self.explain(format!("cannot be created: {error}"));
                }
                _ if self.report.borrow().is_none() || self.checks_in().await => break,
                _ => {}
            }
            tokio::time::sleep(RETRY.wait(failures, Duration::ZERO)).await;
        }
        self.report.send_replace(None);
    }

    /// As when an earlier leader has written the Deployment. Only the server knows its defaults.
    async fn are_new_pods_asked_for(&self, deployment: &Manifest) -> Result<bool, ApiError> {
        let api = self.context.client.api(&Resource::of::<Deployment>(), &self.context.namespace);
        let Some(live) = api.get(deployment.id.name()).await? else { return Ok(false) };
        let (_, new) = api.dry_run(true).apply(deployment.id.name(), &deployment.object()).await?;
        Ok(new["spec"]["template"] == live["spec"]["template"])
    }

    /// False if the Job goes first.
    async fn checks_in(&self) -> bool {
        let (Context { client, cache, .. }, id) = (&*self.context, id(&self.context, &self.job));
        let mut watched = Single::watch(client, Resource::of::<Job>(), id.namespace(), id.name());
        let (changes, mut observer) = (cache.subscribe(), Observer::default());
        loop {
            match watched.current() {
                Some(Value::Null) => return false,
                Some(job) if job::has_checked_in(&job) => return true,
                Some(job) => self.explain(self.delay(&id, &job, &mut observer)),
                None => {}
            }
            tokio::select! {
                () = watched.changed() => {}
                _ = changes.next() => {}
            }
        }
    }

    /// With what its pods and their events say.
    fn delay(&self, id: &ObjectId, job: &Value, observer: &mut Observer) -> String {
        let (watches, uid) = (&self.context.cache.health_watches, job["metadata"]["uid"].text());
        let mut observed = watches.observe(observer, Need::Pods, id, || job.clone(), uid).unwrap_or_default();
        watches.add_warnings(observer, &mut observed, id.namespace(), uid);
        let subject = Subject {
            status_view: job,
            expects: &Expectation::default(),
            observed: Some(&observed),
            past: Past::default(),
            settle: Duration::ZERO,
            now: Instant::now(),
        };
        health::explain_job(&subject, NOT_YET.into())
    }

    fn explain(&self, why: String) {
        self.report.send_if_modified(|obstacle| {
            let is_news = obstacle.as_ref().is_some_and(|before| *before != why);
            if is_news {
                *obstacle = Some(why);
            }
            is_news
        });
    }
}
