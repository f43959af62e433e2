//! Runs the commands in the README, the tutorial and some how-to pages, and checks their sample output.
//!
//! A `sh` block must succeed. In a `console` block, each line that starts with `$ ` must also print the
//! lines below it. With `MAINSTAY_REGENERATE` set, output that differs is written to the page.

use std::{
    collections::HashSet,
    path::{Path, PathBuf},
};

use crate::{
    cluster::{registries::Registry, world::World},
    support::{
        control_plane::{ControlPlane, PROGRAMS},
        operator::binary,
        process::{free_port, program, succeeds},
    },
};

const ROOT: &str = env!("CARGO_MANIFEST_DIR");

enum Part {
    Prose(String),
    Script(String),
    Sample { command: String, output: String },
}

struct Page {
    file: PathBuf,
    parts: Vec<Part>,
}

impl Page {
    fn read(name: &str) -> Self {
        let file = Path::new(ROOT).join(name);
        let (text, mut parts, mut language) = (std::fs::read_to_string(&file).unwrap(), Vec::new(), "");
        for line in text.split_inclusive('\n') {
            if let Some(next) = line.strip_prefix("```") {
                language = next.trim();
                parts.push(Part::Prose(line.into()));
                continue;
            }
            match (language, line.strip_prefix("$ "), parts.last_mut()) {
                ("sh", _, Some(Part::Script(script))) => *script += line,
                ("sh", ..) => parts.push(Part::Script(line.into())),
                ("console", Some(command), _) => {
                    parts.push(Part::Sample { command: command.trim_end().into(), output: String::new() });
                }
                ("console", None, Some(Part::Sample { output, .. })) => *output += line,
                _ => parts.push(Part::Prose(line.into())),
            }
        }
        Self { file, parts }
    }

    /// All of the page's commands, in order. What each sample prints goes to a file.
    fn script(&self, w: &World) -> String {
        let step = |(index, part): (usize, &Part)| match part {
            Part::Prose(_) => String::new(),
            Part::Script(script) => script.clone(),
            // The shell's trace is turned off, or it would count as output.
            Part::Sample { command, .. } => format!(
                "set +x\n{{ {command}; }} >'{file}' 2>&1 || {{ cat '{file}'; exit 1; }}\nset -x\n",
                file = output_file(w, index).display()
            ),
        };
        self.parts.iter().enumerate().map(step).collect()
    }

    /// Compares each sample with what `printed` gives for its position and command.
    fn assert_samples_current(&self, printed: impl Fn(usize, &str) -> String) {
        let (mut current, mut stale) = (String::new(), String::new());
        for (index, part) in self.parts.iter().enumerate() {
            match part {
                Part::Prose(text) | Part::Script(text) => current += text,
                Part::Sample { command, output } => {
                    let printed = printed(index, command);
                    let is_current = masked(&printed) == masked(output);
                    current += &format!("$ {command}\n{}", if is_current { output } else { &printed });
                    if !is_current {
                        stale += &format!("$ {command}\nThe page has:\n{output}It printed:\n{printed}\n");
                    }
                }
            }
        }
        if std::env::var_os("MAINSTAY_REGENERATE").is_some() {
            std::fs::write(&self.file, current).unwrap();
        } else {
            assert!(stale.is_empty(), "{} is stale; run `make generate`\n{stale}", self.file.display());
        }
    }

    /// Runs the page as one script, and checks its samples.
    fn follow(&self, w: &World, environment: &[(&str, &str)]) {
        succeeds(shell(w, &self.script(w)).env("TMPDIR", &w.scratch.path).envs(environment.iter().copied()));
        self.assert_samples_current(|index, _| std::fs::read_to_string(output_file(w, index)).unwrap());
    }
}

fn output_file(w: &World, index: usize) -> PathBuf {
    w.scratch.path.join(format!(".sample-{index}"))
}

