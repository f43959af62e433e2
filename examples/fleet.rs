//! `make demo-fleet`: a good version travels from dev to production, and a bad one stops in dev.

#![allow(clippy::expect_used, clippy::panic, clippy::unwrap_used)]

#[allow(dead_code)]
#[path = "../tests/cluster/servers.rs"]
mod servers;
#[allow(dead_code)]
#[path = "../tests/support/mod.rs"]
mod support;

use std::{net::TcpStream, path::PathBuf, process::Command};

use kube::config::Kubeconfig;
use mainstay::util::json::Json;
use serde_json::{Value, json};
use servers::{Http, Prometheus};
use support::{
    api::{Api, condition},
    control_plane::ControlPlane,
    eventually,
    objects::{self, With, cluster_object},
    operator::{Operator, binary},
    process::{Process, Scratch, free_port, program, succeeds},
};

/// Each follows the channel of its own name.
const CLUSTERS: [&str; 3] = ["dev", "staging", "production"];
const FAULTY_IMAGE: &str = "nginx:faulty";

struct Fleet {
    apis: [Api; 3],
    registry: String,
    scratch: Scratch,
}

impl Fleet {
    /// Shows a command and what it prints, checks its exit code, and answers the text.
    fn run(&self, command: &str, code: i32) -> String {
        let output = Command::new(binary())
            .args(command.split(' '))
            .current_dir(&self.scratch.path)
            .env("KUBECONFIG", "kubeconfig")
            .env("MAINSTAY_INSECURE_REGISTRY", &self.registry)
            .env("MAINSTAY_GRAPH", self.graph())
            .env_remove("HTTPS_PROXY")
            .env_remove("https_proxy")
            .output()
            .unwrap();
        let printed = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
        println!("$ mainstay {command}\n{printed}");
        assert_eq!(output.status.code(), Some(code));
        printed
    }

    fn graph(&self) -> String {
        format!("oci://{}/platform:graph", self.registry)
    }

    /// Waits until each cluster has been through these versions, newest first, and is Ready.
    fn comes_to(&self, histories: [&str; 3]) {
        for (api, expected) in self.apis.iter().zip(histories) {
            eventually(&format!("a cluster's history is {expected}"), || {
                let live = api.get(&platform());
                let versions = live["status"]["history"].items().iter().map(|entry| entry["version"].text());
                versions.eq(expected.split(' ')) && condition(&live, "Ready")["status"] == "True"
            });
        }
    }
}

fn platform() -> Value {
    cluster_object("mainstay.dev/v1alpha1", "ClusterVersion", "platform")
}

/// Stands in for the portal's own metrics, since no container runs.
fn portal_metrics(apis: [Api; 3]) -> Http {
    let page = move || async move {
        let mut page = String::new();
        for (api, cluster) in apis.iter().zip(CLUSTERS) {
            let url = "/apis/apps/v1/namespaces/platform/deployments/portal";
            let (_, portal) = api.send("GET", url, "json", &Value::Null).await;
            let ratio = if objects::container(&portal)["image"] == FAULTY_IMAGE { 0.4 } else { 0.001 };
            page += &format!("portal_error_ratio{{cluster=\"{cluster}\"}} {ratio}\n");
        }
        page
    };
    Http::route(axum::Router::new().fallback(page))
}

/// The example releases, and a 1.2.0 whose portal starts well and then fails its users.
fn write_releases(scratch: &Scratch) {
    let examples = PathBuf::from(env!("CARGO_MANIFEST_DIR")).join("examples/releases/platform");
    for (from, to) in [("1.0.0", "1.0.0"), ("1.1.0", "1.1.0"), ("1.1.0", "1.2.0")] {
        succeeds(Command::new("cp").arg("-R").arg(examples.join(from)).arg(scratch.path.join(to)));
    }
    let portal = std::fs::read_to_string(scratch.path.join("1.2.0/30-portal.yaml")).unwrap();
    scratch.write("1.2.0/30-portal.yaml", portal.replace("nginx:1.28", FAULTY_IMAGE));
    scratch.write("1.2.0/release-metadata", "previous: [1.1.0]\nvalues: {replicas: 2}\n");
}

fn write_kubeconfig(scratch: &Scratch, planes: &[ControlPlane]) {
    let named = |(plane, name): (&ControlPlane, &str)| {
        let text = std::fs::read_to_string(&plane.kubeconfig).unwrap();
        Kubeconfig::from_yaml(
            &text
                .replace("\"local\"", &json!(name).to_string())
                .replace("\"admin\"", &json!(name).to_string()),
        )
        .unwrap()
    };
    let merged = planes.iter().zip(CLUSTERS).map(named).reduce(|all, next| all.merge(next).unwrap());
    scratch.write("kubeconfig", json!(merged).to_string());
}

