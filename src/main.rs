use std::process::ExitCode;

use clap::Parser;
use mainstay::cli::Cli;

fn main() -> ExitCode {
    Cli::parse().execute().unwrap_or_else(|error| {
        let reader_left = error.downcast_ref::<std::io::Error>().map(std::io::Error::kind);
        if reader_left != Some(std::io::ErrorKind::BrokenPipe) {
            eprintln!("error: {error:#}");
        }
        ExitCode::from(2)
    })
}
