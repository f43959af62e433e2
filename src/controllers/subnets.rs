//! Subnets, and the PodSubnetTopologySpreads that place pods by them.

mod affinity;
pub mod cce;
pub mod cni;
mod context;
pub mod controller;
pub mod hooks;
pub mod index;
pub mod kinds;
pub mod offline;
pub mod placement;
mod reconcile;
pub mod records;
mod reservations;
mod shared;
mod status;
mod triggers;
pub mod validation;
mod watches;

pub use shared::Shared;

/// Upstream's keys, which CCE's IPAM and existing pod templates use.
pub const SPREAD_ANNOTATION: &str = "cce.baidubce.com/PodSubnetTopologySpread";
pub const OPT_OUT_ANNOTATION: &str = "cce.baidubce.com/DisablePodSubnetTopologySpreadScheduler";
/// Ties a pinned pod to the admission that counted it.
pub const TICKET_ANNOTATION: &str = "mainstay.dev/admission";
/// On a dry run of a PodSubnetTopologySpread, asks the pod hook to show that it is in force.
pub const PROBE_ANNOTATION: &str = "mainstay.dev/probe";
pub const PROBE_ANSWER: &str = "answered";
pub const ZONE_LABEL: &str = "topology.kubernetes.io/zone";

#[derive(Clone, clap::Args)]
#[group(id = "spread")]
#[command(next_help_heading = "Subnets")]
pub struct Settings {
    /// The CNI whose address pools Subnets stand for
    #[arg(long, env = "MAINSTAY_CNI", default_value = "none", value_parser = cni::parser())]
    pub cni: &'static cni::Backend,
    /// Match pods to PodSubnetTopologySpreads
    #[arg(
        long,
        env = "MAINSTAY_ENABLE_POD_SUBNET_TOPOLOGY_WEBHOOK",
        default_value = "true",
        value_name = "BOOL"
    )]
    #[arg(action = clap::ArgAction::Set, num_args = 0..=1, default_missing_value = "true")]
    pub enable_pod_subnet_topology_webhook: bool,
    /// Give matched pods zone affinity and a spread constraint
    #[arg(
        long,
        env = "MAINSTAY_ENABLE_POD_TOPOLOGY_SCHEDULER_WEBHOOK",
        default_value = "true",
        value_name = "BOOL"
    )]
    #[arg(action = clap::ArgAction::Set, num_args = 0..=1, default_missing_value = "true")]
    pub enable_pod_topology_scheduler_webhook: bool,
    /// Make every pod request one cce.baidubce.com/ip [default: true only with --cni cce]
    #[arg(long, env = "MAINSTAY_ENABLE_POD_IP_RESOURCES_WEBHOOK", value_name = "BOOL")]
    #[arg(num_args = 0..=1, default_missing_value = "true")]
    enable_pod_ip_resources_webhook: Option<bool>,
}

impl Settings {
    pub fn requests_ip_resource(&self) -> bool {
        self.enable_pod_ip_resources_webhook.unwrap_or(self.cni.needs_ip_resource)
    }
}

/// The pod hook never matches these namespaces, so that it cannot stop itself or the cluster starting.
pub fn exempt_namespaces(own: &str) -> [&str; 2] {
    ["kube-system", own]
}
