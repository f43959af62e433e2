use proptest::prelude::*;
use serde_json::{Value, json};

use super::*;
use crate::controllers::subnets::{SPREAD_ANNOTATION, TICKET_ANNOTATION, cni::BACKENDS, kinds::POD};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Kind {
    Pod,
    Block,
    Pool,
    Subnet,
}

/// An object with its name; null for a deletion.
type Change = (Kind, &'static str, Value);

fn index(cni: &str, changes: &[Change]) -> Index {
    let mut index = Index::new(BACKENDS.iter().find(|backend| backend.name == cni).unwrap());
    changes.iter().for_each(|change| apply(&mut index, change));
    index
}

/// A kind that the backend does not have is passed over.
fn apply(index: &mut Index, (kind, name, object): &Change) {
    let sources = index.backend.pools().map_or(&[][..], |pools| pools.sources);
    let source = match kind {
        Kind::Pod => Some(POD),
        Kind::Block => sources.get(1).copied(),
        Kind::Pool => sources.first().copied(),
        Kind::Subnet => Some(SUBNET),
    };
    let Some(source) = source else { return };
    let record = (!object.is_null()).then(|| {
        let mut object = object.clone();
        object["metadata"]["name"] = json!(name);
        (source.reduce)(&object, index.backend).unwrap()
    });
    index.set(&source.id("ns", name), record);
}

fn subnet(name: &'static str, cidr: &str) -> Change {
    (Kind::Subnet, name, json!({"spec": {"availabilityZone": "a", "cidr": cidr}}))
}

/// It has the fields of every CNI's pool. Those that keep a count say that 5 addresses are free.
fn pool(name: &'static str, cidr: &str) -> Change {
    let spec = json!({"cidr": cidr, "ipv4": {"cidrs": [cidr]}, "cidrBlock": cidr, "subnet": cidr});
    let status = json!({"v4availableIPs": 5, "totalIPCount": 14, "allocatedIPCount": 9});
    (Kind::Pool, name, json!({"spec": spec, "status": status}))
}

fn pod(name: &'static str, address: &str) -> Change {
    (Kind::Pod, name, json!({"status": {"podIP": address, "podIPs": [{"ip": address}]}}))
}

fn block(name: &'static str, cidr: &str) -> Change {
    (Kind::Block, name, json!({"spec": {"cidr": cidr, "allocations": [0, null, 1, 2]}}))
}

fn with((kind, name, mut object): Change, patch: Value) -> Change {
    json_patch::merge(&mut object, &patch);
    (kind, name, object)
}

fn pinned(pod: Change, pool: &str) -> Change {
    with(
        pod,
        json!({"metadata": {"annotations": {SPREAD_ANNOTATION: "shop", "ovn.kubernetes.io/logical_switch": pool}}}),
    )
}

fn reservation(pool: &str) -> Reservation {
    Reservation { namespace: "ns".into(), spread: "shop".into(), owner: String::new(), pool: pool.into() }
}

#[test]
fn each_backend_counts_free_addresses_in_its_own_way() {
    let (range, one) = ("10.0.0.0/28", pod("p", "10.0.0.2"));
    let described = json!({"status": {"enable": true, "availableIPNum": 40}});
    for (cni, changes, free) in [
        ("none", vec![], 14),
        ("none", vec![one.clone()], 13),
        ("none", vec![subnet("s", "fd00::/64")], 1 << 53),
        ("cilium", vec![one.clone(), pod("q", "10.0.0.3"), pod("far", "10.0.0.16")], 14),
        ("cilium", vec![one.clone(), one.clone()], 15),
        ("cilium", vec![one.clone(), (Kind::Pod, "p", Value::Null)], 16),
        ("cilium", vec![one.clone(), with(one.clone(), json!({"status": {"phase": "Succeeded"}}))], 16),
        ("cilium", vec![with(one.clone(), json!({"spec": {"hostNetwork": true}}))], 16),
        ("cilium", vec![pod("p", "10.0.0.17"), pool("s", "10.0.0.0/27")], 31),
        ("cilium", vec![pool("s", "10.0.0.2/32"), one.clone(), pod("q", "10.0.0.2")], 0),
        (
            "cilium",
            vec![pool("t", "10.1.0.0/24"), with(subnet("s", ""), json!({"spec": {"pool": "t"}}))],
            256,
        ),
        ("calico", vec![one.clone(), block("b", "10.0.0.0/30"), block("far", "10.0.1.0/30")], 13),
        ("spiderpool", vec![one.clone()], 5),
        ("kube-ovn", vec![one.clone()], 5),
        ("cce", vec![with(subnet("s", range), described), one.clone()], 40),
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
        ("calico", vec![its_pool.clone(), (Kind::Pool, "s", Value::Null)], "PoolNotFound"),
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
    assert_eq!((index.all(&POD).count(), index.usable("s").unwrap().free), (1, 15));
}

#[test]
fn an_admitted_pod_counts_once_before_and_after_it_appears() {
    let mut index = index("kube-ovn", &[subnet("s", ""), pool("s", "10.0.0.0/28")]);
    let counts =
        |index: &Index| (index.reservations.load(&reservation("s")), index.usable("s").unwrap().free);
    index.reservations.reserve("t", reservation("s"), std::time::Instant::now());
    assert_eq!(counts(&index), ([1, 1], 4));
    apply(
        &mut index,
        &with(pinned(pod("p", ""), "s"), json!({"metadata": {"annotations": {TICKET_ANNOTATION: "t"}}})),
    );
    assert_eq!(counts(&index), ([1, 1], 5));
}

/// Few names and overlapping ranges, so that changes meet.
fn any_change() -> impl Strategy<Value = Change> {
    let name = || prop::sample::select(&["s", "t", "u"][..]);
    let range = prop::sample::select(&["10.0.0.0/28", "10.0.0.16/28", "10.0.0.0/27", "10.0.0.0/31"][..]);
    (0..6, name(), name(), range, 0..34, prop::bool::weighted(0.2)).prop_map(
        |(kind, name, other, range, host, is_gone)| {
            let pod = pinned(pod(name, &format!("10.0.0.{host}")), other);
            let change = match kind {
                0 => with(subnet(name, range), json!({"spec": {"pool": other}})),
                1 => pool(name, range),
                2 => block(name, range),
                3 => with(pod, json!({"status": {"phase": "Failed"}})),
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
                ["s", "t", "u"].map(|name| (index.subnet_status(name), index.reservations.load(&reservation(name))))
            };
            prop_assert_eq!(counts(&changes), counts(&last), "{}", backend.name);
        }
    }
}
