//! Keeps the stored inventory equal to the one in force.

use std::time::Instant;

use super::Reconciler;
use crate::{
    controllers::cluster_version::{
        inventory::{Inventory, history},
        sync::blocker::BlockerReason,
    },
    k8s::{error::ApiError, events::Event},
};

impl Reconciler {
    /// Reads the inventory. Nothing else may happen until that has worked.
    pub(super) async fn restore(&mut self) {
        let loaded = loop {
            let context = self.context.clone();
            match tokio::try_join!(self.store.load(), context.discovery.refresh()) {
                Ok((loaded, _)) => break loaded,
                Err(error) => {
                    self.give_verdict(Err(error.with_advice("the inventory cannot be read").into()))
                }
            }
            let now = Instant::now();
            self.derive(false);
            tokio::time::sleep_until(self.acceptance_retry.pending(now).unwrap_or(now).into()).await;
            self.take_spec();
        };
        if loaded.damaged || (loaded.inventory.is_none() && !self.history.is_empty()) {
            let message = "The stored inventory is missing or damaged. The release is adopted afresh, and nothing older is pruned";
            self.announce(Event::warning("InventoryLost", message.into()));
        }
        if self.store.unowned {
            self.announce(Event::normal(
                "InventoryTakenOver",
                "Carrying on from a restored inventory".into(),
            ));
        }
        self.verdict = None;
        self.acceptance_retry.reset();
        self.inventory = loaded.inventory;
        // The last leader may have died before its status caught up.
        if let Some(stored) = self
            .inventory
            .as_ref()
            .map(|inventory| &inventory.progress.history)
            .filter(|stored| !stored.is_empty())
        {
            self.history = stored.clone();
        }
        self.follow_inventory();
        self.context.owners.mark_restored(&self.release);
    }

    pub(super) fn follow_inventory(&mut self) {
        self.settle_claims();
        self.refresh_holdings();
    }

    fn refresh_holdings(&mut self) {
        self.aim_channel();
        let Some(inventory) = &self.inventory else { return };
        history::record(&mut self.history, inventory.progress.history_entry());
        self.unmatched_overrides = self.overrides.unmatched(inventory.objects(), &inventory.contents.target);
        self.tracker.follow(inventory, &self.overrides, &self.object.spec);
        self.context.owners.set_unheld(&self.release, inventory.unheld(&self.overrides));
    }

    pub(super) async fn commit(&mut self, mut inventory: Inventory) -> Result<(), ApiError> {
        inventory.progress.history = self.history.clone();
        self.own_blockers.clear();
        if let Err(error) = self.store.save(&inventory).await {
            tracing::warn!(%error, "cannot store the inventory");
            self.store_retry.fail(Instant::now() + error.retry_after);
            self.own_blockers.push((self.store.head(), BlockerReason::Retrying.because(error.to_string())));
            return Err(error.with_advice("the inventory cannot be stored"));
        }
        self.store_retry.reset();
        self.inventory = Some(inventory);
        self.refresh_holdings();
        Ok(())
    }

    pub(super) async fn mend_inventory(&mut self) {
        let Some(inventory) =
            self.inventory.clone().filter(|inventory| !inventory.contents.target.is_empty())
        else {
            return;
        };
        match self.store.verify().await {
            Ok(true) => return,
            Ok(false) if self.commit(inventory).await.is_ok() => self.announce(Event::warning(
                "InventoryRestored",
                "Someone changed or deleted the stored inventory".into(),
            )),
            Ok(false) => return,
            Err(_) => {}
        }
        // Whatever did that may do it again at once.
        self.store_retry.fail(Instant::now());
    }

    pub(super) async fn tidy_inventory(&mut self) {
        if self.store.untidy && self.tidy_retry.is_due(Instant::now()) {
            match self.store.tidy().await {
                Ok(()) => self.tidy_retry.reset(),
                Err(error) => {
                    tracing::warn!(%error, "cannot delete outdated parts of the inventory; will try again");
                    self.tidy_retry.fail(Instant::now() + error.retry_after);
                }
            }
        }
    }
}
