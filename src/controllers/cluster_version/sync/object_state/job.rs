//! The rule for Jobs: each distinct spec runs once, in its stage. How it ended is stored, and outlives the object.
//! One that failed runs again in the next rollout, or when someone deletes it. A hook runs in each rollout
//! that it is due in.

use super::{Inputs, ObjectState};
use crate::{apply::health::Health, controllers::cluster_version::inventory::Run, manifest::Intent};

/// Where a Job stands. The default stands for any other kind.
#[derive(Default)]
pub struct JobState<'a> {
    /// It has ended, and that must be stored before anything else.
    pub unrecorded_end: Option<Run>,
    /// Its stored end, after which it is never created again.
    pub ended: Option<&'a Run>,
    /// The UID of the live Job, if it ended in an earlier rollout and must make way.
    pub discard: Option<&'a str>,
    /// With its TTL it could vanish, result and all, while mainstay is down.
    pub withhold_ttl: bool,
    pub awaits_its_stage: bool,
}

impl ObjectState {
    pub(super) fn job<'a>(&self, inputs: &Inputs<'a>) -> JobState<'a> {
        if self.manifest.run.is_none() {
            return JobState::default();
        }
        let (ended, earlier_uid) = self.last_run(inputs);
        JobState {
            unrecorded_end: self
                .unrecorded_end(inputs)
                .filter(|run| ended.is_none() && earlier_uid != Some(&*run.uid)),
            ended,
            discard: earlier_uid.filter(|uid| inputs.live.is_some_and(|live| *live.uid == **uid)),
            withhold_ttl: ended.is_none() && self.manifest.intent == Intent::Hold,
            awaits_its_stage: !self.stage_started,
        }
    }

    /// Whether the next write starts a Job or gives it its TTL, which is no repair.
    pub(super) fn is_step_of_a_run(&self, ended: Option<&Run>) -> bool {
        match ended {
            None => self.manifest.run.is_some(),
            Some(_) => self.applied().is_some_and(|baseline| baseline.options.withhold_ttl),
        }
    }

    /// The recorded end of this Job, if it still counts, and the UID of an ended Job to run again.
    pub(super) fn last_run<'a>(&self, inputs: &Inputs<'a>) -> (Option<&'a Run>, Option<&'a str>) {
        let Some(run) = inputs.progress.runs.get(&self.manifest.id) else { return (None, None) };
        let runs_anew = run.failure.is_some() || inputs.progress.due_hooks.contains(&self.manifest.id);
        if runs_anew && run.serial != inputs.progress.serial {
            return (None, Some(&run.uid));
        }
        // Deleting a failed Job asks for another try, unless its TTL may have done the deleting.
        let is_retried = || match inputs.live {
            Some(live) => live.uid != run.uid,
            None => self.manifest.object()["spec"]["ttlSecondsAfterFinished"].is_null(),
        };
        let counts = Some(run.spec) == self.manifest.run && (run.failure.is_none() || !is_retried());
        (counts.then_some(run), None)
    }

    fn unrecorded_end(&self, inputs: &Inputs) -> Option<Run> {
        let (spec, seen) = (self.manifest.run?, inputs.last_seen?);
        let is_recorded = inputs
            .progress
            .runs
            .get(&self.manifest.id)
            .is_some_and(|run| run.uid == seen.uid && run.spec == spec);
        if is_recorded || self.applied()?.live.as_ref()?.0 != seen.uid {
            return None;
        }
        let failure = match self.own_health(seen, inputs) {
            Health::Healthy => None,
            Health::Failed(why) => Some(why),
            _ => return None,
        };
        Some(Run { spec, uid: seen.uid.clone(), serial: inputs.progress.serial, failure })
    }
}
