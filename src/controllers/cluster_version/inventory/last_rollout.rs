//! A short record of the last rollout that outlasts the inventory, for the next ClusterVersion of that name.
//!
//! It is kept in `kube-system`, since mainstay's own namespace is lost and restored with the inventory.

use std::{
    collections::{BTreeMap, BTreeSet, HashSet},
    sync::Arc,
};

use k8s_openapi::api::core::v1::Secret;
use serde::{Deserialize, Serialize};
use serde_json::json;
use tokio::sync::watch;

use super::{
    Inventory, Origin, Phase, Progress, Rollback, Run, history, hooks,
    progress::pairs,
    secrets::{data, pack, secret, unpack},
};
use crate::{
    api::{
        cluster_version::{HistoryEntry, HistoryState},
        object_id::{CRD, JOB, NAMESPACE, ObjectId},
        version::Version,
    },
    apply::kinds::holds_data,
    controllers::cluster_version::context::Context,
    k8s::{
        discovery::Resource,
        dynamic_api::{DynamicApi, Propagation},
        error::ApiError,
    },
    manifest::Intent,
    util::{backoff::Backoff, digest::Digest},
};

const HOME: &str = "kube-system";
const LABEL: &str = "mainstay.dev/last-rollout";
const EARLIER_SHAPINGS: usize = 100;
const RETRY: Backoff = Backoff::new(200, 300);

/// Its fields are those of `Progress`.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct LastRollout {
    /// The UID of the ClusterVersion that stored it.
    pub owner: String,
    pub serial: u64,
    pub version: Version,
    pub source: Digest,
    pub origin: Origin,
    pub is_complete: bool,
    history: Vec<HistoryEntry>,
    pub completed_sources: Vec<(Version, Digest)>,
    /// The `shaping` of this version's earlier rollouts that completed, oldest first.
    earlier_shapings: Vec<Digest>,
    /// See `Progress::given_up`.
    pub given_up: Option<Rollback>,
    spent: BTreeSet<ObjectId>,
    #[serde(with = "pairs")]
    runs: BTreeMap<ObjectId, Run>,
    /// See `Inventory::unheld`.
    pub unheld: HashSet<ObjectId>,
    /// See `Contents::adopted`.
    adopted: Option<BTreeSet<ObjectId>>,
    /// See `Inventory::added`.
    pub added: BTreeSet<ObjectId>,
    /// The hooks that it has yet to run.
    pub owed_hooks: BTreeSet<ObjectId>,
    /// See `count_signs`.
    signs: BTreeMap<String, usize>,
    /// The namespaces that have been emptied since, and whether that goes for the whole release.
    emptied: BTreeSet<String>,
    is_removed: bool,
    /// A claim, volume or snapshot of the release was left.
    has_data: bool,
    /// From when a later ClusterVersion finds the record until it has an inventory.
    pub first_request: Option<FirstRequest>,
}

/// What a ClusterVersion was created with. It may be from a backup or an old commit, and so nobody's present wish.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct FirstRequest {
    /// Of its version and image.
    pub digest: Digest,
    /// It had `force`, which has not been unset since.
    pub has_force: bool,
    /// It came with an inventory or a status that is older than the record.
    pub is_outdated: bool,
}

/// For each namespace, how many of the objects show that a release runs there. People spare what holds data.
fn count_signs<'a>(ids: impl Iterator<Item = &'a ObjectId>) -> BTreeMap<String, usize> {
    let mut counts = BTreeMap::new();
    for id in ids.filter(|id| !id.namespace().is_empty() && !id.is(JOB) && !holds_data(id.group_kind())) {
        *counts.entry(id.namespace().into()).or_default() += 1;
    }
    counts
}

impl LastRollout {
    /// `None` for an inventory that may know less than the record which it would replace.
    pub fn of(
        owner: String,
        inventory: &Inventory,
        history: &[HistoryEntry],
        unheld: &HashSet<ObjectId>,
    ) -> Option<Self> {
        let progress = &inventory.progress;
        if progress.is_outdated() || inventory.lacks_manifests() {
            return None;
        }
        let mut spent: BTreeSet<_> = progress.spent.iter().chain(progress.deleting.keys()).cloned().collect();
        let held =
            inventory.contents.target.iter().filter(|manifest| {
                manifest.intent != Intent::Delete && inventory.has_started(manifest.stage)
            });
        held.clone().for_each(|manifest| _ = spent.remove(&manifest.id));
        Some(Self {
            owner,
            serial: progress.serial,
            version: progress.version.clone(),
            source: progress.source,
            origin: progress.origin.clone(),
            history: history.to_vec(),
            completed_sources: progress.completed_sources.clone(),
            is_complete: progress.phase == Phase::Completed,
            earlier_shapings: Vec::new(),
            given_up: progress.given_up().map(|(rollback, _)| rollback.clone()),
            spent,
            runs: progress.runs.clone(),
            unheld: unheld.clone(),
            adopted: inventory.contents.adopted.clone(),
            added: inventory.added(),
            owed_hooks: progress
                .due_hooks
                .iter()
                .filter(|id| hooks::is_owed(Some(inventory), id))
                .cloned()
                .collect(),
            signs: count_signs(held.map(|manifest| &manifest.id)),
            emptied: BTreeSet::new(),
            is_removed: false,
            has_data: false,
            first_request: None,
        })
    }

