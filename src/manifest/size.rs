//! Whether an object will fit etcd and the operator's memory, once the API server has added `managedFields`.

use serde_json::Value;

use super::{builtin::is_builtin_group, limits};
use crate::{
    api::object_id::{CRD, GroupKind, SECRET},
    util::{json::Json, weight},
};

/// etcd's key, the UID, times, mainstay's label and the head of its `managedFields` entry.
const BOOKKEEPING_BYTES: usize = 2 << 10;
/// `"f:":{},` around a field's name.
const FIELD_BYTES: usize = 8;
/// `"k:{\"name\":\"\"}":{},` around an item's name.
const ITEM_BYTES: usize = 23;
/// `".":{},` says that a map is itself owned.
const MAP_BYTES: usize = 7;

#[derive(Default)]
struct Size {
    bytes: usize,
    weight: usize,
}

/// `json_bytes` is the length of the object's text.
pub fn check(kind: GroupKind, object: &Value, json_bytes: usize) -> Result<(), String> {
    let mut size = Size { bytes: BOOKKEEPING_BYTES, weight: weight::of(object) };
    size.bytes += if kind == CRD || !is_builtin_group(kind.0) {
        json_bytes
    } else if kind == SECRET {
        protobuf_bytes(object) - protobuf_bytes(&object["data"]) / 4
    } else {
        protobuf_bytes(object) - protobuf_bytes(&object["binaryData"]) / 4
    };
    // A CRD's schemas lie in a list that is owned as a whole.
    size.add_managed_fields(if kind == CRD { &object["metadata"] } else { object });
    limits::within(size.bytes, limits::OBJECT_BYTES, || {
        format!(
            "the object would take about {} KiB with its managedFields, and etcd stores at most {} KiB",
            size.bytes.div_ceil(1 << 10),
            limits::OBJECT_BYTES >> 10
        )
    })?;
    limits::check_weight(size.weight)
}

/// Kubernetes stores its own kinds as protobuf, which has no escapes.
fn protobuf_bytes(value: &Value) -> usize {
    match value {
        Value::String(text) => 2 + text.len(),
        Value::Array(items) => items.iter().map(protobuf_bytes).sum(),
        // Nothing here tells a key that is stored from the name of a field.
        Value::Object(map) => map.iter().map(|(key, value)| 4 + key.len() + protobuf_bytes(value)).sum(),
        _ => 2,
    }
}

impl Size {
    /// Only a schema knows which lists are keyed, so every list of maps counts as one.
    fn add_managed_fields(&mut self, value: &Value) {
        if let Some(map) = value.as_object().filter(|map| !map.is_empty()) {
            self.bytes += MAP_BYTES;
            self.weight += weight::MAP + 2 * weight::SLOT;
            for (key, field) in map {
                self.add_step(FIELD_BYTES + key.len(), field);
            }
        }
        for item in value.items().iter().filter(|item| item.is_object()) {
            self.add_step(ITEM_BYTES + item["name"].text().len(), item);
        }
    }

    fn add_step(&mut self, bytes: usize, below: &Value) {
        self.bytes += bytes;
        self.weight += 2 * weight::SLOT + bytes;
        self.add_managed_fields(below);
    }
}
