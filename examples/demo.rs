//! `make demo`: installs, upgrades and repairs `examples/releases` on a throwaway control plane.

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
    let _operator =
        Operator::launch(&plane.operator_kubeconfig(plane.port), releases, log.clone(), &[]).ready();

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
