//! What a hook gets and gives.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::Value;

use crate::{
    api::{
        field_error::FieldErrors,
        object_id::{GroupKind, ObjectId},
    },
    util::text::printable,
};

/// The part of an `admission.k8s.io/v1` request that rules read. Objects stay as raw JSON, so that
/// a patch cannot drop a field that mainstay does not know, as one made from kube's request type would.
#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct AdmissionRequest {
    pub uid: String,
    pub kind: Kind,
    #[serde(default)]
    pub resource: Resource,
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

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Resource {
    /// The plural.
    pub resource: String,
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
    pub extra: Option<BTreeMap<String, Vec<String>>>,
}

impl AdmissionRequest {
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
}
