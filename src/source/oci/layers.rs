//! Stacks an image's layers into the files of a release. It all happens in memory, so no entry of an
//! archive can touch the disk.

use std::{cell::Cell, collections::BTreeMap, io, io::Read};

use tar::EntryType;

use super::release_root;
use crate::manifest::{
    SourceFile, limits,
    metadata::{Layout, is_release_file},
};

/// These two cover all layers, with the files that are no part of the release.
const UNPACKED_BYTES: u64 = 4 << 30;
const ENTRIES: usize = 500_000;
/// The tar crate holds an entry's long name and extended headers in memory.
const HEADER_BYTES: u64 = 1 << 20;
const PATH_BYTES: usize = 4096;
const BLOCK_BYTES: usize = 512;

enum Node {
    File(Vec<u8>),
    Link,
}

#[derive(Default)]
pub struct Tree {
    nodes: BTreeMap<String, Node>,
    entries: usize,
    unpacked: u64,
    held: usize,
    lists_folders: bool,
}

struct Rationed<'a, R>(R, &'a Cell<u64>);

impl<R: Read> Read for Rationed<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.0.read(buffer)?;
        let left = self.1.get().checked_sub(count as u64);
        self.1.set(left.ok_or_else(|| io::Error::other("an entry's header is larger than 1 MiB"))?);
        Ok(count)
    }
}

/// Resolves `.` and `..`; `None` if the path leaves the root.
fn clean(path: &str) -> Option<String> {
    let mut steps = Vec::new();
    for step in path.split('/').filter(|step| !matches!(*step, "" | ".")) {
        if step == ".." {
            steps.pop()?;
        } else {
            steps.push(step)
        }
    }
    Some(steps.join("/"))
}

fn check(holds: bool, message: impl FnOnce() -> String) -> io::Result<()> {
    if holds { Ok(()) } else { Err(io::Error::other(message())) }
}

/// The first block, and a reader that still starts with it.
fn peek(mut reader: impl Read) -> io::Result<(Vec<u8>, impl Read)> {
    let mut block = Vec::new();
    reader.by_ref().take(BLOCK_BYTES as u64).read_to_end(&mut block)?;
    Ok((block.clone(), io::Cursor::new(block).chain(reader)))
}

/// An archive starts with a header whose checksum holds, or with its end.
fn is_archive(block: &[u8]) -> bool {
    if block.len() != BLOCK_BYTES {
        return false;
    }
    let mut header = tar::Header::from_byte_slice(block).clone();
    let stated = header.cksum().ok();
    header.set_cksum();
    stated == header.cksum().ok() || block.iter().all(|byte| *byte == 0)
}

fn is_hidden(path: &str) -> bool {
    path.split('/').any(|step| step.starts_with('.'))
}

impl Tree {
    /// The content decides how it is read: oras calls any file a tar archive, and gives its name as the title.
    pub fn add_layer(&mut self, title: Option<&str>, size: u64, packed: impl Read) -> io::Result<()> {
        let (block, packed) = peek(packed)?;
        match (&block[..], title) {
            _ if is_archive(&block) => self.add_archive(packed),
            ([0x1f, 0x8b, ..], _) => self.add_archive(flate2::read::MultiGzDecoder::new(packed)),
            // zstd starts with a frame of data, or with one to skip.
            ([0x28, 0xb5, 0x2f, 0xfd, ..] | [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..], _) => {
                self.add_archive(zstd::Decoder::new(packed)?)
            }
            (_, Some(title)) => self.add_file(title, size, packed),
            _ => self.add_archive(packed),
        }
    }

    fn add_file(&mut self, title: &str, size: u64, content: impl Read) -> io::Result<()> {
        let path =
            clean(title).ok_or_else(|| io::Error::other(format!("{title} leads outside the image")))?;
        // Skipping an archive that cannot be opened would prune what it holds.
        let is_packed =
            path.contains(".tar") || [".tgz", ".txz", ".zip"].iter().any(|end| path.ends_with(end));
        if release_root::may_matter(&path) && !is_hidden(&path) {
            let node = self.read_file(&path, size, content)?;
            self.nodes.insert(path, node);
            return Ok(());
        }
        check(!is_packed, || format!("{path} is not a plain, gzip or zstd tar archive"))
    }

    fn read_file(&mut self, path: &str, size: u64, content: impl Read) -> io::Result<Node> {
        self.hold(path, size)?;
        let mut bytes = Vec::with_capacity(size as usize);
        content.take(size).read_to_end(&mut bytes)?;
        check(bytes.len() as u64 == size, || format!("{path} is cut short"))?;
        Ok(Node::File(bytes))
    }

