//! The CloudNativePG plugin, with grpcurl as the client.

mod definitions;

use std::process::Command;

use base64::{Engine, prelude::BASE64_STANDARD};
use mainstay::util::json::Json;
use serde_json::{Value, json};

use crate::{
    cluster::world::World,
    objects::{Objects, With, crd},
    offline::admit::admit,
    support::{
        api::{collection, path},
        control_plane::ControlPlane,
        eventually,
        process::{Scratch, free_port, program},
    },
};

const PLUGIN: &str = "sidecar.mainstay.dev";
const LIFECYCLE: &str = "cnpgi.operator_lifecycle.v1.OperatorLifecycle";

fn with_entry(cluster: &Value, entry: Value) -> Value {
    let parameters =
        json!({"image": "example/sidecar:1", "pvc": "shared", "secretName": "s", "secretKey": "k"});
    cluster.with(json!({"spec": {"plugins": [{"name": "other.example.com"}, json!({"name": PLUGIN, "parameters": parameters}).with(entry)]}}))
}

fn cluster(objects: &Objects) -> Value {
    with_entry(&objects.object("postgresql.cnpg.io/v1", "Cluster", "orders"), json!({}))
}

fn instance(objects: &Objects) -> Value {
    let mounts = [
        ("pgdata", "/var/lib/postgresql/data"),
        ("scratch-data", "/controller"),
        ("decoy", "/var/lib/postgresql-x"),
    ];
    let restricted = json!({"allowPrivilegeEscalation": false, "runAsNonRoot": true, "capabilities": {"drop": ["ALL"]}, "seccompProfile": {"type": "RuntimeDefault"}});
    let container = |name: &str| json!({"name": name, "image": "postgres", "securityContext": restricted});
    let postgres = container("postgres")
        .with(json!({"volumeMounts": mounts.map(|(name, path)| json!({"name": name, "mountPath": path}))}));
    let spec = json!({"containers": [container("first"), postgres], "volumes": mounts.map(|(name, _)| json!({"name": name, "emptyDir": {}}))});
    objects
        .pod("orders-1")
        .with(json!({"metadata": {"labels": {"cnpg.io/podRole": "instance"}}, "spec": spec}))
}

fn bytes(object: &Value) -> String {
    BASE64_STANDARD.encode(object.to_string())
}

fn patch_of(answer: &Value) -> Value {
    serde_json::from_slice(&BASE64_STANDARD.decode(answer["jsonPatch"].text()).unwrap()).unwrap_or_default()
}

/// grpcurl's arguments up to and including the address.
pub struct Client(pub Vec<String>);

impl Client {
    pub fn try_call(&self, method: &str, request: Value) -> Result<Value, String> {
        let protos = ["identity", "operator", "lifecycle"].map(|name| format!("-proto={name}.proto"));
        let mut command = Command::new(program("grpcurl"));
        command.arg(concat!("-import-path=", env!("CARGO_MANIFEST_DIR"), "/proto")).args(protos).args([
            "-connect-timeout=3",
            "-d",
            &request.to_string(),
        ]);
        let output = command
            .args(&self.0)
            .arg(method)
            .env_remove("HTTPS_PROXY")
            .env_remove("https_proxy")
            .output()
            .unwrap();
        if output.status.success() {
            Ok(serde_json::from_slice(&output.stdout).unwrap())
        } else {
            Err(String::from_utf8(output.stderr).unwrap())
        }
    }

    #[track_caller]
    fn call(&self, method: &str, request: Value) -> Value {
        self.try_call(method, request).unwrap()
    }

    fn hook(&self, operation: u8, cluster: &Value, pod: &Value) -> Result<Value, String> {
        let request = json!({"operation_type": {"type": operation}, "cluster_definition": bytes(cluster), "object_definition": bytes(pod)});
        self.try_call(&format!("{LIFECYCLE}/LifecycleHook"), request).map(|answer| patch_of(&answer))
    }

