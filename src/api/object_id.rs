//! The identity of an object in a cluster.

use std::{fmt, sync::Arc};

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::util::{json::Json, text::printable};

/// Group, kind, namespace and name: never the API version or the file. Cheap to clone.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct ObjectId(Arc<[Box<str>; 4]>);

/// An API group and a kind; the core group is `""`.
pub type GroupKind<'a> = (&'a str, &'a str);

pub const API_SERVICE: GroupKind = ("apiregistration.k8s.io", "APIService");
pub const AUTOSCALER: GroupKind = ("autoscaling", "HorizontalPodAutoscaler");
pub const CLAIM: GroupKind = ("", "PersistentVolumeClaim");
pub const CLUSTER_OPERATOR: GroupKind = ("config.openshift.io", "ClusterOperator");
pub const CONFIG_MAP: GroupKind = ("", "ConfigMap");
pub const CRD: GroupKind = ("apiextensions.k8s.io", "CustomResourceDefinition");
pub const DAEMON_SET: GroupKind = ("apps", "DaemonSet");
pub const DEPLOYMENT: GroupKind = ("apps", "Deployment");
pub const INGRESS: GroupKind = ("networking.k8s.io", "Ingress");
pub const JOB: GroupKind = ("batch", "Job");
pub const NAMESPACE: GroupKind = ("", "Namespace");
pub const NODE: GroupKind = ("", "Node");
pub const POD: GroupKind = ("", "Pod");
pub const PRIORITY_CLASS: GroupKind = ("scheduling.k8s.io", "PriorityClass");
pub const REPLICA_SET: GroupKind = ("apps", "ReplicaSet");
pub const RUNTIME_CLASS: GroupKind = ("node.k8s.io", "RuntimeClass");
pub const SECRET: GroupKind = ("", "Secret");
pub const SERVICE: GroupKind = ("", "Service");
pub const SERVICE_ACCOUNT: GroupKind = ("", "ServiceAccount");
pub const STATEFUL_SET: GroupKind = ("apps", "StatefulSet");
pub const RBAC: &str = "rbac.authorization.k8s.io";
pub const ADMISSION: &str = "admissionregistration.k8s.io";

impl ObjectId {
    /// `namespace` is empty for a cluster-scoped object.
    pub fn new((group, kind): GroupKind, namespace: &str, name: &str) -> Self {
        Self(Arc::new([group, kind, namespace, name].map(Box::from)))
    }

    /// Of an object of that kind. The items of a list do not say theirs.
    pub fn of(kind: GroupKind, object: &Value) -> Self {
        Self::new(kind, object["metadata"]["namespace"].text(), object["metadata"]["name"].text())
    }

    pub fn group_kind(&self) -> GroupKind<'_> {
        (&self.0[0], &self.0[1])
    }

    pub fn is(&self, kind: GroupKind) -> bool {
        self.group_kind() == kind
    }

    pub fn is_rbac(&self) -> bool {
        self.group_kind().0 == RBAC
    }

    pub fn is_binding(&self) -> bool {
        matches!(self.group_kind(), (RBAC, "RoleBinding" | "ClusterRoleBinding"))
    }

    pub fn is_workload(&self) -> bool {
        matches!(self.group_kind(), ("apps", "DaemonSet" | "Deployment" | "StatefulSet"))
    }

    pub fn namespace(&self) -> &str {
        &self.0[2]
    }

    pub fn name(&self) -> &str {
        &self.0[3]
    }
}

/// `Kind namespace/name`, or `Kind name`.
impl fmt::Display for ObjectId {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let separator = if self.namespace().is_empty() { "" } else { "/" };
        let shown = format!("{} {}{separator}{}", self.group_kind().1, self.namespace(), self.name());
        formatter.write_str(&printable(&shown))
    }
}

/// Splits an `apiVersion` into group and version.
pub fn split_api_version(api_version: &str) -> (&str, &str) {
    api_version.split_once('/').unwrap_or(("", api_version))
}
