//! Chooses the manifests that this cluster gets, by profile, feature and capability, and patches them.

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
};

use serde_json::Value;

use super::{
    Inputs, Intent, LoadedRelease, Manifest, ParsedFiles, images,
    overrides::Overrides,
    patch, pitfalls,
    prerequisites::doomed,
    problem::{Problem, Problems},
    values,
};
use crate::{
    api::{cluster_version::ClusterVersionSpec, object_id::ObjectId, version::Version},
    util::json::Json,
};

const INCLUDE: &str = "include.release.openshift.io/";
const EXCLUDE: &str = "exclude.release.openshift.io/";
const CAPABILITY: &str = "capability.openshift.io/name";
const FEATURE_SET: &str = "release.openshift.io/feature-set";
const FEATURE_GATE: &str = "release.openshift.io/feature-gate";
const MAJOR_VERSION: &str = "release.openshift.io/major-version";

pub fn profile(spec: &ClusterVersionSpec) -> &str {
    spec.profile.as_deref().unwrap_or("self-managed-high-availability")
}

pub(super) fn selectors(annotations: &Value) -> Vec<(String, String)> {
    let selects = |key: &str| {
        key.starts_with(INCLUDE)
            || key.starts_with(EXCLUDE)
            || [CAPABILITY, FEATURE_SET, FEATURE_GATE, MAJOR_VERSION].contains(&key)
    };
    let annotations = annotations.as_object().into_iter().flatten();
    annotations
        .filter(|(key, _)| selects(key))
        .map(|(key, value)| (key.clone(), value.text().into()))
        .collect()
}

/// A capability stays on if it was on before, or if turning it off would drop an installed object.
pub(super) fn select(parsed: ParsedFiles, inputs: &Inputs) -> Result<LoadedRelease, Problems> {
    let spec = inputs.spec;
    let names = [&spec.desired_update.version, &parsed.metadata.version, &inputs.name];
    let version = names.into_iter().flatten().next().cloned();
    let major = version.as_ref().map_or("", Version::major);
    let mut skipped = values::unused(&parsed.metadata, inputs);
    let mut manifests = parsed.manifests;
    let mut retain = |manifests: &mut Vec<Manifest>, cause: &dyn Fn(&Manifest) -> Option<String>| {
        manifests
            .retain(|manifest| cause(manifest).map(|cause| skipped.push(manifest.problem(cause))).is_none());
    };
    retain(&mut manifests, &|manifest| mismatch(manifest, spec, major));

    let known: BTreeSet<String> = manifests.iter().flat_map(capabilities).map(String::from).collect();
    let wanted = spec.capabilities.clone().unwrap_or_default();
    let mut enabled = match wanted.baseline_capability_set.as_deref() {
        None | Some("" | "vCurrent") => known.clone(),
        Some("None") => BTreeSet::new(),
        Some(name) => match parsed.metadata.capability_sets.get(name) {
            Some(set) => set.iter().cloned().collect(),
            None => {
                let message = format!("spec.capabilities: the release declares no capability set {name:?}");
                return Err(Problem::general(message).into());
            }
        },
    };
    enabled.extend(wanted.additional_enabled_capabilities.into_iter().filter(|name| known.contains(name)));
    enabled.extend(inputs.capabilities.iter().cloned());
    let installed = manifests
        .iter()
        .filter(|manifest| manifest.intent != Intent::Delete && (inputs.is_installed)(&manifest.id));
    enabled.extend(installed.flat_map(capabilities).map(String::from));
    retain(&mut manifests, &|manifest| {
        capabilities(manifest)
            .find(|name| !enabled.contains(*name))
            .map(|name| format!("needs capability {name}"))
    });

    manifests.sort_by_key(|manifest| manifest.stage);
    let unpatched = patch::apply_all(&mut manifests, &Overrides::new(&spec.overrides));
    retain(&mut manifests, &|manifest| {
        let hook = manifest.unwanted_hook.as_ref()?;
        Some(format!("is Helm's {hook} hook, which is never applied"))
    });
    for manifest in &mut manifests {
        if manifest.drop_owner_references() {
            skipped.push(
                manifest.problem("its owner references are left out, as their UIDs are another cluster's"),
            );
        }
    }
    let repeated = drop_copies(&mut manifests);
    if !spec.image_rewrites.is_empty() {
        manifests.iter_mut().for_each(|manifest| images::rewrite(manifest, &spec.image_rewrites));
    }
    skipped.extend(pitfalls::unheeded(&manifests));
    let (missed, own) =
        (pitfalls::missed_accounts(&manifests), pitfalls::own_cluster_version(&manifests, inputs.owner));
    let mut problems = [unpatched, repeated, doomed(&manifests), missed, own].concat();
    if manifests.is_empty() && !inputs.is_for_any_cluster {
        problems.push(Problem::general("the profile, features and capabilities select no object"));
        problems.append(&mut skipped);
    }
    Problems::check(problems)?;
    let manifests = manifests.into_iter().map(Arc::new).collect();
    Ok(LoadedRelease {
        version,
        metadata: parsed.metadata,
        digest: parsed.digest,
        manifests,
        skipped,
        known_capabilities: known,
        enabled_capabilities: enabled,
    })
}

