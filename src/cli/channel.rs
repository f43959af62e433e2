//! `mainstay channel`.

mod evidence;
mod location;
mod promote;
mod show;

use std::{io::Write, process::ExitCode, str::FromStr};

use location::Location;
use serde::Serialize;
use show::Entry;

use super::output::Output;
use crate::{
    api::version::Version,
    source::channel::{
        document::{Document, Edit, Outcome},
        node::Node,
    },
    util::text::{printable, some_of},
};

/// Status has room for it.
const REASON_BYTES: usize = 500;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Add a version to a channel; exits 1 if that is refused
    Promote(Box<promote::Arguments>),
    /// Keep any further cluster from taking a version
    Block {
        /// Why; each cluster's status shows it
        #[arg(long, value_parser = reason)]
        reason: Option<String>,
        #[command(flatten)]
        subject: Subject,
    },
    /// Lift a block
    Unblock(Subject),
    /// List a graph's versions, with their channels and blocks
    Show {
        #[command(flatten)]
        output: Output,
        #[command(flatten)]
        graph: Location,
    },
}

#[derive(clap::Args)]
pub struct Subject {
    /// A semantic version
    #[arg(value_parser = semantic)]
    version: Version,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    graph: Location,
}

/// What came of a command that edits.
#[derive(Default, Serialize)]
struct Report {
    changed: bool,
    /// Empty unless it was refused.
    problems: Vec<String>,
    warnings: Vec<String>,
    /// The version as the graph has it now.
    release: Option<Entry>,
    /// Those of `--healthy-on`.
    clusters: Vec<evidence::Verdict>,
    #[serde(skip)]
    remarks: Vec<String>,
}

fn semantic(text: &str) -> Result<Version, &'static str> {
    let version = Version::from_str(text)?;
    version.semver().map(|_| version).ok_or("a graph holds only semantic versions, such as 1.2.0")
}

fn reason(text: &str) -> Result<String, String> {
    let is_valid = (1..=REASON_BYTES).contains(&text.len());
    is_valid.then(|| text.into()).ok_or(format!("must have 1 to {REASON_BYTES} bytes"))
}

impl Command {
    pub async fn execute(self) -> anyhow::Result<ExitCode> {
        let (output, report) = match self {
            Self::Promote(arguments) => (arguments.subject.output, promote::execute(*arguments).await?),
            Self::Block { reason, subject } => (subject.output, subject.block(reason).await?),
            Self::Unblock(subject) => (subject.output, subject.unblock().await?),
            Self::Show { output, graph } => {
                return show::execute(&graph, output).await.map(|()| ExitCode::SUCCESS);
            }
        };
        let lines = |lines: &[String], prefix: &str| -> String {
            lines.iter().map(|line| format!("{prefix}{}\n", printable(line))).collect()
        };
        output.print(&report, |report| Ok(lines(&report.remarks, "")))?;
        std::io::stderr().write_all(lines(&report.warnings, "warning: ").as_bytes())?;
        std::io::stderr().write_all(lines(&report.problems, "Refused: ").as_bytes())?;
        Ok(if report.problems.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
    }
}

impl Subject {
    async fn node(&self) -> anyhow::Result<Option<Node>> {
        Ok(self.graph.read().await?.and_then(|document| document.node(&self.version).cloned()))
    }

    /// `remark` is given the version as it is afterwards, and whether that is new.
    async fn edit(&self, edit: Edit, remark: impl FnOnce(&Entry, bool) -> String) -> anyhow::Result<Report> {
        let channel = match &edit {
            Edit::Promote { channel, .. } => Some(channel.clone()),
            _ => None,
        };
        let (document, outcome) = self.graph.edit(edit).await?;
        let release = document.node(&self.version).map(|node| Entry::of(&document, node));
        let changed = outcome == Outcome::Changed;
        let (problems, remarks) = match outcome {
            Outcome::Refused(why) => (vec![why], Vec::new()),
            _ => (Vec::new(), release.as_ref().map(|entry| remark(entry, changed)).into_iter().collect()),
        };
        let warning =
            channel.filter(|_| problems.is_empty()).and_then(|channel| self.out_of_reach(document, &channel));
        Ok(Report {
            changed,
            problems,
            warnings: warning.into_iter().collect(),
            release,
            clusters: Vec::new(),
            remarks,
        })
    }

    /// Says which clusters of the channel will never be offered the version.
    fn out_of_reach(&self, document: Document, channel: &str) -> Option<String> {
        let version = &self.version;
        let sources = match &document.sources(version)[..] {
            [] => "no version of the graph leads to it".into(),
            sources => format!("it follows only {}", some_of(sources, 5, ", ")),
        };
        let graph = document.into_graph().ok()?;
        let stranded = Some(graph.stranded(channel, version)).filter(|stranded| !stranded.is_empty())?;
        Some(format!(
            "clusters of {channel} on {} cannot reach {version}: {sources}",
            some_of(stranded, 5, ", ")
        ))
    }

    async fn block(&self, reason: Option<String>) -> anyhow::Result<Report> {
        let (version, document) = (&self.version, self.graph.read().await?);
        let node = document.as_ref().and_then(|document| document.node(version));
        let standing = node.and_then(Node::blocked);
        let reason = reason.unwrap_or_else(|| standing.unwrap_or("no reason was given").into());
        // It may be a typing error.
        let note = match node {
            _ if document.is_none() => " in a NEW graph, as there was none of that name",
            Some(node) if node.has_release() => "",
            _ => ", which is in no channel",
        };
        self.edit(
            Edit::Block { version: version.clone(), reason: reason.clone() },
            |_, is_new| match is_new {
                true => format!("Blocked {version}{note}: {reason}"),
                false => format!("{version} is blocked already: {reason}"),
            },
        )
        .await
    }

    async fn unblock(&self) -> anyhow::Result<Report> {
        let (version, node) = (&self.version, self.node().await?);
        let reason = node.as_ref().and_then(Node::blocked).unwrap_or_default().into();
        self.edit(Edit::Unblock { version: version.clone(), reason }, |_, is_new| match is_new {
            true => format!("Unblocked {version}"),
            false => format!("{version} is not blocked"),
        })
        .await
    }
}
