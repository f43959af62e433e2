//! Derives a ClusterVersion's status, and the events that a change of status deserves.

use std::collections::{BTreeMap, HashMap};

use jiff::Timestamp;

use super::{
    history,
    inventory::{Inventory, Phase},
    obstacle::Obstacle,
};
use crate::{
    api::{
        cluster_version::{
            AcceptedRelease, Blocker, CapabilitiesStatus, ClusterVersionStatus, HistoryEntry, StageStatus,
        },
        condition::{Finding, condition, finding},
        object_id::ObjectId,
    },
    cluster::events::Note,
    payload::stage::Stage,
    text::{counted, some_of},
};

const BLOCKERS: usize = 20;
const RETAINED: usize = 100;

/// Why the requested release was not accepted.
#[derive(Clone, Debug, PartialEq)]
pub struct Refusal {
    pub reason: RefusalReason,
    pub message: String,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum RefusalReason {
    RetrievePayload,
    LoadPayload,
    VerifyPayloadVersion,
    PreconditionChecks,
    OwnershipConflict,
    PreflightFailed,
    ClusterUnavailable,
}

pub struct Situation<'a> {
    pub generation: i64,
    pub requested: &'a str,
    pub refusal: Option<&'a Refusal>,
    pub inventory: Option<&'a Inventory>,
    pub history: &'a [HistoryEntry],
    pub obstacles: Vec<(&'a ObjectId, &'a Obstacle)>,
    /// Some obstacle has stood past the deadline.
    pub overdue: bool,
}

pub fn derive(
    mut situation: Situation,
    previous: &ClusterVersionStatus,
    now: Timestamp,
) -> ClusterVersionStatus {
    situation.obstacles.sort_by_key(|(id, obstacle)| (obstacle.reason, *id));
    let stages =
        situation.inventory.map(|inventory| stages(inventory, &situation.obstacles)).unwrap_or_default();
    let (accepted, progressing, failing) =
        (situation.accepted(), situation.progressing(&stages), situation.failing());
    let ready = match (&accepted, &progressing, &failing, situation.obstacles.first()) {
        ((false, ..), ..) => (false, "ReleaseRefused".into(), accepted.2.clone()),
        (_, _, (true, reason, message), _) | (_, (true, reason, message), ..) => {
            (false, reason.clone(), message.clone())
        }
        (.., Some((_, obstacle))) => (false, format!("{:?}", obstacle.reason), situation.blocking()),
        _ => finding(true, "Ready", progressing.2.clone()),
    };
    let findings = [
        ("Ready", ready),
        ("Available", situation.available()),
        ("Progressing", progressing),
        ("Failing", failing),
        ("ReleaseAccepted", accepted),
    ];
    let condition = |(kind, found): (&str, Finding)| {
        condition(kind, found, &previous.conditions, situation.generation, now)
    };
    let blocker = |(id, obstacle): &(&ObjectId, &Obstacle)| Blocker {
        object: id.to_string(),
        reason: format!("{:?}", obstacle.reason),
        message: obstacle.message.clone(),
    };
    let progress = situation.inventory.map(|inventory| &inventory.progress);
    ClusterVersionStatus {
        observed_generation: Some(situation.generation),
        desired: progress.map(|progress| AcceptedRelease { version: progress.version.clone() }),
        history: situation.history.to_vec(),
        conditions: findings.map(condition).into(),
        stages,
        blockers: situation.obstacles.iter().take(BLOCKERS).map(blocker).collect(),
        retained: progress
            .iter()
            .flat_map(|progress| &progress.retained)
            .take(RETAINED)
            .map(ToString::to_string)
            .collect(),
        capabilities: progress.filter(|progress| !progress.known_capabilities.is_empty()).map(|progress| {
            CapabilitiesStatus {
                enabled_capabilities: progress.enabled_capabilities.iter().cloned().collect(),
                known_capabilities: progress.known_capabilities.iter().cloned().collect(),
            }
        }),
    }
}

fn stages(inventory: &Inventory, obstacles: &[(&ObjectId, &Obstacle)]) -> Vec<StageStatus> {
    let blocked: HashMap<_, _> = obstacles.iter().copied().collect();
    let mut stages: BTreeMap<Stage, StageStatus> = BTreeMap::new();
    for manifest in &inventory.contents.target {
        let started = inventory.has_started(manifest.stage);
        let new = || StageStatus { name: manifest.stage.to_string(), started, ready: 0, total: 0 };
        let stage = stages.entry(manifest.stage).or_insert_with(new);
        stage.total += 1;
        stage.ready += i64::from(started && !blocked.contains_key(&manifest.id));
    }
    stages.into_values().collect()
}

impl Situation<'_> {
    fn blocking(&self) -> String {
        some_of(self.obstacles.iter().map(|(id, obstacle)| format!("{id}: {}", obstacle.message)), 3, "; ")
    }

    fn accepted(&self) -> Finding {
        match self.refusal {
            Some(Refusal { reason, message }) => {
                (false, format!("{reason:?}"), format!("Refused {}: {message}", self.requested))
            }
            None => finding(true, "PayloadLoaded", format!("Accepted {}", self.requested)),
        }
    }

    fn available(&self) -> Finding {
        match history::completed(self.history).next() {
            Some(version) => finding(true, "Completed", format!("Done applying {version}")),
            None => finding(false, "NeverCompleted", "No release has been rolled out in full"),
        }
    }

    fn progressing(&self, stages: &[StageStatus]) -> Finding {
        let Some(Inventory { progress, .. }) = self.inventory else {
            return finding(false, "NoRelease", "No release has been accepted");
        };
        let step = match progress.phase {
            Phase::Completed => {
                return finding(false, "Completed", format!("Cluster version is {}", progress.version));
            }
            Phase::Applying(stage) => format!("stage {stage}"),
            Phase::Pruning => "pruning".into(),
        };
        let (ready, total) =
            stages.iter().fold((0, 0), |(ready, total), stage| (ready + stage.ready, total + stage.total));
        let waiting = if self.obstacles.is_empty() {
            String::new()
        } else {
            format!("; waiting for {}", self.blocking())
        };
        let message = format!(
            "Working towards {}: {step}, {ready} of {} ready{waiting}",
            progress.version,
            counted(total as usize, "object")
        );
        finding(true, if progress.upgrade { "Upgrading" } else { "Installing" }, message)
    }

    fn failing(&self) -> Finding {
        match self.obstacles.first() {
            Some((_, obstacle)) if obstacle.reason.is_failure() => {
                (true, format!("{:?}", obstacle.reason), self.blocking())
            }
            Some(_) if self.overdue => {
                finding(true, "ProgressDeadlineExceeded", format!("Still waiting for {}", self.blocking()))
            }
            _ => finding(false, "AsExpected", ""),
        }
    }
}

pub fn transitions(previous: &ClusterVersionStatus, current: &ClusterVersionStatus) -> Vec<Note> {
    let mut notes = Vec::new();
    for condition in &current.conditions {
        let before = previous.condition(&condition.type_);
        let flipped = before.is_none_or(|before| before.status != condition.status);
        let message = condition.message.clone();
        notes.extend(match (condition.type_.as_str(), condition.status.as_str()) {
            ("ReleaseAccepted", "False") if before.is_none_or(|before| before.message != message) => {
                Some(Note::warning("ReleaseRefused", message))
            }
            ("Failing", "True") if flipped => Some(Note::warning("Failing", message)),
            ("Failing", "False") if flipped && before.is_some() => {
                Some(Note::normal("Recovered", "No longer failing".into()))
            }
            _ => None,
        });
    }
    notes
}
