//! What to do next about one object. Every write that mainstay makes to a release starts here.

mod gate;
mod inspection;
mod job;

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

pub use gate::GateInputs;
use inspection::Inspection;
pub use inspection::SyncMode;
use job::JobState;

use super::{
    blocker::{Blocker, BlockerReason},
    hot_loop::HotLoop,
};
use crate::{
    apply::{
        cached_object::CachedObject,
        delete::retention::Retention,
        health::Health,
        request::{Applied, ApplyOptions, ApplyPolicy, ApplyRequest, OnDataLoss, Outcome},
    },
    controllers::cluster_version::{
        inventory::{Desired, Phase, Progress, Run},
        status::report,
    },
    k8s::error::{ApiError, Class},
    manifest::{Intent, Manifest},
    util::{backoff::Backoff, digest::Digest},
};

const RETRY: Backoff = Backoff::new(100, 30);
/// A refusal is believed after this many tries: just after a CRD changes, the old schema may answer.
const TRIES_BEFORE_FAILING: u32 = 4;
/// After this many looks in a row that found nothing to repair, looks are spaced out.
const IDLE_LOOKS: u32 = 10;
const IDLE_PAUSE: Duration = Duration::from_millis(250);
/// A pod that has another try may settle with no event.
const CRASH_LOOP_RECHECK: Duration = Duration::from_secs(1);
/// How often a CRD that was left as it is gets another try.
const RECHECK_INTERVAL: Duration = Duration::from_secs(300);

pub struct ObjectState {
    pub manifest: Arc<Manifest>,
    /// The rollout waits for this object.
    pub stage_started: bool,
    /// The stage under way changes it.
    pub changed: bool,
    is_replacing: bool,
    /// The UID that a delete manifest found, and the rollout that it did so in.
    found: Option<Box<(u64, Box<str>)>>,
    baseline: Option<Baseline>,
    /// When a rollout last gave its controller something new to react to.
    moved_at: Option<Instant>,
    /// The UID of the last stuck pod that was deleted, whose event may be on its way.
    deleted_pod: Option<Box<str>>,
    retry: Option<Box<RetryState>>,
    hot_loop: Option<Box<HotLoop>>,
    inspection: Option<Box<Inspection>>,
    idle_looks: u32,
    not_before: Option<Instant>,
}

/// What the last successful write sent and got back.
struct Baseline {
    manifest: Digest,
    /// The rollout that it was made in.
    serial: u64,
    options: ApplyOptions,
    live: Option<(Box<str>, Digest)>,
    /// With when it was found.
    retention: Option<Box<(Retention, Instant)>>,
}

impl Baseline {
    /// See `baselines`. There is none where a guard has had a say, since that is asked again.
    fn seal(&self) -> Option<Digest> {
        let (_, fingerprint) = self.live.as_ref().filter(|_| self.retention.is_none())?;
        let ApplyOptions { ignored_fields, withhold_ttl, delete_uid: _ } = &self.options;
        // Another version of mainstay may have other rules.
        let terms = format!("{} {} {fingerprint} {withhold_ttl}", env!("CARGO_PKG_VERSION"), self.manifest);
        Some(Digest::of([&terms].into_iter().chain(ignored_fields)))
    }

    fn recheck_at(&self) -> Option<Instant> {
        self.retention.as_deref().map(|(_, time)| *time + RECHECK_INTERVAL)
    }
}

/// The last write did not go through.
struct RetryState {
    count: u32,
    /// How many of those tries the server refused.
    refusals: u32,
    retry_at: Instant,
    blocker: Blocker,
    /// The object at the time; a change to it ends the wait early.
    live: Option<Arc<CachedObject>>,
}

#[derive(Clone, Copy)]
pub struct Inputs<'a> {
    pub live: Option<&'a CachedObject>,
    /// The live object, or its last state if it was just deleted.
    pub last_seen: Option<&'a CachedObject>,
    pub ignored_fields: &'a [String],
    pub progress: &'a Progress,
    pub mode: SyncMode,
    /// The spec waives `CRDSchema` for this version.
    pub waives_schema: bool,
    pub gate: GateInputs<'a>,
    pub now: Instant,
}

#[derive(Default)]
pub struct Decision {
    pub action: Option<Action>,
    pub blocker: Option<Blocker>,
    /// When to decide again even if nothing changes.
    pub wake_at: Option<Instant>,
}

pub enum Action {
    Write(ApplyPolicy),
    /// Store how a Job ended.
    Record(Run),
    /// Store which object a delete manifest is about.
    RecordUid(Box<str>),
    /// Store that a delete manifest has had its turn.
    Spend,
}

