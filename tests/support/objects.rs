//! Manifests for tests.

use mainstay::util::json::Json;
use serde_json::{Value, json};

pub const RBAC: &str = "rbac.authorization.k8s.io/v1";

pub trait With {
    /// A copy with a JSON merge patch applied.
    fn with(&self, patch: Value) -> Value;

    fn annotated(&self, key: &str, value: &str) -> Value {
        self.with(json!({"metadata": {"annotations": {key: value}}}))
    }

    /// As a delete manifest.
    fn deleting(&self) -> Value {
        self.annotated("mainstay.dev/delete", "true")
    }

    /// `owner` is the live object.
    fn owned_by(&self, owner: &Value) -> Value {
        let metadata = &owner["metadata"];
        let reference = json!({"apiVersion": owner["apiVersion"], "kind": owner["kind"], "name": metadata["name"], "uid": metadata["uid"]});
        self.with(json!({"metadata": {"ownerReferences": [reference]}}))
    }

    fn with_pod(&self, spec: Value) -> Value {
        self.with(pod_patch(spec))
    }

    /// Patches the one container, `app`.
    fn with_container(&self, patch: Value) -> Value;
}

impl With for Value {
    fn with(&self, patch: Value) -> Value {
        let mut merged = self.clone();
        json_patch::merge(&mut merged, &patch);
        merged
    }

    fn with_container(&self, patch: Value) -> Value {
        self.with_pod(json!({"containers": [container(self).with(patch)]}))
    }
}

pub fn pod_patch(spec: Value) -> Value {
    json!({"spec": {"template": {"spec": spec}}})
}

pub fn container_patch(patch: Value) -> Value {
    pod_patch(json!({"containers": [patch.with(json!({"name": "app"}))]}))
}

pub fn container(workload: &Value) -> &Value {
    &workload["spec"]["template"]["spec"]["containers"][0]
}

pub fn cluster_object(api_version: &str, kind: &str, name: &str) -> Value {
    json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": name}})
}

/// As mainstay names an object.
pub fn name(object: &Value) -> String {
    let namespace = object["metadata"]["namespace"].as_str().map(|namespace| format!("{namespace}/"));
    format!(
        "{} {}{}",
        object["kind"].text(),
        namespace.unwrap_or_default(),
        object["metadata"]["name"].text()
    )
}

pub fn namespace(name: &str) -> Value {
    cluster_object("v1", "Namespace", name)
}

/// Makes objects in one namespace.
#[derive(Clone)]
pub struct Objects {
    pub ns: String,
}

impl Objects {
    pub fn object(&self, api_version: &str, kind: &str, name: &str) -> Value {
        cluster_object(api_version, kind, name).with(json!({"metadata": {"namespace": self.ns}}))
    }

    pub fn config_map(&self, name: &str, data: Value) -> Value {
        self.object("v1", "ConfigMap", name).with(json!({"data": data}))
    }

    /// A ConfigMap whose content does not matter.
    pub fn marker(&self, name: &str) -> Value {
        self.config_map(name, json!({"key": "value"}))
    }

    pub fn secret(&self, name: &str, string_data: Value) -> Value {
        self.object("v1", "Secret", name).with(json!({"stringData": string_data}))
    }

    pub fn service(&self, name: &str) -> Value {
        let spec = json!({"selector": {"app": name}, "ports": [{"name": "http", "port": 80}]});
        self.object("v1", "Service", name).with(json!({"spec": spec}))
    }

    pub fn claim(&self, name: &str) -> Value {
        let spec = json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}});
        self.object("v1", "PersistentVolumeClaim", name).with(json!({"spec": spec}))
    }

    pub fn workload(&self, kind: &str, name: &str) -> Value {
        let labels = json!({"app": name});
        let template = json!({"metadata": {"labels": labels}, "spec": {"containers": [{"name": "app", "image": "app:1"}]}});
        self.object("apps/v1", kind, name)
            .with(json!({"spec": {"selector": {"matchLabels": labels}, "template": template}}))
    }

    pub fn deployment(&self, name: &str) -> Value {
        self.workload("Deployment", name)
    }

    pub fn job(&self, name: &str, image: &str) -> Value {
        let pod = json!({"restartPolicy": "Never", "containers": [{"name": "app", "image": image}]});
        self.object("batch/v1", "Job", name).with(json!({"spec": {"backoffLimit": 0}})).with_pod(pod)
    }

    /// Holds a workload's pods back until the ConfigMap `key` exists.
    pub fn locked(&self, workload: Value, key: &str) -> Value {
        workload.with_pod(json!({"volumes": [{"name": "key", "configMap": {"name": key}}]}))
    }

    /// Keeps a rollout from completing until the ConfigMap `key` exists.
    pub fn gate(&self) -> Value {
        self.locked(self.deployment("gate"), "key")
    }

    pub fn account(&self, name: &str) -> Value {
        self.object("v1", "ServiceAccount", name)
    }

    /// A Role and a binding of it to an account, all with that name.
    pub fn rights(&self, name: &str, account: &str) -> [Value; 2] {
        let subjects = json!([{"kind": "ServiceAccount", "name": account, "namespace": self.ns}]);
        let binding = json!({"roleRef": {"kind": "Role", "name": name}, "subjects": subjects});
        [self.object(RBAC, "Role", name), self.object(RBAC, "RoleBinding", name).with(binding)]
    }

    pub fn pod(&self, name: &str) -> Value {
        self.object("v1", "Pod", name).with(json!({"metadata": {"labels": {"app": name}}, "spec": {"containers": [{"name": "app", "image": "app:1"}]}}))
    }

    pub fn spread(&self, name: &str, subnets: &[&str]) -> Value {
        let subnets: Value = subnets.iter().map(|subnet| (*subnet, json!({}))).collect();
        self.object("mainstay.dev/v1alpha1", "PodSubnetTopologySpread", name)
            .with(json!({"spec": {"subnets": subnets}}))
    }

    /// Each entry is a name and its one subnet.
    pub fn table(&self, name: &str, entries: &[(&str, &str)]) -> Value {
        let entries: Value =
            entries.iter().map(|(name, subnet)| json!({"name": name, "subnets": {*subnet: {}}})).collect();
        self.object("mainstay.dev/v1alpha1", "PodSubnetTopologySpreadTable", name)
            .with(json!({"spec": entries}))
    }

    pub fn group(&self) -> String {
        format!("{}.example.com", self.ns)
    }

    pub fn widget_crd(&self) -> Value {
        crd(&self.group(), "Widget", "widgets", "Namespaced")
    }

    pub fn widget(&self, name: &str, spec: Value) -> Value {
        self.object(&format!("{}/v1", self.group()), "Widget", name).with(json!({"spec": spec}))
    }
}

pub fn crd_version(name: &str, storage: bool) -> Value {
    let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    json!({"name": name, "served": true, "storage": storage, "schema": schema, "subresources": {"status": {}}})
}

/// A CRD that accepts any fields.
pub fn crd(group: &str, kind: &str, plural: &str, scope: &str) -> Value {
    let spec = json!({"group": group, "scope": scope, "names": {"kind": kind, "plural": plural}, "versions": [crd_version("v1", true)]});
    cluster_object("apiextensions.k8s.io/v1", "CustomResourceDefinition", &format!("{plural}.{group}"))
        .with(json!({"spec": spec}))
}
