use Step::*;
use serde_json::{Value, json};

use super::*;
use crate::{
    api::cluster_version::{ClusterVersionSpec, DriftPolicy},
    apply::{managed_fields::ownership::Drift, request::ApplyResult},
    controllers::cluster_version::inventory::{Findings, Inventory, Release},
    k8s::discovery::Resource,
    manifest::tests::select_files,
};

const MAP: &str = "{apiVersion: v1, kind: ConfigMap, metadata: {name: x}}";
const NEXT_MAP: &str = "{apiVersion: v1, kind: ConfigMap, metadata: {name: x}, data: {a: b}}";
const ONCE: &str =
    "{apiVersion: v1, kind: ConfigMap, metadata: {name: x, annotations: {mainstay.dev/create-only: 'true'}}}";
const AWAITED: &str =
    "{apiVersion: v1, kind: Pod, metadata: {name: x, annotations: {mainstay.dev/wait-for: Complete}}}";
const APP: &str = "{apiVersion: apps/v1, kind: Deployment, metadata: {name: x}}";
const APP_ONCE: &str = "{apiVersion: apps/v1, kind: Deployment, metadata: {name: x, annotations: {mainstay.dev/create-only: 'true'}}}";
const UNGATED: &str = "{apiVersion: apps/v1, kind: Deployment, metadata: {name: x, annotations: {mainstay.dev/wait-for: none}}}";
const JOB: &str = "{apiVersion: batch/v1, kind: Job, metadata: {name: x}}";
const NEXT_JOB: &str = "{apiVersion: batch/v1, kind: Job, metadata: {name: x}, spec: {backoffLimit: 1}}";
const TTL_JOB: &str =
    "{apiVersion: batch/v1, kind: Job, metadata: {name: x}, spec: {ttlSecondsAfterFinished: 0}}";

const REPORT: Step = Mode(SyncMode::Report);
const PAUSE: Step = Mode(SyncMode::Paused);
const INVALID: Step = Refused(Class::Invalid, 1);

#[derive(Clone, Copy)]
enum Step {
    // What others do to the object.
    Made,
    Edited,
    Succeeds,
    Fails,
    Terminating,
    Gone,
    // What comes of the action that is due. Each waits for it, and panics if there is none.
    Written,
    Found(Outcome),
    Refused(Class, u32),
    Throttled(u64),
    Postponed,
    Replacing,
    Recorded,
    /// A controller undoes the repair, this many times.
    Fought(u32),
    // What happens to the release.
    Upgrade(&'static str),
    NotStarted,
    Restart,
    /// The leader stores the object's seal.
    Sealed,
    /// After a restart, the new leader looks for it.
    Resumed,
    GoingBack,
    Waived,
    Ignoring,
    Mode(SyncMode),
    Millis(u64),
}

struct World {
    state: ObjectState,
    object: Value,
    live: Option<Arc<CachedObject>>,
    last_seen: Option<Arc<CachedObject>>,
    ignored_fields: Vec<String>,
    progress: Progress,
    mode: SyncMode,
    waives_schema: bool,
    seal: Option<Digest>,
    changes: u32,
    now: Instant,
}

fn desired(manifest: Arc<Manifest>, stage_started: bool, changed: bool) -> Desired {
    Desired { manifest, stage_started, changed }
}

fn manifest(text: &str) -> Arc<Manifest> {
    select_files(&[("a.yaml", text)]).unwrap().manifests.remove(0)
}

impl World {
    /// An install that has reached the object's stage, and then these steps.
    fn after(text: &str, steps: &[Step]) -> Self {
        let release = Release {
            version: "1.0.0".into(),
            source: Digest::of([text]),
            ..Release::of(vec![manifest(text)])
        };
        let mut world = Self {
            state: ObjectState::new(desired(manifest(text), true, true)),
            object: Value::Null,
            live: None,
            last_seen: None,
            ignored_fields: Vec::new(),
            progress: Inventory::accept(None, release, &[], &Findings::default(), Default::default())
                .progress,
            mode: SyncMode::Repair,
            waives_schema: false,
            seal: None,
            changes: 0,
            now: Instant::now(),
        };
        steps.iter().for_each(|step| world.undergo(*step));
        world
    }

