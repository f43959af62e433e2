//! Baidu's CCE. Its IPAM picks a subnet by itself, from a mirror of the PodSubnetTopologySpread.

use super::{Backend, Capacity};

pub const BACKEND: Backend = Backend {
    name: "cce",
    capacity: Capacity::Cloud,
    zone_label,
    honours_address_lists: true,
    reads_mirrors: true,
    needs_ip_resource: true,
};

/// CCE labels the nodes of `cn-bj-d` with `zoneD`.
fn zone_label(zone: &str) -> String {
    match zone.rsplit_once('-') {
        Some((_, suffix)) => format!("zone{}", suffix.to_uppercase()),
        None => zone.into(),
    }
}
