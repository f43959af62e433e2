//! `status.history`.

use super::Progress;
use crate::api::{
    cluster_version::{HistoryEntry, HistoryState},
    version::Version,
};

const LIMIT: usize = 100;

/// Makes the newest entry tell of this rollout. Repeating the call changes nothing, so history
/// catches up with the inventory after a crash.
pub fn record(history: &mut Vec<HistoryEntry>, rollout: HistoryEntry) {
    let is_same = |newest: &HistoryEntry| {
        (&newest.version, &newest.image) == (&rollout.version, &rollout.image)
            && (rollout.rollback_reason.is_none() || newest.started_time == rollout.started_time)
    };
    match history.first_mut() {
        Some(newest) if is_same(newest) => {
            newest.verified |= rollout.verified;
            newest.forced |= rollout.forced;
            newest.auto_update_from = rollout.auto_update_from;
            newest.fingerprint = rollout.fingerprint.or(newest.fingerprint.take());
            newest.waived.extend(rollout.waived);
            newest.waived.sort();
            newest.waived.dedup();
            if newest.state == HistoryState::Partial {
                (newest.state, newest.completion_time) = (rollout.state, rollout.completion_time);
            }
        }
        superseded => {
            if let Some(superseded) = superseded {
                superseded.completion_time.get_or_insert(rollout.started_time.clone());
            }
            history.insert(0, rollout);
        }
    }
    history.iter_mut().skip(2).for_each(|entry| entry.fingerprint = None);
    while history.len() > LIMIT {
        history.remove(least_useful(history));
    }
}

/// Says in the entry before the newest what it was waiting for, since its pods may be gone by now.
pub fn explain_interruption(history: &mut [HistoryEntry], progress: &Progress) {
    if let [newest, interrupted, ..] = history
        && newest.started_time.0 == progress.started
        && interrupted.state == HistoryState::Partial
        && interrupted.message.is_none()
    {
        interrupted.message = progress.interrupted.clone();
    }
}

/// Of the last rollout on record, or 0.
pub fn serial(history: &[HistoryEntry]) -> u64 {
    history.first().and_then(|newest| newest.fingerprint.as_ref()).map_or(0, |known| known.serial)
}

pub fn completed(history: &[HistoryEntry]) -> impl Iterator<Item = &Version> {
    history.iter().filter(|entry| entry.state == HistoryState::Completed).map(|entry| &entry.version)
}

/// Whether the move is to an earlier release than the last Completed one, or back to that from another.
pub fn is_going_back(history: &[HistoryEntry], target: &Version) -> bool {
    let (Some(current), Some(last)) = (history.first(), completed(history).next()) else { return false };
    if last == target {
        return current.version != *target;
    }
    // Names have no order but that in which they first came.
    let age = |version: &Version| history.iter().rposition(|entry| entry.version == *version);
    match target.precedence(last) {
        Some(order) if order.is_ne() => order.is_lt(),
        _ => age(target) > age(last),
    }
}

/// Whether the newest entry is an unfinished move back to this version.
pub fn is_on_the_way_back(history: &[HistoryEntry], target: &Version) -> bool {
    let [newest, earlier @ ..] = history else { return false };
    newest.version == *target && newest.state == HistoryState::Partial && is_going_back(earlier, target)
}

/// Whether the move goes back to a release that has completed here.
pub fn is_return(history: &[HistoryEntry], target: &Version) -> bool {
    is_going_back(history, target) && completed(history).any(|version| version == target)
}

/// Whether the cluster has been on this version or a higher one, and moved on. An unfinished upgrade has not left
/// the version that it would go back to.
pub fn has_left(history: &[HistoryEntry], version: &Version) -> bool {
    let Some(newest) = history.first().filter(|newest| newest.version != *version) else { return false };
    if completed(history).next() == Some(version) {
        return is_on_the_way_back(history, &newest.version);
    }
    history.iter().any(|entry| entry.version == *version) || is_going_back(history, version)
}

