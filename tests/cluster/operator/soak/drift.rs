//! A person who keeps changing and deleting released objects.

use std::{
    sync::mpsc::{Receiver, RecvTimeoutError},
    time::Duration,
};

use fastrand::Rng;
use mainstay::util::json::Json;
use serde_json::{Value, json};

use super::{
    model::{self, RELEASE_LABEL},
    rig::Rig,
};
use crate::{objects::pod_patch, support::api::path};

/// With many more in a long round, mainstay would rightly take them for a hot loop and slow down.
const MOST: usize = 25;

/// Goes on until the sender is dropped, and returns how many changes the server took.
pub fn run(rig: &Rig, mut rng: Rng, stop: Receiver<()>) -> u64 {
    let (targets, mut taken) = (model::targets_of_drift(), 0);
    for _ in 0..MOST {
        if stop.recv_timeout(Duration::from_millis(rng.u64(20..500))) != Err(RecvTimeoutError::Timeout) {
            break;
        }
        let object = rng.choice(&targets).unwrap();
        let (method, patch) = match change(object, rng.u8(..4)) {
            Value::Null => ("DELETE", Value::Null),
            patch => ("PATCH", patch),
        };
        let url = format!("{}?fieldManager=kubectl-edit", path(object));
        let (code, _) = rig.admin.0.call(method, &url, "merge-patch+json", &patch);
        rig.relay.note(format_args!("drift: {method} {} {patch}: {code}", path(object)));
        taken += u64::from(code == 200);
    }
    taken
}

/// Null stands for a deletion.
fn change(object: &Value, choice: u8) -> Value {
    match (choice, object["kind"].text()) {
        // Deleting the vault would take someone else's key with it.
        (0, _) if *object != model::vault() => Value::Null,
        (1, _) => json!({"metadata": {"labels": {RELEASE_LABEL: "tampered"}}}),
        (_, "Deployment") => pod_patch(json!({"containers": [{"name": "app", "image": "edited"}]})),
        (2, "ConfigMap") => json!({"data": {"added": "ZWRpdGVk"}}),
        (_, "ConfigMap" | "Secret") => json!({"data": {"key": "ZWRpdGVk"}}),
        _ => json!({"metadata": {"labels": null}}),
    }
}
