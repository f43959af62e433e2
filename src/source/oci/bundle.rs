//! What a cosign signature covers, and whose key made it.

use base64::{Engine, prelude::BASE64_STANDARD};
use rustls::pki_types::{SubjectPublicKeyInfoDer, alg_id, pem::PemObject};
use serde::Deserialize;

use super::image_manifest::Descriptor;
use crate::util::digest::Digest;

const SIGNATURE_ANNOTATION: &str = "dev.cosignproject.cosign/signature";
const SIMPLE_SIGNING: &str = "cosign container image signature";
const IN_TOTO: &str = "application/vnd.in-toto+json";
/// Attestations share the format, and say nothing about whether an image may be applied.
const SIGNATURE_PREDICATE: &str = "https://sigstore.dev/cosign/sign/v1";
const SIGNATURES_IN_ENVELOPE: usize = 10;

/// Each with its place in `spec.verification.publicKeys`.
pub struct Keys(Vec<(usize, SubjectPublicKeyInfoDer<'static>)>);

/// Signed bytes, and the image that they vouch for.
pub struct Claim {
    message: Vec<u8>,
    signatures: Vec<Vec<u8>>,
    pub subject: String,
}

impl Keys {
    pub fn parse(texts: &[String]) -> Result<Self, String> {
        let mut keys = Vec::new();
        for (index, text) in texts.iter().enumerate() {
            let found: Result<Vec<_>, _> =
                SubjectPublicKeyInfoDer::pem_slice_iter(text.trim_start_matches('\u{feff}').as_bytes())
                    .collect();
            let is_key = |der: &SubjectPublicKeyInfoDer| webpki::RawPublicKeyEntity::try_from(der).is_ok();
            let found = found.ok().filter(|found| !found.is_empty() && found.iter().all(is_key));
            let found =
                found.ok_or(format!("spec.verification.publicKeys[{index}] is not a PEM public key"))?;
            keys.extend(found.into_iter().map(|key| (index, key)));
        }
        Ok(Self(keys))
    }

    pub fn contains(&self, signer: Digest) -> bool {
        self.0.iter().any(|(_, key)| Digest::of([key]) == signer)
    }

    /// The digest of the key that signed the claim.
    pub(super) fn signer(&self, claim: &Claim) -> Option<Digest> {
        let has_signed = |key: &&SubjectPublicKeyInfoDer| {
            webpki::RawPublicKeyEntity::try_from(*key).is_ok_and(|key| {
                claim.signatures.iter().any(|signature| {
                    let mut algorithms = webpki::ALL_VERIFICATION_ALGS.iter();
                    algorithms
                        .any(|algorithm| key.verify_signature(*algorithm, &claim.message, signature).is_ok())
                })
            })
        };
        self.0.iter().map(|(_, key)| key).find(has_signed).map(|key| Digest::of([key]))
    }

    /// A key of the wrong type is named only now, so that it does not stop the others from working.
    pub(super) fn why_none_signed(&self) -> String {
        match self.0.iter().find_map(|(index, key)| Some((index, unusable_type(key)?))) {
            None => "it is not signed with any key of spec.verification".into(),
            Some((index, name)) => format!(
                "it is not signed with any key that mainstay can check: spec.verification.publicKeys[{index}] is {name}; \
                 use ECDSA P-256 or P-384, or RSA"
            ),
        }
    }
}

/// ring has neither P-521 nor the prehashed form of Ed25519.
fn unusable_type(key: &[u8]) -> Option<&'static str> {
    let is = |algorithm: &[u8]| key.windows(algorithm.len()).any(|bytes| bytes == algorithm);
    if is(&alg_id::ECDSA_P256) || is(&alg_id::ECDSA_P384) || is(&alg_id::RSA_ENCRYPTION) {
        None
    } else if is(&alg_id::ECDSA_P521) {
        Some("a P-521 key")
    } else if is(&alg_id::ED25519) {
        Some("an Ed25519 key, which cosign uses as Ed25519ph")
    } else {
        Some("of an unknown type")
    }
}

impl Claim {
    /// From a layer under the tag `sha256-<hex>.sig`, or of a referrer in the same format.
    pub fn simple(layer: &Descriptor, payload: Vec<u8>) -> Option<Self> {
        let signature = layer.annotations.get(SIGNATURE_ANNOTATION).map_or("", String::as_str);
        let signatures = vec![BASE64_STANDARD.decode(signature).ok()?];
        let SimpleSigning { critical } = serde_json::from_slice(&payload).ok()?;
        let claim = Self { message: payload, signatures, subject: critical.image.docker_manifest_digest };
        (critical.r#type == SIMPLE_SIGNING).then_some(claim)
    }

    /// From a Sigstore bundle with a DSSE envelope.
    pub fn enveloped(bundle: &[u8]) -> Option<Self> {
        let Bundle { dsse_envelope: envelope } = serde_json::from_slice(bundle).ok()?;
        let payload = BASE64_STANDARD.decode(envelope.payload).ok()?;
        let statement: Statement = serde_json::from_slice(&payload).ok()?;
        if envelope.payload_type != IN_TOTO || statement.predicate_type != SIGNATURE_PREDICATE {
            return None;
        }
        let preamble = format!("DSSEv1 {} {IN_TOTO} {} ", IN_TOTO.len(), payload.len());
        let signatures = envelope.signatures.iter().take(SIGNATURES_IN_ENVELOPE);
        Some(Self {
            message: [preamble.as_bytes(), &payload].concat(),
            signatures: signatures.filter_map(|entry| BASE64_STANDARD.decode(&entry.sig).ok()).collect(),
            subject: format!("sha256:{}", statement.subject.first()?.digest.sha256),
        })
    }
}

#[derive(Deserialize)]
struct SimpleSigning {
    critical: Critical,
}

#[derive(Deserialize)]
struct Critical {
    r#type: String,
    image: SignedImage,
}

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
struct SignedImage {
    docker_manifest_digest: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Bundle {
    dsse_envelope: Envelope,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Envelope {
    payload: String,
    payload_type: String,
    signatures: Vec<Signature>,
}

#[derive(Deserialize)]
struct Signature {
    #[serde(default)]
    sig: String,
}

/// An in-toto statement.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Statement {
    predicate_type: String,
    subject: Vec<Subject>,
}

#[derive(Deserialize)]
struct Subject {
    digest: DigestSet,
}

#[derive(Deserialize)]
struct DigestSet {
    #[serde(default)]
    sha256: String,
}
