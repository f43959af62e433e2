//! Karmada's policies, through `mainstay admit`.

pub mod generated;

use std::collections::BTreeMap;

use generated::{Case, DENIED, IMPOSSIBLE, KINDS, VERSIONS, answer, minimal};
use mainstay::util::json::Json;
use serde_json::{Value, json};

use super::{
    admit::{admit, mutated},
    cases::{KARMADA, check_sample, named},
};
use crate::{
    objects::With,
    support::{operator::mainstay, process::Scratch},
};

/// For each case, the answer of each version. A line has one answer if they all agree.
fn recorded(cases: &[Case]) -> Vec<Vec<&'static str>> {
    let mut lines = include_str!("../data/recorded/karmada.txt").lines();
    assert_eq!(lines.next(), Some(generated::heading(cases).as_str()), "the cases need recording again");
    let answers: Vec<_> = lines.map(|line| line.split(' ').cycle().take(VERSIONS.len()).collect()).collect();
    assert_eq!(answers.len(), cases.len());
    answers
}

/// The results of cases that are all creations, or all updates.
fn admit_all(version: &str, cases: &[&Case]) -> Value {
    let scratch = Scratch::new();
    let file = |name: &str, part: fn(&Case) -> &Value| {
        let items: Vec<&Value> = cases.iter().map(|case| part(case)).collect();
        scratch.write(name, json!({"kind": "List", "items": items}).to_string()).display().to_string()
    };
    let (new, old) = (file("new.json", |case| &case.object), file("old.json", |case| &case.old));
    let mut arguments = vec!["admit", "-o", "json", "--karmada-version", version, "-f", &new];
    if !cases[0].old.is_null() {
        arguments.extend(["--old", &old]);
    }
    let output = mainstay("unused".as_ref(), &arguments);
    serde_json::from_slice(&output.stdout)
        .unwrap_or_else(|_| panic!("{}", String::from_utf8_lossy(&output.stderr)))
}

#[test]
fn each_version_answers_as_its_real_webhook_and_crds_did() {
    let cases = generated::cases();
    let (recorded, mut failures) = (recorded(&cases), Vec::new());
    for (column, version) in VERSIONS.into_iter().enumerate() {
        for is_creation in [true, false] {
            let (chosen, expected): (Vec<&Case>, Vec<&str>) = cases
                .iter()
                .zip(recorded.iter().map(|answers| answers[column]))
                .filter(|(case, expected)| case.old.is_null() == is_creation && *expected != IMPOSSIBLE)
                .unzip();
            let results = admit_all(version, &chosen);
            assert_eq!(results.items().len(), chosen.len());
            for ((case, expected), result) in chosen.iter().zip(expected).zip(results.items()) {
                if answer(version, (result["allowed"] == true).then_some(&result["object"])) != expected {
                    failures
                        .push(format!("{version}: expected {expected} for {}, got {result}", case.object));
                }
            }
        }
    }
    assert!(
        failures.is_empty(),
        "{} differ:\n{}",
        failures.len(),
        failures[..failures.len().min(8)].join("\n")
    );
}

#[test]
fn each_rule_decided_a_recorded_verdict_for_each_kind() {
    let cases = generated::cases();
    let is_denied: Vec<bool> =
        recorded(&cases).iter().map(|answers| answers.last() == Some(&DENIED)).collect();
    let mut decided = BTreeMap::<_, bool>::new();
    for (index, case) in cases.iter().enumerate() {
        if let Some(rule) = &case.breaks {
            *decided.entry((case.object["kind"].text(), rule)).or_default() |=
                is_denied[index] && !is_denied[index - 1];
        }
    }
    let idle: Vec<_> = decided.iter().filter(|(_, decided)| !**decided).collect();
    assert!(idle.is_empty(), "{idle:?}");
    for (kind, is_creation, denied) in KINDS
        .iter()
        .flat_map(|kind| [(kind, true, true), (kind, true, false), (kind, false, true), (kind, false, false)])
    {
        let is_such = |(case, is_denied): &(&Case, &bool)| {
            case.object["kind"] == *kind && case.old.is_null() == is_creation && **is_denied == denied
        };
        assert!(cases.iter().zip(&is_denied).filter(is_such).count() >= 50, "{kind} {is_creation} {denied}");
    }
}

#[test]
fn a_field_that_the_version_lacks_is_dropped_with_a_warning_and_a_bad_one_is_named() {
    let grouping = json!({"workloadAffinity": {"affinity": {"groupByLabelKey": "a"}}});
    let policy = minimal("PropagationPolicy", "p").with(json!({"spec": {"placement": grouping}}));
    let older = admit(&policy, &[], &["--karmada-version=1.16"]);
    assert_eq!(older["warnings"], json!(["spec.placement.workloadAffinity: Karmada 1.16 has no such field"]));
    assert_eq!(older["object"]["spec"]["placement"], json!({}));
    assert_eq!(admit(&policy, &[], &[])["warnings"], json!([]));
    let misspelt = admit(&policy.with(json!({"spec": {"preemption": "always"}})), &[], &[]);
    assert_eq!(misspelt["message"], "spec.preemption: must be one of Always, Never");
}

#[test]
fn tolerations_are_added_when_asked_for() {
    let case = named(KARMADA, "cpp-update-no-change");
    let own = json!({"key": "cluster.karmada.io/not-ready", "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": 1});
    let tolerations = |given: Value, flags: &[&str]| {
        let policy = case["object"].with(json!({"spec": {"placement": {"clusterTolerations": given}}}));
        mutated(&policy, &[], &[flags, &[&format!("old={}", case["oldObject"])]].concat())["spec"]["placement"]["clusterTolerations"].take()
    };
    let both = ["--default-not-ready-toleration-seconds=30", "--default-unreachable-toleration-seconds=60"];
    let unreachable = own.with(json!({"key": "cluster.karmada.io/unreachable", "tolerationSeconds": 60}));
    assert_eq!(tolerations(Value::Null, &[]), Value::Null);
    assert_eq!(
        tolerations(Value::Null, &both),
        json!([own.with(json!({"tolerationSeconds": 30})), unreachable])
    );
    assert_eq!(tolerations(Value::Null, &both[1..]), json!([unreachable]));
    assert_eq!(tolerations(json!([own]), &both), json!([own, unreachable]));
}

#[test]
fn the_reference_page_shows_real_output() {
    check_sample(include_str!("../../docs/reference/karmada.md"));
}
