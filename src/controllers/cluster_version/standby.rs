//! What a standby does for a ClusterVersion: it follows the leader's inventory, so that the release
//! guard knows which objects are held.

use std::{sync::Arc, time::Duration};

use futures::future::OptionFuture;
use kube::Resource;
use tokio::sync::watch;

use super::{context::Context, inventory::store::Store};
use crate::{
    api::cluster_version::ClusterVersion, manifest::overrides::Overrides, telemetry::probes::Pending,
};

const RETRY: Duration = Duration::from_secs(5);

/// A replica that cannot read the inventory could not take over, so it must not get ready and replace one that can.
pub async fn follow(
    context: Arc<Context>,
    name: Arc<str>,
    mut object: watch::Receiver<Arc<ClusterVersion>>,
    mut unread: Option<Pending>,
) {
    let subscription = context.cache.subscribe();
    let mut store = Store::new(context.clone(), object.borrow().owner_ref(&()).unwrap_or_default());
    let mut read = None;
    loop {
        let latest = object.borrow_and_update().clone();
        let overrides = Overrides::new(&latest.spec.overrides);
        let state =
            Some((latest.metadata.generation, store.fingerprint(), overrides.describe_holds().count()));
        if state != read {
            let loaded = match store.load(latest.history(), None).await {
                Ok(loaded) => loaded,
                Err(error) => {
                    let why = format!("cannot read the inventory of ClusterVersion {name}: {error}");
                    unread.iter().for_each(|pending| pending.0.stuck(why.clone()));
                    tokio::time::sleep(RETRY).await;
                    continue;
                }
            };
            context.owners.settle(&name, loaded.inventory.as_ref(), &overrides);
            (read, unread) = (state, None);
        }
        tokio::select! {
            _ = subscription.next() => {}
            Ok(()) = object.changed() => {}
            Some(()) = OptionFuture::from(overrides.valid_for().map(tokio::time::sleep)) => {}
        }
    }
}
