//! Gives a workload's replica count back to the release when its autoscaler is deleted.

use k8s_openapi::api::apps::v1::{Deployment, StatefulSet};
use serde_json::json;

use super::live::Live;
use crate::{
    apply::managed_fields::ownership::Ownership,
    k8s::{client::Client, discovery::Resource, error::ApiError},
};

/// The deleted autoscaler would go on owning the count for ever.
pub async fn return_replicas(client: &Client, autoscaler: &Live) -> Result<(), ApiError> {
    let Some((kind, name)) = &autoscaler.scales else { return Ok(()) };
    let kinds = [Resource::of::<Deployment>(), Resource::of::<StatefulSet>()];
    let Some(resource) = kinds.iter().find(|resource| resource.kind == *kind) else { return Ok(()) };
    let objects = client.api(resource, autoscaler.id.namespace());
    let Some(live) = objects.get(name).await? else { return Ok(()) };
    let mut ownership = Ownership::of(&live);
    if ownership.is_autoscaled() && !ownership.ours().is_empty() {
        ownership.end_autoscaling();
        let metadata = json!({"resourceVersion": live["metadata"]["resourceVersion"], "managedFields": ownership.to_json()});
        objects.patch(name, &json!({"metadata": metadata})).await?;
    }
    Ok(())
}
