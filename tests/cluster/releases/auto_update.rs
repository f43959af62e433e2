//! `spec.autoUpdate`. The tables of times are beside its pure decision.

use jiff::{SignedDuration, Timestamp};
use mainstay::util::json::Json;
use serde_json::{Value, json};

use super::{channels::Upstream, windows::closed};
use crate::{
    cluster::{
        registries::Registry,
        world::{Release, World},
    },
    objects::{With, container_patch, namespace},
    support::{
        eventually,
        process::{free_port, program, succeeds},
    },
};

const OFTEN: &str = "--update-interval=1s";

/// Folders in a chain, each an update of the one before. The first is installed.
fn following<'a>(w: &'a World, versions: &[&str], spec: Value) -> (Release<'a>, Upstream) {
    let release = w.release();
    for version in versions {
        release.publish(version, &[&[&w.config_map("map", json!({"v": version}))]]);
    }
    let nodes: Vec<_> = versions.iter().map(|version| json!({"version": version})).collect();
    let edges: Vec<_> = (1..versions.len()).map(|index| [index - 1, index]).collect();
    let upstream = Upstream::serve(json!({"nodes": nodes, "edges": edges}));
    let start =
        json!({"desiredUpdate": {"version": versions[0]}, "upstream": upstream.url, "channel": "stable"});
    release.set(start.with(spec));
    (release, upstream)
}

impl Release<'_> {
    /// Waits until `status.next` has these texts in its version, reason or message.
    #[track_caller]
    pub fn has_next(&self, texts: &[&str]) -> &Self {
        eventually(&format!("next is {texts:?}"), || {
            let next = self.status()["next"].to_string();
            texts.iter().all(|text| next.contains(text))
        });
        self
    }

    #[track_caller]
    fn holds(&self, version: &str) -> &Self {
        self.reaches("Ready", "True", &[&format!("Cluster version is {version}")])
    }
}

#[test]
fn it_climbs_step_by_step_leaves_the_spec_alone_and_never_falls_back_to_it() {
    let mut w = World::new();
    let (release, _upstream) =
        following(&w, &["1.0.0", "1.0.1", "1.1.0", "2.0.0"], json!({"autoUpdate": {}}));
    release.holds("1.1.0").has_next(&["2.0.0", "NotAllowed"]);
    assert_eq!(release.history(), ["1.1.0 Completed", "1.0.1 Completed", "1.0.0 Completed"]);
    assert_eq!(w.api.get(&release.object)["metadata"]["generation"], 1);
    assert_eq!(release.status()["history"][0]["autoUpdateFrom"], json!({"version": "1.0.0"}));
    w.says("plan", 0, &["1.1.0 -> 1.1.0", "autoUpdate has led on from 1.0.0"]);
    w.says("upgrade --to 1.0.0", 1, &["autoUpdate has led on from 1.0.0 to 1.1.0"]);
    w.says("upgrade --now", 1, &["2.0.0 is a Major step"]);

    // A patch goes to the release that has been reached, and so it does after a restart and with autoUpdate unset.
    w.start(&[]);
    let patch =
        json!([{"kind": "ConfigMap", "namespace": w.ns, "name": "map", "patch": {"data": {"site": "a"}}}]);
    w.release().set(json!({"autoUpdate": null, "overrides": patch})).holds("1.1.0");
    assert_eq!(w.api.get(&w.marker("map"))["data"], json!({"v": "1.1.0", "site": "a"}));
    w.release().request("2.0.0").holds("2.0.0");
    assert!(w.release().status()["history"][0]["autoUpdateFrom"].is_null());
}

/// With the inventory lost, a status that was behind would lead back to the older release.
#[test]
fn the_status_names_an_update_before_its_first_write() {
    const ALL: &str = "/apis/mainstay.dev/v1alpha1/clusterversions";
    let w = World::new();
    let revision = |object: &Value| object["metadata"]["resourceVersion"].text().parse::<u64>().unwrap();
    let (release, _upstream) = following(&w, &["1.0.0", "1.1.0"], json!({}));
    release.holds("1.0.0");
    let start = revision(&w.api.read(ALL));
    release.set(json!({"autoUpdate": {}})).holds("1.1.0");
    let events = w.kubectl(&format!("get --raw {ALL}?watch=true&timeoutSeconds=2&resourceVersion={start}"));
    let mut states = events.lines().map(|line| serde_json::from_str::<Value>(line).unwrap()["object"].take());
    let named = states.find(|state| state["status"]["history"][0]["version"] == "1.1.0").unwrap();
    assert!(revision(&named) < revision(&w.api.get(&w.marker("map"))));
}

