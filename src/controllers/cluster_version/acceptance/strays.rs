//! Finds what a lost inventory had listed, so that nothing is left in no release and on no list.

use std::collections::HashSet;

use jiff::Timestamp;
use serde_json::Value;

use crate::{
    api::object_id::ObjectId,
    apply::managed_fields::ownership::Ownership,
    controllers::cluster_version::{context::Context, labelled},
    k8s::error::ApiError,
};

pub async fn find(context: &Context, name: &str) -> Result<Vec<ObjectId>, ApiError> {
    Ok(labelled::objects(&context.client, &context.discovery.latest(), name, |id, _| id).await?.0)
}

/// Those that have no mark of having been there before.
pub async fn unadopted(context: &Context, name: &str) -> Result<HashSet<ObjectId>, ApiError> {
    let read = |id, object: &Value| (!Ownership::of(object).is_adopted()).then_some(id);
    let found = labelled::objects(&context.client, &context.discovery.latest(), name, read).await?.0;
    Ok(found.into_iter().flatten().collect())
}

/// Each with the time of mainstay's last write to it.
pub async fn dated(context: &Context, name: &str) -> Result<Vec<(ObjectId, Option<Timestamp>)>, ApiError> {
    let read = |id, object: &Value| (id, Ownership::of(object).applied_at());
    Ok(labelled::objects(&context.client, &context.discovery.latest(), name, read).await?.0)
}
