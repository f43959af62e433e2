//! `mainstay release diff`.

use std::{collections::HashMap, io::Write, process::ExitCode};

use serde_json::json;

use super::source::Options;
use crate::{
    apply::request::Diff,
    cli::diff_lines::write_change,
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
    options: Options,
}

pub async fn execute(
    Arguments { before, after, summary, exit_code, options }: Arguments,
) -> anyhow::Result<ExitCode> {
    let (before, after) = tokio::try_join!(options.load(&before), options.load(&after))?;
    let (mut out, mut outcomes) = (anstream::stdout().lock(), Vec::new());
    for (outcome, subject, diff) in differences(&before, &after, !summary) {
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
    Ok(ExitCode::from(if exit_code && !counts.is_empty() { 3 } else { 0 }))
}

type Difference = (&'static str, String, Option<String>);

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
        ("changed", "release-metadata".into(), with_diffs.then(|| yaml_diff(&metadata[0], &metadata[1])))
    });
    let kept = after.manifests.iter().filter_map(move |manifest| {
        let (id, stage) = (&manifest.id, manifest.stage);
        let Some(earlier) = old.get(id) else {
            return Some(("added", format!("{id}, in stage {stage}"), None));
        };
        let moved =
            (earlier.stage != stage).then(|| format!("{id}, from stage {} to {stage}", earlier.stage));
        if earlier.digest == manifest.digest {
            return moved.map(|subject| ("moved", subject, None));
        }
        let diff =
            with_diffs.then(|| Diff { before: earlier.object(), after: manifest.object() }.unified(id));
        Some(("changed", moved.unwrap_or_else(|| id.to_string()), diff))
    });
    let dropped = before.manifests.iter().filter(move |manifest| !new.contains_key(&manifest.id));
    declared.into_iter().chain(kept).chain(dropped.map(|manifest| ("removed", manifest.id.to_string(), None)))
}
