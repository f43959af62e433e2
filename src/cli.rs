//! The command line.

mod access;
mod additions;
mod admit;
mod channel;
mod diff_lines;
mod fleet;
mod hold;
mod input_file;
mod output;
mod plan;
mod progress;
mod release;
mod rollback_target;
mod rollout_state;
mod run;
mod spec_file;
mod status;
mod target;
mod uninstall;
mod upgrade;
mod watchdog;

use std::{io::Write, process::ExitCode, time::Duration};

use clap::{CommandFactory, Parser, Subcommand};

use crate::{api, util::memory};

/// Installs, upgrades and holds a Kubernetes cluster's base layer.
#[derive(Parser)]
#[command(version)]
pub struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run the operator against the cluster of the kubeconfig or the pod's service account
    Run(Box<run::Arguments>),
    /// Run the admission rules offline; exits 1 if any object is denied
    Admit(admit::Arguments),
    /// Print the CustomResourceDefinitions
    Crds,
    /// Show versions, conditions, stage progress and what blocks
    Status(status::Arguments),
    /// Show all that a release would change, and write nothing; exits 1 if it would be refused
    Plan(Box<plan::Arguments>),
    /// Move to a release and follow the rollout; exits 1 naming what blocks
    Upgrade(upgrade::Arguments),
    /// Go back to the last completed release and follow the rollout
    Rollback(upgrade::Options),
    /// Stop repair of one object for a time, or end that early
    Hold(hold::Arguments),
    /// Show what removing a release would delete and keep, ask, and remove it
    Uninstall(Box<uninstall::Arguments>),
    /// Print a shell's completion script
    Completions { shell: clap_complete::Shell },
    /// Make, check, compare and publish releases
    #[command(subcommand)]
    Release(release::Command),
    /// Promote and block versions in an update graph
    #[command(subcommand)]
    Channel(channel::Command),
    /// Take back a new mainstay that does no work; the operator runs this in a Job
    #[command(hide = true)]
    Watchdog(Box<watchdog::Arguments>),
}

impl Cli {
    pub fn execute(self) -> anyhow::Result<ExitCode> {
        match self.command {
            Command::Run(arguments) => block_on(run::execute(*arguments))?,
            Command::Admit(arguments) => return admit::execute(arguments),
            Command::Status(arguments) => block_on(status::execute(arguments))?,
            Command::Release(command) => return block_on(command.execute()),
            Command::Channel(command) => return block_on(command.execute()),
            Command::Uninstall(arguments) => return block_on(uninstall::execute(*arguments)),
            Command::Plan(arguments) => return block_on(plan::execute(*arguments)),
            Command::Upgrade(arguments) => return block_on(upgrade::upgrade(arguments)),
            Command::Rollback(options) => return block_on(upgrade::rollback(options)),
            Command::Hold(arguments) => block_on(hold::execute(arguments))?,
            Command::Watchdog(arguments) => block_on(watchdog::execute(*arguments))?,
            Command::Completions { shell } => {
                // clap_complete panics if it cannot write.
                let mut script = Vec::new();
                clap_complete::generate(shell, &mut Self::command(), "mainstay", &mut script);
                std::io::stdout().write_all(&script)?;
            }
            Command::Crds => {
                for crd in api::crds() {
                    std::io::stdout().write_all(api::crd_document(&crd)?.as_bytes())?;
                }
            }
        }
        Ok(ExitCode::SUCCESS)
    }
}

fn block_on<T>(work: impl Future<Output = anyhow::Result<T>>) -> anyhow::Result<T> {
    // The work is mostly waiting, and each thread costs the allocator an arena.
    let runtime = tokio::runtime::Builder::new_multi_thread()
        .worker_threads(2)
        .on_thread_park(memory::release_unused)
        .thread_keep_alive(Duration::from_secs(1))
        .enable_all()
        .build()?;
    let result = runtime.block_on(work);
    // A release that is still being read from a slow disk must not delay the exit.
    runtime.shutdown_background();
    result
}

/// Lays rows out in left-aligned columns.
fn table(rows: &[Vec<String>], indent: &str) -> anyhow::Result<String> {
    let mut writer = tabwriter::TabWriter::new(Vec::new()).padding(3);
    for row in rows {
        let cells: Vec<String> = row.iter().map(|cell| crate::util::text::printable(cell)).collect();
        writeln!(writer, "{indent}{}", cells.join("\t"))?;
    }
    Ok(String::from_utf8(writer.into_inner()?)?.lines().flat_map(|line| [line.trim_end(), "\n"]).collect())
}
