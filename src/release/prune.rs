//! Deletes what a release dropped.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet, HashSet},
    sync::Arc,
    time::Duration,
};

use futures::{StreamExt, stream};
use serde_json::json;

use super::{
    cache::Feed,
    context::Context,
    inventory::Dropped,
    kinds::{holds_data, wave},
    overrides::Overrides,
    replace,
};
use crate::{
    api::{RELEASE_LABEL, object_id::ObjectId},
    cluster::{
        discovery::Catalog,
        error::{ApiError, Class},
    },
    json::Json,
};

/// How long finalizers get before the objects that came earlier, such as their controller, go too.
const FINALIZER_PATIENCE: Duration = Duration::from_secs(60);

pub struct Pruner {
    pub context: Arc<Context>,
    pub release: Arc<str>,
    pub overrides: Overrides,
    /// The UIDs of the objects that stay. Two groups may serve one object under different identities.
    pub staying: HashSet<Box<str>>,
}

#[derive(Default)]
pub struct Pruned {
    pub deleted: Vec<ObjectId>,
    pub retained: BTreeSet<ObjectId>,
    pub failures: BTreeMap<ObjectId, ApiError>,
}

enum Fate {
    /// Gone already, or no longer this release's.
    Forgotten,
    Retained,
    /// With the feed to wait on, if finalizers hold it.
    Deleted(Option<Arc<Feed>>),
}

impl Pruner {
    /// Works in the reverse of the order of installation.
    pub async fn prune(self, dropped: Vec<Dropped>) -> Pruned {
        let mut pruned = Pruned::default();
        let Some(first) = dropped.first() else { return pruned };
        let catalog = match self.context.discovery.refresh().await {
            Ok(catalog) => catalog,
            Err(error) => return Pruned { failures: [(first.id.clone(), error)].into(), ..pruned },
        };
        let mut waves: BTreeMap<_, Vec<Dropped>> = BTreeMap::new();
        for object in dropped {
            waves.entry(Reverse((object.stage, wave(object.id.group_kind())))).or_default().push(object);
        }
        let mut lingering = Vec::new();
        for objects in waves.into_values() {
            self.await_deletion(std::mem::take(&mut lingering)).await;
            let (pruner, catalog) = (&self, &catalog);
            let fates = stream::iter(objects)
                .map(|object| async move { (pruner.remove(&object, catalog).await, object.id) });
            let mut fates = fates.buffer_unordered(self.context.settings.concurrency.into());
            while let Some((fate, id)) = fates.next().await {
                match fate {
                    Ok(Fate::Forgotten) => {}
                    Ok(Fate::Retained) => drop(pruned.retained.insert(id)),
                    Ok(Fate::Deleted(feed)) => {
                        lingering.extend(feed.map(|feed| (id.clone(), feed)));
                        pruned.deleted.push(id);
                    }
                    Err(error) => drop(pruned.failures.insert(id, error)),
                }
            }
        }
        pruned
    }

    async fn remove(&self, dropped: &Dropped, catalog: &Catalog) -> Result<Fate, ApiError> {
        let (id, context) = (&dropped.id, &self.context);
        let keep = dropped.keep || holds_data(id.group_kind()) || self.overrides.is_unmanaged(id);
        let Some(resource) = catalog.preferred(id.group_kind()) else {
            return match (catalog.is_stale(id.group_kind().0), keep) {
                (false, _) => Ok(Fate::Forgotten),
                (true, true) => Ok(Fate::Retained),
                (true, false) => Err(ApiError::new(Class::Unavailable, "its API group does not answer")),
            };
        };
        if resource.namespaced && id.namespace().is_empty() {
            return Ok(Fate::Forgotten);
        }
        let objects = context.connection.objects(&resource, id.namespace());
        let Some(live) = objects.get(id.name()).await? else { return Ok(Fate::Forgotten) };
        let metadata = &live["metadata"];
        if metadata["labels"][RELEASE_LABEL] != *self.release
            || self.staying.contains(metadata["uid"].text())
            || context.claims.is_wanted_elsewhere(&self.release, id)
            || !metadata["deletionTimestamp"].is_null()
        {
            return Ok(Fate::Forgotten);
        } else if keep {
            return Ok(Fate::Retained);
        }
        let answer =
            objects.delete(id.name(), json!({"uid": metadata["uid"]}), replace::propagation(&live)).await?;
        let lingers = answer.is_some_and(|answer| !answer["metadata"]["deletionTimestamp"].is_null());
        Ok(Fate::Deleted(lingers.then(|| context.cache.labelled(resource))))
    }

    async fn await_deletion(&self, mut lingering: Vec<(ObjectId, Arc<Feed>)>) {
        let inbox = self.context.cache.subscribe();
        let gone = async {
            loop {
                lingering.retain(|(id, feed)| feed.lists().is_err() || feed.live(id).is_some());
                if lingering.is_empty() {
                    break;
                }
                inbox.next().await;
            }
        };
        let _ = tokio::time::timeout(FINALIZER_PATIENCE, gone).await;
    }
}
