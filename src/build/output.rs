//! The files of a built release, and writing them without harm to anyone's own.

use std::{collections::BTreeMap, io, path::Path, time::Duration};

use serde_json::{Value, json};

use crate::{
    manifest::{
        SourceFile,
        emit::value_to_yaml,
        metadata::{Metadata, PLAIN_METADATA},
        problem::{Problem, Problems},
    },
    source::folder,
};

pub const NAMESPACES: &str = "0-namespaces.yaml";
/// It also tells which files a later build may replace.
const HEADER: &str = "# Written by `mainstay release build`.";

/// `stages` has the objects of each file.
pub fn files(
    metadata: &Metadata,
    mut stages: BTreeMap<String, Vec<Value>>,
) -> Result<Vec<SourceFile>, Problems> {
    stages.insert(PLAIN_METADATA.into(), vec![json!(metadata)]);
    let file = |(path, objects): (String, Vec<Value>)| {
        let mut text = format!("{HEADER}\n");
        for object in &objects {
            text += "---\n";
            text += &value_to_yaml(object).map_err(|why| Problem::in_file(&path, why))?;
        }
        Ok(SourceFile { path, bytes: text.into() })
    };
    stages.into_iter().filter(|(_, objects)| !objects.is_empty()).map(file).collect()
}

/// Replaces what an earlier build left in the folder. Any other manifest there would join the release unseen.
pub fn write(folder: &Path, files: &[SourceFile]) -> Result<(), Problems> {
    let failed = |path: &Path, error: io::Error| {
        Problem::in_file(&path.display().to_string(), format!("cannot be written: {error}"))
    };
    std::fs::create_dir_all(folder).map_err(|error| failed(folder, error))?;
    let present = folder::read(folder, Duration::ZERO)?;
    if let Some(own) = present.iter().find(|file| !file.bytes.starts_with(HEADER.as_bytes())) {
        let path = folder.join(&own.path).display().to_string();
        return Err(Problem::in_file(
            &path,
            "was not written by a build; choose another --out, or move the file",
        )
        .into());
    }
    for SourceFile { path, bytes } in files {
        std::fs::write(folder.join(path), bytes).map_err(|error| failed(&folder.join(path), error))?;
    }
    for stale in present.iter().filter(|stale| files.iter().all(|file| file.path != stale.path)) {
        std::fs::remove_file(folder.join(&stale.path))
            .map_err(|error| failed(&folder.join(&stale.path), error))?;
    }
    Ok(())
}
