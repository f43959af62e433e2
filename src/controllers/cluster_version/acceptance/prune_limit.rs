//! The `Prune` check. A release that drops much is more often half copied or half rendered than meant.

use std::{collections::HashSet, sync::Arc};

use crate::{
    api::{
        cluster_version::PRUNE_CHECK,
        object_id::{NAMESPACE, ObjectId},
    },
    manifest::{Intent, Manifest, metadata::ObjectMatch},
    util::text::{counted, some_of},
};

/// Up to this many objects may go, or a fifth of the inventory if that is more.
const FEW: usize = 10;

/// `before` is the release that the move starts from.
pub fn check<'a>(
    before: &[Arc<Manifest>],
    target: &[Arc<Manifest>],
    removes: &[ObjectMatch],
    pruned: impl IntoIterator<Item = &'a ObjectId>,
) -> Result<(), String> {
    let (had, has, deletes) = (ids(before, false), ids(target, false), ids(target, true));
    let is_meant = |id: &ObjectId| {
        deletes.contains(id)
            || deletes.contains(&ObjectId::new(NAMESPACE, "", id.namespace()))
            || removes.iter().any(|removal| removal.matches(id))
    };
    let mut pruned: Vec<&ObjectId> =
        pruned.into_iter().filter(|id| had.contains(id) && !is_meant(id)).collect();
    pruned.sort();
    let workloads: Vec<&ObjectId> = pruned.iter().copied().filter(|id| id.is_workload()).collect();
    let added = has.difference(&had).filter(|id| id.is_workload()).count();
    let (what, objects) = if workloads.len() > added {
        (format!("{} and add {added}", counted(workloads.len(), "workload")), workloads)
    } else if pruned.len() > FEW && pruned.len() * 5 > had.len() {
        (format!("{} of {} objects", pruned.len(), had.len()), pruned)
    } else {
        return Ok(());
    };
    Err(format!(
        "it would prune {what} ({}); if that is meant, list them under `removes` in release-metadata, or waive {PRUNE_CHECK}",
        some_of(objects, 5, ", ")
    ))
}

fn ids(manifests: &[Arc<Manifest>], deleting: bool) -> HashSet<&ObjectId> {
    manifests
        .iter()
        .filter(|manifest| (manifest.intent == Intent::Delete) == deleting)
        .map(|manifest| &manifest.id)
        .collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::manifest::tests::select_files;

    /// `d1` is a Deployment, `c1..5` ConfigMaps, `n` their Namespace, and `-d1` a delete manifest.
    fn release(words: &str) -> Vec<Arc<Manifest>> {
        let mut text = String::new();
        for word in words.split(' ') {
            let annotations = word.starts_with('-').then(|| json!({"mainstay.dev/delete": "true"}));
            let (letter, numbers) = word.trim_start_matches('-').split_at(1);
            let (first, last) = numbers.split_once("..").unwrap_or((numbers, numbers));
            let (api_version, kind) = match letter {
                "d" => ("apps/v1", "Deployment"),
                "c" => ("v1", "ConfigMap"),
                "r" => ("rbac.authorization.k8s.io/v1", "ClusterRole"),
                _ => ("v1", "Namespace"),
            };
            for number in first.parse::<u32>().unwrap()..=last.parse().unwrap() {
                let metadata = json!({"name": format!("{letter}{number}"), "namespace": "n1", "annotations": annotations});
                text += &json!({"apiVersion": api_version, "kind": kind, "metadata": metadata}).to_string();
            }
        }
        select_files(&[("a.json", text)]).unwrap().manifests
    }

    #[test]
    fn a_release_may_drop_little_or_what_it_names() {
        for (before, target, removes, expected) in [
            ("d1..2", "d1", json!([]), "1 workload and add 0 (Deployment n1/d2)"),
            ("d1..2", "d1 d3", json!([]), ""),
            ("d1..3", "d4..5", json!([]), "3 workloads and add 2"),
            ("d1..2", "d1 -d2", json!([]), ""),
            ("d1..2 r1", "r1 -n1", json!([]), ""),
            ("d1..2", "d1", json!([{"kind": "Deployment", "name": "d2"}]), ""),
            ("d1..2", "d1", json!([{"group": "", "name": "d2"}]), "1 workload"),
            ("c1..11", "c1", json!([]), ""),
            ("c1..12", "c1", json!([]), "11 of 12 objects"),
            ("c1..55", "c1..44", json!([]), ""),
            ("c1..54", "c1..43 c60..99", json!([]), "11 of 54 objects"),
            ("c1..30 d1", "c1", json!([{"namespace": "n1"}]), ""),
        ] {
            let (before, after) = (release(before), release(target));
            let pruned =
                before.iter().map(|manifest| &manifest.id).filter(|id| !ids(&after, false).contains(id));
            let said = check(&before, &after, &serde_json::from_value::<Vec<_>>(removes).unwrap(), pruned)
                .err()
                .unwrap_or_default();
            assert!(said.contains(expected) && said.is_empty() == expected.is_empty(), "to {target}: {said}");
        }
    }
}
