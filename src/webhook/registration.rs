//! Registers the hooks, and repairs their configurations.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use futures::{FutureExt, StreamExt, future::OptionFuture, stream};
use k8s_openapi::api::{
    admissionregistration::v1::{MutatingWebhookConfiguration, ValidatingWebhookConfiguration},
    core::v1::Service,
    rbac::v1::ClusterRole,
};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::task::JoinSet;
use tracing::Instrument;

use super::{
    Hooks,
    certs::{Certificates, Trust},
    configuration,
    configuration::{NAME, Target},
};
use crate::{
    api::object_id::{ADMISSION, ObjectId},
    k8s::{
        client::Client,
        controller::{Action, Controller, Queue},
        discovery::Resource,
        dynamic_api::Propagation,
        error::ApiError,
        informer::Single,
        leadership::{Leadership, Role},
    },
    telemetry::probes::Part,
    util::{backoff::Backoff, json::Json},
};

/// An administrator's way out while mainstay runs: it leaves such a configuration alone.
const SUSPENDED: &str = "mainstay.dev/suspended";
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

/// What the configurations follow from.
struct Inputs {
    trust: Trust,
    /// Those of each hook.
    entries: Vec<Vec<Value>>,
    /// With no Service there is nothing to call, and a hook that fails closed would only do harm.
    reachable: bool,
    owner: Option<Value>,
}

enum Need {
    Nothing,
    /// With whether it calls no hook or trusts the current authorities.
    Suspended(bool),
    /// A merge patch.
    Write(Value),
    Delete,
}

struct Context {
    registration: Registration,
    /// `None` until everything has been listed.
    observed: Mutex<Option<Arc<Observed>>>,
    pace: Mutex<Pace>,
}

struct Observed {
    inputs: Inputs,
    /// Each configuration, which is null if it does not exist.
    stored: [(Arc<Resource>, Value); 2],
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

/// One key stands for both configurations.
fn key() -> ObjectId {
    ObjectId::new((ADMISSION, "WebhookConfiguration"), "", NAME)
}

/// Follows the configurations and all that they depend on, on every replica.
async fn watch(context: Arc<Context>, queue: Queue) {
    let registration = &context.registration;
    let single = |resource: Arc<Resource>, namespace: &str, name: &str| {
        Single::watch(&registration.client, resource, namespace, name)
    };
    let mut mutating = single(Resource::of::<MutatingWebhookConfiguration>(), "", NAME);
    let mut validating = single(Resource::of::<ValidatingWebhookConfiguration>(), "", NAME);
    let mut service = matches!(registration.target, Target::Service(..))
        .then(|| single(Resource::of::<Service>(), &registration.namespace, NAME));
    let mut owner = registration.owner.as_ref().map(|name| single(Resource::of::<ClusterRole>(), "", name));
    let mut trust = registration.certificates.trust.subscribe();
    let numbered = registration
        .hooks
        .iter()
        .enumerate()
        .map(|(position, hook)| hook.entries().map(move |entries| (position, entries)));
    let mut updates = stream::select_all(numbered);
    let mut entries: Vec<Option<Vec<Value>>> = vec![None; registration.hooks.len()];
    let mut role = registration.leadership.subscribe();
    let mut was_reachable = true;
    loop {
        while let Some(Some((position, latest))) = updates.next().now_or_never() {
            entries[position] = Some(latest);
        }
        let (role_now, now) = (*role.borrow_and_update(), Instant::now());
        let prerequisites = [&mut service, &mut owner].map(|single| single.as_mut().map(Single::current));
        let known = (
            trust.borrow_and_update().clone(),
            entries.iter().cloned().collect::<Option<Vec<_>>>(),
            mutating.current(),
            validating.current(),
        );
        let mut wake_at = None;
        if let (Some(trust), Some(entries), Some(stored_mutating), Some(stored_validating)) = known
            && !prerequisites.contains(&Some(None))
        {
            let reachable = !prerequisites.contains(&Some(Some(Value::Null)));
            if std::mem::replace(&mut was_reachable, reachable) && !reachable {
                tracing::warn!(
                    "no hook is registered, for want of --webhook-url, the Service `mainstay` or the --webhook-owner"
                );
            }
            let [_, owner] = prerequisites.map(Option::flatten);
            wake_at = trust.keep_others_until.filter(|time| now < *time);
            let observed = Arc::new(Observed {
                inputs: Inputs { trust, entries, reachable, owner },
                stored: [
                    (mutating.resource.clone(), stored_mutating),
                    (validating.resource.clone(), stored_validating),
                ],
            });
            *context.observed.lock() = Some(observed.clone());
            if registration.report(&observed, role_now, now) {
                queue.add(key());
            }
        }
        tokio::select! {
            () = mutating.changed() => {}
            () = validating.changed() => {}
            Some(()) = OptionFuture::from(service.as_mut().map(Single::changed)) => {}
            Some(()) = OptionFuture::from(owner.as_mut().map(Single::changed)) => {}
            _ = trust.changed() => {}
            Some((position, latest)) = updates.next() => entries[position] = Some(latest),
            _ = role.changed() => {}
            Some(()) = OptionFuture::from(wake_at.map(|time| tokio::time::sleep_until(time.into()))) => {}
        }
    }
}

async fn reconcile(_: ObjectId, context: Arc<Context>) -> Result<Action, ApiError> {
    let (registration, now) = (&context.registration, Instant::now());
    let Some(observed) = context.observed.lock().clone() else { return Ok(Action::await_change()) };
    if let Some(pause) = context.pace.lock().remaining(now) {
        return Ok(Action::requeue(pause));
    }
    let (mut outcome, mut has_written) = (Ok(Action::await_change()), false);
    // A failure with one configuration must not hold up the other.
    for ((resource, stored), need) in observed.stored.iter().zip(registration.needs(&observed, now)) {
        let is_write = need.is_write();
        match registration.write(resource, stored, need).await {
            Ok(()) => has_written |= is_write,
            Err(error) => {
                if !error.is_stale_write() {
                    registration.readiness.stuck(format!("cannot register the webhooks: {error}"));
                }
                outcome = Err(error);
            }
        }
    }
    if has_written {
        context.pace.lock().count_write(Instant::now());
    }
    outcome
}

impl Need {
    fn is_write(&self) -> bool {
        matches!(self, Self::Write(_) | Self::Delete)
    }
}

impl Registration {
    pub fn start(self, controller: Controller, tasks: &mut JoinSet<()>) {
        let pace = Pace { writes: 0, last_write: Instant::now() }.into();
        let context = Arc::new(Context { registration: self, observed: Mutex::default(), pace });
        tasks.spawn(
            watch(context.clone(), controller.queue()).instrument(tracing::info_span!("registration")),
        );
        tasks.spawn(controller.run(reconcile, |_| vec![key()], context));
    }

