//! `mainstay release build`: from `release.yaml` to an ordinary release folder, on the author's machine.
//!
//! ```text
//! release_file --> render (helm, kustomize, downloads) --> shape --> hooks --> output
//! ```

mod bind;
mod downloads;
pub mod draft;
mod helm;
mod hooks;
mod kustomize;
pub mod lock;
pub mod output;
mod program;
pub mod release_file;
mod render;
mod shape;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use futures::{StreamExt, stream};
use lock::Lock;
use release_file::ReleaseFile;
use render::Renderer;
use serde_json::Value;

use crate::{
    api::cluster_version::ClusterVersionSpec,
    manifest::{
        self, Inputs, LoadedRelease, SourceFile,
        problem::{Problem, Problems},
        variables::references,
    },
    source::oci,
    util::task::joined,
};

/// Of components. Downloads wait more than they work, and programs take turns by the number of cores.
const CONCURRENCY: usize = 8;

pub struct Built {
    pub files: Vec<SourceFile>,
    pub release: LoadedRelease,
    pub lock: Lock,
    /// What was left out or guessed.
    pub notes: Vec<String>,
}

/// Writes nothing but its cache. `on_rendered` hears of each component in turn, and how many objects it has.
pub async fn build(
    file: ReleaseFile,
    lock: Lock,
    registry: oci::Settings,
    mut on_rendered: impl FnMut(&str, usize),
) -> Result<Built, Problems> {
    let file = Arc::new(file);
    let renderer = Arc::new(Renderer::new(file.clone(), lock, registry)?);
    let start = |index| tokio::spawn(renderer.clone().render(index));
    let mut renders = stream::iter(0..file.components.len()).map(start).buffered(CONCURRENCY).map(joined);
    let (mut components, mut problems, mut notes) = (Vec::new(), Vec::new(), Vec::new());
    for component in &file.components {
        match renders.next().await {
            Some(Ok(mut rendered)) => {
                on_rendered(&component.name, rendered.objects.len());
                notes.append(&mut rendered.notes);
                components.push((component, rendered.objects));
            }
            Some(Err(faults)) => problems.extend(faults),
            None => {}
        }
    }
    Problems::check(problems)?;

    let scopes = shape::defined_scopes(components.iter().flat_map(|(_, objects)| objects));
    let mut stages =
        BTreeMap::from([(output::NAMESPACES.to_owned(), shape::take_namespaces(&mut components))]);
    for (component, mut objects) in components {
        shape::give_namespace(&mut objects, component.namespace.as_deref(), &scopes);
        let staged = hooks::arrange(component.stage, objects);
        stages.extend(
            staged.into_iter().map(|(stage, objects)| (format!("{stage}-{}.yaml", component.name), objects)),
        );
    }
    notes.extend(unused_variables(&file, stages.values_mut().flatten())?);
    let files = output::files(&file.metadata, stages)?;
    // The files are not written then, so their lines would mislead.
    let release = check(&files).map_err(Problems::without_lines)?;
    Ok(Built { files, release, lock: renderer.used_pins(), notes })
}

/// A note for each. With a near spelling in its place, that text would be published as the value.
fn unused_variables<'a>(
    file: &ReleaseFile,
    objects: impl Iterator<Item = &'a mut Value>,
) -> Result<Vec<String>, Problems> {
    let (declared, mut written) = (&file.metadata.values, BTreeSet::new());
    let mut note = |text: &str| written.extend(references(text).map(String::from));
    file.metadata.namespace.iter().for_each(|text| note(text));
    for object in objects.filter(|_| !declared.is_empty()) {
        shape::decoded_data(object).iter().for_each(|(_, text)| note(text));
        shape::for_each_text(object, &mut |text| note(text));
    }
    let (mut notes, mut problems) = (Vec::new(), Vec::new());
    for name in declared.keys().filter(|name| !written.contains(*name)) {
        let is_near =
            |other: &&String| !declared.contains_key(*other) && strsim::jaro_winkler(other, name) > 0.9;
        match written.iter().find(is_near) {
            Some(typo) => problems
                .push(file.problem_with_value(name, format!("no object uses it, and one has ${{{typo}}}"))),
            None => notes.push(format!("no object uses the variable {name}")),
        }
    }
    Problems::check(problems).map(|()| notes)
}

fn check(files: &[SourceFile]) -> Result<LoadedRelease, Problems> {
    let spec = ClusterVersionSpec::default();
    if files.iter().map(|file| file.bytes.len()).sum::<usize>() > manifest::limits::BYTES {
        return Err(Problem::general(format!(
            "the release is larger than {} MiB",
            manifest::limits::BYTES >> 20
        ))
        .into());
    }
    manifest::load(files.to_vec(), &Inputs { is_for_any_cluster: true, ..Inputs::offline(&spec) })
}
