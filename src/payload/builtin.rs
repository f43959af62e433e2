//! Checks objects of Kubernetes' own kinds against their schemas, with no cluster at hand.
//!
//! Unknown fields pass, since the cluster may be newer than these schemas. Its dry run finds them.

use std::{collections::HashSet, sync::OnceLock};

use base64::{Engine, prelude::BASE64_STANDARD};
use k8s_openapi::{
    ClusterResourceScope, NamespaceResourceScope, Resource,
    api::{
        admissionregistration::v1 as admission, apps::v1 as apps, autoscaling::v2 as autoscaling,
        batch::v1 as batch, core::v1 as core, networking::v1 as networking, policy::v1 as policy,
        rbac::v1 as rbac, scheduling::v1 as scheduling, storage::v1 as storage,
    },
    apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition,
    apimachinery::pkg::apis::meta::v1::ObjectMeta,
    kube_aggregator::pkg::apis::apiregistration::v1::APIService,
};
use schemars::{JsonSchema, SchemaGenerator};
use serde_json::{Map, Value, json};

use crate::{api::object_id::GroupKind, json::Json};

struct Kind {
    group_kind: GroupKind<'static>,
    api_version: &'static str,
    namespaced: bool,
    schema: Value,
}

struct Schemas {
    kinds: Vec<Kind>,
    /// What any other kind is checked against.
    metadata_only: Value,
    definitions: Map<String, Value>,
}

trait Scope {
    const NAMESPACED: bool;
}

impl Scope for ClusterResourceScope {
    const NAMESPACED: bool = false;
}

impl Scope for NamespaceResourceScope {
    const NAMESPACED: bool = true;
}

fn kind<K: Resource<Scope: Scope> + JsonSchema>(generator: &mut SchemaGenerator) -> Kind {
    Kind {
        group_kind: (K::GROUP, K::KIND),
        api_version: K::API_VERSION,
        namespaced: K::Scope::NAMESPACED,
        schema: generator.subschema_for::<K>().to_value(),
    }
}

const KINDS: &[fn(&mut SchemaGenerator) -> Kind] = &[
    kind::<APIService>,
    kind::<CustomResourceDefinition>,
    kind::<admission::MutatingWebhookConfiguration>,
    kind::<admission::ValidatingAdmissionPolicy>,
    kind::<admission::ValidatingAdmissionPolicyBinding>,
    kind::<admission::ValidatingWebhookConfiguration>,
    kind::<apps::DaemonSet>,
    kind::<apps::Deployment>,
    kind::<apps::ReplicaSet>,
    kind::<apps::StatefulSet>,
    kind::<autoscaling::HorizontalPodAutoscaler>,
    kind::<batch::CronJob>,
    kind::<batch::Job>,
    kind::<core::ConfigMap>,
    kind::<core::LimitRange>,
    kind::<core::Namespace>,
    kind::<core::PersistentVolume>,
    kind::<core::PersistentVolumeClaim>,
    kind::<core::Pod>,
    kind::<core::ResourceQuota>,
    kind::<core::Secret>,
    kind::<core::Service>,
    kind::<core::ServiceAccount>,
    kind::<networking::Ingress>,
    kind::<networking::IngressClass>,
    kind::<networking::NetworkPolicy>,
    kind::<policy::PodDisruptionBudget>,
    kind::<rbac::ClusterRole>,
    kind::<rbac::ClusterRoleBinding>,
    kind::<rbac::Role>,
    kind::<rbac::RoleBinding>,
    kind::<scheduling::PriorityClass>,
    kind::<storage::CSIDriver>,
    kind::<storage::StorageClass>,
];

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

fn schemas() -> &'static Schemas {
    static SCHEMAS: OnceLock<Schemas> = OnceLock::new();
    SCHEMAS.get_or_init(|| {
        let mut generator = SchemaGenerator::default();
        let kinds = KINDS.iter().map(|kind| kind(&mut generator)).collect();
        let metadata_only = json!({"properties": {"metadata": generator.subschema_for::<ObjectMeta>()}});
        let definitions = generator.take_definitions(false);
        // A CRD's schema is free-form where Kubernetes' own description of it is not.
        let definitions = definitions.into_iter().filter(|(name, _)| !name.ends_with(".JSONSchemaProps"));
        Schemas { kinds, metadata_only, definitions: definitions.collect() }
    })
}

/// What is wrong with the spelling of a kind, which no server would ever serve.
pub fn misspelling((group, kind): GroupKind) -> Option<String> {
    let mut kinds = schemas().kinds.iter().map(|known| known.group_kind);
    match kinds.find(|known| known.0 == group && known.1.eq_ignore_ascii_case(kind)) {
        Some((_, known)) => (known != kind).then(|| format!("the kind is written {known}")),
        None => kind
            .contains(|c: char| !c.is_ascii_alphanumeric() && c != '-')
            .then(|| format!("{kind:?} is not a valid kind")),
    }
}

