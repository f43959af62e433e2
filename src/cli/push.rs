//! `mainstay release push`.

use std::{io::Write, path::PathBuf, process::ExitCode};

use anyhow::{Context, anyhow};

use super::{lint::refuse, target::valid_version};
use crate::{
    api::cluster_version::ClusterVersionSpec,
    payload::{Inputs, Payload, folder},
    registry::{self, credentials::Credentials, push::Image},
    version,
};

#[derive(clap::Args)]
pub struct Arguments {
    /// The folder of one version
    dir: PathBuf,
    /// Where to push it, with the credentials of `docker login`
    #[arg(value_name = "REF")]
    image: String,
    /// The version that the image is, so that its signature covers that too [default: that of release-metadata]
    #[arg(long, value_parser = valid_version)]
    version: Option<String>,
    #[command(flatten)]
    registry: registry::Settings,
}

pub async fn execute(arguments: Arguments) -> anyhow::Result<ExitCode> {
    let name = registry::parse(&arguments.image).map_err(|why| anyhow!(why))?;
    let files = match folder::read(&arguments.dir) {
        Ok(files) => files,
        Err(problems) => return refuse(&problems),
    };
    let image = Image::new(&files, arguments.version.as_deref()).context("cannot pack the release")?;
    let inputs = Inputs { spec: &ClusterVersionSpec::default(), image: Some(&arguments.image) };
    let declared = match Payload::parse(files, &inputs) {
        Ok(payload) => payload.metadata.version,
        Err(problems) => return refuse(&problems),
    };
    if let Some((declared, given)) = declared.zip(arguments.version) {
        anyhow::ensure!(
            version::is_same(&declared, &given),
            "release-metadata says that this is version {declared:?}"
        );
    }
    let pushed = image.push(&arguments.registry, &Credentials::of_user(), &name).await;
    writeln!(std::io::stdout(), "{}", pushed.map_err(|why| anyhow!("cannot push {name}: {why}"))?)?;
    Ok(ExitCode::SUCCESS)
}
