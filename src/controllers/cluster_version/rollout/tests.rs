//! Random requests, gates, pauses and lost writes, run through `Rollout::step`.

use proptest::prelude::*;

use super::*;
use crate::{
    api::cluster_version::{HistoryState, Soak, SoakCheck},
    controllers::cluster_version::{inventory::history, sync::blocker::Blocker},
    manifest::{stage::Stage, tests::select_files},
};

#[derive(Clone, Debug)]
enum Happening {
    /// A new version with these stages passes its checks.
    Request(BTreeSet<u8>),
    /// One step is taken, and its write is stored or lost.
    Step(bool),
    Gate(bool),
    Pause(bool),
    Verdict(bool),
    Wait(u64),
}

fn any_happening() -> impl Strategy<Value = Happening> {
    prop_oneof![
        2 => prop::collection::btree_set(1u8..12, 1..4).prop_map(Happening::Request),
        12 => prop::bool::weighted(0.8).prop_map(Happening::Step),
        3 => any::<bool>().prop_map(Happening::Gate),
        1 => prop::bool::weighted(0.3).prop_map(Happening::Pause),
        1 => prop::bool::weighted(0.7).prop_map(Happening::Verdict),
        3 => (1u64..900).prop_map(Happening::Wait),
    ]
}

#[derive(Default)]
struct Model {
    inventory: Option<Inventory>,
    history: Vec<HistoryEntry>,
    spec: ClusterVersionSpec,
    has_verdict: bool,
    blockers: BTreeMap<ObjectId, Blocked>,
    last_recovery: Option<Instant>,
    checks: Checks,
    elapsed: Duration,
    requests: u32,
    /// The stages that the rollout under way has started, and the versions that got to their end.
    started: Vec<Stage>,
    completed: Vec<String>,
}

impl Model {
    fn step(&self, event: Event, start: Instant) -> Option<Effect> {
        Rollout {
            inventory: self.inventory.as_ref(),
            history: &self.history,
            spec: &self.spec,
            generation: 1,
            has_verdict: self.has_verdict,
            blockers: &self.blockers,
            last_recovery: self.last_recovery,
            unstored: &Unstored::default(),
            blocking_objects: None,
            checks: self.checks.clone(),
            now: start + self.elapsed,
            clock: Timestamp::UNIX_EPOCH + self.elapsed,
        }
        .step(event)
    }

    fn store(&mut self, Transition { inventory, cause, .. }: Transition) {
        let (progress, may_move) = (&inventory.progress, self.has_verdict && !self.spec.paused);
        match cause {
            Cause::Requested => self.started.clear(),
            Cause::StageEnded { .. } => {
                let before = &self.inventory.as_ref().unwrap().progress;
                let is_overdue = progress.since.duration_since(before.since).unsigned_abs()
                    > self.spec.progress_deadline();
                assert!(may_move && (self.blockers.is_empty() || (before.is_rollback() && is_overdue)));
            }
            Cause::Soaked => {
                let before = &self.inventory.as_ref().unwrap().progress;
                let length = self.spec.soak.as_ref().unwrap().length();
                assert!(may_move && self.blockers.is_empty() && !before.soak.is_interrupted);
                assert!(progress.since.duration_since(before.since).unsigned_abs() >= length);
            }
            Cause::RolledBack if self.inventory.as_ref().unwrap().progress.phase == Phase::Soaking => {
                assert!(may_move && self.spec.auto_rollback && !self.blockers.is_empty());
                self.started.clear();
            }
            Cause::RolledBack => {
                let before = &self.inventory.as_ref().unwrap().progress;
                assert!(
                    may_move
                        && self.spec.auto_rollback
                        && !self.blockers.is_empty()
                        && before.rollback.is_none()
                );
                assert!(
                    self.elapsed.as_secs() as i64
                        > before.since.as_second() + self.spec.progress_deadline().as_secs() as i64
                );
                assert_eq!(self.completed.last(), Some(&progress.version.to_string()));
                self.started.clear();
            }
            Cause::Completed => {
                let all: BTreeSet<Stage> =
                    inventory.contents.target.iter().map(|manifest| manifest.stage).collect();
                assert!(may_move && self.blockers.is_empty());
                assert_eq!(self.started, Vec::from_iter(all));
                self.completed.push(progress.version.to_string());
            }
            Cause::Bookkeeping | Cause::Recovered => {
                assert_eq!(progress.phase, self.inventory.as_ref().unwrap().progress.phase)
            }
        }
        if let Phase::Applying(stage) = progress.phase
            && cause != Cause::Bookkeeping
        {
            self.started.push(stage);
        }
        history::record(&mut self.history, progress.history_entry());
        let recorded: Vec<String> = history::completed(&self.history).map(ToString::to_string).collect();
        assert!(recorded.iter().rev().eq(&self.completed), "{recorded:?} is not {:?}", self.completed);
        self.inventory = Some(inventory);
    }

