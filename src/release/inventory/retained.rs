//! The objects that a release no longer has and that a guard has kept.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::{
    api::object_id::ObjectId,
    apply::delete::{Cause, reason::Reason},
};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(from = "Stored", into = "Stored")]
pub struct Retained(pub BTreeMap<ObjectId, Retention>);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Retention {
    pub reason: String,
    /// The deletion is put off, and is tried again. Otherwise the object stays for good.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pending: Option<Cause>,
    /// The object that a delete manifest met. Whatever takes its name later is someone else's.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub uid: Option<Box<str>>,
}

impl Retained {
    /// Those that are the release's own, and not just named by one of its delete manifests.
    pub fn labelled(&self) -> impl Iterator<Item = &ObjectId> {
        self.0.iter().filter(|(_, retention)| retention.uid.is_none()).map(|(id, _)| id)
    }
}

impl Retention {
    pub fn new(reason: &Reason, cause: Cause, uid: &str) -> Self {
        let is_by_uid = cause == Cause::DeleteManifest;
        let is_pending = reason.is_temporary() || (is_by_uid && matches!(reason, Reason::Terminating(_)));
        Self {
            reason: reason.to_string(),
            pending: is_pending.then_some(cause),
            uid: is_by_uid.then(|| uid.into()),
        }
    }

    pub fn for_good(reason: &str) -> Self {
        Self { reason: reason.into(), pending: None, uid: None }
    }
}

/// Format 1 began with the identities alone, so the rest is a second list in the same order.
#[derive(Serialize, Deserialize)]
struct Stored {
    retained: Vec<ObjectId>,
    #[serde(default)]
    retentions: Vec<Retention>,
}

impl From<Stored> for Retained {
    fn from(Stored { retained, retentions }: Stored) -> Self {
        let unexplained = std::iter::repeat(Retention::for_good("an earlier release kept it"));
        Self(retained.into_iter().zip(retentions.into_iter().chain(unexplained)).collect())
    }
}

impl From<Retained> for Stored {
    fn from(Retained(entries): Retained) -> Self {
        let (retained, retentions) = entries.into_iter().unzip();
        Self { retained, retentions }
    }
}
