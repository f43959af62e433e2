//! What counts as drift, and what does not.

use std::{
    sync::atomic::{AtomicBool, Ordering},
    time::Duration,
};

use base64::{Engine, prelude::BASE64_STANDARD};
use mainstay::util::json::Json;
use serde_json::{Value, json};

use crate::{
    cluster::{servers::Https, world::World},
    objects::{With, cluster_object, container, container_patch, pod_patch},
    support::{api::path, eventually},
};

#[test]
fn what_the_server_rewrites_is_not_drift() {
    let w = World::new();
    let resources = json!({"limits": {"cpu": "1000m", "memory": "1024Mi"}, "requests": {"cpu": 0.5}});
    let mut web = w.deployment("web").with_pod(json!({"hostNetwork": false}));
    web =
        web.with_container(json!({"resources": resources, "args": [], "env": [{"name": "A", "value": ""}]}));
    web["spec"]["template"]["metadata"]["creationTimestamp"] = Value::Null;
    // The server gives this one a new generation on every apply.
    let policy = w
        .object("networking.k8s.io/v1", "NetworkPolicy", "p")
        .with(json!({"spec": {"podSelector": {}, "egress": []}}));
    let widget = w.widget("w", json!({}));
    w.rollout("1", &[&web, &policy, &widget, &w.widget_crd()]);
    assert_eq!(container(&w.api.get(&web))["resources"]["requests"]["cpu"], "500m");
    w.settle();
    let requests = w.requests_during(|| {
        w.api.set_status(&widget, json!({"phase": "Busy"}));
        w.api.set_status(&web, json!({"collisionCount": 1}));
        w.api.patch_as("some-controller", &web, &json!({"metadata": {"labels": {"seen": "yes"}}}));
    });
    assert_eq!(requests, [""; 0]);
    assert_eq!(w.repairs(), 0.0);
}

#[test]
fn what_a_webhook_returns_is_the_settled_state() {
    let w = World::new();
    let (_server, hook) = Https::webhook(&w.ns, "deployments", |object| {
        let image = container(object)["image"].text().trim_start_matches("mirror/");
        Ok(
            json!([{"op": "replace", "path": "/spec/template/spec/containers/0/image", "value": format!("mirror/{image}")}]),
        )
    });
    w.api.create_as("setup", &hook);
    let web = w.deployment("web");
    let rehearsal = format!("{}?fieldManager=probe&dryRun=All", path(&web));
    eventually("the webhook is in force", || {
        container(&w.api.call("PATCH", &rehearsal, "apply-patch+yaml", &web).1)["image"] == "mirror/app:1"
    });
    w.rollout("1", &[&web]);
    w.settle();
    assert_eq!(w.repairs(), 0.0);
    w.restores(&web, container_patch(json!({"image": "other"})));
    assert_eq!(container(&w.api.get(&web))["image"], "mirror/app:1");
}

#[test]
fn a_fight_backs_off_and_is_named() {
    let w = World::new();
    let (map, bystander) =
        (w.marker("map").with(json!({"metadata": {"labels": {"tier": "ours"}}})), w.marker("bystander"));
    w.rollout("1", &[&map, &bystander]);
    struct Stop<'a>(&'a AtomicBool);
    impl Drop for Stop<'_> {
        fn drop(&mut self) {
            self.0.store(true, Ordering::Relaxed);
        }
    }
    let (stopped, api) = (AtomicBool::new(false), &w.api);
    std::thread::scope(|scope| {
        let _stop = Stop(&stopped);
        scope.spawn(|| {
            while !stopped.load(Ordering::Relaxed) {
                api.patch_as("rival", &map, &json!({"metadata": {"labels": {"tier": "theirs"}}}));
                std::thread::sleep(Duration::from_millis(10));
            }
        });
        w.release().reaches(
            "Failing",
            "True",
            &["Contested", "/map: metadata.labels.tier was changed by rival"],
        );
        std::thread::sleep(Duration::from_secs(3));
        assert!(w.repairs() < 15.0, "{} repairs", w.repairs());
        w.restores(&bystander, json!({"data": {"key": "edited"}}));
        w.edit(&map, json!({"data": {"key": "edited"}}));
        eventually("an unrelated edit of the same object is repaired", || {
            w.api.get(&map)["data"]["key"] == "value"
        });
        w.release().begin("2", &[&[&map], &[&bystander]]).reaches("Available", "True", &["Done applying 2"]);
    });
    eventually("the label is ours again", || w.api.get(&map)["metadata"]["labels"]["tier"] == "ours");
    w.release().ready();
}

