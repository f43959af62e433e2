//! The `PostgresSidecar` kind. Doc comments here are the field descriptions in the CRD.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::cluster_version::any_maps;

/// Containers and volumes for the instances of each CloudNativePG Cluster that names it.
#[derive(CustomResource, JsonSchema, Clone, Debug, PartialEq, Serialize, Deserialize)]
#[kube(
    group = "mainstay.dev",
    version = "v1alpha1",
    kind = "PostgresSidecar",
    shortname = "pgsc",
    status = "PostgresSidecarStatus",
    category = "mainstay",
    doc = "Containers and volumes for the instances of each CloudNativePG Cluster that names it.",
    printcolumn = r#"{"name":"Ready","type":"string","jsonPath":".status.conditions[?(@.type==\"Ready\")].status"}"#,
    printcolumn = r#"{"name":"Clusters","type":"integer","jsonPath":".status.clusters"}"#,
    printcolumn = r#"{"name":"Updated","type":"integer","jsonPath":".status.updatedClusters"}"#,
    printcolumn = r#"{"name":"Status","type":"string","jsonPath":".status.conditions[?(@.type==\"Ready\")].message"}"#
)]
#[serde(rename_all = "camelCase")]
pub struct PostgresSidecarSpec {
    /// Containers as in a pod. They may mount the instance's volumes, such as `pgdata` and `scratch-data`.
    #[schemars(schema_with = "any_maps", length(min = 1))]
    pub containers: Vec<Value>,
    /// Volumes as in a pod. The Secrets, ConfigMaps and claims that they name are in each Cluster's namespace.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(schema_with = "any_maps")]
    pub volumes: Vec<Value>,
    /// PostgreSQL must not run without these containers. They start before it, stop after it, and may have probes.
    #[serde(default)]
    pub essential: bool,
    /// How a change reaches the Clusters. Editing this restarts nothing.
    #[serde(default)]
    pub rollout: SidecarRollout,
}

#[derive(JsonSchema, Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct SidecarRollout {
    /// How long a Cluster's first instance must stay ready with the change, before the others get it.
    #[schemars(range(min = 0, max = 86400))]
    pub settle_seconds: i32,
    /// How long that instance may take to become ready, and how long a Cluster may then keep the next one waiting.
    #[schemars(range(min = 1, max = 86400))]
    pub progress_deadline_seconds: i32,
    /// How many Clusters change at once, after the first.
    #[schemars(range(min = 1))]
    pub max_concurrent_clusters: i32,
}

impl Default for SidecarRollout {
    fn default() -> Self {
        Self { settle_seconds: 60, progress_deadline_seconds: 600, max_concurrent_clusters: 1 }
    }
}

/// How far the current spec has come.
#[derive(JsonSchema, Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PostgresSidecarStatus {
    /// The Clusters that name it.
    pub clusters: i32,
    /// Those whose instances all have the current spec.
    pub updated_clusters: i32,
    /// `Ready`: every Cluster is updated, and none of the containers is failing.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub conditions: Vec<Condition>,
}
