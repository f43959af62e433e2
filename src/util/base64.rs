//! Base64 as Go reads it.

use base64::{Engine, prelude::BASE64_STANDARD};

/// Skips line breaks, which Kustomize and the `base64` command put into long values.
pub fn decode(encoded: &str) -> Option<Vec<u8>> {
    BASE64_STANDARD.decode(encoded.replace(['\r', '\n'], "")).ok()
}
