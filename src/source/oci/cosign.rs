//! Finds an image's cosign signatures, in both places where cosign stores them.

use std::collections::BTreeSet;

pub use super::bundle::Keys;
use super::{bundle::Claim, repository::Repository};
use crate::util::{digest::Digest, text::some_of};

/// In each of the two places.
const SIGNATURES: usize = 100;
const BUNDLE_TYPE: &str = "application/vnd.dev.sigstore.bundle";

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
        let payload = search.unless_failed(repository.small_blob(layer).await);
        if let Some(signer) = search.judge(payload.and_then(|payload| Claim::simple(layer, payload))) {
            return Ok(signer);
        }
    }
    // The fallback index does not give its entries' types, so each is looked into.
    let referrers = search.unless_failed(repository.referrers(digest).await).unwrap_or_default();
    for referrer in referrers.iter().rev().take(SIGNATURES) {
        let manifest =
            search.unless_failed(repository.described(referrer).await).flatten().unwrap_or_default();
        if let Some(layer) = manifest.layers.first().filter(|layer| layer.media_type.starts_with(BUNDLE_TYPE))
        {
            let bundle = search.unless_failed(repository.small_blob(layer).await);
            if let Some(signer) = search.judge(bundle.and_then(|bundle| Claim::enveloped(&bundle))) {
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
    fn unless_failed<T>(&mut self, result: Result<T, String>) -> Option<T> {
        result.map_err(|why| self.findings.insert(format!("a signature cannot be read: {why}"))).ok()
    }

    fn judge(&mut self, claim: Option<Claim>) -> Option<Digest> {
        let claim = claim?;
        self.findings.insert(match self.keys.signer(&claim) {
            Some(signer) if claim.subject == self.digest => return Some(signer),
            Some(_) => "a signature beside it is for another image".into(),
            None => "it is not signed with any key of spec.verification".into(),
        });
        None
    }
}
