//! `mainstay uninstall`.

use std::{
    io::{IsTerminal, Write},
    process::ExitCode,
    sync::Arc,
    time::Duration,
};

use anyhow::{Context as _, ensure};
use kube::ResourceExt;
use serde_json::json;
use tokio::time::{Instant, timeout_at};

use super::{
    access::Access,
    diff_lines::{CHANGED, HEADING, write_change},
    target,
};
use crate::{
    api::cluster_version::ClusterVersion,
    apply::delete::operator::Operator,
    controllers::cluster_version::{self, Context, uninstall::Uninstall},
    k8s::{client::Client, discovery::Resource, dynamic_api::Propagation},
    util::{
        duration,
        duration::YEAR,
        text::{counted, printable, some_of},
    },
};

#[derive(clap::Args)]
pub struct Arguments {
    /// The ClusterVersion
    name: String,
    /// Do not ask
    #[arg(short, long)]
    yes: bool,
    /// Only show what would go
    #[arg(long, conflicts_with = "yes")]
    dry_run: bool,
    /// How long to wait for objects to go
    #[arg(long, default_value = "10m", value_parser = duration::within::<1, YEAR>)]
    timeout: Duration,
    /// The operator's namespace
    #[arg(long, env = "MAINSTAY_NAMESPACE", default_value = "mainstay-system")]
    namespace: String,
    #[command(flatten)]
    releases: cluster_version::Settings,
    #[command(flatten)]
    access: Access,
}

pub async fn execute(arguments: Arguments) -> anyhow::Result<ExitCode> {
    let client = arguments.access.connect().await?;
    let all = target::list(&client).await?;
    let (object, name) = (target::choose(&all, Some(&arguments.name))?, &arguments.name);
    let context = Context::new(arguments.releases, Operator::of_chart(arguments.namespace), client.clone());
    let uninstall = Uninstall::foresee(Arc::new(context), &all, object).await?;
    describe(&uninstall, name, &client).await?;
    if arguments.dry_run {
        return Ok(ExitCode::SUCCESS);
    } else if !arguments.yes && !is_confirmed(name)? {
        writeln!(std::io::stderr(), "Nothing was deleted")?;
        return Ok(ExitCode::FAILURE);
    }

    // The ClusterVersion goes last, since its inventory is what lets a second run carry on.
    pause(&client, object).await?;
    let (end, mut said) = (Instant::now() + arguments.timeout, String::new());
    loop {
        let remainder = uninstall.pass().await;
        if remainder.reasons.is_empty() {
            break;
        }
        let waiting = printable(&some_of(&remainder.reasons, 1, "; "));
        if std::mem::replace(&mut said, waiting) != said {
            writeln!(std::io::stdout(), "Waiting for {said}")?;
        }
        if Instant::now() >= end || timeout_at(end, uninstall.await_change(remainder)).await.is_err() {
            writeln!(
                std::io::stderr(),
                "error: timed out; ClusterVersion {name} stays paused. Run this again to go on, or unset spec.paused to get all back"
            )?;
            return Ok(ExitCode::FAILURE);
        }
    }
    uninstall.bind_head(object).await.context("cannot mark the inventory for deletion")?;
    let versions = client.api(&Resource::of::<ClusterVersion>(), "");
    versions
        .delete(name, json!({"uid": object.uid()}), Propagation::Background)
        .await
        .context("cannot delete the ClusterVersion")?;
    uninstall
        .forget_last_rollout()
        .await
        .context("the release is removed, but not the record of its last rollout")?;
    writeln!(
        std::io::stdout(),
        "Removed ClusterVersion {name} and {}",
        counted(uninstall.going.len(), "object")
    )?;
    Ok(ExitCode::SUCCESS)
}

async fn describe(uninstall: &Uninstall, name: &str, client: &Client) -> anyhow::Result<()> {
    let stranded = uninstall.stranded_webhooks().await?;
    let mut out = anstream::stdout().lock();
    writeln!(out, "{HEADING}ClusterVersion {name} at {}{HEADING:#}", client.host)?;
    uninstall.going.iter().try_for_each(|id| write_change(&mut out, "deleted", id, None))?;
    uninstall.kept.iter().try_for_each(|(id, why)| {
        write_change(&mut out, "kept", format_args!("{id}: {}", printable(why)), None)
    })?;
    writeln!(out, "\nUninstall: {} deleted, {} kept", uninstall.going.len(), uninstall.kept.len())?;
    for (webhook, service) in stranded {
        writeln!(
            out,
            "{CHANGED}warning:{CHANGED:#} {webhook} stays and calls {service}, which goes; requests that need it will fail"
        )?;
    }
    Ok(())
}

fn is_confirmed(name: &str) -> anyhow::Result<bool> {
    ensure!(std::io::stdin().is_terminal(), "there is no terminal to ask on; give --yes");
    write!(std::io::stderr(), "Type {name} to go on: ")?;
    let mut answer = String::new();
    std::io::stdin().read_line(&mut answer)?;
    Ok(answer.trim() == name)
}

/// Stops repair, unless the release has moved since it was shown.
async fn pause(client: &Client, shown: &ClusterVersion) -> anyhow::Result<()> {
    let name = shown.name_any();
    let versions = client.api(&Resource::of::<ClusterVersion>(), "");
    let live: Option<ClusterVersion> = versions.get(&name).await?.map(serde_json::from_value).transpose()?;
    let state = |object: &ClusterVersion| {
        (
            object.uid(),
            object.metadata.generation,
            object.status.as_ref().map(|status| {
                (status.history.clone(), status.stages.iter().filter(|stage| stage.started).count())
            }),
        )
    };
    ensure!(
        live.as_ref().map(state) == Some(state(shown)),
        "the ClusterVersion has changed meanwhile; nothing was deleted"
    );
    let paused =
        versions.patch(&name, &json!({"metadata": {"uid": shown.uid()}, "spec": {"paused": true}})).await;
    let generation = paused.context("cannot pause the ClusterVersion")?["metadata"]["generation"].as_i64();
    // An operator that is not running will find the ClusterVersion paused when it starts.
    if !target::is_observed(client, &name, generation).await {
        writeln!(std::io::stderr(), "warning: the operator has not answered; going on without it")?;
    }
    Ok(())
}
