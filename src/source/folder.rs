//! Reads a release from a folder.

use std::{
    collections::BTreeMap,
    fs::File,
    io::Read,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    time::{Duration, Instant, SystemTime},
};

use walkdir::{DirEntry, WalkDir};

use crate::{
    api::version::Version,
    manifest::{
        SourceFile, limits, metadata,
        problem::{Problem, Problems},
    },
};

/// How long a folder that keeps changing is watched before it is refused.
const WRITE_TIMEOUT: Duration = Duration::from_secs(10);
const RETRY: Duration = Duration::from_millis(50);

/// Reads every file that may matter, from a folder that stayed the same during the read and for
/// `quiet` up to its end. A part that cannot be read is an error, never an omission, because whatever
/// a release omits is pruned.
pub fn read(root: &Path, quiet: Duration) -> Result<Vec<SourceFile>, Problems> {
    let (started, mut before) = (Instant::now(), Snapshot::of(root));
    loop {
        std::thread::sleep(quiet.saturating_sub(before.age()));
        let files = read_files(root);
        let after = Snapshot::of(root);
        match before.first_difference(&after) {
            None => return files,
            Some(path) if started.elapsed() > WRITE_TIMEOUT => {
                return Err(Problem::in_file(&relative(root, path), "is still being written").into());
            }
            Some(_) => std::thread::sleep(RETRY),
        }
        before = after;
    }
}

/// The version that a folder is named for.
pub fn name(root: &Path) -> Option<Version> {
    Some(std::path::absolute(root).ok()?.file_name()?.to_str()?.into())
}

/// The folder of a version, however either is spelt.
pub fn find(parent: &Path, version: &Version) -> Option<PathBuf> {
    let exact = parent.join(&**version);
    // One that cannot be looked at is an error to report, not an absence.
    if exact.try_exists().unwrap_or(true) {
        return Some(exact);
    }
    let folders = parent.read_dir().ok()?.flatten().map(|entry| entry.path());
    folders.filter(|folder| name(folder).as_ref() == Some(version)).min()
}

/// The inode, size and change time of each entry. No copying tool can set that time back.
struct Snapshot(BTreeMap<PathBuf, (u64, u64, Duration)>);

impl Snapshot {
    fn of(root: &Path) -> Self {
        // A hidden file may be rsync's copy of the one that comes next.
        let is_watched =
            |entry: &DirEntry| entry.depth() == 0 || !entry.file_type().is_dir() || !is_hidden(entry.path());
        let entries = WalkDir::new(root).follow_links(true).into_iter().filter_entry(is_watched);
        let stamp = |entry: DirEntry| {
            let found = entry.metadata().ok()?;
            let changed = Duration::new(found.ctime().try_into().ok()?, found.ctime_nsec().try_into().ok()?);
            Some((entry.into_path(), (found.ino(), found.len(), changed)))
        };
        Self(entries.take(limits::FILES + 1).flatten().filter_map(stamp).collect())
    }

    /// Since the last change. Zero if a file server's clock is ahead.
    fn age(&self) -> Duration {
        let newest = self.0.values().map(|(.., changed)| *changed).max().unwrap_or_default();
        SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().saturating_sub(newest)
    }

    /// A file rather than its folder, which changes with it.
    fn first_difference<'a>(&'a self, other: &'a Self) -> Option<&'a Path> {
        let differing =
            self.0.keys().chain(other.0.keys()).filter(|path| self.0.get(*path) != other.0.get(*path));
        differing.max_by_key(|path| path.components().count()).map(PathBuf::as_path)
    }
}

fn relative(root: &Path, path: &Path) -> String {
    let inside = path.strip_prefix(root).ok().filter(|inside| !inside.as_os_str().is_empty());
    inside.unwrap_or(path).to_string_lossy().into_owned()
}

fn read_files(root: &Path) -> Result<Vec<SourceFile>, Problems> {
    let shown_root = root.display().to_string();
    let about_root = |message: String| Problems::from(Problem::in_file(&shown_root, message));
    root.read_dir().map_err(|error| about_root(format!("cannot read the release folder: {error}")))?;
    let (mut files, mut problems, mut room) = (Vec::new(), Vec::new(), limits::BYTES);
    let walk = WalkDir::new(root).min_depth(1).follow_links(true).sort_by_file_name();
    for (count, entry) in walk.into_iter().filter_entry(|entry| !is_hidden(entry.path())).enumerate() {
        if count >= limits::FILES {
            return Err(about_root(format!("the release has more than {} files", limits::FILES)));
        }
        match entry {
            Ok(entry) if entry.file_type().is_dir() => {}
            Ok(entry) => {
                let path = relative(root, entry.path());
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
                let path = relative(root, error.path().unwrap_or(root));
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
