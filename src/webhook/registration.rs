//! Registers the hooks, and repairs their configurations.

mod desired;
mod watch;

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use desired::{Change, Desired};
use parking_lot::Mutex;
use serde_json::json;
use tokio::task::JoinSet;
use tracing::Instrument;

use super::{
    Hooks,
    certs::Certificates,
    configuration::{Configuration, NAME, Target},
};
use crate::{
    api::object_id::{ADMISSION, ObjectId},
    k8s::{
        client::Client,
        controller::{Action, Controller},
        discovery::Resource,
        dynamic_api::Propagation,
        error::ApiError,
        leadership::Leadership,
    },
    telemetry::probes::Part,
    util::{backoff::Backoff, json::Json},
};

const PACE: Backoff = Backoff::new(10, 2);
const CALM: Duration = Duration::from_secs(5);

pub struct Registration {
    pub client: Client,
    pub leadership: Arc<Leadership>,
    pub readiness: Part,
    pub hooks: Hooks,
    pub namespace: String,
    pub target: Target,
    /// The ClusterRole that owns the configurations, so that they go when it does.
    pub owner: Option<String>,
    pub certificates: Arc<Certificates>,
}

struct Context {
    registration: Registration,
    /// Both configurations; empty until everything has been listed.
    observed: Mutex<Arc<[Observed]>>,
    pace: Mutex<Pace>,
}

struct Observed {
    resource: Arc<Resource>,
    stored: Option<Configuration>,
    desired: Desired,
}

impl Observed {
    fn change(&self, now: Instant) -> Change {
        self.desired.change(self.stored.as_ref(), now)
    }
}

/// One key stands for both configurations.
fn key() -> ObjectId {
    ObjectId::new((ADMISSION, "WebhookConfiguration"), "", NAME)
}

impl Registration {
    pub fn start(self, controller: Controller, tasks: &mut JoinSet<()>) {
        let pace = Pace { writes: 0, last_write: Instant::now() }.into();
        let context = Arc::new(Context { registration: self, observed: Mutex::default(), pace });
        let watch = watch::run(context.clone(), controller.queue());
        tasks.spawn(watch.instrument(tracing::info_span!("registration")));
        tasks.spawn(controller.run(reconcile, |_| vec![key()], context));
    }
}

async fn reconcile(_: ObjectId, context: Arc<Context>) -> Result<Action, ApiError> {
    let (registration, now) = (&context.registration, Instant::now());
    if let Some(pause) = context.pace.lock().remaining(now) {
        return Ok(Action::requeue(pause));
    }
    let configurations = context.observed.lock().clone();
    let (mut outcome, mut has_written) = (Ok(Action::await_change()), false);
    // A failure with one configuration must not hold up the other.
    for observed in configurations.iter() {
        match write(&registration.client, &observed.resource, observed.change(now)).await {
            Ok(is_written) => has_written |= is_written,
            Err(error) if error.is_stale_write() => outcome = outcome.and(Err(error)),
            Err(error) => {
                registration.readiness.stuck(format!("cannot register the webhooks: {error}"));
                outcome = Err(error);
            }
        }
    }
    if has_written {
        context.pace.lock().count_write(Instant::now());
    }
    outcome
}

/// Returns whether there was anything to write.
async fn write(client: &Client, resource: &Resource, change: Change) -> Result<bool, ApiError> {
    let objects = client.api(resource, "");
    match change {
        Change::None | Change::Suspended { .. } => return Ok(false),
        // RBAC can limit creation to one name only for an apply.
        Change::Create(configuration) => {
            let mut object = json!(configuration);
            object.set(&["apiVersion"], format!("{}/{}", resource.group, resource.version).into());
            object.set(&["kind"], resource.kind.as_str().into());
            objects.apply(NAME, &object).await?;
        }
        Change::Patch(patch) => drop(objects.patch(NAME, &json!(patch)).await?),
        Change::Delete { uid } => {
            drop(objects.delete(NAME, json!({"uid": uid}), Propagation::Background).await?)
        }
    }
    tracing::info!(kind = resource.kind, "registered the webhooks");
    Ok(true)
}

/// Slows a run of writes that something keeps undoing.
struct Pace {
    writes: u32,
    last_write: Instant,
}

impl Pace {
    fn remaining(&self, now: Instant) -> Option<Duration> {
        (self.last_write + PACE.after(self.writes)).checked_duration_since(now).filter(|_| self.writes > 0)
    }

    fn count_write(&mut self, now: Instant) {
        let was_calm = self.last_write + CALM < now;
        *self = Self { writes: if was_calm { 1 } else { self.writes.saturating_add(1) }, last_write: now };
    }
}
