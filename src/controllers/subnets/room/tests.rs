use serde_json::{Value, json};

use super::*;
use crate::{
    controllers::subnets::fixtures::{cluster, index, node, put, with},
    util::json::Json,
};

/// What zone `a` is sure of, and its barred nodes, for a pod with `app=shop` on the network `net/blue`.
fn room(index: &Index) -> String {
    let labels = Labels::of(&json!({"metadata": {"labels": {"app": "shop"}}}));
    let zones = Zones::of(
        index,
        index.spread("ns", "shop").unwrap(),
        Applicant { namespace: "ns", labels: Some(&labels), owner: "", network: "net/blue" },
    );
    zones
        .0
        .get("a")
        .map_or("none".into(), |zone| format!("{} {}", zone.free, zone.barred.join(" ")).trim().into())
}

/// Zone `a` has the nodes `node-a` and `second`, and the subnets `a1` and `a2`, of which `a2` is full.
fn zone_with_pool(cni: &str, spec: Value) -> Index {
    let mut index = cluster(cni, "a1=0 a2=0");
    put(&mut index, "Node", "second", with(node("a"), json!({"metadata": {"labels": {"rack": "2"}}})));
    put(&mut index, "Subnet", "a1", json!({"spec": {"availabilityZone": "a"}}));
    put(&mut index, "Pool", "a1", json!({"spec": spec, "status": {"totalIPCount": 9}}));
    index
}

fn bound(node: &str, key: &str, value: &str) -> Value {
    json!({"metadata": {"annotations": {key: value}}, "spec": {"nodeName": node}})
}

#[test]
fn a_cilium_node_has_only_its_own_blocks_and_those_that_nobody_has() {
    // Four blocks with two addresses each. The first two nodes' blocks, a third's, and pods.
    for (blocks, pods, expected) in [
        (["", "", ""], "", "6"),
        (["0", "4", "8"], "", "3"),
        (["0", "4", "8 12"], "", "2"),
        (["0 4", "", "8 12"], "", "4 second"),
        (["0 4", "", "8 12"], "1 2 5", "1 second"),
        (["0 4", "", "8 12"], "1 2 5 6", "0 node-a second"),
        (["0", "4", "8 12"], "1 node-a", "2 node-a"),
        // The pod that is on its way takes the last block.
        (["0", "", "8 12"], "1 2 second", "1 node-a"),
    ] {
        let mut index = zone_with_pool("cilium", json!({"ipv4": {"cidrs": ["10.0.0.0/28"], "maskSize": 30}}));
        for (node, blocks) in ["node-a", "second", "elsewhere"].into_iter().zip(blocks) {
            let cidrs: Vec<_> = blocks.split_whitespace().map(|first| format!("10.0.0.{first}/30")).collect();
            put(
                &mut index,
                "CiliumNode",
                node,
                json!({"spec": {"ipam": {"pools": {"allocated": [{"pool": "a1", "cidrs": cidrs}]}}}}),
            );
        }
        for pod in pods.split_whitespace() {
            let running = json!({"status": {"podIP": format!("10.0.0.{pod}")}});
            let is_running = pod.parse::<u8>().is_ok();
            put(
                &mut index,
                "Pod",
                pod,
                if is_running { running } else { bound(pod, "ipam.cilium.io/ipv4-pool", "a1") },
            );
        }
        assert_eq!(room(&index), expected, "{blocks:?} {pods}");
    }
}

#[test]
fn a_calico_node_borrows_unless_affinity_is_strict_or_it_has_too_many_blocks() {
    for (configuration, expected) in [
        (json!({}), "3"),
        (json!({"strictAffinity": true}), "3 node-a"),
        (json!({"maxBlocksPerHost": 1}), "3 node-a"),
    ] {
        let mut index = zone_with_pool("calico", json!({"cidr": "10.0.0.0/29", "blockSize": 30}));
        put(&mut index, "IPAMConfig", "default", json!({"spec": configuration}));
        for (node, cidr, allocations) in
            [("node-a", "10.0.0.0/30", json!([0, 1, 2, 3])), ("second", "10.0.0.4/30", json!([0]))]
        {
            put(
                &mut index,
                "IPAMBlock",
                node,
                json!({"spec": {"cidr": cidr, "affinity": format!("host:{node}"), "allocations": allocations}}),
            );
        }
        assert_eq!(room(&index), expected, "{configuration}");
    }
}

#[test]
fn a_spiderpool_pool_serves_only_its_namespaces_pods_and_nodes() {
    let labelled = |key: &str, value: &str| json!({"matchLabels": {key: value}});
    for (limits, expected) in [
        (json!({}), "9"),
        (json!({"namespaceName": ["other"]}), "0"),
        (json!({"namespaceName": ["ns"], "namespaceAffinity": labelled("team", "other")}), "9"),
        (json!({"namespaceAffinity": labelled("team", "ours")}), "9"),
        (json!({"namespaceAffinity": labelled("team", "other")}), "0"),
        (json!({"podAffinity": labelled("app", "shop")}), "9"),
        (json!({"podAffinity": labelled("app", "other")}), "0"),
        (json!({"podAffinity": {"matchExpressions": [{"key": "app", "operator": "?"}]}}), "0"),
        (json!({"multusName": ["red", "blue"]}), "9"),
        (json!({"multusName": ["net/blue"]}), "9"),
        (json!({"multusName": ["red", "other/blue"]}), "0"),
        (json!({"nodeName": ["second"]}), "9 node-a"),
        (json!({"nodeAffinity": labelled("rack", "a")}), "9 second"),
    ] {
        let mut index = zone_with_pool("spiderpool", with(json!({"subnet": "10.0.0.0/24"}), limits.clone()));
        put(&mut index, "Namespace", "ns", json!({"metadata": {"labels": {"team": "ours"}}}));
        assert_eq!(room(&index), expected, "{limits}");
    }
}

