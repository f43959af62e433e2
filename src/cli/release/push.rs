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
    /// The version that the image is, so that its signature covers that too [default: that of release-metadata, or else the tag or the folder's name, if it is one]
    #[arg(long, value_parser = Version::from_str)]
    pub version: Option<Version>,
    #[command(flatten)]
    pub registry: oci::Settings,
}

pub async fn execute(arguments: Arguments) -> anyhow::Result<()> {
    let name = oci::parse(&arguments.image).map_err(|why| anyhow!(why))?;
    let files = folder::read(&arguments.dir, Duration::ZERO)?;
    // `manifest::load` takes the files, and the image must be made of them first.
    let declared = Metadata::read(&files, &mut Vec::new()).version;
    let (tag, folder) = (name.tag().map(Version::from), folder::name(&arguments.dir));
    let implied = || implied_version(tag.as_ref(), folder.as_ref()).filter(|_| declared.is_none()).cloned();
    let version = arguments.version.clone().or_else(implied);
    let image = Image::new(&files, version.as_deref()).context("cannot pack the release")?;
    let spec = ClusterVersionSpec::default();
    let inputs = Inputs {
        image: Some(&arguments.image),
        name: arguments.version.clone().or(folder.clone()),
        is_for_any_cluster: true,
        ..Inputs::offline(&spec)
    };
    manifest::load(files, &inputs)?;
    if let Some((declared, given)) = declared.as_ref().zip(arguments.version.as_ref()) {
        anyhow::ensure!(declared == given, "release-metadata says that this is version {:?}", &**declared);
    }
    let folder = folder.filter(|_| declared.is_none() && arguments.version.is_none());
    if let Some(warning) = warning(declared.or(version).as_ref(), tag.as_ref(), folder.as_ref()) {
        writeln!(std::io::stderr(), "warning: {}", printable(&warning))?;
    }
    let pushed = image.push(&arguments.registry, &Credentials::of_user(), &name).await;
    writeln!(std::io::stdout(), "{}", pushed.map_err(|why| anyhow!("cannot push {name}: {why}"))?)?;
    Ok(())
}

/// A tag such as `1.2` may be meant to move, so the folder `1.2.3` knows better.
fn implied_version<'a>(tag: Option<&'a Version>, folder: Option<&'a Version>) -> Option<&'a Version> {
    let is_agreed = tag == folder && tag.is_some_and(|tag| tag.is_valid() && tag.semver().is_some());
    let [tag, folder] = [tag, folder].map(|name| name.filter(|name| is_agreed || name.is_dotted()));
    folder.filter(|folder| tag.is_none_or(|tag| tag.is_series_of(folder))).or(tag)
}

/// `folder` is given if only the tag says which version it is.
fn warning(stated: Option<&Version>, tag: Option<&Version>, folder: Option<&Version>) -> Option<String> {
    let Some(stated) = stated else {
        return Some("the image states no version, so a cluster that verifies it takes it only by digest; give --version".into());
    };
    let by_tag = tag.filter(|tag| tag.contradicts(stated)).map(|tag| ("tag", tag));
    let by_folder =
        folder.filter(|folder| folder.is_dotted() && *folder != stated).map(|folder| ("folder", folder));
    let (speaker, other) = by_tag.or(by_folder)?;
    Some(format!("the image is version {stated}, although its {speaker} says {other}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_version_is_the_tags_or_the_folders() {
        for (folder, tag, expected) in [
            ("out", "1.2.3", Some("1.2.3")),
            ("1.2.2", "v1.2.3-rc1", Some("v1.2.3-rc1")),
            ("1.2.3", "v1.2", Some("1.2.3")),
            ("1.20.3", "1.2", Some("1.2")),
            ("1.2.3", "latest", Some("1.2.3")),
            ("1.2.3", "1234567", Some("1.2.3")),
            ("7", "7", Some("7")),
            ("out", "20270103", None),
            ("latest", "latest", None),
        ] {
            let [tag, folder] = [tag, folder].map(Version::from);
            assert_eq!(
                implied_version(Some(&tag), Some(&folder)).map(|found| &**found),
                expected,
                "{folder} {tag}"
            );
        }
    }

    #[test]
    fn no_version_or_a_name_of_another_gets_a_warning() {
        for (stated, tag, folder, expected) in [
            (None, "latest", "out", "states no version"),
            (Some("1.2.3"), "latest", "out", ""),
            (Some("1.2.3"), "1.2", "1.2.3", ""),
            (Some("1.2.3"), "v1.2.3-amd64", "out", ""),
            (Some("1.2.3"), "1.2.4", "out", "its tag says 1.2.4"),
            (Some("1.2.3-amd64"), "1.2.3-amd64", "1.2.3", "its folder says 1.2.3"),
        ] {
            let found = warning(stated.map(Version::from).as_ref(), Some(&tag.into()), Some(&folder.into()))
                .unwrap_or_default();
            assert!(found.contains(expected) && found.is_empty() == expected.is_empty(), "{tag}: {found}");
        }
    }
}
