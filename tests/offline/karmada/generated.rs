//! The policies that karmada-webhook and mainstay are compared on, and the form in which answers are recorded.

use std::collections::BTreeMap;

use fastrand::Rng;
use mainstay::util::{
    digest::Digest,
    json::{Json, is_empty, without_members},
};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::support::objects::With;

pub const VERSIONS: [&str; 5] = ["1.14", "1.15", "1.16", "1.17", "1.18"];
pub const KINDS: [&str; 4] =
    ["PropagationPolicy", "ClusterPropagationPolicy", "OverridePolicy", "ClusterOverridePolicy"];
pub const DENIED: &str = "-";
/// The answer where a version's CRD cannot hold the policy that is to be updated.
pub const IMPOSSIBLE: &str = "?";

/// How many pairs each rule gets for each kind, and how many damaged policies each kind gets.
const PAIRS: usize = 12;
const DAMAGED: usize = 300;

pub struct Case {
    pub object: Value,
    /// Null for a creation.
    pub old: Value,
    /// Set on the second of two policies: it breaks this rule, and the first keeps it.
    pub breaks: Option<String>,
}

#[derive(Deserialize)]
struct Rule {
    keeps: Vec<Value>,
    breaks: Vec<Value>,
    #[serde(default)]
    namespaced: bool,
    /// Too large to use more than once.
    #[serde(default)]
    rare: bool,
}

/// The cases of `karmada.jsonl`, then the generated ones.
pub fn cases() -> Vec<Case> {
    let written = include_str!("../../data/cases/karmada.jsonl").lines().map(|line| {
        let mut case: Value = serde_json::from_str(line).unwrap();
        Case { object: case["object"].take(), old: case["oldObject"].take(), breaks: None }
    });
    let mut cases: Vec<Case> = written.collect();
    let families: Value =
        serde_saphyr::from_str(include_str!("../../data/cases/karmada-rules.yaml")).unwrap();
    let rng = &mut Rng::with_seed(1);
    for kind in KINDS {
        let family = if kind.contains("Override") { "override" } else { "propagation" };
        let rules = BTreeMap::<String, Rule>::deserialize(&families[family]).unwrap();
        let features: Vec<&Value> =
            rules.values().filter(|rule| !rule.rare).flat_map(|rule| &rule.keeps).collect();
        for (name, rule) in &rules {
            for round in 0..if rule.rare { 1 } else { PAIRS } {
                let (base, old) = base(kind, &features, round % 4, rng);
                let is_in_force = !(rule.namespaced && kind.starts_with("Cluster"));
                for (patches, breaks) in [(&rule.keeps, false), (&rule.breaks, is_in_force)] {
                    let object = base.with(json!({"spec": fill(&patches[round % patches.len()], rng)}));
                    cases.push(Case { object, old: old.clone(), breaks: breaks.then(|| name.clone()) });
                }
            }
        }
        if family == "propagation" {
            cases.extend(updates(kind));
        }
        for _ in 0..DAMAGED {
            let (mut object, old) = base(kind, &features, rng.usize(1..6), rng);
            damage(&mut object, rng);
            cases.push(Case { object, old, breaks: None });
        }
    }
    cases
}

pub fn minimal(kind: &str, name: &str) -> Value {
    let namespace = (!kind.starts_with("Cluster")).then_some("shop");
    let spec = json!({"resourceSelectors": [{"apiVersion": "apps/v1", "kind": "Deployment", "name": "web"}]});
    json!({"apiVersion": "policy.karmada.io/v1alpha1", "kind": kind, "spec": spec})
        .with(json!({"metadata": {"name": name, "namespace": namespace}}))
}

fn with_id(policy: &Value, id: Option<&str>) -> Value {
    let label = format!("{}.karmada.io/permanent-id", policy["kind"].text().to_lowercase());
    policy.with(json!({"metadata": {"labels": {label: id}}}))
}

/// A policy with that many features, and what it replaces. One in three is an update.
fn base(kind: &str, features: &[&Value], count: usize, rng: &mut Rng) -> (Value, Value) {
    let stored = with_id(&minimal(kind, "stored"), Some("kept"));
    let (mut policy, old) = match rng.u8(..6) {
        0 | 1 => (stored.clone(), stored),
        2 => (with_id(&minimal(kind, "new"), Some("given")), Value::Null),
        _ => (minimal(kind, "new"), Value::Null),
    };
    for _ in 0..count {
        policy = policy.with(json!({"spec": fill(rng.choice(features).unwrap(), rng)}));
    }
    (policy, old)
}

/// The rules that compare a policy with the stored one.
fn updates(kind: &str) -> Vec<Case> {
    let version = |name: &str, (id, scheduler): (Option<&str>, Option<&str>)| {
        with_id(&minimal(kind, name), id).with(json!({"spec": {"schedulerName": scheduler}}))
    };
    let (id, mut cases) = (Some("kept"), Vec::new());
    let table = [
        ("the scheduler stays", (id, None), (id, Some("default-scheduler")), (id, Some("other"))),
        ("the default scheduler stays", (id, None), (id, Some("")), (id, Some("Default-scheduler"))),
        ("another scheduler stays", (id, Some("other")), (id, Some("other")), (id, None)),
        ("the id stays", (id, None), (id, None), (Some("other"), None)),
        ("the id is not removed", (id, None), (id, None), (None, None)),
        ("there is an id", (None, None), (Some(""), None), (None, None)),
        ("no id is added later", (None, None), (Some(""), None), (id, None)),
    ];
    for (rule, old, keeps, breaks) in table {
        let name = rule.replace(' ', "-");
        for (new, breaks) in [(keeps, None), (breaks, Some(rule.into()))] {
            cases.push(Case { object: version(&name, new), old: version(&name, old), breaks });
        }
    }
    cases
}

