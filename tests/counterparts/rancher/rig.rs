//! rancher-webhook behind a real API server, registered by itself and called through its Service.

use std::{path::Path, time::Duration};

use kube::config::Kubeconfig;
use mainstay::util::json::Json;
use serde_json::{Value, json};

use crate::{
    programs::counterpart,
    support::{
        RUNTIME,
        api::{Api, collection, path},
        control_plane::ControlPlane,
        eventually,
        objects::{Objects, RBAC, With, cluster_object, crd, namespace},
        operator::Operator,
        process::Process,
        webhook::configuration,
    },
};

/// The kinds that it watches, besides provisioning clusters and snapshots.
const MANAGEMENT_KINDS: &str = "AuthConfig Cluster ClusterProxyConfig ClusterRoleTemplateBinding Feature GlobalRole \
    GlobalRoleBinding PodSecurityAdmissionConfigurationTemplate Project ProjectRoleTemplateBinding RoleTemplate Setting \
    User UserAttribute";
/// Its configurations' name, which sorts after `mainstay`, so it is called second.
const REGISTERED_AS: &str = "rancher.cattle.io";
/// Nothing shows when its caches have caught up.
const CACHE_LAG: Duration = Duration::from_millis(300);

/// The stored cluster, or the refusal.
pub type Outcome = Result<Value, String>;

pub struct Rancher {
    _webhook: Process,
    /// Both webhooks let this account do anything.
    pub sudo: Api,
    pub plane: ControlPlane,
}

/// A CRD that takes any fields, its status included.
pub fn stub(group: &str, version: &str, kind: &str, scope: &str) -> Value {
    let mut crd = crd(group, kind, &format!("{}s", kind.to_lowercase()), scope);
    crd["spec"]["versions"][0] =
        crd["spec"]["versions"][0].with(json!({"name": version, "subresources": null}));
    crd
}

fn connect_as(plane: &ControlPlane, user: &str, groups: Vec<String>) -> Api {
    let mut file = Kubeconfig::read_from(&plane.kubeconfig).unwrap();
    RUNTIME.block_on(async {
        let account = file.auth_infos[0].auth_info.as_mut().unwrap();
        (account.impersonate, account.impersonate_groups) = (Some(user.into()), Some(groups));
        let mut config = kube::Config::from_custom_kubeconfig(file, &Default::default()).await.unwrap();
        (config.proxy_url, config.default_retry) = (None, false);
        Api(config.try_into().unwrap())
    })
}

/// Upstream checks the Secret in its cache just after it has written it, and answers 500 if it was too quick.
pub fn insist(api: &Api, method: &str, url: &str, media: &str, body: &Value) -> Outcome {
    let mut pauses = [10, 30, 100, 400].into_iter();
    loop {
        match (api.call(method, url, media, body), pauses.next()) {
            ((200..300, stored), _) => return Ok(stored),
            ((500, _), Some(pause)) => std::thread::sleep(Duration::from_millis(pause)),
            ((code, refusal), _) => {
                assert!(
                    refusal["message"].text().contains("webhook") || code == 500,
                    "{code} {refusal} for {body}"
                );
                return Err(refusal["message"].text().into());
            }
        }
    }
}

impl Rancher {
    /// `templates` are stored before the webhook can refuse any.
    pub fn start(clusters: &Value, templates: &[Value]) -> Self {
        let plane = ControlPlane::start();
        let api = &plane.api;
        for kind in MANAGEMENT_KINDS.split_whitespace() {
            api.install_crd(&stub("management.cattle.io", "v3", kind, "Cluster"));
        }
        api.install_crd(&stub("rke.cattle.io", "v1", "ETCDSnapshot", "Namespaced"));
        api.install_crd(clusters);
        for name in ["cattle-system", "cattle-global-data", "fleet-default", "fleet-local", "mainstay-system"]
        {
            api.create_as("setup", &namespace(name));
        }
        for (group, resource, users) in
            [("provisioning.cattle.io", "clusters", "system:authenticated"), ("", "secrets", "readers")]
        {
            let rule = json!({"apiGroups": [group], "resources": [resource], "verbs": ["*"]});
            api.create_as(
                "setup",
                &cluster_object(RBAC, "ClusterRole", resource).with(json!({"rules": [rule]})),
            );
            let binding = json!({"roleRef": {"kind": "ClusterRole", "name": resource}, "subjects": [{"kind": "Group", "name": users}]});
            api.create_as("setup", &cluster_object(RBAC, "ClusterRoleBinding", resource).with(binding));
        }
        templates.iter().for_each(|template| drop(api.create_as("setup", template)));
        // It listens on every address, which includes the Service's.
        let service = Objects { ns: "cattle-system".into() }.service("rancher-webhook");
        api.create_as("setup", &service.with(json!({"spec": {"ports": [{"port": 443}]}})));
        let environment = [
            ("KUBECONFIG", &*plane.kubeconfig),
            ("CATTLE_PORT", Path::new("443")),
            ("TMPDIR", &plane.scratch.path),
        ];
        let log = plane.scratch.path.join("rancher.log");
        let mut webhook = Process::start(&counterpart("rancher-webhook"), &[], &environment, log);
        eventually("rancher-webhook is called", || {
            webhook.assert_running();
            let (good, bad) = (probe(api, "probe"), probe(api, "x"));
            good["metadata"]["annotations"].is_object()
                && bad["message"].text().contains("denied the request")
        });
        let sudo = connect_as(
            &plane,
            "system:serviceaccount:cattle-system:rancher-webhook-sudo",
            vec!["system:masters".into()],
        );
        Self { _webhook: webhook, sudo, plane }
    }

