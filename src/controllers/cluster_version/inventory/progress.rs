//! How far a rollout has got.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use serde::{Deserialize, Serialize};

use super::{Loss, history, retained::Retained};
use crate::{
    api::{
        cluster_version::{
            ClusterVersionStatus, HealthCheck, HistoryEntry, HistoryState, ReleaseRef, Soak, Update,
        },
        object_id::ObjectId,
        version::Version,
    },
    manifest::{Manifest, kube_version::KubeVersions, stage::Stage},
    util::digest::Digest,
};

/// The small part, written before each step is taken.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Progress {
    pub version: Version,
    /// The digest of the whole release, and of the part selected for this cluster.
    pub source: Digest,
    pub selected: Digest,
    /// The `source` of the most recently completed versions, oldest first.
    #[serde(default)]
    pub completed_sources: Vec<(Version, Digest)>,
    /// The same for the `shaping` of their origins.
    #[serde(default)]
    pub completed_shapings: Vec<(Version, Digest)>,
    /// The generation of the spec, and the digest of its request, whose `force` has been used up.
    #[serde(default)]
    pub forced_generation: Option<i64>,
    #[serde(default)]
    pub forced_request: Option<Digest>,
    /// It was accepted with `force`, and past these checks.
    #[serde(default)]
    pub forced: bool,
    #[serde(default)]
    pub waived: BTreeSet<String>,
    /// The version is the last Completed one.
    #[serde(default)]
    pub repeat: bool,
    /// The move is a rollback or a downgrade.
    #[serde(default)]
    pub going_back: bool,
    /// The version has completed before.
    #[serde(default)]
    pub returning: bool,
    /// The UID that each delete manifest is about, stored before it acts so that a crash cannot make it act twice.
    #[serde(default, with = "pairs")]
    pub deleting: BTreeMap<ObjectId, Box<str>>,
    /// The objects whose delete manifests have had their one turn. A release that holds one again clears it.
    #[serde(default)]
    pub spent: BTreeSet<ObjectId>,
    /// Counts accepted releases.
    pub serial: u64,
    /// Counts changes to the contents since then.
    #[serde(default)]
    pub amendments: u64,
    /// Some other version has completed before.
    pub upgrade: bool,
    pub started: Timestamp,
    pub phase: Phase,
    /// When the phase began.
    pub since: Timestamp,
    #[serde(with = "pairs")]
    pub runs: BTreeMap<ObjectId, Run>,
    #[serde(flatten)]
    pub retained: Retained,
    pub known_capabilities: BTreeSet<String>,
    pub enabled_capabilities: BTreeSet<String>,
    #[serde(default)]
    pub origin: Origin,
    /// Every variable that an accepted release has declared.
    #[serde(default)]
    pub variables: BTreeSet<String>,
    /// The spec is paused, so the phase's clock starts again when it goes on.
    #[serde(default)]
    pub paused: bool,
    /// Objects whose earlier manifests are no longer held: dropped ones that stood in the target's way, those that
    /// an interrupted stage had yet to write, and a new mainstay that never passed its stage.
    #[serde(default)]
    pub withdrawn: BTreeSet<ObjectId>,
    #[serde(default)]
    pub rollback: Option<Rollback>,
    /// The release is held in place of that failed one, and this rollout brings it new values or patches.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub in_place_of: Option<Rollback>,
    /// What the rollout before this one was waiting for, if it did not complete.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub interrupted: Option<String>,
    /// Objects that the rollout leaves as they were last completed, and that were unhealthy when it began.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub unhealthy_before: BTreeSet<ObjectId>,
    /// The DaemonSets whose placement it changes, and that had pods.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub had_pods: BTreeSet<ObjectId>,
    /// Objects whose stage a rollback left before they could be written. Their writes still count as its own.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub unwritten: BTreeSet<ObjectId>,
    /// What an automatic rollback has brought back into the release unchecked. Another may have taken it meanwhile.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub regained: BTreeSet<ObjectId>,
    /// The release's own.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub health_checks: Vec<HealthCheck>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub kube_version: Option<KubeVersions>,
    /// The hooks that this rollout runs. The others are left as they are.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub due_hooks: BTreeSet<ObjectId>,
    /// The hooks that interrupted rollouts started, and that have not ended. Those that are not due are pruned.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub unfinished_hooks: BTreeSet<ObjectId>,
    #[serde(default, skip_serializing_if = "Soaking::is_unstarted")]
    pub soak: Soaking,
    /// The spec's request, if `autoUpdate` has led on from it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub auto_update_from: Option<Update>,
    /// As it was before the latest step.
    #[serde(default)]
    pub history: Vec<HistoryEntry>,
}

