//! Running the operator: its chart, commands, replicas and faults.

pub mod access;
pub mod chart;
pub mod command_line;
pub mod failover;
pub mod guide;
pub mod monitoring;
pub mod outages;
pub mod self_upgrade;
pub mod soak;
