//! Follows the configurations and all that they depend on, on every replica.

use std::{sync::Arc, time::Instant};

use futures::{FutureExt, StreamExt, future::OptionFuture, stream};
use k8s_openapi::{
    api::{
        admissionregistration::v1::{MutatingWebhookConfiguration, ValidatingWebhookConfiguration},
        core::v1::Service,
        rbac::v1::ClusterRole,
    },
    apimachinery::pkg::apis::meta::v1::OwnerReference,
};
use serde_json::Value;

use super::{
    Context, Observed, Registration,
    desired::{Change, Desired},
    key,
};
use crate::{
    api::object_id::RBAC,
    k8s::{controller::Queue, discovery::Resource, informer::Single, leadership::Role},
    util::json::Json,
    webhook::{
        certs::Trust,
        configuration::{Configuration, NAME, Target, Webhook},
    },
};

struct Caches<'a> {
    registration: &'a Registration,
    mutating: Single,
    validating: Single,
    /// These two are watched only if the flags call for them.
    service: Option<Single>,
    owner: Option<Single>,
    /// The latest of each hook, once it has given any.
    entries: Vec<Option<Vec<Webhook>>>,
    was_reachable: bool,
}

pub(super) async fn run(context: Arc<Context>, queue: Queue) {
    let registration = &context.registration;
    let mut caches = Caches::start(registration);
    let numbered = registration.hooks.iter().enumerate();
    let mut updates = stream::select_all(
        numbered.map(|(position, hook)| hook.entries().map(move |entries| (position, entries))),
    );
    let (mut trust, mut role) =
        (registration.certificates.trust.subscribe(), registration.leadership.subscribe());
    loop {
        while let Some(Some((position, latest))) = updates.next().now_or_never() {
            caches.entries[position] = Some(latest);
        }
        let (trust_now, role_now) = (trust.borrow_and_update().clone(), *role.borrow_and_update());
        let now = Instant::now();
        if let Some(trust) = &trust_now
            && let Some(observed) = caches.observe(trust)
        {
            let changes = observed.each_ref().map(|observed| observed.change(now));
            *context.observed.lock() = Arc::new(observed);
            if report(registration, &changes, trust, role_now) {
                queue.add(key());
            }
        }
        let bundle_shrinks_at =
            trust_now.and_then(|trust| trust.keep_others_until).filter(|time| now < *time);
        tokio::select! {
            () = caches.mutating.changed() => {}
            () = caches.validating.changed() => {}
            Some(()) = OptionFuture::from(caches.service.as_mut().map(Single::changed)) => {}
            Some(()) = OptionFuture::from(caches.owner.as_mut().map(Single::changed)) => {}
            _ = trust.changed() => {}
            Some((position, latest)) = updates.next() => caches.entries[position] = Some(latest),
            _ = role.changed() => {}
            Some(()) = OptionFuture::from(bundle_shrinks_at.map(|time| tokio::time::sleep_until(time.into()))) => {}
        }
    }
}

impl<'a> Caches<'a> {
    fn start(registration: &'a Registration) -> Self {
        let Registration { client, namespace, target, owner, hooks, .. } = registration;
        Self {
            registration,
            mutating: Single::watch(client, Resource::of::<MutatingWebhookConfiguration>(), "", NAME),
            validating: Single::watch(client, Resource::of::<ValidatingWebhookConfiguration>(), "", NAME),
            service: matches!(target, Target::Service(..))
                .then(|| Single::watch(client, Resource::of::<Service>(), namespace, NAME)),
            owner: owner.as_ref().map(|name| Single::watch(client, Resource::of::<ClusterRole>(), "", name)),
            entries: vec![None; hooks.len()],
            was_reachable: true,
        }
    }

    /// `None` until everything has been listed. Tells each hook what is stored.
    fn observe(&mut self, trust: &Trust) -> Option<[Observed; 2]> {
        let Registration { hooks, target, readiness, .. } = self.registration;
        let [service, owner] =
            [&mut self.service, &mut self.owner].map(|single| single.as_mut().map(Single::current));
        let is_listed = self.mutating.has_synced() && self.validating.has_synced();
        if !is_listed || service == Some(None) || owner == Some(None) || self.entries.contains(&None) {
            return None;
        }
        let (service, owner) = (service.flatten(), owner.flatten());
        let is_reachable = service != Some(Value::Null) && owner != Some(Value::Null);
        if std::mem::replace(&mut self.was_reachable, is_reachable) && !is_reachable {
            tracing::warn!(
                "no hook is registered, for want of --webhook-url, the Service `mainstay` or the --webhook-owner"
            );
        }
        let observe = |single: &Single, is_mutating: bool| {
            let stored: Option<Configuration> = single
                .get()
                .inspect_err(|error| readiness.stuck(format!("cannot register the webhooks: {error}")))
                .ok()?;
            let mut entries = Vec::new();
            for (hook, own) in
                hooks.iter().zip(&self.entries).filter(|(hook, _)| hook.route().mutating == is_mutating)
            {
                hook.on_registered(stored.as_ref().map_or(&[], |stored| &stored.webhooks));
                entries.extend(own.iter().flatten().map(|entry| (hook.route(), entry.clone())));
            }
            let desired = Desired {
                entries,
                target: is_reachable.then(|| target.clone()),
                trust: trust.clone(),
                owner: owner.as_ref().map(owner_reference),
            };
            Some(Observed { resource: single.resource.clone(), stored, desired })
        };
        Some([observe(&self.mutating, true)?, observe(&self.validating, false)?])
    }
}

fn owner_reference(cluster_role: &Value) -> OwnerReference {
    OwnerReference {
        api_version: format!("{RBAC}/v1"),
        kind: "ClusterRole".into(),
        name: cluster_role["metadata"]["name"].text().into(),
        uid: cluster_role["metadata"]["uid"].text().into(),
        ..OwnerReference::default()
    }
}

/// Tells the readiness probe and the certificates how far registration is. Returns whether a write is needed.
fn report(registration: &Registration, changes: &[Change], trust: &Trust, role: Role) -> bool {
    let is_outdated = changes.iter().any(|change| !matches!(change, Change::None | Change::Suspended { .. }));
    // A standby with other flags than the leader's must still become ready, or no rollout could replace the leader.
    if !is_outdated || role == Role::Standby {
        registration.readiness.done();
    }
    if !is_outdated {
        let is_published = !changes.contains(&Change::Suspended { blocks_rotation: true });
        let authorities = if is_published { trust.authorities.clone() } else { String::new() };
        registration
            .certificates
            .published
            .send_if_modified(|known| std::mem::replace(known, authorities) != *known);
    }
    is_outdated
}
