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
use serde_json::{Value, json};

use super::{
    Hooks,
    certs::{Certificates, Trust},
    configuration,
    configuration::{NAME, Target},
};
use crate::{
    k8s::{
        client::Client,
        discovery::Resource,
        dynamic_api::Propagation,
        error::{ApiError, Class},
        informer::Single,
        leadership::{Leadership, Role},
    },
    telemetry::probes::Part,
    util::{
        backoff::{Backoff, Retry},
        json::Json,
    },
};

/// An administrator's way out while mainstay runs: it leaves such a configuration alone.
const SUSPENDED: &str = "mainstay.dev/suspended";
/// Paces a run of writes, whether they fail or something keeps undoing them.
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

impl Registration {
    pub async fn run(self) {
        let single = |resource: Arc<Resource>, namespace: &str, name: &str| {
            Single::watch(&self.client, resource, namespace, name)
        };
        let mut mutating = single(Resource::of::<MutatingWebhookConfiguration>(), "", NAME);
        let mut validating = single(Resource::of::<ValidatingWebhookConfiguration>(), "", NAME);
        let mut service = matches!(self.target, Target::Service(..))
            .then(|| single(Resource::of::<Service>(), &self.namespace, NAME));
        let mut owner = self.owner.as_ref().map(|name| single(Resource::of::<ClusterRole>(), "", name));
        let mut trust = self.certificates.trust.subscribe();
        let numbered = self
            .hooks
            .iter()
            .enumerate()
            .map(|(position, hook)| hook.entries().map(move |entries| (position, entries)));
        let mut updates = stream::select_all(numbered);
        let mut entries: Vec<Option<Vec<Value>>> = vec![None; self.hooks.len()];
        let (mut role, mut pace) = (self.leadership.subscribe(), (Retry::new(PACE), Instant::now()));
        let mut was_reachable = true;
        loop {
            while let Some(Some((position, latest))) = updates.next().now_or_never() {
                entries[position] = Some(latest);
            }
            let role_now = *role.borrow_and_update();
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
                let inputs = Inputs { trust, entries, reachable, owner };
                for hook in &self.hooks {
                    let stored = if hook.route().mutating { &stored_mutating } else { &stored_validating };
                    hook.on_registered(stored["webhooks"].items());
                }
                let stored =
                    [(&*mutating.resource, stored_mutating), (&*validating.resource, stored_validating)];
                wake_at = self.reconcile(&inputs, stored, role_now, &mut pace).await;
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

    /// Returns when to look again even if nothing changes.
    async fn reconcile(
        &self,
        inputs: &Inputs,
        stored: [(&Resource, Value); 2],
        role: Role,
        (pace, written_at): &mut (Retry, Instant),
    ) -> Option<Instant> {
        let now = Instant::now();
        let needs = stored
            .each_ref()
            .map(|(resource, stored)| self.need(inputs, resource.kind.starts_with("Mutating"), stored, now));
        let is_outdated = needs.iter().any(|need| matches!(need, Need::Write(_) | Need::Delete));
        // A standby with other flags than the leader's must still become ready, or no rollout could replace the leader.
        if !is_outdated || role == Role::Standby {
            self.readiness.done();
        }
        if !is_outdated {
            let is_published = !needs.iter().any(|need| matches!(need, Need::Suspended(false)));
            let authorities = if is_published { inputs.trust.authorities.clone() } else { String::new() };
            self.certificates
                .published
                .send_if_modified(|known| std::mem::replace(known, authorities) != *known);
        } else if role == Role::Leader && pace.is_due(now) {
            for ((resource, stored), need) in stored.iter().zip(needs) {
                match self.write(resource, stored, need).await {
                    Err(error) if !matches!(error.class, Class::Conflict | Class::AlreadyExists) => {
                        tracing::warn!(%error, "cannot register the webhooks; will try again");
                        self.readiness.stuck(format!("cannot register the webhooks: {error}"));
                    }
                    _ => {}
                }
            }
            if std::mem::replace(written_at, now) + CALM < now {
                pace.reset();
            }
            pace.fail(Instant::now());
        }
        [pace.pending(now), inputs.trust.keep_others_until.filter(|time| now < *time)]
            .into_iter()
            .flatten()
            .min()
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
