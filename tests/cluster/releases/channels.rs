//! Update channels.

use std::sync::Arc;

use http::StatusCode;
use mainstay::util::json::Json;
use parking_lot::Mutex;
use serde_json::{Value, json};

use crate::{
    cluster::{
        registries::Registry,
        servers::{Http, Prometheus},
        world::World,
    },
    support::eventually,
};

/// Serves a graph as a static file, or fails while the graph is null.
pub struct Upstream {
    pub url: String,
    pub graph: Arc<Mutex<Value>>,
    /// The URL and the status of each request.
    requests: Arc<Mutex<Vec<(String, u16)>>>,
    _server: Http,
}

impl Upstream {
    pub fn serve(graph: Value) -> Self {
        let (graph, requests) = (Arc::new(Mutex::new(graph)), Arc::new(Mutex::new(Vec::new())));
        let (served, log) = (graph.clone(), requests.clone());
        let server = Http::route(axum::Router::new().fallback(
            move |uri: http::Uri, headers: http::HeaderMap| async move {
                let text = served.lock().to_string();
                let tag = format!("\"{}\"", text.len());
                let status = match headers.get("if-none-match") {
                    _ if text == "null" => StatusCode::SERVICE_UNAVAILABLE,
                    Some(known) if *known == tag => StatusCode::NOT_MODIFIED,
                    _ => StatusCode::OK,
                };
                log.lock().push((uri.to_string(), status.as_u16()));
                (status, [("etag", tag)], text)
            },
        ));
        Self { url: format!("http://{}/graph.json?key=1", server.address), graph, requests, _server: server }
    }
}

fn versions(list: &Value) -> Vec<&str> {
    list.items().iter().map(|release| release["version"].text()).collect()
}

#[test]
fn a_channel_offers_updates_weighs_risks_and_names_routes() {
    let (registry, prometheus) = (Registry::crane(), Prometheus::holding("slow_disks 0\nold_kernels 1\n"));
    let w = World::with_flags(&[&registry.flag, &prometheus.flag()]);
    let node = |version: &str| json!({"version": version, "payload": registry.push(&w, version, &[&w.config_map("map", json!({"v": version}))])});
    let risk = |to: &str, name: &str, rule: Value| json!({"edges": [{"from": "1.0.0", "to": to}], "risks": [{"name": name, "url": "https://example.com/risk", "message": "It hurts.", "matchingRules": [rule]}]});
    let promql = |query: &str| json!({"type": "PromQL", "promql": {"promql": query}});
    let nodes = ["1.0.0", "1.0.1", "1.1.0", "1.2.0", "1.3.0", "1.4.0", "2.0.0"].map(node);
    let risks = [
        risk("1.1.0", "SlowDisks", promql("max(slow_disks{a!=\"&#+\"})")),
        risk("1.2.0", "OldKernels", promql("max(old_kernels)")),
        risk("1.3.0", "NoData", promql("missing")),
        risk("1.4.0", "Everyone", json!({"type": "Always"})),
    ];
    let upstream =
        Upstream::serve(json!({"nodes": nodes, "edges": [[0, 1], [2, 6]], "conditionalEdges": risks}));

    let release = w.release();
    release.pull(&format!("{}/platform:1.0.0", registry.host)).ready().reaches(
        "RetrievedUpdates",
        "False",
        &["NoChannel"],
    );
    release.set(json!({"channel": "stable & true"})).reaches("RetrievedUpdates", "False", &["NoUpstream"]);
    w.says("upgrade --to-latest", 2, &["spec.upstream is not set"]);
    let status = release
        .set(json!({"upstream": upstream.url, "clusterID": "abc"}))
        .reaches("RetrievedUpdates", "True", &[])
        .status();
    assert!(upstream.requests.lock()[0].0.ends_with("&channel=stable+%26+true&version=1.0.0&id=abc"));
    assert!(upstream.requests.lock()[0].0.starts_with("/graph.json?key=1&arch="));
    assert_eq!(versions(&status["availableUpdates"]), ["1.1.0", "1.0.1"]);
    let verdicts = status["conditionalUpdates"].items().iter().map(|update| &update["conditions"][0]);
    let verdicts: Vec<String> =
        verdicts.map(|found| format!("{} {}", found["status"].text(), found["reason"].text())).collect();
    assert_eq!(
        verdicts,
        ["False Everyone", "Unknown EvaluationFailed", "False OldKernels", "True NotExposedToRisks"]
    );
    assert_eq!(w.operator().metric("cluster_version_available_updates", ""), 2.0);
    w.says("status", 0, &["RECOMMENDED", "OldKernels: It hurts."]);

    w.says("upgrade --to 2.0.0", 1, &["the route is 1.1.0 -> 2.0.0"]);
    w.says("upgrade --to 1.2.0", 1, &["not recommended", "It hurts."]);
    release
        .set(json!({"desiredUpdate": {"version": "1.2.0", "image": null}}))
        .refused(&["PreconditionChecks", "OldKernels"]);
    release.pull(&format!("{}/platform:1.4.0", registry.host)).refused(&["Everyone"]);
    release
        .set(json!({"desiredUpdate": {"version": "2.0.0", "image": null}}))
        .refused(&["the route is 1.1.0 -> 2.0.0"]);
    w.says(&format!("plan --to 1.0.1 {}", registry.flag), 0, &["1.0.0 -> 1.0.1", "+  v: "]);
    w.says("upgrade --to-latest", 0, &["Cluster version is 1.1.0"]);
    w.says("upgrade --to 2.0.0", 0, &["Cluster version is 2.0.0"]);
    w.says("upgrade --to-latest", 0, &["no newer version"]);
    // These two come from the history.
    w.says("upgrade --to 1.0.0 --force", 0, &["Cluster version is 1.0.0"]);
    w.says("upgrade --to 1.2.0 --force", 0, &["Cluster version is 1.2.0"]);
    assert_eq!(w.api.get(&w.marker("map"))["data"]["v"], "1.2.0");

    w.says("rollback", 0, &["Cluster version is 1.0.0"]);
    w.says("upgrade --to 1.4.0 --waive OldKernels", 1, &["not recommended", "Everyone"]);
    w.says("upgrade --to 1.4.0 --waive Everyone", 0, &["Cluster version is 1.4.0"]);
    assert_eq!(release.status()["history"][0]["waived"], json!(["Everyone"]));
}

