//! `mainstay upgrade` and `mainstay rollback`.

use std::{io::Write, process::ExitCode, time::Duration};

use anyhow::Context;
use kube::ResourceExt;
use serde_json::json;
use tokio::time::{Instant, timeout, timeout_at};

use super::{
    progress::Progress,
    target::{self, Aim, Target},
};
use crate::{
    api::cluster_version::{ClusterVersion, ClusterVersionStatus, HistoryState, Update},
    channel,
    cluster::{connection::Connection, discovery::Resource, watch::Single},
    duration::{self, YEAR},
    text::printable,
};

/// A webhook that is starting, or an API server that blinks, is no reason to fail a pipeline.
const GRACE: Duration = Duration::from_secs(5);
const PATIENCE: Duration = Duration::from_secs(150);
const SILENCE: &str = "the operator has not answered yet; is `mainstay run` running?";

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    target: Target,
    #[command(flatten)]
    options: Options,
}

#[derive(clap::Args)]
pub struct Options {
    /// The ClusterVersion, if there are several
    name: Option<String>,
    /// How long to follow the rollout, which goes on afterwards
    #[arg(long, default_value = "1h", value_parser = duration::within::<1, YEAR>)]
    timeout: Duration,
    /// Make the request and exit
    #[arg(long)]
    no_wait: bool,
}

struct Watched {
    connection: Connection,
    single: Single,
    object: ClusterVersion,
}

impl Watched {
    async fn open(name: Option<&str>) -> anyhow::Result<Self> {
        let connection = super::connect().await?;
        let object = target::choose(&target::list(&connection).await?, name)?.clone();
        let single = Single::watch(&connection, Resource::of::<ClusterVersion>(), "", &object.name_any());
        Ok(Self { connection, single, object })
    }

    async fn advance(&mut self) -> anyhow::Result<()> {
        self.single.changed().await;
        let current =
            self.single.current().filter(|object| object["metadata"]["uid"] == json!(self.object.uid()));
        let current: ClusterVersion =
            serde_json::from_value(current.context("the ClusterVersion was deleted")?)?;
        // The watch may still be behind the answer to the request.
        if current.metadata.generation >= self.object.metadata.generation {
            self.object = current;
        }
        Ok(())
    }

    /// The status, if it answers the latest spec.
    fn status(&self) -> Option<&ClusterVersionStatus> {
        self.object
            .status
            .as_ref()
            .filter(|status| status.observed_generation == self.object.metadata.generation)
    }

    /// Just after a change, the operator has yet to hear from the upstream.
    async fn await_channel(&mut self) -> anyhow::Result<()> {
        let is_known = |status: &ClusterVersionStatus| {
            status
                .condition("RetrievedUpdates")
                .is_some_and(|retrieved| retrieved.reason != channel::RETRIEVING)
        };
        while self.object.spec.channel.is_some() && !self.status().is_some_and(is_known) {
            timeout(PATIENCE, self.advance()).await.context(SILENCE)??;
        }
        Ok(())
    }

    async fn request(&mut self, update: &Update) -> anyhow::Result<()> {
        let asked = &self.object.spec.desired_update;
        // Asking for the same again must change the spec, or the last refusal would stand.
        if (&asked.version, &asked.image) == (&update.version, &update.image) {
            let renews_force = asked.force && update.force;
            self.patch(update, Some(false)).await?;
            // A used-up force counts again only once the operator has seen it unset.
            while renews_force && self.status().is_none() {
                timeout(PATIENCE, self.advance()).await.context(SILENCE)??;
            }
        }
        self.patch(update, update.force.then_some(true)).await
    }

    async fn patch(&mut self, update: &Update, force: Option<bool>) -> anyhow::Result<()> {
        let desired = json!({"version": update.version, "image": update.image, "force": force});
        let patch = json!({"metadata": {"uid": self.object.uid()}, "spec": {"desiredUpdate": desired}});
        let answer =
            self.connection.objects(&self.single.resource, "").patch(&self.object.name_any(), &patch).await;
        self.object = serde_json::from_value(answer.context("cannot make the request")?)?;
        Ok(())
    }
}

pub async fn upgrade(Arguments { target, options }: Arguments) -> anyhow::Result<ExitCode> {
    let mut watched = Watched::open(options.name.as_deref()).await?;
    if target.needs_channel() {
        watched.await_channel().await?;
    }
    match target.aim(Some(&watched.object))? {
        Aim::At(update) => move_to(watched, update, options).await,
        Aim::Barred(why) => conclude(Err(why)),
        Aim::UpToDate => conclude(Ok("The channel recommends no newer version".into())),
        Aim::Unstated => anyhow::bail!("give --to, --to-image or --to-latest"),
    }
}

pub async fn rollback(options: Options) -> anyhow::Result<ExitCode> {
    let watched = Watched::open(options.name.as_deref()).await?;
    match way_back(&watched.object) {
        Ok(update) => move_to(watched, update, options).await,
        Err(why) => conclude(Err(why)),
    }
}

