//! Predicts the result of an apply, so that a change of ownership can be tried as a dry run first.
//! The prediction is only ever a question to the server, which does the real merge.

use std::collections::{HashMap, HashSet};

use serde_json::Value;

use crate::apply::{
    cached_object::CachedObject,
    managed_fields::{
        field_set::{EMPTY, FieldSet, Path, assemble},
        ownership::Ownership,
    },
    request::{Applied, ApplyResult, Diff, Outcome},
};

/// The result of a write whose later steps a dry run cannot reach.
pub fn foresee(
    outcome: Option<Outcome>,
    live: &Value,
    desired: &Value,
    ownership: &Ownership,
    removal: Vec<Path>,
) -> Applied {
    let mut removed = ownership.dropped(desired);
    removal.iter().for_each(|path| removed.insert(path, &EMPTY));
    let after = predict(live, desired, &ownership.shape(), &removed);
    let is_same = CachedObject::of(live).content == CachedObject::of(&after).content;
    let outcome = outcome.unwrap_or(if is_same { Outcome::Unchanged } else { Outcome::Changed });
    let drift = ownership.drift(ownership, &removal);
    let diff = Some(Box::new(Diff { before: live.clone(), after }));
    Applied::Done(ApplyResult { drift, diff, ..ApplyResult::new(outcome, None) })
}

/// `live` without the subtrees in `removed`, and with `desired` laid over it.
/// `shape` is every manager's fields together.
pub fn predict(live: &Value, desired: &Value, shape: &FieldSet, removed: &FieldSet) -> Value {
    let (live_steps, desired_steps) = (shape.steps(live), shape.steps(desired));
    let is_mergeable = (live.is_object() && (desired.is_object() || desired.is_null()))
        || (live.is_array() && !live_steps.is_empty() && (desired.is_array() || desired.is_null()));
    if !is_mergeable {
        return if desired.is_null() { live.clone() } else { desired.clone() };
    }
    let existing: HashMap<&String, &Value> = live_steps.iter().map(|(step, value)| (step, *value)).collect();
    let stated: HashSet<&String> = desired_steps.iter().map(|(step, _)| step).collect();
    let merged = |step: &String, desired: &Value| {
        let live = existing.get(step).copied().unwrap_or(&Value::Null);
        (step.clone(), predict(live, desired, shape.child(step), removed.child(step)))
    };
    let kept = live_steps.iter().filter(|(step, _)| !stated.contains(step) && !removed.child(step).member);
    // A map that is not stated goes with its last field.
    let is_emptied = |(step, value): &(String, Value)| {
        !removed.child(step).is_empty() && value.as_object().is_some_and(|map| map.is_empty())
    };
    let kept = kept.map(|(step, _)| merged(step, &Value::Null)).filter(|child| !is_emptied(child));
    assemble(live, desired_steps.iter().map(|(step, value)| merged(step, value)).chain(kept))
}

/// The outermost parts of `live` that `desired` does not state, whoever owns them.
pub fn surplus(live: &Value, desired: &Value, shape: &FieldSet) -> Vec<Path> {
    let stated: HashMap<String, &Value> = shape.steps(desired).into_iter().collect();
    let below = |(step, value): (String, &Value)| {
        let paths = match stated.get(&step) {
            Some(desired) => surplus(value, desired, shape.child(&step)),
            None => vec![Path::new()],
        };
        paths.into_iter().map(move |rest| [vec![step.clone()], rest].concat())
    };
    shape.steps(live).into_iter().flat_map(below).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::apply::managed_fields::field_set::display;

    #[test]
    fn keyed_lists_merge_and_other_lists_are_replaced() {
        let shape = FieldSet::parse(&json!({"f:env": {r#"k:{"name":"A"}"#: {}}, "f:args": {}}));
        let live = json!({"env": [{"name": "A", "value": "1"}, {"name": "B"}, {"name": "C"}], "args": [1, 2], "x": 1});
        let desired = json!({"env": [{"name": "A", "from": "s"}], "args": [3]});
        let removed = FieldSet::parse(
            &json!({"f:env": {r#"k:{"name":"A"}"#: {"f:value": {}}, r#"k:{"name":"B"}"#: {}}}),
        );
        assert_eq!(
            predict(&live, &desired, &shape, &removed),
            json!({"env": [{"name": "A", "from": "s"}, {"name": "C"}], "args": [3], "x": 1})
        );
        let extra: Vec<String> = surplus(&live, &desired, &shape).iter().map(|path| display(path)).collect();
        assert_eq!(extra, ["env[A].value", "env[B]", "env[C]", "x"]);
    }
}
