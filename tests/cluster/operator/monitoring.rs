//! Metrics, alerts and the dashboard, against the real Prometheus.

use std::{collections::BTreeSet, process::Command};

use mainstay::util::json::Json;
use serde_json::{Value, json};

use crate::{
    cluster::{
        servers::Prometheus,
        webhook::server::{place_pods, try_pod},
        world::World,
    },
    objects::With,
    support::{
        eventually,
        process::{program, succeeds},
    },
};

const ALERTS: &str = include_str!("../../../charts/mainstay/monitoring/alerts.yaml");

fn metric_names(text: &str) -> BTreeSet<&str> {
    let words = text.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
    let names = words.filter(|word| {
        ["mainstay_", "cluster_version", "cluster_operator"].iter().any(|prefix| word.starts_with(prefix))
    });
    names.map(|name| name.trim_end_matches("_bucket")).collect()
}

fn rules() -> Vec<Value> {
    serde_saphyr::from_str::<Value>(ALERTS).unwrap()["groups"][0]["rules"].items().to_vec()
}

#[test]
fn every_alert_has_a_runbook_and_passes_its_unit_tests() {
    succeeds(Command::new(program("promtool")).args([
        "test",
        "rules",
        concat!(env!("CARGO_MANIFEST_DIR"), "/tests/data/alerts.yaml"),
    ]));
    for rule in rules() {
        let name = rule["alert"].text();
        assert_eq!(
            include_str!("../../data/alerts.yaml").matches(&format!("alertname: {name}")).count(),
            2,
            "{name}"
        );
        assert!(
            rule["annotations"]["runbook"].is_string()
                && include_str!("../../../docs/reference/metrics.md").contains(name),
            "{name}"
        );
    }
}

#[test]
fn every_query_of_the_dashboard_and_the_alerts_finds_documented_metrics() {
    let mut w = World::hooked(&[]);
    let prometheus = Prometheus::scraping(&[w.operator().metrics_port]);
    let map = w.marker("map").annotated("capability.openshift.io/name", "Maps");
    w.rollout("1", &[&map]);
    w.rollout("2", &[&map]);
    w.restores(&map, json!({"data": {"key": "edited"}}));
    place_pods(&w);
    assert_eq!(try_pod(&w, &w.pod("p")), (201, true));
    assert!(w.operator().metric("cluster_version", r#"from_version="1",image="",release="#) > 0.0);

    let dashboard: Value =
        serde_json::from_str(include_str!("../../../charts/mainstay/monitoring/dashboard.json")).unwrap();
    let targets: Vec<&Value> =
        dashboard["panels"].items().iter().flat_map(|panel| panel["targets"].items()).collect();
    assert!(targets.len() > 10);
    for query in targets.iter().map(|target| target["expr"].text().replace("$__rate_interval", "1m")) {
        eventually(&format!("{query} gives a series"), || {
            !prometheus.query(&query).expect(&query).is_empty()
        });
    }
    let served = w.operator().http("/metrics").1;
    let types: String =
        served.lines().filter(|line| line.starts_with("# TYPE")).flat_map(|line| [line, " "]).collect();
    let (served, documented) =
        (metric_names(&types), metric_names(include_str!("../../../docs/reference/metrics.md")));
    assert_eq!(
        served.difference(&documented).chain(metric_names(ALERTS).difference(&served)).collect::<Vec<_>>(),
        [&""; 0]
    );

    w.api.delete(&w.release().object);
    eventually("the release leaves no series", || {
        !w.operator().http("/metrics").1.contains(&format!("\"{}\"", w.ns))
    });

    w.kill();
    assert_eq!(try_pod(&w, &w.pod("p")).0, 500);
    let unreachable = r#"apiserver_admission_webhook_rejection_count{error_type="calling_webhook_error",name="pods.mainstay.dev""#;
    assert!(w.kubectl("get --raw /metrics").contains(unreachable));
}
