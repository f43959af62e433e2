//! Real databases, run by the real manager, with mainstay's chart beside it.

mod database;
mod definitions;
mod dns;
mod failing_sidecar;
mod failover;
mod setup;
mod upgrade;

use std::time::{Duration, Instant};

use serde_json::Value;

use crate::{cluster::run, support::objects::Objects};

const NAMESPACE: &str = "shop";
const PLUGIN: &str = "sidecar.mainstay.dev";
/// CloudNativePG requeues every 10 or 15 s, so what it has not done in this time it is not about to do.
const WATCHED_FOR: Duration = Duration::from_secs(45);

fn shop() -> Objects {
    Objects { ns: NAMESPACE.into() }
}

/// Like `eventually`, with the patience that a database needs. Prints how long it took.
#[track_caller]
fn until(what: &str, mut check: impl FnMut() -> bool) {
    let start = Instant::now();
    while !check() {
        if start.elapsed() > Duration::from_secs(600) {
            let state = run("kubectl", "get clusters,postgressidecars,pods -A -o wide");
            panic!("timed out waiting until {what}\n{state}");
        }
        std::thread::sleep(Duration::from_millis(500));
    }
    println!("{:>4} s until {what}", start.elapsed().as_secs());
}

#[track_caller]
fn stays(what: &str, mut check: impl FnMut() -> bool) {
    let start = Instant::now();
    while start.elapsed() < WATCHED_FOR {
        assert!(check(), "it did not stay true that {what}");
        std::thread::sleep(Duration::from_secs(1));
    }
    println!("{:>4} s, and still {what}", WATCHED_FOR.as_secs());
}

fn record(name: &str, answers: &Value) {
    crate::programs::recorded(&format!("cnpg-{name}.json"), &format!("{answers:#}\n"));
}
