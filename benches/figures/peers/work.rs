//! What every tool installs and upgrades.

use std::path::Path;

use serde_json::Value;

use crate::{generated::Release, rig::CONCURRENCY, support::process::Scratch};

/// The other add-ons are never healthy unless their own programs run.
const ADD_ONS: [(&str, [&str; 2]); 3] = [
    ("calico", ["v3.31.7", "v3.32.1"]),
    ("cloudnative-pg", ["1.29.2", "1.30.0"]),
    ("gateway-api", ["v1.4.1", "v1.5.1"]),
];
const VERSIONS: [&str; 2] = ["1.0.1", "1.0.2"];

pub struct Work {
    pub name: &'static str,
    pub versions: [Version; 2],
    /// Of each version.
    pub objects: [Vec<Value>; 2],
    /// If so, a stand-in reports each Deployment as rolled out. If not, the real controllers make pods.
    pub is_generated: bool,
}

#[derive(Clone)]
pub struct Version {
    pub name: &'static str,
    pub packages: Vec<Package>,
}

/// What becomes one chart, Kustomization or Application.
#[derive(Clone)]
pub struct Package {
    pub name: String,
    /// Names and texts.
    pub files: Vec<(String, String)>,
}

impl Work {
    pub fn generated() -> Self {
        let version = |step: usize| {
            let files = Release::new(50, step + 1, 1000 * step).files();
            Version { name: VERSIONS[step], packages: vec![Package { name: "bench".into(), files }] }
        };
        Self::new("1,000 objects", [0, 1].map(version), true)
    }

    pub fn add_ons(data: &Path) -> Self {
        let version = |step: usize| {
            let package = |(name, versions): &(&str, [&str; 2])| {
                let files = files_in(&data.join("addons").join(name).join(versions[step]));
                let files = files.into_iter().map(|(name, text)| (name, without_status(&text))).collect();
                Package { name: (*name).into(), files }
            };
            Version { name: VERSIONS[step], packages: ADD_ONS.iter().map(package).collect() }
        };
        Self::new("Add-ons", [0, 1].map(version), false)
    }

    fn new(name: &'static str, versions: [Version; 2], is_generated: bool) -> Self {
        let objects = |version: &Version| version.files().flat_map(|(_, text)| documents(text)).collect();
        Self { name, objects: versions.each_ref().map(objects), versions, is_generated }
    }
}

impl Version {
    /// The same packages with nothing in them, which a tool syncs while it starts.
    pub fn blank(&self) -> Self {
        let blank = |package: &Package| Package { name: package.name.clone(), files: Vec::new() };
        Self { name: "1.0.0", packages: self.packages.iter().map(blank).collect() }
    }

    /// As many packages as mainstay has requests in flight, for a tool that writes a package's objects one by one.
    pub fn split(&self) -> Self {
        let package = |index: usize| Package {
            name: format!("part-{index}"),
            files: self.files().skip(index).step_by(CONCURRENCY).cloned().collect(),
        };
        Self { name: self.name, packages: (0..CONCURRENCY).map(package).collect() }
    }

    /// With a folder for each package.
    pub fn write(&self, scratch: &Scratch, folder: &str) {
        for package in &self.packages {
            package.write(scratch, &format!("{folder}/{}", package.name));
        }
    }

    pub fn files(&self) -> impl Iterator<Item = &(String, String)> {
        self.packages.iter().flat_map(|package| &package.files)
    }
}

impl Package {
    pub fn write(&self, scratch: &Scratch, folder: &str) {
        // Git keeps no empty folder.
        scratch.write(&format!("{folder}/.keep"), "");
        for (name, text) in &self.files {
            scratch.write(&format!("{folder}/{name}"), text);
        }
    }
}

/// Config Sync refuses a manifest with a status, which generated CRDs often have. The rest stays as upstream wrote it.
fn without_status(yaml: &str) -> String {
    let mut is_status = false;
    let keeps = |line: &&str| {
        is_status = line.starts_with("status:") || (is_status && line.starts_with(' '));
        !is_status
    };
    yaml.split_inclusive('\n').filter(keeps).collect()
}

pub fn files_in(folder: &Path) -> Vec<(String, String)> {
    let entries = folder.read_dir().unwrap_or_else(|error| panic!("{}: {error}", folder.display()));
    let mut files: Vec<_> = entries
        .map(Result::unwrap)
        .map(|entry| {
            (entry.file_name().into_string().unwrap(), std::fs::read_to_string(entry.path()).unwrap())
        })
        .collect();
    files.sort();
    files
}

pub fn documents(text: &str) -> Vec<Value> {
    let documents: Vec<Value> = serde_saphyr::from_multiple(text).unwrap();
    documents.into_iter().filter(Value::is_object).collect()
}
