//! Whether the process is shut out of an API server that is up.
//!
//! An outage never counts. A replica that is not ready gets no admission calls, so hooks that fail
//! closed would refuse writes just as the server comes back; and a restart would lose the caches.

use std::time::{Duration, Instant};

use http::StatusCode;

use super::Timeouts;
use crate::telemetry::probes::Trouble;

/// In request timeouts.
const HUNG_AFTER: u32 = 10;

#[derive(Clone, Copy)]
pub enum Outcome {
    Answered(StatusCode),
    Unanswered,
    NoCredentials,
}

/// An unbroken run of refusals.
#[derive(Default)]
pub struct Lockout(Option<Run>);

struct Run {
    first: Instant,
    last: Instant,
    why: &'static str,
}

impl Lockout {
    pub fn observe(&mut self, outcome: Outcome, now: Instant) {
        let why = match outcome {
            Outcome::Answered(StatusCode::UNAUTHORIZED) => {
                Some("the API server refuses mainstay's credentials")
            }
            Outcome::Answered(StatusCode::FORBIDDEN) => Some("the API server forbids all that mainstay asks"),
            Outcome::NoCredentials => Some("the kubeconfig gives no usable credentials"),
            Outcome::Answered(_) | Outcome::Unanswered => None,
        };
        let first = self.0.as_ref().map_or(now, |run| run.first);
        self.0 = why.map(|why| Run { first, last: now, why });
    }

    /// A restart mends a hung plugin, but no refusal: a server that has lost etcd refuses good tokens too.
    pub fn trouble(&self, renewing_for: Option<Duration>, timeouts: Timeouts) -> Option<Trouble> {
        if renewing_for.is_some_and(|time| time >= timeouts.request_timeout * HUNG_AFTER) {
            return Some(Trouble { why: "the credential plugin hangs", needs_restart: true });
        }
        // A standby's only other request may be the reopening of a watch, so one forbidden kind can look
        // like a lockout until then.
        let patience = timeouts.watch_timeout + timeouts.request_timeout;
        let run = self.0.as_ref().filter(|run| run.last - run.first >= patience)?;
        Some(Trouble { why: run.why, needs_restart: false })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_lasting_refusals_cost_readiness_and_only_a_hung_plugin_a_restart() {
        let answered = |code| Outcome::Answered(StatusCode::from_u16(code).unwrap());
        let (refused, silence) = (answered(401), Outcome::Unanswered);
        // One outcome a minute.
        for (outcomes, renewing, needs_restart) in [
            (&[refused, refused][..], None, None),
            (&[refused, answered(403), refused], None, Some(false)),
            (&[Outcome::NoCredentials; 3], Some(60), Some(false)),
            (&[refused; 100], None, Some(false)),
            (&[refused, refused, refused, answered(200)], None, None),
            (&[refused, answered(404), refused, refused], None, None),
            (&[refused, refused, refused, silence], None, None),
            (&[silence; 100], None, None),
            (&[answered(429), answered(500), answered(503)], None, None),
            (&[], Some(300), Some(true)),
        ] {
            let (mut lockout, start) = (Lockout::default(), Instant::now());
            for (outcome, step) in outcomes.iter().zip(0..) {
                lockout.observe(*outcome, start + Duration::from_secs(60 * step));
            }
            let trouble = lockout.trouble(renewing.map(Duration::from_secs), Timeouts::default());
            assert_eq!(trouble.map(|trouble| trouble.needs_restart), needs_restart, "{}", outcomes.len());
        }
    }
}
