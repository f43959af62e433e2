//! mainstay, Flux, Argo CD, Config Sync and Helm on the same work, each on a fresh server.

mod argo;
mod config_sync;
mod flux;
mod helm;
mod mainstay;
mod meter;
mod options;
mod peer;
mod read_back;
mod report;
mod rest;
mod run;
mod work;

use std::{path::Path, process::Command};

use self::{
    argo::Argo,
    config_sync::ConfigSync,
    flux::Flux,
    helm::Helm,
    mainstay::Mainstay,
    options::{Options, setting},
    peer::{Peer, Setup},
    work::Work,
};
use crate::{support::process::succeeds, table::Table};

const ROUNDS: usize = 3;

/// A tool with one choice of settings.
struct Contender {
    /// The word that picks it.
    tool: &'static str,
    name: &'static str,
    start: fn(&Setup) -> Box<dyn Peer>,
    /// Whether it gets the generated files as several packages.
    is_split: bool,
    /// Whether its health checks need more than the generated objects' stand-in reports.
    needs_pods: bool,
    /// How many edits time its repair of drift.
    edits: usize,
    rests: bool,
}

impl Contender {
    const fn new(tool: &'static str, name: &'static str, start: fn(&Setup) -> Box<dyn Peer>) -> Self {
        Self { tool, name, start, is_split: false, needs_pods: false, edits: 0, rests: false }
    }

    const fn split(self) -> Self {
        Self { is_split: true, ..self }
    }

    const fn with_pods(self) -> Self {
        Self { needs_pods: true, ..self }
    }

    const fn resting(self, edits: usize) -> Self {
        Self { rests: true, edits, ..self }
    }

    fn takes(&self, work: &Work) -> bool {
        if work.is_generated { !self.needs_pods } else { !self.is_split }
    }

    fn is_ours(&self) -> bool {
        self.tool == "mainstay"
    }
}

/// Those that rest stay up after the first round. mainstay runs last, so that whatever they disturb is its figure.
static CONTENDERS: &[Contender] = &[
    Contender::new("helm", "Helm, split", Helm::start).split(),
    Contender::new("flux", "Flux, split", Flux::start).split(),
    Contender::new("argo", "Argo CD, split", Argo::start).split(),
    Contender::new("helm", "Helm", Helm::start),
    Contender::new("helm", "Helm with `--wait=legacy`", Helm::start_polling).with_pods(),
    Contender::new("flux", "Flux", Flux::start).resting(0),
    Contender::new("argo", "Argo CD", Argo::start).resting(5),
    Contender::new("config-sync", config_sync::NAME, ConfigSync::start).resting(200),
    Contender::new("mainstay", "mainstay with `settleSeconds: 0`", Mainstay::start_without_settling),
    Contender::new("mainstay", mainstay::NAME, Mainstay::start).resting(200),
];

pub fn compare(table: &mut Table) {
    let Some(options) = Options::from_environment(CONTENDERS) else {
        return table.skip("Flux, Argo CD, Config Sync and Helm", "PEERS");
    };
    let links = succeeds(Command::new("ip").args(["-brief", "link", "show", "up"]));
    assert!(
        links.lines().all(|link| link.starts_with("lo ")),
        "the peers listen on every address: run them with `make bench PEERS=FOLDER`"
    );
    if options.generated {
        race(table, &options, &Work::generated());
    }
    if options.add_ons {
        match setting("MAINSTAY_REAL_DATA") {
            Some(data) => race(table, &options, &Work::add_ons(Path::new(&data))),
            None => table.skip("The peers on real add-ons", "MAINSTAY_REAL_DATA"),
        }
    }
}

fn race(table: &mut Table, options: &Options, work: &Work) {
    let (mut results, mut resting) = (Vec::new(), Vec::new());
    for &contender in options.contenders.iter().filter(|contender| contender.takes(work)) {
        let will_rest = contender.rests && work.is_generated;
        let (round, running) = run::round(contender, &options.folder, work, will_rest);
        results.push((contender, vec![round]));
        resting.extend(will_rest.then_some(running));
    }
    let rested = rest::measure(&resting, work);
    drop(resting);

    // Unless ROUNDS asks for more, the time goes to the figures that decide a verdict.
    let leaders = report::leaders(&results);
    let repeats = |contender: &Contender| {
        options.rounds.is_some()
            || (work.is_generated && (contender.is_ours() || leaders.contains(&contender.name)))
    };
    for _ in 1..options.rounds.unwrap_or(ROUNDS) {
        for (contender, rounds) in results.iter_mut().filter(|(contender, _)| repeats(contender)) {
            rounds.push(run::round(contender, &options.folder, work, false).0);
        }
    }
    report::rollouts(table, work, &results);
    report::rest(table, &rested);
}
