use serde_json::{Value, json};

use crate::{
    cluster::{servers::Https, world::World},
    objects::{With, cluster_object, crd, crd_version},
    support::{eventually, process::free_port},
};

#[test]
fn custom_resource_definitions() {
    let w = World::new();
    let (crd, widget) = (w.widget_crd(), w.widget("w", json!({})));
    w.rollout("1", &[&crd, &widget]);
    w.restores(&crd, json!({"spec": {"names": {"shortNames": [w.ns], "singular": "other"}}}));
    w.restores(&crd, json!({"spec": {"versions": [crd_version("v1", true), crd_version("v2", false)]}}));

    let uid = w.api.uid(&widget);
    let rescoped = crd.with(json!({"spec": {"scope": "Cluster"}})).annotated("mainstay.dev/replace", "true");
    w.release().begin("2", &[&[&rescoped]]).refused(&["spec.scope", "never replaces"]);
    assert_eq!(w.api.uid(&widget), uid);
    w.recreates(&crd);
    eventually("its objects are back", || {
        w.api.get(&widget)["metadata"]["uid"].as_str().is_some_and(|now| now != uid)
    });
}

#[test]
fn a_v1beta1_definition_is_converted_and_prunes_no_field() {
    let w = World::new();
    let properties = json!({"spec": {"properties": {"size": {"type": "integer"}, "tags": {"type": "array"}, "any": {}}}, "metadata": {"description": "x"}});
    let legacy = w.widget_crd().with(json!({"apiVersion": "apiextensions.k8s.io/v1beta1", "spec": {
        "versions": null,
        "scope": null,
        "version": "v1",
        "validation": {"openAPIV3Schema": {"properties": properties}},
        "subresources": {"status": {}},
        "additionalPrinterColumns": [{"name": "Size", "type": "integer", "JSONPath": ".spec.size"}],
    }}));
    let widget = w.widget("w", json!({"size": 7, "undeclared": {"kept": true}, "tags": [1, "a"]}));
    w.rollout("1", &[&legacy, &widget]);
    assert_eq!(w.api.get(&widget)["spec"], widget["spec"]);
    let version = &w.api.get(&w.widget_crd())["spec"]["versions"][0];
    assert_eq!(version["additionalPrinterColumns"][0]["jsonPath"], ".spec.size");
    assert_eq!(version["subresources"], json!({"status": {}}));
    w.restores(&w.widget_crd(), json!({"spec": {"versions": [crd_version("v1", true)]}}));
    let mistyped = widget.with(json!({"spec": {"size": "large"}}));
    w.release().begin("2", &[&[&legacy, &mistyped]]).refused(&["Widget", "spec.size"]);
}

#[test]
fn custom_resources() {
    let w = World::new();
    let widget = w
        .widget("w", json!({"size": 1, "list": [1, 2], "deep": {"a": 1}}))
        .with(json!({"status": {"stated": true}}));
    w.rollout("1", &[&widget, &w.widget_crd()]);
    assert!(w.api.get(&widget)["status"].is_null());
    w.restores(&widget, json!({"spec": {"size": 2, "list": [1, 2, 3], "deep": null}}));
    w.restores(&widget, json!({"spec": {"deep": {"by-hand": {"b": 1}}}, "top": 1}));
    w.keeps("its-controller", &widget, json!({"spec": {"assigned": 1}, "metadata": {"labels": {"a": "1"}}}));
    w.rollout("2", &[&widget.annotated("only", "metadata"), &w.widget_crd()]);
    assert_eq!(w.api.get(&widget)["metadata"]["annotations"]["only"], "metadata");
    assert_eq!(w.api.get(&widget)["spec"]["assigned"], 1);
}

#[test]
fn namespaces_are_settled_as_kubectl_settles_them() {
    let w = World::new();
    let class = cluster_object("node.k8s.io/v1", "RuntimeClass", &w.ns).with(json!({"handler": "runc"}));
    let map = w.marker(&w.ns).with(json!({"metadata": {"namespace": "default"}}));
    let moved = |object: &Value, namespace: Value| object.with(json!({"metadata": {"namespace": namespace}}));
    w.rollout("1", &[&moved(&class, "ignored".into()), &moved(&map, Value::Null)]);
    w.recreates(&class);
    w.recreates(&map);
}

