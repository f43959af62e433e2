//! Checks objects of Kubernetes' own kinds against their schemas, with no cluster at hand.
//!
//! Unknown fields pass, since the cluster may be newer than these schemas. Its dry run finds them.

use std::{
    collections::{HashMap, HashSet},
    sync::LazyLock,
};

use serde::Deserialize;
use serde_json::Value;

use crate::{
    api::{
        field_error::FieldErrors,
        object_id::{GroupKind, split_api_version},
    },
    util::{base64, json::Json},
};

/// `make generate` writes the file.
static KNOWN: LazyLock<Known> =
    LazyLock::new(|| serde_json::from_str(include_str!("builtin.json")).unwrap_or_default());

#[derive(Default, Deserialize)]
#[serde(bound(deserialize = "'de: 'static"))]
struct Known {
    kinds: Vec<Kind>,
    /// The type of each field of each type.
    types: HashMap<&'static str, HashMap<&'static str, &'static str>>,
}

#[derive(Deserialize)]
struct Kind {
    api_version: &'static str,
    name: &'static str,
    namespaced: bool,
    schema: &'static str,
}

impl Kind {
    fn group(&self) -> &'static str {
        split_api_version(self.api_version).0
    }
}

/// The fields that identify an item of a list, by the item's type. Server-side apply refuses repeats.
const LIST_KEYS: &[(&str, &[&str])] = &[
    ("core.v1.Container", &["name"]),
    ("core.v1.ContainerPort", &["containerPort", "protocol"]),
    ("core.v1.EnvVar", &["name"]),
    ("core.v1.HostAlias", &["ip"]),
    ("core.v1.ServicePort", &["port", "protocol"]),
    ("core.v1.TopologySpreadConstraint", &["topologyKey", "whenUnsatisfiable"]),
    ("core.v1.Volume", &["name"]),
    ("core.v1.VolumeDevice", &["devicePath"]),
    ("core.v1.VolumeMount", &["mountPath"]),
    ("admissionregistration.v1.MutatingWebhook", &["name"]),
    ("admissionregistration.v1.ValidatingWebhook", &["name"]),
];