    /// The API server calls it first.
    pub fn start_mainstay(&self) -> Operator {
        let (plane, flags) = (&self.plane, ["--enable=rancher", "--webhook-url=$WEBHOOK"]);
        let kubeconfig = plane.operator_kubeconfig(plane.port);
        let mainstay =
            Operator::launch(&kubeconfig, &plane.scratch.path, plane.scratch.path.join("log"), &flags)
                .ready();
        eventually("mainstay is called", || {
            probe(&plane.api, "probe");
            calls(&mainstay, "mutate", "patched") > 0.0 && calls(&mainstay, "validate", "allowed") > 0.0
        });
        mainstay
    }

    /// Gives upstream's configuration a name that sorts before mainstay's.
    pub fn call_upstream_first(&self, mainstay: &Operator) {
        let stored =
            self.sudo.get(&configuration("Mutating").with(json!({"metadata": {"name": REGISTERED_AS}})));
        let renamed = json!({"metadata": {"name": "a.rancher.cattle.io"}, "webhooks": stored["webhooks"]});
        self.sudo.create_as("setup", &configuration("Mutating").with(renamed));
        self.sudo.delete(&stored);
        eventually("mainstay finds the creator already set", || {
            let patched = calls(mainstay, "mutate", "patched");
            probe(&self.plane.api, "probe");
            calls(mainstay, "mutate", "patched") == patched
        });
        std::thread::sleep(CACHE_LAG);
    }

    /// Makes a case's request, and then an update that changes nothing. Leaves nothing behind.
    pub fn play(&self, case: &Value) -> [Outcome; 2] {
        let (state, old, mut object) = (case["state"].items(), &case["oldObject"], case["object"].clone());
        state.iter().for_each(|object| drop(self.sudo.create_as("setup", object)));
        let cluster = if old.is_null() { &case["object"] } else { old };
        if !old.is_null() {
            self.sudo.create_as("setup", old);
            if old["metadata"]["deletionTimestamp"].is_string() {
                self.sudo.delete(old);
            }
            let live = self.sudo.get(old);
            for key in ["resourceVersion", "deletionTimestamp", "deletionGracePeriodSeconds"] {
                object.set(&["metadata", key], live["metadata"][key].clone());
            }
        }
        let await_caches = || std::thread::sleep(if state.is_empty() { Duration::ZERO } else { CACHE_LAG });
        await_caches();
        let mut groups: Vec<String> =
            case["user"]["groups"].items().iter().map(|group| group.text().into()).collect();
        groups.extend((case["denyAccess"] != true).then(|| "readers".into()));
        let user = connect_as(&self.plane, case["user"]["username"].text(), groups);
        let first = match case["operation"].text() {
            "CREATE" => insist(&user, "POST", &collection(cluster), "json", &object),
            "UPDATE" => insist(&user, "PUT", &path(cluster), "json", &object),
            _ => insist(&user, "DELETE", &path(cluster), "json", &Value::Null).map(|_| old.clone()),
        };
        let second = match &first {
            Ok(stored) if self.sudo.exists(stored) => insist(&user, "PUT", &path(stored), "json", stored),
            other => other.clone(),
        };

        self.sudo.call(
            "PATCH",
            &path(cluster),
            "merge-patch+json",
            &json!({"metadata": {"finalizers": null}}),
        );
        for object in state.iter().chain([cluster, &secret_of(cluster)]) {
            self.sudo.call("DELETE", &path(object), "json", &Value::Null);
        }
        await_caches();
        [first, second]
    }
}

pub fn secret_of(cluster: &Value) -> Value {
    let name = format!("{}-admission-configuration-psact", cluster["metadata"]["name"].text());
    Objects { ns: cluster["metadata"]["namespace"].text().into() }.secret(&name, json!({}))
}

/// The answer to a dry run of a new cluster.
fn probe(api: &Api, name: &str) -> Value {
    let cluster = Objects { ns: "fleet-default".into() }.object("provisioning.cattle.io/v1", "Cluster", name);
    api.call(
        "POST",
        &format!("{}?dryRun=All", collection(&cluster)),
        "json",
        &cluster.with(json!({"spec": {}})),
    )
    .1
}

fn calls(mainstay: &Operator, hook: &str, outcome: &str) -> f64 {
    mainstay
        .metric("mainstay_admission_requests_total", &format!(r#"hook="rancher-{hook}",outcome="{outcome}""#))
}
