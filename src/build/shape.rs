//! Pure steps on rendered objects: variables, namespaces, and what differs between two renders.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use jiff::Timestamp;
use serde_json::{Value, json};

use super::release_file::Component;
use crate::{
    api::{
        CREATE_ONLY_ANNOTATIONS,
        object_id::{CRD, NAMESPACE, ObjectId},
    },
    manifest::{builtin, helm, variables::references},
    util::{base64, json::Json, text::some_of},
};

/// Every cluster has these, and several releases may use them.
const BUILTIN_NAMESPACES: [&str; 4] = ["default", "kube-node-lease", "kube-public", "kube-system"];

#[derive(Clone)]
pub struct Object {
    /// As it was rendered.
    pub id: ObjectId,
    pub value: Value,
    /// Helm installs those before any hook.
    pub is_from_crds_folder: bool,
}

/// Whether each kind that the release defines is namespaced, by group and kind.
pub type Scopes = HashMap<(String, String), bool>;

impl Object {
    pub fn is_hook_for(&self, events: &[&str]) -> bool {
        events.iter().any(|event| helm::is_hook_for(&self.value["metadata"]["annotations"], event))
    }
}

/// For the path in Helm's `# Source:` comment, where each subchart adds `charts/<name>`.
pub fn is_in_crds_folder(source: &str) -> bool {
    let mut steps = source.split('/').skip(1).step_by(2);
    steps.find(|step| *step != "charts") == Some("crds")
}

/// Visits each string that may have a variable in it.
pub fn for_each_text(value: &mut Value, visit: &mut impl FnMut(&mut String)) {
    match value {
        Value::Object(map) => map.values_mut().for_each(|field| for_each_text(field, visit)),
        Value::Array(items) => items.iter_mut().for_each(|item| for_each_text(item, visit)),
        Value::String(text) if text.contains("${") => visit(text),
        _ => {}
    }
}

/// Keeps `${name}` literal for each of these variables.
pub fn escape(value: &mut Value, names: &[&str]) {
    for_each_text(value, &mut |text| {
        for reference in names.iter().map(|name| format!("${{{name}}}")) {
            *text = text.replace(&reference, &format!("${reference}"));
        }
    });
}

pub fn rename(text: &str, from: &[&str], to: &[&str]) -> String {
    from.iter()
        .zip(to)
        .fold(text.into(), |text, (from, to)| text.replace(&format!("${{{from}}}"), &format!("${{{to}}}")))
}

/// The keys of a Secret's `data` that hold text, with that text.
pub fn decoded_data(object: &Value) -> Vec<(String, String)> {
    let data =
        object["data"].as_object().filter(|_| object["apiVersion"] == "v1" && object["kind"] == "Secret");
    let decode = |encoded: &Value| String::from_utf8(base64::decode(encoded.text())?).ok();
    data.into_iter().flatten().filter_map(|(key, encoded)| Some((key.clone(), decode(encoded)?))).collect()
}

/// A chart that is given `${name}` for a password encodes that text, where it would never be filled in.
pub fn uncover_variables(object: &mut Value, names: &[&str]) {
    for (key, text) in decoded_data(object) {
        if references(&text).any(|name| names.contains(&name)) {
            object.remove_at("/data", &key);
            object.set(&["stringData", &key], text.into());
        }
    }
}

pub fn drop_checksums(workload: &mut Value) {
    if let Some(Value::Object(annotations)) = workload.pointer_mut("/spec/template/metadata/annotations") {
        annotations.retain(|_, text| {
            text.text().len() < 32 || !text.text().bytes().all(|byte| byte.is_ascii_hexdigit())
        });
    }
}

/// Whether today's date or the seconds since 1970 show anywhere but in a CRD.
pub fn mentions_the_time(objects: &[Object], now: Timestamp) -> bool {
    let signs = [
        now.strftime("%Y-%m-%d").to_string(),
        now.strftime("%Y%m%d").to_string(),
        (now.as_second() / 10_000).to_string(),
    ];
    objects.iter().filter(|object| !object.id.is(CRD)).any(|Object { value, .. }| {
        let mut texts = decoded_data(value).into_iter().map(|(_, text)| text).chain([value.to_string()]);
        texts.any(|text| signs.iter().any(|sign| text.contains(sign)))
    })
}

