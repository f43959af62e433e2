//! `mainstay status`.

use std::io::Write;

use kube::ResourceExt;

use super::{access::Access, additions, table, target};
use crate::{
    api::cluster_version::{ClusterVersion, ClusterVersionStatus},
    util::text::{elide, printable},
};

const UPDATES_SHOWN: usize = 10;
const HISTORY_SHOWN: usize = 5;

#[derive(clap::Args)]
pub struct Arguments {
    /// The ClusterVersion to show; all of them by default
    name: Option<String>,
    /// Also list the fields that others have in its objects, and whose they are
    #[arg(long)]
    additions: bool,
    #[command(flatten)]
    access: Access,
}

pub async fn execute(arguments: Arguments) -> anyhow::Result<()> {
    let client = arguments.access.connect().await?;
    let mut objects = target::list(&client).await?;
    if arguments.name.is_some() {
        objects = vec![target::choose(&objects, arguments.name.as_deref())?.clone()];
    }
    let mut pages = Vec::new();
    for object in &objects {
        pages.push(describe(object)?);
        if arguments.additions {
            pages.push(additions::describe(&client, &object.name_any()).await?);
        }
    }
    let text =
        if pages.is_empty() { "This cluster has no ClusterVersion.\n".into() } else { pages.join("\n") };
    Ok(std::io::stdout().write_all(text.as_bytes())?)
}

fn describe(object: &ClusterVersion) -> anyhow::Result<String> {
    let unreported = ClusterVersionStatus::default();
    let status = object.status.as_ref().unwrap_or(&unreported);
    let accepted = status.desired.as_ref().map_or("none", |release| &release.version);
    let requested = object.spec.desired_update.name();
    let mut page = printable(&format!(
        "ClusterVersion {}: requested {requested}, accepted {accepted}",
        object.name_any()
    )) + "\n";
    if status.observed_generation != object.metadata.generation {
        page += "The operator has not answered the latest spec yet. Is `mainstay run` running?\n";
    }
    let mut section = |header: &[&str], rows: Vec<Vec<String>>| {
        if !rows.is_empty() {
            let header = vec![header.iter().map(|title| (*title).to_owned()).collect()];
            page = format!("{page}\n{}", table(&[header, rows].concat(), "  ")?);
        }
        anyhow::Ok(())
    };
    let conditions = status.conditions.iter().map(|condition| {
        [&condition.type_, &condition.status, &condition.reason, &condition.message].map(String::clone).into()
    });
    section(&["CONDITION", "STATUS", "REASON", "MESSAGE"], conditions.collect())?;
    let stages = status.stages.iter().map(|stage| {
        let state = match (stage.started, stage.ready == stage.total) {
            (false, _) => "not started",
            (true, false) => "waiting",
            (true, true) => "healthy",
        };
        vec![stage.name.clone(), format!("{}/{}", stage.ready, stage.total), state.into()]
    });
    section(&["STAGE", "READY", "STATE"], stages.collect())?;
    let blockers = status
        .blockers
        .iter()
        .map(|blocker| [&blocker.object, &blocker.reason, &blocker.message].map(String::clone).into());
    section(&["BLOCKED BY", "REASON", "MESSAGE"], blockers.collect())?;
    let kept = status.retained.iter().chain(&status.kept_additions);
    section(
        &["KEPT", "REASON"],
        kept.map(|entry| entry.splitn(2, ": ").map(String::from).collect()).collect(),
    )?;
    let holds = status.holds.iter().map(|entry| entry.splitn(2, ": ").map(String::from).collect());
    section(&["ON HOLD", "FOR"], holds.collect())?;
    section(&["NODE NOT READY"], status.lost_nodes.iter().map(|node| vec![node.clone()]).collect())?;
    section(
        &["UNMATCHED OVERRIDE"],
        status.unmatched_overrides.iter().map(|entry| vec![entry.clone()]).collect(),
    )?;
    let available = status.updates.available_updates.iter().take(UPDATES_SHOWN);
    let available = available.map(|release| {
        vec![release.version.to_string(), "yes".into(), release.url.clone().unwrap_or_default()]
    });
    let doubted = status.updates.conditional_updates.iter().filter_map(|update| {
        let verdict = update.doubt()?;
        let answer = if verdict.status == "False" { "no" } else { "unknown" };
        Some(vec![update.release.version.to_string(), answer.into(), verdict.message.clone()])
    });
    section(&["UPDATE", "RECOMMENDED", "NOTES"], available.chain(doubted.take(UPDATES_SHOWN)).collect())?;
    let history = status.history.iter().take(HISTORY_SHOWN).map(|entry| {
        let ended = entry.completion_time.as_ref().map(|time| time.0.to_string()).unwrap_or_default();
        let events = [
            entry.image.clone(),
            entry.verified.then(|| "verified".into()),
            entry.forced.then(|| "forced".into()),
            (!entry.waived.is_empty()).then(|| format!("waived {}", entry.waived.join(" and "))),
            // The entry before it has the cause in full.
            entry.rollback_reason.as_ref().map(|reason| elide(reason, 120)),
            entry.message.clone(),
        ];
        let events = events.into_iter().flatten().collect::<Vec<_>>().join(", ");
        vec![
            entry.version.to_string(),
            entry.state.as_str().into(),
            entry.started_time.0.to_string(),
            ended,
            events,
        ]
    });
    section(&["VERSION", "STATE", "STARTED", "ENDED", "NOTES"], history.collect())?;
    Ok(page)
}
