//! What checking and holding releases takes, for the operator and for `plan`.

use std::{path::PathBuf, sync::Arc, time::Duration};

use super::{budgets::Budgets, cache::Cache, owners::OwnerIndex};
use crate::{
    api::object_id::ObjectId,
    apply::{Applier, delete::operator::Operator, managed_fields::managers},
    k8s::{client::Client, discovery::Discovery},
    source::{oci, oci::credentials::Credentials},
    util::duration,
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
    pub managers: managers::Settings,
    #[command(flatten)]
    pub registry: oci::Settings,
}

pub struct Context {
    pub(super) settings: Settings,
    /// Where inventories are stored.
    pub(super) namespace: String,
    pub(super) client: Client,
    pub(super) discovery: Arc<Discovery>,
    pub(super) cache: Cache,
    pub(super) budgets: Budgets,
    pub(super) owners: Arc<OwnerIndex>,
    pub(super) applier: Arc<Applier>,
    /// What counts besides pull Secrets.
    pub credentials: Credentials,
}

impl Context {
    /// The ClusterVersion that has the object in its release, and not overridden as unmanaged.
    pub fn holder_of(&self, id: &ObjectId) -> Option<Arc<str>> {
        self.owners.owner_of(id)
    }

    pub fn new(settings: Settings, operator: Operator, client: Client) -> Self {
        settings.managers.install();
        let (discovery, cache) = (Arc::new(Discovery::new(client.clone())), Cache::new(client.clone()));
        let (owners, namespace) = (Arc::new(OwnerIndex::default()), operator.namespace.clone());
        let applier = Applier {
            client: client.clone(),
            discovery: discovery.clone(),
            owners: owners.clone(),
            operator,
        };
        Self {
            settings,
            namespace,
            client,
            discovery,
            cache,
            budgets: Budgets::default(),
            owners,
            applier: Arc::new(applier),
            credentials: Credentials::default(),
        }
    }
}
