//! Tries every write of a release as a dry run, before the first real one.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
    time::Duration,
};

use futures::{StreamExt, TryStreamExt, stream};

use super::{
    cache::Feed,
    context::Context,
    inventory::InForce,
    order::{Order, Outcome, Plan, Terms, Written},
    overrides::Overrides,
    write::write,
};
use crate::{
    api::object_id::{CRD, ObjectId},
    backoff::Backoff,
    cluster::error::{ApiError, Class},
    payload::{
        manifest::{Intent, Manifest},
        prerequisites::{Prerequisites, out_of_order},
        problem::Problem,
    },
};

/// A kind whose list is slow is checked without its cache.
const FEED_PATIENCE: Duration = Duration::from_secs(10);
const BUSY_RETRY: Backoff = Backoff::new(200, 5);
const BUSY_TRIES: u32 = 4;

/// Answers the problems, and the feeds that it opened.
///
/// Only what no later step can cure is a problem. An object in a new namespace or of a changed CRD
/// cannot be checked yet, and a webhook that refuses or is down may be what the release replaces.
pub async fn check(
    context: &Context,
    release: &Arc<str>,
    manifests: &[Arc<Manifest>],
    in_force: &BTreeMap<ObjectId, InForce>,
    overrides: &Overrides,
) -> Result<(Vec<Problem>, Vec<Arc<Feed>>), ApiError> {
    let catalog = context.discovery.latest();
    let inbox = context.cache.subscribe();
    let (mut feeds, mut changed) = (HashMap::new(), Vec::new());
    for manifest in manifests
        .iter()
        .filter(|manifest| manifest.intent != Intent::Delete && !overrides.is_unmanaged(&manifest.id))
    {
        let Some(resource) = catalog.find(manifest.id.group_kind(), &manifest.version) else { continue };
        let feed = feeds.entry(resource.clone()).or_insert_with(|| context.cache.labelled(resource));
        if in_force.get(&manifest.id).is_none_or(|held| held.manifest.digest != manifest.digest) {
            changed.push((manifest.clone(), feed.clone()));
        }
    }
    let listed = async {
        while feeds.values().any(|feed| feed.lists() == Err(None)) {
            inbox.next().await;
        }
    };
    let _ = tokio::time::timeout(FEED_PATIENCE, listed).await;
    drop(inbox);

    let frees_ports =
        manifests.iter().any(|manifest| manifest.intent == Intent::Delete && manifest.id.is(("", "Service")));
    let mut problems = Vec::new();
    let mut outcomes: HashMap<ObjectId, Outcome> = HashMap::new();
    let prerequisites = Prerequisites::of(manifests);
    let (first, rest): (Vec<_>, Vec<_>) =
        changed.into_iter().partition(|(manifest, _)| Prerequisites::is_one(&manifest.id));
    for mut batch in [first, rest] {
        let is_in_flux = |needed: &ObjectId| match outcomes.get(needed) {
            Some(Outcome::Created) => true,
            Some(Outcome::Changed) => needed.is(CRD),
            _ => false,
        };
        batch.retain(|(manifest, _)| !prerequisites.needed_by(&manifest.id).any(is_in_flux));
        let order = |(manifest, feed): (Arc<Manifest>, Arc<Feed>)| {
            let terms = Terms {
                ignored_fields: overrides.ignored_fields(&manifest.id).to_vec(),
                withhold_ttl: false,
            };
            let (resource, live) = (feed.resource.clone(), feed.live(&manifest.id));
            Order {
                release: release.clone(),
                manifest,
                resource,
                live,
                plan: Plan { terms, new_manifest: true, ..Plan::default() },
            }
        };
        let orders: Vec<Order> = batch.into_iter().map(order).collect();
        let mut results = stream::iter(orders)
            .map(|order| rehearse(context, order))
            .buffer_unordered(context.settings.concurrency.into());
        while let Some((manifest, result)) = results.try_next().await? {
            match result {
                Ok(Written::Done(done)) => drop(outcomes.insert(manifest.id.clone(), done.outcome)),
                Err(error) if frees_ports && error.to_string().contains("already allocated") => {}
                Err(error) if matches!(error.class, Class::Invalid | Class::Malformed) => {
                    problems.push(manifest.problem(error))
                }
                // Its objects must not be judged by the old schema.
                _ => drop(outcomes.insert(manifest.id.clone(), Outcome::Changed)),
            }
        }
    }
    for (manifest, needed) in out_of_order(manifests) {
        if outcomes.get(&needed.id) == Some(&Outcome::Created) && !overrides.is_unmanaged(&manifest.id) {
            problems.push(
                manifest
                    .problem(format!("needs {}, which the later stage {} creates", needed.id, needed.stage)),
            );
        }
    }
    Ok((problems, feeds.into_values().collect()))
}

/// The outer error means that the server could not be asked, so no verdict is possible.
async fn rehearse(
    context: &Context,
    order: Order,
) -> Result<(Arc<Manifest>, Result<Written, ApiError>), ApiError> {
    let mut tries = 1;
    loop {
        match write(&context.connection, &order, true).await {
            Err(error) if error.class == Class::Unavailable && tries == BUSY_TRIES => {
                return Err(error.with_advice(&format!("{} could not be checked", order.manifest.id)));
            }
            Err(error) if error.class == Class::Unavailable => {
                tokio::time::sleep(BUSY_RETRY.after(tries).max(error.retry_after)).await
            }
            result => return Ok((order.manifest, result)),
        }
        tries += 1;
    }
}
