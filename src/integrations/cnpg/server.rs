//! Serves the CloudNativePG plugin over gRPC, on a Unix socket and on TCP with mutual TLS.

mod services;

mod wire {
    #![allow(clippy::all)]
    tonic::include_proto!("cnpgi");
}

use std::{
    io,
    net::SocketAddr,
    os::unix::fs::FileTypeExt,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use hyper::server::conn::http2;
use hyper_util::{
    rt::{TokioExecutor, TokioIo, TokioTimer},
    service::TowerToHyperService,
};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::{TcpListener, TcpStream, UnixListener},
    task::JoinSet,
};
use tokio_rustls::TlsAcceptor;

use crate::{telemetry::metrics::Metrics, util::drain::Drain, webhook::certs::mutual::MutualFiles};

const HANDSHAKE_DEADLINE: Duration = Duration::from_secs(5);
/// Finds connections whose operator has gone without a word.
const PING_INTERVAL: Duration = Duration::from_secs(60);

#[derive(Clone, clap::Args)]
#[group(id = "plugin")]
#[command(next_help_heading = "CloudNativePG plugin")]
pub struct Settings {
    /// CloudNativePG: serve the plugin on this Unix socket, such as /plugins/sidecar.mainstay.dev
    #[arg(long, env = "MAINSTAY_PLUGIN_SOCKET")]
    plugin_socket: Option<PathBuf>,
    /// CloudNativePG: serve the plugin on this address, with mutual TLS
    #[arg(long, env = "MAINSTAY_PLUGIN_ADDR", requires_all = ["plugin_tls_dir", "plugin_client_ca"])]
    plugin_addr: Option<SocketAddr>,
    /// The folder with the plugin's tls.crt and tls.key
    #[arg(long, env = "MAINSTAY_PLUGIN_TLS_DIR")]
    plugin_tls_dir: Option<PathBuf>,
    /// The CA of CloudNativePG's client certificate, or that certificate if it is self-signed
    #[arg(long, env = "MAINSTAY_PLUGIN_CLIENT_CA")]
    plugin_client_ca: Option<PathBuf>,
    /// Serve only the plugin, and leave the cluster and its webhooks to another mainstay
    #[arg(long, env = "MAINSTAY_PLUGIN_ONLY")]
    pub plugin_only: bool,
}

impl Settings {
    pub fn is_wanted(&self) -> bool {
        self.plugin_socket.is_some() || self.plugin_addr.is_some()
    }
}

/// Listens before it returns, since CloudNativePG looks for a socket only once.
pub async fn start(
    settings: Settings,
    metrics: Arc<Metrics>,
    drain: &Drain,
    tasks: &mut JoinSet<()>,
) -> Result<(), String> {
    let routes = services::routes(metrics);
    if let Some(path) = settings.plugin_socket {
        let listener =
            bind_socket(&path).map_err(|error| format!("--plugin-socket {}: {error}", path.display()))?;
        let (routes, drain) = (routes.clone(), drain.clone());
        tasks.spawn(async move {
            let serve = |(stream, _)| serve_connection(stream, routes.clone(), drain.clone());
            drain.accept_loop("plugin", || listener.accept(), serve).await
        });
    }
    if let (Some(address), Some(folder), Some(client_ca)) =
        (settings.plugin_addr, settings.plugin_tls_dir, settings.plugin_client_ca)
    {
        let files = Arc::new(
            MutualFiles::open(folder, client_ca)
                .await
                .map_err(|error| format!("the plugin's certificates: {error}"))?,
        );
        let listener =
            TcpListener::bind(address).await.map_err(|error| format!("--plugin-addr {address}: {error}"))?;
        let drain = drain.clone();
        tasks.spawn(async move {
            let serve =
                |(stream, peer)| serve_tls(stream, peer, files.clone(), routes.clone(), drain.clone());
            drain.accept_loop("plugin", || listener.accept(), serve).await
        });
    }
    Ok(())
}

/// Replaces the socket of a process that was killed, and nothing else.
fn bind_socket(path: &Path) -> io::Result<UnixListener> {
    if path.symlink_metadata().is_ok_and(|file| file.file_type().is_socket())
        && std::os::unix::net::UnixStream::connect(path).is_err()
    {
        std::fs::remove_file(path)?;
    }
    UnixListener::bind(path)
}

async fn serve_tls(
    stream: TcpStream,
    peer: SocketAddr,
    files: Arc<MutualFiles>,
    routes: axum::Router,
    drain: Drain,
) {
    drop(stream.set_nodelay(true));
    let handshake = TlsAcceptor::from(files.current().await).accept(stream);
    match tokio::time::timeout(HANDSHAKE_DEADLINE, handshake).await {
        Ok(Ok(stream)) => serve_connection(stream, routes, drain).await,
        // A TCP probe looks like this.
        Ok(Err(error)) if error.kind() == io::ErrorKind::UnexpectedEof => {}
        Ok(Err(error)) => tracing::warn!(%peer, %error, "refused a plugin connection"),
        Err(_) => {}
    }
}

async fn serve_connection(
    stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
    routes: axum::Router,
    drain: Drain,
) {
    let mut builder = http2::Builder::new(TokioExecutor::new());
    builder.timer(TokioTimer::new()).keep_alive_interval(PING_INTERVAL);
    let mut connection =
        std::pin::pin!(builder.serve_connection(TokioIo::new(stream), TowerToHyperService::new(routes)));
    if drain.closing.run_until_cancelled(&mut connection).await.is_none() {
        connection.as_mut().graceful_shutdown();
        drop(connection.await);
    }
}
