//! What the record of the last rollout tells, where no object shows that a backup is old.

use serde_json::{Value, json};

use super::backups::{back_up, frozen, restore, restore_status};
use crate::{
    cluster::world::World,
    objects::{Objects, With, namespace},
    support::eventually,
};

fn record(w: &World) -> Value {
    let name = format!("mainstay-last-rollout-{}", w.ns);
    json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"namespace": "kube-system", "name": name}})
}

/// What `plan` says of a ClusterVersion that is yet to be created.
pub fn plan_anew(w: &World, version: &str) -> String {
    let file =
        w.scratch.write("again.json", w.release().object.with(json!({"spec": frozen(version)})).to_string());
    w.says(&format!("plan -f {}", file.display()), 0, &[])
}

#[test]
fn a_release_that_left_no_trace_is_neither_undone_nor_repeated() {
    let w = World::new();
    let (same, removed, job, cache) =
        (w.marker("same"), w.marker("removed"), w.job("once", "task"), w.claim("cache"));
    let (kept, unwanted) = (w.claim("kept"), w.marker("unwanted"));
    w.api.create_as("team", &cache);
    w.rollout("1", &[&same, &removed, &kept]);
    let backup = back_up(&w);
    w.rollout("2", &[&same, &job, &cache.deleting()]);
    w.api.delete(&job);
    eventually("the claim has gone", || !w.api.exists(&cache));
    w.api.create_as("team", &cache);
    w.api.create_as("team", &unwanted);
    w.release().publish("3", &[&[&same, &job, &cache.deleting(), &unwanted.deleting()]]);
    let is_as_it_was = || {
        w.settle();
        assert!(w.api.is_intact(&cache));
        assert_eq!([&job, &removed].map(|object| w.api.exists(object)), [false, false]);
    };

    restore(&w, &backup);
    for version in ["1", "3"] {
        w.release().request(version).refused(&[&format!("Refused {version}"), "its last rollout was of 2"]);
        is_as_it_was();
    }
    w.edit(&same, json!({"data": {"key": null}}));
    w.release().set(frozen("2")).ready().retains(&kept, "lost");
    is_as_it_was();

    // A delete manifest that is new acts, even with no stop at the version that ran.
    restore(&w, &backup);
    w.release().request("3").refused(&["its last rollout was of 2"]);
    w.says("upgrade --force", 0, &["Cluster version is 3"]);
    is_as_it_was();
    assert!(!w.api.exists(&unwanted));
}

#[test]
fn the_rest_of_the_backups_own_rollout_is_not_repeated() {
    let w = World::new();
    let (web, job, cache) = (w.deployment("web"), w.job("once", "task"), w.claim("cache"));
    w.rollout("1", &[&web]);
    let stages: [&[&Value]; 2] = [&[&w.locked(web, "key")], &[&job, &cache.deleting()]];
    w.release().begin("2", &stages).waits_for(&["Working towards 2"]);
    let backup = back_up(&w);
    w.api.create_as("setup", &w.marker("key"));
    w.release().ready();
    w.api.delete(&job);
    w.api.create_as("team", &cache);
    restore(&w, &backup);
    assert_eq!(w.release().request("2").ready().history(), ["2 Completed", "1 Completed"]);
    assert!(w.api.is_intact(&cache) && !w.api.exists(&job));
}

#[test]
fn an_inventory_that_is_lost_in_mid_rollout_repeats_no_job_or_delete_manifest() {
    let mut w = World::new();
    let (web, job, cache) = (w.deployment("web"), w.job("once", "task"), w.claim("cache"));
    w.rollout("1", &[&web]);
    let (hook, locked) =
        (w.job("migrate", "task").annotated("mainstay.dev/run-on", "upgrade"), w.locked(web, "key"));
    let stages: [&[&Value]; 2] = [&[&job, &hook, &cache.deleting()], &[&locked]];
    w.release().begin("2", &stages).waits_for(&["Working towards 2", "stage 2"]);
    w.settle();
    w.api.delete(&job);
    w.api.delete(&hook);
    w.api.create_as("team", &cache);
    w.lose_inventory();
    w.await_inventory();
    w.api.create_as("setup", &w.marker("key"));
    w.release().ready();
    assert!(w.api.is_intact(&cache) && !w.api.exists(&job) && !w.api.exists(&hook));
}

