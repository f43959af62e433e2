//! Reads the objects of files that are named on the command line.

use std::{io::Read, path::Path};

use anyhow::{Context, anyhow, ensure};

use crate::{
    manifest::{self, Document, limits},
    util::{text::printable, weight},
};

/// What the objects of all of a command's files may take once parsed.
const WEIGHT: usize = 192 << 20;

#[derive(Default)]
pub struct Reader {
    weight: usize,
}

impl Reader {
    /// `-` is standard input.
    pub fn documents(&mut self, path: &Path) -> anyhow::Result<Vec<Document>> {
        let name = path.display().to_string();
        let bytes = read(path).with_context(|| format!("cannot read {}", printable(&name)))?;
        ensure!(
            bytes.len() <= limits::BYTES,
            "{}: larger than {} MiB",
            printable(&name),
            limits::BYTES >> 20
        );
        let mut documents = Vec::new();
        let keep = |document: Document| {
            self.weight += weight::of(&document.value);
            documents.extend((self.weight <= WEIGHT).then_some(document));
        };
        manifest::decode(&name, &bytes)
            .and_then(|text| manifest::documents(&name, &text, &mut limits::Budget::default(), keep))
            .map_err(|problem| anyhow!("{problem}"))?;
        ensure!(
            self.weight <= WEIGHT,
            "{}: the objects given take more than {} MiB once parsed; give fewer",
            printable(&name),
            WEIGHT >> 20
        );
        Ok(documents)
    }
}

/// Stops one byte past the limit, since the input may be endless.
fn read(path: &Path) -> std::io::Result<Vec<u8>> {
    let source: Box<dyn Read> =
        if path == "-" { Box::new(std::io::stdin()) } else { Box::new(std::fs::File::open(path)?) };
    let mut bytes = Vec::new();
    source.take(limits::BYTES as u64 + 1).read_to_end(&mut bytes)?;
    Ok(bytes)
}
