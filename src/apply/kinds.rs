//! The few things that differ by kind when applying, replacing and pruning.

use crate::{
    api::object_id::{
        ADMISSION, API_SERVICE, CLAIM, CONFIG_MAP, CRD, GroupKind, JOB, NAMESPACE, RBAC, SECRET,
        SERVICE_ACCOUNT,
    },
    manifest::Manifest,
    util::json::Json,
};

/// The order of first attempts inside a stage. Only the first wave is
/// ever waited for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Wave {
    Definitions,
    /// What a pod reads as it starts, so that new pods see the new release.
    Configuration,
    Workloads,
    /// Custom resources, which are pruned while their controller still runs.
    Dependents,
    /// What may refuse other writes until its backend is up.
    Interceptors,
}

pub fn wave(kind: GroupKind) -> Wave {
    match kind {
        NAMESPACE | CRD => Wave::Definitions,
        API_SERVICE | (ADMISSION, _) => Wave::Interceptors,
        SECRET | SERVICE_ACCOUNT | CONFIG_MAP | (RBAC | "scheduling.k8s.io" | "storage.k8s.io", _) => {
            Wave::Configuration
        }
        ("" | "apps" | "batch" | "policy" | "autoscaling" | "networking.k8s.io", _) => Wave::Workloads,
        _ => Wave::Dependents,
    }
}

/// Whether this is a policy or binding with one of the names, or configures a webhook with one.
pub fn is_interceptor_named(manifest: &Manifest, names: &[String]) -> bool {
    let is_named = |name: &str| names.iter().any(|known| known == name);
    match manifest.id.group_kind() {
        (ADMISSION, "ValidatingAdmissionPolicy" | "ValidatingAdmissionPolicyBinding") => {
            is_named(manifest.id.name())
        }
        (ADMISSION, _) => {
            manifest.object()["webhooks"].items().iter().any(|hook| is_named(hook["name"].text()))
        }
        _ => false,
    }
}

/// Deleting these destroys data, so only a delete manifest may.
pub const DATA_KINDS: [GroupKind; 6] = [
    CLAIM,
    ("", "PersistentVolume"),
    ("snapshot.storage.k8s.io", "VolumeSnapshot"),
    ("snapshot.storage.k8s.io", "VolumeSnapshotContent"),
    NAMESPACE,
    CRD,
];

pub fn holds_data(kind: GroupKind) -> bool {
    DATA_KINDS.contains(&kind)
}

/// These lose nothing by being deleted and created again.
pub fn is_disposable(kind: GroupKind) -> bool {
    matches!(kind, JOB | (RBAC, "RoleBinding" | "ClusterRoleBinding"))
}
