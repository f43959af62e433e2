//! The API server's chain of hooks, played against objects from files.

use std::collections::HashSet;

use serde::Serialize;
use serde_json::Value;

use super::{
    Hooks,
    review::{AdmissionRequest, Kind, Lookup, Operation, User},
};
use crate::api::object_id::ObjectId;

pub struct Input {
    /// Its file and line.
    pub origin: String,
    pub id: ObjectId,
    pub object: Value,
}

#[derive(Serialize)]
pub struct Admitted {
    pub allowed: bool,
    pub message: String,
    pub warnings: Vec<String>,
    pub object: Value,
}

pub struct Chain {
    hooks: Hooks,
    user: User,
    /// The answer to every access review.
    has_access: bool,
    existing: HashSet<ObjectId>,
}

impl Chain {
    /// `state` is what the cluster holds.
    pub fn new(hooks: Hooks, user: User, has_access: bool, state: &[Input]) -> Self {
        let in_namespace =
            |Input { id, .. }: &Input| ObjectId::new(id.group_kind(), namespace_of(id), id.name());
        Self { hooks, user, has_access, existing: state.iter().map(in_namespace).collect() }
    }

    /// `old_object` is null for a creation, and `object` for a deletion.
    pub fn admit(&self, position: usize, id: &ObjectId, old_object: Value, object: Value) -> Admitted {
        let answers = &|lookup: &Lookup| match lookup {
            Lookup::MayGet(_) => Some(self.has_access.into()),
            Lookup::Exists(secret) => Some(self.existing.contains(secret).into()),
        };
        let operation = match (&old_object, &object) {
            (Value::Null, _) => Operation::Create,
            (_, Value::Null) => Operation::Delete,
            _ => Operation::Update,
        };
        let mut request = AdmissionRequest {
            uid: format!("offline-{position}"),
            kind: Kind { group: id.group_kind().0.into(), kind: id.group_kind().1.into() },
            namespace: namespace_of(id).into(),
            user_info: self.user.clone(),
            operation,
            object,
            old_object,
            ..AdmissionRequest::default()
        };
        let (mut warnings, mut denial) = (Vec::new(), None);
        for hook in &self.hooks {
            let verdict = hook.admit(&request, answers);
            warnings.extend(verdict.warnings);
            denial = verdict.denial;
            if denial.is_some() {
                break;
            }
            request.object = verdict.mutated.unwrap_or(request.object);
        }
        // As with `kubectl apply`, later objects see those before them.
        if denial.is_none() {
            self.hooks.iter().for_each(|hook| hook.on_stored(id, &request.object));
        }
        let object = if request.operation == Operation::Delete { request.old_object } else { request.object };
        Admitted { allowed: denial.is_none(), message: denial.unwrap_or_default(), warnings, object }
    }
}

pub fn namespace_of(id: &ObjectId) -> &str {
    if id.namespace().is_empty() { "default" } else { id.namespace() }
}