    /// Tells the hooks, the probe and the certificates what is registered. Returns whether that is out of date.
    fn report(&self, observed: &Observed, role: Role, now: Instant) -> bool {
        let [(_, mutating), (_, validating)] = &observed.stored;
        for hook in &self.hooks {
            let stored = if hook.route().mutating { mutating } else { validating };
            hook.on_registered(stored["webhooks"].items());
        }
        let needs = self.needs(observed, now);
        let is_outdated = needs.iter().any(Need::is_write);
        // A standby with other flags than the leader's must still become ready, or no rollout could replace the leader.
        if !is_outdated || role == Role::Standby {
            self.readiness.done();
        }
        if !is_outdated {
            let is_published = !needs.iter().any(|need| matches!(need, Need::Suspended(false)));
            let authorities =
                if is_published { observed.inputs.trust.authorities.clone() } else { String::new() };
            self.certificates
                .published
                .send_if_modified(|known| std::mem::replace(known, authorities) != *known);
        }
        is_outdated
    }

    fn needs(&self, Observed { inputs, stored }: &Observed, now: Instant) -> [Need; 2] {
        let [(_, mutating), (_, validating)] = stored;
        [self.need(inputs, true, mutating, now), self.need(inputs, false, validating, now)]
    }

    fn need(
        &self,
        Inputs { trust, entries, reachable, owner }: &Inputs,
        is_mutating: bool,
        stored: &Value,
        now: Instant,
    ) -> Need {
        let bundle = trust.bundle(&configuration::stored_bundle(stored), now);
        let entries: Vec<Value> = self
            .hooks
            .iter()
            .map(|hook| hook.route())
            .zip(entries)
            .filter(|(route, _)| *reachable && route.mutating == is_mutating)
            .flat_map(|(route, entries)| entries.iter().map(move |entry| (route, entry)))
            .map(|(route, entry)| configuration::entry(route, entry, &self.target, &bundle))
            .collect();
        // An injector's annotation lives on the configuration, which must then exist even if empty.
        let must_exist = !entries.is_empty() || (*reachable && trust.authorities.is_empty());
        let owners = owner.as_ref().filter(|_| must_exist).map(|owner| {
            json!([{"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "ClusterRole", "name": self.owner, "uid": owner["metadata"]["uid"]}])
        });
        let is_owned = owners.as_ref().is_none_or(|owners| stored["metadata"]["ownerReferences"] == *owners);
        if stored["webhooks"].items() == entries && is_owned && !(must_exist && stored.is_null()) {
            Need::Nothing
        } else if stored["metadata"]["annotations"][SUSPENDED] == "true" {
            Need::Suspended(
                stored["webhooks"].items().is_empty()
                    || configuration::stored_bundle(stored) == trust.authorities,
            )
        } else if must_exist {
            // No stored object has version 1, and the server ignores it when it creates one.
            let version = stored["metadata"]["resourceVersion"].as_str().unwrap_or("1");
            let mut patch =
                json!({"metadata": {"name": NAME, "resourceVersion": version}, "webhooks": entries});
            owners.into_iter().for_each(|owners| patch.set(&["metadata", "ownerReferences"], owners));
            Need::Write(patch)
        } else {
            Need::Delete
        }
    }

    async fn write(&self, resource: &Resource, stored: &Value, need: Need) -> Result<(), ApiError> {
        let objects = self.client.api(resource, "");
        match need {
            Need::Nothing | Need::Suspended(_) => return Ok(()),
            Need::Delete => drop(
                objects
                    .delete(NAME, json!({"uid": stored["metadata"]["uid"]}), Propagation::Background)
                    .await?,
            ),
            // RBAC can limit creation to one name only for an apply.
            Need::Write(mut object) if stored.is_null() => {
                object.set(&["apiVersion"], format!("{}/{}", resource.group, resource.version).into());
                object.set(&["kind"], resource.kind.as_str().into());
                objects.apply(NAME, &object).await?;
            }
            Need::Write(patch) => drop(objects.patch(NAME, &patch).await?),
        }
        tracing::info!(kind = resource.kind, "registered the webhooks");
        Ok(())
    }
}
