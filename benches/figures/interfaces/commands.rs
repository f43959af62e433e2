//! The commands, each as a whole process.

use std::{collections::BTreeMap, path::Path, time::Duration};

use serde_json::{Value, json};

use super::{median, report};
use crate::{
    admission,
    generated::Release,
    rig::Rig,
    support::{
        eventually, fetch,
        operator::mainstay,
        process::{Process, free_port, program},
    },
    table::Table,
};

const SIZES: [usize; 3] = [20, 1000, 10_000];
const ROUNDS: usize = 3;

pub fn measure(table: &mut Table) {
    let mut times: BTreeMap<(&str, &str), Vec<Duration>> = BTreeMap::new();
    for size in SIZES {
        let rig = Rig::new();
        let mut time = |command: &'static str, unit: &'static str, arguments: &dyn Fn(usize) -> String| {
            let mut round = 0;
            let call = || {
                round += 1;
                let output = mainstay(&rig.kubeconfig, &arguments(round).split(' ').collect::<Vec<_>>());
                assert!(output.status.success(), "{command}: {}", String::from_utf8_lossy(&output.stderr));
            };
            times.entry((command, unit)).or_default().push(median(ROUNDS, call));
        };
        let (scratch, host) = (&rig.plane.scratch, format!("127.0.0.1:{}", free_port()));
        let serve = ["registry", "serve", "--address", &host].map(String::from);
        let _registry = Process::start(&program("crane"), &serve, &[], scratch.path.join("registry.log"));
        eventually("the registry listens", || fetch(&format!("http://{host}/v2/")).0 == 200);
        let (root, insecure) = (scratch.path.display(), format!("--insecure-registry={host}"));
        let releases = [Release::new(size / 20, 1, 0), Release::new(size / 20, 2, size)];
        let [old, new] = releases.each_ref().map(|release| release.write(&rig).display().to_string());

        time("release lint", "objects", &|_| format!("release lint {old}"));
        time("release diff", "objects", &|_| format!("release diff {old} {new}"));
        time("release push", "objects", &|n| format!("release push {old} {host}/a{n}:1 {insecure}"));
        time("release copy", "objects", &|n| format!("release copy {host}/a1:1 {host}/b{n}:1 {insecure}"));
        let write = |name: &str, objects: Vec<Value>| {
            let documents: Vec<String> =
                objects.iter().map(|object| serde_saphyr::to_string(object).unwrap()).collect();
            scratch.write(name, documents.join("---\n"));
        };
        write("source/all.yaml", releases[0].objects());
        let component = json!({"name": "all", "stage": 20, "manifests": ["./all.yaml"]});
        write("source/release.yaml", vec![json!({"version": "1.0.0", "components": [component]})]);
        time("release build", "objects", &|n| {
            format!("release build {root}/source/release.yaml --out {root}/out{n}")
        });
        write("pods.yaml", (0..size).map(admission::pod).collect());
        write("state.yaml", [admission::subnets(), admission::spreads(size.min(1000))].concat());
        time("admit", "pods", &|_| format!("admit -f {root}/pods.yaml --state {root}/state.yaml"));
        write_graph(&scratch.path.join("graph.json"), size);
        time("channel promote", "versions", &|n| {
            format!("channel promote 1.0.1 --to c{n} --dir {old} --graph {root}/graph.json")
        });

        let _operator = rig.operator(&[]);
        rig.roll_out(&releases[0].version);
        time("status", "objects", &|_| "status".into());
        time("plan", "changed objects", &|_| {
            format!("plan --to 1.0.2 --release-dir {root}/releases --release-quiet-period=0s")
        });
    }
    for ((command, unit), times) in times {
        report(table, &format!("`{command}`"), SIZES, unit, times.try_into().unwrap());
    }
}

/// Earlier versions, each with an edge to the next.
fn write_graph(file: &Path, versions: usize) {
    let nodes: Value =
        (0..versions).map(|n| json!({"version": format!("0.{}.{}", n / 20, n % 20)})).collect();
    let edges: Value = (1..versions).map(|n| json!([n - 1, n])).collect();
    std::fs::write(file, json!({"nodes": nodes, "edges": edges}).to_string()).unwrap();
}
