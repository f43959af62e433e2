//! All that `mainstay status` shows of one cluster.

use jiff::Timestamp;

use super::summary::{Health, Summary, describe_window};
use crate::{
    cli::table,
    util::text::{elide, printable},
};

const UPDATES_SHOWN: usize = 10;
const HISTORY_SHOWN: usize = 5;

pub fn describe_all(summaries: &[Summary], now: Timestamp) -> anyhow::Result<String> {
    let mut pages = Vec::new();
    for summary in summaries {
        pages.push(describe(summary, now)?);
        if let Some(additions) = &summary.additions {
            pages.push(additions.describe()?);
        }
    }
    Ok(if pages.is_empty() { "This cluster has no ClusterVersion.\n".into() } else { pages.join("\n") })
}

fn describe(summary: &Summary, now: Timestamp) -> anyhow::Result<String> {
    let Summary { name, requested, status, .. } = summary;
    let accepted = status.desired.as_ref().map_or("none", |release| &release.version);
    let mut page =
        printable(&format!("ClusterVersion {name}: requested {requested}, accepted {accepted}")) + "\n";
    if let Some(cause) = summary.cause.as_ref().filter(|_| summary.health == Health::Stale) {
        page += &format!("{cause}. Is `mainstay run` running?\n");
    }
    if let Some(next) = &status.next {
        let time = next.time.as_ref().map(|time| format!(" at {}", time.0)).unwrap_or_default();
        let chooser = if next.automatic { ", by autoUpdate" } else { "" };
        page += &(printable(&format!("Next: {}{time}{chooser}. {}", next.version, next.message)) + "\n");
    }
    if let Some(window) = &status.window {
        page += &format!("Window: {}\n", describe_window(window, now));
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
            entry.auto_update_from.as_ref().map(|_| "under autoUpdate".into()),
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
