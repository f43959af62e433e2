//! Derives a ClusterVersion's status, and the events that a change of status deserves.

pub mod publish;
pub mod report;

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;

use super::{
    acceptance::rejection::{Rejection, RejectionReason},
    auto_update::Outlook,
    inventory::{Inventory, Loss, Phase, Progress, Soaking, history},
    soak,
    sync::blocker::{Blocker, BlockerReason},
};
use crate::{
    api::{
        cluster_version::{
            BlockerStatus, CapabilitiesStatus, ClusterVersionSpec, ClusterVersionStatus, ConditionType,
            HistoryEntry, NextReason, SOAK_FAILED, SOAKING, StageStatus, Update, count_objects,
        },
        condition::{Finding, condition, finding},
        object_id::ObjectId,
    },
    k8s::events::Event,
    manifest::{Intent, overrides::Overrides, stage::Stage},
    source::channel::Offer,
    util::text::{counted, some_of},
};

const BLOCKERS: usize = 20;
const LISTED: usize = 100;

pub struct Situation<'a> {
    pub generation: i64,
    pub spec: &'a ClusterVersionSpec,
    /// What the spec asks for, given how far `autoUpdate` has got.
    pub requested: &'a Update,
    pub outlook: &'a Outlook,
    /// The remarks on an accepted release, or its refusal.
    pub verdict: &'a Result<String, Rejection>,
    pub offer: Offer,
    pub not_upgradeable: &'a BTreeMap<ObjectId, Box<str>>,
    pub server_version: Option<semver::Version>,
    /// See the fields of `Tracker`.
    pub left: &'a BTreeMap<ObjectId, String>,
    pub foreign_keys: &'a BTreeMap<ObjectId, Box<str>>,
    pub unmatched_overrides: &'a [String],
    pub overrides: &'a Overrides,
    pub lost_nodes: BTreeSet<&'a str>,
    pub inventory: Option<&'a Inventory>,
    /// The inventory is lost, and the labelled objects are repaired in its place.
    pub has_stopgap: bool,
    pub history: &'a [HistoryEntry],
    pub blockers: Vec<(&'a ObjectId, &'a Blocker)>,
    /// Some blocker has stood past the deadline.
    pub overdue: bool,
}

