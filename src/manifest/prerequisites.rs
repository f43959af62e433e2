//! The Namespace and CRD, within a release, that an object needs first.

use std::{collections::HashMap, sync::Arc};

use super::{Intent, Manifest, problem::Problem};
use crate::api::object_id::{CRD, NAMESPACE, ObjectId};

#[derive(Default)]
pub struct Prerequisites {
    namespaces: HashMap<Box<str>, ObjectId>,
    /// By kind, then group.
    definitions: HashMap<String, HashMap<String, ObjectId>>,
}

impl Prerequisites {
    pub fn of(manifests: &[Arc<Manifest>]) -> Self {
        let mut found = Self::default();
        for Manifest { id, defines, .. } in
            manifests.iter().filter(|manifest| manifest.intent != Intent::Delete).map(Arc::as_ref)
        {
            if let Some(defined) = defines {
                found
                    .definitions
                    .entry(defined.kind.clone())
                    .or_default()
                    .insert(defined.group.clone(), id.clone());
            } else if id.is(NAMESPACE) {
                found.namespaces.insert(id.name().into(), id.clone());
            }
        }
        found
    }

    pub fn is_one(id: &ObjectId) -> bool {
        id.is(NAMESPACE) || id.is(CRD)
    }

    pub fn definition(&self, id: &ObjectId) -> Option<&ObjectId> {
        let (group, kind) = id.group_kind();
        self.definitions.get(kind)?.get(group)
    }

    pub fn needed_by(&self, id: &ObjectId) -> impl Iterator<Item = &ObjectId> + use<'_> {
        self.definition(id).into_iter().chain(self.namespaces.get(id.namespace()))
    }
}

/// Pairs each object with a prerequisite that only a later stage creates.
pub fn out_of_order(manifests: &[Arc<Manifest>]) -> Vec<(&Manifest, &Manifest)> {
    let prerequisites = Prerequisites::of(manifests);
    let by_id: HashMap<&ObjectId, &Manifest> =
        manifests.iter().map(|manifest| (&manifest.id, &**manifest)).collect();
    let mut pairs = Vec::new();
    for manifest in manifests.iter().filter(|manifest| manifest.intent != Intent::Delete) {
        let needed = prerequisites.needed_by(&manifest.id).filter_map(|id| by_id.get(id));
        pairs.extend(
            needed.filter(|needed| needed.stage > manifest.stage).map(|needed| (&**manifest, *needed)),
        );
    }
    pairs
}

/// Objects that a delete manifest of the same release would take with it.
pub fn doomed(manifests: &[Manifest]) -> Vec<Problem> {
    let (deleting, held): (Vec<_>, Vec<_>) =
        manifests.iter().partition(|manifest| manifest.intent == Intent::Delete);
    let deleting: HashMap<&ObjectId, &Manifest> =
        deleting.into_iter().map(|manifest| (&manifest.id, manifest)).collect();
    let problem = |manifest: &Manifest| {
        // A delete manifest may be a bare name, which gives the plural and not the kind.
        let (group, kind) = (manifest.id.group_kind().0, manifest.id.group_kind().1.to_lowercase());
        let plurals =
            [format!("{kind}s"), format!("{kind}es"), format!("{}ies", kind.trim_end_matches('y')), kind];
        let definitions = plurals.map(|plural| ObjectId::new(CRD, "", &format!("{plural}.{group}")));
        let namespace = ObjectId::new(NAMESPACE, "", manifest.id.namespace());
        let needed = definitions.iter().chain([&namespace]).find_map(|id| deleting.get(id))?;
        Some(manifest.problem(format!("needs {}, which {} deletes", needed.id, needed.origin())))
    };
    held.into_iter().filter(|_| !deleting.is_empty()).filter_map(problem).collect()
}