    /// What CloudNativePG does from loading the plugin to creating a pod. Answers that pod.
    fn replay(&self, cluster: &Value, pod: &Value) -> Value {
        let metadata = self.call("cnpgi.identity.v1.Identity/GetPluginMetadata", json!({}));
        assert!(
            metadata["name"] == PLUGIN
                && ["version", "displayName", "description", "license", "licenseUrl"]
                    .iter()
                    .all(|field| metadata[field].is_string())
        );
        let listed = |method: &str, inner: &str| {
            self.call(method, json!({}))["capabilities"]
                .items()
                .iter()
                .map(|item| item[inner]["type"].clone())
                .collect::<Vec<_>>()
        };
        assert_eq!(
            listed("cnpgi.identity.v1.Identity/GetPluginCapabilities", "service"),
            ["TYPE_OPERATOR_SERVICE", "TYPE_LIFECYCLE_SERVICE"]
        );
        assert_eq!(
            listed("cnpgi.operator.v1.Operator/GetCapabilities", "rpc"),
            ["TYPE_VALIDATE_CLUSTER_CREATE", "TYPE_VALIDATE_CLUSTER_CHANGE", "TYPE_MUTATE_CLUSTER"]
        );
        let expected =
            json!([{"kind": "Pod", "operationTypes": [{"type": "TYPE_CREATE"}, {"type": "TYPE_EVALUATE"}]}]);
        assert_eq!(
            self.call(&format!("{LIFECYCLE}/GetCapabilities"), json!({}))["lifecycleCapabilities"],
            expected
        );
        assert_eq!(self.call("cnpgi.identity.v1.Identity/Probe", json!({}))["ready"], true);
        let mut patched = pod.clone();
        json_patch::patch(
            &mut patched,
            &serde_json::from_value::<json_patch::Patch>(self.hook(6, cluster, pod).unwrap()).unwrap(),
        )
        .unwrap();
        assert_eq!(self.hook(3, cluster, &patched), Ok(Value::Null));
        patched
    }
}

fn start(w: &mut World, flags: &[&str]) -> Client {
    let socket = w.scratch.path.join(PLUGIN).display().to_string();
    w.start(
        &[flags, &["--enable=cnpg", "--webhook-url=$WEBHOOK", &format!("--plugin-socket={socket}")]].concat(),
    );
    Client(vec!["-plaintext".into(), format!("unix://{socket}")])
}

pub fn check_with_the_api_server(definition: &Value, cluster: &Value, pod: &Value) {
    let mut w = World::confined_on(ControlPlane::start());
    start(&mut w, &[]);
    // The first process is killed, and leaves its socket behind.
    let client = start(&mut w, &[]);
    let [cluster, pod] = [cluster, pod].map(|object| object.with(json!({"metadata": {"namespace": w.ns}})));
    w.kubectl(&format!("label namespace {} pod-security.kubernetes.io/enforce=restricted", w.ns));
    w.api.create_as(
        "cnpg",
        &w.object("v1", "ServiceAccount", pod["spec"]["serviceAccountName"].as_str().unwrap_or("default")),
    );
    let stored = w.api.create_as("cnpg", &client.replay(&cluster, &pod));
    let sidecar = stored["spec"]["initContainers"].items().last().unwrap();
    assert_eq!(
        json!([sidecar["name"], sidecar["restartPolicy"], sidecar["env"][0]["name"]]),
        json!(["sidecar", "Always", "KOPIA_PASSWORD"])
    );

    w.api.install_crd(definition);
    let entry = |entry: Value| json!({"spec": {"plugins": with_entry(&cluster, entry)["spec"]["plugins"]}});
    let bad = cluster.with(entry(json!({"parameters": {"image": null}})));
    eventually("the hook is in force", || {
        w.api.call("POST", &format!("{}?dryRun=All", collection(&bad)), "json", &bad).0 == 403
    });
    assert_eq!(
        w.api.create_as("user", &cluster)["spec"]["plugins"][1]["parameters"]["imagePullPolicy"],
        "Always"
    );
    let (code, answer) = w.api.call(
        "PATCH",
        &path(&cluster),
        "merge-patch+json",
        &entry(json!({"parameters": {"pvc": "other"}})),
    );
    assert!(
        code == 403 && answer["message"].text().contains("spec.plugins[1].parameters.pvc: cannot be changed"),
        "{answer}"
    );
    // With mainstay away, a Cluster can still be edited, finalized, and rid of the plugin.
    w.kill();
    w.edit(&cluster, json!({"metadata": {"finalizers": ["example.com/x"]}, "spec": {"instances": 2}}));
    w.edit(&cluster, entry(json!({"enabled": false})));
}

