//! The name of a release.

use std::{
    borrow::Cow,
    cmp::Ordering,
    fmt,
    hash::{Hash, Hasher},
    ops::Deref,
    str::FromStr,
};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Keeps its spelling, and compares by meaning: `v1.2` equals `1.2.0`.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Version(String);

impl Version {
    /// What the CRD allows, which is also safe as a folder's name.
    pub fn is_valid(&self) -> bool {
        self.0.len() <= 128
            && self.0.starts_with(|first: char| first.is_ascii_alphanumeric())
            && self.0.chars().all(|c| c.is_ascii_alphanumeric() || "._+-".contains(c))
    }

    /// `None` for a name such as `nightly`, which has no order.
    pub fn semver(&self) -> Option<semver::Version> {
        let text = self.without_prefix();
        let (numbers, suffix) = text.split_at(text.find(['-', '+']).unwrap_or(text.len()));
        // `2024-01-15` is a date, not a pre-release of 2024.0.0.
        let paddings: &[&str] = if suffix.is_empty() { &["", ".0", ".0.0"] } else { &["", ".0"] };
        paddings.iter().find_map(|padding| format!("{numbers}{padding}{suffix}").parse().ok())
    }

    /// Semantic precedence, where both have one.
    pub fn precedence(&self, other: &Self) -> Option<Ordering> {
        Some(self.semver()?.cmp_precedence(&other.semver()?))
    }

    /// Whether a tag or a folder of this name claims a version. A bare number may be a date or a commit.
    pub fn is_dotted(&self) -> bool {
        self.is_valid() && self.0.contains('.') && self.semver().is_some()
    }

    /// As `1.2` is of `1.2.3`.
    pub fn is_series_of(&self, version: &Self) -> bool {
        version.without_prefix().strip_prefix(self.without_prefix()).is_some_and(|rest| rest.starts_with('.'))
    }

    /// Whether a tag of this name promises another version. `1.2` and `1.2.3-amd64` may well be 1.2.3.
    pub fn contradicts(&self, version: &Self) -> bool {
        let is_variant = self
            .without_prefix()
            .strip_prefix(version.without_prefix())
            .is_some_and(|rest| rest.starts_with('-'));
        self.is_dotted() && self != version && !self.is_series_of(version) && !is_variant
    }

    pub fn major(&self) -> &str {
        self.without_prefix().split('.').next().unwrap_or_default()
    }

    fn without_prefix(&self) -> &str {
        let is_number = |rest: &&str| rest.starts_with(|first: char| first.is_ascii_digit());
        self.0.strip_prefix(['v', 'V']).filter(is_number).unwrap_or(&self.0)
    }

    fn canonical(&self) -> Cow<'_, str> {
        self.semver().map_or(self.without_prefix().into(), |version| version.to_string().into())
    }
}

impl PartialEq for Version {
    fn eq(&self, other: &Self) -> bool {
        self.0 == other.0 || self.canonical() == other.canonical()
    }
}

impl Eq for Version {}

impl Hash for Version {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.canonical().hash(state);
    }
}

impl Deref for Version {
    type Target = str;

    fn deref(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for Version {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(&self.0)
    }
}

impl From<&str> for Version {
    fn from(text: &str) -> Self {
        Self(text.into())
    }
}

impl FromStr for Version {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        Some(Self::from(text))
            .filter(Self::is_valid)
            .ok_or("may hold only letters, digits, `.`, `_`, `+` and `-`")
    }
}

impl JsonSchema for Version {
    fn inline_schema() -> bool {
        true
    }

    fn schema_name() -> Cow<'static, str> {
        "Version".into()
    }

    fn json_schema(generator: &mut schemars::SchemaGenerator) -> schemars::Schema {
        String::json_schema(generator)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    #[test]
    fn one_version_is_one_version_however_it_is_spelt() {
        let spellings: &[&[&str]] = &[
            &["1.0.0", "v1.0.0", "V1.0", "1", "v1"],
            &["1.2.0-rc.1", "v1.2-rc.1"],
            &["1.0.0+k3s1", "v1.0+k3s1"],
            &["1.0.0+k3s2"],
            &["1.10", "1.10.0"],
            &["1.1"],
            &["2024.01.15", "v2024.01.15"],
            &["next"],
            &["vnext"],
        ];
        for (group, same) in spellings.iter().enumerate() {
            assert_eq!(same.iter().map(|text| Version::from(*text)).collect::<HashSet<_>>().len(), 1);
            for (other_group, others) in spellings.iter().enumerate() {
                for other in *others {
                    let is_equal = Version::from(same[0]) == Version::from(*other);
                    assert_eq!(is_equal, group == other_group, "{} and {other}", same[0]);
                }
            }
        }
    }

    #[test]
    fn only_semantic_versions_have_an_order() {
        for (left, right, expected) in [
            ("v1.9", "1.10.0", Some(Ordering::Less)),
            ("1.2-rc.1", "1.2", Some(Ordering::Less)),
            ("1.0.0+b", "1.0.0+a", Some(Ordering::Equal)),
            ("2024-10-01", "2024-11-01", None),
            ("nightly", "1", None),
        ] {
            assert_eq!(Version::from(left).precedence(&right.into()), expected, "{left} and {right}");
        }
    }
}
