//! The objects that a release no longer has and that a guard has kept.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::{
    api::object_id::ObjectId,
    apply::delete::{Cause, retention::Retention},
};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(from = "Stored", into = "Stored")]
pub struct Retained(pub BTreeMap<ObjectId, Retention>);

impl Retained {
    pub fn add_strays(&mut self, labelled: &[ObjectId]) {
        for id in labelled {
            self.0
                .entry(id.clone())
                .or_insert_with(|| Retention::for_good("was in an inventory that is lost"));
        }
    }

    /// For what an unfinished upgrade made under an inventory that is lost.
    pub fn add_abandoned<'a>(&mut self, ids: impl Iterator<Item = &'a ObjectId>) {
        let reason = "an unfinished upgrade made it, so it is pruned unless a guard keeps it";
        let retention = Retention { pending: Some(Cause::Prune), ..Retention::for_good(reason) };
        self.0.extend(ids.map(|id| (id.clone(), retention.clone())));
    }

    /// Those that are the release's own, and not just named by one of its delete manifests.
    pub fn labelled(&self) -> impl Iterator<Item = &ObjectId> {
        self.0.iter().filter(|(_, retention)| retention.uid.is_none()).map(|(id, _)| id)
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