#[test]
fn the_owner_can_exempt_a_field() {
    let w = World::new();
    let web = w.deployment("web").with(json!({"spec": {"replicas": 1}}));
    w.rollout("1", &[&web]);
    let fields = ["/spec/replicas", "/spec/template/spec/containers/app/resources"];
    let entry = json!({"group": "apps", "kind": "Deployment", "namespace": w.ns, "name": "web", "ignoreFields": fields});
    w.release().set(json!({"overrides": [entry]})).ready();
    let tuning = container_patch(json!({"resources": {"limits": {"cpu": "1"}}}));
    w.keeps("kubectl-edit", &web, tuning.with(json!({"spec": {"replicas": 0}})));
    w.rollout("2", &[&web.with_container(json!({"image": "app:2"}))]);
    assert_eq!(w.api.get(&web)["spec"]["replicas"], 0);

    w.release().set(json!({"overrides": null})).ready();
    assert_eq!(w.api.get(&web)["spec"]["replicas"], 1);
    assert_eq!(container(&w.api.get(&web))["resources"], json!({}));
}

#[test]
fn an_injected_ca_bundle_stays() {
    let w = World::disposable();
    let client = json!({"service": {"namespace": w.ns, "name": "hook"}, "caBundle": "Cg=="});
    let conversion = json!({"strategy": "Webhook", "webhook": {"conversionReviewVersions": ["v1"], "clientConfig": client}});
    let crd = w.widget_crd().with(json!({"spec": {"conversion": conversion}}));
    let webhook = json!({"name": "a.example.com", "admissionReviewVersions": ["v1"], "sideEffects": "None", "clientConfig": client});
    let hook = cluster_object("admissionregistration.k8s.io/v1", "ValidatingWebhookConfiguration", &w.ns)
        .with(json!({"webhooks": [webhook]}));
    // The injector is in a later stage, so waiting for the injection would never end.
    w.release().begin("1", &[&[&crd, &hook], &[&w.deployment("injector")]]).ready();

    let bundle =
        BASE64_STANDARD.encode(rcgen::generate_simple_self_signed(["hook".to_owned()]).unwrap().cert.pem());
    w.keeps(
        "cainjector",
        &crd,
        json!({"spec": {"conversion": {"webhook": {"clientConfig": {"caBundle": bundle}}}}}),
    );
    w.keeps(
        "kubectl-patch",
        &hook,
        json!({"webhooks": [{"name": "a.example.com", "clientConfig": {"caBundle": bundle}}]}),
    );
    w.release().removing("2");
    w.rollout("2", &[&crd.annotated("v", "2"), &hook.annotated("v", "2")]);
    assert_eq!(w.api.get(&crd)["spec"]["conversion"]["webhook"]["clientConfig"]["caBundle"], bundle);
    assert_eq!(w.api.get(&hook)["webhooks"][0]["clientConfig"]["caBundle"], bundle);

    // Once the release drops the webhook, the injected bundle alone would make the CRD invalid.
    w.rollout("3", &[&w.widget_crd()]);
    assert_eq!(w.api.get(&crd)["spec"]["conversion"], json!({"strategy": "None"}));
}

