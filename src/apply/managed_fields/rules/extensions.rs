//! Keeps what a controller adds to an atomic list or map.
//!
//! Such a field has one value and no owners for its parts. To keep an addition mainstay must apply it, and
//! then the object no longer shows which part is whose. So an annotation records the additions.

use std::collections::{BTreeMap, HashMap};

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::{Subject, placeholders::may_be_filled};
use crate::{
    api::EXTENDED_ANNOTATION,
    apply::managed_fields::{
        field_set::{EMPTY, FieldSet, Path},
        ownership::Ownership,
    },
    util::{digest::Digest, json::Json},
};

/// A quarter of what all of an object's annotations may hold.
const ANNOTATION_BYTES: usize = 64 << 10;

#[derive(Clone, Serialize, Deserialize)]
pub struct Extension {
    pub path: Path,
    pub manager: String,
    /// Of the manifest's value that it was added to.
    stated: Digest,
    added: Value,
    /// How many of a list's added items stand before the manifest's. `None` if some stand among them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    leading: Option<usize>,
}

/// Those that mainstay itself recorded.
pub fn recorded(live: &Value, ownership: &Ownership) -> Vec<Extension> {
    let is_ours =
        ownership.ours().at(&["f:metadata", "f:annotations", &format!("f:{EXTENDED_ANNOTATION}")]).member;
    let text = live["metadata"]["annotations"][EXTENDED_ANNOTATION].as_str().filter(|_| is_ours);
    text.and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default()
}

pub fn keep(desired: &mut Value, Subject { live, ownership, .. }: &Subject) {
    let recorded = recorded(live, ownership);
    let mut walk = Walk {
        recorded: recorded.iter().map(|extension| (&extension.path, extension)).collect(),
        controllers: ownership.of_controllers(),
        ours: ownership.ours(),
        shape: ownership.shape(),
        kept: BTreeMap::new(),
    };
    let mut places = FieldSet::default();
    walk.controllers.iter().for_each(|(_, fields)| places.add(fields));
    recorded.iter().for_each(|extension| places.insert(&extension.path, &EMPTY));
    places.children.remove("f:metadata");
    walk.visit(desired, live, &places, &mut Path::new());
    let record = serde_json::json!(walk.kept.values().collect::<Vec<_>>()).to_string();
    // Without the record, the controller has to add its part again after the next write.
    if !walk.kept.is_empty() && record.len() <= ANNOTATION_BYTES {
        desired.set(&["metadata", "annotations", EXTENDED_ANNOTATION], record.into());
    }
}

struct Walk<'a> {
    recorded: HashMap<&'a Path, &'a Extension>,
    controllers: Vec<(&'a str, FieldSet)>,
    ours: &'a FieldSet,
    shape: FieldSet,
    kept: BTreeMap<Path, Extension>,
}

impl Walk<'_> {
    fn visit(&mut self, desired: &mut Value, live: &Value, places: &FieldSet, path: &mut Path) {
        if places.children.is_empty() && places.member && self.shape.at(path).children.is_empty() {
            self.kept.extend(self.extend(desired, live, path).map(|extension| (path.clone(), extension)));
            return;
        }
        let live: HashMap<String, &Value> = places.steps(live).into_iter().collect();
        places.for_each_child(desired, |step, places, child| {
            path.push(step.into());
            self.visit(child, live.get(step).copied().unwrap_or(&Value::Null), places, path);
            path.pop();
        });
    }

    fn extend(&self, desired: &mut Value, live: &Value, path: &Path) -> Option<Extension> {
        if !desired.is_array() && !desired.is_object() {
            return None;
        }
        let (stated, recorded) = (Digest::of([desired.to_string()]), self.recorded.get(path).copied());
        let taker =
            self.controllers.iter().find(|(_, fields)| fields.at(path).member).map(|(manager, _)| *manager);
        // After a change of the manifest, what it dropped would look like an addition.
        let is_same_manifest = recorded.is_none_or(|recorded| recorded.stated == stated);
        let added = surplus(desired, live).filter(|_| is_same_manifest);
        let manager = match (taker, &added) {
            // Whoever puts back the manifest's own value ends the addition.
            (_, Some(_)) if live == desired => return None,
            (Some(manager), Some(_)) => manager,
            (None, Some(_)) if self.ours.at(path).member => &recorded?.manager,
            _ => {
                let recorded = recorded.filter(|recorded| !recorded.added.is_null())?;
                add(desired, &recorded.added, recorded.leading, path.last().map_or("", String::as_str));
                return Some(Extension { stated, ..recorded.clone() });
            }
        };
        let leading = start_of(desired.items(), live.items());
        *desired = live.clone();
        Some(Extension { path: path.clone(), manager: manager.into(), stated, added: added?, leading })
    }
}