/// What is known about one place in an object: a plain type, `[]T` for a list, `{}T` for a map, or the
/// name of a type with fields.
#[derive(Clone, Copy, PartialEq)]
pub struct Schema(&'static str);

const ANY: Schema = Schema("any");
/// Of other kinds, only the metadata is known.
const CUSTOM: Schema = Schema("custom");

impl Schema {
    pub fn of(object: &Value) -> Self {
        let known = KNOWN
            .kinds
            .iter()
            .find(|kind| object["apiVersion"] == kind.api_version && object["kind"] == kind.name);
        known.map_or(CUSTOM, |kind| Self(kind.schema))
    }

    /// `None` if this type lists its fields and lacks that one.
    fn known_field(self, key: &str) -> Option<Self> {
        match KNOWN.types.get(self.0) {
            Some(fields) => fields.get(key).copied().map(Self),
            None if self == CUSTOM && key == "metadata" => Some(Self("meta.v1.ObjectMeta")),
            None => Some(self.0.strip_prefix("{}").map_or(ANY, Self)),
        }
    }

    pub fn field(self, key: &str) -> Self {
        self.known_field(key).unwrap_or(ANY)
    }

    pub fn items(self) -> Self {
        self.0.strip_prefix("[]").map_or(ANY, Self)
    }

    /// False only if some type on the way lists its fields and lacks the pointer's.
    pub fn may_have(self, pointer: &str) -> bool {
        let step = |schema: Self, key: &str| {
            if schema.0.starts_with("[]") { Some(schema.items()) } else { schema.known_field(key) }
        };
        pointer.split('/').skip(1).try_fold(self, step).is_some()
    }

    /// Whether this type lists that field by name.
    pub fn lists(self, key: &str) -> bool {
        KNOWN.types.get(self.0).is_some_and(|fields| fields.contains_key(key))
    }

    pub fn is_text(self) -> bool {
        matches!(self.0, "string" | "base64")
    }

    fn fault(self, value: &Value) -> Option<String> {
        let (fits, expected) = match self.0 {
            "any" => return None,
            "base64" if value.is_string() => {
                let decodes = base64::decode(value.text()).is_some();
                return (!decodes).then(|| "is not valid base64".into());
            }
            "string" | "base64" => (value.is_string(), "a string"),
            "boolean" => (value.is_boolean(), "true or false"),
            "integer" => (value.as_f64().is_some_and(|number| number.fract() == 0.0), "an integer"),
            "number" => (value.is_number(), "a number"),
            list if list.starts_with("[]") => (value.is_array(), "a list"),
            _ => (value.is_object(), "a map"),
        };
        let hint =
            if self.is_text() && (value.is_boolean() || value.is_number()) { "; quote it" } else { "" };
        (!fits).then(|| format!("must be {expected}, not {}{hint}", type_name(value)))
    }
}

/// What is wrong with the spelling of a kind, which no server would ever serve.
pub fn misspelling((group, kind): GroupKind) -> Option<String> {
    match KNOWN.kinds.iter().find(|known| known.name.eq_ignore_ascii_case(kind) && known.group() == group) {
        Some(known) => (known.name != kind).then(|| format!("the kind is written {}", known.name)),
        None => kind
            .contains(|c: char| !c.is_ascii_alphanumeric() && c != '-')
            .then(|| format!("{kind:?} is not a valid kind")),
    }
}

pub fn is_namespaced((group, kind): GroupKind) -> Option<bool> {
    KNOWN
        .kinds
        .iter()
        .find(|known| known.name == kind && known.group() == group)
        .map(|known| known.namespaced)
}

/// `group/version/Kind` of each kind.
pub fn served_kinds() -> impl Iterator<Item = String> {
    KNOWN.kinds.iter().map(|kind| format!("{}/{}", kind.api_version, kind.name))
}

pub fn is_builtin_group(group: &str) -> bool {
    !group.contains('.') || KNOWN.kinds.iter().any(|known| known.group() == group)
}

/// Lists wrongly typed fields and repeated list items, and drops nulls, which mean "unset".
/// Messages never quote a value, because the object may be a Secret.
pub fn conform(object: &mut Value) -> FieldErrors {
    let mut faults = FieldErrors::default();
    walk(object, Schema::of(object), "", &mut faults);
    faults
}

/// What a value is, for a message that must not quote it.
pub fn type_name(value: &Value) -> &'static str {
    match value {
        Value::Null => "nothing",
        Value::Bool(_) => "a boolean",
        Value::Number(_) => "a number",
        Value::String(_) => "a string",
        Value::Array(_) => "a list",
        Value::Object(_) => "a map",
    }
}

fn walk(value: &mut Value, schema: Schema, path: &str, faults: &mut FieldErrors) {
    if let Some(fault) = schema.fault(value) {
        return faults.add(path, fault);
    }
    match value {
        _ if schema == ANY => {}
        Value::Object(map) => map.retain(|key, field| {
            let is_map = schema.0.starts_with("{}");
            match schema.known_field(key) {
                Some(inner) if field.is_null() && is_map && inner.is_text() => *field = "".into(),
                Some(inner) if field.is_null() && !is_map && (schema != CUSTOM || inner != ANY) => {
                    return false;
                }
                Some(inner) => walk(
                    field,
                    inner,
                    &if path.is_empty() { key.clone() } else { format!("{path}.{key}") },
                    faults,
                ),
                None => {}
            }
            true
        }),
        Value::Array(items) => {
            for (index, item) in items.iter_mut().enumerate() {
                walk(item, schema.items(), &format!("{path}[{index}]"), faults);
            }
            repeats(items, schema.items())
                .for_each(|key| faults.add(path, format_args!("{key} is listed twice")));
        }
        _ => {}
    }
}

fn repeats(items: &[Value], schema: Schema) -> impl Iterator<Item = String> {
    let keyed = LIST_KEYS.iter().find(|(name, _)| schema.0 == *name);
    let mut seen = HashSet::new();
    keyed
        .into_iter()
        .flat_map(move |(_, keys)| items.iter().map(|item| identity(item, keys)))
        .filter(move |key| !seen.insert(key.clone()))
}

fn identity(item: &Value, keys: &[&str]) -> String {
    let part = |key: &&str| match &item[*key] {
        Value::Null if *key == "protocol" => "protocol \"TCP\"".to_owned(),
        value => format!("{key} {value}"),
    };
    keys.iter().map(part).collect::<Vec<_>>().join(" with ")
}
