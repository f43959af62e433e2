//! Memory with large CRDs, and beside objects that are not the release's.

use std::{path::Path, time::Duration};

use serde_json::{Value, json};

use crate::{
    generated::Release,
    release::memory_detail,
    rig::Rig,
    support::{control_plane::ControlPlane, eventually, objects::cluster_object, operator::Operator},
    table::Table,
};

pub const SETTLING: Duration = Duration::from_secs(15);

pub fn kube_prometheus(table: &mut Table) {
    const MEASURE: &str = "Memory with kube-prometheus, installed and upgraded";
    let Some(data) = std::env::var_os("MAINSTAY_REAL_DATA") else {
        return table.skip(MEASURE, "MAINSTAY_REAL_DATA");
    };
    let plane = ControlPlane::start().with_workloads();
    std::fs::create_dir(plane.scratch.path.join("releases")).unwrap();
    let source = std::path::absolute(Path::new(&data).join("addons/kube-prometheus")).unwrap();
    std::os::unix::fs::symlink(source, plane.scratch.path.join("releases/bench")).unwrap();
    // Nothing serves the metrics API here, so its APIService would never be healthy.
    let mut object = cluster_object("mainstay.dev/v1alpha1", "ClusterVersion", "bench");
    let ungated = json!({"metadata": {"annotations": {"mainstay.dev/wait-for": "none"}}});
    let entry = json!({"group": "apiregistration.k8s.io", "kind": "APIService", "name": "v1beta1.metrics.k8s.io", "patch": ungated});
    let (releases, log) = (plane.scratch.path.join("releases"), plane.scratch.path.join("mainstay.log"));
    let operator =
        Operator::launch(&plane.operator_kubeconfig(plane.port), &releases, log, &["--webhook-url=$WEBHOOK"])
            .ready();
    for version in ["v0.17.0", "v0.18.0"] {
        object["spec"] = json!({"desiredUpdate": {"version": version}, "overrides": [entry]});
        plane.api.apply_as("bench", &object);
        eventually("it is complete", || {
            operator.metric("cluster_version", &format!("type=\"completed\",version=\"{version}\"")) > 0.0
        });
    }
    std::thread::sleep(SETTLING);
    table.judge(MEASURE, operator.process.memory("VmRSS"), " MiB", 50.0, memory_detail(&operator));
}

/// An operator that starts on 1,000 objects and a Secret, with and without a gigabyte of other Secrets.
pub fn unrelated_secrets(table: &mut Table) {
    let rig = Rig::new();
    let secret = |name: String, bytes: usize| json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"namespace": "default", "name": name}, "stringData": {"key": "x".repeat(bytes)}});
    let release = Release::new(50, 1, 0);
    std::fs::write(
        release.write(&rig).join("release-manifests/secret.json"),
        secret("ours".into(), 10).to_string(),
    )
    .unwrap();
    let mut first = rig.operator(&[]);
    rig.roll_out(&release.version);
    first.process.terminate();
    let measure = || {
        let mut operator = rig.operator(&[]);
        eventually("it leads", || operator.leads());
        std::thread::sleep(SETTLING);
        let resident = operator.process.memory("VmRSS");
        operator.process.terminate();
        resident
    };
    let without = measure();
    for batch in 0..20 {
        rig.apply(
            &(0..1000).map(|n| secret(format!("unrelated-{batch}-{n}"), 50_000)).collect::<Vec<Value>>(),
        );
    }
    let with = measure();
    table.judge(
        "Memory beside 20,000 unrelated Secrets of 50 KB",
        with / without,
        "× without",
        1.05,
        format!("{with:.1} MiB and {without:.1} MiB"),
    );
}
