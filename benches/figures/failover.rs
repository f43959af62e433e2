//! A standby takes over 1,000 settled objects, some of which have drifted while nobody led.

use std::time::{Duration, Instant};

use serde_json::{Value, json};

use crate::{generated::Release, rig::Rig, support::objects::cluster_object, table::Table};

const EDITS: usize = 3;

pub fn failover(table: &mut Table) {
    let (rig, release) = (Rig::new(), Release::new(50, 1, 0));
    let (api, leader) = (&rig.plane.api, rig.operator(&[]));
    release.write(&rig);
    rig.roll_out(&release.version);
    let standby = rig.launch(&[]);
    assert_eq!(rig.requests_at_rest(Duration::from_secs(1)), 0);
    drop(leader);
    // Each edit would wait for the dead leader's release guard.
    api.delete(&cluster_object(
        "admissionregistration.k8s.io/v1",
        "ValidatingWebhookConfiguration",
        "mainstay",
    ));
    let objects = release.objects();
    let edited: Vec<&Value> =
        objects.iter().filter(|object| object["kind"] == "ConfigMap").take(EDITS).collect();
    for object in &edited {
        api.patch_as("kubectl-edit", object, &json!({"data": {"content": "drift"}}));
    }

    let mark = rig.plane.audit_mark();
    let await_metric = |name: &str| {
        while standby.metric(name, "") == 0.0 {
            std::thread::sleep(Duration::from_millis(5));
        }
        Instant::now()
    };
    let (led, repaired) = (await_metric("mainstay_leader"), await_metric("mainstay_repairs_total"));
    std::thread::sleep(Duration::from_secs(5));
    assert!(edited.iter().all(|object| api.get(object)["data"] == object["data"]));
    let requests = rig.plane.requests_since(mark);
    let writes = requests.iter().filter(|request| !matches!(&*request.verb, "get" | "list")).count();
    let detail = format!("{EDITS} repairs and their events included; {} reads", requests.len() - writes);
    table.judge("Failover over 1,000 settled objects", writes as f64, " writes", 19.0, detail);
    table.judge(
        "From taking the Lease to the first repair",
        (repaired - led).as_secs_f64(),
        " s",
        1.0,
        String::new(),
    );
}
