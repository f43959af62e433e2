//! Removes a release: it prunes all that the release has, as an upgrade to an empty one would.

use std::{
    collections::{BTreeMap, HashSet},
    future::ready,
    sync::Arc,
    time::Duration,
};

use futures::TryStreamExt;
use k8s_openapi::api::admissionregistration::v1::{
    MutatingWebhookConfiguration, ValidatingWebhookConfiguration,
};
use k8s_openapi::api::core::v1::Secret;
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::{Resource as _, ResourceExt};
use serde_json::{Value, json};

use super::{
    acceptance::rejection::{Rejection, RejectionReason},
    context::Context,
    inventory::{Dropped, Findings, Inventory, Release, last_rollout, store::Store},
    plan::restore_all,
    prune::{Pruned, Pruner, watch_retained},
};
use crate::{
    api::{
        cluster_version::ClusterVersion,
        condition::wall_clock,
        object_id::{ObjectId, SERVICE},
    },
    apply::delete::keep_reason::{KeepReason, without_outlook},
    k8s::{discovery::Resource, error::ApiError},
    manifest::overrides::Overrides,
    util::json::Json,
};

/// Not all that an object may wait for can be watched.
const RECHECK: Duration = Duration::from_secs(5);

pub struct Uninstall {
    context: Arc<Context>,
    name: Arc<str>,
    overrides: Overrides,
    /// `None` if no release was ever accepted.
    emptied: Option<Inventory>,
    /// In the order in which they go.
    pub going: Vec<ObjectId>,
    /// With the reason for each.
    pub kept: BTreeMap<ObjectId, String>,
}

/// What one pass has left of the objects that are to go.
pub struct Remainder {
    /// What the others wait for comes first.
    pub reasons: Vec<String>,
    pruned: Pruned,
}

impl Uninstall {
    /// Asks the guards, and writes nothing.
    pub async fn foresee(
        context: Arc<Context>,
        all: &[ClusterVersion],
        object: &ClusterVersion,
    ) -> Result<Self, Rejection> {
        let name: Arc<str> = object.name_any().into();
        let empty = |held: Inventory| {
            Inventory::accept(Some(&held), Release::of(Vec::new()), &[], &Findings::default(), wall_clock())
        };
        let held = restore_all(&context, all, &name).await?;
        if Inventory::is_lost(held.as_ref(), object.history()) {
            return Err(RejectionReason::PreconditionChecks.because(
                "the inventory is lost, so nothing says what may be deleted; mend what `mainstay status` names first, or delete the ClusterVersion and leave its objects",
            ));
        }
        let emptied = held.map(empty);
        let overrides = Overrides::new(&object.spec.overrides);
        let mut uninstall =
            Self { context, name, overrides, emptied, going: Vec::new(), kept: BTreeMap::new() };
        let mut forecast = uninstall.prune(uninstall.dropped(), true).await;
        if let Some((id, error)) = forecast.failures.pop_first() {
            return Err(error.with_advice(&format!("{id} cannot be looked at")).into());
        }
        uninstall.kept = forecast
            .retained
            .0
            .into_iter()
            .map(|(id, retention)| (id, without_outlook(&retention.reason).into()))
            .collect();
        uninstall.going = forecast.deleted;
        Ok(uninstall)
    }

    /// Deletes what can go now. Only what was foreseen goes, since that is what a person agreed to.
    pub async fn pass(&self) -> Remainder {
        let (going, mut dropped): (HashSet<&ObjectId>, _) = (self.going.iter().collect(), self.dropped());
        for dropped in dropped.iter_mut().filter(|dropped| !going.contains(&dropped.id)) {
            dropped.request.keep = Some(KeepReason::Earlier("was not among the objects to delete".into()));
        }
        let mut pruned = self.prune(dropped, false).await;
        pruned.retained.0.retain(|id, _| going.contains(id));
        let reason = |id: &ObjectId| {
            let waiting = || pruned.retained.0.get(id).map(|retention| retention.reason.clone());
            Some(format!("{id}: {}", pruned.failures.get(id).map(ToString::to_string).or_else(waiting)?))
        };
        // A failure to read one that stays holds up the others too.
        let failed = pruned.failures.keys().filter(|id| !going.contains(id));
        Remainder { reasons: failed.chain(&self.going).filter_map(reason).collect(), pruned }
    }

    /// Ends when another pass may get further.
    pub async fn await_change(&self, Remainder { pruned, .. }: Remainder) {
        let changed = watch_retained::until_changed(
            self.context.clone(),
            self.name.clone(),
            pruned.retained,
            pruned.uses,
        );
        let _ = tokio::time::timeout(RECHECK, changed).await;
    }

    /// The webhook configurations and CRDs that stay, each with a Service that it calls and that goes.
    pub async fn stranded_webhooks(&self) -> Result<BTreeMap<ObjectId, ObjectId>, ApiError> {
        let mut stranded = BTreeMap::new();
        for resource in [
            Resource::of::<MutatingWebhookConfiguration>(),
            Resource::of::<ValidatingWebhookConfiguration>(),
            Resource::of::<CustomResourceDefinition>(),
        ] {
            let note = |caller: Value| {
                let id = ObjectId::of(resource.group_kind(), &caller);
                let hooks =
                    caller["webhooks"].items().iter().chain([&caller["spec"]["conversion"]["webhook"]]);
                let mut services = hooks.map(|hook| &hook["clientConfig"]["service"]).map(|service| {
                    ObjectId::new(SERVICE, service["namespace"].text(), service["name"].text())
                });
                let lost = services
                    .find(|service| self.going.contains(service))
                    .filter(|_| !self.going.contains(&id));
                stranded.extend(lost.map(|service| (id, service)));
                ready(Ok(()))
            };
            self.context.client.api(&resource, "").list().try_for_each(note).await?;
        }
        Ok(stranded)
    }

    pub async fn forget_last_rollout(&self) -> Result<(), ApiError> {
        last_rollout::delete(&self.context, &self.name).await
    }

    /// Makes the inventory's head go with the ClusterVersion, which it does not once `autoUpdate` has led on.
    pub async fn bind_head(&self, object: &ClusterVersion) -> Result<(), ApiError> {
        if object
            .status
            .iter()
            .flat_map(|status| &status.history)
            .all(|entry| entry.auto_update_from.is_none())
        {
            return Ok(());
        }
        let owner = object.owner_ref(&()).unwrap_or_default();
        let patch = json!({"metadata": {"ownerReferences": [owner]}});
        let head = Store::new(self.context.clone(), owner).head();
        let secrets = self.context.client.api(&Resource::of::<Secret>(), head.namespace());
        secrets.patch(head.name(), &patch).await.map(drop)
    }

    fn dropped(&self) -> Vec<Dropped> {
        self.emptied.as_ref().map(Inventory::dropped).unwrap_or_default()
    }

    async fn prune(&self, dropped: Vec<Dropped>, is_forecast: bool) -> Pruned {
        let pruner = Pruner {
            context: self.context.clone(),
            name: self.name.clone(),
            overrides: self.overrides.clone(),
            staying: HashSet::new(),
            forecast: is_forecast.then(Vec::new),
        };
        pruner.prune(dropped).await
    }
}
