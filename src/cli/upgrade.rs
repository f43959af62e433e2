//! `mainstay upgrade` and `mainstay rollback`.

use std::{
    collections::{BTreeMap, BTreeSet},
    io::Write,
    process::ExitCode,
    time::Duration,
};

use anyhow::Context;
use kube::ResourceExt;
use serde_json::{Value, json};
use tokio::time::{Instant, timeout, timeout_at};

use super::{
    access::Access,
    progress::ProgressBars,
    rollback_target::{MARK, mark, way_back},
    rollout_state::{RolloutState, automatic_state, rollout_state},
    target,
    target::{Aim, Target},
};
use crate::{
    api::{
        cluster_version::{
            ClusterVersion, ClusterVersionStatus, ConditionType, HistoryState, NextReason,
            ROLL_BACK_ANNOTATION, START_NOW_ANNOTATION, Update, Waiver,
        },
        condition::wall_clock,
        version::Version,
    },
    apply::delete::keep_reason::TERMINATING,
    controllers::cluster_version::auto_update::{self, Request},
    k8s::{client::Client, discovery::Resource, informer::Single},
    source::channel,
    util::{duration, duration::YEAR, text::printable},
};

/// A webhook that is starting, or an API server that blinks, is no reason to fail a pipeline.
const GRACE: Duration = Duration::from_secs(5);
const TIMEOUT: Duration = Duration::from_secs(150);
/// How long `--now` holds. It covers a slow check, and clocks that differ.
const START_WITHIN: Duration = Duration::from_secs(15 * 60);
/// As many as the CRD allows.
const WAIVERS: usize = 100;
const SILENCE: &str = "the operator has not answered yet; is `mainstay run` running?";

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    target: Target,
    /// Start at once, whatever the windows and the delay say. With no target, start what comes next
    #[arg(long)]
    now: bool,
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
    is_started_by_hand: bool,
    /// The version to reach with no change to `desiredUpdate`, since `autoUpdate` is in charge.
    automatic: Option<Version>,
    /// The next request sets these.
    annotations: BTreeMap<&'static str, String>,
    /// If set, the next request replaces `spec.waivers` with these.
    waivers: Option<Vec<Waiver>>,
}

