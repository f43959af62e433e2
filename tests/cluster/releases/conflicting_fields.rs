//! Valid manifests that a plain server-side apply refuses for ever.

use serde_json::{Value, json};

use crate::{
    cluster::world::World,
    objects::{With, container, container_patch, crd_version, pod_patch},
    support::eventually,
};

#[test]
fn defaults_give_way_to_an_upgrade() {
    let w = World::new();
    let (web, db) = (w.deployment("web"), w.workload("StatefulSet", "db"));
    let service =
        w.service("web").with(json!({"spec": {"type": "LoadBalancer", "sessionAffinity": "ClientIP"}}));
    w.rollout("1", &[&web, &db, &service]);
    let uids = [&web, &db, &service].map(|object| w.api.uid(object));
    w.keeps("tuning-controller", &web, json!({"spec": {"minReadySeconds": 1, "replicas": 2}}));
    w.rollout(
        "2",
        &[
            &web.with(json!({"spec": {"strategy": {"type": "Recreate"}}})),
            &db.with(json!({"spec": {"updateStrategy": {"type": "OnDelete"}}})),
            &service.with(json!({"spec": {"type": "ExternalName", "externalName": "example.com", "sessionAffinity": null}})),
        ],
    );
    let spec = &w.api.get(&web)["spec"];
    assert_eq!(
        json!([spec["strategy"], spec["minReadySeconds"], spec["replicas"]]),
        json!([{"type": "Recreate"}, 1, 2])
    );
    assert_eq!(w.api.get(&db)["spec"]["updateStrategy"], json!({"type": "OnDelete"}));
    assert_eq!([&web, &db, &service].map(|object| w.api.uid(object)), uids);
}

#[test]
fn a_controllers_leftovers_give_way_to_a_repair_and_its_other_fields_stay() {
    let w = World::new();
    let web = w.deployment("web").with_container(json!({"env": [{"name": "A", "value": "1"}]}));
    let recreated = w.deployment("recreated").with(json!({"spec": {"strategy": {"type": "Recreate"}}}));
    let service = w.service("web");
    w.rollout("1", &[&web, &recreated, &service]);
    w.keeps(
        "robot",
        &web,
        container_patch(json!({"env": [{"name": "A"}, {"name": "THEIRS", "value": "1"}]})),
    );
    w.keeps("robot", &service, json!({"spec": {"ports": [{"port": 80}, {"name": "metrics", "port": 9090}]}}));
    let swapped =
        json!({"name": "A", "value": null, "valueFrom": {"fieldRef": {"fieldPath": "metadata.name"}}});
    for manager in ["robot", "kubectl-edit"] {
        let patch =
            |object: &Value, patch: Value| w.undoes(object, || drop(w.api.patch_as(manager, object, &patch)));
        patch(&web, container_patch(json!({"env": [swapped]})));
        patch(&recreated, json!({"spec": {"strategy": {"type": "RollingUpdate"}}}));
        w.api.patch_as(
            manager,
            &service,
            &json!({"spec": {"ports": [{"port": 80, "$patch": "delete"}, {"name": "http", "port": 81}]}}),
        );
        eventually("the port is back", || {
            let ports = w.api.get(&service)["spec"]["ports"].take();
            let numbers = json!([ports[0]["port"], ports[1]["port"], ports[2]["port"]]);
            numbers == json!([80, 9090, null]) || numbers == json!([9090, 80, null])
        });
    }
}

#[test]
fn a_controllers_leftovers_give_way_to_an_upgrade() {
    let w = World::new();
    let web = w.deployment("web").with_pod(json!({"volumes": [{"name": "old", "emptyDir": {}}]}));
    w.rollout("1", &[&web]);
    let theirs = json!({"name": "app", "workingDir": "/theirs", "volumeMounts": [{"name": "old", "mountPath": "/old"}]});
    w.keeps("robot", &web, pod_patch(json!({"containers": [theirs]})));
    w.rollout("2", &[&w.deployment("web")]);
    let live = w.api.get(&web);
    assert_eq!(
        json!([container(&live)["volumeMounts"], container(&live)["workingDir"]]),
        json!([null, "/theirs"])
    );
}

#[test]
fn a_field_can_change_its_type_along_with_its_definition() {
    let w = World::new();
    let typed = |kind: &str| {
        let schema =
            json!({"properties": {"spec": {"type": "object", "properties": {"size": {"type": kind}}}}});
        w.widget_crd().with(json!({"spec": {"versions": [crd_version("v1", true).with(json!({"schema": {"openAPIV3Schema": schema}}))]}}))
    };
    let widget = w.widget("w", json!({"size": "large"}));
    w.rollout("1", &[&typed("string"), &widget]);
    let uid = w.api.uid(&widget);
    w.rollout("2", &[&typed("integer"), &w.widget("w", json!({"size": 3}))]);
    assert_eq!((w.api.uid(&widget), &w.api.get(&widget)["spec"]), (uid, &json!({"size": 3})));
}

#[test]
fn an_addition_that_cannot_be_removed_is_reported_and_blocks_nothing() {
    let w = World::new();
    let rule = json!({"rule": "!has(oldSelf.pinned) || has(self.pinned)", "fieldPath": ".pinned"});
    let text = json!({"type": "string"});
    let spec = json!({"type": "object", "properties": {"size": text, "pinned": text, "loose": text}, "x-kubernetes-validations": [rule]});
    let version =
        crd_version("v1", true).with(json!({"schema": {"openAPIV3Schema": {"properties": {"spec": spec}}}}));
    let widget = w.widget("w", json!({"size": "s"}));
    w.rollout("1", &[&w.widget_crd().with(json!({"spec": {"versions": [version]}})), &widget]);
    w.edit(&widget, json!({"spec": {"size": "m", "pinned": "1", "loose": "1"}}));
    w.release().announces(&["AdditionKept", "spec.pinned"]);
    assert_eq!(w.api.get(&widget)["spec"], json!({"size": "s", "pinned": "1"}));
    w.settle();
}
