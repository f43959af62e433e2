//! Subnets, PodSubnetTopologySpreads and Tables on a real API server.

pub mod backends;
pub mod cce;
mod definitions;
mod scarcity;

use mainstay::util::json::Json;
use serde_json::{Value, json};

use super::world::World;
use crate::{
    objects::{With, cluster_object},
    support::{api::collection, eventually},
};

pub const ZONE: &str = "topology.kubernetes.io/zone";
pub const SPREAD: &str = "cce.baidubce.com/PodSubnetTopologySpread";
pub const OPT_OUT: &str = "cce.baidubce.com/DisablePodSubnetTopologySpreadScheduler";

/// `10.<index>.0.0/24`, in the zone of its own name.
pub fn subnet(name: &str, index: usize) -> Value {
    cluster_object("mainstay.dev/v1alpha1", "Subnet", name)
        .with(json!({"spec": {"availabilityZone": name, "cidr": format!("10.{index}.0.0/24")}}))
}

pub fn terms(pod: &Value) -> &Value {
    &pod["spec"]["affinity"]["nodeAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"]["nodeSelectorTerms"]
}

pub fn required_zones(pod: &Value) -> Vec<&str> {
    terms(pod)[0]["matchExpressions"][0]["values"].items().iter().map(Json::text).collect()
}

/// The stand-in kubelet gives it no address.
pub fn unstarted(pod: &Value) -> Value {
    pod.with(json!({"spec": {"containers": [{"name": "app", "image": "broken"}]}}))
}

/// Creates a pod that no kubelet starts, and gives it an address.
pub fn occupy(w: &World, pod: &Value, address: &str) {
    let pod = unstarted(pod);
    eventually("the pod is created", || w.api.call("POST", &collection(&pod), "json", &pod).0 == 201);
    w.api.set_status(&pod, json!({"podIP": address, "podIPs": [{"ip": address}]}));
}

#[test]
fn status_follows_subnets_and_pods_and_then_goes_silent() {
    let w = World::hooked(&["--enable=subnets"]);
    let (a, b) =
        (subnet("a", 0).with(json!({"spec": {"cidr": "10.0.0.0/30", "reserved": 0}})), subnet("b", 1));
    let spread = w.spread("s", &["a", "b"]).with(json!({"spec": {"selector": {"matchExpressions": [{"key": "app", "operator": "NotIn", "values": ["other"]}]}}}));
    occupy(&w, &w.pod("before"), "10.1.0.9");
    let created = w.api.create_as("user", &spread);
    w.condition(&spread, "Ready", "False", &["NoAvailableSubnet"]);
    assert_eq!(w.api.get(&spread)["status"]["unavailableSubnets"]["a"]["message"], "is not found");
    for subnet in [&a, &b] {
        w.api.create_as("user", subnet);
    }
    w.condition(&spread, "Ready", "True", &["2 of 2 subnets available"]);
    occupy(&w, &w.pod("placed"), "10.0.0.1");
    occupy(&w, &w.pod("other"), "10.0.0.2");
    let occupied = std::time::Instant::now();

    let status = || w.api.get(&spread)["status"].take();
    let counts = || {
        ["availableSubnetsNum", "unavailableSubnetsNum", "podMatchedCount", "podAffectedCount"]
            .map(|field| status()[field].as_i64().unwrap())
    };
    eventually("the counts follow", || {
        counts() == [1, 1, 2, 1] && status()["unavailableSubnets"]["a"]["podCount"] == 1
    });
    let full = &status()["unavailableSubnets"]["a"];
    assert_eq!(
        json!([full["hasNoMoreIP"], full["ipAllocations"]]),
        json!([true, {"10.0.0.1": format!("{}/placed", w.ns)}])
    );
    eventually("the table is current", || {
        w.kubectl("get subnets")
            .split_whitespace()
            .collect::<Vec<_>>()
            .join(" ")
            .contains("b b 10.1.0.0/24 252 true")
    });
    assert_eq!(w.operator().metric("mainstay_subnet_free_addresses", "\"b\""), 252.0);
    eventually("events tell of it", || {
        w.kubectl("get events -A").contains("SubnetHasNoMoreIP")
            && w.kubectl("get events").contains("NoMoreIP")
    });

    w.api.set_status(&w.pod("other"), json!({"phase": "Succeeded"}));
    w.edit(&b, json!({"spec": {"disabled": true}}));
    eventually("the subnets change places", || {
        status()["availableSubnets"]["a"]["availableIPNum"] == 1 && counts()[..2] == [1, 1]
    });
    assert_eq!(w.api.get(&b)["status"]["reason"], "Disabled");
    assert_eq!(w.api.get(&spread)["spec"], created["spec"]);
    // A pod that no node takes may be reported as stuck, five seconds after it was made.
    std::thread::sleep(std::time::Duration::from_secs(7).saturating_sub(occupied.elapsed()));
    w.settle();
    assert_eq!(w.requests_during(|| std::thread::sleep(std::time::Duration::from_secs(2))), [""; 0]);
    w.api.set_status(&spread, json!({"podMatchedCount": 99}));
    eventually("a wrong status is put right", || counts()[2] == 2);
}

