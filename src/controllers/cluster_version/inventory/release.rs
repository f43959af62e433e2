//! One version's manifests, as they were selected for this cluster.

use std::{collections::BTreeSet, sync::Arc};

use serde::{Deserialize, Serialize};

use super::Origin;
use crate::{
    api::{cluster_version::HealthCheck, version::Version},
    manifest::{Manifest, kube_version::KubeVersions},
    util::digest::Digest,
};

/// A release that passed every check.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Release {
    pub version: Version,
    pub source: Digest,
    pub origin: Origin,
    pub variables: BTreeSet<String>,
    /// In stage order.
    pub manifests: Vec<Arc<Manifest>>,
    pub known_capabilities: BTreeSet<String>,
    pub enabled_capabilities: BTreeSet<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub health_checks: Vec<HealthCheck>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub kube_version: Option<KubeVersions>,
}

impl Release {
    /// With no version or origin.
    pub fn of(manifests: Vec<Arc<Manifest>>) -> Self {
        let (version, origin, variables, known_capabilities, enabled_capabilities) = Default::default();
        Self {
            version,
            source: Digest::of([""]),
            origin,
            variables,
            manifests,
            known_capabilities,
            enabled_capabilities,
            health_checks: Vec::new(),
            kube_version: None,
        }
    }

    pub fn selected(&self) -> Digest {
        let manifests = self.manifests.iter();
        let mut parts: Vec<String> =
            manifests.map(|manifest| format!("{} {}", manifest.stage, manifest.digest)).collect();
        parts.sort();
        parts.extend(self.health_checks.iter().map(|check| serde_json::json!(check).to_string()));
        parts.extend(self.kube_version.iter().map(ToString::to_string));
        Digest::of(parts.iter().chain(&self.enabled_capabilities))
    }
}
