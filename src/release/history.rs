//! `status.history`.

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;

use crate::api::cluster_version::{HistoryEntry, HistoryState};

const LIMIT: usize = 100;

/// Makes the newest entry tell of this rollout. Repeating the call changes nothing, so history
/// catches up with the inventory after a crash.
pub fn record(
    history: &mut Vec<HistoryEntry>,
    version: &str,
    started: Timestamp,
    completed: Option<Timestamp>,
) {
    if history.first().is_none_or(|newest| newest.version != version) {
        if let Some(superseded) = history.first_mut() {
            superseded.completion_time.get_or_insert(Time(started));
        }
        let (version, started_time) = (version.to_owned(), Time(started));
        let state = HistoryState::Partial;
        history
            .insert(0, HistoryEntry { state, version, started_time, completion_time: None, verified: false });
    }
    if let (Some(newest @ HistoryEntry { state: HistoryState::Partial, .. }), Some(time)) =
        (history.first_mut(), completed)
    {
        newest.state = HistoryState::Completed;
        newest.completion_time = Some(Time(time));
    }
    while history.len() > LIMIT {
        history.remove(least_useful(history));
    }
}

pub fn completed(history: &[HistoryEntry]) -> impl Iterator<Item = &str> {
    history.iter().filter(|entry| entry.state == HistoryState::Completed).map(|entry| entry.version.as_str())
}

/// The oldest Partial entry, else the oldest; never the install or the five newest.
fn least_useful(history: &[HistoryEntry]) -> usize {
    let oldest = history.len() - 2;
    (5..=oldest).rev().find(|index| history[*index].state == HistoryState::Partial).unwrap_or(oldest)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn history_is_bounded_ordered_and_true(steps in prop::collection::vec((0u8..6, prop::bool::weighted(0.5)), 1..400), rare: bool) {
            let mut history = Vec::new();
            let mut last_completed = None;
            for (second, (version, completes)) in steps.iter().enumerate() {
                let (version, now) = (version.to_string(), Timestamp::from_second(second as i64).unwrap());
                let completes = *completes && (!rare || second < 3);
                record(&mut history, &version, now, completes.then_some(now));
                let once = history.clone();
                record(&mut history, &version, now, completes.then_some(now));
                prop_assert_eq!(&history, &once);
                prop_assert_eq!(&history[0].version, &version);
                last_completed = completes.then_some(version).or(last_completed);
                prop_assert_eq!(completed(&history).next(), last_completed.as_deref());
            }
            prop_assert!(history.len() <= LIMIT);
            prop_assert_eq!(history.last().unwrap().started_time.0.as_second(), 0);
            prop_assert!(history.is_sorted_by(|newer, older| newer.started_time.0 > older.started_time.0));
            prop_assert!(history.iter().skip(1).all(|entry| entry.completion_time.is_some()));
        }
    }
}
