use serde_json::json;

use super::*;
use crate::controllers::subnets::{
    GATE, SPREAD_ANNOTATION, ZONE_LABEL,
    claims::{TICKET_LIFE, Ticket},
    fixtures::{self, cluster, owned, put, requiring, sent_to, unschedulable, with},
};
use crate::util::digest::Digest;

const IPV4_POOLS: &str = "cni.projectcalico.org/ipv4pools";
const SWITCH: &str = "ovn.kubernetes.io/logical_switch";
const SPREAD: &str = "PodSubnetTopologySpread";
const LATE: Turn = Turn::Gate { waited: Duration::MAX };

/// What the pod gets, in words. Empty if it is left alone.
fn shown(placement: &Placement) -> String {
    let mut words: Vec<String> = placement.spread.iter().map(|(name, _)| name.to_string()).collect();
    words.extend((!placement.zones.is_empty()).then(|| format!("in {}", placement.zones.join("+"))));
    words.extend(placement.annotations.iter().map(|(_, pools)| format!("from {}", pools.replace('"', ""))));
    let flags = [
        (placement.scheduler_spreads, "evenly"),
        (!placement.barred.is_empty(), "barring"),
        (placement.wait == Some(Wait::Turn), "gated"),
        (matches!(placement.wait, Some(Wait::Stuck(_))), "stuck"),
        (!placement.warnings.is_empty(), "warned"),
        (placement.provisional, "provisional"),
    ];
    words.extend(flags.iter().filter(|(is_set, _)| *is_set).map(|(_, word)| word.to_string()));
    words.join(" ")
}

fn placed(index: &Index, pod: &Value) -> String {
    placed_at(index, pod, Turn::Admission)
}

fn placed_at(index: &Index, pod: &Value, turn: Turn) -> String {
    place(index, "ns", pod, true, turn)
        .map_or_else(|why| format!("denied: {why}"), |placement| shown(&placement))
}

fn gated() -> Value {
    json!({"metadata": {"name": "p"}, "spec": {"schedulingGates": [{"name": GATE}]}})
}

fn annotated(key: &str, value: &str) -> Value {
    json!({"metadata": {"annotations": {key: value}}})
}

#[test]
fn the_highest_priority_wins_then_the_oldest_then_the_first_by_name() {
    // Priority, year of creation and selected app, of `first` and `second`.
    for (spreads, expected) in [
        ([(0, 2020, "web"), (1, 2021, "web")], Some("second")),
        ([(-1, 2020, "web"), (0, 2021, "web")], Some("second")),
        ([(0, 2021, "web"), (0, 2020, "web")], Some("second")),
        ([(0, 2020, "web"), (0, 2020, "web")], Some("first")),
        ([(9, 2020, "db"), (0, 2021, "web")], Some("second")),
        ([(0, 2020, "db"), (0, 2020, "db")], None),
    ] {
        let mut index = fixtures::index("none");
        for (name, (priority, year, app)) in ["first", "second"].into_iter().zip(spreads) {
            let metadata = json!({"creationTimestamp": format!("{year}-01-01T00:00:00Z")});
            let spec = json!({"subnets": {"a": {}}, "priority": priority, "selector": {"matchLabels": {"app": app}}});
            put(&mut index, SPREAD, name, json!({"metadata": metadata, "spec": spec}));
        }
        let pod = json!({"metadata": {"labels": {"app": "web"}}});
        let found =
            ["ns", "default"].map(|namespace| select(&index, namespace, &pod).map(|(id, _)| id.name()));
        assert_eq!(found, [expected, None], "{spreads:?}");
    }
}

