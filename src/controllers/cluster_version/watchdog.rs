//! Takes back a new mainstay that has replaced every old replica and does not work.
//!
//! Nothing in the new program can be counted on then. So while mainstay's own stage runs, so does a Job with the
//! old image, and the new pods wait until that has checked in. It stores a rollback if the leader lets the time for
//! one pass. Whoever stores it, the watchdog then brings the old pods back, and they carry it out.

pub mod job;
pub mod launch;
mod verdict;

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use futures::future::OptionFuture;
use jiff::Timestamp;
use k8s_openapi::api::{apps::v1::Deployment, core::v1::Secret};
use kube::Resource as _;
use verdict::Verdict;

use super::{
    context::Context,
    inventory::{
        Inventory,
        store::{self, Store},
        succession::{Succession, own_deployment},
    },
    rollout::WITNESS,
};
use crate::{
    api::{RELEASE_LABEL, cluster_version::ClusterVersion, condition::wall_clock},
    k8s::{discovery::Resource, error::ApiError, informer::Single},
    util::{json::Json, task::Task},
};

/// Time for a standby to take the Lease, check the request and store a rollback.
const FAILOVER: Duration = Duration::from_secs(30);
/// Between two looks, since each reads the whole inventory.
const PAUSE: Duration = Duration::from_secs(2);

/// Ends once a rollout has left mainstay's stage, one way or the other.
pub async fn run(context: Arc<Context>, name: &str) {
    let (client, head) = (&context.client, store::head_name(name));
    let mut object = Single::watch(client, Resource::of::<ClusterVersion>(), "", name);
    let mut inventory = Single::watch(client, Resource::of::<Secret>(), &context.namespace, &head);
    let mut watchdog = Watchdog { context, name, due_since: None, checking_in: Task::idle() };
    loop {
        object.current();
        inventory.current();
        let wait = match watchdog.look().await {
            Ok(Next::End) => return,
            Ok(Next::Look(wait)) => wait,
            Err(error) => {
                tracing::warn!(%error, "cannot watch over the rollout; will try again");
                // The leader may be cut off too.
                watchdog.due_since = None;
                Some(PAUSE)
            }
        };
        tokio::time::sleep(PAUSE).await;
        tokio::select! {
            () = object.changed() => {}
            () = inventory.changed() => {}
            Some(()) = OptionFuture::from(wait.map(|wait| tokio::time::sleep(wait.saturating_sub(PAUSE)))) => {}
        }
    }
}

struct Watchdog<'a> {
    context: Arc<Context>,
    name: &'a str,
    /// Since when it has seen, without a break, that a working leader would go back.
    due_since: Option<Instant>,
    checking_in: Task<()>,
}

enum Next {
    End,
    /// At the next change, or after this time.
    Look(Option<Duration>),
}

impl Watchdog<'_> {
    /// Asks the server each time, since a watch may be behind.
    async fn look(&mut self) -> Result<Next, ApiError> {
        let versions = self.context.client.api(&Resource::of::<ClusterVersion>(), "");
        let Some(object) = versions.get(self.name).await? else { return Ok(Next::End) };
        let object: ClusterVersion =
            serde_json::from_value(object).map_err(|error| ApiError::unreadable(&error))?;
        let owner = object.owner_ref(&()).unwrap_or_default();
        let mut store = Store::new(self.context.clone(), owner.clone());
        let Some(inventory) = store.load(object.history(), None).await?.inventory else {
            return Ok(Next::End);
        };
        if self.checking_in.is_idle()
            && let Some(succession) = Succession::of(&inventory, &self.context.namespace)
        {
            let job = job::name(&owner, &succession.before);
            self.checking_in = Task::spawn(job::check_in(self.context.clone(), job));
        }
        let due_since = self.due_since.take().unwrap_or_else(Instant::now);
        match verdict::of(&object, &inventory, &self.context.namespace, Timestamp::now()) {
            Verdict::Over => Ok(Next::End),
            Verdict::NotDue(wait) => Ok(Next::Look(wait)),
            Verdict::Due(what) => {
                let grace = FAILOVER + WITNESS.min(object.spec.progress_deadline());
                if let Some(left) = grace.checked_sub(due_since.elapsed()) {
                    self.due_since = Some(due_since);
                    return Ok(Next::Look(Some(left)));
                }
                let reason = format!("the mainstay of {} did not act on {what}", inventory.progress.version);
                tracing::warn!("going back: {reason}");
                if let Some(back) = verdict::way_back(&inventory, reason, wall_clock()) {
                    store.save(&back).await?;
                }
                Ok(Next::Look(Some(Duration::ZERO)))
            }
            Verdict::GoingBack => self.restore(&inventory).await.map(|()| Next::End),
        }
    }

    async fn restore(&self, back: &Inventory) -> Result<(), ApiError> {
        let namespace = &self.context.namespace;
        let Some(manifest) = own_deployment(&back.contents.target, namespace) else { return Ok(()) };
        let mut object = manifest.object();
        object.set(&["metadata", "labels", RELEASE_LABEL], self.name.into());
        let deployments = self.context.client.api(&Resource::of::<Deployment>(), namespace);
        deployments.apply(manifest.id.name(), &object).await.map(drop)
    }
}