pub fn derive(
    mut situation: Situation,
    previous: &ClusterVersionStatus,
    now: Timestamp,
) -> ClusterVersionStatus {
    situation.blockers.sort_by_key(|(id, blocker)| (blocker.reason, *id));
    let stages =
        situation.inventory.map(|inventory| stages(inventory, &situation.blockers)).unwrap_or_default();
    let (accepted, progressing, failing) =
        (situation.accepted(), situation.progressing(&stages), situation.failing(previous));
    let refusal =
        situation.verdict.as_ref().err().filter(|why| why.reason != RejectionReason::WaitingForWindow);
    let found = situation.inventory.and_then(|held| held.progress.origin.as_found);
    let found = found.or(situation.has_stopgap.then_some(Loss::Inventory));
    let mut ready = match (refusal, &failing, situation.blockers.first()) {
        _ if situation.verdict.as_ref().is_err_and(|why| why.for_held.is_some()) => {
            finding(false, RejectionReason::RolledBack.as_str(), &accepted.message)
        }
        (Some(rejection), ..) if rejection.reason.is_lasting() => {
            finding(false, &accepted.reason, &accepted.message)
        }
        (Some(_), ..) => finding(false, "ReleaseRefused", &accepted.message),
        _ if situation.has_no_manifests() || found.is_some() => {
            finding(false, "InventoryLost", &accepted.message)
        }
        (_, Finding { status: Some(true), reason, message }, _) => finding(false, reason, message),
        _ if !situation.is_complete() => finding(false, &progressing.reason, &progressing.message),
        (.., Some((_, blocker))) => finding(false, blocker.reason.as_str(), situation.blocking()),
        _ => finding(true, "Ready", format!("{}{}", progressing.message, situation.exceptions())),
    };
    if situation.has_no_manifests() && !situation.has_stopgap {
        ready.message.insert_str(0, "Nothing is repaired, since the inventory is lost. ");
    } else if let Some(loss) = found {
        ready.message.insert_str(0, &format!("{}. ", report::held_as_found(loss)));
    }
    let drifted =
        situation.blockers.iter().filter(|(_, blocker)| blocker.reason == BlockerReason::Drifted).count();
    let findings = [
        (ConditionType::Ready, ready),
        (ConditionType::Available, situation.available()),
        (ConditionType::Progressing, progressing),
        (ConditionType::Failing, failing),
        (ConditionType::ReleaseAccepted, accepted),
        (ConditionType::RetrievedUpdates, situation.offer.retrieved.clone()),
        (ConditionType::Upgradeable, situation.upgradeable()),
    ];
    let condition = |(kind, found): (ConditionType, Finding)| {
        condition(kind.as_str(), found, &previous.conditions, situation.generation, now)
    };
    let blocker = |(id, blocker): &(&ObjectId, &Blocker)| BlockerStatus {
        object: id.to_string(),
        reason: blocker.reason.as_str().into(),
        message: blocker.message.clone(),
        since: blocker.since.map(Time),
    };
    let progress = situation.inventory.map(|inventory| &inventory.progress);
    ClusterVersionStatus {
        observed_generation: Some(situation.generation),
        desired: progress.map(|progress| progress.release()),
        drifted_objects: Some(drifted as i64).filter(|count| *count > 0),
        unmatched_overrides: situation.unmatched_overrides.iter().take(LISTED).cloned().collect(),
        updates: situation.offer.updates.clone(),
        next: situation.outlook.next.clone(),
        window: situation.outlook.window.clone(),
        history: situation.history.to_vec(),
        conditions: findings.map(condition).into(),
        stages,
        blockers: situation.blockers.iter().take(BLOCKERS).map(blocker).collect(),
        retained: situation.retained(),
        kept_additions: situation
            .foreign_keys
            .iter()
            .take(LISTED)
            .map(|(id, keys)| format!("{id}: has keys that mainstay did not write: {keys}"))
            .collect(),
        holds: situation.overrides.describe_holds().take(LISTED).collect(),
        lost_nodes: situation.lost_nodes.iter().take(LISTED).map(|node| (*node).into()).collect(),
        capabilities: progress.filter(|progress| !progress.known_capabilities.is_empty()).map(|progress| {
            CapabilitiesStatus {
                enabled_capabilities: progress.enabled_capabilities.iter().cloned().collect(),
                known_capabilities: progress.known_capabilities.iter().cloned().collect(),
            }
        }),
    }
}

