//! Turns the files of a release into manifests. Only `folder` touches the disk.

mod builtin;
mod documents;
pub mod folder;
mod legacy_crd;
pub mod limits;
pub mod manifest;
pub mod metadata;
mod normalize;
pub mod overrides;
mod patch;
pub mod prerequisites;
pub mod problem;
mod scalar;
pub mod selection;
pub mod stage;
mod template;
mod variables;
mod yaml;

use std::{collections::HashMap, sync::Arc};

pub use builtin::{is_builtin_group, misspelling};
pub use documents::{Document, decode, documents};
use manifest::Manifest;
use metadata::Metadata;
use problem::{Problem, Problems};
pub use scalar::is_plain_text;
use stage::Stage;
use variables::Variables;

use crate::{
    api::{cluster_version::ClusterVersionSpec, object_id::GroupKind},
    digest::Digest,
};

/// A file of a release, with its path from the release's root.
pub struct SourceFile {
    pub path: String,
    pub bytes: Vec<u8>,
}

/// Everything a release holds, before profiles and capabilities select from it.
#[derive(Debug)]
pub struct Payload {
    pub manifests: Vec<Manifest>,
    pub metadata: Metadata,
    /// Changes when an object or its stage does, but not with values, comments, line endings or file names.
    pub digest: Digest,
}

/// What shapes a release besides its files.
pub struct Inputs<'a> {
    pub spec: &'a ClusterVersionSpec,
    /// The image that the files came from.
    pub image: Option<&'a str>,
}

impl Payload {
    /// Parses a release and reports every problem in it, not just the first.
    pub fn parse(files: Vec<SourceFile>, inputs: &Inputs) -> Result<Self, Problems> {
        let mut problems = Vec::new();
        let metadata = Metadata::read(&files, &mut problems);
        let variables = Variables::new(&metadata.values, &inputs.spec.values)?;
        let (mut manifests, mut parts) = (Vec::new(), variables.declared());
        let (mut budget, mut copied) = (limits::Budget::default(), limits::Budget::default());
        for file in files.into_iter().filter(|file| metadata.layout.holds_manifests(&file.path)) {
            let path: Arc<str> = file.path.into();
            let stage = Stage::of(&path).unwrap_or_else(|message| {
                problems.push(Problem::in_file(&path, message));
                Stage::Last
            });
            let text = documents::decode(&path, &file.bytes).and_then(|text| {
                if metadata.layout.is_template(&path) {
                    template::render(&path, &text, inputs, &metadata.images).map(Into::into)
                } else {
                    Ok(text)
                }
            });
            let mut add = |mut document: Document| {
                let unfilled = variables
                    .fill(&mut document.value, &mut copied)
                    .map_err(|message| vec![Problem::at(&path, document.line, message)])?;
                let manifest = Manifest::new(&path, stage, document)?;
                parts.push(format!("{stage} {}", unfilled.unwrap_or(manifest.digest)));
                manifests.push(manifest);
                Ok::<_, Vec<Problem>>(())
            };
            let read = text.and_then(|text| {
                documents(&path, &text, &mut budget, |document| {
                    problems.extend(add(document).err().unwrap_or_default())
                })
            });
            problems.extend(read.err());
            if budget.is_spent() || copied.is_spent() {
                break;
            }
        }
        if manifests.is_empty() && problems.is_empty() {
            problems.push(Problem::general("the release holds no objects in .yaml, .yml or .json files"));
        }
        Problems::check(problems)?;
        parts.sort();
        Ok(Self { manifests, metadata, digest: Digest::of(parts) })
    }

    /// Settles each object's namespace as kubectl does: none for a cluster-scoped kind, `default`
    /// where one is needed and not given. `is_namespaced` answers for kinds from outside the release.
    pub fn place(&mut self, is_namespaced: impl Fn(GroupKind) -> Option<bool>) {
        let definitions: Vec<_> = self.manifests.iter().filter_map(|crd| crd.defines.clone()).collect();
        let defined: HashMap<GroupKind, bool> =
            definitions.iter().map(|kind| (kind.group_kind(), kind.namespaced)).collect();
        for manifest in &mut self.manifests {
            let kind = manifest.id.group_kind();
            let scope = defined.get(&kind).copied().or_else(|| builtin::is_namespaced(kind));
            if let Some(namespaced) = scope.or_else(|| is_namespaced(kind)) {
                manifest.place(namespaced);
            }
        }
    }
}

#[cfg(test)]
pub(crate) mod tests;
