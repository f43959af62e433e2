//! What a cosign signature covers, and whose key made it.

use base64::{Engine, prelude::BASE64_STANDARD};
use rustls::pki_types::{SubjectPublicKeyInfoDer, pem::PemObject};
use serde_json::Value;

use crate::util::{digest::Digest, json::Json};

const IN_TOTO: &str = "application/vnd.in-toto+json";
/// Attestations share the format, and say nothing about whether an image may be applied.
const SIGNATURE_PREDICATE: &str = "https://sigstore.dev/cosign/sign/v1";
const SIGNATURES_IN_ENVELOPE: usize = 10;

pub struct Keys(Vec<SubjectPublicKeyInfoDer<'static>>);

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
            keys.extend(
                found.ok_or(format!("spec.verification.publicKeys[{index}] is not a PEM public key"))?,
            );
        }
        Ok(Self(keys))
    }

    pub fn contains(&self, signer: Digest) -> bool {
        self.0.iter().any(|key| Digest::of([key]) == signer)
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
        self.0.iter().find(has_signed).map(|key| Digest::of([key]))
    }
}

impl Claim {
    /// From a layer under the tag `sha256-<hex>.sig`.
    pub fn simple(layer: &Value, payload: Vec<u8>) -> Option<Self> {
        let signature =
            BASE64_STANDARD.decode(layer["annotations"]["dev.cosignproject.cosign/signature"].text());
        let critical = &serde_json::from_slice::<Value>(&payload).ok()?["critical"];
        (critical["type"] == "cosign container image signature").then_some(())?;
        let subject = critical["image"]["docker-manifest-digest"].text().into();
        Some(Self { message: payload, signatures: vec![signature.ok()?], subject })
    }

    /// From a Sigstore bundle with a DSSE envelope.
    pub fn enveloped(bundle: &[u8]) -> Option<Self> {
        let envelope = &serde_json::from_slice::<Value>(bundle).ok()?["dsseEnvelope"];
        let payload = BASE64_STANDARD.decode(envelope["payload"].text()).ok()?;
        let statement: Value = serde_json::from_slice(&payload).ok()?;
        (envelope["payloadType"] == IN_TOTO && statement["predicateType"] == SIGNATURE_PREDICATE)
            .then_some(())?;
        let preamble = format!("DSSEv1 {} {IN_TOTO} {} ", IN_TOTO.len(), payload.len());
        let signatures = envelope["signatures"].items().iter().take(SIGNATURES_IN_ENVELOPE);
        Some(Self {
            message: [preamble.as_bytes(), &payload].concat(),
            signatures: signatures
                .filter_map(|entry| BASE64_STANDARD.decode(entry["sig"].text()).ok())
                .collect(),
            subject: format!("sha256:{}", statement["subject"][0]["digest"]["sha256"].text()),
        })
    }
}
