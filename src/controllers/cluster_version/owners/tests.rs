use Step::*;
use futures::FutureExt;
use proptest::prelude::*;

use super::*;
use crate::api::object_id::CONFIG_MAP;

const RELEASES: [&str; 3] = ["a", "b", "c"];

/// A release, and objects named by one letter each.
#[derive(Clone, Copy, Debug)]
enum Step {
    Announce(&'static str, i64),
    Checked(&'static str, i64),
    Reserve(&'static str, &'static str),
    Settle(&'static str, &'static str),
    Regain(&'static str, &'static str),
    Retain(&'static str, &'static str),
    Restored(&'static str),
    Forget(&'static str),
    StartOver,
    ForgetUnannounced,
}

fn id(name: char) -> ObjectId {
    ObjectId::new(CONFIG_MAP, "ns", &name.to_string())
}

fn ids(names: &str) -> HashSet<ObjectId> {
    names.chars().map(id).collect()
}

fn take(index: &OwnerIndex, step: Step) {
    match step {
        Announce(release, generation) => index.announce(&release.into(), generation),
        Checked(release, generation) => index.mark_checked(release, generation),
        Reserve(release, names) => drop(index.reserve(&release.into(), ids(names))),
        Settle(release, names) => index.claim(&release.into(), ids(names), &BTreeSet::new()),
        Regain(release, names) => index.claim(&release.into(), ids(names), &names.chars().map(id).collect()),
        Retain(release, names) => index.set_unheld(release, ids(names)),
        Restored(release) => index.mark_restored(release),
        Forget(release) => index.forget(release),
        StartOver => index.start_over(),
        ForgetUnannounced => index.forget_unannounced(),
    }
}

/// Every release is announced, and `a` has `x` and `y`.
fn after(steps: &[Step]) -> OwnerIndex {
    let index = OwnerIndex::default();
    let start = RELEASES.map(|release| Announce(release, 1));
    start.iter().chain(&[Settle("a", "xy")]).chain(steps).for_each(|step| take(&index, *step));
    index
}

/// The owners of `x`, `y` and `z`, with `-` for none.
fn owners(index: &OwnerIndex) -> String {
    let owner = |name| {
        RELEASES
            .into_iter()
            .find(|release| index.owner_of(&id(name)).as_deref() == Some(release))
            .unwrap_or("-")
    };
    "xyz".chars().map(owner).collect()
}

#[test]
fn an_object_has_one_owner_until_that_lets_it_go() {
    let rows: &[(&[Step], &str)] = &[
        (&[], "aa-"),
        (&[Reserve("b", "z")], "aab"),
        (&[Reserve("b", "yz")], "aa-"),
        (&[Reserve("a", "yz")], "aaa"),
        (&[Reserve("a", "yz"), Settle("a", "xy")], "aa-"),
        (&[Settle("b", "yz")], "aab"),
        (&[Settle("a", "x"), Reserve("b", "yz")], "abb"),
        (&[Settle("b", "z"), Forget("a")], "--b"),
        (&[Forget("b"), Reserve("b", "z")], "aa-"),
        // The guard must go on knowing the owners while a new leader reads the inventories.
        (&[StartOver], "aa-"),
        (&[StartOver, StartOver], "aa-"),
        (&[StartOver, Announce("a", 1), Settle("a", "x")], "a--"),
        (&[StartOver, Announce("b", 1), Settle("b", "y")], "ab-"),
        (&[StartOver, Forget("a")], "---"),
        (&[Settle("b", "z"), StartOver, Announce("b", 1), ForgetUnannounced], "--b"),
    ];
    for (steps, expected) in rows {
        assert_eq!(owners(&after(steps)), *expected, "{steps:?}");
    }
}

#[test]
fn a_refused_claim_says_who_has_what() {
    let index = after(&[Settle("b", "z"), Settle("c", "w")]);
    let taken = HashMap::from([(id('x'), "a".into()), (id('z'), "b".into())]);
    assert_eq!(index.reserve(&"c".into(), ids("vwxz")), Err(taken));
    assert_eq!(["a", "b"].map(|release| index.other_owner(release, &id('x'))), [None, Some("a".into())]);
}

#[test]
fn an_object_is_wanted_for_as_long_as_a_refused_request_stands() {
    let rows: &[(&[Step], Option<&str>)] = &[
        (&[], None),
        (&[Reserve("a", "x")], None),
        (&[Reserve("b", "x")], Some("b")),
        (&[Reserve("c", "x"), Reserve("b", "x")], Some("b")),
        (&[Reserve("b", "x"), Announce("b", 1)], Some("b")),
        (&[Reserve("b", "x"), Settle("b", "z")], Some("b")),
        (&[Reserve("b", "x"), Announce("b", 2)], None),
        (&[Reserve("b", "x"), Reserve("b", "z")], None),
        (&[Reserve("b", "x"), Forget("b")], None),
        (&[Reserve("b", "x"), Settle("a", "y"), Settle("b", "x")], None),
    ];
    for (steps, expected) in rows {
        assert_eq!(after(steps).wanted_by("a", &id('x')).as_deref(), *expected, "{steps:?}");
    }
}

#[test]
fn all_are_checked_once_each_newest_spec_has_its_verdict() {
    for (steps, expected) in [
        (&[][..], false),
        (&[Checked("c", 1)], true),
        (&[Forget("c")], true),
        (&[Announce("c", 2), Checked("c", 1)], false),
        (&[Checked("c", 1), Announce("a", 2)], false),
    ] {
        let index = after(&[&[Checked("a", 1), Checked("b", 1)], steps].concat());
        assert_eq!(index.are_all_checked(), expected, "{steps:?}");
    }
}

#[test]
fn subscribers_wake_only_when_an_object_is_let_go_or_a_release_gets_further() {
    for (step, wakes) in [
        (Settle("a", "x"), true),
        (Forget("a"), true),
        (Checked("b", 1), true),
        (Restored("b"), true),
        // Waking on these would make a refused release try again without end.
        (Settle("a", "xy"), false),
        (Reserve("b", "x"), false),
        (Checked("a", 1), false),
        (Restored("a"), false),
    ] {
        let index = after(&[Checked("a", 1), Restored("a")]);
        let subscriber = index.subscribe();
        take(&index, step);
        assert_eq!(subscriber.has_changed().unwrap(), wakes, "{step:?}");
    }
}

#[tokio::test]
async fn the_wait_for_inventories_ends_with_the_last_one() {
    let index = after(&[Restored("a"), Restored("b")]);
    let mut wait = std::pin::pin!(index.await_restored());
    assert_eq!(wait.as_mut().now_or_never(), None);
    index.mark_restored("c");
    assert_eq!(wait.now_or_never(), Some(Ok(())));
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn no_release_takes_or_frees_what_another_has(steps in prop::collection::vec(
        (0..3, prop::sample::select(&RELEASES[..]), prop::sample::select(&["", "x", "y", "z", "xy", "xz", "yz", "xyz"][..])),
        1..30,
    )) {
        let index = after(&[]);
        for (kind, release, names) in steps {
            let before = owners(&index);
            take(&index, Announce(release, 1));
            take(&index, match kind { 0 => Reserve(release, names), 1 => Settle(release, names), _ => Forget(release) });
            let others = |owners: &str| owners.replace(release, "-");
            prop_assert_eq!(others(&before), others(&owners(&index)));
        }
    }
}

#[test]
fn a_namespace_is_known_to_hold_what_another_release_lists_but_does_not_hold() {
    let space = |name: &str| Live::of(ObjectId::new(("", "Namespace"), "", name), &serde_json::Value::Null);
    let (inside, index) = (id('z'), after(&[Retain("b", "z")]));
    for (asker, namespace, expected) in
        [("a", inside.namespace(), Some("b")), ("b", inside.namespace(), Some("a")), ("a", "other", None)]
    {
        assert_eq!(
            index.other_owner_within(asker, &space(namespace)).map(|other| other.release).as_deref(),
            expected
        );
    }
}

#[test]
fn what_is_only_regained_yields_to_a_stored_claim_and_to_no_new_one() {
    for (steps, expected) in [
        (&[Regain("b", "xz")][..], "aab"),
        (&[Regain("b", "z"), Settle("c", "z")], "aac"),
        (&[Settle("c", "z"), Regain("b", "z")], "aac"),
        (&[Regain("b", "z"), Regain("c", "z")], "aab"),
        (&[Regain("b", "z"), Reserve("c", "z")], "aab"),
        (&[Regain("b", "z"), Settle("b", "z"), Settle("c", "z")], "aab"),
        (&[Regain("b", "z"), Forget("b"), Reserve("c", "z"), Settle("a", "xyz")], "aac"),
    ] {
        assert_eq!(owners(&after(steps)), expected, "{steps:?}");
    }
}
