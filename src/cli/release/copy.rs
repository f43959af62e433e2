//! `mainstay release copy`.

use std::{
    collections::BTreeMap,
    io::{Write, stderr, stdout},
    path::Path,
};

use anyhow::{Context, anyhow, bail, ensure};
use futures::{StreamExt, stream};

use super::{
    images, push,
    source::{Options, image},
};
use crate::{
    source::oci::{self, Reference, copy::copy, credentials::Credentials, pull::pull},
    util::text::counted,
};

const CONCURRENT_IMAGES: usize = 4;

#[derive(clap::Args)]
pub struct Arguments {
    /// A release folder or image
    #[arg(value_name = "SRC")]
    from: String,
    /// An image, with the tag that it is to have, or a new folder
    #[arg(value_name = "DST")]
    to: String,
    /// Also copy the container images, each to PREFIX/<its registry>/<its repository>, and print the imageRewrites
    #[arg(long, value_name = "PREFIX")]
    images_to: Option<String>,
    #[command(flatten)]
    options: Options,
}

pub async fn execute(Arguments { mut from, to, images_to, options }: Arguments) -> anyhow::Result<()> {
    let credentials = Credentials::of_user();
    if let Some(prefix) = images_to {
        // The tag may move while the images are copied.
        if let Some(source) = image(&from) {
            from = pull(&options.registry, &credentials, &source, None)
                .await
                .map_err(|failure| anyhow!(failure.message))?
                .image;
        }
        let images = images::of(&options.load(&from).await?);
        copy_images(images, prefix.trim_end_matches('/'), &options.registry, &credentials).await?;
    }
    match (image(&from), image(&to)) {
        (Some(from), Some(to)) => {
            ensure!(to.digest().is_none(), "copy to a tag, not a digest");
            let copied =
                copy(&options.registry, &credentials, &from, &to).await.map_err(|why| anyhow!(why))?;
            writeln!(stderr(), "Copied the release{}", describe_attachments(copied.attachments))?;
            Ok(writeln!(stdout(), "{}", copied.image)?)
        }
        (None, Some(_)) => {
            push::execute(push::Arguments {
                dir: from.into(),
                image: to,
                version: None,
                registry: options.registry,
            })
            .await
        }
        (source, None) => {
            let folder = Path::new(&to);
            ensure!(
                !folder.read_dir().is_ok_and(|mut entries| entries.next().is_some()),
                "{to} is not empty"
            );
            for file in options.files(&from).await? {
                let path = folder.join(&file.path);
                let written = std::fs::create_dir_all(path.parent().unwrap_or(folder))
                    .and_then(|()| std::fs::write(&path, file.bytes));
                written.with_context(|| format!("cannot write {}", path.display()))?;
            }
            let remark = if source.is_some() { "; a folder cannot hold its signatures" } else { "" };
            Ok(writeln!(stderr(), "Copied the release's files to {to}{remark}")?)
        }
    }
}

fn describe_attachments(attachments: usize) -> String {
    match attachments {
        0 => ", which is not signed".into(),
        1 => " with 1 signature or attestation".into(),
        count => format!(" with {count} signatures or attestations"),
    }
}

/// One that fails does not stop the others, so that a second run has little left to do.
async fn copy_images(
    images: BTreeMap<String, Reference>,
    prefix: &str,
    registry: &oci::Settings,
    credentials: &Credentials,
) -> anyhow::Result<()> {
    ensure!(image(&format!("{prefix}/a")).is_some(), "--images-to must look like mirror.example.com/path");
    // A repository's name has no room for a port's colon.
    let mirror =
        |image: &Reference| format!("{prefix}/{}", image.registry().replace(':', "-").to_lowercase());
    let copy_one = async |(whole, image): (&String, &Reference)| {
        let moved = whole.replacen(image.registry(), &mirror(image), 1);
        let copied = copy(registry, credentials, image, &oci::parse(&moved)?).await?;
        Ok::<_, String>(format!("Copied {whole}{}", describe_attachments(copied.attachments)))
    };
    let (mut copies, mut failures) =
        (stream::iter(&images).map(|entry| copy_one(entry)).buffered(CONCURRENT_IMAGES), Vec::new());
    while let Some(copied) = copies.next().await {
        match copied {
            Ok(line) => writeln!(stderr(), "{line}")?,
            Err(why) => failures.push(why),
        }
    }
    if !failures.is_empty() {
        bail!(
            "{} of {} failed, so the release was not copied:\n{}",
            failures.len(),
            counted(images.len(), "image"),
            failures.join("\n")
        );
    }
    let rewrites: BTreeMap<&str, String> =
        images.values().map(|image| (image.registry(), mirror(image))).collect();
    writeln!(stderr(), "Give the ClusterVersion:\n  imageRewrites:")?;
    Ok(rewrites
        .iter()
        .try_for_each(|(from, to)| writeln!(stderr(), "    - {{from: {from:?}, to: {to:?}}}"))?)
}
