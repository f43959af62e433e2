//! mainstay's own kinds, and the names that users and stored objects rely on.

pub mod cluster_version;
pub mod condition;
pub mod field_error;
pub mod names;
pub mod object_id;
pub mod postgres_sidecar;
pub mod quantity;
pub mod spread;
pub mod subnet;
pub mod version;

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::CustomResourceExt;

/// The server-side apply manager of everything mainstay writes.
pub const FIELD_MANAGER: &str = "mainstay";
/// The manager that holds what an adopted object had beyond its manifest.
pub const ADOPTED_MANAGER: &str = "mainstay-adopted";
/// The label that names the ClusterVersion an object belongs to.
pub const RELEASE_LABEL: &str = "mainstay.dev/release";
pub const CREATE_ONLY_ANNOTATIONS: [&str; 2] =
    ["mainstay.dev/create-only", "release.openshift.io/create-only"];

/// The parts that `--enable` names.
#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
pub enum Module {
    Releases,
    Subnets,
    Karmada,
    Rancher,
    Cnpg,
}

/// Every CustomResourceDefinition that mainstay needs.
pub fn crds() -> Vec<CustomResourceDefinition> {
    vec![
        cluster_version::ClusterVersion::crd(),
        subnet::Subnet::crd(),
        spread::PodSubnetTopologySpread::crd(),
        spread::PodSubnetTopologySpreadTable::crd(),
        postgres_sidecar::PostgresSidecar::crd(),
    ]
}

/// One definition as the YAML document committed in `crds/`.
pub fn crd_document(crd: &CustomResourceDefinition) -> Result<String, serde_saphyr::SerializeError> {
    Ok(format!("---\n{}", serde_saphyr::to_string(crd)?))
}

/// Records what controllers added to an object's atomic lists and maps.
pub const EXTENDED_ANNOTATION: &str = "mainstay.dev/extended";
