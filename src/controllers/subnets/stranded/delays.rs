//! How long a pod must stay stranded before it is deleted. The wait doubles for the pods that take its place, so
//! that a wrong guess, or a zone that keeps filling and emptying, does not become a loop.

use std::{
    collections::HashMap,
    time::{Duration, Instant},
};

use super::Stranded;
use crate::util::{backoff::Backoff, digest::Digest};

const WAIT: Backoff = Backoff::new(10_000, 600);
const FORGOTTEN_AFTER: Duration = Duration::from_secs(1800);
/// The next ones are decided afresh.
const AT_ONCE: usize = 50;
const PAUSE: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Delays {
    /// By the pod's UID: its round, and when it is due.
    pods: HashMap<Digest, (u32, Instant)>,
    /// By the controller's UID: the last round in which a pod was due, and when.
    rounds: HashMap<String, (u32, Instant)>,
}

impl Delays {
    /// Given all that are stranded now, returns those that have waited long enough, and when to ask again.
    pub fn take_due(&mut self, stranded: Vec<Stranded>, now: Instant) -> (Vec<Stranded>, Option<Duration>) {
        self.rounds.retain(|_, (_, time)| now < *time + FORGOTTEN_AFTER);
        let (earlier, mut due, mut next) = (std::mem::take(&mut self.pods), Vec::new(), None);
        for pod in stranded {
            let last_round = self.rounds.get(&pod.controller.uid).map_or(0, |(round, _)| *round);
            let first_seen = (last_round + 1, now + WAIT.after(last_round + 1));
            let (round, time) = earlier.get(&pod.pod.uid).copied().unwrap_or(first_seen);
            let wait = if time <= now && due.len() < AT_ONCE {
                self.rounds.insert(pod.controller.uid.clone(), (round.max(last_round), now));
                due.push(pod);
                // It may not get deleted after all.
                WAIT.after(round + 1)
            } else {
                self.pods.insert(pod.pod.uid, (round, time));
                time.saturating_duration_since(now).max(PAUSE)
            };
            next = Some(wait.min(next.unwrap_or(wait)));
        }
        (due, next)
    }

    pub fn is_empty(&self) -> bool {
        self.pods.is_empty() && self.rounds.is_empty()
    }
}
