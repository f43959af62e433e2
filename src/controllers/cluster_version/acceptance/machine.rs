//! When the spec is checked, and what the verdict on it is. It does no I/O.
//!
//! ```text
//! Waiting --> Checking --> Storing --> Accepted
//!    ^-----------+------------+------> Rejected, if only a new spec or a window can help
//! ```

use std::time::Instant;

use super::rejection::{Rejection, RejectionReason};
use crate::{
    api::cluster_version::ClusterVersionSpec,
    util::backoff::{Backoff, Retry},
};

const FOLDER_RETRY: Backoff = Backoff::new(1000, 30);
/// Registries count pulls.
pub const IMAGE_RETRY: Backoff = Backoff::new(1000, 300);
/// The API server may blink without that being news.
const UNAVAILABLE_TRIES: u32 = 3;

/// The remarks on an accepted release, or its rejection.
pub type Verdict = Result<String, Rejection>;

/// The acceptance of one generation of the spec. A new generation starts a new one.
pub struct Acceptance {
    state: State,
    /// `None` until there is one. A rejection stands while the spec is checked again.
    verdict: Option<Verdict>,
    retry: Retry,
}

#[derive(Debug, PartialEq)]
enum State {
    Waiting,
    Checking,
    Storing { remarks: String },
    Accepted,
    Rejected,
}

#[derive(Clone, Debug)]
pub enum Event {
    /// Nothing else stands in the way of a check.
    MayCheck,
    Passed {
        remarks: String,
    },
    /// The inventory has what passed.
    Stored,
    NotStored(Rejection),
    /// The check failed, or the stored inventory cannot be read.
    Failed(Rejection),
    /// The channel may now have the version that could not be found, or recommend it.
    OfferChanged,
    /// Another release may have let go of something that this one wants.
    OwnersChanged,
    WindowOpened,
}

#[derive(Debug, PartialEq)]
pub enum Effect {
    StartCheck,
    /// The generation has a verdict.
    Decided,
    /// The failure is only worth a line in the log so far.
    Postponed(Rejection),
}

impl Acceptance {
    pub fn of(spec: &ClusterVersionSpec) -> Self {
        let pulls = spec.desired_update.image.is_some() || spec.upstream.is_some();
        Self {
            state: State::Waiting,
            verdict: None,
            retry: Retry::new(if pulls { IMAGE_RETRY } else { FOLDER_RETRY }),
        }
    }

    pub fn verdict(&self) -> Option<&Verdict> {
        self.verdict.as_ref()
    }

    pub fn retry_at(&self, now: Instant) -> Option<Instant> {
        self.retry.pending(now)
    }

    pub fn is_due(&self, now: Instant) -> bool {
        self.state == State::Waiting && self.retry.is_due(now)
    }

    pub fn step(&mut self, event: Event, now: Instant) -> Option<Effect> {
        let is_due = self.is_due(now);
        match (&mut self.state, event) {
            (State::Rejected, Event::WindowOpened) => {
                self.state = State::Waiting;
                self.retry.reset();
            }
            (_, Event::MayCheck) if is_due => {
                self.state = State::Checking;
                return Some(Effect::StartCheck);
            }
            (State::Checking, Event::Passed { remarks }) => self.state = State::Storing { remarks },
            // An automatic update has passed.
            (State::Accepted, Event::Passed { remarks }) => self.verdict = Some(Ok(remarks)),
            (State::Storing { remarks }, Event::Stored) => {
                self.verdict = Some(Ok(std::mem::take(remarks)));
                self.state = State::Accepted;
                return Some(Effect::Decided);
            }
            (State::Waiting | State::Checking, Event::Failed(rejection))
            | (State::Storing { .. }, Event::NotStored(rejection)) => {
                return Some(self.reject(rejection, now));
            }
            (_, Event::OfferChanged) => self.retry.reset(),
            (_, Event::OwnersChanged) => {
                if matches!(&self.verdict, Some(Err(rejection)) if rejection.reason == RejectionReason::OwnershipConflict)
                {
                    self.retry.reset();
                }
            }
            // Such as the end of a write that an earlier generation began.
            _ => {}
        }
        None
    }

