//! Deletes a workload's pod that its controller will not replace. `health::stuck_pod` says which.

use std::sync::Arc;

use k8s_openapi::api::core::v1 as core;
use serde_json::json;

use crate::{
    apply::{health::pod::Pod, request::Applied},
    k8s::{
        client::Client,
        discovery::Resource,
        dynamic_api::Propagation,
        error::{ApiError, Class},
    },
};

pub async fn delete(client: &Client, pod: &Arc<Pod>) -> Result<Applied, ApiError> {
    let pods = client.api(&Resource::of::<core::Pod>(), pod.workload.namespace());
    match pods.delete(&pod.name, json!({"uid": pod.uid}), Propagation::Background).await {
        // After a conflict, another pod has its name.
        Err(error) if error.class != Class::Conflict => {
            Err(error.with_advice(&format!("its outdated pod {} cannot be deleted", pod.name)))
        }
        _ => Ok(Applied::PodDeleted(pod.clone())),
    }
}