    fn undergo(&mut self, happening: &Happening, start: Instant) {
        let effect = match happening {
            Happening::Request(stages) => {
                self.requests += 1;
                let file = |stage| {
                    (
                        format!("{stage}-a.yaml"),
                        format!("{{apiVersion: v1, kind: ConfigMap, metadata: {{name: c{stage}}}}}"),
                    )
                };
                let loaded = select_files(&stages.iter().map(file).collect::<Vec<_>>()).unwrap();
                let release = Box::new(Release {
                    version: self.requests.to_string().as_str().into(),
                    source: loaded.digest,
                    ..Release::of(loaded.manifests)
                });
                self.step(Event::Accepted { release, findings: &Findings::default(), remarks: "" }, start)
            }
            Happening::Step(is_stored) => match self.step(Event::Tick, start) {
                Some(Effect::Prune) => self.step(Event::Pruned(Retained::default()), start),
                effect => effect,
            }
            .filter(|_| *is_stored),
            Happening::Gate(true) => return self.blockers.clear(),
            Happening::Gate(false) => {
                let blocked = Blocked {
                    blocker: BlockerReason::NotHealthy.because("is down"),
                    since: start + self.elapsed,
                    failed_at: None,
                    alarming_since: start + self.elapsed,
                };
                self.blockers.entry(ObjectId::new(("apps", "Deployment"), "a", "b")).or_insert(blocked);
                return;
            }
            Happening::Pause(paused) => return self.spec.paused = *paused,
            Happening::Verdict(has_verdict) => return self.has_verdict = *has_verdict,
            Happening::Wait(seconds) => return self.elapsed += Duration::from_secs(*seconds),
        };
        if let Some(Effect::Store(transition)) = effect {
            self.store(*transition);
        }
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 1000, rng_seed: prop::test_runner::RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn stages_run_in_order_history_is_true_and_every_state_has_a_way_out(
        happenings in prop::collection::vec(any_happening(), 0..60),
        auto_rollback: bool,
        soaks: bool,
    ) {
        let soak = soaks.then(|| Soak { seconds: 300, checks: Vec::new() });
        let (start, spec) = (Instant::now(), ClusterVersionSpec { auto_rollback, soak, ..ClusterVersionSpec::default() });
        let mut model = Model { spec, has_verdict: true, ..Model::default() };
        let first = [Happening::Request([1].into())];
        let calm = [Happening::Gate(true), Happening::Pause(false), Happening::Verdict(true)];
        for happening in first.iter().chain(&happenings).chain(&calm).chain([&Happening::Step(true); 5]) {
            model.undergo(happening, start);
        }
        // A soak that has failed is left by changing it.
        model.spec.soak.iter_mut().for_each(|soak| soak.seconds += 1);
        for happening in [Happening::Step(true), Happening::Wait(400)].iter().cycle().take(12) {
            model.undergo(happening, start);
        }
        prop_assert_eq!(model.history[0].state, HistoryState::Completed);
        prop_assert!(model.step(Event::Tick, start).is_none());
    }
}

/// Version 1 has completed, and 2 is in the first of its two stages, with these blockers since second 0.
fn upgrading(blockers: &[(BlockerReason, bool)], start: Instant) -> Model {
    let spec = ClusterVersionSpec { auto_rollback: true, ..ClusterVersionSpec::default() };
    let mut model = Model { spec, has_verdict: true, ..Model::default() };
    let steps = [
        Happening::Request([1, 2].into()),
        Happening::Step(true),
        Happening::Step(true),
        Happening::Step(true),
    ];
    steps.iter().chain(&steps[..1]).for_each(|happening| model.undergo(happening, start));
    for (index, (reason, is_hopeless)) in blockers.iter().enumerate() {
        let blocker = Blocker { is_hopeless: *is_hopeless, ..reason.because("is down") };
        let blocked = Blocked {
            blocker,
            since: start,
            failed_at: reason.is_failure().then_some(start),
            alarming_since: start,
        };
        model.blockers.insert(ObjectId::new(("apps", "Deployment"), "a", &index.to_string()), blocked);
    }
    model
}

/// The first whole second at which a step is taken, and that step.
fn next_step(model: &mut Model, start: Instant) -> Option<(u64, Box<Transition>)> {
    (0..1000).find_map(|second| {
        model.elapsed = Duration::from_secs(second);
        match model.step(Event::Tick, start)? {
            Effect::Store(transition) => Some((second, transition)),
            _ => None,
        }
    })
}

#[test]
fn what_time_will_not_cure_is_rolled_back_at_once_and_a_rollback_always_moves_on() {
    use BlockerReason::*;
    for (blockers, rolls_back_at, moves_on_at) in [
        (&[(NotHealthy, false)][..], Some(601), Some(601)),
        (&[(ApplyFailed, false)], Some(601), Some(601)),
        (&[(WorkloadFailed, true)], Some(2), Some(2)),
        (&[(WorkloadFailed, true), (NotHealthy, false)], Some(2), Some(601)),
        (&[(WorkloadFailed, true), (Applying, false)], Some(2), None),
        (&[(CrashLooping, true)], Some(2), Some(2)),
        (&[(CrashLooping, false)], Some(601), Some(601)),
        (&[(CrashLooping, true), (NotHealthy, false)], Some(30), Some(601)),
        (&[(Applying, false)], None, None),
    ] {
        let start = Instant::now();
        let mut model = upgrading(blockers, start);
        let found = next_step(&mut model, start);
        assert_eq!(
            found.as_ref().map(|(second, step)| (*second, step.cause)),
            rolls_back_at.zip(Some(Cause::RolledBack)),
            "{blockers:?}"
        );
        let Some((_, mut step)) = found else { continue };
        assert!(step.inventory.progress.interrupted.as_ref().unwrap().starts_with("Deployment a/0: is down"));
        step.inventory.progress.since = Timestamp::UNIX_EPOCH;
        model.inventory = Some(step.inventory);
        let found = next_step(&mut model, start);
        assert_eq!(found.as_ref().map(|(second, _)| *second), moves_on_at, "{blockers:?}");
        assert!(
            found.is_none_or(|(_, step)| step.inventory.progress.phase == Phase::Applying(Stage::Level(2)))
        );
    }
}

#[test]
fn an_upgrade_never_moves_on_past_a_shut_gate() {
    let start = Instant::now();
    let mut model = upgrading(&[(BlockerReason::WorkloadFailed, true)], start);
    model.spec.auto_rollback = false;
    assert!(next_step(&mut model, start).is_none());
}

#[test]
fn a_crashing_pod_gets_another_try_after_something_that_it_may_need_has_come_up() {
    let start = Instant::now();
    let mut model = upgrading(&[(BlockerReason::CrashLooping, true)], start);
    model.last_recovery = Some(start + Duration::from_secs(1));
    assert_eq!(next_step(&mut model, start).unwrap().0, 30);
}

/// Version 2 begins a soak of 100 seconds at second 0. Each step is a second and what happens then. Answers the
/// second at which the soak ends, and how.
fn soaked(steps: &[(u64, &str)], auto_rollback: bool) -> String {
    let start = Instant::now();
    let mut model = upgrading(&[], start);
    model.spec.soak = Some(Soak { seconds: 100, checks: vec![SoakCheck::default()] });
    (model.spec.auto_rollback, model.checks) = (auto_rollback, Checks::Passed);
    [Happening::Step(true), Happening::Step(true)].iter().for_each(|step| model.undergo(step, start));
    assert_eq!(model.inventory.as_ref().unwrap().progress.phase, Phase::Soaking);
    for second in 0..2000 {
        let (now, id) =
            (start + Duration::from_secs(second), ObjectId::new(("apps", "Deployment"), "a", "b"));
        model.elapsed = now - start;
        for (_, word) in steps.iter().filter(|(time, _)| *time == second) {
            let blocker = match *word {
                "shuts" => Some(BlockerReason::NotHealthy.because("is down")),
                "grows" => Some(Blocker { is_routine: true, ..BlockerReason::NotHealthy.because("grows") }),
                "fails" => Some(BlockerReason::WorkloadFailed.because("failed")),
                "is repaired" => Some(BlockerReason::Applying.because("")),
                _ => None,
            };
            let blocked = |blocker: Blocker| Blocked {
                failed_at: blocker.is_hopeless.then_some(now),
                blocker,
                since: now,
                alarming_since: now,
            };
            model.blockers = blocker.map(|blocker| (id.clone(), blocked(blocker))).into_iter().collect();
            match *word {
                "is false" => model.checks = Checks::Failed("check c is false".into()),
                "is slow" => model.checks = Checks::Running,
                "passes" => model.checks = Checks::Passed,
                "is paused" | "goes on" => model.spec.paused = *word == "is paused",
                "is unset" => model.spec.soak = None,
                _ => {}
            }
        }
        let Some(Effect::Store(transition)) = model.step(Event::Tick, start) else { continue };
        let progress = &transition.inventory.progress;
        match (transition.cause, &progress.rollback) {
            (Cause::Soaked, _) => return format!("{second} passed"),
            (_, Some(rollback)) => return format!("{second} {}", rollback.reason),
            _ => model.inventory = Some(transition.inventory),
        }
    }
    model.inventory.unwrap().progress.soak.failure.unwrap_or_default()
}

#[test]
fn a_soak_passes_once_gates_and_checks_have_held_for_its_whole_length() {
    let thrice = [(10, "shuts"), (20, "opens"), (90, "shuts"), (95, "opens"), (150, "shuts")];
    for (steps, expected) in [
        (&[][..], "101 passed"),
        (&[(0, "is slow"), (130, "passes")], "130 passed"),
        (&[(50, "is false")], "50 2 failed its soak: check c is false"),
        (&[(50, "fails")], "52 2 failed its soak: Deployment a/b: failed"),
        (&[(50, "shuts"), (51, "opens")], "101 passed"),
        (&[(50, "shuts"), (60, "opens")], "161 passed"),
        (&[(50, "shuts")], "650 2 failed its soak: Deployment a/b: is down"),
        (&thrice, "152 2 failed its soak: a gate shut 3 times, last at Deployment a/b: is down"),
        (&[(10, "grows"), (60, "opens"), (90, "grows"), (120, "opens")], "120 passed"),
        (&[(50, "grows")], "650 2 failed its soak: Deployment a/b: grows"),
        (&[(50, "is repaired"), (110, "opens")], "110 passed"),
        (&[(50, "is paused"), (500, "goes on")], "601 passed"),
        (&[(50, "is unset")], "51 passed"),
    ] {
        assert_eq!(soaked(steps, true), expected, "{steps:?}");
    }
    assert_eq!(soaked(&[(50, "is false"), (60, "passes")], false), "check c is false");
    assert_eq!(soaked(&[(50, "is false"), (60, "passes"), (70, "is unset")], false), "71 passed");
}

#[test]
fn force_is_not_recorded_for_a_release_that_stands_in_for_the_requested_one() {
    let start = Instant::now();
    let mut model = upgrading(&[(BlockerReason::WorkloadFailed, true)], start);
    let back = next_step(&mut model, start).unwrap().1.inventory;
    let (release, given_up) = (back.accepted().unwrap(), back.progress.rollback.clone());
    (model.inventory, model.spec.desired_update.force) = (Some(back), true);
    for in_place_of in [None, given_up] {
        let findings = Findings { in_place_of, ..Findings::default() };
        let accepted =
            Event::Accepted { release: Box::new(release.clone()), findings: &findings, remarks: "" };
        let Some(Effect::Store(step)) = model.step(accepted, start) else { panic!("nothing is stored") };
        let is_forced = findings.in_place_of.is_none();
        assert_eq!(
            (step.inventory.progress.forced, step.events.len()),
            (is_forced, 1 + usize::from(is_forced))
        );
    }
}