    /// With what it must remember of the record that it replaces.
    pub fn after(mut self, previous: Option<&Self>) -> Self {
        if let Some(previous) = previous.filter(|previous| previous.version == self.version) {
            let completed = previous.origin.shaping.filter(|_| previous.is_complete);
            let all = previous.earlier_shapings.iter().copied().chain(completed);
            self.earlier_shapings = all.filter(|shaping| Some(*shaping) != self.origin.shaping).collect();
            self.earlier_shapings.drain(..self.earlier_shapings.len().saturating_sub(EARLIER_SHAPINGS));
        }
        self
    }

    /// Whether that rollout has values or patches which others have replaced since, for good.
    pub fn has_replaced(&self, Progress { version, origin, .. }: &Progress) -> bool {
        self.is_complete
            && self.version == *version
            && origin.shaping.is_some_and(|shaping| self.earlier_shapings.contains(&shaping))
    }

    /// Whether the manifests are lost, and no later rollout is known.
    pub fn tells_more_than(&self, held: Option<&Inventory>, history: &[HistoryEntry]) -> bool {
        held.is_none_or(|held| held.lacks_manifests() && !held.progress.is_outdated())
            && self.serial >= Inventory::last_serial(held, history)
    }

    /// Replaces a history that ends earlier. Where the release has gone with its data, an empty one stays.
    pub fn complete_history(&self, known: &mut Vec<HistoryEntry>) {
        let reach = |history: &[HistoryEntry]| {
            history.first().map(|newest| (history::serial(history), newest.state == HistoryState::Completed))
        };
        let is_restored = !known.is_empty() || self.first_request.is_some_and(|first| first.is_outdated);
        if reach(known) < reach(&self.history) && (is_restored || !self.is_removed || self.has_data) {
            known.clone_from(&self.history);
        }
    }

    /// For a new ClusterVersion, which finds these objects. Where most have gone, and all workloads, an install needs its Jobs.
    pub fn compare_with(&mut self, labelled: &[ObjectId]) {
        let left = count_signs(labelled.iter());
        let workloads = labelled.iter().filter(|id| id.is_workload() && !self.unheld.contains(id));
        let running: HashSet<&str> = workloads.map(ObjectId::namespace).collect();
        self.is_removed = (running.is_empty()
            && left.values().sum::<usize>() * 2 < self.signs.values().sum())
            || labelled.iter().all(|id| id.is(JOB) || id.is(NAMESPACE));
        self.has_data =
            labelled.iter().any(|id| holds_data(id.group_kind()) && !id.is(NAMESPACE) && !id.is(CRD));
        let emptied = self.signs.iter().filter(|(namespace, had)| {
            !running.contains(namespace.as_str()) && left.get(*namespace).unwrap_or(&0) * 2 < **had
        });
        self.emptied = emptied.map(|(namespace, _)| namespace.clone()).collect();
    }

    /// A Job that has its namespace to itself goes by the release as a whole.
    fn is_undone(&self, job: &ObjectId) -> bool {
        self.emptied.contains(job.namespace())
            || (self.is_removed && !self.signs.contains_key(job.namespace()))
    }

    /// Of an object that mainstay has labelled. What is left in an emptied namespace does not count.
    pub fn has_held(&self, id: &ObjectId) -> bool {
        !self.unheld.contains(id) && !self.is_removed && !self.emptied.contains(id.namespace())
    }

    /// The same, if it was not there before.
    pub fn has_made(&self, id: &ObjectId) -> bool {
        self.has_held(id) && self.adopted.as_ref().is_some_and(|adopted| !adopted.contains(id))
    }

    pub fn has_succeeded(&self, job: &ObjectId) -> bool {
        !self.is_undone(job) && self.runs.get(job).is_some_and(|run| run.failure.is_none())
    }

    /// Whether that has the same version, files, values and patches.
    pub fn is_of(&self, version: &Version, source: Digest, origin: &Origin) -> bool {
        (&self.version, self.source, self.origin.shaping) == (version, source, origin.shaping)
    }

