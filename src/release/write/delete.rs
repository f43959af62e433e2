//! Deletes a released object, and tidies what the garbage collector would get wrong.

use std::future::ready;

use futures::TryStreamExt;
use k8s_openapi::api::{
    apps::v1::{ControllerRevision, Deployment, StatefulSet},
    core::v1::Pod,
};
use serde_json::{Value, json};

use crate::{
    cluster::{connection::Connection, discovery::Resource, error::ApiError, object::Propagation},
    json::Json,
    release::fields::ownership::Ownership,
};

/// Deletes exactly this object. Answers its last state if finalizers hold it.
pub async fn delete(
    connection: &Connection,
    resource: &Resource,
    live: &Value,
) -> Result<Option<Value>, ApiError> {
    let metadata = &live["metadata"];
    let namespace = metadata["namespace"].text();
    // Such a StatefulSet owns its claims, which must outlive it. Orphaning spares its pods too.
    let owns_claims = live["spec"]["persistentVolumeClaimRetentionPolicy"]["whenDeleted"] == "Delete";
    let mut orphans = Vec::new();
    for dependent in
        [Resource::of::<Pod>(), Resource::of::<ControllerRevision>()].iter().filter(|_| owns_claims)
    {
        let objects = connection.objects(dependent, namespace);
        let owned: Vec<Value> = objects
            .list()
            .try_filter(|object| ready(object.controller_uid() == metadata["uid"]))
            .try_collect()
            .await?;
        orphans.extend(owned.into_iter().map(|object| (objects.clone(), object)));
    }
    let propagation = if owns_claims { Propagation::Orphan } else { Propagation::Background };
    let answer = connection
        .objects(resource, namespace)
        .delete(metadata["name"].text(), json!({"uid": metadata["uid"]}), propagation)
        .await?;
    for (objects, orphan) in orphans {
        objects
            .delete(
                orphan["metadata"]["name"].text(),
                json!({"uid": orphan["metadata"]["uid"]}),
                Propagation::Background,
            )
            .await?;
    }
    if resource.group_kind() == ("autoscaling", "HorizontalPodAutoscaler") {
        end_autoscaling(connection, namespace, &live["spec"]["scaleTargetRef"]).await?;
    }
    Ok(answer.filter(|answer| answer["metadata"]["deletionTimestamp"].is_string()))
}

/// A deleted autoscaler would go on owning its target's replica count for ever.
async fn end_autoscaling(connection: &Connection, namespace: &str, target: &Value) -> Result<(), ApiError> {
    let kinds = [Resource::of::<Deployment>(), Resource::of::<StatefulSet>()];
    let Some(resource) = kinds.iter().find(|resource| target["kind"] == resource.kind) else { return Ok(()) };
    let (objects, name) = (connection.objects(resource, namespace), target["name"].text());
    let Some(live) = objects.get(name).await? else { return Ok(()) };
    let mut ownership = Ownership::of(&live);
    if ownership.is_autoscaled() && !ownership.ours().is_empty() {
        ownership.end_autoscaling();
        let metadata = json!({"resourceVersion": live["metadata"]["resourceVersion"], "managedFields": ownership.to_json()});
        objects.patch(name, &json!({"metadata": metadata})).await?;
    }
    Ok(())
}
