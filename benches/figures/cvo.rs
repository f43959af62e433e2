//! OpenShift's cluster-version-operator on the same work, if MAINSTAY_BENCH_CVO names its binary.

use std::{path::Path, time::Duration};

use serde_json::json;

use crate::{
    generated::Release,
    rig::Rig,
    support::{
        api::path,
        objects::{cluster_object, crd},
        process::Process,
    },
    table::{Table, percentile},
};

const GROUP: &str = "config.openshift.io";
/// It repairs in passes, minutes apart, so the edits are made together.
const DRIFT_SAMPLES: usize = 25;

pub fn run(table: &mut Table, releases: &[Release]) -> Option<[(Duration, usize); 2]> {
    let Some(program) = std::env::var_os("MAINSTAY_BENCH_CVO") else {
        table.skip("CVO", "MAINSTAY_BENCH_CVO");
        return None;
    };
    let rig = Rig::new();
    let api = &rig.plane.api;
    for (kind, plural) in [
        ("ClusterVersion", "clusterversions"),
        ("ClusterOperator", "clusteroperators"),
        ("FeatureGate", "featuregates"),
        ("Proxy", "proxies"),
        ("APIServer", "apiservers"),
    ] {
        api.install_crd(&crd(GROUP, kind, plural, "Cluster"));
    }
    api.create_as("bench", &cluster_object("v1", "Namespace", "openshift-cluster-version"));
    api.create_as("bench", &cluster_object(&format!("{GROUP}/v1"), "FeatureGate", "cluster"));
    let mut version = cluster_object(&format!("{GROUP}/v1"), "ClusterVersion", "version");
    version["spec"] = json!({"clusterID": uuid::Uuid::new_v4().to_string()});
    api.create_as("bench", &version);

    let mut running: Option<Process> = None;
    let steps = [&releases[0], &releases[1]].map(|release| {
        // Its own image is its target, so an upgrade is a restart. A clean stop gives up its lease.
        running.take().iter_mut().for_each(|process| _ = process.terminate());
        let (folder, log) = (release.write(&rig), rig.plane.scratch.path.join("cvo.log"));
        let flags = format!(
            "start --kubeconfig={} --node-name=bench --release-image=example.com/release:{} --listen= \
             --update-service=http://127.0.0.1:1 --metrics-url=http://127.0.0.1:1 --use-dns-for-services",
            rig.kubeconfig.display(),
            release.version
        );
        let flags: Vec<String> = flags.split(' ').map(String::from).collect();
        rig.time(|| {
            let process = running.insert(Process::start(
                Path::new(&program),
                &flags,
                &[("PAYLOAD_OVERRIDE", &folder)],
                log,
            ));
            let is_done = || {
                let newest = api.read(&path(&version))["status"]["history"][0].clone();
                newest["version"] == release.version && newest["state"] == "Completed"
            };
            for _ in (0..2400).take_while(|_| !is_done()) {
                process.assert_running();
                std::thread::sleep(Duration::from_millis(250));
            }
            assert!(is_done(), "{}", process.log_tail());
        })
    });
    let repairs = rig.drift(&releases[1].objects(), DRIFT_SAMPLES, DRIFT_SAMPLES);
    table.note(
        "CVO: drift repair, median",
        percentile(&repairs, 50).as_secs_f64(),
        " s",
        format!("{DRIFT_SAMPLES} edits"),
    );
    table.note("CVO: memory", running?.memory("VmRSS"), " MiB", String::new());
    Some(steps)
}