#[test]
fn a_new_cluster_version_runs_a_finished_job_again_only_where_the_release_has_gone() {
    let w = World::new();
    let (map, job, data) = (w.marker("map"), w.job("once", "task"), w.claim("data"));
    w.rollout("1", &[&map, &job, &data]);
    w.api.delete(&job);
    restore(&w, &[]);
    assert!(!plan_anew(&w, "1").contains("once"));
    w.release().request("1").ready();
    assert!(!w.api.exists(&job));

    restore(&w, &[]);
    w.api.delete(&map);
    w.release().request("1").ready();
    assert!(w.api.exists(&job) && w.api.exists(&record(&w)));
    w.says(&format!("uninstall {} --yes", w.ns), 0, &[]);
    assert!(!w.api.exists(&record(&w)));
}

#[test]
fn a_new_cluster_version_takes_the_cluster_back_only_by_force() {
    let mut w = World::new();
    let objects = Objects { ns: w.ns.clone() };
    let (web, map) = (w.deployment("web"), |text: &str| objects.config_map("map", json!({"v": text})));
    w.rollout("1", &[&web, &map("1")]);
    w.rollout("2", &[&web, &map("2")]);
    w.release().set(json!({"autoRollback": true, "progressDeadlineSeconds": 2}));
    w.release().begin("3", &[&[&web.with_container(json!({"image": "broken"})), &map("3")]]);
    w.release().refused(&["RolledBack"]).reaches("Progressing", "False", &["Cluster version is 2"]);
    restore(&w, &[]);
    w.release().request("3").refused(&["Gave up on 3", "RolledBack"]);
    restore(&w, &[]);
    let refusal = ["Refused 1", "earlier ClusterVersion", "its last rollout was of 2"];
    w.release().set(json!({"desiredUpdate": {"version": "1", "force": true}})).refused(&refusal);
    // Neither a restart nor another edit makes the old request a new one.
    w.release().reaches("Ready", "False", &["held as they were found"]);
    w.start(&[]);
    w.release().set(json!({"progressDeadlineSeconds": 500})).refused(&refusal);
    w.recreates(&map(""));
    assert_eq!(w.api.get(&map(""))["data"]["v"], "2");
    w.says("upgrade --force", 0, &["Cluster version is 1"]);
    restore(&w, &[]);
    w.release().request("2").refused(&["its last rollout was of 1"]);
    w.says("upgrade --force", 0, &["Cluster version is 2"]);

    restore(&w, &[]);
    w.kubectl("delete deployment/web configmap/map");
    w.release().request("1").ready();
}

#[test]
fn a_new_cluster_version_repeats_no_hook() {
    let w = World::new();
    let hook = |event: &str| w.job(event, "task").annotated("mainstay.dev/run-on", event);
    let (install, upgrade, map) = (hook("install"), hook("upgrade"), w.marker("map"));
    let left = w.marker("left");
    w.rollout("1", &[&map, &install, &left]);
    w.api.delete(&install);
    restore(&w, &[]);
    w.rollout("2", &[&map, &install, &w.marker("next")]);
    w.release().retains(&left, "lost");
    w.rollout("3", &[&map, &install, &upgrade, &w.marker("next"), &w.deployment("web")]);
    w.api.delete(&upgrade);
    restore(&w, &[]);
    assert!(!plan_anew(&w, "3").contains("Job"));
    w.release().request("3").ready();
    assert_eq!([&install, &upgrade].map(|job| w.api.exists(job)), [false, false]);
}

#[test]
fn a_new_cluster_version_runs_the_jobs_of_an_emptied_namespace_alone() {
    let (w, on) = (World::new(), |job: Value, event: &str| job.annotated("mainstay.dev/run-on", event));
    let db = Objects { ns: format!("{}-db", w.ns) };
    w.api.create_as("setup", &namespace(&db.ns));
    let (server, init, schema) =
        (db.deployment("db"), on(db.job("init", "task"), "install"), db.job("schema", "task"));
    let (once, migrate) = (w.job("once", "task"), on(w.job("migrate", "task"), "upgrade"));
    let (web, map) = (w.deployment("web"), w.marker("map"));
    for (file, objects) in
        [("1-db.yaml", &[&server, &init, &schema][..]), ("2-web.yaml", &[&web, &map, &once, &migrate])]
    {
        w.release().write(
            "1",
            file,
            objects.iter().map(|object| format!("{object}\n---\n")).collect::<String>(),
        );
    }
    w.release().request("1").ready();
    restore(&w, &[]);
    [&server, &init, &schema, &once].into_iter().for_each(|object| w.api.delete(object));
    w.release().request("1").ready();
    assert_eq!([&init, &schema, &once, &migrate].map(|job| w.api.exists(job)), [true, true, false, false]);
}

