use proptest::prelude::*;
use serde_json::{Value, json};

use super::*;
use crate::controllers::subnets::{
    SPREAD_ANNOTATION,
    claims::{Claim, Hold},
    cni::BACKENDS,
    fixtures,
    fixtures::{owned, put, sent_to, unschedulable},
    room::{Applicant, Zones},
};

/// A kind, a name and the object; null for a deletion.
type Change = (&'static str, &'static str, Value);

fn index(cni: &str, changes: &[Change]) -> Index {
    let mut index = fixtures::index(cni);
    changes.iter().for_each(|(kind, name, object)| put(&mut index, kind, name, object.clone()));
    index
}

fn subnet(name: &'static str, cidr: &str) -> Change {
    ("Subnet", name, json!({"spec": {"availabilityZone": "a", "cidr": cidr}}))
}

/// It has the fields of every CNI's pool. Those that keep a count say that 1 address is used and 5 are free.
fn pool(name: &'static str, cidr: &str) -> Change {
    let spec =
        json!({"cidr": cidr, "ipv4": {"cidrs": [cidr], "maskSize": 29}, "cidrBlock": cidr, "subnet": cidr});
    let status = json!({"v4availableIPs": 5, "v4usingIPs": 1, "totalIPCount": 6, "allocatedIPCount": 1});
    ("Pool", name, json!({"spec": spec, "status": status}))
}

fn pod(name: &'static str, address: &str) -> Change {
    let annotations = json!({SPREAD_ANNOTATION: "shop", "ovn.kubernetes.io/logical_switch": "s"});
    (
        "Pod",
        name,
        json!({"metadata": {"annotations": annotations}, "status": {"podIP": address, "podIPs": [{"ip": address}]}}),
    )
}

fn block(name: &'static str, cidr: &str) -> Change {
    ("IPAMBlock", name, json!({"spec": {"cidr": cidr, "allocations": [0, null, 1, 2]}}))
}

fn with((kind, name, object): Change, patch: Value) -> Change {
    (kind, name, fixtures::with(object, patch))
}

