//! Rancher's provisioning clusters, beyond the cases. `bN` is the upstream fault that a test rules out.

use base64::{Engine, prelude::BASE64_STANDARD};
use mainstay::json::Json;
use serde_json::{Value, json};

use crate::{
    cases::{RANCHER, named, run},
    objects::{Objects, RBAC, With, cluster_object, crd, crd_version},
    support::{
        api::{Api, collection, path},
        control_plane::ControlPlane,
        eventually,
    },
    world::World,
};

const TEMPLATE: &str = "defaultPodSecurityAdmissionConfigurationTemplateName";

fn cluster(objects: &Objects, spec: Value) -> Value {
    objects
        .object("provisioning.cattle.io/v1", "Cluster", "shop")
        .with(json!({"spec": {"kubernetesVersion": "v1.31.4+rke2r1", "rkeConfig": {}}}))
        .with(json!({"spec": spec}))
}

fn template() -> Value {
    let mut case = named(RANCHER, "create-template-rke2-prepends-arg-appends-file");
    case["state"].items_mut("").iter().find(|object| object["metadata"]["name"] == "strict").unwrap().clone()
}

/// Admits a create, or an update from `old`, by a user who may read no Secret.
fn judge(old: Option<Value>, new: Value) -> Value {
    let fleet = Objects { ns: "fleet-default".into() };
    let (operation, old) = old.map_or(("CREATE", Value::Null), |old| ("UPDATE", cluster(&fleet, old)));
    run(
        &json!({"operation": operation, "user": {"username": "alice"}, "denyAccess": true, "state": [template()], "object": cluster(&fleet, new), "oldObject": old}),
    )
}

#[test]
fn b6_to_b11_the_better_verdicts() {
    let rke = |config: Value| json!({"rkeConfig": config});
    let directories = |agent: &str, distro: &str| {
        rke(json!({"dataDirectories": {"systemAgent": agent, "k8sDistro": distro}}))
    };
    let tolerating = |toleration: Value| json!({"clusterAgentDeploymentCustomization": {"appendTolerations": [toleration]}});
    let legacy = json!({"agentEnvVars": [{"name": "CATTLE_AGENT_VAR_DIR", "value": "/a b"}]});
    for (old, new, field) in [
        (None, rke(json!({"machineGlobalConfig": {"kube-apiserver-arg": []}})), ""),
        (None, directories("/a", "/a/b/c"), "spec.rkeConfig.dataDirectories: "),
        (None, directories("/", "/a"), "spec.rkeConfig.dataDirectories: "),
        (None, directories("/a", "/a-b"), ""),
        (None, directories("/a\\b", ""), "dataDirectories.systemAgent: "),
        (Some(legacy), directories("/a b", ""), "dataDirectories.systemAgent: must not contain white space"),
        (None, tolerating(json!({"operator": "Exists"})), ""),
        (None, tolerating(json!({"operator": "Equal"})), "appendTolerations[0]: "),
        (Some(tolerating(json!({"key": "-"}))), tolerating(json!({"key": "-"})), ""),
        (
            None,
            rke(json!({"etcd": {"s3": {"cloudCredentialName": "absent"}}})),
            "cloudCredentialName: user \"alice\" may not get",
        ),
        (
            None,
            rke(json!({"machinePools": [{"name": "a", "cloudCredentialSecretName": "c"}]})),
            "machinePools[0].cloudCredentialSecretName: ",
        ),
        (Some(json!({})), rke(json!({"machinePools": [{"name": "a".repeat(64)}]})), "machinePools[0].name: "),
        (
            None,
            json!({"agentEnvVars": [{"name": "NO_PROXY", "value": "a"}, {"name": "no_proxy", "value": "a,\tb"}]}),
            "spec.agentEnvVars: ",
        ),
        (
            None,
            json!({TEMPLATE: "strict", "kubernetesVersion": "v1.31.4"}),
            "spec.kubernetesVersion: must name k3s or rke2",
        ),
    ] {
        let result = judge(old, new.clone());
        assert!(
            result["allowed"] == field.is_empty() && result["message"].text().contains(field),
            "{new}: {result}"
        );
    }
}

