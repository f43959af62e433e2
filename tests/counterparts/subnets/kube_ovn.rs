//! kube-ovn-controller with OVN's two databases. It assigns addresses; no data path runs.

use std::{collections::BTreeMap, process::Command};

use mainstay::util::json::Json;
use serde_json::{Value, json};

use super::{Case, Ipam, drain, install_crds, recorded};
use crate::{
    programs::counterpart,
    support::{
        api::{Api, condition},
        control_plane::ControlPlane,
        eventually,
        kubelet::node,
        objects::{Objects, With, cluster_object},
        operator::Operator,
        process::{Process, free_port, succeeds},
    },
};

const VERSION: &str = "kubeovn.io/v1";
const SWITCH: &str = "ovn.kubernetes.io/logical_switch";
const ADDRESS: &str = "ovn.kubernetes.io/ip_address";

struct KubeOvn {
    api: Api,
    _programs: Vec<Process>,
}

impl KubeOvn {
    fn start(plane: &ControlPlane) -> Self {
        install_crds(&plane.api, "kube-ovn-crds");
        let (folder, mut programs) = (&plane.scratch.path, Vec::new());
        let mut flags = vec![
            format!("--kubeconfig={}", plane.kubeconfig.display()),
            "--enable-lb=false".into(),
            "--enable-np=false".into(),
        ];
        for (name, global) in [
            ("nb", r#"{"op": "insert", "table": "NB_Global", "row": {}}"#),
            ("sb", r#"{"op": "insert", "table": "SB_Global", "row": {}}"#),
        ] {
            let (file, port, tool) =
                (folder.join(format!("{name}.db")), free_port(), counterpart("ovn/ovsdb-tool"));
            succeeds(
                Command::new(&tool)
                    .arg("create")
                    .arg(&file)
                    .arg(counterpart(&format!("ovn/{name}.ovsschema"))),
            );
            let database = succeeds(Command::new(&tool).arg("db-name").arg(&file));
            succeeds(
                Command::new(&tool)
                    .arg("transact")
                    .arg(&file)
                    .arg(format!(r#"["{}", {global}]"#, database.trim())),
            );
            let serving = [
                format!("--remote=ptcp:{port}:127.0.0.1"),
                format!("--unixctl={}.ctl", file.display()),
                file.display().to_string(),
            ];
            programs.push(Process::start(
                &counterpart("ovn/ovsdb-server"),
                &serving,
                &[],
                folder.join(format!("{name}.log")),
            ));
            flags.push(format!("--ovn-{name}-addr=tcp:127.0.0.1:{port}"));
        }
        std::fs::create_dir_all("/var/log/kube-ovn").unwrap();
        let environment = [
            ("KUBECONFIG", &*plane.kubeconfig),
            ("POD_NAMESPACE", "kube-system".as_ref()),
            ("POD_NAME", "kube-ovn".as_ref()),
        ];
        programs.push(Process::start(
            &counterpart("kube-ovn-controller"),
            &flags,
            &environment,
            folder.join("kube-ovn.log"),
        ));
        eventually("Kube-OVN runs", || {
            programs.iter_mut().for_each(Process::assert_running);
            condition(&plane.api.get(&subnet("ovn-default", "")), "Ready")["status"] == "True"
        });
        Self { api: plane.api.clone(), _programs: programs }
    }

    fn has_refused(&self, pod: &Value) -> bool {
        let [namespace, uid] = ["namespace", "uid"].map(|field| pod["metadata"][field].text());
        let url = format!(
            "/api/v1/namespaces/{namespace}/events?fieldSelector=reason=AcquireAddressFailed,involvedObject.uid={uid}"
        );
        !self.api.read(&url)["items"].items().is_empty()
    }
}

fn subnet(name: &str, cidr: &str) -> Value {
    cluster_object(VERSION, "Subnet", name).with(json!({"spec": {"cidrBlock": cidr}}))
}

impl Ipam for KubeOvn {
    fn collections(&self) -> Vec<String> {
        // Nodes have addresses too, in a subnet of Kube-OVN's own.
        ["subnets", "ips?labelSelector=ovn.kubernetes.io/subnet!=join", "ippools"]
            .map(|plural| format!("/apis/{VERSION}/{plural}"))
            .into()
    }

    fn annotations(&self, pool: &str) -> Value {
        json!({SWITCH: pool})
    }

    fn serves(&self, pod: &Value, pool: &Value) -> bool {
        let has_address = || self.api.get(pod)["metadata"]["annotations"][ADDRESS].is_string();
        eventually("the pod is served or refused", || has_address() || self.has_refused(pod));
        eventually("the subnet's count follows", || {
            let all = self.api.read("/api/v1/namespaces/ns/pods");
            let annotations = all["items"].items().iter().map(|pod| &pod["metadata"]["annotations"]);
            let served =
                annotations.filter(|all| all[SWITCH] == pool["metadata"]["name"] && all[ADDRESS].is_string());
            self.api.get(pool)["status"]["v4usingIPs"].as_f64().unwrap_or(0.0) == served.count() as f64
        });
        has_address()
    }

    fn await_pool(&self, pool: &Value) {
        eventually("the subnet and its IPPools are ready", || {
            let parts = self.api.read(&format!("/apis/{VERSION}/ippools"))["items"].items().to_vec();
            let subnet = self.api.get(pool);
            subnet["status"]["v4availableIPrange"].is_string()
                && parts.iter().chain([&subnet]).all(|object| condition(object, "Ready")["status"] == "True")
        });
    }
}

#[test]
fn gives_the_addresses_that_are_on_record() {
    let plane = ControlPlane::start();
    let kube_ovn = KubeOvn::start(&plane);
    let part = json!({"spec": {"subnet": "pool-3", "ips": ["10.3.0.4..10.3.0.7", "10.3.0.12/31"]}});
    let excluded = json!({"spec": {"excludeIps": ["10.2.0.3..10.2.0.9", "10.2.0.14"]}});
    let case = |name, objects: &[Value], earlier| Case { name, objects: objects.into(), earlier };
    let cases = vec![
        case("all but the gateway", &[subnet("pool-1", "10.1.0.0/29")], &[]),
        case("excluded", &[subnet("pool-2", "10.2.0.0/28").with(excluded)], &["other"]),
        case(
            "part is an IPPool",
            &[subnet("pool-3", "10.3.0.0/28"), cluster_object(VERSION, "IPPool", "part").with(part)],
            &["node-a"],
        ),
        case("IPv6 runs out first", &[subnet("pool-4", "10.4.0.0/28,fd00:4::/125")], &["node-a"]),
    ];
    recorded("kube-ovn.jsonl", &drain(&plane.api, &kube_ovn, cases));
}

#[test]
fn a_burst_fills_its_subnets_and_a_stateful_set_keeps_its_own() {
    let plane = ControlPlane::start().with_workloads();
    let (kube_ovn, api, objects) = (KubeOvn::start(&plane), &plane.api, Objects { ns: "default".into() });
    let flags = ["--enable=subnets", "--cni=kube-ovn", "--webhook-url=$WEBHOOK"];
    let folder = &plane.scratch.path;
    let _operator =
        Operator::launch(&plane.operator_kubeconfig(plane.port), folder, folder.join("mainstay.log"), &flags)
            .ready();
    for (zone, cidr) in [("a", "10.1.0.0/29"), ("b", "10.2.0.0/27"), ("c", "10.3.0.0/29")] {
        api.create_as("kubelet", &node(&format!("{zone}-0"), Some(zone)));
        api.create_as("user", &subnet(zone, cidr));
        kube_ovn.await_pool(&subnet(zone, cidr));
        let spec = json!({"spec": {"availabilityZone": zone}});
        api.create_as("user", &cluster_object("mainstay.dev/v1alpha1", "Subnet", zone).with(spec));
    }
    let spread = objects.spread("all", &["a", "b", "c"]);
    api.create_as("user", &spread);
    eventually("the spread is Ready", || {
        let live = api.get(&spread);
        condition(&live, "Ready")["status"] == "True" && live["status"]["availableSubnetsNum"] == 3
    });
    // Each pod that has a node, with its UID and address.
    let bound = || -> BTreeMap<String, (String, String)> {
        let all = api.read("/api/v1/namespaces/default/pods");
        let entry = |pod: &Value| {
            let (metadata, zone) =
                (&pod["metadata"], pod["spec"]["nodeName"].as_str()?.strip_suffix("-0").unwrap());
            assert_eq!(metadata["annotations"][SWITCH], zone, "{}", metadata["name"]);
            Some((
                metadata["name"].text().into(),
                (metadata["uid"].text().into(), metadata["annotations"][ADDRESS].text().into()),
            ))
        };
        all["items"].items().iter().filter_map(entry).collect()
    };
    let are_addressed = |count: usize| {
        let pods = bound();
        pods.len() == count && pods.values().all(|(_, address)| !address.is_empty())
    };

    let set = objects
        .deployment("db")
        .with(json!({"kind": "StatefulSet", "spec": {"replicas": 3, "serviceName": "db"}}));
    api.create_as("user", &set);
    eventually("the StatefulSet's pods have addresses", || are_addressed(3));
    let members = bound();
    api.create_as("user", &objects.deployment("web").with(json!({"spec": {"replicas": 40}})));
    eventually("every address is taken, and the four other pods are named", || {
        are_addressed(5 + 29 + 5) && api.get(&spread)["status"]["stuckPods"].items().len() == 4
    });

    members.keys().for_each(|name| api.delete(&objects.pod(name)));
    eventually("their successors have the same addresses", || {
        let pods = bound();
        members.iter().all(|(name, (uid, address))| {
            pods.get(name).is_some_and(|next| next.0 != *uid && next.1 == *address)
        })
    });
    assert!(are_addressed(39));
}