    fn decide(&self) -> Decision {
        self.state.decide(&Inputs {
            live: self.live.as_deref(),
            last_seen: self.last_seen.as_deref(),
            ignored_fields: &self.ignored_fields,
            progress: &self.progress,
            mode: self.mode,
            waives_schema: self.waives_schema,
            gate: GateInputs { observed: Some(&Default::default()), ..GateInputs::default() },
            now: self.now,
        })
    }

    fn change(&mut self, patch: Value) {
        self.changes += 1;
        json_patch::merge(&mut self.object, &patch);
        self.object["metadata"]["resourceVersion"] = self.changes.to_string().into();
        self.live = Some(Arc::new(CachedObject::of(&self.object)));
        self.last_seen = self.live.clone();
    }

    fn request(&mut self) -> ApplyRequest {
        self.now = self.decide().wake_at.unwrap_or(self.now);
        let Some(Action::Write(policy)) = self.decide().action else { panic!("no write: {}", self.next()) };
        ApplyRequest {
            release: "r".into(),
            manifest: self.state.manifest.clone(),
            resource: Resource::of::<k8s_openapi::api::core::v1::ConfigMap>(),
            live: self.live.clone(),
            seen: None,
            policy,
            deleter: None,
            release_facts: Default::default(),
        }
    }

    fn answer(&mut self, result: impl FnOnce(&mut Self) -> Result<Applied, ApiError>) {
        let (request, result) = (self.request(), result(self));
        self.state.on_result(&request, self.progress.serial, &result, self.now);
    }

    fn done(&self, outcome: Outcome) -> Result<Applied, ApiError> {
        let fields = vec![vec!["f:data".into()]];
        let drift = Drift { fields, managers: ["rival".into()].into(), by_controller: true };
        Ok(Applied::Done(ApplyResult { drift, ..ApplyResult::new(outcome, self.live.as_deref().cloned()) }))
    }

    fn undergo(&mut self, step: Step) {
        let held = self.state.manifest.clone();
        match step {
            Made => {
                self.object = json!({});
                self.change(json!({"metadata": {"uid": format!("u{}", self.changes), "generation": 1}}));
            }
            Edited => self.change(json!({"data": "edited"})),
            // Each of these two statuses fits a Deployment and a Job alike.
            Succeeds => self.change(json!({"status": {
                "observedGeneration": 1, "replicas": 1, "updatedReplicas": 1, "availableReplicas": 1,
                "conditions": [{"type": "Complete", "status": "True"}],
            }})),
            Fails => self.change(json!({"status": {"observedGeneration": 1, "conditions": [
                {"type": "Failed", "status": "True", "reason": "BackoffLimitExceeded"},
                {"type": "Progressing", "status": "False", "reason": "ProgressDeadlineExceeded"},
            ]}})),
            Terminating => self.change(json!({"metadata": {"deletionTimestamp": "2026-01-01T00:00:00Z"}})),
            Gone => self.live = None,
            Written => self.answer(|world| {
                let is_new = world.live.is_none();
                if is_new {
                    world.undergo(Made);
                }
                world.change(json!({"data": held.digest}));
                world.done(if is_new { Outcome::Created } else { Outcome::Changed })
            }),
            Found(outcome) => self.answer(|world| world.done(outcome)),
            Refused(class, times) => {
                (0..times).for_each(|_| self.answer(|_| Err(ApiError::new(class, "no"))))
            }
            Throttled(seconds) => {
                let mut error = ApiError::new(Class::Unavailable, "later");
                error.retry_after = Duration::from_secs(seconds);
                self.answer(|_| Err(error));
            }
            Postponed => self.answer(|_| Ok(Applied::Postponed("has running pods".into()))),
            Replacing => self.answer(|_| Ok(Applied::Replacing)),
            Recorded => {
                let Some(Action::Record(run)) = self.decide().action else {
                    panic!("no end: {}", self.next())
                };
                self.progress.runs.insert(held.id.clone(), run);
            }
            Fought(times) => (0..times).flat_map(|_| [Edited, Written]).for_each(|step| self.undergo(step)),
            Upgrade(text) => {
                (self.progress.serial, self.progress.upgrade) = (self.progress.serial + 1, true);
                self.state.reassign(desired(manifest(text), true, manifest(text).digest != held.digest));
            }
            NotStarted => self.state.reassign(desired(held, false, false)),
            Restart => {
                (self.state, self.last_seen) =
                    (ObjectState::new(desired(held, true, false)), self.live.clone())
            }
            Sealed => self.seal = self.state.seal(),
            Resumed => {
                let (live, claim) = (self.live.as_ref().unwrap(), |seal| self.seal == Some(seal));
                self.state.resume(live, &self.ignored_fields, &self.progress, claim);
            }
            GoingBack => self.progress.going_back = true,
            Waived => self.waives_schema = true,
            Ignoring => self.ignored_fields.push("/data".into()),
            Mode(mode) => self.mode = mode,
            Millis(millis) => self.now += Duration::from_millis(millis),
        }
    }

