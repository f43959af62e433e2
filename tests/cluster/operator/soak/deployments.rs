//! The Deployment controller's part.

use std::{
    sync::atomic::{AtomicBool, Ordering},
    time::Duration,
};

use jiff::Timestamp;
use serde_json::{Value, json};

use super::{mirror::Mirror, model::BROKEN_IMAGE, rig::Rig, witness::mark_of};
use crate::{
    objects::{With, container},
    support::api::path,
};

/// Late enough that a stage which does not wait is caught.
const DELAY: Duration = Duration::from_millis(100);

pub fn report(rig: &Rig, stop: &AtomicBool) {
    let api = &rig.admin.0;
    let deployments = Mirror::of(api, "apps", "v1", "Deployment");
    while !stop.load(Ordering::Relaxed) {
        let unseen =
            deployments.select(|live| live["status"]["observedGeneration"] != live["metadata"]["generation"]);
        if !unseen.is_empty() {
            std::thread::sleep(DELAY);
        }
        for live in unseen {
            let url = path(&live.with(json!({"apiVersion": "apps/v1", "kind": "Deployment"})));
            let works = container(&live)["image"] != BROKEN_IMAGE;
            if let Some(mark) = mark_of(&live).filter(|_| works) {
                rig.relay.witness.lock().note_healthy(&url, mark, Timestamp::now());
            }
            let patch = json!({"metadata": {"uid": live["metadata"]["uid"]}, "status": status(&live, works)});
            api.call("PATCH", &format!("{url}/status"), "merge-patch+json", &patch);
        }
    }
}

fn status(live: &Value, works: bool) -> Value {
    let failure = json!([{"type": "Progressing", "status": "False", "reason": "ProgressDeadlineExceeded"}]);
    json!({
        "observedGeneration": live["metadata"]["generation"],
        "replicas": 1,
        "updatedReplicas": 1,
        "readyReplicas": u8::from(works),
        "availableReplicas": u8::from(works),
        "conditions": (!works).then_some(failure),
    })
}
