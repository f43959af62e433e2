//! What a Namespace or a CRD would take with it.

use std::{future::ready, pin::pin};

use futures::TryStreamExt;
use serde_json::Value;

use super::live::Live;
use crate::{
    api::object_id::{NAMESPACE, ObjectId},
    apply::Applier,
    k8s::error::{ApiError, Class},
};

/// An object inside that someone other than a release has marked to keep.
pub async fn first_marked(applier: &Applier, container: &Live) -> Result<Option<ObjectId>, ApiError> {
    let mapper = applier.discovery.latest();
    let (resources, namespace): (Vec<_>, _) = match &container.defines {
        Some((group, kind)) => (mapper.preferred((group, kind)).into_iter().collect(), ""),
        None if container.id.is(NAMESPACE) => {
            let served = mapper
                .all()
                .into_iter()
                .filter(|resource| resource.namespaced && !mapper.is_stale(&resource.group));
            (served.collect(), container.id.name())
        }
        None => return Ok(None),
    };
    for resource in resources {
        let marked = |object: Value| {
            let live = Live::of(ObjectId::of(resource.group_kind(), &object), &object);
            ready(Ok(live.foreign_mark.map(|_| live.id)))
        };
        let objects = applier.client.api(&resource, namespace).metadata_only();
        match pin!(objects.list().try_filter_map(marked)).try_next().await {
            Ok(None) => {}
            // Not every kind can be listed.
            Err(error)
                if matches!(error.class, Class::NotFound | Class::Denied) && !error.is_lack_of_rights() => {}
            found => return found,
        }
    }
    Ok(None)
}