/// `Kind name: fields` for each object that is not the same in both. It never quotes a value.
pub fn differences(left: &[Object], right: &[Object]) -> Vec<String> {
    let [left, right]: [BTreeMap<&ObjectId, &Value>; 2] =
        [left, right].map(|objects| objects.iter().map(|object| (&object.id, &object.value)).collect());
    let is_applied = |value: &&&Value| helm::unwanted_hook(&value["metadata"]["annotations"]).is_none();
    let describe = |id: &&ObjectId| match (left.get(id).filter(is_applied), right.get(id).filter(is_applied))
    {
        (Some(left), Some(right)) if left != right => {
            Some(format!("{id}: {}", some_of(differing_fields(left, right, ""), 5, ", ")))
        }
        (None, Some(_)) | (Some(_), None) => Some(format!("{id}: the whole object")),
        _ => None,
    };
    left.keys().chain(right.keys()).collect::<BTreeSet<_>>().into_iter().filter_map(describe).collect()
}

/// As JSON pointers, which `bind` takes.
fn differing_fields(left: &Value, right: &Value, pointer: &str) -> Vec<String> {
    match (left, right) {
        _ if left == right => Vec::new(),
        (Value::Object(one), Value::Object(other)) => {
            let below = |key: &String| format!("{pointer}/{}", key.replace('~', "~0").replace('/', "~1"));
            let keys: BTreeSet<&String> = one.keys().chain(other.keys()).collect();
            keys.into_iter().flat_map(|key| differing_fields(&left[key], &right[key], &below(key))).collect()
        }
        (Value::Array(one), Value::Array(other)) if one.len() == other.len() => (0..one.len())
            .flat_map(|index| differing_fields(&left[index], &right[index], &format!("{pointer}/{index}")))
            .collect(),
        _ => vec![pointer.into()],
    }
}

pub fn defined_scopes<'a>(objects: impl Iterator<Item = &'a Object>) -> Scopes {
    let scope = |spec: &Value| {
        ((spec["group"].text().into(), spec["names"]["kind"].text().into()), spec["scope"] == "Namespaced")
    };
    objects.filter(|object| object.id.is(CRD)).map(|crd| scope(&crd.value["spec"])).collect()
}

/// A kind of unknown scope gets one too, which the operator ignores if it turns out to be cluster-scoped.
pub fn give_namespace(objects: &mut [Object], namespace: Option<&str>, scopes: &Scopes) {
    let Some(namespace) = namespace else { return };
    for Object { id, value, .. } in objects.iter_mut().filter(|object| object.id.namespace().is_empty()) {
        let (group, kind) = id.group_kind();
        let scope = scopes
            .get(&(group.into(), kind.into()))
            .copied()
            .or_else(|| builtin::is_namespaced((group, kind)));
        if scope != Some(false) {
            value.set(&["metadata", "namespace"], namespace.into());
        }
    }
}

/// The components' own namespaces, which must be there before any hook. One that no component states is only
/// created, as by Helm's `--create-namespace`, so that labels on it stay whoever sets them.
pub fn take_namespaces(components: &mut [(&Component, Vec<Object>)]) -> Vec<Value> {
    let names: BTreeSet<&str> =
        components.iter().filter_map(|(component, _)| component.namespace.as_deref()).collect();
    let is_one = |object: &mut Object| object.id.is(NAMESPACE) && names.contains(object.id.name());
    let stated: Vec<Object> =
        components.iter_mut().flat_map(|(_, objects)| objects.extract_if(.., is_one)).collect();
    let is_missing = |name: &&str| {
        !BUILTIN_NAMESPACES.contains(name) && !stated.iter().any(|object| object.id.name() == *name)
    };
    let created = |name: &str| json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name, "annotations": {CREATE_ONLY_ANNOTATIONS[0]: "true"}}});
    let mut all: Vec<Value> = names.iter().copied().filter(is_missing).map(created).collect();
    all.extend(stated.into_iter().map(|object| object.value));
    all
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_charts_own_crds_folder_counts() {
        for (source, expected) in [
            ("shop/crds/a.yaml", true),
            ("shop/charts/db/crds/a.yaml", true),
            ("shop/templates/crds/a.yaml", false),
            ("shop/charts/crds/templates/a.yaml", false),
            ("crds/templates/a.yaml", false),
        ] {
            assert_eq!(is_in_crds_folder(source), expected, "{source}");
        }
    }
}
