use serde_json::json;

use crate::{
    cluster::{API, is_terminating},
    scenario::{SERVE, Scenario, running},
    support::objects::With,
};

#[test]
fn a_draining_pod_keeps_its_account_until_it_has_ended() {
    let s = Scenario::new("draining");
    let (old, new, marker) = (s.account("old"), s.account("new"), s.marker("dropped"));
    let slow_to_stop = format!("trap '' TERM; {SERVE}; until [ -e /tmp/drained ]; do sleep 1; done");
    let web = running(&s.web("Deployment", "1.0.0"), &slow_to_stop)
        .with_pod(json!({"serviceAccountName": "old", "terminationGracePeriodSeconds": 600}));
    s.roll_out("1.0.0", &[&old, &marker, &web]);
    let pod = s.pod_of("1.0.0");

    s.roll_out(
        "1.1.0",
        &[&new, &s.web("Deployment", "1.1.0").with_pod(json!({"serviceAccountName": "new"}))],
    );
    assert!(is_terminating(&API.get(&s.pod(&pod))));
    assert_eq!((API.exists(&marker), API.exists(&old)), (false, true));

    s.exec(&pod, "touch /tmp/drained");
    s.until("the account is pruned", || !API.exists(&old));
}
