//! Keeps an inventory in Secrets, because a release may hold Secrets itself.
//!
//! The contents are gzipped JSON, cut into parts that are named by their digest and never change.
//! One head names the parts and holds the progress, so that writing the head commits everything.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
};

use k8s_openapi::{api::core::v1::Secret, apimachinery::pkg::apis::meta::v1::OwnerReference};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{
    Contents, Inventory, LastRollout, Phase, Progress, history,
    migration::migrate,
    secrets::{
        FORMAT, FORMAT_ANNOTATION, PART_BYTES, UNPACKED_BYTES, data, fault, pack, secret, secrets, unpack,
    },
};
use crate::{
    api::{
        cluster_version::HistoryEntry,
        object_id::{ObjectId, SECRET},
    },
    apply::cached_object::{CachedObject, is_older},
    controllers::cluster_version::{cache::Informer, context::Context},
    k8s::{
        discovery::Resource,
        dynamic_api::DynamicApi,
        error::{ApiError, Class},
        informer::Filter,
    },
    util::{digest::Digest, json::Json, task::off_thread},
};

pub const INVENTORY_LABEL: &str = "mainstay.dev/inventory";
pub(super) const CONTENTS_LABEL: &str = "mainstay.dev/contents";

#[derive(Serialize, Deserialize)]
struct Head {
    /// The UID of the ClusterVersion that stored it.
    owner: String,
    #[serde(flatten)]
    parts: Parts,
    progress: Progress,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
struct Parts {
    contents: Digest,
    parts: usize,
}

pub struct Store {
    context: Arc<Context>,
    secrets: DynamicApi,
    owner: OwnerReference,
    /// The parts that the stored head names, and the serial they were written for.
    stored: Option<(Parts, (u64, u64))>,
    /// Parts of earlier releases may be left.
    pub untidy: bool,
    /// It was restored from a backup, and the next save makes it this ClusterVersion's.
    pub needs_takeover: bool,
    informer: Arc<Informer>,
    /// What each Secret of the inventory must hold.
    expected: BTreeMap<ObjectId, Arc<CachedObject>>,
}

#[derive(Default)]
pub struct Loaded {
    pub inventory: Option<Inventory>,
    /// Part or all of the inventory is lost, so what it listed can no longer be pruned.
    pub damaged: bool,
    /// An earlier ClusterVersion's inventory was there, and later rollouts are known.
    pub is_outdated_backup: bool,
}

impl Store {
    pub fn new(context: Arc<Context>, owner: OwnerReference) -> Self {
        let secrets = secrets(&context);
        let informer = context.cache.informer(Resource::of::<Secret>(), Filter::labelled(INVENTORY_LABEL));
        Self {
            context,
            secrets,
            owner,
            stored: None,
            untidy: false,
            needs_takeover: false,
            informer,
            expected: BTreeMap::new(),
        }
    }

    fn id(&self, name: &str) -> ObjectId {
        ObjectId::new(SECRET, &self.context.namespace, name)
    }

    pub fn head(&self) -> ObjectId {
        self.id(&head_name(&self.owner.name))
    }

    /// Moves whenever the head does.
    pub fn fingerprint(&self) -> Option<Digest> {
        self.informer.live(&self.head()).map(|head| head.content)
    }

    /// Whether the watch shows a Secret as other than it was last read or written.
    pub fn seems_damaged(&self) -> bool {
        let differs = |(id, expected): (&ObjectId, &Arc<CachedObject>)| match self.informer.entry(id) {
            Some(seen) if is_older(&seen.cached.resource_version, &expected.resource_version) => false,
            Some(seen) => seen.gone || seen.cached.content != expected.content,
            None => true,
        };
        self.informer.lists().is_ok() && self.expected.iter().any(differs)
    }

    /// Asks the server, since a list may be older than a write. After `false`, the next save writes everything.
    pub async fn verify(&mut self) -> Result<bool, ApiError> {
        for (id, expected) in &self.expected {
            let lists = self.informer.lists().unwrap_or_default();
            let live = self.secrets.get(id.name()).await?.map(|secret| CachedObject::of(&secret));
            let Some(live) = live.filter(|live| live.content == expected.content) else {
                self.stored = None;
                return Ok(false);
            };
            self.informer.record(id, live.into(), lists);
        }
        Ok(true)
    }

