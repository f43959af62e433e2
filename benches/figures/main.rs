//! `make bench`: one table, whose ratios each compare two measurements of the same run.

#![allow(clippy::expect_used, clippy::panic, clippy::unwrap_used)]

mod admission;
mod bounds;
mod cvo;
mod failover;
mod fleet;
mod generated;
mod interfaces;
mod latency;
mod memory;
mod peers;
mod profile;
mod release;
mod rig;
mod scale;
#[allow(dead_code)]
#[path = "../../tests/support/mod.rs"]
mod support;
mod table;

use table::Table;

type Part = (&'static str, fn(&mut Table));

const PARTS: &[Part] = &[
    ("release", release::small),
    ("distant", release::distant),
    ("peers", peers::compare),
    ("large", release::large),
    ("monitoring", memory::kube_prometheus),
    ("secrets", memory::unrelated_secrets),
    ("karmada", admission::karmada),
    ("pods", admission::pods),
    ("fleet", fleet::status),
    ("failover", failover::failover),
    ("scale", scale::scale),
    ("interfaces", interfaces::interfaces),
    ("heavy", bounds::heavy_release),
    ("reviews", bounds::reviews),
    ("commands", bounds::commands),
    ("restart", bounds::restart),
];

fn main() {
    let wanted: Vec<String> =
        std::env::args().skip(1).filter(|argument| !argument.starts_with('-')).collect();
    let names: Vec<&str> = PARTS.iter().map(|(name, _)| *name).collect();
    assert!(wanted.iter().all(|name| names.contains(&name.as_str())), "the parts are {names:?}");
    let mut table = Table::default();
    for (_, part) in
        PARTS.iter().filter(|(name, _)| wanted.is_empty() || wanted.iter().any(|wanted| wanted == name))
    {
        part(&mut table);
    }
    println!("\n{table}");
}
