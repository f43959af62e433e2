//! `-o json`.

use std::io::Write;

use serde::Serialize;

#[derive(Clone, Copy, clap::Args)]
pub struct Output {
    /// The output format
    #[arg(short, long, default_value = "text")]
    output: Format,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Format {
    Text,
    Json,
}

impl Output {
    pub fn is_json(self) -> bool {
        self.output == Format::Json
    }

    /// Prints the report, or else the text that is made of it.
    pub fn print<T: Serialize>(
        self,
        report: &T,
        text: impl FnOnce(&T) -> anyhow::Result<String>,
    ) -> anyhow::Result<()> {
        if self.is_json() {
            print_json(report)
        } else {
            Ok(std::io::stdout().write_all(text(report)?.as_bytes())?)
        }
    }
}

pub fn print_json(report: &impl Serialize) -> anyhow::Result<()> {
    Ok(writeln!(std::io::stdout(), "{}", serde_json::to_string_pretty(report)?)?)
}
