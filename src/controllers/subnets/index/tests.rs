use proptest::prelude::*;
use serde_json::{Value, json};

use super::*;
use crate::controllers::subnets::{SPREAD_ANNOTATION, cni::BACKENDS, fixtures, fixtures::put};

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

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn counts_that_follow_each_change_equal_a_rebuild_from_scratch(changes in prop::collection::vec(any_change(), 1..50)) {
        // Subnets sort last, so the rebuild counts each in one pass over everything else.
        let last: BTreeMap<_, _> = changes.iter().map(|change| ((change.0, change.1), change.clone())).collect();
        let last: Vec<Change> = last.into_values().filter(|change| !change.2.is_null()).collect();
        for backend in BACKENDS {
            let counts = |changes: &[Change]| {
                let index = index(backend.name, changes);
                let claims: HashMap<_, _> = index.claims.open().map(|(claim, pods)| (claim.clone(), pods)).collect();
                (["s", "t", "u"].map(|name| index.subnet_status(name)), claims)
            };
            prop_assert_eq!(counts(&changes), counts(&last), "{}", backend.name);
        }
    }
}
