//! A ClusterVersion's status.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Next, OpenWindow, Update};
use crate::api::version::Version;

/// The reason of `ReleaseAccepted` while a source of the held release's values is missing.
pub const MISSING_VALUES: &str = "MissingValues";

/// What mainstay has done about the spec.
#[derive(JsonSchema, Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ClusterVersionStatus {
    /// The generation of the spec that this status answers.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub observed_generation: Option<i64>,
    /// The accepted release. It does not move when a request is refused.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub desired: Option<ReleaseRef>,
    /// Accepted releases, newest first; at most 100.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub history: Vec<HistoryEntry>,
    /// Ready, Available, Progressing, Failing, ReleaseAccepted, RetrievedUpdates and Upgradeable.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["type"]))]
    pub conditions: Vec<Condition>,
    /// The stages of the accepted release, in order.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub stages: Vec<StageStatus>,
    /// The first 20 objects that are unhealthy or do not match the release.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub blockers: Vec<BlockerStatus>,
    /// The first 100 objects that a guard kept from being deleted or changed, as `Kind namespace/name: reason`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub retained: Vec<String>,
    /// The first 100 released Secrets with keys that mainstay did not write. Those keys stay.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub kept_additions: Vec<String>,
    /// The first 100 objects whose repair is stopped for a time, as `Kind namespace/name: until TIME (reason)`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub holds: Vec<String>,
    /// The first 100 nodes that are not Ready, and have pods which a health gate would otherwise wait for.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub lost_nodes: Vec<String>,
    /// The optional parts of the accepted release.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub capabilities: Option<CapabilitiesStatus>,
    /// How many objects differ from the release and are left so, under `driftPolicy: Report` or a pause.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub drifted_objects: Option<i64>,
    /// The first 100 entries of `spec.overrides` that have no effect, and why.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub unmatched_overrides: Vec<String>,
    /// The rollout that comes next, and when.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub next: Option<Next>,
    /// The window that is open, or else the next. Unset without `spec.windows`, or if none will open.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub window: Option<OpenWindow>,
    /// What the channel offers.
    #[serde(flatten)]
    pub updates: Updates,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ConditionType {
    Ready,
    Available,
    Progressing,
    Failing,
    ReleaseAccepted,
    RetrievedUpdates,
    Upgradeable,
}

impl ConditionType {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Ready => "Ready",
            Self::Available => "Available",
            Self::Progressing => "Progressing",
            Self::Failing => "Failing",
            Self::ReleaseAccepted => "ReleaseAccepted",
            Self::RetrievedUpdates => "RetrievedUpdates",
            Self::Upgradeable => "Upgradeable",
        }
    }
}

/// A release, and where it is.
#[derive(JsonSchema, Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ReleaseRef {
    /// Its version.
    pub version: Version,
    /// Its image; none for a folder.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub image: Option<String>,
    /// Its release notes, as the channel gives them.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub url: Option<String>,
    /// Of an update: when it was promoted to the channel or, if the graph does not say, first seen there.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub since: Option<Time>,
}

/// Where the accepted release can go. Each list has the newest version first, and 200 at most.
#[derive(JsonSchema, Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Updates {
    /// The recommended updates.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub available_updates: Vec<ReleaseRef>,
    /// Updates with known risks. Those that do not apply to this cluster are also in `availableUpdates`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub conditional_updates: Vec<ConditionalUpdate>,
    /// Versions that take more than one update to reach.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub routes: Vec<Route>,
}

/// An update with known risks.
#[derive(JsonSchema, Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ConditionalUpdate {
    /// The update.
    pub release: ReleaseRef,
    /// Its first 10 risks.
    pub risks: Vec<Risk>,
    /// True if a risk that is not ruled out is missing from `risks`. Only `force` gets past it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_unlisted_risks: bool,
    /// `Recommended`: True if no risk applies to this cluster, and Unknown if one cannot be evaluated.
    pub conditions: Vec<Condition>,
}

/// A known problem with an update.
#[derive(JsonSchema, Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Risk {
    /// Its name.
    pub name: String,
    /// Where to read more.
    #[serde(default)]
    pub url: String,
    /// What goes wrong.
    #[serde(default)]
    pub message: String,
    /// True if it does not apply to this cluster.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub ruled_out: bool,
}

/// The shortest way to a version.
#[derive(JsonSchema, Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Route {
    /// The destination.
    pub version: Version,
    /// The versions to complete first, in order.
    pub via: Vec<String>,
}

impl std::fmt::Display for Route {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(formatter, "the route is {} -> {}", self.via.join(" -> "), self.version)
    }
}

