//! Rancher's provisioning clusters, through the API server.

use mainstay::util::json::Json;
use serde_json::{Value, json};

use crate::{
    cluster::world::World,
    objects::{RBAC, With, cluster_object, crd, crd_version},
    offline::rancher::{
        generated::{HASH, TEMPLATE, cluster, file_in, hash, with_users},
        judge, template,
    },
    support::{
        api::{Api, collection, path},
        control_plane::ControlPlane,
        eventually,
    },
};

fn install_template(w: &World, template: &Value) {
    let kind = template["kind"].text();
    let definition = crd("management.cattle.io", kind, &format!("{}s", kind.to_lowercase()), "Cluster");
    w.api.install_crd(&definition.with(json!({"spec": {"versions": [crd_version("v3", true)]}})));
    w.api.create_as("admin", template);
}

/// The operator is silent for the five seconds that a write to a Secret waits.
fn settle(w: &World) {
    w.settle();
    std::thread::sleep(std::time::Duration::from_secs(5));
    w.settle();
}

/// Rancher's CRDs arrive after the operator has started.
pub fn check_through_the_api_server(definitions: [Value; 2]) {
    let mut w = World::confined_on(ControlPlane::start());
    w.start(&["--enable=rancher", "--webhook-url=$WEBHOOK"]);
    definitions.iter().for_each(|crd| w.api.install_crd(crd));
    install_template(&w, &template());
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
    settle(&w);
    assert!(!w.api.exists(&secret));

    assert_eq!(
        w.api.create_as("admin", &shop)["metadata"]["annotations"]["field.cattle.io/creatorId"],
        "admin"
    );
    let agrees = |level: &str| {
        let file = file_in(&w.api.get(&secret));
        w.api.get(&shop).pointer(HASH) == Some(&hash(&file)) && file.contains(&format!("enforce: {level}\n"))
    };
    eventually("the Secret is written", || agrees("restricted"));
    w.settle();
    let stored = w.api.get(&secret);
    let denied = json!({"spec": {TEMPLATE: null, "rkeConfig": {"dataDirectories": {"k8sDistro": "/moved"}}}});
    assert_eq!(w.api.call("PATCH", &path(&shop), "merge-patch+json", &denied).0, 403);
    assert_eq!(attempt(&w.api, "", &cluster(&w, json!({}))).0, 409);
    settle(&w);
    assert_eq!(w.api.get(&secret), stored);

    let before = w.api.get(&shop);
    w.edit(&template(), json!({"configuration": {"defaults": {"enforce": "baseline"}}}));
    settle(&w);
    assert_eq!(w.api.get(&shop), before, "an edited template restarts nothing");
    w.recreates(&secret);
    assert!(agrees("restricted"));
    w.edit(&shop, json!({"metadata": {"labels": {"team": "a"}}}));
    eventually("the edit arrives with the cluster's next update", || agrees("baseline"));
    w.edit(
        &secret,
        json!({"metadata": {"annotations": null}, "stringData": {"admission-config-psact": "edited"}}),
    );
    eventually("the Secret is repaired", || {
        agrees("baseline") && w.api.get(&secret)["metadata"]["annotations"].is_object()
    });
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
    settle(&w);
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
    let proxy = crate::cluster::servers::Proxy::to(&[w.plane().port]);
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

/// A cluster that mounts this file, and its Secret.
fn store_as_upstream(w: &World, template: &str, file: &str) -> [Value; 2] {
    let mut shop = cluster(
        w,
        judge(None, json!({TEMPLATE: "strict"}))["object"]["spec"].with(json!({TEMPLATE: template})),
    );
    *shop.pointer_mut(HASH).unwrap() = hash(file);
    let mark = json!({"metadata": {"annotations": {"rke.cattle.io/object-authorized-for-clusters": "shop"}}});
    let secret = w.secret("shop-admission-configuration-psact", json!({"admission-config-psact": file}));
    [shop, secret.with(mark)].map(|object| w.api.create_as("rancher", &object))
}

#[test]
fn a_file_with_the_same_settings_keeps_its_bytes_and_hash() {
    let mut w = World::confined_on(ControlPlane::start());
    w.api.install_crd(&crd("provisioning.cattle.io", "Cluster", "clusters", "Namespaced"));
    install_template(&w, &with_users());
    let kind =
        json!({"apiVersion": "pod-security.admission.config.k8s.io/v1", "kind": "PodSecurityConfiguration"});
    let plugin = json!({"path": "", "name": "PodSecurity", "configuration": kind.with(with_users()["configuration"].take())});
    let file = json!({"plugins": [plugin], "kind": "AdmissionConfiguration", "apiVersion": "apiserver.config.k8s.io/v1"}).to_string();
    let [shop, secret] = store_as_upstream(&w, "users", &file);
    w.start(&["--enable=rancher", "--webhook-url=$WEBHOOK"]);
    let try_update = |patch: Value| {
        w.api.call("PATCH", &format!("{}?dryRun=All", path(&shop)), "merge-patch+json", &patch).1
    };
    eventually("an entry that Git leaves out comes back with its hash", || {
        try_update(json!({"spec": {"rkeConfig": {"machineSelectorFiles": null}}}))["spec"] == shop["spec"]
    });
    assert_eq!(w.edit(&shop, json!({"metadata": {"labels": {"team": "a"}}}))["spec"], shop["spec"]);
    settle(&w);
    assert_eq!(file_in(&w.api.get(&secret)), file);

    w.edit(&with_users(), json!({"configuration": {"defaults": {"enforce": "restricted"}}}));
    eventually("other settings move the hash", || {
        try_update(json!({})).pointer(HASH).is_some_and(|now| *now != hash(&file))
    });
}

#[test]
fn upstreams_outdated_secret_waits_and_goes_with_its_cluster() {
    let mut w = World::on(ControlPlane::start());
    w.api.install_crd(&crd("provisioning.cattle.io", "Cluster", "clusters", "Namespaced"));
    install_template(&w, &template());
    let [shop, secret] = store_as_upstream(&w, "strict", "kind: AdmissionConfiguration\n");
    w.start(&["--enable=rancher"]);
    settle(&w);
    assert_eq!(w.api.get(&secret), secret);
    w.api.delete(&shop);
    eventually("the Secret is deleted", || !w.api.exists(&secret));
}
