//! Placement from end to end, with the real scheduler and controllers. No CNI runs: the tests check
//! what it would read, and write the capacity that it would report.

use std::collections::BTreeMap;

use mainstay::util::json::Json;
use serde_json::{Value, json};

use super::{SPREAD, occupy, subnet};
use crate::{
    cluster::world::World,
    objects::{With, cluster_object, crd, crd_version},
    support::{eventually, kubelet::node},
};

pub const ZONES: [&str; 3] = ["a", "b", "c"];

/// What differs between backends in the one scenario.
pub struct Scenario<'a> {
    /// The node label of a zone.
    pub label: fn(&str) -> String,
    /// The annotation that a pod in a zone must end up with.
    pub annotation: fn(&str) -> (&'static str, String),
    /// Uses up the addresses of zone `c`.
    pub fill: &'a dyn Fn(),
    /// Switches zone `b` off.
    pub disable: &'a dyn Fn(),
}

impl Scenario<'_> {
    /// Subnets `a`, `b` and `c` must exist, or come from the cloud. Zone `d` has nodes and no subnet.
    pub fn run(&self, w: &World) {
        for zone in ["a", "b", "c", "d"] {
            for index in 0..2 {
                w.api.create_as("kubelet", &node(&format!("{zone}-{index}"), Some(&(self.label)(zone))));
            }
        }
        for name in ["burst", "later", "last"] {
            let spec = json!({"enablePodTopologySpread": true, "selector": {"matchLabels": {"app": name}}});
            w.api.create_as("user", &w.spread(name, &ZONES).with(json!({"spec": spec})));
        }
        let available = |name: &str, count: usize| {
            w.condition(&w.spread(name, &[]), "Ready", "True", &[&format!("{count} of 3")])
        };
        available("burst", 3);
        let mut counts: Vec<usize> = self.deploy(w, "burst", 200).into_values().collect();
        counts.sort();
        assert_eq!(counts, [66, 67, 67]);
        eventually("the pods are counted", || {
            w.api.get(&w.spread("burst", &[]))["status"]["podAffectedCount"] == 200
        });

        (self.fill)();
        available("later", 2);
        assert_eq!(self.deploy(w, "later", 8), [("a".into(), 4), ("b".into(), 4)].into());
        (self.disable)();
        available("last", 1);
        assert_eq!(self.deploy(w, "last", 4), [("a".into(), 4)].into());
        // On a busy machine the scheduler may see a pod seconds before mainstay does, and then binds it again.
        let events = w.kubectl("get events -o custom-columns=:message");
        let denials: Vec<&str> = events.lines().filter(|line| line.contains("denied the request")).collect();
        assert!(denials.iter().all(|denial| denial.contains("has not seen this pod yet")), "{denials:?}");
        assert_eq!(
            w.operator().metric("mainstay_admission_requests_total", "denied") > 0.0,
            !denials.is_empty()
        );
    }

    /// Answers how many pods each zone got.
    fn deploy(&self, w: &World, name: &str, replicas: usize) -> BTreeMap<String, usize> {
        let deployment = w.deployment(name).with(json!({"spec": {"replicas": replicas}}));
        w.api.create_as("user", &deployment);
        eventually("its pods run", || w.api.get(&deployment)["status"]["availableReplicas"] == replicas);
        let mut counts = BTreeMap::new();
        for pod in
            w.api.read(&format!("/api/v1/namespaces/{}/pods?labelSelector=app={name}", w.ns))["items"].items()
        {
            let zone = pod["spec"]["nodeName"].text().split('-').next().unwrap();
            let (key, value) = (self.annotation)(zone);
            assert_eq!(
                pod["metadata"]["annotations"][key],
                if key == SPREAD { name } else { &value },
                "{key} in zone {zone}"
            );
            *counts.entry(zone.to_owned()).or_default() += 1;
        }
        counts
    }
}

