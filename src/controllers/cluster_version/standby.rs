//! What a standby does for a ClusterVersion: it follows the leader's inventory, so that the release
//! guard knows which objects are held.

use std::{sync::Arc, time::Duration};

use futures::future::OptionFuture;
use kube::Resource;
use tokio::sync::watch;

use super::{context::Context, inventory::store::Store};
use crate::{api::cluster_version::ClusterVersion, manifest::overrides::Overrides};

const RETRY: Duration = Duration::from_secs(5);

pub async fn follow(context: Arc<Context>, name: Arc<str>, mut object: watch::Receiver<Arc<ClusterVersion>>) {
    let subscription = context.cache.subscribe();
    let mut store = Store::new(context.clone(), object.borrow().owner_ref(&()).unwrap_or_default());
    let mut read = None;
    loop {
        let latest = object.borrow_and_update().clone();
        let overrides = Overrides::new(&latest.spec.overrides);
        let state =
            Some((latest.metadata.generation, store.fingerprint(), overrides.describe_holds().count()));
        if state != read {
            let Ok(loaded) = store.load().await else {
                tokio::time::sleep(RETRY).await;
                continue;
            };
            let target = loaded.inventory.as_ref().map_or(&[][..], |inventory| &inventory.contents.target);
            context.owners.settle(&name, overrides.managed(target));
            read = state;
        }
        tokio::select! {
            _ = subscription.next() => {}
            Ok(()) = object.changed() => {}
            Some(()) = OptionFuture::from(overrides.valid_for().map(tokio::time::sleep)) => {}
        }
    }
}
