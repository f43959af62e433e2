//! The index, as the watches, the reconcilers and the webhook share it.

use std::collections::BTreeSet;

use parking_lot::Mutex;
use tokio::sync::watch;

use super::{Settings, index::Index};

pub struct Shared {
    pub settings: Settings,
    /// mainstay's own.
    pub namespace: String,
    pub index: Mutex<Index>,
    /// Fires after each change to the index.
    pub changed: watch::Sender<()>,
    /// The namespaces that hold a PodSubnetTopologySpread, once that is known.
    pub namespaces: watch::Sender<Option<BTreeSet<String>>>,
    /// The namespaces that the stored webhook configuration covers, once that is known.
    pub hooked: watch::Sender<Option<BTreeSet<String>>>,
}

impl Shared {
    pub fn new(settings: Settings, namespace: String) -> Self {
        let index = Mutex::new(Index::new(settings.cni, settings.spiderpool_max_allocated_ips));
        Self {
            settings,
            namespace,
            index,
            changed: Default::default(),
            namespaces: Default::default(),
            hooked: Default::default(),
        }
    }
}
