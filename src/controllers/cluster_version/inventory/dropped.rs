//! Which objects a release no longer has, and on what terms each may be deleted.

use std::{
    collections::{BTreeSet, HashSet},
    sync::Arc,
};

use super::{Contents, Inventory, Phase};
use crate::{
    api::object_id::ObjectId,
    apply::{
        delete::{Cause, DeleteRequest, keep_reason::KeepReason, retention::Retention},
        managed_fields::rules::replicas,
        request::{Fate, Fates, ReleaseFacts},
    },
    manifest::{Intent, Manifest, is_builtin_group, overrides::Overrides, stage::Stage},
};

/// An object that the target no longer has.
pub struct Dropped {
    pub id: ObjectId,
    pub stage: Stage,
    pub request: DeleteRequest,
    /// If set, only this very object is meant, whatever its label.
    pub uid: Option<Box<str>>,
}

impl Inventory {
    /// What is to be pruned, and what has been retained so far.
    pub fn dropped(&self) -> Vec<Dropped> {
        let Contents { target, carried, awaiting_prune, fallback, adopted, .. } = &*self.contents;
        let (deleting, held): (Vec<_>, Vec<_>) =
            target.iter().partition(|manifest| manifest.intent == Intent::Delete);
        let named: HashSet<&ObjectId> = deleting.iter().map(|manifest| &manifest.id).collect();
        // Where a delete manifest has not acted, what a release made under that name is pruned instead.
        let is_yet_to_act =
            |id: &&ObjectId| self.progress.phase < Phase::Pruning && self.progress.deletes(id);
        let mut seen: HashSet<&ObjectId> = held
            .iter()
            .map(|manifest| &manifest.id)
            .chain(named.iter().copied().filter(is_yet_to_act))
            .collect();

        let completed =
            fallback.iter().filter(|_| !self.progress.is_way_back()).flat_map(|last| &last.manifests);
        let completed: HashSet<&ObjectId> = completed
            .filter(|manifest| manifest.intent != Intent::Delete)
            .map(|manifest| &manifest.id)
            .collect();
        let from_manifest = |manifest: &Arc<Manifest>| {
            let create_only = (manifest.intent == Intent::CreateOnly).then_some(KeepReason::CreateOnly);
            let request = DeleteRequest {
                keep: manifest.keep.then_some(KeepReason::Marked(None)).or(create_only),
                adopted: adopted.as_ref().is_none_or(|adopted| adopted.contains(&manifest.id)),
                may_prune_adopted: completed.contains(&manifest.id),
                ..DeleteRequest::new(Cause::Prune)
            };
            Dropped { id: manifest.id.clone(), stage: manifest.stage, request, uid: None }
        };
        // A deletion that a delete manifest began ends with the last release that has the manifest.
        let is_named =
            |(id, retention): &(&ObjectId, &Retention)| retention.uid.is_some() && named.contains(id);
        let from_retention = |entry: (&ObjectId, &Retention)| {
            let (id, Retention { reason, pending, uid }) = entry;
            let request = match (is_named(&entry), *pending) {
                (true, Some(cause)) | (false, Some(cause @ Cause::Prune)) => {
                    DeleteRequest { may_prune_adopted: true, ..DeleteRequest::new(cause) }
                }
                (true, None) => DeleteRequest {
                    keep: Some(KeepReason::Earlier(reason.clone())),
                    ..DeleteRequest::new(Cause::DeleteManifest)
                },
                (false, pending) => {
                    let reason = if pending.is_some() { "its delete manifest was withdrawn" } else { reason };
                    DeleteRequest {
                        keep: Some(KeepReason::Earlier(reason.into())),
                        ..DeleteRequest::new(Cause::Prune)
                    }
                }
            };
            Dropped {
                id: id.clone(),
                stage: Stage::Last,
                request,
                uid: uid.clone().filter(|_| is_named(&entry)),
            }
        };
        let (by_uid, by_label): (Vec<_>, Vec<_>) = self.progress.retained.0.iter().partition(is_named);
        let mut dropped: Vec<Dropped> =
            by_uid.into_iter().filter(|(id, _)| seen.insert(id)).map(from_retention).collect();
        dropped.extend(
            carried
                .iter()
                .chain(awaiting_prune)
                .filter(|manifest| seen.insert(&manifest.id))
                .map(from_manifest),
        );
        let is_abandoned = |manifest: &&Arc<Manifest>| {
            self.progress.unfinished_hooks.contains(&manifest.id) && self.progress.skips_hook(manifest)
        };
        dropped.extend(target.iter().filter(is_abandoned).map(from_manifest));
        dropped.extend(by_label.into_iter().filter(|(id, _)| seen.insert(id)).map(from_retention));
        dropped
    }

    /// What unfinished upgrades have made, and going back would prune.
    pub(super) fn added(&self) -> BTreeSet<ObjectId> {
        let Contents { target, fallback: Some(last), adopted: Some(adopted), .. } = &*self.contents else {
            return BTreeSet::new();
        };
        let manifests = || target.iter().map(Arc::as_ref).chain(self.earlier());
        let is_to_stay = |manifest: &&Manifest| manifest.keep || manifest.intent == Intent::CreateOnly;
        let completed = last.manifests.iter().filter(|manifest| manifest.intent != Intent::Delete);
        let staying: HashSet<&ObjectId> = manifests()
            .filter(is_to_stay)
            .chain(completed.map(Arc::as_ref))
            .map(|manifest| &manifest.id)
            .chain(adopted)
            .collect();
        self.taken().difference(&staying).copied().cloned().collect()
    }

    pub fn facts(&self, overrides: &Overrides) -> ReleaseFacts {
        let is_autoscaler = |manifest: &&Arc<Manifest>| {
            manifest.intent != Intent::Delete && replicas::AUTOSCALERS.contains(&manifest.id.group_kind())
        };
        let autoscalers = self.contents.target.iter().filter(is_autoscaler);
        let autoscaled =
            autoscalers.map(|manifest| replicas::target(&manifest.object(), manifest.id.namespace()));
        ReleaseFacts { fates: self.fates(overrides), autoscaled: autoscaled.collect() }
    }

    /// What becomes of the release's custom resources.
    fn fates(&self, overrides: &Overrides) -> Fates {
        let stated = self.contents.target.iter().filter_map(|manifest| match manifest.intent {
            Intent::Hold => Some((manifest.id.clone(), Fate::Applied)),
            Intent::Delete if self.progress.deletes(&manifest.id) => {
                Some((manifest.id.clone(), Fate::Deleted(DeleteRequest::new(Cause::DeleteManifest).into())))
            }
            _ => None,
        });
        let dropped =
            self.dropped().into_iter().map(|dropped| (dropped.id, Fate::Deleted(dropped.request.into())));
        stated
            .chain(dropped)
            .filter(|(id, _)| !is_builtin_group(id.group_kind().0) && !overrides.is_unmanaged(id))
            .collect()
    }
}