#[test]
fn everything_that_takes_an_address_or_keeps_one_from_pods_is_counted() {
    let (range, one, two) = ("10.0.0.0/28", pod("p", "10.0.0.2"), pod("q", "10.0.0.3"));
    let subnet_with = |spec: Value| with(subnet("s", range), json!({"spec": spec}));
    let pool_with = |patch: Value| with(pool("s", range), patch);
    let spec = |kind, spec: Value| (kind, "x", json!({"spec": spec}));
    let dual = json!({"status": {"podIPs": [{"ip": "10.0.0.2"}, {"ip": "fd00::2"}]}});
    let node = ("Node", "n", json!({"status": {"addresses": [{"address": "10.0.0.9"}, {"address": "n"}]}}));
    let assigned = with(
        pod("p", ""),
        json!({"metadata": {"annotations": {"cni.projectcalico.org/podIPs": "10.0.0.9/32"}}}),
    );
    let kept_back = json!([{"reservedRanges": [{"start": "10.0.0.9", "end": "10.0.0.9"}]}]);
    let large = |used| json!({"spec": {"subnet": "10.0.0.0/16"}, "status": {"totalIPCount": 60000, "allocatedIPCount": used}});
    let ip = |subnet| spec("IP", json!({"subnet": subnet, "ipAddress": "10.0.0.3"}));
    for (cni, changes, free) in [
        ("none", vec![], 13),
        ("none", vec![subnet("s", "10.0.0.0/29")], 5),
        ("none", vec![subnet_with(json!({"reserved": 0}))], 14),
        ("none", vec![subnet_with(json!({"reserved": 99}))], 0),
        ("none", vec![one.clone(), node], 11),
        ("none", vec![subnet_with(json!({"ipv6CIDR": "fd00::/64"})), with(one.clone(), dual)], 12),
        ("none", vec![subnet("s", "fd00::/64")], 1 << 53),
        ("none", vec![one.clone(), one.clone(), pod("far", "10.0.0.16")], 12),
        ("none", vec![one.clone(), ("Pod", "p", Value::Null)], 13),
        ("none", vec![one.clone(), with(one.clone(), json!({"status": {"phase": "Succeeded"}}))], 13),
        (
            "none",
            vec![with(one.clone(), json!({"metadata": {"deletionTimestamp": "2026-01-01T00:00:00Z"}}))],
            12,
        ),
        ("none", vec![with(one.clone(), json!({"spec": {"hostNetwork": true}}))], 13),
        ("cilium", vec![one.clone(), two.clone()], 10),
        ("cilium", vec![pool_with(json!({"spec": {"allowFirstIP": true}}))], 14),
        ("cilium", vec![pool_with(json!({"spec": {"ipv4": {"maskSize": 31}}}))], 16),
        ("cilium", vec![pool_with(json!({"spec": {"ipv4": {"pool": kept_back}}}))], 6),
        (
            "cilium",
            vec![pool_with(json!({"spec": {"ipv4": {"cidrs": ["10.0.0.0/24"], "maskSize": 27}}}))],
            240,
        ),
        (
            "cilium",
            vec![spec(
                "CiliumNode",
                json!({"addresses": [{"ip": "10.0.0.4"}], "health": {"ipv4": "10.0.0.5"}}),
            )],
            10,
        ),
        ("cilium", vec![pod("p", "10.0.0.17"), pool("s", "10.0.0.0/27")], 23),
        ("cilium", vec![pool("t", "10.1.0.0/24"), subnet_with(json!({"pool": "t", "reserved": 2}))], 190),
        ("calico", vec![one.clone(), block("b", "10.0.0.0/30"), block("far", "10.0.1.0/30")], 13),
        ("calico", vec![assigned], 15),
        (
            "calico",
            vec![one.clone(), spec("IPReservation", json!({"reservedCIDRs": ["10.0.0.0/30", "10.0.0.9"]}))],
            11,
        ),
        ("spiderpool", vec![one.clone()], 5),
        ("spiderpool", vec![one.clone(), two.clone()], 4),
        ("spiderpool", vec![one.clone(), spec("SpiderReservedIP", json!({"ips": ["10.0.0.2-10.0.0.4"]}))], 3),
        (
            "spiderpool",
            vec![pool_with(json!({"spec": {"ips": ["10.0.0.8-10.0.0.13"]}})), one.clone(), two.clone()],
            5,
        ),
        ("spiderpool", vec![pool_with(large(4990))], 10),
        ("spiderpool", vec![pool_with(large(5000))], 0),
        ("kube-ovn", vec![one.clone()], 5),
        ("kube-ovn", vec![one.clone(), ip("s")], 4),
        ("kube-ovn", vec![one.clone(), ip("other-vpc")], 5),
        (
            "kube-ovn",
            vec![one.clone(), spec("IPPool", json!({"subnet": "s", "ips": ["10.0.0.2..10.0.0.4"]}))],
            3,
        ),
        (
            "kube-ovn",
            vec![pool_with(json!({"spec": {"excludeIps": ["10.0.0.1..10.0.0.4"]}, "status": null}))],
            10,
        ),
        (
            "cce",
            vec![
                with(subnet("s", range), json!({"status": {"enable": true, "availableIPNum": 40}})),
                one.clone(),
            ],
            40,
        ),
    ] {
        let index = index(cni, &[&[subnet("s", range), pool("s", range)], &changes[..]].concat());
        let status = index.subnet_status("s").unwrap();
        assert_eq!((status.available_ip_num, status.has_no_more_ip), (free, free == 0), "{cni} {changes:?}");
    }
}

#[test]
fn a_subnet_that_is_not_enabled_says_why() {
    let (plain, its_pool) = (subnet("s", "10.0.0.0/28"), pool("s", "10.0.0.0/28"));
    let changed = |patch: Value| with(plain.clone(), patch);
    let disabled = || json!({"spec": {"disabled": true}});
    let deleted = json!({"metadata": {"deletionTimestamp": "2026-01-01T00:00:00Z"}});
    for (cni, changes, reason) in [
        ("none", vec![], ""),
        ("none", vec![changed(disabled())], "Disabled"),
        ("none", vec![changed(json!({"spec": {"availabilityZone": null}}))], "NoZone"),
        ("none", vec![subnet("s", "10.0.0.0/33")], "InvalidCIDR"),
        ("none", vec![changed(json!({"status": {"reason": "InvalidCIDR"}}))], ""),
        ("calico", vec![], "PoolNotFound"),
        ("calico", vec![changed(disabled())], "Disabled"),
        ("calico", vec![its_pool.clone()], ""),
        ("calico", vec![its_pool.clone(), ("Pool", "s", Value::Null)], "PoolNotFound"),
        ("calico", vec![with(its_pool.clone(), disabled())], "PoolDisabled"),
        ("cilium", vec![with(its_pool.clone(), deleted)], "PoolDisabled"),
        ("cce", vec![], "NotDescribed"),
        ("cce", vec![changed(json!({"status": {"reason": "NoSuchObject"}}))], "NoSuchObject"),
        ("cce", vec![changed(json!({"status": {"reason": "Disabled"}}))], ""),
    ] {
        let index = index(cni, &[std::slice::from_ref(&plain), &changes].concat());
        let status = index.subnet_status("s").unwrap();
        let found = (status.enable, &*status.reason, index.usable("s").err().unwrap_or_default());
        assert_eq!(found, (reason.is_empty(), reason, reason), "{cni} {changes:?}");
    }
}

