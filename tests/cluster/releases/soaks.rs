//! `spec.soak`, with a real Prometheus.

use std::sync::{
    Arc,
    atomic::{AtomicU32, Ordering},
};

use jiff::Timestamp;
use mainstay::util::json::Json;
use serde_json::{Value, json};

use crate::{
    cluster::{
        servers::{Http, Prometheus},
        world::World,
    },
    support::{api::condition, eventually},
};

/// A Prometheus that has the gauge `errors` for two pods, of which one always has none.
struct Errors {
    prometheus: Prometheus,
    count: Arc<AtomicU32>,
    _exporter: Http,
}

impl Errors {
    fn start() -> Self {
        let count = Arc::new(AtomicU32::new(0));
        let shown = count.clone();
        let page = move || async move {
            format!("errors{{pod=\"a\"}} 0\nerrors{{pod=\"b\"}} {}\n", shown.load(Ordering::Relaxed))
        };
        let exporter = Http::route(axum::Router::new().fallback(page));
        Self { prometheus: Prometheus::scraping(&[exporter.address.port()]), count, _exporter: exporter }
    }

    fn set(&self, count: u32) {
        self.count.store(count, Ordering::Relaxed);
        eventually("it is scraped", || {
            self.prometheus.query(&format!("max(errors) == {count}")).is_some_and(|found| !found.is_empty())
        });
    }
}

fn soak(seconds: u32, promql: &str) -> Value {
    json!({"soak": {"seconds": seconds, "checks": [{"name": "errors", "promql": promql}]}})
}

/// 1.0.0 is installed with no soak, and has an object that 1.1.0 drops.
fn install(w: &World, spec: Value) {
    let (release, map) = (w.release(), |version: &str| w.config_map("map", json!({"v": version})));
    release.publish("1.0.0", &[&[&map("1.0.0"), &w.deployment("app"), &w.marker("old")]]);
    release.publish("1.1.0", &[&[&map("1.1.0"), &w.deployment("app")]]);
    release.request("1.0.0").set(spec).ready();
}

#[test]
fn a_release_is_pruned_and_completed_only_after_its_soak() {
    let errors = Errors::start();
    let mut w = World::new();
    install(&w, json!({}));
    w.release()
        .set(soak(600, "errors < 1"))
        .refused(&["spec.soak.checks: mainstay runs without --prometheus-url"]);
    w.start(&[&errors.prometheus.flag()]);
    let until = |w: &World| {
        let live = w.api.get(&w.release().waits_for(&["Soaking", "soaking until", "2 of 2"]).object);
        condition(&live, "Progressing")["message"].text().to_owned()
    };
    w.release().ready().request("1.1.0");
    let before = until(&w);
    w.recreates(&w.marker("old"));
    w.start(&[&errors.prometheus.flag()]);
    w.force_repair(&w.marker("map"));
    assert_eq!(until(&w), before);
    assert_eq!(w.release().history()[0], "1.1.0 Partial");

    let changed = Timestamp::now();
    w.release().set(soak(4, "errors < 1")).ready().prunes(&w.marker("old")).announces(&["SoakStarted"]);
    let completed: Timestamp = w.release().status()["history"][0]["completionTime"].text().parse().unwrap();
    assert!(completed.duration_since(changed).as_secs() >= 3, "{changed} {completed}");
    w.release().set(soak(600, "errors < 1")).ready();
    w.says("rollback", 0, &["Cluster version is 1.0.0"]);
}

#[test]
fn a_check_that_was_false_while_nobody_looked_takes_the_release_back() {
    let errors = Errors::start();
    let mut w = World::with_flags(&[&errors.prometheus.flag()]);
    install(&w, soak(60, "errors < 1"));
    w.release().set(json!({"autoRollback": true})).request("1.1.0").waits_for(&["Soaking"]);
    w.kill();
    errors.set(5);
    eventually("the errors have lasted a round", || {
        errors.prometheus.query("min_over_time(errors[5s]) == 5").is_some_and(|found| !found.is_empty())
    });
    errors.set(0);
    w.start(&[&errors.prometheus.flag()]);
    w.release().refused(&["RolledBack", "1.1.0 failed its soak: check errors was false at", r#""pod":"b""#]);
    eventually("it is back", || {
        w.release().history() == ["1.0.0 Completed", "1.1.0 Partial", "1.0.0 Completed"]
    });
    assert_eq!(w.api.get(&w.marker("map"))["data"]["v"], "1.0.0");
}

#[test]
fn with_no_auto_rollback_a_failed_soak_stays_stopped_until_a_person_acts() {
    let errors = Errors::start();
    let mut w = World::with_flags(&[&errors.prometheus.flag()]);
    install(&w, soak(2, "no_such_series < 1"));
    w.says(
        "upgrade --to 1.1.0",
        1,
        &["failed its soak: check errors cannot be evaluated: it gives no sample"],
    );
    errors.set(1);
    w.release().set(soak(2, "errors < 1")).reaches(
        "Failing",
        "True",
        &["SoakFailed", "check errors is false"],
    );
    errors.set(0);
    w.start(&[&errors.prometheus.flag()]);
    w.force_repair(&w.marker("map"));
    w.settle();
    w.release().reaches("Failing", "True", &["SoakFailed"]);
    assert!(w.api.exists(&w.marker("old")));
    w.says("upgrade --now", 0, &["soaking until", "Cluster version is 1.1.0"]);
}

#[test]
fn a_gate_that_shuts_starts_the_soak_again_and_one_that_stays_shut_fails_it() {
    let w = World::new();
    install(&w, json!({"soak": {"seconds": 600}, "autoRollback": true}));
    let release = w.release();
    release.request("1.1.0").waits_for(&["soaking until"]);
    let pod = w.api.read(&format!("/api/v1/namespaces/{}/pods", w.ns))["items"][0]["metadata"]["name"].take();
    let report = |status: &str| {
        w.api.set_status(&w.pod(pod.text()), json!({"conditions": [{"type": "Ready", "status": status}]}))
    };
    report("False");
    release.waits_for(&["its soak will start again"]).announces(&["SoakInterrupted", "Deployment"]);
    report("True");
    release.waits_for(&["soaking until"]);
    report("False");
    release.set(json!({"progressDeadlineSeconds": 3})).refused(&[
        "RolledBack",
        "failed its soak",
        "0 of 1 pods available",
    ]);
}

#[test]
fn losing_the_inventory_does_not_skip_the_soak() {
    let mut w = World::new();
    install(&w, json!({"soak": {"seconds": 600}}));
    w.release().request("1.1.0").waits_for(&["Soaking"]);
    w.lose_inventory();
    w.release().announces(&["InventoryLost"]);
    w.settle();
    w.release().waits_for(&["Soaking"]);
}
