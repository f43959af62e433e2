//! A graph in a file. Editors take turns, and a reader sees one whole graph or the next.

use std::{
    fs::{self, File, Permissions},
    io::{Error, ErrorKind, Result, Write},
    os::unix::fs::{MetadataExt, PermissionsExt},
    path::Path,
};

use tempfile::NamedTempFile;

use super::{
    document::{Document, Edit, Outcome},
    graph,
};
use crate::util::file;

pub fn read(path: &Path) -> Result<Option<Document>> {
    open(path, false)?.as_ref().map(parse).transpose()
}

pub fn edit(path: &Path, edit: &Edit) -> Result<(Document, Outcome)> {
    loop {
        // A rename would replace a link, and not what it leads to.
        let path = &if path.is_symlink() { path.canonicalize()? } else { path.into() };
        let current = open(path, true)?;
        if let Some(current) = &current {
            current.lock()?;
            // The editor who had the lock has put another file in its place.
            if current.metadata()?.ino() != fs::metadata(path)?.ino() {
                continue;
            }
        }
        let mut document = current.as_ref().map(parse).transpose()?.unwrap_or_default();
        let outcome = document.attempt(edit);
        if outcome != Outcome::Changed {
            return Ok((document, outcome));
        }
        let folder = path.parent().filter(|folder| *folder != "").unwrap_or(".".as_ref());
        let draft = draft(folder, &document)?;
        let stored = match &current {
            Some(current) => {
                draft.as_file().set_permissions(current.metadata()?.permissions())?;
                draft.persist(path)
            }
            None => draft.persist_noclobber(path),
        };
        match stored {
            Err(failure) if failure.error.kind() == ErrorKind::AlreadyExists => {}
            Err(failure) => return Err(failure.error),
            Ok(_) => return File::open(folder)?.sync_all().map(|()| (document, outcome)),
        }
    }
}

/// NFS locks only a file that is open for writing.
fn open(path: &Path, to_lock: bool) -> Result<Option<File>> {
    match fs::metadata(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        Ok(found) if !found.is_file() => Err(Error::other("it is not a file")),
        _ => File::options().read(true).write(to_lock).open(path).map(Some),
    }
}

fn parse(file: &File) -> Result<Document> {
    let bytes = file::read_from(file, graph::BYTES)?;
    if bytes.is_empty() { Ok(Document::default()) } else { Document::parse(&bytes).map_err(Error::other) }
}

fn draft(folder: &Path, document: &Document) -> Result<NamedTempFile> {
    // Less the umask, as for any new file: a web server may have to read it.
    let mut draft =
        tempfile::Builder::new().permissions(Permissions::from_mode(0o666)).tempfile_in(folder)?;
    draft.write_all(&document.to_bytes().map_err(Error::other)?)?;
    draft.as_file().sync_all()?;
    Ok(draft)
}