    fn reject(&mut self, rejection: Rejection, now: Instant) -> Effect {
        let failures = self.retry.fail(now + rejection.retry_after);
        self.state = if rejection.reason.is_lasting() { State::Rejected } else { State::Waiting };
        if rejection.reason == RejectionReason::ClusterUnavailable && failures < UNAVAILABLE_TRIES {
            return Effect::Postponed(rejection);
        }
        self.verdict = Some(Err(rejection));
        Effect::Decided
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use proptest::prelude::*;

    use super::{RejectionReason::*, *};

    fn event(word: &str) -> Event {
        match word {
            "tick" => Event::MayCheck,
            "pass" => Event::Passed { remarks: "fine".into() },
            "store" => Event::Stored,
            "offer" => Event::OfferChanged,
            "owners" => Event::OwnersChanged,
            "lose" => Event::NotStored(LoadPayload.because("lost")),
            "blink" => Event::Failed(ClusterUnavailable.because("blink")),
            "conflict" => Event::Failed(OwnershipConflict.because("conflict")),
            "throttle" => Event::Failed(Rejection {
                retry_after: Duration::from_secs(45),
                ..RetrievePayload.because("later")
            }),
            "closed" => Event::Failed(WaitingForWindow.because("closed")),
            "open" => Event::WindowOpened,
            "paused" => Event::Failed(Paused.because("paused")),
            _ => Event::Failed(LoadPayload.because("broken")),
        }
    }

    /// `wait` lets any backoff run out.
    fn after(words: &[&str]) -> (Acceptance, Instant) {
        let (mut acceptance, mut now) = (Acceptance::of(&ClusterVersionSpec::default()), Instant::now());
        for word in words {
            match *word {
                "wait" => now += Duration::from_secs(30),
                word => drop(acceptance.step(event(word), now)),
            }
        }
        (acceptance, now)
    }

    #[test]
    fn a_verdict_comes_when_it_is_stored_or_certain() {
        for (events, verdict, checks_now) in [
            ("store", "", true),
            ("tick pass", "", false),
            ("tick pass store wait", "fine", false),
            ("tick pass lose", "lost", false),
            ("lose", "", true),
            ("tick broken wait", "broken", true),
            ("tick broken wait tick pass", "broken", false),
            ("tick throttle wait", "later", false),
            ("tick throttle wait wait", "later", true),
            ("tick broken offer", "broken", true),
            ("tick broken owners", "broken", false),
            ("tick conflict owners", "conflict", true),
            ("tick closed wait offer", "closed", false),
            ("tick closed open", "closed", true),
            ("tick closed open tick open", "closed", false),
            ("tick paused wait offer", "paused", false),
            ("tick blink wait tick blink wait", "", true),
            ("tick blink wait tick blink wait tick blink", "blink", false),
        ] {
            let (mut acceptance, now) = after(&events.split(' ').collect::<Vec<_>>());
            let said = acceptance
                .verdict()
                .map(|verdict| verdict.clone().unwrap_or_else(|rejection| rejection.to_string()));
            let checks = acceptance.step(Event::MayCheck, now) == Some(Effect::StartCheck);
            assert_eq!((said.unwrap_or_default().as_str(), checks), (verdict, checks_now), "{events}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn every_state_has_a_way_out(
            words in prop::collection::vec(prop::sample::select(&["tick", "tick", "wait", "pass", "store", "offer", "owners", "lose", "blink", "conflict", "broken"][..]), 0..40)
        ) {
            let (acceptance, _) = after(&[&words[..], &["wait", "tick", "pass", "store"]].concat());
            prop_assert_eq!(acceptance.verdict(), Some(&Ok("fine".into())));
        }
    }
}
