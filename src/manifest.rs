//! Turns the files of a release into manifests. It does no I/O.

mod annotations;
pub mod builtin;
mod compat;
mod documents;
pub mod emit;
pub mod health_checks;
pub mod helm;
pub mod images;
mod json;
pub mod keep;
pub mod kube_version;
pub mod limits;
pub mod metadata;
pub mod normalize;
pub mod object;
pub mod overrides;
mod patch;
mod pitfalls;
pub mod pod_spec;
pub mod prerequisites;
pub mod problem;
mod scalar;
mod selection;
pub mod settings_file;
mod size;
mod sops;
pub mod stage;
pub mod values;
pub mod variables;
mod yaml;

use std::{
    collections::{BTreeSet, HashMap, HashSet},
    sync::Arc,
};

pub use builtin::{is_builtin_group, misspelling};
use compat::template;
pub use documents::{Document, decode, documents};
use metadata::Metadata;
pub use object::{Expectation, Intent, Manifest};
use problem::{Problem, Problems};
pub use scalar::is_plain_text;
pub use stage::Stage;
use values::ExternalValues;
use variables::Variables;

use crate::{
    api::{
        cluster_version::ClusterVersionSpec,
        object_id::{GroupKind, ObjectId},
        version::Version,
    },
    util::{digest::Digest, json::Json},
};

/// A redirected command that failed leaves such a file, and whatever it should have held would be pruned.
const EMPTY_FILE: &str = "the file is empty; if that is meant, delete it or put a comment in it";

/// A file of a release, with its path from the release's root.
#[derive(Clone)]
pub struct SourceFile {
    pub path: String,
    pub bytes: Vec<u8>,
}

/// A release as one cluster gets it.
#[derive(Debug)]
pub struct LoadedRelease {
    /// The one that the spec asks for, else its own, else its name.
    pub version: Option<Version>,
    pub metadata: Metadata,
    /// Changes when an object or its stage does, but not with values, comments, line endings or file names.
    pub digest: Digest,
    /// In stage order, with no object twice.
    pub manifests: Vec<Arc<Manifest>>,
    /// What was left out, each with its cause.
    pub skipped: Vec<Problem>,
    pub known_capabilities: BTreeSet<String>,
    pub enabled_capabilities: BTreeSet<String>,
}

/// What shapes a release besides its files.
pub struct Inputs<'a> {
    pub spec: &'a ClusterVersionSpec,
    /// What its `valuesFrom` holds. With no cluster to ask, a required value's default stands in for it.
    pub external_values: Option<&'a ExternalValues>,
    /// The image that the files came from.
    pub image: Option<&'a str>,
    /// The ClusterVersion that it is for, if that is known.
    pub owner: Option<&'a str>,
    /// The name of their folder, or their image's tag.
    pub name: Option<Version>,
    /// The cluster's profile is unknown, so the spec's may select nothing.
    pub is_for_any_cluster: bool,
    /// The scope of a kind that the cluster serves.
    pub is_namespaced: &'a dyn Fn(GroupKind) -> Option<bool>,
    /// The objects, capabilities and variables that earlier releases brought.
    pub is_installed: &'a dyn Fn(&ObjectId) -> bool,
    pub capabilities: BTreeSet<String>,
    pub variables: BTreeSet<String>,
}

impl<'a> Inputs<'a> {
    /// With no cluster at hand.
    pub fn offline(spec: &'a ClusterVersionSpec) -> Self {
        Self {
            spec,
            external_values: None,
            image: None,
            owner: None,
            name: None,
            is_for_any_cluster: false,
            is_namespaced: &|_| None,
            is_installed: &|_| false,
            capabilities: BTreeSet::new(),
            variables: BTreeSet::new(),
        }
    }
}

/// The one way from files to a release, for `lint`, `push`, `plan` and the operator alike.
pub fn load(files: Vec<SourceFile>, inputs: &Inputs) -> Result<LoadedRelease, Problems> {
    let mut parsed = ParsedFiles::parse(files, inputs)?;
    // A value for another version's variable must not stand in the way of moving between them.
    let is_declared =
        |name: &String| parsed.metadata.values.contains_key(name) || inputs.variables.contains(name);
    if let Some(unknown) = inputs.spec.values.keys().find(|name| !is_declared(name)) {
        return Err(Problem::general(parsed.metadata.undeclared(unknown)).into());
    }
    check_spec(inputs.spec)?;
    parsed.place(inputs.is_namespaced);
    selection::select(parsed, inputs)
}

