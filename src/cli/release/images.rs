//! `mainstay release images`.

use std::{collections::BTreeMap, io::Write};

use super::source::Options;
use crate::{
    manifest::{Intent, LoadedRelease, images::named_by},
    source::oci::Reference,
};

#[derive(clap::Args)]
pub struct Arguments {
    /// A release folder or image
    release: String,
    #[command(flatten)]
    options: Options,
}

/// By their whole names.
pub fn of(release: &LoadedRelease) -> BTreeMap<String, Reference> {
    let applied = release.manifests.iter().filter(|manifest| manifest.intent != Intent::Delete);
    applied.flat_map(|manifest| named_by(manifest)).map(|image| (image.whole(), image)).collect()
}

pub async fn execute(Arguments { release, options }: Arguments) -> anyhow::Result<()> {
    let images = of(&options.load(&release).await?);
    Ok(images.keys().try_for_each(|image| writeln!(std::io::stdout(), "{image}"))?)
}
