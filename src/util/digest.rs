//! Content digests.

use serde::{Deserialize, Serialize};

/// The first 128 bits of a SHA-256. Collisions would hide drift, so the hash is a cryptographic one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Digest(#[serde(with = "hex")] [u8; 16]);

impl Digest {
    /// Digests a sequence of parts; moving bytes from one part to the next changes the result.
    pub fn of<T: AsRef<[u8]>>(parts: impl IntoIterator<Item = T>) -> Self {
        let mut context = ring::digest::Context::new(&ring::digest::SHA256);
        for part in parts {
            context.update(&(part.as_ref().len() as u64).to_le_bytes());
            context.update(part.as_ref());
        }
        let mut bytes = [0; 16];
        bytes.copy_from_slice(&context.finish().as_ref()[..16]);
        Self(bytes)
    }

    /// The reverse of `to_string`.
    pub fn parse(text: &str) -> Option<Self> {
        hex::FromHex::from_hex(text).map(Self).ok()
    }
}

impl std::fmt::Display for Digest {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.write_str(&hex::encode(self.0))
    }
}
