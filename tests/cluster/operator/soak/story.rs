//! The steps that scenarios are made of: what a person does, and then waits for.

use std::{
    io::{Read, Seek, SeekFrom},
    thread::ScopedJoinHandle,
};

use fastrand::Rng;
use jiff::{SignedDuration, Timestamp};
use mainstay::util::json::Json;
use serde_json::{Value, json};

use super::{
    model::{self, FOREIGN_KEY, Flaw, MAIN, Model, OTHER, Precious, Release, cluster_version},
    rig::Rig,
    witness::Rollout,
};
use crate::{
    objects::With,
    support::api::{condition, path},
};

const SOAK_SECONDS: i64 = 2;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Window {
    /// Ends by the clock.
    Freeze,
    /// Far off, until a person removes it.
    Schedule,
}

/// How a rollout comes about.
#[derive(Clone, Copy, Debug, Default)]
pub struct Terms {
    /// From a channel, and not by a request.
    pub automatic: bool,
    pub window: Option<Window>,
    pub soak: bool,
    pub auto_rollback: bool,
}

pub struct Story<'a, 'scope> {
    pub rig: &'a Rig,
    pub model: &'a mut Model,
    pub rng: Rng,
    pub round: u64,
    pub is_varied: bool,
    pub faults: Vec<ScopedJoinHandle<'scope, ()>>,
    /// Where the round starts in each replica's log, if its faults can destroy every copy of an inventory.
    pub may_lose_inventory: Option<[u64; 2]>,
}

/// An hour each day, which is half a day away.
pub fn distant_window() -> Value {
    let later = (Timestamp::now() + SignedDuration::from_hours(12)).in_tz("UTC").unwrap();
    json!([{"schedule": format!("0 {} * * *", later.hour()), "duration": "1h"}])
}

/// `version State` for each entry, newest first.
pub fn history(live: &Value) -> Vec<String> {
    let entries = live["status"]["history"].items().iter();
    entries.map(|entry| format!("{} {}", entry["version"].text(), entry["state"].text())).collect()
}

/// Whether the history starts with these entries.
pub fn has_history(live: &Value, newest: &[&str]) -> bool {
    history(live).get(..newest.len()).is_some_and(|found| found == newest)
}

pub fn is_at_rest(live: &Value) -> bool {
    ["Ready", "ReleaseAccepted"].iter().all(|kind| condition(live, kind)["status"] == "True")
}

/// The automation of a spec, with none of what an earlier step asked for.
fn no_automation() -> Value {
    let fields = ["windows", "soak", "autoUpdate", "upstream", "channel"];
    fields.into_iter().map(|field| (field, Value::Null)).collect()
}

/// No fault may be left waiting for its cue when a step fails.
impl Drop for Story<'_, '_> {
    fn drop(&mut self) {
        self.cue_faults();
    }
}

impl Story<'_, '_> {
    fn cue_faults(&self) {
        self.rig.relay.progress.send_replace(u64::MAX / 2);
    }

    /// Lets the faults that have not struck yet do so, and waits until all are over.
    pub fn outlast_faults(&mut self) {
        self.cue_faults();
        self.faults.drain(..).for_each(|fault| fault.join().expect("a fault could not be made"));
    }

    /// Either the faults fall on the present state, or some are left for what follows.
    pub fn linger(&mut self) {
        if self.rng.bool() {
            self.outlast_faults();
        }
    }

    /// Whether a new leader found an inventory damaged, and its predecessor's memory gone.
    pub fn has_lost_inventory(&self) -> bool {
        self.may_lose_inventory.iter().flatten().zip(&self.rig.replicas).any(|(start, replica)| {
            let (mut log, mut text) = (std::fs::File::open(&replica.log).unwrap(), Vec::new());
            log.seek(SeekFrom::Start(*start)).and_then(|_| log.read_to_end(&mut text)).unwrap();
            String::from_utf8_lossy(&text).contains("InventoryLost")
        })
    }

    pub fn held(&mut self) -> Release {
        self.model.track(MAIN).held.clone().unwrap()
    }

    /// The next version, not yet published.
    pub fn draft(&mut self, owner: &'static str) -> Release {
        self.model.versions += 1;
        let mut extras = Vec::new();
        if self.model.is_handed_over == (owner == OTHER) {
            extras.extend(model::movables("shared"));
        }
        if owner == MAIN && (self.round == 0 || self.rng.u8(..4) == 0) {
            extras.extend(model::holders_of_data());
        }
        Release { owner, version: format!("1.{}.0", self.model.versions), extras, flaw: None }
    }

    pub fn terms(&mut self) -> Terms {
        let window = self.rng.choice([Window::Freeze, Window::Schedule]);
        let mut sometimes = |one_in: u8| self.is_varied && self.rng.u8(..one_in) == 0;
        Terms {
            automatic: sometimes(4),
            window: window.filter(|_| sometimes(8)),
            soak: sometimes(8),
            auto_rollback: sometimes(2),
        }
    }

    /// Edits the ClusterVersion, or creates it.
    pub fn edit(&mut self, name: &'static str, patch: Value) {
        self.rig.relay.note(format_args!("editing {name}: {patch}"));
        let (admin, object) = (&self.rig.admin, cluster_version(name));
        let mut live = admin.edit(&object, patch.clone());
        if live.is_null() {
            live = admin.create(&object.with(json!({"spec": {"settleSeconds": 0}})).with(patch));
        }
        self.model.track(name).edited = live["metadata"].take();
    }

