//! A release of 1,000 objects: 50 components of 20 objects, over 5 stages.

use mainstay::json::Json;
use serde_json::{Value, json};

const RBAC: &str = "rbac.authorization.k8s.io/v1";

pub fn stages() -> Vec<Vec<Value>> {
    (0..5)
        .map(|stage| (0..10).flat_map(|index| component(&format!("component-{stage}-{index}"))).collect())
        .collect()
}

fn component(component: &str) -> Vec<Value> {
    let object = |api_version: &str, kind: &str, name: &str, mut body: Value| {
        body.set(&["apiVersion"], api_version.into());
        body.set(&["kind"], kind.into());
        body.set(&["metadata"], json!({"name": name, "labels": {"component": component}}));
        if kind != "Namespace" && !kind.starts_with("Cluster") {
            body.set(&["metadata", "namespace"], component.into());
        }
        body
    };
    let mut objects = vec![object("v1", "Namespace", component, json!({}))];
    for index in 0..5 {
        let name = format!("{component}-config-{index}");
        let block = |block: usize| {
            hex::encode(ring::digest::digest(&ring::digest::SHA512, format!("{name}{block}").as_bytes()))
        };
        objects.push(object(
            "v1",
            "ConfigMap",
            &name,
            json!({"data": {"content": (0..8).map(block).collect::<String>()}}),
        ));
    }
    for name in &["a", "b"].map(|suffix| format!("{component}-{suffix}")) {
        let rules = json!({"rules": [{"apiGroups": [""], "resources": ["configmaps", "pods"], "verbs": ["get", "list", "watch"]}]});
        let grant = |kind: &str| json!({"roleRef": {"kind": kind, "name": name}, "subjects": [{"kind": "ServiceAccount", "name": name, "namespace": component}]});
        let labels = json!({"app": name});
        let container = json!({"name": "app", "image": "example.com/app:1", "ports": [{"containerPort": 8080}], "resources": {"requests": {"cpu": "10m"}}});
        let template = json!({"metadata": {"labels": labels}, "spec": {"serviceAccountName": name, "containers": [container]}});
        objects.extend([
            object("v1", "ServiceAccount", name, json!({})),
            object(RBAC, "ClusterRole", name, rules.clone()),
            object(RBAC, "ClusterRoleBinding", name, grant("ClusterRole")),
            object(RBAC, "Role", name, rules),
            object(RBAC, "RoleBinding", name, grant("Role")),
            object(
                "v1",
                "Service",
                name,
                json!({"spec": {"selector": labels, "ports": [{"port": 80, "targetPort": 8080}]}}),
            ),
            object(
                "apps/v1",
                "Deployment",
                name,
                json!({"spec": {"replicas": 1, "selector": {"matchLabels": labels}, "template": template}}),
            ),
        ]);
    }
    objects
}
