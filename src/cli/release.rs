//! `mainstay release`.

mod build;
mod copy;
mod diff;
mod images;
mod init;
mod lint;
mod push;
mod source;

use std::{io::Write, process::ExitCode};

use serde_json::json;

use super::output::print_json;
use crate::{build::release_file, manifest::problem::Problems, util::text::counted};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Draft a release.yaml from the cluster's Helm releases
    Init(init::Arguments),
    /// Render a release.yaml into a release folder; exits 1 if it would be refused
    Build(build::Arguments),
    /// Print the JSON Schema of release.yaml, for editors
    Schema,
    /// Check a release folder offline and print its stages; exits 1 if it would be refused
    Lint(lint::Arguments),
    /// Show how two releases differ, with no cluster
    Diff(diff::Arguments),
    /// List the container images that a release names
    Images(images::Arguments),
    /// Check a release folder, publish it as an OCI image, and print its name with its digest
    Push(push::Arguments),
    /// Copy a release with its signatures, and on request its container images
    Copy(copy::Arguments),
}

impl Command {
    pub async fn execute(self) -> anyhow::Result<ExitCode> {
        let is_json = match &self {
            Self::Lint(lint::Arguments { output, .. })
            | Self::Diff(diff::Arguments { output, .. })
            | Self::Images(images::Arguments { output, .. }) => output.is_json(),
            _ => false,
        };
        let done = match self {
            Self::Init(arguments) => init::execute(arguments).await,
            Self::Build(arguments) => build::execute(arguments).await,
            Self::Schema => Ok(writeln!(std::io::stdout(), "{:#}", release_file::schema())?),
            Self::Lint(arguments) => lint::execute(arguments),
            Self::Diff(arguments) => match diff::execute(arguments).await {
                Ok(code) => return Ok(code),
                Err(error) => Err(error),
            },
            Self::Images(arguments) => images::execute(arguments).await,
            Self::Push(arguments) => push::execute(arguments).await,
            Self::Copy(arguments) => copy::execute(arguments).await,
        };
        let Err(error) = done else { return Ok(ExitCode::SUCCESS) };
        let (problems, mut errors) = (error.downcast::<Problems>()?, std::io::stderr().lock());
        if is_json {
            print_json(
                &json!({"problems": problems.all().iter().map(ToString::to_string).collect::<Vec<_>>()}),
            )?;
        }
        problems.all().iter().try_for_each(|problem| writeln!(errors, "{problem}"))?;
        writeln!(errors, "Refused: {}", counted(problems.all().len(), "problem"))?;
        Ok(ExitCode::FAILURE)
    }
}
