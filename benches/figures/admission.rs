//! The pod hook's latency, and what pods cost in memory.

use std::time::{Duration, Instant};

use futures::{StreamExt, stream};
use serde_json::{Value, json};

use super::{CONCURRENCY, apply_all, percentile, start_operator};
use crate::support::{
    RUNTIME,
    api::path,
    control_plane::ControlPlane,
    eventually,
    webhook::{Caller, POD_HOOK, ca_bundle, review},
};

const SPREADS: usize = 1000;
const PODS: usize = 20_000;
const CALLS: usize = 20_000;
const ZONES: [&str; 3] = ["a", "b", "c"];

fn pod(index: usize) -> Value {
    let app = format!("app-{}", index % SPREADS);
    let labels = json!({"app": app, "app.kubernetes.io/instance": "shop-production", "app.kubernetes.io/version": "1.2.3", "pod-template-hash": "7d9c5b8f64"});
    let env: Vec<Value> =
        (0..8).map(|n| json!({"name": format!("SETTING_{n}"), "value": "some ordinary value"})).collect();
    let container = json!({"name": "app", "image": "example.com/app:1.2.3", "env": env, "resources": {"requests": {"cpu": "10m", "memory": "64Mi"}}});
    let metadata =
        json!({"namespace": "default", "name": format!("{app}-7d9c5b8f64-{index:05}"), "labels": labels});
    json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": {"containers": [container]}})
}

/// Every PodSubnetTopologySpread is in the pods' namespace, so each call weighs them all.
pub fn run() {
    let plane = ControlPlane::start();
    let api = &plane.api;
    let ours = |kind: &str, metadata: Value, spec: Value| json!({"apiVersion": "mainstay.dev/v1alpha1", "kind": kind, "metadata": metadata, "spec": spec});
    let subnets = ZONES.iter().enumerate().map(|(n, zone)| {
        ours(
            "Subnet",
            json!({"name": zone}),
            json!({"availabilityZone": zone, "cidr": format!("10.{n}.0.0/16")}),
        )
    });
    let spreads = (0..SPREADS).map(|n| {
        let spec = json!({"subnets": {"a": {}, "b": {}, "c": {}}, "selector": {"matchLabels": {"app": format!("app-{n}")}}, "enablePodTopologySpread": true});
        ours("PodSubnetTopologySpread", json!({"namespace": "default", "name": format!("spread-{n}")}), spec)
    });
    let account = json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"namespace": "default", "name": "default"}});
    apply_all(api, subnets.chain(spreads).chain([account]));
    let operator = start_operator(&plane);
    eventually("all are ready", || operator.metric("mainstay_spreads", "true") == SPREADS as f64);
    let await_silence = || loop {
        let mark = plane.audit_mark();
        std::thread::sleep(Duration::from_secs(25));
        if plane.requests_since(mark).is_empty() {
            break;
        }
    };
    await_silence();

    let (mut caller, body) =
        (Caller::connect(operator.webhook_port, &ca_bundle(api)).unwrap(), review(&pod(SPREADS - 1)));
    let call = |_| {
        let start = Instant::now();
        let (_, answer) = caller.post(POD_HOOK, &body);
        assert!(answer["response"]["patch"].is_string(), "{answer}");
        start.elapsed()
    };
    let latencies: Vec<Duration> = (0..CALLS).map(call).collect();
    println!(
        "\nPod hook, {SPREADS} spreads, {CALLS} calls  median {:.0?}, p99 {:.0?}",
        percentile(&latencies, 50),
        percentile(&latencies, 99)
    );

    let before = operator.process.memory("VmRSS");
    apply_all(api, (0..PODS).map(pod));
    RUNTIME.block_on(stream::iter(0..PODS).for_each_concurrent(CONCURRENCY, async |n| {
        let status = json!({"status": {"phase": "Running", "podIP": format!("10.{}.{}.{}", n % 3, n / 250, n % 250 + 1)}});
        assert_eq!(api.send("PATCH", &format!("{}/status", path(&pod(n))), "merge-patch+json", &status).await.0, 200);
    }));
    await_silence();
    assert_eq!(operator.metric("mainstay_subnet_free_addresses", ""), (3 * 65_534 - PODS) as f64);
    let after = operator.process.memory("VmRSS");
    println!(
        "{PODS} placed pods                    {before:.1} to {after:.1} MiB: {:.1} MiB more",
        after - before
    );
}
