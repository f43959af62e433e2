//! What the reconcilers of the subnets module share.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

use kube::Resource;
use parking_lot::Mutex;
use serde::Serialize;
use serde_json::json;

use super::{Shared, cce::cloud::Cloud, cni::WatchedKind, stranded::Delays};
use crate::{
    api::object_id::ObjectId,
    k8s::{client::Client, dynamic_api::DynamicApi, error::ApiError, events::Events},
    telemetry::metrics::Metrics,
};

pub struct Context {
    pub shared: Arc<Shared>,
    pub client: Client,
    pub events: Events,
    pub metrics: Arc<Metrics>,
    pub cloud: Option<Cloud>,
    /// Namespaces in which the pod hook has been seen to answer.
    pub proven: Mutex<HashSet<String>>,
    /// For each PodSubnetTopologySpread that has stranded pods, or lately had.
    pub deletion_delays: Mutex<HashMap<ObjectId, Delays>>,
}

impl Context {
    /// A status that is written any sooner would be wrong.
    pub(super) fn has_synced(&self) -> bool {
        let knows_hook = self.shared.hooked.borrow().is_some();
        knows_hook && self.shared.index.lock().synced
    }

    /// Fails if the object has changed since the index saw it, so that no event is sent twice.
    pub(super) async fn write_status(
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

    pub(super) fn api(&self, source: &WatchedKind, namespace: &str) -> DynamicApi {
        self.client.api(&source.resource(), namespace)
    }
}
