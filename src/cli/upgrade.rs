//! `mainstay upgrade` and `mainstay rollback`.

use std::{collections::BTreeSet, io::Write, process::ExitCode, time::Duration};

use anyhow::Context;
use kube::ResourceExt;
use serde_json::json;
use tokio::time::{Instant, timeout, timeout_at};

use super::{
    access::Access,
    progress::ProgressBars,
    rollback_target::{MARK, mark, way_back},
    rollout_state::{RolloutState, rollout_state},
    target,
    target::{Aim, Target},
};
use crate::{
    api::{
        cluster_version::{
            ClusterVersion, ClusterVersionStatus, ConditionType, HistoryState, Update, Waiver,
        },
        version::Version,
    },
    apply::delete::keep_reason::TERMINATING,
    k8s::{client::Client, discovery::Resource, informer::Single},
    source::channel,
    util::{duration, duration::YEAR, text::printable},
};

/// A webhook that is starting, or an API server that blinks, is no reason to fail a pipeline.
const GRACE: Duration = Duration::from_secs(5);
const TIMEOUT: Duration = Duration::from_secs(150);
/// As many as the CRD allows.
const WAIVERS: usize = 100;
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
    /// Make the request and exit; a forced one is followed until it is accepted
    #[arg(long)]
    no_wait: bool,
    #[command(flatten)]
    access: Access,
}

struct Watched {
    client: Client,
    single: Single,
    object: ClusterVersion,
    is_going_back: bool,
    /// If set, the next request replaces `spec.waivers` with these.
    waivers: Option<Vec<Waiver>>,
}

impl Watched {
    async fn open(options: &Options) -> anyhow::Result<Self> {
        let client = options.access.connect().await?;
        let object = target::choose(&target::list(&client).await?, options.name.as_deref())?.clone();
        let single = Single::watch(&client, Resource::of::<ClusterVersion>(), "", &object.name_any());
        Ok(Self { client, single, object, is_going_back: false, waivers: None })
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

    fn is_unfinished(&self) -> bool {
        let newest = self.object.status.as_ref().and_then(|status| status.history.first());
        newest.is_some_and(|entry| entry.state == HistoryState::Partial)
    }

    /// Just after a change, the operator has yet to hear from the upstream.
    async fn await_channel(&mut self) -> anyhow::Result<()> {
        let is_known = |status: &ClusterVersionStatus| {
            status
                .condition(ConditionType::RetrievedUpdates)
                .is_some_and(|retrieved| retrieved.reason != channel::RETRIEVING)
        };
        while self.object.spec.channel.is_some() && !self.status().is_some_and(is_known) {
            timeout(TIMEOUT, self.advance()).await.context(SILENCE)??;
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
                timeout(TIMEOUT, self.advance()).await.context(SILENCE)??;
            }
        }
        self.patch(update, update.force.then_some(true)).await
    }

    /// Left in the spec, it would force whatever version is applied next.
    async fn unset_force(&mut self, update: &Update) -> anyhow::Result<()> {
        if update.force && self.object.spec.desired_update == *update {
            self.patch(update, None).await?;
        }
        Ok(())
    }

    async fn patch(&mut self, update: &Update, force: Option<bool>) -> anyhow::Result<()> {
        let desired = json!({"version": update.version, "image": update.image, "force": force});
        let annotations = json!({MARK: self.is_going_back.then(|| mark(update))});
        let mut patch = json!({"metadata": {"uid": self.object.uid(), "annotations": annotations}, "spec": {"desiredUpdate": desired}});
        if let Some(waivers) = self.waivers.take() {
            patch["spec"]["waivers"] = json!(waivers);
        }
        let answer = self.client.api(&self.single.resource, "").patch(&self.object.name_any(), &patch).await;
        self.object = serde_json::from_value(answer.context("cannot make the request")?)?;
        Ok(())
    }
}

pub async fn upgrade(Arguments { target, options }: Arguments) -> anyhow::Result<ExitCode> {
    let mut watched = Watched::open(&options).await?;
    if target.needs_channel() {
        watched.await_channel().await?;
    }
    let current = Update { force: target.force, ..watched.object.spec.desired_update.clone() };
    let update = match target.aim(Some(&watched.object))? {
        Aim::At(update) => update,
        Aim::Barred(why) => return conclude(Err(why)),
        // The channel is asked about the accepted version, which may never have completed.
        Aim::UpToDate if watched.is_unfinished() => current,
        Aim::UpToDate => return conclude(Ok("The channel recommends no newer version".into())),
        Aim::Unstated if target.force || !target.waive.is_empty() => current,
        Aim::Unstated => anyhow::bail!("give --to, --to-image or --to-latest"),
    };
    if !target.waive.is_empty() {
        let version = update
            .version
            .as_ref()
            .context("a waiver is for one version, so give --to as well as --to-image")?;
        watched.waivers = Some(with_waiver(&watched.object.spec.waivers, version, &target.waive));
    }
    move_to(watched, update, options).await
}

