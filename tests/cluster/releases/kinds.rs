//! What is enforced and what is kept, kind by kind.

pub mod extensions;
mod workloads;

use mainstay::util::json::Json;
use serde_json::json;

use crate::{
    cluster::world::World,
    objects::{RBAC, With, cluster_object, namespace},
    support::eventually,
};

#[test]
fn metadata_is_restored_and_foreign_metadata_is_kept() {
    let w = World::new();
    let stated = json!({"labels": {"a": "1", "old": "1"}, "annotations": {"a": "1", "old": "1"}});
    let map = w.marker("map").with(json!({"metadata": stated}));
    w.rollout("1", &[&map]);
    assert!(w.api.get(&map)["metadata"]["ownerReferences"].is_null());
    w.recreates(&map);
    w.restores(&map, json!({"metadata": {"labels": {"a": "2"}, "annotations": {"a": null}}}));
    w.restores(&map, json!({"metadata": {"labels": {"a": null}, "annotations": {"a": "2"}}}));
    let owner =
        json!({"apiVersion": "v1", "kind": "Namespace", "name": w.ns, "uid": w.api.uid(&namespace(&w.ns))});
    let foreign = json!({"labels": {"b": "1"}, "annotations": {"b": "1"}, "finalizers": ["example.com/x"], "ownerReferences": [owner]});
    w.keeps("kubectl-edit", &map, json!({"metadata": foreign}));

    w.rollout(
        "2",
        &[&map
            .with(json!({"metadata": {"labels": {"old": null, "old-": ""}, "annotations": {"old": null}}}))],
    );
    let metadata = &w.api.get(&map)["metadata"];
    assert_eq!(metadata["labels"], json!({"a": "1", "b": "1", "mainstay.dev/release": w.ns}));
    assert_eq!(metadata["annotations"], json!({"a": "1", "b": "1"}));
    assert_eq!(metadata["finalizers"], json!(["example.com/x"]));
}

#[test]
fn namespaces() {
    let w = World::new();
    let name = format!("{}-own", w.ns);
    let space = namespace(&name).with(json!({"metadata": {"labels": {"tier": "base"}}}));
    let inside = w.marker("inside").with(json!({"metadata": {"namespace": name}}));
    w.rollout("1", &[&inside, &space]);
    w.restores(&space, json!({"metadata": {"labels": {"tier": "other"}}}));
    w.keeps("kubectl-label", &space, json!({"metadata": {"labels": {"team": "a"}}}));
    assert_eq!(w.api.get(&space)["spec"], json!({"finalizers": ["kubernetes"]}));
    w.recreates(&space);
    eventually("what it held is back", || w.api.exists(&inside));
    w.release().ready();
}

#[test]
fn config_maps() {
    let w = World::new();
    let map = w.config_map("map", json!({"a": "1", "old": "1"})).with(json!({"binaryData": {"bin": "AAE="}}));
    w.rollout("1", &[&map]);
    w.restores(&map, json!({"data": {"a": "2", "old": null}}));
    w.restores(&map, json!({"binaryData": {"bin": "AAI="}}));
    w.restores(&map, json!({"binaryData": null}));
    w.restores(&map, json!({"data": {"by-hand": "1"}}));
    w.keeps("ca-injector", &map, json!({"data": {"ca.crt": "pem"}}));
    let map = map.with(json!({"data": {"old": null}}));
    w.rollout("2", &[&map]);
    assert_eq!(w.api.get(&map)["data"], json!({"a": "1", "ca.crt": "pem"}));

    w.keeps("kubectl-edit", &map, json!({"immutable": true}));
    let changed = map.with(json!({"data": {"a": "3"}}));
    w.release().begin("3", &[&[&changed]]).refused(&[
        "1-stage.yaml:1",
        "/map: data: ",
        "immutable",
        "mainstay.dev/replace",
    ]);
    w.rollout("4", &[&changed.annotated("mainstay.dev/replace", "true")]);
    assert_eq!(w.api.get(&map)["data"], json!({"a": "3"}));
}

#[test]
fn secrets() {
    let w = World::new();
    let secret = w.secret("secret", json!({"a": "x"}));
    w.rollout("1", &[&secret]);
    w.restores(&secret, json!({"data": {"a": "eQ=="}}));
    w.restores(&secret, json!({"data": {"a": null}}));
    w.keeps("kubectl-edit", &secret, json!({"stringData": {"by-hand": "1"}}));
    w.keeps("token-controller", &secret, json!({"data": {"token": "eQ=="}}));
    w.recreates(&secret);
    w.rollout("2", &[&secret.annotated("only", "metadata")]);
    assert_eq!(w.api.get(&secret)["metadata"]["annotations"]["only"], "metadata");
}

#[test]
fn service_accounts() {
    let w = World::new();
    let bare = w.object("v1", "ServiceAccount", "bare");
    let stated = json!({"automountServiceAccountToken": false, "secrets": [{"name": "s"}], "imagePullSecrets": [{"name": "old"}]});
    let account = w.object("v1", "ServiceAccount", "account").with(stated);
    w.rollout("1", &[&account, &bare]);
    w.restores(&account, json!({"automountServiceAccountToken": true}));
    w.restores(&bare, json!({"automountServiceAccountToken": true}));
    w.restores(&account, json!({"secrets": null, "imagePullSecrets": null}));
    w.keeps("kubectl-patch", &bare, json!({"imagePullSecrets": [{"name": "added"}]}));
    let added = json!({"secrets": [{"name": "s"}, {"name": "added"}], "imagePullSecrets": [{"name": "old"}, {"name": "added"}]});
    w.keeps("registry-controller", &account, added);

    w.rollout("2", &[&account.with(json!({"imagePullSecrets": [{"name": "new"}]})), &bare]);
    assert_eq!(w.api.get(&account)["imagePullSecrets"], json!([{"name": "new"}, {"name": "added"}]));
    w.rollout("3", &[&account.with(json!({"imagePullSecrets": null, "secrets": null})), &bare]);
    assert_eq!(w.api.get(&account)["imagePullSecrets"], json!([{"name": "added"}]));
}

