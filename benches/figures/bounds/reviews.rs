//! The memory that large, dense and many reviews add to the pod hook.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::heavy::small_maps;
use crate::{
    admission::{create_spreads, pod},
    rig::Rig,
    support::{
        api::collection,
        objects::With,
        webhook::{Caller, POD_HOOK, ca_bundle, review},
    },
    table::Table,
};

const ROUNDS: usize = 3;

fn with_env(entries: usize) -> Value {
    let env: Vec<Value> = (0..entries).map(|n| json!({"name": format!("A{n}"), "value": "x"})).collect();
    pod(0).with(json!({"spec": {"containers": [{"name": "app", "image": "app", "env": env}]}}))
}

/// In a field that the hook reads.
fn with_maps(count: usize) -> Value {
    pod(0).with(json!({"spec": {"volumes": small_maps(count)}}))
}

/// How often each status code came. It is 0 if the connection closed first.
fn at_once<T: Sync>(callers: &[T], call: impl Fn(&T) -> u16 + Sync) -> BTreeMap<u16, usize> {
    let mut codes = BTreeMap::new();
    std::thread::scope(|scope| {
        let threads: Vec<_> = callers.iter().map(|caller| scope.spawn(|| call(caller))).collect();
        threads.into_iter().for_each(|thread| *codes.entry(thread.join().unwrap()).or_default() += 1);
    });
    codes
}

pub fn reviews(table: &mut Table) {
    let rig = Rig::new();
    let (api, operator) = (&rig.plane.api, rig.operator(&[]));
    create_spreads(&rig, &operator, 1);
    let (bundle, before) = (ca_bundle(api), operator.process.memory("VmRSS"));
    let mut note = |load: &str, codes: BTreeMap<u16, usize>| {
        let added = operator.process.memory("VmHWM") - before;
        table.judge(
            &format!("Peak added, up to {load}"),
            added,
            " MiB",
            128.0,
            format!("Status codes {codes:?}"),
        );
    };
    let post = |body: &&String| {
        let mut caller = Caller::connect(operator.webhook_port, &bundle)?;
        (0..ROUNDS).try_fold(200, |code, _| match code {
            200 => caller.try_post(POD_HOOK, body).map(|(code, _)| code),
            refused => Ok(refused),
        })
    };
    let post = |body: &&String| post(body).unwrap_or(0);

    let largest = review(&with_env(270_000));
    note("4 bodies of 7.9 MiB", at_once(&[&largest; 4], post));
    let stored = with_env(48_000);
    let url = format!("{}?dryRun=All", collection(&stored));
    note(
        "30 pods of 1.4 MiB through the API server",
        at_once(&[(); 30], |()| api.call("POST", &url, "json", &stored).0),
    );
    let text = review(&pod(0).annotated("a", &"x".repeat(8_000_000)));
    let [heaviest, medium, free] = [14_500, 500, 3900].map(|count| review(&with_maps(count)));
    let medium = medium + &" ".repeat(120 << 10);
    let mix = [(&largest, 4), (&text, 4), (&heaviest, 32), (&medium, 200), (&free, 360)];
    let mix: Vec<&String> = mix.into_iter().flat_map(|(body, callers)| vec![body; callers]).collect();
    note("600 callers with bodies at each limit", at_once(&mix, post));
}