impl Decision {
    pub fn blocked(blocker: Blocker) -> Self {
        Self { blocker: Some(blocker), ..Self::default() }
    }

    fn until(self, wake_at: Instant) -> Self {
        Self { wake_at: Some(wake_at), ..self }
    }
}

impl ObjectState {
    pub fn new(Desired { manifest, stage_started, changed }: Desired) -> Self {
        Self {
            manifest,
            stage_started,
            changed,
            is_replacing: false,
            found: None,
            baseline: None,
            moved_at: None,
            deleted_pod: None,
            retry: None,
            hot_loop: None,
            inspection: None,
            idle_looks: 0,
            not_before: None,
        }
    }

    pub fn reassign(&mut self, Desired { manifest, stage_started, changed }: Desired) {
        if manifest.digest != self.manifest.digest {
            (self.retry, self.hot_loop) = (None, None);
        }
        // What someone added to a create-only object is theirs, so it is adopted like any other.
        if self.manifest.intent == Intent::CreateOnly && manifest.intent == Intent::Hold {
            self.baseline = None;
        }
        (self.manifest, self.stage_started, self.changed) = (manifest, stage_started, changed);
    }

    pub fn is_written(&self) -> bool {
        self.applied().is_some()
    }

    pub fn seal(&self) -> Option<Digest> {
        self.baseline.as_ref().filter(|_| self.manifest.intent == Intent::Hold)?.seal()
    }

    /// Carries on from an earlier leader's write, if `claim` knows the seal that the object would have now.
    /// What the rollout still has to write or settle is written anyway.
    pub fn resume(
        &mut self,
        live: &CachedObject,
        ignored_fields: &[String],
        progress: &Progress,
        claim: impl FnOnce(Digest) -> bool,
    ) {
        let is_awaited = self.changed || progress.unwritten.contains(&self.manifest.id);
        if self.baseline.is_some() || is_awaited || self.manifest.intent != Intent::Hold {
            return;
        }
        let baseline = Baseline {
            manifest: self.manifest.digest,
            serial: progress.serial,
            options: ApplyOptions { ignored_fields: ignored_fields.to_vec(), ..ApplyOptions::default() },
            live: Some((live.uid.clone(), live.fingerprint)),
            retention: None,
        };
        self.baseline = baseline.seal().is_some_and(claim).then_some(baseline);
    }

    pub fn is_retrying(&self) -> bool {
        self.retry.is_some()
    }

    /// A delete manifest acts once, in its stage of an upgrade.
    pub fn is_inert(&self, progress: &Progress) -> bool {
        let Manifest { id, stage, intent, unwanted_hook, .. } = &*self.manifest;
        unwanted_hook.is_some()
            || progress.skips_hook(&self.manifest)
            || (*intent == Intent::Delete
                && !(progress.deletes(id) && progress.phase == Phase::Applying(*stage)))
    }

    /// Why the last write left the object as it was.
    pub fn retention(&self) -> Option<&Retention> {
        self.applied()?.retention.as_deref().map(|(retention, _)| retention)
    }

    fn applied(&self) -> Option<&Baseline> {
        self.baseline.as_ref().filter(|baseline| baseline.manifest == self.manifest.digest)
    }

    pub fn decide(&self, inputs: &Inputs) -> Decision {
        if self.manifest.intent == Intent::Delete {
            return self.decide_deletion(inputs);
        }
        let JobState { unrecorded_end, ended, discard, withhold_ttl, awaits_its_stage } = self.job(inputs);
        if let Some(run) = unrecorded_end {
            return Decision {
                action: Some(Action::Record(run)),
                ..Decision::blocked(BlockerReason::Applying.because("has ended"))
            };
        }
        let options =
            ApplyOptions { ignored_fields: inputs.ignored_fields.to_vec(), withhold_ttl, delete_uid: None };
        let settled = self
            .applied()
            .filter(|baseline| {
                baseline.options == options && baseline.recheck_at().is_none_or(|time| inputs.now < time)
            })
            .and_then(|baseline| baseline.live.as_ref());
        let policy = ApplyPolicy {
            options,
            inspect: false,
            held_before: self.baseline.is_some(),
            drifted: settled.is_some() && discard.is_none(),
            new_manifest: !self.is_written()
                && (self.changed || inputs.progress.unwritten.contains(&self.manifest.id)),
            never_create: ended.is_some(),
            discard: discard.map(Box::from),
            is_replacing: self.is_replacing,
            on_data_loss: match inputs.waives_schema {
                _ if inputs.progress.going_back || !self.changed => OnDataLoss::KeepLive,
                true => OnDataLoss::Proceed,
                false => OnDataLoss::Refuse,
            },
            keeps_additions: false,
            stuck_pod: None,
        };
        match inputs.live {
            _ if awaits_its_stage => Decision::default(),
            live if ended.is_some() && live.is_none_or(|live| live.terminating) => {
                self.at_rest(inputs, ended)
            }
            Some(live) if live.terminating => {
                Decision::blocked(BlockerReason::MissingPrerequisite.because("is being deleted"))
            }
            Some(_) if self.manifest.intent == Intent::CreateOnly => Decision::default(),
            Some(live)
                if discard.is_none()
                    && settled.is_some_and(|(_, fingerprint)| *fingerprint == live.fingerprint) =>
            {
                self.at_rest(inputs, ended)
            }
            _ => self.attempt_if_allowed(policy, inputs, ended),
        }
    }

