//! What PEERS, PICK and ROUNDS of `make bench` ask for.

use std::{collections::BTreeSet, num::NonZero, path::PathBuf};

use super::Contender;

const WORKS: [&str; 2] = ["generated", "addons"];
const SPLIT: &str = "split";

pub struct Options {
    pub folder: PathBuf,
    pub contenders: Vec<&'static Contender>,
    pub generated: bool,
    pub add_ons: bool,
    pub rounds: Option<usize>,
}

impl Options {
    /// `None` without PEERS.
    pub fn from_environment(all: &'static [Contender]) -> Option<Self> {
        let folder = setting("MAINSTAY_BENCH_PEERS")?;
        let pick = setting("MAINSTAY_BENCH_PICK").unwrap_or_default();
        let words: Vec<&str> = pick.split_whitespace().collect();
        let tools: Vec<&str> = all.iter().map(|contender| contender.tool).collect();
        let known: BTreeSet<&str> = tools.iter().copied().chain(WORKS).chain([SPLIT]).collect();
        assert!(words.iter().all(|word| known.contains(word)), "PICK takes any of {known:?}");

        // Where none of a group is named, all of it runs.
        let is_picked = |name: &str, group: &[&str]| {
            words.contains(&name) || !group.iter().any(|other| words.contains(other))
        };
        let runs = |contender: &&Contender| {
            is_picked(contender.tool, &tools) && (!contender.is_split || words.contains(&SPLIT))
        };
        let [generated, add_ons] = WORKS.map(|work| is_picked(work, &WORKS));
        let count = |text: String| text.parse::<NonZero<usize>>().expect("ROUNDS is 1 or more").get();
        Some(Self {
            folder: std::fs::canonicalize(&folder).unwrap_or_else(|error| panic!("PEERS={folder}: {error}")),
            contenders: all.iter().filter(runs).collect(),
            generated,
            add_ons,
            rounds: setting("MAINSTAY_BENCH_ROUNDS").map(count),
        })
    }
}

/// Make passes an unset variable as an empty one.
pub fn setting(variable: &str) -> Option<String> {
    std::env::var(variable).ok().filter(|value| !value.is_empty())
}
