//! The `ClusterVersion` kind. Doc comments here are the field descriptions in the CRD.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};
use kube::{CustomResource, KubeSchema};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The release that a cluster should hold, and the owner's exceptions to it.
#[derive(CustomResource, KubeSchema, Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[kube(
    group = "mainstay.dev",
    version = "v1alpha1",
    kind = "ClusterVersion",
    status = "ClusterVersionStatus",
    category = "mainstay",
    doc = "A release of manifests that mainstay installs in stages, upgrades and holds against drift.",
    validation = Rule::new("self.metadata.name.size() <= 63")
        .message("the name becomes a label value, so it may have at most 63 characters"),
    printcolumn = r#"{"name":"Version","type":"string","description":"The last version that was rolled out in full","jsonPath":".status.history[?(@.state==\"Completed\")].version"}"#,
    printcolumn = r#"{"name":"Ready","type":"string","jsonPath":".status.conditions[?(@.type==\"Ready\")].status"}"#,
    printcolumn = r#"{"name":"Available","type":"string","priority":1,"jsonPath":".status.conditions[?(@.type==\"Available\")].status"}"#,
    printcolumn = r#"{"name":"Progressing","type":"string","jsonPath":".status.conditions[?(@.type==\"Progressing\")].status"}"#,
    printcolumn = r#"{"name":"Failing","type":"string","jsonPath":".status.conditions[?(@.type==\"Failing\")].status"}"#,
    printcolumn = r#"{"name":"Since","type":"date","jsonPath":".status.conditions[?(@.type==\"Ready\")].lastTransitionTime"}"#,
    printcolumn = r#"{"name":"Status","type":"string","jsonPath":".status.conditions[?(@.type==\"Ready\")].message"}"#
)]
#[serde(rename_all = "camelCase")]
pub struct ClusterVersionSpec {
    /// The release to install or upgrade to.
    pub desired_update: Update,
    /// Objects or fields that mainstay leaves to the cluster's owner. The first match decides.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 1000))]
    pub overrides: Vec<Override>,
    /// Which optional parts of the release to install. All of them by default.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub capabilities: Option<Capabilities>,
    /// Selects among manifests annotated `include.release.openshift.io/<profile>`.
    /// The default is `self-managed-high-availability`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub profile: Option<String>,
    /// Selects among manifests annotated `release.openshift.io/feature-set`. The default is `Default`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub feature_set: Option<String>,
    /// The gates that are on, for manifests annotated `release.openshift.io/feature-gate`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub feature_gates: Vec<String>,
    /// How long a health gate may stay shut before `Failing` is set. Waiting goes on afterwards.
    /// The default is 600.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1, max = 604_800))]
    pub progress_deadline_seconds: Option<i32>,
}

/// A release to move to.
#[derive(JsonSchema, Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Update {
    /// The version, which names the folder `<release dir>/<ClusterVersion name>/<version>/`.
    #[schemars(length(max = 128), regex(pattern = r"^[A-Za-z0-9][A-Za-z0-9._+-]*$"))]
    pub version: String,
    /// Waives the version checks. It never waives a load error, a dry run or a health gate.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub force: bool,
}

/// An exception for one object.
#[derive(JsonSchema, Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Override {
    /// The object's API group; empty for the core group.
    #[serde(default)]
    pub group: String,
    /// The object's kind.
    #[schemars(length(min = 1))]
    pub kind: String,
    /// The object's namespace. Ignored for a cluster-scoped object.
    #[serde(default)]
    pub namespace: String,
    /// The object's name.
    #[schemars(length(min = 1))]
    pub name: String,
    /// When true, the object is not created, changed, deleted or waited for.
    #[serde(default)]
    pub unmanaged: bool,
    /// Fields that keep their live value, as JSON pointers such as `/spec/replicas`.
    /// A list item is addressed by its `name` or its position.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 100), inner(length(max = 512), regex(pattern = r"^(/[^/]+){1,32}$")))]
    pub ignore_fields: Vec<String>,
}

/// The optional parts of a release to enable. A capability that was once enabled stays enabled.
#[derive(JsonSchema, Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Capabilities {
    /// `vCurrent` (all, the default), `None`, or a set that the release's metadata declares.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub baseline_capability_set: Option<String>,
    /// Capabilities to enable beyond the baseline.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub additional_enabled_capabilities: Vec<String>,
}

/// What mainstay has done about the spec.
#[derive(JsonSchema, Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ClusterVersionStatus {
    /// The generation of the spec that this status answers.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub observed_generation: Option<i64>,
    /// The accepted release. It does not move when a request is refused.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub desired: Option<AcceptedRelease>,
    /// Accepted releases, newest first; at most 100.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub history: Vec<HistoryEntry>,
    /// Ready, Available, Progressing, Failing and ReleaseAccepted.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["type"]))]
    pub conditions: Vec<Condition>,
    /// The stages of the accepted release, in order.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub stages: Vec<StageStatus>,
    /// The first 20 objects that are unhealthy or do not match the release.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub blockers: Vec<Blocker>,
    /// The first 100 objects that a release dropped and pruning kept because they hold data.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub retained: Vec<String>,
    /// The optional parts of the accepted release.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub capabilities: Option<CapabilitiesStatus>,
}

/// A release that passed every check.
#[derive(JsonSchema, Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct AcceptedRelease {
    /// Its version.
    pub version: String,
}

/// One attempt to reach a version.
#[derive(JsonSchema, Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct HistoryEntry {
    /// `Completed` once every stage was healthy and pruning had finished, else `Partial`.
    pub state: HistoryState,
    /// The release's version.
    pub version: String,
    /// When the release was accepted.
    pub started_time: Time,
    /// When the release was completed or superseded.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub completion_time: Option<Time>,
    /// Whether a signature was verified. A release read from a folder has none.
    #[serde(default)]
    pub verified: bool,
}

#[derive(JsonSchema, Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum HistoryState {
    Partial,
    Completed,
}

/// The progress of one stage.
#[derive(JsonSchema, Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct StageStatus {
    /// The stage's level, or `last` for files that have none.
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
pub struct Blocker {
    /// The object, as `Kind namespace/name`.
    pub object: String,
    /// The class of the problem, in one word.
    pub reason: String,
    /// What is wrong.
    pub message: String,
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

impl ClusterVersionStatus {
    pub fn condition(&self, kind: &str) -> Option<&Condition> {
        self.conditions.iter().find(|condition| condition.type_ == kind)
    }
}
