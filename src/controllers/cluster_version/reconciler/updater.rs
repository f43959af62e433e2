//! Keeps the outlook of `auto_update` current, and remembers which updates were refused.

use std::{
    collections::HashMap,
    time::{Duration, Instant},
};

use jiff::Timestamp;

use crate::{
    api::{cluster_version::ClusterVersionSpec, version::Version},
    controllers::cluster_version::{
        acceptance::{machine::IMAGE_RETRY, rejection::Rejection},
        auto_update::{Outlook, Refusal},
        windows::Windows,
    },
};

/// Timers do not follow a wall clock that is set, or a machine that was suspended.
const LONGEST_SLEEP: Duration = Duration::from_secs(60);

/// For one generation of the spec.
pub struct Updater {
    pub windows: Option<Windows>,
    pub refusals: HashMap<Version, Refusal>,
    /// The update whose check is under way.
    pub checking: Option<Version>,
    /// A rollback has passed without the spec's values, so the verdict is not yet the spec's.
    pub has_unchecked_values: bool,
    pub outlook: Outlook,
    /// Something that the outlook depends on has changed. Most events change nothing of it.
    pub is_stale: bool,
}

impl Updater {
    pub fn of(spec: &ClusterVersionSpec) -> Self {
        let (refusals, checking, outlook) = Default::default();
        Self {
            windows: Windows::parse(&spec.windows).ok(),
            refusals,
            checking,
            outlook,
            has_unchecked_values: false,
            is_stale: true,
        }
    }

    pub fn is_outdated(&self, clock: Timestamp) -> bool {
        self.is_stale || self.outlook.expires.is_some_and(|time| time <= clock)
    }

    pub fn wake_time(&self, now: Instant) -> Option<Instant> {
        let left =
            Duration::try_from(self.outlook.expires?.duration_since(Timestamp::now())).unwrap_or_default();
        Some(now + left.min(LONGEST_SLEEP))
    }

    pub fn refuse(&mut self, version: Version, rejection: &Rejection) {
        let failures = self.refusals.get(&version).map_or(1, |earlier| earlier.failures.saturating_add(1));
        let wait = IMAGE_RETRY.wait(failures, rejection.retry_after);
        let retry_at = Timestamp::now().saturating_add(wait).unwrap_or(Timestamp::MAX);
        self.refusals.insert(version, Refusal { why: rejection.to_string(), failures, retry_at });
        self.is_stale = true;
    }

    /// What stood against an update from the last version may not from this one.
    pub fn forget_refusals(&mut self) {
        (self.refusals, self.is_stale) = (HashMap::new(), true);
    }
}