/// Replaces the placeholders of a patch.
fn fill(patch: &Value, rng: &mut Rng) -> Value {
    match patch {
        Value::Object(members) => members
            .iter()
            .map(|(key, value)| (fill(&json!(key), rng).text().to_owned(), fill(value, rng)))
            .collect(),
        Value::Array(items) => items.iter().map(|item| fill(item, rng)).collect(),
        _ => match patch.text() {
            "$KEY" => label_key(rng).into(),
            "$BAD" => {
                let key = label_key(rng);
                let (before, after) =
                    (["-", "_", ".", "/", " ", "a..b/", "a/b/"], ["-", ".", "/", "é", "\n", ":a"]);
                match rng.u8(..8) {
                    0 => "a".repeat(64),
                    1 => format!("{}/a", "a".repeat(254)),
                    2..5 => format!("{}{key}", rng.choice(before).unwrap()),
                    _ => format!("{key}{}", rng.choice(after).unwrap()),
                }
                .into()
            }
            "$VALUE" => {
                rng.choice(json!([0, "", false, [], {}, "a", 1.5, {"a": [null]}]).items()).unwrap().clone()
            }
            "$256KiB-1" => "a".repeat(256 * 1024 - 1).into(),
            _ => patch.clone(),
        },
    }
}

fn label_key(rng: &mut Rng) -> String {
    let prefix = rng.choice(["", "", "a/", "example.com/", "1-2.b/"]).unwrap();
    let length = rng.choice([0, 1, 3, 8, 12, 61]).unwrap();
    let middle: String = (0..length).map(|_| rng.choice(['a', 'Z', '7', '-', '_', '.']).unwrap()).collect();
    format!("{prefix}{}{middle}{}", rng.alphanumeric(), rng.alphanumeric())
}

/// One slip of the hand: a field is left out, misspelt, emptied or of the wrong type.
fn damage(policy: &mut Value, rng: &mut Rng) {
    let mut places = Vec::new();
    list_places(&policy["spec"], "/spec".into(), &mut places);
    let place = rng.choice(places).unwrap();
    let (parent, key) = place.rsplit_once('/').unwrap();
    let value = policy.pointer_mut(&place).unwrap();
    match rng.u8(..6) {
        0 | 1 => drop(policy.remove_at(parent, key)),
        2 => {
            if let Some(value) = policy.remove_at(parent, key) {
                policy.pointer_mut(parent).unwrap()[format!("{key}s")] = value;
            }
        }
        3 => *value = Value::Null,
        // mainstay takes these two as unset where upstream half does; its page says so.
        _ if ["purgeMode", "replicaSchedulingType"].contains(&key) => *value = json!("None"),
        4 if value.is_string() => *value = json!(""),
        _ => *value = rng.choice(json!([7, "a", true, [], {}]).items()).unwrap().clone(),
    }
}

fn list_places(value: &Value, pointer: String, places: &mut Vec<String>) {
    let members = value.as_object().into_iter().flatten().map(|(key, value)| (key.clone(), value));
    let items = value.items().iter().enumerate().map(|(index, value)| (index.to_string(), value));
    for (step, value) in members.chain(items).filter(|(step, _)| !step.contains('/')) {
        list_places(value, format!("{pointer}/{step}"), places);
    }
    places.push(pointer);
}

/// What a webhook can change, with a fresh permanent id blanked.
pub fn content(policy: &Value) -> Value {
    let metadata = &policy["metadata"];
    let mut labels = metadata["labels"].clone();
    for value in labels.as_object_mut().into_iter().flat_map(|labels| labels.values_mut()) {
        if uuid::Uuid::parse_str(value.text()).is_ok_and(|id| id.get_version_num() == 4) {
            *value = json!("<uuid>");
        }
    }
    json!({"labels": labels, "annotations": metadata["annotations"], "finalizers": metadata["finalizers"], "spec": policy["spec"]})
}

/// A digest of the stored policy, short of what mainstay leaves alone on purpose: the empty fields that Go adds and
/// drops, and the defaults of the CRD.
pub fn answer(version: &str, stored: Option<&Value>) -> String {
    let Some(mut content) = stored.map(content) else { return DENIED.into() };
    let application = "/spec/failover/application";
    for (parent, key, default) in [
        ("/spec", "conflictResolution", json!("Abort")),
        ("/spec", "preemption", json!("Never")),
        ("/spec", "schedulerName", json!("default-scheduler")),
        ("/spec/placement/replicaScheduling", "replicaSchedulingType", json!("Divided")),
        ("/spec/failover/cluster", "purgeMode", json!("Gracefully")),
        (application, "purgeMode", json!(if version == "1.14" { "Graciously" } else { "Gracefully" })),
        (&format!("{application}/decisionConditions"), "tolerationSeconds", json!(300)),
    ] {
        if content.pointer(&format!("{parent}/{key}")) == Some(&default) {
            content.remove_at(parent, key);
        }
    }
    digest([without_members(&content, is_empty).to_string()])
}

fn digest(parts: impl IntoIterator<Item = String>) -> String {
    json!(Digest::of(parts)).text().chars().take(6).collect()
}

/// The record's first line, which ties it to these cases.
pub fn heading(cases: &[Case]) -> String {
    let inputs = digest(cases.iter().map(|case| format!("{}{}", case.object, case.old)));
    format!("# karmada-webhook {} on {} cases ({inputs})", VERSIONS.join(", "), cases.len())
}
