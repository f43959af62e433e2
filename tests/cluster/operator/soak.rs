//! The fault run: random histories of releases, under drift and faults. `make soak` runs the long form.
//!
//! `plan` draws each round's scenario and faults, and `run` plays them on a `rig`. The `witness` judges every
//! write on its way through the `relay`, and `checks` reads the server after each round.

mod admin;
mod checks;
mod deployments;
mod drift;
mod evidence;
mod faults;
mod mirror;
mod model;
mod plan;
mod relay;
mod rig;
mod run;
mod scenarios;
mod story;
mod summary;
mod witness;

use std::time::Instant;

use plan::Round;
use summary::Summary;

/// Gives each seed a cluster of its own, and runs them side by side.
fn play(plans: Vec<(u64, Vec<Round>)>) {
    let started = Instant::now();
    let summaries: Vec<Summary> = std::thread::scope(|scope| {
        let runs: Vec<_> = plans.iter().map(|(seed, plan)| scope.spawn(|| run::play(*seed, plan))).collect();
        runs.into_iter().map(|run| run.join().unwrap()).collect()
    });
    summary::print(&summaries, started.elapsed());
    assert!(summaries.iter().all(|summary| summary.failure.is_none()), "a seed failed");
}

#[test]
fn each_history_and_each_fault_once() {
    play(vec![(0, plan::short())]);
}

#[test]
#[ignore = "`make soak` runs it"]
fn random_histories_under_random_faults() {
    let numbers = |name: &str| -> Vec<u64> {
        std::env::var(name).expect(name).split_whitespace().map(|word| word.parse().expect(name)).collect()
    };
    let (seeds, rounds) = (numbers("MAINSTAY_SOAK_SEEDS"), numbers("MAINSTAY_SOAK_ROUNDS")[0]);
    assert!(!seeds.is_empty(), "no seed is named");
    play(seeds.into_iter().map(|seed| (seed, plan::random(seed, rounds))).collect());
}
