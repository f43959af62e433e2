//! Durations on the command line.

use std::time::Duration;

/// Reads text such as `90s`, which must lie between these numbers of seconds.
pub fn within<const LEAST: u64, const MOST: u64>(text: &str) -> Result<Duration, String> {
    let duration = humantime::parse_duration(text).map_err(|error| error.to_string())?;
    let [least, most] = [LEAST, MOST].map(|seconds| humantime::format_duration(Duration::from_secs(seconds)));
    (LEAST..=MOST)
        .contains(&duration.as_secs())
        .then_some(duration)
        .ok_or(format!("must be from {least} to {most}"))
}

pub const DAY: u64 = 86_400;
/// As humantime counts it.
pub const YEAR: u64 = 365 * DAY + DAY / 4;
