//! Publishes a release's files as an image of one layer.

use std::{io, io::Write};

use serde_json::{Value, json};

use super::{
    Reference, Settings, VERSION_ANNOTATION,
    credentials::Credentials,
    repository::{IMAGE_MANIFEST, Repository},
    sha256, shown,
};
use crate::{manifest::SourceFile, util::json::Json};

/// Its digest depends on the files' paths and bytes and on the version, and on nothing else.
pub struct Image {
    layer: Vec<u8>,
    config: Vec<u8>,
    manifest: Vec<u8>,
}

impl Image {
    pub fn new(files: &[SourceFile], version: Option<&str>) -> io::Result<Self> {
        let mut archive = tar::Builder::new(Vec::new());
        for file in files {
            let mut header = tar::Header::new_gnu();
            header.set_mode(0o644);
            header.set_uid(0);
            header.set_gid(0);
            header.set_size(file.bytes.len() as u64);
            archive.append_data(&mut header, &file.path, &file.bytes[..])?;
        }
        let archive = archive.into_inner()?;
        let mut packer = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::default());
        packer.write_all(&archive)?;
        let layer = packer.finish()?;
        let config = json!({"architecture": "amd64", "os": "linux", "config": {}, "rootfs": {"type": "layers", "diff_ids": [sha256(&archive)]}});
        let config = config.to_string().into_bytes();
        // Written by hand, since the order of the keys is part of the digest.
        let mut manifest = json!({
            "schemaVersion": 2,
            "mediaType": IMAGE_MANIFEST,
            "config": descriptor("application/vnd.oci.image.config.v1+json", &config),
            "layers": [descriptor("application/vnd.oci.image.layer.v1.tar+gzip", &layer)],
        });
        if let Some(version) = version {
            manifest.set(&["annotations", VERSION_ANNOTATION], version.into());
        }
        Ok(Self { layer, config, manifest: manifest.to_string().into_bytes() })
    }

    /// Returns the image's name by digest.
    pub async fn push(
        &self,
        settings: &Settings,
        credentials: &Credentials,
        name: &Reference,
    ) -> Result<String, String> {
        let tag = name.tag().filter(|_| name.digest().is_none()).ok_or("push to a tag, not a digest")?;
        let upload = async {
            let mut repository = Repository::open(settings, credentials, name)?;
            repository.put_blob(&self.layer).await?;
            repository.put_blob(&self.config).await?;
            repository.put_manifest(tag, IMAGE_MANIFEST, &self.manifest).await
        };
        upload.await.map_err(|why| shown(&why))?;
        Ok(name.clone_with_digest(sha256(&self.manifest)).whole())
    }
}

pub(super) fn descriptor(media_type: &str, bytes: &[u8]) -> Value {
    json!({"mediaType": media_type, "digest": sha256(bytes), "size": bytes.len()})
}