#[test]
fn the_patched_pod_and_the_cluster_pass_a_real_api_server() {
    let objects = Objects { ns: "any".into() };
    check_with_the_api_server(
        &crd("postgresql.cnpg.io", "Cluster", "clusters", "Namespaced"),
        &cluster(&objects),
        &instance(&objects),
    );
}

#[test]
fn each_rpc_gives_what_its_protocol_expects() {
    let mut w = World::on(ControlPlane::start());
    let mark = w.plane().audit_mark();
    let client = start(&mut w, &["--plugin-only"]);
    let (cluster, pod) = (cluster(&w), instance(&w));
    let patched = client.replay(&cluster, &pod);
    assert!(w.plane().requests_since(mark).is_empty());
    for (list, name) in [("containers", "sidecar"), ("initContainers", "sidecar"), ("volumes", "backups")] {
        let mut taken = pod.clone();
        taken.append(&["spec", list], json!({"name": name}));
        assert!(client.hook(6, &cluster, &taken).unwrap_err().contains(&format!("named {name}")));
    }
    let mounts = json!([{"name": "scratch-data", "mountPath": "/controller"}, {"name": "backups", "mountPath": "/backup"}, {"name": "pgdata", "mountPath": "/var/lib/postgresql/data", "readOnly": true}]);
    assert_eq!(patched["spec"]["initContainers"][0]["volumeMounts"], mounts);
    let tuned = json!({"parameters": {"pvc": null, "dataAccess": "none", "command": r#"["run","-v"]"#, "memory": "64Mi", "containerName": "exporter"}});
    let sidecar = &client.replay(&with_entry(&cluster, tuned), &pod)["spec"]["initContainers"][0];
    assert_eq!(
        json!([sidecar["name"], sidecar["command"], sidecar["resources"]["limits"], sidecar["volumeMounts"]]),
        json!(["exporter", ["run", "-v"], {"memory": "64Mi"}, [mounts[0]]])
    );

    let bad = with_entry(&cluster, json!({"parameters": {"image": null, "pvc": "other"}}));
    assert!(client.hook(6, &bad, &pod).unwrap_err().contains("InvalidArgument"));
    for (operation, cluster, pod) in [
        (1, &cluster, &pod),
        (6, &with_entry(&bad, json!({"enabled": false})), &pod),
        (6, &cluster, &w.pod("pooler")),
    ] {
        assert_eq!(client.hook(operation, cluster, pod), Ok(Value::Null));
    }
    let rpc = |name: &str| format!("cnpgi.operator.v1.Operator/{name}");
    assert_eq!(client.call(&rpc("ValidateClusterCreate"), json!({"definition": bytes(&cluster)})), json!({}));
    let change = json!({"old_cluster": bytes(&cluster), "new_cluster": bytes(&bad)});
    let at = |name: &str| json!(["spec", "plugins", "1", "parameters", name]);
    assert_eq!(
        client.call(&rpc("ValidateClusterChange"), change)["validationErrors"],
        json!([{"pathComponents": at("image"), "message": "cannot be empty"}, {"pathComponents": at("pvc"), "value": "other", "message": "cannot be changed"}])
    );
    let mutate =
        |definition: String| client.try_call(&rpc("MutateCluster"), json!({"definition": definition}));
    assert!(mutate("ew==".into()).unwrap_err().contains("not a JSON object"));
    assert_eq!(
        patch_of(&mutate(bytes(&cluster)).unwrap()),
        json!([{"op": "add", "path": "/spec/plugins/1/parameters/imagePullPolicy", "value": "Always"}])
    );
}

#[test]
fn parameters_are_checked_and_the_plugin_can_be_added_and_removed() {
    let cluster = cluster(&Objects { ns: "shop".into() });
    let wrong = json!({"pvc": "a-tbs-b", "secretKey": null, "imagePullPolicy": "", "containerName": "postgres", "mountPath": "/var/lib", "command": "ls", "cpu": "1Gi", "memory": "64m", "dataAccess": "all", "typo": "1"});
    let message = admit(&with_entry(&cluster, json!({"parameters": wrong, "isWALArchiver": true})), &[], &[])
        ["message"]
        .take();
    assert!(
        wrong
            .as_object()
            .unwrap()
            .keys()
            .all(|name| message.text().contains(&format!("spec.plugins[1].parameters.{name}: "))),
        "{message}"
    );
    assert!(message.text().contains("spec.plugins[1].isWALArchiver: "));
    let twice = cluster.with(
        json!({"spec": {"plugins": [cluster["spec"]["plugins"][1], {"name": PLUGIN, "enabled": false}]}}),
    );
    assert_eq!(admit(&twice, &[], &[])["message"], "spec.plugins[1].name: is listed twice");
    let without = cluster.with(json!({"spec": {"plugins": null}}));
    for (old, new) in [
        (&without, &cluster),
        (&cluster, &without),
        (&with_entry(&cluster, json!({"parameters": {"pvc": "a-tbs-b"}})), &cluster),
        (&cluster, &with_entry(&cluster, json!({"parameters": {"cpu": "100m", "memory": "1e9"}}))),
        (&with_entry(&cluster, json!({"parameters": {"pvc": null}})), &cluster),
    ] {
        assert_eq!(admit(new, &[], &[&format!("old={old}")])["allowed"], true);
    }
}

/// Writes `<name>/tls.crt` and `tls.key`, self-signed or signed by a new CA in `<name>/ca.crt`.
fn issue(scratch: &Scratch, name: &str, with_ca: bool) {
    let (key, leaf) =
        (rcgen::KeyPair::generate().unwrap(), rcgen::CertificateParams::new([name.to_owned()]).unwrap());
    let (authority_key, mut authority) =
        (rcgen::KeyPair::generate().unwrap(), rcgen::CertificateParams::default());
    authority.is_ca = rcgen::IsCa::Ca(rcgen::BasicConstraints::Unconstrained);
    let certificate = if with_ca {
        leaf.signed_by(&key, &rcgen::Issuer::from_params(&authority, &authority_key))
    } else {
        leaf.self_signed(&key)
    };
    scratch.write(&format!("{name}/ca.crt"), authority.self_signed(&authority_key).unwrap().pem());
    scratch.write(&format!("{name}/tls.crt"), certificate.unwrap().pem());
    scratch.write(&format!("{name}/tls.key"), key.serialize_pem());
}

#[test]
fn over_tcp_only_a_trusted_client_is_served_and_certificates_are_reloaded() {
    let mut w = World::on(ControlPlane::start());
    let (dir, address) = (w.scratch.path.display().to_string(), format!("127.0.0.1:{}", free_port()));
    [("server", false), ("plain", false), ("issued", true), ("stranger", true)]
        .into_iter()
        .for_each(|(name, with_ca)| issue(&w.scratch, name, with_ca));
    let trust = |file: &str| std::fs::copy(format!("{dir}/{file}"), format!("{dir}/trusted.crt")).unwrap();
    trust("plain/tls.crt");
    start(
        &mut w,
        &[
            &format!("--plugin-addr={address}"),
            &format!("--plugin-tls-dir={dir}/server"),
            &format!("--plugin-client-ca={dir}/trusted.crt"),
        ],
    );
    let client = |name: Option<&str>| {
        let identity = name
            .into_iter()
            .flat_map(|name| [format!("-cert={dir}/{name}/tls.crt"), format!("-key={dir}/{name}/tls.key")]);
        Client(
            identity
                .chain([
                    format!("-cacert={dir}/server/tls.crt"),
                    "-servername=server".into(),
                    address.clone(),
                ])
                .collect(),
        )
    };
    let is_served =
        |name: Option<&str>| client(name).try_call("cnpgi.identity.v1.Identity/Probe", json!({})).is_ok();
    client(Some("plain")).replay(&cluster(&w), &instance(&w));
    assert_eq!([None, Some("issued")].map(is_served), [false, false]);
    trust("issued/ca.crt");
    issue(&w.scratch, "server", false);
    assert_eq!([Some("issued"), Some("stranger"), Some("plain")].map(is_served), [true, false, false]);
}
