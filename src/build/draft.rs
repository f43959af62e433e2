//! Drafts a `release.yaml` from the records that Helm keeps in a cluster.

mod secrets;

use std::collections::BTreeSet;

use base64::{Engine, prelude::BASE64_STANDARD};
use secrets::Evidence;
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::{
    helm,
    release_file::{Chart, Component},
};
use crate::{
    api::object_id::{ADMISSION, CRD, DAEMON_SET, split_api_version},
    manifest::{
        builtin::is_builtin_group,
        documents,
        emit::{to_yaml, value_to_yaml},
        limits,
    },
    util::{
        file,
        json::{Json, null_as_empty},
    },
};

/// A record takes at most 1 MiB packed.
const UNPACKED_BYTES: usize = 128 << 20;

/// One revision of a Helm release.
#[derive(Deserialize)]
pub struct Record {
    pub name: String,
    pub namespace: String,
    pub version: u64,
    chart: RecordedChart,
    /// The user's values.
    #[serde(default, deserialize_with = "null_as_empty")]
    config: Map<String, Value>,
    #[serde(default)]
    manifest: String,
}

#[derive(Deserialize)]
struct RecordedChart {
    metadata: ChartMetadata,
}

#[derive(Deserialize)]
struct ChartMetadata {
    name: String,
    version: String,
}

pub struct Draft {
    pub text: String,
    /// What a person must still do.
    pub advice: Vec<String>,
}

impl Record {
    /// Its text is never quoted, since values may be secret.
    pub fn of(secret: &Value) -> Option<Self> {
        let packed =
            BASE64_STANDARD.decode(BASE64_STANDARD.decode(secret["data"]["release"].text()).ok()?).ok()?;
        serde_json::from_slice(
            &file::read_from(flate2::read::GzDecoder::new(&packed[..]), UNPACKED_BYTES).ok()?,
        )
        .ok()
    }

    pub fn chart_name(&self) -> &str {
        &self.chart.metadata.name
    }

    /// The network goes first, then what brings CRDs or webhooks, then the rest. Also returns the API versions
    /// of others' kinds that it has, which a chart may render only if it is told that they are served.
    fn needs(&self, evidence: &mut Evidence) -> (u64, Vec<String>) {
        let (mut stage, mut used, mut defined) = (30, BTreeSet::new(), BTreeSet::new());
        let _ = documents("manifest", &self.manifest, &mut limits::Budget::default(), |document| {
            let (object, api_version) = (&document.value, document.value["apiVersion"].text());
            let kind = (split_api_version(api_version).0, object["kind"].text());
            evidence.add(kind, object);
            let volumes = object["spec"]["template"]["spec"]["volumes"].items();
            if kind == DAEMON_SET
                && volumes.iter().any(|volume| volume["hostPath"]["path"].text().contains("/cni/"))
            {
                stage = 10;
            } else if kind == CRD || kind.0 == ADMISSION {
                stage = stage.min(20);
                defined.insert(object["spec"]["group"].text().to_owned());
            } else if !is_builtin_group(kind.0) {
                used.insert((kind.0.to_owned(), api_version.to_owned(), format!("{api_version}/{}", kind.1)));
            }
        });
        let foreign = used.into_iter().filter(|(group, ..)| !defined.contains(group));
        (
            stage,
            foreign
                .flat_map(|(_, version, kind)| [version, kind])
                .collect::<BTreeSet<_>>()
                .into_iter()
                .collect(),
        )
    }
}

/// Helm does not record where a chart came from, so this asks the repositories that the user has added.
pub async fn find_repository(record: &Record) -> Option<String> {
    let ask = async |arguments: &[&str]| {
        let mut command = std::process::Command::new("helm");
        command.arg("--output=json").args(arguments);
        serde_json::from_slice::<Value>(&helm::run(command).await.ok()?).ok()
    };
    let ChartMetadata { name, version } = &record.chart.metadata;
    let hits = ask(&["search", "repo", &format!("--version={version}"), "--", name]).await?;
    let aliases: BTreeSet<&str> =
        hits.items().iter().filter_map(|hit| hit["name"].text().strip_suffix(&format!("/{name}"))).collect();
    let repositories = ask(&["repo", "list"]).await?;
    let urls = repositories.items().iter().filter(|repository| aliases.contains(repository["name"].text()));
    // Two repositories may have different charts under one name.
    let urls: BTreeSet<&str> = urls.map(|repository| repository["url"].text()).collect();
    urls.first().filter(|_| urls.len() == 1).map(|url| super::downloads::public(url))
}

/// Each record comes with where its chart is, if that is known: a repository, an `oci://` reference or a path.
pub fn draft(
    records: Vec<(Record, Option<String>)>,
    kube_version: &semver::Version,
) -> Result<Draft, String> {
    let names: Vec<String> = records.iter().map(|(record, _)| record.name.clone()).collect();
    let (mut components, mut variables, mut advice) = (Vec::new(), BTreeSet::new(), Vec::new());
    for (record, place) in records {
        let is_shared = names.iter().filter(|name| **name == record.name).count() > 1;
        let name =
            if is_shared { format!("{}-{}", record.namespace, record.name) } else { record.name.clone() }
                .replace('.', "-");
        let mut evidence = Evidence::default();
        let ((stage, api_versions), ChartMetadata { name: chart, version }) =
            (record.needs(&mut evidence), record.chart.metadata);
        if place.is_none() {
            advice
                .push(format!("{name}: fill in `repo`, or give `chart` as a folder or an oci:// reference"));
        }
        let (chart, repo, version) = match place.unwrap_or_default() {
            url if url.starts_with("oci://") => (url, None, Some(version)),
            url if url.is_empty() || url.contains("://") => (chart, Some(url), Some(version)),
            path => (path, None, None),
        };
        let mut values = record.config;
        for (variable, path) in secrets::replace(&mut values, &name, &evidence) {
            advice.push(format!(
                "{name}: {path} looks secret, so it is left out; put it in a Secret under the key {variable}"
            ));
            variables.insert(variable);
        }
        let release_name = Some(record.name).filter(|own| *own != name);
        let helm =
            Chart { chart, repo, version, release_name, api_versions, values, values_files: Vec::new() };
        components.push(Component {
            name,
            stage,
            namespace: Some(record.namespace),
            helm: Some(helm),
            ..Component::default()
        });
    }
    components.sort_by(|left, right| (left.stage, &left.name).cmp(&(right.stage, &right.name)));

    let mut text =
        format!("version: 1.0.0\nkubeVersion: \">={}.{}.0\"\n", kube_version.major, kube_version.minor);
    if !variables.is_empty() {
        let values: Map<String, Value> = variables.iter().map(|name| (name.clone(), "".into())).collect();
        for part in [
            json!({"values": values}),
            json!({"requiredValues": variables}),
            json!({"secretValues": variables}),
        ] {
            text += &value_to_yaml(&part)?;
        }
    }
    text += "components:\n";
    for mut component in components {
        // The chart's values come last, and are written so that Helm reads them as they were.
        let values = component
            .helm
            .as_mut()
            .map(|chart| std::mem::take(&mut chart.values))
            .filter(|values| !values.is_empty());
        text += &to_yaml(&[component])?;
        let values = values.map(|values| value_to_yaml(&json!({"values": values}))).transpose()?;
        text.extend(
            values.iter().flat_map(|values| values.split_inclusive('\n')).map(|line| format!("    {line}")),
        );
    }
    Ok(Draft { text, advice })
}
