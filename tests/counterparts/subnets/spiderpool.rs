//! Spiderpool's IPAM plugin, agent and controller.

use std::path::Path;

use mainstay::util::json::Json;
use serde_json::{Value, json};

use super::{Case, Ipam, add, drain, install_crds, recorded};
use crate::{
    programs::counterpart,
    support::{
        api::Api,
        control_plane::ControlPlane,
        eventually,
        objects::{With, cluster_object},
        process::{Process, Scratch},
    },
};

const VERSION: &str = "spiderpool.spidernet.io/v2beta1";
/// Addresses that it gives out of one pool, in place of its default of 5,000. The replay has the same.
const CAP: &str = "12";

struct Spiderpool {
    api: Api,
    _programs: [Process; 2],
    scratch: Scratch,
}

impl Spiderpool {
    fn start(api: &Api, kubeconfig: &Path) -> Self {
        install_crds(api, "spiderpool-crds");
        let scratch = Scratch::new();
        let socket = scratch.path.join("agent.sock");
        let settings = json!({"enableIPv4": true, "enableStatefulSet": true, "tuneSysctlConfig": false, "ipamUnixSocketPath": socket});
        let common = [
            "daemon".into(),
            format!("--config-path={}", scratch.write("conf.yml", settings.to_string()).display()),
        ];
        let serving = rcgen::generate_simple_self_signed(["localhost".to_owned()]).unwrap();
        let keys = [
            format!("--tls-server-cert={}", scratch.write("tls.crt", serving.cert.pem()).display()),
            format!(
                "--tls-server-key={}",
                scratch.write("tls.key", serving.signing_key.serialize_pem()).display()
            ),
        ];
        let environment = [
            ("KUBECONFIG", kubeconfig),
            ("SPIDERPOOL_POD_NAMESPACE", "default".as_ref()),
            ("SPIDERPOOL_POD_NAME", "spiderpool".as_ref()),
            ("SPIDERPOOL_NODE_NAME", "node1".as_ref()),
            ("SPIDERPOOL_IPPOOL_MAX_ALLOCATED_IPS", CAP.as_ref()),
            ("MULTUS_CLUSTER_NETWORK", "default/small".as_ref()),
        ];
        let mut programs =
            [("spiderpool-agent", &[][..]), ("spiderpool-controller", &keys)].map(|(name, flags)| {
                Process::start(
                    &counterpart(name),
                    &[&common, flags].concat(),
                    &environment,
                    scratch.path.join(name),
                )
            });
        eventually("Spiderpool runs", || {
            programs.iter_mut().for_each(Process::assert_running);
            socket.exists()
                && !api.read("/apis/coordination.k8s.io/v1/namespaces/default/leases")["items"]
                    .items()
                    .is_empty()
        });
        Self { api: api.clone(), _programs: programs, scratch }
    }

    fn plugin(&self) -> Value {
        let ipam =
            json!({"type": "spiderpool", "ipam_unix_socket_path": self.scratch.path.join("agent.sock")});
        json!({"type": "ptp", "ipam": ipam})
    }
}

/// `prefix` is the first three bytes of its addresses. The gateway comes just before `first`.
fn pool(name: &str, prefix: &str, first: u8, last: u8) -> Value {
    let spec = json!({
        "ipVersion": 4,
        "subnet": format!("{prefix}.0/24"),
        "gateway": format!("{prefix}.{}", first - 1),
        "ips": [format!("{prefix}.{first}-{prefix}.{last}")],
    });
    cluster_object(VERSION, "SpiderIPPool", name).with(json!({"spec": spec}))
}

impl Ipam for Spiderpool {
    fn collections(&self) -> Vec<String> {
        ["spiderippools", "spiderreservedips"].map(|plural| format!("/apis/{VERSION}/{plural}")).into()
    }

    fn annotations(&self, pool: &str) -> Value {
        json!({"ipam.spidernet.io/ippool": json!({"ipv4": [pool]}).to_string()})
    }

    fn serves(&self, pod: &Value, _: &Value) -> bool {
        add("spiderpool", self.plugin(), pod, &["all IP addresses used out", "no IPPool available"])
    }

    fn await_pool(&self, pool: &Value) {
        eventually("the controller counts the pool", || {
            self.api.get(pool)["status"]["totalIPCount"].is_u64()
        });
    }
}

