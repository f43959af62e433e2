//! Looking at an object in place of writing it, when the spec is paused or only reports drift.

use super::{Decision, Inputs, ObjectState};
use crate::{
    api::cluster_version::{ClusterVersionSpec, DriftPolicy},
    apply::{
        health,
        health::Health,
        request::{ApplyOptions, ApplyPolicy, ApplyRequest, ApplyResult},
    },
    controllers::cluster_version::{
        inventory::Run,
        status::report,
        sync::blocker::{Blocker, BlockerReason},
    },
    manifest::Intent,
    util::digest::Digest,
};

#[derive(Clone, Copy, PartialEq)]
pub enum SyncMode {
    Repair,
    Report,
    Paused,
}

impl SyncMode {
    pub fn of(spec: &ClusterVersionSpec) -> Self {
        match spec.drift_policy {
            _ if spec.paused => Self::Paused,
            Some(DriftPolicy::Report) => Self::Report,
            _ => Self::Repair,
        }
    }
}

/// What a dry run found. It holds until the manifest, the terms or the object moves.
pub struct Inspection {
    subject: (Digest, ApplyOptions, Option<Digest>),
    finding: Option<String>,
}

impl Inspection {
    pub fn new(request: &ApplyRequest, done: &ApplyResult) -> Self {
        let fingerprint = request.live.as_ref().map(|live| live.fingerprint);
        Self {
            subject: (request.manifest.digest, request.policy.options.clone(), fingerprint),
            finding: report::finding(done),
        }
    }
}

impl ObjectState {
    pub(super) fn attempt_if_allowed(
        &self,
        policy: ApplyPolicy,
        inputs: &Inputs,
        ended: Option<&Run>,
    ) -> Decision {
        let is_rollout =
            policy.new_manifest || self.manifest.intent == Intent::Delete || self.is_step_of_a_run(ended);
        let subject =
            (self.manifest.digest, policy.options.clone(), inputs.live.map(|live| live.fingerprint));
        match (inputs.mode, is_rollout, self.inspection.as_ref().filter(|known| known.subject == subject)) {
            (SyncMode::Repair, ..) | (SyncMode::Report, true, _) => self.attempt(policy, inputs),
            (SyncMode::Paused, true, _) => {
                Decision::blocked(BlockerReason::Paused.because("waits until spec.paused is unset"))
            }
            (.., None) => self.attempt(ApplyPolicy { inspect: true, ..policy }, inputs),
            (.., Some(known)) => match &known.finding {
                None => self.at_rest(inputs, ended),
                Some(finding) => {
                    let expects = self.manifest.expects.as_deref().cloned().unwrap_or_default();
                    let is_missed = inputs.live.is_none()
                        && !expects.ungated
                        && health::has_gate(self.manifest.id.group_kind(), &expects);
                    let shuts_gate = is_missed || self.gate(inputs, ended) != Health::Healthy;
                    Decision::blocked(Blocker { shuts_gate, ..BlockerReason::Drifted.because(finding) })
                }
            },
        }
    }
}
