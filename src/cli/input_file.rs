//! Reads the objects of files that are named on the command line.

use std::path::Path;

use anyhow::{Context, anyhow, ensure};

use crate::{
    manifest::{self, Document, limits},
    util::{file, text::printable, weight},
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
        ensure!(!path.is_dir(), "{} is a folder; name each of its files", printable(&name));
        let bytes = if path == "-" {
            file::read_from(std::io::stdin(), limits::BYTES)
        } else {
            file::read(path, limits::BYTES)
        };
        let bytes = bytes.with_context(|| format!("cannot read {}", printable(&name)))?;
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