#[test]
fn a_dropped_secret_key_goes_and_values_stay_secret() {
    const VALUE: &str = "hunter2-do-not-print";
    let w = World::with_flags(&["--log-level=trace"]);
    let secret = w.secret("s", json!({"a": VALUE, "b": "z"})).with(json!({"data": {"a": "bG9zZXM="}}));
    w.rollout("1", &[&secret]);
    w.restores(&secret, json!({"stringData": {"a": format!("{VALUE}!")}}));
    let secret = secret.with(json!({"stringData": {"b": null}}));
    w.rollout("2", &[&secret]);
    assert_eq!(w.api.get(&secret)["data"], json!({"a": BASE64_STANDARD.encode(VALUE)}));

    let mut said = Vec::new();
    let mut note = |texts: &[&str], kind: &str, status: &str| {
        said.push(w.release().reaches(kind, status, texts).status().to_string())
    };
    w.release()
        .begin("3", &[&[&secret.with(json!({"stringData": {"pin": 987654321}, "data": {"raw": VALUE}}))]]);
    note(&["stringData.pin: must be a string", "data.raw: is not valid base64"], "ReleaseAccepted", "False");
    w.release().write("4", "s.yaml", format!("kind: Secret\nstringData: {{a: \"{VALUE}\n")).request("4");
    note(&["s.yaml:"], "ReleaseAccepted", "False");
    let (_server, hook) = Https::webhook(&w.ns, "secrets", |object| Err(format!("bad: {object}")));
    w.api.create_as("setup", &hook);
    let rehearsal = format!("{}?fieldManager=probe&dryRun=All&force=true", path(&secret));
    eventually("the webhook is in force", || {
        w.api.call("PATCH", &rehearsal, "apply-patch+yaml", &secret).0 == 400
    });
    w.release().begin("5", &[&[&secret.annotated("v", "5")]]);
    note(&["Secret", "test.example.com", "withheld"], "ReleaseAccepted", "False");
    w.release().set(json!({"desiredUpdate": {"force": true}}));
    note(&["Secret", "withheld"], "Failing", "True");

    w.release().announces(&["Repaired", "data.a was changed by kubectl-edit"]).announces(&["Failing"]);
    let all = [said, w.release().events(), vec![w.operator().process.log(), w.operator().http("/metrics").1]]
        .concat()
        .join("\n");
    for leak in [VALUE, &BASE64_STANDARD.encode(VALUE), "987654321"] {
        assert!(!all.contains(leak), "{leak} in:\n{all}");
    }
}

#[test]
fn additions_by_hand_go_and_others_stay() {
    let w = World::new();
    let web = w.deployment("web");
    w.rollout("1", &[&web]);
    w.undoes(&web, || drop(w.kubectl("set env deploy/web DEBUG=1")));
    w.release().announces(&["Repaired Deployment", "containers[app].env was changed by kubectl-set"]);

    w.kubectl("rollout restart deploy/web");
    w.keeps("mesh-injector", &web, pod_patch(json!({"containers": [{"name": "proxy", "image": "p"}, {"name": "app", "env": [{"name": "MESH"}]}]})));
    w.undoes(&web, || drop(w.kubectl("set env deploy/web -c app DEBUG=1")));
    assert!(
        w.api.get(&web)["spec"]["template"]["metadata"]["annotations"]["kubectl.kubernetes.io/restartedAt"]
            .is_string()
    );
}

#[test]
fn every_way_of_editing_is_noticed() {
    let w = World::new();
    let map = w.marker("map");
    w.rollout("1", &[&map]);
    let edited = map.with(json!({"data": {"key": "edited", "added": "1"}}));
    for command in ["replace", "apply", "apply --server-side --force-conflicts"] {
        w.undoes(&map, || w.kubectl_with(command, &edited));
    }
    w.undoes(&map, || drop(w.api.patch_as("mainstay", &map, &edited)));
    w.undoes(&map, || {
        drop(w.api.apply_as(
            "mainstay",
            &edited.with(json!({"metadata": {"labels": {"mainstay.dev/release": w.ns}}})),
        ))
    });
    w.undoes(&map, || drop(w.api.patch_as("other-controller", &map, &json!({"data": {"key": "edited"}}))));
    w.keeps("injector", &map, json!({"data": {"ca": "pem"}}));
    let cleared = json!([{"op": "replace", "path": "/metadata/managedFields", "value": [{}]}, {"op": "add", "path": "/data/added", "value": "1"}]);
    w.restores(&map, cleared);
    w.recreates(&map);
    w.release().announces(&["/map: it was deleted"]).announces(&["data.key was changed by other-controller"]);
}

