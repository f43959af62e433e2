//! Fields that other controllers and tools have a say in, and the quirks of server-side apply.

use mainstay::util::json::Json;
use serde_json::{Value, json};

use crate::{
    cluster::world::World,
    objects::{With, crd, crd_version},
    support::eventually,
};

#[test]
fn a_controllers_part_of_a_selector_stays_through_upgrades_restarts_and_repairs() {
    let mut w = World::new();
    let (service, map) = (w.service("web"), w.config_map("map", json!({"ca": "", "key": "value"})));
    let selector = |w: &World| w.api.get(&service)["spec"]["selector"].take();
    w.rollout("1", &[&service.with(json!({"spec": {"selector": {"tier": "old"}}})), &map]);
    w.api.patch_as("rollouts", &service, &json!({"spec": {"selector": {"hash": "1"}}}));
    w.keeps("injector", &map, json!({"data": {"ca": "pem"}}));
    eventually("the addition is listed", || w.cli("status --additions").1.contains("part of spec.selector"));
    w.says("status --additions", 0, &["rollouts", "injector", "data.ca"]);
    assert!(!w.release().events().iter().any(|event| event.contains("Repaired Service")));

    w.rollout("2", &[&service, &map.annotated("v", "2")]);
    w.start(&[]);
    w.restores(&service, json!({"spec": {"selector": {"mine": "1"}}}));
    assert_eq!(
        (selector(&w), w.api.get(&map)["data"]["ca"].take()),
        (json!({"app": "web", "hash": "1"}), json!("pem"))
    );

    w.api.patch_as("rollouts", &service, &json!({"spec": {"selector": {"hash": null}}}));
    w.force_repair(&service);
    assert_eq!(
        (selector(&w), w.api.get(&service)["metadata"]["annotations"].take()),
        (json!({"app": "web"}), Value::Null)
    );
}

#[test]
fn rights_that_a_controller_adds_are_removed() {
    let w = World::new();
    let [role, binding] = w.rights("r", "a");
    let bare = binding.with(json!({"metadata": {"name": "bare"}, "subjects": null}));
    let policy =
        w.object("networking.k8s.io/v1", "NetworkPolicy", "p").with(json!({"spec": {"podSelector": {}}}));
    w.rollout("1", &[&role, &binding, &bare, &policy]);
    let intruder = json!({"kind": "User", "name": "x"});
    for (object, patch) in [
        (&role, json!({"rules": [{"apiGroups": [""], "resources": ["secrets"], "verbs": ["get"]}]})),
        (&binding, json!({"subjects": [binding["subjects"][0], intruder]})),
        (&bare, json!({"subjects": [intruder]})),
        (&policy, json!({"spec": {"ingress": [{}]}})),
        (&policy, json!({"spec": {"podSelector": {"matchLabels": {"no": "pod"}}}})),
    ] {
        w.undoes(object, || drop(w.api.patch_as("some-controller", object, &patch)));
    }
}

#[test]
fn administrators_may_say_which_managers_are_people() {
    let w = World::with_flags(&["--manual-managers=console", "--controller-managers=terraform"]);
    let map = w.marker("map");
    w.rollout("1", &[&map]);
    for manager in ["Console-2.1", "oc"] {
        w.undoes(&map, || drop(w.api.patch_as(manager, &map, &json!({"data": {"added": "1"}}))));
    }
    w.keeps("Terraform", &map, json!({"data": {"added": "1"}}));
}

#[test]
fn an_adopted_secret_keeps_no_copy_of_its_old_value() {
    let w = World::new();
    w.kubectl_with("apply", &w.secret("s", json!({})).with(json!({"data": {"a": "b2xk"}})));
    let secret = w.secret("s", json!({"a": "new"}));
    w.rollout("1", &[&secret]);
    assert!(!w.api.get(&secret).to_string().contains("b2xk"));
}

#[test]
fn a_grown_claim_is_not_shrunk() {
    let w = World::new();
    let class = crate::objects::cluster_object("storage.k8s.io/v1", "StorageClass", &w.ns);
    let class = class.with(json!({"provisioner": "example.com/x", "allowVolumeExpansion": true}));
    let claim = w.claim("data").with(json!({"spec": {"storageClassName": w.ns}}));
    w.rollout("1", &[&class, &claim]);
    w.api.set_status(&claim, json!({"phase": "Bound", "capacity": {"storage": "2Gi"}}));
    w.api.patch_as("resizer", &claim, &json!({"spec": {"resources": {"requests": {"storage": "2Gi"}}}}));
    w.force_repair(&claim);
    w.rollout("2", &[&class, &claim.annotated("v", "2")]);
    assert_eq!(w.api.get(&claim)["spec"]["resources"]["requests"]["storage"], "2Gi");
}

