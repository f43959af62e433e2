//! What a hook gets and gives, and their form on the wire.

use base64::{Engine, prelude::BASE64_STANDARD};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::{
    api::{
        field_error::FieldErrors,
        object_id::{GroupKind, ObjectId},
    },
    util::{
        json::{Json, same_but_for_empties},
        text::printable,
    },
};

/// The part of an `admission.k8s.io/v1` request that rules read. Objects stay as raw JSON, so that
/// a patch cannot drop a field that mainstay does not know.
#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct AdmissionRequest {
    pub uid: String,
    pub kind: Kind,
    pub operation: Operation,
    #[serde(default)]
    pub namespace: String,
    #[serde(default)]
    pub sub_resource: String,
    #[serde(default)]
    pub user_info: User,
    #[serde(default)]
    pub object: Value,
    #[serde(default)]
    pub old_object: Value,
    pub dry_run: Option<bool>,
}

#[derive(Default, Deserialize)]
pub struct Kind {
    #[serde(default)]
    pub group: String,
    pub kind: String,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
#[serde(rename_all = "UPPERCASE")]
pub enum Operation {
    #[default]
    Create,
    Update,
    Delete,
    Connect,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub struct User {
    pub username: String,
    pub groups: Vec<String>,
    pub uid: String,
    pub extra: Value,
}

impl AdmissionRequest {
    /// An update of an object that is being deleted, which touches no more than its finalizers and status,
    /// or drops the last finalizer, so that nothing is stored.
    pub fn is_finalizing(&self) -> bool {
        let (new, old) = (&self.object, &self.old_object);
        let is_unchanged = || {
            same_but_for_empties(&new["spec"], &old["spec"])
                && ["labels", "annotations"].iter().all(|key| new["metadata"][key] == old["metadata"][key])
        };
        let is_last = new["metadata"]["finalizers"].items().is_empty()
            && !old["metadata"]["finalizers"].items().is_empty();
        self.operation == Operation::Update
            && !new["metadata"]["deletionTimestamp"].is_null()
            && (is_last || is_unchanged())
    }

    pub fn group_kind(&self) -> GroupKind<'_> {
        (&self.kind.group, &self.kind.kind)
    }
}

/// `None` until the lookup has been made. A hook asks through its verdict, and is then run again.
pub type Answers<'a> = &'a dyn Fn(&Lookup) -> Option<Answer>;

/// What only the API server can say about a Secret.
#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Lookup {
    /// Whether the request's user may get it.
    MayGet(ObjectId),
    Exists(ObjectId),
}

#[derive(Clone)]
pub enum Answer {
    Yes,
    No,
    Failed(String),
}

impl From<bool> for Answer {
    fn from(yes: bool) -> Self {
        if yes { Self::Yes } else { Self::No }
    }
}

#[derive(Default)]
pub struct Verdict {
    pub denial: Option<String>,
    pub warnings: Vec<String>,
    /// The whole object as it should be.
    pub mutated: Option<Value>,
    /// The caches lack something that may be about to arrive, so it is worth asking again.
    pub provisional: bool,
    pub lookups: Vec<Lookup>,
}

impl Verdict {
    pub fn deny(message: impl Into<String>) -> Self {
        Self { denial: Some(printable(&message.into())), ..Self::default() }
    }

    /// Allows unless there are errors.
    pub fn unless(errors: &FieldErrors) -> Self {
        if errors.is_empty() { Self::default() } else { Self::deny(errors.to_string()) }
    }

    pub fn provisionally(self) -> Self {
        Self { provisional: true, ..self }
    }

    /// Returns the AdmissionReview, and a word for what it does.
    pub fn into_review(self, request: &AdmissionRequest) -> (Value, &'static str) {
        let mut response = json!({"uid": request.uid, "allowed": self.denial.is_none()});
        let mut outcome = "allowed";
        if !self.warnings.is_empty() {
            response.set(&["warnings"], self.warnings.iter().map(|warning| printable(warning)).collect());
            outcome = "warned";
        }
        let patch = self
            .mutated
            .map(|mutated| json_patch::diff(&request.object, &mutated))
            .filter(|patch| !patch.is_empty());
        if let Some(message) = self.denial {
            response.set(&["status"], json!({"code": 403, "reason": "Forbidden", "message": message}));
            outcome = "denied";
        } else if let Some(patch) = patch {
            response.set(&["patchType"], "JSONPatch".into());
            response.set(&["patch"], BASE64_STANDARD.encode(patch.to_string()).into());
            outcome = "patched";
        }
        (
            json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response}),
            outcome,
        )
    }
}
