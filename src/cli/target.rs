//! Which ClusterVersion a command is about, and which release it is to move to.

use std::str::FromStr;

use anyhow::{Context, bail};
use futures::TryStreamExt;
use kube::ResourceExt;

use crate::{
    api::{
        cluster_version::{ClusterVersion, Update},
        version::Version,
    },
    cluster::{connection::Connection, discovery::Resource, error::Class},
    text::some_of,
};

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
    /// Waive the version checks, update risks and others' admission policies; never a signature
    #[arg(long)]
    pub force: bool,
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

    pub fn aim(&self, object: Option<&ClusterVersion>) -> anyhow::Result<Aim> {
        let status = object.and_then(|object| object.status.clone()).unwrap_or_default();
        let at = |version: &Option<Version>, image: &Option<String>| {
            Aim::At(Update { version: version.clone(), image: image.clone(), force: self.force })
        };
        if self.to_latest {
            let retrieved =
                status.condition("RetrievedUpdates").context("the operator has not reported any updates")?;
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
        let (doubt, route) = (status.updates.doubt_about(wanted), status.updates.route_to(wanted));
        let detour = route.map(|route| format!("; {route}")).unwrap_or_default();
        Ok(match (doubt, route) {
            (Some(doubt), _) => Aim::Barred(format!(
                "{wanted} is not recommended: {}{detour}; --force accepts the risk",
                doubt.message
            )),
            (None, Some(_)) => Aim::Barred(format!("the channel has no direct update to {wanted}{detour}")),
            (None, None) => at(&self.to, &None),
        })
    }
}

pub async fn list(connection: &Connection) -> anyhow::Result<Vec<ClusterVersion>> {
    match connection.objects(&Resource::of::<ClusterVersion>(), "").list().try_collect::<Vec<_>>().await {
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
