use serde_json::json;

use super::*;
use crate::controllers::subnets::{
    SPREAD_ANNOTATION,
    cni::{BACKENDS, WatchedKind},
    kinds::{SPREAD, SUBNET},
};

const IPV4_POOLS: &str = "cni.projectcalico.org/ipv4pools";

fn put(index: &mut Index, kind: &WatchedKind, name: &str, mut object: Value) {
    object["metadata"]["name"] = name.into();
    index.set(&kind.id("ns", name), Some((kind.reduce)(&object, index.backend).unwrap()));
}

/// The spread `shop` over subnets such as `a1=5` or `b6=off`, and a node `node-a` to `node-c` in each zone.
/// A subnet's letter is its zone, a 6 makes it IPv6, and the value is its free addresses.
fn cluster(cni: &str, subnets: &str) -> Index {
    let mut index = Index::new(BACKENDS.iter().find(|backend| backend.name == cni).unwrap());
    // So that a Subnet's status gives its free addresses, whatever the backend.
    index.is_offline = true;
    let mut listed = json!({});
    for (name, free) in subnets.split(' ').filter_map(|entry| entry.split_once('=')) {
        let (zone, number) = name.split_at(1);
        let cidr = if number == "6" {
            format!("fd0{zone}::/64")
        } else {
            format!("10.{}.{number}.0/24", zone.as_bytes()[0])
        };
        let spec = json!({"availabilityZone": zone, "cidr": cidr, "disabled": free == "off"});
        let status = json!({"enable": true, "availableIPNum": free.parse().unwrap_or(9)});
        put(&mut index, &SUBNET, name, json!({"spec": spec, "status": status}));
        listed[name] = json!({});
    }
    put(&mut index, &SPREAD, "shop", json!({"spec": {"subnets": listed, "enablePodTopologySpread": true}}));
    for zone in ["a", "b", "c"] {
        put(
            &mut index,
            &NODE,
            &format!("node-{zone}"),
            json!({"metadata": {"labels": {ZONE_LABEL: zone, "rack": zone}}}),
        );
    }
    put(&mut index, &NODE, "bare", json!({}));
    index
}

/// What the pod gets, in words. Empty if it is left alone.
fn shown(placement: &Placement) -> String {
    let mut words: Vec<String> = placement.spread.iter().map(|(name, _)| name.to_string()).collect();
    words.extend((!placement.zones.is_empty()).then(|| format!("in {}", placement.zones.join("+"))));
    words.extend(placement.annotations.iter().map(|(_, pools)| format!("from {}", pools.replace('"', ""))));
    let flags = [
        (placement.scheduler_spreads, "evenly"),
        (!placement.warnings.is_empty(), "warned"),
        (placement.provisional, "provisional"),
    ];
    words.extend(flags.iter().filter(|(is_set, _)| *is_set).map(|(_, word)| word.to_string()));
    words.join(" ")
}

fn placed(index: &Index, pod: &Value) -> String {
    place(index, "ns", pod, true).map_or_else(|why| format!("denied: {why}"), |placement| shown(&placement))
}

fn annotated(key: &str, value: &str) -> Value {
    json!({"metadata": {"annotations": {key: value}}})
}

