//! Which moves between versions need `force`.

use crate::{
    api::cluster_version::HistoryEntry,
    release::inventory::history::completed,
    text::some_of,
    version::{is_same, parse},
};

/// Whether the move raises the major or minor version, which `Upgradeable=False` forbids.
pub fn is_minor_step(current: &str, target: &str) -> bool {
    parse(current)
        .zip(parse(target))
        .is_some_and(|(from, to)| (from.major, from.minor) < (to.major, to.minor))
}

/// `previous` lists the versions that may upgrade to the target; empty allows all.
pub fn check(history: &[HistoryEntry], target: &str, previous: &[String]) -> Result<(), String> {
    let Some(current) = history.first().map(|entry| entry.version.as_str()) else { return Ok(()) };
    let last = completed(history).find(|version| *version != current);
    if current == target || last.is_some_and(|last| is_same(last, target)) {
        return Ok(());
    }
    if let (Some(from), Some(to)) = (parse(current), parse(target))
        && to.cmp_precedence(&from).is_lt()
    {
        return Err(format!("{target} is lower than {current} and is not the last Completed version"));
    }
    // A version that never completed may not have run its migrations.
    let Some(origin) = completed(history).next().filter(|origin| *origin != target) else { return Ok(()) };
    if previous.is_empty() || previous.iter().any(|allowed| is_same(allowed, origin)) {
        return Ok(());
    }
    Err(format!("{target} upgrades only from {}, not from {origin}", some_of(previous, 10, ", ")))
}

#[cfg(test)]
mod tests {
    use jiff::Timestamp;

    use super::*;
    use crate::release::inventory::history::tests::record;

    #[test]
    fn going_down_is_allowed_only_to_the_last_completed_version() {
        let mut history = Vec::new();
        for version in ["1.0.0", "v1.9", "1.10.0"] {
            record(&mut history, version, Timestamp::UNIX_EPOCH, Some(Timestamp::UNIX_EPOCH));
        }
        assert_eq!(check(&history, "v1.9", &[]), Ok(()));
        assert_eq!(check(&history, "1.9", &[]), Ok(()));
        assert_eq!(check(&history, "nightly", &[]), Ok(()));
        assert!(check(&history, "1.0.0", &[]).unwrap_err().contains("lower than 1.10.0"));

        record(&mut history, "2.0.0", Timestamp::UNIX_EPOCH, None);
        assert_eq!(check(&history, "1.10.0", &[]), Ok(()));
        assert!(check(&history, "v1.9", &[]).unwrap_err().contains("lower than 2.0.0"));
        assert_eq!(check(&history, "2.0.1", &["v1.10.0".into()]), Ok(()));
        assert_eq!(
            check(&history, "3.0.0", &["2.0.0".into()]).unwrap_err(),
            "3.0.0 upgrades only from 2.0.0, not from 1.10.0"
        );
    }
}
