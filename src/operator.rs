//! Wires the parts together and runs them until a signal arrives.

use std::{net::SocketAddr, path::PathBuf, sync::Arc, time::Duration};

use tokio::{
    net::TcpListener,
    signal::unix::{SignalKind, signal},
    task::{JoinError, JoinSet},
};
use tracing::{Instrument, info_span};

use crate::{
    admission::{self, Caches, Endpoint, Target, registration::Registration},
    api::Module,
    channel,
    cluster::{
        connection::{Connection, Timeouts},
        events::Events,
    },
    plugin, rancher, release,
    spread::{self, cloud::Cloud},
    telemetry::{
        metrics::Metrics,
        probes::{self, Readiness},
    },
    tls::{self, Certificates},
};

#[derive(clap::Args)]
pub struct Options {
    /// The modules to run
    #[arg(long, env = "MAINSTAY_ENABLE", value_delimiter = ',', default_value = "releases,subnets")]
    enable: Vec<Module>,
    /// The namespace for mainstay's own state; created if missing
    #[arg(long, env = "MAINSTAY_NAMESPACE", default_value = "mainstay-system")]
    namespace: String,
    /// Where to serve /metrics, /healthz and /readyz, over plain HTTP
    #[arg(long, env = "MAINSTAY_METRICS_ADDR", default_value = "127.0.0.1:8080")]
    metrics_addr: SocketAddr,
    /// Where to serve the webhook, over HTTPS
    #[arg(long, env = "MAINSTAY_WEBHOOK_ADDR", default_value = "127.0.0.1:9443")]
    webhook_addr: SocketAddr,
    /// Where the API server reaches the webhook [default: port 443 of the Service "mainstay"]
    #[arg(long, env = "MAINSTAY_WEBHOOK_URL", value_parser = webhook_url)]
    webhook_url: Option<http::Uri>,
    /// A folder with tls.crt, tls.key and ca.crt to serve, in place of mainstay's own certificates
    #[arg(long, env = "MAINSTAY_TLS_DIR")]
    tls_dir: Option<PathBuf>,
    /// How long mainstay's own certificates last; they are renewed after two thirds of it
    #[arg(long, env = "MAINSTAY_CERTIFICATE_LIFETIME", default_value = "90d", value_parser = lifetime)]
    certificate_lifetime: Duration,
    #[command(flatten)]
    releases: release::Settings,
    #[command(flatten)]
    channels: channel::Settings,
    #[command(flatten)]
    subnets: spread::Settings,
    #[command(flatten)]
    karmada: admission::karmada::Settings,
    #[command(flatten)]
    plugin: plugin::Settings,
    #[command(flatten)]
    timeouts: Timeouts,
    #[command(flatten)]
    cloud: spread::cloud::Settings,
}

fn webhook_url(text: &str) -> Result<http::Uri, &'static str> {
    let url = text
        .parse::<http::Uri>()
        .ok()
        .filter(|url| url.scheme_str() == Some("https") && url.query().is_none());
    url.ok_or("must look like https://host:port")
}

