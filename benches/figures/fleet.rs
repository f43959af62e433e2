//! `mainstay status --all-contexts`.

use std::time::Instant;

use mainstay::util::json::Json;
use serde_json::{Value, json};

use crate::{
    rig::Rig,
    support::{objects::Objects, operator::mainstay},
    table::{Table, percentile},
};

const CONTEXTS: usize = 200;
const ROUNDS: usize = 5;

/// One API server stands behind every context, and each gets a TLS connection of its own.
pub fn status(table: &mut Table) {
    let rig = Rig::new();
    let _operator = rig.operator(&[]);
    let scratch = &rig.plane.scratch;
    scratch
        .write("releases/bench/1.0.0/map.yaml", Objects { ns: "default".into() }.marker("map").to_string());
    rig.roll_out("1.0.0");
    let own: Value = serde_json::from_slice(&std::fs::read(&rig.plane.kubeconfig).unwrap()).unwrap();
    let mut config = json!({"apiVersion": "v1", "kind": "Config"});
    for name in (0..CONTEXTS).map(|number| format!("cluster-{number}")) {
        config.append(&["clusters"], json!({"name": name, "cluster": own["clusters"][0]["cluster"]}));
        config.append(&["users"], json!({"name": name, "user": own["users"][0]["user"]}));
        config.append(&["contexts"], json!({"name": name, "context": {"cluster": name, "user": name}}));
    }
    let kubeconfig = scratch.write("fleet.kubeconfig", config.to_string());
    let round = |_| {
        let start = Instant::now();
        let printed = String::from_utf8(mainstay(&kubeconfig, &["status", "--all-contexts"]).stdout).unwrap();
        assert_eq!(printed.matches(" Ready ").count(), CONTEXTS, "{printed}");
        start.elapsed()
    };
    let times: Vec<_> = (0..ROUNDS).map(round).collect();
    let detail = format!("the median of {ROUNDS} runs; the slowest took {:.2?}", percentile(&times, 100));
    let measure = format!("`status` over {CONTEXTS} contexts");
    table.judge(&measure, percentile(&times, 50).as_secs_f64(), " s", 2.0, detail);
}