#[test]
fn an_upstream_that_fails_is_reported_and_the_last_answer_stands() {
    let mut w = World::with_flags(&["--update-interval=1s"]);
    let graph = json!({"nodes": [{"version": "1.0.0"}, {"version": "1.1.0"}], "edges": [[0, 1]]});
    let upstream = Upstream::serve(graph.clone());
    w.release().publish("1.1.0", &[&[&w.marker("new")]]);
    w.release()
        .begin("1.0.0", &[&[&w.marker("map")]])
        .set(json!({"upstream": upstream.url, "channel": "stable"}))
        .ready();
    eventually("an unchanged graph is not sent again", || {
        upstream.requests.lock().iter().any(|(_, status)| *status == 304)
    });
    w.settle();

    for (answer, reason, offered) in [
        (Value::Null, "ResponseFailed", 1),
        (json!({"nodes": [], "edges": [[0, 1]]}), "ResponseInvalid", 1),
        (json!({"nodes": []}), "VersionNotFound", 0),
    ] {
        *upstream.graph.lock() = answer;
        w.start(&["--update-interval=1s"]);
        let status = w.release().reaches("RetrievedUpdates", "False", &[reason]).ready().status();
        assert_eq!(status["availableUpdates"].items().len(), offered, "{reason}");
    }
    *upstream.graph.lock() = graph;
    w.release().reaches("RetrievedUpdates", "True", &[]);
    w.says("upgrade --to-latest", 0, &["Cluster version is 1.1.0"]);
    drop(upstream);
    w.release().reaches("RetrievedUpdates", "False", &["RemoteFailed"]);
    w.release().set(json!({"upstream": "file:///graph.json"})).reaches(
        "RetrievedUpdates",
        "False",
        &["InvalidURI"],
    );
}

#[test]
fn asking_for_the_latest_again_does_not_call_a_stuck_upgrade_done() {
    let w = World::new();
    let upstream =
        Upstream::serve(json!({"nodes": [{"version": "1.0.0"}, {"version": "1.1.0"}], "edges": [[0, 1]]}));
    w.release()
        .publish("1.1.0", &[&[&w.job("migrate", "fails")]])
        .begin("1.0.0", &[&[&w.marker("map")]])
        .set(json!({"upstream": upstream.url, "channel": "stable"}))
        .ready();
    for _ in 0..2 {
        w.says("upgrade --to-latest", 1, &["BackoffLimitExceeded"]);
    }
}

#[test]
fn a_busy_upstream_and_prometheus_are_asked_again_and_go_spellings_are_read() {
    let risk = json!({"name": "Slow", "matchingRules": [{"type": "PromQL", "promql": {"promql": "0 * -1"}}]});
    let groups = json!([{"edges": null, "risks": null}, {"edges": [{"from": "1.0.0", "to": "1.1.0"}], "risks": [risk]}]);
    let graph = json!({"nodes": [{"version": "1.0.0"}, {"version": "1.1.0"}], "conditionalEdges": groups});
    let samples =
        json!({"status": "success", "data": {"resultType": "vector", "result": [{"value": [0, "-0"]}]}});
    let requests = Arc::new(Mutex::new(Vec::<(http::Uri, std::time::Instant)>::new()));
    let log = requests.clone();
    let server = Http::route(axum::Router::new().fallback(move |uri: http::Uri| async move {
        let is_first = log.lock().iter().all(|(known, _)| *known != uri);
        log.lock().push((uri.clone(), std::time::Instant::now()));
        let status = if is_first { StatusCode::TOO_MANY_REQUESTS } else { StatusCode::OK };
        (status, [("retry-after", "1")], if uri.path() == "/graph" { graph } else { samples }.to_string())
    }));
    let w = World::with_flags(&[&format!("--prometheus-url=http://{}", server.address)]);
    w.rollout("1.0.0", &[&w.marker("map")]);
    let release = w.release();
    release
        .set(json!({"upstream": format!("http://{}/graph?arch=multi", server.address), "channel": "stable"}));
    eventually("the upstream is asked", || !requests.lock().is_empty());
    assert_eq!(requests.lock()[0].0, "/graph?arch=multi&channel=stable&version=1.0.0");
    assert_eq!(
        versions(&release.reaches("RetrievedUpdates", "True", &[]).status()["availableUpdates"]),
        ["1.1.0"]
    );
    assert!(requests.lock().chunks(2).all(|pair| (pair[1].1 - pair[0].1).as_secs() >= 1));
}
