//! Renders a kustomization with the real `kustomize`, or the one inside `kubectl`.

use std::{
    collections::{BTreeSet, HashSet},
    path::{Path, PathBuf},
    process::Command,
};

use serde_json::json;

use super::{
    downloads::{Downloads, public},
    program::{self, Failure},
};
use crate::{
    manifest::{SourceFile, limits, settings_file::SettingsFile},
    util::{file, json::Json},
};

const INSTALL: &str = "neither kustomize nor kubectl is on the PATH; install one of them";
const FILE_NAMES: [&str; 3] = ["kustomization.yaml", "kustomization.yml", "Kustomization"];

pub async fn render(folder: &Path) -> Result<Vec<u8>, String> {
    let folder = folder.canonicalize().map_err(|error| format!("{}: {error}", folder.display()))?;
    let run = |program: &str, verb: &str| {
        let mut command = Command::new(program);
        command.arg(verb).arg(&folder);
        program::run(command)
    };
    match run("kustomize", "build").await {
        Err(Failure::Missing) => run("kubectl", "kustomize").await,
        other => other,
    }
    .map_err(|failure| failure.or_install(INSTALL))
}

/// Kustomize fetches remote bases itself, so each is pinned by what it renders to alone.
pub async fn pin_remotes(folder: &Path, downloads: &Downloads, scratch: &Path) -> Result<(), String> {
    for (list, remote) in remotes(folder) {
        std::fs::write(scratch.join(FILE_NAMES[0]), json!({list: [remote]}).to_string())
            .map_err(|error| error.to_string())?;
        let reference =
            remote.split(['?', '&']).find(|part| part.starts_with("ref=") || part.starts_with("version="));
        let source =
            reference.iter().fold(public(&remote), |source, reference| format!("{source} {reference}"));
        downloads.check(&source, &render(scratch).await?, None)?;
    }
    Ok(())
}

/// The entries that are not on this machine, each with the list that it is in.
fn remotes(folder: &Path) -> BTreeSet<(&'static str, String)> {
    let (mut found, mut seen, mut folders): (_, _, Vec<PathBuf>) =
        (BTreeSet::new(), HashSet::new(), vec![folder.into()]);
    while let Some(folder) = folders.pop() {
        let bytes = FILE_NAMES.iter().find_map(|name| file::read(&folder.join(name), limits::BYTES).ok());
        let bytes = bytes.filter(|_| seen.insert(folder.canonicalize().ok()));
        let Some(Ok(written)) =
            bytes.map(|bytes| SettingsFile::read(&SourceFile { path: FILE_NAMES[0].into(), bytes }))
        else {
            continue;
        };
        for (key, list) in [("resources", "resources"), ("bases", "resources"), ("components", "components")]
        {
            for entry in written.value[key].items().iter().map(Json::text) {
                if folder.join(entry).exists() {
                    folders.push(folder.join(entry));
                } else {
                    found.insert((list, entry.to_owned()));
                }
            }
        }
    }
    found
}
