//! What one replica knows of the Lease, and what it may do about it. No I/O.

use std::time::{Duration, Instant};

use jiff::Timestamp;
use k8s_openapi::{
    api::coordination::v1::{Lease, LeaseSpec},
    apimachinery::pkg::apis::meta::v1::{MicroTime, ObjectMeta},
};

pub const NAME: &str = "mainstay";
/// The duration that a leader leaves in the Lease when it hands over.
pub const HANDED_OVER: Duration = Duration::from_secs(1);
/// Bounds the wait for a holder that an edit has made up.
const LONGEST: Duration = Duration::from_secs(300);

pub struct ObservedLease {
    pub identity: String,
    pub duration: Duration,
    lease: Option<Lease>,
    /// Until then some other replica may be writing.
    taken_until: Option<Instant>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Step {
    /// Another replica may be writing.
    StandBy,
    /// Someone else may have led since this replica did, so a term that it still has must end first.
    TakeOver,
    /// Renews the Lease, or creates it. A term goes on.
    Renew,
}

/// What to do about a watch event. The watch only hints, since it may be behind the answer to a write.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Hint {
    Ignore,
    /// Believing it can only make a standby wait.
    Believe,
    ReadAgain,
}

impl ObservedLease {
    pub fn new(identity: String, duration: Duration) -> Self {
        Self { identity, duration, lease: None, taken_until: None }
    }

    pub fn exists(&self) -> bool {
        self.lease.is_some()
    }

    pub fn taken_until(&self) -> Option<Instant> {
        self.taken_until
    }

    fn is_ours(&self) -> bool {
        holder(self.lease.as_ref()) == self.identity
    }

    pub fn observe(&mut self, lease: Option<Lease>, now: Instant) {
        if lease == self.lease {
            return;
        }
        self.lease = lease;
        let seconds = spec(self.lease.as_ref()).and_then(|spec| spec.lease_duration_seconds);
        let stated = Duration::from_secs(seconds.and_then(|seconds| seconds.try_into().ok()).unwrap_or(0));
        self.taken_until = match holder(self.lease.as_ref()) {
            // Deleting the Lease does not stop its holder.
            _ if !self.exists() => self.taken_until.map(|time| time.max(now + self.duration)),
            holder if holder == self.identity => None,
            // Nor does clearing its name. Only the holder's own handover also shortens the duration.
            "" if stated == HANDED_OVER => None,
            _ => Some(now + stated.min(LONGEST).max(self.duration)),
        };
    }

    /// For a Lease that was deleted before this replica could see who held it.
    pub fn assume_taken(&mut self, now: Instant) {
        self.taken_until = Some(now + self.duration);
    }

    pub fn step(&self, now: Instant) -> Step {
        if self.taken_until.is_some_and(|time| now < time) {
            Step::StandBy
        } else if self.exists() && !self.is_ours() {
            Step::TakeOver
        } else {
            Step::Renew
        }
    }

    pub fn hint(&self, watched: Option<&Lease>) -> Hint {
        if holder(watched) == self.identity && self.is_ours() {
            Hint::Ignore
        } else if self.taken_until.is_some() && !holder(watched).is_empty() {
            Hint::Believe
        } else {
            Hint::ReadAgain
        }
    }

    /// The merge patch that takes or renews the Lease. Its resource version is the precondition.
    pub fn claim(&self, now: Timestamp) -> Lease {
        let is_renewal = self.is_ours();
        let transitions = spec(self.lease.as_ref()).and_then(|spec| spec.lease_transitions);
        let spec = LeaseSpec {
            holder_identity: Some(self.identity.clone()),
            lease_duration_seconds: Some(self.duration.as_secs().try_into().unwrap_or(i32::MAX)),
            acquire_time: (!is_renewal).then_some(MicroTime(now)),
            renew_time: Some(MicroTime(now)),
            lease_transitions: Some(
                transitions.map_or(0, |count| count.saturating_add((!is_renewal).into())),
            ),
            ..LeaseSpec::default()
        };
        let resource_version = self.lease.as_ref().and_then(|lease| lease.metadata.resource_version.clone());
        let metadata = ObjectMeta { name: Some(NAME.into()), resource_version, ..ObjectMeta::default() };
        Lease { metadata, spec: Some(spec) }
    }
}

