//! Stops serving without failing a call.

use std::{io, time::Duration};

use tokio_util::{sync::CancellationToken, task::TaskTracker};

/// Longer than any hook's timeout.
const TIMEOUT: Duration = Duration::from_secs(10);
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

#[derive(Clone, Default)]
pub struct Drain {
    /// From then on each answer asks its client to reconnect, which leads it to another replica.
    pub begun: CancellationToken,
    /// From then on connections are closed once they are idle.
    pub closing: CancellationToken,
    pub connections: TaskTracker,
}

impl Drain {
    /// Serves each connection in a task of its own, until it is time to close.
    pub async fn accept_loop<Connection, Accept, Serve>(
        &self,
        server: &str,
        accept: impl Fn() -> Accept,
        serve: impl Fn(Connection) -> Serve,
    ) where
        Accept: Future<Output = io::Result<Connection>>,
        Serve: Future<Output: Send> + Send + 'static,
    {
        while let Some(accepted) = self.closing.run_until_cancelled(accept()).await {
            match accepted {
                Ok(connection) => drop(self.connections.spawn(serve(connection))),
                // Out of file descriptors, most likely, which the servers' deadlines will free.
                Err(error) => {
                    tracing::warn!(%error, "cannot accept a {server} connection");
                    tokio::time::sleep(ACCEPT_PAUSE).await;
                }
            }
        }
    }

    /// `delay` is the time that a Service takes to stop sending new connections here.
    pub async fn run(&self, delay: Duration) {
        self.begun.cancel();
        tokio::time::sleep(delay).await;
        self.closing.cancel();
        self.connections.close();
        drop(tokio::time::timeout(TIMEOUT, self.connections.wait()).await);
    }
}
