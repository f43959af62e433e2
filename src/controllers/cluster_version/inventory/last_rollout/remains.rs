//! How much of a release a new ClusterVersion finds, to tell a takeover from a reinstall.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use serde::{Deserialize, Serialize};

use crate::{
    api::object_id::{CRD, JOB, NAMESPACE, ObjectId},
    apply::kinds::holds_data,
};

/// For each namespace, how many objects show that a release runs there.
pub type Signs = BTreeMap<String, usize>;

/// People who remove a release spare what holds data, and a Job may go by itself.
pub fn count_signs<'a>(ids: impl Iterator<Item = &'a ObjectId>) -> Signs {
    let mut counts = Signs::new();
    for id in ids.filter(|id| !id.namespace().is_empty() && !id.is(JOB) && !holds_data(id.group_kind())) {
        *counts.entry(id.namespace().into()).or_default() += 1;
    }
    counts
}

/// By default, all of it.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Remains {
    /// The namespaces that have lost their workloads and most other objects, and whether the whole release has.
    pub emptied: BTreeSet<String>,
    pub is_removed: bool,
    /// A claim, volume or snapshot is left.
    pub has_data: bool,
}

impl Remains {
    /// `unheld` is what the release had let go already.
    pub fn of(signs: &Signs, unheld: &HashSet<ObjectId>, labelled: &[ObjectId]) -> Self {
        let left = count_signs(labelled.iter());
        let workloads = labelled.iter().filter(|id| id.is_workload() && !unheld.contains(id));
        let running: HashSet<&str> = workloads.map(ObjectId::namespace).collect();
        let is_mostly_gone = left.values().sum::<usize>() * 2 < signs.values().sum();
        let emptied = signs.iter().filter(|(namespace, had)| {
            !running.contains(namespace.as_str()) && left.get(*namespace).unwrap_or(&0) * 2 < **had
        });
        Self {
            emptied: emptied.map(|(namespace, _)| namespace.clone()).collect(),
            is_removed: (running.is_empty() && is_mostly_gone)
                || labelled.iter().all(|id| id.is(JOB) || id.is(NAMESPACE)),
            has_data: labelled
                .iter()
                .any(|id| holds_data(id.group_kind()) && !id.is(NAMESPACE) && !id.is(CRD)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_release_is_removed_once_its_workloads_and_most_of_what_its_namespaces_held_have_gone() {
        let id = |word: &str| match word {
            "job" => ObjectId::new(JOB, "default", word),
            "namespace" => ObjectId::new(NAMESPACE, "", word),
            "role" => ObjectId::new(("rbac.authorization.k8s.io", "ClusterRole"), "", word),
            "db" => ObjectId::new(("apps", "StatefulSet"), "default", word),
            "claim" => ObjectId::new(("", "PersistentVolumeClaim"), "default", word),
            _ => ObjectId::new(("", "ConfigMap"), "default", word),
        };
        for (held, left, is_removed, has_data) in [
            ("a b job role", "a b role", false, false),
            ("a b job role", "a", false, false),
            ("a b c role", "a role", true, false),
            ("a claim job role", "claim job role", true, true),
            ("a b c db", "db", false, false),
            ("role", "role", false, false),
            ("namespace job", "namespace job", true, false),
            ("a", "", true, false),
        ] {
            let [before, now] =
                [held, left].map(|words| words.split_whitespace().map(id).collect::<Vec<_>>());
            let remains = Remains::of(&count_signs(before.iter()), &HashSet::new(), &now);
            assert_eq!((remains.is_removed, remains.has_data), (is_removed, has_data), "{left} of {held}");
        }
    }
}
