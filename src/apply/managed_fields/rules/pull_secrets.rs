//! A ServiceAccount's `imagePullSecrets` is replaced whole by an apply, yet people and registries' controllers add to it.

use serde_json::Value;

use super::Subject;
use crate::{manifest::object::PULL_SECRETS_ANNOTATION, util::json::Json};

/// Keeps every entry that no release put there.
pub fn keep_added(desired: &mut Value, Subject { live, .. }: &Subject) {
    let released = live["metadata"]["annotations"][PULL_SECRETS_ANNOTATION].text();
    let mut secrets = desired["imagePullSecrets"].items().to_vec();
    if secrets.is_empty() && released.is_empty() {
        return;
    }
    for secret in live["imagePullSecrets"].items() {
        if !secrets.contains(secret) && !released.split(',').any(|name| secret["name"] == name) {
            secrets.push(secret.clone());
        }
    }
    desired.set(&["imagePullSecrets"], secrets.into());
}
