//! Reads a release from a folder.

use std::{fs::File, io::Read, path::Path};

use walkdir::{DirEntry, WalkDir};

use super::{
    SourceFile, limits, metadata,
    problem::{Problem, Problems},
};

/// Reads every file that may matter. A part that cannot be read is an error, never an omission,
/// because whatever a release omits is pruned.
pub fn read(root: &Path) -> Result<Vec<SourceFile>, Problems> {
    let shown_root = root.display().to_string();
    let about_root = |message: String| Problems::from(Problem::in_file(&shown_root, message));
    root.read_dir().map_err(|error| about_root(format!("cannot read the release folder: {error}")))?;
    let relative = |path: &Path| path.strip_prefix(root).unwrap_or(path).to_string_lossy().into_owned();
    let (mut files, mut problems, mut room) = (Vec::new(), Vec::new(), limits::BYTES);
    let walk = WalkDir::new(root).min_depth(1).follow_links(true).sort_by_file_name();
    for (count, entry) in walk.into_iter().filter_entry(|entry| !is_hidden(entry.path())).enumerate() {
        if count >= limits::FILES {
            return Err(about_root(format!("the release has more than {} files", limits::FILES)));
        }
        match entry {
            Ok(entry) if entry.file_type().is_dir() => {}
            Ok(entry) => {
                let path = relative(entry.path());
                if !metadata::is_release_file(&path) {
                    continue;
                }
                match read_at_most(&entry, room) {
                    Ok(Some(bytes)) => {
                        room -= bytes.len();
                        files.push(SourceFile { path, bytes });
                    }
                    Ok(None) => {
                        let message = format!("the release is larger than {} MiB", limits::BYTES >> 20);
                        return Err(Problem::in_file(&path, message).into());
                    }
                    Err(error) => problems.push(Problem::in_file(&path, format!("cannot be read: {error}"))),
                }
            }
            // An editor's lock file is a hidden link to nowhere.
            Err(error) if error.depth() > 0 && error.path().is_some_and(is_hidden) => {}
            Err(error) => {
                let cause = error.io_error().map_or("a link loops".into(), ToString::to_string);
                let path = relative(error.path().unwrap_or(root));
                problems.push(Problem::in_file(&path, format!("cannot be read: {cause}")));
            }
        }
    }
    Problems::check(problems).map(|()| files)
}

/// Hides `.git`, and the `..data` copies inside a mounted ConfigMap.
fn is_hidden(path: &Path) -> bool {
    path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"."))
}

fn read_at_most(entry: &DirEntry, limit: usize) -> std::io::Result<Option<Vec<u8>>> {
    if !entry.file_type().is_file() {
        return Err(std::io::Error::other("not a regular file"));
    }
    let size = entry.metadata()?.len();
    if size > limit as u64 {
        return Ok(None);
    }
    let mut bytes = Vec::with_capacity(size as usize);
    File::open(entry.path())?.take(limit as u64 + 1).read_to_end(&mut bytes)?;
    Ok((bytes.len() <= limit).then_some(bytes))
}
