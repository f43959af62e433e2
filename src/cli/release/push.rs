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
    util::text::printable,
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
    let (declared, tagged) =
        (Metadata::read(&files, &mut Vec::new()).version, name.tag().and_then(version_of));
    let version = arguments.version.clone().or(tagged.clone().filter(|_| declared.is_none()));
    let image = Image::new(&files, version.as_deref()).context("cannot pack the release")?;
    let spec = ClusterVersionSpec::default();
    let name_on_disk = arguments.version.clone().or_else(|| folder::name(&arguments.dir));
    let inputs = Inputs {
        image: Some(&arguments.image),
        name: name_on_disk,
        is_for_any_cluster: true,
        ..Inputs::offline(&spec)
    };
    manifest::load(files, &inputs)?;
    if let Some((declared, given)) = declared.as_ref().zip(arguments.version.as_ref()) {
        anyhow::ensure!(declared == given, "release-metadata says that this is version {:?}", &**declared);
    }
    if let Some(warning) = warning(declared.or(arguments.version).as_ref(), tagged.as_ref()) {
        writeln!(std::io::stderr(), "warning: {}", printable(&warning))?;
    }
    let pushed = image.push(&arguments.registry, &Credentials::of_user(), &name).await;
    writeln!(std::io::stdout(), "{}", pushed.map_err(|why| anyhow!("cannot push {name}: {why}"))?)?;
    Ok(())
}

/// A tag such as `1.2` may be meant to move.
fn version_of(tag: &str) -> Option<Version> {
    semver::Version::parse(tag.strip_prefix('v').unwrap_or(tag)).is_ok().then(|| tag.into())
}

fn warning(stated: Option<&Version>, tagged: Option<&Version>) -> Option<String> {
    match (stated, tagged) {
        (None, None) => {
            Some("the image states no version, so no signature covers one; give --version".into())
        }
        (Some(stated), Some(tagged)) if stated != tagged => {
            Some(format!("the image is version {stated}, although its tag says {tagged}"))
        }
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_tag_that_is_no_whole_version_or_another_one_gets_a_warning() {
        for (stated, tag, expected) in [
            (None, "1.2.3", ""),
            (None, "v1.2.3-rc1", ""),
            (None, "1.2", "states no version"),
            (None, "latest", "states no version"),
            (Some("1.2.3"), "latest", ""),
            (Some("1.2.3"), "v1.2.3", ""),
            (Some("1.2.3"), "1.2.4", "is version 1.2.3"),
        ] {
            let found =
                warning(stated.map(Version::from).as_ref(), version_of(tag).as_ref()).unwrap_or_default();
            assert!(found.contains(expected) && found.is_empty() == expected.is_empty(), "{tag}: {found}");
        }
    }
}
