//! Reads files whose size is not known to be sane.

use std::{
    fs::File,
    io::{Error, Read, Result},
    path::Path,
};

pub fn read(path: &Path, limit: usize) -> Result<Vec<u8>> {
    read_from(File::open(path)?, limit)
}

/// Stops one byte past the limit, since the input may be endless.
pub fn read_from(source: impl Read, limit: usize) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    source.take(limit as u64 + 1).read_to_end(&mut bytes)?;
    if bytes.len() > limit {
        Err(Error::other(format!("larger than {} MiB", limit >> 20)))
    } else {
        Ok(bytes)
    }
}