fn spec(lease: Option<&Lease>) -> Option<&LeaseSpec> {
    lease?.spec.as_ref()
}

/// Empty if there is none.
pub fn holder(lease: Option<&Lease>) -> &str {
    spec(lease).and_then(|spec| spec.holder_identity.as_deref()).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::{Hint::*, Step::*, *};

    fn held(holder: &str, seconds: i32) -> Option<Lease> {
        let spec = LeaseSpec {
            holder_identity: Some(holder.into()),
            lease_duration_seconds: Some(seconds),
            lease_transitions: Some(4),
            ..LeaseSpec::default()
        };
        Some(Lease { spec: Some(spec), ..Lease::default() })
    }

    fn having_seen(lease: Option<Lease>, now: Instant) -> ObservedLease {
        let mut observed = ObservedLease::new("me".into(), Duration::from_secs(15));
        observed.observe(lease, now);
        observed
    }

    #[test]
    fn a_standby_waits_from_the_last_change_that_it_saw() {
        let (start, seconds) = (Instant::now(), Duration::from_secs);
        let mut observed = having_seen(None, start);
        for (second, lease, until) in [
            (0, None, None),
            (1, held("other", 15), Some(16)),
            (5, held("other", 15), Some(16)),
            (6, None, Some(21)),
            (7, held("other", 60), Some(67)),
            (8, held("other", 1), Some(23)),
            (9, held("other", 1 << 30), Some(309)),
            (9, held("other", -1), Some(24)),
            (10, held("", 15), Some(25)),
            (10, held("", 1), None),
            (11, held("me", 15), None),
        ] {
            observed.observe(lease, start + seconds(second));
            assert_eq!(observed.taken_until, until.map(|until| start + seconds(until)), "at {second}");
        }
    }

    #[test]
    fn a_term_goes_on_only_if_nobody_else_can_have_led() {
        let start = Instant::now();
        for (lease, seconds_later, step) in [
            (None, 0, Renew),
            (held("me", 15), 0, Renew),
            (held("other", 15), 14, StandBy),
            (held("other", 15), 15, TakeOver),
            (held("", 15), 14, StandBy),
            (held("", 1), 0, TakeOver),
        ] {
            let now = start + Duration::from_secs(seconds_later);
            assert_eq!(
                having_seen(lease.clone(), start).step(now),
                step,
                "{lease:?} after {seconds_later} s"
            );
        }
    }

    #[test]
    fn the_watch_is_believed_only_where_that_is_safe() {
        for (known, watched, hint) in [
            (held("me", 15), held("me", 15), Ignore),
            (held("me", 15), held("other", 15), ReadAgain),
            (held("me", 15), None, ReadAgain),
            (held("other", 15), held("other", 15), Believe),
            (held("other", 15), held("", 1), ReadAgain),
            (held("other", 15), None, ReadAgain),
        ] {
            let observed = having_seen(known.clone(), Instant::now());
            assert_eq!(observed.hint(watched.as_ref()), hint, "{known:?} and then {watched:?}");
        }
    }

    #[test]
    fn only_a_change_of_holder_is_a_transition() {
        for (lease, transitions, is_acquired) in
            [(None, 0, true), (held("me", 15), 4, false), (held("other", 15), 5, true)]
        {
            let claim = having_seen(lease, Instant::now()).claim(Timestamp::UNIX_EPOCH).spec.unwrap();
            assert_eq!(
                (claim.lease_transitions, claim.acquire_time.is_some()),
                (Some(transitions), is_acquired)
            );
        }
    }
}