#[test]
fn b10_a_change_of_runtime_strands_nothing_and_an_override_is_warned_of() {
    let own = "admission-control-config-file=/mine";
    let first = judge(
        None,
        json!({TEMPLATE: "strict", "rkeConfig": {"machineGlobalConfig": {"kube-apiserver-arg": [own]}}}),
    );
    assert!(first["warnings"][0].text().contains("may override"));
    let spec = first["object"]["spec"].clone();
    let rke = &judge(Some(spec.clone()), spec.with(json!({"kubernetesVersion": "v1.31.4+k3s1"})))["object"]["spec"]
        ["rkeConfig"];
    assert_eq!(
        rke["machineGlobalConfig"]["kube-apiserver-arg"],
        json!(["admission-control-config-file=/etc/rancher/k3s/config/rancher-psact.yaml", own])
    );
    assert!(rke["machineSelectorFiles"].items().len() == 1 && !rke.to_string().contains("rke2"));
}

#[test]
fn b9_b11_a_foreign_snapshot_and_a_locked_feature_are_refused() {
    for (name, kind, change, text) in [
        (
            "update-restore-all",
            "ETCDSnapshot",
            json!({"spec": {"clusterName": "other"}}),
            "belongs to another cluster",
        ),
        (
            "create-scheduling-with-feature-on",
            "Feature",
            json!({"status": {"lockedValue": false}}),
            "which is off",
        ),
    ] {
        let mut case = named(RANCHER, name);
        case.items_mut("/state")
            .iter_mut()
            .filter(|object| object["kind"] == kind)
            .for_each(|object| *object = object.with(change.clone()));
        assert!(run(&case)["message"].text().contains(text));
    }
}

/// B2 to B4 and B12. Rancher's CRDs arrive after the operator has started.
pub fn check_through_the_api_server(definitions: [Value; 2]) {
    let mut w = World::confined_on(ControlPlane::start());
    w.start(&["--enable=rancher", "--webhook-url=$WEBHOOK"]);
    let templates = crd(
        "management.cattle.io",
        template()["kind"].text(),
        "podsecurityadmissionconfigurationtemplates",
        "Cluster",
    );
    definitions
        .iter()
        .chain([&templates.with(json!({"spec": {"versions": [crd_version("v3", true)]}}))])
        .for_each(|crd| w.api.install_crd(crd));
    w.api.create_as("admin", &template());
    let (shop, secret) =
        (cluster(&w, json!({TEMPLATE: "strict"})), w.secret("shop-admission-configuration-psact", json!({})));
    let attempt = |api: &Api, query: &str, object: &Value| {
        api.call("POST", &format!("{}?{query}", collection(object)), "json", object)
    };
    eventually("a dry run shows the patch", || {
        attempt(&w.api, "dryRun=All", &shop).1["spec"]["rkeConfig"]["machineSelectorFiles"].is_array()
    });
    assert_eq!(
        attempt(
            &w.api,
            "",
            &shop.with(json!({"spec": {"rkeConfig": {"dataDirectories": {"k8sDistro": "relative"}}}}))
        )
        .0,
        403
    );
    w.settle();
    assert!(!w.api.exists(&secret));

    assert_eq!(
        w.api.create_as("admin", &shop)["metadata"]["annotations"]["field.cattle.io/creatorId"],
        "admin"
    );
    let file =
        || BASE64_STANDARD.decode(w.api.get(&secret)["data"]["admission-config-psact"].text()).unwrap();
    let agrees = |level: &str| {
        let hash = BASE64_STANDARD.encode(ring::digest::digest(&ring::digest::SHA256, &file()));
        w.api.get(&shop)["spec"]["rkeConfig"]["machineSelectorFiles"][0]["fileSources"][0]["secret"]["items"]
            [0]["hash"]
            == hash
            && String::from_utf8(file()).unwrap().contains(&format!("enforce: {level}\n"))
    };
    eventually("the Secret is written", || agrees("restricted"));
    w.settle();
    let stored = w.api.get(&secret);
    let denied = json!({"spec": {TEMPLATE: null, "rkeConfig": {"dataDirectories": {"k8sDistro": "/moved"}}}});
    assert_eq!(w.api.call("PATCH", &path(&shop), "merge-patch+json", &denied).0, 403);
    assert_eq!(attempt(&w.api, "", &cluster(&w, json!({}))).0, 409);
    w.settle();
    assert_eq!(w.api.get(&secret), stored);

    w.edit(&template(), json!({"configuration": {"defaults": {"enforce": "baseline"}}}));
    eventually("an edited template reaches the cluster", || agrees("baseline"));
    w.edit(
        &secret,
        json!({"metadata": {"annotations": null}, "stringData": {"admission-config-psact": "edited"}}),
    );
    eventually("the Secret is repaired", || {
        agrees("baseline") && w.api.get(&secret)["metadata"]["annotations"].is_object()
    });
    w.recreates(&secret);
    w.edit(&shop, json!({"spec": {TEMPLATE: null}}));
    eventually("clearing the template removes the Secret", || !w.api.exists(&secret));
    w.edit(&shop, json!({"spec": {TEMPLATE: "strict"}}));
    eventually("the Secret is back", || w.api.exists(&secret));
    w.api.delete(&shop);
    eventually("the Secret goes with the cluster", || !w.api.exists(&secret));

    let foreign =
        w.api.create_as("user", &w.secret("shop-admission-configuration-psact", json!({"mine": "1"})));
    w.api.create_as("admin", &shop);
    eventually("the clash is logged", || {
        w.operator().process.log().contains("is not marked for this cluster")
    });
    w.api.delete(&shop);
    w.settle();
    assert_eq!(w.api.get(&secret), foreign);
    check_access_reviews(&w);
}

