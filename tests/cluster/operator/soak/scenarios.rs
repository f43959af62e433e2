//! The kinds of history. Each starts and ends with both ClusterVersions at rest.

use mainstay::util::json::Json;
use serde_json::{Value, json};

use super::{
    model::{self, Flaw, MAIN, OTHER, RELEASE_LABEL, Release, SPACE, STAGES, cluster_version},
    story::{Story, Terms, Window, has_history, history, is_at_rest},
};
use crate::{
    objects::With,
    support::api::{condition, path},
};

#[derive(Clone, Copy)]
pub struct Scenario {
    pub name: &'static str,
    /// About how many writes and dry runs it takes. The faults strike at one of them.
    pub length: u64,
    pub play: fn(&mut Story),
}

const fn scenario(name: &'static str, length: u64, play: fn(&mut Story)) -> Scenario {
    Scenario { name, length, play }
}

pub const RESTORE: &str = "restore from backup";
pub const INSTALL: Scenario = scenario("install", 1, install);

pub const SCENARIOS: &[Scenario] = &[
    scenario("automatic rollback", 120, |story| {
        let flaw = Flaw::Stage(story.rng.usize(..STAGES));
        survive(story, flaw, |_| ());
    }),
    scenario("hand-over", 100, hand_over),
    scenario(RESTORE, 160, restore),
    scenario("adoption", 120, adoption),
    scenario("window", 80, |story| {
        let window = story.rng.choice([Window::Freeze, Window::Schedule]);
        upgrade(story, |terms| Terms { window, ..terms });
    }),
    scenario("automatic update", 80, |story| upgrade(story, |terms| Terms { automatic: true, ..terms })),
    scenario("soak", 80, |story| upgrade(story, |terms| Terms { soak: true, ..terms })),
    scenario("failed soak", 150, |story| survive(story, Flaw::Check, |_| ())),
    scenario("rollback by hand", 150, |story| {
        let release = with_claim(story);
        there_and_back(story, &release);
        treasure_claim(story, &release);
    }),
    scenario("rollback by hand from a bad release", 120, withdrawal),
    scenario("held object", 80, hold),
    scenario("new values", 80, |story| {
        story.model.track(MAIN).value = story.round;
        let (release, terms) = (story.held(), story.terms());
        story.roll_out(&release, terms);
    }),
];

fn install(story: &mut Story) {
    for owner in [MAIN, OTHER] {
        let release = story.draft(owner);
        story.roll_out(&release, Terms::default());
    }
    let admin = &story.rig.admin;
    for object in [model::holders_of_data(), model::movables("shared"), vec![model::vault()]].concat() {
        let is_secret = object["kind"] == "Secret";
        story.treasure(
            if is_secret { admin.edit(&object, model::foreign_key()) } else { admin.get(&object) },
            None,
        );
    }
    // They have the release's label, and are still no part of it.
    for object in model::movables("foreign") {
        story.treasure(
            admin.create(&object.with(json!({"metadata": {"labels": {RELEASE_LABEL: MAIN}}}))),
            None,
        );
        story.rig.relay.witness.lock().foreign.insert(path(&object));
    }
}

fn upgrade(story: &mut Story, change: impl FnOnce(Terms) -> Terms) {
    let (release, terms) = (story.draft(MAIN), change(story.terms()));
    story.roll_out(&release, terms);
}

fn there_and_back(story: &mut Story, release: &Release) {
    let (before, terms) = (story.held(), story.terms());
    story.roll_out(release, terms);
    story.expect(&before, None, false);
    story.model.track(MAIN).record(&before.version, "Completed");
    story.roll_back(release, &before, terms);
}

/// A version that brings a claim, which no way back may take along.
fn with_claim(story: &mut Story) -> Release {
    let mut release = story.draft(MAIN);
    release.extras.push(SPACE.claim(&format!("of-{}", release.version)));
    release
}

/// A release may have been given up before it made its claim. The witness has seen to it that none was deleted.
fn treasure_claim(story: &mut Story, release: &Release) {
    let claim = story.rig.admin.get(release.extras.last().unwrap());
    if release.flaw.is_none() || !claim.is_null() {
        story.treasure(claim, Some(story.round + 2));
    }
}

/// A bad release is undone by mainstay. `meanwhile` runs while the spec still asks for it.
fn survive(story: &mut Story, flaw: Flaw, meanwhile: fn(&mut Story)) {
    let (good, bad) = (story.held(), Release { flaw: Some(flaw), ..with_claim(story) });
    let terms = Terms { auto_rollback: true, ..story.terms() };
    story.start(&bad, terms);
    story.model.track(MAIN).record(&good.version, "Completed");
    let back = [format!("{} Completed", good.version), format!("{} Partial", bad.version)];
    story.sees(MAIN, "has undone the bad release", |live| has_history(live, &[&back[0], &back[1]]));
    meanwhile(story);
    story.linger();
    story.roll_back(&bad, &good, terms);
    treasure_claim(story, &bad);
}

fn withdrawal(story: &mut Story) {
    let flaw = Some(Flaw::Stage(story.rng.usize(..STAGES)));
    let (good, bad) = (story.held(), Release { flaw, ..with_claim(story) });
    let terms = Terms { auto_rollback: false, ..story.terms() };
    story.start(&bad, terms);
    let stuck = format!("{} Partial", bad.version);
    story.sees(MAIN, "is stuck", |live| {
        has_history(live, &[&stuck])
            && condition(live, "Failing")["message"].text().contains("DeadlineExceeded")
    });
    story.model.track(MAIN).record(&good.version, "Completed");
    story.roll_back(&bad, &good, terms);
}