/// A stand-in for a CRD, named like the file of the real one.
pub fn lenient(name: &str) -> Value {
    let (plural, group) = name.split_once('.').unwrap();
    let (kind, version) = match (plural, group) {
        ("ippools", "projectcalico.org") => ("IPPool", "v3"),
        ("ipamblocks", "projectcalico.org") => ("IPAMBlock", "v3"),
        ("ippools", _) => ("IPPool", "v1"),
        ("ipamblocks", _) => ("IPAMBlock", "v1"),
        ("ciliumpodippools", _) => ("CiliumPodIPPool", "v2"),
        ("spiderippools", _) => ("SpiderIPPool", "v2beta1"),
        ("subnets", "cce.io") => ("Subnet", "v1alpha1"),
        ("subnets", _) => ("Subnet", "v1"),
        (_, "cce.io") => ("PodSubnetTopologySpread", "v1alpha1"),
        _ => ("PodSubnetTopologySpread", "v2"),
    };
    let version = crd_version(version, true).with(if name == "subnets.cce.io" {
        json!({"subresources": null})
    } else {
        json!({})
    });
    let is_namespaced = group == "cce.io" || kind == "PodSubnetTopologySpread";
    crd(group, kind, plural, if is_namespaced { "Namespaced" } else { "Cluster" })
        .with(json!({"spec": {"versions": [version]}}))
}

fn api_version(crd: &Value) -> String {
    format!("{}/{}", crd["spec"]["group"].text(), crd["spec"]["versions"][0]["name"].text())
}

pub type Definitions = fn(&str) -> Value;

/// The CNI's CRDs arrive after the operator has started, as when a release installs them.
fn with_pools(cni: &str, crds: &[Value], pool: impl Fn(&str, String) -> Value) -> World {
    let w = World::hooked(&["--enable=subnets", &format!("--cni={cni}")]);
    for zone in ZONES {
        w.api.create_as(
            "user",
            &subnet(zone, 0).with(json!({"spec": {"cidr": null, "pool": format!("pool-{zone}")}})),
        );
    }
    eventually("the pool is missed", || w.api.get(&subnet("a", 0))["status"]["reason"] == "PoolNotFound");
    crds.iter().for_each(|crd| w.api.install_crd(crd));
    for (index, zone) in ZONES.iter().enumerate() {
        let pool = pool(zone, format!("10.{index}.0.0/24"));
        w.api.create_as("user", &pool);
        if pool["status"].is_object() {
            w.api.set_status(&pool, pool["status"].clone());
        }
    }
    w
}

fn has_free(w: &World, zone: &str, count: u64) {
    eventually("the capacity is read", || w.api.get(&subnet(zone, 0))["status"]["availableIPNum"] == count);
}

fn disable_b(w: &World) {
    w.edit(&subnet("b", 0), json!({"spec": {"disabled": true}}));
}

fn occupy_c(w: &World, hosts: std::ops::Range<u8>) {
    hosts.for_each(|host| occupy(w, &w.pod(&format!("filler-{host}")), &format!("10.2.0.{host}")));
}

#[test]
fn none() {
    let w = World::hooked(&["--enable=subnets"]);
    for (index, zone) in ZONES.iter().enumerate() {
        w.api.create_as("user", &subnet(zone, index));
    }
    let fill = || {
        w.edit(&subnet("c", 0), json!({"spec": {"cidr": "10.2.0.0/29"}}));
        occupy_c(&w, 2..7);
    };
    Scenario {
        label: str::to_owned,
        annotation: |_| (SPREAD, String::new()),
        fill: &fill,
        disable: &|| disable_b(&w),
    }
    .run(&w);
}

