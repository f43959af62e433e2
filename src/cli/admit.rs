//! `mainstay admit`.

use std::{
    collections::HashMap,
    io::Write,
    path::{Path, PathBuf},
    process::ExitCode,
};

use anyhow::{anyhow, ensure};
use serde::Serializer;
use serde_json::Value;

use super::input_file;
use crate::{
    api::object_id::{ObjectId, split_api_version},
    controllers::subnets,
    integrations::karmada,
    manifest,
    manifest::problem::Problem,
    operator::hooks::{Caches, MODULES},
    util::{json::Json, text::printable, yaml_diff::yaml_diff},
    webhook::{
        offline::{Admitted, Chain, Input},
        review::User,
    },
};

#[derive(clap::Args)]
pub struct Arguments {
    /// The objects to admit, as YAML or JSON; - is standard input
    #[arg(short, long, required = true)]
    filename: Vec<PathBuf>,
    /// Their stored versions, which makes each an update
    #[arg(long, conflicts_with = "delete")]
    old: Option<PathBuf>,
    /// Admit their deletion
    #[arg(long)]
    delete: bool,
    /// Objects that the cluster holds
    #[arg(long)]
    state: Vec<PathBuf>,
    /// The user who makes the request
    #[arg(long = "as", default_value = "")]
    user: String,
    /// A group of that user
    #[arg(long = "as-group")]
    groups: Vec<String>,
    /// Answer no to access reviews, which otherwise answer yes
    #[arg(long)]
    deny_access: bool,
    /// mainstay's own namespace, whose pods are never placed
    #[arg(long, env = "MAINSTAY_NAMESPACE", default_value = "mainstay-system")]
    namespace: String,
    /// How to print the results
    #[arg(short, long, default_value = "diff")]
    output: Output,
    #[command(flatten)]
    subnets: subnets::Settings,
    #[command(flatten)]
    karmada: karmada::Settings,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Output {
    Diff,
    Json,
}

pub fn execute(arguments: Arguments) -> anyhow::Result<ExitCode> {
    let mut reader = input_file::Reader::default();
    let mut read_all = |paths: &[PathBuf]| {
        Ok::<_, anyhow::Error>(
            paths
                .iter()
                .map(|path| read(&mut reader, path))
                .collect::<Result<Vec<_>, _>>()?
                .into_iter()
                .flatten()
                .collect(),
        )
    };
    let (inputs, state): (Vec<Input>, Vec<Input>) =
        (read_all(&arguments.filename)?, read_all(&arguments.state)?);
    ensure!(!inputs.is_empty(), "there is no object to admit");
    let old: HashMap<ObjectId, Value> =
        read_all(arguments.old.as_slice())?.into_iter().map(|old: Input| (old.id, old.object)).collect();
    let user = User { username: arguments.user, groups: arguments.groups, ..User::default() };
    let caches = Caches::from_files(&state, arguments.namespace, arguments.subnets, arguments.karmada)
        .map_err(anyhow::Error::msg)?;
    let chain = Chain::new(caches.hooks(&MODULES), user, !arguments.deny_access, &state);
    let is_missing = |input: &&Input| arguments.old.is_some() && !old.contains_key(&input.id);
    if let Some(Input { origin, id, .. }) = inputs.iter().find(is_missing) {
        return Err(anyhow!("{origin}: {id} is not in the --old file"));
    }
    let mut all_allowed = true;
    // Each result holds a copy of its object, so it is printed before the next is made.
    let mut results = inputs.iter().enumerate().map(|(position, input)| {
        let (before, after) = if arguments.delete {
            (input.object.clone(), Value::Null)
        } else {
            (old.get(&input.id).cloned().unwrap_or_default(), input.object.clone())
        };
        let result = chain.admit(position, &input.id, before, after);
        all_allowed &= result.allowed;
        (input, result)
    });

    let mut out = std::io::BufWriter::new(std::io::stdout().lock());
    match arguments.output {
        Output::Json => {
            let mut json = serde_json::Serializer::pretty(&mut out);
            json.collect_seq(results.map(|(_, result)| result)).map_err(std::io::Error::from)?;
            writeln!(out)?
        }
        Output::Diff => results.try_for_each(|(input, result)| describe(&mut out, input, &result))?,
    }
    out.flush()?;
    Ok(if all_allowed { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn read(reader: &mut input_file::Reader, path: &Path) -> anyhow::Result<Vec<Input>> {
    let name = path.display().to_string();
    let documents = reader.documents(path)?;
    let input = |document: manifest::Document| {
        let (object, metadata) = (&document.value, &document.value["metadata"]);
        let (api_version, kind) = (object["apiVersion"].text(), object["kind"].text());
        ensure!(
            !api_version.is_empty() && !kind.is_empty(),
            "{}",
            Problem::at(&name, document.line, "the document has no apiVersion or no kind")
        );
        if let Some(fault) = manifest::misspelling((split_api_version(api_version).0, kind)) {
            return Err(anyhow!("{}", Problem::at(&name, document.line, fault)));
        }
        let id = ObjectId::new(
            (split_api_version(api_version).0, kind),
            metadata["namespace"].text(),
            metadata["name"].as_str().unwrap_or(metadata["generateName"].text()),
        );
        Ok(Input { origin: printable(&format!("{name}:{}", document.line)), id, object: document.value })
    };
    documents.into_iter().map(input).collect()
}

fn describe(out: &mut impl Write, input: &Input, result: &Admitted) -> anyhow::Result<()> {
    let changed = result.allowed && result.object != input.object;
    let verdict = match (result.allowed, changed) {
        (false, _) => format!("denied: {}", result.message),
        (true, true) => "allowed, with changes".into(),
        (true, false) => "allowed".into(),
    };
    writeln!(out, "{}: {}: {verdict}", input.origin, input.id)?;
    result.warnings.iter().try_for_each(|warning| writeln!(out, "warning: {}", printable(warning)))?;
    if changed {
        write!(out, "{}", yaml_diff(&input.object, &result.object))?;
    }
    Ok(())
}
