//! Judges the operator's writes by their order. It does no I/O.

mod tests;

use std::collections::{HashMap, HashSet};

use jiff::{SignedDuration, Timestamp};
use mainstay::util::json::Json;
use serde_json::Value;

use super::model::FOREIGN_KEY;

/// One that the run has asked for, or expects to follow by itself.
#[derive(Clone, Default)]
pub struct Rollout {
    pub owner: &'static str,
    pub version: String,
    pub mark: String,
    /// Each path with its stage.
    pub objects: HashMap<String, usize>,
    pub is_bad: bool,
    /// When its window opens, if it has one.
    pub opens: Option<Timestamp>,
    /// The least time between its last gate and its pruning.
    pub soak: SignedDuration,
}

pub struct Write<'a> {
    pub replica: usize,
    pub method: &'a str,
    pub path: &'a str,
    pub body: &'a Value,
    pub time: Timestamp,
}

#[derive(Default)]
pub struct Witness {
    pub violations: Vec<String>,
    pub writes: u64,
    /// Who last took or renewed the Lease.
    pub holder: Option<usize>,
    /// In the order in which they are to happen.
    pub rollouts: Vec<Rollout>,
    /// The paths that mainstay must not delete, must not write, and must leave the foreign key in.
    pub kept: HashSet<String>,
    pub foreign: HashSet<String>,
    pub keyed: HashSet<String>,
    pub on_hold: Option<String>,
    /// For each path, the newest rollout that it was sent for, that the server took, and that was reported healthy.
    sent: HashMap<String, usize>,
    landed: HashMap<String, usize>,
    healthy: HashMap<String, (usize, Timestamp)>,
}

pub fn mark_of(object: &Value) -> Option<&str> {
    object["metadata"]["annotations"]["mark"].as_str()
}

impl Witness {
    /// Before the server gets it.
    pub fn judge(&mut self, write: &Write) {
        self.writes += 1;
        let Write { replica, method, path, .. } = *write;
        let verdict = if self.holder != Some(replica) {
            Err("it does not hold the Lease".into())
        } else if self.foreign.contains(path) {
            Err("the object is someone else's".into())
        } else if path.contains("/namespaces/mainstay-system/") {
            Ok(())
        } else if method == "DELETE" {
            self.judge_deletion(write)
        } else if path.contains("/clusterversions/") {
            self.judge_history(write.body[1]["value"]["history"].items())
        } else {
            mark_of(write.body).map_or(Ok(()), |mark| self.judge_manifest(write, mark))
        };
        self.violations
            .extend(verdict.err().map(|why| format!("replica {replica} sent {method} {path}: {why}")));
    }

    /// After the server has taken it. `stored` is the server's answer.
    pub fn note_stored(&mut self, path: &str, stored: &Value) {
        if let Some(index) = mark_of(stored).and_then(|mark| self.newest_sent(path, mark)) {
            self.landed.insert(path.into(), index);
        }
        if self.keyed.contains(path) && stored["data"][FOREIGN_KEY].is_null() {
            self.violations.push(format!("a write to {path} removed a foreign key"));
        }
        if self.on_hold.as_deref() == Some(path) {
            self.violations.push(format!("{path} was written while on hold"));
        }
    }

    /// Before mainstay can learn of it.
    pub fn note_healthy(&mut self, path: &str, mark: &str, time: Timestamp) {
        let newest = self.newest_sent(path, mark);
        if let Some(index) = newest.filter(|new| self.healthy.get(path).is_none_or(|(old, _)| old < new)) {
            self.healthy.insert(path.into(), (index, time));
        }
    }

    fn newest_sent(&self, path: &str, mark: &str) -> Option<usize> {
        self.rollouts[..=*self.sent.get(path)?].iter().rposition(|rollout| rollout.mark == mark)
    }

