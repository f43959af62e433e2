//! Runs every shell block of the guide, in order, as one script.

use crate::{
    cluster::{registries::Registry, world::World},
    support::{
        control_plane::{ControlPlane, PROGRAMS},
        operator::binary,
        process::{free_port, program, succeeds},
    },
};

pub fn shell_blocks(page: &str) -> Vec<&str> {
    page.split("```sh\n").skip(1).map(|rest| rest.split_once("```").unwrap().0).collect()
}

/// With the programs that the docs name on its PATH.
pub fn shell(w: &World, script: &str) -> std::process::Command {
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

/// Also run against installed copies and the image.
#[test]
fn the_readme_works_as_written() {
    let w = World::on(ControlPlane::start().with_workloads());
    w.kubectl("delete crds --all");
    std::os::unix::fs::symlink(
        concat!(env!("CARGO_MANIFEST_DIR"), "/examples"),
        w.scratch.path.join("examples"),
    )
    .unwrap();
    let block = shell_blocks(include_str!("../../../README.md"))
        .into_iter()
        .find_map(|block| block.strip_prefix("cargo install --locked --path .\n"));
    let mut shell = shell(&w, &format!("trap 'kill $!; wait' EXIT\n{}", block.unwrap()));
    for name in ["MAINSTAY_METRICS_ADDR", "MAINSTAY_WEBHOOK_ADDR"] {
        shell.env(name, format!("127.0.0.1:{}", free_port()));
    }
    assert!(succeeds(&mut shell).contains("Cluster version is 1.1.0"));
    assert_eq!(w.release_named("platform").history(), ["1.1.0 Completed", "1.0.0 Completed"]);
}

#[test]
fn the_guide_works_as_written() {
    let registry = Registry::crane();
    let mut w = World::disposable();
    w.start(&[&registry.flag]);
    std::os::unix::fs::symlink(
        concat!(env!("CARGO_MANIFEST_DIR"), "/examples"),
        w.scratch.path.join("examples"),
    )
    .unwrap();
    let mut shell = shell(&w, &shell_blocks(include_str!("../../../docs/guide.md")).concat());
    let printed = succeeds(
        shell
            .env("TMPDIR", &w.scratch.path)
            .env("REPO", format!("{}/platform", registry.host))
            .env("MAINSTAY_INSECURE_REGISTRY", &registry.host),
    );
    for expected in [
        "signature verified",
        "Deployment platform/portal, and its pods restart",
        "created  Deployment shop/shop",
        "created  ConfigMap shop/settings",
    ] {
        assert!(printed.contains(expected), "no {expected:?} in {printed}");
    }
    assert_eq!(
        w.release_named("platform").history(),
        ["1.0.0 Completed", "1.1.0 Completed", "1.0.0 Completed"]
    );
}
