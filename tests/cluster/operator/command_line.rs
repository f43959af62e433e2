//! What people and monitoring see.

use std::path::Path;

use serde_json::{Value, json};

use crate::{
    cluster::world::World,
    support::{control_plane::ControlPlane, eventually, operator::mainstay},
};

fn printed(kubeconfig: &Path, arguments: &[&str]) -> String {
    let output = mainstay(kubeconfig, arguments);
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

/// With single spaces between columns.
fn squeezed(text: &str) -> String {
    text.lines().map(|line| line.split_whitespace().collect::<Vec<_>>().join(" ") + "\n").collect()
}

#[test]
fn committed_crds_are_current() {
    // The chart has a copy, since a link would dangle once its folder is copied elsewhere.
    for folder in ["crds", "charts/mainstay/definitions"] {
        let mut all = String::new();
        for crd in mainstay::api::crds() {
            let file = Path::new(env!("CARGO_MANIFEST_DIR"))
                .join(format!("{folder}/{}.yaml", crd.metadata.name.as_ref().unwrap()));
            if std::env::var_os("MAINSTAY_REGENERATE").is_some() {
                std::fs::write(&file, mainstay::api::crd_document(&crd).unwrap()).unwrap();
            }
            all += &std::fs::read_to_string(file).unwrap();
        }
        assert!(printed("unused".as_ref(), &["crds"]) == all, "{folder}/ is stale; run `make generate`");
    }
}

#[test]
fn lint_prints_the_stages_of_the_example() {
    let folder = concat!(env!("CARGO_MANIFEST_DIR"), "/examples/releases/platform/1.1.0");
    let output = squeezed(&printed("unused".as_ref(), &["release", "lint", folder]));
    assert!(output.starts_with("STAGE OBJECTS KINDS\n10 ") && output.contains("\n20 1 1 Job\n"), "{output}");
    assert!(output.ends_with(" objects in 3 stages\n"), "{output}");
}

#[test]
fn kubectl_status_and_metrics_tell_the_truth_during_an_upgrade() {
    let w = World::new();
    let (name, map) = (&w.ns, w.marker("map"));
    w.rollout("1.0.0", &[&map]);
    w.release().begin("1.1.0", &[&[&w.locked(w.deployment("web"), "key")], &[&map]]);
    // Straight after the change, the old Ready must not satisfy a wait.
    let wait = w.plane().kubectl(&["wait", "--for=condition=Ready", "--timeout=2s", "clusterversion", name]);
    assert!(String::from_utf8_lossy(&wait.stderr).contains("timed out"));
    w.release().waits_for(&["0 of 1 pods available"]);

    let table = squeezed(&w.kubectl("get clusterversion"));
    assert!(
        table.starts_with(&format!(
            "NAME VERSION READY PROGRESSING FAILING SINCE STATUS\n{name} 1.0.0 False True False "
        )),
        "{table}"
    );
    let status = squeezed(&printed(&w.plane().kubeconfig, &["status"]));
    let blocker = format!("Deployment {name}/web NotHealthy 0 of 1 pods available");
    for line in [
        "requested 1.1.0, accepted 1.1.0",
        "Progressing True Upgrading",
        "1 0/1 waiting",
        "2 0/1 not started",
        &blocker,
        "1.0.0 Completed",
    ] {
        assert!(status.contains(line), "no {line:?} in:\n{status}");
    }
    assert!(
        String::from_utf8_lossy(&mainstay(&w.plane().kubeconfig, &["status", "typo"]).stderr)
            .contains("no ClusterVersion named")
    );
    assert!(w.operator().metric("cluster_version", "type=\"updating\",version=\"1.1.0\"") > 0.0);

    w.api.create_as("setup", &w.marker("key"));
    w.kubectl(&format!("wait --for=condition=Ready --timeout=120s clusterversion {name}"));
    assert!(squeezed(&w.kubectl("get clusterversion")).contains(&format!("{name} 1.1.0 True False False")));
    w.restores(&map, json!({"data": {"key": "edited"}}));
    let metric = |name: &str, labels: &str| w.operator().metric(name, labels);
    assert_eq!(metric("cluster_version", "type=\"updating\""), 0.0);
    assert_eq!(metric("mainstay_release_condition", "condition=\"Ready\""), 1.0);
    assert_eq!(
        [
            metric("mainstay_reconciles_total", "success"),
            metric("mainstay_reconcile_duration_seconds_count", "")
        ],
        [3.0, 3.0]
    );
    assert!(
        metric("mainstay_api_requests_total", "verb=\"WATCH\"") >= 3.0
            && metric("mainstay_build_info", "") == 1.0
    );
    assert!(w.kubectl(&format!("describe clusterversion {name}")).contains("Accepted 1.1.0"));
}

#[test]
fn the_operator_waits_for_its_crd_logs_json_and_stops_cleanly() {
    let mut w = World::on(ControlPlane::start());
    w.kubectl("delete crd clusterversions.mainstay.dev");
    let operator = w.launch(w.plane().port, &["--log-format=json"]);
    eventually(
        "it says what it lacks",
        || matches!(operator.http("/readyz"), (503, why) if why.contains("mainstay crds")),
    );
    w.kubectl(&format!("apply --server-side -f {}/crds", env!("CARGO_MANIFEST_DIR")));
    eventually("it is ready", || w.operator().http("/readyz").0 == 200);
    w.rollout("1", &[&w.marker("map")]);

    let operator = w.launch(w.plane().port, &["--log-format=json"]);
    assert_eq!(operator.process.terminate(), Some(0));
    let lines: Vec<Value> =
        operator.process.log().lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert!(
        lines.iter().any(|line| line["outcome"] == "created" && line["span"]["release"].is_string()),
        "{lines:?}"
    );
    assert_eq!(lines.last().unwrap()["message"], "stopped");
}

#[test]
fn a_broken_kubeconfig_is_located_and_not_quoted() {
    let w = World::new();
    let file = w.scratch.write("broken", "users:\n- name: me\n  user:\n    token: hunter2\n   oops: [\n");
    for name in ["KUBECONFIG", "MAINSTAY_KUBECONFIG"] {
        let output =
            w.command(crate::support::operator::binary()).env(name, &file).arg("status").output().unwrap();
        assert_eq!(
            String::from_utf8_lossy(&output.stderr),
            "error: the kubeconfig cannot be parsed at line 5\n"
        );
    }
}
