//! What every release's reconciler shares.

use std::{path::PathBuf, sync::Arc, time::Duration};

use super::{cache::Cache, claims::Claims};
use crate::{
    api::object_id::ObjectId,
    apply::{Applier, delete::operator::Operator},
    cluster::{connection::Connection, discovery::Discovery, events::Events},
    duration, registry,
    registry::credentials::Credentials,
    telemetry::metrics::Metrics,
};

#[derive(Clone, clap::Args)]
pub struct Settings {
    /// The folder that holds <ClusterVersion name>/<version>/
    #[arg(long, env = "MAINSTAY_RELEASE_DIR", default_value = "/releases")]
    pub release_dir: PathBuf,
    /// How long a release's folder must have been left unchanged before it is accepted
    #[arg(long, env = "MAINSTAY_RELEASE_QUIET_PERIOD", default_value = "2s", value_parser = duration::within::<0, 300>)]
    pub release_quiet_period: Duration,
    /// How many objects of one release are written at a time
    #[arg(long, env = "MAINSTAY_CONCURRENCY", default_value_t = 16, value_parser = clap::value_parser!(u16).range(1..=256))]
    pub concurrency: u16,
    #[command(flatten)]
    pub registry: registry::Settings,
}

pub struct Context {
    pub(super) settings: Settings,
    /// Where inventories are stored.
    pub(super) namespace: String,
    pub(super) connection: Connection,
    pub(super) events: Events,
    pub(super) metrics: Arc<Metrics>,
    pub(super) discovery: Arc<Discovery>,
    pub(super) cache: Cache,
    pub(super) claims: Arc<Claims>,
    pub(super) applier: Arc<Applier>,
    /// What counts besides pull Secrets.
    pub credentials: Credentials,
}

impl Context {
    /// Whether the object is in that ClusterVersion's release and not overridden as unmanaged.
    pub fn holds(&self, release: &str, id: &ObjectId) -> bool {
        self.claims.is_owner(release, id)
    }

    pub fn new(
        settings: Settings,
        operator: Operator,
        connection: Connection,
        events: Events,
        metrics: Arc<Metrics>,
    ) -> Self {
        let (discovery, cache) =
            (Arc::new(Discovery::new(connection.clone())), Cache::new(connection.clone()));
        let (claims, namespace) = (Arc::new(Claims::default()), operator.namespace.clone());
        let applier = Applier {
            connection: connection.clone(),
            discovery: discovery.clone(),
            owners: claims.clone(),
            operator,
        };
        Self {
            settings,
            namespace,
            connection,
            events,
            metrics,
            discovery,
            cache,
            claims,
            applier: Arc::new(applier),
            credentials: Credentials::default(),
        }
    }
}
