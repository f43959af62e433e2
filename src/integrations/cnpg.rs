//! Sidecars for CloudNativePG's instances.
//!
//! CloudNativePG does nothing for a Cluster whose plugin is unreachable, so the plugin needs nothing but the Cluster
//! that it is handed. The operator copies each PostgresSidecar onto the Clusters that name it, as their
//! [`assignment`].

mod assignment;
pub mod cache;
pub mod controller;
mod definition;
mod failover;
pub mod hooks;
mod inject;
mod instance;
mod parameters;
mod rollout;
pub mod server;
mod status;

pub use inject::inject;
pub use parameters::{Invalid, apply_defaults, field_errors, validate_change};
use parking_lot::Mutex;
use tokio::sync::watch;

pub const PLUGIN: &str = "sidecar.mainstay.dev";

#[derive(Default)]
pub struct Shared {
    pub state: Mutex<cache::State>,
    /// Fires after each change to the state.
    pub changed: watch::Sender<()>,
}
