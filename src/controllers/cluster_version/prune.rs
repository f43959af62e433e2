//! Deletes what a release dropped, in order, and lists what stays.
//!
//! `inventory::dropped` says which objects those are, and `apply::delete::guards` why one is not pruned.

pub mod obstacles;
pub mod watch_retained;

use std::{
    cmp::Reverse,
    collections::{BTreeMap, HashSet},
    sync::Arc,
};

use futures::{StreamExt, stream};

use super::{
    context::Context,
    inventory::{Dropped, retained::Retained},
};
use crate::{
    api::object_id::ObjectId,
    apply::delete::{
        Cause, DeleteRequest, Deleter, Deletion, guards,
        guards::{Subject, Surroundings},
        keep_reason::KeepReason,
        live::Live,
        order::Step,
        retention::Retention,
        users::Use,
    },
    k8s::error::ApiError,
    manifest::{Manifest, overrides::Overrides},
};

pub struct Pruner {
    pub context: Arc<Context>,
    pub name: Arc<str>,
    pub overrides: Overrides,
    /// The UIDs of the objects that stay. Two groups may serve one object under different identities.
    pub staying: HashSet<Box<str>>,
    /// If set, only returns what would happen once these manifests are rolled out.
    pub forecast: Option<Vec<Arc<Manifest>>>,
}

/// If anything failed, the lists are not whole, and pruning must be run again.
#[derive(Default)]
pub struct Pruned {
    pub deleted: Vec<ObjectId>,
    pub retained: Retained,
    /// What keeps the retained objects that are in use.
    pub uses: HashSet<Use>,
    /// Some are kept for users that cannot be listed, and so cannot be watched either.
    pub has_unread_users: bool,
    /// Objects that others wait for, and that have not been finalizing for long.
    pub finalizing: Vec<(ObjectId, String)>,
    pub failures: BTreeMap<ObjectId, ApiError>,
}

/// Whether the object under that name is the one that the inventory means.
pub fn is_meant(dropped: &Dropped, live: &Live, release: &str) -> bool {
    match &dropped.uid {
        Some(uid) => *uid == live.uid,
        None => live.release.as_deref() == Some(release),
    }
}

impl Pruner {
    pub async fn prune(self, dropped: Vec<Dropped>) -> Pruned {
        let mut pruned = Pruned::default();
        if dropped.is_empty() {
            return pruned;
        } else if let Err(error) = self.context.discovery.refresh().await {
            // The `Prune` check counts each of them.
            return Pruned {
                failures: dropped.into_iter().map(|dropped| (dropped.id, error.clone())).collect(),
                ..pruned
            };
        }
        let deleter = Deleter::new(self.context.applier.clone(), self.name.clone(), self.forecast.is_some());
        let found = self.survey(&deleter, dropped, &mut pruned).await;

        let stays = |(Dropped { request, .. }, live): &&(Dropped, Live)| {
            guards::check(&Subject { request, live, around: &Surroundings::default() }).is_some()
        };
        let owned = found.iter().filter(|(_, live)| !live.owners.is_empty() && !live.is_finalizing());
        let (kept, going): (Vec<_>, Vec<_>) = owned.partition(stays);
        let [kept, going] =
            [kept, going].map(|found| found.into_iter().map(|(_, live)| live.clone()).collect());
        let departing = found.iter().map(|(dropped, _)| dropped.id.clone()).collect();
        let deleter = deleter.of_all(departing).sparing(kept, going).after_rollout_of(self.forecast.clone());

        let mut steps: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for (dropped, live) in found {
            let step = Step::of(&live);
            // Only a custom resource or a workload can be what those of later stages need.
            let stage =
                matches!(step, Step::CustomResources | Step::Workloads).then_some(Reverse(dropped.stage));
            steps.entry((step, stage)).or_default().push((dropped.request, live));
        }
        let mut finalizing = Vec::new();
        for objects in steps.into_values() {
            if !pruned.failures.is_empty() && self.forecast.is_none() {
                break;
            }
            self.delete_step(&deleter, objects, &mut finalizing, &mut pruned).await;
            deleter.forget_users();
        }
        pruned
    }

