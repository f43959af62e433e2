//! A Cluster, as its owner and its clients see it.

use std::{fs, os::unix::fs::PermissionsExt, process::Command};

use base64::{Engine, prelude::BASE64_STANDARD};
use mainstay::util::json::Json;
use serde_json::{Value, json};

use super::{NAMESPACE, PLUGIN, setup, shop, until};
use crate::{
    cluster::{API, is_terminating, pods},
    programs::counterpart,
    support::{
        api::{collection, condition},
        eventually,
        objects::{With, cluster_object},
    },
};

pub const BUSYBOX: &str = "busybox:1.37";
/// Runs until it is told to stop, or until `/controller/crash` exists.
pub const WELL_BEHAVED: &str = "trap exit TERM; until [ -e /controller/crash ]; do sleep 1; done; exit 1";

pub struct Database(pub &'static str);

pub fn entry(parameters: Value) -> Value {
    json!({"plugins": [{"name": PLUGIN, "parameters": parameters}]})
}

/// The sidecar of the plugin's own parameters, running this script.
pub fn script(script: &str) -> Value {
    json!({"image": BUSYBOX, "command": json!(["sh", "-c", script]).to_string()})
}

pub fn definition(name: &str, spec: Value) -> Value {
    cluster_object("mainstay.dev/v1alpha1", "PostgresSidecar", name).with(json!({"spec": spec}))
}

pub fn is_ready(pod: &Value) -> bool {
    condition(pod, "Ready")["status"] == "True" && !is_terminating(pod)
}

pub fn container_status<'a>(pod: &'a Value, name: &str) -> &'a Value {
    let statuses = ["initContainerStatuses", "containerStatuses"].map(|list| pod["status"][list].items());
    statuses.into_iter().flatten().find(|status| status["name"] == name).unwrap_or(&Value::Null)
}

impl Database {
    /// Has one instance on each of these nodes; the first is the primary.
    pub fn create(name: &'static str, nodes: &[&str], spec: Value) -> Self {
        for (position, node) in nodes.iter().enumerate() {
            provide_volume(&format!("{name}-{}", position + 1), "ReadWriteOnce", &[node]);
        }
        let probe = json!({"periodSeconds": 2, "timeoutSeconds": 10});
        let defaults = json!({
            "instances": nodes.len(),
            "imageName": setup::postgres_reference(),
            "storage": {"size": "1Gi"},
            "smartShutdownTimeout": 5,
            "probes": {"startup": probe, "readiness": probe},
            "postgresql": {"parameters": {"shared_buffers": "16MB"}},
            "bootstrap": {"initdb": {"postInitApplicationSQL": ["CREATE TABLE rows ()", "GRANT ALL ON rows TO app"]}},
        });
        let database = Self(name);
        let cluster = database.object().with(json!({"spec": defaults.with(spec)}));
        let dry_run = format!("{}?dryRun=All", collection(&cluster));
        eventually("the webhooks answer", || API.call("POST", &dry_run, "json", &cluster).0 != 500);
        API.create_as("owner", &cluster);
        database
    }

    pub fn object(&self) -> Value {
        shop().object("postgresql.cnpg.io/v1", "Cluster", self.0)
    }

    pub fn edit(&self, spec: Value) {
        API.patch_as("owner", &self.object(), &json!({"spec": spec}));
    }

    pub fn status(&self, field: &str) -> String {
        API.get(&self.object())["status"][field].text().into()
    }

    pub fn pods(&self) -> Vec<Value> {
        let is_instance = |pod: &Value| {
            let labels = &pod["metadata"]["labels"];
            labels["cnpg.io/cluster"] == self.0 && labels["cnpg.io/podRole"] == "instance"
        };
        let with_kind = |pod: Value| pod.with(json!({"apiVersion": "v1", "kind": "Pod"}));
        pods(NAMESPACE).into_iter().filter(is_instance).map(with_kind).collect()
    }

    /// What CloudNativePG built and decoded for that instance, and compares every later answer with.
    pub fn stored_spec(&self, serial: u32) -> Value {
        let pod = API.get(&shop().pod(&format!("{}-{serial}", self.0)));
        serde_json::from_str(pod["metadata"]["annotations"]["cnpg.io/podSpec"].text()).unwrap()
    }

    pub fn uids(&self) -> Vec<Value> {
        self.pods().iter().map(|pod| pod["metadata"]["uid"].clone()).collect()
    }

    /// Null while it has no pod.
    pub fn primary(&self) -> Value {
        let name = self.status("currentPrimary");
        self.pods().into_iter().find(|pod| pod["metadata"]["name"] == name).unwrap_or_default()
    }

    pub fn replica(&self) -> Value {
        let name = self.status("currentPrimary");
        self.pods().into_iter().find(|pod| pod["metadata"]["name"] != name).unwrap_or_default()
    }

    /// Whether all is well, and each instance's spec holds this text.
    pub fn runs(&self, text: &str) -> bool {
        let (cluster, pods) = (API.get(&self.object()), self.pods());
        cluster["status"]["phase"] == "Cluster in healthy state"
            && cluster["spec"]["instances"] == pods.len()
            && pods.iter().all(|pod| is_ready(pod) && pod["spec"].to_string().contains(text))
    }

    #[track_caller]
    pub fn await_running(&self, text: &str) {
        until(&format!("{} is healthy with {text:?}", self.0), || self.runs(text) && self.takes_writes());
    }

    /// Through the Service, as an application does it.
    pub fn query(&self, sql: &str) -> Option<String> {
        let service = API.get(&shop().service(&format!("{}-rw", self.0)));
        let secret = API.get(&shop().object("v1", "Secret", &format!("{}-app", self.0)));
        let password = BASE64_STANDARD.decode(secret["data"]["password"].as_str()?).unwrap();
        let output = Command::new(counterpart("postgresql/bin/psql"))
            .env_clear()
            .envs([("PGPASSWORD", str::from_utf8(&password).unwrap()), ("PGCONNECT_TIMEOUT", "10")])
            .args(["-h", service["spec"]["clusterIP"].as_str()?, "-U", "app", "-Atc", sql])
            .output()
            .unwrap();
        output.status.success().then(|| String::from_utf8_lossy(&output.stdout).trim().into())
    }

    pub fn takes_writes(&self) -> bool {
        self.query("INSERT INTO rows DEFAULT VALUES").is_some()
    }
}

/// Answers its folder.
pub fn provide_volume(claim: &str, access_mode: &str, nodes: &[&str]) -> String {
    let folder = format!("{}/volumes/{claim}", setup::state());
    fs::create_dir_all(&folder).unwrap();
    fs::set_permissions(&folder, fs::Permissions::from_mode(0o777)).unwrap();
    let on_node = json!({"key": "kubernetes.io/hostname", "operator": "In", "values": nodes});
    let spec = json!({
        "capacity": {"storage": "1Gi"},
        "accessModes": [access_mode],
        "hostPath": {"path": folder},
        "claimRef": {"namespace": NAMESPACE, "name": claim},
        "nodeAffinity": {"required": {"nodeSelectorTerms": [{"matchExpressions": [on_node]}]}},
    });
    API.create_as("setup", &cluster_object("v1", "PersistentVolume", claim).with(json!({"spec": spec})));
    folder
}
