//! The operator follows a graph in a registry.

use mainstay::util::json::Json;
use serde_json::json;

use crate::{
    cluster::{
        registries::{LOGIN, Registry},
        world::World,
    },
    objects::With,
    support::{eventually, process::free_port},
};

/// Waits until the recommended versions, and those with `!` that are not, are these.
#[track_caller]
fn offers(w: &World, expected: &str) {
    eventually(&format!("the offer is {expected:?}"), || {
        let status = w.release().status();
        let available =
            status["availableUpdates"].items().iter().map(|update| update["version"].text().into());
        let doubted = status["conditionalUpdates"].items().iter();
        let doubted = doubted.map(|update| format!("!{}", update["release"]["version"].text()));
        available.chain(doubted).collect::<Vec<String>>().join(" ") == expected
    });
}

#[test]
fn a_private_graph_is_followed_and_only_force_gets_past_a_block() {
    let registry = Registry::with_password_and_tls();
    let w = World::with_flags(&[&registry.flag, "--update-interval=1s"]);
    w.scratch.write(".docker/config.json", registry.docker_config(LOGIN));
    let graph = format!("oci://{}/platform:graph", registry.host);
    let channel =
        |command: &str| w.says(&format!("channel {command} --graph {graph} {}", registry.flag), 0, &[]);
    let images = ["1.0.0", "1.1.0", "1.2.0", "1.3.0"]
        .map(|version| registry.push(&w, version, &[&w.config_map("map", json!({"v": version}))]));
    let secret = w.object("v1", "Secret", &w.ns).with(json!({"metadata": {"namespace": "mainstay-system"}}));
    let log_in = |login: &str| {
        let data = json!({".dockerconfigjson": registry.docker_config(login)});
        w.api.apply_as(
            "test",
            &secret.with(json!({"type": "kubernetes.io/dockerconfigjson", "stringData": data})),
        )
    };
    log_in(LOGIN);
    channel("promote 1.1.0 --to stable");
    channel("block 1.0.0 --reason early");

    let release = w.release();
    let spec = json!({"upstream": graph, "channel": "stable", "imagePullSecrets": [{"name": w.ns}]});
    release
        .set(spec.with(json!({"desiredUpdate": {"image": images[0], "version": "1.0.0"}})))
        .refused(&["Blocked: early"]);
    channel("unblock 1.0.0");
    release.ready();
    offers(&w, "1.1.0");
    assert_eq!(release.status()["availableUpdates"][0]["image"], images[1]);

    w.settle();
    let mark = registry.requests().len();
    let to_the_api_server = w.requests_during(|| {
        eventually("it has polled", || {
            registry.requests()[mark..].iter().filter(|line| line.starts_with("HEAD")).count() > 4
        })
    });
    assert_eq!(to_the_api_server, [""; 0]);
    let mut polls = registry.requests().split_off(mark);
    polls.retain(|line| line != "HEAD /v2/platform/manifests/graph" && line != "GET /v2/platform/tags/list");
    assert_eq!(polls, [""; 0]);

    log_in("robot:wrong");
    release.set(json!({"channel": "other"})).reaches("RetrievedUpdates", "False", &["RemoteFailed", "401"]);
    log_in(LOGIN);
    release.reaches("RetrievedUpdates", "False", &["VersionNotFound"]).set(json!({"channel": "stable"}));
    offers(&w, "1.1.0");
    w.says("upgrade --to-latest", 0, &["Cluster version is 1.1.0"]);

    channel("promote 1.2.0 --to stable");
    channel("block 1.1.0 --reason leaks");
    channel("block 1.3.0 --reason untested");
    offers(&w, "1.2.0 !1.3.0");
    w.says("status", 0, &["Blocked: untested"]);
    let waiver = json!({"version": "1.3.0", "checks": ["Blocked"]});
    release.set(json!({"waivers": [waiver], "desiredUpdate": {"image": images[3], "version": "1.3.0"}}));
    release.refused(&["Blocked: untested"]);
    w.says("upgrade --to 1.2.0", 0, &["Cluster version is 1.2.0"]);
    w.says("rollback", 0, &["Cluster version is 1.1.0"]);
    channel("block 1.2.0 --reason worse");
    offers(&w, "!1.3.0 !1.2.0");
    release.set(json!({"desiredUpdate": {"version": "1.2.0", "image": null}})).refused(&["Blocked: worse"]);
    w.says(&format!("upgrade --to 1.3.0 --to-image {} --force", images[3]), 0, &["Cluster version is 1.3.0"]);
}

#[test]
fn a_graph_comes_from_a_mirror_with_the_edits_that_its_tag_lacks() {
    let (mirror, origin) = (Registry::on_disk(), format!("127.0.0.1:{}", free_port()));
    let mirrored = format!("--registry-mirror={origin}={}", mirror.host);
    let w = World::with_flags(&[&mirror.flag, &mirrored, "--update-interval=1s"]);
    let graph = format!("{}/platform:graph", mirror.host);
    let channel =
        |command: &str| w.says(&format!("channel {command} --graph oci://{graph} {}", mirror.flag), 0, &[]);
    w.rollout("1.0.0", &[&w.marker("map")]);
    let release = w.release();
    release.set(json!({"upstream": format!("oci://{origin}/platform:graph"), "channel": "stable"}));
    release.reaches("RetrievedUpdates", "False", &["no such graph"]);

    release.publish("1.1.0", &[&[&w.marker("map")]]);
    let promote = |version: &str| channel(&format!("promote {version} --to stable --dir {}/1.1.0", w.ns));
    promote("1.1.0");
    offers(&w, "1.1.0");
    let stale = w.tool(&format!("crane digest {graph}"));
    channel("block 1.1.0");
    // Only an edit's own tag has this one, so the offer shows that the stale graph has been read.
    let later = format!("{}/later:graph", mirror.host);
    w.says(&format!("channel block 1.2.0 --graph oci://{later} {}", mirror.flag), 0, &[]);
    w.tool(&format!("crane tag {graph}@{stale} graph"));
    let tags = w.tool(&format!("crane ls {}/later", mirror.host));
    let edit = tags.lines().find(|tag| tag.contains(".edit-")).unwrap();
    w.tool(&format!("crane copy {0}/later:{edit} {0}/platform:{edit}", mirror.host));
    offers(&w, "!1.2.0 !1.1.0");
}
