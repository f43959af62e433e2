//! What the reconcilers of the subnets module share.

use std::{collections::HashSet, sync::Arc};

use parking_lot::Mutex;

use super::{Shared, cce::cloud::Cloud, cni::WatchedKind};
use crate::{
    k8s::{client::Client, dynamic_api::DynamicApi, events::Events},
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
}

impl Context {
    pub(super) fn api(&self, source: &WatchedKind, namespace: &str) -> DynamicApi {
        self.client.api(&source.resource(), namespace)
    }
}
