//! Converts an `apiextensions.k8s.io/v1beta1` CustomResourceDefinition, which no supported server accepts.

use serde_json::{Value, json};

use crate::util::json::Json;

const PRESERVE: &str = "x-kubernetes-preserve-unknown-fields";

pub fn convert(crd: &mut Value) {
    crd.set(&["apiVersion"], "apiextensions.k8s.io/v1".into());
    let Some(spec) = crd.get_mut("spec").filter(|spec| spec.is_object()) else { return };
    // v1beta1 kept unknown fields by default; pruning them now would lose users' data.
    let preserve = spec.remove_at("", "preserveUnknownFields") != Some(false.into());
    let only_version = spec.remove_at("", "version");
    if spec["versions"].items().is_empty() {
        spec.set(&["versions"], json!([{"name": only_version, "served": true, "storage": true}]));
    }
    if spec["scope"].is_null() {
        spec.set(&["scope"], "Namespaced".into());
    }
    for (shared, own) in [
        ("validation", "schema"),
        ("subresources", "subresources"),
        ("additionalPrinterColumns", "additionalPrinterColumns"),
    ] {
        let Some(value) = spec.remove_at("", shared) else { continue };
        for version in spec.items_mut("/versions").iter_mut().filter(|version| version[own].is_null()) {
            version.set(&[own], value.clone());
        }
    }
    for version in spec.items_mut("/versions") {
        convert_version(version, preserve);
    }
    if let Some(client) = spec.remove_at("/conversion", "webhookClientConfig") {
        let reviews = spec.remove_at("/conversion", "conversionReviewVersions").unwrap_or(json!(["v1beta1"]));
        spec.set(
            &["conversion", "webhook"],
            json!({"clientConfig": client, "conversionReviewVersions": reviews}),
        );
    }
    spec.remove_at("/conversion", "conversionReviewVersions");
}

fn convert_version(version: &mut Value, preserve: bool) {
    for column in version.items_mut("/additionalPrinterColumns") {
        if let Some(path) = column.remove_at("", "JSONPath") {
            column.set(&["jsonPath"], path);
        }
    }
    let mut schema = version.remove_at("/schema", "openAPIV3Schema").unwrap_or_default();
    schema.set(&["type"], "object".into());
    let metadata = schema.remove_at("/properties", "metadata");
    make_structural(&mut schema, preserve);
    // v1 lets a schema constrain only these two fields of the metadata.
    if let Some(metadata) = metadata {
        schema.set(&["properties", "metadata", "type"], "object".into());
        for key in ["name", "generateName"] {
            if let Some(mut rule) = metadata["properties"].get(key).cloned() {
                rule.set(&["type"], "string".into());
                schema.set(&["properties", "metadata", "properties", key], rule);
            }
        }
    }
    version.set(&["schema", "openAPIV3Schema"], schema);
}

/// v1 wants a type on every node and `items` on every array.
fn make_structural(schema: &mut Value, preserve: bool) {
    if !schema.is_object() || schema["x-kubernetes-int-or-string"] == true {
        return;
    }
    if schema["type"].is_null() {
        if schema["anyOf"] == json!([{"type": "integer"}, {"type": "string"}])
            || schema["anyOf"] == json!([{"type": "string"}, {"type": "integer"}])
        {
            schema.remove_at("", "anyOf");
            return schema.set(&["x-kubernetes-int-or-string"], true.into());
        } else if schema["properties"].is_object() {
            schema.set(&["type"], "object".into());
        } else if schema["items"].is_object() {
            schema.set(&["type"], "array".into());
        } else {
            schema.set(&[PRESERVE], true.into());
        }
    }
    if schema["type"] == "array" && schema["items"].is_null() {
        schema.set(&["items"], json!({}));
    }
    if preserve && schema["type"] == "object" && schema["additionalProperties"].is_null() {
        schema.set(&[PRESERVE], true.into());
    }
    for key in ["items", "additionalProperties"] {
        if let Some(child) = schema.get_mut(key) {
            make_structural(child, preserve);
        }
    }
    if let Some(Value::Object(properties)) = schema.get_mut("properties") {
        properties.values_mut().for_each(|child| make_structural(child, preserve));
    }
}
