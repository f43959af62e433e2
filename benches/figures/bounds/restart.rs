//! A restart with many ClusterVersions, which all check their objects at once.

use std::time::{Duration, Instant};

use jiff::Timestamp;
use mainstay::util::json::Json;
use serde_json::{Value, json};

use crate::{
    generated::component,
    rig::Rig,
    support::{
        api::condition,
        objects::{With, cluster_object},
    },
    table::Table,
};

const RELEASES: usize = 200;
const LEASE: &str = "/apis/coordination.k8s.io/v1/namespaces/mainstay-system/leases/mainstay";
/// With the default `--lease-duration`.
const RENEWAL_PERIOD: Duration = Duration::from_secs(3);

pub fn restart(table: &mut Table) {
    let rig = Rig::new();
    let (api, mut first, mut objects) = (&rig.plane.api, rig.operator(&[]), 0);
    for name in (0..RELEASES).map(|n| format!("release-{n}")) {
        let component = component(&name);
        objects += component.len();
        let text: String = component.iter().map(Value::to_string).collect();
        rig.plane.scratch.write(&format!("releases/{name}/1.0.0/all.json"), text);
        let spec = json!({"spec": {"desiredUpdate": {"version": "1.0.0"}, "settleSeconds": 0}});
        api.apply_as("bench", &cluster_object("mainstay.dev/v1alpha1", "ClusterVersion", &name).with(spec));
    }
    rig.await_that(|| {
        let all = api.read("/apis/mainstay.dev/v1alpha1/clusterversions");
        all["items"].items().iter().all(|release| condition(release, "Ready")["status"] == "True")
    });
    first.process.terminate();
    // The worst case: with no baselines, every object is applied again.
    let baselines = "/api/v1/namespaces/mainstay-system/secrets?labelSelector=mainstay.dev/baselines";
    assert_eq!(api.call("DELETE", baselines, "json", &Value::Null).0, 200);
    // Both write to one log.
    let earlier = first.process.log().lines().count();

    let (operator, started) = (rig.launch(&[]), Instant::now());
    let (mut descriptors, mut renewals) = (0, Vec::<Timestamp>::new());
    std::thread::scope(|scope| {
        let resumed = scope.spawn(|| {
            rig.await_that(|| {
                let lease = api.read(LEASE);
                if !lease["spec"]["holderIdentity"].text().is_empty() {
                    renewals.push(lease["spec"]["renewTime"].text().parse().unwrap());
                }
                operator.metric("mainstay_applies_total", "") >= objects as f64
                    && started.elapsed() > 5 * RENEWAL_PERIOD
            })
        });
        while !resumed.is_finished() {
            descriptors = descriptors.max(operator.process.descriptors());
            std::thread::sleep(Duration::from_millis(2));
        }
    });
    let detail = format!("{objects} objects; peak {:.0} MiB", operator.process.memory("VmHWM"));
    table.judge(
        "Descriptors as 200 ClusterVersions restart, watches included",
        descriptors as f64,
        "",
        200.0,
        detail,
    );
    let gap = renewals.windows(2).map(|pair| pair[1].duration_since(pair[0])).max().unwrap();
    let failures = operator
        .process
        .log()
        .lines()
        .skip(earlier)
        .filter(|line| line.contains("cannot use the Lease") || line.contains("no longer the leader"))
        .count();
    let detail = format!("The longest time between two is {:.1} s", gap.as_secs_f64());
    table.judge("Failed renewals of the Lease meanwhile", failures as f64, "", 0.0, detail);
}