/// Adds the checks to those that are waived for the version. The oldest waivers make room.
fn with_waiver(waivers: &[Waiver], version: &Version, checks: &[String]) -> Vec<Waiver> {
    let (same, mut others): (Vec<Waiver>, Vec<Waiver>) =
        waivers.iter().cloned().partition(|waiver| waiver.version == *version);
    let checks: BTreeSet<String> =
        same.into_iter().flat_map(|waiver| waiver.checks).chain(checks.iter().cloned()).collect();
    others.push(Waiver { version: version.clone(), checks: checks.into_iter().collect() });
    others.split_off(others.len().saturating_sub(WAIVERS))
}

pub async fn rollback(options: Options) -> anyhow::Result<ExitCode> {
    let watched = Watched { is_going_back: true, ..Watched::open(&options).await? };
    match way_back(&watched.object) {
        Ok(update) => move_to(watched, update, options).await,
        Err(why) => conclude(Err(why)),
    }
}

async fn move_to(mut watched: Watched, update: Update, options: Options) -> anyhow::Result<ExitCode> {
    let objection = watched
        .status()
        .and_then(|status| status.condition(ConditionType::Upgradeable))
        .filter(|found| found.status == "False");
    if let Some(objection) = objection.filter(|objection| objection.reason != "ClusterVersionUpdating") {
        writeln!(std::io::stderr(), "warning: {}", printable(&objection.message))?;
    }
    let kept_before =
        watched.object.status.as_ref().map(|status| status.retained.clone()).unwrap_or_default();
    watched.request(&update).await?;
    writeln!(
        std::io::stdout(),
        "Requested {} for ClusterVersion {} at {}",
        printable(update.name()),
        watched.object.name_any(),
        watched.client.host
    )?;
    if options.no_wait && !update.force {
        return Ok(ExitCode::SUCCESS);
    }
    let result = follow(&mut watched, &update, &options).await?;
    for kept in watched
        .object
        .status
        .iter()
        .flat_map(|status| &status.retained)
        .filter(|kept| !kept_before.contains(kept))
    {
        let word = if kept.contains(TERMINATING) { "Going" } else { "Kept" };
        writeln!(std::io::stdout(), "{word} {}", printable(kept))?;
    }
    let ready = watched.status().and_then(|status| status.condition(ConditionType::Ready));
    if let Some(ready) = ready.filter(|ready| result.is_ok() && !options.no_wait && ready.status != "True") {
        writeln!(std::io::stderr(), "warning: not Ready: {}", printable(&ready.message))?;
    }
    watched.unset_force(&update).await?;
    conclude(result)
}

async fn follow(
    watched: &mut Watched,
    update: &Update,
    options: &Options,
) -> anyhow::Result<Result<String, String>> {
    let end = Instant::now() + options.timeout;
    let (mut progress, mut troubled_since) = (ProgressBars::new(), None);
    loop {
        let wanted = &watched.object.spec.desired_update;
        if (&wanted.version, &wanted.image) != (&update.version, &update.image) {
            return Ok(Err(format!("someone has since requested {}", wanted.name())));
        }
        if let Some(status) = watched.status().filter(|status| status.is_true(ConditionType::ReleaseAccepted))
        {
            if options.no_wait {
                return Ok(Ok(format!("Accepted {}", update.name())));
            }
            progress.show(status)?;
            watched.unset_force(update).await?;
        }
        let (limit, complaint) =
            match watched.status().map_or(RolloutState::Waiting(SILENCE.into()), rollout_state) {
                RolloutState::Ended(result) => return Ok(result),
                RolloutState::Troubled(why) => {
                    (end.min(*troubled_since.get_or_insert(Instant::now()) + GRACE), why)
                }
                RolloutState::Waiting(why) => {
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

fn conclude(result: Result<String, String>) -> anyhow::Result<ExitCode> {
    match &result {
        Ok(message) => writeln!(std::io::stdout(), "{}", printable(message))?,
        Err(blocker) => writeln!(std::io::stderr(), "error: {}", printable(blocker))?,
    }
    Ok(if result.is_ok() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
