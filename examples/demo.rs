//! `make demo`: installs, upgrades and repairs a release, then places pods, on a throwaway control plane.

#![allow(clippy::expect_used, clippy::panic, clippy::unwrap_used)]

#[allow(dead_code)]
#[path = "../tests/support/mod.rs"]
mod support;

use std::{
    path::Path,
    process::Output,
    time::{Duration, Instant},
};

use serde_json::json;
use support::{
    PATIENCE,
    control_plane::{ControlPlane, PROGRAMS},
    eventually,
    kubelet::node,
    operator::{Operator, binary, mainstay},
};

fn show(command: &str, output: Output) {
    println!("$ {command}\n{}", String::from_utf8_lossy(&output.stdout));
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
}

fn main() {
    std::env::set_current_dir(env!("CARGO_MANIFEST_DIR")).unwrap();
    println!("== Starting etcd, kube-apiserver, the controller manager and the scheduler on loopback.");
    println!("   No container runs: a stand-in for the kubelet reports pods as ready.\n");
    let plane = ControlPlane::start().with_workloads();
    let kubectl = |command: &str| {
        show(
            &format!("kubectl {command}"),
            plane.kubectl(&command.replace('\'', "").split(' ').collect::<Vec<_>>()),
        )
    };
    let (releases, log) = (Path::new("examples/releases"), plane.scratch.path.join("mainstay.log"));
    let _operator = Operator::launch(
        &plane.operator_kubeconfig(plane.port),
        releases,
        log.clone(),
        &["--webhook-url=$WEBHOOK"],
    )
    .ready();

    println!("== Installing 1.0.0\n");
    kubectl("apply -f examples/clusterversion.yaml");
    kubectl("wait --for=condition=Ready --timeout=2m clusterversion/platform");
    kubectl("get clusterversion");

    println!("== Upgrading to 1.1.0: a migration Job, then a new image, then pruning\n");
    kubectl(
        r#"patch clusterversion platform --type=merge -p '{"spec":{"desiredUpdate":{"version":"1.1.0"}}}'"#,
    );
    kubectl("wait --for=condition=Ready --timeout=2m clusterversion/platform");
    show("mainstay status", mainstay(&plane.kubeconfig, &["status"]));

    println!("== Breaking things by hand\n");
    let portal = |api_version: &str, kind: &str| json!({"apiVersion": api_version, "kind": kind, "metadata": {"namespace": "platform", "name": "portal"}});
    let (service, deployment) = (portal("v1", "Service"), portal("apps/v1", "Deployment"));
    let repair = time(|| plane.api.delete(&service), || plane.api.exists(&service));
    println!("Deleted Service platform/portal: back after {repair:.1?}");
    let edit = json!({"spec": {"template": {"spec": {"containers": [{"name": "portal", "env": [{"name": "DEBUG", "value": "1"}]}]}}}});
    let is_clean =
        || plane.api.get(&deployment)["spec"]["template"]["spec"]["containers"][0]["env"].is_null();
    let repair = time(|| drop(plane.api.patch_as("kubectl-edit", &deployment, &edit)), is_clean);
    println!("Added DEBUG=1 to Deployment platform/portal: removed after {repair:.1?}\n");
    let events = "events --for clusterversion/platform";
    let repairs = || {
        String::from_utf8_lossy(&plane.kubectl(&events.split(' ').collect::<Vec<_>>()).stdout)
            .contains("Repaired Deployment")
    };
    eventually("the repair is announced", repairs);
    kubectl(events);
    let refusal = plane.kubectl(&["delete", "namespace", "platform", "--dry-run=server"]);
    assert!(!refusal.status.success());
    println!(
        "$ kubectl delete namespace platform --dry-run=server\n{}",
        String::from_utf8_lossy(&refusal.stderr)
    );

    println!("== Placing pods by subnet: there are nodes in three zones, and subnets in two\n");
    for zone in ["zone-a", "zone-b", "zone-c"] {
        plane.api.create_as("kubelet", &node(&format!("node-in-{zone}"), Some(zone)));
    }
    kubectl("apply -f examples/subnets/subnets.yaml");
    kubectl("wait --for=condition=Ready --timeout=2m psts/shop");
    let scale_to = |replicas: u32| {
        kubectl(&format!("scale deployment shop --replicas={replicas}"));
        kubectl(&format!(
            "wait --for=jsonpath={{.status.podAffectedCount}}={replicas} --timeout=2m psts/shop"
        ));
        kubectl("get pods -o custom-columns=POD:.metadata.name,NODE:.spec.nodeName --sort-by=.spec.nodeName");
    };
    kubectl("create deployment shop --image=nginx:1.28 --replicas=0");
    scale_to(4);
    println!("== Disabling a subnet: new pods avoid its zone\n");
    kubectl(r#"patch subnet pods-a --type=merge -p '{"spec":{"disabled":true}}'"#);
    scale_to(6);
    kubectl("get subnets,psts");

    if std::env::args().any(|argument| argument == "--keep") {
        println!("== The cluster stays up. In another terminal:\n");
        println!("export KUBECONFIG='{}'", plane.kubeconfig.display());
        println!("export PATH='{}':'{}':\"$PATH\"", binary().parent().unwrap().display(), PROGRAMS.display());
        println!("tail -f '{}'\n\nPress Enter or Ctrl-C to stop it.", log.display());
        // With no terminal there is no Enter to wait for, only a signal.
        while std::io::stdin().read_line(&mut String::new()).unwrap_or(0) == 0 {
            std::thread::park();
        }
    }
    println!("== Stopping everything.");
}

/// From the server's answer to the change until a read shows the repair.
fn time(change: impl FnOnce(), is_repaired: impl Fn() -> bool) -> Duration {
    change();
    let start = Instant::now();
    while !is_repaired() {
        assert!(start.elapsed() < PATIENCE, "no repair");
        std::thread::sleep(Duration::from_millis(2));
    }
    start.elapsed()
}
