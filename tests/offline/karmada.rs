//! Karmada's policies, beyond the recorded cases.

use serde_json::{Value, json};

use super::{
    admit::mutated,
    cases::{KARMADA, named},
};
use crate::objects::With;

#[test]
fn tolerations_are_added_only_when_asked_for() {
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
