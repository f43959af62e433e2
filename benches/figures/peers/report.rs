//! Each contender's rows, and mainstay's against the best of the others.

use super::{
    Contender, config_sync, mainstay,
    rest::Rested,
    run::{Round, Step},
    work::Work,
};
use crate::table::{Table, millis};

/// mainstay may take this share of what the best peer takes.
const TARGET: f64 = 0.5;
const STEPS: [&str; 2] = ["install", "upgrade"];

type Results<'a> = [(&'a Contender, Vec<Round>)];
/// A contender's name and figure.
type Figure = (&'static str, f64);

struct Measure {
    name: &'static str,
    unit: &'static str,
    figure: fn(&Round) -> Option<f64>,
}

/// mainstay is judged on these with and without settling.
const TIMES: [Measure; 2] = [
    Measure { name: "install", unit: "s", figure: |round| Some(round.steps[0].profile.time().as_secs_f64()) },
    Measure { name: "upgrade", unit: "s", figure: |round| Some(round.steps[1].profile.time().as_secs_f64()) },
];

/// It is judged on these with its defaults.
const COSTS: [Measure; 4] = [
    Measure { name: "CPU to install", unit: "s", figure: |round| Some(round.steps[0].cpu.as_secs_f64()) },
    Measure { name: "CPU to upgrade", unit: "s", figure: |round| Some(round.steps[1].cpu.as_secs_f64()) },
    Measure { name: "resident memory", unit: "MiB", figure: |round| round.memory.resident },
    Measure { name: "peak memory", unit: "MiB", figure: |round| Some(round.memory.peak) },
];

impl Measure {
    fn figures(&self, results: &Results, is_ours: bool) -> impl Iterator<Item = Figure> {
        let side = results.iter().filter(move |(contender, _)| contender.is_ours() == is_ours);
        side.filter_map(|(contender, rounds)| Some((contender.name, median(rounds, &self.figure)?)))
    }

    fn best_peer(&self, results: &Results) -> Option<Figure> {
        best(self.figures(results, false))
    }
}

/// The peers that are the best at something.
pub fn leaders(results: &Results) -> Vec<&'static str> {
    TIMES.iter().chain(&COSTS).filter_map(|measure| Some(measure.best_peer(results)?.0)).collect()
}

pub fn rollouts(table: &mut Table, work: &Work, results: &Results) {
    for (contender, rounds) in results {
        note_rounds(table, &format!("{}, {}", work.name, contender.name), rounds);
    }
    let mut judge = |measure: &Measure, (name, ours): Figure, remark: &str| {
        let title = format!("{}, {}: {name}", work.name, measure.name);
        against(table, &title, measure.unit, ours, measure.best_peer(results), remark);
    };
    let settling = if work.is_generated {
        "; the stand-in starts no pod, so nothing settles"
    } else {
        "; new pods must settle, which no peer waits for"
    };
    for measure in &TIMES {
        for ours in measure.figures(results, true) {
            judge(measure, ours, if ours.0 == mainstay::NAME { settling } else { "" });
        }
    }
    for measure in &COSTS {
        for ours in measure.figures(results, true).filter(|(name, _)| *name == mainstay::NAME) {
            judge(measure, ours, "");
        }
    }
}

fn note_rounds(table: &mut Table, subject: &str, rounds: &[Round]) {
    for (index, step) in STEPS.iter().enumerate() {
        let of = |figure: fn(Step) -> f64| median(rounds, &|round| Some(figure(round.steps[index]))).unwrap();
        let times: Vec<String> = rounds
            .iter()
            .map(|round| format!("{:.2}", round.steps[index].profile.time().as_secs_f64()))
            .collect();
        let detail = format!(
            "{:.2} s of CPU, {} requests; rounds of {} s; the first spent {}",
            of(|step| step.cpu.as_secs_f64()),
            of(|step| step.requests as f64),
            times.join(", "),
            rounds[0].steps[index].profile
        );
        table.note(&format!("{subject}: {step}"), of(|step| step.profile.time().as_secs_f64()), " s", detail);
    }
    let peak = median(rounds, &|round| Some(round.memory.peak)).unwrap();
    let resident = median(rounds, &|round| round.memory.resident);
    let detail = resident.map_or("nothing stays resident".into(), |size| format!("{size:.1} MiB resident"));
    table.note(&format!("{subject}: peak memory"), peak, " MiB", detail);
}

pub fn rest(table: &mut Table, all: &[Rested]) {
    let cpu = |rested: &Rested| Some(rested.cpu.as_secs_f64() * 1000.0);
    for rested in all {
        let name = rested.contender.name;
        let blind = if rested.drift.is_some() { "" } else { "; it does not watch for drift" };
        let detail = format!("{} requests; {:.1} MiB resident{blind}", rested.requests, rested.resident);
        table.note(&format!("A minute at rest, {name}: CPU"), cpu(rested).unwrap(), " ms", detail);
        let Some(drift) = &rested.drift else { continue };
        let edits = drift.repairs.len();
        let detail = format!(
            "p99 {:.1} ms, of {edits} edits; {:.1} requests for each",
            millis(&drift.repairs, 99),
            drift.requests as f64 / edits as f64
        );
        table.note(&format!("Drift repair, {name}: median"), millis(&drift.repairs, 50), " ms", detail);
    }

    let Some(ours) = all.iter().find(|rested| rested.contender.is_ours()) else { return };
    let peers = || all.iter().filter(|rested| !rested.contender.is_ours());
    let smallest = best(peers().map(|peer| (peer.contender.name, peer.resident)));
    against(table, "Resident memory after the rest: mainstay", "MiB", ours.resident, smallest, "");

    let Some(theirs) = peers().find(|peer| peer.contender.name == config_sync::NAME) else { return };
    let mut judge = |measure: &str, figure: &dyn Fn(&Rested) -> Option<f64>| {
        let theirs = figure(theirs).map(|figure| (config_sync::NAME, figure));
        against(table, &format!("{measure}: mainstay"), "ms", figure(ours).unwrap(), theirs, "");
    };
    judge("CPU at rest", &cpu);
    judge("Drift repair, median", &|rested| Some(millis(&rested.drift.as_ref()?.repairs, 50)));
    judge("Drift repair, p99", &|rested| Some(millis(&rested.drift.as_ref()?.repairs, 99)));
}

/// Says nothing if no peer that ran has the figure.
fn against(table: &mut Table, measure: &str, unit: &str, ours: f64, peer: Option<Figure>, remark: &str) {
    if let Some((name, theirs)) = peer {
        let detail = format!("{ours:.2} {unit}; {name} {theirs:.2} {unit}{remark}");
        table.judge(measure, ours / theirs, "× peer", TARGET, detail);
    }
}

fn best(figures: impl Iterator<Item = Figure>) -> Option<Figure> {
    figures.min_by(|left, right| left.1.total_cmp(&right.1))
}

fn median(rounds: &[Round], figure: &dyn Fn(&Round) -> Option<f64>) -> Option<f64> {
    let mut figures: Vec<f64> = rounds.iter().map(figure).collect::<Option<_>>()?;
    figures.sort_by(f64::total_cmp);
    Some(f64::midpoint(figures[(figures.len() - 1) / 2], figures[figures.len() / 2]))
}