#[test]
fn a_cluster_version_that_is_created_again_never_goes_back_to_where_it_began() {
    let mut w = World::new();
    let (release, _upstream) = following(&w, &["1.0.0", "1.1.0", "1.2.0"], json!({"autoUpdate": {}}));
    let spec = w.api.get(&release.holds("1.2.0").object)["spec"].with(json!({"windows": closed()}));
    w.says("rollback", 0, &["Cluster version is 1.1.0"]);
    let history = release.holds("1.1.0").history();
    let inventory = format!("secrets -n mainstay-system -l mainstay.dev/inventory={}", w.ns);
    let stored = |w: &World| w.kubectl(&format!("get {inventory} -o name")).lines().count();
    let version = |w: &World| w.api.get(&w.marker("map"))["data"]["v"].take();

    // A repair is no sign of a later release.
    w.settle();
    w.recreates(&w.marker("map"));
    w.api.delete(&release.object);
    eventually("the manifests have gone with it", || stored(&w) <= 1);
    let file = w.scratch.write("again.json", release.object.with(json!({"spec": spec})).to_string());
    w.says(&format!("plan -f {}", file.display()), 0, &["1.1.0 -> 1.1.0"]);
    let patch =
        json!([{"kind": "ConfigMap", "namespace": w.ns, "name": "map", "patch": {"data": {"site": "a"}}}]);
    release.set(spec.with(json!({"overrides": patch}))).reaches("Ready", "False", &["InventoryLost"]);
    release.set(json!({"overrides": null})).ready();
    assert_eq!((version(&w), release.history()), (json!("1.1.0"), history));
    release.has_next(&["1.2.0", "RolledBack"]).reaches("ReleaseAccepted", "True", &[]);
    w.recreates(&w.marker("map"));

    // With every record lost, only the objects tell that something ran.
    w.kill();
    w.api.delete(&w.release().object);
    w.kubectl(&format!("delete {inventory} --ignore-not-found"));
    w.kubectl(&format!("delete secret -n kube-system mainstay-last-rollout-{}", w.ns));
    w.start(&[]);
    let release = w.release();
    release.set(spec.with(json!({"desiredUpdate": {"force": true}})));
    release.refused(&["autoUpdate may have taken", "ConfigMap"]);
    assert_eq!(version(&w), "1.1.0");
    release
        .set(json!({"desiredUpdate": {"version": "1.1.0", "force": null}, "windows": null}))
        .holds("1.2.0");

    w.says(&format!("uninstall {} --yes", w.ns), 0, &[]);
    eventually("nothing is remembered", || stored(&w) == 0);
    // The Namespace that an uninstall leaves tells of no running release.
    let home = namespace(&format!("{}-home", w.ns));
    w.api.create_as("setup", &home.with(json!({"metadata": {"labels": {"mainstay.dev/release": w.ns}}})));
    release.write("1.0.0", "1-home.yaml", home.to_string()).set(spec).holds("1.0.0");
}

#[test]
fn what_was_rolled_back_by_hand_or_by_itself_is_not_tried_again() {
    let mut w = World::with_flags(&[OFTEN]);
    let (release, upstream) =
        following(&w, &["1.0.0", "1.1.0"], json!({"autoUpdate": {}, "autoRollback": true}));
    let spec = w.api.get(&release.holds("1.1.0").object)["spec"].take();
    for _ in 0..2 {
        w.says("rollback", 0, &["Cluster version is 1.0.0"]);
    }
    release.holds("1.0.0").has_next(&["1.1.0", "RolledBack"]);
    assert_eq!(w.api.get(&release.object)["spec"], spec);

    let offer = |version: &str| {
        let mut graph = upstream.graph.lock();
        let index = graph["nodes"].items().len();
        graph.append(&["nodes"], json!({"version": version}));
        graph.append(&["edges"], json!([0, index]));
    };
    release.publish("1.2.0", &[&[&w.deployment("app").with(container_patch(json!({"image": "crashing"})))]]);
    offer("1.2.0");
    release.has_next(&["1.2.0", "RolledBack"]).holds("1.0.0");
    w.says("upgrade --force", 1, &["add --to 1.2.0 --now"]);
    w.settle();
    w.says("upgrade --to 1.2.0 --now", 1, &["1.2.0 failed at Deployment"]);
    assert_eq!(w.api.get(&release.holds("1.0.0").object)["spec"], spec);
    w.start(&[OFTEN]);
    w.release().publish("1.1.1", &[&[&w.marker("map")]]);
    w.release().set(json!({"windows": closed()}));
    offer("1.1.1");
    w.release().has_next(&["1.1.1", "Window"]);
    w.says("upgrade --force", 1, &["1.2.0 was rolled back"]);
    w.release().set(json!({"windows": null}));
    let history = w.release().holds("1.1.1").history();
    let versions: Vec<_> = history.iter().map(|entry| entry.replace(" Completed", "")).collect();
    assert_eq!(
        versions,
        ["1.1.1", "1.0.0", "1.2.0 Partial", "1.0.0", "1.2.0 Partial", "1.0.0", "1.1.0", "1.0.0"]
    );
}

