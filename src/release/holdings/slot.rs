//! What to do next about one object. Every write that mainstay makes to a release starts here.

mod inspection;

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use inspection::Inspection;
pub use inspection::Stance;

use super::{
    fight::Fight,
    obstacle::{Obstacle, Reason},
};
use crate::{
    backoff::Backoff,
    cluster::error::{ApiError, Class},
    digest::Digest,
    payload::manifest::{Expectation, Intent, Manifest},
    release::{
        health,
        health::{Health, Subject},
        inventory::{InForce, Phase, Progress, Run, retained::Retention},
        observed::Observed,
        status::report,
        write::order::{OnDataLoss, Order, Outcome, Plan, Terms, Written},
    },
};

const RETRY: Backoff = Backoff::new(100, 30);
/// A refusal is believed after this many tries: just after a CRD changes, the old schema may answer.
const TRIES_BEFORE_FAILING: u32 = 4;
/// After this many looks in a row that found nothing to repair, looks are spaced out.
const IDLE_LOOKS: u32 = 10;
const IDLE_PAUSE: Duration = Duration::from_millis(250);

pub struct Slot {
    pub manifest: Arc<Manifest>,
    /// The rollout waits for this object.
    pub opened: bool,
    arriving: bool,
    is_replacing: bool,
    baseline: Option<Baseline>,
    setback: Option<Box<Setback>>,
    fight: Option<Box<Fight>>,
    inspection: Option<Box<Inspection>>,
    idle_looks: u32,
    not_before: Option<Instant>,
}

/// What the last successful write sent and got back.
struct Baseline {
    manifest: Digest,
    /// The rollout that it was made in.
    serial: u64,
    terms: Terms,
    live: Option<(Box<str>, Digest)>,
    retention: Option<Box<Retention>>,
}

/// The last write did not go through.
struct Setback {
    count: u32,
    retry_at: Instant,
    obstacle: Obstacle,
    /// The object at the time; a change to it ends the wait early.
    live: Option<Arc<Observed>>,
}

pub struct Facts<'a> {
    pub live: Option<&'a Observed>,
    /// The live object, or its last state if it was just deleted.
    pub last_seen: Option<&'a Observed>,
    pub ignored_fields: &'a [String],
    pub progress: &'a Progress,
    pub stance: Stance,
    /// The spec waives `CRDSchema` for this version.
    pub waives_schema: bool,
    pub now: Instant,
}

#[derive(Default)]
pub struct Decision {
    pub action: Option<Action>,
    pub obstacle: Option<Obstacle>,
    /// When to decide again even if nothing changes.
    pub wake_at: Option<Instant>,
}

pub enum Action {
    Write(Plan),
    /// Store how a Job ended.
    Record(Run),
    /// Store that a delete manifest has had its turn.
    Spend,
}

impl Decision {
    pub fn blocked(obstacle: Obstacle) -> Self {
        Self { obstacle: Some(obstacle), ..Self::default() }
    }

    fn until(self, wake_at: Instant) -> Self {
        Self { wake_at: Some(wake_at), ..self }
    }
}

impl Slot {
    pub fn new(InForce { manifest, opened, arriving }: InForce) -> Self {
        Self {
            manifest,
            opened,
            arriving,
            is_replacing: false,
            baseline: None,
            setback: None,
            fight: None,
            inspection: None,
            idle_looks: 0,
            not_before: None,
        }
    }

    pub fn reassign(&mut self, InForce { manifest, opened, arriving }: InForce) {
        if manifest.digest != self.manifest.digest {
            (self.setback, self.fight) = (None, None);
        }
        // What someone added to a create-only object is theirs, so it is adopted like any other.
        if self.manifest.intent == Intent::CreateOnly && manifest.intent == Intent::Hold {
            self.baseline = None;
        }
        (self.manifest, self.opened, self.arriving) = (manifest, opened, arriving);
    }

    pub fn is_retrying(&self) -> bool {
        self.setback.is_some()
    }

    /// A delete manifest acts once, in its stage of an upgrade.
    pub fn is_inert(&self, progress: &Progress) -> bool {
        let Manifest { id, stage, intent, unwanted_hook, .. } = &*self.manifest;
        unwanted_hook.is_some()
            || (*intent == Intent::Delete
                && !(progress.deletes(id) && progress.phase == Phase::Applying(*stage)))
    }

    /// Why the last write left the object as it was.
    pub fn retention(&self) -> Option<&Retention> {
        self.applied()?.retention.as_deref()
    }

    fn applied(&self) -> Option<&Baseline> {
        self.baseline.as_ref().filter(|baseline| baseline.manifest == self.manifest.digest)
    }

