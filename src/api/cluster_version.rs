//! The `ClusterVersion` kind. Doc comments here are the field descriptions in the CRD.

mod automation;
mod status;

use std::{collections::BTreeMap, time::Duration};

pub use automation::*;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::{CustomResource, KubeSchema};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;
pub use status::*;

use super::version::Version;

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
    /// The release to install or upgrade to. With `autoUpdate`, the one to start from.
    #[x_kube(validation = Rule::new("has(self.version) || has(self.image)").message("give a version or an image"))]
    pub desired_update: Update,
    /// Checks to waive. Each waiver counts for its version only, and the history records its use.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 100))]
    pub waivers: Vec<Waiver>,
    /// When set, only images signed with one of these keys are accepted. `force` does not waive it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub verification: Option<Verification>,
    /// Secrets of type `kubernetes.io/dockerconfigjson` in mainstay's own namespace, with the credentials for
    /// release images.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 20))]
    pub image_pull_secrets: Vec<LocalName>,
    /// The URL of an update graph, or `oci://` and its name in a registry. There is no default.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 2048))]
    pub upstream: Option<String>,
    /// The channel to ask the upstream for. Without one, it is not asked.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 256))]
    pub channel: Option<String>,
    /// Sent to the upstream as `id`, if set.
    #[serde(rename = "clusterID", skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 256))]
    pub cluster_id: Option<String>,
    /// When set, mainstay takes the channel's recommended updates by itself. It never rewrites the spec.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub auto_update: Option<AutoUpdate>,
    /// When a rollout may start; at any time by default. An install, a rollback and repair never wait.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 50))]
    pub windows: Vec<Window>,
    /// Keeps each upgrade under watch after its last stage, before it is pruned and Completed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub soak: Option<Soak>,
    /// Values for the variables that the release declares.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(schema_with = "any_map")]
    pub values: BTreeMap<String, Value>,
    /// Secrets and ConfigMaps in mainstay's own namespace whose keys are variables. Later entries win, and
    /// `values` wins over all. A change in one rolls out like a change of `values`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 20))]
    pub values_from: Vec<ValuesSource>,
    /// Points the release's container images at a mirror. The first match decides.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 100))]
    pub image_rewrites: Vec<ImageRewrite>,
    /// When true, no released object is written and no new release is accepted.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub paused: bool,
    /// `Repair` (the default) undoes drift. `Report` only shows it; upgrades still write what they change.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub drift_policy: Option<DriftPolicy>,
    /// When true, a rollout that fails, or misses `progressDeadlineSeconds`, goes back to the last completed release.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub auto_rollback: bool,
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
    /// How long a pod that a rollout started must stay ready, with no restart, before it counts. A custom
    /// resource that shows no `observedGeneration` gets as long to react to a change. The default is 10.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 0, max = 3600))]
    pub settle_seconds: Option<i32>,
    /// Health gates in CEL, in place of a kind's own. These come before the release's, and the first match decides.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 100))]
    pub health_checks: Vec<HealthCheck>,
}

impl ClusterVersion {
    pub fn history(&self) -> &[HistoryEntry] {
        self.status.as_ref().map_or(&[], |status| &status.history)
    }
}

impl ClusterVersionSpec {
    pub fn waives(&self, version: &Version, check: &str) -> bool {
        let waivers = self.waivers.iter().filter(|waiver| waiver.version == *version);
        waivers.flat_map(|waiver| &waiver.checks).any(|waived| waived.eq_ignore_ascii_case(check))
    }

    pub fn progress_deadline(&self) -> Duration {
        Duration::from_secs(self.progress_deadline_seconds.unwrap_or(600).unsigned_abs().into())
    }

    pub fn settle(&self) -> Duration {
        Duration::from_secs(self.settle_seconds.unwrap_or(10).unsigned_abs().into())
    }
}

fn any_map(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
    schemars::json_schema!({"type": "object", "x-kubernetes-preserve-unknown-fields": true})
}

pub(super) fn any_maps(generator: &mut schemars::SchemaGenerator) -> schemars::Schema {
    schemars::json_schema!({"type": "array", "maxItems": 100, "items": any_map(generator)})
}

/// A release to move to.
#[derive(JsonSchema, Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Update {
    /// Without an image: the folder `<release dir>/<ClusterVersion name>/<version>/`, else the
    /// available update or the earlier release of that version.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 128), regex(pattern = r"^[A-Za-z0-9][A-Za-z0-9._+-]*$"))]
    pub version: Option<Version>,
    /// An OCI image that holds the release. A tag is resolved once.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 512))]
    pub image: Option<String>,
    /// Waives the version checks, update risks and refusals by others' admission policies. It never
    /// waives a signature, a load error, an invalid object, a health gate, `Prune` or `CRDSchema`.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub force: bool,
}

impl Update {
    /// What to call the request.
    pub fn name(&self) -> &str {
        self.version.as_deref().or(self.image.as_deref()).unwrap_or_default()
    }

    pub fn unforced(&self) -> Self {
        Self { force: false, ..self.clone() }
    }
}

