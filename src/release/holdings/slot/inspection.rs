//! Looking at an object in place of writing it, when the spec is paused or only reports drift.

use super::{Decision, Facts, Slot};
use crate::{
    api::cluster_version::{ClusterVersionSpec, DriftPolicy},
    digest::Digest,
    payload::manifest::Intent,
    release::{
        health,
        health::Health,
        holdings::obstacle::{Obstacle, Reason},
        inventory::Run,
        status::report,
        write::order::{Done, Order, Plan, Terms},
    },
};

#[derive(Clone, Copy, PartialEq)]
pub enum Stance {
    Repair,
    Report,
    Paused,
}

impl Stance {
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
    subject: (Digest, Terms, Option<Digest>),
    finding: Option<String>,
}

impl Inspection {
    pub fn new(order: &Order, done: &Done) -> Self {
        let fingerprint = order.live.as_ref().map(|live| live.fingerprint);
        Self {
            subject: (order.manifest.digest, order.plan.terms.clone(), fingerprint),
            finding: report::finding(done),
        }
    }
}

impl Slot {
    pub(super) fn attempt_if_allowed(&self, plan: Plan, facts: &Facts, ended: Option<&Run>) -> Decision {
        let gets_its_ttl =
            ended.is_some() && self.applied().is_some_and(|baseline| baseline.terms.withhold_ttl);
        let is_rollout = plan.new_manifest
            || self.manifest.intent == Intent::Delete
            || (self.manifest.run.is_some() && ended.is_none())
            || gets_its_ttl;
        let subject = (self.manifest.digest, plan.terms.clone(), facts.live.map(|live| live.fingerprint));
        match (facts.stance, is_rollout, self.inspection.as_ref().filter(|known| known.subject == subject)) {
            (Stance::Repair, ..) | (Stance::Report, true, _) => self.attempt(plan, facts),
            (Stance::Paused, true, _) => {
                Decision::blocked(Reason::Paused.because("waits until spec.paused is unset"))
            }
            (.., None) => self.attempt(Plan { inspect: true, ..plan }, facts),
            (.., Some(known)) => match &known.finding {
                None => self.at_rest(facts, ended),
                Some(finding) => {
                    let is_missed = facts.live.is_none()
                        && health::has_gate(self.manifest.id.group_kind(), &Default::default());
                    let shuts_gate = is_missed || self.gate(facts, ended) != Health::Healthy;
                    Decision::blocked(Obstacle { shuts_gate, ..Reason::Drifted.because(finding) })
                }
            },
        }
    }
}
