//! Artifacts of one file, as `oras push` makes them.

use std::{collections::BTreeSet, time::Duration};

use serde_json::json;

use super::{
    Reference, Settings,
    credentials::Credentials,
    pull::TITLE_ANNOTATION,
    push::descriptor,
    referrers::next_page,
    repository::{IMAGE_MANIFEST, Repository},
    sha256, shown,
};
use crate::util::{backoff::Backoff, json::Json};

const EMPTY_TYPE: &str = "application/vnd.oci.empty.v1+json";
const EMPTY: &[u8] = b"{}";
const RETRY: Backoff = Backoff::new(100, 2);
const TRIES: u32 = 6;
const PAGES: usize = 200;
const TAGS: usize = 100_000;
const TAG_LENGTH: usize = 128;

pub struct Artifacts<'a>(Repository<'a>);

pub struct File {
    /// Of the manifest.
    pub digest: String,
    pub bytes: Vec<u8>,
}

impl<'a> Artifacts<'a> {
    pub fn open(
        settings: &'a Settings,
        credentials: &'a Credentials,
        name: &'a Reference,
    ) -> Result<Self, String> {
        Repository::open(settings, credentials, name).map(Self)
    }

    /// What the registry's last refusal asked for.
    pub fn retry_after(&self) -> Duration {
        self.0.retry_after
    }

    /// `None` if there is no such tag, or the registry does not say.
    pub async fn digest(&mut self, tag: &str) -> Result<Option<String>, String> {
        self.0.digest(tag).await.map_err(|why| shown(&why))
    }

    /// Those that start with the prefix. `None` if the registry lists no tags, or not for this user.
    pub async fn tags(&mut self, prefix: &str) -> Result<Option<BTreeSet<String>>, String> {
        let (mut url, mut tags) = (self.0.url("tags/list")?, BTreeSet::new());
        for number in 0..PAGES {
            let Some((page, headers)) = self.0.tags_page(url.clone()).await.map_err(|why| shown(&why))?
            else {
                return if number == 0 { Ok(None) } else { Err("a page of its tags is missing".into()) };
            };
            tags.extend(page.into_iter().filter(|tag| tag.starts_with(prefix) && tag.len() <= TAG_LENGTH));
            match next_page(&url, &headers)? {
                _ if tags.len() > TAGS => break,
                Some(next) => url = next,
                None => return Ok(Some(tags)),
            }
        }
        Err("the repository has too many tags".into())
    }

    pub async fn pull(&mut self, tag: &str, limit: usize) -> Result<Option<File>, String> {
        let Some((digest, manifest)) = self.0.manifest(tag).await.map_err(|why| shown(&why))? else {
            return Ok(None);
        };
        let [layer] = &manifest.layers[..] else { return Err("it is not an artifact of one file".into()) };
        let mut failures = 0;
        loop {
            match self.0.whole_blob(layer, limit).await {
                Ok(bytes) => return Ok(Some(File { digest, bytes })),
                Err(why) => self.wait_out(why, &mut failures).await?,
            }
        }
    }

    pub async fn push(&mut self, tag: &str, kind: &str, title: &str, bytes: &[u8]) -> Result<(), String> {
        let mut layer = descriptor(kind, bytes);
        layer.set(&["annotations", TITLE_ANNOTATION], title.into());
        let manifest = json!({
            "schemaVersion": 2,
            "mediaType": IMAGE_MANIFEST,
            "artifactType": kind,
            "config": descriptor(EMPTY_TYPE, EMPTY),
            "layers": [layer],
        });
        let mut failures = 0;
        while let Err(why) = self.upload(tag, manifest.to_string().as_bytes(), bytes).await {
            self.wait_out(why, &mut failures).await?;
        }
        Ok(())
    }

    async fn upload(&mut self, tag: &str, manifest: &[u8], file: &[u8]) -> Result<(), String> {
        for blob in [EMPTY, file] {
            if !self.0.has_blob(&sha256(blob)).await? {
                self.0.put_blob(blob).await?;
            }
        }
        self.0.put_manifest(tag, IMAGE_MANIFEST, manifest).await
    }

    /// While someone else uploads the same blob, distribution may call it invalid or unknown. Any other failure
    /// is returned.
    async fn wait_out(&mut self, why: String, failures: &mut u32) -> Result<(), String> {
        *failures += 1;
        let may_be_race = self.0.refusal.take().is_some_and(|status| matches!(status.as_u16(), 400 | 404));
        if !may_be_race || *failures == TRIES {
            return Err(shown(&why));
        }
        tokio::time::sleep(RETRY.wait(*failures, Duration::ZERO)).await;
        Ok(())
    }
}