fn main() {
    println!("== Starting three control planes, a registry and Prometheus on loopback.");
    println!("   No container runs: stand-ins report the pods as ready, and the portal's error ratio.\n");
    let planes = std::thread::scope(|scope| {
        CLUSTERS
            .map(|_| scope.spawn(|| ControlPlane::start().with_workloads()))
            .map(|plane| plane.join().unwrap())
    });
    let apis = planes.each_ref().map(|plane| plane.api.clone());
    let fleet =
        Fleet { apis: apis.clone(), registry: format!("127.0.0.1:{}", free_port()), scratch: Scratch::new() };
    let settings = json!({"version": "0.1", "http": {"addr": fleet.registry}, "storage": {"inmemory": {}}});
    let serve =
        ["serve".into(), fleet.scratch.write("registry.yaml", settings.to_string()).display().to_string()];
    let _registry =
        Process::start(&program("docker-registry"), &serve, &[], fleet.scratch.path.join("registry.log"));
    let metrics = portal_metrics(apis);
    let prometheus = Prometheus::scraping(&[metrics.address.port()]);
    let flags =
        [&*prometheus.flag(), &format!("--insecure-registry={}", fleet.registry), "--update-interval=1s"];
    let _operators = planes.each_ref().map(|plane| {
        let folder = &plane.scratch.path;
        Operator::launch(&plane.operator_kubeconfig(plane.port), folder, folder.join("mainstay.log"), &flags)
            .ready()
    });
    eventually("the registry listens", || TcpStream::connect(&fleet.registry).is_ok());
    write_kubeconfig(&fleet.scratch, &planes);
    write_releases(&fleet.scratch);

    println!("== Publishing three releases, and installing the first everywhere\n");
    for version in ["1.0.0", "1.1.0", "1.2.0"] {
        fleet.run(&format!("release push {version} {}/platform:{version}", fleet.registry), 0);
    }
    fleet.run("channel promote 1.0.0 --to production", 0);
    for (api, cluster) in fleet.apis.iter().zip(CLUSTERS) {
        let check = json!({"name": "errors", "promql": format!("portal_error_ratio{{cluster=\"{cluster}\"}} < 0.01")});
        let spec = json!({
            "desiredUpdate": {"image": format!("{}/platform:1.0.0", fleet.registry)},
            "upstream": fleet.graph(),
            "channel": cluster,
            "autoUpdate": {},
            "soak": {"seconds": 5, "checks": [check]},
            "autoRollback": true,
            "settleSeconds": 0,
        });
        api.create_as("demo", &platform().with(json!({"spec": spec})));
    }
    fleet.comes_to(["1.0.0"; 3]);

    println!("== A good version: each cluster takes it from its channel, and soaks it for 5 seconds\n");
    let (old, new) = ("1.0.0", "1.1.0 1.0.0");
    fleet.run("channel promote 1.1.0 --to dev", 0);
    fleet.run("channel promote 1.1.0 --to staging --healthy-on dev --for 1h", 1);
    fleet.comes_to([new, old, old]);
    fleet.run("channel promote 1.1.0 --to staging --healthy-on dev --for 0s", 0);
    eventually("staging soaks it", || {
        condition(&fleet.apis[1].get(&platform()), "Progressing")["reason"] == "Soaking"
    });
    fleet.run("status --all-contexts", 0);
    fleet.comes_to([new, new, old]);
    fleet.run("channel promote 1.1.0 --to production --healthy-on dev,staging --for 0s", 0);
    fleet.comes_to([new; 3]);

    println!("== A bad version: its pods are healthy, but it fails its soak in dev and goes back\n");
    fleet.run("channel promote 1.2.0 --to dev", 0);
    fleet.comes_to(["1.1.0 1.2.0 1.1.0 1.0.0", new, new]);
    let refusal = fleet.run("channel promote 1.2.0 --to staging --healthy-on dev --for 0s", 1);
    assert!(refusal.contains("failed its soak: check errors is false"));
    fleet.run("status --all-contexts", 0);
    fleet.run("channel block 1.2.0 --reason errors", 0);
    fleet.run("channel show", 0);
    assert!(fleet.apis.iter().all(|api| api.get(&platform())["metadata"]["generation"] == 1));
    println!("== No spec was changed. Stopping everything.");
}
