//! Registers the hooks, and repairs their configurations.

use std::{
    collections::BTreeSet,
    sync::Arc,
    time::{Duration, Instant},
};

use futures::future::OptionFuture;
use k8s_openapi::api::{
    admissionregistration::v1::{MutatingWebhookConfiguration, ValidatingWebhookConfiguration},
    core::v1::Service,
};
use serde_json::{Value, json};

use super::{
    Target,
    webhooks::{self, NAME, Scope},
};
use crate::{
    api::Module,
    backoff::{Backoff, Retry},
    cluster::{
        connection::Connection,
        discovery::Resource,
        error::{ApiError, Class},
        object::Propagation,
        watch::Single,
    },
    json::Json,
    spread,
    telemetry::probes::Part,
    tls::Certificates,
};

/// An administrator's way out while mainstay runs: it leaves such a configuration alone.
const SUSPENDED: &str = "mainstay.dev/suspended";
/// Paces a run of writes, whether they fail or something keeps undoing them.
const PACE: Backoff = Backoff::new(10, 2);
const CALM: Duration = Duration::from_secs(5);

pub struct Registration {
    pub connection: Connection,
    pub readiness: Part,
    pub modules: Vec<Module>,
    pub namespace: String,
    pub target: Target,
    pub subnets: Arc<spread::Shared>,
    pub certificates: Arc<Certificates>,
}

impl Registration {
    pub async fn run(self) {
        let single = |resource: Arc<Resource>, namespace: &str| {
            Single::watch(&self.connection, resource, namespace, NAME)
        };
        let mut mutating = single(Resource::of::<MutatingWebhookConfiguration>(), "");
        let mut validating = single(Resource::of::<ValidatingWebhookConfiguration>(), "");
        let mut service = matches!(self.target, Target::Service(_))
            .then(|| single(Resource::of::<Service>(), &self.namespace));
        let (mut trust, mut namespaces) =
            (self.certificates.trust.subscribe(), self.subnets.namespaces.subscribe());
        let (mut pace, mut written_at) = (Retry::new(PACE), Instant::now());
        loop {
            let mut wake_at = None;
            // With no Service there is nothing to call, and a hook that fails closed would only do harm.
            let reachable = service
                .as_mut()
                .map_or(Some(true), |service| service.current().map(|service| !service.is_null()));
            let inputs = (
                trust.borrow_and_update().clone(),
                namespaces.borrow_and_update().clone(),
                mutating.current(),
                validating.current(),
            );
            if let (
                Some(reachable),
                (Some(trust), Some(namespaces), Some(stored_mutating), Some(stored_validating)),
            ) = (reachable, inputs)
            {
                let now = Instant::now();
                let modules = if reachable { &self.modules[..] } else { &[] };
                let scope = Scope {
                    modules,
                    own_namespace: &self.namespace,
                    subnets: &self.subnets.settings,
                    namespaces: &namespaces,
                };
                let (mut outdated, mut is_published) = (Vec::new(), true);
                for (is_mutating, single, stored) in
                    [(true, &mutating, &stored_mutating), (false, &validating, &stored_validating)]
                {
                    let entries = webhooks::entries(
                        is_mutating,
                        &scope,
                        &self.target,
                        &trust.bundle(&webhooks::stored_bundle(stored), now),
                    );
                    // An injector's annotation lives on the configuration, which must then exist even if empty.
                    let is_injected = reachable && trust.authorities.is_empty();
                    if stored["webhooks"].items() == entries && !(is_injected && stored.is_null()) {
                        continue;
                    } else if stored["metadata"]["annotations"][SUSPENDED] != "true" {
                        outdated.push((
                            single,
                            stored,
                            (is_injected || !entries.is_empty()).then_some(entries),
                        ));
                    } else {
                        is_published &= stored["webhooks"].items().is_empty()
                            || webhooks::stored_bundle(stored) == trust.authorities;
                    }
                }
                self.report_hooked(&stored_mutating);
                if outdated.is_empty() {
                    self.readiness.done();
                    let authorities = if is_published { trust.authorities.clone() } else { String::new() };
                    self.certificates
                        .published
                        .send_if_modified(|known| std::mem::replace(known, authorities) != *known);
                }
                if !outdated.is_empty() && pace.is_due(now) {
                    for (single, stored, entries) in outdated {
                        match self.write(single, stored, entries).await {
                            Err(error) if !matches!(error.class, Class::Conflict | Class::AlreadyExists) => {
                                tracing::warn!(%error, "cannot register the webhooks; will try again");
                                self.readiness.stuck(format!("cannot register the webhooks: {error}"));
                            }
                            _ => {}
                        }
                    }
                    if std::mem::replace(&mut written_at, now) + CALM < now {
                        pace.reset();
                    }
                    pace.fail(Instant::now());
                }
                wake_at = [pace.pending(now), trust.keep_others_until.filter(|time| now < *time)]
                    .into_iter()
                    .flatten()
                    .min();
            }
            tokio::select! {
                () = mutating.changed() => {}
                () = validating.changed() => {}
                Some(()) = OptionFuture::from(service.as_mut().map(Single::changed)) => {}
                _ = trust.changed() => {}
                _ = namespaces.changed() => {}
                Some(()) = OptionFuture::from(wake_at.map(|time| tokio::time::sleep_until(time.into()))) => {}
            }
        }
    }

    fn report_hooked(&self, mutating: &Value) {
        let entry = mutating["webhooks"]
            .items()
            .iter()
            .find(|entry| entry["name"] == "pods.mainstay.dev")
            .unwrap_or(&Value::Null);
        let names = entry["namespaceSelector"]["matchExpressions"][0]["values"].items();
        let hooked: Option<BTreeSet<String>> = Some(names.iter().map(|name| name.text().into()).collect());
        self.subnets.hooked.send_if_modified(|known| std::mem::replace(known, hooked) != *known);
    }

    async fn write(
        &self,
        single: &Single,
        stored: &Value,
        entries: Option<Vec<Value>>,
    ) -> Result<(), ApiError> {
        let objects = self.connection.objects(&single.resource, "");
        tracing::info!(
            kind = single.resource.kind,
            hooks = entries.as_ref().map_or(0, Vec::len),
            "registering webhooks"
        );
        if entries.is_none() {
            return objects
                .delete(NAME, json!({"uid": stored["metadata"]["uid"]}), Propagation::Background)
                .await
                .map(drop);
        }
        let object = json!({"metadata": {"name": NAME, "resourceVersion": stored["metadata"]["resourceVersion"]}, "webhooks": entries});
        if stored.is_null() { objects.create(&object).await } else { objects.patch(NAME, &object).await }
            .map(drop)
    }
}
