//! `lint`, `admit` and `plan` on input that is endless, too large, or just within the limits.

use std::{
    path::Path,
    process::{Command, Output, Stdio},
    time::{Duration, Instant},
};

use serde_json::{Value, json};

use super::{RELEASE_BYTES, heavy::small_maps};
use crate::{
    support::{
        objects::{Objects, With},
        operator::binary,
        process::{Scratch, memory_of},
    },
    table::Table,
};

/// In MiB. It is read each millisecond, since it goes with the process.
pub fn peak_of(kubeconfig: &Path, arguments: &[&str]) -> (f64, Output) {
    let mut command = Command::new(binary());
    command.env("KUBECONFIG", kubeconfig).env_remove("HTTPS_PROXY").env_remove("https_proxy");
    let child = command.args(arguments).stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap();
    let (id, mut peak) = (child.id(), 0.0);
    let output = std::thread::spawn(|| child.wait_with_output().unwrap());
    while let Some(so_far) = memory_of(id, "VmHWM") {
        peak = so_far;
        std::thread::sleep(Duration::from_millis(1));
    }
    (peak, output.join().unwrap())
}

/// As much as a release may hold.
fn filled(before: &str, item: impl Fn(usize) -> String, after: &str) -> String {
    let (mut text, room) = (before.to_owned(), RELEASE_BYTES - after.len());
    for item in (0..).map(item) {
        if text.len() + item.len() > room {
            break;
        }
        text += &item;
    }
    text + after
}

fn inputs() -> Vec<(&'static str, String)> {
    let objects = Objects { ns: "default".into() };
    let widget = |n: usize, spec: &Value| objects.widget(&format!("o{n}"), spec.clone());
    let (heavy, text) = (json!({"list": small_maps(17_000)}), json!({"a": "x".repeat(1 << 20)}));
    let last = widget(usize::MAX, &json!({}));
    let faulty = objects.pod("p").with(json!({"spec": {"tolerations": vec![1; 400_000]}}));
    let aliases = format!("{{apiVersion: a/v1, kind: A, a: &a \"{}\", b: [*a, *a]", "\\0".repeat(80_000));
    vec![
        (
            "list.json",
            filled(
                r#"{"kind":"List","items":["#,
                |n| format!("{},", widget(n, &heavy)),
                &format!("{last}]}}"),
            ),
        ),
        ("list.yaml", filled("items:\n", |n| format!("- {}\n", widget(n, &heavy)), "kind: List\n")),
        ("strings.yaml", filled("", |n| format!("---\n{}\n", widget(n, &text)), "")),
        ("one-object.json", filled(r#"{"a":["#, |_| r#"{"":0},"#.into(), "0]}")),
        ("one-object.yaml", filled("a: [", |_| "a: 0,".into(), "0]")),
        ("tiny-items.yaml", filled("items: [", |_| "0,".into(), "0]")),
        ("faults.json", filled("", |_| faulty.to_string(), "")),
        ("aliases.yaml", filled("", |n| format!("---\n{aliases}, metadata: {{name: o{n}}}}}\n"), "")),
        ("too-large.yaml", "#".repeat(3 * RELEASE_BYTES)),
    ]
}

/// `heavy` measures `plan` against a cluster.
pub fn commands(table: &mut Table) {
    let scratch = Scratch::new();
    let mut files: Vec<_> =
        inputs().into_iter().map(|(name, text)| scratch.write(&format!("{name}.d/{name}"), text)).collect();
    let endless = scratch.write("endless/.keep", "").with_file_name("endless.yaml");
    std::os::unix::fs::symlink("/dev/zero", &endless).unwrap();
    files.push(endless);
    for command in ["release lint", "admit -o json -f", "plan -f"] {
        let run = |file: &Path| {
            let path = if command.ends_with("-f") { file } else { file.parent().unwrap() };
            let arguments: Vec<&str> = command.split(' ').chain(path.to_str()).collect();
            let (started, (peak, output)) = (Instant::now(), peak_of("unused".as_ref(), &arguments));
            assert!(matches!(output.status.code(), Some(0..=2)), "{arguments:?}: {}", output.status);
            (peak, started.elapsed(), file.file_name().unwrap().display().to_string())
        };
        let runs: Vec<_> = files.iter().map(|file| run(file)).collect();
        let (peak, _, largest) = runs.iter().max_by(|left, right| left.0.total_cmp(&right.0)).unwrap();
        let (_, time, slowest) = runs.iter().max_by_key(|run| run.1).unwrap();
        let detail = format!("{largest}, of {} inputs; the slowest is {slowest}, in {time:.1?}", runs.len());
        table.judge(&format!("Peak of `{command}`"), *peak, " MiB", 512.0, detail);
    }
}
