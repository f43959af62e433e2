use proptest::{prelude::*, test_runner::RngSeed};
use serde_json::json;

use super::*;
use crate::{api::cluster_version::Updates, source::prometheus::Answers};

fn promotion(version: &str, channel: &str, image: &str, previous: &[&str], second: i64) -> Edit {
    let previous = previous.iter().map(|version| Version::from(*version)).collect();
    let release = Some(Release { image: Some(image.into()).filter(|_| !image.is_empty()), previous });
    let time = Timestamp::from_second(second).unwrap();
    Edit::Promote { version: version.into(), channel: channel.into(), time, release }
}

fn promote(version: &str, channel: &str, previous: &[&str]) -> Edit {
    promotion(version, channel, &format!("r@{version}"), previous, 7)
}

fn block(version: &str, reason: &str) -> Edit {
    Edit::Block { version: version.into(), reason: reason.into() }
}

fn unblock(version: &str, reason: &str) -> Edit {
    Edit::Unblock { version: version.into(), reason: reason.into() }
}

fn edited<'a>(start: Value, edits: impl IntoIterator<Item = &'a Edit>) -> Document {
    let mut document = Document::parse(start.to_string().as_bytes()).unwrap();
    edits.into_iter().for_each(|edit| document.apply(edit));
    Document::parse(&document.to_bytes().unwrap()).unwrap()
}

fn made<'a>(edits: impl IntoIterator<Item = &'a Edit>) -> Document {
    edited(json!({"nodes": []}), edits)
}

fn updates(document: &Document, channel: &str, version: Option<&str>) -> Updates {
    let graph = document.clone().into_graph().unwrap();
    let position = graph.position(channel, version.map(Version::from).as_ref());
    position.updates(&Answers::new(), &Updates::default(), Timestamp::UNIX_EPOCH)
}

/// Recommended versions, then `!` before each that is not, then `>` before each that has a route.
fn offer(document: &Document, channel: &str, version: Option<&str>) -> String {
    let updates = updates(document, channel, version);
    let available = updates.available_updates.iter().map(|release| release.version.to_string());
    let doubted = updates.conditional_updates.iter().map(|update| format!("!{}", update.release.version));
    let routes = updates.routes.iter().map(|route| format!(">{}", route.version));
    available.chain(doubted).chain(routes).collect::<Vec<_>>().join(" ")
}

#[test]
fn a_channel_serves_clusters_whose_version_was_never_promoted_there() {
    let document = made(&[
        promote("2.0.0", "stable", &["1.1"]),
        promote("1.0.0", "dev", &[]),
        promote("1.1.0", "stable", &[]),
        promote("1.2.0", "dev", &[]),
    ]);
    for (channel, version, expected) in [
        ("stable", "1.0.0", "1.1.0 >2.0.0"),
        ("stable", "0.9.0", "1.1.0 >2.0.0"),
        ("stable", "1.1.0", "2.0.0"),
        ("stable", "1.2.0", ""),
        ("stable", "nightly", ""),
        ("dev", "1.1.0", "1.2.0"),
        ("misspelt", "1.0.0", ""),
    ] {
        assert_eq!(offer(&document, channel, Some(version)), expected, "{channel} {version}");
    }
}

#[test]
fn a_blocked_version_is_offered_to_nobody_and_can_be_left() {
    let document = made(&[
        promote("1.0.0", "stable", &[]),
        promote("1.1.0", "stable", &[]),
        promote("1.2.0", "stable", &["1.1.0", "1.1.5"]),
        block("1.1.0", "it leaks"),
        block("1.1.5", "it was never promoted"),
    ]);
    for (channel, version, expected) in [
        ("stable", Some("1.0.0"), "!1.1.5 !1.1.0"),
        ("stable", Some("1.1.0"), "1.2.0 !1.1.5"),
        ("stable", Some("1.1.5"), "1.2.0"),
        // Nothing may stand in the way of a rollback.
        ("stable", Some("1.2.0"), ""),
        ("other", Some("1.0.0"), "!1.1.5 !1.1.0"),
        ("stable", None, "!1.1.5 !1.1.0"),
    ] {
        assert_eq!(offer(&document, channel, version), expected, "{channel} {version:?}");
    }
    let updates = updates(&document, "stable", Some("1.0.0"));
    assert_eq!(updates.doubted(&"1.1.0".into()).unwrap().waived_risks(|_| true), Err("Blocked: it leaks"));
}

#[test]
fn a_block_overrules_a_risk_that_does_not_apply() {
    let groups = json!([{"edges": [{"from": "1.0.0", "to": "1.1.0"}], "risks": []}]);
    let start = json!({"nodes": [{"version": "1.0.0"}, {"version": "1.1.0"}], "conditionalEdges": groups});
    assert_eq!(offer(&edited(start.clone(), []), "any", Some("1.0.0")), "1.1.0 !1.1.0");
    assert_eq!(offer(&edited(start, &[block("1.1.0", "no")]), "any", Some("1.0.0")), "!1.1.0");
}

