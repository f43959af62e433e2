//! Plays one seed's rounds.

use std::{
    panic::{AssertUnwindSafe, catch_unwind},
    sync::{
        atomic::{AtomicBool, Ordering},
        mpsc,
    },
    thread,
    time::{Duration, Instant},
};

use fastrand::Rng;

use super::{
    checks, deployments, drift, evidence,
    faults::{self, Fault, INVENTORY_DAMAGED, LEADER_KILLED, LEADER_STOPPED},
    model::Model,
    plan::Round,
    rig::Rig,
    scenarios::INSTALL,
    story::Story,
    summary::Summary,
};
use crate::support::RUNTIME;

/// Stops at the first round that fails.
pub fn play(seed: u64, plan: &[Round]) -> Summary {
    let (rig, stop) = (Rig::start(), AtomicBool::new(false));
    let (mut model, mut summary) = (Model::default(), Summary { seed, ..Summary::default() });
    let install = Round { scenario: INSTALL, faults: Vec::new(), is_varied: false };
    let mut rng = Rng::with_seed(!seed);
    thread::scope(|scope| {
        scope.spawn(|| deployments::report(&rig, &stop));
        for (number, round) in (0..).zip([&install].into_iter().chain(plan)) {
            let (title, started) = (format!("seed {seed}, round {number}: {round}"), Instant::now());
            rig.relay.note(&title);
            let play = || play_round(&rig, &mut model, number, round, rng.fork(), &mut summary);
            if let Err(panic) = catch_unwind(AssertUnwindSafe(play)) {
                summary.failure = Some(evidence::keep(&rig, seed, &title, &*panic));
                break;
            }
            eprintln!("{title}, {:.1?}", started.elapsed());
        }
        stop.store(true, Ordering::Relaxed);
    });
    if let Some(leak) = summary.leak().filter(|_| summary.failure.is_none()) {
        summary.failure = Some(evidence::keep(&rig, seed, &format!("seed {seed}, at its end"), &leak));
    }
    summary.count("writes judged", rig.relay.witness.lock().writes);
    summary.count("failed replies injected", rig.relay.injected.load(Ordering::Relaxed));
    summary
}

fn play_round(rig: &Rig, model: &mut Model, number: u64, round: &Round, mut rng: Rng, summary: &mut Summary) {
    if round.has(LEADER_KILLED) || round.has(LEADER_STOPPED) {
        faults::let_the_mortal_lead(rig);
    }
    // A leader that stays in office puts an inventory back from its memory.
    let may_lose_inventory = (round.has(INVENTORY_DAMAGED) && round.faults.len() > 1)
        .then(|| rig.replicas.each_ref().map(|replica| replica.log.metadata().unwrap().len()));
    rig.relay.progress.send_replace(0);
    let cue = rng.u64(..round.scenario.length);
    thread::scope(|scope| {
        let ((stop_drift, stopped), drift_rng) = (mpsc::channel(), rng.fork());
        let drifting = (number > 0).then(|| scope.spawn(move || drift::run(rig, drift_rng, stopped)));
        let strike = |(index, fault): (usize, &Fault)| {
            let (fault, mut rng) = (*fault, rng.fork());
            scope.spawn(move || {
                drop(RUNTIME.block_on(rig.relay.progress.subscribe().wait_for(|count| *count >= cue)));
                if index > 0 && rng.bool() {
                    thread::sleep(Duration::from_millis(rng.u64(..1000)));
                }
                rig.relay.note(format_args!("fault begins: {}", fault.name));
                (fault.strike)(rig, &mut rng);
                rig.relay.note(format_args!("fault ends: {}", fault.name));
            })
        };
        let faults = round.faults.iter().enumerate().map(strike).collect();
        let mut story =
            Story { rig, model, rng, round: number, is_varied: round.is_varied, faults, may_lose_inventory };
        (round.scenario.play)(&mut story);
        story.outlast_faults();
        drop(stop_drift);
        summary.count("changes made as drift", drifting.map_or(0, |drifting| drifting.join().unwrap()));
        summary.count("rounds that lost an inventory", checks::after_round(&mut story).into());
    });
    if number > 0 {
        summary.add(round, rig.footprint());
    }
}