/// One attempt to reach a version.
#[derive(JsonSchema, Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct HistoryEntry {
    /// `Completed` once every stage had ended and pruning had finished, else `Partial`.
    pub state: HistoryState,
    /// The release's version.
    pub version: Version,
    /// The release's image, by digest.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub image: Option<String>,
    /// When the release was accepted.
    pub started_time: Time,
    /// When the release was completed or superseded.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub completion_time: Option<Time>,
    /// Whether a signature was verified. A release read from a folder has none.
    #[serde(default)]
    pub verified: bool,
    /// Why mainstay went back to this release by itself, if it did.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rollback_reason: Option<String>,
    /// What the rollout was waiting for when it was given up or superseded.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub message: Option<String>,
    /// Whether it was accepted with `force`.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub forced: bool,
    /// The checks that a waiver let it past.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub waived: Vec<String>,
    /// If `autoUpdate` led here: the `desiredUpdate` that it started from.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub auto_update_from: Option<Update>,
    /// Tells what last ran from anything else, should the inventory be lost. Only the two newest entries have one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fingerprint: Option<Fingerprint>,
}

/// What a rollout was made of.
#[derive(JsonSchema, Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Fingerprint {
    /// Counts the rollouts. An inventory with a lower one is out of date.
    #[schemars(with = "i64")]
    pub serial: u64,
    /// A digest of the release's objects.
    pub files: String,
    /// A digest of the spec's values, patches, image rewrites and selectors.
    pub spec: String,
    /// A digest of what `valuesFrom` held, salted with the UID of each Secret.
    pub values_from: String,
}

#[derive(JsonSchema, Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum HistoryState {
    Partial,
    Completed,
}

impl HistoryState {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Partial => "Partial",
            Self::Completed => "Completed",
        }
    }
}

/// The progress of one stage.
#[derive(JsonSchema, Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct StageStatus {
    /// The stage's number, or `last` for files that have none.
    pub name: String,
    /// Whether the stage has started.
    pub started: bool,
    /// How many of its objects match the release and are healthy.
    pub ready: i64,
    /// How many objects it has.
    pub total: i64,
}

/// An object that keeps the release from being ready.
#[derive(JsonSchema, Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct BlockerStatus {
    /// The object, as `Kind namespace/name`.
    pub object: String,
    /// The class of the problem, in one word.
    pub reason: String,
    /// What is wrong.
    pub message: String,
    /// Since when, not counting healthy spells of under a minute.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub since: Option<Time>,
}

/// The capabilities of the accepted release.
#[derive(JsonSchema, Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct CapabilitiesStatus {
    /// Those that are enabled.
    #[serde(default)]
    pub enabled_capabilities: Vec<String>,
    /// All that the release names.
    #[serde(default)]
    pub known_capabilities: Vec<String>,
}

/// How many objects are ready, and how many there are.
pub fn count_objects(stages: &[StageStatus]) -> (i64, i64) {
    stages.iter().fold((0, 0), |(ready, total), stage| (ready + stage.ready, total + stage.total))
}

impl ClusterVersionStatus {
    pub fn condition(&self, kind: ConditionType) -> Option<&Condition> {
        self.conditions.iter().find(|condition| condition.type_ == kind.as_str())
    }

    pub fn is_rolled_back(&self, kind: ConditionType) -> bool {
        self.condition(kind).is_some_and(|found| found.reason == "RolledBack")
    }

    /// Whether the spec asks for the release that is held, with values or patches that wait for a window or
    /// for their source.
    pub fn has_waiting_values(&self) -> bool {
        if self.is_rolled_back(ConditionType::Ready) {
            return false;
        }
        let awaits_window = self.next.as_ref().zip(self.history.first()).is_some_and(|(next, held)| {
            !next.automatic && (next.version == held.version || held.image.as_deref() == Some(&next.version))
        });
        awaits_window
            || self
                .condition(ConditionType::ReleaseAccepted)
                .is_some_and(|found| found.reason == MISSING_VALUES)
    }

    pub fn is_true(&self, kind: ConditionType) -> bool {
        self.condition(kind).is_some_and(|condition| condition.status == "True")
    }
}

impl Updates {
    /// Every direct update, recommended or not.
    pub fn releases(&self) -> impl Iterator<Item = &ReleaseRef> {
        self.available_updates.iter().chain(self.conditional_updates.iter().map(|update| &update.release))
    }

    /// The update to that version, if it is not recommended.
    pub fn doubted(&self, wanted: &Version) -> Option<&ConditionalUpdate> {
        self.conditional_updates
            .iter()
            .find(|update| update.release.version == *wanted && update.doubt().is_some())
    }

    pub fn route_to(&self, wanted: &Version) -> Option<&Route> {
        self.routes.iter().find(|route| route.version == *wanted)
    }
}

impl ConditionalUpdate {
    /// The names of the risks that apply or may, if every one is waived. Otherwise the verdict's message.
    pub fn waived_risks(&self, is_waived: impl Fn(&str) -> bool) -> Result<Vec<String>, &str> {
        let standing: Vec<String> =
            self.risks.iter().filter(|risk| !risk.ruled_out).map(|risk| risk.name.clone()).collect();
        match self.doubt() {
            Some(verdict)
                if self.has_unlisted_risks
                    || standing.is_empty()
                    || !standing.iter().all(|name| is_waived(name)) =>
            {
                Err(&verdict.message)
            }
            _ => Ok(standing),
        }
    }

    /// Its verdict, unless that recommends it.
    pub fn doubt(&self) -> Option<&Condition> {
        self.conditions.first().filter(|verdict| verdict.status != "True")
    }
}
