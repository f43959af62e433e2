//! Tells a fight with another controller from ordinary drift, and slows it down.

use std::time::{Duration, Instant};

use crate::{
    apply::managed_fields::ownership::Drift,
    util::{backoff::Backoff, digest::Digest},
};

/// Five reverts by a controller make a fight, and so do fifty repairs of any other drift.
const THRESHOLD: u32 = 50;
const REVERT_WEIGHT: u32 = 10;
/// The count starts over after this long without drift.
const MEMORY: Duration = Duration::from_secs(120);
/// A fight is reported until a repair has held for this long.
const CALM: Duration = Duration::from_secs(10);
const ROUNDS: Backoff = Backoff::new(1000, 60);
/// Bounds another controller whose change is different every time.
const MINIMUM_PAUSE: Duration = Duration::from_millis(250);

/// The recent repairs of one object.
pub struct HotLoop {
    score: u32,
    rounds: u32,
    last_repair: Instant,
    /// The drifted object's fingerprint, or `None` if it had been deleted.
    last_state: Option<Digest>,
    last_content: Option<Digest>,
    /// The last drift that came back.
    pub drift: Drift,
}

impl HotLoop {
    /// Notes a repair. `before` is the fingerprint and content of the drifted object.
    pub fn after_repair(
        previous: Option<Self>,
        before: Option<(Digest, Digest)>,
        drift: Drift,
        now: Instant,
    ) -> Self {
        let (last_state, last_content) = before.unzip();
        let fresh = Self { score: 1, rounds: 0, last_repair: now, last_state, last_content, drift };
        let Some(previous) = previous.filter(|previous| now < previous.last_repair + MEMORY) else {
            return fresh;
        };
        let recurred = previous.last_state == last_state;
        let reverted = fresh.drift.by_controller && previous.last_content == last_content;
        Self {
            score: previous.score.saturating_add(if reverted { REVERT_WEIGHT } else { 1 }),
            rounds: previous.rounds + u32::from(previous.is_on() && recurred),
            drift: if previous.is_on() && !recurred { previous.drift } else { fresh.drift },
            ..fresh
        }
    }

    fn is_on(&self) -> bool {
        self.score >= THRESHOLD
    }

    /// When an object in this state may be repaired. Only the change that keeps coming back waits long.
    pub fn next_repair(&self, state: Option<Digest>) -> Option<Instant> {
        let pause = if state == self.last_state { ROUNDS.after(self.rounds + 1) } else { MINIMUM_PAUSE };
        self.is_on().then(|| self.last_repair + pause)
    }

    pub fn reported_until(&self) -> Option<Instant> {
        self.is_on().then(|| self.last_repair + CALM)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn repeat(times: u32, by_controller: bool, gap: Duration) -> (HotLoop, Instant) {
        let (mut hot_loop, mut now) = (None, Instant::now());
        for _ in 0..times {
            now += gap;
            let state = Some((Digest::of(["state"]), Digest::of(["content"])));
            hot_loop = Some(HotLoop::after_repair(
                hot_loop,
                state,
                Drift { by_controller, ..Drift::default() },
                now,
            ));
        }
        (hot_loop.unwrap(), now)
    }

    #[test]
    fn only_the_recurring_change_waits_and_the_wait_is_bounded() {
        let same = Some(Digest::of(["state"]));
        assert_eq!(repeat(5, true, Duration::ZERO).0.next_repair(same), None);
        let (hot_loop, now) = repeat(6, true, Duration::ZERO);
        assert_eq!(hot_loop.next_repair(same), Some(now + Duration::from_secs(1)));
        let (hot_loop, now) = repeat(1000, true, Duration::ZERO);
        assert_eq!(hot_loop.next_repair(same), Some(now + Duration::from_secs(60)));
        assert_eq!(hot_loop.next_repair(None), Some(now + MINIMUM_PAUSE));
    }

    #[test]
    fn occasional_edits_are_no_fight() {
        assert_eq!(repeat(49, false, Duration::ZERO).0.reported_until(), None);
        assert_eq!(repeat(1000, true, MEMORY).0.reported_until(), None);
    }
}