    /// Reads the objects, and returns those that are still the release's.
    async fn survey(
        &self,
        deleter: &Deleter,
        dropped: Vec<Dropped>,
        pruned: &mut Pruned,
    ) -> Vec<(Dropped, Live)> {
        let reads =
            stream::iter(dropped).map(|dropped| async move { (deleter.read(&dropped.id).await, dropped) });
        let mut reads = reads.buffer_unordered(self.context.settings.concurrency.into());
        let mut found = Vec::new();
        while let Some((read, mut dropped)) = reads.next().await {
            let unmanaged = self.overrides.is_unmanaged(&dropped.id).then_some(KeepReason::Unmanaged);
            let wanted =
                || self.context.owners.wanted_by(&self.name, &dropped.id).map(KeepReason::HandedOver);
            dropped.request.keep = dropped.request.keep.take().or(unmanaged).or_else(wanted);
            match (read, &dropped.request.keep) {
                (Ok(Some(live)), _)
                    if is_meant(&dropped, &live, &self.name) && !self.staying.contains(&live.uid) =>
                {
                    found.push((dropped, live))
                }
                // A restore gives every object a new UID, and this one must not fall off the list.
                (Ok(Some(live)), _)
                    if dropped.uid.is_some()
                        && live.release.as_deref() == Some(&*self.name)
                        && !self.staying.contains(&live.uid) =>
                {
                    pruned.retained.0.insert(
                        dropped.id,
                        Retention::for_good("was restored or made anew after its delete manifest"),
                    );
                }
                (Ok(_), _) => {}
                // It stays whatever it looks like.
                (Err(_), Some(reason)) => {
                    let retention =
                        Retention { uid: dropped.uid, ..Retention::for_good(&reason.to_string()) };
                    pruned.retained.0.insert(dropped.id, retention);
                }
                (Err(error), None) => drop(pruned.failures.insert(dropped.id, error)),
            }
        }
        found
    }

    /// `finalizing` has the objects of earlier steps that are not gone yet, and whether each is overdue.
    async fn delete_step(
        &self,
        deleter: &Deleter,
        objects: Vec<(DeleteRequest, Live)>,
        finalizing: &mut Vec<(bool, ObjectId, KeepReason)>,
        pruned: &mut Pruned,
    ) {
        let awaited = finalizing.iter().map(|(_, id, _)| id).min().cloned();
        let awaited = &awaited;
        let deletions = stream::iter(objects).map(|(request, live)| async move {
            let request = DeleteRequest { finalizing: awaited.clone(), ..request };
            (deleter.delete(&request, live.clone()).await, request.cause, live)
        });
        let mut results: Vec<(_, Cause, Live)> =
            deletions.buffer_unordered(self.context.settings.concurrency.into()).collect().await;
        results.sort_by(|(.., left), (.., right)| left.id.cmp(&right.id));
        if results.iter().any(|(result, ..)| {
            matches!(result, Ok(Deletion { stays: Some(KeepReason::AwaitsFinalizer(_)), .. }))
        }) {
            let recent = finalizing.iter().filter(|(is_overdue, ..)| !is_overdue);
            pruned.finalizing = recent.map(|(_, id, reason)| (id.clone(), reason.to_string())).collect();
        }
        for (result, cause, live) in results {
            let Deletion { deleted, stays } = match result {
                Ok(deletion) => deletion,
                Err(error) => {
                    pruned.failures.insert(live.id, error);
                    continue;
                }
            };
            pruned.deleted.extend(deleted.then(|| live.id.clone()));
            let Some(reason) = stays else { continue };
            pruned.retained.0.insert(live.id.clone(), Retention::new(&reason, cause, &live.uid));
            match reason {
                KeepReason::Terminating(_) => finalizing.push((live.is_overdue(), live.id, reason)),
                KeepReason::InUse(found) => drop(pruned.uses.insert(found)),
                KeepReason::MayBeInUse(..) => pruned.has_unread_users = true,
                _ => {}
            }
        }
    }
}
