use proptest::prelude::*;
use serde_json::{Value, json};

use super::*;
use crate::{
    api::{
        cluster_version::{Fingerprint, Updates},
        condition::finding,
    },
    controllers::cluster_version::inventory::{Findings, Origin},
    manifest::tests::select_files,
    util::digest::Digest,
};

const HOUR: i64 = 3600;

fn at(hour: i64) -> Timestamp {
    Timestamp::from_second(hour * HOUR).unwrap()
}

/// Newest first. `1.1?` is Partial, and `1.1<1.0` was reached from a spec that names 1.0.
fn history(words: &str) -> Vec<HistoryEntry> {
    let entry = |word: &str| {
        let mut parts = word.trim_end_matches('?').split('<');
        let state = if word.ends_with('?') { "Partial" } else { "Completed" };
        let (version, from) = (parts.next(), parts.next().map(|version| json!({"version": version})));
        json!({"version": version, "state": state, "startedTime": at(0), "autoUpdateFrom": from})
    };
    serde_json::from_value(words.split_whitespace().map(entry).collect()).unwrap()
}

#[test]
fn the_spec_stands_for_the_release_reached_until_it_changes_or_is_forced() {
    for (asked, is_forced, unwanted, past, expected) in [
        ("1.0", false, "", "", "1.0 asked"),
        ("1.0", false, "", "1.2<1.0 1.1<1.0 1.0", "1.2"),
        ("v1.0.0", false, "", "1.1<1.0? 1.0", "1.1"),
        ("1.1", false, "", "1.2<1.0 1.1<1.0 1.0", "1.1 asked"),
        ("1.0", true, "", "1.1<1.0 1.0", "1.0 asked"),
        ("1.0", false, "", "1.3 1.1<1.0 1.0", "1.0 asked"),
        ("1.0", false, "1.2.0", "1.2<1.0 1.1<1.0 1.0", "1.1"),
        ("1.0", false, "1.1", "1.1<1.0? 1.0", "1.0"),
        ("1.0", false, "1.2", "1.1<1.0 1.2<1.0 1.1<1.0 1.0", "1.1"),
        ("1.0", false, "1.1", "1.1<1.0 1.2<1.0 1.1<1.0 1.0", "1.1"),
        ("1.2", false, "1.2", "1.2 1.1", "1.2 asked"),
    ] {
        let asked = Update { version: Some(asked.into()), image: None, force: is_forced };
        let annotations = [(ROLL_BACK_ANNOTATION.into(), unwanted.into())].into();
        let request = Request::of(&asked, &annotations, &history(past), is_forced);
        let whose = if request.auto_update_from.is_none() { " asked" } else { "" };
        assert_eq!(format!("{}{whose}", request.update.name()), expected, "{past}");
    }
}

#[test]
fn another_spelling_of_the_start_is_no_request() {
    let [first, other] = ["a", "b"].map(|digit| format!("sha256:{}", digit.repeat(64)));
    let mut past = history("1.1.0 1.0.0");
    past[0].auto_update_from = Some(Update { image: Some("r.example/p:stable".into()), ..Update::default() });
    past[1].image = Some(format!("r.example/p@{first}"));
    for (asked, expected) in [
        (json!({"image": "r.example/p:stable"}), true),
        (json!({"image": "r.example/p:stable", "version": "1.0.0"}), true),
        (json!({"image": format!("r.example/p:stable@{first}")}), true),
        (json!({"image": "mirror.example/p:v1.0.0"}), true),
        (json!({"image": format!("r.example/p:stable@{other}")}), false),
        (json!({"image": "r.example/p:1.2.0"}), false),
        (json!({"image": "r.example/p:stable", "version": "1.2.0"}), false),
    ] {
        let request =
            Request::of(&serde_json::from_value(asked.clone()).unwrap(), &Annotations::new(), &past, false);
        assert_eq!(request.auto_update_from.is_some(), expected, "{asked}");
    }
}

