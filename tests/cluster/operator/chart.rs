//! The Helm chart. Each module's own tests also run with only the chart's rights; see `World::confined_on`.

use std::path::PathBuf;

use base64::{Engine, prelude::BASE64_STANDARD};
use mainstay::util::json::Json;
use serde_json::{Value, json};

use crate::{
    cluster::{
        integrations::cnpg::Client,
        webhook::server::{place_pods, try_pod},
        world::World,
    },
    objects::{Objects, With, crd, crd_version, namespace},
    offline::cases::{KARMADA, named},
    support::{
        api::collection,
        control_plane::ControlPlane,
        eventually,
        operator::binary,
        process::{Process, free_port, program},
        webhook::configuration,
    },
};

const HOME: &str = "mainstay-system";

impl World {
    #[track_caller]
    fn helm(&self, command: &str, values: Value) -> String {
        self.helm_in(HOME, command, values)
    }

    #[track_caller]
    pub fn helm_in(&self, namespace: &str, command: &str, values: Value) -> String {
        let _ = std::os::unix::fs::symlink(
            concat!(env!("CARGO_MANIFEST_DIR"), "/charts/mainstay"),
            self.scratch.path.join(".chart"),
        );
        self.scratch.write(".values.json", values.to_string());
        self.tool(&format!("helm {command} mainstay ./.chart -n {namespace} -f .values.json"))
    }

    /// Applies the chart's RBAC for the modules and CNI in these flags, and answers the account's kubeconfig.
    pub fn grant_charts_rights(&self, flags: &[&str]) -> PathBuf {
        let given = |name: &str| flags.iter().find_map(|flag| flag.strip_prefix(name));
        let modules: Vec<&str> = given("--enable=").unwrap_or("releases,subnets").split(',').collect();
        let for_cnpg = if modules.contains(&"cnpg") { " -s templates/plugin-rbac.yaml" } else { "" };
        let rules = self.helm(
            &format!("template -s templates/rbac.yaml{for_cnpg}"),
            json!({"modules": modules, "cnpg": {"existingSecrets": true}, "cni": given("--cni=").unwrap_or("none")}),
        );
        self.api.apply_as("setup", &namespace(HOME));
        self.kubectl(&format!(
            "-n {HOME} apply --server-side -f {}",
            self.scratch.write(".rbac.yaml", rules).display()
        ));
        self.plane().account_kubeconfig(HOME, "mainstay")
    }

    fn may(&self, action: &str) -> bool {
        let question = format!("auth can-i --as=system:serviceaccount:{HOME}:mainstay {action}");
        self.plane().kubectl(&question.split(' ').collect::<Vec<_>>()).status.success()
    }

    /// Does the kubelet's part for a Deployment: mounts its Secrets, and runs the binary with its arguments
    /// on its Service's address.
    fn run_pod(&self, namespace: &str, name: &str) -> (Process, String) {
        let objects = Objects { ns: namespace.into() };
        let address = self.api.get(&objects.service(name))["spec"]["clusterIP"].text().to_owned();
        let pod = self.api.get(&objects.deployment(name))["spec"]["template"]["spec"].take();
        let root = self.scratch.path.join(name);
        for volume in pod["volumes"].items() {
            let secret = self.api.get(&objects.secret(volume["secret"]["secretName"].text(), json!({})));
            for (key, value) in secret["data"].as_object().unwrap() {
                self.scratch.write(
                    &format!("{name}/{}/{key}", volume["name"].text()),
                    BASE64_STANDARD.decode(value.text()).unwrap(),
                );
            }
        }
        let place = |argument: &Value| {
            argument.text().replace("0.0.0.0", &address).replace("=/", &format!("={}/", root.display()))
        };
        let arguments: Vec<String> = pod["containers"][0]["args"].items().iter().map(place).collect();
        let has_token = pod["automountServiceAccountToken"] != false;
        let given =
            pod["containers"][0]["env"].items().iter().find(|variable| variable["name"] == "KUBECONFIG");
        let kubeconfig = match given {
            Some(variable) => root.join(variable["value"].text().trim_start_matches('/')),
            None if has_token => self.plane().account_kubeconfig(namespace, pod["serviceAccountName"].text()),
            None => root,
        };
        let environment = [("KUBECONFIG", &*kubeconfig), ("MAINSTAY_RELEASE_DIR", &self.scratch.path)];
        let mut process = Process::start(
            &binary(),
            &arguments,
            &environment,
            self.scratch.path.join(format!(".{name}.log")),
        );
        let container = &pod["containers"][0];
        let probe = format!(
            "http://{address}:{}{}",
            container["ports"][0]["containerPort"],
            container["readinessProbe"]["httpGet"]["path"].text()
        );
        eventually("the pod is ready", || {
            process.assert_running();
            crate::support::fetch(&probe).0 == 200
        });
        (process, address)
    }
}

