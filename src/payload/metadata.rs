//! A release's optional `release-metadata` and `image-references`, and the layout they imply.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::Value;

use super::{
    SourceFile,
    documents::{decode, documents, has_extension},
    limits::Budget,
    problem::Problem,
};
use crate::{json::Json, text::some_of};

const PLAIN_METADATA: &str = "release-metadata";
const CVO_METADATA: &str = "release-manifests/release-metadata";
const CVO_IMAGES: &str = "release-manifests/image-references";

const KEYS: [&str; 4] = ["version", "previous", "capabilitySets", "values"];

#[derive(Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Metadata {
    pub version: Option<String>,
    /// The versions that may upgrade to this one; empty allows all.
    pub previous: Option<Vec<String>>,
    /// Named baselines for `spec.capabilities`.
    #[serde(default)]
    pub capability_sets: BTreeMap<String, Vec<String>>,
    /// The release's variables and their defaults.
    #[serde(default)]
    pub values: BTreeMap<String, Value>,
    /// Tag names to images, for templates.
    #[serde(skip)]
    pub images: BTreeMap<String, String>,
    #[serde(skip)]
    pub layout: Layout,
}

pub fn is_release_file(path: &str) -> bool {
    is_manifest_file(path) || [PLAIN_METADATA, CVO_METADATA, CVO_IMAGES].contains(&path)
}

fn is_manifest_file(path: &str) -> bool {
    has_extension(path, &["yaml", "yml", "json"])
}

impl Metadata {
    pub fn read(files: &[SourceFile], problems: &mut Vec<Problem>) -> Self {
        let mut read = |path: &str| {
            let file = files.iter().find(|file| file.path == path)?;
            let parsed = first_document(file).map_err(|problem| problems.push(problem));
            parsed.ok()
        };
        let layout = Layout::of(files.iter().map(|file| file.path.as_str()));
        let path = if layout.is_cvo { CVO_METADATA } else { PLAIN_METADATA };
        let (declared, stream) = (read(path), read(CVO_IMAGES).unwrap_or_default());
        let metadata = declared.map_or(Ok(Self::default()), Self::parse).unwrap_or_else(|message| {
            problems.push(Problem::in_file(path, message));
            Self::default()
        });
        let tags = stream["spec"]["tags"].items().iter();
        let images = tags.map(|tag| (tag["name"].text().into(), tag["from"]["name"].text().into())).collect();
        Self { images, layout, ..metadata }
    }

    /// Other keys pass, since CVO's file has more.
    fn parse(declared: Value) -> Result<Self, String> {
        for key in declared.as_object().into_iter().flatten().map(|(key, _)| key) {
            if let Some(known) =
                KEYS.iter().find(|known| known.eq_ignore_ascii_case(key.trim()) && *known != key)
            {
                return Err(format!("{key:?} is written {known}"));
            }
        }
        serde_path_to_error::deserialize(declared).map_err(|error| error.to_string())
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
        is_manifest_file(path) && (!self.is_cvo || matches!(folder, Some("manifests" | "release-manifests")))
    }

    pub fn is_template(&self, path: &str) -> bool {
        self.is_cvo && path.starts_with("manifests/")
    }
}

fn first_document(file: &SourceFile) -> Result<Value, Problem> {
    let mut first = None;
    documents(&file.path, &decode(&file.path, &file.bytes)?, &mut Budget::default(), |document| {
        first.get_or_insert(document.value);
    })?;
    first.ok_or_else(|| Problem::in_file(&file.path, "the file is empty"))
}