#[test]
fn a_pod_gets_the_zones_that_have_room_or_waits_for_the_leader_where_there_is_little() {
    let denied = "denied: PodSubnetTopologySpread ns/shop has no enabled subnet";
    let one_family =
        format!("{denied} (a1: its zone lacks a subnet of the other address family, a6: Disabled)");
    // At admission, and then at the gate.
    for (cni, subnets, admitted, released) in [
        ("none", "a1=99 b1=17", "shop in a+b evenly", "shop in a+b evenly"),
        ("none", "a1=99 b1=16", "shop evenly gated", "shop in a+b evenly"),
        ("none", "a1=0 b1=99", "shop in b evenly", "shop in b evenly"),
        ("none", "a1=0 a2=1 b1=off", "shop evenly gated", "shop in a evenly"),
        ("none", "a1=0 a6=99 b1=99", "shop in b evenly", "shop in b evenly"),
        ("none", "a1=0 b1=0 c1=off", "shop evenly stuck warned", "shop evenly stuck warned"),
        ("none", "a1=off b1=off", &format!("{denied} (a1: Disabled, b1: Disabled)"), "denied"),
        ("calico", "a1=99 a6=99 b1=99", "shop in a evenly", "shop in a evenly"),
        ("calico", "a1=99 a6=0 b1=5 b6=5", "shop evenly gated", "shop in b evenly"),
        ("calico", "a1=5 a6=0 b1=0 b6=5", "shop evenly stuck warned", "shop evenly stuck warned"),
        ("calico", "a1=5 a6=off", &one_family, "denied"),
    ] {
        let index = cluster(cni, subnets);
        assert_eq!(placed(&index, &json!({})), admitted, "{cni} {subnets}");
        assert!(placed_at(&index, &gated(), LATE).starts_with(released), "{cni} {subnets}");
    }
}

#[test]
fn a_pod_that_may_come_holds_an_address_in_each_of_its_zones() {
    let parked = |zones, owner| unschedulable(owned(sent_to(zones), "ReplicaSet", owner), "no CPU");
    let only_b = with(sent_to("a+b"), json!({"spec": {"nodeSelector": {ZONE_LABEL: "b"}}}));
    let at_once = Turn::Gate { waited: Duration::ZERO };
    for (other, turn, expected) in [
        (sent_to("a"), at_once, "shop evenly gated"),
        (sent_to("a"), LATE, "shop in b evenly"),
        (sent_to("a+b"), LATE, "shop evenly gated"),
        (only_b, LATE, "shop in a evenly"),
        (json!({"spec": {"nodeName": "node-a"}}), at_once, "shop in b evenly"),
        (json!({"spec": {"nodeName": "node-a", "hostNetwork": true}}), at_once, "shop in a+b evenly"),
        (parked("a", "theirs"), at_once, "shop in b evenly"),
        (parked("a+b", "theirs"), at_once, "shop in a+b evenly"),
        (parked("a+b", "ours"), LATE, "shop evenly stuck warned"),
        (with(sent_to("a+b"), gated()), at_once, "shop in a+b evenly"),
    ] {
        let mut index = cluster("none", "a1=1 b1=1");
        put(&mut index, "Pod", "other", other.clone());
        assert_eq!(placed_at(&index, &owned(gated(), "ReplicaSet", "ours"), turn), expected, "{other}");
    }
}

#[test]
fn a_replica_gives_away_at_most_a_quarter_of_what_is_free_before_the_cache_confirms_it() {
    let (mut index, now) = (cluster("none", "a1=116"), std::time::Instant::now());
    let mut admitted = 0u8;
    while let Placement { wait: None, claims, .. } =
        place(&index, "ns", &json!({}), true, Turn::Admission).unwrap()
    {
        index.claims.reserve(Ticket::Created(Digest::of([[admitted]])), claims, now + TICKET_LIFE);
        admitted += 1;
    }
    assert_eq!(admitted, 20);
    index.claims.expire(now + TICKET_LIFE);
    assert_eq!((&*placed(&index, &json!({})), index.claims.open().count()), ("shop in a evenly", 0));
}

