//! mainstay's annotations. A misspelt one would be ignored, and what it asked to keep would be pruned.

use crate::util::text::nearest;

const PREFIX: &str = "mainstay.dev/";

/// What a manifest may ask for.
const REQUESTS: [&str; 7] = ["create-only", "delete", "keep", "replace", "restart", "run-on", "wait-for"];
/// What mainstay, its chart and its administrators write, and so an exported object may carry.
const RECORDS: [&str; 9] = [
    "admission",
    "extended",
    "format",
    "image-pull-secrets",
    "probe",
    "reach",
    "rolled-back-to",
    "run",
    "suspended",
];

/// What is wrong with an annotation's key.
pub fn misspelling(key: &str) -> Option<String> {
    let (domain, name) = key.split_once('/')?;
    let is_ours = domain.eq_ignore_ascii_case("mainstay.dev");
    // As in `mainstay.io/keep` or `mainsaty.dev/keep`.
    let is_meant = || {
        REQUESTS.contains(&name)
            && (domain.starts_with("mainstay") || strsim::osa_distance(domain, "mainstay.dev") <= 2)
    };
    let is_known =
        key.strip_prefix(PREFIX).is_some_and(|name| REQUESTS.contains(&name) || RECORDS.contains(&name));
    (!is_known && (is_ours || is_meant()))
        .then(|| format!("is unknown; the nearest is {PREFIX}{}", nearest(name, &REQUESTS)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_unknown_annotation_gets_the_nearest_spelling() {
        for (key, expected) in [
            ("mainstay.dev/kepp", Some("keep")),
            ("mainstay.dev/Keep", Some("keep")),
            ("Mainstay.dev/keep", Some("keep")),
            ("mainstay.io/keep", Some("keep")),
            ("mainsaty.dev/replace", Some("replace")),
            ("mainstay.dev/createOnly", Some("create-only")),
            ("mainstay.dev/wait_for", Some("wait-for")),
            ("mainstay.dev/keep", None),
            ("mainstay.dev/reach", None),
            ("example.com/keep", None),
            ("keep", None),
        ] {
            let found = misspelling(key);
            assert_eq!(found.as_ref().and_then(|message| message.rsplit('/').next()), expected, "{key}");
        }
    }
}