/// The oldest Partial entry, else the oldest; never the install or the five newest.
fn least_useful(history: &[HistoryEntry]) -> usize {
    let oldest = history.len() - 2;
    (5..=oldest).rev().find(|index| history[*index].state == HistoryState::Partial).unwrap_or(oldest)
}

#[cfg(test)]
pub mod tests {
    use jiff::Timestamp;
    use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
    use proptest::prelude::*;

    use super::*;

    pub fn record(
        history: &mut Vec<HistoryEntry>,
        version: &str,
        started: Timestamp,
        completed: Option<Timestamp>,
    ) {
        let state = if completed.is_some() { HistoryState::Completed } else { HistoryState::Partial };
        let (version, started_time, completion_time) = (version.into(), Time(started), completed.map(Time));
        super::record(
            history,
            HistoryEntry {
                state,
                version,
                started_time,
                completion_time,
                image: None,
                verified: false,
                rollback_reason: None,
                message: None,
                forced: false,
                waived: Vec::new(),
                auto_update_from: None,
                fingerprint: None,
            },
        );
    }

    /// `2?` is Partial.
    fn of(oldest_first: &str) -> Vec<HistoryEntry> {
        let (mut history, time) = (Vec::new(), Timestamp::UNIX_EPOCH);
        for word in oldest_first.split(' ') {
            record(&mut history, word.trim_end_matches('?'), time, (!word.ends_with('?')).then_some(time));
        }
        history
    }

    #[test]
    fn a_move_is_back_by_version_or_else_by_history() {
        for (oldest_first, target, expected) in [
            ("1 2", "1", true),
            ("1 3", "v2.0", true),
            ("1 2", "v2", false),
            ("1 2?", "1", true),
            ("1 3?", "2", false),
            ("1 2 1", "2", false),
            ("2?", "1", false),
            ("old new", "old", true),
            ("old new old", "new", false),
            ("old new", "newer", false),
            ("1.0.0+a 1.0.0+b", "1.0.0+a", true),
        ] {
            assert_eq!(
                is_going_back(&of(oldest_first), &target.into()),
                expected,
                "{oldest_first} to {target}"
            );
        }
    }

    #[test]
    fn a_version_is_left_once_another_has_completed_or_is_being_gone_back_to() {
        for (oldest_first, version, expected) in [
            ("1 2", "2", false),
            ("1 2", "3", false),
            ("1 2", "nightly", false),
            ("1 2", "1", true),
            ("1 3", "2", true),
            ("1 2?", "1", false),
            ("1 2 3?", "1", true),
            ("1 2 1", "2", true),
            ("1 2 1?", "2", true),
            ("1 2? 1", "2", true),
            ("old new", "old", true),
        ] {
            assert_eq!(has_left(&of(oldest_first), &version.into()), expected, "{version} in {oldest_first}");
        }
    }

    proptest! {
        #[test]
        fn history_is_bounded_ordered_and_true(steps in prop::collection::vec((0u8..6, prop::bool::weighted(0.5)), 1..400), rare: bool) {
            let mut history = Vec::new();
            let mut last_completed = None;
            for (second, (version, completes)) in steps.iter().enumerate() {
                let (version, now) = (Version::from(&*version.to_string()), Timestamp::from_second(second as i64).unwrap());
                let completes = *completes && (!rare || second < 3);
                record(&mut history, &version, now, completes.then_some(now));
                let once = history.clone();
                record(&mut history, &version, now, completes.then_some(now));
                prop_assert_eq!(&history, &once);
                prop_assert_eq!(&history[0].version, &version);
                last_completed = completes.then_some(version).or(last_completed);
                prop_assert_eq!(completed(&history).next(), last_completed.as_ref());
            }
            prop_assert!(history.len() <= LIMIT);
            prop_assert_eq!(history.last().unwrap().started_time.0.as_second(), 0);
            prop_assert!(history.is_sorted_by(|newer, older| newer.started_time.0 > older.started_time.0));
            prop_assert!(history.iter().skip(1).all(|entry| entry.completion_time.is_some()));
        }
    }
}