#[test]
fn a_volume_decides_the_zone_on_every_backend() {
    let pod = json!({"spec": {"volumes": [{"persistentVolumeClaim": {"claimName": "data"}}]}});
    let within = |key: &str| {
        let term = json!({"matchExpressions": [{"key": key, "operator": "In", "values": ["a"]}]});
        json!({"spec": {"nodeAffinity": {"required": {"nodeSelectorTerms": [term]}}}})
    };
    let labelled = json!({"metadata": {"labels": {ZONE_LABEL: "a__c"}}});
    for cni in ["none", "calico", "cilium", "spiderpool", "kube-ovn"] {
        for volume in [within(ZONE_LABEL), within("rack"), labelled.clone()] {
            let mut index = cluster(cni, "a1=0 b1=99");
            put(&mut index, "PersistentVolumeClaim", "data", json!({"spec": {"volumeName": "disk"}}));
            put(&mut index, "PersistentVolume", "disk", volume.clone());
            let placement = place(&index, "ns", &pod, true, Turn::Admission).unwrap();
            assert!(
                matches!(&placement.wait, Some(Wait::Stuck(why)) if why.contains("address in a,")),
                "{cni} {volume}"
            );
        }
    }
    // A volume that is made at once may come to lie in the full zone.
    for (class, expected) in [("immediate", "shop evenly gated"), ("late", "shop in b evenly")] {
        let mut index = cluster("none", "a1=0 b1=99");
        put(&mut index, "StorageClass", "late", json!({"volumeBindingMode": "WaitForFirstConsumer"}));
        put(&mut index, "PersistentVolumeClaim", "data", json!({"spec": {"storageClassName": class}}));
        assert_eq!(placed(&index, &pod), expected);
    }
}

#[test]
fn a_stateful_sets_pod_goes_back_to_the_address_that_is_kept_for_it() {
    let allocations = json!({"10.98.10.7": {"pod": "ns/db-0"}}).to_string();
    let pool = json!({"spec": {"subnet": "10.98.10.0/23"}, "status": {"totalIPCount": 1, "allocatedIPCount": 1, "allocatedIPs": allocations}});
    let ip =
        json!({"spec": {"namespace": "ns", "podName": "db-0", "subnet": "b1", "ipAddress": "10.98.10.7"}});
    let only_a = json!({"spec": {"nodeSelector": {ZONE_LABEL: "a"}}});
    for (cni, subnets, name, owner, more, expected) in [
        ("spiderpool", "a1=99 b1=0", "db-0", "StatefulSet", json!({}), "shop in b"),
        ("spiderpool", "a1=99 b1=off", "db-0", "StatefulSet", json!({}), "shop in b"),
        ("spiderpool", "a1=99 b1=0", "db-1", "StatefulSet", json!({}), "shop in a evenly"),
        ("spiderpool", "a1=99 b1=0", "db-0", "ReplicaSet", json!({}), "shop in a evenly"),
        ("kube-ovn", "a1=99 b1=1", "db-0", "StatefulSet", json!({}), "shop in b from b1"),
        ("kube-ovn", "a1=99 b1=1", "db-0", "StatefulSet", only_a, "shop in a from a1"),
    ] {
        let mut index = cluster(cni, subnets);
        if cni == "spiderpool" {
            put(&mut index, "Pool", "b1", pool.clone());
        }
        put(&mut index, "IP", "db-0.ns", ip.clone());
        let pod = with(owned(json!({"metadata": {"name": name}}), owner, "u"), more);
        assert_eq!(placed(&index, &pod), expected, "{cni} {subnets} {pod}");
    }
}

