//! `mainstay upgrade` and `mainstay rollback`.

mod watched;

use std::{collections::BTreeSet, io::Write, ops::ControlFlow, process::ExitCode, time::Duration};

use anyhow::Context;
use kube::ResourceExt;
use serde_json::json;
use tokio::time::{Instant, timeout_at};
use watched::Watched;

use super::{
    access::Access,
    output::{Output, print_json},
    progress::ProgressBars,
    rollback_target::rollback_target,
    rollout_state::{self, RolloutState, automatic_state, held_state, rollout_state},
    target::{Aim, SILENCE, Target},
};
use crate::{
    api::{
        cluster_version::{
            ClusterVersion, ClusterVersionStatus, ConditionType, HistoryEntry, Next, NextReason,
            ROLL_BACK_ANNOTATION, SOAK_FAILED, START_NOW_ANNOTATION, START_WITHIN, Update, Waiver,
        },
        condition::wall_clock,
        version::Version,
    },
    apply::delete::keep_reason::TERMINATING,
    controllers::cluster_version::auto_update,
    source::oci,
    util::{duration, duration::YEAR, text::printable},
};

/// A webhook that is starting, or an API server that blinks, is no reason to fail a pipeline.
const GRACE: Duration = Duration::from_secs(5);
/// As many as the CRD allows.
const WAIVERS: usize = 100;

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    target: Target,
    /// Start at once, whatever the windows and the delay say. With no target, start what comes next, or a failed soak again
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
    output: Output,
    #[command(flatten)]
    access: Access,
}

impl Options {
    fn say(&self, line: std::fmt::Arguments) -> std::io::Result<()> {
        if self.output.is_json() {
            Ok(())
        } else {
            writeln!(std::io::stdout(), "{}", printable(&line.to_string()))
        }
    }
}

/// What a command has to say at its end. An error makes it exit 1.
type Conclusion = Result<String, String>;

pub async fn upgrade(Arguments { target, now, mut options }: Arguments) -> anyhow::Result<ExitCode> {
    let mut watched = Watched::open(&options.access, options.name.as_deref()).await?;
    if target.needs_channel() || now {
        watched.await_channel().await?;
    }
    let conclusion = match choose(&mut watched, &target, now, &mut options)? {
        ControlFlow::Continue(update) => move_to(&mut watched, update, &options).await?,
        ControlFlow::Break(conclusion) => conclusion,
    };
    conclude(&watched, conclusion, &options)
}

/// The release to move to, with the annotations and waivers for it set in `watched`.
fn choose(
    watched: &mut Watched,
    target: &Target,
    now: bool,
    options: &mut Options,
) -> anyhow::Result<ControlFlow<Conclusion, Update>> {
    let conclude = |conclusion: Conclusion| Ok(ControlFlow::Break(conclusion));
    let (asked, reached) = (watched.object.spec.desired_update.clone(), watched.reached());
    let current = Update { force: target.force, ..reached.clone().unwrap_or(asked) };
    let next = watched.status().and_then(|status| status.next.clone());
    let failing = watched.status().and_then(|status| status.condition(ConditionType::Failing));
    let has_failed_soak = failing.is_some_and(|failing| failing.reason == SOAK_FAILED);
    let skipped =
        next.as_ref().filter(|next| next.automatic && !has_failed_soak && next.is(NextReason::RolledBack));
    // With no target, `force` would be for the release that is held.
    let undone = skipped
        .map(|next| next.version.clone())
        .or_else(|| undone(&watched.status().filter(|_| reached.is_some() && target.force)?.history));
    let aim = target.aim(Some(&watched.object))?;
    let is_unstated = matches!(aim, Aim::Unstated);
    watched.is_for_held = now
        && is_unstated
        && !target.force
        && next.as_ref().is_some_and(|next| !next.automatic)
        && watched.status().is_some_and(|status| status.is_rolled_back(ConditionType::Ready));
    let mut update = match aim {
        Aim::At(update) if !update.force && watched.reached_from(&update).is_some() => {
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
        Aim::Unstated
            if target.force || !target.waive.is_empty() || (now && (next.is_some() || has_failed_soak)) =>
        {
            current.clone()
        }
        Aim::Unstated if now => return conclude(Ok("No rollout is waiting".into())),
        Aim::Unstated => anyhow::bail!("give --to, --to-image or --to-latest"),
    };
    let is_named =
        |next: &Next| now && update == Update { version: Some(next.version.clone()), ..Update::default() };
    match next.filter(|next| next.automatic && !has_failed_soak) {
        _ if let Some(undone) = undone.filter(|_| is_unstated) => {
            return conclude(Err(format!(
                "{undone} was rolled back; to try it again, add --to {undone} --now"
            )));
        }
        Some(next) if is_unstated && next.is(NextReason::NotAllowed) => {
            return conclude(Err(format!("{}; ask for it with --to", next.message)));
        }
        Some(next)
            if ((is_unstated && !target.force) || is_named(&next))
                && !next.is(NextReason::Rollout)
                && !next.is(NextReason::NotAllowed) =>
        {
            watched.annotations.insert(ROLL_BACK_ANNOTATION, None);
            update = Update { version: Some(next.version.clone()), ..Update::default() };
            watched.automatic = Some(next.version);
            // A waiver alone starts nothing before its time.
            options.no_wait |= !now;
        }
        _ => watched.automatic = reached.filter(|reached| *reached == update).and_then(|held| held.version),
    }
    if now {
        let until = wall_clock() + START_WITHIN;
        watched.annotations.insert(START_NOW_ANNOTATION, Some(format!("{} {until}", update.name())));
        watched.is_started_by_hand = true;
    }
    if !target.waive.is_empty() {
        let version = update
            .version
            .as_ref()
            .or(accepted_version(&watched.object, &update))
            .context("a waiver is for one version, so give --to as well as --to-image")?;
        watched.waivers = Some(with_waiver(&watched.object.spec.waivers, version, &target.waive));
    }
    Ok(ControlFlow::Continue(update))
}

/// Which version the image has turned out to be, if the spec asks for it already.
fn accepted_version<'a>(object: &'a ClusterVersion, update: &Update) -> Option<&'a Version> {
    let status = object.status.as_ref().filter(|status| {
        status.observed_generation == object.metadata.generation
            && status.is_true(ConditionType::ReleaseAccepted)
            && object.spec.desired_update.unforced() == update.unforced()
    });
    Some(&status?.history.first()?.version)
}

