//! Fills the index from files, for `mainstay admit`.

use serde_json::json;

use super::{
    Settings, Shared,
    cni::{cce, cce::Driver},
    kinds::{OWN_KINDS, SPREAD, TABLE, foreign_kinds},
};
use crate::{
    util::json::Json,
    webhook::offline::{Input, namespace_of},
};

/// `namespace` is mainstay's own.
pub fn load(settings: Settings, namespace: String, state: &[Input]) -> Result<Shared, String> {
    let (backend, mut shared) = (settings.cni, Shared::new(settings, namespace));
    let index = shared.index.get_mut();
    (index.synced, index.is_offline) = (true, true);
    if state.iter().any(|input| input.id.group_kind().0 == cce::V2) {
        index.set_driver(Driver::V2);
    }
    let kinds = [&OWN_KINDS[..], &foreign_kinds(backend)].concat();
    for Input { origin, id, object } in state {
        let Some(watched) = kinds.iter().find(|watched| watched.covers(id)) else { continue };
        let record = (watched.reduce)(object, backend);
        if record.is_none() && watched.kind.0 == SPREAD.kind.0 {
            return Err(format!("{origin}: {id} does not fit its schema; admit it to see why"));
        }
        index.set(&watched.id(namespace_of(id), id.name()), record);
    }
    // A Table stands for its children, unless they were given too.
    for Input { id, object, .. } in state.iter().filter(|input| input.id.is(TABLE.kind)) {
        for entry in object["spec"].items() {
            let (namespace, name) = (namespace_of(id), entry["name"].text());
            if index.spread(namespace, name).is_none() {
                let child = json!({"metadata": {"name": name}, "spec": entry});
                index.set(&SPREAD.id(namespace, name), (SPREAD.reduce)(&child, backend));
            }
        }
    }
    Ok(shared)
}
