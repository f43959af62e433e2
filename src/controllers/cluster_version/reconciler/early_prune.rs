//! Getting past a webhook or policy that the new release no longer has.

use super::{Reconciler, spawn};
use crate::{
    apply::kinds::is_interceptor_named, controllers::cluster_version::inventory::Inventory,
    k8s::error::ApiError,
};

impl Reconciler {
    /// Notes the dropped webhooks and policies that refused a write, and returns whether there are any.
    pub(super) fn blame(&mut self, error: &ApiError) -> bool {
        let Some(inventory) = self.inventory.as_ref().filter(|_| !error.interceptors.is_empty()) else {
            return false;
        };
        let dropped = inventory.dropped().into_iter().filter(|dropped| {
            dropped.request.keep.is_none()
                && !self.spared.contains(&dropped.id)
                && !self.overrides.is_unmanaged(&dropped.id)
        });
        let is_blocking = |id: &_| {
            inventory.earlier(id).is_some_and(|manifest| is_interceptor_named(manifest, &error.interceptors))
        };
        let blocking_objects: Vec<_> = dropped.map(|dropped| dropped.id).filter(is_blocking).collect();
        self.blocking_objects.extend(blocking_objects.iter().cloned());
        !blocking_objects.is_empty()
    }

    /// Prunes them ahead of their time, since the release cannot become healthy while they stand.
    pub(super) async fn withdraw(&mut self, mut inventory: Inventory) -> bool {
        let blocking_objects = std::mem::take(&mut self.blocking_objects);
        let dropped = inventory
            .dropped()
            .into_iter()
            .filter(|dropped| blocking_objects.contains(&dropped.id))
            .collect();
        let is_news = !blocking_objects.is_subset(&inventory.progress.withdrawn);
        inventory.progress.withdrawn.extend(blocking_objects);
        if is_news && self.commit(inventory).await.is_err() {
            return false;
        }
        let pruner = self.pruner();
        self.pruning = spawn(async move { (pruner.prune(dropped).await, false) });
        is_news
    }
}
