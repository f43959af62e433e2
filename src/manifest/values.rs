//! Which value each variable has on one cluster. Messages never quote a value.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{
    Inputs,
    builtin::type_name,
    limits::Budget,
    metadata::Metadata,
    problem::{Problem, Problems},
    variables::is_name,
    yaml,
};

pub type Values = BTreeMap<String, Value>;

/// The keys of the Secrets and ConfigMaps in `spec.valuesFrom`.
pub type ExternalValues = BTreeMap<String, ExternalValue>;

#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ExternalValue {
    pub bytes: Vec<u8>,
    /// `Kind namespace/name`.
    pub source: String,
    pub is_secret: bool,
    /// The Secret's UID. It keeps a digest that others may read from confirming a guess at the value.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub salt: Option<String>,
}

/// The spec's value, else the one from `valuesFrom`, else the default.
pub fn resolve(metadata: &Metadata, inputs: &Inputs) -> Result<Values, Problems> {
    let (mut values, mut problems) = (Values::new(), Vec::new());
    for (name, default) in &metadata.values {
        match resolve_one(name, default, metadata, inputs) {
            Ok(value) => drop(values.insert(name.clone(), value)),
            Err(fault) => problems.push(Problem::general(fault)),
        }
    }
    Problems::check(problems).map(|()| values)
}

fn resolve_one(name: &str, default: &Value, metadata: &Metadata, inputs: &Inputs) -> Result<Value, String> {
    if !is_name(name) {
        return Err(format!(
            "release-metadata: values: {name:?} may hold only letters, digits, `_`, `.` and `-`"
        ));
    } else if default.is_null() {
        return Err(format!("release-metadata: values: {name} needs a default"));
    }
    let is_secret = metadata.secret_values.contains(name);
    let in_spec = inputs.spec.values.get(name).filter(|value| !value.is_null());
    let (place, value, is_from_secret) = match (in_spec, inputs.external_values.and_then(|all| all.get(name)))
    {
        (Some(value), _) => (format!("spec.values.{name}"), Ok(value.clone()), false),
        (None, Some(external)) => {
            (format!("{}: the key {name}", external.source), read(external, default), external.is_secret)
        }
        (None, None) if inputs.external_values.is_some() && metadata.required_values.contains(name) => {
            let places =
                if is_secret { "a Secret of spec.valuesFrom" } else { "spec.values or spec.valuesFrom" };
            return Err(format!("the release requires the value {name}; set it in {places}"));
        }
        (None, None) => return Ok(default.clone()),
    };
    if is_secret && !is_from_secret {
        return Err(format!(
            "{place}: is a secret value, so it may only come from a secretRef in spec.valuesFrom"
        ));
    }
    let value = value.map_err(|fault| format!("{place}: {fault}"))?;
    match (type_name(default), type_name(&value)) {
        (expected, found) if expected == found => Ok(value),
        (expected, found) => Err(format!("{place}: must be {expected} like its default, not {found}")),
    }
}

/// Text stays as it is, and a value of any other type is written in YAML.
fn read(external: &ExternalValue, default: &Value) -> Result<Value, &'static str> {
    let text = std::str::from_utf8(&external.bytes).map_err(|_| "is not UTF-8 text")?;
    if default.is_string() {
        return Ok(text.into());
    }
    yaml::value(text, &mut Budget::default()).map_err(|_| "is not valid YAML")
}

/// The keys that set nothing. A source may serve several releases or versions, so they are no fault.
pub fn unused(metadata: &Metadata, inputs: &Inputs) -> Vec<Problem> {
    let unused =
        inputs.external_values.into_iter().flatten().filter(|(key, _)| !metadata.values.contains_key(*key));
    let describe = |(key, ExternalValue { source, .. }): (&String, &ExternalValue)| {
        Problem::general(format!("{source}: the release has no variable {key}"))
    };
    unused.map(describe).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;
    use crate::api::cluster_version::ClusterVersionSpec;

    #[test]
    fn each_value_comes_from_where_it_may() {
        let declared = json!({"values": {"n": 1, "map": {}, "domain": "x", "token": ""}, "requiredValues": ["domain"], "secretValues": ["token"]});
        let metadata: Metadata = from_value(declared).unwrap();
        let domain = || json!({"domain": "d"});
        for (in_spec, external, expected) in [
            (domain(), ("", "", ""), r#"{"domain":"d","map":{},"n":1,"token":""}"#),
            (
                json!({}),
                ("", "", ""),
                "the release requires the value domain; set it in spec.values or spec.valuesFrom",
            ),
            (json!({}), ("ConfigMap", "domain", "007\n"), r#""domain":"007\n""#),
            (domain(), ("ConfigMap", "domain", "e"), r#""domain":"d""#),
            (domain(), ("ConfigMap", "n", "3\n"), r#""n":3"#),
            (domain(), ("Secret", "map", "items: [1]\nb: on"), r#""map":{"b":true,"items":[1]}"#),
            (
                domain(),
                ("Secret", "n", "hunter2"),
                "Secret: the key n: must be a number like its default, not a string",
            ),
            (
                domain(),
                ("Secret", "map", "{hunter2: 1, hunter2: 2}"),
                "Secret: the key map: is not valid YAML",
            ),
            (domain(), ("Secret", "token", "t"), r#""token":"t""#),
            (domain(), ("ConfigMap", "token", "hunter2"), "ConfigMap: the key token: is a secret value"),
            (
                json!({"domain": "d", "token": "hunter2"}),
                ("", "", ""),
                "spec.values.token: is a secret value",
            ),
            (
                json!({"domain": 1.10}),
                ("", "", ""),
                "spec.values.domain: must be a string like its default, not a number",
            ),
        ] {
            let (source, key, text) = external;
            let value = ExternalValue {
                bytes: text.into(),
                source: source.into(),
                is_secret: source == "Secret",
                salt: None,
            };
            let spec = ClusterVersionSpec { values: from_value(in_spec).unwrap(), ..Default::default() };
            let external = ExternalValues::from([(key.into(), value)]);
            let inputs = Inputs { external_values: Some(&external), ..Inputs::offline(&spec) };
            let said = resolve(&metadata, &inputs)
                .map_or_else(|problems| problems.to_string(), |values| json!(values).to_string());
            assert!(said.contains(expected) && !said.contains("hunter2"), "{said}");
        }
    }
}
