//! Which pods each PodSubnetTopologySpread selects and has placed. It follows each change, so that neither a pod
//! is held against every spread of its namespace nor a spread against every pod.

use std::collections::{BTreeSet, HashMap};

use crate::{
    api::object_id::ObjectId,
    controllers::subnets::{kinds::SPREAD, records::Pod},
    k8s::selector::{Labels, Selector},
};

/// Where a selector that requires no particular label is filed.
const ANY_LABEL: &str = "";

#[derive(Default)]
pub struct Members {
    selections: HashMap<ObjectId, Selection>,
    /// The spreads by namespace, and then by a `key=value` that their selector requires.
    by_label: HashMap<String, HashMap<String, BTreeSet<ObjectId>>>,
    /// The pods by the spread that their annotation names, whether or not it exists.
    placed: HashMap<ObjectId, BTreeSet<ObjectId>>,
}

struct Selection {
    selector: Selector,
    filed_under: Vec<String>,
    pods: i64,
}

impl Members {
    /// In no particular order.
    pub fn selecting<'a>(&'a self, namespace: &str, labels: &Labels) -> Vec<&'a ObjectId> {
        let Some(filed) = self.by_label.get(namespace) else { return Vec::new() };
        let candidates = labels.pairs().chain([ANY_LABEL]).filter_map(|pair| filed.get(pair)).flatten();
        let selects = |id: &&ObjectId| {
            self.selections
                .get(*id)
                .is_some_and(|selection| selection.selector.matches(|key| labels.get(key)))
        };
        candidates.filter(selects).collect()
    }

    pub fn selected_count(&self, spread: &ObjectId) -> i64 {
        self.selections.get(spread).map_or(0, |selection| selection.pods)
    }

    pub fn placed_by(&self, spread: &ObjectId) -> impl Iterator<Item = &ObjectId> + use<'_> {
        self.placed.get(spread).into_iter().flatten()
    }

    pub(super) fn change_pod(&mut self, id: &ObjectId, old: Option<&Pod>, new: Option<&Pod>) {
        let [was_labelled, is_labelled] = [old, new].map(|pod| pod.map(|pod| &pod.labels));
        if was_labelled != is_labelled {
            was_labelled.into_iter().for_each(|labels| self.count(id.namespace(), labels, -1));
            is_labelled.into_iter().for_each(|labels| self.count(id.namespace(), labels, 1));
        }
        let [before, after] = [old, new].map(|pod| Some(&*pod?.placed.as_ref()?.spread));
        if before != after {
            if let Some(spread) = before {
                unfile(&mut self.placed, &SPREAD.id(id.namespace(), spread), id);
            }
            if let Some(spread) = after {
                self.placed.entry(SPREAD.id(id.namespace(), spread)).or_default().insert(id.clone());
            }
        }
    }

    fn count(&mut self, namespace: &str, labels: &Labels, change: i64) {
        let spreads: Vec<ObjectId> = self.selecting(namespace, labels).into_iter().cloned().collect();
        for spread in spreads {
            self.selections.entry(spread).and_modify(|selection| selection.pods += change);
        }
    }

    /// `pods` has the labels of each pod in the namespace. They are read only if the selector has changed.
    pub(super) fn change_selector<'a>(
        &mut self,
        id: &ObjectId,
        selector: Option<&Selector>,
        pods: impl Iterator<Item = &'a Labels>,
    ) {
        if self.selections.get(id).map(|selection| &selection.selector) == selector {
            return;
        }
        let filed = self.by_label.entry(id.namespace().into()).or_default();
        for pair in self.selections.remove(id).into_iter().flat_map(|old| old.filed_under) {
            unfile(filed, &pair, id);
        }
        if let Some(selector) = selector {
            // Spreads tend to share all of their labels but one.
            let crowd = |pairs: &Vec<String>| {
                pairs.iter().filter_map(|pair| filed.get(pair)).map(BTreeSet::len).sum::<usize>()
            };
            let filed_under = selector.required_pairs().min_by_key(crowd).unwrap_or(vec![ANY_LABEL.into()]);
            for pair in &filed_under {
                filed.entry(pair.clone()).or_default().insert(id.clone());
            }
            let pods = pods.filter(|labels| selector.matches(|key| labels.get(key))).count() as i64;
            self.selections.insert(id.clone(), Selection { selector: selector.clone(), filed_under, pods });
        }
        if filed.is_empty() {
            self.by_label.remove(id.namespace());
        }
    }
}

/// Keeps no empty set.
fn unfile<K: Eq + std::hash::Hash>(sets: &mut HashMap<K, BTreeSet<ObjectId>>, key: &K, id: &ObjectId) {
    if sets.get_mut(key).is_some_and(|set| set.remove(id) && set.is_empty()) {
        sets.remove(key);
    }
}
