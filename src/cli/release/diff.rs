//! `mainstay release diff`.

use std::{collections::HashMap, io::Write, process::ExitCode};

use serde::Serialize;
use serde_json::json;

use super::source::Options;
use crate::{
    apply::request::Diff,
    cli::{
        diff_lines::write_change,
        output::{Output, print_json},
    },
    manifest::{LoadedRelease, Manifest},
    util::yaml_diff::yaml_diff,
};

#[derive(clap::Args)]
pub struct Arguments {
    /// The older release: a folder or an image
    #[arg(value_name = "A")]
    before: String,
    /// The newer one
    #[arg(value_name = "B")]
    after: String,
    /// Give one line for each object that differs, and no diffs
    #[arg(long)]
    summary: bool,
    /// Exit 3 in place of 0 if they differ
    #[arg(long)]
    exit_code: bool,
    #[command(flatten)]
    pub output: Output,
    #[command(flatten)]
    options: Options,
}

pub async fn execute(
    Arguments { before, after, summary, exit_code, output, options }: Arguments,
) -> anyhow::Result<ExitCode> {
    let (before, after) = tokio::try_join!(options.load(&before), options.load(&after))?;
    let differences = differences(&before, &after, !summary);
    let differ = if output.is_json() {
        let changes: Vec<Difference> = differences.collect();
        print_json(&json!({"changes": changes}))?;
        !changes.is_empty()
    } else {
        describe(differences)?
    };
    Ok(ExitCode::from(if exit_code && differ { 3 } else { 0 }))
}

/// Returns whether there are any.
fn describe(differences: impl Iterator<Item = Difference>) -> std::io::Result<bool> {
    let (mut out, mut outcomes) = (anstream::stdout().lock(), Vec::new());
    for Difference { outcome, object, from_stage, to_stage, diff } in differences {
        let subject = match (from_stage, to_stage) {
            (None, Some(stage)) => format!("{object}, in stage {stage}"),
            (Some(from), Some(to)) if from != to => format!("{object}, from stage {from} to {to}"),
            _ => object,
        };
        write_change(&mut out, outcome, subject, diff.as_deref())?;
        outcomes.push(outcome);
    }
    let counts = ["added", "changed", "moved", "removed"]
        .map(|word| (outcomes.iter().filter(|outcome| **outcome == word).count(), word));
    let counts: Vec<String> = counts
        .iter()
        .filter(|(count, _)| *count > 0)
        .map(|(count, word)| format!("{count} {word}"))
        .collect();
    writeln!(out, "Diff: {}", if counts.is_empty() { "none".into() } else { counts.join(", ") })?;
    Ok(!counts.is_empty())
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Difference {
    outcome: &'static str,
    object: String,
    from_stage: Option<String>,
    to_stage: Option<String>,
    diff: Option<String>,
}

impl Difference {
    fn new(outcome: &'static str, before: Option<&Manifest>, after: Option<&Manifest>) -> Self {
        let object = before.or(after).map_or("release-metadata".into(), |manifest| manifest.id.to_string());
        let [from_stage, to_stage] = [before, after].map(|manifest| Some(manifest?.stage.to_string()));
        Self { outcome, object, from_stage, to_stage, diff: None }
    }
}

fn differences<'a>(
    before: &'a LoadedRelease,
    after: &'a LoadedRelease,
    with_diffs: bool,
) -> impl Iterator<Item = Difference> + 'a {
    let by_id = |release: &'a LoadedRelease| -> HashMap<_, &'a Manifest> {
        release.manifests.iter().map(|manifest| (&manifest.id, &**manifest)).collect()
    };
    let (old, new) = (by_id(before), by_id(after));
    let metadata = [before, after].map(|release| json!(release.metadata));
    let declared = (metadata[0] != metadata[1]).then(|| {
        let diff = with_diffs.then(|| yaml_diff(&metadata[0], &metadata[1]));
        Difference { diff, ..Difference::new("changed", None, None) }
    });
    let kept = after.manifests.iter().filter_map(move |manifest| {
        let Some(earlier) = old.get(&manifest.id) else {
            return Some(Difference::new("added", None, Some(manifest)));
        };
        let difference = |outcome| Difference::new(outcome, Some(earlier), Some(manifest));
        if earlier.digest == manifest.digest {
            return (earlier.stage != manifest.stage).then(|| difference("moved"));
        }
        let diff = with_diffs
            .then(|| Diff { before: earlier.object(), after: manifest.object() }.unified(&manifest.id));
        Some(Difference { diff, ..difference("changed") })
    });
    let dropped = before.manifests.iter().filter(move |manifest| !new.contains_key(&manifest.id));
    declared
        .into_iter()
        .chain(kept)
        .chain(dropped.map(|manifest| Difference::new("removed", Some(manifest), None)))
}