pub fn is_namespaced(group_kind: GroupKind) -> Option<bool> {
    schemas().kinds.iter().find(|kind| kind.group_kind == group_kind).map(|kind| kind.namespaced)
}

/// Lists wrongly typed fields and repeated list items, and drops nulls, which mean "unset".
/// Messages never quote a value, because the object may be a Secret.
pub fn conform(object: &mut Value) -> Vec<String> {
    let mut faults = Vec::new();
    walk(object, Schema::of(object).0, "", &mut faults);
    faults
}

/// What is known about one place in an object.
#[derive(Clone, Copy)]
pub struct Schema<'a>(&'a Value);

impl<'a> Schema<'a> {
    pub fn of(object: &Value) -> Self {
        let schemas = schemas();
        let known = schemas
            .kinds
            .iter()
            .find(|kind| object["apiVersion"] == kind.api_version && object["kind"] == kind.group_kind.1);
        Self::resolve(known.map_or(&schemas.metadata_only, |kind| &kind.schema))
    }

    fn resolve(schema: &'a Value) -> Self {
        Self(match schema["$ref"].text().strip_prefix("#/$defs/") {
            Some(name) => schemas().definitions.get(name).unwrap_or(&Value::Null),
            None => schema,
        })
    }

    pub fn field(self, key: &str) -> Self {
        Self::resolve(self.0["properties"].get(key).unwrap_or(&self.0["additionalProperties"]))
    }

    pub fn items(self) -> Self {
        Self::resolve(&self.0["items"])
    }

    /// False only if the schema lists all fields on the way, and lacks one of the pointer's.
    pub fn may_have(self, pointer: &str) -> bool {
        let step = |schema: Self, key: &str| match schema.0["type"].text() {
            "array" => Some(schema.items()),
            "object" if schema.0["properties"].is_object() && schema.0["properties"].get(key).is_none() => {
                None
            }
            _ => Some(schema.field(key)),
        };
        pointer.split('/').skip(1).try_fold(self, step).is_some()
    }

    pub fn is_text(self) -> bool {
        self.0["type"] == "string"
    }
}

pub fn is_builtin_group(group: &str) -> bool {
    !group.contains('.') || schemas().kinds.iter().any(|kind| kind.group_kind.0 == group)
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

fn walk(value: &mut Value, schema: &Value, path: &str, faults: &mut Vec<String>) {
    let Schema(schema) = Schema::resolve(schema);
    if let Some(fault) = type_fault(value, schema) {
        faults.push(format!("{path}: {fault}"));
        return;
    }
    match value {
        Value::Object(map) => map.retain(|key, field| {
            let path = if path.is_empty() { key.clone() } else { format!("{path}.{key}") };
            match (schema["properties"].get(key), schema.get("additionalProperties")) {
                (Some(_), _) if field.is_null() => return false,
                (None, Some(values)) if field.is_null() && values["type"] == "string" => *field = "".into(),
                (Some(schema), _) | (None, Some(schema)) => walk(field, schema, &path, faults),
                (None, None) => {}
            }
            true
        }),
        Value::Array(items) => {
            for (index, item) in items.iter_mut().enumerate() {
                walk(item, &schema["items"], &format!("{path}[{index}]"), faults);
            }
            faults
                .extend(repeats(items, &schema["items"]).map(|key| format!("{path}: {key} is listed twice")));
        }
        _ => {}
    }
}

fn type_fault(value: &Value, schema: &Value) -> Option<String> {
    let (fits, expected) = match schema["type"].text() {
        "string" if value.is_string() && schema["format"] == "byte" => {
            let decodes = BASE64_STANDARD.decode(value.text().replace(['\r', '\n'], "")).is_ok();
            return (!decodes).then(|| "is not valid base64".into());
        }
        "string" => (value.is_string(), "a string"),
        "boolean" => (value.is_boolean(), "true or false"),
        "integer" => (value.as_f64().is_some_and(|number| number.fract() == 0.0), "an integer"),
        "number" => (value.is_number(), "a number"),
        "array" => (value.is_array(), "a list"),
        "object" => (value.is_object(), "a map"),
        _ => return None,
    };
    let found = type_name(value);
    let hint = if schema["type"] == "string" && (value.is_boolean() || value.is_number()) {
        "; quote it"
    } else {
        ""
    };
    (!fits).then(|| format!("must be {expected}, not {found}{hint}"))
}

fn repeats<'a>(items: &'a [Value], schema: &Value) -> impl Iterator<Item = String> + use<'a> {
    let keyed = LIST_KEYS.iter().find(|(name, _)| schema["$ref"].text().ends_with(name));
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