fn requiring(term: Value) -> Value {
    let required = json!({"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}});
    json!({"spec": {"affinity": {"nodeAffinity": required}}})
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
        let mut index = Index::new(BACKENDS[0]);
        for (name, (priority, year, app)) in ["first", "second"].into_iter().zip(spreads) {
            let metadata = json!({"creationTimestamp": format!("{year}-01-01T00:00:00Z")});
            let spec = json!({"priority": priority, "selector": {"matchLabels": {"app": app}}});
            put(&mut index, &SPREAD, name, json!({"metadata": metadata, "spec": spec}));
        }
        let pod = json!({"metadata": {"labels": {"app": "web"}}});
        let found =
            ["ns", "default"].map(|namespace| select(&index, namespace, &pod).map(|(id, _)| id.name()));
        assert_eq!(found, [expected, None], "{spreads:?}");
    }
}

#[test]
fn a_pod_gets_the_zones_that_have_room() {
    let denied = "denied: PodSubnetTopologySpread ns/shop has no enabled subnet";
    for (cni, subnets, expected, room) in [
        ("none", "a1=5 b1=1", "shop in a+b evenly", true),
        ("none", "a1=0 b1=1", "shop in b evenly", true),
        ("none", "a1=0 a2=1 b1=off", "shop in a evenly", true),
        ("none", "a1=0 b1=0 c1=off", "shop in a+b evenly warned", false),
        ("none", "a1=off b1=off", &format!("{denied} (a1: Disabled, b1: Disabled)"), false),
        ("calico", "a1=5 a6=5 b1=5", "shop in a evenly", true),
        ("calico", "a1=5 a6=0 b1=5 b6=5", "shop in b evenly", true),
        ("calico", "a1=5 a6=0 b1=0 b6=5", "shop in a+b evenly warned", false),
        (
            "calico",
            "a1=5 a6=off",
            &format!("{denied} (a1: its zone lacks a subnet of the other address family, a6: Disabled)"),
            false,
        ),
        ("kube-ovn", "a1=0 b1=2 b2=7", "shop in b from b2", true),
        ("kube-ovn", "a1=0", "shop in a from a1 warned", false),
    ] {
        let index = cluster(cni, subnets);
        let found = (&*placed(&index, &json!({})), has_room(&index, index.spread("ns", "shop").unwrap()));
        assert_eq!(found, (expected, room), "{cni} {subnets}");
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
        ("kube-ovn", annotated("ovn.kubernetes.io/ip_address", "10.98.1.7"), "shop in b warned"),
        ("cilium", annotated(IPV4_POOLS, r#"["b1"]"#), "shop in a+b evenly"),
    ] {
        assert_eq!(placed(&cluster(cni, "a1=5 b1=5"), &pod), expected, "{cni} {pod}");
    }
}

#[test]
fn scheduling_rules_are_given_only_where_they_are_asked_for() {
    let (mut index, pod) = (cluster("none", "a1=5"), json!({}));
    assert_eq!(shown(&place(&index, "ns", &pod, false).unwrap()), "shop");
    put(&mut index, &SPREAD, "shop", json!({"spec": {"subnets": {"a1": {}, "missing": {}}}}));
    assert_eq!(placed(&index, &pod), "shop in a");
}

#[test]
fn address_lists_need_cce() {
    for (cni, kind, is_denied) in [
        ("cce", "Fixed", false),
        ("none", "Fixed", true),
        ("calico", "Manual", true),
        ("calico", "Elastic", false),
    ] {
        let mut index = cluster(cni, "a1=5");
        put(&mut index, &SPREAD, "shop", json!({"spec": {"subnets": {"a1": {"type": kind}}}}));
        assert_eq!(placed(&index, &json!({})).starts_with("denied"), is_denied, "{cni} {kind}");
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
        let mut index = cluster("kube-ovn", "a1=5 b1=5");
        put(&mut index, &NODE, "node-a", json!({"metadata": {"labels": {ZONE_LABEL: "a"}}, "spec": node_a}));
        put(&mut index, &CLAIM, "data", json!({"spec": {"volumeName": "disk"}}));
        let reach = json!({"required": {"nodeSelectorTerms": [zoned("In", "b")]}});
        put(&mut index, &VOLUME, "disk", json!({"spec": {"nodeAffinity": reach}}));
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
            let placement = place(&index, "ns", &pod, true).unwrap();
            zones += &placement.zones.concat();
            let reservation = placement.reservation.unwrap();
            index.reservations.reserve(&ticket.to_string(), reservation, std::time::Instant::now());
        }
        assert_eq!(zones, expected, "{subnets} {controllers}");
    }
}

fn bound(index: &mut Index, annotations: &Value, uid: &str, node: &str) -> String {
    put(index, &POD, "p", json!({"metadata": {"uid": "u", "annotations": annotations}}));
    match bind(index, "ns", &json!({"metadata": {"name": "p", "uid": uid}, "target": {"name": node}}), true) {
        Ok(placement) => shown(&placement),
        Err(Unbound::NotSeen(what)) => format!("unseen {what}"),
        Err(Unbound::NoSubnet(_)) => "denied".into(),
    }
}

#[test]
fn a_binding_gets_the_pools_of_its_zone_most_free_first() {
    for (cni, subnets, expected) in [
        ("calico", "a1=2 a2=7 a3=0 a4=off b1=9", "from [a2,a1]"),
        ("calico", "a1=0 b1=9", "from [a1]"),
        ("calico", "a1=5 a6=0", "from [a1] from [a6]"),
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
