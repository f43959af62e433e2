//! Releases of 20 objects for each component, over 5 stages, in the layout that CVO needs too.

use std::path::PathBuf;

use mainstay::util::json::Json;
use serde_json::{Value, json};

use crate::rig::Rig;

const RBAC: &str = "rbac.authorization.k8s.io/v1";
const STAGES: usize = 5;

pub struct Release {
    pub version: String,
    components: Vec<Vec<Value>>,
}

impl Release {
    /// The first `relabelled` objects differ from those of a release that has none.
    pub fn new(components: usize, patch: usize, relabelled: usize) -> Self {
        let mut components: Vec<Vec<Value>> =
            (0..components).map(|index| component(&format!("component-{index}"))).collect();
        for (index, object) in components.iter_mut().flatten().enumerate() {
            object.set(
                &["metadata", "labels", "edition"],
                if index < relabelled { "second" } else { "first" }.into(),
            );
            object.set(
                &["metadata", "annotations", "include.release.openshift.io/self-managed-high-availability"],
                "true".into(),
            );
        }
        Self { version: format!("1.0.{patch}"), components }
    }

    pub fn objects(&self) -> Vec<Value> {
        self.components.concat()
    }

    /// The name and text of each component's file. The name gives its stage.
    pub fn files(&self) -> Vec<(String, String)> {
        let file = |(index, objects): (usize, &Vec<Value>)| {
            let documents: Vec<String> =
                objects.iter().map(|object| serde_saphyr::to_string(object).unwrap()).collect();
            let level = 10 + index * STAGES / self.components.len();
            (format!("0000_{level}_component-{index}_all.yaml"), documents.join("---\n"))
        };
        self.components.iter().enumerate().map(file).collect()
    }

    /// Answers its folder.
    pub fn write(&self, rig: &Rig) -> PathBuf {
        let root = format!("releases/bench/{}", self.version);
        let write = |name: &str, text: String| rig.plane.scratch.write(&format!("{root}/{name}"), text);
        for (name, text) in self.files() {
            write(&format!("release-manifests/{name}"), text);
        }
        let images = json!({"apiVersion": "image.openshift.io/v1", "kind": "ImageStream", "metadata": {"name": self.version}});
        write("release-manifests/image-references", images.to_string());
        write(
            "release-manifests/release-metadata",
            json!({"kind": "cincinnati-metadata-v0", "version": self.version}).to_string(),
        );
        write("manifests/.keep", String::new());
        rig.plane.scratch.path.join(root)
    }
}

pub fn component(component: &str) -> Vec<Value> {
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