    async fn get(&mut self, name: &str) -> Result<Option<Value>, ApiError> {
        let lists = self.informer.lists();
        let secret = self.secrets.get(name).await?;
        secret.iter().for_each(|secret| self.expect(name, secret, &lists));
        Ok(secret)
    }

    fn expect(&mut self, name: &str, secret: &Value, lists: &Result<u64, Option<String>>) {
        let cached = Arc::new(CachedObject::of(secret));
        lists.iter().for_each(|lists| self.informer.record(&self.id(name), cached.clone(), *lists));
        self.expected.insert(self.id(name), cached);
    }

    fn part_name(&self, contents: Digest, index: usize) -> String {
        format!("inventory-{}-{contents}-{index}", self.owner.name)
    }

    /// `history` is that of the status.
    pub async fn load(
        &mut self,
        history: &[HistoryEntry],
        last: Option<&LastRollout>,
    ) -> Result<Loaded, ApiError> {
        self.expected.clear();
        let Some(secret) = self.get(&head_name(&self.owner.name)).await? else {
            return Ok(Loaded::default());
        };
        if let Some(format) =
            secret["metadata"]["annotations"][FORMAT_ANNOTATION].as_str().filter(|format| *format != FORMAT)
        {
            let message = format!(
                "Secret {} has format {format}, which needs a newer mainstay",
                head_name(&self.owner.name)
            );
            return Err(ApiError::new(Class::Malformed, message));
        }
        let Some(Head { owner, parts, mut progress }) = unpack(&data(&secret)) else {
            return Ok(Loaded { damaged: true, ..Loaded::default() });
        };
        // It goes with a deleted ClusterVersion of the same name. A restored one has lost its owners.
        let owners = secret["metadata"]["ownerReferences"].items();
        if owner != self.owner.uid && owners.iter().any(|other| other["uid"] != *self.owner.uid) {
            self.expected.clear();
            return Ok(Loaded::default());
        }
        // The status and the record are written after the inventory, so this one would undo what came since.
        let is_backup = owner != self.owner.uid;
        let recorded = last.filter(|_| is_backup).map_or(0, |last| last.serial);
        if progress.serial < history::serial(history).max(recorded) {
            return Ok(Loaded { inventory: None, damaged: true, is_outdated_backup: is_backup });
        }
        let bytes = parts.parts.saturating_mul(PART_BYTES).min(UNPACKED_BYTES as usize);
        let _share = self.context.budgets.for_inventory(bytes).await;
        let mut packed = Vec::with_capacity(bytes);
        for index in 0..parts.parts {
            let Some(part) = self.get(&self.part_name(parts.contents, index)).await? else { break };
            packed.extend(data(&part));
        }
        let mut contents: Option<Contents> =
            off_thread(move || unpack(&packed).map(without_copies)).await.map_err(fault)?;
        self.stored = Some((parts, progress.contents_version()));
        self.untidy = contents.is_some() && progress.phase != Phase::Completed;
        contents.iter_mut().for_each(|contents| migrate(&mut progress, contents));
        if is_backup {
            (self.stored, self.needs_takeover, progress.forced_generation) = (None, contents.is_some(), None);
        }
        // Even without its contents, the head still says which Jobs have run.
        Ok(Loaded {
            damaged: contents.is_none(),
            inventory: Some(Inventory::new(progress, contents.unwrap_or_default())),
            is_outdated_backup: false,
        })
    }

    /// Whether there is an inventory now, where `load` found none. An outdated one is news only once.
    pub async fn has_appeared(&mut self, history: &[HistoryEntry], last: Option<&LastRollout>) -> bool {
        let is_unaware = last.and_then(|last| last.first_request).is_some_and(|first| !first.is_outdated);
        let is_news =
            |loaded: Loaded| loaded.inventory.is_some() || (loaded.is_outdated_backup && is_unaware);
        self.informer.live(&self.head()).is_some() && self.load(history, last).await.is_ok_and(is_news)
    }

