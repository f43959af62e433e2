//! A write to make for one object, and what came of it.

use std::sync::Arc;

use serde_json::Value;

use crate::{
    cluster::discovery::Resource,
    payload::manifest::Manifest,
    release::fields::{field_set::Path, observed::Observed, ownership::Drift},
};

pub struct Order {
    pub release: Arc<str>,
    pub manifest: Arc<Manifest>,
    pub resource: Arc<Resource>,
    /// The object as the cache has it.
    pub live: Option<Arc<Observed>>,
    pub plan: Plan,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Plan {
    pub terms: Terms,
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
    /// The UID of a Job that failed in an earlier rollout, to delete so that it runs again.
    pub discard: Option<Box<str>>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Mode {
    Write,
    /// A dry run, in as few requests as the write would take.
    Rehearse,
    /// A dry run that also answers the object before and after.
    Preview,
    /// The same answer from the live object alone, for when the server cannot be asked yet.
    Guess,
}

/// `before` is null for an object that does not exist.
pub struct Preview {
    pub before: Value,
    pub after: Value,
}

/// What shapes a write besides the manifest.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Terms {
    pub ignored_fields: Vec<String>,
    /// A Job gets its `ttlSecondsAfterFinished` only once its end is recorded, or it could vanish
    /// with its result while mainstay is down.
    pub withhold_ttl: bool,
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

pub enum Written {
    Done(Done),
    /// Nothing can be written until the object changes, for this reason.
    Postponed(&'static str),
}

pub struct Done {
    pub outcome: Outcome,
    /// The server's answer, with its defaults and its webhooks' changes: the settled state.
    pub live: Option<Arc<Observed>>,
    pub drift: Drift,
    /// Additions that the server would not let go.
    pub irremovable: Vec<Path>,
    pub preview: Option<Box<Preview>>,
}

impl Done {
    pub fn new(outcome: Outcome, live: Option<Observed>) -> Self {
        Self {
            outcome,
            live: live.map(Arc::new),
            drift: Drift::default(),
            irremovable: Vec::new(),
            preview: None,
        }
    }
}
