//! Draws what happens in each round.

use std::fmt;

use fastrand::Rng;

use super::{
    faults::{FAULTS, Fault, INVENTORY_DAMAGED},
    scenarios::{RESTORE, SCENARIOS, Scenario},
};

#[derive(Clone)]
pub struct Round {
    pub scenario: Scenario,
    pub faults: Vec<Fault>,
    /// Whether a rollout may also get a channel, a window or a soak that its scenario does not call for.
    pub is_varied: bool,
}

impl Round {
    pub fn has(&self, fault: &str) -> bool {
        self.faults.iter().any(|known| known.name == fault)
    }

    /// A restore has nothing but the backup, so damage to that would only test a first install.
    fn can_take(&self, fault: &Fault) -> bool {
        !self.has(fault.name) && (self.scenario.name, fault.name) != (RESTORE, INVENTORY_DAMAGED)
    }
}

impl fmt::Display for Round {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let faults: Vec<_> = self.faults.iter().map(|fault| fault.name).collect();
        write!(out, "{} with [{}]", self.scenario.name, faults.join(", "))
    }
}

/// Each scenario and each fault once. Faults come in threes, since those of one round are waited out together.
pub fn short() -> Vec<Round> {
    let groups = FAULTS.len().div_ceil(3);
    let round = |(index, scenario): (usize, &Scenario)| {
        let faults = FAULTS.iter().skip(index).step_by(groups).filter(|_| index < groups);
        Round { scenario: *scenario, faults: faults.copied().collect(), is_varied: false }
    };
    SCENARIOS.iter().enumerate().map(round).collect()
}

pub fn random(seed: u64, rounds: u64) -> Vec<Round> {
    let mut rng = Rng::with_seed(seed);
    let deck: Vec<Fault> = FAULTS.iter().flat_map(|fault| vec![*fault; fault.weight]).collect();
    let draw = |_| {
        let scenario = *rng.choice(SCENARIOS).unwrap();
        let (mut round, count) = (Round { scenario, faults: Vec::new(), is_varied: true }, rng.usize(1..=3));
        while round.faults.len() < count {
            let fault = rng.choice(&deck).filter(|fault| round.can_take(fault));
            round.faults.extend(fault);
        }
        round
    };
    (0..rounds).map(draw).collect()
}

#[test]
fn the_short_form_has_every_fault_and_a_seed_repeats_its_plan() {
    let short = short();
    for fault in FAULTS {
        assert_eq!(short.iter().filter(|round| round.has(fault.name)).count(), 1, "{}", fault.name);
    }
    let words = |seed| random(seed, 50).iter().map(Round::to_string).collect::<Vec<_>>();
    assert!(words(1) == words(1) && words(1) != words(2));
}