#[test]
fn a_pool_is_found_by_its_name_its_range_or_an_address() {
    let index = index("calico", &[subnet("s", ""), pool("s", "10.0.0.0/28")]);
    for (named, zones) in
        [("s", &["a"][..]), ("10.0.0.0/28", &["a"]), ("10.0.0.9", &["a"]), ("10.0.0.16", &[]), ("t", &[])]
    {
        assert_eq!(index.zones_of_pool(named), zones, "{named}");
    }
}

#[test]
fn a_new_list_drops_what_it_lacks_of_that_kind_only() {
    let mut index = index(
        "cilium",
        &[subnet("s", ""), pool("s", "10.0.0.0/28"), pod("p", "10.0.0.2"), pod("q", "10.0.0.3")],
    );
    index.replace(&POD, vec![(POD.id("ns", "q"), index.get(&POD, "ns", "q").cloned())]);
    assert_eq!((index.all(&POD).count(), index.usable("s").unwrap().free), (1, 11));
}

#[test]
fn what_the_pods_of_one_controller_have_in_common_is_held_once_and_so_are_the_claims_of_like_spreads() {
    let mut index = fixtures::cluster("none", "a1=99");
    for (name, spread) in [("p", "shop"), ("q", "shop"), ("r", "other")] {
        put(&mut index, "PodSubnetTopologySpread", spread, json!({"spec": {"subnets": {"a1": {}}}}));
        let annotations = json!({SPREAD_ANNOTATION: spread, "mainstay.dev/admission": name});
        let metadata = json!({"uid": name, "resourceVersion": name, "annotations": annotations});
        put(&mut index, "Pod", name, fixtures::with(sent_to("a"), json!({"metadata": metadata})));
    }
    let [p, q] = ["p", "q"].map(|name| index.pod("ns", name).unwrap().pending.as_ref().unwrap());
    assert!(std::ptr::eq(&*p.needs, &*q.needs));
    assert_eq!(
        index.claims.totals().in_zone("a").map(|(_, demand)| demand.scheduling).collect::<Vec<_>>(),
        [3]
    );
}

/// Few names and overlapping ranges, so that changes meet.
fn any_change() -> impl Strategy<Value = Change> {
    let name = || prop::sample::select(&["s", "t", "u"][..]);
    let range = prop::sample::select(&["10.0.0.0/28", "10.0.0.16/28", "10.0.0.0/27", "10.0.0.0/31"][..]);
    (0..10, name(), name(), range, 0..34, prop::bool::weighted(0.2)).prop_map(
        |(kind, name, other, range, host, is_gone)| {
            let address = format!("10.0.0.{host}");
            let pod = with(
                pod(name, &address),
                json!({"metadata": {"annotations": {"ovn.kubernetes.io/logical_switch": other}}}),
            );
            let change = match kind {
                0 => with(subnet(name, range), json!({"spec": {"pool": other}})),
                1 => with(
                    pool(name, range),
                    json!({"status": {"allocatedIPs": json!({address: {}}).to_string()}}),
                ),
                2 => block(name, range),
                3 => with(pod, json!({"status": {"phase": "Failed"}})),
                4 => with(pod, json!({"spec": {"nodeName": other}, "status": null})),
                5 => ("IPReservation", name, json!({"spec": {"reservedCIDRs": [address]}})),
                6 => ("IP", name, json!({"spec": {"subnet": other, "ipAddress": address}})),
                _ => pod,
            };
            if is_gone { with(change, Value::Null) } else { change }
        },
    )
}

/// Spreads, nodes and waiting pods, which refer to each other in any order.
fn any_waiting_change() -> impl Strategy<Value = Change> {
    let name = || prop::sample::select(&["s", "t", "u"][..]);
    let zones = prop::sample::select(&["a", "b", "a+b"][..]);
    (0..7, [name(), name(), name()], zones, 0..4usize, prop::bool::weighted(0.15)).prop_map(
        |(kind, [name, other, third], zones, choice, is_gone)| {
            let expression = |operator| json!({"matchExpressions": [{"key": "app", "operator": operator, "values": [other, third]}]});
            let selectors = [Value::Null, json!({"matchLabels": {"app": other, "tier": third}}), expression("In"), expression("NotIn")];
            let spec = json!({"subnets": {other: {}, third: {}}, "selector": selectors[choice]});
            let metadata = json!({"labels": {"app": other, "tier": third}, "annotations": {SPREAD_ANNOTATION: third}});
            let pod = fixtures::with(owned(sent_to(zones), "ReplicaSet", other), json!({"metadata": metadata}));
            let pod_name = ["p", "q", "r", "s"][choice];
            let change = match kind {
                0 | 1 => ("PodSubnetTopologySpread", name, json!({"spec": spec})),
                2 => ("Node", name, fixtures::node(zones)),
                3 => ("Pod", pod_name, unschedulable(pod, "no CPU")),
                4 => with(("Pod", pod_name, pod), json!({"spec": {"nodeName": name}})),
                _ => ("Pod", pod_name, pod),
            };
            if is_gone { with(change, Value::Null) } else { change }
        },
    )
}

