//! Losing touch with the API server.

use std::time::{Duration, SystemTime};

use serde_json::json;

use crate::{
    cluster::{servers::Proxy, world::World},
    support::{control_plane::ControlPlane, eventually},
};

const SHORT_TIMEOUTS: &[&str] = &["--watch-timeout=2s", "--request-timeout=2s"];

#[test]
fn a_watch_that_dies_silently_is_noticed() {
    let mut w = World::new();
    let proxy = Proxy::to(&[w.plane().port]);
    w.launch(proxy.port, SHORT_TIMEOUTS);
    let map = w.marker("map");
    w.rollout("1", &[&map]);
    w.settle();
    proxy.set_open(true);
    w.recreates(&map);

    proxy.set_open(false);
    let contact = || w.operator().metric("mainstay_api_last_contact_timestamp_seconds", "");
    let now = || SystemTime::now().duration_since(SystemTime::UNIX_EPOCH).unwrap().as_secs_f64();
    w.api.delete(&map);
    eventually("the metric shows the outage", || now() - contact() > 4.0);
    let last = contact();
    proxy.set_open(true);
    eventually("the object is back", || w.api.exists(&map) && contact() > last);
}

#[test]
fn watches_are_reopened_as_soon_as_the_server_answers_again() {
    let mut w = World::on(ControlPlane::start());
    let proxy = Proxy::to(&[w.plane().port]);
    // Longer than a test waits.
    w.launch(proxy.port, &["--watch-timeout=280s", "--request-timeout=2s"]);
    let map = w.marker("map");
    w.rollout("1", &[&map]);
    proxy.set_open(true);
    w.api.delete(&map);
    eventually("the object is back", || w.api.exists(&map));
    // The hooks read this cache, which no change of leader lists afresh.
    let subnet = crate::cluster::subnets::subnet("a", 0);
    w.api.create_as("user", &subnet);
    eventually("the Subnet is seen", || w.api.get(&subnet)["status"]["enable"] == true);
}

#[test]
fn a_deletion_is_found_by_listing_again_after_a_watch_expires() {
    // Without its watch cache, the server can replay only what etcd has not compacted.
    let mut w = World::on(ControlPlane::start_with("--watch-cache=false --etcd-compaction-interval=300ms"));
    let proxy = Proxy::to(&[w.plane().port]);
    w.launch(proxy.port, SHORT_TIMEOUTS);
    let (map, other) = (w.marker("map"), w.marker("other"));
    w.rollout("1", &[&map]);
    let version = w.api.create_as("setup", &other)["metadata"]["resourceVersion"].take();
    let mark = w.plane().audit_mark();
    proxy.set_open(true);
    std::thread::sleep(Duration::from_millis(100));
    w.api.delete(&map);
    let at_old_version = format!(
        "/api/v1/configmaps?resourceVersionMatch=Exact&resourceVersion={}",
        version.as_str().unwrap()
    );
    eventually("etcd is compacted", || {
        w.edit(&other, json!({"data": {"key": format!("{:?}", SystemTime::now())}}));
        w.api.call("GET", &at_old_version, "json", &serde_json::Value::Null).0 == 410
    });
    eventually("the object is back", || w.api.exists(&map));
    assert!(
        w.plane()
            .requests_since(mark)
            .iter()
            .any(|request| request.verb == "list" && request.uri.contains("configmaps"))
    );
}

#[test]
fn an_object_behind_a_dead_webhook_delays_no_other_repair() {
    let w = World::new();
    let sick: Vec<_> = (0..20).map(|n| w.secret(&format!("sick-{n}"), json!({}))).collect();
    let map = w.marker("map");
    w.rollout("1", &sick.iter().chain([&map]).collect::<Vec<_>>());
    let (server, hook) = crate::cluster::servers::Https::webhook(&w.ns, "secrets", |_| Ok(json!([])));
    drop(server);
    w.api.create_as("setup", &hook);
    let probe = w.secret("probe", json!({}));
    let url = format!("/api/v1/namespaces/{}/secrets?dryRun=All", w.ns);
    eventually("the webhook is in force", || w.api.call("POST", &url, "json", &probe).0 == 500);
    sick.iter().for_each(|secret| w.api.delete(secret));
    w.release().reaches("Ready", "False", &["Retrying", "/sick-0", "and 17 more"]);
    w.restores(&map, json!({"data": {"key": "edited"}}));
    w.api.delete(&hook);
    w.release().ready();
}