/// Where the list has all of `run`, side by side.
fn start_of(run: &[Value], list: &[Value]) -> Option<usize> {
    let starts_at = |start: &usize| {
        run.iter().zip(list.iter().skip(*start)).all(|(own, item)| surplus(own, item).is_some())
    };
    (0..=list.len().checked_sub(run.len())?).find(starts_at)
}

/// What `live` has beyond `stated`, if it has all of that, in order. An item may have gained fields, as by a default.
fn surplus(stated: &Value, live: &Value) -> Option<Value> {
    match (stated, live) {
        (Value::Object(stated), Value::Object(live)) => {
            let mut added: Map<_, _> = live
                .iter()
                .filter(|(key, _)| !stated.contains_key(*key))
                .map(|(key, value)| (key.clone(), value.clone()))
                .collect();
            for (key, value) in stated {
                let found = live.get(key).unwrap_or(&Value::Null);
                let more =
                    surplus(value, found).or_else(|| may_be_filled(key, value).then(|| found.clone()))?;
                added.extend((!more.is_null()).then(|| (key.clone(), more)));
            }
            Some(if added.is_empty() { Value::Null } else { added.into() })
        }
        (Value::Array(stated), Value::Array(live)) if let Some(start) = start_of(stated, live) => {
            let added: Vec<Value> =
                live.iter().take(start).chain(live.iter().skip(start + stated.len())).cloned().collect();
            Some(if added.is_empty() { Value::Null } else { added.into() })
        }
        (Value::Array(stated), Value::Array(live)) => {
            let mut stated = stated.iter().peekable();
            let is_added = |item: &&Value| stated.next_if(|wanted| surplus(wanted, item).is_some()).is_none();
            let added: Vec<Value> = live.iter().filter(is_added).cloned().collect();
            stated.next().is_none().then(|| if added.is_empty() { Value::Null } else { added.into() })
        }
        // The server does not store what is empty.
        (_, Value::Null) if crate::util::json::is_empty(stated) => Some(Value::Null),
        _ => (stated == live).then_some(Value::Null),
    }
}

/// The manifest wins wherever it now has a say.
fn add(stated: &mut Value, added: &Value, leading: Option<usize>, name: &str) {
    match (stated, added) {
        (Value::Object(stated), Value::Object(added)) => {
            for (key, value) in added {
                match stated.get_mut(key).filter(|own| !may_be_filled(key, own)) {
                    Some(own) => add(own, value, None, key),
                    None => drop(stated.insert(key.clone(), value.clone())),
                }
            }
        }
        (Value::Array(stated), Value::Array(added)) => {
            let (before, after) = added.split_at(leading.unwrap_or(0).min(added.len()));
            let is_flag = |item: &Value| item.text().starts_with('-');
            let is_command_line =
                matches!(name, "f:args" | "f:command") || stated.iter().chain(added).any(is_flag);
            // A word of a command line means nothing without its neighbours, so they stay or go together.
            let new = |items: &[Value]| -> Vec<Value> {
                if is_command_line {
                    return if leading.is_some() && start_of(items, stated).is_none() {
                        items.into()
                    } else {
                        Vec::new()
                    };
                }
                items
                    .iter()
                    .filter(|item| stated.iter().all(|own| surplus(own, item).is_none()))
                    .cloned()
                    .collect()
            };
            *stated = [new(before), stated.clone(), new(after)].concat();
        }
        _ => {}
    }
}
