//! `PodSubnetTopologySpread` and its Table. Doc comments here are the field descriptions in the CRDs.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, LabelSelector};
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The subnets that the selected pods of a namespace get their addresses from.
#[derive(CustomResource, JsonSchema, Clone, Debug, PartialEq, Serialize, Deserialize)]
#[kube(
    group = "mainstay.dev",
    version = "v1alpha1",
    kind = "PodSubnetTopologySpread",
    shortname = "psts",
    namespaced,
    status = "SpreadStatus",
    category = "mainstay",
    doc = "Keeps the selected pods of a namespace in zones where one of the listed subnets has a free address.",
    printcolumn = r#"{"name":"Ready","type":"string","jsonPath":".status.conditions[?(@.type==\"Ready\")].status"}"#,
    printcolumn = r#"{"name":"Priority","type":"integer","jsonPath":".spec.priority"}"#,
    printcolumn = r#"{"name":"Available","type":"integer","jsonPath":".status.availableSubnetsNum"}"#,
    printcolumn = r#"{"name":"Unavailable","type":"integer","jsonPath":".status.unavailableSubnetsNum"}"#,
    printcolumn = r#"{"name":"Matched","type":"integer","jsonPath":".status.podMatchedCount"}"#,
    printcolumn = r#"{"name":"Affected","type":"integer","jsonPath":".status.podAffectedCount"}"#,
    printcolumn = r#"{"name":"Status","type":"string","jsonPath":".status.conditions[?(@.type==\"Ready\")].message"}"#
)]
#[serde(rename_all = "camelCase")]
pub struct SpreadSpec {
    /// In a Table, the name of the PodSubnetTopologySpread to create. It has no other effect.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub name: String,
    /// The Subnets to use, by name.
    #[serde(default)]
    pub subnets: BTreeMap<String, Allocation>,
    /// The pods to place. Without it, every pod of the namespace.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub selector: Option<LabelSelector>,
    /// Where several select a pod, the highest priority wins, then the oldest, then the first by name.
    #[serde(default)]
    pub priority: i32,
    /// Also gives pods a topology spread constraint over the zones.
    #[serde(default)]
    pub enable_pod_topology_spread: bool,
    /// The constraint's `maxSkew`; at least 1.
    #[serde(default = "one")]
    pub max_skew: i32,
    /// The constraint's `whenUnsatisfiable`: `DoNotSchedule` or `ScheduleAnyway`.
    #[serde(default = "do_not_schedule")]
    pub when_unsatisfiable: String,
    /// Lists which pod has which address in the status.
    #[serde(default = "yes", rename = "enableIPAllocationStatus")]
    pub enable_ip_allocation_status: bool,
}

fn one() -> i32 {
    1
}

fn yes() -> bool {
    true
}

fn do_not_schedule() -> String {
    "DoNotSchedule".into()
}

/// How addresses are taken from one subnet. Only CCE supports anything but the default.
#[derive(JsonSchema, Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Allocation {
    /// `Elastic` (any free address, the default), `Fixed` (one address for each pod name) or `Manual`
    /// (any listed address).
    #[serde(default, rename = "type", skip_serializing_if = "String::is_empty")]
    pub kind: String,
    /// When a Fixed address is given back: `TTL` (the default) or `Never`.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub release_strategy: String,
    /// Single IPv4 addresses.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub ipv4: Vec<String>,
    /// Single IPv6 addresses.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub ipv6: Vec<String>,
    /// IPv4 CIDRs.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub ipv4_range: Vec<String>,
    /// IPv6 CIDRs.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub ipv6_range: Vec<String>,
}

impl Allocation {
    pub fn kind(&self) -> &str {
        if self.kind.is_empty() { "Elastic" } else { &self.kind }
    }

    pub fn has_address_lists(&self) -> bool {
        matches!(self.kind(), "Fixed" | "Manual")
    }
}

/// The state of the listed subnets and of the selected pods.
#[derive(JsonSchema, Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct SpreadStatus {
    /// The PodSubnetTopologySpread's name.
    pub name: String,
    /// The generation of the spec that this status answers.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub observed_generation: Option<i64>,
    /// `Ready`: the pod hook is in force for this namespace and some subnet has a free address.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub conditions: Vec<Condition>,
    /// Subnets that are enabled and have a free address.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub available_subnets: BTreeMap<String, SubnetUse>,
    /// Subnets that are missing, disabled or full.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub unavailable_subnets: BTreeMap<String, SubnetUse>,
    /// The size of `availableSubnets`.
    pub available_subnets_num: i64,
    /// The size of `unavailableSubnets`.
    pub unavailable_subnets_num: i64,
    /// Pods that the selector matches, even if they were not placed by this object.
    pub pod_matched_count: i64,
    /// Live pods that this object placed.
    pub pod_affected_count: i64,
}

/// One subnet as a PodSubnetTopologySpread sees it.
#[derive(JsonSchema, Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct SubnetUse {
    /// The Subnet's name.
    pub id: String,
    /// Its display name.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub name: String,
    /// Its zone.
    pub availability_zone: String,
    /// Its ranges.
    pub cidr: String,
    /// Its free addresses.
    #[serde(rename = "availableIPNum")]
    pub available_ip_num: i64,
    /// Whether it is enabled.
    pub enable: bool,
    /// Whether it is full.
    #[serde(rename = "hasNoMoreIP")]
    pub has_no_more_ip: bool,
    /// Why it is unavailable.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub message: String,
    /// Placed pods that have an address in it.
    pub pod_count: i64,
    /// Address to `namespace/pod`, for the first 256 of those pods.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub ip_allocations: BTreeMap<String, String>,
}

/// One entry for each PodSubnetTopologySpread to keep in the Table's namespace.
#[derive(CustomResource, JsonSchema, Clone, Debug, PartialEq, Serialize, Deserialize)]
#[kube(
    group = "mainstay.dev",
    version = "v1alpha1",
    kind = "PodSubnetTopologySpreadTable",
    shortname = "pstt",
    namespaced,
    status = "TableStatus",
    category = "mainstay",
    doc = "Creates and holds several PodSubnetTopologySpreads.",
    printcolumn = r#"{"name":"First entry","type":"string","jsonPath":".spec[0].name"}"#,
    printcolumn = r#"{"name":"Problem","type":"string","jsonPath":".status[*].conditions[?(@.status==\"False\")].message"}"#,
    printcolumn = r#"{"name":"Age","type":"date","jsonPath":".metadata.creationTimestamp"}"#
)]
pub struct TableSpec(pub Vec<SpreadSpec>);

/// The status of each entry, in the order of the spec.
#[derive(JsonSchema, Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct TableStatus(pub Vec<SpreadStatus>);
