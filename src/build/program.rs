//! Runs `helm`, `kustomize` and `kubectl`.

use std::{
    io::ErrorKind,
    num::NonZero,
    process::{Command, Stdio},
    sync::LazyLock,
};

use tokio::sync::Semaphore;

use crate::util::task::off_thread;

/// Rendering is all computation, so more programs than cores only take more memory.
static CORES: LazyLock<Semaphore> =
    LazyLock::new(|| Semaphore::new(std::thread::available_parallelism().map_or(1, NonZero::get)));

pub enum Failure {
    Missing,
    /// In the program's own words.
    Failed(String),
}

impl Failure {
    pub fn or_install(self, advice: &str) -> String {
        match self {
            Self::Missing => advice.into(),
            Self::Failed(why) => why,
        }
    }
}

/// Returns what it prints.
pub async fn run(mut command: Command) -> Result<Vec<u8>, Failure> {
    let (_turn, name) = (CORES.acquire().await, command.get_program().display().to_string());
    match off_thread(move || command.stdin(Stdio::null()).output()).await.map_err(Failure::Failed)? {
        Ok(output) if output.status.success() => Ok(output.stdout),
        Ok(output) => {
            let said =
                String::from_utf8_lossy(&output.stderr).split_whitespace().collect::<Vec<_>>().join(" ");
            Err(Failure::Failed(format!("{name} failed: {}", said.trim_start_matches("Error: "))))
        }
        Err(error) if error.kind() == ErrorKind::NotFound => Err(Failure::Missing),
        Err(error) => Err(Failure::Failed(format!("cannot run {name}: {error}"))),
    }
}