/// The last completed release before the request. After a refusal, that is the one still held.
fn way_back(object: &ClusterVersion) -> Result<Update, String> {
    let status = object.status.clone().unwrap_or_default();
    let is_true = |kind: &str| status.condition(kind).is_some_and(|found| found.status == "True");
    let is_rolling = status.stages.iter().any(|stage| !stage.started) || is_true("Progressing");
    let is_settled =
        is_true("ReleaseAccepted") && !is_rolling && status.observed_generation == object.metadata.generation;
    let newest =
        status.history.first().ok_or("no release has been accepted, so there is nothing to go back to")?;
    let is_done = newest.state == HistoryState::Completed;
    let mut completed = status.history.iter().filter(|entry| entry.state == HistoryState::Completed);
    let entry = completed.find(|entry| !(is_settled && is_done) || entry.version != newest.version);
    let entry = entry.ok_or("no earlier release has completed, so there is nothing to go back to")?;
    let asked = &object.spec.desired_update;
    let is_named = asked.version.as_ref().is_none_or(|version| *version == entry.version)
        && (asked.image.is_none() || asked.image == entry.image || (is_true("ReleaseAccepted") && is_done));
    if is_named && !is_settled && (is_done || !is_true("ReleaseAccepted")) {
        return Err(format!(
            "the spec already names {}; undo the change to its values, overrides or other fields",
            entry.version
        ));
    }
    Ok(Update { version: Some(entry.version.clone()), image: entry.image.clone(), force: false })
}

async fn move_to(mut watched: Watched, update: Update, options: Options) -> anyhow::Result<ExitCode> {
    let objection = watched
        .status()
        .and_then(|status| status.condition("Upgradeable"))
        .filter(|found| found.status == "False");
    if let Some(objection) = objection.filter(|objection| objection.reason != "ClusterVersionUpdating") {
        writeln!(std::io::stderr(), "warning: {}", printable(&objection.message))?;
    }
    watched.request(&update).await?;
    writeln!(
        std::io::stdout(),
        "Requested {} for ClusterVersion {}",
        printable(update.name()),
        watched.object.name_any()
    )?;
    if options.no_wait {
        return Ok(ExitCode::SUCCESS);
    }
    let end = Instant::now() + options.timeout;
    conclude(follow(&mut watched, &update, end).await?)
}

enum Standing {
    Ended(Result<String, String>),
    /// It fails unless this passes soon.
    Troubled(String),
    Waiting(String),
}

async fn follow(
    watched: &mut Watched,
    update: &Update,
    end: Instant,
) -> anyhow::Result<Result<String, String>> {
    let (mut progress, mut troubled_since) = (Progress::new(), None);
    loop {
        let wanted = &watched.object.spec.desired_update;
        if (&wanted.version, &wanted.image) != (&update.version, &update.image) {
            return Ok(Err(format!("someone has since requested {}", wanted.name())));
        }
        if let Some(status) = watched
            .status()
            .filter(|status| status.condition("ReleaseAccepted").is_some_and(|found| found.status == "True"))
        {
            progress.show(status)?;
        }
        let (limit, complaint) = match watched.status().map_or(Standing::Waiting(SILENCE.into()), standing) {
            Standing::Ended(result) => return Ok(result),
            Standing::Troubled(why) => (end.min(*troubled_since.get_or_insert(Instant::now()) + GRACE), why),
            Standing::Waiting(why) => {
                troubled_since = None;
                (end, format!("timed out: {why}"))
            }
        };
        match timeout_at(limit, watched.advance()).await {
            Ok(result) => result?,
            Err(_) => return Ok(Err(complaint)),
        }
    }
}

fn standing(status: &ClusterVersionStatus) -> Standing {
    let [accepted, progressing, failing] = ["ReleaseAccepted", "Progressing", "Failing"].map(|kind| {
        let found = status.condition(kind).cloned();
        found.map(|found| (found.status == "True", found.reason, found.message)).unwrap_or_default()
    });
    match (accepted, progressing, failing) {
        ((false, reason, why), ..) if reason == "ClusterUnavailable" => Standing::Troubled(why),
        ((false, _, why), ..) => Standing::Ended(Err(why)),
        (_, (false, reason, message), _) if reason == "Paused" => Standing::Ended(Err(message)),
        (_, (false, _, message), _) => Standing::Ended(Ok(message)),
        // A contested object does not hold up an upgrade.
        (.., (true, reason, why)) if reason != "Contested" => Standing::Troubled(why),
        (_, (.., message), _) => Standing::Waiting(message),
    }
}

fn conclude(result: Result<String, String>) -> anyhow::Result<ExitCode> {
    match &result {
        Ok(message) => writeln!(std::io::stdout(), "{}", printable(message))?,
        Err(blocker) => writeln!(std::io::stderr(), "error: {}", printable(blocker))?,
    }
    Ok(if result.is_ok() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
