use serde_json::{Value, json};

use super::*;
use crate::{
    api::condition::condition,
    controllers::subnets::{
        GATE, SPREAD_ANNOTATION, fixtures,
        fixtures::{put, sent_to, unschedulable, with},
        kinds::{POD, SPREAD},
    },
};

/// The spread selects `app=shop`. Zone `a` has 10.97.x and `b` 10.98.x.
fn cluster(subnets: &str, spec: Value, pods: &[(&str, Value)]) -> Index {
    let mut index = fixtures::cluster("calico", subnets);
    let stored = json!(index.spread("ns", "shop").unwrap().object.spec);
    let spec = with(with(stored, spec), json!({"selector": {"matchLabels": {"app": "shop"}}}));
    put(&mut index, "PodSubnetTopologySpread", "shop", json!({"spec": spec}));
    for (number, (namespace, pod)) in pods.iter().enumerate() {
        index.set(&POD.id(namespace, &format!("p{number}")), (POD.reduce)(pod, index.backend));
    }
    index
}

fn status(index: &Index) -> SpreadStatus {
    let snapshot =
        Snapshot::take(index, &SPREAD.id("ns", "shop"), true, "2026-01-01T00:01:00Z".parse().unwrap())
            .unwrap();
    let mut status = snapshot.status();
    let ready = snapshot.invalid.clone().unwrap_or_else(|| snapshot.readiness(&status));
    status.conditions.push(condition("Ready", ready, &[], 1, jiff::Timestamp::UNIX_EPOCH));
    status
}

fn over(subnets: &str) -> SpreadStatus {
    status(&cluster(subnets, json!({}), &[]))
}

fn pod(app: &str, spread: Option<&str>, address: &str) -> Value {
    let metadata = json!({"labels": {"app": app}, "annotations": {SPREAD_ANNOTATION: spread}});
    json!({"metadata": metadata, "status": {"podIP": address}})
}

fn shown(events: impl IntoIterator<Item = Event>) -> String {
    let shown =
        |event: Event| format!("{} {}", if event.warning { "warning" } else { "normal" }, event.reason);
    events.into_iter().map(shown).collect::<Vec<_>>().join(", ")
}

#[test]
fn a_spread_is_ready_while_some_zone_has_room() {
    for (subnets, ready, counts, unavailable) in [
        ("a1=5 b2=5", "True Ready", (2, 0), ""),
        ("a1=5 b2=0", "True Ready", (1, 1), "b2 has no free address"),
        ("a1=5 b2=gone", "True Ready", (1, 1), "b2 is not found"),
        (
            "a1=0 b2=off",
            "False NoAvailableSubnet",
            (0, 2),
            "a1 has no free address, b2 is not enabled: Disabled",
        ),
        ("a1=5 a6=5", "True Ready", (2, 0), ""),
        ("a1=5 a6=0", "False NoAvailableSubnet", (1, 1), "a6 has no free address"),
        ("a1=5 b6=5", "False NoAvailableSubnet", (2, 0), ""),
    ] {
        let status = over(subnets);
        let said: Vec<_> = status
            .unavailable_subnets
            .iter()
            .map(|(name, subnet)| format!("{name} {}", subnet.message))
            .collect();
        assert_eq!(
            format!("{} {}", status.conditions[0].status, status.conditions[0].reason),
            ready,
            "{subnets}"
        );
        assert_eq!((status.available_subnets_num, status.unavailable_subnets_num), counts, "{subnets}");
        assert_eq!(said.join(", "), unavailable);
    }
}

#[test]
fn a_pod_that_is_stuck_for_want_of_an_address_or_a_zone_is_named() {
    let gated = |more: Value| {
        with(
            with(pod("shop", Some("shop"), ""), json!({"spec": {"schedulingGates": [{"name": GATE}]}})),
            more,
        )
    };
    let bound = |node: &str| with(sent_to("a+b"), json!({"spec": {"nodeName": node}}));
    let only_a = || json!({"spec": {"nodeSelector": {"rack": "a"}}});
    let refusal = r#"admission webhook "pods.mainstay.dev" denied the request: no room"#;
    for (subnets, pod, expected) in [
        ("a1=0 b2=5", gated(only_a()), "needs an address in a, and every subnet that it can use is full"),
        (
            "a1=0 b2=5",
            gated(with(only_a(), json!({"metadata": {"creationTimestamp": "2026-01-01T00:00:59Z"}}))),
            "",
        ),
        ("a1=0 b2=5", gated(json!({})), ""),
        ("a1=0 b2=5", bound("node-a"), "has no address, and none is free for its node node-a"),
        ("a1=0 b2=5", bound("node-b"), ""),
        ("a1=5 b2=5", unschedulable(sent_to("a+b"), "no CPU"), ""),
        ("a1=0 b2=5", unschedulable(sent_to("b"), "no CPU"), ""),
        ("a1=5 b2=5", unschedulable(sent_to("b"), "no CPU"), "may run only in b, though a has room: no CPU"),
        ("a1=5 b2=5", with(unschedulable(sent_to("a"), "no CPU"), only_a()), ""),
        (
            "a1=off b2=5",
            unschedulable(sent_to("a"), "no CPU"),
            "may run only in a, where it can get no address; recreate it to use b",
        ),
        ("a1=off b2=5", unschedulable(sent_to("a+b"), refusal), "cannot be bound: no room; recreate it"),
    ] {
        let status = status(&cluster(subnets, json!({}), &[("ns", pod.clone())]));
        let (said, ready) = (status.stuck_pods.first().map_or("", |pod| &pod.message), &status.conditions[0]);
        assert_eq!(
            (said, &*ready.reason),
            (expected, if expected.is_empty() { "Ready" } else { "PodsStuck" }),
            "{subnets} {pod}"
        );
        assert!(expected.is_empty() || ready.message.contains(&format!("pod p0 {expected}")));
    }
}

