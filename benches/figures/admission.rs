//! What the hooks cost.

use std::{
    path::Path,
    time::{Duration, Instant},
};

use futures::{StreamExt, stream};
use serde_json::{Value, json};

use crate::{
    rig::{CONCURRENCY, Rig},
    support::{
        RUNTIME,
        api::path,
        eventually,
        objects::{Objects, With, cluster_object},
        operator::Operator,
        process::{Process, free_port},
        webhook::{Caller, POD_HOOK, ca_bundle, review},
    },
    table::{Table, millis},
};

const SPREADS: usize = 1000;
const PODS: usize = 20_000;
const CALLS: usize = 20_000;
pub const ZONES: [&str; 3] = ["a", "b", "c"];
const KARMADA_CALLS: usize = 48_000;

pub fn pod(index: usize) -> Value {
    let app = format!("app-{}", index % SPREADS);
    let labels = json!({"app": app, "app.kubernetes.io/instance": "shop-production", "app.kubernetes.io/version": "1.2.3", "pod-template-hash": "7d9c5b8f64"});
    let env: Vec<Value> =
        (0..8).map(|n| json!({"name": format!("SETTING_{n}"), "value": "some ordinary value"})).collect();
    let container = json!({"name": "app", "image": "example.com/app:1.2.3", "env": env, "resources": {"requests": {"cpu": "10m", "memory": "64Mi"}}});
    let metadata =
        json!({"namespace": "default", "name": format!("{app}-7d9c5b8f64-{index:05}"), "labels": labels});
    json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": {"containers": [container]}})
}

pub fn subnets() -> Vec<Value> {
    let subnet = |(n, zone): (usize, &&str)| {
        let spec = json!({"availabilityZone": zone, "cidr": format!("10.{n}.0.0/16")});
        cluster_object("mainstay.dev/v1alpha1", "Subnet", zone).with(json!({"spec": spec}))
    };
    ZONES.iter().enumerate().map(subnet).collect()
}

/// Selects the pods of one app, and keeps them even over the zones.
pub fn spread(objects: &Objects, app: usize) -> Value {
    let spec =
        json!({"selector": {"matchLabels": {"app": format!("app-{app}")}}, "enablePodTopologySpread": true});
    objects.spread(&format!("spread-{app}"), &ZONES).with(json!({"spec": spec}))
}

pub fn spreads(count: usize) -> Vec<Value> {
    (0..count).map(|app| spread(&Objects { ns: "default".into() }, app)).collect()
}

pub fn create_spreads(rig: &Rig, operator: &Operator, count: usize) {
    rig.apply(&[subnets(), vec![Objects { ns: "default".into() }.account("default")]].concat());
    rig.apply(&spreads(count));
    eventually("all are ready", || operator.metric("mainstay_spreads", "true") == count as f64);
}

/// Every PodSubnetTopologySpread is in the pods' namespace, so each call weighs them all.
pub fn pods(table: &mut Table) {
    let rig = Rig::new();
    let (api, mut first) = (&rig.plane.api, rig.operator(&[]));
    create_spreads(&rig, &first, SPREADS);
    first.process.terminate();
    // Measured apart from what admitting and reconciling 1,000 spreads left behind.
    let operator = rig.operator(&[]);
    let await_silence = || while rig.requests_at_rest(Duration::from_secs(20)) > 0 {};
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
    table.judge(
        "Pod hook with 1,000 spreads, p99",
        millis(&latencies, 99),
        " ms",
        1.0,
        format!("{CALLS} calls; median {:.2} ms", millis(&latencies, 50)),
    );

    let before = operator.process.memory("VmRSS");
    rig.apply(&(0..PODS).map(pod).collect::<Vec<_>>());
    RUNTIME.block_on(stream::iter(0..PODS).for_each_concurrent(CONCURRENCY, async |n| {
        let status = json!({"status": {"phase": "Running", "podIP": format!("10.{}.{}.{}", n % 3, n / 250, n % 250 + 1)}});
        assert_eq!(api.send("PATCH", &format!("{}/status", path(&pod(n))), "merge-patch+json", &status).await.0, 200);
    }));
    await_silence();
    assert_eq!(operator.metric("mainstay_subnet_free_addresses", ""), (3 * 65_533 - PODS) as f64);
    let after = operator.process.memory("VmRSS");
    table.judge(
        "Memory added by 20,000 placed pods",
        after - before,
        " MiB",
        20.0,
        format!("{before:.1} to {after:.1} MiB"),
    );
}

/// The CPU time for each request, over keep-alive connections with TLS.
fn cost(process: &Process, port: u16, bundle: &str, hook: &str) -> Duration {
    let mut callers: Vec<Caller> = (0..CONCURRENCY).map(|_| Caller::connect(port, bundle).unwrap()).collect();
    let mut load = |calls: usize| {
        let call = move |caller: &mut Caller| {
            let answer = caller.post(hook, include_str!("karmada-review.json")).1;
            assert_eq!(answer["response"]["allowed"], true, "{answer}");
        };
        std::thread::scope(|scope| {
            callers.iter_mut().for_each(|caller| {
                _ = scope.spawn(move || (0..calls / CONCURRENCY).for_each(|_| call(caller)))
            })
        });
    };
    load(KARMADA_CALLS / 10);
    let before = process.cpu_time();
    load(KARMADA_CALLS);
    (process.cpu_time() - before) / KARMADA_CALLS as u32
}

pub fn karmada(table: &mut Table) {
    let rig = Rig::new();
    let (scratch, issued) =
        (&rig.plane.scratch, rcgen::generate_simple_self_signed(["127.0.0.1".into()]).unwrap());
    let (bundle, folder, port) =
        (issued.cert.pem(), scratch.path.join("serving").display().to_string(), free_port());
    scratch.write("serving/tls.crt", &bundle);
    scratch.write("serving/tls.key", issued.signing_key.serialize_pem());
    let operator = rig.operator(&["--enable=karmada", &format!("--tls-dir={folder}")]);
    let peer = std::env::var_os("MAINSTAY_BENCH_KARMADA").map(|program| {
        let flags = format!(
            "--kubeconfig={} --bind-address=127.0.0.1 --secure-port={port} --cert-dir={folder} --metrics-bind-address=0 --health-probe-bind-address=0",
            rig.kubeconfig.display()
        );
        let flags: Vec<String> = flags.split(' ').map(String::from).collect();
        let mut process = Process::start(Path::new(&program), &flags, &[], scratch.path.join("karmada.log"));
        eventually("karmada-webhook listens", || {
            process.assert_running();
            Caller::connect(port, &bundle).is_ok()
        });
        process
    });
    for verb in ["mutate", "validate"] {
        let (hook, measure) =
            (format!("/{verb}-clusterpropagationpolicy"), format!("Karmada {verb}, CPU for a request"));
        let ours = cost(&operator.process, operator.webhook_port, &bundle, &hook);
        match peer.as_ref().map(|peer| cost(peer, port, &bundle, &hook)) {
            Some(theirs) => table.judge(
                &measure,
                ours.div_duration_f64(theirs),
                "× karmada-webhook",
                0.25,
                format!("{ours:.0?} and {theirs:.0?}"),
            ),
            None => table.note(
                &measure,
                ours.as_secs_f64() * 1e6,
                " µs",
                "set MAINSTAY_BENCH_KARMADA for the ratio".into(),
            ),
        }
    }
}