#[test]
fn gives_the_addresses_that_are_on_record() {
    let plane = ControlPlane::start();
    let spiderpool = Spiderpool::start(&plane.api, &plane.kubeconfig);
    let mut numbers = 1..;
    let mut case = |name, last: u8, spec: Value, earlier| {
        let number = numbers.next().unwrap();
        let pool =
            pool(&format!("pool-{number}"), &format!("10.{number}.0"), 2, last).with(json!({"spec": spec}));
        Case { name, objects: vec![pool], earlier }
    };
    let labelled = |key: &str, value: &str| json!({"matchLabels": {key: value}});
    let mut cases = vec![
        case("reserved", 9, json!({}), &["other"]),
        case("excluded", 9, json!({"excludeIPs": ["10.2.0.4-10.2.0.6", "10.2.0.200"]}), &["node-a"]),
        case("past the cap", 30, json!({}), &["other", "other"]),
        case("disabled", 4, json!({"disable": true}), &[]),
        case(
            "for this namespace",
            4,
            json!({"namespaceName": ["ns"], "namespaceAffinity": labelled("a", "b")}),
            &[],
        ),
        case("for another namespace", 4, json!({"namespaceName": ["theirs"]}), &[]),
        case("for other namespaces", 4, json!({"namespaceAffinity": labelled("team", "theirs")}), &[]),
        case("for this node", 4, json!({"nodeName": ["node-a"], "nodeAffinity": labelled("rack", "b")}), &[]),
        case("for another node", 4, json!({"nodeName": ["other"]}), &["other"]),
        case("for this rack", 4, json!({"nodeAffinity": labelled("rack", "a")}), &[]),
        case("for another rack", 4, json!({"nodeAffinity": labelled("rack", "b")}), &[]),
        case("for these pods", 4, json!({"podAffinity": labelled("app", "shop")}), &[]),
        case("for other pods", 4, json!({"podAffinity": labelled("app", "theirs")}), &[]),
    ];
    let reserved = json!({"spec": {"ipVersion": 4, "ips": ["10.1.0.2", "10.1.0.8-10.1.0.20"]}});
    cases[0].objects.push(cluster_object(VERSION, "SpiderReservedIP", "routers").with(reserved));
    recorded("spiderpool.jsonl", &drain(&plane.api, &spiderpool, cases));
}

mod on_nodes {
    use super::*;
    use crate::{
        burst::{Network, ZONES, fill, has_no_address_left, sleeper},
        cluster::{API, helm, pods, prepare},
        subnets::install_plugin,
        support::objects::Objects,
    };

    #[test]
    fn a_burst_fills_its_pools_and_a_stateful_set_keeps_its_address_in_a_full_one() {
        prepare();
        helm("upgrade", json!({"cni": "spiderpool"}));
        let spiderpool = Spiderpool::start(&API, std::env::var("KUBECONFIG").unwrap().as_ref());
        let _networks = ZONES.map(|(zone, node, _)| {
            API.create_as("user", &pool(&format!("small-{zone}"), &format!("10.244.{node}"), 242, 246));
            install_plugin(node, "spiderpool");
            Network::on(node, spiderpool.plugin())
        });
        let objects = Objects { ns: "burst".into() };
        fill(&objects, [5, 5, 5]);
        has_no_address_left(|zone| spiderpool.annotations(&format!("small-{zone}")));

        let evict = |zone: &str| {
            let pod = pods("burst").into_iter().find(|pod| pod["spec"]["nodeName"] == zone).unwrap();
            API.delete(&objects.pod(pod["metadata"]["name"].text()));
        };
        evict("node2");
        let labels = json!({"app": "db"});
        let template = json!({"metadata": {"labels": labels}, "spec": sleeper(&objects, "db")["spec"]});
        let spec = json!({"selector": {"matchLabels": labels}, "serviceName": "db", "template": template});
        API.create_as("user", &objects.object("apps/v1", "StatefulSet", "db").with(json!({"spec": spec})));
        let (member, mut first) = (objects.pod("db-0"), Value::Null);
        eventually("it gets the one free address", || {
            first = API.get(&member);
            first["status"]["podIP"].text().starts_with("10.244.2.")
        });
        evict("node1");
        eventually("another zone has room", || {
            API.get(&cluster_object("mainstay.dev/v1alpha1", "Subnet", "small-a"))["status"]["availableIPNum"]
                == 1
        });
        API.delete(&member);
        eventually("its successor has the same address", || {
            let next = API.get(&member);
            next["metadata"]["uid"] != first["metadata"]["uid"]
                && next["status"]["podIP"] == first["status"]["podIP"]
        });
    }
}
