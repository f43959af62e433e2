use BlockerReason::*;
use Fact::*;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use serde_json::json;

use super::*;
use crate::{
    api::object_id::CONFIG_MAP,
    apply::delete::retention::Retention,
    controllers::cluster_version::inventory::{Findings, Release, Rollback},
    manifest::tests::select_files,
    util::digest::Digest,
};

const MIDWAY: Fact = At(Phase::Applying(Stage::Level(10)));
const REFUSED: Fact = Rejected(RejectionReason::PreflightFailed, "a bad field");

/// How things differ from a completed upgrade to 2.0.0, which has `a` and `b` in stage 10 and `c` in 20.
#[derive(Clone, Copy, Debug)]
enum Fact {
    NoRelease,
    FirstInstall,
    At(Phase),
    RollingBack,
    Rejected(RejectionReason, &'static str),
    Blocked(&'static str, BlockerReason),
    /// This many further objects have drifted.
    ManyDrifted(usize),
    Overdue,
    SpecPaused,
    Unmanaged,
    Objection,
    Kept(&'static str),
    ForeignKey,
    Unmatched,
}

fn status_after(previous: &ClusterVersionStatus, second: i64, facts: &[Fact]) -> ClusterVersionStatus {
    let id = |name: &str| ObjectId::new(CONFIG_MAP, "default", name);
    let files = [(10, "a"), (10, "b"), (20, "c")].map(|(stage, name)| {
        (
            format!("{stage}-{name}.yaml"),
            format!("{{apiVersion: v1, kind: ConfigMap, metadata: {{name: {name}}}}}"),
        )
    });
    let release = Release {
        version: "2.0.0".into(),
        source: Digest::of(["source"]),
        ..Release::of(select_files(&files).unwrap().manifests)
    };
    let mut inventory = Inventory::accept(None, release, &[], &Findings::default(), Timestamp::UNIX_EPOCH);
    let progress = &mut inventory.progress;
    (progress.phase, progress.upgrade) = (Phase::Completed, true);
    let earlier = HistoryEntry { version: "1.0.0".into(), ..progress.history_entry() };
    let mut spec = json!({"desiredUpdate": {"version": "2.0.0"}});
    let (mut verdict, mut is_accepted, mut overdue) = (Ok(String::new()), true, false);
    let (mut blockers, mut unmatched) = (Vec::new(), Vec::new());
    let (mut objections, mut foreign_keys) = (BTreeMap::new(), BTreeMap::new());
    for fact in facts {
        match *fact {
            NoRelease => is_accepted = false,
            FirstInstall => progress.upgrade = false,
            At(phase) => progress.phase = phase,
            RollingBack => progress.rollback = Some(Rollback { reason: "too slow".into(), failed: None }),
            Rejected(reason, why) => {
                (verdict, spec["desiredUpdate"]["version"]) = (Err(reason.because(why)), "3.0.0".into())
            }
            Blocked(name, reason) => blockers.push((id(name), reason.because(format!("{name} is stuck")))),
            ManyDrifted(count) => {
                blockers.extend((0..count).map(|n| (id(&n.to_string()), Drifted.because(""))))
            }
            Overdue => overdue = true,
            SpecPaused => spec["paused"] = true.into(),
            Unmanaged => spec["overrides"] = json!([{"kind": "ConfigMap", "name": "a", "unmanaged": true}]),
            Objection => objections.extend([(id("a"), "migrate first".into())]),
            Kept(name) => progress.retained.0.extend([(id(name), Retention::for_good("holds data"))]),
            ForeignKey => foreign_keys.extend([(id("a"), "token".into())]),
            Unmatched => unmatched.push("matches nothing".into()),
        }
    }
    let history = [Some(progress.history_entry()), progress.upgrade.then_some(earlier)];
    let history: Vec<_> = history.into_iter().flatten().filter(|_| is_accepted).collect();
    let spec: ClusterVersionSpec = serde_json::from_value(spec).unwrap();
    let situation = Situation {
        generation: 7,
        spec: &spec,
        requested: &spec.desired_update,
        outlook: &Outlook::default(),
        verdict: &verdict,
        offer: Offer {
            retrieved: finding(false, "NoChannel", ""),
            updates: Default::default(),
            answered: None,
        },
        not_upgradeable: &objections,
        server_version: None,
        left: &BTreeMap::new(),
        foreign_keys: &foreign_keys,
        unmatched_overrides: &unmatched,
        overrides: &Overrides::new(&spec.overrides),
        lost_nodes: BTreeSet::new(),
        inventory: is_accepted.then_some(&inventory),
        has_stopgap: false,
        history: &history,
        blockers: blockers.iter().map(|(id, blocker)| (id, blocker)).collect(),
        overdue,
    };
    derive(situation, previous, Timestamp::from_second(second).unwrap())
}

fn status(facts: &[Fact]) -> ClusterVersionStatus {
    status_after(&ClusterVersionStatus::default(), 0, facts)
}

/// The condition's reason, after a `!` unless it is True.
fn reason(status: &ClusterVersionStatus, kind: &str) -> String {
    let found = named(status, kind);
    format!("{}{}", if found.status == "True" { "" } else { "!" }, found.reason)
}

/// By its public spelling.
fn named<'a>(status: &'a ClusterVersionStatus, kind: &str) -> &'a Condition {
    status.conditions.iter().find(|condition| condition.type_ == kind).unwrap()
}

#[test]
fn ready_progressing_and_failing_follow_the_rollout_and_its_blockers() {
    let rolled_back = Rejected(RejectionReason::RolledBack, "too slow");
    let rows: &[(&[Fact], &str)] = &[
        (&[], "Ready !Completed !AsExpected"),
        (&[MIDWAY, FirstInstall], "!Installing Installing !AsExpected"),
        (&[MIDWAY], "!Upgrading Upgrading !AsExpected"),
        (&[At(Phase::Pruning)], "!Upgrading Upgrading !AsExpected"),
        (&[MIDWAY, Blocked("a", NotHealthy)], "!Upgrading Upgrading !AsExpected"),
        (
            &[MIDWAY, Blocked("a", NotHealthy), Overdue],
            "!ProgressDeadlineExceeded Upgrading ProgressDeadlineExceeded",
        ),
        (&[MIDWAY, Blocked("a", ApplyFailed), Overdue], "!ApplyFailed Upgrading ApplyFailed"),
        (
            &[MIDWAY, Blocked("a", Retrying), Blocked("b", WorkloadFailed)],
            "!WorkloadFailed Upgrading WorkloadFailed",
        ),
        (&[At(Phase::Pruning), Blocked("z", PruneFailed)], "!PruneFailed Upgrading PruneFailed"),
        (&[Blocked("a", NotHealthy)], "!NotHealthy !Completed !AsExpected"),
        (&[Blocked("a", Retrying)], "!Retrying !Completed !AsExpected"),
        (&[Blocked("a", Drifted)], "!Drifted !Completed !AsExpected"),
        (&[Blocked("a", Contested)], "!Contested !Completed Contested"),
        (&[SpecPaused], "Ready !Paused !AsExpected"),
        (&[SpecPaused, MIDWAY, Blocked("a", Paused)], "!Paused !Paused !AsExpected"),
        (&[SpecPaused, Rejected(RejectionReason::Paused, "")], "!Paused !Paused !AsExpected"),
        (&[REFUSED], "!ReleaseRefused !Completed !AsExpected"),
        (&[REFUSED, NoRelease], "!ReleaseRefused !NoRelease !AsExpected"),
        (&[REFUSED, Blocked("a", ApplyFailed)], "!ReleaseRefused !Completed ApplyFailed"),
        (&[rolled_back, RollingBack, MIDWAY], "!RolledBack RollingBack !AsExpected"),
        (&[rolled_back, RollingBack], "!RolledBack !Completed !AsExpected"),
        (&[Objection, Unmanaged, Kept("z"), ForeignKey, Unmatched], "Ready !Completed !AsExpected"),
    ];
    for (facts, expected) in rows {
        let found = ["Ready", "Progressing", "Failing"].map(|kind| reason(&status(facts), kind));
        assert_eq!(found.join(" "), *expected, "{facts:?}");
    }
}

#[test]
fn each_condition_gives_its_reason_and_names_the_cause() {
    let waiting = "2.0.0: stage 10, 1 of 3 objects ready; waiting for ConfigMap default/a: a is stuck";
    let rows: &[(&[Fact], &str, &str, &str)] = &[
        (&[], "Available", "Completed", "2.0.0"),
        (&[MIDWAY, REFUSED, Blocked("a", ApplyFailed)], "Available", "Completed", "1.0.0"),
        (&[MIDWAY, FirstInstall], "Available", "!NeverCompleted", ""),
        (&[], "ReleaseAccepted", "PayloadLoaded", "2.0.0"),
        (&[REFUSED], "ReleaseAccepted", "!PreflightFailed", "3.0.0: a bad field"),
        (&[REFUSED], "Ready", "!ReleaseRefused", "3.0.0: a bad field"),
        (&[Blocked("a", NotHealthy)], "Ready", "!NotHealthy", "ConfigMap default/a: a is stuck"),
        (&[MIDWAY, Blocked("a", NotHealthy)], "Progressing", "Upgrading", waiting),
        (&[ManyDrifted(9), Blocked("z", ApplyFailed)], "Failing", "ApplyFailed", "z is stuck"),
        (&[], "RetrievedUpdates", "!NoChannel", ""),
        (&[], "Upgradeable", "AsExpected", ""),
        (&[Objection], "Upgradeable", "!ComponentNotUpgradeable", "ConfigMap default/a: migrate first"),
        (&[MIDWAY], "Upgradeable", "!ClusterVersionUpdating", ""),
        (&[Unmanaged], "Upgradeable", "!ClusterVersionOverrides", ""),
        (&[Objection, Unmanaged], "Upgradeable", "!MultipleReasons", "migrate first"),
    ];
    for (facts, kind, expected, cause) in rows {
        let status = status(facts);
        let condition = named(&status, kind);
        assert_eq!(
            (&*reason(&status, kind), condition.observed_generation),
            (*expected, Some(7)),
            "{facts:?}"
        );
        assert!(condition.message.contains(cause), "{facts:?}: {}", condition.message);
    }
}

#[test]
fn an_object_counts_as_ready_once_its_stage_has_started_and_nothing_blocks_it() {
    for (facts, expected) in [
        (&[][..], ["10 true 2/2", "20 true 1/1"]),
        (&[MIDWAY], ["10 true 2/2", "20 false 0/1"]),
        (&[MIDWAY, Blocked("b", Applying)], ["10 true 1/2", "20 false 0/1"]),
        (&[Blocked("c", Drifted), Blocked("z", PruneFailed)], ["10 true 2/2", "20 true 0/1"]),
    ] {
        let shown =
            |stage: &StageStatus| format!("{} {} {}/{}", stage.name, stage.started, stage.ready, stage.total);
        assert_eq!(status(facts).stages.iter().map(shown).collect::<Vec<_>>(), expected, "{facts:?}");
    }
}

#[test]
fn the_list_of_blockers_is_cut_after_the_most_telling_and_the_count_is_not() {
    let crowded = status(&[ManyDrifted(30), Blocked("y", NotHealthy), Blocked("z", ApplyFailed)]);
    let first: Vec<_> = crowded.blockers.iter().take(3).map(|blocker| &blocker.reason).collect();
    assert_eq!(first, ["ApplyFailed", "NotHealthy", "Drifted"]);
    assert_eq!((crowded.blockers.len(), crowded.drifted_objects), (20, Some(30)));
    assert_eq!(status(&[Blocked("a", NotHealthy)]).drifted_objects, None);
}

#[test]
fn a_refusal_does_not_move_the_desired_version() {
    let desired = |facts| status(facts).desired.map(|release| release.version.to_string());
    assert_eq!((desired(&[REFUSED]), desired(&[REFUSED, NoRelease])), (Some("2.0.0".into()), None));
}

#[test]
fn an_object_that_the_rollout_takes_back_is_not_listed_as_retained() {
    assert_eq!(status(&[MIDWAY, Kept("c"), Kept("z")]).retained, ["ConfigMap default/z: holds data"]);
}

#[test]
fn a_transition_time_moves_only_with_the_status() {
    let later = status_after(&status(&[MIDWAY]), 60, &[Blocked("a", NotHealthy)]);
    for (kind, second) in [("Ready", 0), ("Available", 0), ("Progressing", 60), ("Upgradeable", 60)] {
        assert_eq!(named(&later, kind).last_transition_time.0.as_second(), second, "{kind}");
    }
}

#[test]
fn only_news_is_an_event() {
    let (failed, other) = (Blocked("a", ApplyFailed), Rejected(RejectionReason::PreflightFailed, "another"));
    type Facts<'a> = &'a [Fact];
    let rows: &[(Option<Facts>, Facts, &str)] = &[
        (None, &[], ""),
        (None, &[REFUSED, NoRelease], "warning ReleaseRefused"),
        (None, &[failed], "warning Failing"),
        (Some(&[]), &[Blocked("a", NotHealthy)], ""),
        (Some(&[]), &[failed], "warning Failing"),
        (Some(&[failed]), &[failed, Blocked("b", ApplyFailed)], ""),
        (Some(&[failed]), &[], "normal Recovered"),
        (Some(&[]), &[REFUSED], "warning ReleaseRefused"),
        (Some(&[REFUSED]), &[REFUSED], ""),
        (Some(&[REFUSED]), &[other], "warning ReleaseRefused"),
        (Some(&[REFUSED]), &[], ""),
        (Some(&[Kept("y")]), &[Kept("y"), Kept("z")], "warning Retained"),
        (Some(&[Kept("y")]), &[], ""),
        (Some(&[]), &[ForeignKey], "warning AdditionKept"),
        (Some(&[ForeignKey]), &[ForeignKey, Unmatched], "warning OverrideUnmatched"),
    ];
    for (before, now, expected) in rows {
        let events = transitions(&before.map(status).unwrap_or_default(), &status(now));
        let shown =
            |event: &Event| format!("{} {}", if event.warning { "warning" } else { "normal" }, event.reason);
        assert_eq!(events.iter().map(shown).collect::<Vec<_>>().join(", "), *expected, "{before:?} {now:?}");
    }
}
