//! The versions of Kubernetes that a release runs on.

use std::fmt;

use semver::{Op, Version, VersionReq};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct KubeVersions(VersionReq);

impl TryFrom<String> for KubeVersions {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let mut range: VersionReq =
            text.parse().map_err(|error| format!("{error}; write it like \">=1.32.0, <1.36.0\""))?;
        // Cargo's rule would read a bare 1.34 as any later 1.x.
        range
            .comparators
            .iter_mut()
            .filter(|bound| bound.op == Op::Caret && !text.contains('^'))
            .for_each(|bound| bound.op = Op::Exact);
        let range = Self(range);
        let has_any = range.lowest().is_some() || range.has(&Version::new(1, 0, 0));
        has_any.then_some(range).ok_or("no version is in this range".into())
    }
}

impl From<KubeVersions> for String {
    fn from(range: KubeVersions) -> Self {
        range.to_string()
    }
}

impl fmt::Display for KubeVersions {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(formatter)
    }
}

impl KubeVersions {
    /// A vendor's suffix, as in `1.34.3-eks-1`, makes no pre-release.
    pub fn has(&self, version: &Version) -> bool {
        self.0.matches(&Version::new(version.major, version.minor, version.patch))
    }

    /// The first version that it has of those that its bounds name.
    pub fn lowest(&self) -> Option<Version> {
        self.at_bounds().filter(|version| self.has(version)).min()
    }

    /// Why a cluster at this version should not move to the next minor.
    pub fn objection(&self, current: &Version) -> Option<String> {
        let (major, next) = (current.major, current.minor.saturating_add(1));
        let of_next = self.at_bounds().filter(|version| (version.major, version.minor) == (major, next));
        if of_next.chain([Version::new(major, next, 0)]).any(|version| self.has(&version)) {
            return None;
        }
        let which =
            if self.has(current) { format!("{major}.{next}, the next minor,") } else { current.to_string() };
        Some(format!("Kubernetes {which} is outside the release's kubeVersion, {self}"))
    }

    fn at_bounds(&self) -> impl Iterator<Item = Version> {
        self.0.comparators.iter().flat_map(|bound| {
            let (minor, patch) = (bound.minor.unwrap_or(0), bound.patch.unwrap_or(0));
            [(minor, patch), (minor, patch.saturating_add(1)), (minor.saturating_add(1), 0)]
                .map(|(minor, patch)| Version::new(bound.major, minor, patch))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_empty_range_is_refused() {
        assert!(KubeVersions::try_from(">=1.36, <1.30".to_owned()).is_err());
    }

    #[test]
    fn a_range_says_whether_it_has_this_version_and_the_next_minor() {
        for (range, lowest, has, objection) in [
            (">=1.32.0, <1.36.0", "1.32.0", true, ""),
            (">=1.32.0-0, <1.35.0-0", "1.32.0", true, "1.35, the next minor,"),
            (">1.31, <=1.35", "1.32.0", true, ""),
            ("1.34", "1.34.0", true, "1.35, the next minor,"),
            (">=1.35.2", "1.35.2", false, ""),
            ("<1.34.0", "", false, "1.34.3-eks-1 is outside"),
        ] {
            let (parsed, current) =
                (KubeVersions::try_from(range.to_owned()).unwrap(), "1.34.3-eks-1".parse().unwrap());
            let said = parsed.objection(&current).unwrap_or_default();
            assert!(said.contains(objection) && said.is_empty() == objection.is_empty(), "{range}: {said}");
            assert_eq!(parsed.has(&current), has, "{range}");
            assert_eq!(parsed.lowest().map(|version| version.to_string()).unwrap_or_default(), lowest);
            assert_eq!(KubeVersions::try_from(parsed.to_string()), Ok(parsed));
        }
    }
}
