//! Hands a replaced StatefulSet's pods to the new one.

use std::future::ready;

use futures::TryStreamExt;
use k8s_openapi::api::{apps::v1::ControllerRevision, core::v1::Pod};
use serde_json::{Map, Value, json};

use super::live::Live;
use crate::{
    k8s::{client::Client, discovery::Resource, error::ApiError},
    util::json::Json,
};

/// The new StatefulSet adopts only the pods that its selector matches. Any other would keep its name
/// taken for ever.
pub async fn relabel_pods(client: &Client, old: &Live, new: &Value) -> Result<(), ApiError> {
    let (selector, template) = (&new["spec"]["selector"], &new["spec"]["template"]["metadata"]["labels"]);
    let matched =
        selector["matchLabels"].as_object().into_iter().flat_map(|labels| labels.keys().map(String::as_str));
    let keys = matched.chain(selector["matchExpressions"].items().iter().map(|term| term["key"].text()));
    let labels: Map<String, Value> = keys.map(|key| (key.into(), template[key].clone())).collect();
    let is_mislabelled = |object: &Value| {
        *object.controller_uid() == *old.uid
            && labels.iter().any(|(key, value)| object["metadata"]["labels"][key] != *value)
    };
    for resource in [Resource::of::<ControllerRevision>(), Resource::of::<Pod>()] {
        let objects = client.api(&resource, old.id.namespace()).metadata_only();
        let found: Vec<Value> =
            objects.list().try_filter(|object| ready(is_mislabelled(object))).try_collect().await?;
        for object in found {
            let patch = json!({"metadata": {"uid": object["metadata"]["uid"], "labels": labels}});
            objects.patch(object["metadata"]["name"].text(), &patch).await?;
        }
    }
    Ok(())
}
