//! Why an object was not deleted, in the words that plans, events and status share.

use std::{fmt, sync::Arc};

use super::users::Use;
use crate::{
    api::object_id::ObjectId,
    util::text::{printable, some_of},
};

pub const TERMINATING: &str = "is deleted and waits for its finalizers";
const UNTIL_FREE: &str = "; it goes once it is free";
const UNTIL_NAMED: &str = ", so only a delete manifest removes it";

/// A reason without its word on what comes next, for when the release is no longer held.
pub fn without_outlook(reason: &str) -> &str {
    reason.trim_end_matches(UNTIL_FREE).trim_end_matches(UNTIL_NAMED)
}

#[derive(Clone, Debug, PartialEq)]
pub enum KeepReason {
    /// It is deleted, and these finalizers hold it.
    Terminating(Vec<String>),
    OtherRelease(Arc<str>),
    HoldsOtherReleases(ObjectId, Arc<str>),
    HandedOver(Arc<str>),
    HoldsData,
    OwnsData(ObjectId),
    HoldsMarked(ObjectId),
    ForeignKeys(Vec<String>),
    /// The mark's key, if the live object shows it.
    Marked(Option<&'static str>),
    CreateOnly,
    Unmanaged,
    Adopted,
    NeverApplied,
    Operator,
    /// A StatefulSet's replacement has this claim template, which its running pods lack.
    NewClaim(String),
    /// What was said when it was first kept.
    Earlier(String),
    InUse(Use),
    /// A kind whose objects cannot be listed, and why.
    MayBeInUse(String, String),
    AwaitsFinalizer(ObjectId),
}

impl KeepReason {
    /// The object is deleted once this has passed.
    pub fn is_temporary(&self) -> bool {
        matches!(self, Self::InUse(_) | Self::MayBeInUse(..) | Self::AwaitsFinalizer(_))
    }
}

impl fmt::Display for KeepReason {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let text = match self {
            Self::Terminating(finalizers) => {
                format!("{TERMINATING} ({})", some_of(finalizers, 3, ", "))
            }
            Self::OtherRelease(release) => format!("belongs to ClusterVersion {release}"),
            Self::HoldsOtherReleases(object, release) => {
                format!("deleting it would take {object} of ClusterVersion {release}")
            }
            Self::HandedOver(release) => format!("was left for ClusterVersion {release} to take over"),
            Self::HoldsData => format!("holds data{UNTIL_NAMED}"),
            Self::OwnsData(dependent) => format!("deleting it would take {dependent}"),
            Self::HoldsMarked(object) => format!("deleting it would take {object}, which is marked to keep"),
            Self::ForeignKeys(keys) => {
                format!("has keys that mainstay did not write: {}", some_of(keys, 5, ", "))
            }
            Self::Marked(Some(key)) => format!("was marked to keep, with {key}"),
            Self::Marked(None) => "was marked to keep, in its manifest".into(),
            Self::CreateOnly => "was create-only".into(),
            Self::Unmanaged => "was unmanaged".into(),
            Self::Adopted => "was adopted, or may have been, so it is let go".into(),
            Self::NeverApplied => "was made by someone else".into(),
            Self::Operator => "mainstay itself runs on it".into(),
            Self::NewClaim(name) => {
                format!("its running pods cannot take the new claim {name}; scale it to 0 first")
            }
            Self::Earlier(text) => text.clone(),
            Self::InUse(Use { user, .. }) => format!("{user} still uses it{UNTIL_FREE}"),
            Self::MayBeInUse(kind, why) => format!("a {kind} may use it, and those cannot be listed: {why}"),
            Self::AwaitsFinalizer(other) => format!("it goes once {other} has finished finalizing"),
        };
        formatter.write_str(&printable(&text))
    }
}