fn check_access_reviews(w: &World) {
    let grant = |name: &str, rule: Value| {
        w.api.create_as("admin", &cluster_object(RBAC, "ClusterRole", name).with(json!({"rules": [rule]})));
        w.kubectl(&format!("create rolebinding {name} --clusterrole={name} --group=devs"));
    };
    grant(
        "clusters",
        json!({"apiGroups": ["provisioning.cattle.io"], "resources": ["clusters"], "verbs": ["create"]}),
    );
    let s3 = json!({"etcd": {"s3": {"cloudCredentialName": "cloud"}}});
    let file = w.scratch.write(
        "cluster.json",
        cluster(w, json!({"cloudCredentialSecretName": "cloud", "rkeConfig": s3})).to_string(),
    );
    let create = || {
        let output = w.plane().kubectl(&[
            "create",
            "--dry-run=server",
            "--validate=false",
            "--as=alice",
            "--as-group=devs",
            "-f",
            file.to_str().unwrap(),
        ]);
        String::from_utf8([output.stdout, output.stderr].concat()).unwrap()
    };
    eventually("the review says no", || {
        create().contains("spec.cloudCredentialSecretName: user \"alice\" may not get Secret")
    });
    assert!(!create().contains("does not exist"));
    grant(
        "cloud",
        json!({"apiGroups": [""], "resources": ["secrets"], "resourceNames": ["cloud"], "verbs": ["get"]}),
    );
    eventually("the review says yes", || create().contains("/cloud does not exist"));
    w.api.create_as("admin", &w.secret("cloud", json!({})));
    assert!(create().contains("created"));
}

#[test]
fn the_secret_follows_the_stored_cluster() {
    check_through_the_api_server([
        crd("provisioning.cattle.io", "Cluster", "clusters", "Namespaced"),
        crd("rke.cattle.io", "ETCDSnapshot", "etcdsnapshots", "Namespaced"),
    ]);
}

#[test]
fn an_access_review_that_cannot_be_made_is_a_denial() {
    let mut w = World::on(ControlPlane::start());
    w.api.install_crd(&crd("provisioning.cattle.io", "Cluster", "clusters", "Namespaced"));
    let proxy = crate::servers::Proxy::to(&[w.plane().port]);
    w.launch(proxy.port, &["--enable=rancher", "--webhook-url=$WEBHOOK"]);
    let shop = cluster(&w, json!({"cloudCredentialSecretName": "cloud"}));
    let create = || w.api.call("POST", &format!("{}?dryRun=All", collection(&shop)), "json", &shop);
    eventually("the hook is in force", || create().1["metadata"]["annotations"].is_object());
    proxy.set_open(false);
    eventually(
        "it denies",
        || matches!(create(), (403, answer) if answer["message"].text().contains("could not be checked")),
    );
}

