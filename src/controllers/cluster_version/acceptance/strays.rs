//! Finds what a lost inventory had listed, so that nothing is left in no release and on no list.

use std::future::ready;

use futures::{StreamExt, TryStreamExt, stream};
use serde_json::Value;

use crate::{
    api::{RELEASE_LABEL, object_id::ObjectId},
    apply::managed_fields::ownership::Ownership,
    controllers::cluster_version::context::Context,
};

/// Every object that mainstay gave the release's label. Controllers copy labels, so the label is not enough.
pub async fn find(context: &Context, name: &str) -> Vec<ObjectId> {
    let selector = &format!("{RELEASE_LABEL}={name}");
    let lists = stream::iter(context.discovery.latest().all()).map(|resource| async move {
        let released = |object: Value| {
            let is_ours = Ownership::of(&object).has_written(&["metadata", "labels", RELEASE_LABEL]);
            ready(Ok(is_ours.then(|| ObjectId::of(resource.group_kind(), &object))))
        };
        let objects = context.client.api(&resource, "").labelled(selector).metadata_only();
        // Not every kind can be listed.
        objects.list().try_filter_map(released).try_collect::<Vec<_>>().await.unwrap_or_default()
    });
    lists.buffer_unordered(context.settings.concurrency.into()).concat().await
}
