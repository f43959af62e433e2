//! What one leader leaves the next, so that a restart writes only to what moved in between.
//!
//! A seal is a digest that says: this manifest, applied on these terms, gave this object this fingerprint.
//! That stays true however old the record is, so a stale or missing seal costs one apply and hides nothing.

use std::collections::HashSet;

use crate::{api::object_id::ObjectId, util::digest::Digest};

/// Storing the record is a write too, so it waits until it would save this many, or one in a hundred.
const WORTH_STORING: usize = 10;

#[derive(Default)]
pub struct Baselines {
    /// The last leader's seals that no object has claimed yet.
    inherited: HashSet<Digest>,
    /// The objects whose seals are newer than the record.
    unstored: HashSet<ObjectId>,
}

impl Baselines {
    pub fn inheriting(seals: Vec<Digest>) -> Self {
        Self { inherited: seals.into_iter().collect(), ..Self::default() }
    }

    pub fn has_inherited(&self) -> bool {
        !self.inherited.is_empty()
    }

    pub fn claim(&mut self, seal: Digest) -> bool {
        self.inherited.remove(&seal)
    }

    pub fn note_new_seal(&mut self, id: &ObjectId) {
        self.unstored.insert(id.clone());
    }

    /// Whether to store the seals of a release with this many objects. If so, they count as stored.
    pub fn take_due(&mut self, objects: usize) -> bool {
        let is_due = self.unstored.len() >= WORTH_STORING.max(objects / 100);
        if is_due {
            *self = Self::default();
        }
        is_due
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_record_is_stored_once_enough_objects_have_moved() {
        let id = |n: usize| ObjectId::new(("", "ConfigMap"), "ns", &n.to_string());
        for (objects, moved, is_due) in
            [(9, 9, false), (10, 10, true), (1000, 9, false), (1000, 10, true), (5000, 49, false)]
        {
            let mut baselines = Baselines::default();
            (0..moved).chain(0..moved).for_each(|n| baselines.note_new_seal(&id(n)));
            assert_eq!(baselines.take_due(objects), is_due, "{moved} of {objects}");
            assert!(!baselines.take_due(objects));
        }
    }
}
