//! A release's optional `release-metadata` and `image-references`, and the layout they imply.

use std::collections::{BTreeMap, BTreeSet};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{
    SourceFile, documents::has_extension, health_checks, kube_version::KubeVersions, problem::Problem,
    settings_file::SettingsFile,
};
use crate::{
    api::{cluster_version::HealthCheck, names::is_dns_label, object_id::ObjectId, version::Version},
    util::{
        json::{Json, null_as_empty},
        text::{nearest, some_of},
    },
};

pub const PLAIN_METADATA: &str = "release-metadata";
pub const CVO_METADATA: &str = "release-manifests/release-metadata";
const CVO_IMAGES: &str = "release-manifests/image-references";

const KEYS: [&str; 10] = [
    "version",
    "namespace",
    "previous",
    "kubeVersion",
    "capabilitySets",
    "values",
    "requiredValues",
    "secretValues",
    "removes",
    "healthChecks",
];
/// CVO's file also has these, which mainstay has no use for.
const CVO_KEYS: [&str; 3] = ["kind", "next", "metadata"];

#[derive(Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Metadata {
    /// The release's version.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub version: Option<Version>,
    /// For the namespaced objects that name none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub namespace: Option<String>,
    /// The versions that may upgrade to this one; empty allows all.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub previous: Option<Vec<Version>>,
    /// The versions of Kubernetes that it runs on, such as `>=1.32.0, <1.36.0`.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>")]
    pub kube_version: Option<KubeVersions>,
    /// Named baselines for `spec.capabilities`.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub capability_sets: BTreeMap<String, Vec<String>>,
    /// The release's variables and their defaults.
    #[serde(default, deserialize_with = "null_as_empty", skip_serializing_if = "BTreeMap::is_empty")]
    pub values: BTreeMap<String, Value>,
    /// The variables that each cluster must set. Their entries in `values` give only the type.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub required_values: BTreeSet<String>,
    /// The variables that come only from a Secret, go only into Secrets, and are never shown.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub secret_values: BTreeSet<String>,
    /// What the release drops on purpose, and the `Prune` check does not count.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub removes: Option<Vec<ObjectMatch>>,
    /// Health gates in CEL.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub health_checks: Vec<HealthCheck>,
    /// Tag names to images, for templates.
    #[serde(skip)]
    pub images: BTreeMap<String, String>,
    #[serde(skip)]
    pub layout: Layout,
}

/// Matches the objects that have every part that it gives.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ObjectMatch {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub group: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub kind: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub namespace: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
}

impl ObjectMatch {
    pub fn matches(&self, id: &ObjectId) -> bool {
        let (group, kind) = id.group_kind();
        [(&self.group, group), (&self.kind, kind), (&self.namespace, id.namespace()), (&self.name, id.name())]
            .into_iter()
            .all(|(wanted, found)| wanted.as_ref().is_none_or(|wanted| wanted == found))
    }
}

pub fn is_release_file(path: &str) -> bool {
    is_manifest_file(path) || is_misnamed(path) || [PLAIN_METADATA, CVO_METADATA, CVO_IMAGES].contains(&path)
}

/// As an editor saves it that adds an extension.
fn is_misnamed(path: &str) -> bool {
    let name = path.to_lowercase();
    path != PLAIN_METADATA
        && name
            .strip_prefix(PLAIN_METADATA)
            .is_some_and(|rest| ["", ".txt", ".yaml", ".yml", ".json"].contains(&rest))
}

pub fn is_manifest_file(path: &str) -> bool {
    has_extension(path, &["yaml", "yml", "json"])
}

