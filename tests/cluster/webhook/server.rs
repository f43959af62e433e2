//! The admission server, its registration, and the release guard.

use std::time::Duration;

use base64::{Engine, prelude::BASE64_STANDARD};
use mainstay::util::json::Json;
use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::{
    cluster::{
        subnets::{SPREAD, subnet},
        world::World,
    },
    objects::{With, cluster_object, namespace},
    support::{
        PATIENCE, RUNTIME,
        api::{collection, path},
        eventually,
        webhook::{Caller, POD_HOOK, ca_bundle, configuration, review},
    },
};

pub fn place_pods(w: &World) {
    w.api.create_as("user", &subnet("a", 0));
    w.api.create_as("user", &w.spread("s", &["a"]));
    w.condition(&w.spread("s", &[]), "Ready", "True", &[]);
}

/// Tries to create a pod, and answers the code and whether it was placed.
pub fn try_pod(w: &World, pod: &Value) -> (u16, bool) {
    let (code, answer) = w.api.call("POST", &format!("{}?dryRun=All", collection(pod)), "json", pod);
    (code, answer["metadata"]["annotations"][SPREAD].is_string())
}

fn hook_names(w: &World) -> Vec<String> {
    let both = ["Mutating", "Validating"].map(|kind| w.api.get(&configuration(kind)));
    both.iter()
        .flat_map(|stored| stored["webhooks"].items())
        .map(|hook| hook["name"].text().to_owned())
        .collect()
}

#[test]
fn a_patch_is_minimal_and_costs_no_request() {
    let w = World::hooked(&[]);
    place_pods(&w);
    w.settle();
    let mut caller = Caller::connect(w.operator().webhook_port, &ca_bundle(&w.api)).unwrap();
    let mut pod = w.pod("p").annotated("a/b", "c").with(json!({"spec": {"fromTheFuture": 1}}));
    let requests = w.requests_during(|| {
        let (code, answer) = caller.post(POD_HOOK, &review(&pod));
        assert_eq!((code, answer["response"]["uid"].text()), (200, "uid"));
        let patch: Value =
            serde_json::from_slice(&BASE64_STANDARD.decode(answer["response"]["patch"].text()).unwrap())
                .unwrap();
        let operations: Vec<String> = patch
            .items()
            .iter()
            .map(|step| format!("{} {}", step["op"].text(), step["path"].text()))
            .collect();
        assert_eq!(
            operations,
            [
                "add /metadata/annotations/cce.baidubce.com~1PodSubnetTopologySpread",
                "add /metadata/annotations/mainstay.dev~1admission",
                "add /spec/affinity"
            ]
        );
        json_patch::patch(&mut pod, &serde_json::from_value::<json_patch::Patch>(patch).unwrap()).unwrap();
        assert_eq!(
            caller.post(POD_HOOK, &review(&pod)).1["response"],
            json!({"uid": "uid", "allowed": true})
        );
        assert_eq!(try_pod(&w, &w.pod("p")), (201, true));
    });
    assert_eq!(requests, [""; 0]);
    let watched: Vec<_> = w
        .plane()
        .audited_since(0)
        .into_iter()
        .filter(|request| request.verb == "list" && request.uri.contains("/pods?"))
        .collect();
    assert_eq!(watched.len(), 1, "one watch serves both the hook and the reconciler");
    assert_eq!(
        w.operator().metric("mainstay_admission_requests_total", "hook=\"pods\",outcome=\"allowed\""),
        1.0
    );
    assert!(w.operator().metric("mainstay_admission_duration_seconds_count", "hook=\"pods\"") >= 3.0);
}

#[test]
fn bad_and_slow_clients_are_refused_and_hold_up_no_one() {
    let w = World::hooked(&[]);
    place_pods(&w);
    let (port, bundle) = (w.operator().webhook_port, ca_bundle(&w.api));
    let send = |text: &str| {
        let mut stream = Caller::connect(port, &bundle).unwrap().0.into_inner();
        RUNTIME.block_on(stream.write_all(text.as_bytes())).unwrap();
        stream
    };
    let head =
        |length: usize| format!("POST {POD_HOOK} HTTP/1.1\r\nhost: x\r\ncontent-length: {length}\r\n\r\n");
    let with_body = |body: &str| head(body.len()) + body;
    let mut silent = std::net::TcpStream::connect(("127.0.0.1", port)).unwrap();
    let mut clients: Vec<_> = (0..50).map(|_| (send(&(head(100) + "{")), "HTTP/1.1 408")).collect();
    clients.extend([
        (send("POST / HT"), ""),
        (send(&head(9 << 20)), "HTTP/1.1 413"),
        (send(&with_body("{\"request\": 5}")), "HTTP/1.1 400"),
        (send(&with_body(&review(&json!("DEEP")).replace("\"DEEP\"", &"[".repeat(50_000)))), "HTTP/1.1 400"),
        (send(&format!("GET {POD_HOOK} HTTP/1.1\r\n\r\n")), "HTTP/1.1 405"),
        (send("GET /other HTTP/1.0\r\n\r\n"), "HTTP/1.0 404"),
    ]);
    assert_eq!(try_pod(&w, &w.pod("p").annotated("large", &"x".repeat(200_000))), (201, true));
    for (mut stream, expected) in clients {
        let mut answer = Vec::new();
        // A connection that is simply closed reads as an error.
        drop(RUNTIME.block_on(async {
            tokio::time::timeout(PATIENCE / 2, stream.read_to_end(&mut answer)).await.unwrap()
        }));
        assert!(answer.starts_with(expected.as_bytes()), "{expected}: {}", String::from_utf8_lossy(&answer));
    }
    silent.set_read_timeout(Some(PATIENCE)).unwrap();
    assert_eq!(std::io::Read::read(&mut silent, &mut [0]).unwrap(), 0);
    assert_eq!(w.operator().metric("mainstay_admission_requests_total", "rejected"), 54.0);
}

