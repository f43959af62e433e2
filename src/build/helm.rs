//! Fetches and renders a chart with the real `helm`.

use std::{
    io::Read,
    path::{Path, PathBuf},
    process::Command,
};

use serde_json::Value;

use super::{
    downloads::{Downloads, Fetched, public},
    program,
    release_file::{Chart, Component, ReleaseFile},
};
use crate::{
    manifest::{SourceFile, builtin, decode, emit::value_to_yaml, limits, settings_file::SettingsFile},
    util::file::read,
};

const INSTALL: &str = "helm is not on the PATH; install Helm 3.13 or later";

/// All that `helm template` is given.
#[derive(Clone)]
pub struct Template {
    flags: Vec<String>,
    release_name: String,
    chart: PathBuf,
    /// The name and text of each file of values, in order.
    values: Vec<(String, String)>,
}

pub async fn run(command: Command) -> Result<Vec<u8>, String> {
    program::run(command).await.map_err(|failure| failure.or_install(INSTALL))
}

impl Template {
    /// `scratch` is an empty folder that outlives the template.
    pub async fn prepare(
        file: &ReleaseFile,
        (component, chart): (&Component, &Chart),
        downloads: &Downloads,
        scratch: &Path,
    ) -> Result<Self, String> {
        let location = match remote_name(chart) {
            Some(source) => {
                let version =
                    downloads.pin(&source).and_then(|pin| pin.version.as_ref()).or(chart.version.as_ref());
                write(
                    scratch,
                    "chart.tgz",
                    &downloads.get(&source, pull(chart, version, downloads, scratch)).await?,
                )?
            }
            None => local(&file.folder, chart)?,
        };
        let mut values = Vec::new();
        for name in &chart.values_files {
            let bytes =
                read(&file.folder.join(name), limits::BYTES).map_err(|error| format!("{name}: {error}"))?;
            values.push((
                name.clone(),
                decode(name, &bytes).map_err(|problem| problem.to_string())?.into_owned(),
            ));
        }
        values.push(("values".into(), value_to_yaml(&Value::Object(chart.values.clone()))?));

        let mut flags = vec![
            "--include-crds".to_owned(),
            format!("--namespace={}", component.namespace.as_deref().unwrap_or("default")),
        ];
        // Helm's own default moves with its version, and so would the output.
        flags.extend(
            file.metadata
                .kube_version
                .iter()
                .filter_map(|range| range.lowest())
                .map(|version| format!("--kube-version={version}")),
        );
        // Offline, Helm knows Kubernetes' groups but not their kinds, and charts then fall back to removed versions.
        flags.extend(
            builtin::served_kinds()
                .chain(chart.api_versions.clone())
                .map(|api| format!("--api-versions={api}")),
        );
        let release_name = chart.release_name.as_ref().unwrap_or(&component.name).clone();
        Ok(Self { flags, release_name, chart: location, values })
    }

    pub fn values(&self) -> impl Iterator<Item = &str> {
        self.values.iter().map(|(_, text)| text.as_str())
    }

    pub fn with_values(&self, change: impl Fn(&str) -> String) -> Self {
        Self {
            values: self.values.iter().map(|(name, text)| (name.clone(), change(text))).collect(),
            ..self.clone()
        }
    }

    pub async fn render(&self, is_upgrade: bool) -> Result<Vec<u8>, String> {
        let scratch =
            tempfile::tempdir().map_err(|error| format!("cannot make a temporary folder: {error}"))?;
        let mut command = Command::new("helm");
        command.env("TZ", "UTC").arg("template").args(is_upgrade.then_some("--is-upgrade")).args(&self.flags);
        for (index, (name, text)) in self.values.iter().enumerate() {
            // The name is for Helm's messages, and the flag splits at commas.
            let name = name.replace(|c: char| !c.is_ascii_alphanumeric() && !"._-".contains(c), "_");
            command.arg("--values").arg(write(
                scratch.path(),
                &format!("{index}-{name:.100}"),
                text.as_bytes(),
            )?);
        }
        command.args(["--", &self.release_name]).arg(&self.chart);
        run(command).await
    }
}

fn write(folder: &Path, name: &str, bytes: &[u8]) -> Result<PathBuf, String> {
    let path = folder.join(name);
    std::fs::write(&path, bytes).map(|()| path).map_err(|error| format!("{}: {error}", folder.display()))
}

/// How the lock file names a chart that must be fetched.
fn remote_name(Chart { chart, repo, version, .. }: &Chart) -> Option<String> {
    let place = match repo {
        Some(repo) => format!("{} {chart}", public(repo)),
        None => chart.contains("://").then(|| public(chart))?,
    };
    Some(version.iter().fold(place, |place, version| format!("{place} {version}")))
}

fn local(folder: &Path, Chart { chart, version, .. }: &Chart) -> Result<PathBuf, String> {
    let path = folder.join(chart).canonicalize().map_err(|error| {
        format!("{chart}: {error}; a chart that is not on this machine needs `repo` or `oci://`")
    })?;
    match version {
        Some(_) => Err(format!("{chart} is on this machine, so `version` would have no effect; remove it")),
        None => Ok(path),
    }
}

async fn pull(
    chart: &Chart,
    version: Option<&String>,
    downloads: &Downloads,
    scratch: &Path,
) -> Result<Fetched, String> {
    let folder = scratch.join("pulled");
    std::fs::create_dir(&folder).map_err(|error| error.to_string())?;
    let host = chart.chart.strip_prefix("oci://").and_then(|rest| rest.split('/').next());
    let mut command = Command::new("helm");
    command.args(["pull", "--destination"]).arg(&folder);
    command.args(chart.repo.iter().map(|repo| format!("--repo={repo}")));
    command.args(version.map(|version| format!("--version={version}")));
    // Helm ignores the first of these if it gets both.
    if host.is_some_and(|host| downloads.registry.is_insecure(host)) {
        command.arg("--plain-http");
    } else if let Some(file) = &downloads.registry.ca_file {
        command.arg("--ca-file").arg(file);
    }
    command.args(["--", &chart.chart]);
    let hide_password =
        |why: String| chart.repo.iter().fold(why, |why, repo| why.replace(repo, &public(repo)));
    run(command).await.map_err(hide_password)?;
    let archive =
        folder.read_dir().ok().and_then(|mut entries| entries.next()?.ok()).ok_or("helm pulled nothing")?;
    let bytes = std::fs::read(archive.path()).map_err(|error| error.to_string())?;
    let version = version_of(&bytes).ok_or("what helm pulled has no Chart.yaml with a version")?;
    Ok((bytes, Some(version)))
}

fn version_of(archive: &[u8]) -> Option<String> {
    let mut archive = tar::Archive::new(flate2::read::GzDecoder::new(archive));
    let is_chart = |path: &Path| path.components().count() == 2 && path.ends_with("Chart.yaml");
    let entry =
        archive.entries().ok()?.flatten().find(|entry| entry.path().is_ok_and(|path| is_chart(&path)))?;
    let mut bytes = Vec::new();
    entry.take(limits::BYTES as u64).read_to_end(&mut bytes).ok()?;
    let version = SettingsFile::read(&SourceFile { path: "Chart.yaml".into(), bytes })
        .ok()?
        .value
        .get_mut("version")?
        .take();
    Some(version.as_str().map_or_else(|| version.to_string(), String::from))
}
