use std::process::ExitCode;

use clap::Parser;
use mainstay::{cli::Cli, util::text::printable};

fn main() -> ExitCode {
    Cli::parse().execute().unwrap_or_else(|error| {
        let reader_left = error.downcast_ref::<std::io::Error>().map(std::io::Error::kind);
        if reader_left != Some(std::io::ErrorKind::BrokenPipe) {
            // Any error may quote a server or a file.
            let lines: Vec<String> = format!("{error:#}").lines().map(printable).collect();
            eprintln!("error: {}", lines.join("\n"));
        }
        ExitCode::from(2)
    })
}
