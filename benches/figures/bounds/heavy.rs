//! Releases at the limits for an object and for a release, restarted mid-upgrade and then retargeted.

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Value, json};

use super::{RELEASE_BYTES, commands::peak_of};
use crate::{
    rig::Rig,
    support::{
        eventually,
        objects::{Objects, With, crd},
    },
    table::Table,
};

type Shape = (&'static str, fn(&Objects, usize) -> Value);

const SHAPES: [Shape; 4] = [
    ("ConfigMaps of noise", |objects, n| {
        objects.config_map(&format!("o{n}"), json!({"a": noise(1_040_000)}))
    }),
    ("lists of small maps", |objects, n| {
        objects.widget(&format!("o{n}"), json!({"list": small_maps(18_000), "rest": noise(700_000)}))
    }),
    ("maps of small maps", |objects, n| {
        let map: Value = (0..17_500).map(|key| (format!("k{key}"), json!({"a": 1}))).collect();
        objects.widget(&format!("o{n}"), json!({"map": map, "rest": noise(880_000)}))
    }),
    ("CRDs", |_, n| {
        let mut crd = crd("example.com", &format!("Kind{n}"), &format!("kind{n}s"), "Cluster");
        crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"] =
            json!({"type": "object", "example": small_maps(38_000), "description": noise(1_200_000)});
        crd
    }),
];

pub fn small_maps(count: usize) -> Value {
    vec![json!({"a": 1}); count].into()
}

/// It does not compress, and differs each time.
fn noise(bytes: usize) -> String {
    let mut random = vec![0; bytes / 4 * 3];
    fastrand::fill(&mut random);
    BASE64_STANDARD.encode(random)
}

pub fn heavy_releases(table: &mut Table) {
    for (name, shape) in SHAPES {
        let (rig, objects) = (Rig::new(), Objects { ns: "default".into() });
        rig.plane.api.install_crd(&objects.widget_crd());
        let count = (RELEASE_BYTES - 1000) / (shape(&objects, 99).to_string().len() + 1);
        let gate = objects.marker("gate");
        let publish = |version: &str, gate: &Value| {
            let write = |file: String, text: String| {
                rig.plane.scratch.write(&format!("releases/bench/{version}/{file}.json"), text);
            };
            for (stage, half) in [(1, 0..count / 2), (3, count / 2..count)] {
                write(format!("{stage}-all"), half.map(|n| format!("{}\n", shape(&objects, n))).collect());
            }
            write("2-gate".into(), gate.to_string());
        };
        publish("1.0.1", &gate);
        publish("1.0.2", &gate.annotated("mainstay.dev/wait-for", "Never"));
        publish("1.0.3", &gate);

        let mut first = rig.operator(&[]);
        rig.roll_out("1.0.1");
        rig.request("1.0.2");
        rig.await_that(|| rig.plane.api.get(&gate)["metadata"]["annotations"].is_object());
        let before = first.process.memory("VmHWM");
        first.process.terminate();
        let second = rig.operator(&[]);
        eventually("it has resumed", || second.metric("mainstay_applies_total", "") > 0.0);
        let folder = rig.plane.scratch.path.join("releases/bench/1.0.3").display().to_string();
        let (plan, output) = peak_of(&rig.kubeconfig, &["plan", "--dir", &folder]);
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        rig.roll_out("1.0.3");
        let after = second.process.memory("VmHWM");

        let detail = format!("{count} objects; {before:.0} MiB before the restart, {after:.0} after");
        table.judge(&format!("Peak with {name}"), before.max(after), " MiB", 512.0, detail);
        table.judge(&format!("Peak of `plan` with {name}"), plan, " MiB", 512.0, String::new());
    }
}
