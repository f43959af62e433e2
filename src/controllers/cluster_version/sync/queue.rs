//! Which object is written next.

use std::collections::{BTreeSet, HashMap};

use crate::{
    api::object_id::ObjectId,
    apply::kinds::{Wave, wave},
};

/// Each lane has its own workers, so neither a large rollout nor objects that hang delay a repair.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lane {
    Repair,
    Rollout,
    Retry,
}

pub struct Queue {
    concurrency: usize,
    waiting: [BTreeSet<(Wave, ObjectId)>; 3],
    running: HashMap<ObjectId, Lane>,
}

impl Queue {
    pub fn new(concurrency: usize) -> Self {
        Self { concurrency, waiting: Default::default(), running: HashMap::new() }
    }

    pub fn push(&mut self, id: &ObjectId, lane: Lane) {
        self.waiting[lane as usize].insert((wave(id.group_kind()), id.clone()));
    }

    /// The next object that has a free worker. A rollout's wave starts when the one before has been tried.
    pub fn pop(&mut self) -> Option<(ObjectId, Lane)> {
        [Lane::Repair, Lane::Rollout, Lane::Retry].into_iter().find_map(|lane| {
            let (next, _) = self.waiting[lane as usize].first()?;
            let mut peers = self.running.iter().filter(|(_, running)| **running == lane);
            let workers = if lane == Lane::Retry { self.concurrency.div_ceil(4) } else { self.concurrency };
            if peers.clone().count() >= workers
                || (lane == Lane::Rollout && peers.any(|(id, _)| wave(id.group_kind()) < *next))
            {
                return None;
            }
            self.waiting[lane as usize].pop_first().map(|(_, id)| (id, lane))
        })
    }

    pub fn start(&mut self, id: &ObjectId, lane: Lane) {
        self.running.insert(id.clone(), lane);
    }

    pub fn finish(&mut self, id: &ObjectId) {
        self.running.remove(id);
    }

    pub fn is_running(&self, id: &ObjectId) -> bool {
        self.running.contains_key(id)
    }

    pub fn is_idle(&self) -> bool {
        self.running.is_empty()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn waves_are_ordered_and_a_repair_passes_a_full_rollout() {
        let id = |kind: &str, name: &str| ObjectId::new(("", kind), "", name);
        let mut queue = Queue::new(2);
        for (kind, name) in [("Service", "s1"), ("Service", "s2"), ("Service", "s3"), ("Namespace", "n")] {
            queue.push(&id(kind, name), Lane::Rollout);
        }
        let started = |queue: &mut Queue| {
            let start = || queue.pop().inspect(|(id, lane)| queue.start(id, *lane));
            std::iter::from_fn(start).map(|(id, _)| id.name().to_owned()).collect::<Vec<_>>()
        };
        assert_eq!(started(&mut queue), ["n"]);
        queue.finish(&id("Namespace", "n"));
        assert_eq!(started(&mut queue), ["s1", "s2"]);
        queue.push(&id("Service", "drifted"), Lane::Repair);
        assert_eq!(started(&mut queue), ["drifted"]);
    }
}
