//! Every metric. Labels hold release names and fixed words, never an object's name.

use std::collections::BTreeMap;

use parking_lot::Mutex;
use prometheus::{
    Gauge, HistogramOpts, HistogramVec, IntCounterVec, IntGaugeVec, Opts, Registry, TextEncoder,
    core::Collector,
};

use crate::api::cluster_version::{ClusterVersionStatus, HistoryState};

pub struct Metrics {
    registry: Registry,
    /// Gauges are derived from these at each scrape, so that no stale series lingers.
    statuses: Mutex<BTreeMap<String, ClusterVersionStatus>>,
    pub api_requests: IntCounterVec,
    pub last_contact: Gauge,
    pub reconciles: IntCounterVec,
    pub reconcile_seconds: HistogramVec,
    pub applies: IntCounterVec,
    pub repairs: IntCounterVec,
}

fn register<C: Collector + Clone + 'static>(registry: &Registry, metric: C) -> prometheus::Result<C> {
    registry.register(Box::new(metric.clone())).map(|()| metric)
}

fn gauges(registry: &Registry, name: &str, help: &str, labels: &[&str]) -> prometheus::Result<IntGaugeVec> {
    register(registry, IntGaugeVec::new(Opts::new(name, help), labels)?)
}

impl Metrics {
    pub fn new() -> prometheus::Result<Self> {
        let registry = Registry::new();
        let counters = |name: &str, help: &str, labels: &[&str]| {
            register(&registry, IntCounterVec::new(Opts::new(name, help), labels)?)
        };
        gauges(&registry, "mainstay_build_info", "Always 1.", &["version"])?
            .with_label_values(&[env!("CARGO_PKG_VERSION")])
            .set(1);
        let durations =
            HistogramOpts::new("mainstay_reconcile_duration_seconds", "Time to reconcile one object.");
        let last_contact = Gauge::new(
            "mainstay_api_last_contact_timestamp_seconds",
            "When the API server last answered a request with success.",
        )?;
        Ok(Self {
            api_requests: counters(
                "mainstay_api_requests_total",
                "Requests to the API server.",
                &["verb", "code"],
            )?,
            last_contact: register(&registry, last_contact)?,
            reconciles: counters("mainstay_reconciles_total", "Objects reconciled.", &["release", "result"])?,
            reconcile_seconds: register(&registry, HistogramVec::new(durations, &["release"])?)?,
            applies: counters("mainstay_applies_total", "Writes by what they did.", &["release", "outcome"])?,
            repairs: counters("mainstay_repairs_total", "Objects restored after drift.", &["release"])?,
            statuses: Mutex::default(),
            registry,
        })
    }

    pub fn set_status(&self, release: &str, status: Option<ClusterVersionStatus>) {
        let mut statuses = self.statuses.lock();
        match status {
            Some(status) => statuses.insert(release.to_owned(), status),
            None => statuses.remove(release),
        };
    }

    pub fn render(&self) -> prometheus::Result<String> {
        let derived = Registry::new();
        let versions = gauges(
            &derived,
            "cluster_version",
            "Unix time at which a version was accepted (current, updating) or rolled out in full (completed).",
            &["release", "type", "version"],
        )?;
        let conditions =
            gauges(&derived, "mainstay_release_condition", "1 if True, else 0.", &["release", "condition"])?;
        for (release, status) in self.statuses.lock().iter() {
            let gauge = |kind: &str, version: &str| versions.with_label_values(&[release, kind, version]);
            if let Some(newest) = status.history.first() {
                gauge("current", &newest.version).set(newest.started_time.0.as_second());
                if newest.state == HistoryState::Partial {
                    gauge("updating", &newest.version).set(newest.started_time.0.as_second());
                }
            }
            if let Some(entry) = status.history.iter().find(|entry| entry.state == HistoryState::Completed) {
                let time = entry.completion_time.as_ref().unwrap_or(&entry.started_time);
                gauge("completed", &entry.version).set(time.0.as_second());
            }
            for condition in &status.conditions {
                conditions
                    .with_label_values(&[release, &condition.type_])
                    .set((condition.status == "True").into());
            }
        }
        TextEncoder::new().encode_to_string(&[derived.gather(), self.registry.gather()].concat())
    }
}
