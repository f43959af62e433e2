//! Which health gate an object has, and what that gate is told of the rollout. `apply::health` has the gates.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use serde_json::Value;

use super::{Inputs, ObjectState, SyncMode};
use crate::{
    api::object_id::SERVICE,
    apply::{
        cached_object::{CachedObject, applied_at},
        health::{self, Health, Need, Observed, Past, Subject, expression, pod::Pod},
    },
    controllers::cluster_version::inventory::{Phase, Progress, Run},
    manifest::{Expectation, Intent, health_checks::Rule},
};

/// The fields by which Kubernetes and most operators are told to leave an object be.
const HOLD_BACK_FLAGS: [&str; 2] = ["paused", "suspend"];

#[derive(Clone, Copy, Default)]
pub struct GateInputs<'a> {
    /// The answer to [`ObjectState::need`].
    pub observed: Option<&'a Observed>,
    /// The entry of `healthChecks` for its kind.
    pub rule: Option<&'a Rule>,
    /// Its kind has a status subresource.
    pub has_status: bool,
    pub was_unhealthy: bool,
    pub settle: Duration,
}

impl ObjectState {
    /// What must be observed before its gate can be judged.
    pub fn need(&self, inputs: &Inputs) -> Option<Need> {
        let is_written = self.applied().is_some() || self.inspection.is_some();
        if !is_written
            || !self.stage_started
            || self.manifest.intent != Intent::Hold
            || inputs.gate.rule.is_some()
        {
            return None;
        }
        match self.gate(inputs, self.last_run(inputs).0) {
            Health::Needs(need) => Some(need),
            _ => None,
        }
    }

    /// By its own status alone, for an object that is not being followed.
    pub fn looks_unhealthy(
        &self,
        live: &CachedObject,
        rule: Option<&Rule>,
        progress: &Progress,
        now: Instant,
    ) -> bool {
        let nothing = Observed::default();
        let gate = GateInputs { observed: Some(&nothing), rule, ..GateInputs::default() };
        let (live, mode) = (Some(live), SyncMode::Repair);
        let inputs = Inputs {
            live,
            last_seen: None,
            ignored_fields: &[],
            progress,
            mode,
            waives_schema: false,
            gate,
            now,
        };
        !matches!(self.gate(&inputs, None), Health::Healthy | Health::Needs(_))
    }

    pub(super) fn gate(&self, inputs: &Inputs, ended: Option<&Run>) -> Health {
        let expects = self.manifest.expects.as_deref().cloned().unwrap_or_default();
        match (ended, inputs.live) {
            _ if expects.ungated => Health::Healthy,
            (Some(run), _) => run.failure.clone().map_or(Health::Healthy, Health::Failed),
            (None, Some(live)) => self.health(live, &expects, inputs),
            (None, None) => Health::Healthy,
        }
    }

    fn health(&self, live: &CachedObject, expects: &Expectation, inputs: &Inputs) -> Health {
        let (kind, rule) = (self.manifest.id.group_kind(), inputs.gate.rule);
        let is_custom = health::is_custom(kind);
        if !(is_custom || kind == SERVICE || rule.is_some() || health::has_gate(kind, expects)) {
            return Health::Healthy;
        }
        let status_view = live.status_view();
        let subject = self.subject(&status_view, expects, inputs);
        let reacts_until = self.moved_at.map(|time| time + subject.settle).filter(|time| inputs.now < *time);
        // Until the watch shows that deletion, it is behind the status that it would be judged with.
        let mut pods = subject.observed.iter().flat_map(|observed| &observed.pods);
        if let Some((pod, _)) =
            pods.find(|(pod, _)| self.deleted_pod.as_ref() == Some(&pod.uid) && !pod.terminating)
        {
            return Health::Waiting(format!("pod {} is being replaced", pod.name));
        }
        let health = match (reacts_until, rule) {
            (Some(time), _)
                if is_custom && self.changed && inputs.gate.has_status && !health::has_reacted(&subject) =>
            {
                let seconds = subject.settle.as_secs();
                Health::WaitingUntil(format!("its controller has {seconds} s to react to the change"), time)
            }
            (_, None) => health::check(kind, &subject),
            (_, Some(rule)) => match live.whole() {
                Some(object) => expression::check(rule, &object, &subject),
                // The answer to a write is only a summary, and the event follows.
                None => Health::Needs(Need::WholeObject),
            },
        };
        let has_chosen_gate = rule.is_some() || expects.condition.is_some();
        if health != Health::Healthy && !has_chosen_gate && self.is_held_back(&status_view) {
            return Health::Healthy;
        }
        health
    }

    /// A flag that a controller set, as a queue does on a Job, is only a step on the way.
    fn is_held_back(&self, status_view: &Value) -> bool {
        let may_be_set = |flag: &&str| status_view.is_null() || status_view["spec"][flag] == true;
        HOLD_BACK_FLAGS
            .into_iter()
            .filter(may_be_set)
            .any(|flag| self.manifest.object()["spec"][flag] == true)
    }

    /// By the kind's own gate alone, whatever the manifest or the spec asks for.
    pub(super) fn own_health(&self, live: &CachedObject, inputs: &Inputs) -> Health {
        let (status_view, expects, nothing) =
            (live.status_view(), Expectation::default(), Observed::default());
        let subject = self.subject(&status_view, &expects, inputs);
        let observed = subject.observed.or(Some(&nothing));
        health::check(self.manifest.id.group_kind(), &Subject { observed, ..subject })
    }

    /// Whether objects that need this one, a Namespace or a CRD, can be written.
    pub fn is_usable(&self, inputs: &Inputs) -> bool {
        inputs.live.is_some_and(|live| !live.terminating && self.own_health(live, inputs) == Health::Healthy)
    }

    pub(super) fn stuck_pod(&self, inputs: &Inputs) -> Option<Arc<Pod>> {
        let observed = inputs.gate.observed?;
        let (status_view, expects) = (inputs.live?.status_view(), Expectation::default());
        let subject = self.subject(&status_view, &expects, inputs);
        let stuck = health::stuck_pod(self.manifest.id.group_kind(), &subject)
            .filter(|pod| self.deleted_pod.as_ref() != Some(&pod.uid))?;
        observed.pods.iter().map(|(pod, _)| pod).find(|pod| pod.uid == stuck.uid).cloned()
    }

    fn subject<'a>(
        &self,
        status_view: &'a Value,
        expects: &'a Expectation,
        inputs: &Inputs<'a>,
    ) -> Subject<'a> {
        let (progress, applied) = (inputs.progress, applied_at(status_view));
        let is_under_way = progress.phase != Phase::Completed;
        // The API server's clock also stamps the pods, but its time moves on with each repair.
        let written_at = match applied {
            _ if self.changed => Some(applied.map_or(progress.since, |time| time.min(progress.since))),
            Some(time) if is_under_way && time >= progress.started => Some(progress.started),
            _ => None,
        };
        let past = Past {
            installing: !progress.upgrade && is_under_way,
            is_rolling_out: self.changed,
            is_soaking: progress.phase == Phase::Soaking,
            written_at,
            had_pods: self.changed && progress.had_pods.contains(&self.manifest.id),
            was_unhealthy: inputs.gate.was_unhealthy,
        };
        let GateInputs { observed, settle, .. } = inputs.gate;
        Subject { status_view, expects, observed, past, settle, now: inputs.now }
    }
}