fn lifetime(text: &str) -> Result<Duration, String> {
    let duration = humantime::parse_duration(text).map_err(|error| error.to_string())?;
    (10..=3650 * 86_400)
        .contains(&duration.as_secs())
        .then_some(duration)
        .ok_or("must be from 10s to 3650d".into())
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot set up the client")]
    Client(#[from] kube::Error),
    #[error("{0}")]
    Settings(String),
    #[error("cannot set up metrics")]
    Metrics(#[from] prometheus::Error),
    #[error("cannot listen on {1}, as {0} asks")]
    Listen(&'static str, SocketAddr, #[source] std::io::Error),
    #[error("cannot listen for signals")]
    Signals(#[source] std::io::Error),
    #[error("a task crashed")]
    Crashed(#[source] JoinError),
}

pub async fn run(config: kube::Config, options: Options) -> Result<(), Error> {
    let mut terminate = signal(SignalKind::terminate()).map_err(Error::Signals)?;
    let mut interrupt = signal(SignalKind::interrupt()).map_err(Error::Signals)?;
    let work = async {
        if options.plugin.plugin_only { serve_plugin(options).await } else { operate(config, options).await }
    };
    // Every step is stored before it is taken, so stopping needs no more than letting go.
    tokio::select! {
        _ = terminate.recv() => {}
        _ = interrupt.recv() => {}
        result = work => result?,
    }
    tracing::info!("stopped");
    Ok(())
}

async fn listen(flag: &'static str, address: SocketAddr) -> Result<TcpListener, Error> {
    TcpListener::bind(address).await.map_err(|error| Error::Listen(flag, address, error))
}

async fn serve_plugin(Options { plugin, metrics_addr, .. }: Options) -> Result<(), Error> {
    if !plugin.is_wanted() {
        return Err(Error::Settings("--plugin-only needs --plugin-socket or --plugin-addr".into()));
    }
    let (listener, metrics) = (listen("--metrics-addr", metrics_addr).await?, Arc::new(Metrics::new()?));
    let mut services = JoinSet::new();
    plugin::start(plugin, metrics.clone(), &mut services).await.map_err(Error::Settings)?;
    tokio::select! {
        Some(Err(crash)) = services.join_next() => Err(Error::Crashed(crash)),
        result = probes::serve(listener, metrics, Arc::default()) => result.map_err(|error| Error::Listen("--metrics-addr", metrics_addr, error)),
    }
}

async fn operate(config: kube::Config, options: Options) -> Result<(), Error> {
    let Options { enable: modules, namespace, metrics_addr, webhook_addr, .. } = options;
    let (metrics_listener, webhook_listener) =
        (listen("--metrics-addr", metrics_addr).await?, listen("--webhook-addr", webhook_addr).await?);
    let has_subnets = modules.contains(&Module::Subnets);
    let cloud = (has_subnets && options.subnets.cni.is_cce())
        .then(|| Cloud::new(options.cloud))
        .transpose()
        .map_err(Error::Settings)?;
    tracing::info!(version = env!("CARGO_PKG_VERSION"), server = %config.cluster_url, metrics = %metrics_addr, webhook = %webhook_addr, ?modules, "starting");

    let (metrics, readiness) = (Arc::new(Metrics::new()?), Arc::new(Readiness::default()));
    let connection = Connection::new(config, options.timeouts, &metrics)?;
    let (events, send_events) = Events::new(connection.clone());
    let releases = Arc::new(release::Context::new(
        options.releases,
        namespace.clone(),
        connection.clone(),
        events.clone(),
        metrics.clone(),
    ));
    let (subnets, certificates) =
        (Arc::new(spread::Shared::new(options.subnets)), Arc::new(Certificates::default()));
    let target = options.webhook_url.map_or(Target::Service(namespace.clone()), Target::Url);

    let mut controllers: JoinSet<JoinError> = JoinSet::new();
    if modules.contains(&Module::Releases) {
        controllers.spawn(release::controller::run(
            releases.clone(),
            options.channels,
            readiness.part("listing ClusterVersions"),
        ));
    }
    if has_subnets {
        let (shared, connection, metrics, namespace) =
            (subnets.clone(), connection.clone(), metrics.clone(), namespace.clone());
        let context = spread::controller::Context {
            shared,
            connection,
            events,
            metrics,
            namespace,
            cloud,
            proven: Default::default(),
        };
        controllers.spawn(spread::controller::run(context, readiness.part("listing Subnets and pods")));
    } else {
        subnets.namespaces.send_replace(Some(Default::default()));
    }
    let rancher = Arc::new(rancher::Shared::default());
    if modules.contains(&Module::Rancher) {
        controllers.spawn(rancher::controller::run(
            rancher.clone(),
            connection.clone(),
            readiness.part("listing Rancher's objects"),
        ));
    }
    let mut services = JoinSet::new();
    if options.plugin.is_wanted() && !modules.contains(&Module::Cnpg) {
        return Err(Error::Settings("--plugin-socket and --plugin-addr need cnpg in --enable".into()));
    }
    plugin::start(options.plugin, metrics.clone(), &mut services).await.map_err(Error::Settings)?;
    let (certified, span) = (readiness.part("getting the webhook's certificate"), info_span!("certificates"));
    match options.tls_dir {
        Some(folder) => services.spawn(
            tls::files::follow(folder, target.host(), certificates.clone(), certified).instrument(span),
        ),
        None => {
            let policy = tls::secret::Policy { host: target.host(), lifetime: options.certificate_lifetime };
            services.spawn(
                tls::secret::maintain(
                    connection.clone(),
                    namespace.clone(),
                    policy,
                    certificates.clone(),
                    certified,
                )
                .instrument(span),
            )
        }
    };
    let caches = Caches {
        namespace: namespace.clone(),
        subnets: subnets.clone(),
        releases,
        rancher,
        karmada: options.karmada,
    };
    let endpoint = Endpoint::new(modules.clone(), caches, connection.clone(), metrics.clone());
    services.spawn(admission::server::serve(webhook_listener, certificates.clone(), endpoint));
    let registered = readiness.part("registering the webhooks");
    let registration =
        Registration { connection, readiness: registered, modules, namespace, target, subnets, certificates };
    services.spawn(registration.run().instrument(info_span!("registration")));
    services.spawn(send_events);

    tokio::select! {
        Some(Ok(crash) | Err(crash)) = controllers.join_next() => Err(Error::Crashed(crash)),
        Some(Err(crash)) = services.join_next() => Err(Error::Crashed(crash)),
        result = probes::serve(metrics_listener, metrics, readiness) => result.map_err(|error| Error::Listen("--metrics-addr", metrics_addr, error)),
    }
}
