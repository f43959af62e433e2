//! Update graphs that mainstay edits, and commands that ask several clusters.

mod editors;
mod following;
mod healthy_on;
mod reports;

use std::process::{Command, Output};

use serde_json::Value;

use crate::support::{operator::binary, process::Scratch};

/// `mainstay` in that folder, with no cluster and none of the user's settings. Arguments are split at spaces.
fn mainstay(scratch: &Scratch, arguments: &str) -> Command {
    let mut command = Command::new(binary());
    command.env_clear().env("HOME", &scratch.path).env("PATH", std::env::var_os("PATH").unwrap());
    command.current_dir(&scratch.path).args(arguments.split(' '));
    command
}

/// Checks the exit code, and that standard output is one JSON document.
#[track_caller]
fn json_of(command: &mut Command, code: i32) -> Value {
    let Output { status, stdout, stderr } = command.args(["-o", "json"]).output().unwrap();
    assert_eq!(status.code(), Some(code), "{}", String::from_utf8_lossy(&stderr));
    serde_json::from_slice(&stdout).unwrap()
}