#[test]
fn a_restart_repairs_what_drifted_meanwhile_and_writes_to_nothing_else() {
    let mut w = World::new();
    let maps: Vec<Value> = (0..12).map(|n| w.marker(&format!("map-{n}"))).collect();
    w.rollout("1", &maps.iter().collect::<Vec<_>>());
    w.settle();
    let status = w.release().status();
    w.kill();
    w.edit(&maps[0], json!({"data": {"key": null}}));
    w.edit(&maps[1], json!({"data": {"added": "1"}}));
    w.api.delete(&maps[2]);
    w.start(&[]);
    eventually("all is repaired", || w.repairs() == 3.0);
    w.settle();
    assert!(maps.iter().all(|map| w.api.get(map)["data"] == map["data"]));
    assert_eq!(["created", "changed", "unchanged"].map(|outcome| w.applies(outcome)), [1.0, 2.0, 0.0]);
    assert_eq!(w.release().status(), status);

    // An object that this process has never written is repaired too, and a plain edit takes one write.
    let requests = w.requests_during(|| w.restores(&maps[3], json!({"data": {"key": "edited"}})));
    let verbs: Vec<&str> = requests.iter().filter_map(|request| request.split(' ').next()).collect();
    assert_eq!(verbs, ["patch", "create"], "the repair and its event: {requests:?}");

    w.kill();
    let record = format!("secret baselines-{} -n mainstay-system", w.ns);
    w.kubectl(&format!(r#"patch {record} -p {{"stringData":{{"data":"damaged"}}}}"#));
    w.start(&[]);
    eventually("without its record, it applies everything", || w.applies("unchanged") == 12.0);
}

/// The benchmark measures the memory.
#[test]
fn unrelated_objects_are_never_fetched_and_a_lost_label_is_repaired() {
    let w = World::new();
    let mark = w.plane().audit_mark();
    let secret = w.secret("ours", json!({"a": "1"}));
    w.rollout("1", &[&secret]);
    w.undoes(&secret, || drop(w.kubectl("label secret/ours mainstay.dev/release-")));
    let mut reads = w.plane().audited_since(mark);
    reads.retain(|request| {
        ["list", "watch"].contains(&request.verb.as_str())
            && request.uri.contains("/secrets")
            && !request.uri.contains("mainstay-webhook-tls")
    });
    assert!(
        !reads.is_empty()
            && reads.iter().all(|read| ["release", "inventory"]
                .iter()
                .any(|label| read.uri.contains(&format!("labelSelector=mainstay.dev%2F{label}")))),
        "{reads:?}"
    );
}

#[test]
fn drift_is_repaired_while_a_write_of_the_inventory_hangs() {
    let w = World::disposable();
    let map = w.marker("map");
    w.rollout("1", &[&map]);
    let inventory = crate::cluster::held_inventory::HeldInventory::when(&w, || true);
    w.release().begin("2", &[&[&map, &w.marker("new")]]);
    inventory.await_held();
    w.restores(&map, json!({"data": {"key": "edited"}}));
    assert_eq!(w.operator().metric("mainstay_api_requests_total", "none"), 0.0, "the write timed out first");
    assert!(!w.operator().process.log_tail().contains("cannot store") && !w.api.exists(&w.marker("new")));
    drop(inventory);
    w.release().ready();
}
