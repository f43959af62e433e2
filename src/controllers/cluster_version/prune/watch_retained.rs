//! Waits, on watches alone, until it is worth pruning again.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
    time::Duration,
};

use futures::{StreamExt, stream::FuturesUnordered};
use serde_json::Value;

use crate::{
    api::object_id::ObjectId,
    apply::delete::users::{Use, uses_all},
    controllers::cluster_version::{cache::Detail, context::Context, inventory::retained::Retained},
    k8s::informer::Single,
    util::digest::Digest,
};

/// Each takes a connection. Beyond this many, the rest are looked at after `UNWATCHED_INTERVAL`.
const SINGLE_WATCHES: usize = 32;
const UNWATCHED_INTERVAL: Duration = Duration::from_secs(300);

type Test = Box<dyn Fn(&ObjectId, &Value) -> bool + Send + Sync>;

/// Ends when a retained object goes or changes hands, or a user lets go of one.
pub async fn until_changed(context: Arc<Context>, release: Arc<str>, retained: Retained, uses: HashSet<Use>) {
    let mut needs: HashMap<ObjectId, Vec<ObjectId>> = HashMap::new();
    uses.into_iter().for_each(|Use { user, used }| needs.entry(user).or_default().push(used));
    let still_uses = |(user, used): (ObjectId, Vec<ObjectId>)| {
        let test = move |user: &ObjectId, object: &Value| uses_all(user, object, &used);
        (user, Box::new(test) as Test)
    };
    let mut singles: Vec<(ObjectId, Test)> = needs.into_iter().map(still_uses).collect();
    let mut labelled = Vec::new();
    for (id, retention) in retained.0 {
        match retention.uid {
            Some(uid) => singles.push((id, Box::new(move |_, object| object["metadata"]["uid"] == *uid))),
            None => labelled.push(id),
        }
    }
    let has_unwatched = singles.len() > SINGLE_WATCHES;
    let mut singles: FuturesUnordered<_> =
        singles.into_iter().take(SINGLE_WATCHES).map(|(id, test)| until_false(&context, id, test)).collect();
    tokio::select! {
        Some(()) = singles.next() => {}
        () = until_one_leaves(&context, &release, labelled) => {}
        () = tokio::time::sleep(UNWATCHED_INTERVAL), if has_unwatched => {}
    }
}

async fn until_false(context: &Context, id: ObjectId, test: Test) {
    let Some(resource) = context.discovery.latest().preferred(id.group_kind()) else {
        return std::future::pending().await;
    };
    let mut single = Single::watch(&context.client, resource, id.namespace(), id.name());
    while single.current().is_none_or(|object| !object.is_null() && test(&id, &object)) {
        single.changed().await;
    }
}

async fn until_one_leaves(context: &Context, release: &str, ids: Vec<ObjectId>) {
    let (subscription, mapper, label) =
        (context.cache.subscribe(), context.discovery.latest(), Some(Digest::of([release])));
    let informer = |id: ObjectId| {
        mapper
            .preferred(id.group_kind())
            .map(|resource| (id, context.cache.labelled(resource, Detail::Summary)))
    };
    let informers: HashMap<ObjectId, _> = ids.into_iter().filter_map(informer).collect();
    let has_left = |id: &ObjectId| {
        informers.get(id).is_some_and(|informer| match informer.lists() {
            Ok(_) => informer.live(id).is_none_or(|live| live.release != label),
            Err(_) => informer.is_unserved(),
        })
    };
    let mut has_changed = informers.keys().any(has_left);
    while !has_changed {
        let changes = subscription.next().await;
        has_changed = changes.objects.iter().any(has_left)
            || (!changes.kinds.is_empty() && informers.keys().any(has_left));
    }
}