/// Pitfall 19 too: while the backend is missing, its group answers 503 and discovery marks it stale.
#[test]
fn api_services() {
    let mut w = World::disposable();
    let port = free_port();
    let service = w.service("backend").with(json!({"spec": {"ports": [{"port": port}]}}));
    let spec = json!({"group": w.group(), "version": "v1", "groupPriorityMinimum": 100, "versionPriority": 10, "insecureSkipTLSVerify": true,
        "service": {"namespace": w.ns, "name": "backend", "port": port}});
    let api = cluster_object("apiregistration.k8s.io/v1", "APIService", &format!("v1.{}", w.group()))
        .with(json!({"spec": spec}));
    let (backend, later) = (w.deployment("backend"), w.marker("later"));
    w.release()
        .begin("1", &[&[&api, &service], &[&later]])
        .waits_for(&["APIService v1.", "Available is False"]);

    w.start(&[]);
    w.release().begin("2", &[&[&api, &service, &backend], &[&later]]).waits_for(&["FailedDiscoveryCheck"]);
    assert!(!w.api.exists(&later));
    let server = Https::aggregated_api(&w.api.get(&service));
    w.restores(&api, json!({"spec": {"versionPriority": 20}}));
    w.release().ready();

    let verified =
        api.with(json!({"spec": {"insecureSkipTLSVerify": null}})).annotated("mainstay.dev/wait-for", "none");
    w.rollout("3", &[&verified, &service, &backend]);
    w.keeps("ca-injector", &api, json!({"spec": {"caBundle": server.ca_bundle}}));
}

pub fn check_security_context_constraints(w: &World, definition: &Value) {
    let any = json!({"type": "RunAsAny"});
    let scc = cluster_object("security.openshift.io/v1", "SecurityContextConstraints", &w.ns).with(json!({
        "priority": 5, "users": ["a"], "volumes": ["secret"], "readOnlyRootFilesystem": true, "runAsUser": any, "seLinuxContext": any,
        "allowHostDirVolumePlugin": false, "allowHostIPC": false, "allowHostNetwork": false, "allowHostPID": false,
        "allowedCapabilities": [], "defaultAddCapabilities": [], "requiredDropCapabilities": ["ALL"],
        "allowHostPorts": false, "allowPrivilegedContainer": false,
    }));
    w.rollout("1", &[&scc, definition]);
    w.restores(&scc, json!({"priority": 9, "allowPrivilegedContainer": true, "runAsUser": {"type": "MustRunAs", "uid": 0}}));
    w.restores(&scc, json!({"users": ["a", "b"], "volumes": ["secret", "hostPath"]}));
    w.restores(
        &scc,
        json!({"groups": ["all"], "allowedCapabilities": ["*"], "allowPrivilegeEscalation": true}),
    );
}

#[test]
fn security_context_constraints() {
    let definition =
        crd("security.openshift.io", "SecurityContextConstraints", "securitycontextconstraints", "Cluster");
    check_security_context_constraints(&World::disposable(), &definition);
}

pub fn check_openshift_cluster_version(w: &World, definition: &Value) {
    let spec = json!({"clusterID": "0b7c3a52-7e0e-4b7a-9d53-0d6f0f4b8a11", "channel": "stable"});
    let version =
        cluster_object("config.openshift.io/v1", "ClusterVersion", "version").with(json!({"spec": spec}));
    w.rollout("1", &[&version, definition]);
    w.restores(&version, json!({"spec": {"channel": "fast", "upstream": "https://example.com", "desiredUpdate": {"version": "9.0.0"}}}));
    let entry = json!({"group": "", "kind": "Pod", "namespace": "a", "name": "b", "unmanaged": true});
    w.keeps(
        "kubectl-edit",
        &version,
        json!({"spec": {"overrides": [entry], "capabilities": {"baselineCapabilitySet": "None"}}}),
    );
}

#[test]
fn openshift_cluster_versions() {
    check_openshift_cluster_version(
        &World::disposable(),
        &crd("config.openshift.io", "ClusterVersion", "clusterversions", "Cluster"),
    );
}

#[test]
fn a_release_can_hold_and_wait_for_another_cluster_version() {
    let w = World::new();
    let (inner, map) = (w.release_named(&format!("{}-inner", w.ns)), w.marker("inner"));
    let at = |version: &str| {
        inner
            .object
            .with(json!({"spec": {"desiredUpdate": {"version": version}}}))
            .annotated("mainstay.dev/wait-for", "Ready")
    };
    w.release().begin("1", &[&[&at("1")]]).waits_for(&["Ready is False", "there is no release folder"]);
    inner.publish("1", &[&[&map]]);
    w.release().ready();
    assert!(w.api.exists(&map));
    w.restores(&inner.object, json!({"spec": {"desiredUpdate": {"version": "9", "force": true}}}));
    w.keeps(
        "kubectl-edit",
        &inner.object,
        json!({"spec": {"overrides": [{"kind": "Pod", "name": "a", "unmanaged": true}]}}),
    );
}