#[test]
fn a_large_review_is_judged_by_what_its_hook_reads() {
    let w = World::hooked(&[]);
    place_pods(&w);
    let space = namespace(&format!("{}-own", w.ns));
    w.rollout("1", &[&space]);
    let post = |path: &str, body: &str| {
        Caller::connect(w.operator().webhook_port, &ca_bundle(&w.api)).unwrap().post(path, body)
    };
    let many: Vec<Value> = (0..20_000).map(|n| json!({"name": format!("A{n}")})).collect();
    let mut unread = w.pod("p").with(json!({"metadata": {"managedFields": many}}));
    unread["spec"]["containers"][0]["env"] = json!(many);
    let small = post(POD_HOOK, &review(&w.pod("p")));
    assert!(small.1["response"]["patch"].is_string());
    assert_eq!(post(POD_HOOK, &review(&unread)), small);

    let old = w.api.get(&space).with(json!({"spec": {"many": many}}));
    let request = json!({"uid": "u", "kind": {"kind": "Namespace"}, "operation": "DELETE", "oldObject": old});
    let (code, answer) = post("/validating-release-guard", &json!({"request": request}).to_string());
    assert_eq!((code, &answer["response"]["allowed"]), (200, &json!(false)));

    assert_eq!(post(POD_HOOK, &review(&w.pod("p").with(json!({"spec": {"volumes": many}})))).0, 413);
}

#[test]
fn idle_connections_make_way_when_there_are_too_many() {
    let w = World::hooked(&[]);
    place_pods(&w);
    let (port, bundle, body) = (w.operator().webhook_port, ca_bundle(&w.api), review(&w.pod("p")));
    let call = |_| {
        let mut caller = Caller::connect(port, &bundle).unwrap();
        assert_eq!(caller.post(POD_HOOK, &body).0, 200);
        caller
    };
    let mut callers: Vec<Caller> = (0..513).map(call).collect();
    // The last place went from one caller to the next, so none was closed under a request.
    assert!(callers[0].try_post(POD_HOOK, &body).is_ok());
    let _silent = std::net::TcpStream::connect(("127.0.0.1", w.operator().webhook_port)).unwrap();
    let mut late = Caller::connect(w.operator().webhook_port, &ca_bundle(&w.api)).unwrap();
    assert_eq!(late.post(POD_HOOK, &body).0, 200);
    assert!(callers[1].try_post(POD_HOOK, &body).is_err());
}

