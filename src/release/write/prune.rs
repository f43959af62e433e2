//! Deletes what a release dropped.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet, HashSet},
    sync::Arc,
};

use futures::{StreamExt, stream};
use jiff::{SignedDuration, Timestamp};
use serde_json::Value;

use super::delete::delete;
use crate::{
    api::{RELEASE_LABEL, object_id::ObjectId},
    cluster::{
        discovery::Catalog,
        error::{ApiError, Class},
    },
    json::Json,
    payload::overrides::Overrides,
    release::{
        context::Context,
        inventory::Dropped,
        kinds::{holds_data, wave},
    },
};

/// How long finalizers get before the objects that came earlier, such as their controller, go too.
const FINALIZER_PATIENCE: SignedDuration = SignedDuration::from_secs(60);

pub struct Pruner {
    pub context: Arc<Context>,
    pub release: Arc<str>,
    pub overrides: Overrides,
    /// The UIDs of the objects that stay. Two groups may serve one object under different identities.
    pub staying: HashSet<Box<str>>,
    /// Only answer what would happen.
    pub dry_run: bool,
}

/// Pruning is finished if nothing failed and nothing is being finalized. Otherwise it is run again.
#[derive(Default)]
pub struct Pruned {
    pub deleted: Vec<ObjectId>,
    pub retained: BTreeSet<ObjectId>,
    pub finalizing: Vec<ObjectId>,
    pub failures: BTreeMap<ObjectId, ApiError>,
}

/// The default is an object that is gone already, or no longer this release's.
#[derive(Default)]
struct Fate {
    deleted: bool,
    retained: bool,
    finalizing: bool,
}

impl Pruner {
    /// Works in the reverse of the order of installation, and stops at a wave that is not done.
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
        while let Some((_, objects)) = waves.pop_first() {
            let (pruner, catalog) = (&self, &catalog);
            let fates = stream::iter(objects)
                .map(|object| async move { (pruner.remove(&object, catalog).await, object.id) });
            let mut fates = fates.buffer_unordered(self.context.settings.concurrency.into());
            while let Some((fate, id)) = fates.next().await {
                match fate {
                    Ok(Fate { deleted, retained, finalizing }) => {
                        pruned.deleted.extend(deleted.then(|| id.clone()));
                        pruned.retained.extend(retained.then(|| id.clone()));
                        pruned.finalizing.extend((finalizing && !waves.is_empty()).then_some(id));
                    }
                    Err(error) => drop(pruned.failures.insert(id, error)),
                }
            }
            if !pruned.failures.is_empty() || !pruned.finalizing.is_empty() {
                break;
            }
        }
        pruned
    }

    async fn remove(&self, dropped: &Dropped, catalog: &Catalog) -> Result<Fate, ApiError> {
        let (id, context) = (&dropped.id, &self.context);
        let keep = dropped.keep || holds_data(id.group_kind()) || self.overrides.is_unmanaged(id);
        let Some(resource) = catalog.preferred(id.group_kind()) else {
            return match (catalog.is_stale(id.group_kind().0), keep) {
                (true, false) => Err(ApiError::new(Class::Unavailable, "its API group does not answer")),
                (retained, _) => Ok(Fate { retained, ..Fate::default() }),
            };
        };
        if resource.namespaced && id.namespace().is_empty() {
            return Ok(Fate::default());
        }
        let Some(live) = context.connection.objects(&resource, id.namespace()).get(id.name()).await? else {
            return Ok(Fate::default());
        };
        let metadata = &live["metadata"];
        if metadata["labels"][RELEASE_LABEL] != *self.release
            || self.staying.contains(metadata["uid"].text())
            || context.claims.is_wanted_elsewhere(&self.release, id)
        {
            Ok(Fate::default())
        } else if !metadata["deletionTimestamp"].is_null() {
            Ok(Fate { finalizing: !keep && !self.dry_run && is_freshly_deleted(&live), ..Fate::default() })
        } else if keep {
            Ok(Fate { retained: true, ..Fate::default() })
        } else {
            Ok(Fate {
                deleted: true,
                retained: false,
                finalizing: !self.dry_run && delete(&context.connection, &resource, &live).await?.is_some(),
            })
        }
    }
}

fn is_freshly_deleted(object: &Value) -> bool {
    let deleted = object["metadata"]["deletionTimestamp"].text().parse::<Timestamp>();
    deleted.is_ok_and(|time| Timestamp::now().duration_since(time) < FINALIZER_PATIENCE)
}