/// Pods that are being scheduled, parked ones of the controller `s` and of others, and bound ones, by a walk over
/// every pod. `ours` are the applicant's subnets in the zone.
fn walked_demand(index: &Index, zone: &str, ours: &[&String]) -> [i64; 4] {
    let shares = |spread: &ObjectId| {
        let theirs = index.spread("ns", spread.name());
        theirs
            .is_some_and(|theirs| ours.iter().any(|subnet| theirs.object.spec.subnets.contains_key(*subnet)))
    };
    let mut demand = [0; 4];
    for claim in index.all(&POD).flat_map(|(id, pod)| claims::of_pod(id, as_pod(pod).unwrap(), index.backend))
    {
        let position = match claim {
            Claim::Zone { spread, zone: held, hold } if held == zone && shares(&spread) => match hold {
                Hold::Scheduling => 0,
                Hold::Parked(owner) => 1 + usize::from(owner != "s"),
            },
            Claim::Address { spread, node, .. }
                if index.zone_of(&node) == Some(zone) && spread.as_ref().is_none_or(shares) =>
            {
                3
            }
            _ => continue,
        };
        demand[position] += 1;
    }
    demand
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn the_sums_of_claims_and_the_members_of_a_spread_equal_a_walk_over_every_pod(
        changes in prop::collection::vec(any_waiting_change(), 1..40),
        cni in prop::sample::select(&["none", "cce"][..]),
    ) {
        let subnets = [("s", "a"), ("t", "a"), ("u", "b")].map(|(name, zone)| {
            let status = json!({"enable": true, "availableIPNum": 50});
            with(subnet(name, "10.0.0.0/24"), json!({"spec": {"availabilityZone": zone}, "status": status}))
        });
        let index = index(cni, &[&subnets[..], &changes].concat());
        let pods: Vec<_> = index.all(&POD).map(|(id, pod)| (id, as_pod(pod).unwrap())).collect();
        for (id, spread) in index.spreads("ns") {
            let selects = |pod: &Pod| spread.selector.as_ref().unwrap().matches(|key| pod.labels.get(key));
            for (_, pod) in &pods {
                let found = index.members.selecting("ns", &pod.labels).into_iter().filter(|other| *other == id).count();
                prop_assert_eq!(found, usize::from(selects(pod)));
            }
            prop_assert_eq!(index.members.selected_count(id), pods.iter().filter(|(_, pod)| selects(pod)).count() as i64);
            let placed = pods.iter().filter(|(_, pod)| *pod.placed.as_ref().unwrap().spread == *id.name());
            prop_assert!(index.members.placed_by(id).eq(placed.map(|(id, _)| *id)));

            let applicant = Applicant { namespace: "ns", owner: "s", ..Applicant::default() };
            let unclaimed = Zones::unclaimed(&index, spread, applicant);
            for (name, zone) in Zones::of(&index, spread, applicant).0 {
                let ours: Vec<_> = spread.object.spec.subnets.keys().filter(|subnet| index.usable(subnet).unwrap().zone == name).collect();
                let summed = [zone.scheduling, zone.parked_siblings, zone.parked_others, unclaimed.0[name].free - zone.free];
                prop_assert_eq!(summed, walked_demand(&index, name, &ours), "{} in {}", id, name);
            }
        }
    }

    #[test]
    fn counts_that_follow_each_change_equal_a_rebuild_from_scratch(changes in prop::collection::vec(any_change(), 1..50)) {
        // Subnets sort last, so the rebuild counts each in one pass over everything else.
        let last: BTreeMap<_, _> = changes.iter().map(|change| ((change.0, change.1), change.clone())).collect();
        let last: Vec<Change> = last.into_values().filter(|change| !change.2.is_null()).collect();
        for backend in BACKENDS {
            let counts = |changes: &[Change]| {
                let index = index(backend.name, changes);
                let claims: HashMap<_, _> = index.claims.open().map(|(claim, pods)| (claim.clone(), pods)).collect();
                ((["s", "t", "u"].map(|name| index.subnet_status(name)), claims), index)
            };
            let ((followed, index), (rebuilt, fresh)) = (counts(&changes), counts(&last));
            prop_assert_eq!((followed, index.claims.totals()), (rebuilt, fresh.claims.totals()), "{}", backend.name);
        }
    }
}