#[test]
fn with_no_backend_the_cluster_still_starts_and_there_is_a_way_out() {
    let mut w = World::hooked(&[]);
    assert_eq!(
        hook_names(&w),
        [
            "spreads.mainstay.dev",
            "release-guard.mainstay.dev",
            "release-guard-scale.mainstay.dev",
            "cluster-versions.mainstay.dev"
        ]
    );
    let moved = |object: Value, namespace: &str| object.with(json!({"metadata": {"namespace": namespace}}));
    for exempt in ["kube-system", "mainstay-system"] {
        w.api.create_as("user", &moved(w.spread("s", &["a"]), exempt));
    }
    place_pods(&w);
    w.rollout("1", &[&w.marker("held")]);
    w.kill();
    assert_eq!(try_pod(&w, &w.pod("p")).0, 500);
    for open in ["default", "kube-system", "mainstay-system"] {
        assert_eq!(try_pod(&w, &moved(w.pod("p"), open)), (201, false));
    }
    assert_eq!(try_pod(&w, &w.pod("network").with(json!({"spec": {"hostNetwork": true}}))), (201, false));
    w.api.create_as("kubelet", &cluster_object("v1", "Node", "new"));
    w.api.create_as("kubelet", &w.object("coordination.k8s.io/v1", "Lease", "new"));
    w.edit(&w.marker("held"), json!({"data": {"key": "edited"}}));
    w.edit(&w.spread("s", &[]), json!({"spec": {"priority": 1}}));

    w.kubectl("delete mutatingwebhookconfiguration mainstay");
    eventually("pods are let in", || try_pod(&w, &w.pod("p")) == (201, false));
    w.start(&["--webhook-url=$WEBHOOK"]);
    eventually("the hook is back", || try_pod(&w, &w.pod("p")) == (201, true));

    w.kubectl(r#"patch mutatingwebhookconfiguration mainstay --type=merge -p {"metadata":{"annotations":{"mainstay.dev/suspended":"true"}},"webhooks":null}"#);
    w.condition(&w.spread("s", &[]), "Ready", "False", &["HookNotInForce"]);
    w.settle();
    assert_eq!(try_pod(&w, &w.pod("p")), (201, false));
    w.kubectl("annotate mutatingwebhookconfiguration mainstay mainstay.dev/suspended-");
    w.condition(&w.spread("s", &[]), "Ready", "True", &[]);
}

#[test]
fn configurations_are_repaired_and_follow_the_modules() {
    let mut w = World::hooked(&[]);
    place_pods(&w);
    for kind in ["Mutating", "Validating"] {
        let (object, hooks) = (configuration(kind), w.api.get(&configuration(kind))["webhooks"].take());
        w.edit(&object, json!([{"op": "remove", "path": "/webhooks/0/clientConfig/caBundle"}, {"op": "remove", "path": "/webhooks/0/rules/0"}]));
        eventually("the edit is undone", || w.api.get(&object)["webhooks"] == hooks);
        w.recreates(&object);
    }
    w.settle();
    w.start(&["--webhook-url=$WEBHOOK", "--enable=releases"]);
    assert_eq!(
        hook_names(&w),
        ["release-guard.mainstay.dev", "release-guard-scale.mainstay.dev", "cluster-versions.mainstay.dev"]
    );
    w.start(&["--webhook-url=$WEBHOOK", "--enable=subnets"]);
    assert_eq!(hook_names(&w), ["pods.mainstay.dev", "bindings.mainstay.dev", "spreads.mainstay.dev"]);
    w.api.delete(&w.spread("s", &[]));
    eventually("the pod hook goes with the last namespace", || hook_names(&w) == ["spreads.mainstay.dev"]);

    w.start(&[]);
    assert_eq!(hook_names(&w), [""; 0]);
    w.api.create_as(
        "user",
        &w.service("mainstay").with(json!({"metadata": {"namespace": "mainstay-system"}})),
    );
    eventually("the Service is used", || {
        w.api.get(&configuration("Validating"))["webhooks"][0]["clientConfig"]["service"]["name"]
            == "mainstay"
    });
}

#[test]
fn the_guard_warns_of_edits_and_denies_what_repair_cannot_undo() {
    let w = World::hooked(&[]);
    let (space, crd, map) = (namespace(&format!("{}-own", w.ns)), w.widget_crd(), w.marker("map"));
    w.rollout("1", &[&space, &crd, &map]);
    let delete = |object: &Value| w.api.call("DELETE", &path(object), "json", &json!({"dryRun": ["All"]}));
    eventually("the guard is in force", || delete(&space).0 == 403);
    assert!(delete(&crd).1["message"].text().contains(&format!("belongs to ClusterVersion {}", w.ns)));
    let calls = || w.operator().metric("mainstay_admission_requests_total", "release-guard");
    let (before, repairs) = (calls(), w.repairs());
    let edit =
        w.plane().kubectl(&["-n", &w.ns, "patch", "configmap", "map", "-p", r#"{"data":{"key":"edited"}}"#]);
    let warning = String::from_utf8(edit.stderr).unwrap();
    assert!(
        edit.status.success()
            && warning.contains(&format!("belongs to ClusterVersion {}", w.ns))
            && warning.contains("spec.overrides"),
        "{warning}"
    );
    eventually("the edit is repaired", || w.repairs() > repairs);
    std::thread::sleep(Duration::from_millis(100));
    assert_eq!(calls(), before + 1.0, "the repair itself must not be reviewed");
    w.recreates(&map);

    let entry = json!({"kind": "Namespace", "name": space["metadata"]["name"], "unmanaged": true});
    w.release().set(json!({"overrides": [entry]})).ready();
    assert_eq!(delete(&space).0, 200);
    w.rollout("2", &[&map, &crd.annotated("mainstay.dev/delete", "true")]);
    eventually("a delete manifest gets past the guard", || !w.api.exists(&crd));
}

#[test]
fn pods_are_placed_without_the_table_crd() {
    let mut w = World::hooked(&[]);
    w.kubectl("delete crd podsubnettopologyspreadtables.mainstay.dev");
    w.launch(w.plane().port, &["--webhook-url=$WEBHOOK"]);
    place_pods(&w);
    assert_eq!(try_pod(&w, &w.pod("p")), (201, true));
    assert!(w.operator().http("/readyz").1.contains("a CRD is missing"));
}
