//! A release's optional `release-metadata` and `image-references`, and the layout they imply.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::Value;

use super::{
    SourceFile,
    documents::{decode, documents, has_extension},
    health_checks,
    limits::Budget,
    problem::Problem,
};
use crate::{
    api::{cluster_version::HealthCheck, names::is_subdomain, object_id::ObjectId, version::Version},
    util::{
        json::Json,
        text::{nearest, some_of},
    },
};

const PLAIN_METADATA: &str = "release-metadata";
const CVO_METADATA: &str = "release-manifests/release-metadata";
const CVO_IMAGES: &str = "release-manifests/image-references";

const KEYS: [&str; 7] =
    ["version", "namespace", "previous", "capabilitySets", "values", "removes", "healthChecks"];
/// CVO's file also has these, which mainstay has no use for.
const CVO_KEYS: [&str; 3] = ["kind", "next", "metadata"];

#[derive(Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Metadata {
    pub version: Option<Version>,
    /// For the namespaced objects that name none.
    pub namespace: Option<String>,
    /// The versions that may upgrade to this one; empty allows all.
    pub previous: Option<Vec<Version>>,
    /// Named baselines for `spec.capabilities`.
    #[serde(default)]
    pub capability_sets: BTreeMap<String, Vec<String>>,
    /// The release's variables and their defaults.
    #[serde(default)]
    pub values: BTreeMap<String, Value>,
    /// What the release drops on purpose, and the `Prune` check does not count.
    pub removes: Option<Vec<Removal>>,
    #[serde(default)]
    pub health_checks: Vec<HealthCheck>,
    /// Tag names to images, for templates.
    #[serde(skip)]
    pub images: BTreeMap<String, String>,
    #[serde(skip)]
    pub layout: Layout,
}

/// Matches the objects that have every part that it gives.
#[derive(Debug, Default, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Removal {
    group: Option<String>,
    kind: Option<String>,
    namespace: Option<String>,
    name: Option<String>,
}

impl Removal {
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

fn is_manifest_file(path: &str) -> bool {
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
        let declared = find(if layout.is_cvo { CVO_METADATA } else { PLAIN_METADATA }).map(Self::parse);
        let metadata = declared.and_then(|parsed| parsed.map_err(|problem| problems.push(problem)).ok());
        let stream = find(CVO_IMAGES)
            .and_then(|file| first_document(file).map_err(|problem| problems.push(problem)).ok());
        let tags = stream.iter().flat_map(|stream| stream["spec"]["tags"].items());
        let images = tags.map(|tag| (tag["name"].text().into(), tag["from"]["name"].text().into())).collect();
        Self { images, layout, ..metadata.unwrap_or_default() }
    }

    fn parse(file: &SourceFile) -> Result<Self, Problem> {
        let declared = first_document(file)?;
        let about = |key: &str, message: String| Problem::at(&file.path, line_of(file, key), message);
        let is_known = |key: &&String| KEYS.contains(&key.as_str()) || CVO_KEYS.contains(&key.as_str());
        if let Some(key) =
            declared.as_object().into_iter().flat_map(|map| map.keys()).find(|key| !is_known(key))
        {
            return Err(about(
                key,
                format!("the key {key:?} is unknown; the nearest is {}", nearest(key, &KEYS)),
            ));
        }
        for (index, check) in declared["healthChecks"].items().iter().enumerate() {
            let mut keys = check.as_object().into_iter().flat_map(|map| map.keys());
            if let Some(key) = keys.find(|key| !HealthCheck::KEYS.contains(&key.as_str())) {
                let nearest = nearest(key, &HealthCheck::KEYS);
                return Err(about(
                    key,
                    format!("healthChecks[{index}]: the key {key:?} is unknown; the nearest is {nearest}"),
                ));
            }
        }
        let metadata: Self = serde_path_to_error::deserialize(declared).map_err(|error| {
            let key = error.path().iter().next().map(ToString::to_string).unwrap_or_default();
            about(&key, error.to_string())
        })?;
        health_checks::validate(&metadata.health_checks).map_err(|why| about("healthChecks", why))?;
        let is_name = |name: &String| {
            (name.len() <= 63 && is_subdomain(name) && !name.contains('.')) || name.contains("${")
        };
        if !metadata.namespace.iter().all(is_name) {
            return Err(about("namespace", "namespace: is not a valid name".into()));
        }
        match metadata.removes.iter().flatten().position(|removal| *removal == Removal::default()) {
            Some(index) => {
                Err(about("removes", format!("removes[{index}]: give a group, kind, namespace or name")))
            }
            None => Ok(metadata),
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

/// The first line that writes this key, outside comments.
fn line_of(file: &SourceFile, key: &str) -> usize {
    let text = decode(&file.path, &file.bytes).unwrap_or_default();
    let writes_key = |line: &str| {
        let code = line.split('#').next().unwrap_or_default();
        code.split(key).skip(1).any(|rest| rest.trim_start_matches(['"', '\'', ' ']).starts_with(':'))
    };
    text.lines().position(writes_key).map_or(1, |index| index + 1)
}

fn first_document(file: &SourceFile) -> Result<Value, Problem> {
    let mut first = None;
    documents(&file.path, &decode(&file.path, &file.bytes)?, &mut Budget::default(), |document| {
        first.get_or_insert(document.value);
    })?;
    first.ok_or_else(|| Problem::in_file(&file.path, "the file is empty"))
}
