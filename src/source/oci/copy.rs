//! Copies an image to another repository as it is, with every platform and whatever signs or attests it.

use std::collections::HashSet;

use serde_json::{Value, json};

use super::{
    Reference, Settings,
    credentials::Credentials,
    referrers,
    repository::{Repository, StoredManifest},
    shown,
};
use crate::util::json::Json;

const INDEX: &str = "application/vnd.oci.image.index.v1+json";
/// Of indexes in indexes, and of signatures of attestations.
const DEPTH: usize = 8;
/// cosign's older layout has these tags beside an image.
const ATTACHMENTS: [&str; 3] = ["sig", "att", "sbom"];

pub struct Copied {
    /// At its new place, by digest.
    pub image: String,
    /// How many signatures and attestations went with it.
    pub attachments: usize,
}

struct Copier<'a> {
    from: Repository<'a>,
    to: Repository<'a>,
    done: HashSet<String>,
    attachments: usize,
}

pub async fn copy(
    settings: &Settings,
    credentials: &Credentials,
    from: &Reference,
    to: &Reference,
) -> Result<Copied, String> {
    let mut failures = Vec::new();
    for location in settings.locations(from) {
        let attempt = async {
            let [source, target] =
                [&location, to].map(|image| Repository::open(settings, credentials, image));
            let mut copier = Copier { from: source?, to: target?, done: HashSet::new(), attachments: 0 };
            let root = copier.read(from.digest().or(from.tag()).unwrap_or_default()).await?;
            copier.copy(&root, 0).await?;
            // The tag comes last, so that nobody finds the image without its signature.
            if let Some(tag) = to.tag() {
                copier.to.put_manifest(tag, &root.media_type, &root.bytes).await?;
            }
            Ok::<_, String>(Copied {
                image: to.clone_with_digest(root.digest).whole(),
                attachments: copier.attachments,
            })
        };
        match Box::pin(attempt).await {
            Ok(copied) => return Ok(copied),
            Err(why) => failures.push(format!("cannot copy {location} to {to}: {}", shown(&why))),
        }
    }
    Err(failures.join("; "))
}

impl Copier<'_> {
    async fn read(&mut self, name: &str) -> Result<StoredManifest, String> {
        self.from.stored(name).await?.ok_or_else(|| format!("the registry has no manifest {name}"))
    }

    async fn copy(&mut self, stored: &StoredManifest, depth: usize) -> Result<(), String> {
        if depth > DEPTH {
            return Err(format!("its manifests are nested more than {DEPTH} deep"));
        } else if !self.done.insert(stored.digest.clone()) {
            return Ok(());
        }
        for entry in &stored.manifest.manifests {
            let child = self.read(entry.digest()?).await?;
            Box::pin(self.copy(&child, depth + 1)).await?;
        }
        self.copy_blobs(stored).await?;
        self.to.put_manifest(&stored.digest, &stored.media_type, &stored.bytes).await?;
        self.copy_tagged(&stored.digest).await?;
        self.copy_referrers(&stored.digest, depth).await
    }

    async fn copy_blobs(&mut self, StoredManifest { manifest, .. }: &StoredManifest) -> Result<(), String> {
        for blob in manifest.config.iter().chain(&manifest.layers).filter(|blob| blob.urls.is_empty()) {
            self.to.copy_blob(&mut self.from, blob).await?;
        }
        Ok(())
    }

    async fn copy_tagged(&mut self, digest: &str) -> Result<(), String> {
        for tag in ATTACHMENTS.map(|suffix| format!("{}.{suffix}", digest.replace(':', "-"))) {
            let Some(attached) = self.from.stored(&tag).await? else { continue };
            self.copy_blobs(&attached).await?;
            self.attachments += attached.manifest.layers.len();
            self.add_to_tag(&tag, &attached.media_type, attached.bytes, "layers").await?;
        }
        Ok(())
    }

    async fn copy_referrers(&mut self, digest: &str, depth: usize) -> Result<(), String> {
        let mut entries = Vec::new();
        for name in referring(&mut self.from, digest).await? {
            let referrer = self.read(&name).await?;
            Box::pin(self.copy(&referrer, depth + 1)).await?;
            entries.push(index_entry(&referrer));
        }
        self.attachments += entries.len();
        if entries.is_empty() {
            return Ok(());
        }
        // A registry that lacks the referrers API leaves it to its clients to keep this index.
        let listed = referring(&mut self.to, digest).await?;
        entries.retain(|entry| !listed.iter().any(|name| entry["digest"] == **name));
        if entries.is_empty() {
            return Ok(());
        }
        let index = json!({"schemaVersion": 2, "mediaType": INDEX, "manifests": entries});
        self.add_to_tag(&digest.replace(':', "-"), INDEX, index.to_string().into(), "manifests").await
    }

    /// Keeps the entries of `list` that the tag has already, as someone may have signed the image there too.
    async fn add_to_tag(
        &mut self,
        tag: &str,
        media_type: &str,
        mut bytes: Vec<u8>,
        list: &str,
    ) -> Result<(), String> {
        let (mut merged, present) = (
            parse(&bytes),
            self.to.stored(tag).await?.map(|stored| parse(&stored.bytes)).unwrap_or_default(),
        );
        let mut entries = merged[list].items().to_vec();
        let known = entries.len();
        entries.extend(
            present[list].items().iter().filter(|entry| !merged[list].items().contains(entry)).cloned(),
        );
        if entries.len() > known {
            merged.set(&[list], entries.into());
            bytes = merged.to_string().into();
        }
        self.to.put_manifest(tag, media_type, &bytes).await
    }
}

/// A list that may not be whole is an error, since a signature could be left behind.
async fn referring(repository: &mut Repository<'_>, digest: &str) -> Result<Vec<String>, String> {
    let referrers = referrers::list(repository, digest).await;
    if let Some(fault) = referrers.faults.first() {
        return Err(format!("its signatures cannot be listed: {fault}"));
    }
    let mut names = referrers
        .found
        .iter()
        .map(|entry| entry.digest().map(String::from))
        .collect::<Result<Vec<_>, _>>()?;
    names.sort();
    names.dedup();
    Ok(names)
}

fn parse(bytes: &[u8]) -> Value {
    serde_json::from_slice(bytes).unwrap_or_default()
}

fn index_entry(referrer: &StoredManifest) -> Value {
    let manifest = parse(&referrer.bytes);
    json!({
        "mediaType": referrer.media_type,
        "digest": referrer.digest,
        "size": referrer.bytes.len(),
        "artifactType": manifest["artifactType"].as_str().unwrap_or(manifest["config"]["mediaType"].text()),
        "annotations": referrer.manifest.annotations,
    })
}
