//! The names of releases.

use semver::Version;

/// Tags are often written `v1.2.3` or `1.2`.
pub fn parse(text: &str) -> Option<Version> {
    let text = text.strip_prefix('v').unwrap_or(text);
    ["", ".0", ".0.0"].iter().find_map(|padding| Version::parse(&format!("{text}{padding}")).ok())
}

pub fn is_same(left: &str, right: &str) -> bool {
    left.trim_start_matches('v') == right.trim_start_matches('v')
}

/// What the CRD allows, which is also safe as a folder's name.
pub fn is_valid(text: &str) -> bool {
    text.len() <= 128
        && text.starts_with(|first: char| first.is_ascii_alphanumeric())
        && text.chars().all(|c| c.is_ascii_alphanumeric() || "._+-".contains(c))
}
