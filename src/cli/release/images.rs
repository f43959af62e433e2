//! `mainstay release images`.

use std::collections::BTreeMap;

use serde_json::json;

use super::source::Options;
use crate::{
    cli::output::Output,
    manifest::{Intent, LoadedRelease, images::named_by},
    source::oci::Reference,
};

#[derive(clap::Args)]
pub struct Arguments {
    /// A release folder or image
    release: String,
    #[command(flatten)]
    pub output: Output,
    #[command(flatten)]
    options: Options,
}

/// By their whole names.
pub fn of(release: &LoadedRelease) -> BTreeMap<String, Reference> {
    let applied = release.manifests.iter().filter(|manifest| manifest.intent != Intent::Delete);
    applied.flat_map(|manifest| named_by(manifest)).map(|image| (image.whole(), image)).collect()
}

pub async fn execute(Arguments { release, output, options }: Arguments) -> anyhow::Result<()> {
    let images = of(&options.load(&release).await?);
    let report = json!({"images": images.keys().collect::<Vec<_>>()});
    output.print(&report, |_| Ok(images.keys().map(|image| format!("{image}\n")).collect()))
}