/// How a soak has gone. Its clock runs from the start of the phase.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Soaking {
    /// `spec.soak` as it was at the start. A change starts it again.
    pub spec: Option<Soak>,
    /// How often a gate has shut, and whether one is shut now.
    pub interruptions: u8,
    pub is_interrupted: bool,
    pub failure: Option<String>,
}

impl Soaking {
    fn is_unstarted(&self) -> bool {
        self.spec.is_none()
    }
}

/// Where a release came from.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Origin {
    /// By digest.
    pub image: Option<String>,
    /// The digest of the key that its signature was verified with.
    pub signer: Option<Digest>,
    /// The digest of the version and image that the spec named.
    pub requested: Option<Digest>,
    /// The digest of all else in the spec that shapes the manifests.
    pub shaping: Option<Digest>,
    /// The digest of the part of that which `valuesFrom` gave, if it gave any.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub external: Option<Digest>,
    /// Its manifests were taken from the live objects, so nothing is known to have shaped them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub as_found: Option<Loss>,
}

impl Origin {
    pub fn answers_same_request(&self, other: &Self) -> bool {
        (self.requested, self.shaping) == (other.requested, other.shaping)
    }
}

/// The rollout is mainstay's own way back from one that failed.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Rollback {
    pub reason: String,
    /// The release that failed, for as long as the spec asks for it.
    pub failed: Option<Origin>,
}

impl Progress {
    /// Whether the object's delete manifest is yet to act in this rollout.
    pub fn deletes(&self, id: &ObjectId) -> bool {
        self.upgrade && !self.repeat && !self.going_back && !self.spent.contains(id)
    }

    pub fn skips_hook(&self, manifest: &Manifest) -> bool {
        manifest.run_on.is_some() && !self.due_hooks.contains(&manifest.id)
    }

    /// Whether the move returns to an earlier release, whatever the order of their versions.
    pub fn is_way_back(&self) -> bool {
        self.going_back || (self.returning && !self.repeat)
    }

    /// Whether the move goes back to a release that has completed here, by itself or on request.
    pub fn is_rollback(&self) -> bool {
        self.rollback.is_some() || (self.going_back && self.returning)
    }

    /// Why the release that the spec asks for was given up, and that release.
    pub fn given_up(&self) -> Option<(&Rollback, &Origin)> {
        let rollback = self.rollback.as_ref().or(self.in_place_of.as_ref())?;
        Some((rollback, rollback.failed.as_ref()?))
    }

    /// Moves whenever the contents must be stored again.
    pub fn contents_version(&self) -> (u64, u64) {
        (self.serial, self.amendments)
    }

    pub fn release(&self) -> ReleaseRef {
        ReleaseRef {
            version: self.version.clone(),
            image: self.origin.image.clone(),
            ..ReleaseRef::default()
        }
    }

    /// What it knows of the status of a ClusterVersion that is gone.
    pub fn status(&self) -> ClusterVersionStatus {
        let mut history = self.history.clone();
        history::record(&mut history, self.history_entry());
        ClusterVersionStatus { desired: Some(self.release()), history, ..ClusterVersionStatus::default() }
    }

    pub fn history_entry(&self) -> HistoryEntry {
        // A backup's own rollout may never have completed, so its entry stays as it is.
        let is_backups = self.is_outdated() && self.rollback.is_none();
        let is_complete = self.phase == Phase::Completed && !is_backups;
        HistoryEntry {
            state: if is_complete { HistoryState::Completed } else { HistoryState::Partial },
            version: self.version.clone(),
            image: self.origin.image.clone(),
            started_time: Time(self.started),
            completion_time: is_complete.then_some(Time(self.since)),
            verified: self.origin.signer.is_some(),
            rollback_reason: self.rollback.as_ref().map(|rollback| rollback.reason.clone()),
            message: None,
            forced: self.forced,
            waived: self.waived.iter().cloned().collect(),
            auto_update_from: self.auto_update_from.clone(),
            fingerprint: None,
        }
    }
}

/// A rollout moves through these in order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Phase {
    Applying(Stage),
    Soaking,
    Pruning,
    Completed,
}

/// How a Job ended. It outlives the object.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Run {
    pub spec: Digest,
    pub uid: Box<str>,
    /// The rollout that it ended in.
    pub serial: u64,
    pub failure: Option<String>,
}

/// JSON keys are strings, and an object's identity is not.
pub(super) mod pairs {
    use serde::{Deserializer, Serializer};

    use super::{BTreeMap, Deserialize, ObjectId, Serialize};

    pub fn serialize<S: Serializer, T: Serialize>(
        entries: &BTreeMap<ObjectId, T>,
        serializer: S,
    ) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(entries)
    }

    pub fn deserialize<'de, D: Deserializer<'de>, T: Deserialize<'de>>(
        deserializer: D,
    ) -> Result<BTreeMap<ObjectId, T>, D::Error> {
        Ok(Vec::deserialize(deserializer)?.into_iter().collect())
    }
}