fn selector<'a>(manifest: &'a Manifest, key: &str) -> Option<&'a str> {
    manifest.selectors.iter().find(|(name, _)| name == key).map(|(_, value)| value.as_str())
}

fn listed<'a>(manifest: &'a Manifest, key: &str, separator: char) -> impl Iterator<Item = &'a str> + use<'a> {
    selector(manifest, key)
        .unwrap_or_default()
        .split(separator)
        .map(str::trim)
        .filter(|name| !name.is_empty())
}

fn capabilities(manifest: &Manifest) -> impl Iterator<Item = &str> {
    listed(manifest, CAPABILITY, '+')
}

/// Why a manifest is not for this cluster, if it is not.
fn mismatch(manifest: &Manifest, spec: &ClusterVersionSpec, major: &str) -> Option<String> {
    let profile = profile(spec);
    let is_true = |prefix: &str| selector(manifest, &format!("{prefix}{profile}")) == Some("true");
    let names_profiles = manifest.selectors.iter().any(|(key, _)| key.starts_with(INCLUDE));
    if is_true(EXCLUDE) || (names_profiles && !is_true(INCLUDE)) {
        return Some(format!("is not in profile {profile}"));
    }
    let feature_set = spec.feature_set.as_deref().unwrap_or("Default");
    let sets: Vec<&str> = listed(manifest, FEATURE_SET, ',').collect();
    if !sets.is_empty() && !sets.contains(&feature_set) {
        return Some(format!("is not in feature set {feature_set}"));
    }
    for gate in listed(manifest, FEATURE_GATE, ',') {
        let (name, on) = gate.strip_prefix('-').map_or((gate, true), |name| (name, false));
        if spec.feature_gates.iter().any(|enabled| enabled == name) != on {
            return Some(format!("needs feature gate {name} {}", if on { "on" } else { "off" }));
        }
    }
    let (barred, allowed): (Vec<&str>, Vec<&str>) =
        listed(manifest, MAJOR_VERSION, ',').partition(|entry| entry.starts_with('-'));
    let fits =
        !barred.contains(&format!("-{major}").as_str()) && (allowed.is_empty() || allowed.contains(&major));
    (!fits).then(|| format!("is not for major version {major}"))
}

/// Identical copies count as the first. Any other repeat is a problem.
fn drop_copies(manifests: &mut Vec<Manifest>) -> Vec<Problem> {
    let mut positions: HashMap<ObjectId, usize> = HashMap::new();
    let mut problems = Vec::new();
    for manifest in std::mem::take(manifests) {
        match manifests.get(*positions.entry(manifest.id.clone()).or_insert(manifests.len())) {
            None => manifests.push(manifest),
            Some(first) if manifest.is_copy_of(first) => {}
            Some(first) => problems
                .push(manifest.problem(format!("is already defined at {}, and differs", first.origin()))),
        }
    }
    problems
}
