//! Changes live objects on behalf of a named release. It knows nothing of ClusterVersions.

pub mod cached_object;
pub mod crd_schema;
pub mod delete;
pub mod diff;
pub mod health;
pub mod kinds;
pub mod managed_fields;
pub mod request;
pub mod secret_keys;
pub mod server_side;

use std::sync::Arc;

use delete::{live::Live, operator::Operator};

use crate::{
    api::object_id::ObjectId,
    k8s::{client::Client, discovery::Discovery},
};

/// What every write and deletion is made with.
pub struct Applier {
    pub client: Client,
    pub discovery: Arc<Discovery>,
    pub owners: Arc<dyn Owners>,
    pub operator: Operator,
}

/// Which release has which object.
pub trait Owners: Send + Sync {
    /// Another release's object: this one, or one that it contains.
    fn other_owner_within(&self, release: &str, live: &Live) -> Option<OtherOwner>;

    /// A release whose inventory has not been read, so that any object may be its own.
    fn unread_release(&self) -> Option<Arc<str>>;
}

#[derive(Clone, Debug, PartialEq)]
pub struct OtherOwner {
    pub release: Arc<str>,
    pub object: ObjectId,
}
