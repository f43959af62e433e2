//! What the Rancher hooks look up, and the Secret that holds a cluster's Pod Security configuration.

pub mod controller;
pub mod psa;
pub mod state;

use parking_lot::Mutex;
use tokio::sync::watch;

#[derive(Default)]
pub struct Shared {
    pub state: Mutex<state::State>,
    /// Fires after each change to the state.
    pub changed: watch::Sender<()>,
}