    fn add_archive(&mut self, archive: impl Read) -> io::Result<()> {
        let (block, archive) = peek(archive)?;
        check(block.is_empty() || is_archive(&block), || {
            "it is not a plain, gzip or zstd tar archive".into()
        })?;
        let ration = Cell::new(HEADER_BYTES);
        // Whiteouts hide only what lower layers hold.
        let mut upper = BTreeMap::new();
        for entry in tar::Archive::new(Rationed(archive, &ration)).entries()? {
            let mut entry = entry?;
            let (kind, size) = (entry.header().entry_type(), entry.size());
            let written = String::from_utf8_lossy(&entry.path_bytes()).into_owned();
            self.entries += 1;
            self.unpacked = self.unpacked.saturating_add(size).saturating_add(written.len() as u64);
            check(self.entries <= ENTRIES, || format!("the image has more than {ENTRIES} entries"))?;
            check(self.unpacked <= UNPACKED_BYTES, || {
                format!("the image unpacks to more than {} GiB", UNPACKED_BYTES >> 30)
            })?;
            check(written.len() <= PATH_BYTES, || format!("a path is longer than {PATH_BYTES} bytes"))?;
            check(kind != EntryType::GNUSparse, || format!("{written} is a sparse file"))?;
            ration.set(size + HEADER_BYTES);
            let path = clean(&written)
                .ok_or_else(|| io::Error::other(format!("{written} leads outside the image")))?;
            if let Some(node) = self.take_in(&mut entry, &path, &upper)? {
                upper.insert(path, node);
            }
            io::copy(&mut entry, &mut io::sink())?;
            ration.set(HEADER_BYTES);
        }
        self.nodes.append(&mut upper);
        Ok(())
    }

    /// Hides what the entry replaces, and returns it if it may matter.
    fn take_in(
        &mut self,
        entry: &mut tar::Entry<impl Read>,
        path: &str,
        upper: &BTreeMap<String, Node>,
    ) -> io::Result<Option<Node>> {
        let (folder, name) = path.split_at(path.rfind('/').map_or(0, |slash| slash + 1));
        let kind = entry.header().entry_type();
        if name == ".wh..wh..opq" {
            self.remove_under(folder);
        } else {
            let replaced = format!("{folder}{}", name.strip_prefix(".wh.").unwrap_or(name));
            self.nodes.remove(&replaced);
            if !kind.is_dir() || name.starts_with(".wh.") {
                self.remove_under(&format!("{replaced}/"));
            }
        }
        self.lists_folders |= kind.is_dir();
        if kind.is_dir() || is_hidden(path) {
            return Ok(None);
        }
        let target = String::from_utf8_lossy(&entry.link_name_bytes().unwrap_or_default()).into_owned();
        Ok(Some(match kind {
            EntryType::Symlink => self.hold(path, 0).map(|()| Node::Link)?,
            _ if !release_root::may_matter(path) => return Ok(None),
            EntryType::Regular | EntryType::Continuous => self.read_file(path, entry.size(), entry)?,
            _ => match clean(&target).and_then(|target| upper.get(&target)) {
                Some(Node::File(bytes)) if kind.is_hard_link() => {
                    self.hold(path, bytes.len() as u64)?;
                    Node::File(bytes.clone())
                }
                _ => self.hold(path, 0).map(|()| Node::Link)?,
            },
        }))
    }

    fn hold(&mut self, path: &str, bytes: u64) -> io::Result<()> {
        self.held += path.len() + bytes as usize;
        check(self.held <= limits::BYTES, || {
            format!("{path}: the release is larger than {} MiB", limits::BYTES >> 20)
        })
    }

    fn remove_under(&mut self, folder: &str) {
        let paths = self.nodes.range(folder.to_owned()..).map(|(path, _)| path);
        for path in paths.take_while(|path| path.starts_with(folder)).cloned().collect::<Vec<_>>() {
            self.nodes.remove(&path);
        }
    }