#[test]
fn services() {
    let w = World::new();
    let service =
        w.service("web").with(json!({"spec": {"sessionAffinity": "None", "publishNotReadyAddresses": true}}));
    let node_port = w.service("node").with(json!({"spec": {"type": "NodePort"}}));
    w.rollout("1", &[&service, &node_port]);
    for spec in [
        json!({"selector": {"app": "other"}}),
        json!({"selector": {"extra": "1"}}),
        json!({"type": "NodePort"}),
        json!({"type": "LoadBalancer", "externalTrafficPolicy": "Local"}),
        json!({"ports": [{"name": "extra", "port": 81}]}),
        json!({"ports": [{"port": 80, "targetPort": 8080}]}),
        json!({"sessionAffinity": "ClientIP", "publishNotReadyAddresses": false}),
        json!({"externalIPs": ["192.0.2.9"]}),
    ] {
        w.restores(&service, json!({"spec": spec}));
    }
    w.restores(&service, json!([{"op": "replace", "path": "/spec/ports/0/port", "value": 81}]));
    w.keeps("mesh-controller", &service, json!({"spec": {"internalTrafficPolicy": "Local"}}));
    // The allocated node port is part of what must come back.
    assert!(w.api.get(&node_port)["spec"]["ports"][0]["nodePort"].is_number());
    w.restores(&node_port, json!({"spec": {"selector": {"app": "other"}}}));

    let headless = service.with(json!({"spec": {"clusterIP": "None"}}));
    w.release().begin("2", &[&[&headless]]).refused(&["Service", "spec.clusterIPs[0]", "may not change"]);
}

#[test]
fn roles_and_cluster_roles() {
    let w = World::new();
    let rule = |resource: &str| json!({"apiGroups": [""], "resources": [resource], "verbs": ["get"]});
    let rules = json!({"rules": [rule("pods"), rule("services")]});
    let role = w.object(RBAC, "Role", "role").with(rules.clone());
    let part = cluster_object(RBAC, "ClusterRole", &w.ns)
        .with(rules)
        .with(json!({"metadata": {"labels": {"into": w.ns}}}));
    let selecting = |value: &str| json!({"aggregationRule": {"clusterRoleSelectors": [{"matchLabels": {"into": value}}]}});
    let whole = cluster_object(RBAC, "ClusterRole", &format!("{}-all", w.ns))
        .with(selecting(&w.ns))
        .with(json!({"rules": []}));
    w.rollout("1", &[&role, &part, &whole]);
    for object in [&role, &part] {
        w.restores(object, json!({"rules": [rule("pods"), rule("services"), rule("secrets")]}));
        w.restores(object, json!({"rules": [rule("pods")]}));
        w.restores(object, json!({"rules": [rule("services"), rule("pods")]}));
    }
    w.restores(&part, selecting("nothing"));

    eventually("the rules are aggregated", || w.api.get(&whole)["rules"] == part["rules"]);
    w.restores(&whole, selecting("nothing"));
    w.settle();
    assert_eq!(w.api.get(&whole)["rules"], part["rules"]);
}

#[test]
fn role_bindings_and_cluster_role_bindings() {
    let w = World::new();
    let user = |name: &str| json!({"kind": "User", "name": name});
    let grant =
        json!({"roleRef": {"kind": "ClusterRole", "name": "view"}, "subjects": [user("a"), user("b")]});
    let bindings =
        [w.object(RBAC, "RoleBinding", "binding"), cluster_object(RBAC, "ClusterRoleBinding", &w.ns)];
    let bindings = bindings.map(|binding| binding.with(grant.clone()));
    w.rollout("1", &bindings.each_ref());
    for binding in &bindings {
        w.restores(binding, json!({"subjects": [user("a"), user("b"), user("c")]}));
        w.restores(binding, json!({"subjects": [user("a")]}));
        w.restores(binding, json!({"subjects": [user("b"), user("a")]}));
    }
    w.settle();

    let rebound = bindings.each_ref().map(|binding| binding.with(json!({"roleRef": {"name": "edit"}})));
    w.rollout("2", &rebound.each_ref());
    for binding in &bindings {
        assert_eq!(w.api.get(binding)["roleRef"]["name"].text(), "edit");
    }
    assert_eq!(w.applies("replaced"), 2.0);
}

#[test]
fn what_etcd_refuses_is_no_passing_fault() {
    let w = World::new();
    // Only the schema says that `managedFields` lists each member again.
    let set = json!({"type": "array", "x-kubernetes-list-type": "set", "items": {"type": "string"}});
    let mut crd = w.widget_crd();
    crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"] =
        json!({"type": "object", "properties": {"spec": {"type": "object", "properties": {"set": set}}}});
    w.api.install_crd(&crd);
    // etcd refuses the one, and the API server's client for it the other.
    for (version, count) in [("1", 900), ("2", 1400)] {
        let members: Vec<String> = (0..count).map(|n| format!("{n:01000}")).collect();
        let name = format!("w{version}");
        w.release().removing(version).begin(version, &[&[&w.widget(&name, json!({"set": members}))]]);
        w.release().reaches("Failing", "True", &[&name, "too large for etcd"]);
    }
}
