//! Reads the stored inventory, and carries on from where it says that the release is.

use std::{sync::Arc, time::Instant};

use tokio::sync::watch;

use super::Reconciler;
use crate::{
    api::cluster_version::ClusterVersion,
    controllers::cluster_version::{
        acceptance::{
            machine,
            recovery::{handover, stopgap, vet_backup},
        },
        inventory::{Inventory, LastRollout, last_rollout, seals, store::Loaded},
        status::report,
    },
    k8s::{error::ApiError, events::Event},
    util::task::Task,
};

impl Reconciler {
    /// Reads the inventory. Nothing else may happen until that has worked.
    pub(super) async fn restore(&mut self, updates: &mut watch::Receiver<Arc<ClusterVersion>>) {
        self.check_anew();
        loop {
            let error = match self.load().await {
                Ok(loaded) => return self.resume(loaded),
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

    async fn load(&mut self) -> Result<Loaded, ApiError> {
        let (context, name) = (&self.context, &self.reporter.name);
        let Some(store) = self.storage.store() else { return Ok(Loaded::default()) };
        let stored = async {
            let last = last_rollout::load(context, name).await?;
            Ok((store.load(&self.history, last.as_ref()).await?, last))
        };
        let seals = async { Ok(seals::load(context, name).await) };
        let ((mut loaded, stored), seals, _) = tokio::try_join!(stored, seals, context.discovery.refresh())?;
        self.tracker.inherit(seals);
        let mut last = stored.clone();
        if let Some(last) = &mut last {
            Box::pin(handover::inherit(context, &self.object, &loaded, last, &mut self.history)).await?;
        }
        if let Some(mut backup) =
            loaded.inventory.take_if(|held| store.needs_takeover && !held.lacks_manifests())
        {
            last.iter().for_each(|last| last.catch_up(&mut backup.progress));
            loaded.inventory = Some(Box::pin(vet_backup(context, name, backup, &self.overrides)).await?);
        }
        self.last_rollout.send_if_modified(|known| {
            *known = last;
            *known != stored
        });
        Ok(loaded)
    }

    /// A restore tool may bring a ClusterVersion a moment before its inventory.
    pub(super) async fn has_late_inventory(&mut self) -> bool {
        let last = self.relevant_record();
        let Some(store) = self.storage.store().filter(|_| self.inventory.is_none()) else { return false };
        store.has_appeared(&self.history, last.as_ref()).await
    }

    pub(super) fn relevant_record(&self) -> Option<LastRollout> {
        let last = self.last_rollout.borrow();
        last.as_ref().filter(|last| last.tells_more_than(self.inventory.as_ref(), &self.history)).cloned()
    }

    /// Once the `force` that the ClusterVersion came with has been unset, the next one is a person's word.
    pub(super) fn follow_force(&self) {
        self.last_rollout.send_if_modified(|last| {
            let first = last.as_mut().and_then(|last| last.first_request.as_mut());
            !self.object.spec.desired_update.force
                && first.is_some_and(|first| std::mem::take(&mut first.has_force))
        });
    }

    /// For when a refusal would leave a release whose inventory is lost without repair.
    pub(super) fn find_stopgap(&mut self) {
        // Unlike `Inventory::is_lost`, this includes an outdated backup of which no object is left.
        let holds_nothing =
            !self.history.is_empty() && self.inventory.as_ref().is_none_or(Inventory::lacks_manifests);
        if holds_nothing
            && self.acceptance.verdict().is_some()
            && self.stopgap.is_none()
            && self.finding_stopgap.is_idle()
        {
            let unheld = self.last_rollout.borrow().as_ref().map(|last| last.unheld.clone());
            let serial = Inventory::last_serial(self.inventory.as_ref(), &self.history);
            self.finding_stopgap =
                Task::spawn(stopgap::find(self.context.clone(), self.owner(), serial, unheld));
        }
    }

    pub(super) fn hold_stopgap(&mut self, found: Option<Inventory>) {
        self.reporter.announce(found.iter().map(|_| report::stopgap()));
        self.stopgap = found;
        self.follow_inventory();
    }

    fn resume(&mut self, Loaded { inventory, damaged, .. }: Loaded) {
        if damaged || (inventory.is_none() && !self.history.is_empty()) {
            let message = "The stored inventory is missing, damaged or out of date. The release must be adopted afresh, and nothing older is pruned";
            self.reporter.announce([Event::warning("InventoryLost", message.into())]);
        }
        if self.storage.store().is_some_and(|store| store.needs_takeover) {
            self.reporter.announce([Event::normal(
                "InventoryTakenOver",
                "Carrying on from a restored inventory".into(),
            )]);
            let outdated = inventory.iter().filter(|backup| backup.progress.origin.as_found.is_some());
            self.reporter.announce(outdated.map(|backup| report::recovery(&backup.progress)));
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
