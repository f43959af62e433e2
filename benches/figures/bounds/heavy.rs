//! A release at the limits for an object and for a release, restarted mid-upgrade and then retargeted.

use std::path::PathBuf;

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Value, json};

use super::{RELEASE_BYTES, commands::peak_of};
use crate::{
    rig::Rig,
    support::objects::{Objects, With, crd},
    table::Table,
};

/// Of each dense shape. The API server takes a second or so for each.
const DENSE: usize = 3;

/// The first have as many values as an object may, and noise takes them near etcd's limit. The rest are all noise.
fn object(objects: &Objects, n: usize) -> Value {
    let name = format!("o{n}");
    match n / DENSE {
        0 => objects.widget(&name, json!({"list": small_maps(17_000), "rest": noise(700_000)})),
        1 => {
            let map: Value = (0..16_500).map(|key| (format!("k{key}"), json!({"a": 1}))).collect();
            objects.widget(&name, json!({"map": map, "rest": noise(780_000)}))
        }
        2 => {
            let mut crd = crd("example.com", &format!("Kind{n}"), &format!("kind{n}s"), "Cluster");
            crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"] =
                json!({"type": "object", "example": small_maps(38_000), "description": noise(1_200_000)});
            crd
        }
        _ => objects.config_map(&name, json!({"a": noise(1_040_000)})),
    }
}

pub fn small_maps(count: usize) -> Value {
    vec![json!({"a": 1}); count].into()
}

/// It does not compress, and differs each time.
fn noise(bytes: usize) -> String {
    let mut random = vec![0; bytes / 4 * 3];
    fastrand::fill(&mut random);
    BASE64_STANDARD.encode(random)
}

/// Every other object comes after the gate. Answers the folder.
fn publish(rig: &Rig, version: &str, objects: &Objects, gate: &Value) -> PathBuf {
    let root = format!("releases/bench/{version}");
    let write = |file: String, text: &str| rig.plane.scratch.write(&format!("{root}/{file}.json"), text);
    let mut room = RELEASE_BYTES - 1000;
    for (n, text) in (0..).map(|n| (n, object(objects, n).to_string())) {
        let Some(left) = room.checked_sub(text.len()) else { break };
        room = left;
        write(format!("{}-objects/{n}", 1 + n % 2 * 2), &text);
    }
    write("2-gate".into(), &gate.to_string());
    rig.plane.scratch.path.join(root)
}

pub fn heavy_release(table: &mut Table) {
    let (rig, objects) = (Rig::new(), Objects { ns: "default".into() });
    rig.plane.api.install_crd(&objects.widget_crd());
    let gate = objects.marker("gate");
    publish(&rig, "1.0.1", &objects, &gate);
    publish(&rig, "1.0.2", &objects, &gate.annotated("mainstay.dev/wait-for", "Never"));
    let last = publish(&rig, "1.0.3", &objects, &gate).display().to_string();

    let mut first = rig.operator(&[]);
    rig.roll_out("1.0.1");
    rig.request("1.0.2");
    rig.await_that(|| rig.plane.api.get(&gate)["metadata"]["annotations"].is_object());
    let before = first.process.memory("VmHWM");
    first.process.terminate();
    let second = rig.operator(&[]);
    rig.await_that(|| second.metric("mainstay_applies_total", "") > 0.0);
    let (plan, output) = peak_of(&rig.kubeconfig, &["plan", "--dir", &last]);
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    table.judge("Peak of `plan` for a release at the limits", plan, " MiB", 512.0, String::new());
    rig.roll_out("1.0.3");
    let after = second.process.memory("VmHWM");
    let detail = format!("{before:.0} MiB before the restart, and {after:.0} after it");
    table.judge("Peak with that release, restarted mid-upgrade", before.max(after), " MiB", 512.0, detail);
}
