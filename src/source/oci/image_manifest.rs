//! The parts of an image's manifest or index that mainstay reads.
//!
//! oci-spec's types refuse a whole document for one entry that lacks a field or has an odd digest.
//! Here such an entry fails only when it is used, so it cannot hide the signature beside it.

use std::collections::BTreeMap;

use serde::Deserialize;

use crate::util::json::null_as_empty;

/// An empty entry takes three bytes to send and fifty times that to hold.
const OBJECTS: usize = 50_000;

/// An image has `layers`, and an index has `manifests`.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct ImageManifest {
    pub config: Option<Descriptor>,
    #[serde(deserialize_with = "null_as_empty")]
    pub layers: Vec<Descriptor>,
    #[serde(deserialize_with = "null_as_empty")]
    pub manifests: Vec<Descriptor>,
    #[serde(deserialize_with = "null_as_empty")]
    pub annotations: BTreeMap<String, String>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Descriptor {
    pub media_type: String,
    #[serde(deserialize_with = "null_as_empty")]
    pub artifact_type: String,
    digest: String,
    pub size: u64,
    /// Where a layer is that registries do not hold.
    #[serde(deserialize_with = "null_as_empty")]
    pub urls: Vec<String>,
    #[serde(deserialize_with = "null_as_empty")]
    pub annotations: BTreeMap<String, String>,
    #[serde(deserialize_with = "null_as_empty")]
    platform: Platform,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Platform {
    os: String,
    architecture: String,
}

impl ImageManifest {
    pub fn parse(bytes: &[u8]) -> Result<Self, String> {
        if bytes.iter().filter(|byte| matches!(byte, b'{' | b'[')).count() > OBJECTS {
            return Err("the manifest has too many entries".into());
        }
        serde_json::from_slice(bytes).map_err(|error| {
            // serde's own text would quote the registry's.
            if error.is_data() { "the manifest is not an OCI manifest" } else { "the manifest is not JSON" }
                .into()
        })
    }

    /// The image to take from an index. Kubernetes manifests suit any processor, so another's will do.
    pub fn entry_for(&self, architecture: &str) -> Option<&Descriptor> {
        // Attestations have the platform `unknown`.
        let images = self.manifests.iter().filter(|entry| entry.platform.os != "unknown");
        images.min_by_key(|entry| (entry.platform.os != "linux", entry.platform.architecture != architecture))
    }
}

impl Descriptor {
    /// Checked, because it goes into a URL.
    pub fn digest(&self) -> Result<&str, String> {
        let is_hex = |hex: &str| hex.len() == 64 && hex.bytes().all(|byte| byte.is_ascii_hexdigit());
        if self.digest.strip_prefix("sha256:").is_some_and(is_hex) {
            Ok(&self.digest)
        } else {
            Err("a manifest has a digest that is not a SHA-256".into())
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn parse(document: Value) -> ImageManifest {
        ImageManifest::parse(document.to_string().as_bytes()).unwrap()
    }

    #[test]
    fn nulls_and_odd_entries_do_not_hide_a_good_one() {
        let digest = format!("sha256:{}", "a".repeat(64));
        let layers =
            json!([{"digest": "../x", "platform": null}, {}, {"digest": digest, "annotations": null}]);
        let manifest = parse(json!({"layers": layers, "manifests": null, "annotations": null}));
        let digests: Vec<_> = manifest.layers.iter().map(|layer| layer.digest().ok()).collect();
        assert_eq!(digests, [None, None, Some(&*digest)]);
    }

    #[test]
    fn a_flood_of_entries_is_refused_unread() {
        let flood = json!({"layers": vec![json!({}); OBJECTS]}).to_string();
        assert_eq!(
            ImageManifest::parse(flood.as_bytes()).err().unwrap(),
            "the manifest has too many entries"
        );
    }

    #[test]
    fn an_index_gives_the_nearest_platform_and_never_an_attestation() {
        for (platforms, chosen) in [
            (&["linux/arm64", "linux/amd64"][..], Some(1)),
            (&["windows/amd64", "linux/arm64"], Some(1)),
            (&["unknown/unknown", "windows/arm64"], Some(1)),
            (&["unknown/unknown"], None),
        ] {
            let entries = platforms.iter().zip(0..).map(|(platform, position)| {
                let (os, architecture) = platform.split_once('/').unwrap();
                json!({"size": position, "platform": {"os": os, "architecture": architecture}})
            });
            let index = parse(json!({"manifests": entries.collect::<Value>()}));
            assert_eq!(index.entry_for("amd64").map(|entry| entry.size), chosen, "{platforms:?}");
        }
    }
}
