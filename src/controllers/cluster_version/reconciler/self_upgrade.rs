//! The reconciler's part in the stage that replaces mainstay's own pods.

use super::Reconciler;
use crate::{
    api::cluster_version::WATCHDOG_CHECK,
    controllers::cluster_version::watchdog::{self, launch::Launch, succession::Succession},
    util::task::Task,
};

impl Reconciler {
    /// Has a watchdog started for as long as that stage runs.
    pub(super) fn follow_succession(&mut self, succession: Option<Succession>) {
        let wanted =
            succession.filter(|found| !self.overrides.is_unmanaged(&found.after.id)).and_then(|found| {
                let (owner, serial) = (self.owner(), self.inventory.as_ref()?.progress.serial);
                Some((
                    watchdog::job::of(&found.before, &owner, serial, &self.context.namespace)?,
                    found.after,
                ))
            });
        if wanted.as_ref().map(|(job, _)| job) != self.watchdog.as_ref().map(|launch| &launch.job) {
            let next = wanted.map(|(job, deployment)| Launch::new(self.context.clone(), job, deployment));
            // Once the new pods are asked for, it must stay, to bring the old ones back.
            if let Some(launch) = std::mem::replace(&mut self.watchdog, next)
                && self.tracker.is_holding_back()
            {
                self.calling_off_watchdog = Task::spawn(launch.call_off());
            }
        }
        self.follow_watchdog();
    }

    pub(super) fn follow_watchdog(&mut self) {
        let waiting = self
            .watchdog
            .as_ref()
            .and_then(|launch| Some((launch.deployment.id.clone(), launch.obstacle()?)));
        let is_waived = self
            .inventory
            .as_ref()
            .is_some_and(|inventory| self.object.spec.waives(&inventory.progress.version, WATCHDOG_CHECK));
        if is_waived && waiting.is_some() {
            self.record_waiver(WATCHDOG_CHECK);
        }
        self.tracker.hold_back(waiting.filter(|_| !is_waived));
    }
}