#[test]
fn an_old_backup_that_shares_no_object_with_the_cluster_can_be_left_either_way() {
    let w = World::new();
    let (old, new) = (w.marker("old"), w.marker("new"));
    w.rollout("1", &[&old]);
    let backup = back_up(&w);
    w.rollout("2", &[&new]);
    restore(&w, &backup);
    w.release().request("1").refused(&["its last rollout was of 2"]).reaches(
        "Ready",
        "False",
        &["held as they were found"],
    );
    w.recreates(&new);
    w.release().set(frozen("2")).ready();

    restore(&w, &backup);
    w.api.delete(&new);
    w.release().request("1").refused(&["its last rollout was of 2"]);
    w.says("upgrade --force", 0, &["Cluster version is 1"]);
    assert!(w.api.exists(&old));
}

#[test]
fn forcing_a_version_from_between_the_backup_and_the_last_rollout_is_a_move_back() {
    let w = World::new();
    let hook = w.job("migrate", "task").annotated("mainstay.dev/run-on", "upgrade");
    let (web, map) = (w.deployment("web"), |text: &str| w.config_map("map", json!({"v": text})));
    w.rollout("1", &[&web, &map("1")]);
    let backup = back_up(&w);
    w.rollout("3", &[&web, &map("3")]);
    w.release().publish("2", &[&[&web, &map("2"), &hook]]);
    restore(&w, &backup);
    w.release().request("2").refused(&["moved on since the backup"]);
    w.says("upgrade --force", 0, &["Cluster version is 2"]);
    assert!(!w.api.exists(&hook));
}

#[test]
fn a_new_delete_manifest_acts_after_an_old_backup_and_a_rollback() {
    let w = World::new();
    let (web, unwanted) = (w.deployment("web"), w.marker("unwanted"));
    w.api.create_as("team", &unwanted);
    w.rollout("1", &[&web, &w.marker("removed")]);
    let backup = back_up(&w);
    w.rollout("2", &[&web]);
    w.release().publish("3", &[&[&web.with_container(json!({"image": "broken"}))]]);
    w.release().publish("4", &[&[&web, &unwanted.deleting()]]);
    restore(&w, &backup);
    w.release().request("3").refused(&["its last rollout was of 2"]);
    w.release()
        .set(json!({"autoRollback": true, "progressDeadlineSeconds": 2, "desiredUpdate": {"force": true}}));
    w.release().refused(&["RolledBack"]).reaches("Progressing", "False", &["Cluster version is 2"]);
    w.release()
        .set(json!({"progressDeadlineSeconds": 600, "desiredUpdate": {"version": "4", "force": null}}));
    w.release().ready();
    assert!(!w.api.exists(&unwanted));
}

#[test]
fn an_old_status_is_told_from_the_record_even_if_its_release_cannot_be_read() {
    let mut w = World::new();
    let (same, removed) = (w.marker("same"), w.marker("removed"));
    w.rollout("1", &[&same, &removed]);
    let status = w.release().status();
    w.rollout("2", &[&same, &removed]);
    w.rollout("3", &[&same]);
    for version in ["1", "2"] {
        restore(&w, &[]);
        restore_status(&mut w, version, &status);
        w.release().refused(&["moved on since the backup, and its last rollout was of 3"]);
        w.settle();
        assert!(!w.api.exists(&removed));
        drop(std::fs::remove_dir_all(w.scratch.path.join(&w.ns).join("1")));
    }
    w.release().request("3").ready();
}

#[test]
fn a_record_that_cannot_be_stored_holds_up_nothing_and_is_stored_later() {
    let w = World::disposable();
    let quota = json!({"apiVersion": "v1", "kind": "ResourceQuota",
        "metadata": {"namespace": "kube-system", "name": "none"}, "spec": {"hard": {"secrets": "0"}}});
    w.api.create_as("setup", &quota);
    let status = r#"{"status":{"hard":{"secrets":"0"},"used":{"secrets":"0"}}}"#;
    w.kubectl(&format!("patch -n kube-system quota none --subresource=status -p {status}"));
    let probe = record(&w).with(json!({"metadata": {"name": "probe"}}));
    let file = w.scratch.write("probe.json", probe.to_string());
    let arguments = ["create", "--dry-run=server", "-f", file.to_str().unwrap()];
    eventually("the quota counts", || !w.plane().kubectl(&arguments).status.success());
    w.rollout("1", &[&w.marker("map")]);
    assert!(!w.api.exists(&record(&w)));
    w.api.delete(&quota);
    eventually("it is stored", || w.api.exists(&record(&w)));
}
