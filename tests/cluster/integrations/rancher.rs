//! Rancher's provisioning clusters, through the API server.

use base64::{Engine, prelude::BASE64_STANDARD};
use mainstay::util::json::Json;
use serde_json::{Value, json};

use crate::{
    cluster::world::World,
    objects::{RBAC, With, cluster_object, crd, crd_version},
    offline::rancher::{TEMPLATE, cluster, judge, template},
    support::{
        api::{Api, collection, path},
        control_plane::ControlPlane,
        eventually,
    },
};

/// Rancher's CRDs arrive after the operator has started.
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
