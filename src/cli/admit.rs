//! `mainstay admit`.

use std::{
    collections::HashMap,
    io::{Read, Write},
    path::{Path, PathBuf},
    process::ExitCode,
    time::Instant,
};

use anyhow::{Context, anyhow, ensure};
use serde::Serialize;
use serde_json::{Value, json};

use crate::{
    admission::{
        HOOKS, karmada, random_id,
        review::{Kind, Operation, Question, Request, User, View},
    },
    api::{
        cluster_version::ClusterVersion,
        field_error::parse,
        object_id::{ObjectId, split_api_version},
    },
    json::Json,
    payload::{self, limits, overrides::Overrides, problem::Problem},
    rancher,
    spread::{
        self,
        index::Index,
        records::{OWN_SOURCES, SPREAD, TABLE, foreign_sources},
    },
    text::printable,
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
    subnets: spread::Settings,
    #[command(flatten)]
    karmada: karmada::Settings,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Output {
    Diff,
    Json,
}

struct Input {
    origin: String,
    id: ObjectId,
    object: Value,
}

#[derive(Serialize)]
struct Admitted {
    allowed: bool,
    message: String,
    warnings: Vec<String>,
    object: Value,
}

pub fn execute(arguments: Arguments) -> anyhow::Result<ExitCode> {
    let read_all = |paths: &[PathBuf]| {
        Ok::<_, anyhow::Error>(
            paths
                .iter()
                .map(|path| read(path))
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
    let (mut index, releases) = load_state(&state, &arguments.subnets)?;
    let is_held_by = &|id: &ObjectId, release: &str| {
        releases.get(release).is_some_and(|overrides: &Overrides| !overrides.is_unmanaged(id))
    };

    let mut rancher = rancher::state::State { synced: true, ..Default::default() };
    for Input { id, object, .. } in &state {
        let source = rancher::state::SOURCES.into_iter().find(|source| id.is(source.kind));
        rancher.objects.extend(
            source.map(|source| (source.id(namespace_of(id), id.name()), (source.reduce)(object).into())),
        );
    }
    let answer = &|question: &Question| match question {
        Question::MayGet(_) => Some((!arguments.deny_access).into()),
        Question::Exists(secret) => Some(rancher.objects.contains_key(secret).into()),
    };

    let mut results = Vec::new();
    for (position, Input { origin, id, object }) in inputs.iter().enumerate() {
        let (operation, object, old_object) = match old.get(id) {
            _ if arguments.delete => (Operation::Delete, Value::Null, object.clone()),
            Some(old) => (Operation::Update, object.clone(), old.clone()),
            None if arguments.old.is_some() => {
                return Err(anyhow!("{origin}: {id} is not in the --old file"));
            }
            None => (Operation::Create, object.clone(), Value::Null),
        };
        let mut request = Request {
            uid: format!("offline-{position}"),
            kind: Kind { group: id.group_kind().0.into(), kind: id.group_kind().1.into() },
            namespace: namespace_of(id).into(),
            user_info: User {
                username: arguments.user.clone(),
                groups: arguments.groups.clone(),
                ..User::default()
            },
            operation,
            object,
            old_object,
            ..Request::default()
        };
        let (mut warnings, mut denial) = (Vec::new(), None);
        for hook in HOOKS {
            let verdict = (hook.rule)(
                &request,
                &View {
                    subnets: &index,
                    settings: &arguments.subnets,
                    namespace: &arguments.namespace,
                    is_held_by,
                    karmada: &arguments.karmada,
                    rancher: &rancher,
                    answer,
                    new_id: random_id,
                },
            );
            warnings.extend(verdict.warnings);
            denial = verdict.denial;
            if denial.is_some() {
                break;
            }
            request.object = verdict.mutated.unwrap_or(request.object);
            verdict.pin.into_iter().for_each(|pin| index.pins.reserve(&request.uid, pin, Instant::now()));
        }
        // As with `kubectl apply`, later objects see the Subnets and spreads before them.
        if let Some(source) = OWN_SOURCES.iter().find(|source| denial.is_none() && id.is(source.kind)) {
            index.set(
                &source.id(namespace_of(id), id.name()),
                (source.reduce)(&request.object, index.backend),
            );
        }
        let object = if arguments.delete { request.old_object } else { request.object };
        results.push(Admitted {
            allowed: denial.is_none(),
            message: denial.unwrap_or_default(),
            warnings,
            object,
        });
    }

    let mut out = std::io::stdout().lock();
    match arguments.output {
        Output::Json => writeln!(out, "{}", serde_json::to_string_pretty(&results)?)?,
        Output::Diff => {
            inputs.iter().zip(&results).try_for_each(|(input, result)| describe(&mut out, input, result))?
        }
    }
    Ok(if results.iter().all(|result| result.allowed) { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn namespace_of(id: &ObjectId) -> &str {
    if id.namespace().is_empty() { "default" } else { id.namespace() }
}

fn read(path: &Path) -> anyhow::Result<Vec<Input>> {
    let name = path.display().to_string();
    let source: Box<dyn Read> = if name == "-" {
        Box::new(std::io::stdin())
    } else {
        Box::new(std::fs::File::open(path).with_context(|| printable(&name))?)
    };
    let mut bytes = Vec::new();
    source.take(limits::BYTES as u64 + 1).read_to_end(&mut bytes).with_context(|| printable(&name))?;
    ensure!(bytes.len() <= limits::BYTES, "{}: larger than {} MiB", printable(&name), limits::BYTES >> 20);
    let mut documents = Vec::new();
    let parsed = payload::decode(&name, &bytes).and_then(|text| {
        payload::documents(&name, &text, &mut limits::Budget::default(), |document| documents.push(document))
    });
    parsed.map_err(|problem| anyhow!("{problem}"))?;
    let input = |document: payload::Document| {
        let (object, metadata) = (&document.value, &document.value["metadata"]);
        let (api_version, kind) = (object["apiVersion"].text(), object["kind"].text());
        ensure!(
            !api_version.is_empty() && !kind.is_empty(),
            "{}",
            Problem::at(&name, document.line, "the document has no apiVersion or no kind")
        );
        if let Some(fault) = payload::misspelling((split_api_version(api_version).0, kind)) {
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

/// The index as the operator would have it, and the overrides of each ClusterVersion.
fn load_state(
    state: &[Input],
    settings: &spread::Settings,
) -> anyhow::Result<(Index, HashMap<String, Overrides>)> {
    let (mut index, mut releases) = (Index::new(settings.cni), HashMap::new());
    (index.synced, index.trusts_status) = (true, true);
    let sources = [&OWN_SOURCES[..], &foreign_sources(settings.cni)].concat();
    for Input { origin, id, object } in state {
        if id.is(("mainstay.dev", "ClusterVersion")) {
            let release: ClusterVersion =
                parse(object).map_err(|errors| anyhow!("{origin}: {id}: {errors}"))?;
            releases.insert(id.name().to_owned(), Overrides::new(&release.spec.overrides));
        } else if let Some(source) = sources.iter().find(|source| id.is(source.kind)) {
            let record = (source.reduce)(object, settings.cni);
            ensure!(
                record.is_some() || source.kind.0 != SPREAD.kind.0,
                "{origin}: {id} does not fit its schema; admit it to see why"
            );
            index.set(&source.id(namespace_of(id), id.name()), record);
        }
    }
    // A Table stands for its children, unless they were given too.
    for Input { id, object, .. } in state.iter().filter(|input| input.id.is(TABLE.kind)) {
        for entry in object["spec"].items() {
            let (namespace, name) = (namespace_of(id), entry["name"].text());
            if index.spread(namespace, name).is_none() {
                index.set(
                    &SPREAD.id(namespace, name),
                    (SPREAD.reduce)(&json!({"metadata": {"name": name}, "spec": entry}), settings.cni),
                );
            }
        }
    }
    Ok((index, releases))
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
        let (before, after) =
            (serde_saphyr::to_string(&input.object)?, serde_saphyr::to_string(&result.object)?);
        for line in similar::TextDiff::from_lines(&before, &after).unified_diff().to_string().lines() {
            writeln!(out, "{}", printable(line))?;
        }
    }
    Ok(())
}
