//! Whole admission chains through `mainstay admit`. Karmada's cases were recorded from karmada-webhook;
//! Rancher's are model-labelled from rancher/webhook's source, and `rancher.rs` holds them against the real program's answers.

use mainstay::util::json::Json;
use serde_json::Value;

use super::admit::admit;
use crate::support::operator::mainstay;

pub const KARMADA: &str = include_str!("../data/cases/karmada.jsonl");
pub const RANCHER: &str = include_str!("../data/cases/rancher.jsonl");

pub fn named(cases: &str, name: &str) -> Value {
    cases
        .lines()
        .map(|line| serde_json::from_str::<Value>(line).unwrap())
        .find(|case| case["name"] == name)
        .unwrap()
}

pub fn run(case: &Value) -> Value {
    let mut flags = vec![format!("--as={}", case["user"]["username"].text())];
    flags.extend(case["user"]["groups"].items().iter().map(|group| format!("--as-group={}", group.text())));
    flags.extend((case["denyAccess"] == true).then(|| "--deny-access".into()));
    flags.extend(match case["operation"].text() {
        "UPDATE" => Some(format!("old={}", case["oldObject"])),
        "DELETE" => Some("--delete".into()),
        _ => None,
    });
    let object = &case[if case["operation"] == "DELETE" { "oldObject" } else { "object" }];
    admit(object, case["state"].items(), &flags.iter().map(String::as_str).collect::<Vec<_>>())
}

/// Runs the first command that a page shows, and checks the output below it.
pub fn check_sample(page: &str) {
    let sample = page.split("```console\n$ mainstay ").nth(1).unwrap().split("```").next().unwrap();
    let (arguments, printed) = sample.split_once('\n').unwrap();
    let output = mainstay("unused".as_ref(), &arguments.split(' ').collect::<Vec<_>>());
    assert_eq!(String::from_utf8(output.stdout).unwrap(), printed);
}

/// `<uuid>` and `<any>` stand for any string.
fn fits(actual: &Value, expected: &Value) -> bool {
    match (actual, expected) {
        (Value::String(actual), _) if expected == "<uuid>" => {
            uuid::Uuid::parse_str(actual).is_ok_and(|id| id.get_version_num() == 4)
        }
        (Value::String(_), _) if expected == "<any>" => true,
        (Value::Array(actual), Value::Array(expected)) => {
            actual.len() == expected.len() && actual.iter().zip(expected).all(|(a, e)| fits(a, e))
        }
        (Value::Object(actual), Value::Object(expected)) => {
            actual.len() == expected.len()
                && expected.iter().all(|(key, e)| actual.get(key).is_some_and(|a| fits(a, e)))
        }
        _ => actual == expected,
    }
}

fn check(cases: &str, count: usize) {
    let mut failures = Vec::new();
    for case in cases.lines().map(|line| serde_json::from_str::<Value>(line).unwrap()) {
        let (result, expect) = (run(&case), &case["expect"]);
        let names_fields =
            expect["fields"].items().iter().all(|field| result["message"].text().contains(field.text()));
        let is_mutated = expect["allowed"] == false
            || expect["object"].is_null()
            || fits(&result["object"], &expect["object"]);
        if result["allowed"] != expect["allowed"] || !names_fields || !is_mutated {
            failures.push(format!("{}: expected {expect}, got {result}", case["name"]));
        }
    }
    assert!(failures.is_empty(), "{}", failures.join("\n"));
    assert_eq!(cases.lines().count(), count);
}

#[test]
fn karmada() {
    check(KARMADA, 101);
}

#[test]
fn rancher() {
    check(RANCHER, 80);
}