#[test]
fn a_pod_on_its_way_counts_once_against_the_pool_that_it_will_draw_from() {
    let pools = |named: &str| bound("node-a", "cni.projectcalico.org/ipv4pools", named);
    let spider = bound("node-a", "ipam.spidernet.io/ippool", r#"{"ipv4":["a1"]}"#);
    let known =
        json!({"allocatedIPCount": 1, "allocatedIPs": json!({"10.0.0.1": {"pod": "ns/p"}}).to_string()});
    for (cni, pool, pod, expected) in [
        ("calico", json!({}), pools(r#"["a1"]"#), "7"),
        ("calico", json!({}), pools(r#"["a2","a1"]"#), "7"),
        ("calico", json!({}), pools(r#"["10.0.0.0/29"]"#), "7"),
        ("calico", json!({}), pools(r#"["elsewhere"]"#), "8"),
        ("calico", json!({}), bound("node-a", "no", "pool"), "7"),
        ("calico", json!({}), bound("node-b", "no", "pool"), "8"),
        ("spiderpool", json!({}), bound("node-a", "no", "pool"), "8"),
        ("spiderpool", json!({}), spider.clone(), "7"),
        ("spiderpool", json!({"status": known}), spider, "7"),
    ] {
        let mut index = zone_with_pool(cni, json!({}));
        let spec = json!({"cidr": "10.0.0.0/29", "subnet": "10.0.0.0/29"});
        put(&mut index, "Pool", "a1", with(json!({"spec": spec, "status": {"totalIPCount": 8}}), pool));
        put(&mut index, "Pod", "p", pod.clone());
        assert_eq!(room(&index), expected, "{cni} {pod}");
    }
}

#[test]
fn cce_has_only_the_listed_addresses_that_no_endpoint_keeps() {
    let mut index = cluster("cce", "a1=99");
    let entry = json!({"type": "Manual", "ipv4": ["10.97.10.9"], "ipv4Range": ["10.97.10.0/30"]});
    put(&mut index, "PodSubnetTopologySpread", "shop", json!({"spec": {"subnets": {"a1": entry}}}));
    put(&mut index, "CCEEndpoint", "of-v1", json!({"spec": {"ip": "10.97.10.9"}}));
    put(
        &mut index,
        "CCEEndpoint",
        "of-v2",
        json!({"status": {"networking": {"addressing": [{"ip": "10.97.10.1"}]}}}),
    );
    assert_eq!(room(&index), "3");
}

/// `make test-counterparts` asks the real programs for addresses until they refuse.
#[test]
fn a_node_has_room_for_as_many_pods_as_the_real_ipam_went_on_to_serve() {
    let mut wrong = Vec::new();
    for (cni, file) in [
        ("calico", "calico"),
        ("calico", "calico-v3"),
        ("spiderpool", "spiderpool"),
        ("kube-ovn", "kube-ovn"),
    ] {
        let path = format!("{}/tests/data/recorded/{file}.jsonl", env!("CARGO_MANIFEST_DIR"));
        let lines = std::fs::read_to_string(path).unwrap();
        assert!(lines.lines().count() >= 8, "{file}");
        for line in lines.lines().map(|line| serde_json::from_str::<Value>(line).unwrap()) {
            let mut index = Index::new(index(cni).backend, 12);
            put(&mut index, "Node", "node-a", node("a"));
            put(&mut index, "PodSubnetTopologySpread", "shop", json!({"spec": {"subnets": {"a1": {}}}}));
            let objects = line["objects"].items();
            put(
                &mut index,
                "Subnet",
                "a1",
                json!({"spec": {"availabilityZone": "a", "pool": objects[0]["name"]}}),
            );
            put(&mut index, "Pool", objects[0]["name"].text(), objects[0].clone());
            for object in &objects[1..] {
                put(
                    &mut index,
                    object["kind"].text().trim_end_matches("uration"),
                    object["name"].text(),
                    object.clone(),
                );
            }
            let counted = room(&index).split(' ').next().unwrap().parse().unwrap_or(0);
            if line["left"] != counted {
                wrong.push(format!("{file}, {}: {counted}, not {}", line["case"], line["left"]));
            }
        }
    }
    assert_eq!(wrong, [""; 0]);
}

#[test]
fn the_pods_that_are_starting_on_one_node_make_one_claim() {
    for cni in ["none", "calico", "cilium", "cce"] {
        let mut index = cluster(cni, "a1=500");
        (0..100).for_each(|number| put(&mut index, "Pod", &number.to_string(), bound("node-a", "a", "b")));
        assert_eq!(index.claims.open().map(|(_, pods)| pods).collect::<Vec<_>>(), [100], "{cni}");
    }
}
