//! The `Subnet` kind. Doc comments here are the field descriptions in the CRD.

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Only the shape: `isCIDR` is not in the CEL of Kubernetes 1.30.
pub(super) const CIDR: &str = r"^\s*([0-9a-fA-F:.]+/[0-9]{1,3})?\s*$";

/// A range of pod addresses that belongs to one zone.
#[derive(CustomResource, JsonSchema, Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[kube(
    group = "mainstay.dev",
    version = "v1alpha1",
    kind = "Subnet",
    shortname = "sbn",
    status = "SubnetStatus",
    derive = "PartialEq",
    category = "mainstay",
    doc = "A range of pod addresses that belongs to one zone.",
    printcolumn = r#"{"name":"Zone","type":"string","jsonPath":".spec.availabilityZone"}"#,
    printcolumn = r#"{"name":"CIDR","type":"string","jsonPath":".status.cidr"}"#,
    printcolumn = r#"{"name":"Free","type":"integer","jsonPath":".status.availableIPNum"}"#,
    printcolumn = r#"{"name":"Enabled","type":"boolean","jsonPath":".status.enable"}"#,
    printcolumn = r#"{"name":"Reason","type":"string","jsonPath":".status.reason"}"#,
    printcolumn = r#"{"name":"Age","type":"date","jsonPath":".metadata.creationTimestamp"}"#
)]
#[serde(rename_all = "camelCase")]
pub struct SubnetSpec {
    /// The value of `topology.kubernetes.io/zone` on the zone's nodes. With CCE, the cloud's name for it.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    #[schemars(length(max = 63))]
    pub availability_zone: String,
    /// The address range. Needed only where there is no pool or cloud to read it from.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    #[schemars(length(max = 64), pattern(CIDR))]
    pub cidr: String,
    /// The CNI's pool that this stands for. The default is the Subnet's own name.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    #[schemars(length(max = 253))]
    pub pool: String,
    /// How many host addresses pods never get, beyond those that the pool itself leaves out. The default is 1
    /// with `--cni none`, for the gateway, and otherwise 0.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 0))]
    pub reserved: Option<i64>,
    /// Keeps new pods out of this subnet.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub disabled: bool,
    /// Reserves the subnet for Fixed, Manual and Custom addresses.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub exclusive: bool,
    /// CCE: the subnet's id in the cloud. The default is the Subnet's own name.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub id: String,
    /// CCE: the subnet's display name.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub name: String,
    /// CCE: the subnet's IPv6 range.
    #[serde(default, rename = "ipv6CIDR", skip_serializing_if = "String::is_empty")]
    #[schemars(length(max = 64), pattern(CIDR))]
    pub ipv6_cidr: String,
    /// CCE: the VPC that the subnet is in.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub vpc_id: String,
}

/// Whether new pods can use the subnet.
#[derive(JsonSchema, Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct SubnetStatus {
    /// False if the subnet is disabled, or its pool or cloud subnet is missing or switched off.
    #[serde(default)]
    pub enable: bool,
    /// Why it is not enabled.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub reason: String,
    /// CCE: why the cloud has not described it.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub message: String,
    /// The ranges in use, from the pool if there is one.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub cidr: String,
    /// Free addresses, counted up to 2^53.
    #[serde(default, rename = "availableIPNum")]
    pub available_ip_num: i64,
    /// No address is free.
    #[serde(default, rename = "hasNoMoreIP")]
    pub has_no_more_ip: bool,
}
