//! A PostgresSidecar, checked and reduced to what goes into a pod.

mod comparable;

use k8s_openapi::api::core::v1::{Container, Volume};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::{Value, json};

use super::inject;
use crate::{
    api::{
        field_error::{FieldErrors, parse},
        names::is_dns_label,
        postgres_sidecar::PostgresSidecarSpec,
        quantity,
    },
    util::{digest::Digest, json::Json},
};

pub use comparable::TABLESPACE;

/// A Cluster's annotations hold 256 KiB, and during a trial each of its definitions is in them twice.
const TEMPLATE_BYTES: usize = 12 << 10;
pub const MOST_PER_CLUSTER: usize = 8;
pub const PULL_POLICY_RULE: &str = "must be Always, IfNotPresent or Never";
const PROBES: [&str; 3] = ["readinessProbe", "startupProbe", "livenessProbe"];

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Template {
    pub containers: Vec<Value>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub volumes: Vec<Value>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub essential: bool,
}

impl Template {
    pub fn of(object: &Value) -> Result<Self, FieldErrors> {
        #[derive(Deserialize)]
        struct Object {
            spec: PostgresSidecarSpec,
        }
        let Object { spec } = parse(object)?;
        let tidied = |items: &[Value]| items.iter().map(comparable::tidied).collect();
        let template = Self {
            containers: tidied(&spec.containers),
            volumes: tidied(&spec.volumes),
            essential: spec.essential,
        };
        let errors = template.errors(object["metadata"]["name"].text());
        if errors.is_empty() { Ok(template) } else { Err(errors) }
    }

    /// Pods carry this, so computing it another way would restart every database.
    pub fn revision(&self, name: &str) -> Digest {
        Digest::of([name, &json!(self).to_string()])
    }

    fn errors(&self, name: &str) -> FieldErrors {
        let mut errors = FieldErrors::default();
        if json!(self).to_string().len() > TEMPLATE_BYTES {
            errors.add("spec", "is over 12 KiB as JSON; put scripts and settings in a ConfigMap");
            return errors;
        }
        errors.check(!self.containers.is_empty(), "spec.containers", "cannot be empty");
        for (position, container) in self.containers.iter().enumerate() {
            let path = format!("spec.containers[{position}]");
            check_fields::<Container>(container, &path, &mut errors);
            self.check_container(container, &path, &mut errors);
            comparable::check_container(container, &path, &mut errors);
        }
        for (position, volume) in self.volumes.iter().enumerate() {
            let path = format!("spec.volumes[{position}]");
            check_fields::<Volume>(volume, &path, &mut errors);
            let sources =
                volume.as_object().map_or(0, |fields| fields.keys().filter(|key| *key != "name").count());
            errors.check(sources == 1, &path, "must have one source, such as emptyDir or secret");
            comparable::check_volume(volume, &path, &mut errors);
        }
        if errors.is_empty()
            && let Err(clash) = inject::any_instance_with(None, &[(name.to_owned(), self.clone())].into())
        {
            errors.add("spec", clash);
        }
        errors
    }

    fn check_container(&self, container: &Value, path: &str, errors: &mut FieldErrors) {
        let mut check =
            |holds: bool, field: &str, message| errors.check(holds, &format!("{path}.{field}"), message);
        let image = container["image"].text();
        check(!image.is_empty() && !image.contains(char::is_whitespace), "image", "must name an image");
        check(
            container["restartPolicy"].is_null(),
            "restartPolicy",
            "cannot be set; spec.essential decides it",
        );
        for probe in PROBES {
            let message =
                "would take the database out of service when it fails; remove it, or set spec.essential";
            check(self.essential || container[probe].is_null(), probe, message);
        }
        let policy = container["imagePullPolicy"].as_str().unwrap_or("Always");
        check(is_pull_policy(policy), "imagePullPolicy", PULL_POLICY_RULE);
        for (position, port) in container["ports"].items().iter().enumerate() {
            let number = port["containerPort"].as_u64().unwrap_or(0);
            check(
                (1..=65535).contains(&number),
                &format!("ports[{position}].containerPort"),
                "must be from 1 to 65535",
            );
            let is_name = port["name"].as_str().is_none_or(|name| {
                name.len() <= 15
                    && is_dns_label(name)
                    && !name.contains("--")
                    && name.contains(char::is_alphabetic)
            });
            check(
                is_name,
                &format!("ports[{position}].name"),
                "must be up to 15 small letters, digits and single hyphens",
            );
        }
        for (resource, request) in container["resources"]["requests"].as_object().into_iter().flatten() {
            let limit = quantity::amount(&container["resources"]["limits"][resource]);
            let fits = quantity::amount(request)
                .zip(limit)
                .is_none_or(|(request, limit)| request <= limit * (1.0 + 1e-9));
            check(fits, &format!("resources.requests.{resource}"), "must not be above its limit");
        }
        for side in ["requests", "limits"] {
            for (resource, amount) in container["resources"][side].as_object().into_iter().flatten() {
                let is_quantity =
                    quantity::amount(amount).is_some_and(|amount| amount.is_finite() && amount >= 0.0);
                check(is_quantity, &format!("resources.{side}.{resource}"), "must be a quantity");
            }
        }
    }
}

pub fn is_pull_policy(policy: &str) -> bool {
    matches!(policy, "Always" | "IfNotPresent" | "Never")
}

/// CloudNativePG drops a field that it does not know, and builds no pod if one has the wrong type.
fn check_fields<T: DeserializeOwned + Serialize>(item: &Value, path: &str, errors: &mut FieldErrors) {
    errors.check(is_dns_label(item["name"].text()), &format!("{path}.name"), "must be a DNS label");
    match serde_path_to_error::deserialize::<_, T>(item) {
        Ok(typed) => check_known(item, &json!(typed), path, errors),
        Err(error) => errors.add(&format!("{path}.{}", error.path()), error.inner()),
    }
}

fn check_known(given: &Value, known: &Value, path: &str, errors: &mut FieldErrors) {
    for (key, value) in given.as_object().into_iter().flatten() {
        match known.get(key) {
            Some(known) => check_known(value, known, &format!("{path}.{key}"), errors),
            None => errors.add(&format!("{path}.{key}"), "is not a field"),
        }
    }
    for (position, item) in given.items().iter().enumerate() {
        check_known(item, &known[position], &format!("{path}[{position}]"), errors);
    }
}

#[cfg(test)]
mod tests;
