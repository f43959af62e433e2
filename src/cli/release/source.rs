//! A release that is named on the command line: a folder or an image.

use std::{path::Path, time::Duration};

use anyhow::{anyhow, ensure};
use serde_json::Value;

use super::lint::assignment;
use crate::{
    api::cluster_version::ClusterVersionSpec,
    manifest::{self, Inputs, LoadedRelease, SourceFile},
    source::{
        folder,
        oci::{self, Reference, credentials::Credentials, pull::pull},
    },
};

#[derive(clap::Args)]
pub struct Options {
    /// As an entry of spec.values; the value is read as YAML
    #[arg(long, value_name = "NAME=VALUE", value_parser = assignment)]
    set: Vec<(String, Value)>,
    #[command(flatten)]
    pub registry: oci::Settings,
}

/// `None` for a folder. An image must name its registry, so that a misspelt folder is not sought on Docker Hub.
pub fn image(name: &str) -> Option<Reference> {
    let (host, _) = name.split_once('/').filter(|_| !Path::new(name).exists())?;
    let is_host = host == "localhost"
        || host.contains(':')
        || (host.contains('.') && host.ends_with(|c: char| c.is_ascii_alphabetic()));
    oci::parse(name).ok().filter(|_| is_host)
}

impl Options {
    pub async fn files(&self, name: &str) -> anyhow::Result<Vec<SourceFile>> {
        let Some(image) = image(name) else {
            ensure!(
                Path::new(name).exists(),
                "{name} is neither a folder nor an image's name with its registry"
            );
            return Ok(folder::read(name.as_ref(), Duration::ZERO)?);
        };
        Ok(pull(&self.registry, &Credentials::of_user(), &image, None)
            .await
            .map_err(|failure| anyhow!(failure.message))?
            .files)
    }

    pub async fn load(&self, name: &str) -> anyhow::Result<LoadedRelease> {
        let spec = ClusterVersionSpec {
            values: self.set.iter().cloned().collect(),
            ..ClusterVersionSpec::default()
        };
        let files = self.files(name).await?;
        let inputs = Inputs {
            image: Some(name),
            name: folder::name(name.as_ref()),
            is_for_any_cluster: true,
            ..Inputs::offline(&spec)
        };
        Ok(manifest::load(files, &inputs)?)
    }
}