pub fn check_calico(definitions: Definitions, group: &str) {
    let crds = ["ippools", "ipamblocks"].map(|plural| definitions(&format!("{plural}.{group}")));
    let object = |kind: &str, name: &str, spec: Value| {
        cluster_object(&api_version(&crds[0]), kind, name).with(json!({"spec": spec}))
    };
    let w = with_pools("calico", &crds, |zone, cidr| {
        object("IPPool", &format!("pool-{zone}"), json!({"cidr": cidr}))
    });
    let block = |cidr: &str, allocations: Vec<Option<u8>>| {
        let spec = json!({"cidr": cidr, "allocations": allocations, "attributes": [], "unallocated": [], "strictAffinity": false});
        w.api.create_as("calico", &object("IPAMBlock", &cidr.replace(['.', '/'], "-"), spec));
    };
    block("10.0.0.64/30", vec![Some(0), None, Some(1), None]);
    has_free(&w, "a", 254);
    let fill = || (0..4).for_each(|index| block(&format!("10.2.0.{}/26", index * 64), vec![Some(0); 64]));
    let disable =
        || drop(w.edit(&object("IPPool", "pool-b", json!({})), json!({"spec": {"disabled": true}})));
    let annotation = |zone: &str| ("cni.projectcalico.org/ipv4pools", format!(r#"["pool-{zone}"]"#));
    Scenario { label: str::to_owned, annotation, fill: &fill, disable: &disable }.run(&w);
}

pub fn check_cilium(definitions: Definitions) {
    let crd = definitions("ciliumpodippools.cilium.io");
    let pool = |zone: &str, cidr: String| {
        cluster_object(&api_version(&crd), "CiliumPodIPPool", &format!("pool-{zone}"))
            .with(json!({"spec": {"ipv4": {"cidrs": [cidr], "maskSize": 27}}}))
    };
    let w = with_pools("cilium", std::slice::from_ref(&crd), pool);
    has_free(&w, "a", 240);
    let fill = || {
        w.api.apply_as("user", &pool("c", "10.2.0.0/27".into()));
        occupy_c(&w, 1..31);
    };
    let annotation = |zone: &str| ("ipam.cilium.io/ipv4-pool", format!("pool-{zone}"));
    Scenario { label: str::to_owned, annotation, fill: &fill, disable: &|| disable_b(&w) }.run(&w);
}

pub fn check_kube_ovn(definitions: Definitions) {
    let pool = |zone: &str, cidr: String| {
        let body = json!({"spec": {"cidrBlock": format!("{cidr},fd00::/48")}, "status": {"v4availableIPs": 250, "v6availableIPs": 1.2e24}});
        cluster_object("kubeovn.io/v1", "Subnet", &format!("pool-{zone}")).with(body)
    };
    let w = with_pools("kube-ovn", &[definitions("subnets.kubeovn.io")], pool);
    has_free(&w, "a", 250);
    let fill = || w.api.set_status(&pool("c", String::new()), json!({"v4availableIPs": 0}));
    let annotation = |zone: &str| ("ovn.kubernetes.io/logical_switch", format!("pool-{zone}"));
    Scenario { label: str::to_owned, annotation, fill: &fill, disable: &|| disable_b(&w) }.run(&w);
}

pub fn check_spiderpool(definitions: Definitions) {
    let pool = |zone: &str, cidr: String| {
        let body = json!({"spec": {"subnet": cidr}, "status": {"totalIPCount": 200, "allocatedIPCount": 10}});
        cluster_object("spiderpool.spidernet.io/v2beta1", "SpiderIPPool", &format!("pool-{zone}")).with(body)
    };
    let w = with_pools("spiderpool", &[definitions("spiderippools.spiderpool.spidernet.io")], pool);
    has_free(&w, "a", 190);
    let fill = || w.api.set_status(&pool("c", String::new()), json!({"allocatedIPCount": 200}));
    let disable = || drop(w.edit(&pool("b", String::new()), json!({"spec": {"disable": true}})));
    let annotation = |zone: &str| ("ipam.spidernet.io/ippool", format!(r#"{{"ipv4":["pool-{zone}"]}}"#));
    Scenario { label: str::to_owned, annotation, fill: &fill, disable: &disable }.run(&w);
}

#[test]
fn calico() {
    check_calico(lenient, "projectcalico.org");
}

#[test]
fn cilium() {
    check_cilium(lenient);
}

#[test]
fn kube_ovn() {
    check_kube_ovn(lenient);
}

#[test]
fn spiderpool() {
    check_spiderpool(lenient);
}
