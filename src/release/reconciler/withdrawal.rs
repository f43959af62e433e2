//! Getting past a webhook or policy that the new release no longer has.

use super::{Reconciler, spawn};
use crate::{apply::kinds::is_interceptor_named, cluster::error::ApiError, release::inventory::Inventory};

impl Reconciler {
    /// Notes the dropped webhooks and policies that refused a write, and answers whether there are any.
    pub(super) fn blame(&mut self, error: &ApiError) -> bool {
        let Some(inventory) = self.inventory.as_ref().filter(|_| !error.interceptors.is_empty()) else {
            return false;
        };
        let dropped = inventory.dropped().into_iter().filter(|dropped| {
            dropped.request.keep.is_none()
                && !self.spared.contains(&dropped.id)
                && !self.overrides.is_unmanaged(&dropped.id)
        });
        let is_culprit = |id: &_| {
            inventory.earlier(id).is_some_and(|manifest| is_interceptor_named(manifest, &error.interceptors))
        };
        let culprits: Vec<_> = dropped.map(|dropped| dropped.id).filter(is_culprit).collect();
        self.culprits.extend(culprits.iter().cloned());
        !culprits.is_empty()
    }

    /// Prunes them ahead of their time, since the release cannot become healthy while they stand.
    pub(super) async fn withdraw(&mut self, mut inventory: Inventory) -> bool {
        let culprits = std::mem::take(&mut self.culprits);
        let dropped =
            inventory.dropped().into_iter().filter(|dropped| culprits.contains(&dropped.id)).collect();
        let is_news = !culprits.is_subset(&inventory.progress.withdrawn);
        inventory.progress.withdrawn.extend(culprits);
        if is_news && self.commit(inventory).await.is_err() {
            return false;
        }
        let pruner = self.pruner();
        self.pruning = spawn(async move { (pruner.prune(dropped).await, false) });
        is_news
    }
}
