//! The latest edits that a watch has shown, whole, so that a repair need not read its object again.

use std::collections::VecDeque;

use serde_json::Value;

use crate::{api::object_id::ObjectId, apply::cached_object::CachedObject};

/// An edit of an object that nobody repairs stays until these push it out.
const MOST: usize = 16;
const MOST_WEIGHT: usize = 256 << 10;

#[derive(Default)]
pub struct Edits(VecDeque<(ObjectId, Value)>);

impl Edits {
    /// Keeps the object if it has moved since `known`, and someone else has written to it.
    pub fn note(&mut self, id: ObjectId, known: &CachedObject, cached: &CachedObject, object: &Value) {
        if cached.fingerprint != known.fingerprint && !cached.undisputed && cached.weight <= MOST_WEIGHT {
            self.forget(&id);
            self.0.truncate(MOST - 1);
            self.0.push_front((id, object.clone()));
        }
    }

    /// Only if it is still the state that the cache shows.
    pub fn take(&mut self, id: &ObjectId, live: &CachedObject) -> Option<Value> {
        self.forget(id).filter(|object| object["metadata"]["resourceVersion"] == *live.resource_version)
    }

    pub fn forget(&mut self, id: &ObjectId) -> Option<Value> {
        let index = self.0.iter().position(|(known, _)| known == id)?;
        self.0.remove(index).map(|(_, object)| object)
    }
}