    pub async fn save(&mut self, inventory: &Inventory) -> Result<(), ApiError> {
        let serial = inventory.progress.contents_version();
        let known = self.stored.filter(|(_, stored)| *stored == serial).map(|(parts, _)| parts);
        let parts = match known {
            Some(parts) => parts,
            None => {
                self.stored = None;
                self.save_parts(inventory.contents.clone()).await?
            }
        };
        let head = Head { owner: self.owner.uid.clone(), parts, progress: inventory.progress.clone() };
        // Once `autoUpdate` has led on, only the head says what the spec stands for, so it must outlast the spec.
        let is_owned = inventory.progress.auto_update_from.is_none();
        self.put(
            &head_name(&self.owner.name),
            json!({INVENTORY_LABEL: self.owner.name}),
            &pack(&head, 0)?,
            is_owned,
        )
        .await?;
        (self.stored, self.needs_takeover) = (Some((parts, serial)), false);
        if known.is_none() {
            let current: Vec<ObjectId> = (0..parts.parts)
                .map(|index| self.id(&self.part_name(parts.contents, index)))
                .chain([self.head()])
                .collect();
            self.expected.retain(|id, _| current.contains(id));
            self.untidy = true;
        }
        Ok(())
    }

    /// Deletes the parts that the head no longer names.
    pub async fn tidy(&mut self) -> Result<(), ApiError> {
        if let Some((parts, _)) = self.stored {
            let outdated = format!(
                "{INVENTORY_LABEL}={},{CONTENTS_LABEL},{CONTENTS_LABEL}!={}",
                self.owner.name, parts.contents
            );
            self.secrets.delete_labelled(&outdated).await?;
        }
        self.untidy = false;
        Ok(())
    }

    async fn save_parts(&mut self, contents: Arc<Contents>) -> Result<Parts, ApiError> {
        let fallback = contents.fallback.iter().flat_map(|release| &release.manifests);
        let all =
            contents.target.iter().chain(&contents.carried).chain(&contents.awaiting_prune).chain(fallback);
        let bytes = all.map(|manifest| manifest.bytes()).sum();
        let _share = self.context.budgets.for_inventory(PART_BYTES.max(bytes)).await;
        let packed = off_thread(move || pack(&contents, bytes)).await.map_err(fault)??;
        let digest = Digest::of([&packed]);
        for (index, part) in packed.chunks(PART_BYTES).enumerate() {
            let labels = json!({INVENTORY_LABEL: self.owner.name, CONTENTS_LABEL: digest});
            self.put(&self.part_name(digest, index), labels, part, true).await?;
        }
        Ok(Parts { contents: digest, parts: packed.len().div_ceil(PART_BYTES) })
    }

    async fn put(&mut self, name: &str, labels: Value, bytes: &[u8], is_owned: bool) -> Result<(), ApiError> {
        let secret = secret(name, labels, is_owned.then_some(&self.owner), bytes);
        let (lists, client) = (self.informer.lists(), &self.context.client);
        let stored =
            client.creating_namespace(&self.context.namespace, || self.secrets.apply(name, &secret)).await?.1;
        self.expect(name, &stored, &lists);
        Ok(())
    }
}

/// Of the Secret that changes with every step of that ClusterVersion.
pub fn head_name(release: &str) -> String {
    format!("inventory-{release}")
}

/// The last completed release shares its manifests with those in force, which JSON cannot say.
fn without_copies(mut contents: Contents) -> Contents {
    let in_force = contents.target.iter().chain(&contents.carried);
    let in_force: HashMap<_, _> = in_force.map(|manifest| (&manifest.id, manifest)).collect();
    for manifest in contents.fallback.iter_mut().flat_map(|release| &mut release.manifests) {
        if let Some(same) = in_force.get(&manifest.id).filter(|known| **known == manifest) {
            *manifest = Arc::clone(same);
        }
    }
    contents
}
