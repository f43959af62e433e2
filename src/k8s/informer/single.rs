//! The latest state of one object.

use std::sync::Arc;

use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio::sync::watch;

use super::{Change, Filter, Informer};
use crate::{
    api::object_id::ObjectId,
    k8s::{client::Client, discovery::Resource, error::ApiError},
};

/// Dropping it ends the watch.
pub struct Single {
    pub resource: Arc<Resource>,
    state: watch::Receiver<Option<Value>>,
    _informer: Informer,
}

impl Single {
    pub fn watch(client: &Client, resource: Arc<Resource>, namespace: &str, name: &str) -> Self {
        let (sender, state) = watch::channel(None);
        let handle = move |change: Change<Value>| {
            sender.send_replace(Some(match change {
                Change::Listed(mut objects) => objects.pop().map(|(_, object)| object).unwrap_or_default(),
                Change::Applied(_, object) => object,
                Change::Deleted(..) => Value::Null,
                Change::Failed(_) => return,
            }));
        };
        let filter = Filter::single(&ObjectId::new(resource.group_kind(), namespace, name));
        let informer = Informer::start(client, resource.clone(), filter, Value::clone, handle);
        Self { resource, state, _informer: informer }
    }

    pub fn has_synced(&self) -> bool {
        self.state.borrow().is_some()
    }

    /// `None` while the object does not exist, and also until it has been listed.
    pub fn get<K: DeserializeOwned>(&self) -> Result<Option<K>, ApiError> {
        let state = self.state.borrow();
        let object = state.as_ref().unwrap_or(&Value::Null);
        serde::Deserialize::deserialize(object).map_err(|error| ApiError::unreadable(&error))
    }

    /// `None` until it has been listed, and null while it does not exist.
    pub fn current(&mut self) -> Option<Value> {
        self.state.borrow_and_update().clone()
    }

    /// Ends once there is something that `current` has not returned.
    pub async fn changed(&mut self) {
        if self.state.changed().await.is_err() {
            std::future::pending().await
        }
    }
}
