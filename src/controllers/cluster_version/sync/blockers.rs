//! Each object's blocker, and for how long it has had one.

use std::{
    collections::{BTreeMap, HashMap},
    time::{Duration, Instant},
};

use jiff::Timestamp;

use super::blocker::{Blocker, BlockerReason};
use crate::api::{cluster_version::BlockerStatus, condition::whole_seconds, object_id::ObjectId};

/// An object that is in trouble again within this time has been so all along.
const SHORT_SPELL: Duration = Duration::from_secs(60);

pub struct Blocked {
    pub blocker: Blocker,
    /// Since when this process has seen a blocker, and a failure.
    pub since: Instant,
    pub failed_at: Option<Instant>,
    /// Since when it has seen this blocker or another that is trouble, and not routine.
    pub alarming_since: Instant,
}

#[derive(Default)]
pub struct Blockers {
    pub current: BTreeMap<ObjectId, Blocked>,
    /// When an object last came out of trouble.
    pub last_recovery: Option<Instant>,
    /// When each recovered, and since when it had been in trouble.
    recovered: HashMap<ObjectId, (Instant, Timestamp)>,
    /// The same from the last leader's status, which names objects as text.
    inherited: HashMap<String, Timestamp>,
}

impl Blockers {
    pub fn inheriting(stored: &[BlockerStatus]) -> Self {
        let inherited =
            stored.iter().filter_map(|found| Some((found.object.clone(), found.since.as_ref()?.0)));
        Self { inherited: inherited.collect(), ..Self::default() }
    }

    /// Since when the object has been in trouble, if it was at the last look.
    pub fn troubled_since(&self, id: &ObjectId) -> Option<Timestamp> {
        match self.current.get(id) {
            Some(blocked) => blocked.blocker.since,
            None if self.inherited.is_empty() => None,
            None => self.inherited.get(&id.to_string()).copied(),
        }
    }

    pub fn set(&mut self, id: &ObjectId, blocker: Option<Blocker>, now: Instant, clock: Timestamp) {
        let (mut troubled_since, before) = (self.troubled_since(id), self.current.remove(id));
        if before.is_none() && troubled_since.is_some() {
            self.inherited.remove(&id.to_string());
        }
        let Some(blocker) = blocker else {
            self.last_recovery = troubled_since.map(|_| now).or(self.last_recovery);
            return self.recovered.extend(troubled_since.map(|since| (id.clone(), (now, since))));
        };
        if blocker.reason.is_trouble() && troubled_since.is_none() {
            let lately = self.recovered.remove(id).filter(|(time, _)| now < *time + SHORT_SPELL);
            troubled_since = Some(lately.map_or(whole_seconds(clock), |(_, since)| since));
        }
        let has_failed =
            matches!(blocker.reason, BlockerReason::WorkloadFailed | BlockerReason::CrashLooping);
        let failed_at =
            has_failed.then(|| before.as_ref().and_then(|before| before.failed_at).unwrap_or(now));
        let was_alarming =
            |before: &&Blocked| before.blocker.reason.is_trouble() && !before.blocker.is_routine;
        let alarming_since = before.as_ref().filter(was_alarming).map_or(now, |before| before.alarming_since);
        let since = before.map_or(now, |before| before.since);
        let blocker = Blocker { since: troubled_since, ..blocker };
        self.current.insert(id.clone(), Blocked { blocker, since, failed_at, alarming_since });
    }

    /// The write under way may be of an earlier manifest, so what was known of the object does not count.
    pub fn await_write(&mut self, id: &ObjectId, now: Instant, clock: Timestamp) {
        match self.current.get_mut(id) {
            Some(Blocked { blocker, .. }) => (blocker.shuts_gate, blocker.is_hopeless) = (true, false),
            None => self.set(id, Some(BlockerReason::Applying.because("is being applied")), now, clock),
        }
    }

    pub fn retain(&mut self, is_kept: impl Fn(&ObjectId) -> bool, now: Instant) {
        self.current.retain(|id, _| is_kept(id));
        self.recovered.retain(|_, (time, _)| now < *time + SHORT_SPELL);
    }
}

#[cfg(test)]
mod tests {
    use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;

    use super::{BlockerReason::*, *};

    #[test]
    fn neither_a_short_healthy_spell_nor_a_new_leader_resets_the_clock() {
        let (id, start) = (ObjectId::new(("apps", "Deployment"), "a", "b"), Instant::now());
        let at = |second: i64| Timestamp::from_second(second).unwrap();
        let stored = BlockerStatus {
            object: id.to_string(),
            reason: String::new(),
            message: String::new(),
            since: Some(Time(at(7))),
        };
        for (is_inherited, steps, expected) in [
            (false, &[(100, Some(Applying))][..], None),
            (false, &[(100, Some(Applying)), (101, Some(NotHealthy)), (102, Some(Applying))], Some(101)),
            (false, &[(100, Some(NotHealthy)), (200, None), (259, Some(NotHealthy))], Some(100)),
            (false, &[(100, Some(NotHealthy)), (200, None), (260, Some(NotHealthy))], Some(260)),
            (false, &[(100, Some(NotHealthy)), (200, None), (210, Some(Applying))], None),
            (false, &[(100, Some(Drifted)), (200, Some(NotHealthy))], Some(200)),
            (true, &[(100, Some(Applying)), (101, Some(NotHealthy))], Some(7)),
            (true, &[(100, None), (200, Some(NotHealthy))], Some(200)),
        ] {
            let mut blockers =
                Blockers::inheriting(if is_inherited { std::slice::from_ref(&stored) } else { &[] });
            for (second, reason) in steps {
                let now = start + Duration::from_secs(*second as u64);
                blockers.set(&id, reason.map(|reason| reason.because("")), now, at(*second));
            }
            assert_eq!(blockers.troubled_since(&id), expected.map(at), "{steps:?}");
        }
    }
}
