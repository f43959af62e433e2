//! The one retry policy: delays double, have jitter, and are never shorter than a server asked.

use std::time::{Duration, Instant};

use backon::{BackoffBuilder, ExponentialBuilder, Retryable};

/// The most that a server can make a caller wait.
pub const LONGEST_WAIT: Duration = Duration::from_secs(60);
/// For a request whose caller is waiting.
const REQUEST: Backoff = Backoff::new(300, 20);
const REQUEST_RETRIES: u32 = 4;
/// Enough to take a millisecond past any limit.
const DOUBLINGS: u32 = 32;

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

    /// The longest wait after the given number of failures in a row, counting from one. It has no
    /// jitter, so a pure decision can ask again and get the same answer.
    pub fn after(self, failures: u32) -> Duration {
        let delays = ExponentialBuilder::new().with_min_delay(self.first).with_max_delay(self.limit);
        let delay =
            delays.without_max_times().build().nth(failures.saturating_sub(1).min(DOUBLINGS) as usize);
        // backon multiplies in `f32`.
        Duration::from_millis((delay.unwrap_or(self.limit).as_secs_f64() * 1000.0).round() as u64)
    }

    /// What the server asked for, and then a random while, so that clients do not come back in step.
    pub fn wait(self, failures: u32, asked: Duration) -> Duration {
        spread(self.after(failures), asked)
    }
}

fn spread(delay: Duration, asked: Duration) -> Duration {
    let most = delay.max(asked / 4);
    // backon's jitter adds up to as much again.
    let jittered = ExponentialBuilder::new().with_min_delay(most / 2).without_max_delay().with_jitter();
    asked.saturating_add(jittered.build().next().unwrap_or(most).min(most))
}

/// Repeats an attempt a few times, and returns the last outcome. For one that may pass, `asked` gives
/// the least wait, which may be zero. A server that asks for too long is not tried again.
pub async fn retry<T, F: Future<Output = T>>(
    mut attempt: impl FnMut() -> F,
    asked: impl Fn(&T) -> Option<Duration>,
) -> T {
    let asked = &asked;
    let judged = || {
        // On the heap, so that retrying does not multiply the size of every caller's future.
        let outcome = Box::pin(attempt());
        async move {
            let outcome = outcome.await;
            match asked(&outcome).filter(|wait| *wait <= LONGEST_WAIT) {
                Some(wait) => Err((outcome, wait)),
                None => Ok(outcome),
            }
        }
    };
    let delays: Vec<Duration> = (1..=REQUEST_RETRIES).map(|failures| REQUEST.after(failures)).collect();
    let retried = judged.retry(delays.into_iter()).adjust(|(_, asked), delay| Some(spread(delay?, *asked)));
    Box::pin(retried).await.unwrap_or_else(|(outcome, _)| outcome)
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
        self.not_before = Some(now + self.backoff.wait(self.failures, Duration::ZERO));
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

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn waits_double_to_a_limit_differ_and_are_never_less_than_asked() {
        for (failures, asked, least, most) in [
            (0, 0, 50, 100),
            (1, 0, 50, 100),
            (4, 0, 400, 800),
            (u32::MAX, 0, 5000, 10_000),
            (1, 40, 45_000, 50_000),
        ] {
            let wait = |_| Backoff::new(100, 10).wait(failures, Duration::from_secs(asked)).as_millis();
            let waits: BTreeSet<u128> = (0..100).map(wait).collect();
            assert!(waits.len() > 10 && waits.iter().all(|wait| (least..=most).contains(wait)), "{waits:?}");
        }
    }

    #[tokio::test]
    async fn an_outcome_that_is_final_or_asks_too_much_is_not_repeated() {
        for (asked, expected) in [(None, 1), (Some(LONGEST_WAIT * 2), 1), (Some(Duration::ZERO), 2)] {
            let mut attempts = 1..;
            let last =
                retry(|| std::future::ready(attempts.next()), |count| asked.filter(|_| *count == Some(1)));
            assert_eq!(last.await, Some(expected));
        }
    }
}
