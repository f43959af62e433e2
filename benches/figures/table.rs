//! The results, as a Markdown table.

use std::{fmt, time::Duration};

#[derive(Default)]
pub struct Table {
    rows: Vec<String>,
    /// Of 1,000 objects, once that has been measured.
    pub install: Option<Duration>,
}

impl Table {
    /// With a target, which the value must not exceed.
    pub fn judge(&mut self, measure: &str, value: f64, unit: &str, limit: f64, detail: String) {
        let verdict = if value <= limit { "met" } else { "**missed**" };
        self.push(format!("| {measure} | {}{unit} | {limit}{unit}: {verdict} | {detail} |", rounded(value)));
    }

    pub fn note(&mut self, measure: &str, value: f64, unit: &str, detail: String) {
        self.push(format!("| {measure} | {}{unit} | | {detail} |", rounded(value)));
    }

    pub fn skip(&mut self, measure: &str, variable: &str) {
        self.push(format!("| {measure} | not measured | | set {variable} |"));
    }

    fn push(&mut self, row: String) {
        eprintln!("{row}");
        self.rows.push(row);
    }
}

fn rounded(value: f64) -> String {
    let digits = if value.fract() == 0.0 {
        0
    } else if value.abs() < 10.0 {
        2
    } else {
        1
    };
    format!("{value:.digits$}")
}

impl fmt::Display for Table {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "| Measure | Result | Target | From |\n|---|---|---|---|\n{}", self.rows.join("\n"))
    }
}

pub fn percentile(samples: &[Duration], percent: usize) -> Duration {
    let mut sorted = samples.to_vec();
    sorted.sort();
    sorted[(sorted.len() * percent).div_ceil(100) - 1]
}

pub fn millis(samples: &[Duration], percent: usize) -> f64 {
    percentile(samples, percent).as_secs_f64() * 1000.0
}