#[test]
fn what_a_go_client_adds_and_drops_is_no_change() {
    let budget = |budget: Value| json!({"clusterAgentDeploymentCustomization": {"schedulingCustomization": {"podDisruptionBudget": budget}}});
    let restore = |restore: Value| json!({"rkeConfig": {"etcdSnapshotRestore": json!({"name": "gone", "restoreRKEConfig": "all"}).with(restore)}});
    let mut mounted = judge(None, json!({TEMPLATE: "strict"}))["object"]["spec"].take();
    mounted["rkeConfig"]["machineSelectorFiles"][0]["fileSources"][0]["configMap"] = json!({"name": ""});
    for (old, new) in [
        (budget(json!({"minAvailable": "1", "maxUnavailable": ""})), budget(json!({"minAvailable": "1"}))),
        (restore(json!({"generation": 0})), restore(json!({}))),
        (mounted.clone(), mounted),
    ] {
        let result = judge(Some(old), new.clone());
        assert_eq!(result["allowed"], true, "{result}");
        assert_eq!(result["object"]["spec"], result["object"]["spec"].with(new));
    }
    let invalid = cluster(&Objects { ns: "fleet-default".into() }, json!({"kubernetesVersion": "nonsense"}));
    let old = invalid.with(json!({"metadata": {"deletionTimestamp": "2026-01-01T00:00:00Z", "finalizers": ["a", "b"], "annotations": {"field.cattle.io/creatorId": "x", "field.cattle.io/no-creator-rbac": ""}}}));
    for (finalizers, spec, allowed) in [
        (json!(["a"]), json!({"localClusterAuthEndpoint": {}}), true),
        (json!([]), json!({"cloudCredentialSecretName": "c"}), true),
        (json!(["a"]), json!({"cloudCredentialSecretName": "c"}), false),
    ] {
        let new = old.with(json!({"metadata": {"finalizers": finalizers}, "spec": spec}));
        let result = run(
            &json!({"operation": "UPDATE", "user": {"username": "alice"}, "denyAccess": true, "object": new, "oldObject": old}),
        );
        assert_eq!(result["allowed"], allowed, "{result}");
    }
}

#[test]
fn an_etcd_only_restore_and_the_local_cluster_are_checked_too() {
    let mut foreign = named(RANCHER, "update-restore-all");
    foreign["object"]["spec"]["rkeConfig"]["etcdSnapshotRestore"]["restoreRKEConfig"] = "none".into();
    foreign
        .items_mut("/state")
        .iter_mut()
        .for_each(|object| object.set(&["spec", "clusterName"], "other".into()));
    let endpoint = json!({"spec": {"localClusterAuthEndpoint": {"enabled": true, "caCerts": "x"}}});
    for (case, text) in [
        (foreign, "belongs to another cluster"),
        (
            named(RANCHER, "update-local-gains-rke-config")
                .with(json!({"object": endpoint, "oldObject": endpoint})),
            "needs an fqdn",
        ),
        (
            named(RANCHER, "create-local-skips-template-and-s3-checks").with(json!({"denyAccess": true})),
            "may not get",
        ),
    ] {
        assert!(run(&case)["message"].text().contains(text), "{text}");
    }
}

#[test]
fn upstreams_outdated_secret_waits_and_goes_with_its_cluster() {
    let mut w = World::on(ControlPlane::start());
    w.api.install_crd(&crd("provisioning.cattle.io", "Cluster", "clusters", "Namespaced"));
    let shop = cluster(&w, judge(None, json!({TEMPLATE: "strict"}))["object"]["spec"].take());
    let mark = json!({"metadata": {"annotations": {"rke.cattle.io/object-authorized-for-clusters": "shop"}}});
    let secret = w.api.create_as(
        "rancher",
        &w.secret("shop-admission-configuration-psact", json!({"old": "1"})).with(mark),
    );
    w.api.create_as("rancher", &shop);
    w.start(&["--enable=rancher"]);
    w.settle();
    assert_eq!(w.api.get(&secret), secret);
    w.api.delete(&shop);
    eventually("the Secret is deleted", || !w.api.exists(&secret));
}
