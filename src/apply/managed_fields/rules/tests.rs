use proptest::prelude::*;
use serde_json::json;

use super::*;
use crate::apply::managed_fields::field_set::display;

const WIDGET: GroupKind = ("example.com", "Widget");

/// `%` stands for a slash in a name.
fn fields(path: &str) -> Value {
    path.rsplit('/').fold(json!({}), |inner, name| json!({format!("f:{}", name.replace('%', "/")): inner}))
}

/// The object with each path owned by its manager.
fn owned(mut live: Value, owners: &[(&str, &str)]) -> Value {
    let mut by_manager = std::collections::BTreeMap::<&str, Value>::new();
    owners
        .iter()
        .for_each(|(manager, path)| json_patch::merge(by_manager.entry(manager).or_default(), &fields(path)));
    let entry = |(manager, fields): (&str, Value)| json!({"manager": manager, "operation": if manager == "mainstay" { "Apply" } else { "Update" }, "fieldsV1": fields});
    live.set(&["metadata", "managedFields"], by_manager.into_iter().map(entry).collect());
    live
}

fn fitted(kind: GroupKind, mut desired: Value, live: &Value) -> Value {
    fit(&mut desired, &Subject { kind, live, ownership: &Ownership::of(live), is_autoscaled: false });
    desired
}

/// What is applied for `spec.<name>`, when that manager has set it.
fn applied(kind: GroupKind, name: &str, stated: Value, manager: &str, set: Value) -> Value {
    let live = owned(json!({"spec": {name: set}}), &[(manager, &format!("spec/{name}"))]);
    fitted(kind, json!({"spec": {name: stated}}), &live)["spec"][name].take()
}

#[test]
fn the_reference_has_exactly_these_rules() {
    let page = include_str!("../../../../docs/reference/drift.md");
    let rows: Vec<String> =
        RULES.iter().map(|Rule { row: [change, result], .. }| format!("| {change} | {result} |\n")).collect();
    let table = format!("| Exception | Result |\n|---|---|\n{}\n", rows.concat());
    assert!(page.contains(&table), "docs/reference/drift.md must have:\n{table}");
}

#[test]
fn only_a_controller_may_fill_a_placeholder_or_replace_a_ca_bundle() {
    for (name, stated, manager, yields) in [
        ("url", "", "operator", true),
        ("url", "Cg==", "operator", true),
        ("url", "REPLACE_ME", "operator", true),
        ("url", "cGxhY2Vob2xkZXI=", "operator", true),
        ("url", "https://a", "operator", false),
        ("url", "", "kubectl-edit", false),
        ("url", "", "helm", false),
        ("url", "", "mainstay", false),
        ("caBundle", "ZHVtbXk=", "cainjector", true),
        ("caBundle", "ZHVtbXk=", "kubectl-edit", false),
        ("caBundle", "ZHVtbXk=", "helm", false),
    ] {
        assert_eq!(
            applied(WIDGET, name, stated.into(), manager, "set".into()).is_null(),
            yields,
            "{name} {stated} {manager}"
        );
    }
}

#[test]
fn a_controller_may_extend_an_atomic_value_but_not_change_it() {
    for (stated, set, yields) in [
        (json!(["a", "b"]), json!(["x", "a", "b", "y"]), true),
        (json!(["a", "b"]), json!(["b", "a", "y"]), false),
        (json!(["a", "b"]), json!(["a"]), false),
        (json!([]), json!(["a"]), true),
        (json!({}), json!({"match": [1]}), true),
        (json!({"app": "a"}), json!({"app": "a", "hash": "1"}), true),
        (json!({"app": "a"}), json!({"app": "b", "hash": "1"}), false),
        (json!([{"host": "a", "paths": [1], "tls": false}]), json!([{"host": "a", "paths": [0, 1]}]), true),
        (json!("a"), json!("ab"), false),
        (json!({"app": "a", "hash": ""}), json!({"app": "a", "hash": "1"}), true),
        (json!([{"name": "a", "token": null}]), json!([{"name": "a", "token": "t"}]), true),
        (json!([{"to": {"caBundle": "ZHVtbXk="}}]), json!([{"to": {"caBundle": "QQ=="}}]), true),
        (json!([{"name": "a", "token": ""}]), json!([{"name": "b", "token": "t"}]), false),
    ] {
        let expected = if yields { &set } else { &stated };
        assert_eq!(&applied(WIDGET, "x", stated.clone(), "operator", set.clone()), expected);
        for (kind, manager) in [(WIDGET, "oc"), (WIDGET, "helm"), ((RBAC, "Role"), "operator")] {
            assert_eq!(
                applied(kind, "x", stated.clone(), manager, set.clone()),
                stated,
                "{kind:?} {manager}"
            );
        }
    }
}

#[test]
fn a_null_yields_to_a_controller() {
    let live = owned(json!({"spec": {"token": "t"}}), &[("operator", "spec/token")]);
    assert_eq!(
        fitted(WIDGET, json!({"spec": {"token": null, "b": null}}), &live),
        json!({"spec": {"b": null}})
    );
}

