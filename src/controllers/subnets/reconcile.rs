//! Brings one Subnet, PodSubnetTopologySpread or Table up to date.

mod subnet;
mod table;

use std::time::Duration;

use kube::Resource;
use serde::Serialize;
use serde_json::json;

use super::{
    PROBE_ANNOTATION, PROBE_ANSWER,
    cce::mirror,
    cni::WatchedKind,
    context::Context,
    exempt_namespaces,
    kinds::{SPREAD, SUBNET},
    status,
    status::Snapshot,
};
use crate::{
    api::{
        condition::{Finding, condition, finding, wall_clock},
        object_id::ObjectId,
    },
    k8s::error::{ApiError, Class},
};

/// The API server takes a moment to act on a changed webhook configuration.
const PROBES: u32 = 8;
const PROBE_PAUSE: Duration = Duration::from_millis(100);

impl Context {
    pub(super) async fn reconcile(&self, id: &ObjectId) -> Result<(), ApiError> {
        match id.group_kind() {
            kind if kind == SUBNET.kind => self.reconcile_subnet(id.name()).await,
            kind if kind == SPREAD.kind => self.reconcile_spread(id).await,
            _ => self.reconcile_table(id).await,
        }
    }

    /// Fails if the object has changed since the index saw it, so that no event is sent twice.
    async fn write_status(
        &self,
        source: &WatchedKind,
        object: &impl Resource,
        status: &impl Serialize,
    ) -> Result<(), ApiError> {
        let metadata = object.meta();
        let objects = self.api(source, metadata.namespace.as_deref().unwrap_or_default());
        objects
            .replace_status(
                metadata.name.as_deref().unwrap_or_default(),
                &json!(metadata.resource_version),
                &json!(status),
            )
            .await
    }

    async fn reconcile_spread(&self, id: &ObjectId) -> Result<(), ApiError> {
        let snapshot = Snapshot::take(&self.shared.index.lock(), id);
        let Some(mut snapshot) = snapshot else {
            self.metrics.set_spread_ready(id, None);
            return Ok(());
        };
        let mut status = snapshot.status();
        let invalid = snapshot.invalid.take();
        let object = &snapshot.spread.object;
        let mut ready = Ok(invalid.or_else(|| self.unhooked(id.namespace())));
        if self.cloud.is_some()
            && ready
                .as_ref()
                .is_ok_and(|fault| fault.as_ref().is_none_or(|fault| fault.reason != "InvalidSpec"))
        {
            ready = mirror::spread(self, object, &status)
                .await
                .map_err(|error| ("MirrorFailed", error))
                .and(ready);
        }
        if matches!(ready, Ok(None)) {
            ready = self.probe(id).await.map(|()| None).map_err(|error| ("HookNotInForce", error));
        }
        let found = match &ready {
            // The index was behind, which says nothing about readiness.
            Err((_, error)) if matches!(error.class, Class::Conflict | Class::AlreadyExists) => {
                return Err(error.clone());
            }
            Err((reason, error)) => finding(false, reason, error.to_string()),
            Ok(fault) => fault.clone().unwrap_or_else(|| snapshot.readiness(&status)),
        };
        self.metrics.set_spread_ready(id, Some(found.status == Some(true)));
        let previous = object.status.clone().unwrap_or_default();
        status.conditions = vec![condition(
            "Ready",
            found,
            &previous.conditions,
            object.metadata.generation.unwrap_or_default(),
            wall_clock(),
        )];
        if status != previous {
            self.write_status(&SPREAD, object, &status).await?;
            status::transitions(&previous, &status)
                .into_iter()
                .for_each(|event| self.events.publish(&object.object_ref(&()), event));
        }
        ready.map(drop).map_err(|(_, error)| error)
    }

    /// Why the pod hook is not even registered for a namespace.
    fn unhooked(&self, namespace: &str) -> Option<Finding> {
        if exempt_namespaces(&self.shared.namespace).contains(&namespace) {
            Some(finding(
                false,
                "ExemptNamespace",
                "The pod hook never matches kube-system or mainstay's own namespace",
            ))
        } else if !self.shared.settings.enable_pod_subnet_topology_webhook {
            Some(finding(
                false,
                "HookDisabled",
                "mainstay runs with --enable-pod-subnet-topology-webhook=false",
            ))
        } else if self.shared.hooked.borrow().as_ref().is_none_or(|hooked| !hooked.contains(namespace)) {
            Some(finding(
                false,
                "HookNotInForce",
                "The pod hook is not registered for this namespace; it needs mainstay's Service or --webhook-url",
            ))
        } else {
            None
        }
    }

    /// A stored configuration proves little. The pod hook's own entry also matches a dry run of this
    /// object, so an answer shows that the API server has loaded it, reaches it and trusts it.
    async fn probe(&self, id: &ObjectId) -> Result<(), ApiError> {
        let objects = self.api(&SPREAD, id.namespace()).dry_run(true);
        for _ in 0..PROBES {
            if self.proven.lock().contains(id.namespace()) {
                return Ok(());
            }
            let answer = objects
                .patch(id.name(), &json!({"metadata": {"annotations": {PROBE_ANNOTATION: "asked"}}}))
                .await?;
            if answer["metadata"]["annotations"][PROBE_ANNOTATION] == PROBE_ANSWER {
                self.proven.lock().insert(id.namespace().into());
                return Ok(());
            }
            tokio::time::sleep(PROBE_PAUSE).await;
        }
        Err(ApiError::new(Class::Unavailable, "The API server does not call the pod hook yet"))
    }
}