fn stages(inventory: &Inventory, blockers: &[(&ObjectId, &Blocker)]) -> Vec<StageStatus> {
    let blocked: HashMap<_, _> = blockers.iter().copied().collect();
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
    /// Those that no rollout waits for count only when there are no others.
    fn blocking(&self) -> String {
        let has_awaited = self.awaited().next().is_some();
        let shown = self
            .blockers
            .iter()
            .filter(|(_, blocker)| !has_awaited || blocker.reason != BlockerReason::NotAwaited);
        some_of(shown.map(|(id, blocker)| format!("{id}: {}", blocker.message)), 3, "; ")
    }

    fn awaited(&self) -> impl Iterator<Item = &Blocker> {
        self.blockers
            .iter()
            .map(|(_, blocker)| *blocker)
            .filter(|blocker| blocker.reason != BlockerReason::NotAwaited)
    }

    /// What Ready does not cover, each part after a `; `.
    fn exceptions(&self) -> String {
        let mut said = String::new();
        if !self.lost_nodes.is_empty() {
            said += &format!(
                "; pods on nodes that are not Ready are left out: {}",
                some_of(&self.lost_nodes, 3, ", ")
            );
        }
        if self.overrides.describe_holds().next().is_some() {
            said += &format!("; on hold: {}", some_of(self.overrides.describe_holds(), 3, ", "));
        }
        said
    }

    fn retained(&self) -> Vec<String> {
        let Some(Inventory { progress, contents }) = self.inventory else { return Vec::new() };
        let mut dropped: Vec<_> = progress.retained.0.iter().collect();
        if !dropped.is_empty() && !self.is_complete() {
            let held = contents.target.iter().filter(|manifest| manifest.intent != Intent::Delete);
            let held: HashSet<&ObjectId> = held.map(|manifest| &manifest.id).collect();
            dropped.retain(|(id, _)| !held.contains(id));
        }
        let dropped = dropped.into_iter().map(|(id, retention)| (id, &retention.reason));
        self.left.iter().chain(dropped).take(LISTED).map(|(id, reason)| format!("{id}: {reason}")).collect()
    }

    /// An inventory that cannot be read is not known to be lost.
    fn has_no_manifests(&self) -> bool {
        self.verdict.as_ref().is_err_and(|why| why.reason != RejectionReason::ClusterUnavailable)
            && self.inventory.map_or(!self.history.is_empty(), Inventory::lacks_manifests)
    }

    fn is_complete(&self) -> bool {
        self.inventory.is_some_and(|inventory| inventory.progress.phase == Phase::Completed)
    }

    fn accepted(&self) -> Finding {
        let requested = self.requested.name();
        match self.verdict {
            Ok(remarks) => finding(true, "PayloadLoaded", format!("Accepted {requested}{remarks}")),
            Err(rejection) => {
                let verb = match rejection.reason {
                    RejectionReason::Paused | RejectionReason::WaitingForWindow => "Holding back",
                    RejectionReason::RolledBack => "Gave up on",
                    _ => "Refused",
                };
                finding(false, rejection.reason.as_str(), format!("{verb} {requested}: {rejection}"))
            }
        }
    }

    /// Only an object's own objection stops an upgrade. The rest is advice.
    fn upgradeable(&self) -> Finding {
        let mut reasons = Vec::new();
        if !self.not_upgradeable.is_empty() {
            let not_upgradeable =
                self.not_upgradeable.iter().map(|(id, not_upgradeable)| format!("{id}: {not_upgradeable}"));
            reasons.push((
                "ComponentNotUpgradeable",
                format!("A minor or major upgrade needs force. {}", some_of(not_upgradeable, 3, "; ")),
            ));
        }
        if self.inventory.is_some() && !self.is_complete() {
            reasons.push((
                "ClusterVersionUpdating",
                "A rollout is under way, and a new target would interrupt it".into(),
            ));
        }
        let range = self.inventory.and_then(|inventory| inventory.progress.kube_version.as_ref());
        let objection =
            range.zip(self.server_version.as_ref()).and_then(|(range, running)| range.objection(running));
        reasons.extend(objection.map(|message| ("KubernetesVersion", message)));
        if self.overrides.has_unmanaged() {
            reasons.push((
                "ClusterVersionOverrides",
                "An upgrade will leave the unmanaged objects of spec.overrides behind".into(),
            ));
        }
        match &reasons[..] {
            [] => finding(true, "AsExpected", ""),
            [(reason, message)] => finding(false, reason, message),
            _ => finding(
                false,
                "MultipleReasons",
                some_of(reasons.iter().map(|(_, message)| message), 4, ". "),
            ),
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
            Phase::Completed if progress.is_outdated() => {
                return finding(
                    false,
                    "Completed",
                    format!("The cluster has moved on from {}", progress.version),
                );
            }
            Phase::Completed => {
                let (reason, remark) =
                    if self.spec.paused { ("Paused", ", and paused") } else { ("Completed", "") };
                return finding(false, reason, format!("Cluster version is {}{remark}", progress.version));
            }
            Phase::Applying(stage) => format!("stage {stage}"),
            Phase::Soaking => match (&progress.soak, &self.spec.soak) {
                (Soaking { failure: Some(_), .. }, _) => "its soak has failed".into(),
                (Soaking { is_interrupted: false, .. }, Some(terms)) if !self.spec.paused => {
                    format!("soaking until {}", soak::end(terms, progress.since))
                }
                _ => "its soak will start again".into(),
            },
            Phase::Pruning => "pruning".into(),
        };
        let (ready, total) = count_objects(stages);
        let waiting = if self.awaited().next().is_none() {
            String::new()
        } else {
            format!("; waiting for {}", self.blocking())
        };
        let message = format!(
            "Working towards {}: {step}, {ready} of {} ready{waiting}",
            progress.version,
            counted(total as usize, "object")
        );
        match progress {
            _ if self.spec.paused => finding(false, "Paused", format!("Paused. {message}")),
            Progress { rollback: Some(_), .. } => finding(true, "RollingBack", message),
            Progress { phase: Phase::Soaking, .. } => finding(true, SOAKING, message),
            Progress { upgrade, .. } => {
                finding(true, if *upgrade { "Upgrading" } else { "Installing" }, message)
            }
        }
    }

    fn failing(&self, previous: &ClusterVersionStatus) -> Finding {
        let soaking =
            self.inventory.map(|held| &held.progress).filter(|progress| progress.phase == Phase::Soaking);
        if let Some(Progress { version, soak: Soaking { failure: Some(cause), .. }, .. }) = soaking {
            let advice = "roll back, or soak it again with `mainstay upgrade --now`";
            return finding(true, SOAK_FAILED, format!("{version} failed its soak: {cause}; {advice}"));
        }
        let mut bystanders =
            self.blockers.iter().filter(|(_, blocker)| blocker.reason == BlockerReason::NotAwaited);
        match (self.awaited().next(), bystanders.next()) {
            (Some(blocker), _) if blocker.reason.is_failure() => {
                finding(true, blocker.reason.as_str(), self.blocking())
            }
            (Some(_), _) if self.overdue => {
                finding(true, "ProgressDeadlineExceeded", format!("Still waiting for {}", self.blocking()))
            }
            // That a rollout goes past an object is no recovery.
            (_, Some((id, blocker))) if previous.is_true(ConditionType::Failing) => {
                finding(true, blocker.reason.as_str(), format!("{id}: {}", blocker.message))
            }
            _ => finding(false, "AsExpected", ""),
        }
    }
}