    /// A link that could stand for manifests is refused, never skipped: whatever a release omits is pruned.
    pub fn into_files(self) -> Result<Vec<SourceFile>, String> {
        let paths: Vec<&str> = self.nodes.keys().map(String::as_str).collect();
        let root = release_root::find(&paths, self.lists_folders)?.to_owned();
        let inside = |(path, node): (String, Node)| Some((path.strip_prefix(&root)?.to_owned(), node));
        let nodes: BTreeMap<String, Node> = self.nodes.into_iter().filter_map(inside).collect();
        let layout = Layout::of(nodes.keys().map(String::as_str));
        if let Some((path, _)) =
            nodes.iter().find(|(path, node)| layout.covers(path) && matches!(node, Node::Link))
        {
            return Err(format!("{path} is a link or a device; put the files themselves in the image"));
        }
        let files = nodes.into_iter().filter_map(|(path, node)| match node {
            Node::File(bytes) if layout.covers(&path) && is_release_file(&path) => {
                Some(SourceFile { path, bytes })
            }
            _ => None,
        });
        let files: Vec<SourceFile> = files.collect();
        limits::within(files.len(), limits::FILES, || {
            format!("the release has more than {} files", limits::FILES)
        })?;
        Ok(files)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// `path`, `path/`, `path -> symbolic target` or `path = hard target`. A file holds its own path.
    fn archive(entries: &[&str]) -> Vec<u8> {
        let mut builder = tar::Builder::new(Vec::new());
        for entry in entries {
            let (path, kind, target) = match entry.split(' ').collect::<Vec<_>>()[..] {
                [path, "->", target] => (path, EntryType::Symlink, target),
                [path, "=", target] => (path, EntryType::Link, target),
                _ if entry.ends_with('/') => (*entry, EntryType::Directory, ""),
                _ => (*entry, EntryType::Regular, ""),
            };
            let content = if kind.is_file() { path } else { "" };
            let mut header = tar::Header::new_gnu();
            header.as_old_mut().name[..path.len()].copy_from_slice(path.as_bytes());
            header.set_link_name_literal(target).unwrap();
            header.set_entry_type(kind);
            header.set_size(content.len() as u64);
            header.set_cksum();
            builder.append(&header, content.as_bytes()).unwrap();
        }
        builder.into_inner().unwrap()
    }

    fn stack(layers: &[&[&str]]) -> String {
        let mut tree = Tree::default();
        let added = layers.iter().try_for_each(|layer| tree.add_layer(None, 0, &archive(layer)[..]));
        match added.map_err(|error| error.to_string()).and_then(|()| tree.into_files()) {
            Ok(files) => files.iter().map(|file| file.path.as_str()).collect::<Vec<_>>().join(" "),
            Err(why) => why,
        }
    }

    #[test]
    fn upper_layers_hide_lower_ones() {
        let base = ["./a/1.yaml", "/a/2.yaml", "ab/3.yaml", "b/4.yaml", "b/.hidden.yaml", "README"];
        assert_eq!(stack(&[&base, &["a/", "a/.wh.1.yaml"]]), "a/2.yaml ab/3.yaml b/4.yaml");
        assert_eq!(stack(&[&base, &["a/5.yaml", "a/.wh..wh..opq"]]), "a/5.yaml ab/3.yaml b/4.yaml");
        assert_eq!(stack(&[&base, &[".wh.a", "b"]]), "ab/3.yaml");
        assert_eq!(stack(&[&["a.yaml", "b.yaml = a.yaml"]]), "a.yaml b.yaml");
    }

    #[test]
    fn nothing_leads_outside() {
        assert_eq!(stack(&[&["a/../../x.yaml"]]), "a/../../x.yaml leads outside the image");
        for link in
            ["x.yaml -> /etc/passwd", "x.yaml = ../etc/passwd", "x -> ../..", "x -> a", "x -> .hidden"]
        {
            assert!(stack(&[&["a/1.yaml", link]]).contains("is a link"), "{link}");
        }
        let system = ["etc/x.json -> /usr/x.json", "usr/x.json", "release-manifests/release-metadata"];
        assert_eq!(stack(&[&system]), "release-manifests/release-metadata");
    }

    #[test]
    fn a_layer_with_a_title_may_be_one_file() {
        let packed = zstd::encode_all(&archive(&["in.yaml"])[..], 0).unwrap();
        for (title, content, expected) in [
            (Some("./10-a/b.yaml"), &b"a: b"[..], "10-a/b.yaml"),
            (Some("release-metadata"), &[b'#'; 600], "release-metadata"),
            (Some("README.md"), b"text", ""),
            (Some("all.tar.zst"), &packed, "in.yaml"),
            (Some("all.yaml"), &archive(&["in.yaml"]), "in.yaml"),
            (Some("all.zip"), b"PK", "all.zip is not a plain, gzip or zstd tar archive"),
            (Some("../a.yaml"), b"a: b", "../a.yaml leads outside the image"),
            (None, &[0xff; 600], "it is not a plain, gzip or zstd tar archive"),
        ] {
            let mut tree = Tree::default();
            let found = match tree.add_layer(title, content.len() as u64, content) {
                Ok(()) => tree.into_files().unwrap().into_iter().map(|file| file.path).collect(),
                Err(error) => error.to_string(),
            };
            assert_eq!(found, expected);
        }
    }

    #[test]
    fn limits_hold_before_anything_is_read() {
        for (path, kind, size, expected) in [
            ("a.yaml", EntryType::Regular, 200 << 20, "larger than 32 MiB"),
            ("a.bin", EntryType::Regular, 5 << 30, "more than 4 GiB"),
            ("././@LongLink", EntryType::GNULongName, 3 << 30, "larger than 1 MiB"),
        ] {
            let mut header = tar::Header::new_gnu();
            header.set_path(path).unwrap();
            header.set_entry_type(kind);
            header.set_size(size);
            header.set_cksum();
            let error =
                Tree::default().add_layer(None, 0, header.as_bytes().chain(io::repeat(b'a'))).unwrap_err();
            assert!(error.to_string().contains(expected), "{error}");
        }
    }
}
