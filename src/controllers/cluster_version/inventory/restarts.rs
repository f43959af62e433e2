//! Restarts the workloads that read a ConfigMap or Secret which new values have changed.
//!
//! A chart's own checksum is made before the values are known, so it cannot see them.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

use jiff::Timestamp;

use super::Inventory;
use crate::{
    api::object_id::{CONFIG_MAP, ObjectId, SECRET},
    manifest::{
        Intent, Manifest,
        object::RESTART_ANNOTATION,
        pod_spec::{configuration, pod_spec},
    },
    util::json::Json,
};

/// An earlier state of the release, and the configuration that differs from it.
struct Baseline {
    manifests: HashMap<ObjectId, Arc<Manifest>>,
    altered: HashSet<ObjectId>,
}

/// Gives each workload the time of its last restart: the one that it has, or `now`.
pub fn mark(manifests: &mut [Arc<Manifest>], previous: &Inventory, now: Timestamp) {
    let accepted = previous.contents.target.iter().cloned();
    // What an interrupted rollout did not get to needs no restart in order to be undone.
    let in_force = previous.desired().into_values().map(|held| held.manifest);
    let baselines = [Baseline::new(accepted, manifests), Baseline::new(in_force, manifests)];
    for workload in manifests.iter_mut().filter(|manifest| manifest.id.is_workload()) {
        let mut known = baselines
            .iter()
            .filter_map(|baseline| Some((baseline.manifests.get(&workload.id)?, baseline)))
            .peekable();
        let anew = known.peek().map(|_| now);
        let same = known.find(|(_, baseline)| !baseline.calls_for_restart(workload));
        let time = same.map_or(anew, |(earlier, _)| earlier.restarted_at());
        if time != workload.restarted_at() {
            *workload = Arc::new(workload.restarted(time));
        }
    }
}

/// For values that replace some which are lost. Any configuration with a value in it may have changed.
pub fn mark_every_reader(manifests: &mut [Arc<Manifest>], now: Timestamp) {
    let filled = manifests.iter().filter(|manifest| is_configuration(manifest) && manifest.values.is_some());
    let altered =
        filled.filter(|manifest| may_restart(manifest)).map(|manifest| manifest.id.clone()).collect();
    let unknown = Baseline { manifests: HashMap::new(), altered };
    for workload in manifests
        .iter_mut()
        .filter(|manifest| manifest.id.is_workload() && unknown.calls_for_restart(manifest))
    {
        *workload = Arc::new(workload.restarted(Some(now)));
    }
}

impl Baseline {
    fn new(earlier: impl Iterator<Item = Arc<Manifest>>, target: &[Arc<Manifest>]) -> Self {
        let relevant = earlier.filter(|manifest| manifest.id.is_workload() || is_configuration(manifest));
        let manifests: HashMap<_, _> = relevant.map(|manifest| (manifest.id.clone(), manifest)).collect();
        let is_altered = |manifest: &&Arc<Manifest>| {
            manifests.get(&manifest.id).is_some_and(|before| {
                before.values != manifest.values && may_restart(manifest) && data(before) != data(manifest)
            })
        };
        let altered = target.iter().filter(|manifest| is_configuration(manifest)).filter(is_altered);
        Self { altered: altered.map(|manifest| manifest.id.clone()).collect(), manifests }
    }

    fn calls_for_restart(&self, workload: &Manifest) -> bool {
        if self.altered.is_empty() || !may_restart(workload) {
            return false;
        }
        let (id, object) = (&workload.id, workload.object());
        let read = pod_spec(id.group_kind(), &object).map(configuration).unwrap_or_default();
        read.into_iter()
            .any(|(kind, name)| self.altered.contains(&ObjectId::new(kind, id.namespace(), name.text())))
    }
}

fn is_configuration(manifest: &Manifest) -> bool {
    manifest.id.is(CONFIG_MAP) || manifest.id.is(SECRET)
}

fn may_restart(manifest: &Manifest) -> bool {
    manifest.intent == Intent::Hold
        && !manifest.object()["metadata"]["annotations"][RESTART_ANNOTATION]
            .text()
            .eq_ignore_ascii_case("false")
}

fn data(manifest: &Manifest) -> [serde_json::Value; 2] {
    let object = manifest.object();
    ["data", "binaryData"].map(|key| object[key].clone())
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::{
        controllers::cluster_version::inventory::{Findings, Release, retained::Retained},
        manifest::tests::select_files,
    };

    fn manifests(value: &str, literal: &str, [on_map, on_workload]: [&Value; 2]) -> Vec<Arc<Manifest>> {
        let map = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "c", "annotations": on_map}, "data": {"a": "${v}", "b": literal}});
        let workload = |name: &str| {
            let pod = json!({"spec": {"volumes": [{"name": "v", "configMap": {"name": name}}]}});
            json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": name, "annotations": on_workload}, "spec": {"template": pod}})
        };
        let first = json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "n"}});
        let files = [
            ("release-metadata", json!({"values": {"v": value}}).to_string()),
            ("1-a.json", first.to_string()),
            ("2-b.json", format!("{map}{}{}", workload("c"), workload("bystander"))),
        ];
        select_files(&files).unwrap().manifests
    }

    /// Rolls out each in turn, one a second. A value that ends in `?` never gets to its stage.
    fn last_restart(steps: &[(&str, &str)], annotations: [&Value; 2]) -> Option<i64> {
        let mut last: Option<Inventory> = None;
        for ((value, literal), second) in steps.iter().zip(0..) {
            let (mut manifests, now) =
                (manifests(value, literal, annotations), Timestamp::from_second(second).unwrap());
            last.iter().for_each(|previous| mark(&mut manifests, previous, now));
            let next =
                Inventory::accept(last.as_ref(), Release::of(manifests), &[], &Findings::default(), now);
            last = Some(if value.ends_with('?') { next } else { next.completed(Retained::default(), now) });
        }
        let target = &last.unwrap().contents.target;
        assert_eq!(target[3].restarted_at(), None);
        target[2].restarted_at().map(Timestamp::as_second)
    }

    #[test]
    fn only_new_values_restart_and_only_those_who_read_them() {
        let (none, off) = (&json!({}), &json!({"mainstay.dev/restart": "false"}));
        for (steps, annotations, expected) in [
            (&[("a", "x")][..], [none, none], None),
            (&[("a", "x"), ("a", "y")], [none, none], None),
            (&[("a", "x"), ("b", "x")], [none, none], Some(1)),
            (&[("a", "x"), ("b", "x"), ("b", "y")], [none, none], Some(1)),
            (&[("a", "x"), ("b", "x"), ("a", "x")], [none, none], Some(2)),
            (&[("a", "x"), ("b?", "x"), ("b?", "x")], [none, none], Some(1)),
            (&[("a", "x"), ("b?", "x"), ("a", "x")], [none, none], None),
            (&[("a", "x"), ("b", "x")], [off, none], None),
            (&[("a", "x"), ("b", "x")], [none, off], None),
        ] {
            assert_eq!(last_restart(steps, annotations), expected, "{steps:?}");
        }
    }
}
