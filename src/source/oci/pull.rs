//! Fetches a release's files from an image.

use std::{io, time::Duration};

use tokio::io::AsyncWriteExt;
use tokio_util::io::SyncIoBridge;

use super::{
    Reference, Settings, VERSION_ANNOTATION, cosign, cosign::Keys, credentials::Credentials, digest_name,
    image_manifest::Descriptor, layers::Tree, repository::Repository, shown,
};
use crate::{
    manifest::SourceFile,
    util::{backoff, digest::Digest, http_client, task::off_thread},
};

/// For each mirror.
const DEADLINE: Duration = Duration::from_secs(600);
const LAYERS: usize = 256;
const PACKED_BYTES: u64 = 2 << 30;
const INDEX_DEPTH: usize = 3;
pub(super) const TITLE_ANNOTATION: &str = "org.opencontainers.image.title";

pub struct Pulled {
    /// By digest, under the name that was asked for, whichever mirror had it.
    pub image: String,
    pub signer: Option<Digest>,
    /// What `release push --version` said.
    pub version: Option<String>,
    pub files: Vec<SourceFile>,
}

#[derive(Default)]
pub struct Failure {
    /// Some registry has the image, with no signature that counts.
    pub untrusted: bool,
    pub message: String,
    /// The longest that a registry has asked to be left alone.
    pub retry_after: Duration,
}

impl From<String> for Failure {
    fn from(message: String) -> Self {
        Self { message, ..Self::default() }
    }
}

/// With keys, nothing is unpacked until a signature has been verified.
pub async fn pull(
    settings: &Settings,
    credentials: &Credentials,
    image: &Reference,
    keys: Option<&Keys>,
) -> Result<Pulled, Failure> {
    let (mut all, mut messages) = (Failure::default(), Vec::new());
    for location in settings.locations(image) {
        let attempt = || async {
            let mut repository = Repository::open(settings, credentials, &location)?;
            let pulled = pull_from(&mut repository, image, keys).await;
            pulled.map_err(|failure| Failure { retry_after: repository.retry_after, ..failure })
        };
        let is_cut_short = |failure: &Failure| failure.message.contains(http_client::CUT_SHORT);
        let attempt = backoff::retry(attempt, |pulled| {
            pulled.as_ref().is_err_and(is_cut_short).then_some(Duration::ZERO)
        });
        let late = |_| Err(format!("it did not arrive in {} minutes", DEADLINE.as_secs() / 60).into());
        match tokio::time::timeout(DEADLINE, Box::pin(attempt)).await.unwrap_or_else(late) {
            Ok(pulled) => return Ok(pulled),
            Err(failure) => {
                all.untrusted |= failure.untrusted;
                all.retry_after = all.retry_after.max(failure.retry_after);
                messages.push(format!("{location}: {}", shown(&failure.message)));
            }
        }
    }
    Err(Failure { message: messages.join("; "), ..all })
}

async fn pull_from(
    repository: &mut Repository<'_>,
    image: &Reference,
    keys: Option<&Keys>,
) -> Result<Pulled, Failure> {
    let absent = || String::from("the registry has no such image");
    let name = image.digest().or(image.tag()).unwrap_or_default();
    let (digest, mut manifest) = repository.manifest(name).await?.ok_or_else(absent)?;
    let mut signer = None;
    if let Some(keys) = keys {
        let verified = cosign::verify(repository, &digest, keys).await;
        signer = Some(verified.map_err(|message| Failure { untrusted: true, ..message.into() })?);
    }
    for _ in 0..INDEX_DEPTH {
        let Some(entry) = manifest.entry_for(architecture()) else { break };
        manifest = repository.described(entry).await?.ok_or_else(absent)?;
    }
    let layers = &manifest.layers;
    let packed = layers.iter().fold(0u64, |sum, layer| sum.saturating_add(layer.size));
    if layers.is_empty() || layers.len() > LAYERS || packed > PACKED_BYTES {
        return Err(format!(
            "an image must have 1 to {LAYERS} layers, of {} GiB at most",
            PACKED_BYTES >> 30
        )
        .into());
    }
    let mut tree = Tree::default();
    for (layer, number) in layers.iter().zip(1..) {
        tree = unpack(repository, layer, tree).await.map_err(|why| format!("layer {number}: {why}"))?;
    }
    Ok(Pulled {
        image: image.clone_with_digest(digest).whole(),
        signer,
        version: manifest.annotations.remove(VERSION_ANNOTATION),
        files: tree.into_files()?,
    })
}

/// Go's name for this processor.
pub fn architecture() -> &'static str {
    match std::env::consts::ARCH {
        "x86_64" => "amd64",
        "aarch64" => "arm64",
        "powerpc64" => "ppc64le",
        other => other,
    }
}

/// Unpacks while it downloads. The result counts only if the digest then matches.
async fn unpack(repository: &mut Repository<'_>, layer: &Descriptor, mut tree: Tree) -> Result<Tree, String> {
    let mut response = repository.blob(layer).await?;
    let (reader, mut writer) = tokio::io::duplex(64 << 10);
    let (mut reader, title) = (SyncIoBridge::new(reader), layer.annotations.get(TITLE_ANNOTATION).cloned());
    let size = layer.size;
    let unpacking = off_thread(move || {
        tree.add_layer(title.as_deref(), size, &mut reader)?;
        io::copy(&mut reader, &mut io::sink()).map(|_| tree)
    });
    let (mut hash, mut received) = (ring::digest::Context::new(&ring::digest::SHA256), 0);
    while let Some(chunk) = http_client::chunk(&mut response).await? {
        hash.update(&chunk);
        received += chunk.len() as u64;
        if received > layer.size {
            return Err("it is larger than its manifest says".into());
        } else if writer.write_all(&chunk).await.is_err() {
            break;
        }
    }
    drop(writer);
    let tree = unpacking.await?.map_err(|error| error.to_string())?;
    if digest_name(hash.finish()) == layer.digest()? {
        Ok(tree)
    } else {
        Err("it does not match its digest".into())
    }
}
