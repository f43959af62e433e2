//! Finds what a lost inventory had listed, so that nothing is left in no release and on no list.

use jiff::Timestamp;
use serde_json::Value;

use crate::{
    api::object_id::ObjectId,
    apply::managed_fields::ownership::Ownership,
    controllers::cluster_version::{context::Context, labelled},
};

pub async fn find(context: &Context, name: &str) -> Vec<ObjectId> {
    dated(context, name).await.into_iter().map(|(id, _)| id).collect()
}

/// Each with the time of mainstay's last write to it.
pub async fn dated(context: &Context, name: &str) -> Vec<(ObjectId, Option<Timestamp>)> {
    let read = |id, object: &Value| (id, Ownership::of(object).applied_at());
    labelled::objects(&context.client, &context.discovery.latest(), name, read).await.0
}
