//! `mainstay release lint`.

use std::{
    collections::{BTreeMap, BTreeSet},
    io::Write,
    path::PathBuf,
    process::ExitCode,
};

use serde_json::Value;

use crate::{
    api::cluster_version::{Capabilities, ClusterVersionSpec, Update},
    payload::{
        Inputs, Payload, folder,
        manifest::Intent,
        prerequisites::out_of_order,
        problem::{Problem, Problems},
        selection::{self, Selection},
    },
    text::{counted, some_of},
};

#[derive(clap::Args)]
pub struct Arguments {
    /// The folder of one version
    dir: PathBuf,
    /// List every object, with its file and a digest of its content
    #[arg(long)]
    objects: bool,
    /// As spec.profile
    #[arg(long)]
    profile: Option<String>,
    /// As spec.featureSet
    #[arg(long)]
    feature_set: Option<String>,
    /// As spec.featureGates
    #[arg(long, value_delimiter = ',')]
    feature_gates: Vec<String>,
    /// As spec.capabilities.baselineCapabilitySet
    #[arg(long)]
    baseline_capability_set: Option<String>,
    /// As spec.capabilities.additionalEnabledCapabilities
    #[arg(long, value_delimiter = ',')]
    capabilities: Vec<String>,
    /// As an entry of spec.values; the value is read as YAML
    #[arg(long, value_name = "NAME=VALUE", value_parser = assignment)]
    set: Vec<(String, Value)>,
}

fn assignment(text: &str) -> Result<(String, Value), String> {
    let (name, value) = text.split_once('=').ok_or("must look like replicas=3")?;
    Ok((name.into(), serde_saphyr::from_str(value).map_err(|error| error.to_string())?))
}

pub fn refuse(problems: &Problems) -> anyhow::Result<ExitCode> {
    let mut errors = std::io::stderr().lock();
    problems.all().iter().try_for_each(|problem| writeln!(errors, "{problem}"))?;
    writeln!(errors, "Refused: {}", counted(problems.all().len(), "problem"))?;
    Ok(ExitCode::FAILURE)
}

pub fn execute(arguments: Arguments) -> anyhow::Result<ExitCode> {
    let list_objects = arguments.objects;
    let mut out = std::io::stdout().lock();
    let selection = match load(arguments) {
        Ok(selection) => selection,
        Err(problems) => return refuse(&problems),
    };
    let stages: Vec<_> = selection.manifests.chunk_by(|left, right| left.stage == right.stage).collect();
    let mut rows = Vec::new();
    if list_objects {
        rows.push(["STAGE", "OBJECT", "ACTION", "FILE", "DIGEST"].map(String::from).into());
        for manifest in &selection.manifests {
            let action = match manifest.intent {
                Intent::Hold => "hold",
                Intent::CreateOnly => "create-only",
                Intent::Delete => "delete",
            };
            let (stage, id, digest) =
                (manifest.stage.to_string(), manifest.id.to_string(), manifest.digest.to_string());
            rows.push(vec![stage, id, action.into(), manifest.origin(), digest]);
        }
    } else {
        rows.push(["STAGE", "OBJECTS", "KINDS"].map(String::from).into());
        for manifests in &stages {
            let mut kinds: BTreeMap<&str, usize> = BTreeMap::new();
            manifests.iter().for_each(|manifest| *kinds.entry(manifest.id.group_kind().1).or_default() += 1);
            let kinds = some_of(kinds.iter().map(|(kind, count)| format!("{count} {kind}")), 30, ", ");
            rows.push(vec![manifests[0].stage.to_string(), manifests.len().to_string(), kinds]);
        }
    }
    write!(out, "{}", super::table(&rows, "")?)?;
    selection.skipped.iter().try_for_each(|skipped| writeln!(out, "skipped: {skipped}"))?;
    for (manifest, needed) in out_of_order(&selection.manifests) {
        let message = format!(
            "needs {} from the later stage {}; a cluster without it refuses the release",
            needed.id, needed.stage
        );
        writeln!(out, "warning: {}", manifest.problem(message))?;
    }
    writeln!(
        out,
        "OK: {} in {}",
        counted(selection.manifests.len(), "object"),
        counted(stages.len(), "stage")
    )?;
    Ok(ExitCode::SUCCESS)
}

fn load(arguments: Arguments) -> Result<Selection, Problems> {
    let version = arguments.dir.file_name().unwrap_or_default().to_string_lossy().into_owned();
    let spec = ClusterVersionSpec {
        desired_update: Update { version: Some(version), ..Update::default() },
        values: arguments.set.into_iter().collect(),
        profile: arguments.profile,
        feature_set: arguments.feature_set,
        feature_gates: arguments.feature_gates,
        capabilities: Some(Capabilities {
            baseline_capability_set: arguments.baseline_capability_set,
            additional_enabled_capabilities: arguments.capabilities,
        }),
        ..ClusterVersionSpec::default()
    };
    let mut payload = Payload::parse(folder::read(&arguments.dir)?, &Inputs { spec: &spec, image: None })?;
    if let Some(unknown) = spec.values.keys().find(|name| !payload.metadata.values.contains_key(*name)) {
        return Err(Problem::general(payload.metadata.undeclared(unknown)).into());
    }
    payload.place(|_| None);
    selection::select(payload, &spec, &BTreeSet::new(), |_| false)
}
