//! Keeps what a controller adds to an atomic list or map.
//!
//! Such a field has one value and no owners for its parts. To keep an addition mainstay must apply it, and
//! then the object no longer shows which part is whose. So an annotation records the additions.

use std::collections::{BTreeMap, HashMap};

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::Subject;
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
            (Some(_), Some(_)) if live == desired => return None,
            (Some(manager), Some(_)) => manager,
            (None, Some(_)) if self.ours.at(path).member => &recorded?.manager,
            _ => {
                let recorded = recorded.filter(|recorded| !recorded.added.is_null())?;
                add(desired, &recorded.added);
                return Some(Extension { stated, ..recorded.clone() });
            }
        };
        *desired = live.clone();
        Some(Extension { path: path.clone(), manager: manager.into(), stated, added: added? })
    }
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
                let more = surplus(value, live.get(key).unwrap_or(&Value::Null))?;
                added.extend((!more.is_null()).then(|| (key.clone(), more)));
            }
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
fn add(stated: &mut Value, added: &Value) {
    match (stated, added) {
        (Value::Object(stated), Value::Object(added)) => {
            for (key, value) in added {
                stated.entry(key).and_modify(|own| add(own, value)).or_insert_with(|| value.clone());
            }
        }
        (Value::Array(stated), Value::Array(added)) => {
            let is_new = |item: &&Value| stated.iter().all(|own| surplus(own, item).is_none());
            let new: Vec<Value> = added.iter().filter(is_new).cloned().collect();
            stated.extend(new);
        }
        _ => {}
    }
}
