//! Switching over with no cloud keys, while the test does to each object what CCE's driver does.

use mainstay::util::json::Json;
use serde_json::{Value, json};

use super::{Definitions, lenient, mirror_of, subnet};
use crate::{
    cluster::{subnets::required_zones, world::World},
    objects::With,
    support::{api::collection, control_plane::ControlPlane, eventually, kubelet::node},
};

fn start(definitions: Definitions, group: &str) -> World {
    let mut w = World::confined_on(ControlPlane::start().with_workloads());
    for plural in ["subnets", "podsubnettopologyspreads"] {
        w.api.install_crd(&definitions(&format!("{plural}.{group}")));
    }
    w.api.create_as("kubelet", &node("a", Some("zoneA")));
    w.start(&["--webhook-url=$WEBHOOK", "--enable=subnets", "--cni=cce"]);
    w
}

fn described(exclusive: bool) -> Value {
    json!({"spec": {"availabilityZone": "cn-bj-a", "exclusive": exclusive}, "status": {"enable": true, "availableIPNum": 200}})
}

/// Checks that mainstay does not answer the driver's write with one of its own.
#[track_caller]
fn stands(w: &World, theirs: &Value, write: impl FnOnce()) {
    write();
    let written = w.api.get(theirs);
    w.settle();
    assert_eq!(w.api.get(theirs), written);
}

/// Whether mainstay would narrow the pod's zones or make it wait.
fn is_placed(w: &World, pod: &Value) -> bool {
    let (code, answer) = w.api.call("POST", &format!("{}?dryRun=All", collection(pod)), "json", pod);
    assert_eq!(code, 201, "{answer}");
    answer["spec"]["affinity"].is_object() || answer["spec"]["schedulingGates"].is_array()
}

pub fn check_v1(definitions: Definitions) {
    let w = start(definitions, "cce.io");
    for (index, name) in ["a", "b", "c"].into_iter().enumerate() {
        w.api.create_as("driver", &mirror_of(&subnet(name, index)).with(described(name == "a")));
    }
    let custom = json!([{"family": "4", "customIPRange": [{"start": "10.0.0.2", "end": "10.0.0.9"}]}]);
    let strategy = json!({"type": "Custom", "enableReuseIPAddress": true, "ttl": "90m"});
    let ours = w
        .spread("db", &["a"])
        .with(json!({"spec": {"strategy": strategy, "subnets": {"a": {"custom": custom}}}}));
    let theirs = mirror_of(&ours);
    let uid =
        w.api
            .create_as("user", &theirs.with(json!({"spec": {"name": "db", "strategy": {"ttl": "1h30m0s"}}})))
            ["metadata"]["uid"]
            .take();

    // A file that has lost a field on the way takes nothing over.
    w.api.create_as("user", &ours.with(json!({"spec": {"strategy": {"ttl": null}}})));
    w.condition(&ours, "Ready", "False", &["MirrorFailed", "it differs in spec.strategy"]);
    // The driver's webhook still places the pods of what has not been handed over.
    let name = "cce.baidubce.com/PodSubnetTopologySpread";
    let admit = |pod: &str| w.api.create_as("user", &w.pod(pod).annotated(name, "db"));
    eventually("pods can be created", || w.api.exists(&w.account("default")));
    w.edit(&ours, json!({"spec": {"selector": {"matchLabels": {"app": "other"}}}}));
    w.condition(&ours, "Ready", "False", &["MirrorFailed", "spec.selector"]);
    eventually("the hook is in force", || {
        let (url, pod) =
            (format!("{}?dryRun=All", collection(&w.pod("p"))), w.pod("p").annotated(name, "none"));
        let (code, answer) = w.api.call("POST", &url, "json", &pod);
        code == 201 && answer["metadata"]["annotations"][name].is_null()
    });
    assert_eq!(admit("early")["metadata"]["annotations"][name], "db");
    w.edit(&ours, json!({"spec": {"strategy": strategy, "selector": null}}));
    w.condition(&ours, "Ready", "False", &["MirrorFailed", "mainstay.dev/adopt=true"]);
    assert!(!is_placed(&w, &w.pod("unannotated-0")));
    let spec =
        w.edit(&theirs, json!({"metadata": {"annotations": {"mainstay.dev/adopt": "true"}}}))["spec"].take();
    w.condition(&ours, "Ready", "True", &[]);
    let adopted = w.api.get(&theirs);
    assert_eq!(
        json!([adopted["metadata"]["uid"], adopted.controller_uid(), adopted["spec"]]),
        json!([uid, w.api.uid(&ours), spec])
    );
    assert_eq!(w.api.get(&ours)["status"]["availableSubnets"]["a"]["availableIPNum"], 8);
    let late = admit("late-0");
    eventually("mainstay places it", || required_zones(&w.api.get(&late)) == ["zoneA"]);
    w.edit(&ours, json!({"spec": {"strategy": {"ttl": "2h"}}}));
    eventually("an edit is carried over", || w.api.get(&theirs)["spec"]["strategy"]["ttl"] == "2h");
    stands(&w, &theirs, || {
        w.api.patch_as(
            "driver",
            &theirs,
            &json!({"spec": {"priority": null, "strategy": {"ttl": "2h0m0s"}}}),
        );
        w.api.set_status(&theirs, json!({"name": "db", "podMatchedCount": 77}));
    });

    // The IPAM chooses among a zone's subnets, so it must not see one that is disabled.
    let web = w.spread("web", &["b", "c"]);
    w.api.create_as("user", &web);
    w.condition(&web, "Ready", "True", &["2 of 2"]);
    w.edit(&subnet("c", 0), json!({"spec": {"disabled": true}}));
    eventually("the copy lacks it", || w.api.get(&mirror_of(&web))["spec"]["subnets"]["c"].is_null());
    assert_eq!(w.api.get(&mirror_of(&subnet("c", 0)))["status"]["enable"], true);
}

