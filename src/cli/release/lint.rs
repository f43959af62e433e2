//! `mainstay release lint`.

use std::{collections::BTreeMap, io::Write, path::PathBuf, time::Duration};

use serde_json::{Value, json};

use crate::{
    api::cluster_version::{Capabilities, ClusterVersionSpec},
    cli::{
        output::{Output, print_json},
        table,
    },
    manifest,
    manifest::{Inputs, Intent, LoadedRelease, Manifest, prerequisites::out_of_order, problem::Problems},
    source::folder,
    util::text::{counted, some_of},
};

#[derive(clap::Args)]
pub struct Arguments {
    /// The folder of one version
    dir: PathBuf,
    /// List every object, with its file and a digest of its content
    #[arg(long)]
    objects: bool,
    /// The image that it will be read from, for a template that has {{.ReleaseImage}}
    #[arg(long)]
    image: Option<String>,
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
    #[command(flatten)]
    pub output: Output,
}

pub fn assignment(text: &str) -> Result<(String, Value), String> {
    let (name, value) = text.split_once('=').ok_or("must look like replicas=3")?;
    Ok((name.into(), serde_saphyr::from_str(value).map_err(|error| error.to_string())?))
}

pub fn execute(arguments: Arguments) -> anyhow::Result<()> {
    let (list_objects, output) = (arguments.objects, arguments.output);
    let release = load(arguments)?;
    if output.is_json() { print_json(&report(&release)) } else { describe(&release, list_objects) }
}

fn report(release: &LoadedRelease) -> Value {
    let objects = release.manifests.iter().map(|manifest| {
        let [stage, object, action, file, digest] = columns(manifest);
        json!({"stage": stage, "object": object, "action": action, "file": file, "digest": digest})
    });
    json!({
        "version": release.version,
        "objects": objects.collect::<Value>(),
        "skipped": release.skipped.iter().map(ToString::to_string).collect::<Value>(),
        "warnings": warnings(release),
        "problems": [],
    })
}

fn columns(manifest: &Manifest) -> [String; 5] {
    let action = match manifest.intent {
        Intent::Hold if manifest.run_on.is_some() => "hook",
        Intent::Hold => "hold",
        Intent::CreateOnly => "create-only",
        Intent::Delete => "delete",
    };
    let Manifest { stage, id, digest, .. } = manifest;
    [stage.to_string(), id.to_string(), action.into(), manifest.origin(), digest.to_string()]
}

fn warnings(release: &LoadedRelease) -> Vec<String> {
    let warnings = out_of_order(&release.manifests).into_iter().map(|(manifest, needed)| {
        let message = format!(
            "needs {} from the later stage {}; a cluster without it refuses the release",
            needed.id, needed.stage
        );
        manifest.problem(message).to_string()
    });
    warnings.collect()
}

pub fn describe(release: &LoadedRelease, list_objects: bool) -> anyhow::Result<()> {
    let mut out = std::io::stdout().lock();
    let stages: Vec<_> = release.manifests.chunk_by(|left, right| left.stage == right.stage).collect();
    let mut rows = Vec::new();
    if list_objects {
        rows.push(["STAGE", "OBJECT", "ACTION", "FILE", "DIGEST"].map(String::from).into());
        rows.extend(release.manifests.iter().map(|manifest| columns(manifest).into()));
    } else {
        rows.push(["STAGE", "OBJECTS", "KINDS"].map(String::from).into());
        for manifests in &stages {
            let mut kinds: BTreeMap<&str, usize> = BTreeMap::new();
            manifests.iter().for_each(|manifest| *kinds.entry(manifest.id.group_kind().1).or_default() += 1);
            let kinds = some_of(kinds.iter().map(|(kind, count)| format!("{count} {kind}")), 30, ", ");
            rows.push(vec![manifests[0].stage.to_string(), manifests.len().to_string(), kinds]);
        }
    }
    write!(out, "{}", table(&rows, "")?)?;
    release.skipped.iter().try_for_each(|skipped| writeln!(out, "skipped: {skipped}"))?;
    warnings(release).iter().try_for_each(|warning| writeln!(out, "warning: {warning}"))?;
    writeln!(
        out,
        "OK: {} in {}",
        counted(release.manifests.len(), "object"),
        counted(stages.len(), "stage")
    )?;
    Ok(())
}

fn load(arguments: Arguments) -> Result<LoadedRelease, Problems> {
    let spec = ClusterVersionSpec {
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
    // The operator reads <ClusterVersion name>/<version>/.
    let path = arguments.dir.canonicalize().unwrap_or_default();
    let owner = path.parent().and_then(|parent| parent.file_name()?.to_str());
    let inputs = Inputs {
        name: folder::name(&arguments.dir),
        owner,
        image: arguments.image.as_deref(),
        ..Inputs::offline(&spec)
    };
    manifest::load(folder::read(&arguments.dir, Duration::ZERO)?, &inputs)
}