/// A cluster without mainstay's CRDs, whose namespaces for it enforce the restricted level.
fn bare_cluster() -> World {
    let w = World::confined_on(ControlPlane::start().with_workloads());
    w.kubectl("delete crds --all");
    for name in [HOME, "cnpg-system"] {
        let labels = json!({"pod-security.kubernetes.io/enforce": "restricted"});
        w.api.create_as("setup", &namespace(name).with(json!({"metadata": {"labels": labels}})));
    }
    w
}

/// For each module with a hook that fails closed, an object that it refuses.
fn refusable(w: &World) -> [(&'static str, Value); 3] {
    let policies =
        crd("policy.karmada.io", "ClusterPropagationPolicy", "clusterpropagationpolicies", "Cluster");
    w.api.install_crd(&policies.with(json!({"spec": {"versions": [crd_version("v1alpha1", true)]}})));
    for group in ["provisioning.cattle.io", "postgresql.cnpg.io"] {
        w.api.install_crd(&crd(group, "Cluster", "clusters", "Namespaced"));
    }
    let spread =
        json!({"spec": {"placement": {"spreadConstraints": [{"spreadByField": "zone", "minGroups": -1}]}}});
    [
        ("karmada", named(KARMADA, "cpp-create-minimal-without-placement")["object"].with(spread)),
        (
            "rancher",
            w.object("provisioning.cattle.io/v1", "Cluster", "local")
                .with(json!({"spec": {"rkeConfig": {}}})),
        ),
        (
            "cnpg",
            w.object("postgresql.cnpg.io/v1", "Cluster", "db")
                .with(json!({"spec": {"plugins": [{"name": "sidecar.mainstay.dev"}]}})),
        ),
    ]
}

fn try_create(w: &World, object: &Value) -> (u16, String) {
    let (code, answer) = w.api.call("POST", &format!("{}?dryRun=All", collection(object)), "json", object);
    (code, answer["message"].text().into())
}

fn check_plugin(w: &World) {
    let (_plugin, address) = w.run_pod("cnpg-system", "mainstay-plugin");
    let found = w.api.read(
        "/api/v1/namespaces/cnpg-system/services?labelSelector=cnpg.io/pluginName%3Dsidecar.mainstay.dev",
    );
    let service = &found["items"][0]["metadata"];
    let annotation = |name: &str| service["annotations"][format!("cnpg.io/plugin{name}")].text();
    let file = |side: &str, key: &str| {
        let secret = w.api.get(
            &Objects { ns: "cnpg-system".into() }.secret(annotation(&format!("{side}Secret")), json!({})),
        );
        w.scratch
            .write(&format!("{side}.{key}"), BASE64_STANDARD.decode(secret["data"][key].text()).unwrap())
            .display()
            .to_string()
    };
    let client = Client(vec![
        format!("-cacert={}", file("Server", "tls.crt")),
        format!("-cert={}", file("Client", "tls.crt")),
        format!("-key={}", file("Client", "tls.key")),
        format!("-servername={}", service["name"].text()),
        format!("{address}:{}", annotation("Port")),
    ]);
    assert_eq!(
        client.try_call("cnpgi.identity.v1.Identity/GetPluginMetadata", json!({})).unwrap()["name"],
        "sidecar.mainstay.dev"
    );
}

#[test]
fn it_installs_runs_each_module_and_all_and_uninstalls() {
    let w = bare_cluster();
    let (refusable, web) = (refusable(&w), w.deployment("web"));
    let all = ["releases", "subnets", "karmada", "rancher", "cnpg"];
    let (webhook, metrics, plugin) = (free_port(), free_port(), free_port());
    let mut running = None;
    for modules in all.chunks(1).chain([&all[..]]) {
        drop(running.take());
        let ports = json!({"metrics": metrics, "webhook": webhook, "service": webhook});
        w.helm(
            "upgrade --install --wait --timeout=2m",
            json!({"modules": modules, "ports": ports, "cnpg": {"port": plugin}}),
        );
        assert_eq!(w.may("delete nodes"), modules.contains(&"releases"));
        assert_eq!(w.may("get secrets -A"), modules.contains(&"releases") || modules.contains(&"rancher"));
        assert_eq!(w.may("create mutatingwebhookconfigurations/other"), modules.contains(&"releases"));
        running = Some(w.run_pod(HOME, "mainstay"));
        for (module, object) in &refusable {
            let expected = if modules.contains(module) { 403 } else { 201 };
            eventually(&format!("{module} answers {expected}"), || try_create(&w, object).0 == expected);
        }
        if modules.contains(&"releases") {
            w.rollout(&modules.len().to_string(), &[&web]);
        }
        if modules == ["subnets"] {
            place_pods(&w);
        }
        if modules.contains(&"subnets") {
            eventually("pods are placed", || try_pod(&w, &w.pod("p")) == (201, true));
        }
        if modules.contains(&"cnpg") {
            check_plugin(&w);
        }
    }
    assert_eq!(
        w.kubectl(&format!("get pods -n {HOME} -o name --field-selector=status.phase=Running"))
            .lines()
            .count(),
        2
    );

    // With no operator left to tidy up.
    drop(running);
    let uid = w.api.uid(&web);
    w.tool(&format!("helm uninstall mainstay -n {HOME}"));
    eventually("no webhook is left", || {
        ["Mutating", "Validating"].iter().all(|kind| !w.api.exists(&configuration(kind)))
    });
    eventually("nothing is blocked", || {
        try_pod(&w, &w.pod("p")) == (201, false)
            && refusable.iter().all(|(_, object)| try_create(&w, object).0 == 201)
    });
    assert_eq!((w.api.uid(&web), &w.api.get(&web)["status"]["availableReplicas"]), (uid, &json!(1)));
    assert_eq!(w.release().history(), ["5 Completed", "1 Completed"]);
}

#[test]
fn its_options_are_valid_objects_and_an_upgrade_mends_the_crds_and_keeps_the_keys() {
    let w = bare_cluster();
    let secret = Objects { ns: "cnpg-system".into() }.secret("mainstay-plugin-server", json!({}));
    w.helm("install", json!({"modules": ["cnpg"]}));
    let (keys, definition) = (w.api.get(&secret)["data"].take(), json!(mainstay::api::crds()[0]));
    w.api.patch_as("helm", &definition, &json!([{"op": "remove", "path": "/spec/versions/0/schema/openAPIV3Schema/properties/spec/properties/paused"}]));
    w.helm("upgrade --force-conflicts", json!({"modules": ["cnpg"]}));
    assert!(
        w.api.get(&secret)["data"] == keys && w.api.get(&definition).to_string().contains("\"paused\":{")
    );

    for (group, kind) in [
        ("monitoring.coreos.com", "ServiceMonitor"),
        ("monitoring.coreos.com", "PrometheusRule"),
        ("cert-manager.io", "Issuer"),
        ("cert-manager.io", "Certificate"),
    ] {
        w.api.install_crd(&crd(group, kind, &format!("{}s", kind.to_lowercase()), "Namespaced"));
    }
    let home = Objects { ns: HOME.into() };
    w.api.create_as("cert-manager", &home.secret("mainstay-serving", json!({})));
    w.api.create_as("admin", &home.marker("authorities"));
    // A node that has no network add-on yet.
    w.kubectl("taint nodes --all node.kubernetes.io/not-ready:NoSchedule");
    w.kubectl(&format!("label --overwrite namespace {HOME} pod-security.kubernetes.io/enforce=privileged"));
    w.helm("upgrade --wait --timeout=2m --force-conflicts", every_option());
    assert_eq!(
        w.kubectl("get -A -o name servicemonitors,prometheusrules,networkpolicies,certificates,issuers")
            .lines()
            .count(),
        7
    );
    let pod = w.api.get(&home.deployment("mainstay"))["spec"]["template"]["spec"].take();
    assert_eq!((&pod["hostNetwork"], pod["volumes"].items().len()), (&json!(true), 3));
    assert_eq!(
        w.api.get(&home.deployment("mainstay"))["spec"]["strategy"]["rollingUpdate"]["maxUnavailable"],
        "100%"
    );
    let parsed = w
        .command(binary())
        .env("KUBECONFIG", "absent")
        .args(pod["containers"][0]["args"].items().iter().map(Json::text))
        .output()
        .unwrap();
    assert!(String::from_utf8_lossy(&parsed.stderr).contains("cannot find a cluster"), "{parsed:?}");

    let typo = w
        .command(program("helm"))
        .args(["template", "./.chart", "--set", "modules={relases}"])
        .output()
        .unwrap();
    assert!(!typo.status.success() && String::from_utf8_lossy(&typo.stderr).contains("/modules/0"));
}

#[test]
fn it_runs_in_a_host_cluster_against_karmadas_api_server() {
    let (host, karmada) = (bare_cluster(), World::on(ControlPlane::start()));
    let [(_, refused), ..] = refusable(&karmada);
    karmada.api.create_as("setup", &namespace("karmada-system"));
    let names = |w: &World, kinds: &str| w.kubectl(&format!("get {kinds} -A -o name"));
    let namespaces = names(&karmada, "namespaces");
    // As the how-to page has it.
    let rights =
        host.helm_in("karmada-system", "template -s templates/rbac.yaml", json!({"modules": ["karmada"]}));
    karmada
        .kubectl(&format!("-n karmada-system apply -f {}", host.scratch.write(".rights", rights).display()));
    let kubeconfig = karmada.plane().account_kubeconfig("karmada-system", "mainstay");
    host.kubectl(&format!(
        "-n {HOME} create secret generic access --from-file=karmada.config={}",
        kubeconfig.display()
    ));

    // No DNS runs here, so the URL has the Service's address, which is known only once it exists.
    let port = free_port();
    let values = json!({
        "modules": ["karmada"],
        "ports": {"metrics": free_port(), "webhook": port, "service": port},
        "karmada": {"kubeconfigSecret": "access", "version": "1.16"},
    });
    host.helm("install --wait --timeout=2m", values.clone());
    let address = host.api.get(&Objects { ns: HOME.into() }.service("mainstay"))["spec"]["clusterIP"].take();
    let url = format!("https://{}:{port}", address.text());
    host.helm("upgrade --wait --timeout=2m", values.with(json!({"karmada": {"webhookURL": url}})));
    let pod = host.run_pod(HOME, "mainstay");
    eventually("Karmada's API server calls it", || try_create(&karmada, &refused).0 == 403);
    let later_rule = json!({"spreadConstraints": null, "clusterTolerations": [{"operator": "Lt"}]});
    assert_eq!(try_create(&karmada, &refused.with(json!({"spec": {"placement": later_rule}}))).0, 201);
    assert_eq!(names(&karmada, "namespaces"), namespaces);
    let kinds = "crds,serviceaccounts,roles,clusterroles,leases,mutatingwebhookconfigurations,validatingwebhookconfigurations";
    assert!(!names(&host, kinds).contains("mainstay"), "{}", names(&host, kinds));

    // What an uninstall leaves on Karmada's API server blocks nothing.
    drop(pod);
    assert_eq!(try_create(&karmada, &refused).0, 201);

    // The how-to page's steps leave nothing on either server.
    host.tool(&format!("helm uninstall mainstay -n {HOME}"));
    karmada.kubectl("delete mutatingwebhookconfiguration,validatingwebhookconfiguration mainstay");
    karmada.kubectl(&format!("-n karmada-system delete -f {}", host.scratch.path.join(".rights").display()));
    karmada.kubectl("-n karmada-system delete lease/mainstay secret/mainstay-webhook-tls");
    host.kubectl(&format!("-n {HOME} delete secret access"));
    let kinds = format!("{},secrets,rolebindings,clusterrolebindings", kinds.trim_start_matches("crds,"));
    for w in [&karmada, &host] {
        assert!(!names(w, &kinds).contains("/mainstay"), "{}", names(w, &kinds));
    }
}

fn every_option() -> Value {
    let on = json!({"enabled": true, "labels": {"release": "monitoring"}});
    json!({
        "hostNetwork": true,
        "apiServer": {"host": "127.0.0.1"},
        "image": {"digest": format!("sha256:{}", "0".repeat(64))},
        "releaseVolume": {"emptyDir": {"medium": "Memory"}},
        "registry": {"insecure": ["127.0.0.1:5000"], "mirrors": ["a.example=b.example"], "caConfigMap": "authorities"},
        "prometheusURL": "http://127.0.0.1:9090",
        "extraArgs": ["--log-format=json"],
        "extraEnv": [{"name": "A", "value": "b"}],
        "certManager": {"enabled": true},
        "networkPolicy": {"enabled": true, "metricsFrom": [{"podSelector": {}}]},
        "serviceMonitor": on,
        "prometheusRule": on,
        "dashboard": on,
    })
}