pub fn check_v2(definitions: Definitions) {
    let w = start(definitions, "cce.baidubce.com");
    let entry = json!({"type": "Fixed", "releaseStrategy": "Never", "ipv4Range": ["10.0.0.64/26"]});
    let ours = w.spread("db", &[]).with(json!({"spec": {"subnets": {"a": entry}}}));
    let theirs = ours.with(json!({"apiVersion": "cce.baidubce.com/v2"}));
    w.api.create_as("user", &ours);
    eventually("there is a copy", || w.api.exists(&theirs));
    let spec = w.api.get(&theirs)["spec"].take();
    assert_eq!(
        spec["subnets"],
        json!({"a": [{"family": "4", "range": [{"start": "10.0.0.64", "end": "10.0.0.127"}]}]})
    );
    assert_eq!(
        spec["strategy"],
        json!({"type": "Fixed", "releaseStrategy": "Never", "enableReuseIPAddress": true})
    );
    w.condition(&ours, "Ready", "False", &["NoAvailableSubnet"]);

    // The copy makes the driver ask the cloud.
    let their_subnet =
        subnet("a", 0).with(json!({"apiVersion": "cce.baidubce.com/v1"})).with(described(true));
    w.api.create_as("driver", &their_subnet);
    w.api.set_status(&their_subnet, their_subnet["status"].clone());
    w.condition(&ours, "Ready", "True", &[]);
    assert_eq!(required_zones(&w.api.create_as("user", &w.pod("db-0"))), ["zoneA"]);
    stands(&w, &theirs, || {
        drop(w.api.patch_as("driver", &theirs, &json!({"spec": {"strategy": {"ttl": "168h0m0s"}}})))
    });
    w.edit(&theirs, json!({"spec": {"priority": 9}}));
    eventually("an edit is undone", || w.api.get(&theirs)["spec"]["priority"] == 0);

    // The IPAM takes the driver's own spread for the pods that it selects, until that is handed over.
    let selecting = json!({"spec": {"priority": 5, "selector": {"matchLabels": {"app": "web"}}}});
    let next = ours.with(json!({"metadata": {"name": "web"}})).with(selecting.clone());
    let drivers = next.with(json!({"apiVersion": "cce.baidubce.com/v2", "spec": null}));
    let drivers = drivers.with(json!({"spec": spec})).with(selecting);
    let pod = w.pod("web-0").with(json!({"metadata": {"labels": {"app": "web"}}}));
    assert!(is_placed(&w, &pod));
    w.api.create_as("user", &drivers);
    eventually("the driver's pods are left alone", || !is_placed(&w, &pod));
    w.api.create_as("user", &next);
    w.condition(&next, "Ready", "False", &["MirrorFailed", "mainstay.dev/adopt=true"]);
    assert!(!is_placed(&w, &pod) && is_placed(&w, &w.pod("db-1")));
    w.edit(&drivers, json!({"metadata": {"annotations": {"mainstay.dev/adopt": "true"}}}));
    w.condition(&next, "Ready", "True", &[]);
    eventually("mainstay places them", || is_placed(&w, &pod));

    w.api.set_status(&their_subnet, json!({"availableIPNum": 0}));
    w.condition(&ours, "Ready", "False", &["NoAvailableSubnet"]);
}

#[test]
fn v1() {
    check_v1(lenient);
}

#[test]
fn v2() {
    check_v2(lenient);
}
