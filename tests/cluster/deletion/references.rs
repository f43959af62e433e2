//! What no pod names, and a custom resource or the cluster's storage does.

use serde_json::{Value, json};

use crate::{
    cluster::world::World,
    objects::{With, cluster_object, crd, crd_version, name},
    support::eventually,
};

#[test]
fn what_only_a_custom_resource_or_a_volume_names_stays_until_that_lets_go() {
    let w = World::disposable();
    w.api.install_crd(&w.widget_crd());
    w.api.install_crd(&crd(&w.group(), "Issuer", "issuers", "Cluster"));
    let secrets = ["served", "signing", "ceph", "reported", "former", "dropped"];
    let [served, signing, ceph, reported, former, dropped] =
        secrets.map(|name| w.secret(name, json!({"key": "value"})));
    let (namesake, account) = (w.marker("served"), w.account("scraper"));
    let (account, pulled) =
        (account.with(json!({"imagePullSecrets": [{"name": "pulled"}]})), w.secret("pulled", json!({})));
    let own = |secret: &str| w.widget("own", json!({"secretName": secret}));
    let leaving = w.widget("leaving", json!({"secretName": "dropped"}));
    let held = [&served, &signing, &ceph, &reported, &former, &dropped, &namesake, &account, &pulled];
    w.rollout("1", &[&held[..], &[&own("former"), &leaving]].concat());

    let listener = json!({"tls": {"certificateRefs": [{"name": "served", "namespace": w.ns}]}});
    let gateway = w
        .widget("gateway", json!({"listeners": [listener]}))
        .with(json!({"metadata": {"namespace": "default"}}));
    let issuer = cluster_object(&format!("{}/v1", w.group()), "Issuer", "ca")
        .with(json!({"spec": {"ca": {"secretName": "signing"}}}));
    let secret = json!({"name": "ceph", "namespace": w.ns});
    let volume = cluster_object("v1", "PersistentVolume", "data").with(json!({"spec": {
        "accessModes": ["ReadWriteOnce"],
        "capacity": {"storage": "1Gi"},
        "csi": {"driver": "example.com", "volumeHandle": "a", "nodeStageSecretRef": secret},
    }}));
    let scraper = w.widget("scraper", json!({"serviceAccountName": "scraper"}));
    let about = json!({"kind": "Secret", "name": "reported", "uid": w.api.uid(&reported)});
    for object in [&gateway, &issuer, &volume, &scraper, &w.widget("report", json!({"scope": about}))] {
        w.api.create_as("team", object);
    }

    let release = w.release();
    // That is a Secret of mainstay's namespace.
    release.set(json!({"imagePullSecrets": [{"name": "former"}]}));
    release.removing("2").publish("2", &[&[&own("other")]]);
    let plan = w.says("plan --to 2", 0, &[]);
    release.request("2").ready();
    for (object, user) in [
        (&served, &gateway),
        (&signing, &issuer),
        (&ceph, &volume),
        (&account, &scraper),
        (&pulled, &scraper),
    ] {
        let reason = format!("{} still uses it", name(user));
        assert!(plan.contains(&format!("kept     {}: {reason}", name(object))), "{plan}");
        release.retains(object, &reason);
    }
    for object in [&reported, &former, &dropped, &namesake] {
        assert!(plan.contains(&format!("pruned   {}", name(object))), "{plan}");
        release.prunes(object);
    }
    w.edit(&issuer, json!({"spec": {"ca": {"secretName": "renewed"}}}));
    release.prunes(&signing);
    w.api.delete(&gateway);
    release.prunes(&served).retains(&ceph, "still uses it");
}

#[test]
fn a_certificate_waits_while_a_gateway_serves_its_secret() {
    let w = World::disposable();
    w.api.install_crd(&w.widget_crd());
    w.api.install_crd(&crd("cert-manager.io", "Certificate", "certificates", "Namespaced"));
    let certificates = ["served", "idle"].map(|name| {
        w.object("cert-manager.io/v1", "Certificate", name).with(json!({"spec": {"secretName": name}}))
    });
    let [served, idle] = &certificates;
    w.rollout("1", &[served, idle]);
    for certificate in &certificates {
        let secret = w.secret(certificate["metadata"]["name"].as_str().unwrap(), json!({"tls.key": "x"}));
        w.api.create_as("controller", &secret.owned_by(&w.api.get(certificate)));
    }
    let gateway =
        w.api.create_as("team", &w.widget("gateway", json!({"certificateRefs": [{"name": "served"}]})));
    let release = w.release();
    release.begin("2", &[&[&w.marker("new")]]).ready().prunes(idle).retains(served, "/gateway still uses it");
    w.api.delete(&gateway);
    release.prunes(served);
}

#[test]
fn a_kind_that_cannot_be_listed_keeps_what_it_may_name_and_holds_up_no_release() {
    let mut w = World::disposable();
    let serving = |versions: Value| w.widget_crd().with(json!({"spec": {"versions": versions}}));
    let (secret, service, kept) =
        (w.secret("key", json!({"key": "value"})), w.service("old"), w.marker("kept"));
    w.api.install_crd(&w.widget_crd());
    w.api.create_as("team", &w.widget("stored", json!({})));
    w.rollout("1", &[&kept, &secret, &w.marker("free"), &service]);

    // The preferred version needs a conversion webhook that is gone, and the stored one does not.
    let dead = json!({"strategy": "Webhook", "webhook": {
        "conversionReviewVersions": ["v1"],
        "clientConfig": {"service": {"namespace": w.ns, "name": "absent"}},
    }});
    let (newer, definition) = (crd_version("v2", false), w.widget_crd());
    w.edit(
        &definition,
        serving(json!([crd_version("v1", true), newer])).with(json!({"spec": {"conversion": dead}})),
    );
    let listing = |version: &str| {
        w.api.call("GET", &format!("/apis/{}/{version}/widgets", w.group()), "json", &Value::Null).0
    };
    eventually("only the stored version can be listed", || listing("v2") == 500 && listing("v1") == 200);
    w.release().begin("2", &[&[&kept, &secret, &service]]).ready().prunes(&w.marker("free"));

    let unserved = crd_version("v1", true).with(json!({"served": false}));
    w.edit(&definition, serving(json!([unserved, newer])));
    eventually("no version can be listed", || listing("v1") == 404);
    w.release().begin("3", &[&[&kept]]).ready().prunes(&service).retains(&secret, "a Widget may use it");

    w.edit(&definition, json!({"spec": {"conversion": {"strategy": "None", "webhook": null}}}));
    eventually("it can be listed", || listing("v2") == 200);
    w.start(&[]);
    w.release().prunes(&secret);
}
