//! Reads the stored inventory, and carries on from where it says that the release is.

use std::{sync::Arc, time::Instant};

use tokio::sync::watch;

use super::Reconciler;
use crate::{
    api::cluster_version::ClusterVersion,
    controllers::cluster_version::{
        acceptance::machine,
        inventory::{seals, store::Loaded},
    },
    k8s::events::Event,
};

impl Reconciler {
    /// Reads the inventory. Nothing else may happen until that has worked.
    pub(super) async fn restore(&mut self, updates: &mut watch::Receiver<Arc<ClusterVersion>>) {
        while let Some(store) = self.storage.store() {
            let seals = async { Ok(seals::load(&self.context, &self.reporter.name).await) };
            let error =
                match tokio::try_join!(store.load(&self.history), seals, self.context.discovery.refresh()) {
                    Ok((loaded, seals, _)) => {
                        self.tracker.inherit(seals);
                        return self.resume(loaded);
                    }
                    Err(error) => error.with_advice("the inventory cannot be read"),
                };
            self.tell_acceptance(machine::Event::Failed(error.into()));
            self.derive_status(false);
            let now = Instant::now();
            tokio::time::sleep_until(self.acceptance.retry_at(now).unwrap_or(now).into()).await;
            let object = updates.borrow_and_update().clone();
            self.on_spec(object);
        }
    }

    /// A restore tool may bring a ClusterVersion a moment before its inventory. Returns whether it has.
    pub(super) async fn restore_late_inventory(&mut self) -> bool {
        let Some(store) = self.storage.store().filter(|_| self.inventory.is_none()) else { return false };
        store.load_if_appeared(&self.history).await.map(|loaded| self.resume(loaded)).is_some()
    }

    fn resume(&mut self, Loaded { inventory, damaged }: Loaded) {
        if damaged || (inventory.is_none() && !self.history.is_empty()) {
            let message = "The stored inventory is missing, damaged or out of date. The release must be adopted afresh, and nothing older is pruned";
            self.reporter.announce([Event::warning("InventoryLost", message.into())]);
        }
        if self.storage.store().is_some_and(|store| store.needs_takeover) {
            self.reporter.announce([Event::normal(
                "InventoryTakenOver",
                "Carrying on from a restored inventory".into(),
            )]);
        }
        // The last leader may have died before its status caught up.
        if let Some(stored) = inventory.as_ref().filter(|stored| !stored.progress.history.is_empty()) {
            self.history = stored.progress.history.clone();
        }
        self.inventory = inventory;
        self.check_anew();
        self.follow_inventory();
        self.context.owners.mark_restored(&self.reporter.name);
    }
}
