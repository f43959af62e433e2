//! `mainstay status`.

use std::{io::Write, time::Duration};

use anyhow::Context;
use kube::{Api, Client, ResourceExt};

use super::table;
use crate::{
    api::cluster_version::{ClusterVersion, ClusterVersionStatus},
    cluster::error::{ApiError, Class},
    text::printable,
};

const DEADLINE: Duration = Duration::from_secs(30);
const HISTORY_SHOWN: usize = 5;

#[derive(clap::Args)]
pub struct Arguments {
    /// The ClusterVersion to show; all of them by default
    name: Option<String>,
}

pub async fn execute(arguments: Arguments) -> anyhow::Result<()> {
    let api = Api::<ClusterVersion>::all(Client::try_from(super::cluster_config().await?)?);
    let listed = tokio::time::timeout(DEADLINE, api.list(&Default::default()))
        .await
        .context("no answer from the API server")?;
    let mut objects = match listed.map_err(ApiError::from) {
        Err(error) if error.class == Class::NotFound => {
            anyhow::bail!("this cluster has no ClusterVersion CRD; see `mainstay crds`")
        }
        listed => listed.context("cannot list ClusterVersions")?.items,
    };
    if let Some(name) = &arguments.name {
        objects.retain(|object| object.name_any() == *name);
        anyhow::ensure!(!objects.is_empty(), "there is no ClusterVersion named {name:?}");
    }
    let pages = objects.iter().map(describe).collect::<anyhow::Result<Vec<String>>>()?;
    let text =
        if pages.is_empty() { "This cluster has no ClusterVersion.\n".into() } else { pages.join("\n") };
    Ok(std::io::stdout().write_all(text.as_bytes())?)
}

fn describe(object: &ClusterVersion) -> anyhow::Result<String> {
    let unreported = ClusterVersionStatus::default();
    let status = object.status.as_ref().unwrap_or(&unreported);
    let accepted = status.desired.as_ref().map_or("none", |release| &release.version);
    let requested = &object.spec.desired_update.version;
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
    section(&["KEPT THOUGH DROPPED"], status.retained.iter().map(|object| vec![object.clone()]).collect())?;
    let history = status.history.iter().take(HISTORY_SHOWN).map(|entry| {
        let ended = entry.completion_time.as_ref().map(|time| time.0.to_string()).unwrap_or_default();
        vec![entry.version.clone(), format!("{:?}", entry.state), entry.started_time.0.to_string(), ended]
    });
    section(&["VERSION", "STATE", "STARTED", "ENDED"], history.collect())?;
    Ok(page)
}
