//! A database that an earlier mainstay gave its sidecar.

use std::{fs, process::Command};

use serde_json::{Value, json};

use super::{
    database::{Database, WELL_BEHAVED, entry, provide_volume, script},
    record, setup, shop, stays, until,
};
use crate::{
    cluster::{API, ROOT, helm},
    programs::counterpart,
    support::{objects::With, process::succeeds},
};

#[test]
fn restarts_nothing_and_the_example_can_take_over() {
    setup::install_previous();
    let dumps = provide_volume("dumps", "ReadWriteMany", &["node2", "node3"]);
    let claim = json!({"accessModes": ["ReadWriteMany"], "resources": {"requests": {"storage": "1Gi"}}});
    API.create_as("owner", &shop().claim("dumps").with(json!({"spec": claim})));
    API.create_as("owner", &shop().secret("dumps", json!({"key": "value"})));
    let parameters = script(WELL_BEHAVED).with(
        json!({"pvc": "dumps", "secretName": "dumps", "secretKey": "key", "cpu": "100m", "memory": "64Mi"}),
    );
    let orders = Database::create("orders", &["node2", "node3"], entry(parameters.clone()));
    orders.await_running("sidecar");
    record("parameters", &json!({"parameters": parameters, "stored": orders.stored_spec(2)}));

    let before = orders.uids();
    helm("upgrade", json!({"modules": ["cnpg"]}));
    let mut round = 0;
    stays("no pod is replaced, and every write succeeds", || {
        // Each change makes CloudNativePG ask the plugin again.
        round += 1;
        let nudge = json!({"metadata": {"annotations": {"round": round.to_string()}}});
        API.patch_as("owner", &orders.object(), &nudge);
        orders.uids() == before && orders.takes_writes()
    });
    orders.await_running("sidecar");
    assert_eq!(orders.uids(), before);

    let text = fs::read_to_string(format!("{ROOT}/examples/cloudnative-pg/dumps.yaml")).unwrap();
    let mut example: Value = serde_saphyr::from_str(&text).unwrap();
    example["spec"]["containers"][0]["image"] = setup::postgres_reference().into();
    API.apply_as("admin", &example);
    orders.edit(entry(json!({"sidecars": "dumps"})));
    orders.await_running("pg_dump");
    assert!(orders.pods().iter().all(|pod| !pod["spec"].to_string().contains("KOPIA_PASSWORD")));
    let dump = format!("{dumps}/orders.dump");
    until("the example has written a dump", || fs::exists(&dump).unwrap());
    let contents = succeeds(Command::new(counterpart("postgresql/bin/pg_restore")).args(["--list", &dump]));
    assert!(contents.contains("TABLE DATA public rows"), "{contents}");
}
