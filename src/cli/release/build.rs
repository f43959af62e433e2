//! `mainstay release build`.

use std::{
    io::{ErrorKind, Write},
    path::{Path, PathBuf},
    str::FromStr,
    time::Duration,
};

use anyhow::Context;
use indicatif::{ProgressBar, ProgressStyle};

use super::lint;
use crate::{
    api::version::Version,
    build::{build, lock::Lock, output, release_file::ReleaseFile},
    manifest::{
        SourceFile, limits,
        problem::{Problem, Problems},
    },
    source::oci,
    util::{
        file,
        text::{counted, printable},
    },
};

#[derive(clap::Args)]
pub struct Arguments {
    /// The release.yaml. Its lock file lies beside it, with the extension .lock
    file: PathBuf,
    /// The release folder to write
    #[arg(long, value_name = "DIR")]
    out: PathBuf,
    /// The release's version, in place of the file's
    #[arg(long, value_parser = Version::from_str)]
    version: Option<Version>,
    /// Fetch every chart and URL anew, and pin what they are now
    #[arg(long)]
    update: bool,
    /// Refuse to change the lock file
    #[arg(long, conflicts_with = "update")]
    locked: bool,
    #[command(flatten)]
    registry: oci::Settings,
}

pub async fn execute(arguments: Arguments) -> anyhow::Result<()> {
    let bytes = file::read(&arguments.file, limits::BYTES)
        .with_context(|| format!("cannot read {}", arguments.file.display()))?;
    let mut file = ReleaseFile::parse(&arguments.file, bytes)?;
    file.metadata.version = arguments.version.or(file.metadata.version);
    let lock_path = arguments.file.with_extension("lock");
    let lock = if arguments.update { Lock::default() } else { read_lock(&lock_path)? };

    let style = ProgressStyle::with_template("{spinner} Rendering {pos}/{len}")?;
    let bar = ProgressBar::new(file.components.len() as u64).with_style(style);
    bar.enable_steady_tick(Duration::from_millis(100));
    let on_rendered = |name: &str, objects: usize| {
        bar.suspend(|| drop(writeln!(std::io::stderr(), "Rendered {name}: {}", counted(objects, "object"))));
        bar.inc(1);
    };
    let built = build(file, lock.clone(), arguments.registry, on_rendered).await;
    bar.finish_and_clear();
    let built = built?;

    let is_lock_stale = built.lock != lock || (arguments.update && lock_path.exists());
    if is_lock_stale && arguments.locked {
        let fault = "does not pin what the release fetches; build without --locked, and commit it";
        return Err(Problems::from(Problem::in_file(&lock_path.display().to_string(), fault)).into());
    }
    output::write(&arguments.out, &built.files)?;
    if is_lock_stale {
        std::fs::write(&lock_path, built.lock.text()?)
            .with_context(|| format!("cannot write {}", lock_path.display()))?;
    }
    built.notes.iter().try_for_each(|note| writeln!(std::io::stdout(), "note: {}", printable(note)))?;
    lint::describe(&built.release, false)
}

fn read_lock(path: &Path) -> anyhow::Result<Lock> {
    match file::read(path, limits::BYTES) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(Lock::default()),
        read => {
            let bytes = read.with_context(|| format!("cannot read {}", path.display()))?;
            Ok(Lock::parse(&SourceFile { path: path.display().to_string(), bytes })
                .map_err(Problems::from)?)
        }
    }
}
