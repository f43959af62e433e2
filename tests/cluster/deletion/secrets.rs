//! Secrets, and keys of them, that someone else wrote.

use serde_json::json;

use crate::{
    cluster::world::World,
    objects::{With, crd, name},
    support::eventually,
};

#[test]
fn a_key_that_no_release_stated_stays_and_is_reported_whoever_added_it() {
    let mut w = World::new();
    let secret = w.secret("settings", json!({"stated": "1"}));
    w.rollout("1", &[&secret]);
    w.keeps("kubectl-edit", &secret, json!({"stringData": {"by-hand": "hunter2"}}));
    w.api.patch_as("controller", &secret, &json!({"stringData": {"generated": "hunter2"}}));
    // An apply of `stringData` leaves the key in `data` with no owner.
    w.api.apply_as("kubectl", &w.secret("settings", json!({"applied": "hunter2"})));
    let said = "/settings: has keys that mainstay did not write: applied, by-hand, generated";
    w.release().announces(&["AdditionKept", said]);
    eventually("status lists them", || w.release().status()["keptAdditions"].to_string().contains(said));
    w.restores(&secret, json!({"stringData": {"stated": "edited"}}));

    w.edit(&secret, json!([{"op": "replace", "path": "/metadata/managedFields", "value": [{}]}]));
    w.force_repair(&secret);
    w.start(&[]);
    w.rollout("2", &[&w.object("v1", "Secret", "settings")]);
    let filled = json!("aHVudGVyMg==");
    assert_eq!(
        w.api.get(&secret)["data"],
        json!({"applied": filled, "by-hand": filled, "generated": filled})
    );
    w.rollout("3", &[&w.marker("other")]);
    w.release().retains(&secret, "applied, by-hand, generated");
    let shown = format!("{}{:?}{}", w.release().status(), w.release().events(), w.operator().process.log());
    assert!(!shown.contains("hunter2") && !shown.contains("aHVudGVy"));
}

#[test]
fn a_key_with_no_owner_outlives_the_last_stated_one() {
    let w = World::new();
    let secret = w.secret("settings", json!({"stated": "1"}));
    w.rollout("1", &[&secret]);
    w.api.apply_as("kubectl", &w.secret("settings", json!({"applied": "x"})));
    w.rollout("2", &[&w.object("v1", "Secret", "settings")]);
    assert_eq!(w.api.get(&secret)["data"], json!({"applied": "eA=="}));
}

#[test]
fn a_blank_value_never_overwrites_one_that_someone_filled_in() {
    let mut w = World::new();
    let blank = |name: &str| {
        w.secret(name, json!({"tls.crt": "", "tls.key": "\n"})).with(json!({"type": "kubernetes.io/tls"}))
    };
    let (patched, applied, adopted, own) =
        (blank("patched"), blank("applied"), blank("adopted"), blank("own"));
    let filled = json!({"stringData": {"tls.crt": "x", "tls.key": "x"}});
    w.api.create_as("helm", &adopted.with(filled.clone()));
    w.rollout("1", &[&patched, &applied, &adopted, &own.with(filled.clone())]);
    w.api.patch_as("controller", &patched, &filled);
    w.api.apply_as("controller", &applied.with(filled));
    w.start(&[]);
    let next = [&patched, &applied, &adopted, &own].map(|secret| secret.annotated("changed", "yes"));
    w.rollout("2", &next.each_ref());
    for secret in [&patched, &applied, &adopted] {
        w.force_repair(secret);
        assert_eq!(w.api.get(secret)["data"], json!({"tls.crt": "eA==", "tls.key": "eA=="}), "{secret}");
    }
    assert_eq!(w.api.get(&own)["data"]["tls.crt"], "");
    w.settle();
}

#[test]
fn a_secret_that_a_controller_made_keeps_its_owner_unless_it_can_be_made_again() {
    let w = World::disposable();
    let definition = crd("external-secrets.io", "ExternalSecret", "externalsecrets", "Namespaced");
    let external = |name: &str, source| {
        w.object("external-secrets.io/v1", "ExternalSecret", name)
            .with(json!({"spec": {"dataFrom": [source]}}))
    };
    let unknown = w.widget("unknown", json!({}));
    let generated = external("generated", json!({"sourceRef": {"generatorRef": {"kind": "Password"}}}));
    let [synced, mounted] =
        ["synced", "mounted"].map(|name| external(name, json!({"extract": {"key": "a"}})));
    let owners = [&unknown, &generated, &synced, &mounted];
    w.rollout("1", &[&[&w.widget_crd(), &definition][..], &owners].concat());
    let secrets = owners.map(|owner| {
        let secret = w.secret(owner["metadata"]["name"].as_str().unwrap(), json!({"password": "x"}));
        w.api.create_as("controller", &secret.owned_by(&w.api.get(owner)))
    });
    let volumes = json!({"volumes": [{"name": "v", "secret": {"secretName": "mounted"}}]});
    let user = w.api.create_as("team", &w.deployment("user").with_pod(volumes));

    let release = w.release();
    release.begin("2", &[&[&w.widget_crd(), &definition]]).ready().prunes(&synced);
    release.retains(&unknown, &name(&secrets[0])).retains(&generated, &name(&secrets[1]));
    release.retains(&mounted, "/user still uses it");
    w.api.delete(&user);
    release.prunes(&mounted);
    assert!(w.api.exists(&secrets[0]) && w.api.exists(&secrets[1]));
}