    pub fn decide(&self, facts: &Facts) -> Decision {
        if self.manifest.intent == Intent::Delete {
            if self.applied().is_none_or(|baseline| baseline.serial != facts.progress.serial) {
                return self.attempt_if_allowed(Plan::default(), facts, None);
            }
            return Decision {
                action: Some(Action::Spend),
                ..Decision::blocked(Reason::Applying.because("is deleted"))
            };
        }
        let (ended, discard) = self.last_run(facts);
        if let Some(run) =
            self.unrecorded_end(facts).filter(|run| ended.is_none() && discard != Some(&*run.uid))
        {
            return Decision {
                action: Some(Action::Record(run)),
                ..Decision::blocked(Reason::Applying.because("has ended"))
            };
        }
        let withhold_ttl =
            self.manifest.run.is_some() && ended.is_none() && self.manifest.intent == Intent::Hold;
        let terms = Terms { ignored_fields: facts.ignored_fields.to_vec(), withhold_ttl };
        let settled = self
            .applied()
            .filter(|baseline| baseline.terms == terms)
            .and_then(|baseline| baseline.live.as_ref());
        let discard = discard.filter(|uid| facts.live.is_some_and(|live| *live.uid == **uid));
        let plan = Plan {
            terms,
            inspect: false,
            held_before: self.baseline.is_some(),
            drifted: settled.is_some() && discard.is_none(),
            new_manifest: self.arriving && self.applied().is_none(),
            never_create: ended.is_some(),
            discard: discard.map(Box::from),
            is_replacing: self.is_replacing,
            on_data_loss: match facts.waives_schema {
                _ if facts.progress.going_back || !self.arriving => OnDataLoss::KeepLive,
                true => OnDataLoss::Proceed,
                false => OnDataLoss::Refuse,
            },
        };
        match facts.live {
            _ if self.manifest.run.is_some() && !self.opened => Decision::default(),
            live if ended.is_some() && live.is_none_or(|live| live.terminating) => self.at_rest(facts, ended),
            Some(live) if live.terminating => {
                Decision::blocked(Reason::MissingPrerequisite.because("is being deleted"))
            }
            Some(_) if self.manifest.intent == Intent::CreateOnly => Decision::default(),
            Some(live)
                if discard.is_none()
                    && settled.is_some_and(|(_, fingerprint)| *fingerprint == live.fingerprint) =>
            {
                self.at_rest(facts, ended)
            }
            _ => self.attempt_if_allowed(plan, facts, ended),
        }
    }

