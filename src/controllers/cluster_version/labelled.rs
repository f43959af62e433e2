//! Finds a release's objects by their label, with no inventory.

use std::future::ready;

use futures::{StreamExt, TryStreamExt, stream};
use serde_json::Value;

use crate::{
    api::{RELEASE_LABEL, object_id::ObjectId},
    apply::managed_fields::ownership::Ownership,
    k8s::{
        client::Client,
        discovery::RestMapper,
        error::{ApiError, Class},
    },
    manifest::is_builtin_group,
};

const CONCURRENT_LISTS: usize = 16;

/// Reads the metadata of every object that mainstay gave the label. Controllers copy labels, so the label is
/// not enough. Also returns the kinds that the caller may not list.
pub async fn objects<T>(
    client: &Client,
    mapper: &RestMapper,
    release: &str,
    read: impl Fn(ObjectId, &Value) -> T,
) -> Result<(Vec<T>, Vec<String>), ApiError> {
    let (selector, read) = (&format!("{RELEASE_LABEL}={release}"), &read);
    let lists = stream::iter(mapper.all()).map(|resource| async move {
        let released = |object: Value| {
            let is_ours = Ownership::of(&object).has_written(&["metadata", "labels", RELEASE_LABEL]);
            ready(Ok(is_ours.then(|| read(ObjectId::of(resource.group_kind(), &object), &object))))
        };
        let objects = client.api(&resource, "").labelled(selector).metadata_only();
        match objects.list().try_filter_map(released).try_collect().await {
            Ok(found) => Ok((found, None)),
            // A server that does not answer must not pass for one with no objects.
            Err(error) if error.class == Class::Unavailable && is_builtin_group(resource.group_kind().0) => {
                Err(error)
            }
            // Not every kind can be listed.
            Err(error) => Ok((Vec::new(), error.is_lack_of_rights().then(|| resource.kind.clone()))),
        }
    });
    let (found, forbidden): (Vec<Vec<T>>, Vec<Option<String>>) =
        lists.buffer_unordered(CONCURRENT_LISTS).try_collect().await?;
    Ok((found.into_iter().flatten().collect(), forbidden.into_iter().flatten().collect()))
}
