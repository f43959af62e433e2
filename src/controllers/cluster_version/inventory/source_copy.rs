//! Keeps the files of a release that has variables, so that new values need no registry or folder.
//!
//! It is only a cache: whoever finds no whole copy reads the release from where it came.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use serde_json::json;

use super::{
    Release,
    secrets::{load_parts, pack, save_parts, secrets},
    store::INVENTORY_LABEL,
};
use crate::{
    controllers::cluster_version::context::Context,
    k8s::error::ApiError,
    manifest::{SourceFile, decode},
    util::digest::Digest,
};

const SOURCE_LABEL: &str = "mainstay.dev/source";

/// The files as text, gzipped.
pub struct SourceCopy(Vec<u8>);

pub fn key(Release { version, source, origin, .. }: &Release) -> Digest {
    Digest::of([&**version, &source.to_string(), origin.image.as_deref().unwrap_or_default()])
}

impl SourceCopy {
    pub fn of(files: &[SourceFile]) -> Option<Self> {
        let texts = files.iter().map(|file| Some((&file.path, decode(&file.path, &file.bytes).ok()?)));
        pack(&texts.collect::<Option<Vec<_>>>()?, 0).ok().map(Self)
    }

    /// Also deletes the copies whose keys are not among `others`.
    pub async fn save(
        &self,
        context: &Context,
        owner: &OwnerReference,
        key: Digest,
        others: impl Iterator<Item = Digest>,
    ) -> Result<(), ApiError> {
        let (secrets, release) = (secrets(context), &owner.name);
        let kept: Vec<String> = others.chain([key]).map(|key| key.to_string()).collect();
        let labels = json!({INVENTORY_LABEL: release, SOURCE_LABEL: key});
        save_parts(context, owner, &format!("inventory-{release}-source-{key}"), &labels, &self.0).await?;
        let outdated =
            format!("{INVENTORY_LABEL}={release},{SOURCE_LABEL},{SOURCE_LABEL} notin ({})", kept.join(","));
        secrets.delete_labelled(&outdated).await
    }
}

pub async fn load(context: &Context, release: &str, key: Digest) -> Option<Vec<SourceFile>> {
    let selector = format!("{INVENTORY_LABEL}={release},{SOURCE_LABEL}={key}");
    let texts: Vec<(String, String)> = load_parts(context, &selector).await.ok()??;
    Some(texts.into_iter().map(|(path, text)| SourceFile { path, bytes: text.into() }).collect())
}
