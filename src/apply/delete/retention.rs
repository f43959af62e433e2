//! Why an object that was to go is still there, as it is stored.

use serde::{Deserialize, Serialize};

use super::{Cause, keep_reason::KeepReason};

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

impl Retention {
    pub fn new(reason: &KeepReason, cause: Cause, uid: &str) -> Self {
        let is_by_uid = cause == Cause::DeleteManifest;
        let is_pending = reason.is_temporary() || (is_by_uid && matches!(reason, KeepReason::Terminating(_)));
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
