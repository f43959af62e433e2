//! The memory that large, dense and many reviews add to the pod hook.

use std::sync::atomic::{AtomicUsize, Ordering};

use serde_json::{Value, json};

use super::heavy::small_maps;
use crate::{
    admission::{create_spreads, pod},
    rig::Rig,
    support::{
        objects::With,
        webhook::{Caller, POD_HOOK, ca_bundle, review},
    },
    table::Table,
};

/// With the `managedFields` that the API server adds, which take twice as much again.
fn with_env(entries: usize) -> Value {
    let names = || (0..entries).map(|n| format!("A{n}"));
    let env: Value = names().map(|name| json!({"name": name, "value": "x"})).collect();
    let fields = json!({".": {}, "f:name": {}, "f:value": {}});
    let managed: Value =
        names().map(|name| (format!("k:{}", json!({"name": name})), fields.clone())).collect();
    let spec = json!({"containers": [{"name": "app", "env": env}]});
    pod(0).with(json!({"metadata": {"managedFields": [{"fieldsV1": managed}]}, "spec": spec}))
}

/// In a field that the hook reads.
fn with_maps(count: usize) -> Value {
    pod(0).with(json!({"spec": {"volumes": small_maps(count)}}))
}

pub fn reviews(table: &mut Table) {
    let rig = Rig::new();
    let operator = rig.operator(&[]);
    create_spreads(&rig, &operator, 1);
    let (bundle, before) = (ca_bundle(&rig.plane.api), operator.process.memory("VmRSS"));
    let mut measure = |load: &str, bodies: &[(&String, usize)]| {
        let calls = AtomicUsize::new(0);
        // A caller that is turned away tries again, so that every body is parsed however busy the machine is.
        let is_served = |body: &str| {
            calls.fetch_add(1, Ordering::Relaxed);
            let caller = Caller::connect(operator.webhook_port, &bundle);
            let answer = caller.and_then(|mut caller| caller.try_post(POD_HOOK, body));
            assert!(!matches!(answer, Ok((413, _))), "the body is within the limits");
            answer.is_ok_and(|(_, answer)| answer["response"]["patch"].is_string())
        };
        std::thread::scope(|scope| {
            for body in bodies.iter().flat_map(|(body, callers)| vec![body; *callers]) {
                scope.spawn(|| rig.await_that(|| is_served(body)));
            }
        });
        let retries = calls.into_inner() - bodies.iter().map(|(_, callers)| callers).sum::<usize>();
        let added = operator.process.memory("VmHWM") - before;
        table.judge(
            &format!("Peak added by {load}"),
            added,
            " MiB",
            128.0,
            format!("{retries} calls repeated"),
        );
    };
    let largest = review(&with_env(87_000));
    measure("4 bodies of 7.4 MiB", &[(&largest, 4)]);
    measure("those, then 30 pods of 1.4 MiB", &[(&review(&with_env(48_000)), 30)]);
    let text = review(&pod(0).annotated("a", &"x".repeat(8_000_000)));
    let [heaviest, medium, free] = [14_500, 500, 3900].map(|count| review(&with_maps(count)));
    let medium = medium + &" ".repeat(120 << 10);
    let mix = [(&largest, 4), (&text, 4), (&heaviest, 32), (&medium, 260), (&free, 300)];
    measure("those, then 600 callers with bodies at each limit", &mix);
}