    /// Finds the object, has its UID stored, deletes it, and has that stored.
    fn decide_deletion(&self, inputs: &Inputs) -> Decision {
        let (serial, delete_uid) =
            (inputs.progress.serial, inputs.progress.deleting.get(&self.manifest.id).cloned());
        let found = self.found.as_deref().filter(|(found_in, _)| *found_in == serial && delete_uid.is_none());
        let action = match found {
            _ if self.applied().is_some_and(|baseline| baseline.serial == serial) => Action::Spend,
            Some((_, uid)) => Action::RecordUid(uid.clone()),
            None => {
                let options = ApplyOptions { delete_uid, ..ApplyOptions::default() };
                return self.attempt_if_allowed(
                    ApplyPolicy { options, ..ApplyPolicy::default() },
                    inputs,
                    None,
                );
            }
        };
        Decision {
            action: Some(action),
            ..Decision::blocked(BlockerReason::Applying.because("is being deleted"))
        }
    }

    /// The object matches its manifest, so all that is left is its health.
    fn at_rest(&self, inputs: &Inputs, ended: Option<&Run>) -> Decision {
        if let Some(pod) = self.stuck_pod(inputs).filter(|_| inputs.mode != SyncMode::Paused) {
            return self.attempt(ApplyPolicy { stuck_pod: Some(pod), ..ApplyPolicy::default() }, inputs);
        }
        let hot_loop =
            self.hot_loop.as_ref().and_then(|hot_loop| Some((hot_loop, hot_loop.reported_until()?)));
        let not_healthy = |why| Decision::blocked(BlockerReason::NotHealthy.because(why));
        match (self.gate(inputs, ended), hot_loop) {
            (Health::Waiting(why), _) => not_healthy(why),
            (Health::Growing(why), _) => {
                Decision::blocked(Blocker { is_routine: true, ..BlockerReason::NotHealthy.because(why) })
            }
            (Health::WaitingUntil(why, time), _) => not_healthy(why).until(time),
            (Health::CrashLoop { why, is_down }, _) => {
                let blocker = Blocker { is_hopeless: is_down, ..BlockerReason::CrashLooping.because(why) };
                Decision {
                    wake_at: (!is_down).then(|| inputs.now + CRASH_LOOP_RECHECK),
                    ..Decision::blocked(blocker)
                }
            }
            (Health::Failed(why), _) => Decision::blocked(BlockerReason::WorkloadFailed.because(why)),
            (Health::Needs(_), _) => {
                Decision::blocked(BlockerReason::Applying.because("its health is being checked"))
            }
            (Health::Healthy, Some((hot_loop, until))) if inputs.now < until => {
                Decision::blocked(contested(hot_loop, true)).until(until)
            }
            (Health::Healthy, _) => Decision {
                wake_at: self.applied().and_then(Baseline::recheck_at).filter(|time| inputs.now < *time),
                ..Decision::default()
            },
        }
    }

    /// Writes, unless a failure or a fight says to wait.
    fn attempt(&self, policy: ApplyPolicy, inputs: &Inputs) -> Decision {
        let state = inputs.live.map(|live| live.fingerprint);
        let hot_loop = self
            .hot_loop
            .as_ref()
            .filter(|_| policy.drifted && !policy.inspect)
            .and_then(|hot_loop| Some((hot_loop, hot_loop.next_repair(state)?)));
        let (blocker, not_before) = match (&self.retry, hot_loop) {
            (Some(retry), _) => {
                (retry.blocker.clone(), retry.is_about(inputs.live).then_some(retry.retry_at))
            }
            (None, Some((hot_loop, next_repair))) => (
                contested(hot_loop, inputs.live.is_some() && self.gate(inputs, None) == Health::Healthy),
                Some(next_repair),
            ),
            (None, None) => (BlockerReason::Applying.because("is being applied"), self.not_before),
        };
        match not_before.filter(|time| inputs.now < *time) {
            Some(time) => Decision::blocked(blocker).until(time),
            None => Decision { action: Some(Action::Write(policy)), ..Decision::blocked(blocker) },
        }
    }

