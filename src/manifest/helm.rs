//! Helm's hooks, as `helm template` leaves them in its output.

use serde_json::Value;

/// Such a hook takes the add-on down or tests it, and as an ordinary object it would run at install.
const NEVER_RUN: [&str; 7] =
    ["pre-delete", "post-delete", "pre-rollback", "post-rollback", "test", "test-success", "test-failure"];
const ROLLOUT: [&str; 4] = ["pre-install", "post-install", "pre-upgrade", "post-upgrade"];

pub fn is_hook_for(annotations: &Value, event: &str) -> bool {
    let events = annotations["helm.sh/hook"].as_str().unwrap_or_default();
    events.split(',').any(|listed| listed.trim().eq_ignore_ascii_case(event))
}

/// The event that a hook is for, unless it is also for an install or an upgrade.
pub fn unwanted_hook(annotations: &Value) -> Option<&'static str> {
    let has = |wanted: &&str| is_hook_for(annotations, wanted);
    NEVER_RUN.into_iter().find(has).filter(|_| !ROLLOUT.iter().any(has))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_hooks_of_an_install_or_upgrade_are_applied() {
        for (events, expected) in [
            ("pre-delete", Some("pre-delete")),
            (" Post-Delete , test", Some("post-delete")),
            ("test-success", Some("test-success")),
            ("post-rollback", Some("post-rollback")),
            ("post-install,post-upgrade,post-rollback", None),
            ("pre-delete, pre-install", None),
            ("crd-install", None),
        ] {
            assert_eq!(unwanted_hook(&json!({"helm.sh/hook": events})), expected, "{events}");
        }
    }
}
