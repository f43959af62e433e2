//! The marks by which deployment tools are told not to prune an object.

use serde_json::Value;

const OWN: &str = "mainstay.dev/keep";

/// Other tools' keys, and the values that mean "keep".
const MARKS: [(&str, &[&str]); 8] = [
    ("helm.sh/resource-policy", &["keep"]),
    ("kustomize.toolkit.fluxcd.io/prune", &["disabled"]),
    ("kustomize.toolkit.fluxcd.io/reconcile", &["disabled"]),
    ("kustomize.toolkit.fluxcd.io/ssa", &["Ignore"]),
    ("argocd.argoproj.io/sync-options", &["Prune=false", "Prune=confirm", "Delete=false", "Delete=confirm"]),
    ("kapp.k14s.io/delete-strategy", &["orphan"]),
    ("client.lifecycle.config.k8s.io/deletion", &["detach"]),
    ("cli-utils.sigs.k8s.io/on-remove", &["keep"]),
];

/// Each mark in an object's metadata, as `annotations` or `labels` and its key. Flux reads both.
pub fn marks(metadata: &Value) -> impl Iterator<Item = (&'static str, &'static str)> {
    ["annotations", "labels"].into_iter().flat_map(move |place| {
        let value = move |key: &str| metadata[place][key].as_str();
        // No loader has checked a live object's mark, so whatever is not "false" keeps it.
        let own = value(OWN).filter(|value| !value.trim().eq_ignore_ascii_case("false")).map(|_| OWN);
        let others = MARKS.into_iter().filter(move |(key, wanted)| {
            let mut options = value(key).unwrap_or_default().split(',');
            options.any(|option| wanted.iter().any(|wanted| option.trim().eq_ignore_ascii_case(wanted)))
        });
        own.into_iter().chain(others.map(|(key, _)| key)).map(move |key| (place, key))
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn each_tools_mark_is_known() {
        for (key, value, is_mark) in [
            ("mainstay.dev/keep", "true", true),
            ("mainstay.dev/keep", "yes", true),
            ("mainstay.dev/keep", "False", false),
            ("helm.sh/resource-policy", " Keep", true),
            ("helm.sh/resource-policy", "delete", false),
            ("kustomize.toolkit.fluxcd.io/prune", "Disabled", true),
            ("kustomize.toolkit.fluxcd.io/prune", "enabled", false),
            ("kustomize.toolkit.fluxcd.io/reconcile", "disabled", true),
            ("kustomize.toolkit.fluxcd.io/ssa", "Merge", false),
            ("argocd.argoproj.io/sync-options", "ServerSideApply=true, Prune=false", true),
            ("argocd.argoproj.io/sync-options", "Delete=confirm", true),
            ("argocd.argoproj.io/sync-options", "PruneLast=true,Validate=false", false),
            ("kapp.k14s.io/delete-strategy", "orphan", true),
            ("kapp.k14s.io/delete-strategy", "", false),
            ("client.lifecycle.config.k8s.io/deletion", "detach", true),
            ("cli-utils.sigs.k8s.io/on-remove", "keep", true),
        ] {
            for place in ["annotations", "labels"] {
                let metadata = json!({place: {key: value}});
                assert_eq!(marks(&metadata).next(), is_mark.then_some((place, key)), "{key}: {value}");
            }
        }
    }
}
