//! Shows how two objects differ.

use std::time::Duration;

use serde_json::Value;
use similar::TextDiff;

use super::text::printable;

/// After this the diff is still true, but may not be the shortest.
const TIMEOUT: Duration = Duration::from_secs(1);

/// A unified diff of the two as YAML, safe for a terminal.
pub fn yaml_diff(before: &Value, after: &Value) -> String {
    let [before, after] = [before, after].map(|object| serde_saphyr::to_string(object).unwrap_or_default());
    let diff = TextDiff::configure().timeout(TIMEOUT).diff_lines(&before, &after).unified_diff().to_string();
    diff.lines().map(|line| printable(line) + "\n").collect()
}
