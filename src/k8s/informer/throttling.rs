//! Whether a watch that was told to wait may go on from where it was.

use std::time::Duration;

use tokio::time::Instant;

use super::RETRY;

/// The cache is behind while the server turns a watch away. That is borne for as long as a dead
/// connection could go unnoticed; then it is a failure like any other.
pub struct Throttling {
    timeout: Duration,
    run: Option<Run>,
}

struct Run {
    began: Instant,
    refusals: u32,
    resumed: Instant,
}

impl Throttling {
    pub fn new(watch_timeout: Duration) -> Self {
        Self { timeout: watch_timeout, run: None }
    }

    pub fn end(&mut self) {
        self.run = None;
    }

    /// When to resume a watch that has just been turned away, unless it is time to list again.
    pub fn resume_at(&mut self, now: Instant, asked: Duration) -> Option<Instant> {
        // A watch of a quiet kind shows that it was let in only by lasting.
        self.run.take_if(|run| now >= run.resumed + self.timeout);
        let run = self.run.get_or_insert(Run { began: now, refusals: 0, resumed: now });
        run.refusals += 1;
        run.resumed = now + RETRY.wait(run.refusals, asked);
        (run.resumed <= run.began + self.timeout).then_some(run.resumed)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_watch_resumes_until_it_has_been_kept_out_for_a_watch_timeout() {
        let start = Instant::now();
        for (refusals, asked, resumes) in [
            (&[0][..], 30, true),
            (&[0, 35], 30, false),
            (&[0, 2, 4, 50], 1, true),
            (&[0, 30, 60], 1, false),
            (&[0, 100], 30, true),
        ] {
            let mut throttling = Throttling::new(Duration::from_secs(60));
            let (asked, mut last) = (Duration::from_secs(asked), None);
            for now in refusals.iter().map(|seconds| start + Duration::from_secs(*seconds)) {
                last = throttling.resume_at(now, asked);
                assert!(last.is_none_or(|time| time >= now + asked));
            }
            assert_eq!(last.is_some(), resumes, "{refusals:?}");
        }
    }
}