    /// Whether the status answers the last edit, and passes.
    pub fn shows(&self, name: &str, passes: impl Fn(&Value) -> bool) -> bool {
        let edited = &self.model.tracks[name].edited;
        let is_current = |live: &Value| {
            live["metadata"]["uid"] == edited["uid"]
                && live["status"]["observedGeneration"] == edited["generation"]
        };
        !self.rig.cluster_versions.select(|live| is_current(live) && passes(live)).is_empty()
    }

    #[track_caller]
    pub fn sees(&self, name: &str, what: &str, passes: impl Fn(&Value) -> bool) {
        self.rig.wait(&format!("{name} {what}"), || self.shows(name, &passes));
    }

    /// Tells the witness, and returns the rollout's place in its list.
    pub fn expect(&mut self, release: &Release, opens: Option<Timestamp>, soaks: bool) -> usize {
        let value = self.model.track(release.owner).value.to_string();
        let stages = release.stages(&value).into_iter().enumerate();
        let objects =
            stages.flat_map(|(stage, objects)| objects.into_iter().map(move |one| (path(&one), stage)));
        let mut witness = self.rig.relay.witness.lock();
        witness.rollouts.push(Rollout {
            owner: release.owner,
            version: release.version.clone(),
            mark: release.mark(&value),
            objects: objects.collect(),
            is_bad: release.flaw.is_some(),
            opens,
            // mainstay rounds a soak's start down to a second.
            soak: SignedDuration::from_secs(if soaks { SOAK_SECONDS - 1 } else { 0 }),
        });
        witness.rollouts.len() - 1
    }

    fn publish(&self, release: &Release) {
        let write = |file: &str, text: String| {
            self.rig.scratch.write(&format!("{}/{}/{file}", release.owner, release.version), text)
        };
        for (index, objects) in release.stages("${round}").iter().enumerate() {
            let documents: Vec<String> = objects.iter().map(Value::to_string).collect();
            write(&format!("{}-stage.yaml", index + 1), documents.join("\n---\n"));
        }
        write("release-metadata", "values: {round: 0}".into());
    }

    /// Asks for a new release, or for the held one with its new value. Returns once it is free to start.
    pub fn start(&mut self, release: &Release, terms: Terms) {
        let (name, track) = (release.owner, self.model.track(release.owner));
        let (held, value) = (track.held.clone(), track.value);
        let mut spec = no_automation();
        (spec["values"], spec["autoRollback"]) = (json!({"round": value}), json!(terms.auto_rollback));
        if held.as_ref().is_none_or(|held| held.version != release.version) {
            track.record(&release.version, if release.flaw.is_some() { "Partial" } else { "Completed" });
            self.publish(release);
            match held.as_ref().filter(|_| terms.automatic) {
                Some(held) => {
                    spec["upstream"] = json!(self.rig.offering(&held.version, &release.version));
                    (spec["channel"], spec["autoUpdate"]) = (json!("stable"), json!({}));
                }
                None => spec["desiredUpdate"] = json!({"version": release.version}),
            }
        }
        let fails_check = release.flaw == Some(Flaw::Check);
        if terms.soak || fails_check {
            let check = json!({"name": "works", "promql": format!("vector({})", u8::from(!fails_check))});
            spec["soak"] = json!({"seconds": SOAK_SECONDS, "checks": [check]});
        }
        let opens = terms.window.map(|window| {
            let thaw = Timestamp::from_second(Timestamp::now().as_second() + 2).unwrap();
            let (windows, opens) = match window {
                Window::Freeze => (json!([{"freeze": {"from": "2020-01-01", "to": thaw}}]), thaw),
                Window::Schedule => (distant_window(), Timestamp::MAX),
            };
            spec["windows"] = windows;
            opens
        });
        let index = self.expect(release, opens, terms.soak);
        if let Some(held) = held.filter(|_| release.flaw.is_some()) {
            self.expect(&held, None, false);
        }
        self.edit(name, json!({"spec": spec}));
        if terms.window == Some(Window::Schedule) {
            self.sees(name, "waits for its window", |live| live["status"]["next"]["reason"] == "Window");
            self.linger();
            self.rig.relay.witness.lock().rollouts[index].opens = Some(Timestamp::now());
            self.edit(name, json!({"spec": {"windows": null}}));
        }
    }

    #[track_caller]
    pub fn completes(&mut self, release: &Release) {
        let entry = format!("{} Completed", release.version);
        self.sees(release.owner, &format!("is at {entry}"), |live| {
            is_at_rest(live) && has_history(live, &[&entry])
        });
        self.model.track(release.owner).held = Some(release.clone());
    }

    #[track_caller]
    pub fn roll_out(&mut self, release: &Release, terms: Terms) {
        self.start(release, terms);
        self.completes(release);
    }

    /// As `mainstay rollback` does it. A window that is shut must not hold it up.
    pub fn roll_back(&mut self, from: &Release, to: &Release, terms: Terms) {
        let mut patch = if terms.automatic {
            json!({}).annotated("mainstay.dev/roll-back-from", &from.version)
        } else {
            json!({"spec": {"desiredUpdate": {"version": to.version}}})
        };
        if self.rng.bool() {
            patch["spec"]["windows"] = distant_window();
        }
        self.edit(MAIN, patch);
        self.completes(to);
    }

    /// From now on the object must stay, with its foreign key if it has one.
    pub fn treasure(&mut self, live: Value, expires: Option<u64>) {
        assert!(live["metadata"]["uid"].is_string(), "an object that must stay is gone");
        let mut witness = self.rig.relay.witness.lock();
        witness.kept.insert(path(&live));
        witness.keyed.extend(live["data"][FOREIGN_KEY].is_string().then(|| path(&live)));
        self.model.precious.push(Precious { live, expires });
    }
}
