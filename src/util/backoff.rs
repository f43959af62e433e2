//! Delays between attempts.

use std::time::{Duration, Instant};

/// A delay that doubles with each failure, up to a limit.
#[derive(Clone, Copy)]
pub struct Backoff {
    first: Duration,
    limit: Duration,
}

impl Backoff {
    pub const fn new(first_millis: u64, limit_secs: u64) -> Self {
        Self { first: Duration::from_millis(first_millis), limit: Duration::from_secs(limit_secs) }
    }

    /// The wait after the given number of failures in a row, counting from one.
    pub fn after(self, failures: u32) -> Duration {
        self.first.saturating_mul(2u32.saturating_pow(failures.saturating_sub(1))).min(self.limit)
    }
}

/// When something that may fail is next due.
pub struct Retry {
    backoff: Backoff,
    failures: u32,
    not_before: Option<Instant>,
}

impl Retry {
    pub fn new(backoff: Backoff) -> Self {
        Self { backoff, failures: 0, not_before: None }
    }

    /// Returns how many failures there have been in a row.
    pub fn fail(&mut self, now: Instant) -> u32 {
        self.failures = self.failures.saturating_add(1);
        self.not_before = Some(now + self.backoff.after(self.failures));
        self.failures
    }

    pub fn reset(&mut self) {
        *self = Self::new(self.backoff);
    }

    pub fn pending(&self, now: Instant) -> Option<Instant> {
        self.not_before.filter(|time| now < *time)
    }

    pub fn is_due(&self, now: Instant) -> bool {
        self.pending(now).is_none()
    }
}
