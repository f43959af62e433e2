//! `mainstay release push`.

use std::{io::Write, path::PathBuf, process::ExitCode, str::FromStr, time::Duration};

use anyhow::{Context, anyhow};

use super::lint::refuse;
use crate::{
    api::{cluster_version::ClusterVersionSpec, version::Version},
    manifest,
    manifest::Inputs,
    source::{
        folder, oci,
        oci::{credentials::Credentials, push::Image},
    },
};

#[derive(clap::Args)]
pub struct Arguments {
    /// The folder of one version
    dir: PathBuf,
    /// Where to push it, with the credentials of `docker login`
    #[arg(value_name = "REF")]
    image: String,
    /// The version that the image is, so that its signature covers that too [default: that of release-metadata]
    #[arg(long, value_parser = Version::from_str)]
    version: Option<Version>,
    #[command(flatten)]
    registry: oci::Settings,
}

pub async fn execute(arguments: Arguments) -> anyhow::Result<ExitCode> {
    let name = oci::parse(&arguments.image).map_err(|why| anyhow!(why))?;
    let files = match folder::read(&arguments.dir, Duration::ZERO) {
        Ok(files) => files,
        Err(problems) => return refuse(&problems),
    };
    let image = Image::new(&files, arguments.version.as_deref()).context("cannot pack the release")?;
    let spec = ClusterVersionSpec::default();
    let name_on_disk = arguments.version.clone().or_else(|| folder::name(&arguments.dir));
    let inputs = Inputs {
        image: Some(&arguments.image),
        name: name_on_disk,
        is_for_any_cluster: true,
        ..Inputs::offline(&spec)
    };
    let declared = match manifest::load(files, &inputs) {
        Ok(release) => release.metadata.version,
        Err(problems) => return refuse(&problems),
    };
    if let Some((declared, given)) = declared.zip(arguments.version) {
        anyhow::ensure!(declared == given, "release-metadata says that this is version {:?}", &*declared);
    }
    let pushed = image.push(&arguments.registry, &Credentials::of_user(), &name).await;
    writeln!(std::io::stdout(), "{}", pushed.map_err(|why| anyhow!("cannot push {name}: {why}"))?)?;
    Ok(ExitCode::SUCCESS)
}
