//! Every metric. Labels hold fixed words and the names of releases and Subnets, which only administrators make.

use std::collections::{BTreeMap, HashMap};

use parking_lot::Mutex;
use prometheus::{
    Gauge, HistogramOpts, HistogramVec, IntCounterVec, IntGauge, IntGaugeVec, Opts, Registry, TextEncoder,
    core::Collector,
};

use super::releases::Reported;
use crate::api::{cluster_version::ClusterVersionStatus, object_id::ObjectId, subnet::SubnetStatus};

pub struct Metrics {
    registry: Registry,
    /// Gauges are derived from these at each scrape, so that no stale series lingers.
    statuses: Mutex<BTreeMap<String, Reported>>,
    pub api_requests: IntCounterVec,
    pub last_contact: Gauge,
    pub leader: IntGauge,
    pub stage_seconds: HistogramVec,
    pub rollbacks: IntCounterVec,
    pub reconciles: IntCounterVec,
    pub reconcile_seconds: HistogramVec,
    pub applies: IntCounterVec,
    pub repairs: IntCounterVec,
    pub admissions: IntCounterVec,
    pub admission_seconds: HistogramVec,
    pub admission_reconciles: IntCounterVec,
    pub plugin_calls: IntCounterVec,
    pub subnet_reconciles: IntCounterVec,
    subnet_free: IntGaugeVec,
    subnet_enabled: IntGaugeVec,
    spreads: Mutex<HashMap<ObjectId, bool>>,
}

fn register<C: Collector + Clone + 'static>(registry: &Registry, metric: C) -> prometheus::Result<C> {
    registry.register(Box::new(metric.clone())).map(|()| metric)
}

pub(super) fn gauges(
    registry: &Registry,
    name: &str,
    help: &str,
    labels: &[&str],
) -> prometheus::Result<IntGaugeVec> {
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
        let stages = HistogramOpts::new("mainstay_stage_duration_seconds", "Time until a stage was healthy.")
            .buckets(prometheus::exponential_buckets(1.0, 3.0, 9)?);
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
            leader: register(
                &registry,
                IntGauge::new("mainstay_leader", "1 on the replica that writes, else 0.")?,
            )?,
            stage_seconds: register(&registry, HistogramVec::new(stages, &["release"])?)?,
            rollbacks: counters("mainstay_rollbacks_total", "Automatic rollbacks.", &["release"])?,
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
            admission_reconciles: counters(
                "mainstay_admission_reconciles_total",
                "Reconciles of the objects that admission depends on.",
                &["kind", "result"],
            )?,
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

    pub fn set_status(&self, release: &str, channel: Option<String>, status: ClusterVersionStatus) {
        self.statuses.lock().insert(release.to_owned(), Reported { channel, status });
        // A series that starts at 1 shows no increase.
        self.repairs.with_label_values(&[release]);
        self.rollbacks.with_label_values(&[release]);
    }

    /// Drops every series of a release that is gone, or that another replica now reports.
    pub fn forget_release(&self, release: &str) {
        self.statuses.lock().remove(release);
        for counters in [&self.reconciles, &self.applies, &self.repairs, &self.rollbacks] {
            for series in counters.collect().iter().flat_map(|family| family.get_metric()) {
                let labels: HashMap<&str, &str> =
                    series.get_label().iter().map(|pair| (pair.name(), pair.value())).collect();
                if labels.get("release") == Some(&release) {
                    drop(counters.remove(&labels));
                }
            }
        }
        for histograms in [&self.reconcile_seconds, &self.stage_seconds] {
            drop(histograms.remove_label_values(&[release]));
        }
    }

    pub fn forget_subnets(&self) {
        self.subnet_free.reset();
        self.subnet_enabled.reset();
        self.spreads.lock().clear();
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
        super::releases::register(&derived, &self.statuses.lock())?;
        TextEncoder::new().encode_to_string(&[derived.gather(), self.registry.gather()].concat())
    }
}