    /// Treats the object as drifted although it has not moved, since what its last write rested on has.
    pub fn look_again(&mut self) {
        self.inspection = None;
        if let Some((_, fingerprint)) = self.baseline.as_mut().and_then(|baseline| baseline.live.as_mut()) {
            *fingerprint = Digest::of([""]);
        }
    }

    /// Forgets a failure once no write is wanted any more.
    pub fn recover(&mut self) {
        self.retry = None;
    }

    /// Takes in the result of a write.
    pub fn on_result(
        &mut self,
        request: &ApplyRequest,
        serial: u64,
        result: &Result<Applied, ApiError>,
        now: Instant,
    ) {
        let (count, mut refusals) =
            self.retry.take().map_or((1, 0), |retry| (retry.count.saturating_add(1), retry.refusals));
        let (blocker, pause) = match result {
            Ok(Applied::Done(done)) if request.policy.inspect => {
                self.inspection = Some(Box::new(Inspection::new(request, done)));
                self.not_before = Some(now + IDLE_PAUSE);
                return;
            }
            Ok(Applied::Done(done)) => {
                (self.inspection, self.is_replacing) = (None, false);
                let generation = |live: &Option<Arc<CachedObject>>| live.as_ref().map(|live| live.generation);
                // After a restart, the last leader may have written it a moment ago.
                if request.policy.new_manifest
                    && (!request.policy.held_before || generation(&request.live) != generation(&done.live))
                {
                    self.moved_at = Some(now);
                }
                let live = done.live.as_ref().map(|live| (live.uid.clone(), live.fingerprint));
                self.baseline = Some(Baseline {
                    manifest: request.manifest.digest,
                    serial,
                    options: request.policy.options.clone(),
                    live,
                    retention: done.retention.clone().map(|retention| Box::new((retention, now))),
                });
                let was_idle = request.policy.drifted && done.outcome == Outcome::Unchanged;
                self.idle_looks = if was_idle { self.idle_looks.saturating_add(1) } else { 0 };
                self.not_before = (self.idle_looks > IDLE_LOOKS).then(|| now + IDLE_PAUSE);
                if request.policy.drifted && !was_idle {
                    let before = request.live.as_ref().map(|live| (live.fingerprint, live.content));
                    let previous = self.hot_loop.take().map(|hot_loop| *hot_loop);
                    self.hot_loop =
                        Some(Box::new(HotLoop::after_repair(previous, before, done.drift.clone(), now)));
                }
                return;
            }
            Ok(Applied::Found(uid)) => return self.found = Some(Box::new((serial, uid.clone()))),
            Ok(Applied::PodDeleted(pod)) => return self.deleted_pod = Some(pod.uid.clone()),
            // The manifest changed while the write was under way.
            _ if request.manifest.digest != self.manifest.digest => return,
            Ok(Applied::Postponed(why)) => (BlockerReason::MissingPrerequisite.because(why), Duration::ZERO),
            Ok(Applied::Replacing) => {
                self.is_replacing = true;
                (BlockerReason::MissingPrerequisite.because("is being replaced"), Duration::ZERO)
            }
            Err(error) => {
                let is_final = matches!(
                    error.class,
                    Class::Invalid | Class::Malformed | Class::Denied | Class::NotFound
                );
                refusals = refusals.saturating_add(is_final.into());
                let reason = if is_final && refusals >= TRIES_BEFORE_FAILING {
                    BlockerReason::ApplyFailed
                } else {
                    BlockerReason::Retrying
                };
                (reason.because(format!("{error} ({})", request.manifest.origin())), error.retry_after)
            }
        };
        let retry_at = now + RETRY.after(count).max(pause);
        self.retry =
            Some(Box::new(RetryState { count, refusals, retry_at, blocker, live: request.live.clone() }));
    }
}

impl RetryState {
    /// A postponed write waits on the object's status too; a refused one only on its content.
    fn is_about(&self, live: Option<&CachedObject>) -> bool {
        let postponed = self.blocker.reason == BlockerReason::MissingPrerequisite;
        match (self.live.as_deref(), live) {
            (Some(then), Some(now)) if postponed => then.resource_version == now.resource_version,
            (then, now) => then.map(|live| live.fingerprint) == now.map(|live| live.fingerprint),
        }
    }
}

fn contested(hot_loop: &HotLoop, healthy: bool) -> Blocker {
    let message = format!("{}, again after each repair", report::drift(&hot_loop.drift));
    Blocker { shuts_gate: !healthy, ..BlockerReason::Contested.because(message) }
}

#[cfg(test)]
mod tests;
