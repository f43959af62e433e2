//! A write to make for one object, and what came of it.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

use serde_json::Value;

use super::{
    cached_object::CachedObject,
    delete::{DeleteRequest, Deleter, retention::Retention},
    health::pod::Pod,
    managed_fields::{field_set::Path, ownership::Drift},
};
use crate::{api::object_id::ObjectId, k8s::discovery::Resource, manifest::Manifest, util::digest::Digest};

pub struct ApplyRequest {
    pub release: Arc<str>,
    pub manifest: Arc<Manifest>,
    pub resource: Arc<Resource>,
    /// The object as the cache has it.
    pub live: Option<Arc<CachedObject>>,
    /// All of that same state, where a watch has just brought it. It saves a read.
    pub seen: Option<Value>,
    pub policy: ApplyPolicy,
    /// Shared with the writes beside this one, so that the cluster is read once for all of them.
    pub deleter: Option<Arc<Deleter>>,
    pub release_facts: Arc<ReleaseFacts>,
}

/// What a write must know of the release's other objects.
#[derive(Default)]
pub struct ReleaseFacts {
    /// For a CRD, to tell whose fields a narrower schema would cost.
    pub fates: Fates,
    /// What its autoscalers target.
    pub autoscaled: HashSet<ObjectId>,
}

pub type Fates = HashMap<ObjectId, Fate>;

/// An autoscaler, as it was when a write left the replica count to it.
pub struct Autoscaler {
    pub resource: Arc<Resource>,
    pub id: ObjectId,
    pub content: Digest,
}

/// What the release does with one of its custom resources.
pub enum Fate {
    Applied,
    /// Unless a guard keeps it.
    Deleted(Box<DeleteRequest>),
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct ApplyPolicy {
    pub options: ApplyOptions,
    /// Only find out whether the object has drifted.
    pub inspect: bool,
    /// This process has held the object before, so whatever stands in its place is not adopted.
    pub held_before: bool,
    /// The object has moved away from what this very manifest produced.
    pub drifted: bool,
    /// The rollout under way brings this manifest, and it has not been applied yet.
    pub new_manifest: bool,
    /// A Job that has ended must not be created again.
    pub never_create: bool,
    /// The UID of a Job that ended in an earlier rollout, to delete so that it runs again.
    pub discard: Option<Box<str>>,
    /// An earlier write has deleted the object in order to replace it.
    pub is_replacing: bool,
    pub on_data_loss: OnDataLoss,
    /// Leave what people have added. A dry run then gets the server's own answer, and no prediction.
    pub keeps_additions: bool,
    /// In place of a write, delete this pod of the workload. See `health::stuck_pod`.
    pub stuck_pod: Option<Arc<Pod>>,
}

/// What to do about a CRD that would drop fields which objects hold.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum OnDataLoss {
    /// On the way back and in a repair, which nobody can refuse.
    #[default]
    KeepLive,
    Refuse,
    Proceed,
}

/// `before` is null for an object that does not exist.
pub struct Diff {
    pub before: Value,
    pub after: Value,
}

/// What shapes a write besides the manifest.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ApplyOptions {
    pub ignored_fields: Vec<String>,
    /// A Job gets its `ttlSecondsAfterFinished` only once its end is recorded, or it could vanish
    /// with its result while mainstay is down.
    pub withhold_ttl: bool,
    /// The object that a delete manifest is about. With none, it only finds out which that is.
    pub delete_uid: Option<Box<str>>,
}

/// The words that logs, events and metrics share.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Outcome {
    Created,
    Changed,
    Unchanged,
    Replaced,
    Deleted,
}

impl Outcome {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Created => "created",
            Self::Changed => "changed",
            Self::Unchanged => "unchanged",
            Self::Replaced => "replaced",
            Self::Deleted => "deleted",
        }
    }
}

pub enum Applied {
    Done(ApplyResult),
    /// Nothing can be written until the object changes, for this reason.
    Postponed(String),
    /// It is deleted, and is to be created again once it has gone.
    Replacing,
    /// The UID of the object that a delete manifest names, to be stored before it is deleted.
    Found(Box<str>),
    PodDeleted(Arc<Pod>),
}

impl Applied {
    pub(super) fn without_diff(self) -> Self {
        match self {
            Self::Done(done) => Self::Done(ApplyResult { diff: None, ..done }),
            other => other,
        }
    }
}

pub struct ApplyResult {
    pub outcome: Outcome,
    /// The server's answer, with its defaults and its webhooks' changes: the settled state.
    pub live: Option<Arc<CachedObject>>,
    pub drift: Drift,
    /// Additions that the server would not let go.
    pub irremovable: Vec<Path>,
    pub diff: Option<Box<Diff>>,
    /// Why the object is not deleted, or a CRD is left as it is.
    pub retention: Option<Retention>,
    /// The fields that a waiver let a CRD drop.
    pub lost_fields: Option<String>,
    pub autoscaler: Option<Arc<Autoscaler>>,
}

impl ApplyResult {
    pub fn new(outcome: Outcome, live: Option<CachedObject>) -> Self {
        Self {
            outcome,
            live: live.map(Arc::new),
            drift: Drift::default(),
            irremovable: Vec::new(),
            diff: None,
            retention: None,
            lost_fields: None,
            autoscaler: None,
        }
    }
}