#[test]
fn an_addition_keeps_its_place_when_the_manifest_changes() {
    let words = |text: &str| json!(text.split(' ').collect::<Vec<_>>());
    let record = format!("metadata/annotations/{}", crate::api::EXTENDED_ANNOTATION.replace('/', "%"));
    for (stated, extended, next, then_set_by_hand, expected) in [
        (words("--v 1"), words("--v 1 --workers 2"), words("--v 2"), None, words("--v 2 --workers 2")),
        (words("app --a"), words("wrap app --a"), words("app --b"), None, words("wrap app --b")),
        (words("-c x"), words("wrap -c y -c x"), words("-c z"), None, words("wrap -c y -c z")),
        (words("app --a"), words("app --x 1 --a"), words("app --b"), None, words("app --b")),
        (words("--v"), words("--v --w 2"), words("--w 2 --u"), None, words("--w 2 --u")),
        (words("a b"), words("a c b d"), words("a d"), None, words("a d c")),
        (
            json!({"a": "1", "hash": ""}),
            json!({"a": "1", "hash": "h"}),
            json!({"a": "2", "hash": ""}),
            None,
            json!({"a": "2", "hash": "h"}),
        ),
        (words("a"), words("a b"), words("a"), Some(words("a")), words("a")),
        (words("a"), words("a b"), words("a"), Some(words("a c")), words("a b")),
    ] {
        let live = owned(json!({"spec": {"x": extended}}), &[("operator", "spec/x")]);
        let mut applied = fitted(WIDGET, json!({"spec": {"x": stated}}), &live);
        let owner = then_set_by_hand.map_or("mainstay", |value| {
            applied["spec"]["x"] = value;
            "kubectl-edit"
        });
        let live = owned(applied, &[(owner, "spec/x"), ("mainstay", &record)]);
        assert_eq!(fitted(WIDGET, json!({"spec": {"x": next}}), &live)["spec"]["x"], expected, "{extended}");
    }
}

#[test]
fn rights_go_whoever_added_them() {
    let role =
        json!({"rules": [1], "subjects": [1], "aggregationRule": {}, "metadata": {"labels": {"a": ""}}});
    for manager in ["operator", "kubectl-edit", "helm"] {
        let live = owned(
            role.clone(),
            &["rules", "subjects", "aggregationRule", "metadata/labels/a"].map(|path| (manager, path)),
        );
        let removed = |desired: Value| {
            let mut paths: Vec<_> = unwanted((RBAC, "ClusterRole"), &desired, &live, &Ownership::of(&live))
                .iter()
                .map(|path| display(path))
                .collect();
            paths.sort();
            paths
        };
        assert_eq!(removed(json!({})), ["aggregationRule", "rules", "subjects"]);
        assert_eq!(removed(json!({"aggregationRule": {}, "subjects": []})), [""; 0]);
    }
}

#[test]
fn storage_only_grows() {
    for (stated, live, expected) in
        [("1Gi", "2Gi", "2Gi"), ("2Gi", "2G", "2Gi"), ("1e9", "1001M", "1001M"), ("x", "1Gi", "x")]
    {
        let size = |size: &str| json!({"requests": {"storage": size}});
        let found = fitted(
            CLAIM,
            json!({"spec": {"resources": size(stated)}}),
            &json!({"spec": {"resources": size(live)}}),
        );
        assert_eq!(found["spec"]["resources"], size(expected));
    }
}

#[derive(Clone, Debug)]
enum Step {
    Release(Vec<u8>),
    ControllerSets(Vec<u8>),
    PersonAdds,
    PersonForges,
    Restart,
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 1000, rng_seed: prop::test_runner::RngSeed::Fixed(1), ..ProptestConfig::default() })]

    /// Each step is followed by mainstay's apply, as the server would make it.
    #[test]
    fn a_list_is_always_the_manifests_items_and_the_controllers(steps in prop::collection::vec(prop_oneof![
        3 => prop::sample::subsequence(vec![1u8, 2, 3], 0..4).prop_map(Step::Release),
        3 => prop::sample::subsequence(vec![7u8, 8], 0..3).prop_map(Step::ControllerSets),
        1 => Just(Step::PersonAdds),
        1 => Just(Step::Restart),
        1 => Just(Step::PersonForges),
    ], 1..12)) {
        let record = format!("f:{}", crate::api::EXTENDED_ANNOTATION);
        let (mut stated, mut added, mut object) = (vec![1u8], Vec::new(), json!({"spec": {"x": [1]}}));
        for step in &steps {
            let (before, mut owner) = (object["spec"]["x"].clone(), "mainstay");
            match step {
                Step::Release(items) => stated = items.clone(),
                Step::ControllerSets(items) => {
                    (added, object["spec"]["x"]) = (items.clone(), json!([&stated[..], items].concat()));
                    owner = if object["spec"]["x"] == before { owner } else { "operator" };
                }
                Step::PersonAdds | Step::PersonForges => {
                    object.append(&["spec", "x"], 9.into());
                    owner = "kubectl-edit";
                }
                Step::Restart => {}
            }
            let mut live = owned(object, &[(owner, "spec/x"), ("mainstay", "metadata/name")]);
            let ours = live.items_mut("/metadata/managedFields").iter_mut().find(|entry| entry["manager"] == "mainstay").unwrap();
            if matches!(step, Step::PersonForges) {
                let forged = json!([{"path": ["f:spec", "f:x"], "manager": "x", "stated": crate::util::digest::Digest::of([""]), "added": [9]}]);
                live.set(&["metadata", "annotations", crate::api::EXTENDED_ANNOTATION], forged.to_string().into());
                added.clear();
            } else {
                ours.set(&["fieldsV1", "f:metadata", "f:annotations", &record], json!({}));
            }
            object = fitted(WIDGET, json!({"spec": {"x": stated}}), &live);
            prop_assert_eq!(&object["spec"]["x"], &json!([&stated[..], &added].concat()), "after {:?}", step);
        }
    }
}