#[test]
fn a_pinned_pod_waits_until_its_address_is_certain_and_moves_if_it_cannot_come() {
    let pod = with(gated(), json!({"metadata": {"annotations": {SPREAD_ANNOTATION: "shop", SWITCH: "a1"}}}));
    let served = with(pod.clone(), annotated("ovn.kubernetes.io/ip_address", "10.97.10.5"));
    let at_once = Turn::Gate { waited: Duration::ZERO };
    assert_eq!(placed(&cluster("kube-ovn", "a1=0 b1=2 b2=7"), &json!({})), "shop from b2 gated");
    assert_eq!(placed(&cluster("kube-ovn", "a1=0"), &json!({})), "shop from a1 stuck warned");
    for (subnets, pod, rivals, turn, expected) in [
        ("a1=1 b1=9", &served, 1, at_once, "shop in a"),
        ("a1=1 b1=9", &pod, 0, at_once, "shop gated"),
        ("a1=1 b1=9", &pod, 0, LATE, "shop in a"),
        ("a1=1 b1=9", &pod, 1, LATE, "shop gated"),
        ("a1=0 b1=9", &pod, 0, at_once, "shop from b1 gated"),
        ("a1=off b1=9", &pod, 0, at_once, "shop from b1 gated"),
        ("a1=0 b1=0", &pod, 0, LATE, "shop stuck warned"),
    ] {
        let mut index = cluster("kube-ovn", subnets);
        put(&mut index, "Pod", "p", pod.clone());
        (0..rivals).for_each(|_| put(&mut index, "Pod", "rival", annotated(SWITCH, "a1")));
        assert_eq!(placed_at(&index, pod, turn), expected, "{subnets} {rivals} {pod}");
    }
}

