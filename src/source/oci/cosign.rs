//! Finds an image's cosign signatures, in both places where cosign stores them.

use std::collections::BTreeSet;

pub use super::bundle::Keys;
use super::{bundle::Claim, image_manifest::Descriptor, referrers, repository::Repository};
use crate::util::{digest::Digest, text::some_of};

/// In each of the two places.
const SIGNATURES: usize = 100;
const BUNDLE_TYPE: &str = "application/vnd.dev.sigstore.bundle";
const SIMPLE_SIGNING_TYPE: &str = "application/vnd.dev.cosign.simplesigning";

/// Returns who signed the image, or why nobody trusted did.
pub(super) async fn verify(
    repository: &mut Repository<'_>,
    digest: &str,
    keys: &Keys,
) -> Result<Digest, String> {
    let mut search = Search { digest, keys, findings: BTreeSet::new() };
    let tagged = repository.manifest(&format!("{}.sig", digest.replace(':', "-"))).await;
    let tagged = search.unless_failed(tagged).flatten().unwrap_or_default().1;
    for layer in tagged.layers.iter().rev().take(SIGNATURES) {
        if let Some(signer) = search.trusted_signer(repository, layer).await {
            return Ok(signer);
        }
    }
    let referrers = referrers::list(repository, digest).await;
    referrers.faults.into_iter().for_each(|why| search.note_failure(why));
    let mut allowance = 0..SIGNATURES;
    for referrer in &referrers.found {
        let manifest =
            search.unless_failed(repository.described(referrer).await).flatten().unwrap_or_default();
        let is_signature = |layer: &&Descriptor| {
            [BUNDLE_TYPE, SIMPLE_SIGNING_TYPE].iter().any(|kind| layer.media_type.starts_with(kind))
        };
        let layers: Vec<_> = manifest.layers.iter().rev().filter(is_signature).zip(&mut allowance).collect();
        for (layer, _) in layers {
            if let Some(signer) = search.trusted_signer(repository, layer).await {
                return Ok(signer);
            }
        }
    }
    Err(if search.findings.is_empty() {
        "it has no cosign signature".into()
    } else {
        some_of(search.findings, 3, ", and ")
    })
}

/// One unreadable or foreign signature must not hide a good one.
struct Search<'a> {
    digest: &'a str,
    keys: &'a Keys,
    findings: BTreeSet<String>,
}

impl Search<'_> {
    fn note_failure(&mut self, why: String) {
        self.findings.insert(format!("a signature cannot be read: {why}"));
    }

    fn unless_failed<T>(&mut self, result: Result<T, String>) -> Option<T> {
        result.map_err(|why| self.note_failure(why)).ok()
    }

    async fn trusted_signer(
        &mut self,
        repository: &mut Repository<'_>,
        layer: &Descriptor,
    ) -> Option<Digest> {
        let blob = self.unless_failed(repository.small_blob(layer).await)?;
        let is_bundle = layer.media_type.starts_with(BUNDLE_TYPE);
        let claim = if is_bundle { Claim::enveloped(&blob) } else { Claim::simple(layer, blob) }?;
        self.findings.insert(match self.keys.signer(&claim) {
            Some(signer) if claim.subject == self.digest => return Some(signer),
            Some(_) => "a signature beside it is for another image".into(),
            None => self.keys.why_none_signed(),
        });
        None
    }
}
