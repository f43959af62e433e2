//! Whose the replica count is.

use serde_json::{Value, json};

use crate::{
    cluster::world::World,
    objects::{With, container_patch, crd},
    support::eventually,
};

fn web(w: &World, replicas: Value) -> Value {
    w.deployment("web").with(json!({"spec": {"replicas": replicas}}))
}

fn scale(w: &World, manager: &str, replicas: u8) {
    w.api.patch_subresource(manager, &w.deployment("web"), "scale", json!({"spec": {"replicas": replicas}}));
}

fn count(w: &World) -> Value {
    w.api.get(&w.deployment("web"))["spec"]["replicas"].take()
}

#[test]
fn the_count_is_an_autoscalers_only_while_it_targets_the_workload() {
    let mut w = World::new();
    let old = web(&w, 1.into());
    w.rollout("1", &[&old]);
    for manager in ["oc", "kube-controller-manager"] {
        w.undoes(&old, || scale(&w, manager, 4));
    }
    w.kubectl("autoscale deploy/web --min=2 --max=9");
    eventually("the autoscaler acts", || count(&w) == 2);
    scale(&w, "kubectl", 5);
    w.restores(&old, container_patch(json!({"image": "other"})));
    w.start(&[]);
    w.rollout("2", &[&web(&w, 3.into())]);
    assert_eq!(count(&w), 5);

    // It would never leave zero.
    scale(&w, "some-controller", 0);
    eventually("the count is the release's", || count(&w) == 3);
    scale(&w, "kube-controller-manager", 6);
    w.force_repair(&old);
    w.kubectl(r#"patch hpa/web -p {"spec":{"scaleTargetRef":{"name":"other"}}}"#);
    eventually("the count returns", || count(&w) == 3);
}

#[test]
fn keda_may_hold_the_count_at_zero() {
    let w = World::disposable();
    w.api.install_crd(&crd("keda.sh", "ScaledObject", "scaledobjects", "Namespaced"));
    let scaler = w
        .object("keda.sh/v1", "ScaledObject", "s")
        .with(json!({"spec": {"scaleTargetRef": {"name": "web"}}}));
    w.api.create_as("user", &scaler);
    w.rollout("1", &[&web(&w, 1.into())]);
    scale(&w, "keda", 0);
    w.rollout("2", &[&web(&w, 2.into()).with_container(json!({"image": "app:2"}))]);
    assert_eq!(count(&w), 0);
    w.api.delete(&scaler);
    eventually("the count returns", || count(&w) == 2);
}

#[test]
fn a_count_is_handed_to_the_releases_autoscaler_and_back() {
    let w = World::new();
    let target = json!({"apiVersion": "apps/v1", "kind": "Deployment", "name": "web"});
    let autoscaler = w
        .object("autoscaling/v1", "HorizontalPodAutoscaler", "web")
        .with(json!({"spec": {"maxReplicas": 5, "scaleTargetRef": target}}));
    w.rollout("1", &[&web(&w, 3.into())]);
    w.release().begin("2", &[&[&web(&w, Value::Null)], &[&autoscaler]]).ready();
    assert_eq!(count(&w), 3);
    w.rollout("3", &[&web(&w, 2.into())]);
    eventually("the count is the release's", || count(&w) == 2);
}