    /// The recorded end of this Job, if it still counts, and the UID of a failed Job to run again.
    fn last_run<'a>(&self, facts: &Facts<'a>) -> (Option<&'a Run>, Option<&'a str>) {
        let Some(run) = facts.progress.runs.get(&self.manifest.id) else { return (None, None) };
        if run.failure.is_some() && run.serial != facts.progress.serial {
            return (None, Some(&run.uid));
        }
        // Deleting a failed Job asks for another try, unless its TTL may have done the deleting.
        let is_retried = || match facts.live {
            Some(live) => live.uid != run.uid,
            None => self.manifest.object()["spec"]["ttlSecondsAfterFinished"].is_null(),
        };
        let counts = Some(run.spec) == self.manifest.run && (run.failure.is_none() || !is_retried());
        (counts.then_some(run), None)
    }

    fn unrecorded_end(&self, facts: &Facts) -> Option<Run> {
        let (spec, seen) = (self.manifest.run?, facts.last_seen?);
        let is_recorded = facts
            .progress
            .runs
            .get(&self.manifest.id)
            .is_some_and(|run| run.uid == seen.uid && run.spec == spec);
        if is_recorded || self.applied()?.live.as_ref()?.0 != seen.uid {
            return None;
        }
        let failure = match self.health(seen, &Expectation::default(), facts) {
            Health::Waiting(_) => return None,
            Health::Healthy => None,
            Health::Failed(why) => Some(why),
        };
        Some(Run { spec, uid: seen.uid.clone(), serial: facts.progress.serial, failure })
    }

    fn health(&self, live: &Observed, expects: &Expectation, facts: &Facts) -> Health {
        let kind = self.manifest.id.group_kind();
        if !health::has_gate(kind, expects) {
            return Health::Healthy;
        }
        let installing = !facts.progress.upgrade && facts.progress.phase != Phase::Completed;
        health::check(kind, &Subject { vitals: &live.vitals(), expects, installing })
    }

    /// Whether objects that need this one, a Namespace or a CRD, can be written.
    pub fn is_usable(&self, facts: &Facts) -> bool {
        facts.live.is_some_and(|live| {
            !live.terminating && self.health(live, &Expectation::default(), facts) == Health::Healthy
        })
    }

    fn gate(&self, facts: &Facts, ended: Option<&Run>) -> Health {
        let expects = self.manifest.expects.as_deref().cloned().unwrap_or_default();
        match (ended, facts.live) {
            _ if expects.ungated => Health::Healthy,
            (Some(run), _) => run.failure.clone().map_or(Health::Healthy, Health::Failed),
            (None, Some(live)) => self.health(live, &expects, facts),
            (None, None) => Health::Healthy,
        }
    }

    /// The object matches its manifest, so all that is left is its health.
    fn at_rest(&self, facts: &Facts, ended: Option<&Run>) -> Decision {
        let fight = self.fight.as_ref().and_then(|fight| Some((fight, fight.reported_until()?)));
        match (self.gate(facts, ended), fight) {
            (Health::Waiting(why), _) => Decision::blocked(Reason::NotHealthy.because(why)),
            (Health::Failed(why), _) => Decision::blocked(Reason::WorkloadFailed.because(why)),
            (Health::Healthy, Some((fight, until))) if facts.now < until => {
                Decision::blocked(contested(fight, true)).until(until)
            }
            (Health::Healthy, _) => Decision::default(),
        }
    }

    /// Writes, unless a failure or a fight says to wait.
    fn attempt(&self, plan: Plan, facts: &Facts) -> Decision {
        let state = facts.live.map(|live| live.fingerprint);
        let fight = self
            .fight
            .as_ref()
            .filter(|_| plan.drifted && !plan.inspect)
            .and_then(|fight| Some((fight, fight.next_repair(state)?)));
        let (obstacle, not_before) = match (&self.setback, fight) {
            (Some(setback), _) => {
                (setback.obstacle.clone(), setback.is_about(facts.live).then_some(setback.retry_at))
            }
            (None, Some((fight, next_repair))) => (
                contested(fight, facts.live.is_some() && self.gate(facts, None) == Health::Healthy),
                Some(next_repair),
            ),
            (None, None) => (Reason::Applying.because("is being applied"), self.not_before),
        };
        match not_before.filter(|time| facts.now < *time) {
            Some(time) => Decision::blocked(obstacle).until(time),
            None => Decision { action: Some(Action::Write(plan)), ..Decision::blocked(obstacle) },
        }
    }

    /// Forgets a failure once no write is wanted any more.
    pub fn recover(&mut self) {
        self.setback = None;
    }

    /// Takes in the result of a write.
    pub fn note(&mut self, order: &Order, serial: u64, result: &Result<Written, ApiError>, now: Instant) {
        let count = self.setback.take().map_or(1, |setback| setback.count.saturating_add(1));
        let (obstacle, pause) = match result {
            Ok(Written::Done(done)) if order.plan.inspect => {
                self.inspection = Some(Box::new(Inspection::new(order, done)));
                self.not_before = Some(now + IDLE_PAUSE);
                return;
            }
            Ok(Written::Done(done)) => {
                (self.inspection, self.is_replacing) = (None, false);
                let live = done.live.as_ref().map(|live| (live.uid.clone(), live.fingerprint));
                self.baseline = Some(Baseline {
                    manifest: order.manifest.digest,
                    serial,
                    terms: order.plan.terms.clone(),
                    live,
                    retention: done.retention.clone().map(Box::new),
                });
                let was_idle = order.plan.drifted && done.outcome == Outcome::Unchanged;
                self.idle_looks = if was_idle { self.idle_looks.saturating_add(1) } else { 0 };
                self.not_before = (self.idle_looks > IDLE_LOOKS).then(|| now + IDLE_PAUSE);
                if order.plan.drifted && !was_idle {
                    let before = order.live.as_ref().map(|live| (live.fingerprint, live.content));
                    let previous = self.fight.take().map(|fight| *fight);
                    self.fight =
                        Some(Box::new(Fight::after_repair(previous, before, done.drift.clone(), now)));
                }
                return;
            }
            // The manifest changed while the write was under way.
            _ if order.manifest.digest != self.manifest.digest => return,
            Ok(Written::Postponed(why)) => (Reason::MissingPrerequisite.because(why), Duration::ZERO),
            Ok(Written::Replacing) => {
                self.is_replacing = true;
                (Reason::MissingPrerequisite.because("is being replaced"), Duration::ZERO)
            }
            Err(error) => {
                let is_final = matches!(
                    error.class,
                    Class::Invalid | Class::Malformed | Class::Denied | Class::NotFound
                );
                let reason = if is_final && count >= TRIES_BEFORE_FAILING {
                    Reason::ApplyFailed
                } else {
                    Reason::Retrying
                };
                (reason.because(format!("{error} ({})", order.manifest.origin())), error.retry_after)
            }
        };
        let retry_at = now + RETRY.after(count).max(pause);
        self.setback = Some(Box::new(Setback { count, retry_at, obstacle, live: order.live.clone() }));
    }
}

impl Setback {
    /// A postponed write waits on the object's status too; a refused one only on its content.
    fn is_about(&self, live: Option<&Observed>) -> bool {
        let postponed = self.obstacle.reason == Reason::MissingPrerequisite;
        match (self.live.as_deref(), live) {
            (Some(then), Some(now)) if postponed => then.resource_version == now.resource_version,
            (then, now) => then.map(|live| live.fingerprint) == now.map(|live| live.fingerprint),
        }
    }
}

fn contested(fight: &Fight, healthy: bool) -> Obstacle {
    let message = format!("{}, again after each repair", report::drift(&fight.drift));
    Obstacle { shuts_gate: !healthy, ..Reason::Contested.because(message) }
}