/// The version that the newest entry went back from.
fn undone(history: &[HistoryEntry]) -> Option<Version> {
    let [held, before, ..] = history else { return None };
    before.version.precedence(&held.version)?.is_gt().then(|| before.version.clone())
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
    let mut watched = Watched::open(&options.access, options.name.as_deref()).await?;
    watched.is_going_back = true;
    let update = match watched.object.status.clone().zip(watched.reached()) {
        // Whoever holds the spec would put it back, and that would be a request for where `autoUpdate` started.
        Some((status, reached)) => {
            let earlier = auto_update::way_back(&status.history);
            watched.annotations.extend(earlier.map(|_| (ROLL_BACK_ANNOTATION, Some(reached.name().into()))));
            watched.automatic = earlier.map(|entry| entry.version.clone()).or(reached.version);
            Ok(Update { version: watched.automatic.clone(), ..Update::default() })
        }
        None => rollback_target(&watched.object),
    };
    let conclusion = match update {
        Ok(update) => move_to(&mut watched, update, &options).await?,
        Err(why) => Err(why),
    };
    conclude(&watched, conclusion, &options)
}

async fn move_to(watched: &mut Watched, update: Update, options: &Options) -> anyhow::Result<Conclusion> {
    let not_upgradeable = watched
        .status()
        .and_then(|status| status.condition(ConditionType::Upgradeable))
        .filter(|found| found.status == "False");
    if let Some(not_upgradeable) =
        not_upgradeable.filter(|not_upgradeable| not_upgradeable.reason != "ClusterVersionUpdating")
    {
        writeln!(std::io::stderr(), "warning: {}", printable(&not_upgradeable.message))?;
    }
    let asked = watched.object.spec.desired_update.unforced();
    if watched.waivers.is_none()
        && asked == update.unforced()
        && asked.image.is_some_and(|image| oci::digest_of(&image).is_none())
    {
        let advice = "if the tag has moved, give the new digest";
        writeln!(
            std::io::stderr(),
            "warning: the spec names this tag already, and keeps the image that it found; {advice}"
        )?;
    }
    let kept_before =
        watched.object.status.as_ref().map(|status| status.retained.clone()).unwrap_or_default();
    watched.request(&update).await?;
    let requested = format!(
        "Requested {} for ClusterVersion {} at {}",
        update.name(),
        watched.object.name_any(),
        watched.client.host
    );
    if options.no_wait && !update.force {
        return Ok(Ok(requested));
    }
    options.say(format_args!("{requested}"))?;
    let result = follow(watched, &update, options).await?;
    for kept in watched
        .object
        .status
        .iter()
        .flat_map(|status| &status.retained)
        .filter(|kept| !kept_before.contains(kept))
    {
        let word = if kept.contains(TERMINATING) { "Going" } else { "Kept" };
        options.say(format_args!("{word} {kept}"))?;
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
    Ok(result)
}

async fn follow(watched: &mut Watched, update: &Update, options: &Options) -> anyhow::Result<Conclusion> {
    let end = Instant::now() + options.timeout;
    let earlier = watched.object.history().to_vec();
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
            rollout_state::is_accepted(status, watched.is_going_back)
                && watched.automatic.as_ref().is_none_or(|version| held == Some(version))
        };
        if let Some(status) = watched.status().filter(is_accepted) {
            if options.no_wait {
                return Ok(Ok(format!("Accepted {}", update.name())));
            }
            if !options.output.is_json() {
                progress.show(status)?;
            }
            watched.unset_force(update).await?;
        }
        let state = |status: &ClusterVersionStatus| match &watched.automatic {
            Some(version) => automatic_state(status, version, watched.is_going_back, &earlier),
            None if watched.is_for_held => held_state(status, &earlier),
            None => rollout_state(status, watched.is_started_by_hand, watched.is_going_back),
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

fn conclude(watched: &Watched, conclusion: Conclusion, options: &Options) -> anyhow::Result<ExitCode> {
    match &conclusion {
        Ok(message) | Err(message) if options.output.is_json() => print_json(&json!({
            "clusterVersion": watched.object.name_any(),
            "succeeded": conclusion.is_ok(),
            "message": message,
            "status": watched.object.status,
        }))?,
        Ok(message) => options.say(format_args!("{message}"))?,
        Err(blocker) => writeln!(std::io::stderr(), "error: {}", printable(blocker))?,
    }
    Ok(if conclusion.is_ok() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