/// The lines of some output, without what differs from run to run: times, loopback ports, and the moments
/// at which `upgrade` happened to see a stage before it was healthy.
fn masked(output: &str) -> Vec<String> {
    let mut healthy = HashSet::new();
    let is_certain = |line: &&str| {
        let is_progress = line.starts_with("Stage ") && line.contains(" ready, ");
        !is_progress || (line.ends_with(", healthy") && healthy.insert(line.to_string()))
    };
    let mask_line = |line: &str| line.split(' ').map(masked_word).collect::<Vec<_>>().join(" ");
    output.lines().filter(is_certain).map(mask_line).collect()
}

fn masked_word(word: &str) -> String {
    if word.parse::<jiff::Timestamp>().is_ok() {
        "TIME".into()
    } else if let Some((before, after)) = word.split_once("127.0.0.1:") {
        format!("{before}127.0.0.1:PORT{}", after.trim_start_matches(|c: char| c.is_ascii_digit()))
    } else {
        word.into()
    }
}

/// With the programs that the docs name on its PATH.
fn shell(w: &World, script: &str) -> std::process::Command {
    let folders =
        [binary(), program("cosign"), program("helm")].map(|program| program.parent().unwrap().to_owned());
    let inherited = std::env::var_os("PATH").unwrap();
    let path = std::env::join_paths(
        folders.into_iter().chain([PROGRAMS.clone()]).chain(std::env::split_paths(&inherited)),
    );
    let mut shell = w.command("bash");
    shell.env("PATH", path.unwrap()).args(["-euxo", "pipefail", "-c", script]);
    shell
}

fn link_examples(w: &World) {
    std::os::unix::fs::symlink(Path::new(ROOT).join("examples"), w.scratch.path.join("examples")).unwrap();
}

/// Also run against installed copies and the image.
#[test]
fn the_readme_works_as_written() {
    let w = World::on(ControlPlane::start().with_workloads());
    w.kubectl("delete crds --all");
    link_examples(&w);
    let page = Page::read("README.md");
    let block = page.parts.iter().find_map(|part| match part {
        Part::Script(script) => script.strip_prefix("cargo install --locked --path .\n"),
        _ => None,
    });
    // The sample at the top of the page is the output of this block's last command.
    let (setup, last) = block.unwrap().trim_end().rsplit_once('\n').unwrap();
    let mut shell = shell(&w, &format!("trap 'kill $!; wait' EXIT\n{{\n{setup}\n}} >&2\n{last}"));
    for name in ["MAINSTAY_METRICS_ADDR", "MAINSTAY_WEBHOOK_ADDR"] {
        shell.env(name, format!("127.0.0.1:{}", free_port()));
    }
    let printed = succeeds(&mut shell);
    assert!(printed.contains("Cluster version is 1.1.0"));
    assert_eq!(w.release_named("platform").history(), ["1.1.0 Completed", "1.0.0 Completed"]);
    page.assert_samples_current(|_, command| {
        assert_eq!(command, last);
        printed.clone()
    });
}

#[test]
fn the_tutorial_works_as_written() {
    let registry = Registry::crane();
    let mut w = World::disposable();
    w.start(&[&registry.flag]);
    link_examples(&w);
    let repository = format!("{}/platform", registry.host);
    Page::read("docs/tutorial.md")
        .follow(&w, &[("REPO", &repository), ("MAINSTAY_INSECURE_REGISTRY", &registry.host)]);
    assert_eq!(
        w.release_named("platform").history(),
        ["1.0.0 Completed", "1.1.0 Completed", "1.0.0 Completed"]
    );
}

/// None of these pages writes to the cluster.
#[test]
fn the_how_to_pages_with_samples_work_as_written() {
    let w = World::new();
    link_examples(&w);
    for name in ["use-helm-or-kustomize", "test-admission-offline"] {
        Page::read(&format!("docs/how-to/{name}.md")).follow(&w, &[]);
    }
}
