//! Every metric. Labels hold fixed words and the names of releases and Subnets, which only administrators make.

use std::collections::{BTreeMap, HashMap};

use parking_lot::Mutex;
use prometheus::{
    Gauge, HistogramOpts, HistogramVec, IntCounterVec, IntGaugeVec, Opts, Registry, TextEncoder,
    core::Collector,
};

use crate::api::{
    cluster_version::{ClusterVersionStatus, HistoryState},
    object_id::ObjectId,
    subnet::SubnetStatus,
};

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
    pub admissions: IntCounterVec,
    pub admission_seconds: HistogramVec,
    pub plugin_calls: IntCounterVec,
    pub subnet_reconciles: IntCounterVec,
    subnet_free: IntGaugeVec,
    subnet_enabled: IntGaugeVec,
    spreads: Mutex<HashMap<ObjectId, bool>>,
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
        let latencies =
            HistogramOpts::new("mainstay_admission_duration_seconds", "Time to answer an admission request.")
                .buckets(prometheus::exponential_buckets(0.0001, 3.0, 11)?);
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
            admissions: counters(
                "mainstay_admission_requests_total",
                "Admission requests.",
                &["hook", "outcome"],
            )?,
            admission_seconds: register(&registry, HistogramVec::new(latencies, &["hook"])?)?,
            subnet_reconciles: counters(
                "mainstay_subnet_reconciles_total",
                "Objects reconciled.",
                &["kind", "result"],
            )?,
            subnet_free: gauges(&registry, "mainstay_subnet_free_addresses", "Free addresses.", &["subnet"])?,
            subnet_enabled: gauges(
                &registry,
                "mainstay_subnet_enabled",
                "1 if enabled, else 0.",
                &["subnet"],
            )?,
            plugin_calls: counters(
                "mainstay_plugin_calls_total",
                "Calls from CloudNativePG.",
                &["rpc", "result"],
            )?,
            spreads: Mutex::default(),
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

    pub fn set_subnet(&self, name: &str, status: Option<&SubnetStatus>) {
        let values = status.map(|status| (status.available_ip_num, status.enable.into())).unzip();
        for (gauges, value) in [(&self.subnet_free, values.0), (&self.subnet_enabled, values.1)] {
            match value {
                Some(value) => gauges.with_label_values(&[name]).set(value),
                None => drop(gauges.remove_label_values(&[name])),
            }
        }
    }

    pub fn set_spread_ready(&self, id: &ObjectId, ready: Option<bool>) {
        let mut spreads = self.spreads.lock();
        match ready {
            Some(ready) => spreads.insert(id.clone(), ready),
            None => spreads.remove(id),
        };
    }

    pub fn render(&self) -> prometheus::Result<String> {
        let derived = Registry::new();
        let spreads = gauges(&derived, "mainstay_spreads", "PodSubnetTopologySpreads.", &["ready"])?;
        self.spreads.lock().values().for_each(|ready| spreads.with_label_values(&[ready.to_string()]).inc());
        let versions = gauges(
            &derived,
            "cluster_version",
            "Unix time at which a version was accepted (current, updating) or rolled out in full (completed).",
            &["release", "type", "version"],
        )?;
        let conditions =
            gauges(&derived, "mainstay_release_condition", "1 if True, else 0.", &["release", "condition"])?;
        let drifted = gauges(
            &derived,
            "mainstay_drifted_objects",
            "Objects that differ from the release and are left so.",
            &["release"],
        )?;
        let available =
            gauges(&derived, "cluster_version_available_updates", "Recommended updates.", &["release"])?;
        for (release, status) in self.statuses.lock().iter() {
            drifted.with_label_values(&[release]).set(status.drifted_objects.unwrap_or_default());
            available.with_label_values(&[release]).set(status.updates.available_updates.len() as i64);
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