/// A release takes over what a person made. Going back lets all of it go.
fn adoption(story: &mut Story) {
    let (mut release, goes_back) = (story.draft(MAIN), story.rng.bool());
    for object in model::movables(&format!("adopted-{}", story.round)) {
        let theirs = if object["data"].is_null() { json!({}) } else { model::foreign_key() };
        // A later upgrade rightly prunes a ConfigMap that a completed release had.
        let rounds = if object["kind"] == "ConfigMap" && !goes_back { 0 } else { 2 };
        story.treasure(story.rig.admin.create(&object.with(theirs)), Some(story.round + rounds));
        release.extras.push(object);
    }
    if goes_back {
        there_and_back(story, &release);
    } else {
        let terms = story.terms();
        story.roll_out(&release, terms);
    }
}

/// In the order that the how-to gives.
fn hand_over(story: &mut Story) {
    story.model.is_handed_over ^= true;
    let owners = if story.model.is_handed_over { [OTHER, MAIN] } else { [MAIN, OTHER] };
    let [taking, giving] = owners.map(|owner| story.draft(owner));
    story.start(&taking, Terms::default());
    let is_refused = |live: &Value| condition(live, "ReleaseAccepted")["reason"] == "OwnershipConflict";
    story
        .rig
        .wait("the taker is refused", || story.shows(taking.owner, is_refused) || story.has_lost_inventory());
    story.roll_out(&giving, Terms::default());
    story.completes(&taking);
}

/// An edit of an object on hold stays, and an upgrade waits for it.
fn hold(story: &mut Story) {
    let (rig, object) = (story.rig, model::holdable());
    let entry = json!({"kind": "ConfigMap", "unmanaged": true, "until": "2100-01-01T00:00:00Z"});
    story.edit(MAIN, json!({"spec": {"overrides": [entry.with(object["metadata"].clone())]}}));
    story.sees(MAIN, "shows the hold", |live| live["status"]["holds"].is_array());
    let edited = rig.admin.edit(&object, json!({"data": {"key": "edited"}}));
    rig.relay.witness.lock().on_hold = Some(path(&object));
    let (release, terms) = (story.draft(MAIN), Terms { automatic: false, ..story.terms() });
    story.start(&release, terms);
    let waits = |live: &Value| condition(live, "Progressing")["message"].text().contains("is on hold");
    rig.wait("the upgrade waits for the hold", || story.shows(MAIN, waits) || story.has_lost_inventory());
    story.linger();
    assert_eq!(rig.admin.get(&object), edited, "the object on hold was changed");
    rig.relay.witness.lock().on_hold = None;
    story.edit(MAIN, json!({"spec": {"overrides": null}}));
    story.completes(&release);
}

/// What is restored must go on to prune, and must not forget an automatic update or a rollback.
fn restore(story: &mut Story) {
    match story.rng.u8(..4) {
        0 if story.is_varied => survive(story, Flaw::Stage(0), back_up_and_restore),
        2 => {
            let old = inventory(story);
            upgrade(story, |terms| Terms { automatic: false, ..terms });
            let saved = history(&restore_from(story, old));
            story.sees(MAIN, "has caught up", |live| history(live) == saved && is_at_rest(live));
        }
        1 => {
            upgrade(story, |terms| Terms { automatic: true, ..terms });
            back_up_and_restore(story);
        }
        _ => back_up_and_restore(story),
    }
    upgrade(story, |terms| terms);
}

fn back_up_and_restore(story: &mut Story) {
    // With no inventory, it is a ClusterVersion that Git creates again.
    if story.is_varied && story.rng.bool() {
        let saved = history(&restore_from(story, Vec::new()));
        return story.sees(MAIN, "has inherited its history", |live| {
            history(live) == saved && live["status"]["desired"].is_object()
        });
    }
    let saved = restore_from(story, inventory(story));
    story.sees(MAIN, "has its history back", |live| live["status"]["history"] == saved["status"]["history"]);
}

fn inventory(story: &Story) -> Vec<Value> {
    story.rig.admin.list(&format!("/api/v1/secrets?labelSelector=mainstay.dev/inventory={MAIN}"))
}

/// Creates the ClusterVersion anew with its present spec, and returns it as it was.
fn restore_from(story: &mut Story, secrets: Vec<Value>) -> Value {
    let (rig, admin) = (story.rig, &story.rig.admin);
    let saved = admin.get(&cluster_version(MAIN));
    admin.delete(&saved);
    rig.wait("no replica holds the deleted ClusterVersion", || {
        let holds =
            |line: &str| line.starts_with("cluster_version") && line.contains(&format!("release=\"{MAIN}\""));
        rig.replicas.iter().all(|replica| !replica.operator.lock().http("/metrics").1.lines().any(holds))
    });
    // The garbage collector's part.
    inventory(story).iter().for_each(|secret| admin.delete(secret));
    let server_set =
        json!({"uid": null, "resourceVersion": null, "ownerReferences": null, "managedFields": null});
    for secret in secrets {
        admin.create(&secret.with(json!({"metadata": server_set})));
    }
    story.edit(
        MAIN,
        json!({"metadata": {"annotations": saved["metadata"]["annotations"]}, "spec": saved["spec"]}),
    );
    saved
}