pub fn transitions(previous: &ClusterVersionStatus, current: &ClusterVersionStatus) -> Vec<Event> {
    let lists = [
        ("OverrideUnmatched", &previous.unmatched_overrides, &current.unmatched_overrides),
        ("Held", &previous.holds, &current.holds),
        ("Retained", &previous.retained, &current.retained),
        ("AdditionKept", &previous.kept_additions, &current.kept_additions),
    ];
    let mut events = Vec::new();
    for (reason, before, now) in lists {
        events.extend(
            now.iter()
                .filter(|entry| !before.contains(entry))
                .map(|entry| Event::warning(reason, entry.clone())),
        );
    }
    if let Some(refused) =
        current.condition(ConditionType::ReleaseAccepted).filter(|now| now.status == "False")
        && previous
            .condition(ConditionType::ReleaseAccepted)
            .is_none_or(|before| before.message != refused.message)
    {
        let reason = RejectionReason::WaitingForWindow.as_str();
        let message = refused.message.clone();
        events.push(if refused.reason == reason {
            Event::normal(reason, message)
        } else {
            Event::warning("ReleaseRefused", message)
        });
    }
    let refused = current
        .next
        .as_ref()
        .filter(|next| next.is(NextReason::Refused) && previous.next.as_ref() != Some(next));
    events.extend(refused.map(|next| Event::warning("UpdateRefused", next.message.clone())));
    match (previous.is_true(ConditionType::Failing), current.condition(ConditionType::Failing)) {
        (false, Some(now)) if now.status == "True" => {
            events.push(Event::warning("Failing", now.message.clone()))
        }
        (true, Some(now)) if now.status == "False" => {
            events.push(Event::normal("Recovered", "No longer failing".into()))
        }
        _ => {}
    }
    events
}

#[cfg(test)]
mod tests;
