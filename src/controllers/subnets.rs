//! Subnets, and the PodSubnetTopologySpreads that place pods by them.

mod addresses;
mod affinity;
pub mod cce;
mod claims;
pub mod cni;
mod context;
pub mod controller;
mod edits;
#[cfg(test)]
mod fixtures;
pub mod hooks;
pub mod index;
pub mod kinds;
mod multus;
pub mod offline;
pub mod placement;
mod reconcile;
pub mod records;
mod room;
mod shared;
mod status;
mod stranded;
mod triggers;
pub mod validation;
mod watches;

pub use shared::Shared;

/// Upstream's keys, which CCE's IPAM and existing pod templates use.
pub const SPREAD_ANNOTATION: &str = "cce.baidubce.com/PodSubnetTopologySpread";
pub const OPT_OUT_ANNOTATION: &str = "cce.baidubce.com/DisablePodSubnetTopologySpreadScheduler";
/// Keeps a pod from the scheduler until the leader has found it an address.
pub const GATE: &str = "mainstay.dev/subnet";
/// Ties a pod to the admission that counted it.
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
    /// How many addresses Spiderpool gives out of one pool: its SPIDERPOOL_IPPOOL_MAX_ALLOCATED_IPS
    #[arg(long, env = "MAINSTAY_SPIDERPOOL_MAX_ALLOCATED_IPS", default_value_t = cni::SPIDERPOOL_CAP, value_name = "COUNT")]
    pub spiderpool_max_allocated_ips: u64,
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
    /// Whether pods get zone rules.
    pub fn schedules(&self) -> bool {
        self.enable_pod_subnet_topology_webhook && self.enable_pod_topology_scheduler_webhook
    }

    pub fn requests_ip_resource(&self) -> bool {
        self.enable_pod_ip_resources_webhook.unwrap_or(self.cni.needs_ip_resource)
    }
}

/// The pod hook never matches these namespaces, so that it cannot stop itself or the cluster starting.
pub fn exempt_namespaces(own: &str) -> [&str; 2] {
    ["kube-system", own]
}
