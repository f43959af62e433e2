//! The reconciler's part while mainstay's own pods are replaced.

use serde_json::Value;

use super::Reconciler;
use crate::{
    api::cluster_version::WATCHDOG_CHECK,
    controllers::cluster_version::{
        inventory::succession::Succession,
        watchdog::{job, launch::Launch},
    },
    util::task::Task,
};

impl Reconciler {
    /// Keeps a watchdog for as long as the succession lasts.
    pub(super) fn follow_succession(&mut self, succession: Option<Succession>) {
        let wanted = succession.and_then(|found| Some((self.watchdog_job(&found)?, found)));
        let is_same_job =
            wanted.as_ref().map(|(job, _)| job) == self.watchdog.as_ref().map(|launch| &launch.job);
        let is_same_aim = wanted.as_ref().map(|(_, found)| found.after.digest)
            == self.watchdog.as_ref().map(|launch| launch.succession.after.digest);
        if !is_same_job || !is_same_aim {
            let next = wanted.map(|(job, succession)| Launch::new(self.context.clone(), job, succession));
            let is_rollback = self.inventory.as_ref().is_some_and(|held| held.progress.is_rollback());
            if let Some(launch) = std::mem::replace(&mut self.watchdog, next).filter(|_| !is_same_job) {
                self.calling_off_watchdog = Task::spawn(launch.call_off(is_rollback));
            }
        }
        self.follow_watchdog();
    }

    pub(super) fn follow_watchdog(&mut self) {
        let waiting = |launch: &Launch| Some((launch.succession.after.id.clone(), launch.obstacle()?));
        self.tracker.hold_back(self.watchdog.as_ref().and_then(waiting));
    }

    /// `None` if the spec says to do without.
    fn watchdog_job(&mut self, succession: &Succession) -> Option<Value> {
        let progress = &self.inventory.as_ref()?.progress;
        if self.overrides.is_unmanaged(&succession.after.id) {
            None
        } else if self.object.spec.waives(&progress.version, WATCHDOG_CHECK) {
            self.record_waiver(WATCHDOG_CHECK);
            None
        } else {
            job::of(&succession.before, &self.owner(), &self.context.namespace)
        }
    }
}