#[test]
fn an_update_passes_every_check_and_a_refused_one_leaves_the_release_ready() {
    let registry = Registry::crane();
    let w = World::with_flags(&[&registry.flag, OFTEN]);
    let (key, release, map) = (w.key_pair("team"), w.release(), w.marker("map"));
    w.release_named("drafts").write("1.1.0", "release-metadata", "version: 1.1.0");
    let images = [("1.0.0", &[&map, &w.deployment("app")][..]), ("1.1.0", &[&map])]
        .map(|(version, objects)| registry.push(&w, version, objects));
    w.sign(&images[0], "team", false);
    let nodes =
        json!([{"version": "1.0.0", "payload": images[0]}, {"version": "1.1.0", "payload": images[1]}]);
    let upstream = Upstream::serve(json!({"nodes": nodes, "edges": [[0, 1]]}));
    release.set(json!({
        "desiredUpdate": {"version": "1.0.0", "image": images[0], "force": true},
        "verification": {"publicKeys": [key]},
        "upstream": upstream.url,
        "channel": "stable",
        "autoUpdate": {},
    }));
    release.has_next(&["1.1.0", "Refused", "signature"]).holds("1.0.0").announces(&["UpdateRefused"]);
    assert_eq!(w.operator().metric("mainstay_next_rollout_timestamp_seconds", "Refused"), 0.0);
    assert!(w.operator().metric("mainstay_behind_since_timestamp_seconds", "") > 1e9);
    w.sign(&images[1], "team", false);
    release.has_next(&["1.1.0", "Refused", "Prune"]).holds("1.0.0");

    w.says("upgrade --waive Prune", 0, &["Requested 1.1.0"]);
    let status = release.holds("1.1.0").status();
    let entry = &status["history"][0];
    assert_eq!(json!([entry["verified"], entry["forced"], entry["waived"]]), json!([true, null, ["Prune"]]));
    assert_eq!(w.api.get(&release.object)["spec"]["desiredUpdate"]["version"], "1.0.0");

    // The graph calls an old signed release new.
    let old = registry.push(&w, "old", &[&w.config_map("map", json!({"v": "old"}))]);
    w.sign(&old, "team", false);
    upstream.graph.lock().append(&["nodes"], json!({"version": "1.2.0", "payload": old}));
    upstream.graph.lock().append(&["edges"], json!([1, 2]));
    release.has_next(&["1.2.0", "Refused", "only the channel says"]).holds("1.1.0");
    w.says("upgrade --to-latest", 1, &["only the channel says"]);

    // So does a tag that is moved to one.
    w.sign(&registry.push(&w, "0.9.0", &[&w.config_map("map", json!({"v": "old"}))]), "team", false);
    let [from, to] = ["0.9.0", "2.0.0"].map(|tag| format!("{}/platform:{tag}", registry.host));
    succeeds(w.command(program("crane")).args(["tag", &from, "2.0.0"]));
    release.set(json!({"desiredUpdate": {"version": "2.0.0", "image": to}}));
    release.refused(&["its image says that this is version \"0.9.0\""]);
    succeeds(w.command(program("crane")).args(["tag", &old, "3.0.0"]));
    let moved = format!("{}/platform:3.0.0", registry.host);
    release.set(json!({"desiredUpdate": {"version": "3.0.0", "image": moved}}));
    release.refused(&["only its tag says that this is 3.0.0"]);

    w.says(
        &format!(
            "release push drafts/old {}/platform:4.0.0 --version nightly {}",
            registry.host, registry.flag
        ),
        0,
        &["its tag says 4.0.0"],
    );
    let unordered = format!("{}/platform:4.0.0", registry.host);
    w.sign(&unordered, "team", false);
    release.set(json!({"desiredUpdate": {"version": null, "image": unordered}}));
    release.refused(&["its tag says 4.0.0, and what is signed is version nightly"]);

    // Whoever names a digest has chosen the bytes.
    release.set(json!({"desiredUpdate": {"version": "3.0.0", "image": old}})).holds("3.0.0");
}