#[test]
fn a_pod_that_has_chosen_for_itself_keeps_its_choice() {
    let on = |node: &str| json!({"spec": {"nodeName": node}});
    let daemon = |node: &str| {
        requiring(json!({"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node]}]}))
    };
    let mut pooled_on_a = annotated(IPV4_POOLS, r#"["b1"]"#);
    pooled_on_a["spec"] = json!({"nodeName": "node-a"});
    for (cni, pod, expected) in [
        ("calico", on("node-a"), "shop from [a1]"),
        ("calico", on("node-c"), ""),
        ("calico", on("bare"), "warned"),
        ("calico", daemon("node-b"), "shop from [b1]"),
        ("calico", daemon("node-c"), ""),
        // The pool can wait for the binding, except where it is due at creation.
        ("calico", daemon("unseen"), "shop"),
        ("kube-ovn", daemon("unseen"), "warned provisional"),
        ("kube-ovn", daemon("bare"), "warned"),
        ("calico", annotated(OPT_OUT_ANNOTATION, ""), "shop"),
        ("calico", annotated(OPT_OUT_ANNOTATION, "false"), "shop"),
        ("kube-ovn", annotated(OPT_OUT_ANNOTATION, "true"), "shop warned"),
        ("calico", annotated(IPV4_POOLS, r#"["b1"]"#), "shop in b warned"),
        ("calico", annotated(IPV4_POOLS, r#"["elsewhere"]"#), "shop warned"),
        ("calico", pooled_on_a, "shop warned"),
        ("kube-ovn", annotated("ovn.kubernetes.io/ip_address", "10.98.10.7"), "shop in b warned"),
        ("kube-ovn", annotated("ovn.kubernetes.io/ip_pool", "10.98.10.7; 10.98.10.8"), "shop in b warned"),
        ("kube-ovn", annotated("ovn.kubernetes.io/ip_pool", "part"), "shop in b warned"),
        ("cilium", annotated(IPV4_POOLS, r#"["b1"]"#), "shop in a+b evenly"),
    ] {
        let mut index = cluster(cni, "a1=99 b1=99");
        if cni == "kube-ovn" {
            put(&mut index, "IPPool", "part", json!({"spec": {"subnet": "b1", "ips": ["10.98.10.9"]}}));
        }
        assert_eq!(placed(&index, &pod), expected, "{cni} {pod}");
    }
}

#[test]
fn a_pod_is_kept_from_a_pool_that_is_for_another_multus_network() {
    let mut index = cluster("spiderpool", "a1=99 b1=99");
    let spec = json!({"subnet": "10.97.10.0/23", "multusName": ["net/blue"]});
    put(&mut index, "Pool", "a1", json!({"spec": spec, "status": {"totalIPCount": 500}}));
    for (network, zones) in [
        ("", "a+b"),
        ("blue@eth0", "a+b"),
        ("net/red, net/blue", "b"),
        (r#"[{"name": "blue"}]"#, "a+b"),
        (r#"[{"name": "blue", "namespace": "other"}]"#, "b"),
    ] {
        let pod = annotated(multus::DEFAULT_NETWORK, network);
        assert_eq!(placed(&index, &pod), format!("shop in {zones} evenly"), "{network}");
    }
}

#[test]
fn scheduling_rules_are_given_only_where_they_are_asked_for() {
    let (mut index, pod) = (cluster("none", "a1=99"), json!({}));
    assert_eq!(shown(&place(&index, "ns", &pod, false, Turn::Admission).unwrap()), "shop");
    put(&mut index, SPREAD, "shop", json!({"spec": {"subnets": {"a1": {}, "missing": {}}}}));
    assert_eq!(placed(&index, &pod), "shop in a");
}

#[test]
fn an_invalid_spread_places_nothing() {
    for spec in [
        json!({"whenUnsatisfiable": "ScheduleAnway"}),
        json!({"maxSkew": 0}),
        json!({"subnets": {"a1": {"type": "Manual", "ipv4": ["10.97.10.1"]}}}),
        json!({"strategy": {"enableReuseIPAddress": true}}),
    ] {
        let mut index = cluster("calico", "a1=99");
        put(
            &mut index,
            SPREAD,
            "shop",
            with(json!({"spec": {"subnets": {"a1": {}}}}), json!({"spec": spec})),
        );
        assert_eq!(placed(&index, &json!({})), "warned", "{spec}");
    }
}

#[test]
fn a_pinned_pod_goes_to_a_zone_with_a_node_that_fits_it() {
    let zoned = |operator: &str, zone: &str| json!({"matchExpressions": [{"key": ZONE_LABEL, "operator": operator, "values": [zone]}]});
    let selecting = |labels: Value| json!({"spec": {"nodeSelector": labels}});
    let tolerating = |toleration: Value| json!({"spec": {"tolerations": [toleration]}});
    let tainted = |effect: &str| json!({"taints": [{"key": "gpu", "value": "yes", "effect": effect}]});
    let (a, b) = ("shop in a from a1", "shop in b from b1");
    for (node_a, pod, expected) in [
        (json!({}), json!({}), a),
        (json!({}), selecting(json!({"rack": "b"})), b),
        (json!({}), requiring(zoned("NotIn", "a")), b),
        (json!({}), json!({"spec": {"volumes": [{"persistentVolumeClaim": {"claimName": "data"}}]}}), b),
        // No node fits yet, and an autoscaler may add one.
        (json!({}), selecting(json!({"rack": "new", ZONE_LABEL: "b"})), b),
        (json!({}), requiring(zoned("In", "c")), "denied: the pod's node affinity or volumes exclude"),
        (json!({"unschedulable": true}), json!({}), b),
        (tainted("PreferNoSchedule"), json!({}), a),
        (tainted("NoSchedule"), json!({}), b),
        (tainted("NoSchedule"), tolerating(json!({"operator": "Exists"})), a),
        (tainted("NoSchedule"), tolerating(json!({"key": "gpu", "value": "yes"})), a),
        (tainted("NoSchedule"), tolerating(json!({"key": "gpu", "value": "no"})), b),
        (tainted("NoSchedule"), tolerating(json!({"key": "arm", "operator": "Exists"})), b),
        (tainted("NoSchedule"), tolerating(json!({"operator": "Exists", "effect": "NoExecute"})), b),
    ] {
        let mut index = cluster("kube-ovn", "a1=99 b1=99");
        put(&mut index, "Node", "node-a", json!({"metadata": {"labels": {ZONE_LABEL: "a"}}, "spec": node_a}));
        put(&mut index, "PersistentVolumeClaim", "data", json!({"spec": {"volumeName": "disk"}}));
        let reach = json!({"required": {"nodeSelectorTerms": [zoned("In", "b")]}});
        put(&mut index, "PersistentVolume", "disk", json!({"spec": {"nodeAffinity": reach}}));
        let found = placed(&index, &pod);
        assert!(found.starts_with(expected), "{node_a} {pod}: {found}");
    }
}

#[test]
fn a_burst_of_pinned_pods_is_balanced_for_each_controller() {
    // A digit is a pod of that controller, and a letter the zone that it gets.
    for (subnets, controllers, expected) in [
        ("a1=9 b1=9 c1=9", "111111", "abcabc"),
        ("a1=9 b1=9", "1234", "abab"),
        ("a1=9 b1=9", "1221", "abab"),
        ("a1=9 b1=9", "1212", "abba"),
        ("a1=1 b1=9", "1111", "abbb"),
    ] {
        let (mut index, mut zones) = (cluster("kube-ovn", subnets), String::new());
        for (ticket, uid) in controllers.char_indices() {
            let pod = json!({"metadata": {"ownerReferences": [{"controller": true, "uid": uid}]}});
            let Placement { annotations, claims, .. } =
                place(&index, "ns", &pod, true, Turn::Admission).unwrap();
            zones += annotations[0].1.trim_end_matches('1');
            index.claims.reserve(
                Ticket::Created(Digest::of([ticket.to_string()])),
                claims,
                std::time::Instant::now(),
            );
        }
        assert_eq!(zones, expected, "{subnets} {controllers}");
    }
}

fn bound(index: &mut Index, annotations: &Value, uid: &str, node: &str) -> String {
    put(index, "Pod", "p", json!({"metadata": {"uid": "u", "annotations": annotations}}));
    match bind(index, "ns", &json!({"metadata": {"name": "p", "uid": uid}, "target": {"name": node}}), true) {
        Ok(placement) => shown(&placement),
        Err(Unbound::NotSeen(what)) => format!("unseen {what}"),
        Err(Unbound::NoAddress(_)) => "denied".into(),
    }
}

#[test]
fn a_binding_gets_the_pools_of_its_zone_most_free_first() {
    for (cni, subnets, expected) in [
        ("calico", "a1=2 a2=7 a3=0 a4=off b1=9", "from [a2,a1,a3]"),
        ("calico", "a1=0 b1=9", "denied"),
        ("calico", "a1=5 a6=0", "denied"),
        ("calico", "a1=5 a6=5", "from [a1] from [a6]"),
        ("none", "a1=off b1=9", "denied"),
        ("none", "a1=0 b1=9", "denied"),
        ("none", "a1=1", ""),
        ("spiderpool", "a1=0 a2=7", "from {ipv4:[a2,a1]}"),
        ("calico", "a1=off b1=9", "denied"),
        ("cilium", "a1=2 a2=7", "from a2"),
        ("cilium", "a1=2 a6=7", "from a1 from a6"),
        ("spiderpool", "a1=2 a6=7", "from {ipv4:[a1],ipv6:[a6]}"),
    ] {
        let found = bound(&mut cluster(cni, subnets), &json!({SPREAD_ANNOTATION: "shop"}), "u", "node-a");
        assert_eq!(found, expected, "{cni} {subnets}");
    }
}

#[test]
fn a_binding_is_denied_rather_than_left_to_a_default_pool() {
    let ours = json!({SPREAD_ANNOTATION: "shop"});
    let opted_out = json!({SPREAD_ANNOTATION: "shop", OPT_OUT_ANNOTATION: ""});
    for (annotations, uid, node, expected) in [
        (&ours, "u", "node-c", "denied"),
        (&ours, "u", "bare", "denied"),
        (&ours, "u", "new", "unseen node"),
        (&ours, "recreated", "node-a", "unseen pod"),
        (&opted_out, "u", "node-a", "from [a1]"),
        (&opted_out, "u", "node-c", ""),
        (&json!({}), "u", "node-a", ""),
        (&json!({SPREAD_ANNOTATION: "gone"}), "u", "node-a", ""),
        (&json!({SPREAD_ANNOTATION: "shop", IPV4_POOLS: "[]"}), "u", "node-a", ""),
    ] {
        assert_eq!(
            bound(&mut cluster("calico", "a1=5"), annotations, uid, node),
            expected,
            "{annotations} {node}"
        );
    }
}
