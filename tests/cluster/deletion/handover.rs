//! A ClusterVersion that is created anew, or restored, carries on from the history of the one before.

use serde_json::{Value, json};

use super::{
    backups::{back_up, frozen, restore},
    last_rollout::plan_anew,
};
use crate::{
    cluster::{registries::Registry, releases::channels::Upstream, world::World},
    objects::With,
};

fn map(w: &World, text: &str) -> Value {
    w.config_map("map", json!({"v": text}))
}

fn guarded(version: &str) -> Value {
    json!({"desiredUpdate": {"version": version}, "autoRollback": true, "progressDeadlineSeconds": 2})
}

fn site(w: &World, name: &str) -> Value {
    json!({"overrides": [{"kind": "ConfigMap", "namespace": w.ns, "name": "map", "patch": {"data": {"site": name}}}]})
}

#[test]
fn a_bad_release_is_rolled_back_whether_it_had_begun_or_not() {
    let w = World::new();
    let web = w.deployment("web");
    w.rollout("1", &[&web, &map(&w, "1")]);
    let broken = web.with_container(json!({"image": "broken"}));
    let (added, marked, theirs) = (w.marker("added"), w.marker("marked"), w.marker("theirs"));
    w.api.create_as("team", &theirs);
    let marked = marked.annotated("mainstay.dev/keep", "true");
    w.release()
        .begin("2", &[&[&broken, &map(&w, "2"), &added, &marked, &theirs]])
        .waits_for(&["Working towards 2"]);
    w.release().publish("3", &[&[&broken, &map(&w, "3")]]);
    for version in ["2", "3"] {
        restore(&w, &[]);
        w.release().set(guarded(version)).refused(&["RolledBack"]);
        w.release().reaches("Progressing", "False", &["Cluster version is 1"]);
        assert_eq!(w.api.get(&map(&w, ""))["data"]["v"], "1");
        assert_eq!([&added, &marked, &theirs].map(|object| w.api.exists(object)), [false, true, true]);
    }
    assert_eq!(
        w.release().history(),
        ["1 Completed", "3 Partial", "1 Completed", "2 Partial", "1 Completed"]
    );
}

#[test]
fn a_soak_is_not_skipped_and_can_be_left_by_a_rollback() {
    let w = World::new();
    let soaking = json!({"desiredUpdate": {"version": "2"}, "soak": {"seconds": 600}});
    w.rollout("1", &[&map(&w, "1")]);
    let (added, replaced) = (w.marker("added"), w.marker("replaced"));
    w.release()
        .publish("2", &[&[&map(&w, "2"), &added, &replaced]])
        .set(soaking.clone())
        .waits_for(&["soaking until"]);
    restore(&w, &[]);
    w.release().set(soaking.clone()).waits_for(&["soaking until"]);
    w.says("rollback", 0, &["Cluster version is 1"]);

    // To be created with the last Completed version is a rollback too, which waits for no window.
    w.release().set(soaking).waits_for(&["soaking until"]);
    restore(&w, &[]);
    w.api.delete(&replaced);
    w.api.create_as("team", &replaced.with(json!({"metadata": {"labels": {"mainstay.dev/release": w.ns}}})));
    let plan = plan_anew(&w, "1");
    assert!(plan.contains("/added") && !plan.contains("/replaced"), "{plan}");
    w.release().set(frozen("1")).ready().prunes(&added);
    assert_eq!((w.api.get(&map(&w, ""))["data"]["v"].take(), w.api.exists(&replaced)), (json!("1"), true));
}

#[test]
fn an_upgrade_waits_for_its_window_undoes_no_edit_meanwhile_and_prunes_nothing() {
    let w = World::new();
    let left = w.marker("left");
    w.rollout("1", &[&map(&w, "1"), &left]);
    w.release().publish("2", &[&[&map(&w, "2")]]);
    restore(&w, &[]);
    w.edit(&map(&w, ""), json!({"data": {"v": "by hand"}}));
    let plan = plan_anew(&w, "2");
    assert!(plan.contains("1 -> 2") && plan.contains("wait for a window"), "{plan}");
    w.release().set(frozen("2")).refused(&["WaitingForWindow"]).reaches(
        "Ready",
        "False",
        &["as they were found"],
    );
    w.settle();
    w.recreates(&map(&w, ""));
    assert_eq!(w.api.get(&map(&w, ""))["data"]["v"], "by hand");
    w.says("upgrade --now", 0, &["Cluster version is 2"]);
    w.release().retains(&left, "lost");
}