#[test]
fn the_api_server_passes_on_denials_and_warnings() {
    let w = World::hooked(&["--enable=subnets"]);
    let bad = w.spread("s", &["a"]).with(json!({"spec": {"subnets": {"a": {"type": "Manual"}, "B": {}}}}));
    let create = || w.api.call("POST", &format!("{}?dryRun=All", collection(&bad)), "json", &bad);
    eventually("the hook is in force", || create().0 == 403);
    assert!(
        ["spec.subnets[B]", "--cni none cannot honour"]
            .iter()
            .all(|text| create().1["message"].text().contains(text))
    );
    let file = w.scratch.write("s.json", w.spread("s", &["a"]).to_string());
    let warned =
        String::from_utf8(w.plane().kubectl(&["create", "-f", file.to_str().unwrap()]).stderr).unwrap();
    assert!(warned.contains("Warning: spec.subnets[a]: the Subnet cannot be used yet: NotFound"), "{warned}");
    w.condition(&w.spread("s", &[]), "Ready", "False", &["NoAvailableSubnet"]);
    let (code, answer) = w.api.call("POST", &collection(&w.pod("p")), "json", &w.pod("p"));
    assert!(code == 403 && answer["message"].text().contains("has no enabled subnet"), "{answer}");
}

#[test]
fn what_got_in_while_the_webhook_was_away_is_reported() {
    let mut w = World::disposable();
    let (bad, good) = (
        w.spread("bad", &["a"]).with(json!({"spec": {"strategy": {"type": "Fixed"}}})),
        w.spread("good", &["a"]),
    );
    let exempt = good.with(json!({"metadata": {"namespace": "kube-system"}}));
    for object in [&subnet("a", 0), &bad, &good, &exempt] {
        w.api.create_as("user", object);
    }
    w.condition(&bad, "Ready", "False", &["InvalidSpec", "spec.strategy.type"]);
    w.condition(&exempt, "Ready", "False", &["ExemptNamespace"]);
    w.condition(&good, "Ready", "False", &["HookNotInForce", "not registered"]);
    // Registered, but at an address where nothing listens.
    w.start(&[&format!("--webhook-url=https://127.0.0.1:{}", crate::support::process::free_port())]);
    w.condition(&good, "Ready", "False", &["HookNotInForce", "connection refused"]);
    w.start(&["--webhook-url=$WEBHOOK"]);
    w.condition(&good, "Ready", "True", &[]);
}

#[test]
fn a_table_holds_its_children_and_only_those() {
    let w = World::hooked(&["--enable=subnets"]);
    w.api.create_as("user", &subnet("a", 0));
    let (one, two, foreign) = (w.spread("one", &["a"]), w.spread("two", &["a"]), w.spread("foreign", &["b"]));
    w.api.create_as("user", &foreign);
    let table = w.table("t", &[("foreign", "a"), ("one", "a"), ("two", "a")]);
    w.api.create_as("user", &table);
    let reasons = || {
        w.api.get(&table)["status"]
            .items()
            .iter()
            .map(|status| status["conditions"][0]["reason"].text().to_owned())
            .collect::<Vec<_>>()
    };
    eventually("each entry has a status", || reasons() == ["NameConflict", "Ready", "Ready"]);
    assert_eq!(w.api.get(&foreign)["spec"]["subnets"], foreign["spec"]["subnets"]);
    assert!(w.kubectl("get pstt").contains("does not belong to this Table"));

    let spec = w.api.get(&one)["spec"].take();
    w.edit(&one, json!({"spec": {"priority": 5, "subnets": {"extra": {}}}}));
    eventually("the edit is undone", || w.api.get(&one)["spec"] == spec);
    w.recreates(&one);
    w.edit(&table, json!({"spec": w.table("t", &[("one", "a")])["spec"]}));
    eventually("the dropped child is gone", || !w.api.exists(&two) && reasons() == ["Ready"]);
    assert!(w.api.exists(&foreign));
    w.settle();
    w.api.delete(&table);
    eventually("the garbage collector takes the rest", || !w.api.exists(&one));
}
