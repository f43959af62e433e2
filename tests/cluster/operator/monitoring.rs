//! Metrics, alerts and the dashboard, against the real Prometheus.

use std::{
    collections::{BTreeMap, BTreeSet},
    process::Command,
};

use mainstay::util::json::Json;
use serde_json::{Value, json};

use crate::{
    cluster::{
        releases::{channels::Upstream, windows::closed},
        servers::Prometheus,
        webhook::server::{place_pods, try_pod},
        world::World,
    },
    objects::{With, container_patch},
    support::{
        eventually,
        process::{Scratch, program, succeeds},
    },
};

const ALERTS: &str = include_str!("../../../charts/mainstay/monitoring/alerts.yaml");
const CASES: &str = include_str!("../../data/alerts.yaml");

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

fn cases_of(rule: &Value) -> Vec<Value> {
    let all: Value = serde_saphyr::from_str(CASES).unwrap();
    let is_its = |case: &&Value| case["alert_rule_test"][0]["alertname"] == rule["alert"];
    all["tests"].items().iter().filter(is_its).cloned().collect()
}

fn expected_alerts(case: &Value) -> &[Value] {
    case["alert_rule_test"][0]["exp_alerts"].items()
}

fn panels() -> Vec<Value> {
    let dashboard = include_str!("../../../charts/mainstay/monitoring/dashboard.json");
    serde_json::from_str::<Value>(dashboard).unwrap()["panels"].items().to_vec()
}

/// A series, or a line of `/metrics`, with the label `cluster`.
fn in_cluster(series: &str, cluster: &str) -> String {
    let (name, rest) = series.split_at(series.find(['{', ' ']).unwrap_or(series.len()));
    match rest.strip_prefix('{') {
        Some(labels) => format!("{name}{{cluster=\"{cluster}\",{labels}"),
        None => format!("{name}{{cluster=\"{cluster}\"}}{rest}"),
    }
}

fn passes_promtool(file: impl AsRef<std::ffi::OsStr>) {
    succeeds(Command::new(program("promtool")).args(["test", "rules"]).arg(file));
}

