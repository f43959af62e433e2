//! The counts of a run.

use std::{collections::BTreeMap, time::Duration};

use super::plan::Round;

/// Of one seed.
#[derive(Default)]
pub struct Summary {
    pub seed: u64,
    pub failure: Option<String>,
    pub counts: BTreeMap<String, u64>,
    /// Resident MiB and open descriptors after each round that passed.
    pub footprints: Vec<(f64, usize)>,
}

impl Summary {
    pub fn count(&mut self, what: &str, more: u64) {
        *self.counts.entry(what.into()).or_default() += more;
    }

    pub fn add(&mut self, round: &Round, footprint: (f64, usize)) {
        self.count(&format!("history: {}", round.scenario.name), 1);
        self.count(&format!("rounds with {} faults", round.faults.len()), 1);
        round.faults.iter().for_each(|fault| self.count(&format!("fault: {}", fault.name), 1));
        self.footprints.push(footprint);
    }

    /// Of the first half and the second.
    fn peaks(&self) -> [(f64, usize); 2] {
        let halves = self.footprints.split_at(self.footprints.len() / 2);
        <[_; 2]>::from(halves).map(|half| {
            half.iter().fold((0.0, 0), |peak: (f64, usize), next| (peak.0.max(next.0), peak.1.max(next.1)))
        })
    }

    pub fn leak(&self) -> Option<String> {
        let [early, late] = self.peaks();
        // In a short run, replica 0 may not have led by halfway.
        let has_grown = self.footprints.len() >= 100 && (late.0 >= early.0 + 2.0 || late.1 >= early.1 + 16);
        (has_grown || late.1 >= 100)
            .then(|| format!("MiB and descriptors went from {early:.1?} to {late:.1?}"))
    }
}

pub fn print(summaries: &[Summary], elapsed: Duration) {
    let rounds: usize = summaries.iter().map(|summary| summary.footprints.len()).sum();
    eprintln!("\n{rounds} rounds passed in {elapsed:.0?}");
    let mut total = Summary::default();
    for (what, count) in summaries.iter().flat_map(|summary| &summary.counts) {
        total.count(what, *count);
    }
    total.counts.iter().for_each(|(what, count)| eprintln!("{count:>8}  {what}"));
    for summary in summaries {
        let (seed, rounds, [early, late]) = (summary.seed, summary.footprints.len(), summary.peaks());
        eprintln!(
            "seed {seed}: {rounds} rounds; peak anonymous MiB and descriptors {early:.1?}, then {late:.1?}"
        );
    }
    summaries.iter().flat_map(|summary| &summary.failure).for_each(|failure| eprintln!("\n{failure}"));
}