/// What can be wrong with a spec whatever the release, and that the CRD cannot tell.
pub fn check_spec(spec: &ClusterVersionSpec) -> Result<(), Problems> {
    health_checks::validate(&spec.health_checks).map_err(|why| Problem::general(format!("spec.{why}")).into())
}

/// Everything a release holds, before profiles and capabilities select from it.
struct ParsedFiles {
    manifests: Vec<Manifest>,
    metadata: Metadata,
    digest: Digest,
}

impl ParsedFiles {
    /// Reports every problem, not just the first.
    fn parse(files: Vec<SourceFile>, inputs: &Inputs) -> Result<Self, Problems> {
        let mut problems = Vec::new();
        let metadata = Metadata::read(&files, &mut problems);
        let values = values::resolve(&metadata, inputs)?;
        let variables = Variables { values: &values, secret: &metadata.secret_values };
        let patched = inputs.spec.overrides.iter().filter(|entry| entry.has_patch());
        let patched: HashSet<(&str, &str)> = patched.map(|entry| (&*entry.kind, &*entry.name)).collect();
        let declared = metadata.values.iter().map(|(name, default)| format!("{name}={default}"));
        let (mut manifests, mut parts): (_, Vec<String>) = (Vec::new(), declared.collect());
        let (mut budget, mut copied) = (limits::Budget::default(), limits::Budget::default());
        for file in files.into_iter().filter(|file| metadata.layout.holds_manifests(&file.path)) {
            let path: Arc<str> = file.path.into();
            let stage = Stage::of(&path).unwrap_or_else(|message| {
                problems.push(Problem::in_file(&path, message));
                Stage::Last
            });
            let text = documents::decode(&path, &file.bytes).and_then(|text| {
                if text.trim().is_empty() {
                    Err(Problem::at(&path, 1, EMPTY_FILE))
                } else if metadata.layout.is_template(&path) {
                    template::render(&path, &text, inputs, &metadata.images).map(Into::into)
                } else {
                    Ok(text)
                }
            });
            let mut add = |mut document: Document| {
                if copied.is_spent() {
                    return Ok(());
                }
                let names_namespace = !document.value["metadata"]["namespace"].text().is_empty();
                if let Some(namespace) = metadata
                    .namespace
                    .as_deref()
                    .filter(|_| !names_namespace && document.value["metadata"].is_object())
                {
                    document.value.set(&["metadata", "namespace"], namespace.into());
                }
                let filled = variables
                    .fill(&mut document.value, &mut copied)
                    .map_err(|message| vec![Problem::at(&path, document.line, message)])?;
                let is_patched = patched
                    .contains(&(document.value["kind"].text(), document.value["metadata"]["name"].text()));
                let authored = is_patched.then(|| document.value.to_string().into());
                let mut manifest = Manifest::new(&path, stage, document)
                    .map_err(|problems| pitfalls::explain_stray_file(&path, problems))?;
                (manifest.authored, manifest.names_namespace) = (authored, names_namespace);
                manifest.values = filled.as_ref().and_then(|filled| filled.values);
                copied.add_json(manifest.bytes()).map_err(|message| vec![manifest.problem(message)])?;
                parts.push(format!(
                    "{stage} {}",
                    filled.map_or(manifest.digest, |filled| filled.digest_before)
                ));
                manifests.push(manifest);
                Ok::<_, Vec<Problem>>(())
            };
            let read = text.and_then(|text| {
                documents(&path, &text, &mut budget, |document| {
                    if problems.len() < limits::PROBLEMS {
                        problems.extend(add(document).err().into_iter().flatten().take(limits::PROBLEMS))
                    }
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
    fn place(&mut self, is_namespaced: impl Fn(GroupKind) -> Option<bool>) {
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
