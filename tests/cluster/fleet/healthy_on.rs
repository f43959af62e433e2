//! `channel promote --healthy-on`.

use serde_json::json;

use super::{json_of, reports::Contexts};
use crate::{
    cluster::{registries::Registry, world::World},
    support::{eventually, operator::binary},
};

#[test]
fn a_promotion_needs_a_live_cluster_that_has_been_ready_on_that_image() {
    let registry = Registry::crane();
    let mut w = World::with_flags(&[&registry.flag, "--lease-duration=5s"]);
    let _contexts = Contexts::of(&w);
    let graph = format!("--graph oci://{}/platform:graph {}", registry.host, registry.flag);
    let promote = |rest: &str| format!("channel promote {rest} {graph} --kubeconfig contexts");
    let good = registry.push(&w, "1.0.0", &[&w.marker("map")]);
    let other = registry.push(&w, "other", &[&w.marker("other")]);
    let bad = registry.push(&w, "1.1.0", &[&w.marker("map"), &w.job("migrate", "fails")]);
    w.says(&promote("1.0.0 --to prod --healthy-on live"), 1, &["live: this cluster has no ClusterVersion"]);
    w.release()
        .set(json!({"autoRollback": true, "desiredUpdate": {"version": "1.0.0", "image": good}}))
        .ready();

    w.says(
        &promote("1.0.0 --to prod --healthy-on live,silent,misspelt --for 24h --timeout 4s"),
        1,
        &[
            "live: it has been Ready on 1.0.0 for",
            "not 1day",
            "silent: no answer in 4s",
            "no context \"misspelt\"",
        ],
    );
    w.says(
        &promote(&format!("1.0.0 --to prod --healthy-on live --image {other}")),
        1,
        &["live: its 1.0.0 is"],
    );
    w.says(&format!("channel show {graph}"), 2, &["there is no graph"]);
    let report = json_of(
        w.command(binary()).args(promote("1.0.0 --to prod --healthy-on live --for 2s").split(' ')),
        0,
    );
    assert!(report["changed"] == true && report["clusters"][0]["readySince"].is_string(), "{report}");

    w.release().set(json!({"desiredUpdate": {"version": "1.1.0", "image": bad}}));
    eventually("it is back", || {
        w.release().history() == ["1.0.0 Completed", "1.1.0 Partial", "1.0.0 Completed"]
    });
    w.says(
        &promote("1.1.0 --to prod --healthy-on live"),
        1,
        &["live: it rolled 1.1.0 back", "BackoffLimitExceeded"],
    );

    w.release().set(json!({"desiredUpdate": {"version": "1.0.0", "image": good}})).ready();
    w.kill();
    w.says(
        &promote("1.0.0 --to later --healthy-on live"),
        1,
        &["live: its operator does not renew its Lease"],
    );
}
