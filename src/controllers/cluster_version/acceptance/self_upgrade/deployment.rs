//! What is wrong with a change of mainstay's own Deployment. It does no I/O.

use serde_json::Value;

use crate::{controllers::cluster_version::own_container::Container, util::json::Json};

pub struct Change<'a> {
    pub before: &'a Value,
    pub after: &'a Value,
    /// `before` is the live object, whose defaults make any template look changed.
    pub is_adoption: bool,
    /// Where the Lease and the inventories are.
    pub namespace: &'a str,
    /// The release is an image, and not a folder.
    pub is_from_image: bool,
}

impl Change<'_> {
    pub fn problems(&self) -> Vec<String> {
        let Some(old) = Container::of(self.before).filter(Container::holds_releases) else {
            return Vec::new();
        };
        let Some(new) = Container::of(self.after).filter(Container::holds_releases) else {
            return vec![
                "the new mainstay would run without the releases module, so nothing could roll it back"
                    .into(),
            ];
        };
        let is_changed = |flag: &str| old.setting(flag) != new.setting(flag);
        let namespace = new.setting("namespace").unwrap_or("mainstay-system".into());
        let [old_pod, new_pod] = [self.before, self.after].map(|object| &object["spec"]["template"]);
        let replaces_pods = !self.is_adoption && old_pod != new_pod;
        let replicas = self.after["spec"]["replicas"].as_u64().or(self.before["spec"]["replicas"].as_u64());
        let is_dropped = |flag: &&str| old.setting(flag).is_some() && new.setting(flag).is_none();
        let dropped = ["ca-file", "insecure-registry", "registry-mirror"].into_iter().find(is_dropped);

        let mut problems = Vec::new();
        if is_changed("namespace") && namespace != self.namespace {
            problems.push(format!(
                "the new mainstay would have another --namespace, and miss the Lease and the inventories in {}",
                self.namespace
            ));
        }
        if is_changed("kubeconfig")
            || is_changed("context")
            || old.variable("KUBECONFIG") != new.variable("KUBECONFIG")
        {
            problems
                .push("the new mainstay would use another kubeconfig, and may not hold this cluster".into());
        }
        if old_pod["spec"]["serviceAccountName"] != new_pod["spec"]["serviceAccountName"] {
            problems.push("the new mainstay would run as another account, and may lack its rights".into());
        }
        if old.0["readinessProbe"].is_object() && !new.0["readinessProbe"].is_object() {
            problems.push(
                "with no readiness probe, a mainstay that does not work would replace one that does".into(),
            );
        }
        if replicas == Some(0) {
            problems.push("no replica of mainstay would be left".into());
        } else if replaces_pods && stops_all_at_once(&self.after["spec"]["strategy"], replicas.unwrap_or(1)) {
            problems.push(
                "every old replica would stop before a new one is ready, so none could roll it back".into(),
            );
        }
        if let Some(flag) = dropped.filter(|_| self.is_from_image) {
            problems
                .push(format!("the new mainstay would lack --{flag}, and may be unable to pull a release"));
        } else if !self.is_from_image && old.mounts_releases() && !new.mounts_releases() {
            problems.push("the new mainstay would lack the release folder".into());
        }
        problems
    }
}

/// Kubernetes rounds a percentage down, and lets one pod stop if none may be added.
fn stops_all_at_once(strategy: &Value, replicas: u64) -> bool {
    let count = |field: &str| {
        let value = &strategy["rollingUpdate"][field];
        let percent = value.text().strip_suffix('%').and_then(|percent| percent.parse::<u64>().ok());
        value.as_u64().or(percent.map(|percent| replicas.saturating_mul(percent) / 100))
    };
    let surge = &strategy["rollingUpdate"]["maxSurge"];
    let least = u64::from(*surge == 0 || *surge == "0%");
    strategy["type"] == "Recreate" || count("maxUnavailable").unwrap_or_default().max(least) >= replicas
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn deployment(spec: Value, container: Value) -> Value {
        let mut own = json!({
            "args": ["run", "--namespace=home", "--ca-file=ca"],
            "readinessProbe": {},
            "volumeMounts": [{"mountPath": "/releases"}],
        });
        json_patch::merge(&mut own, &container);
        let mut whole = json!({"replicas": 2, "template": {"spec": {"containers": [own]}}});
        json_patch::merge(&mut whole, &spec);
        json!({"spec": whole})
    }

    #[test]
    fn only_a_change_that_no_mainstay_could_undo_is_a_problem() {
        let flags = |more: &str| {
            let words = "run --ca-file ca".split(' ').chain(more.split_whitespace());
            deployment(json!({}), json!({"args": words.collect::<Vec<_>>()}))
        };
        let variable =
            |name: &str, value: &str| deployment(json!({}), json!({"env": [{"name": name, "value": value}]}));
        let rolled = |replicas: u8, surge: Value, unavailable: Value| {
            let strategy = json!({"rollingUpdate": {"maxSurge": surge, "maxUnavailable": unavailable}});
            deployment(json!({"replicas": replicas, "strategy": strategy}), json!({"image": "new"}))
        };
        let recreated = |container: Value| deployment(json!({"strategy": {"type": "Recreate"}}), container);
        let account = json!({"template": {"spec": {"serviceAccountName": "other"}}});
        for (after, is_from_image, expected) in [
            (flags("--namespace home --enable=subnets --enable cnpg,releases --new-flag"), true, ""),
            (flags("--namespace=home --enable subnets"), true, "releases module"),
            (flags("--namespace=home --plugin-only"), true, "releases module"),
            (variable("MAINSTAY_ENABLE", "karmada"), true, "releases module"),
            (variable("MAINSTAY_NAMESPACE", "unheeded"), true, ""),
            (flags("--namespace=away"), true, "--namespace"),
            (flags(""), true, "--namespace"),
            (variable("KUBECONFIG", "/other"), true, "kubeconfig"),
            (deployment(account, json!({})), true, "account"),
            (deployment(json!({}), json!({"readinessProbe": null})), true, "probe"),
            (deployment(json!({"replicas": 0}), json!({})), true, "no replica"),
            (rolled(2, json!(0), json!(1)), true, ""),
            (rolled(1, json!(0), json!(1)), true, "every old replica"),
            (rolled(1, json!(1), json!("99%")), true, ""),
            (rolled(1, json!(0), json!("99%")), true, "every old replica"),
            (rolled(3, json!(0), json!("100%")), true, "every old replica"),
            (recreated(json!({"image": "new"})), true, "every old replica"),
            (recreated(json!({})), true, ""),
            (deployment(json!({}), json!({"args": ["run", "--namespace=home"]})), true, "--ca-file"),
            (deployment(json!({}), json!({"args": ["run", "--namespace=home"]})), false, ""),
            (deployment(json!({}), json!({"volumeMounts": null})), false, "release folder"),
            (deployment(json!({}), json!({"volumeMounts": null})), true, ""),
        ] {
            let before = &deployment(json!({}), json!({}));
            let problems =
                Change { before, after: &after, is_adoption: false, namespace: "home", is_from_image }
                    .problems();
            assert_eq!(problems.len(), usize::from(!expected.is_empty()), "{after}: {problems:?}");
            assert!(problems.concat().contains(expected), "{after}: {problems:?}");
        }
    }
}
