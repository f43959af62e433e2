//! Carries out what `failover` decides.

use std::time::Duration;

use serde_json::Value;

use super::{Context, stale};
use crate::{
    api::{condition::wall_clock, object_id::ObjectId},
    integrations::cnpg::{
        cache::Cluster,
        failover::{Rescue, bypass_patch, status_port, streamed_to, switchover_patch},
        instance::Instance,
    },
    k8s::{
        error::{ApiError, Class},
        events::Event,
    },
};

/// The other Clusters wait meanwhile.
const STATUS_TIMEOUT: Duration = Duration::from_secs(5);

impl Context {
    /// `live` is the Cluster's object, which still says what `cluster` does.
    pub(super) async fn rescue(
        &self,
        id: &ObjectId,
        cluster: &Cluster,
        live: &Value,
        rescue: &Rescue,
    ) -> Result<(), ApiError> {
        let clusters = self.clusters(id);
        let (stored, event) = match rescue {
            Rescue::Bypass => {
                let message = "Turned the plugin off until the Cluster has a primary, since CloudNativePG cannot reach it";
                let stored = clusters.patch(id.name(), &bypass_patch(live, Some(wall_clock()))).await?;
                (stored, Event::warning("PluginBypassed", message.into()))
            }
            Rescue::EndBypass => {
                let stored = clusters.patch(id.name(), &bypass_patch(live, None)).await?;
                (stored, Event::normal("PluginRestored", "The plugin is no longer turned off".into()))
            }
            Rescue::SwitchOver(replicas) => {
                let (target, failure) = self.successor(id, cluster, replicas).await?;
                let stored =
                    clusters.patch_status(id.name(), &switchover_patch(live, target, wall_clock())).await?;
                let message = format!(
                    "Switching over to {target}, since a sidecar keeps {} out of service: {failure}",
                    cluster.primary
                );
                (stored, Event::warning("SidecarSwitchover", message))
            }
        };
        self.finish(id, cluster, &stored, Some(event)).await
    }

    /// The replica to promote, and why. An error leaves this Cluster for the next pass, and holds up no other.
    async fn successor<'a>(
        &self,
        id: &ObjectId,
        cluster: &Cluster,
        replicas: &'a [String],
    ) -> Result<(&'a String, String), ApiError> {
        let (pods, primary) = (self.pods(id), &cluster.primary);
        let pod = pods.get(primary).await?.ok_or_else(|| stale(id))?;
        let failure = Instance::of(&pod).failure.ok_or_else(|| stale(id))?;
        let refusal =
            |why: String| ApiError::new(Class::Denied, format!("cannot switch over from {primary}: {why}"));
        let status = tokio::time::timeout(STATUS_TIMEOUT, pods.proxy(&status_port(&pod), "/pg/status")).await;
        let status = status
            .map_err(|_| refusal("it does not tell its status".into()))?
            .map_err(|error| refusal(error.to_string()))?;
        let target =
            streamed_to(&status, replicas).ok_or_else(|| refusal("it streams to no sound replica".into()))?;
        Ok((target, failure))
    }
}
