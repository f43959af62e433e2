//! Wires the parts together and runs them until a signal arrives.

use std::{net::SocketAddr, sync::Arc};

use tokio::{
    net::TcpListener,
    signal::unix::{SignalKind, signal},
    sync::watch,
    task::JoinError,
};

use crate::{
    cluster::{
        connection::{Connection, Timeouts},
        events::Events,
    },
    release,
    telemetry::{metrics::Metrics, probes},
};

#[derive(clap::Args)]
pub struct Options {
    /// The modules to run
    #[arg(long, env = "MAINSTAY_ENABLE", value_delimiter = ',', default_value = "releases")]
    enable: Vec<Module>,
    /// The namespace for mainstay's own state; created if missing
    #[arg(long, env = "MAINSTAY_NAMESPACE", default_value = "mainstay-system")]
    namespace: String,
    /// Where to serve /metrics, /healthz and /readyz, over plain HTTP
    #[arg(long, env = "MAINSTAY_METRICS_ADDR", default_value = "127.0.0.1:8080")]
    metrics_addr: SocketAddr,
    #[command(flatten)]
    releases: release::Settings,
    #[command(flatten)]
    timeouts: Timeouts,
}

#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
enum Module {
    Releases,
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot set up the client")]
    Client(#[from] kube::Error),
    #[error("cannot set up metrics")]
    Metrics(#[from] prometheus::Error),
    #[error("cannot serve metrics on {0}")]
    Serve(SocketAddr, #[source] std::io::Error),
    #[error("cannot listen for signals")]
    Signals(#[source] std::io::Error),
    #[error("a reconciler crashed")]
    Crashed(#[source] JoinError),
}

pub async fn run(config: kube::Config, options: Options) -> Result<(), Error> {
    let Options { enable, namespace, metrics_addr, releases, timeouts } = options;
    let mut terminate = signal(SignalKind::terminate()).map_err(Error::Signals)?;
    let mut interrupt = signal(SignalKind::interrupt()).map_err(Error::Signals)?;
    let listener =
        TcpListener::bind(metrics_addr).await.map_err(|error| Error::Serve(metrics_addr, error))?;
    let address = listener.local_addr().unwrap_or(metrics_addr);
    tracing::info!(version = env!("CARGO_PKG_VERSION"), server = %config.cluster_url, metrics = %address, modules = ?enable, "starting");

    let metrics = Arc::new(Metrics::new()?);
    let connection = Connection::new(config, timeouts, &metrics)?;
    let (events, send_events) = Events::new(connection.clone());
    let (readiness, probe) = watch::channel(Err("starting".to_owned()));
    let context = Arc::new(release::Context::new(releases, namespace, connection, events, metrics.clone()));
    // Every step is stored before it is taken, so stopping needs no more than letting go.
    tokio::select! {
        _ = terminate.recv() => {}
        _ = interrupt.recv() => {}
        () = send_events => {}
        crash = release::controller::run(context, readiness) => return Err(Error::Crashed(crash)),
        Err(error) = probes::serve(listener, metrics, probe) => return Err(Error::Serve(address, error)),
    }
    tracing::info!("stopped");
    Ok(())
}