#[test]
fn an_install_a_rollback_and_a_mend_need_no_window() {
    for (version, past, is_complete, expected) in [
        ("1", "", false, false),
        ("2", "1?", false, false),
        ("2", "1", true, true),
        ("1", "1", true, true),
        ("1", "1", false, false),
        ("1", "2 1", true, false),
        ("1", "2? 1", false, false),
        ("2", "2? 1", false, false),
        ("3", "2? 1", false, true),
        ("2", "1 2 1", true, true),
        ("1", "2", true, true),
    ] {
        assert_eq!(
            needs_window(&version.into(), &history(past), is_complete),
            expected,
            "{version} after {past}"
        );
    }
}

struct Case {
    spec: Value,
    past: &'static str,
    /// Newest first, each with the hour at which it came.
    offered: Vec<(&'static str, i64)>,
    /// Each with the hour of its next check.
    refused: Vec<(&'static str, i64)>,
    by_hand: &'static str,
    verdict: Option<Verdict>,
    is_retrieved: bool,
    hour: i64,
}

fn case(auto_update: Value, offered: &[(&'static str, i64)]) -> Case {
    let spec = json!({"desiredUpdate": {"version": "1.0.0"}, "autoUpdate": auto_update});
    let (refused, verdict) = (Vec::new(), Some(Ok(String::new())));
    Case {
        spec,
        past: "1.0.0",
        offered: offered.into(),
        refused,
        by_hand: "",
        verdict,
        is_retrieved: true,
        hour: 100,
    }
}

impl Case {
    /// From two to five each night: hours 98, 122, 146 and so on.
    fn nightly(mut self) -> Self {
        self.spec["windows"] = json!([{"schedule": "0 2 * * *", "duration": "3h"}]);
        self
    }

    fn outlook(&self) -> Outlook {
        let (spec, history): (ClusterVersionSpec, _) =
            (serde_json::from_value(self.spec.clone()).unwrap(), history(self.past));
        let release = |(version, hour): &(&str, i64)| ReleaseRef {
            version: (*version).into(),
            since: Some(Time(at(*hour))),
            ..ReleaseRef::default()
        };
        let updates =
            Updates { available_updates: self.offered.iter().map(release).collect(), ..Updates::default() };
        let refusal = |(version, hour): &(&str, i64)| {
            ((*version).into(), Refusal { why: "no".into(), failures: 1, retry_at: at(*hour) })
        };
        Facts {
            spec: &spec,
            annotations: &[(START_NOW_ANNOTATION.into(), format!("{} {}", self.by_hand, at(111)))].into(),
            windows: Windows::parse(&spec.windows).ok().as_ref(),
            request: &spec.desired_update,
            verdict: self.verdict.as_ref(),
            is_complete: history[0].state == HistoryState::Completed,
            has_holds: !spec.overrides.is_empty(),
            history: &history,
            offer: &Offer { retrieved: finding(self.is_retrieved, "", ""), updates, answered: None },
            refusals: &self.refused.iter().map(refusal).collect(),
            now: at(self.hour),
        }
        .outlook()
    }
}

#[test]
fn what_comes_next_and_when() {
    let all = [("2.0.0", 0), ("1.1.0", 0), ("1.0.1", 0), ("0.9.0", 0)];
    let any = || case(json!({}), &all);
    let delayed = |offered: &[_]| case(json!({"delay": "1d"}), offered);
    let waiting =
        || Case { verdict: Some(Err(RejectionReason::WaitingForWindow.because(""))), ..any().nightly() };
    let with = |mut case: Case, field: &str, value: Value| {
        case.spec[field] = value;
        case
    };
    let cases = [
        (case(Value::Null, &all), ""),
        (case(json!({}), &all[3..]), ""),
        (any(), "1.1.0 Starting, due 1.1.0"),
        (case(json!({"allow": "Patch"}), &all), "1.0.1 Starting, due 1.0.1"),
        (case(json!({"allow": "Major"}), &all), "2.0.0 Starting, due 2.0.0"),
        (case(json!({}), &all[..1]), "2.0.0 NotAllowed"),
        (case(json!({}), &[("1.1.0", 101)]), "1.1.0 Starting, due 1.1.0"),
        (delayed(&[("1.1.0", 76)]), "1.1.0 Starting, due 1.1.0"),
        (delayed(&[("1.1.0", 77)]), "1.1.0 Delay at 101"),
        (delayed(&[("1.1.0", 90), ("1.0.1", 0)]), "1.0.1 Starting, due 1.0.1"),
        (delayed(&[("1.1.0", 90), ("1.0.1", 80)]), "1.0.1 Delay at 104"),
        (delayed(&[("1.1.0", 90), ("1.0.1", 80)]).nightly(), "1.1.0 Window at 122"),
        (delayed(&[("1.1.0", 99)]).nightly(), "1.1.0 Delay at 123"),
        (Case { hour: 101, ..any().nightly() }, "1.1.0 Window at 122"),
        (
            Case { hour: 110, by_hand: "1.0.1", ..delayed(&[("1.1.0", 0), ("1.0.1", 109)]).nightly() },
            "1.0.1 Starting, due 1.0.1",
        ),
        (Case { by_hand: "1.0.1", ..any() }, "1.0.1 Starting, due 1.0.1"),
        (Case { hour: 111, by_hand: "1.1.0", ..any().nightly() }, "1.1.0 Window at 122"),
        (Case { by_hand: "2.0.0", ..case(json!({}), &all[..1]) }, "2.0.0 NotAllowed"),
        (Case { past: "1.0.0 1.1.0? 1.0.0", ..any() }, "1.0.1 Starting, due 1.0.1"),
        (Case { past: "1.0.1 1.1.0 1.0.1", ..case(json!({}), &all[1..]) }, "1.1.0 RolledBack"),
        (Case { past: "1.0.0 1.1.0? 1.0.0", by_hand: "1.1.0", ..any() }, "1.1.0 Starting, due 1.1.0"),
        (Case { past: "1.0.1? 1.0.0", ..any() }, "1.1.0 Rollout"),
        (Case { past: "nightly", ..any() }, ""),
        (Case { refused: vec![("1.1.0", 101)], ..any() }, "1.0.1 Starting, due 1.0.1"),
        (Case { refused: vec![("1.1.0", 101), ("1.0.1", 100)], ..any() }, "1.1.0 Refused, due 1.0.1"),
        (Case { is_retrieved: false, ..any() }, "1.1.0 Channel"),
        (Case { verdict: None, ..any() }, "1.1.0 Rollout"),
        (Case { verdict: Some(Err(RejectionReason::LoadPayload.because(""))), ..any() }, "1.1.0 Rollout"),
        (with(any(), "overrides", json!([{"kind": "Service", "name": "held"}])), "1.1.0 Paused"),
        (with(any(), "paused", true.into()), "1.1.0 Paused"),
        (with(any(), "windows", json!([{"schedule": "soon", "duration": "1h"}])), "1.1.0 Window"),
        (waiting(), "1.0.0 Starting, due as asked"),
        (Case { hour: 110, ..waiting() }, "1.0.0 Window at 122"),
        (Case { hour: 110, by_hand: "1.0", ..waiting() }, "1.0.0 Starting, due as asked"),
    ];
    for (row, (case, expected)) in cases.into_iter().enumerate() {
        let Outlook { next, due, .. } = case.outlook();
        let time =
            next.as_ref().and_then(|next| Some(format!(" at {}", next.time.as_ref()?.0.as_second() / HOUR)));
        let due = due.map(|due| match due {
            Due::Request => ", due as asked".into(),
            Due::Update(release) => format!(", due {}", release.version),
        });
        let said = [next.map(|next| format!("{} {}", next.version, next.reason)), time, due];
        assert_eq!(said.into_iter().flatten().collect::<String>(), expected, "row {row}");
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), ..ProptestConfig::default() })]

    /// The operator looks again only when an outlook expires.
    #[test]
    fn an_update_starts_when_status_said_so_and_no_sooner_than_it_may(
        hours in [0i64..200, 0i64..200, 0i64..200],
        delay in 1i64..100,
        has_window: bool,
        first_look in 100i64..200,
    ) {
        let offered = [("1.3.0", hours[0]), ("1.2.0", hours[1]), ("1.1.0", hours[2])];
        let mut case = Case { hour: first_look, ..case(json!({"delay": format!("{delay}h")}), &offered) };
        if has_window {
            case = case.nightly();
        }
        let promised = case.outlook().next.unwrap();
        let taken = loop {
            match case.outlook() {
                Outlook { due: Some(Due::Update(release)), .. } => break release,
                outlook => case.hour = outlook.expires.unwrap().as_second() / HOUR,
            }
        };
        let highest_ripe = |hour: i64| {
            let is_open = !has_window || (2..5).contains(&(hour % 24));
            offered.iter().find(|(_, since)| is_open && since + delay <= hour).map(|(version, _)| (*version, hour))
        };
        prop_assert_eq!(Some((&*taken.version, case.hour)), (first_look..).find_map(highest_ripe));
        prop_assert_eq!((promised.version, promised.time.map_or(at(first_look), |time| time.0)), (taken.version, at(case.hour)));
    }
}

#[test]
fn new_values_wait_for_a_window_during_a_rollback_but_not_during_an_upgrade() {
    let files = [("10-a.yaml", "{apiVersion: v1, kind: ConfigMap, metadata: {name: a}}")];
    let release = |version: &str, values: &str| Release {
        version: version.into(),
        origin: Origin { shaping: Some(Digest::of([values])), ..Origin::default() },
        ..Release::of(select_files(&files).unwrap().manifests)
    };
    for (version, past, expected) in [("1.0", "1.1 1.0", true), ("1.2", "1.1 1.0", false)] {
        let held =
            Inventory::accept(None, release(version, "old"), &history(past), &Findings::default(), at(0));
        let under_way = history(&format!("{version}? {past}"));
        assert_eq!(
            release_needs_window(&release(version, "new"), &Shaping::default(), Some(&held), &under_way),
            expected,
            "{version}"
        );
    }
}

#[test]
fn without_an_inventory_the_history_tells_what_runs_from_what_waits() {
    let inputs = |words: &str| {
        let (files, profile) = words.split_once(' ').unwrap();
        let spec = ClusterVersionSpec { profile: Some(profile.into()), ..Default::default() };
        (Digest::of([files]), Shaping::of(&spec, Default::default()))
    };
    for (past, recorded, version, asked, expected) in [
        ("1.1 1.0", Some("same old"), "1.1", "same old", false),
        ("1.1 1.0", Some("same old"), "1.1", "same new", true),
        ("1.1 1.0", Some("same old"), "1.1", "edited old", true),
        ("1.1 1.0", None, "1.1", "same new", false),
        ("1.1 1.0", Some("same old"), "1.2", "same old", true),
        ("1.1 1.0", Some("same old"), "1.0", "other new", false),
        ("1.1? 1.0", Some("same old"), "1.1", "same new", false),
        ("1.0?", Some("same old"), "1.1", "other new", false),
    ] {
        let mut history = history(past);
        history[0].fingerprint = recorded.map(inputs).map(|(files, shaping)| {
            let (spec, values_from) = shaping.public_digests().unwrap();
            Fingerprint { serial: 1, files: files.to_string(), spec, values_from }
        });
        let (source, shaping) = inputs(asked);
        let candidate = Release { version: version.into(), source, ..Release::of(Vec::new()) };
        let waits = release_needs_window(&candidate, &shaping, None, &history);
        assert_eq!(waits, expected, "{version} with {asked} after {past}");
    }
}