#[test]
fn nulls_and_emptied_maps_of_a_custom_resource_are_applied() {
    let w = World::new();
    let config = json!({"type": "object", "properties": {"name": {"type": "string"}}});
    let labels = json!({"type": "object", "additionalProperties": {"type": "string"}});
    let free = json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true});
    let spec = json!({"type": "object", "properties": {"config": config, "labels": labels, "values": free, "list": {"type": "array", "items": config}}});
    let schema = json!({"schema": {"openAPIV3Schema": {"properties": {"spec": spec}}}});
    let definition =
        w.widget_crd().with(json!({"spec": {"versions": [crd_version("v1", true).with(schema)]}}));
    let widget = |spec: Value| {
        let mut widget = w.widget("w", json!({}));
        widget["spec"] = spec;
        widget
    };
    let nulls = json!({"config": null, "labels": {"a.b/c": null}, "values": {"unset": null}, "list": [{"name": null}]});
    let (full, emptied) =
        (json!({"config": {"name": "a"}, "labels": {"a": "b"}}), json!({"config": {}, "labels": {}}));
    let without_nulls = json!({"labels": {}, "values": {"unset": null}, "list": [{}]});
    for (version, stated, stored) in [
        ("1", &nulls, &without_nulls),
        ("2", &full, &full),
        ("3", &emptied, &emptied),
        ("4", &full, &full),
        ("5", &nulls, &without_nulls),
    ] {
        w.rollout(version, &[&definition, &widget(stated.clone())]);
        assert_eq!(&w.api.get(&widget(Value::Null))["spec"], stored, "{version}");
    }
}

#[test]
fn a_stored_version_can_be_switched_by_hand_and_its_field_managers_follow() {
    let w = World::new();
    let definition = |versions: Value| w.widget_crd().with(json!({"spec": {"versions": versions}}));
    let both = |is_new: bool| definition(json!([crd_version("v1", !is_new), crd_version("v2", is_new)]));
    let (old, release) = (w.widget("w", json!({"n": 1})), w.release());
    let new = |n: u8| old.with(json!({"apiVersion": format!("{}/v2", w.group()), "spec": {"n": n}}));
    w.rollout("1", &[&both(false), &old]);
    w.api.set_status(&old, json!({"ok": true}));
    let (only_new, fields) = (
        definition(json!([crd_version("v2", true)])),
        ["/spec/versions/v1/storage", "/spec/versions/v2/storage"],
    );
    release.publish("2", &[&[&only_new, &new(2)]]);
    w.says("plan --to 2", 1, &fields);

    let entry = json!({"group": "apiextensions.k8s.io", "kind": "CustomResourceDefinition", "name": only_new["metadata"]["name"], "ignoreFields": fields});
    release.set(json!({"overrides": [entry]})).ready();
    w.edit(&only_new, json!({"spec": both(true)["spec"]}));
    release.request("2").ready().set(json!({"overrides": null})).ready();
    w.rollout("3", &[&only_new, &new(3)]);
    w.restores(&new(3), json!({"spec": {"n": 9}}));
}

#[test]
fn a_service_stops_being_headless_only_by_being_replaced() {
    let w = World::new();
    let service = w.service("web");
    w.rollout("1", &[&service.with(json!({"spec": {"clusterIP": "None"}}))]);
    w.release().begin("2", &[&[&service]]).refused(&["headless", "mainstay.dev/replace"]);
    w.rollout("3", &[&service.annotated("mainstay.dev/replace", "true")]);
    assert!(w.api.get(&service)["spec"]["clusterIP"].text().starts_with("127."));
}

#[test]
fn a_namespace_is_dropped_once_the_kind_turns_out_to_have_none() {
    let mut w = World::new();
    let widget = w.widget("w", json!({"n": 1}));
    w.release().begin("1", &[&[&widget]]).waits_for(&["does not serve"]);
    w.api.install_crd(&crd(&w.group(), "Widget", "widgets", "Cluster"));
    w.release().ready();
    w.start(&[]);
    w.restores(&widget.with(json!({"metadata": {"namespace": null}})), json!({"spec": {"n": 2}}));
    assert_eq!(w.release().ready().history(), ["1 Completed"]);
}

#[test]
fn two_releases_swap_objects_in_the_way_that_the_refusal_names() {
    let w = World::new();
    let (a, b, other) = (w.marker("a"), w.marker("b"), w.release_named("swapper"));
    w.rollout("1", &[&a]);
    other.begin("1", &[&[&b]]).ready();
    let uids = [&a, &b].map(|object| w.api.uid(object));
    w.release().begin("2", &[&[&b]]).refused(&["mark it unmanaged in swapper's spec.overrides"]);
    other.begin("2", &[&[&a]]).refused(&["OwnershipConflict"]);
    other
        .set(json!({"overrides": [{"kind": "ConfigMap", "namespace": w.ns, "name": "b", "unmanaged": true}]}))
        .ready();
    w.release().ready();
    assert_eq!([&a, &b].map(|object| w.api.uid(object)), uids);
}