impl Watched {
    async fn open(options: &Options) -> anyhow::Result<Self> {
        let client = options.access.connect().await?;
        let object = target::choose(&target::list(&client).await?, options.name.as_deref())?.clone();
        let single = Single::watch(&client, Resource::of::<ClusterVersion>(), "", &object.name_any());
        Ok(Self {
            client,
            single,
            object,
            is_going_back: false,
            is_started_by_hand: false,
            automatic: None,
            annotations: BTreeMap::new(),
            waivers: None,
        })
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

    /// The release that is held, if `autoUpdate` has led there from the one that the spec names.
    fn reached(&self) -> Option<Update> {
        let history = self.object.status.as_ref().map_or(&[][..], |status| &status.history);
        let request = Request::of(&self.object.spec.desired_update, &BTreeMap::new(), history, false);
        request.auto_update_from.map(|_| request.update)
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
        if self.automatic.is_some() {
            return self.send(json!({})).await;
        }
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
        self.send(json!({"metadata": {"annotations": annotations}, "spec": {"desiredUpdate": desired}})).await
    }

    async fn send(&mut self, mut patch: Value) -> anyhow::Result<()> {
        patch["metadata"]["uid"] = json!(self.object.uid());
        for (key, value) in std::mem::take(&mut self.annotations) {
            patch["metadata"]["annotations"][key] = value.into();
        }
        if let Some(waivers) = self.waivers.take() {
            patch["spec"]["waivers"] = json!(waivers);
        }
        let answer = self.client.api(&self.single.resource, "").patch(&self.object.name_any(), &patch).await;
        self.object = serde_json::from_value(answer.context("cannot make the request")?)?;
        Ok(())
    }
}

pub async fn upgrade(Arguments { target, now, mut options }: Arguments) -> anyhow::Result<ExitCode> {
    let mut watched = Watched::open(&options).await?;
    if target.needs_channel() || now {
        watched.await_channel().await?;
    }
    let (asked, reached) = (watched.object.spec.desired_update.clone(), watched.reached());
    let current = Update { force: target.force, ..reached.clone().unwrap_or(asked.clone()) };
    let next = watched.status().and_then(|status| status.next.clone());
    let aim = target.aim(Some(&watched.object))?;
    let is_unstated = matches!(aim, Aim::Unstated);
    let mut update = match aim {
        Aim::At(update) if reached.is_some() && update == asked.unforced() => {
            let advice = "use `mainstay rollback`, or --force";
            return conclude(Err(format!(
                "autoUpdate has led on from {} to {}; {advice}",
                update.name(),
                current.name()
            )));
        }
        Aim::At(update) => update,
        Aim::Barred(why) => return conclude(Err(why)),
        // The channel is asked about the accepted version, which may never have completed.
        Aim::UpToDate if watched.is_unfinished() => current.clone(),
        Aim::UpToDate => return conclude(Ok("The channel recommends no newer version".into())),
        Aim::Unstated if target.force || !target.waive.is_empty() || (now && next.is_some()) => {
            current.clone()
        }
        Aim::Unstated if now => return conclude(Ok("No rollout is waiting".into())),
        Aim::Unstated => anyhow::bail!("give --to, --to-image or --to-latest"),
    };
    match next.filter(|next| next.automatic && is_unstated && !target.force) {
        Some(next) if next.is(NextReason::RolledBack) || next.is(NextReason::NotAllowed) => {
            return conclude(Err(format!("{}; ask for it with --to", next.message)));
        }
        Some(next) if !next.is(NextReason::Rollout) => {
            update = Update { version: Some(next.version.clone()), ..Update::default() };
            watched.automatic = Some(next.version);
            // A waiver alone starts nothing before its time.
            options.no_wait |= !now;
        }
        _ => watched.automatic = reached.filter(|reached| *reached == update).and_then(|held| held.version),
    }
    if now {
        let until = wall_clock() + START_WITHIN;
        watched.annotations.insert(START_NOW_ANNOTATION, format!("{} {until}", update.name()));
        watched.is_started_by_hand = true;
    }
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
    let mut watched = Watched { is_going_back: true, ..Watched::open(&options).await? };
    // Whoever holds the spec would put it back, and that would be a request for where `autoUpdate` started.
    if let Some((status, reached)) = watched.object.status.clone().zip(watched.reached()) {
        let earlier = auto_update::way_back(&status.history);
        watched.annotations.extend(earlier.map(|_| (ROLL_BACK_ANNOTATION, reached.name().into())));
        watched.automatic = earlier.map(|entry| entry.version.clone()).or(reached.version);
        let update = Update { version: watched.automatic.clone(), ..Update::default() };
        return move_to(watched, update, options).await;
    }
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
    // Left there, it would start the next change of values too.
    if watched.is_started_by_hand && !options.no_wait {
        watched.send(json!({"metadata": {"annotations": {START_NOW_ANNOTATION: null}}})).await?;
    }
    conclude(result)
}

async fn follow(
    watched: &mut Watched,
    update: &Update,
    options: &Options,
) -> anyhow::Result<Result<String, String>> {
    let end = Instant::now() + options.timeout;
    let (mut progress, mut troubled_since) = (ProgressBars::new(), None);
    let asked =
        if watched.automatic.is_some() { &watched.object.spec.desired_update } else { update }.unforced();
    loop {
        let wanted = &watched.object.spec.desired_update;
        if wanted.unforced() != asked {
            return Ok(Err(format!("someone has since requested {}", wanted.name())));
        }
        let is_accepted = |status: &&ClusterVersionStatus| {
            let held = status.desired.as_ref().map(|release| &release.version);
            status.is_true(ConditionType::ReleaseAccepted)
                && watched.automatic.as_ref().is_none_or(|version| held == Some(version))
        };
        if let Some(status) = watched.status().filter(is_accepted) {
            if options.no_wait {
                return Ok(Ok(format!("Accepted {}", update.name())));
            }
            progress.show(status)?;
            watched.unset_force(update).await?;
        }
        let state = |status: &ClusterVersionStatus| match &watched.automatic {
            Some(version) => automatic_state(status, version, watched.is_going_back),
            None => rollout_state(status, watched.is_started_by_hand),
        };
        let (limit, complaint) = match watched.status().map_or(RolloutState::Waiting(SILENCE.into()), state) {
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