#[test]
fn an_invalid_spec_is_reported_with_its_field() {
    let ready = status(&cluster("a1=5", json!({"enablePodTopologySpread": true, "maxSkew": 0}), &[]))
        .conditions
        .remove(0);
    assert!(ready.reason == "InvalidSpec" && ready.message.contains("spec.maxSkew"), "{ready:?}");
}

#[test]
fn a_pod_counts_as_matched_by_its_labels_and_as_affected_by_who_placed_it() {
    let ours = pod("shop", Some("shop"), "10.97.10.7");
    let mut ended = ours.clone();
    ended["status"]["phase"] = "Succeeded".into();
    // Matched, affected, and in each of the two subnets.
    for (namespace, pod, expected) in [
        ("ns", ours.clone(), [1, 1, 1, 0]),
        ("ns", pod("shop", Some("shop"), "10.98.20.7"), [1, 1, 0, 1]),
        ("ns", pod("shop", Some("shop"), ""), [1, 1, 0, 0]),
        ("ns", pod("shop", Some("rival"), "10.97.10.7"), [1, 0, 0, 0]),
        ("ns", pod("shop", None, "10.97.10.7"), [1, 0, 0, 0]),
        ("ns", pod("relabelled", Some("shop"), "10.97.10.7"), [0, 1, 1, 0]),
        ("ns", ended, [1, 0, 0, 0]),
        ("other", ours, [0, 0, 0, 0]),
    ] {
        let status = status(&cluster("a1=5 b2=0", json!({}), &[(namespace, pod.clone())]));
        let (open, full) = (&status.available_subnets["a1"], &status.unavailable_subnets["b2"]);
        let found = [status.pod_matched_count, status.pod_affected_count, open.pod_count, full.pod_count];
        assert_eq!(found, expected, "{namespace} {pod}");
    }
}

#[test]
fn allocations_are_listed_up_to_a_limit_unless_turned_off() {
    let pods: Vec<_> = (0..300)
        .map(|n| ("ns", pod("shop", Some("shop"), &format!("10.97.{}.{}", 10 + n / 200, n % 200))))
        .collect();
    for (spec, listed, first) in
        [(json!({}), 256, Some("ns/p0")), (json!({"enableIPAllocationStatus": false}), 0, None)]
    {
        let subnet = &status(&cluster("a1=500", spec, &pods)).available_subnets["a1"];
        let holder = subnet.ip_allocations.get("10.97.10.0").map(String::as_str);
        assert_eq!((subnet.pod_count, subnet.ip_allocations.len(), holder), (300, listed, first));
    }
}

#[test]
fn only_a_spreads_news_is_an_event() {
    for (before, now, expected) in [
        (None, "a1=5", "normal Ready"),
        (None, "a1=gone", "warning SubnetUnavailable, warning NotReady"),
        (Some("a1=5"), "a1=4", ""),
        (Some("a1=5 b2=1"), "a1=5 b2=0", "warning NoMoreIP"),
        (Some("a1=5 b2=0"), "a1=4 b2=0", ""),
        (Some("a1=5 b2=0"), "a1=5 b2=off", "warning SubnetUnavailable"),
        (Some("a1=1"), "a1=0", "warning NoMoreIP, warning NotReady"),
        (Some("a1=0"), "a1=0", ""),
        (Some("a1=0"), "a1=1", "normal Ready"),
    ] {
        assert_eq!(
            shown(transitions(&before.map(over).unwrap_or_default(), &over(now))),
            expected,
            "{before:?} {now}"
        );
    }
}

#[test]
fn only_a_subnets_news_is_an_event() {
    let status = |free: &str| cluster(&format!("a1={free}"), json!({}), &[]).subnet_status("a1").unwrap();
    for (before, now, expected) in [
        (None, "5", ""),
        (None, "off", "warning Unavailable"),
        (Some("5"), "4", ""),
        (Some("1"), "0", "warning SubnetHasNoMoreIP"),
        (Some("0"), "0", ""),
        (Some("0"), "off", "warning Unavailable"),
        (Some("0"), "1", "normal Available"),
        (Some("off"), "5", "normal Available"),
    ] {
        assert_eq!(
            shown(subnet_transition(before.map(status).as_ref(), &status(now))),
            expected,
            "{before:?} {now}"
        );
    }
}
