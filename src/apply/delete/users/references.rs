//! The objects that a custom resource names. No schema marks a reference, so this goes by the names of
//! fields, and in doubt finds one.

use std::collections::HashSet;

use serde_json::{Map, Value};

use crate::{
    api::object_id::{
        CONFIG_MAP, GroupKind, ObjectId, PRIORITY_CLASS, RUNTIME_CLASS, SECRET, SERVICE_ACCOUNT,
    },
    util::json::Json,
};

/// Each kind, and the words of the fields that name one.
const WORDS: [(GroupKind, &[&str]); 5] = [
    (SECRET, &["secret", "credential", "cert", "tls", "password", "token", "auth"]),
    (CONFIG_MAP, &["configmap", "paramref", "headers"]),
    (SERVICE_ACCOUNT, &["serviceaccount"]),
    (PRIORITY_CLASS, &["priorityclass"]),
    (RUNTIME_CLASS, &["runtimeclass"]),
];
const ALERTMANAGER: GroupKind = ("monitoring.coreos.com", "Alertmanager");
/// Of `namespace/name`.
const LONGEST: usize = 63 + 1 + 253;

pub fn can_name(kind: GroupKind) -> bool {
    WORDS.iter().any(|(known, _)| *known == kind)
}

/// The object's identity, and the one that stands for its name in every namespace.
pub fn spellings(id: &ObjectId) -> impl Iterator<Item = ObjectId> + use<> {
    let anywhere = (!id.namespace().is_empty()).then(|| ObjectId::new(id.group_kind(), "", id.name()));
    [id.clone()].into_iter().chain(anywhere)
}

/// One whose namespace cannot be told has none.
pub fn of(user: &ObjectId, object: &Value) -> HashSet<ObjectId> {
    let mut search = Search { home: user.namespace(), found: HashSet::new() };
    for (field, value) in object.as_object().into_iter().flatten() {
        match field.as_str() {
            "status" => {}
            "metadata" => search.visit("annotations", &value["annotations"], search.home),
            _ => search.visit(field, value, search.home),
        }
    }
    // prometheus-operator reads this Secret unless it is told of another.
    if user.is(ALERTMANAGER) && object["spec"]["configSecret"].text().is_empty() {
        search.add(&[SECRET], user.namespace(), &format!("alertmanager-{}", user.name()));
    }
    search.found
}

struct Search<'a> {
    home: &'a str,
    found: HashSet<ObjectId>,
}

impl Search<'_> {
    fn visit(&mut self, field: &str, value: &Value, namespace: &str) {
        match value {
            Value::String(name) => self.add(&kinds_of(field), namespace, name),
            Value::Array(items) => items.iter().for_each(|item| self.visit(field, item, namespace)),
            // With a UID it is a record about the object, as in a PolicyReport.
            Value::Object(map) if !map.get("uid").is_some_and(Value::is_string) => {
                // Which of its names a field such as `targetNamespace` is for, only the controller knows.
                let around = if map.keys().any(|key| is_namespace(key)) { "" } else { self.home };
                for (key, child) in map {
                    let namespace = stated_namespace(key, map).unwrap_or(around);
                    match (key.as_str(), child) {
                        ("name", Value::String(name)) => {
                            self.add(&kinds_of_reference(field, map), namespace, name)
                        }
                        _ => self.visit(key, child, namespace),
                    }
                }
            }
            _ => {}
        }
    }

    fn add(&mut self, kinds: &[GroupKind], namespace: &str, name: &str) {
        let (namespace, short) = name.split_once('/').unwrap_or((namespace, name));
        for &kind in kinds.iter().filter(|_| !short.is_empty() && name.len() <= LONGEST) {
            let namespace = match kind {
                PRIORITY_CLASS | RUNTIME_CLASS => "",
                // An account in use keeps its rights, which is not for another namespace to bring about.
                SERVICE_ACCOUNT if !self.home.is_empty() => self.home,
                _ => namespace,
            };
            self.found.insert(ObjectId::new(kind, namespace, short));
        }
    }
}

/// `namespace` for `name`, `secretNamespace` for `secretName`. A StorageClass may have a template there.
fn stated_namespace<'a>(field: &str, map: &'a Map<String, Value>) -> Option<&'a str> {
    let is_name = field.ends_with("name") || field.ends_with("Name");
    let stated = is_name.then(|| map.get(&format!("{field}space")))??.as_str()?;
    (!stated.is_empty() && !stated.contains("${")).then_some(stated)
}

fn is_namespace(field: &str) -> bool {
    field.ends_with("namespace") || field.ends_with("Namespace")
}