#[test]
fn what_was_written_by_hand_survives() {
    let node = json!({"version": "1.0.0", "payload": "r:1", "extra": [1], "metadata": {"url": "u"}});
    let groups = json!([{"edges": [], "risks": [], "note": "n"}]);
    let start = json!({"version": 1, "nodes": [node], "edges": null, "conditionalEdges": groups});
    let document = edited(start, &[promote("1.0.0", "dev", &[]), block("1.0.0", "x"), unblock("1.0.0", "x")]);
    // It has no list of channels, and so stays in all of them.
    let metadata = json!({"url": "u", PREVIOUS: "", format!("{PROMOTED}dev"): "1970-01-01T00:00:07Z"});
    let node = json!({"version": "1.0.0", "payload": "r@1.0.0", "extra": [1], "metadata": metadata});
    assert_eq!(
        serde_json::from_slice::<Value>(&document.to_bytes().unwrap()).unwrap(),
        json!({"version": 1, "nodes": [node], "edges": [], "conditionalEdges": groups})
    );
}

#[test]
fn an_edit_is_refused_or_changes_nothing_or_is_made() {
    let document =
        made(&[promote("1.0.0", "dev", &[]), promotion("1.1.0", "dev", "", &[], 7), block("2.0.0", "bad")]);
    for (edit, expected) in [
        (promotion("v1.0", "dev", "mirror@1.0.0", &[], 99), "Unchanged"),
        (promote("1.0.0", "stable", &[]), "Changed"),
        (promotion("1.0.0", "stable", "r@other", &[], 7), "1.0.0 is r@1.0.0 in the graph, not r@other"),
        (promotion("1.0.0", "stable", "", &[], 7), "not a folder"),
        (promote("1.1.0", "stable", &[]), "1.1.0 is a folder in the graph"),
        (promote("2.0.0", "dev", &[]), "2.0.0 is blocked: bad"),
        (block("2.0.0", "bad"), "Unchanged"),
        (block("2.0.0", "worse"), "Changed"),
        (unblock("2.0.0", "bad"), "Changed"),
        (unblock("2.0.0", "older"), "blocked again"),
        (unblock("1.0.0", ""), "Unchanged"),
        (unblock("3.0.0", ""), "no version 3.0.0"),
    ] {
        let mut copy = document.clone();
        let outcome = format!("{:?}", copy.attempt(&edit));
        assert!(outcome.contains(expected), "{edit:?} gave {outcome}");
        assert_eq!(copy != document, expected == "Changed", "{edit:?}");
    }
}

#[test]
fn edits_that_clash_leave_the_version_blocked_in_either_order() {
    for [one, other] in [
        [promotion("1.1.0", "dev", "r@a", &[], 7), promotion("1.1.0", "dev", "r@b", &[], 7)],
        [promote("1.1.0", "dev", &[]), block("1.1.0", "new")],
        [unblock("1.1.0", "old"), block("1.1.0", "new")],
    ] {
        for order in [[&one, &other], [&other, &one]] {
            let document = made(order);
            assert_eq!(offer(&document, "dev", Some("1.0.0")), "!1.1.0", "{order:?}");
            assert!(document.objection(&one).is_some(), "{order:?}");
        }
    }
}

/// Some of 1.0.0 to 1.7.0, each with its `previous` and whether it is blocked.
fn releases() -> impl Strategy<Value = Vec<(String, Vec<String>, bool)>> {
    let all = || (0..8).map(|minor| format!("1.{minor}.0")).collect::<Vec<_>>();
    let describe =
        move |version| (Just(version), prop::sample::subsequence(all(), 0..3), prop::bool::weighted(0.2));
    prop::sample::subsequence(all(), 0..8)
        .prop_flat_map(move |versions| versions.into_iter().map(describe).collect::<Vec<_>>())
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn in_any_order_a_cluster_is_offered_what_it_would_accept(releases in releases(), seed: u64, minor in 0..8) {
        let mut edits = Vec::new();
        for (version, previous, is_blocked) in &releases {
            let previous: Vec<&str> = previous.iter().map(String::as_str).collect();
            edits.extend(["dev", "stable"].map(|channel| promote(version, channel, &previous)));
            edits.extend(is_blocked.then(|| block(version, "bad")));
        }
        fastrand::Rng::with_seed(seed).shuffle(&mut edits);
        let current = format!("1.{minor}.0");
        let accepted = releases.iter().rev().filter(|(version, previous, is_blocked)| {
            !is_blocked && *version > current && (previous.is_empty() || previous.contains(&current))
        });
        let offered = updates(&made(&edits), "stable", Some(&current)).available_updates;
        let offered: Vec<&str> = offered.iter().map(|release| &*release.version).collect();
        prop_assert_eq!(offered, accepted.map(|release| &*release.0).collect::<Vec<_>>());
    }
}
