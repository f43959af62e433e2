//! `mainstay uninstall`.

use serde_json::json;

use crate::{
    cluster::world::World,
    objects::{With, cluster_object, crd},
    support::eventually,
};

#[test]
fn it_shows_first_keeps_what_the_guards_keep_and_can_be_run_again() {
    let w = World::disposable();
    let (map, widget, service) = (w.marker("settings"), w.widget("own", json!({})), w.service("hook"));
    let reads = json!({"envFrom": [{"configMapRef": {"name": "settings"}}]});
    let (first, second) = (w.deployment("first").with_container(reads), w.deployment("second"));
    let kept = [
        w.widget_crd(),
        w.claim("data"),
        w.marker("marked").annotated("mainstay.dev/keep", "true"),
        w.marker("borrowed"),
    ];
    w.release()
        .begin("1", &[&[&kept[0], &kept[1], &kept[2], &kept[3], &map, &service, &first], &[&second, &widget]])
        .ready();
    w.api.create_as(
        "user",
        &w.deployment("others").with_container(json!({"envFrom": [{"configMapRef": {"name": "borrowed"}}]})),
    );
    let hook = json!({"name": "a.example.com", "sideEffects": "None", "admissionReviewVersions": ["v1"], "clientConfig": {"service": {"namespace": w.ns, "name": "hook"}}});
    w.api.create_as(
        "controller",
        &cluster_object("admissionregistration.k8s.io/v1", "ValidatingWebhookConfiguration", "made")
            .with(json!({"webhooks": [hook]})),
    );
    w.api.patch_as("controller", &widget, &json!({"metadata": {"finalizers": ["example.com/slow"]}}));

    let uninstall =
        |flags: &str, code, texts: &[&str]| w.says(&format!("uninstall {} {flags}", w.ns), code, texts);
    let shown = uninstall(
        "--dry-run",
        0,
        &[
            "Uninstall: 5 deleted, 4 kept",
            "/data: holds data",
            "/others still uses it",
            "made stays and calls Service",
        ],
    );
    assert!(
        ["Widget", "/second", "/first", "/settings"].map(|name| shown.find(name).unwrap()).is_sorted(),
        "{shown}"
    );
    uninstall("--timeout 1s", 2, &["give --yes"]);
    assert!(w.api.is_intact(&widget));

    uninstall("--yes --timeout 1s", 1, &["example.com/slow", "stays paused"]);
    assert!(w.api.exists(&first), "the controller goes only after its resources");
    std::thread::scope(|scope| {
        let again = scope.spawn(|| uninstall("--yes", 0, &["Removed ClusterVersion"]));
        w.api.patch_as("controller", &widget, &json!({"metadata": {"finalizers": null}}));
        again.join().unwrap()
    });
    assert!(
        [&map, &widget, &service, &first, &second, &w.release().object]
            .iter()
            .all(|object| !w.api.exists(object))
    );
    assert!(kept.iter().all(|object| w.api.exists(object)));
}

#[test]
fn another_cluster_version_that_is_just_going_is_no_obstacle() {
    let (w, finalizers) = (World::new(), |names| json!({"metadata": {"finalizers": names}}));
    w.rollout("1", &[&w.marker("own")]);
    let name = format!("{}-going", w.ns);
    let going = w.release_named(&name);
    going.begin("1", &[&[&w.marker("theirs")]]).ready();
    w.api.patch_as("someone", &going.object, &finalizers(json!(["example.com/slow"])));
    w.api.delete(&going.object);
    w.settle();
    w.kubectl(&format!("delete secrets -n mainstay-system -l mainstay.dev/inventory={name}"));
    w.says(&format!("plan {}", w.ns), 0, &[]);
    w.says(&format!("uninstall {} --dry-run", w.ns), 0, &["1 deleted"]);
    w.api.patch_as("someone", &going.object, &finalizers(json!(null)));
}

#[test]
fn what_an_unfinished_install_adopted_stays() {
    let w = World::new();
    let (adopted, made) = (w.marker("adopted"), w.marker("made"));
    w.api.create_as("user", &adopted);
    w.release()
        .begin("1", &[&[&adopted, &made], &[&w.deployment("web").with_container(json!({"image": "broken"}))]])
        .waits_for(&["stage 2"]);
    w.says(&format!("uninstall {} --yes", w.ns), 0, &["/adopted: was adopted"]);
    assert!(w.api.exists(&adopted) && !w.api.exists(&made));
}

#[test]
fn a_secret_that_helm_applied_as_text_is_the_releases_own() {
    let w = World::new();
    let (stated, blank) = (w.secret("stated", json!({"a": "x"})), w.secret("blank", json!({"a": "x"})));
    w.api.apply_as("helm", &stated);
    w.api.apply_as("helm", &blank);
    w.rollout("1", &[&stated, &w.secret("blank", json!({"a": ""}))]);
    w.says(&format!("uninstall {} --yes", w.ns), 0, &["/blank: has keys that mainstay did not write"]);
    assert!(!w.api.exists(&stated) && w.api.get(&blank)["data"]["a"] == "eA==");
}

#[test]
fn what_only_the_workloads_of_its_own_custom_resources_use_goes_too() {
    let w = World::disposable();
    w.api.install_crd(&w.widget_crd());
    w.api.install_crd(&crd("monitoring.coreos.com", "Alertmanager", "alertmanagers", "Namespaced"));
    let (account, [role, binding]) = (w.account("server"), w.rights("server", "server"));
    let (early, late) =
        (w.widget("early", json!({})), w.object("monitoring.coreos.com/v1", "Alertmanager", "late"));
    w.release().begin("1", &[&[&account, &role, &binding, &early], &[&late]]).ready();
    // This Secret has the pods looked at before the early stage's resources go.
    w.api.create_as("controller", &w.secret("config", json!({})).owned_by(&w.api.get(&late)));
    let server = w.workload("StatefulSet", "server").with_pod(json!({"serviceAccountName": "server"}));
    w.api.create_as("controller", &server.owned_by(&w.api.get(&early)));
    eventually("its pod exists", || w.api.exists(&w.pod("server-0")));
    w.says(&format!("uninstall {} --yes", w.ns), 0, &["Uninstall: 5 deleted, 0 kept"]);
    assert!(![account, role, binding].iter().any(|object| w.api.exists(object)));
}
