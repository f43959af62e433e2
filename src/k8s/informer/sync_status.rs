//! How far a cache can be believed, from the changes that its informer has reported.

use super::Change;
use crate::k8s::error::{ApiError, Class};

/// Up to three seconds of retries.
const FAILURES_UNTIL_STALE: u32 = 6;

#[derive(Default)]
pub struct SyncStatus {
    lists: u64,
    /// Since the last list.
    failures: u32,
    error: Option<ApiError>,
}

impl SyncStatus {
    pub fn observe<T>(&mut self, change: &Change<T>) {
        match change {
            Change::Listed(_) => *self = Self { lists: self.lists + 1, failures: 0, error: None },
            Change::Failed(error) => {
                self.failures = self.failures.saturating_add(1);
                self.error = Some(error.clone());
            }
            Change::Applied(..) | Change::Deleted(..) => {}
        }
    }

    /// How many lists have arrived.
    pub fn lists(&self) -> u64 {
        self.lists
    }

    /// False before the first list, and while the watch stays broken.
    pub fn is_current(&self) -> bool {
        self.lists > 0 && self.failures < FAILURES_UNTIL_STALE
    }

    /// The API server does not serve the kind: its CRD has gone, or has yet to come.
    pub fn is_missing(&self) -> bool {
        self.error.as_ref().is_some_and(|error| error.class == Class::NotFound)
    }

    /// The latest failure since the last list.
    pub fn error(&self) -> Option<&ApiError> {
        self.error.as_ref()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cache_outlasts_a_short_outage_and_recovers_with_a_list() {
        let failed = |class| Change::<()>::Failed(ApiError::new(class, ""));
        let listed = Change::<()>::Listed(Vec::new());
        let mut status = SyncStatus::default();
        status.observe(&failed(Class::NotFound));
        assert!(status.is_missing() && !status.is_current());
        status.observe(&listed);
        for _ in 0..FAILURES_UNTIL_STALE {
            assert!(status.is_current() && !status.is_missing());
            status.observe(&failed(Class::Unavailable));
        }
        assert!(!status.is_current());
        status.observe(&listed);
        assert!(status.is_current() && status.lists() == 2);
    }
}
