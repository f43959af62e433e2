//! Which ClusterVersion a command is about, and which release it is to move to.

use std::{str::FromStr, time::Duration};

use anyhow::{Context, bail};
use futures::TryStreamExt;
use kube::ResourceExt;

use crate::{
    api::{
        cluster_version::{
            CRD_SCHEMA_CHECK, ClusterVersion, ClusterVersionStatus, ConditionType, PRUNE_CHECK,
            SELF_UPGRADE_CHECK, Update, WATCHDOG_CHECK,
        },
        version::Version,
    },
    k8s::{client::Client, discovery::Resource, error::Class, informer::Single},
    util::text::{nearest, some_of},
};

const OPERATOR_TIMEOUT: Duration = Duration::from_secs(15);

pub const SILENCE: &str = "the operator has not answered yet; is `mainstay run` running?";

#[derive(clap::Args)]
pub struct Target {
    /// The version to move to
    #[arg(long, value_name = "VERSION", value_parser = Version::from_str)]
    to: Option<Version>,
    /// The image to move to
    #[arg(long, value_name = "IMAGE")]
    to_image: Option<String>,
    /// Move to the newest update that the channel recommends
    #[arg(long, conflicts_with_all = ["to", "to_image"])]
    to_latest: bool,
    /// Waive the version checks, update risks and others' admission policies; never a signature, Prune, CRDSchema, SelfUpgrade or Watchdog
    #[arg(long)]
    pub force: bool,
    /// Waive a check for this version only: Prune, CRDSchema, SelfUpgrade, Watchdog, or a risk of the channel by name
    #[arg(long, value_name = "CHECK", value_delimiter = ',')]
    pub waive: Vec<String>,
}

pub enum Aim {
    /// No flag names a release.
    Unstated,
    At(Update),
    /// The channel has nothing newer.
    UpToDate,
    /// The channel advises against it, for this reason.
    Barred(String),
}

impl Target {
    pub fn needs_channel(&self) -> bool {
        self.to_latest || (self.to.is_some() && self.to_image.is_none())
    }

    /// A misspelt waiver would be stored and do nothing.
    fn check_waivers(&self, status: &ClusterVersionStatus) -> anyhow::Result<()> {
        let risks = status.updates.conditional_updates.iter().flat_map(|update| &update.risks);
        let known: Vec<&str> = [PRUNE_CHECK, CRD_SCHEMA_CHECK, SELF_UPGRADE_CHECK, WATCHDOG_CHECK]
            .into_iter()
            .chain(risks.map(|risk| &*risk.name))
            .collect();
        match self.waive.iter().find(|check| !known.iter().any(|name| name.eq_ignore_ascii_case(check))) {
            Some(check) => {
                bail!("there is no check {check:?} to waive; the nearest is {}", nearest(check, &known))
            }
            None => Ok(()),
        }
    }

    pub fn aim(&self, object: Option<&ClusterVersion>) -> anyhow::Result<Aim> {
        let status = object.and_then(|object| object.status.clone()).unwrap_or_default();
        self.check_waivers(&status)?;
        let at = |version: &Option<Version>, image: &Option<String>| {
            Aim::At(Update { version: version.clone(), image: image.clone(), force: self.force })
        };
        if self.to_latest {
            let retrieved = status
                .condition(ConditionType::RetrievedUpdates)
                .context("the operator has not reported any updates")?;
            anyhow::ensure!(
                retrieved.status == "True",
                "the updates are unknown: {}: {}",
                retrieved.reason,
                retrieved.message
            );
            let current = status.desired.as_ref().and_then(|release| release.version.semver());
            let newest =
                status.updates.available_updates.first().filter(|newest| newest.version.semver() > current);
            return Ok(
                newest.map_or(Aim::UpToDate, |newest| at(&Some(newest.version.clone()), &newest.image))
            );
        }
        let Some(wanted) = self.to.as_ref().filter(|_| self.to_image.is_none() && !self.force) else {
            return Ok(if self.to.is_some() || self.to_image.is_some() {
                at(&self.to, &self.to_image)
            } else {
                Aim::Unstated
            });
        };
        let is_waived = |risk: &str| {
            self.waive.iter().any(|check| check.eq_ignore_ascii_case(risk))
                || object.is_some_and(|object| object.spec.waives(wanted, risk))
        };
        let (risks, route) = (
            status.updates.doubted(wanted).map(|update| update.waived_risks(is_waived)),
            status.updates.route_to(wanted),
        );
        let detour = route.map(|route| format!("; {route}")).unwrap_or_default();
        Ok(match (risks, route) {
            (Some(Err(why)), _) => {
                let has_names = status
                    .updates
                    .doubted(wanted)
                    .is_some_and(|update| update.waived_risks(|_| true).is_ok());
                let ways = if has_names { "--waive with its name or --force" } else { "only --force" };
                Aim::Barred(format!("{wanted} is not recommended: {why}{detour}; {ways} accepts the risk"))
            }
            (None, Some(_)) => Aim::Barred(format!("the channel has no direct update to {wanted}{detour}")),
            (Some(Ok(_)), _) | (None, None) => at(&self.to, &None),
        })
    }
}

pub async fn list(client: &Client) -> anyhow::Result<Vec<ClusterVersion>> {
    match client.api(&Resource::of::<ClusterVersion>(), "").list().try_collect::<Vec<_>>().await {
        Err(error) if error.class == Class::NotFound => {
            bail!("this cluster has no ClusterVersion CRD; see `mainstay crds`")
        }
        listed => Ok(serde_json::from_value(listed.context("cannot list ClusterVersions")?.into())
            .context("cannot read a ClusterVersion")?),
    }
}

/// The one with that name, or else the only one.
pub fn choose<'a>(all: &'a [ClusterVersion], name: Option<&str>) -> anyhow::Result<&'a ClusterVersion> {
    match (all, name) {
        (_, Some(name)) => all
            .iter()
            .find(|object| object.name_any() == name)
            .with_context(|| format!("there is no ClusterVersion named {name:?}")),
        ([only], None) => Ok(only),
        ([], None) => bail!("this cluster has no ClusterVersion"),
        (_, None) => {
            bail!("name a ClusterVersion: {}", some_of(all.iter().map(ResourceExt::name_any), 10, ", "))
        }
    }
}

/// Waits a while for the operator to report on that generation, and returns whether it has.
pub async fn is_observed(client: &Client, name: &str, generation: Option<i64>) -> bool {
    let mut single = Single::watch(client, Resource::of::<ClusterVersion>(), "", name);
    let observed = async {
        while single
            .current()
            .is_none_or(|object| object["status"]["observedGeneration"].as_i64() < generation)
        {
            single.changed().await;
        }
    };
    tokio::time::timeout(OPERATOR_TIMEOUT, observed).await.is_ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_check_that_the_help_names_can_be_waived() {
        let aim = |check: &str| {
            let waive = vec![check.into()];
            Target { to: None, to_image: None, to_latest: false, force: false, waive }
                .aim(None)
                .map(drop)
                .map_err(|error| error.to_string())
        };
        for check in ["Prune", "CRDSchema", "SelfUpgrade", "selfupgrade", "Watchdog"] {
            assert_eq!(aim(check), Ok(()));
        }
        assert_eq!(
            aim("SelfUpgrad"),
            Err("there is no check \"SelfUpgrad\" to waive; the nearest is SelfUpgrade".into())
        );
    }
}