fn kinds_of(field: &str) -> Vec<GroupKind<'static>> {
    let unprefixed = field.rsplit('/').next().unwrap_or(field);
    let letters = unprefixed.to_ascii_lowercase().replace(['-', '_'], "");
    let fitting = WORDS.iter().filter(|(_, words)| words.iter().any(|word| letters.contains(word)));
    fitting.map(|(kind, _)| *kind).filter(|_| !is_namespace(field)).collect()
}

/// For a map with a `name`.
fn kinds_of_reference(field: &str, map: &Map<String, Value>) -> Vec<GroupKind<'static>> {
    let mut kinds = kinds_of(field);
    let stated = map.get("kind").map(Json::text).filter(|kind| !kind.is_empty());
    // These pick objects out, and do without them.
    let is_selector = field == "overrides" || field.to_ascii_lowercase().contains("selector");
    if (stated.is_some() && !is_selector) || (kinds.is_empty() && map.contains_key("key")) {
        kinds.extend([SECRET, CONFIG_MAP]);
    }
    kinds.retain(|(_, kind)| stated.is_none_or(|stated| stated.eq_ignore_ascii_case(kind)));
    kinds
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn named(home: &str, object: &Value) -> String {
        let user = ObjectId::new(("example.com", "Thing"), home, "user");
        let mut found: Vec<String> = of(&user, object).iter().map(ToString::to_string).collect();
        found.sort();
        found.join(", ")
    }

    #[test]
    fn references_are_found_as_projects_spell_them() {
        let x = json!({"name": "x"});
        for (spec, expected) in [
            (json!({"listeners": [{"name": "web", "tls": {"certificateRefs": [x]}}]}), "Secret ns/x"),
            (json!({"certificateRefs": [{"kind": "Secret", "name": "x", "namespace": "b"}]}), "Secret b/x"),
            (json!({"caCertificateRefs": [{"kind": "ConfigMap", "name": "x"}]}), "ConfigMap ns/x"),
            (json!({"valuesFrom": [{"kind": "Secret", "name": "x"}]}), "Secret ns/x"),
            (json!({"tls": {"credentialName": "x"}}), "Secret ns/x"),
            (json!({"secrets": ["x"], "configMaps": ["y"]}), "ConfigMap ns/y, Secret ns/x"),
            (json!({"accessKeyId": {"name": "x", "key": "id"}}), "ConfigMap ns/x, Secret ns/x"),
            (json!({"configMapKeyRef": {"name": "x", "key": "id"}}), "ConfigMap ns/x"),
            (json!({"secretName": "x", "secretNamespace": "b"}), "Secret b/x"),
            (json!({"secretName": "x", "targetNamespace": "b"}), "Secret x"),
            (json!({"a-secret-name": "x", "a-secret-namespace": "${pvc.namespace}"}), "Secret x"),
            (json!({"custom-headers": "b/x"}), "ConfigMap b/x"),
            (json!({"serviceAccountRef": {"name": "x", "namespace": "b"}}), "ServiceAccount ns/x"),
            (json!({"pod": {"priorityClassName": "x"}}), "PriorityClass x"),
            (json!({"selector": {"matchLabels": {"app": "x"}}, "env": [{"name": "x", "value": "x"}]}), ""),
            (json!({"issuerRef": {"kind": "Issuer", "name": "x"}, "secretName": ""}), ""),
            (json!({"scope": {"kind": "Secret", "name": "x", "uid": "1"}}), ""),
            (json!({"resourceSelectors": [{"kind": "Secret", "name": "x"}]}), ""),
            (json!({"overrides": [{"kind": "ConfigMap", "name": "x"}]}), ""),
            (json!({"subjects": [{"kind": "ServiceAccount", "name": "x"}]}), ""),
        ] {
            assert_eq!(named("ns", &json!({"spec": spec})), expected, "{spec}");
        }
    }

    #[test]
    fn an_alertmanager_has_a_secret_by_default() {
        let user = ObjectId::new(ALERTMANAGER, "ns", "main");
        for (spec, name) in [(json!({}), "alertmanager-main"), (json!({"configSecret": "own"}), "own")] {
            assert_eq!(of(&user, &json!({"spec": spec})), [ObjectId::new(SECRET, "ns", name)].into());
        }
    }

    #[test]
    fn annotations_and_parameters_count_and_status_does_not() {
        let annotations =
            json!({"nginx.ingress.kubernetes.io/auth-tls-secret": "b/x", "cert-manager.io/issuer": "y"});
        let ingress = json!({"metadata": {"annotations": annotations}, "status": {"secretName": "z"}});
        assert_eq!(named("ns", &ingress), "Secret b/x");
        let class = json!({"parameters": {"csi.storage.k8s.io/provisioner-secret-name": "x"}});
        assert_eq!(named("", &class), "Secret x");
    }
}