#[test]
fn values_that_fail_go_back_to_what_ran_and_not_to_the_old_files_with_the_new_values() {
    let w = World::new();
    let (web, job) = (w.deployment("web"), w.job("once", "task"));
    w.release().begin("1", &[&[&web, &map(&w, "1"), &job]]).set(site(&w, "old")).ready();
    w.release().publish("2", &[&[&web, &map(&w, "2"), &job]]);
    let mut bad = site(&w, "new");
    let patch = json!({"spec": web.with_container(json!({"image": "broken"}))["spec"]});
    let broken =
        json!({"group": "apps", "kind": "Deployment", "namespace": w.ns, "name": "web", "patch": patch});
    bad["overrides"].as_array_mut().unwrap().push(broken);
    for version in ["1", "2"] {
        w.release().set(guarded("1").with(site(&w, "old"))).ready();
        restore(&w, &[]);
        w.release().set(guarded(version).with(bad.clone())).refused(&["RolledBack"]);
        w.release().reaches("Progressing", "False", &["Cluster version is 1"]);
        assert_eq!(w.api.get(&map(&w, ""))["data"], json!({"v": "1", "site": "old"}), "{version}");
        assert!(w.api.is_intact(&job), "{version}");
    }
}

#[test]
fn an_old_backup_takes_back_no_values_and_leaves_no_gap_in_the_history() {
    let w = World::new();
    w.rollout("1", &[&map(&w, "1")]);
    let early = back_up(&w);
    w.rollout("2", &[&map(&w, "2")]);
    let added = w.marker("added");
    w.release().begin("3", &[&[&map(&w, "3"), &added]]).set(site(&w, "old")).ready();
    let late = back_up(&w);
    w.release().set(site(&w, "new")).ready();

    restore(&w, &late);
    w.release().set(json!({"desiredUpdate": {"version": "3"}}).with(site(&w, "old")));
    w.release().refused(&["moved on since the backup", "differs in ConfigMap"]);
    assert_eq!(w.api.get(&map(&w, ""))["data"]["site"], "new");
    w.release().set(site(&w, "new")).ready();

    restore(&w, &early);
    let history = w.release().set(frozen("3").with(site(&w, "new"))).ready().history();
    assert_eq!(history, ["3 Completed", "2 Completed", "1 Completed"]);
    w.says("rollback", 0, &["Cluster version is 2"]);
    assert!(!w.api.exists(&added));
}

#[test]
fn auto_update_remembers_what_was_rolled_back() {
    let w = World::new();
    w.rollout("1.0.0", &[&map(&w, "1")]);
    w.rollout("1.0.1", &[&map(&w, "2")]);
    w.says("rollback", 0, &["Cluster version is 1.0.0"]);
    restore(&w, &[]);
    let upstream =
        Upstream::serve(json!({"nodes": [{"version": "1.0.0"}, {"version": "1.0.1"}], "edges": [[0, 1]]}));
    let spec = json!({"desiredUpdate": {"version": "1.0.0"}, "autoUpdate": {}, "upstream": upstream.url, "channel": "stable"});
    w.release().set(spec).has_next(&["1.0.1", "RolledBack"]);
    assert_eq!(w.api.get(&map(&w, ""))["data"]["v"], "1");
}

#[test]
fn what_was_found_of_a_signed_release_can_be_gone_back_to() {
    let registry = Registry::crane();
    let w = World::with_flags(&[&registry.flag]);
    let (key, web) = (w.key_pair("team"), w.deployment("web"));
    let broken = web.with_container(json!({"image": "broken"}));
    let [good, bad] = [("1", &web), ("2", &broken)].map(|(version, web)| {
        let image = registry.push(&w, version, &[web, &map(&w, version)]);
        w.sign(&image, "team", false);
        json!({"desiredUpdate": {"version": version, "image": image}, "verification": {"publicKeys": [key]}})
    });
    w.release().set(good.with(site(&w, "old"))).ready();
    restore(&w, &[]);
    w.release().set(guarded("2").with(bad)).refused(&["RolledBack"]);
    w.release().reaches("Progressing", "False", &["Cluster version is 1"]);
    assert_eq!(w.api.get(&map(&w, ""))["data"], json!({"v": "1", "site": "old"}));
}

#[test]
fn a_hook_is_still_waited_for_and_that_of_an_unchanged_component_does_not_run() {
    let w = World::new();
    let hook = |job: Value| job.annotated("mainstay.dev/run-on", "upgrade").to_string();
    let (migrate, idle) = (w.locked(w.job("migrate", "task"), "key"), w.job("idle", "task"));
    for version in ["1", "2", "3"] {
        w.release().write(version, "1-db.json", w.service("db").to_string());
        w.release().write(version, "2-cache.json", w.deployment("cache").to_string());
        w.release().write(version, "2.pre1-cache.json", hook(idle.clone()));
        w.release().write(version, "3-app.json", map(&w, version).to_string());
    }
    w.release().write("3", "1.pre1-db.json", hook(migrate));
    w.release().request("1").ready();
    restore(&w, &[]);
    w.release().request("2").ready();
    w.release().request("3").waits_for(&["migrate"]);
    restore(&w, &[]);
    w.release().request("3").waits_for(&["migrate"]);
    w.settle();
    assert_eq!(w.api.get(&map(&w, ""))["data"]["v"], "2");
    w.api.create_as("setup", &w.marker("key"));
    w.release().ready();
    assert!(!w.api.exists(&idle));
}