    pub fn is_same_release(&self, progress: &Progress) -> bool {
        self.is_of(&progress.version, progress.source, &progress.origin)
    }

    /// Whether a rollout of the same release would have nothing left to do.
    pub fn is_whole(&self) -> bool {
        self.is_complete && !self.is_removed && self.emptied.is_empty()
    }

    /// For a backup that was taken during this very rollout, which has gone on since.
    pub fn catch_up(&self, backup: &mut Progress) {
        if self.serial != backup.serial {
            return;
        }
        self.add_to(backup);
        if self.is_complete {
            backup.phase = backup.phase.max(Phase::Pruning);
        }
    }

    /// Keeps its Jobs and delete manifests from acting again.
    pub(super) fn add_to(&self, progress: &mut Progress) {
        progress.spent.extend(self.spent.iter().cloned());
        progress.runs.extend(self.runs.clone());
        progress.runs.retain(|id, _| !self.is_undone(id));
    }
}

fn locate(context: &Context, release: &str) -> (DynamicApi, String) {
    (context.client.api(&Resource::of::<Secret>(), HOME), format!("mainstay-last-rollout-{release}"))
}

/// A cluster may keep even its administrators out of `kube-system`, and mainstay must work there too.
pub async fn load(context: &Context, release: &str) -> Result<Option<LastRollout>, ApiError> {
    let (secrets, name) = locate(context, release);
    match secrets.get(&name).await {
        Err(error) if error.is_lack_of_rights() => Ok(None),
        found => Ok(found?.and_then(|secret| unpack(&data(&secret)))),
    }
}

/// Stores each new record. No step waits for that, so a failure holds up no rollback.
pub async fn keep(
    context: Arc<Context>,
    release: Arc<str>,
    mut latest: watch::Receiver<Option<LastRollout>>,
) {
    let (secrets, name) = locate(&context, &release);
    while latest.changed().await.is_ok() {
        for failures in 1.. {
            let packed = pack(&*latest.borrow_and_update(), 0);
            let write = async {
                secrets.apply(&name, &secret(&name, json!({LABEL: &*release}), None, &packed?)).await
            };
            let Err(error) = write.await else { break };
            tracing::warn!(%error, "cannot store Secret {HOME}/{name}; an outdated backup may pass as current");
            tokio::time::sleep(RETRY.wait(failures, error.retry_after)).await;
        }
    }
}

pub async fn delete(context: &Context, release: &str) -> Result<(), ApiError> {
    let (secrets, name) = locate(context, release);
    match secrets.delete(&name, json!({}), Propagation::Background).await {
        Err(error) if error.is_lack_of_rights() => Ok(()),
        deleted => deleted.map(drop),
    }
}

#[cfg(test)]
mod tests {
    use jiff::Timestamp;

    use super::*;
    use crate::{
        controllers::cluster_version::inventory::{Findings, Release},
        manifest::tests::select_files,
    };

    #[test]
    fn a_release_is_removed_once_most_of_what_its_namespaces_held_has_gone() {
        let id = |word: &str| match word {
            "job" => ObjectId::new(JOB, "default", word),
            "namespace" => ObjectId::new(NAMESPACE, "", word),
            "role" => ObjectId::new(("rbac.authorization.k8s.io", "ClusterRole"), "", word),
            "db" => ObjectId::new(("apps", "StatefulSet"), "default", word),
            "claim" => ObjectId::new(("", "PersistentVolumeClaim"), "default", word),
            _ => ObjectId::new(("", "ConfigMap"), "default", word),
        };
        let file = |word: &str| {
            let id = id(word);
            let (group, kind) = id.group_kind();
            let version = format!("{group}/v1");
            let object = json!({"apiVersion": version.trim_start_matches('/'), "kind": kind, "metadata": {"name": word}});
            (format!("{word}.json"), object.to_string())
        };
        for (held, left, expected) in [
            ("a b job role", "a b role", false),
            ("a b job role", "a", false),
            ("a b c role", "a role", true),
            ("a claim job role", "claim job role", true),
            ("a b c db", "db", false),
            ("role", "role", false),
            ("namespace job", "namespace job", true),
            ("a", "", true),
        ] {
            let files: Vec<_> = held.split(' ').map(file).collect();
            let release = Release::of(select_files(&files).unwrap().manifests);
            let inventory =
                Inventory::accept(None, release, &[], &Findings::default(), Timestamp::UNIX_EPOCH);
            let mut last =
                LastRollout::of(String::new(), &inventory.in_force(), &[], &HashSet::new()).unwrap();
            last.compare_with(&left.split_whitespace().map(id).collect::<Vec<_>>());
            assert_eq!(last.is_removed, expected, "{left} of {held}");
        }
    }
}
