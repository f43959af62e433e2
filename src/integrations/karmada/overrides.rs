//! The rules that a defaulted override policy must meet.

use std::collections::BTreeMap;

use serde::{Deserialize, de::IgnoredAny};

use super::{
    Version,
    kinds::Kind,
    policy::{Affinity, ResourceSelector},
    validation::{check_field_selector, check_namespaces},
};
use crate::{
    api::{
        field_error::{FieldErrors, parse},
        names::{is_label_key, is_label_value},
    },
    webhook::review::AdmissionRequest,
};

/// Kubernetes' limit on an object's annotations.
const ANNOTATION_BYTES: usize = 256 * 1024;

#[derive(Default, Deserialize)]
#[serde(default)]
struct Policy {
    spec: Spec,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    resource_selectors: Vec<ResourceSelector>,
    override_rules: Option<Vec<Rule>>,
    /// These two are the form from before `overrideRules`.
    target_cluster: Option<Affinity>,
    overriders: Overriders,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Rule {
    target_cluster: Affinity,
    overriders: Overriders,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Overriders {
    plaintext: Vec<IgnoredAny>,
    command_overrider: Vec<IgnoredAny>,
    args_overrider: Vec<IgnoredAny>,
    image_overrider: Vec<ImageOverrider>,
    labels_overrider: Vec<MetadataOverrider>,
    annotations_overrider: Vec<MetadataOverrider>,
    field_overrider: Vec<FieldOverrider>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ImageOverrider {
    predicate: Predicate,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Predicate {
    path: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct MetadataOverrider {
    value: BTreeMap<String, String>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct FieldOverrider {
    field_path: String,
    json: Vec<Patch>,
    yaml: Vec<Patch>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Patch {
    sub_path: String,
    operator: String,
    value: Option<IgnoredAny>,
}

impl Overriders {
    /// Upstream overlooks `fieldOverrider` here.
    fn is_empty(&self) -> bool {
        self.plaintext.is_empty()
            && self.command_overrider.is_empty()
            && self.args_overrider.is_empty()
            && self.image_overrider.is_empty()
            && self.labels_overrider.is_empty()
            && self.annotations_overrider.is_empty()
    }
}

pub fn check(kind: &Kind, request: &AdmissionRequest, version: Version) -> FieldErrors {
    let spec = match parse::<Policy>(&request.object) {
        Ok(policy) => policy.spec,
        Err(unreadable) => return unreadable,
    };
    let mut errors = FieldErrors::default();
    // Upstream's mutation drops an empty list, but only of the kind that it mutates.
    let has_rules =
        spec.override_rules.as_ref().is_some_and(|rules| !rules.is_empty() || kind.mutate.is_none());
    if let Some(target) = &spec.target_cluster {
        errors.check(!has_rules, "spec.targetCluster", "cannot be set together with overrideRules");
        check_field_selector(target, "spec.targetCluster", &mut errors);
    }
    errors.check(
        !has_rules || spec.overriders.is_empty(),
        "spec.overriders",
        "cannot be set together with overrideRules",
    );
    if version < Version::V1_16 && kind.mutate.is_some() {
        check_values_survive(&spec.overriders, "spec.overriders", &mut errors);
    }
    for (index, rule) in spec.override_rules.iter().flatten().enumerate() {
        let path = format!("spec.overrideRules[{index}]");
        check_field_selector(&rule.target_cluster, &format!("{path}.targetCluster"), &mut errors);
        let path = format!("{path}.overriders");
        check_overriders(&rule.overriders, &path, version, &mut errors);
        if version < Version::V1_16 && kind.mutate.is_some() {
            check_values_survive(&rule.overriders, &path, &mut errors);
        }
    }
    check_namespaces(&spec.resource_selectors, kind.confined_to(request, version), &mut errors);
    errors
}

/// Up to 1.15 the mutation drops an empty map, which the CRD then misses.
fn check_values_survive(overriders: &Overriders, path: &str, errors: &mut FieldErrors) {
    let lists =
        [("labels", &overriders.labels_overrider), ("annotations", &overriders.annotations_overrider)];
    for (name, list) in lists {
        for (index, overrider) in list.iter().enumerate() {
            let path = format!("{path}.{name}Overrider[{index}].value");
            errors.check(!overrider.value.is_empty(), &path, "must not be empty");
        }
    }
}

fn check_overriders(overriders: &Overriders, path: &str, version: Version, errors: &mut FieldErrors) {
    for (index, labels) in overriders.labels_overrider.iter().enumerate() {
        let path = format!("{path}.labelsOverrider[{index}].value");
        for (key, value) in &labels.value {
            errors.check(is_label_key(key), &path, &format!("{key:?} is not a valid label key"));
            errors.check(is_label_value(value), &path, &format!("{value:?} is not a valid label value"));
        }
    }
    for (index, annotations) in overriders.annotations_overrider.iter().enumerate() {
        let path = format!("{path}.annotationsOverrider[{index}].value");
        for key in annotations.value.keys() {
            let is_valid = is_label_key(&key.to_lowercase());
            errors.check(is_valid, &path, &format!("{key:?} is not a valid annotation key"));
        }
        let bytes: usize = annotations.value.iter().map(|(key, value)| key.len() + value.len()).sum();
        errors.check(bytes <= ANNOTATION_BYTES, &path, "must be 256 KiB or less");
    }
    for (index, image) in overriders.image_overrider.iter().enumerate() {
        check_pointer(
            &image.predicate.path,
            &format!("{path}.imageOverrider[{index}].predicate.path"),
            errors,
        );
    }
    for (index, field) in overriders.field_overrider.iter().enumerate() {
        check_field_overrider(field, &format!("{path}.fieldOverrider[{index}]"), version, errors);
    }
}

fn check_field_overrider(field: &FieldOverrider, path: &str, version: Version, errors: &mut FieldErrors) {
    let (has_json, has_yaml) = (!field.json.is_empty(), !field.yaml.is_empty());
    errors.check(!(has_json && has_yaml), path, "json and yaml exclude each other");
    errors.check(has_json || has_yaml || version < Version::V1_18, path, "needs json or yaml");
    check_pointer(&field.field_path, &format!("{path}.fieldPath"), errors);
    for (format, patches) in [("json", &field.json), ("yaml", &field.yaml)] {
        for (index, patch) in patches.iter().enumerate() {
            let path = format!("{path}.{format}[{index}]");
            check_pointer(&patch.sub_path, &format!("{path}.subPath"), errors);
            errors.check(
                patch.value.is_none() == (patch.operator == "remove"),
                &format!("{path}.value"),
                "must be set for add and replace, and not for remove",
            );
        }
    }
}

/// Upstream does not look at a pointer's escapes.
fn check_pointer(pointer: &str, path: &str, errors: &mut FieldErrors) {
    errors.check(pointer.is_empty() || pointer.starts_with('/'), path, "must be empty or start with /");
}
