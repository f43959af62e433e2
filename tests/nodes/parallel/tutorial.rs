//! The tutorial's commands. `tests/cluster/operator/guide.rs` checks their sample output.

use std::process::Command;

use crate::{
    cluster::{REGISTRY, ROOT},
    scenario::Scenario,
    support::{
        operator::binary,
        process::{Scratch, succeeds},
    },
};

/// The `sh` blocks of a page, and the lines of its `console` blocks that start with `$ `.
fn commands(page: &str) -> String {
    let (mut language, mut commands) = ("", Vec::new());
    for line in page.lines() {
        match (line.strip_prefix("```"), language) {
            (Some(next), _) => language = next,
            (None, "sh") => commands.push(line),
            (None, "console") => commands.extend(line.strip_prefix("$ ")),
            _ => {}
        }
    }
    commands.join("\n")
}

#[test]
fn it_works_as_written_and_the_portal_serves() {
    let (s, scratch) = (Scenario::new("platform"), Scratch::new());
    let page = std::fs::read_to_string(format!("{ROOT}/docs/tutorial.md")).unwrap();
    let path = format!("{}:{}", binary().parent().unwrap().display(), std::env::var("PATH").unwrap());
    succeeds(
        Command::new("timeout")
            .args(["5m", "bash", "-euxo", "pipefail", "-c", &commands(&page)])
            .current_dir(ROOT)
            .env("PATH", path)
            .env("TMPDIR", &scratch.path)
            .env("COSIGN_PASSWORD", "")
            .env("REPO", format!("{}/platform", *REGISTRY))
            .env("MAINSTAY_INSECURE_REGISTRY", &*REGISTRY),
    );
    assert_eq!(s.history(), ["1.0.0 Completed", "1.1.0 Completed", "1.0.0 Completed"]);
    s.until("the portal serves", || s.page("portal").as_deref() == Some("Welcome to the platform."));
}
