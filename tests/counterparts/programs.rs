//! The real programs, and the record of their answers that `make test` replays.

use std::path::{Path, PathBuf};

/// A file in the folder that the user named.
#[track_caller]
pub fn counterpart(name: &str) -> PathBuf {
    let folder =
        std::env::var("MAINSTAY_COUNTERPARTS").expect("these tests run under `make test-counterparts`");
    let path = Path::new(&folder).join(name);
    assert!(path.exists(), "{} is missing; CONTRIBUTING.md lists what the folder holds", path.display());
    path
}

/// Checks a file of `tests/data/recorded/` against what the real program said. `RECORD=1` writes it instead.
#[track_caller]
pub fn recorded(name: &str, answers: &str) {
    recorded_in_part(name, answers, str::to_owned);
}

/// The same where only a part of each line is the same from run to run.
#[track_caller]
pub fn recorded_in_part(name: &str, answers: &str, part: fn(&str) -> String) {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/data/recorded").join(name);
    if std::env::var("MAINSTAY_RECORD").is_ok_and(|wanted| !wanted.is_empty()) {
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(&path, answers).unwrap();
    }
    let stored = std::fs::read_to_string(&path).unwrap_or_default();
    let [stored, answers] = [&*stored, answers].map(|text| text.lines().map(part).collect::<Vec<_>>());
    let difference = stored.iter().zip(&answers).find(|(stored, said)| stored != said);
    assert!(
        stored == answers,
        "{name} is not what the program says now; RECORD=1 rewrites it: {difference:#?}"
    );
}
