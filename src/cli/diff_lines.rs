//! The colours and lines that `plan`, `release diff` and `uninstall` share.

use std::io::{Result, Write};

use anstyle::{AnsiColor, Style};

pub const HEADING: Style = Style::new().bold();
pub const ADDED: Style = AnsiColor::Green.on_default();
pub const REMOVED: Style = AnsiColor::Red.on_default();
pub const CHANGED: Style = AnsiColor::Yellow.on_default();
const POSITION: Style = AnsiColor::Cyan.on_default();

/// What happens, to what, and below it the diff if there is one.
pub fn write_change(
    out: &mut impl Write,
    outcome: &str,
    subject: impl std::fmt::Display,
    diff: Option<&str>,
) -> Result<()> {
    let style = match outcome {
        "added" | "created" => ADDED,
        "adopted" | "changed" | "moved" => CHANGED,
        "kept" | "skipped" => Style::new(),
        _ => REMOVED,
    };
    writeln!(out, "  {style}{outcome:8}{style:#} {subject}")?;
    for line in diff.iter().flat_map(|diff| diff.lines()) {
        let style = match line.chars().next() {
            Some('+') => ADDED,
            Some('-') => REMOVED,
            Some('@') => POSITION,
            _ => Style::new(),
        };
        writeln!(out, "      {style}{line}{style:#}")?;
    }
    Ok(())
}
