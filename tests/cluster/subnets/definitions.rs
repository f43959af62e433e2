//! What the CRDs refuse by themselves, and what was stored before they did.

use mainstay::util::json::Json;
use serde_json::{Value, json};

use super::{SPREAD, subnet};
use crate::{
    cluster::world::World,
    objects::With,
    support::{api::collection, control_plane::ControlPlane, eventually},
};

/// Objects with one fault each, and the field that has it.
fn faulty(w: &World) -> Vec<(Value, &'static str)> {
    let spread = |name: &str, spec: Value| w.spread(name, &["a"]).with(json!({"spec": spec}));
    let entry = json!({"name": "child", "subnets": {"a": {}}, "maxSkew": 0});
    vec![
        (spread("typo", json!({"whenUnsatisfiable": "ScheduleAnway"})), "spec.whenUnsatisfiable"),
        (spread("skew", json!({"maxSkew": 0})), "spec.maxSkew"),
        (spread("priority", json!({"priority": -1})), "spec.priority"),
        (spread("selector", json!({"selector": {"matchLabels": {}}})), "spec.selector"),
        (spread("type", json!({"subnets": {"a": {"type": "elastic"}}})), "spec.subnets.a.type"),
        (spread("ttl", json!({"strategy": {"ttl": "7d"}})), "spec.strategy.ttl"),
        (spread("none", json!({"subnets": {"a": null}})), "spec.subnets"),
        (spread("absent", json!({"subnets": null})), "subnets"),
        (w.table("t", &[]).with(json!({"spec": [entry]})), "spec[0].maxSkew"),
        (w.table("empty", &[]), "spec"),
        (subnet("cidr", 1).with(json!({"spec": {"cidr": "10.1.0.0"}})), "spec.cidr"),
        (subnet("reserved", 2).with(json!({"spec": {"reserved": -1}})), "spec.reserved"),
    ]
}

fn without_rules(schema: &mut Value) {
    let rules = ["enum", "minimum", "pattern", "minProperties", "minItems", "x-kubernetes-validations"];
    match schema {
        Value::Object(fields) => {
            fields.retain(|name, _| !rules.contains(&name.as_str()));
            fields.values_mut().for_each(without_rules);
        }
        Value::Array(items) => items.iter_mut().for_each(without_rules),
        _ => {}
    }
}

#[test]
fn faults_are_refused_with_no_webhook_and_those_stored_earlier_open_and_place_nothing() {
    let mut w = World::confined_on(ControlPlane::start().with_workloads());
    let (api, faulty) = (w.api.clone(), faulty(&w));
    let create = |object: &Value, query: &str| {
        api.call("POST", &format!("{}{query}", collection(object)), "json", object)
    };
    for (object, field) in &faulty {
        let (code, answer) = create(object, "");
        assert!(code == 422 && answer["message"].text().contains(field), "{object}: {answer}");
    }

    let current: Vec<Value> = mainstay::api::crds().iter().map(|crd| json!(crd)).collect();
    for mut earlier in current.clone() {
        without_rules(&mut earlier);
        api.install_crd(&earlier);
    }
    faulty.iter().for_each(|(object, _)| eventually("it is stored", || create(object, "").0 == 201));
    let stored = || faulty.iter().map(|(object, _)| api.get(object)["spec"].take()).collect::<Vec<_>>();
    let before = stored();
    current.iter().for_each(|crd| api.install_crd(crd));
    for (object, _) in &faulty {
        eventually("the rules are back", || {
            create(&object.with(json!({"metadata": {"name": "new"}})), "?dryRun=All").0 == 422
        });
    }

    api.create_as("user", &subnet("a", 0));
    w.start(&["--enable=subnets", "--webhook-url=$WEBHOOK"]);
    for (object, _) in &faulty {
        api.patch_as("user", object, &json!({"metadata": {"labels": {"still": "editable"}}}));
        if object["kind"] == "PodSubnetTopologySpread" {
            w.condition(object, "Ready", "False", &["InvalidSpec"]);
        }
    }
    eventually("the others have a status too", || {
        api.get(&subnet("cidr", 1))["status"]["reason"] == "InvalidCIDR"
            && api.get(&w.table("t", &[]))["status"][0]["conditions"][0]["message"].text().contains("maxSkew")
    });
    assert_eq!(stored(), before);

    // The hook is in force once this one is Ready.
    let other =
        w.spread("other", &["a"]).with(json!({"spec": {"selector": {"matchLabels": {"app": "other"}}}}));
    api.create_as("user", &other);
    w.condition(&other, "Ready", "True", &[]);
    let pod = api.create_as("user", &w.pod("p"));
    assert_eq!(json!([pod["metadata"]["annotations"][SPREAD], pod["spec"]["affinity"]]), json!([null, null]));
}