#[test]
fn a_delay_runs_from_the_promotion_or_the_first_sight_and_a_person_can_cut_it_short() {
    let mut w = World::with_flags(&[OFTEN]);
    let (release, upstream) =
        following(&w, &["1.0.0", "1.1.0", "1.2.0"], json!({"autoUpdate": {"delay": "72h"}}));
    let status = release.has_next(&["1.1.0", "Delay"]).holds("1.0.0").status();
    let time = |value: &Value| value.text().parse::<Timestamp>().unwrap();
    let start = time(&status["availableUpdates"][0]["since"]) + SignedDuration::from_hours(72);
    assert_eq!(time(&status["next"]["time"]), start);
    assert_eq!(
        w.operator().metric("mainstay_next_rollout_timestamp_seconds", "Delay"),
        start.as_second() as f64
    );
    w.settle();
    w.start(&[OFTEN]);
    w.settle();
    assert_eq!(w.release().status()["next"], status["next"]);

    w.says("upgrade --now", 0, &["Requested 1.1.0", "Cluster version is 1.1.0"]);
    w.release().has_next(&["1.2.0", "Delay"]);
    let live = w.api.get(&w.release().object);
    assert_eq!(json!([live["metadata"]["generation"], live["metadata"]["annotations"]]), json!([1, null]));
    let promoted = Timestamp::now() - SignedDuration::from_hours(72) + SignedDuration::from_secs(3);
    upstream.graph.lock()["nodes"][2]["metadata"] = json!({"dev.mainstay.promoted.stable": promoted});
    w.release().holds("1.2.0");
}

#[test]
fn the_channel_is_asked_again_before_a_version_is_taken() {
    let w = World::new();
    let (release, upstream) =
        following(&w, &["1.0.0", "1.1.0"], json!({"autoUpdate": {}, "windows": closed()}));
    release.has_next(&["1.1.0", "Window"]).holds("1.0.0");
    w.settle();
    let graph = std::mem::take(&mut *upstream.graph.lock());
    release.set(json!({"windows": null})).has_next(&["1.1.0", "Channel"]).holds("1.0.0");

    release.set(json!({"autoUpdate": null}));
    *upstream.graph.lock() = graph;
    release.reaches("RetrievedUpdates", "True", &[]);
    w.settle();
    let risk = json!({"name": "Withdrawn", "matchingRules": [{"type": "Always"}]});
    upstream.graph.lock()["conditionalEdges"] =
        json!([{"edges": [{"from": "1.0.0", "to": "1.1.0"}], "risks": [risk]}]);
    release.request("1.1.0").refused(&["Withdrawn"]);
}

#[test]
fn an_upstream_that_hangs_does_not_hold_up_a_rollback() {
    let w = World::new();
    let (release, map) = (w.release(), |version: &str| w.config_map("map", json!({"v": version})));
    for version in ["1.0.0", "1.1.0"] {
        release.begin(version, &[&[&w.marker("first")], &[&map(version)]]).ready();
    }
    let silent = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    release
        .set(json!({"upstream": format!("http://{}/", silent.local_addr().unwrap()), "channel": "stable"}));
    release.request("1.0.0").holds("1.0.0").reaches("RetrievedUpdates", "False", &["Retrieving"]);
}

#[test]
fn no_update_starts_while_its_soak_could_not_be_watched() {
    let w = World::with_flags(&[&format!("--prometheus-url=http://127.0.0.1:{}", free_port())]);
    let soak = json!({"seconds": 5, "checks": [{"name": "up", "promql": "up"}]});
    let (release, _upstream) = following(&w, &["1.0.0", "1.1.0"], json!({"autoUpdate": {}, "soak": soak}));
    release.has_next(&["Refused", "its soak could not be watched"]).holds("1.0.0");
}