#[test]
fn every_alert_has_a_runbook_and_passes_its_unit_tests() {
    passes_promtool(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/data/alerts.yaml"));
    for rule in rules() {
        let name = rule["alert"].text();
        let outcomes: BTreeSet<bool> =
            cases_of(&rule).iter().map(|case| expected_alerts(case).is_empty()).collect();
        assert_eq!(outcomes.len(), 2, "{name} needs a case that fires and one that does not");
        assert!(
            rule["annotations"]["runbook"].is_string()
                && include_str!("../../../docs/reference/metrics.md").contains(name),
            "{name}"
        );
    }
}

/// Each case becomes two clusters, and all cases of an alert share one Prometheus.
#[test]
fn every_alert_judges_each_cluster_alone_and_names_it() {
    let side_by_side = |rule: &Value| {
        let (mut series, mut alerts) = (Vec::new(), Vec::new());
        // A cluster that was never scraped has no name.
        let cases = cases_of(rule).into_iter().filter(|case| !case["input_series"].items().is_empty());
        for (index, case) in cases.flat_map(|case| [case.clone(), case]).enumerate() {
            let cluster = format!("cluster-{index}");
            let moved =
                |input: &Value| input.with(json!({"series": in_cluster(input["series"].text(), &cluster)}));
            assert!(case["input_series"].items().iter().all(|input| input["values"].is_string()), "{case}");
            series.extend(case["input_series"].items().iter().map(moved));
            let named = |alert: &Value| alert.with(json!({"exp_labels": {"cluster": cluster}}));
            alerts.extend(expected_alerts(&case).iter().map(named));
        }
        let test = json!({"eval_time": "52m", "alertname": rule["alert"], "exp_alerts": alerts});
        json!({"interval": "1m", "input_series": series, "alert_rule_test": [test]})
    };
    let (scratch, tests) = (Scratch::new(), rules().iter().map(side_by_side).collect::<Vec<_>>());
    let file = json!({"rule_files": [scratch.write("alerts.yaml", ALERTS)], "tests": tests});
    passes_promtool(scratch.write("cases.json", file.to_string()));
}

/// What the operator serves at three moments, as three clusters: `waiting` for a window, `failed` after an automatic
/// update that went back, and `silent`, which has no leader.
fn three_clusters() -> String {
    let w = World::new();
    let (release, map) = (w.release(), w.marker("map"));
    let crashing = w.deployment("app").with(container_patch(json!({"image": "crashing"})));
    release.publish("1.0.0", &[&[&map]]).publish("1.1.0", &[&[&map, &crashing]]);
    let upstream =
        Upstream::serve(json!({"nodes": [{"version": "1.0.0"}, {"version": "1.1.0"}], "edges": [[0, 1]]}));
    let scrape = |cluster: &str| -> String {
        let served = w.operator().http("/metrics").1.replace(&w.ns, "platform");
        let samples = served.lines().filter(|line| !line.starts_with('#'));
        samples.map(|line| in_cluster(line, cluster) + "\n").collect()
    };
    release.set(json!({
        "desiredUpdate": {"version": "1.0.0"},
        "upstream": upstream.url,
        "channel": "stable",
        "autoUpdate": {},
        "autoRollback": true,
        "windows": closed(),
    }));
    release.has_next(&["1.1.0", "Window"]).ready();
    let waiting = scrape("waiting");
    release.set(json!({"windows": null, "channel": "fast"})).has_next(&["1.1.0", "RolledBack"]).ready();
    waiting + &scrape("failed") + "mainstay_leader{cluster=\"silent\"} 0\n"
}

#[test]
fn the_alerts_and_the_fleet_view_tell_what_became_of_an_automatic_update() {
    let prometheus = Prometheus::holding(three_clusters().leak());
    // Each series as the values of its labels, in the order of their names.
    let found = |query: &str| -> Vec<String> {
        let describe = |series: &Value| {
            let labels: BTreeMap<_, _> = series["metric"].as_object().unwrap().iter().collect();
            labels.into_values().map(Json::text).collect::<Vec<_>>().join(" ")
        };
        let mut all: Vec<_> = prometheus.query(query).expect(query).iter().map(describe).collect();
        all.sort();
        all
    };
    let rules = rules();
    let alerts = rules.iter().flat_map(|rule| {
        found(rule["expr"].text()).into_iter().map(|labels| format!("{}: {labels}", rule["alert"].text()))
    });
    assert_eq!(
        alerts.collect::<Vec<_>>(),
        [
            "MainstayNoLeader: silent",
            "MainstayRolledBack: failed platform",
            "MainstayRolloutStarted: failed platform 1.0.0",
            "MainstayRolloutStarted: waiting platform 1.0.0",
            "MainstayRolloutCompleted: failed platform 1.0.0",
            "MainstayRolloutCompleted: waiting platform 1.0.0",
            "MainstayRolloutHeldBack: failed RolledBack platform 1.1.0",
        ]
    );

    let panels = panels();
    let targets =
        |title: &str| panels.iter().find(|panel| panel["title"] == title).unwrap()["targets"].items();
    for (title, count) in [
        ("No leader", "1"),
        ("Failing", "0"),
        ("Rolling out", "0"),
        ("Held back", "1"),
        ("Behind", "2"),
        ("Clusters on each version", "2"),
    ] {
        assert_eq!(
            prometheus.query(targets(title)[0]["expr"].text()).unwrap()[0]["value"][1],
            count,
            "{title}"
        );
    }
    let columns: Vec<_> =
        targets("Releases").iter().map(|target| found(target["expr"].text()).join(", ")).collect();
    assert_eq!(
        columns,
        [
            "fast failed platform 1.0.0, stable waiting platform 1.0.0",
            "failed platform Ready, silent - NoLeader, waiting platform Ready",
            "failed 1.1.0 RolledBack platform, waiting 1.1.0 Window platform",
            "waiting platform",
            "waiting platform",
            "failed platform, waiting platform",
        ]
    );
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

    // The other panels are the fleet view. With no `cluster` label, Grafana leaves that variable empty.
    let panels = panels();
    let of_one_cluster = panels.iter().skip_while(|panel| panel["title"] != "Cluster $cluster");
    let targets: Vec<&Value> = of_one_cluster.flat_map(|panel| panel["targets"].items()).collect();
    assert!(targets.len() > 10);
    for target in targets {
        assert!(target["expr"].text().contains(r#"cluster="$cluster""#), "{target}");
        let query = target["expr"].text().replace("$__rate_interval", "1m").replace("$cluster", "");
        eventually(&format!("{query} gives a series"), || {
            !prometheus.query(&query).expect(&query).is_empty()
        });
    }
    let served = w.operator().http("/metrics").1 + &three_clusters();
    let names = served.lines().map(|line| line.split(['{', ' ']).next().unwrap_or_default());
    let names = names.filter(|name| !name.ends_with("_sum") && !name.ends_with("_count"));
    let names = names.collect::<Vec<_>>().join(" ");
    let (served, documented) =
        (metric_names(&names), metric_names(include_str!("../../../docs/reference/metrics.md")));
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
