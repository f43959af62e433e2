//! Where `rollback` goes.

use super::target::Aim;
use crate::{
    api::cluster_version::{ClusterVersion, HistoryEntry, HistoryState, Update},
    version,
};

/// The last completed release before the request. After a refusal, that is the one still held.
pub fn way_back(object: &ClusterVersion) -> Aim {
    let (status, asked) = (object.status.clone().unwrap_or_default(), &object.spec.desired_update);
    let is_accepted = status.is_true("ReleaseAccepted");
    let is_rolling = status.stages.iter().any(|stage| !stage.started) || status.is_true("Progressing");
    let is_settled = is_accepted && !is_rolling && status.observed_generation == object.metadata.generation;
    let Some(newest) = status.history.first() else {
        return Aim::Barred("no release has been accepted, so there is nothing to go back to".into());
    };
    let is_done = newest.state == HistoryState::Completed;
    // A pipeline that repeats the command must not end on the release that it left.
    let entry = match (has_gone_back(&status.history), is_settled && is_done) {
        (true, true) => return Aim::UpToDate,
        (true, false) => Some(newest),
        (false, true) => completed(&status.history).find(|entry| entry.version != newest.version),
        (false, false) => completed(&status.history).next(),
    };
    let Some(entry) = entry else {
        return Aim::Barred("no earlier release has completed, so there is nothing to go back to".into());
    };
    let is_named = asked.version.as_ref().is_none_or(|version| *version == entry.version)
        && (asked.image.is_none() || asked.image == entry.image || (is_accepted && is_done));
    if is_named && !is_settled && (is_done || !is_accepted) {
        return Aim::Barred(format!(
            "the spec already names {}; undo the change to its values, overrides or other fields",
            entry.version
        ));
    }
    Aim::At(in_form_of(asked, entry, &status.history))
}

fn completed(history: &[HistoryEntry]) -> impl Iterator<Item = &HistoryEntry> {
    history.iter().filter(|entry| entry.state == HistoryState::Completed)
}

/// Whether the newest entry is a return from a higher version.
fn has_gone_back(history: &[HistoryEntry]) -> bool {
    let [newest, left, earlier @ ..] = history else { return false };
    let is_lower = version::parse(&newest.version)
        .zip(version::parse(&left.version))
        .is_some_and(|(to, from)| to < from);
    is_lower && completed(earlier).next().is_some_and(|entry| entry.version == newest.version)
}

/// Adds no field that the spec can do without: a later `kubectl apply` would leave it in place.
fn in_form_of(asked: &Update, entry: &HistoryEntry, history: &[HistoryEntry]) -> Update {
    let namesake = history.iter().find(|other| other.version == entry.version);
    let twin = history.iter().find(|other| other.image == entry.image);
    let follows_channel =
        asked.image.is_none() && history.first().is_some_and(|newest| newest.image.is_some());
    let version_suffices = follows_channel && namesake.is_some_and(|namesake| namesake.image == entry.image);
    let image_suffices = asked.version.is_none()
        && entry.image.is_some()
        && twin.is_some_and(|twin| twin.version == entry.version);
    Update {
        version: (!image_suffices).then(|| entry.version.clone()),
        image: entry.image.clone().filter(|_| !version_suffices),
        force: false,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    /// `history` is newest first; `2?` is Partial, and `2@b` has the image `b`.
    fn aim(asked: Value, state: &str, history: &str) -> Value {
        let time = "2026-01-01T00:00:00Z";
        let entry = |word: &str| {
            let mut parts = word.trim_end_matches('?').split('@');
            let state = if word.ends_with('?') { "Partial" } else { "Completed" };
            json!({"version": parts.next(), "image": parts.next(), "state": state, "startedTime": time})
        };
        let condition = |kind: &str, holds: bool| json!({"type": kind, "status": if holds { "True" } else { "False" }, "reason": "", "message": "", "lastTransitionTime": time});
        let conditions =
            [condition("ReleaseAccepted", state != "refused"), condition("Progressing", state == "rolling")];
        let status =
            json!({"history": history.split(' ').map(entry).collect::<Vec<_>>(), "conditions": conditions});
        let object = json!({"metadata": {}, "spec": {"desiredUpdate": asked}, "status": status});
        match way_back(&serde_json::from_value(object).unwrap()) {
            Aim::At(update) => json!(update),
            Aim::UpToDate => json!("stays"),
            _ => json!("barred"),
        }
    }

    #[test]
    fn going_back_twice_is_going_back_once() {
        let to = |version: &str| json!({"version": version});
        for (asked, state, history, expected) in [
            ("2", "settled", "2 1 0", to("1")),
            ("2", "rolling", "2? 1 0", to("1")),
            ("3", "refused", "2 1", to("2")),
            ("1", "rolling", "1? 2 1 0", to("1")),
            ("1", "settled", "1 2 1 0", json!("stays")),
            ("1", "settled", "1 2? 1 0", json!("stays")),
            ("2", "refused", "1 2? 1 0", to("1")),
            ("2", "settled", "2 1 2 1", to("1")),
            ("0", "rolling", "0? 2 1 0", to("2")),
            ("1", "settled", "1", json!("barred")),
            ("2", "rolling", "2 1", json!("barred")),
        ] {
            assert_eq!(aim(to(asked), state, history), expected, "{asked}, {state}: {history}");
        }
    }

    #[test]
    fn the_request_keeps_its_form_where_that_names_the_release() {
        for (asked, history, expected) in [
            (json!({"image": "b"}), "2@b 1@a", json!({"image": "a"})),
            (json!({"version": "2"}), "2@b 1@a", json!({"version": "1"})),
            (json!({"version": "2", "image": "b"}), "2@b 1@a", json!({"version": "1", "image": "a"})),
            (json!({"image": "b"}), "2@b 1", json!({"version": "1"})),
            (json!({"version": "2"}), "2 1@a", json!({"version": "1", "image": "a"})),
            (json!({"version": "2"}), "2@b 1@c? 1@a", json!({"version": "1", "image": "a"})),
        ] {
            assert_eq!(aim(asked, "settled", history), expected, "{history}");
        }
    }
}
