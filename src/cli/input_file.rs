//! Reads the objects of a file that is named on the command line.

use std::{io::Read, path::Path};

use anyhow::{Context, anyhow, ensure};

use crate::{
    manifest::{self, Document, limits},
    util::text::printable,
};

/// `-` is standard input.
pub fn documents(path: &Path) -> anyhow::Result<Vec<Document>> {
    let name = path.display().to_string();
    let source: Box<dyn Read> = if name == "-" {
        Box::new(std::io::stdin())
    } else {
        Box::new(std::fs::File::open(path).with_context(|| format!("cannot read {}", printable(&name)))?)
    };
    let mut bytes = Vec::new();
    source
        .take(limits::BYTES as u64 + 1)
        .read_to_end(&mut bytes)
        .with_context(|| format!("cannot read {}", printable(&name)))?;
    ensure!(bytes.len() <= limits::BYTES, "{}: larger than {} MiB", printable(&name), limits::BYTES >> 20);
    let mut documents = Vec::new();
    let parsed = manifest::decode(&name, &bytes).and_then(|text| {
        manifest::documents(&name, &text, &mut limits::Budget::default(), |document| documents.push(document))
    });
    parsed.map_err(|problem| anyhow!("{problem}"))?;
    Ok(documents)
}