#[test]
fn drift_that_is_only_reported_outlasts_an_upgrade_that_leaves_its_object_alone() {
    let w = World::new();
    let (edited, deleted) = (w.marker("edited"), w.marker("deleted"));
    w.rollout("1", &[&map(&w, "1"), &edited, &deleted]);
    w.release().publish("2", &[&[&map(&w, "2"), &edited, &deleted]]);
    restore(&w, &[]);
    w.edit(&edited, json!({"data": {"key": "hotfix"}}));
    w.api.delete(&deleted);
    w.release().set(json!({"desiredUpdate": {"version": "2"}, "driftPolicy": "Report"}));
    w.release().reaches("Progressing", "False", &["Cluster version is 2"]);
    assert_eq!((w.api.get(&edited)["data"]["key"].take(), w.api.exists(&deleted)), (json!("hotfix"), false));
}

#[test]
fn values_soak_again_and_those_that_were_replaced_come_back_only_by_force() {
    let w = World::new();
    let asking = |name: &str| json!({"desiredUpdate": {"version": "1"}}).with(site(&w, name));
    let soaking = asking("new").with(json!({"soak": {"seconds": 600}}));
    w.release().publish("1", &[&[&map(&w, "1")]]).set(asking("old")).ready();
    w.release().set(soaking.clone()).waits_for(&["soaking until"]);
    restore(&w, &[]);
    w.release().set(soaking).waits_for(&["soaking until"]);
    restore(&w, &[]);
    w.release().set(asking("old")).ready();

    w.release().set(asking("new")).ready();
    restore(&w, &[]);
    w.release().set(asking("old")).refused(&["earlier ClusterVersion", "differs in ConfigMap"]);
    w.says("upgrade --force", 0, &["Cluster version is 1"]);
    assert_eq!(w.api.get(&map(&w, ""))["data"]["site"], "old");
}

#[test]
fn the_values_of_a_request_that_was_rolled_back_do_not_reach_the_held_release() {
    let mut w = World::new();
    let web = w.deployment("web");
    w.release().begin("1", &[&[&web, &map(&w, "1")]]).set(site(&w, "old")).ready();
    w.release().publish("2", &[&[&web.with_container(json!({"image": "broken"})), &map(&w, "2")]]);
    let bad = guarded("2").with(site(&w, "new"));
    let stays = |w: &World| {
        w.release().refused(&["Gave up on 2"]);
        w.settle();
        assert_eq!(w.api.get(&map(w, ""))["data"], json!({"v": "1", "site": "old"}));
    };
    w.release().set(bad.clone()).refused(&["RolledBack"]).reaches("Progressing", "False", &["version is 1"]);
    w.settle();
    w.lose_inventory();
    w.await_inventory();
    stays(&w);
    restore(&w, &[]);
    w.release().set(bad);
    stays(&w);
}

#[test]
fn a_workload_or_a_claim_that_is_left_keeps_an_old_spec_from_passing_as_an_install() {
    let w = World::new();
    let (db, data, init) = (w.deployment("db"), w.claim("data"), w.job("init", "task"));
    let maps = ["a", "b", "c"].map(|name| w.marker(name));
    let all: Vec<&Value> = maps.iter().chain([&db, &data, &init]).collect();
    w.rollout("1", &all);
    w.rollout("2", &all);
    restore(&w, &[]);
    maps.iter().chain([&init]).for_each(|object| w.api.delete(object));
    w.release().request("1").refused(&["its last rollout was of 2"]).request("2").ready();
    assert!(!w.api.exists(&init));

    restore(&w, &[]);
    maps.iter().chain([&db]).for_each(|object| w.api.delete(object));
    w.release().request("1").refused(&["its last rollout was of 2"]).request("2").ready();
    assert!(w.api.exists(&init));
}

#[test]
fn a_tag_that_has_moved_changes_nothing_unasked() {
    let registry = Registry::crane();
    let mut w = World::with_flags(&[&registry.flag]);
    let (first, tag) =
        (registry.push(&w, "1", &[&map(&w, "first")]), format!("{}/platform:1", registry.host));
    let by_tag = json!({"desiredUpdate": {"image": tag}});
    let holds = |w: &World, text: &str| {
        w.settle();
        assert_eq!(w.api.get(&map(w, ""))["data"]["v"], text);
    };
    w.release().set(by_tag.clone()).ready();
    w.release_named("drafts").publish("next", &[&[&map(&w, "second")]]);
    let next = format!("{}/platform:next", registry.host);
    w.says(&format!("release push drafts/next {next} --version 1 {}", registry.flag), 0, &[]);
    w.tool(&format!("crane tag {next} 1"));
    w.settle();
    w.lose_inventory();
    w.start(&[&registry.flag]);
    w.await_inventory();
    w.release().ready();
    holds(&w, "first");

    restore(&w, &[]);
    w.release().set(by_tag).refused(&["its files have changed"]);
    holds(&w, "first");
    w.says("upgrade --force", 0, &["Cluster version is 1"]);
    restore(&w, &[]);
    w.release()
        .set(json!({"desiredUpdate": {"version": "1", "image": first}}))
        .refused(&["its files have changed"]);
    holds(&w, "second");
}
