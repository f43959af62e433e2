//! Where `rollback` goes.

use kube::ResourceExt;

use crate::api::cluster_version::{ClusterVersion, ConditionType, HistoryEntry, HistoryState, Update};

/// Holds the request that `rollback` made, since the history cannot tell it from any other.
pub const MARK: &str = "mainstay.dev/rolled-back-to";

pub fn mark(update: &Update) -> String {
    [update.version.as_deref(), update.image.as_deref()].into_iter().flatten().collect::<Vec<_>>().join(" ")
}

/// The last completed release before the request. After a refusal, that is the one still held.
pub fn rollback_target(object: &ClusterVersion) -> Result<Update, String> {
    let (status, asked) = (object.status.clone().unwrap_or_default(), &object.spec.desired_update);
    // A pipeline that repeats the command must neither go further nor end on the release that it left.
    if object.annotations().get(MARK) == Some(&mark(asked)) {
        return Ok(Update { force: false, ..asked.clone() });
    }
    // New values that are waiting have changed nothing, so it is the version that is unwanted.
    let is_accepted = status.is_true(ConditionType::ReleaseAccepted) || status.has_waiting_values();
    let is_rolling =
        status.stages.iter().any(|stage| !stage.started) || status.is_true(ConditionType::Progressing);
    let is_settled = is_accepted && !is_rolling && status.observed_generation == object.metadata.generation;
    let Some(newest) = status.history.first() else {
        return Err("no release has been accepted, so there is nothing to go back to".into());
    };
    let is_done = newest.state == HistoryState::Completed;
    let mut completed = status.history.iter().filter(|entry| entry.state == HistoryState::Completed);
    let Some(entry) = completed.find(|entry| !(is_settled && is_done) || entry.version != newest.version)
    else {
        return Err("no earlier release has completed, so there is nothing to go back to".into());
    };
    let is_named = asked.version.as_ref().is_none_or(|version| *version == entry.version)
        && (asked.image.is_none() || asked.image == entry.image || (is_accepted && is_done));
    let is_same = |other: &HistoryEntry| (&other.version, &other.image) == (&entry.version, &entry.image);
    let has_failed_as_itself = status.is_rolled_back(ConditionType::ReleaseAccepted)
        && asked.version.as_ref().is_none_or(|version| *version == entry.version)
        && status.history.get(1).is_some_and(is_same);
    if has_failed_as_itself || (is_named && !is_settled && (is_done || !is_accepted)) {
        if status.observed_generation != object.metadata.generation {
            return Err("the operator has not answered the last change of the spec; wait for that, or use `upgrade --to`".into());
        }
        let refusal = status.condition(ConditionType::Ready).filter(|_| !is_accepted);
        return Err(format!(
            "the spec already names {}; undo the change to its values, overrides or other fields if there was one, or name another version with `upgrade --to`{}",
            entry.version,
            refusal.map_or(String::new(), |ready| format!(". {}", ready.message))
        ));
    }
    Ok(in_form_of(asked, entry, &status.history))
}

/// A spec that names only an image keeps that form, or a later `kubectl apply` would leave the version behind.
fn in_form_of(asked: &Update, entry: &HistoryEntry, history: &[HistoryEntry]) -> Update {
    let twin = history.iter().find(|other| other.image.is_some() && other.image == entry.image);
    let image_suffices = asked.version.is_none() && twin.is_some_and(|twin| twin.version == entry.version);
    Update {
        version: (!image_suffices).then(|| entry.version.clone()),
        image: entry.image.clone(),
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
        let condition = |kind: &str, holds: bool| json!({"type": kind, "status": if holds { "True" } else { "False" }, "reason": state, "message": "", "lastTransitionTime": time});
        let conditions = [
            condition("ReleaseAccepted", !["refused", "RolledBack"].contains(&state)),
            condition("Progressing", state == "rolling"),
        ];
        let status =
            json!({"history": history.split(' ').map(entry).collect::<Vec<_>>(), "conditions": conditions});
        let object = json!({"metadata": {}, "spec": {"desiredUpdate": asked}, "status": status});
        rollback_target(&serde_json::from_value(object).unwrap())
            .map_or(json!("barred"), |update| json!(update))
    }

    #[test]
    fn the_way_back_is_the_last_completed_release_before_the_request() {
        let to = |version: &str| json!({"version": version});
        for (asked, state, history, expected) in [
            ("2", "settled", "2 1 0", to("1")),
            ("2", "rolling", "2? 1 0", to("1")),
            ("3", "refused", "2 1", to("2")),
            ("2", "RolledBack", "1 2? 1 0", to("1")),
            ("2", "RolledBack", "1 1 2? 1", to("1")),
            ("2", "settled", "2 1 2 1", to("1")),
            ("0", "rolling", "0? 2 1 0", to("2")),
            ("1", "settled", "1", json!("barred")),
            ("2", "rolling", "2 1", json!("barred")),
        ] {
            assert_eq!(aim(to(asked), state, history), expected, "{asked}, {state}: {history}");
        }
        // New values failed, under a tag that the history knows only by its digest.
        assert_eq!(aim(json!({"image": "tag"}), "RolledBack", "1@a 1@a"), "barred");
    }

    #[test]
    fn the_request_keeps_its_form_where_that_names_the_release() {
        for (asked, history, expected) in [
            (json!({"image": "b"}), "2@b 1@a", json!({"image": "a"})),
            (json!({"version": "2", "image": "b"}), "2@b 1@a", json!({"version": "1", "image": "a"})),
            (json!({"image": "b"}), "2@b 1", json!({"version": "1"})),
            (json!({"version": "2"}), "2 1@a", json!({"version": "1", "image": "a"})),
        ] {
            assert_eq!(aim(asked, "settled", history), expected, "{history}");
        }
    }
}
