//! The flags of `mainstay run`.

use std::{net::SocketAddr, path::PathBuf, time::Duration};

use crate::{
    api::Module,
    controllers::{cluster_version, subnets},
    integrations::{cnpg, karmada},
    k8s::client::Timeouts,
    source::channel,
    util::{duration, duration::YEAR},
};

#[derive(clap::Args)]
pub struct Options {
    /// The modules to run
    #[arg(long, env = "MAINSTAY_ENABLE", value_delimiter = ',', default_value = "releases,subnets")]
    pub(super) enable: Vec<Module>,
    /// The namespace for mainstay's own state; created if missing
    #[arg(long, env = "MAINSTAY_NAMESPACE", default_value = "mainstay-system")]
    pub(super) namespace: String,
    /// Where to serve /metrics, /healthz and /readyz, over plain HTTP
    #[arg(long, env = "MAINSTAY_METRICS_ADDR", default_value = "127.0.0.1:8080")]
    pub(super) metrics_addr: SocketAddr,
    /// Where to serve the webhook, over HTTPS
    #[arg(long, env = "MAINSTAY_WEBHOOK_ADDR", default_value = "127.0.0.1:9443")]
    pub(super) webhook_addr: SocketAddr,
    /// Where the API server reaches the webhook [default: the Service "mainstay"]
    #[arg(long, env = "MAINSTAY_WEBHOOK_URL", value_parser = webhook_url)]
    pub(super) webhook_url: Option<http::Uri>,
    /// The port of that Service
    #[arg(long, env = "MAINSTAY_WEBHOOK_SERVICE_PORT", default_value_t = 443)]
    pub(super) webhook_service_port: u16,
    /// A ClusterRole to own the webhook configurations, so that deleting it removes them
    #[arg(long, env = "MAINSTAY_WEBHOOK_OWNER")]
    pub(super) webhook_owner: Option<String>,
    /// How long a standby waits for a leader that has gone silent
    #[arg(long, env = "MAINSTAY_LEASE_DURATION", default_value = "15s", value_parser = duration::within::<2, 300>)]
    pub(super) lease_duration: Duration,
    /// How long to go on serving after SIGTERM, while the Service moves its calls elsewhere
    #[arg(long, env = "MAINSTAY_SHUTDOWN_DELAY", default_value = "0s", value_parser = duration::within::<0, 300>)]
    pub(super) shutdown_delay: Duration,
    /// A folder with tls.crt, tls.key and ca.crt to serve, in place of mainstay's own certificates
    #[arg(long, env = "MAINSTAY_TLS_DIR")]
    pub(super) tls_dir: Option<PathBuf>,
    /// How long mainstay's own certificates last; they are renewed after two thirds of it
    #[arg(long, env = "MAINSTAY_CERTIFICATE_LIFETIME", default_value = "90d", value_parser = duration::within::<10, { 10 * YEAR }>)]
    pub(super) certificate_lifetime: Duration,
    #[command(flatten)]
    pub(super) releases: cluster_version::Settings,
    #[command(flatten)]
    pub(super) channels: channel::Settings,
    #[command(flatten)]
    pub(super) subnets: subnets::Settings,
    #[command(flatten)]
    pub(super) karmada: karmada::Settings,
    #[command(flatten)]
    pub(super) plugin: cnpg::server::Settings,
    #[command(flatten)]
    pub(super) timeouts: Timeouts,
    #[command(flatten)]
    pub(super) cloud: subnets::cce::cloud::Settings,
}

impl Options {
    pub fn needs_cluster(&self) -> bool {
        !self.plugin.plugin_only
    }
}

fn webhook_url(text: &str) -> Result<http::Uri, &'static str> {
    let url = text
        .parse::<http::Uri>()
        .ok()
        .filter(|url| url.scheme_str() == Some("https") && url.query().is_none());
    url.ok_or("must look like https://host:port")
}
