//! Which moves between versions need `force`.

use std::cmp::Ordering;

use crate::{
    api::{cluster_version::HistoryEntry, version::Version},
    controllers::cluster_version::inventory::history::completed,
    util::text::some_of,
};

/// Whether the move raises the major or minor version, which `Upgradeable=False` forbids.
pub fn is_minor_step(current: &Version, target: &Version) -> bool {
    current
        .semver()
        .zip(target.semver())
        .is_some_and(|(from, to)| (from.major, from.minor) < (to.major, to.minor))
}

/// Whether the move goes back to the last Completed version from another one.
pub fn is_rollback(history: &[HistoryEntry], target: &Version) -> bool {
    history.first().is_some_and(|current| {
        completed(history).find(|version| **version != current.version) == Some(target)
    })
}

/// `previous` lists the versions that may upgrade to the target; empty allows all.
pub fn check(history: &[HistoryEntry], target: &Version, previous: &[Version]) -> Result<(), String> {
    let Some(current) = history.first().map(|entry| &entry.version) else { return Ok(()) };
    if current == target || is_rollback(history, target) {
        return Ok(());
    }
    // A name such as `nightly` in between must not open the way down.
    let ordered = history.iter().map(|entry| &entry.version).find(|version| version.semver().is_some());
    if let Some(higher) = ordered.filter(|ordered| target.precedence(ordered) == Some(Ordering::Less)) {
        return Err(format!("{target} is lower than {higher} and is not the last Completed version"));
    }
    // A version that never completed may not have run its migrations.
    let Some(origin) = completed(history).next().filter(|origin| *origin != target) else { return Ok(()) };
    if previous.is_empty() || previous.contains(origin) {
        return Ok(());
    }
    Err(format!("{target} upgrades only from {}, not from {origin}", some_of(previous, 10, ", ")))
}

#[cfg(test)]
mod tests {
    use jiff::Timestamp;

    use super::*;
    use crate::controllers::cluster_version::inventory::history::tests::record;

    #[test]
    fn going_down_is_allowed_only_to_the_last_completed_version() {
        let mut history = Vec::new();
        for version in ["1.0.0", "v1.9", "1.10.0"] {
            record(&mut history, version, Timestamp::UNIX_EPOCH, Some(Timestamp::UNIX_EPOCH));
        }
        assert_eq!(check(&history, &"v1.9".into(), &[]), Ok(()));
        assert_eq!(check(&history, &"1.9".into(), &[]), Ok(()));
        assert_eq!(check(&history, &"nightly".into(), &[]), Ok(()));
        assert!(check(&history, &"1.0.0".into(), &[]).unwrap_err().contains("lower than 1.10.0"));

        record(&mut history, "2.0.0", Timestamp::UNIX_EPOCH, None);
        assert_eq!(check(&history, &"1.10.0".into(), &[]), Ok(()));
        assert!(check(&history, &"v1.9".into(), &[]).unwrap_err().contains("lower than 2.0.0"));
        assert_eq!(check(&history, &"2.0.1".into(), &["v1.10.0".into()]), Ok(()));
        assert_eq!(
            check(&history, &"3.0.0".into(), &["2.0.0".into()]).unwrap_err(),
            "3.0.0 upgrades only from 2.0.0, not from 1.10.0"
        );

        record(&mut history, "nightly", Timestamp::UNIX_EPOCH, Some(Timestamp::UNIX_EPOCH));
        assert!(check(&history, &"1.0.0".into(), &[]).unwrap_err().contains("lower than 2.0.0"));
    }
}
