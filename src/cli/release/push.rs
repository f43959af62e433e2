//! `mainstay release push`.

use std::{io::Write, path::PathBuf, str::FromStr, time::Duration};

use anyhow::{Context, anyhow};

use crate::{
    api::{cluster_version::ClusterVersionSpec, version::Version},
    manifest,
    manifest::{Inputs, metadata::Metadata},
    source::{
        folder, oci,
        oci::{credentials::Credentials, push::Image},
    },
};

#[derive(clap::Args)]
pub struct Arguments {
    /// The folder of one version
    pub dir: PathBuf,
    /// Where to push it, with the credentials of `docker login`
    #[arg(value_name = "REF")]
    pub image: String,
    /// The version that the image is, so that its signature covers that too [default: that of release-metadata, or else a tag like 1.2.3]
    #[arg(long, value_parser = Version::from_str)]
    pub version: Option<Version>,
    #[command(flatten)]
    pub registry: oci::Settings,
}

pub async fn execute(arguments: Arguments) -> anyhow::Result<()> {
    let name = oci::parse(&arguments.image).map_err(|why| anyhow!(why))?;
    let files = folder::read(&arguments.dir, Duration::ZERO)?;
    let is_declared = Metadata::read(&files, &mut Vec::new()).version.is_some();
    let version =
        arguments.version.clone().or_else(|| name.tag().filter(|_| !is_declared).and_then(version_of));
    let image = Image::new(&files, version.as_deref()).context("cannot pack the release")?;
    let spec = ClusterVersionSpec::default();
    let name_on_disk = arguments.version.clone().or_else(|| folder::name(&arguments.dir));
    let inputs = Inputs {
        image: Some(&arguments.image),
        name: name_on_disk,
        is_for_any_cluster: true,
        ..Inputs::offline(&spec)
    };
    let declared = manifest::load(files, &inputs)?.metadata.version;
    if let Some((declared, given)) = declared.zip(arguments.version) {
        anyhow::ensure!(declared == given, "release-metadata says that this is version {:?}", &*declared);
    }
    let pushed = image.push(&arguments.registry, &Credentials::of_user(), &name).await;
    writeln!(std::io::stdout(), "{}", pushed.map_err(|why| anyhow!("cannot push {name}: {why}"))?)?;
    Ok(())
}

/// A tag such as `1.2` may be meant to move, and one such as `1.2.3-rc1` to be released as `1.2.3`.
fn version_of(tag: &str) -> Option<Version> {
    let numbers = semver::Version::parse(tag.strip_prefix('v').unwrap_or(tag)).ok()?;
    numbers.pre.is_empty().then(|| tag.into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_tag_of_three_numbers_states_a_version() {
        let tags = ["1.2.3", "v1.2.3", "1.2", "1", "1.2.3-rc1", "latest", "2027.01.02"];
        let stated: Vec<String> =
            tags.into_iter().filter_map(version_of).map(|found| found.to_string()).collect();
        assert_eq!(stated, ["1.2.3", "v1.2.3"]);
    }
}
