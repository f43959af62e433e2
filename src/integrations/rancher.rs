//! What the Rancher hooks look up, and the Secret that holds a cluster's Pod Security configuration.

pub mod cache;
pub mod controller;
pub mod hooks;
pub mod pod_security;

use parking_lot::Mutex;
use tokio::sync::watch;

#[derive(Default)]
pub struct Shared {
    pub state: Mutex<cache::State>,
    /// Fires after each change to the state.
    pub changed: watch::Sender<()>,
}
