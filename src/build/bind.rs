//! A component's `exclude` and `bind`.

use serde_json::Value;

use super::{release_file::Component, shape::Object};
use crate::{
    api::object_id::{ObjectId, SECRET},
    manifest::{builtin::Schema, metadata::ObjectMatch},
    util::{
        json::{Json, pointer_steps, position},
        text::{nearest, some_of},
    },
};

/// Returns each entry that matches nothing, with its place in the component.
pub fn apply(component: &Component, objects: &mut Vec<Object>) -> Vec<(String, String)> {
    let mut faults = Vec::new();
    let matches = |subject: &ObjectMatch, Object { id, .. }: &Object| {
        let namespace =
            Some(id.namespace()).filter(|name| !name.is_empty()).or(component.namespace.as_deref());
        subject.matches(&ObjectId::new(id.group_kind(), namespace.unwrap_or_default(), id.name()))
    };
    for (index, subject) in component.exclude.iter().enumerate() {
        if !objects.iter().any(|object| matches(subject, object)) {
            faults.push((format!("exclude.{index}"), no_match("exclude", subject, objects)));
        }
    }
    objects.retain(|object| !component.exclude.iter().any(|subject| matches(subject, object)));
    for (index, binding) in component.bind.iter().enumerate() {
        let subject = binding.subject();
        if !objects.iter().any(|object| matches(&subject, object)) {
            faults.push((format!("bind.{index}"), no_match("bind", &subject, objects)));
        }
        for object in objects.iter_mut().filter(|object| matches(&subject, object)) {
            if let Err(why) = set(object, &binding.path, binding.template()) {
                faults.push((format!("bind.{index}.path"), format!("bind: {}: {why}", object.id)));
            }
        }
    }
    faults
}

fn no_match(key: &str, subject: &ObjectMatch, objects: &[Object]) -> String {
    let alike = objects.iter().filter(|object| {
        subject.kind.as_deref().is_none_or(|kind| object.id.group_kind().1.eq_ignore_ascii_case(kind))
    });
    let alike = some_of(alike.map(|object| &object.id), 5, ", ");
    format!("{key}: no object matches{}{alike}", if alike.is_empty() { "" } else { "; there are " })
}

fn set(Object { id, value, .. }: &mut Object, pointer: &str, template: String) -> Result<(), String> {
    let steps = pointer_steps(pointer);
    match steps.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        _ if !pointer.starts_with('/') => Err("the path must start with `/`".into()),
        ["apiVersion" | "kind"] | ["metadata"] => Err(format!("{pointer} cannot be a variable")),
        // The value is given as text, and the loader encodes it.
        ["data" | "stringData", key] if id.is(SECRET) && value.remove_at("/data", key).is_some() => {
            value.set(&["stringData", key], template.into());
            Ok(())
        }
        ["data", key] if id.is(SECRET) => {
            descend(value, Schema::of(value), &["stringData".into(), key.into()], template)
        }
        _ => descend(value, Schema::of(value), &steps, template),
    }
}

/// A field that is not there must be one that Kubernetes names, or a misspelt key would be added in silence.
fn descend(value: &mut Value, schema: Schema, steps: &[String], template: String) -> Result<(), String> {
    let Some((step, rest)) = steps.split_first() else {
        *value = template.into();
        return Ok(());
    };
    // Any key is right in these.
    if let ("annotations" | "labels" | "nodeSelector", [key]) = (step.as_str(), rest)
        && (schema.lists(step) || value[step].is_object())
    {
        value.set(&[step, key], template.into());
        Ok(())
    } else if let Some(index) = position(value, step) {
        descend(&mut value[index], schema.items(), rest, template)
    } else if value.get(step).is_some() || (schema.lists(step) && (value.is_object() || value.is_null())) {
        descend(&mut value[step], schema.field(step), rest, template)
    } else {
        let keys = value.as_object().into_iter().flat_map(|map| map.keys().map(String::as_str));
        let known: Vec<&str> =
            keys.chain(value.items().iter().filter_map(|item| item["name"].as_str())).collect();
        let advice = if known.is_empty() {
            "have the chart render it first".into()
        } else {
            format!("the nearest is {}", nearest(step, &known))
        };
        Err(format!("the path has no match at {step:?}; {advice}"))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;
    use crate::manifest::object::identify;

    #[test]
    fn a_binding_sets_a_field_that_is_there_or_that_kubernetes_names() {
        let pod = json!({"containers": [{"name": "app", "args": ["-v", "--domain=x"]}]});
        let rendered = [
            json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": "web"}, "spec": {"template": {"spec": pod}}}),
            json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "web"}, "data": {"a/b": "eA=="}}),
            json!({"apiVersion": "a.example/v1", "kind": "Pool", "metadata": {"name": "web"}, "spec": {"size": 1}}),
        ];
        for (kind, path, value, expected) in [
            ("Deployment", "/spec/replicas", "n", r#""replicas":"${n}""#),
            (
                "Deployment",
                "/spec/template/spec/containers/app/args/1",
                "--domain=${n}",
                r#"["-v","--domain=${n}"]"#,
            ),
            (
                "Deployment",
                "/spec/template/spec/containers/0/resources/limits",
                "n",
                r#""resources":{"limits":"${n}"}"#,
            ),
            (
                "Deployment",
                "/spec/template/spec/containers/ap/image",
                "n",
                r#"no match at "ap"; the nearest is app"#,
            ),
            ("Deployment", "/metadata/annotations/a.io~1b", "n", r#""annotations":{"a.io/b":"${n}"}"#),
            ("Deployment", "/spec/replica", "n", r#"no match at "replica""#),
            ("Deployment", "/spec/template/spec/containers/app/args/0/x", "n", r#"no match at "x""#),
            ("Deployment", "spec/replicas", "n", "must start with"),
            ("deployment", "/spec/replicas", "n", "no object matches; there are Deployment web"),
            (
                "Secret",
                "/data/a~1b",
                "n",
                r#""data":{},"kind":"Secret","metadata":{"name":"web"},"stringData":{"a/b":"${n}"}"#,
            ),
            ("Secret", "/data/c", "n", r#"no match at "c""#),
            ("Pool", "/spec/size", "n", r#""size":"${n}""#),
            ("Pool", "/spec/sise", "n", "the nearest is size"),
        ] {
            let binding =
                json!({"kind": kind, "name": "web", "namespace": "shop", "path": path, "value": value});
            let component =
                from_value(json!({"name": "a", "stage": 1, "namespace": "shop", "bind": [binding]})).unwrap();
            let object = |value: &Value| Object {
                id: identify(value).unwrap(),
                value: value.clone(),
                is_from_crds_folder: false,
            };
            let mut objects = rendered.iter().map(object).collect();
            let said = match apply(&component, &mut objects).pop() {
                Some((_, fault)) => fault,
                None => objects.iter().map(|object| object.value.to_string()).collect(),
            };
            assert!(said.contains(expected), "{path}: {said}");
        }
    }
}
