//! Derives `src/manifest/builtin.json` from k8s-openapi. Doing that in the operator would add megabytes to it.

use std::collections::BTreeMap;

use k8s_openapi::{
    ClusterResourceScope, NamespaceResourceScope, Resource,
    api::{
        admissionregistration::v1 as admission, apps::v1 as apps, autoscaling::v2 as autoscaling,
        batch::v1 as batch, core::v1 as core, networking::v1 as networking, policy::v1 as policy,
        rbac::v1 as rbac, scheduling::v1 as scheduling, storage::v1 as storage,
    },
    apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition,
    kube_aggregator::pkg::apis::apiregistration::v1::APIService,
};
use mainstay::util::json::Json;
use schemars::{JsonSchema, SchemaGenerator};
use serde_json::{Map, Value, json};

/// Its API version, its name, whether it is namespaced, and its type.
type Kind = Value;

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
    let schema = generator.subschema_for::<K>().to_value();
    json!([K::API_VERSION, K::KIND, K::Scope::NAMESPACED, schema])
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

/// Adds the types with fields that it refers to.
fn type_of(schema: &Value, definitions: &Map<String, Value>, types: &mut BTreeMap<String, Value>) -> String {
    if let Some(full) = schema["$ref"].text().strip_prefix("#/$defs/") {
        let (name, definition) = (short(full), &definitions[full]);
        // A CRD's schema is free-form where Kubernetes' own description of it is not.
        if name.ends_with(".JSONSchemaProps") {
            return "any".into();
        }
        let Some(fields) = definition["properties"].as_object() else {
            return type_of(definition, definitions, types);
        };
        if !types.contains_key(&name) {
            types.insert(name.clone(), Value::Null);
            let fields =
                fields.iter().map(|(key, field)| (key, type_of(field, definitions, types))).collect();
            types.insert(name.clone(), fields);
        }
        return name;
    }
    match schema["type"].text() {
        "array" => format!("[]{}", type_of(&schema["items"], definitions, types)),
        "object" => format!("{{}}{}", type_of(&schema["additionalProperties"], definitions, types)),
        "string" if schema["format"] == "byte" => "base64".into(),
        "" => "any".into(),
        plain => plain.into(),
    }
}

/// `core.v1.Pod`.
fn short(full: &str) -> String {
    let parts: Vec<&str> = full.split('.').collect();
    parts[parts.len() - 3..].join(".")
}

#[test]
fn committed_schemas_are_current() {
    let mut generator = SchemaGenerator::default();
    let mut kinds: Vec<Kind> = KINDS.iter().map(|kind| kind(&mut generator)).collect();
    let (definitions, mut types) = (generator.take_definitions(false), BTreeMap::new());
    for kind in &mut kinds {
        kind[3] = type_of(&kind[3], &definitions, &mut types).into();
    }
    let kinds: Vec<String> = kinds.iter().map(ToString::to_string).collect();
    let types: Vec<String> = types.iter().map(|(name, fields)| format!("{name:?}:{fields}")).collect();
    let text = format!("{{\"kinds\":[\n{}\n],\"types\":{{\n{}\n}}}}\n", kinds.join(",\n"), types.join(",\n"));
    let file = concat!(env!("CARGO_MANIFEST_DIR"), "/src/manifest/builtin.json");
    if std::env::var_os("MAINSTAY_REGENERATE").is_some() {
        std::fs::write(file, &text).unwrap();
    }
    assert!(std::fs::read_to_string(file).unwrap() == text, "builtin.json is stale; run `make generate`");
}
