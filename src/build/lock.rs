//! The lock file, which pins all that a build fetches.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::manifest::{SourceFile, problem::Problem, settings_file::SettingsFile};

const HEADER: &str =
    "# Written by `mainstay release build`. Commit it; `--update` fetches everything anew.\n";

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Lock {
    /// By what `release.yaml` asks for.
    pub pins: BTreeMap<String, Pin>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Pin {
    /// The version that a chart was found at.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub version: Option<String>,
    #[serde(with = "hex")]
    pub sha256: Vec<u8>,
}

impl Pin {
    pub fn of(bytes: &[u8], version: Option<String>) -> Self {
        Self { version, sha256: ring::digest::digest(&ring::digest::SHA256, bytes).as_ref().into() }
    }

    pub fn is_of(&self, bytes: &[u8]) -> bool {
        Self::of(bytes, None).sha256 == self.sha256
    }
}

impl Lock {
    pub fn parse(file: &SourceFile) -> Result<Self, Problem> {
        SettingsFile::read(file)?.parse()
    }

    pub fn text(&self) -> Result<String, serde_saphyr::SerializeError> {
        Ok(format!("{HEADER}{}", serde_saphyr::to_string(self)?))
    }
}
