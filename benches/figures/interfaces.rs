//! Each command, hook and RPC on a small input, a large one, and ten times that.

mod commands;
mod hooks;
mod rpcs;

use std::time::{Duration, Instant};

use crate::{
    rig::Rig,
    table::{Table, percentile},
};

/// Ten times the input may take this many times as long.
const GROWTH: f64 = 12.0;

pub fn interfaces(table: &mut Table) {
    commands::measure(table);
    let rig = Rig::new();
    let socket = rig.plane.scratch.path.join("plugin.socket");
    let modules = "--enable=releases,subnets,karmada,rancher,cnpg";
    let operator = rig.operator(&[modules, &format!("--plugin-socket={}", socket.display())]);
    hooks::measure(table, &rig, &operator);
    rpcs::measure(table, &socket);
}

fn median(rounds: usize, mut call: impl FnMut()) -> Duration {
    let time = |_| {
        let start = Instant::now();
        call();
        start.elapsed()
    };
    percentile(&(0..rounds).map(time).collect::<Vec<_>>(), 50)
}

fn report(table: &mut Table, measure: &str, sizes: [usize; 3], unit: &str, times: [Duration; 3]) {
    let ([small, large, tenfold], [a, b, c]) = (times, sizes);
    let detail = format!("{small:.1?}, {large:.1?} and {tenfold:.1?} for {a}, {b} and {c} {unit}");
    table.judge(measure, tenfold.div_duration_f64(large), "× for ten times", GROWTH, detail);
}
