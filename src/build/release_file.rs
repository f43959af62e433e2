//! `release.yaml`. Doc comments here are the descriptions in its JSON Schema.

use std::path::{Path, PathBuf};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::{
    api::names::is_dns_label,
    manifest::{
        SourceFile,
        metadata::{Metadata, ObjectMatch},
        problem::{Problem, Problems},
        settings_file::SettingsFile,
        variables::references,
    },
    util::{json::null_as_empty, text::nearest},
};

pub struct ReleaseFile {
    /// Paths in the file start here.
    pub folder: PathBuf,
    pub metadata: Metadata,
    pub components: Vec<Component>,
    written: SettingsFile,
}

/// The input of `mainstay release build`.
#[derive(Serialize, JsonSchema)]
#[schemars(title = "mainstay release.yaml", deny_unknown_fields)]
pub struct Document {
    #[serde(flatten)]
    pub metadata: Metadata,
    /// The parts of the release.
    pub components: Vec<Component>,
}

#[derive(Deserialize)]
struct Components {
    components: Vec<Component>,
}

/// A chart, a kustomization or some manifests. Give one of `helm`, `kustomize` and `manifests`.
#[derive(Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Component {
    /// Names its files, and is Helm's release name.
    pub name: String,
    /// Stages run in numeric order.
    #[schemars(range(min = 1))]
    pub stage: u64,
    /// Is created if it is missing, and given to the objects that name none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub namespace: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub helm: Option<Chart>,
    /// The folder of a kustomization.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub kustomize: Option<String>,
    /// Files, folders and https URLs.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub manifests: Vec<String>,
    /// Sends a cluster's values to fields of the rendered objects.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub bind: Vec<Binding>,
    /// Rendered objects to leave out of the release.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub exclude: Vec<ObjectMatch>,
}

/// A Helm chart and its values.
#[derive(Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Chart {
    /// A folder or archive, an `oci://` reference, or a name in `repo`.
    pub chart: String,
    /// The URL of a chart repository.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub repo: Option<String>,
    /// The chart's version, or a range. The lock file pins what that is found to be.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub version: Option<String>,
    /// Helm's release name, if it is not the component's.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub release_name: Option<String>,
    /// What the chart is told that the cluster serves besides Kubernetes' own kinds, such as `monitoring.coreos.com/v1`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub api_versions: Vec<String>,
    /// Files of the chart's values. Later ones win.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub values_files: Vec<String>,
    /// The chart's values. They win over `valuesFiles`.
    #[serde(default, deserialize_with = "null_as_empty", skip_serializing_if = "Map::is_empty")]
    pub values: Map<String, Value>,
}

/// Makes one field of the matching objects a variable.
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Binding {
    pub group: Option<String>,
    pub kind: String,
    pub namespace: Option<String>,
    /// Every object of the kind if unset.
    pub name: Option<String>,
    /// A JSON pointer, such as `/spec/replicas`. A list item is addressed by its `name` or its position.
    pub path: String,
    /// A variable's name, or text with variables in it, such as `--domain=${domain}`.
    pub value: String,
}

impl Binding {
    pub fn subject(&self) -> ObjectMatch {
        let Self { group, kind, namespace, name, .. } = self;
        ObjectMatch {
            group: group.clone(),
            kind: Some(kind.clone()),
            namespace: namespace.clone(),
            name: name.clone(),
        }
    }

    pub fn template(&self) -> String {
        if self.value.contains("${") { self.value.clone() } else { format!("${{{}}}", self.value) }
    }
}

/// For editors.
pub fn schema() -> Value {
    schemars::generate::SchemaSettings::draft07()
        .into_generator()
        .into_root_schema_for::<Document>()
        .to_value()
}

impl ReleaseFile {
    pub fn parse(path: &Path, bytes: Vec<u8>) -> Result<Self, Problems> {
        let written = SettingsFile::read(&SourceFile { path: path.display().to_string(), bytes })?;
        let metadata = Metadata::parse(&written, &["components"])?;
        let Components { mut components } = written.parse()?;
        for component in &mut components {
            // A name with a variable is left to the loader, which knows the value.
            let fallback = metadata.namespace.clone().filter(|name| is_dns_label(name));
            component.namespace = component.namespace.take().or(fallback);
        }
        let file = Self { folder: path.parent().unwrap_or(path).into(), metadata, components, written };
        let faults = file.components.iter().enumerate().flat_map(|(index, component)| {
            let file = &file;
            file.faults(index, component)
                .into_iter()
                .map(move |(field, fault)| file.problem(index, &field, fault))
        });
        Problems::check(faults.collect()).map(|()| file)
    }

    /// `field` is a path below the component, such as `bind.0.path`, or empty.
    pub fn problem(&self, index: usize, field: &str, message: impl std::fmt::Display) -> Problem {
        let (position, name) =
            (index.to_string(), self.components.get(index).map_or("", |component| &component.name));
        let path: Vec<&str> =
            ["components", &position].into_iter().chain(field.split_terminator('.')).collect();
        self.written.problem(&path, format!("{name}: {message}"))
    }

    pub fn problem_with_value(&self, name: &str, message: String) -> Problem {
        self.written.problem(&["values", name], format!("values: {name}: {message}"))
    }

    fn faults(&self, index: usize, component: &Component) -> Vec<(String, String)> {
        let Component { name, stage, namespace, helm, kustomize, manifests, bind, exclude } = component;
        let sources = [helm.is_some(), kustomize.is_some(), !manifests.is_empty()];
        let is_helm_name = |name: &String| is_dns_label(&name.replace('.', "-")) && name.len() <= 53;
        let rules = [
            (is_dns_label(name), "name", "the name may hold only lower-case letters, digits and `-`"),
            (
                !self.components.iter().take(index).any(|other| other.name == *name),
                "name",
                "another component has this name",
            ),
            (*stage > 0, "stage", "stage 0 is kept for namespaces"),
            (
                namespace.iter().all(|name| is_dns_label(name)),
                "namespace",
                "the namespace is not a valid name",
            ),
            (
                sources.iter().filter(|given| **given).count() == 1,
                "",
                "give one of helm, kustomize and manifests",
            ),
            (
                helm.iter().flat_map(|chart| &chart.release_name).all(is_helm_name),
                "helm.releaseName",
                "the release name is not valid",
            ),
            (
                helm.iter().all(|chart| chart.repo.as_ref().is_none_or(|url| url.contains("://"))),
                "helm.repo",
                "fill in the URL of the chart's repository",
            ),
            (
                !exclude.contains(&ObjectMatch::default()),
                "exclude",
                "give each exclusion a group, kind, namespace or name",
            ),
        ];
        let broken = rules.into_iter().filter(|(holds, ..)| !holds);
        let mut faults: Vec<(String, String)> =
            broken.map(|(_, field, fault)| (field.into(), fault.into())).collect();
        let declared: Vec<&str> = self.metadata.values.keys().map(String::as_str).collect();
        for (position, binding) in bind.iter().enumerate() {
            let template = binding.template();
            let names: Vec<&str> = references(&template).collect();
            if let Some(unknown) = names
                .iter()
                .find(|name| !declared.contains(name))
                .or(names.is_empty().then_some(&&*binding.value))
            {
                let advice = if declared.is_empty() {
                    String::new()
                } else {
                    format!("; the nearest is {}", nearest(unknown, &declared))
                };
                faults.push((
                    format!("bind.{position}.value"),
                    format!("values has no variable {unknown:?}{advice}"),
                ));
            }
        }
        faults
    }
}
