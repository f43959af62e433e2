//! Turns one component into objects.

mod chart;

use std::{path::Path, sync::Arc, time::Duration};

use serde_json::Value;
use tempfile::TempDir;

use super::{
    bind,
    downloads::{Downloads, public},
    kustomize,
    lock::Lock,
    release_file::{Component, ReleaseFile},
    shape::{self, Object},
};
use crate::{
    manifest::{
        SourceFile, decode, documents, helm, limits,
        metadata::is_manifest_file,
        object::identify,
        problem::{Problem, Problems},
    },
    source::{folder, oci},
    util::{file, text::some_of},
};

pub struct Renderer {
    file: Arc<ReleaseFile>,
    downloads: Downloads,
    scratch: TempDir,
}

#[derive(Default)]
pub struct Rendered {
    pub objects: Vec<Object>,
    pub notes: Vec<String>,
}

/// The rendering of one component.
struct Job<'a> {
    file: &'a ReleaseFile,
    downloads: &'a Downloads,
    index: usize,
    component: &'a Component,
    scratch: &'a Path,
}

type Faults = Vec<Problem>;

impl Renderer {
    pub fn new(file: Arc<ReleaseFile>, lock: Lock, registry: oci::Settings) -> Result<Self, Problems> {
        let scratch = TempDir::new()
            .map_err(|error| Problem::general(format!("cannot make a temporary folder: {error}")))?;
        Ok(Self { file, downloads: Downloads::new(lock, registry), scratch })
    }

    pub fn used_pins(&self) -> Lock {
        self.downloads.used()
    }

    pub async fn render(self: Arc<Self>, index: usize) -> Result<Rendered, Faults> {
        let Some(component) = self.file.components.get(index) else { return Ok(Rendered::default()) };
        let scratch = self.scratch.path().join(&component.name);
        let job = Job { file: &self.file, downloads: &self.downloads, index, component, scratch: &scratch };
        std::fs::create_dir(&scratch).map_err(|error| job.fault("", error))?;
        let mut rendered = match (&component.helm, &component.kustomize) {
            (Some(chart), _) => job.chart(chart).await?,
            (_, Some(folder)) => Rendered { objects: job.kustomization(folder).await?, notes: Vec::new() },
            _ => Rendered { objects: job.manifests().await?, notes: Vec::new() },
        };
        let is_unwanted =
            |object: &mut Object| helm::unwanted_hook(&object.value["metadata"]["annotations"]).is_some();
        let unwanted: Vec<Object> = rendered.objects.extract_if(.., is_unwanted).collect();
        if !unwanted.is_empty() {
            let names = some_of(unwanted.iter().map(|object| &object.id), 3, ", ");
            rendered.notes.push(format!("hooks for tests, rollbacks and deletion are left out: {names}"));
        }
        if rendered.objects.is_empty() {
            return Err(job.fault("", "it has no objects"));
        }
        rendered.notes.iter_mut().for_each(|note| *note = format!("{}: {note}", component.name));
        Ok(rendered)
    }
}

impl Job<'_> {
    fn fault(&self, field: &str, message: impl std::fmt::Display) -> Faults {
        vec![self.file.problem(self.index, field, message)]
    }

    async fn kustomization(&self, folder: &str) -> Result<Vec<Object>, Faults> {
        let (folder, failed) = (self.file.folder.join(folder), |why: String| self.fault("kustomize", why));
        let output = kustomize::render(&folder).await.map_err(failed)?;
        kustomize::pin_remotes(&folder, self.downloads, self.scratch).await.map_err(failed)?;
        self.customize(self.parse("kustomize build", &output, |_| true)?)
    }

    async fn manifests(&self) -> Result<Vec<Object>, Faults> {
        let mut objects = Vec::new();
        for (position, entry) in self.component.manifests.iter().enumerate() {
            let failed = |why: String| self.fault(&format!("manifests.{position}"), why);
            let (path, is_remote) = (self.file.folder.join(entry), entry.contains("://"));
            let mut files = if entry.starts_with("https://") {
                vec![SourceFile {
                    path: public(entry),
                    bytes: self.downloads.url(entry).await.map_err(failed)?,
                }]
            } else if is_remote {
                return Err(failed("a URL must start with https://".into()));
            } else if path.is_dir() {
                let mut files = folder::read(&path, Duration::ZERO)
                    .map_err(|problems| failed(format!("{entry}: {problems}")))?;
                files.retain(|file| is_manifest_file(&file.path));
                files
                    .iter_mut()
                    .for_each(|file| file.path = format!("{}/{}", entry.trim_end_matches('/'), file.path));
                files
            } else {
                let bytes =
                    file::read(&path, limits::BYTES).map_err(|error| failed(format!("{entry}: {error}")))?;
                vec![SourceFile { path: entry.clone(), bytes }]
            };
            if files.is_empty() {
                return Err(failed(format!("{entry} has no .yaml, .yml or .json files")));
            }
            for SourceFile { path, bytes } in files.drain(..) {
                if bytes.trim_ascii().is_empty() {
                    return Err(failed(format!("{path} is empty")));
                }
                objects.extend(self.parse(&path, &bytes, |_| !is_remote)?);
            }
        }
        self.customize(objects)
    }

    /// `is_meant` tells which `${name}` are the author's. Any other is someone else's text, and stays so.
    fn parse(
        &self,
        origin: &str,
        bytes: &[u8],
        is_meant: impl Fn(&str) -> bool,
    ) -> Result<Vec<Object>, Faults> {
        let failed = |problem: Problem| self.fault("", problem);
        let (text, mut found) = (decode(origin, bytes).map_err(failed)?, Vec::new());
        documents(origin, &text, &mut limits::Budget::default(), |document| found.push(document))
            .map_err(failed)?;
        let (meant, foreign): (Vec<&str>, Vec<&str>) =
            self.file.metadata.values.keys().map(String::as_str).partition(|name| is_meant(name));
        let sources: Vec<(usize, &str)> = text
            .lines()
            .zip(1..)
            .filter_map(|(line, number)| Some((number, line.strip_prefix("# Source: ")?)))
            .collect();
        let object = |(line, mut value): (usize, Value)| {
            let id = identify(&value).map_err(|fault| failed(Problem::at(origin, line, fault)))?;
            shape::escape(&mut value, &foreign);
            shape::uncover_variables(&mut value, &meant);
            let source =
                sources.get(..sources.partition_point(|(number, _)| *number < line)).and_then(<[_]>::last);
            Ok(Object {
                id,
                value,
                is_from_crds_folder: source.is_some_and(|(_, path)| shape::is_in_crds_folder(path)),
            })
        };
        found.into_iter().map(|document| object((document.line, document.value))).collect()
    }

    fn customize(&self, mut objects: Vec<Object>) -> Result<Vec<Object>, Faults> {
        let faults = bind::apply(self.component, &mut objects);
        let faults: Faults =
            faults.into_iter().flat_map(|(field, fault)| self.fault(&field, fault)).collect();
        if faults.is_empty() { Ok(objects) } else { Err(faults) }
    }
}
