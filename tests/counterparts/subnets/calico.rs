//! Calico's CNI plugin and its IPAM, with the Kubernetes datastore, in both of its API groups.

use std::path::Path;

use mainstay::util::json::Json;
use serde_json::{Value, json};

use super::{Case, Ipam, add, drain, install_crds, recorded};
use crate::support::{
    api::Api,
    control_plane::ControlPlane,
    objects::{With, cluster_object},
};

const CLASSIC: &str = "crd.projectcalico.org/v1";
const NATIVE: &str = "projectcalico.org/v3";

struct Calico<'a> {
    version: &'static str,
    kubeconfig: &'a Path,
}

impl<'a> Calico<'a> {
    fn install(api: &Api, version: &'static str, kubeconfig: &'a Path) -> Self {
        install_crds(api, if version == CLASSIC { "calico-crds" } else { "calico-v3-crds" });
        let calico = Self { version, kubeconfig };
        api.create_as(
            "calico",
            &calico.object("ClusterInformation", "default", json!({"datastoreReady": true})),
        );
        calico
    }

    fn object(&self, kind: &str, name: &str, spec: Value) -> Value {
        cluster_object(self.version, kind, name).with(json!({"spec": spec}))
    }

    fn pool(&self, name: &str, cidr: &str, block_size: u8) -> Value {
        self.object("IPPool", name, json!({"cidr": cidr, "blockSize": block_size, "nodeSelector": "all()", "allowedUses": ["Workload", "Tunnel"]}))
    }

    fn rules_kind(&self) -> &'static str {
        if self.version == CLASSIC { "IPAMConfig" } else { "IPAMConfiguration" }
    }

    fn strict(&self, most_blocks: u8) -> Value {
        let spec =
            json!({"strictAffinity": true, "autoAllocateBlocks": true, "maxBlocksPerHost": most_blocks});
        self.object(self.rules_kind(), "default", spec)
    }

    fn plugin(&self, node: &str) -> Value {
        json!({
            "type": "calico",
            "datastore_type": "kubernetes",
            "nodename": node,
            "nodename_file_optional": true,
            "kubernetes": {"kubeconfig": self.kubeconfig},
            "policy": {"type": "k8s"},
            "ipam": {"type": "calico-ipam"},
        })
    }
}

impl Ipam for Calico<'_> {
    fn collections(&self) -> Vec<String> {
        let kinds = ["IPPool", "IPAMBlock", "IPReservation", self.rules_kind()];
        kinds.map(|kind| format!("/apis/{}/{}s", self.version, kind.to_lowercase())).into()
    }

    /// Only the main plugin reads a pod's annotations, and passes the pools on. The tests on nodes cover that.
    fn annotations(&self, _: &str) -> Value {
        json!({})
    }

    fn serves(&self, pod: &Value, pool: &Value) -> bool {
        let names = json!([pool["metadata"]["name"]]);
        let ipam = if pool["spec"]["cidr"].text().contains(':') {
            json!({"assign_ipv4": "false", "assign_ipv6": "true", "ipv6_pools": names})
        } else {
            json!({"ipv4_pools": names})
        };
        let refusals = ["ssigned 0 out of 1", "block limit", "or is not enabled", "no pools match"];
        add(
            "calico-ipam",
            self.plugin(pod["spec"]["nodeName"].text()).with(json!({"ipam": ipam})),
            pod,
            &refusals,
        )
    }
}

fn answers(version: &'static str) -> String {
    let plane = ControlPlane::start();
    let calico = Calico::install(&plane.api, version, &plane.kubeconfig);
    let pool = |number: u8, size: u8, block: u8| {
        calico.pool(&format!("pool-{number}"), &format!("10.{number}.0.0/{size}"), block)
    };
    let reserving =
        |name: &str, ranges: &[&str]| calico.object("IPReservation", name, json!({"reservedCIDRs": ranges}));
    let case = |name, objects: &[Value], earlier| Case { name, objects: objects.into(), earlier };
    // Calico stores its default rules when it finds none, so the cases with rules come first.
    let cases = vec![
        case("another node's block", &[pool(1, 28, 30), calico.strict(0)], &["other", "node-a"]),
        case("few blocks for each node", &[pool(2, 27, 30), calico.strict(2)], &["node-a"]),
        case("no block is left", &[pool(3, 30, 30), calico.strict(0)], &["other"]),
        case(
            "reserved in a block to come",
            &[
                pool(4, 28, 30),
                calico.strict(0),
                reserving("strict", &["10.4.0.1/32", "10.4.0.6/32", "10.4.0.9/32", "10.4.0.14/31"]),
            ],
            &[],
        ),
        case(
            "reserved in a block in use",
            &[pool(12, 28, 30), calico.strict(0), reserving("gateway", &["10.12.0.1/32"])],
            &["other"; 9],
        ),
        case("every address", &[pool(5, 29, 30)], &[]),
        case("borrowed", &[pool(6, 29, 30)], &["other"]),
        case("reserved", &[pool(7, 28, 29), reserving("some", &["10.7.0.0/30", "10.7.0.9/32"])], &["node-a"]),
        case("twenty blocks", &[pool(8, 27, 32)], &["node-a"]),
        case("IPv6", &[calico.pool("pool-9", "fd00:9::/125", 126)], &["node-a"]),
        case("disabled", &[pool(10, 29, 30).with(json!({"spec": {"disabled": true}}))], &[]),
        case("for tunnels", &[pool(11, 29, 30).with(json!({"spec": {"allowedUses": ["Tunnel"]}}))], &[]),
    ];
    drain(&plane.api, &calico, cases)
}

#[test]
fn gives_the_addresses_that_are_on_record() {
    recorded("calico.jsonl", &answers(CLASSIC));
}

#[test]
fn gives_those_on_record_in_its_own_api_group_too() {
    recorded("calico-v3.jsonl", &answers(NATIVE));
}

mod on_nodes {
    use super::*;
    use crate::{
        burst::{Network, ZONES, fill, has_no_address_left},
        cluster::{API, helm, prepare},
        subnets::install_plugin,
        support::objects::Objects,
    };

    fn burst(version: &'static str) {
        prepare();
        helm("upgrade", json!({"cni": "calico"}));
        let kubeconfig = std::env::var("KUBECONFIG").unwrap();
        let calico = Calico::install(&API, version, kubeconfig.as_ref());
        let _networks = ZONES.map(|(zone, node, cidr)| {
            API.create_as("user", &calico.pool(&format!("small-{zone}"), cidr, 30));
            ["calico", "calico-ipam"].into_iter().for_each(|name| install_plugin(node, name));
            Network::on(node, calico.plugin(&format!("node{node}")))
        });
        let reserved = json!({"reservedCIDRs": ["10.244.1.240/31", "10.244.2.248/29"]});
        API.create_as("user", &calico.object("IPReservation", "routers", reserved));
        fill(&Objects { ns: "burst".into() }, [6, 8, 8]);
        has_no_address_left(
            |zone| json!({"cni.projectcalico.org/ipv4pools": format!(r#"["small-{zone}"]"#)}),
        );
    }

    #[test]
    fn a_burst_fills_its_pools() {
        burst(CLASSIC);
    }

    #[test]
    fn a_burst_fills_the_pools_of_its_own_api_group() {
        burst(NATIVE);
    }
}