    /// The action, the reason in status and the wait, in words. Empty for an object that is ready.
    fn next(&self) -> String {
        let Decision { action, blocker, wake_at, .. } = self.decide();
        let mut words = Vec::new();
        if let Some(Action::Write(policy)) = &action {
            words.push(match policy {
                ApplyPolicy { inspect: true, .. } => "inspect",
                ApplyPolicy { drifted: true, .. } => "repair",
                ApplyPolicy { new_manifest: true, .. } => "roll out",
                _ => "apply",
            });
            words.extend(policy.options.withhold_ttl.then_some("without TTL"));
            words.extend(policy.never_create.then_some("never create"));
            words.extend(policy.discard.as_ref().map(|_| "delete first"));
            words.extend(policy.is_replacing.then_some("replacing"));
        } else if let Some(Action::Record(run)) = &action {
            words.push(if run.failure.is_some() { "record failure" } else { "record success" });
        }
        assert!(action.is_none() || blocker.is_some(), "an object with an action due is not ready");
        let reason = blocker.as_ref().map(|blocker| blocker.reason.as_str());
        words.extend(reason.filter(|reason| action.is_none() || *reason != "Applying"));
        words.extend(blocker.filter(|blocker| !blocker.shuts_gate).map(|_| "gate open"));
        let wait = wake_at.map(|time| format!("wait {:?}", time - self.now));
        words.extend(wait.as_deref());
        words.join(", ")
    }
}

#[track_caller]
fn check(rows: &[(&str, &[Step], &str)]) {
    let found = rows.iter().map(|(text, steps, expected)| (World::after(text, steps).next(), expected));
    let wrong: Vec<_> = found.enumerate().filter(|(_, (found, expected))| found != *expected).collect();
    assert!(wrong.is_empty(), "(row, (found, expected)): {wrong:?}");
}

#[test]
fn a_seal_saves_the_write_after_a_restart_only_if_nothing_has_moved() {
    check(&[
        (MAP, &[Written, Sealed, Restart, Resumed], ""),
        (MAP, &[Written, Sealed, Succeeds, Restart, Resumed], ""),
        (MAP, &[Written, Sealed, Restart, Resumed, Edited], "repair"),
        (MAP, &[Written, Sealed, Restart, PAUSE, Resumed], ""),
        (MAP, &[Ignoring, Written, Sealed, Restart, Resumed], ""),
        (MAP, &[Written, Restart, Resumed], "apply"),
        (MAP, &[Written, Sealed, Edited, Restart, Resumed], "apply"),
        (MAP, &[Written, Edited, Sealed, Restart, Resumed], "apply"),
        (MAP, &[Written, Sealed, Gone, Made, Restart, Resumed], "apply"),
        (MAP, &[Written, Sealed, Upgrade(NEXT_MAP), Restart, Resumed], "apply"),
        (MAP, &[Written, Sealed, Restart, Ignoring, Resumed], "apply"),
        (APP, &[Written, Sealed, Fails, Restart, Resumed], "WorkloadFailed"),
        (JOB, &[Written, Sealed, Restart, Resumed], "apply, without TTL"),
    ]);
}

#[test]
fn an_object_is_written_when_it_or_its_manifest_moves() {
    check(&[
        (MAP, &[], "roll out"),
        (MAP, &[Made], "roll out"),
        (MAP, &[Written], ""),
        (MAP, &[Written, Succeeds], ""),
        (MAP, &[Written, Edited], "repair"),
        (MAP, &[Written, Edited, Written], ""),
        (MAP, &[Written, Gone], "repair"),
        (MAP, &[Written, Gone, Made], "repair"),
        (MAP, &[Written, Terminating], "MissingPrerequisite"),
        (MAP, &[Written, NotStarted, Edited], "repair"),
        (MAP, &[Written, Upgrade(MAP)], ""),
        (MAP, &[Written, Upgrade(NEXT_MAP)], "roll out"),
        (MAP, &[Written, Ignoring], "apply"),
        (MAP, &[Written, Restart], "apply"),
        (MAP, &[Written, Restart, Written], ""),
    ]);
}

#[test]
fn an_object_at_rest_waits_only_for_its_gate() {
    check(&[
        (APP, &[Written], "NotHealthy"),
        (APP, &[Written, Succeeds], ""),
        (APP, &[Written, Fails], "WorkloadFailed"),
        (APP, &[Written, Fails, Succeeds], ""),
        (APP, &[Written, Fails, Edited], "repair"),
        (UNGATED, &[Written, Fails], ""),
        (AWAITED, &[Written], "NotHealthy"),
        (AWAITED, &[Written, Succeeds], ""),
    ]);
}

#[test]
fn a_create_only_object_is_written_only_when_it_is_missing() {
    check(&[
        (ONCE, &[], "roll out"),
        (ONCE, &[Made], ""),
        (ONCE, &[Written, Edited], ""),
        (ONCE, &[Written, Restart], ""),
        (ONCE, &[Written, Gone], "repair"),
        (ONCE, &[Written, Upgrade(MAP)], "roll out"),
        (MAP, &[Written, Upgrade(ONCE), Edited], ""),
        (APP_ONCE, &[Written, Fails], ""),
    ]);
}

#[test]
fn a_job_runs_once_for_each_spec() {
    check(&[
        (JOB, &[NotStarted], ""),
        (JOB, &[], "roll out, without TTL"),
        (JOB, &[Written], "NotHealthy"),
        (JOB, &[Written, Gone], "repair, without TTL"),
        (JOB, &[Written, Succeeds], "record success"),
        (JOB, &[Written, Succeeds, Gone], "record success"),
        // A Job of that name that ended earlier may have had another spec.
        (JOB, &[Made, Succeeds], "roll out, without TTL"),
        (TTL_JOB, &[Written, Succeeds, Recorded], "apply, never create"),
        (TTL_JOB, &[Written, Succeeds, Recorded, Written], ""),
        (JOB, &[Written, Succeeds, Recorded, Terminating], ""),
        (JOB, &[Written, Succeeds, Recorded, Gone], ""),
        (JOB, &[Written, Succeeds, Recorded, Gone, Restart], ""),
        (JOB, &[Written, Succeeds, Recorded, Gone, Upgrade(JOB)], ""),
        (JOB, &[Written, Succeeds, Recorded, Gone, Upgrade(NEXT_JOB)], "roll out, without TTL"),
    ]);
}

#[test]
fn a_failed_job_runs_again_in_the_next_release_or_when_a_person_deletes_it() {
    check(&[
        (JOB, &[Written, Fails], "record failure"),
        (JOB, &[Written, Fails, Recorded, Written], "WorkloadFailed"),
        (JOB, &[Written, Fails, Recorded, Written, Restart, Written], "WorkloadFailed"),
        (JOB, &[Written, Fails, Recorded, Written, Gone], "apply, without TTL"),
        (JOB, &[Written, Fails, Recorded, Written, Gone, Written], "NotHealthy"),
        (JOB, &[Written, Fails, Recorded, Written, Gone, Written, Succeeds], "record success"),
        (JOB, &[Written, Fails, Recorded, Written, Upgrade(JOB)], "apply, without TTL, delete first"),
        (TTL_JOB, &[Written, Fails, Recorded, Written, Gone], "WorkloadFailed"),
        (TTL_JOB, &[Written, Fails, Recorded, Written, Gone, Upgrade(TTL_JOB)], "apply, without TTL"),
    ]);
}

#[test]
fn reporting_shows_drift_and_lets_upgrades_run() {
    check(&[
        (MAP, &[REPORT], "roll out"),
        (MAP, &[REPORT, Written], ""),
        (MAP, &[REPORT, Written, Restart], "inspect"),
        (MAP, &[REPORT, Written, Edited], "inspect"),
        (MAP, &[REPORT, Written, Edited, Found(Outcome::Unchanged)], ""),
        (MAP, &[REPORT, Written, Edited, Found(Outcome::Changed)], "Drifted, gate open"),
        (MAP, &[REPORT, Written, Edited, Found(Outcome::Changed), Gone, Millis(1000)], "inspect"),
        (MAP, &[REPORT, Written, Edited, Found(Outcome::Changed), Ignoring, Millis(1000)], "inspect"),
        (MAP, &[REPORT, Written, Edited, Found(Outcome::Changed), Upgrade(MAP)], "Drifted, gate open"),
        (MAP, &[REPORT, Written, Edited, Upgrade(NEXT_MAP)], "roll out"),
        (
            MAP,
            &[REPORT, Written, Edited, Found(Outcome::Changed), Mode(SyncMode::Repair), Millis(1000)],
            "repair",
        ),
        (MAP, &[REPORT, Written, Gone, Found(Outcome::Created)], "Drifted, gate open"),
        (APP, &[REPORT, Written, Gone, Found(Outcome::Created)], "Drifted"),
        (AWAITED, &[REPORT, Written, Gone, Found(Outcome::Created)], "Drifted"),
        (UNGATED, &[REPORT, Written, Gone, Found(Outcome::Created)], "Drifted, gate open"),
        (APP, &[REPORT, Written, Edited, Found(Outcome::Changed)], "Drifted"),
        (APP, &[REPORT, Written, Edited, Found(Outcome::Changed), Succeeds], "Drifted, gate open"),
        (APP, &[REPORT, Written, Edited, Found(Outcome::Unchanged)], "NotHealthy"),
        (TTL_JOB, &[REPORT, Written, Succeeds, Recorded], "apply, never create"),
    ]);
}

#[test]
fn a_pause_shows_drift_and_writes_nothing() {
    check(&[
        (MAP, &[PAUSE], "Paused"),
        (MAP, &[PAUSE, Mode(SyncMode::Repair)], "roll out"),
        (MAP, &[INVALID, PAUSE, Millis(1000)], "Paused"),
        (MAP, &[Written, PAUSE], ""),
        (MAP, &[Written, PAUSE, Edited], "inspect"),
        (MAP, &[Written, PAUSE, Gone, Found(Outcome::Created)], "Drifted, gate open"),
        (MAP, &[Written, Upgrade(NEXT_MAP), PAUSE], "Paused"),
        (JOB, &[Written, PAUSE, Gone], "Paused"),
        (JOB, &[Written, PAUSE, Succeeds], "record success"),
        (TTL_JOB, &[Written, PAUSE, Succeeds, Recorded], "Paused"),
    ]);
}

#[test]
fn the_spec_sets_the_mode_and_a_pause_comes_first() {
    for (row, (paused, drift_policy, mode)) in [
        (false, None, SyncMode::Repair),
        (false, Some(DriftPolicy::Repair), SyncMode::Repair),
        (false, Some(DriftPolicy::Report), SyncMode::Report),
        (true, None, SyncMode::Paused),
        (true, Some(DriftPolicy::Report), SyncMode::Paused),
    ]
    .into_iter()
    .enumerate()
    {
        assert!(
            SyncMode::of(&ClusterVersionSpec { paused, drift_policy, ..Default::default() }) == mode,
            "{row}"
        );
    }
}

#[test]
fn a_failed_write_is_retried_ever_more_slowly_until_something_changes() {
    check(&[
        (MAP, &[INVALID], "Retrying, wait 100ms"),
        (MAP, &[INVALID, Millis(100)], "roll out, Retrying"),
        (MAP, &[INVALID, Written], ""),
        (MAP, &[Refused(Class::Invalid, 3)], "Retrying, wait 400ms"),
        (MAP, &[Refused(Class::Unavailable, 3), INVALID], "Retrying, wait 800ms"),
        (MAP, &[Refused(Class::Invalid, 40)], "ApplyFailed, wait 30s"),
        (MAP, &[Refused(Class::Invalid, 9), Written, Edited, INVALID], "Retrying, wait 100ms"),
        (MAP, &[Refused(Class::Invalid, 9), Upgrade(NEXT_MAP)], "roll out"),
        (MAP, &[Made, Refused(Class::Invalid, 9), Edited], "roll out, ApplyFailed"),
        (MAP, &[Made, INVALID, Succeeds], "Retrying, wait 100ms"),
        (MAP, &[Throttled(45)], "Retrying, wait 45s"),
        (MAP, &[Made, Postponed], "MissingPrerequisite, wait 100ms"),
        (MAP, &[Made, Postponed, Succeeds], "roll out, MissingPrerequisite"),
        (MAP, &[Made, Replacing, Gone], "roll out, replacing, MissingPrerequisite"),
        (MAP, &[Made, Replacing, Gone, Written, Edited], "repair"),
    ]);
}

#[test]
fn only_a_refusal_that_time_cannot_cure_becomes_a_failure() {
    for (class, reason) in [
        (Class::Invalid, "ApplyFailed"),
        (Class::Malformed, "ApplyFailed"),
        (Class::Denied, "ApplyFailed"),
        (Class::NotFound, "ApplyFailed"),
        (Class::Conflict, "Retrying"),
        (Class::AlreadyExists, "Retrying"),
        (Class::ServerFault, "Retrying"),
        (Class::Unavailable, "Retrying"),
    ] {
        let blocker = World::after(MAP, &[Refused(class, 4)]).decide().blocker.unwrap();
        assert_eq!((blocker.reason.as_str(), &*blocker.message), (reason, "no (a.yaml:1)"), "{class:?}");
    }
}

#[test]
fn the_answer_to_an_older_manifest_says_nothing_of_the_new_one() {
    for result in
        [Err(ApiError::new(Class::Invalid, "no")), World::after(MAP, &[Made]).done(Outcome::Changed)]
    {
        let mut world = World::after(MAP, &[Made]);
        let request = world.request();
        world.undergo(Upgrade(NEXT_MAP));
        world.state.on_result(&request, 1, &result, world.now);
        assert_eq!(world.next(), "roll out");
    }
}

#[test]
fn a_fight_slows_repairs_and_not_upgrades() {
    // The first repair undoes an edit, and each later one a revert.
    check(&[
        (MAP, &[Written, Fought(5), Edited], "repair"),
        (MAP, &[Written, Fought(6)], "Contested, gate open, wait 10s"),
        (MAP, &[Written, Fought(6), Millis(10_000)], ""),
        (MAP, &[Written, Fought(6), Edited], "Contested, gate open, wait 1s"),
        (MAP, &[Written, Fought(40), Edited], "Contested, gate open, wait 60s"),
        (MAP, &[Written, Fought(40), Gone, Millis(250)], "repair, Contested"),
        (MAP, &[Written, Fought(40), Edited, Upgrade(NEXT_MAP)], "roll out"),
        (APP, &[Written, Fought(6), Edited], "Contested, wait 1s"),
    ]);
    let said = World::after(MAP, &[Written, Fought(6)]).decide().blocker.unwrap().message;
    assert!(said.contains("data was changed by rival"), "{said}");
}

#[test]
fn only_an_upgrade_may_be_refused_or_waived_for_losing_data() {
    for (row, (steps, expected)) in [
        (&[Written, Upgrade(NEXT_MAP)][..], OnDataLoss::Refuse),
        (&[Written, Upgrade(NEXT_MAP), Waived], OnDataLoss::Proceed),
        (&[Written, Upgrade(NEXT_MAP), GoingBack], OnDataLoss::KeepLive),
        (&[Written, Upgrade(NEXT_MAP), GoingBack, Waived], OnDataLoss::KeepLive),
        (&[Written, Upgrade(MAP), Waived, Edited], OnDataLoss::KeepLive),
    ]
    .into_iter()
    .enumerate()
    {
        assert_eq!(World::after(MAP, steps).request().policy.on_data_loss, expected, "{row}");
    }
}

#[test]
fn an_object_is_adopted_until_it_has_been_held() {
    for (text, steps, held_before) in [
        (MAP, &[Made][..], false),
        (MAP, &[Written, Edited], true),
        (MAP, &[Written, Upgrade(NEXT_MAP)], true),
        (ONCE, &[Written, Edited, Upgrade(MAP)], false),
    ] {
        assert_eq!(
            World::after(text, steps).request().policy.held_before,
            held_before,
            "{text} {}",
            steps.len()
        );
    }
}