impl Metadata {
    pub fn read(files: &[SourceFile], problems: &mut Vec<Problem>) -> Self {
        let find = |path: &str| files.iter().find(|file| file.path == path);
        let layout = Layout::of(files.iter().map(|file| file.path.as_str()));
        let misnamed = files.iter().filter(|file| !layout.is_cvo && is_misnamed(&file.path));
        problems.extend(misnamed.map(|file| {
            Problem::in_file(
                &file.path,
                format!("the file must be named {PLAIN_METADATA}, with no extension"),
            )
        }));
        let declared = find(if layout.is_cvo { CVO_METADATA } else { PLAIN_METADATA })
            .map(|file| Self::parse(&SettingsFile::read(file)?, &CVO_KEYS));
        let metadata = declared.and_then(|parsed| parsed.map_err(|problem| problems.push(problem)).ok());
        let stream = find(CVO_IMAGES)
            .and_then(|file| SettingsFile::read(file).map_err(|problem| problems.push(problem)).ok());
        let tags = stream.iter().flat_map(|stream| stream.value["spec"]["tags"].items());
        let images = tags.map(|tag| (tag["name"].text().into(), tag["from"]["name"].text().into())).collect();
        Self { images, layout, ..metadata.unwrap_or_default() }
    }

    /// The file may also have `other_keys`.
    pub fn parse(file: &SettingsFile, other_keys: &[&str]) -> Result<Self, Problem> {
        if let Some((key, fault)) = unknown_key(&file.value, &[&KEYS, other_keys].concat()) {
            return Err(file.problem(&[key], fault));
        }
        for (index, check) in file.value["healthChecks"].items().iter().enumerate() {
            if let Some((key, fault)) = unknown_key(check, &HealthCheck::KEYS) {
                let path = ["healthChecks", &index.to_string(), key];
                return Err(file.problem(&path, format!("healthChecks[{index}]: {fault}")));
            }
        }
        let metadata: Self = file.parse()?;
        metadata.check().map_err(|(key, fault)| file.problem(&[key], fault))?;
        Ok(metadata)
    }

    /// A fault comes with the key that it is under.
    fn check(&self) -> Result<(), (&'static str, String)> {
        health_checks::validate(&self.health_checks).map_err(|why| ("healthChecks", why))?;
        if !self.namespace.iter().all(|name| is_dns_label(name) || name.contains("${")) {
            return Err(("namespace", "namespace: is not a valid name".into()));
        }
        for (key, names) in [("requiredValues", &self.required_values), ("secretValues", &self.secret_values)]
        {
            if let Some(name) = names.iter().find(|name| !self.values.contains_key(*name)) {
                return Err((key, format!("{key}: {name:?} has no entry in values")));
            }
        }
        if let Some(name) = self.secret_values.iter().find(|name| self.values.get(*name) != Some(&"".into()))
        {
            let why = "since a default would be published with the release";
            return Err((
                "secretValues",
                format!("secretValues: the entry of {name} in values must be \"\", {why}"),
            ));
        }
        match self.removes.iter().flatten().position(|removal| *removal == ObjectMatch::default()) {
            Some(index) => {
                Err(("removes", format!("removes[{index}]: give a group, kind, namespace or name")))
            }
            None => Ok(()),
        }
    }

    pub fn undeclared(&self, variable: &str) -> String {
        let known =
            if self.values.is_empty() { "none".into() } else { some_of(self.values.keys(), 20, ", ") };
        format!("spec.values: the release has no variable {variable:?}; it declares {known}")
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Layout {
    is_cvo: bool,
}

impl Layout {
    pub fn of<'a>(mut paths: impl Iterator<Item = &'a str>) -> Self {
        Self { is_cvo: paths.any(|path| path == CVO_METADATA) }
    }

    /// Whether a file, or a folder's content, at this path would be read.
    pub fn covers(&self, path: &str) -> bool {
        !self.is_cvo || matches!(path.split('/').next(), Some("manifests" | "release-manifests"))
    }

    /// In CVO's layout only the files directly inside its two folders are manifests.
    pub fn holds_manifests(&self, path: &str) -> bool {
        let folder = path.rsplit_once('/').map(|(folder, _)| folder);
        is_manifest_file(path)
            && !is_misnamed(path)
            && (!self.is_cvo || matches!(folder, Some("manifests" | "release-manifests")))
    }

    pub fn is_template(&self, path: &str) -> bool {
        self.is_cvo && path.starts_with("manifests/")
    }
}

fn unknown_key<'a>(map: &'a Value, known: &[&str]) -> Option<(&'a str, String)> {
    let key = map.as_object()?.keys().find(|key| !known.contains(&key.as_str()))?;
    Some((key, format!("the key {key:?} is unknown; the nearest is {}", nearest(key, known))))
}