    fn judge_manifest(&mut self, Write { path, time, .. }: &Write, mark: &str) -> Result<(), String> {
        // A rollback has the mark of an earlier rollout, so the first that fits is meant.
        let before = self.sent.get(*path).copied();
        let mut candidates = self.rollouts.iter().enumerate().skip(before.unwrap_or(0));
        let found = candidates.find_map(|(index, rollout)| {
            Some((index, rollout, *rollout.objects.get(*path).filter(|_| rollout.mark == mark)?))
        });
        let (index, rollout, stage) = found.ok_or_else(|| format!("it puts back {mark}"))?;
        self.sent.insert((*path).into(), index);
        if before == Some(index) {
            Ok(())
        } else if rollout.opens.is_some_and(|opens| *time < opens) {
            Err(format!("{mark} starts outside its window"))
        } else {
            self.awaited(index, stage)
                .map_or(Ok(()), |awaited| Err(format!("{awaited} is not ready for {mark}")))
        }
    }

    /// An object of an earlier stage that this rollout has yet to write, or to see healthy.
    fn awaited(&self, index: usize, stage: usize) -> Option<&String> {
        let rollout = &self.rollouts[index];
        let is_ready = |path: &String| {
            let is_unchanged = |old: &usize| *old < index && self.rollouts[*old].mark == rollout.mark;
            let reached = if path.contains("/deployments/") {
                self.healthy.get(path).map(|(index, _)| index)
            } else {
                self.sent.get(path)
            };
            reached.is_some_and(|reached| *reached >= index)
                || self.landed.get(path).is_some_and(is_unchanged)
        };
        rollout
            .objects
            .iter()
            .find(|(path, earlier)| **earlier < stage && !is_ready(path))
            .map(|(path, _)| path)
    }

    fn judge_deletion(&self, Write { path, time, .. }: &Write) -> Result<(), String> {
        if path.contains("/persistentvolumeclaims") || self.kept.contains(*path) {
            return Err("the object must never be lost".into());
        }
        let last = self.rollouts.iter().rposition(|rollout| rollout.objects.contains_key(*path));
        let last = last.ok_or("no release had the object")?;
        let mut later = self.rollouts.iter().enumerate().skip(last + 1);
        let dropping =
            later.find(|(_, rollout)| rollout.owner == self.rollouts[last].owner && !rollout.is_bad);
        let (index, rollout) = dropping.ok_or("no good release has dropped the object")?;
        if let Some(awaited) = self.awaited(index, usize::MAX) {
            return Err(format!("{awaited} is not ready for {}", rollout.mark));
        }
        let gates = rollout.objects.keys().filter_map(|path| self.healthy.get(path));
        let last_gate = gates.filter(|(healthy, _)| *healthy == index).map(|(_, time)| *time).max();
        if last_gate.is_some_and(|opened| *time < opened + rollout.soak) {
            return Err(format!("{} has not soaked", rollout.mark));
        }
        Ok(())
    }

    /// A bad release never completes, and the way back from it completes only once nothing of it is live.
    fn judge_history(&self, history: &[Value]) -> Result<(), String> {
        let bad = |entry: &Value| {
            self.rollouts.iter().position(|rollout| rollout.is_bad && entry["version"] == rollout.version)
        };
        let [newest, earlier @ ..] = history else { return Ok(()) };
        if newest["state"] != "Completed" {
            return Ok(());
        } else if bad(newest).is_some() {
            return Err(format!("the bad release {} is Completed", newest["version"].text()));
        }
        let Some(bad) = earlier.first().and_then(bad) else { return Ok(()) };
        let is_left =
            |path: &&String| [&self.landed, &self.sent].iter().all(|newest| newest.get(*path) == Some(&bad));
        let way_back = self.rollouts.get(bad + 1).into_iter().flat_map(|rollout| rollout.objects.keys());
        match way_back.filter(is_left).min() {
            Some(path) => Err(format!("the bad release stays live in {path}")),
            None => Ok(()),
        }
    }
}
