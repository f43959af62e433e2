//! `PodSubnetTopologySpread` and its Table. Doc comments here are the field descriptions in the CRDs.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, LabelSelector};
use kube::{CustomResource, KubeSchema};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::subnet::CIDR;

pub const MOST_SUBNETS: usize = 256;
pub const MOST_ENTRIES: usize = 1000;

/// The subnets that the selected pods of a namespace get their addresses from.
#[derive(CustomResource, KubeSchema, Clone, Debug, PartialEq, Serialize, Deserialize)]
#[kube(
    group = "mainstay.dev",
    version = "v1alpha1",
    kind = "PodSubnetTopologySpread",
    shortname = "psts",
    namespaced,
    status = "SpreadStatus",
    derive = "PartialEq",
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
#[x_kube(validation = Rule::new("has(self.subnets)").message("subnets is required"))]
pub struct SpreadSpec {
    /// In a Table, the name of the PodSubnetTopologySpread to create. It has no other effect.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub name: String,
    /// The Subnets to use, by name.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(extend("minProperties" = 1, "maxProperties" = MOST_SUBNETS))]
    pub subnets: BTreeMap<String, Allocation>,
    /// CCE: how addresses are taken from all the subnets. It replaces what each subnet says of itself.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub strategy: Option<Strategy>,
    /// The pods to place. Without it, every pod of the namespace.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[x_kube(validation = Rule::new(SELECTS_SOME).message("must not be empty; omit it to select every pod"))]
    pub selector: Option<LabelSelector>,
    /// Where several select a pod, the highest priority wins, then the oldest, then the first by name.
    #[serde(default)]
    #[schemars(range(min = 0))]
    pub priority: i32,
    /// Also gives pods a topology spread constraint over the zones.
    #[serde(default)]
    pub enable_pod_topology_spread: bool,
    /// The constraint's `maxSkew`; at least 1.
    #[serde(default = "one")]
    #[schemars(range(min = 1))]
    pub max_skew: i32,
    /// The constraint's `whenUnsatisfiable`: `DoNotSchedule` or `ScheduleAnyway`.
    #[serde(default = "do_not_schedule")]
    #[schemars(extend("enum" = ["DoNotSchedule", "ScheduleAnyway"]))]
    pub when_unsatisfiable: String,
    /// Lists which pod has which address in the status.
    #[serde(default = "yes", rename = "enableIPAllocationStatus")]
    pub enable_ip_allocation_status: bool,
}

const SELECTS_SOME: &str = "(has(self.matchLabels) && size(self.matchLabels) > 0) \
    || (has(self.matchExpressions) && size(self.matchExpressions) > 0)";

impl SpreadSpec {
    pub fn strategy_of<'a>(&'a self, allocation: &'a Allocation) -> &'a Strategy {
        self.strategy.as_ref().unwrap_or(&allocation.strategy)
    }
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

/// How addresses are taken, and when they are given back. Only CCE supports anything but the default.
#[derive(JsonSchema, Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Strategy {
    /// `Elastic` (any free address, the default), `Fixed` (one address for each pod name), `Manual`
    /// (any listed address) or `Custom` (any address of `custom`).
    #[serde(default, rename = "type", skip_serializing_if = "String::is_empty")]
    #[schemars(extend("enum" = ["Elastic", "Fixed", "Manual", "Custom"]))]
    pub kind: String,
    /// When a kept address is given back: `TTL` (the default) or `Never`.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    #[schemars(extend("enum" = ["TTL", "Never"]))]
    pub release_strategy: String,
    /// Gives a pod the address of the last pod of its name.
    #[serde(default, rename = "enableReuseIPAddress", skip_serializing_if = "std::ops::Not::not")]
    pub enable_reuse_ip_address: bool,
    /// How long an address is kept after its pod has gone, such as `168h`, which is CCE's default.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    #[schemars(length(max = 32), pattern(r"^([0-9]+(\.[0-9]+)?(h|m|s|ms))+$"))]
    pub ttl: String,
}

impl Strategy {
    pub fn kind(&self) -> &str {
        if self.kind.is_empty() { "Elastic" } else { &self.kind }
    }

    /// Whether an address outlasts its pod.
    pub fn keeps_addresses(&self) -> bool {
        self.kind == "Fixed" || self.enable_reuse_ip_address
    }
}

/// How addresses are taken from one subnet. Only CCE supports anything but the default.
#[derive(JsonSchema, Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Allocation {
    #[serde(flatten)]
    pub strategy: Strategy,
    /// Single IPv4 addresses.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub ipv4: Vec<String>,
    /// Single IPv6 addresses.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub ipv6: Vec<String>,
    /// IPv4 CIDRs.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(inner(length(max = 64), pattern(CIDR)))]
    pub ipv4_range: Vec<String>,
    /// IPv6 CIDRs.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(inner(length(max = 64), pattern(CIDR)))]
    pub ipv6_range: Vec<String>,
    /// Ranges that need not be CIDRs. Without any, type Custom takes the whole subnet.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub custom: Vec<CustomAllocation>,
}

/// Ranges of one address family.
#[derive(JsonSchema, Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct CustomAllocation {
    /// `"4"` or `"6"`.
    #[serde(default = "ipv4")]
    #[schemars(extend("enum" = ["4", "6"]))]
    pub family: String,
    /// The ranges.
    #[serde(default, rename = "customIPRange", skip_serializing_if = "Vec::is_empty")]
    pub ranges: Vec<AddressRange>,
}

fn ipv4() -> String {
    "4".into()
}

/// Both ends belong to it.
#[derive(JsonSchema, Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct AddressRange {
    /// The first address.
    pub start: String,
    /// The last address.
    pub end: String,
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
    /// `Ready`: the pod hook is in force for this namespace, some subnet has a free address, and no pod is stuck.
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
    /// The oldest pods, up to 20, that cannot start for want of an address or a zone.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub stuck_pods: Vec<StuckPod>,
}

/// A pod that cannot start.
#[derive(JsonSchema, Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct StuckPod {
    /// The pod's name.
    pub name: String,
    /// What it waits for.
    pub message: String,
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
    derive = "PartialEq",
    category = "mainstay",
    doc = "Creates and holds several PodSubnetTopologySpreads.",
    printcolumn = r#"{"name":"First entry","type":"string","jsonPath":".spec[0].name"}"#,
    printcolumn = r#"{"name":"Problem","type":"string","jsonPath":".status[*].conditions[?(@.status==\"False\")].message"}"#,
    printcolumn = r#"{"name":"Age","type":"date","jsonPath":".metadata.creationTimestamp"}"#
)]
pub struct TableSpec(#[schemars(length(min = 1, max = MOST_ENTRIES))] pub Vec<SpreadSpec>);

/// The status of each entry, in the order of the spec.
#[derive(JsonSchema, Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct TableStatus(pub Vec<SpreadStatus>);
