//! Which moves between versions need `force`.

use semver::Version;

use super::history::completed;
use crate::{api::cluster_version::HistoryEntry, text::some_of};

/// Tags are often written `v1.2.3` or `1.2`.
fn parse(text: &str) -> Option<Version> {
    let text = text.strip_prefix('v').unwrap_or(text);
    ["", ".0", ".0.0"].iter().find_map(|padding| Version::parse(&format!("{text}{padding}")).ok())
}

pub fn is_same(left: &str, right: &str) -> bool {
    left.trim_start_matches('v') == right.trim_start_matches('v')
}

/// `previous` lists the versions that may upgrade to the target; empty allows all.
pub fn check(history: &[HistoryEntry], target: &str, previous: &[String]) -> Result<(), String> {
    let Some(current) = history.first().map(|entry| entry.version.as_str()) else { return Ok(()) };
    if current == target || completed(history).find(|version| *version != current) == Some(target) {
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

    use super::{super::history::record, *};

    #[test]
    fn going_down_is_allowed_only_to_the_last_completed_version() {
        let mut history = Vec::new();
        for version in ["1.0.0", "v1.9", "1.10.0"] {
            record(&mut history, version, Timestamp::UNIX_EPOCH, Some(Timestamp::UNIX_EPOCH));
        }
        assert_eq!(check(&history, "v1.9", &[]), Ok(()));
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
