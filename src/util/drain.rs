//! Stops serving without failing a call.

use std::time::Duration;

use tokio_util::{sync::CancellationToken, task::TaskTracker};

/// Longer than any hook's timeout.
const TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Clone, Default)]
pub struct Drain {
    /// From then on each answer asks its client to reconnect, which leads it to another replica.
    pub begun: CancellationToken,
    /// From then on connections are closed once they are idle.
    pub closing: CancellationToken,
    pub connections: TaskTracker,
}

impl Drain {
    /// `delay` is the time that a Service takes to stop sending new connections here.
    pub async fn run(&self, delay: Duration) {
        self.begun.cancel();
        tokio::time::sleep(delay).await;
        self.closing.cancel();
        self.connections.close();
        drop(tokio::time::timeout(TIMEOUT, self.connections.wait()).await);
    }
}
