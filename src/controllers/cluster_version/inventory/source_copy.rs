//! Keeps the files of a release that has variables, so that new values need no registry or folder.
//!
//! It is only a cache: whoever finds no whole copy reads the release from where it came.

use std::collections::BTreeMap;

use futures::TryStreamExt;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use serde_json::{Value, json};

use super::{
    Release,
    secrets::{PART_BYTES, data, pack, secret, secrets, unpack},
    store::INVENTORY_LABEL,
};
use crate::{
    controllers::cluster_version::context::Context,
    k8s::error::ApiError,
    manifest::{SourceFile, decode},
    util::{digest::Digest, json::Json, task::off_thread},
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
        for (index, part) in self.0.chunks(PART_BYTES).enumerate() {
            let name = format!("inventory-{release}-source-{key}-{index:03}");
            let secret =
                secret(&name, json!({INVENTORY_LABEL: release, SOURCE_LABEL: key}), Some(owner), part);
            context.client.creating_namespace(&context.namespace, || secrets.apply(&name, &secret)).await?;
        }
        let outdated =
            format!("{INVENTORY_LABEL}={release},{SOURCE_LABEL},{SOURCE_LABEL} notin ({})", kept.join(","));
        secrets.delete_labelled(&outdated).await
    }
}

pub async fn load(context: &Context, release: &str, key: Digest) -> Option<Vec<SourceFile>> {
    let secrets = secrets(context).labelled(&format!("{INVENTORY_LABEL}={release},{SOURCE_LABEL}={key}"));
    let part = |secret: Value| (secret["metadata"]["name"].text().to_owned(), data(&secret));
    let parts: BTreeMap<String, Vec<u8>> = secrets.list().map_ok(part).try_collect().await.ok()?;
    let packed: Vec<u8> = parts.into_values().flatten().collect();
    let texts: Vec<(String, String)> = off_thread(move || unpack(&packed)).await.ok()??;
    Some(texts.into_iter().map(|(path, text)| SourceFile { path, bytes: text.into() }).collect())
}