/// The check that refuses a release which prunes much.
pub const PRUNE_CHECK: &str = "Prune";
/// The check that refuses a CRD which drops fields that objects hold.
pub const CRD_SCHEMA_CHECK: &str = "CRDSchema";
/// The check that refuses a release after which mainstay itself could not take it back.
pub const SELF_UPGRADE_CHECK: &str = "SelfUpgrade";
pub const WATCHDOG_CHECK: &str = "Watchdog";

/// Lets one version past checks that would refuse it.
#[derive(JsonSchema, Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Waiver {
    /// The version that it counts for.
    #[schemars(length(min = 1, max = 128))]
    pub version: Version,
    /// `Prune`, `CRDSchema`, `SelfUpgrade`, `Watchdog`, or the name of one of the channel's risks.
    #[schemars(length(min = 1, max = 20), inner(length(max = 128)))]
    pub checks: Vec<String>,
}

/// A health gate for one kind or API group. The object's top-level fields are the variables of its expressions.
#[derive(JsonSchema, Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct HealthCheck {
    /// The objects' API version. Only its group is matched.
    #[schemars(length(min = 1, max = 320))]
    pub api_version: String,
    /// Their kind; every kind of the group if unset.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 63))]
    pub kind: Option<String>,
    /// True while the object must be waited for. It is asked first.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 4096))]
    pub in_progress: Option<String>,
    /// True if time will not cure the object. It is asked second.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 4096))]
    pub failed: Option<String>,
    /// True once the object is healthy.
    #[schemars(length(min = 1, max = 4096))]
    pub current: String,
}

impl HealthCheck {
    pub const KEYS: [&str; 5] = ["apiVersion", "kind", "inProgress", "failed", "current"];
}

/// Whose releases to trust.
#[derive(JsonSchema, Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Verification {
    /// Public keys in PEM, as `cosign generate-key-pair` writes them. A signature by any one will do.
    #[schemars(length(min = 1, max = 20), inner(length(max = 8192)))]
    pub public_keys: Vec<String>,
}

/// A Secret or a ConfigMap to take values from.
#[derive(KubeSchema, Clone, Debug, PartialEq, Serialize, Deserialize)]
#[x_kube(validation = Rule::new("has(self.secretRef) != has(self.configMapRef)").message("give either secretRef or configMapRef"))]
#[serde(rename_all = "camelCase")]
pub struct ValuesSource {
    /// A Secret. The release's `secretValues` can come from nowhere else.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub secret_ref: Option<LocalName>,
    /// A ConfigMap.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub config_map_ref: Option<LocalName>,
}

/// Replaces the start of an image's name.
#[derive(JsonSchema, Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ImageRewrite {
    /// A registry or a path in one, such as `quay.io`. An image that names no registry is under `docker.io`.
    #[schemars(length(max = 255), regex(pattern = IMAGE_PREFIX))]
    pub from: String,
    /// What takes its place, such as `mirror.example.com/quay`.
    #[schemars(length(max = 255), regex(pattern = IMAGE_PREFIX))]
    pub to: String,
}

const IMAGE_PREFIX: &str = r"^[A-Za-z0-9.-]+(:[0-9]+)?(/[a-z0-9._-]+)*$";

/// An object in mainstay's own namespace.
#[derive(JsonSchema, Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct LocalName {
    /// Its name.
    #[schemars(length(min = 1, max = 253))]
    pub name: String,
}

#[derive(JsonSchema, Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum DriftPolicy {
    Repair,
    Report,
}

/// An exception for one object.
#[derive(KubeSchema, Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[x_kube(validation = Rule::new("!has(self.until) || (self.unmanaged && !has(self.ignoreFields) && !has(self.patch) && !has(self.jsonPatch))")
    .message("until goes with unmanaged: true, and with no ignoreFields, patch or jsonPatch"))]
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
    /// Makes the entry a hold: the object is unmanaged until this time, whatever other entries say of it.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[x_kube(validation = Rule::new("self < timestamp('3000-01-01T00:00:00Z')").message("for a hold with no end, leave until out"))]
    pub until: Option<Time>,
    /// Why the entry is there. Status shows a hold's.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 256))]
    pub reason: Option<String>,
    /// Fields that keep their live value, as JSON pointers such as `/spec/replicas`.
    /// A list item is addressed by its `name` or its position.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 100), inner(length(max = 512), regex(pattern = r"^(/[^/]+){1,32}$")))]
    pub ignore_fields: Vec<String>,
    /// Merged into the manifest. A null removes a field, and lists of named items merge by `name`.
    #[serde(default, skip_serializing_if = "serde_json::Map::is_empty")]
    #[schemars(schema_with = "any_map")]
    pub patch: serde_json::Map<String, Value>,
    /// RFC 6902 operations on the manifest, made after `patch`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(schema_with = "any_maps")]
    pub json_patch: Vec<Value>,
}

impl Override {
    pub fn has_patch(&self) -> bool {
        !self.patch.is_empty() || !self.json_patch.is_empty()
    }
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
