//! What the unit tests of this module build their clusters from.

use serde_json::{Value, json};

use super::{
    SPREAD_ANNOTATION, ZONE_LABEL,
    cni::{BACKENDS, SPIDERPOOL_CAP, WatchedKind},
    index::Index,
    kinds::{OWN_KINDS, foreign_kinds},
};

pub fn index(cni: &str) -> Index {
    Index::new(BACKENDS.iter().find(|backend| backend.name == cni).unwrap(), SPIDERPOOL_CAP)
}

/// One of the backend's kinds, by its name. Kube-OVN's Subnet is `Pool`, as is every backend's pool.
pub fn kind(index: &Index, name: &str) -> Option<WatchedKind> {
    if name == "Pool" {
        return index.backend.pools().map(|pools| pools.sources[0]);
    }
    OWN_KINDS.into_iter().chain(foreign_kinds(index.backend)).find(|watched| watched.kind.1 == name)
}

/// In the namespace `ns`. A null deletes it, and a kind that the backend does not have is passed over.
pub fn put(index: &mut Index, kind_name: &str, name: &str, object: Value) {
    let Some(kind) = kind(index, kind_name) else { return };
    let named = with(object.clone(), json!({"metadata": {"namespace": "ns", "name": name}}));
    let record = if object.is_null() { None } else { (kind.reduce)(&named, index.backend) };
    index.set(&kind.id("ns", name), record);
}

pub fn with(mut object: Value, patch: Value) -> Value {
    json_patch::merge(&mut object, &patch);
    object
}

pub fn node(zone: &str) -> Value {
    json!({"metadata": {"labels": {ZONE_LABEL: zone, "rack": zone}}})
}

pub fn requiring(term: Value) -> Value {
    let required = json!({"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}});
    json!({"spec": {"affinity": {"nodeAffinity": required}}})
}

/// An unbound pod that `shop` has sent to zones such as `a+b`.
pub fn sent_to(zones: &str) -> Value {
    let within = json!({"key": ZONE_LABEL, "operator": "In", "values": zones.split('+').collect::<Vec<_>>()});
    with(
        requiring(json!({"matchExpressions": [within]})),
        json!({"metadata": {"annotations": {SPREAD_ANNOTATION: "shop"}}}),
    )
}

pub fn owned(pod: Value, kind: &str, uid: &str) -> Value {
    with(pod, json!({"metadata": {"ownerReferences": [{"controller": true, "kind": kind, "uid": uid}]}}))
}

pub fn unschedulable(pod: Value, message: &str) -> Value {
    let condition =
        json!({"type": "PodScheduled", "status": "False", "reason": "Unschedulable", "message": message});
    with(pod, json!({"status": {"conditions": [condition]}}))
}

/// The spread `shop` over subnets such as `a1=5`, `b6=off` or `c1=gone`, and a node `node-a` to `node-c` in each
/// zone. A subnet's letter is its zone, a 6 makes it IPv6, and the value is its free addresses.
pub fn cluster(cni: &str, subnets: &str) -> Index {
    let (mut index, mut listed) = (index(cni), json!({}));
    for (name, free) in subnets.split(' ').filter_map(|entry| entry.split_once('=')) {
        listed[name] = json!({});
        let (zone, number) = name.split_at(1);
        let cidr = if number == "6" {
            format!("fd0{zone}::/118")
        } else {
            format!("10.{}.{number}0.0/23", zone.as_bytes()[0])
        };
        let object = |reserved: i64| {
            let spec = json!({"availabilityZone": zone, "cidr": cidr, "disabled": free == "off", "reserved": reserved});
            json!({"spec": spec, "status": {"enable": true, "availableIPNum": free.parse().unwrap_or(9)}})
        };
        if free != "gone" {
            let family = if number == "6" { "ipv6" } else { "ipv4" };
            let spec = json!({"cidr": cidr, family: {"cidrs": [cidr]}, "cidrBlock": cidr, "subnet": cidr});
            put(&mut index, "Pool", name, json!({"spec": spec, "status": {"totalIPCount": 500}}));
            put(&mut index, "Subnet", name, object(0));
            let surplus = index.subnet_status(name).unwrap().available_ip_num - free.parse().unwrap_or(9);
            put(&mut index, "Subnet", name, object(surplus));
        }
    }
    put(
        &mut index,
        "PodSubnetTopologySpread",
        "shop",
        json!({"spec": {"subnets": listed, "enablePodTopologySpread": true}}),
    );
    for zone in ["a", "b", "c"] {
        put(&mut index, "Node", &format!("node-{zone}"), node(zone));
    }
    put(&mut index, "Node", "bare", json!({}));
    index
}
