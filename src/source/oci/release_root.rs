//! Where in an image the release is. `COPY rel /manifests` and `oras push REF rel` put it in a folder.

use crate::manifest::{
    Stage,
    metadata::{CVO_METADATA, PLAIN_METADATA, is_release_file},
};

/// Whether the file would belong to a release that starts at any of its folders.
pub fn may_matter(path: &str) -> bool {
    is_release_file(path)
        || path.rmatch_indices('/').take(2).any(|(slash, _)| is_release_file(path.split_at(slash + 1).1))
}

/// The folder to take off every path: empty, or ending in a slash.
///
/// `release push` writes no entries for folders, and its paths are already those of the release. So
/// only with `lists_folders` is a folder taken off on the evidence of stages alone.
pub fn find<'a>(paths: &[&'a str], lists_folders: bool) -> Result<&'a str, String> {
    let first = paths.first().copied().unwrap_or_default();
    let folders = first.match_indices('/').map(|(slash, _)| first.split_at(slash + 1).0);
    let common = folders.take_while(|folder| paths.iter().all(|path| path.starts_with(folder)));
    let roots: Vec<&str> = std::iter::once("").chain(common).collect();
    let inside = |root: &'a str| paths.iter().filter_map(move |path| path.strip_prefix(root));

    if let Some(root) =
        roots.iter().find(|root| inside(root).any(|path| [PLAIN_METADATA, CVO_METADATA].contains(&path)))
    {
        return Ok(root);
    }
    if let Some(stray) = paths.iter().find(|path| path.rsplit('/').next() == Some(PLAIN_METADATA)) {
        return Err(format!(
            "{stray} is not at the image's root, and there are manifests or links outside its folder"
        ));
    }
    // A level in a file's own name counts at any depth, so it says nothing about the root.
    let starts_stage = |path: &str| {
        !path.starts_with("0000_") && Stage::of(path.split('/').next().unwrap_or(path)) != Ok(Stage::Last)
    };
    Ok(roots.into_iter().find(|root| lists_folders && inside(root).any(starts_stage)).unwrap_or_default())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_folder_that_wraps_the_whole_release_is_taken_off() {
        for (paths, lists_folders, expected) in [
            ("rel/10-a/x.yaml rel/release-metadata", false, Some("rel/")),
            ("opt/1-rel/a.yaml opt/1-rel/release-metadata", true, Some("opt/1-rel/")),
            ("rel/release-manifests/a.yaml rel/release-manifests/release-metadata", true, Some("rel/")),
            ("release-manifests/a.yaml release-manifests/release-metadata", true, Some("")),
            ("release-metadata setup/10-a.yaml setup/release-metadata", true, Some("")),
            ("manifests/10-a.yaml manifests/b.yaml", true, Some("manifests/")),
            ("setup/10-a.yaml setup/20-b.yaml", false, Some("")),
            ("10-a/20-b.yaml 10-a/30-c.yaml", true, Some("")),
            ("a/10-x.yaml ab/20-y.yaml", true, Some("")),
            ("rel/0000_10_a.yaml rel/b.yaml", true, Some("")),
            ("etc/os.json rel/a.yaml rel/release-metadata", true, None),
            ("", true, Some("")),
        ] {
            assert_eq!(
                find(&paths.split_whitespace().collect::<Vec<_>>(), lists_folders).ok(),
                expected,
                "{paths}"
            );
        }
    }
}
