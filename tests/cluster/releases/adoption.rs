//! Taking over what kubectl or Helm installed.

use serde_json::{Value, json};

use crate::{
    cluster::world::World,
    objects::{With, container, container_patch},
    support::{api::path, eventually},
};

fn check_adoption(install: fn(&World, &Value)) {
    let mut w = World::new();
    let map = w.config_map("map", json!({"a": "1", "b": "2"}));
    let probe = json!({"readinessProbe": {"httpGet": {"port": 80}}});
    let web = w.deployment("web").with_container(probe).with_pod(json!({"serviceAccountName": "default"}));
    install(&w, &map.with(json!({"data": {"extra": "3"}})));
    install(
        &w,
        &web.with(json!({"spec": {"replicas": 3}}))
            .with_container(json!({"env": [{"name": "EXTRA", "value": "1"}]})),
    );
    w.api.patch_as("injector", &map, &json!({"data": {"ca": "pem"}}));
    w.kubectl("rollout status deploy/web");
    let (pods, before) = (w.kubectl("get pods -o name"), w.api.get(&web));

    w.rollout("1", &[&map, &web]);
    w.start(&[]);
    w.force_repair(&web);
    w.force_repair(&map);
    assert_eq!(w.api.get(&web)["spec"], before["spec"]);
    assert_eq!(w.api.get(&web)["metadata"]["generation"], before["metadata"]["generation"]);
    assert_eq!(w.kubectl("get pods -o name"), pods);

    // Later additions are drift; later edits of what was there at adoption are not.
    w.restores(&map, json!({"data": {"later": "1"}}));
    w.keeps("kubectl-edit", &map, json!({"data": {"extra": "4"}}));
    w.keeps("kubectl-edit", &web, container_patch(json!({"env": [{"name": "EXTRA", "value": "2"}]})));

    let next = w.deployment("web").with(json!({"spec": {"strategy": {"type": "Recreate"}}}));
    w.rollout("2", &[&map.with(json!({"data": {"b": null}})), &next]);
    assert_eq!(w.api.get(&map)["data"], json!({"a": "1", "extra": "4", "ca": "pem"}));
    let live = w.api.get(&web);
    assert_eq!(json!([container(&live)["readinessProbe"], live["spec"]["replicas"]]), json!([null, 3]));
    assert_eq!(live["metadata"]["uid"], before["metadata"]["uid"]);
}

#[test]
fn from_client_side_apply() {
    check_adoption(|w, object| w.kubectl_with("apply", object));
}

#[test]
fn from_server_side_apply() {
    check_adoption(|w, object| w.kubectl_with("apply --server-side", object));
}

/// Helm 3 creates objects under the manager `helm`, with these marks.
#[test]
fn from_helm() {
    check_adoption(|w, object| {
        let marked = object.with(json!({"metadata": {"labels": {"app.kubernetes.io/managed-by": "Helm"}}}));
        w.api.create_as("helm", &marked.annotated("meta.helm.sh/release-name", "chart"));
    });
}

#[test]
fn an_object_with_no_recorded_owners_loses_nothing() {
    let w = World::new();
    let map = w.marker("map");
    w.api.create_as("setup", &map.with(json!({"data": {"extra": "1"}})));
    w.edit(&map, json!([{"op": "replace", "path": "/metadata/managedFields", "value": [{}]}]));
    w.rollout("1", &[&map]);
    w.force_repair(&map);
    assert_eq!(w.api.get(&map)["data"], json!({"key": "value", "extra": "1"}));
}

#[test]
fn an_adopted_field_goes_once_a_release_has_stated_and_dropped_it() {
    let w = World::new();
    let (map, fuller) = (w.marker("map"), w.marker("map").with(json!({"data": {"extra": "1"}})));
    w.kubectl_with("create", &fuller);
    w.rollout("1", &[&map]);
    w.rollout("2", &[&fuller]);
    w.rollout("3", &[&map]);
    assert_eq!(w.api.get(&map)["data"], map["data"]);
}

#[test]
fn adoption_leaves_an_autoscalers_count() {
    let w = World::new();
    let web = w.deployment("web").with(json!({"spec": {"replicas": 1}}));
    w.kubectl_with("apply", &web);
    w.kubectl("autoscale deploy/web --min=1 --max=9");
    w.api.patch_subresource("kube-controller-manager", &web, "scale", json!({"spec": {"replicas": 4}}));
    w.rollout("1", &[&web]);
    assert_eq!(w.api.get(&web)["spec"]["replicas"], 4);
}

#[test]
fn a_live_object_with_a_repeated_variable_is_adopted() {
    let w = World::new();
    let variable = |value: &str| json!({"name": "A", "value": value});
    let web = w.deployment("web").with_container(json!({"env": [variable("2")]}));
    w.kubectl_with("create", &web.with_container(json!({"env": [variable("1"), variable("2")]})));
    w.rollout("1", &[&web]);
    eventually("one entry is left", || container(&w.api.read(&path(&web)))["env"] == json!([variable("2")]));
}
