//! Rewrites a manifest into the form that server-side apply can hold without a fight.

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::Value;

use crate::{
    api::{
        EXTENDED_ANNOTATION, RELEASE_LABEL,
        object_id::{ADMISSION, API_SERVICE, CRD, GroupKind, RBAC, SECRET, SERVICE_ACCOUNT},
    },
    util::json::Json,
};

/// Lists the pull Secrets that a ServiceAccount's manifest states, to tell them from added ones.
pub const PULL_SECRETS_ANNOTATION: &str = "mainstay.dev/image-pull-secrets";

/// What `kubectl get -o yaml` leaves in a file, and only the server may set.
const SERVER_METADATA: [&str; 8] = [
    "creationTimestamp",
    "deletionGracePeriodSeconds",
    "deletionTimestamp",
    "generation",
    "managedFields",
    "resourceVersion",
    "selfLink",
    "uid",
];

/// Removes what the server and `kubectl apply` record about an object.
pub fn remove_bookkeeping(object: &mut Value) {
    object.remove_at("", "status");
    for key in SERVER_METADATA {
        object.remove_at("/metadata", key);
    }
    object.remove_at("/metadata/annotations", "kubectl.kubernetes.io/last-applied-configuration");
}

pub fn normalize(kind: GroupKind, object: &mut Value) {
    remove_bookkeeping(object);
    object.remove_at("/metadata/labels", RELEASE_LABEL);
    object.remove_at("/metadata/annotations", EXTENDED_ANNOTATION);
    // library-go's `key-` asks for a key's removal; omitting the key does that here.
    for pointer in ["/metadata/labels", "/metadata/annotations"] {
        if let Some(Value::Object(map)) = object.pointer_mut(pointer) {
            map.retain(|key, _| !key.ends_with('-'));
        }
    }
    match kind {
        SECRET => fold_string_data(object),
        SERVICE_ACCOUNT => note_pull_secrets(object),
        (RBAC, "ClusterRole") if object["aggregationRule"].is_object() => drop(object.remove_at("", "rules")),
        CRD => drop_placeholder_ca(object, "/spec/conversion/webhook/clientConfig"),
        API_SERVICE => drop_placeholder_ca(object, "/spec"),
        (ADMISSION, _) => {
            for webhook in object.items_mut("/webhooks") {
                drop_placeholder_ca(webhook, "/clientConfig");
            }
        }
        ("apps" | "batch", _) => mirror_service_account(object),
        _ => {}
    }
}

/// The server copies `stringData` into `data` without recording an owner, so a dropped key would stay.
fn fold_string_data(secret: &mut Value) {
    if let Some(Value::Object(entries)) = secret.remove_at("", "stringData") {
        for (key, value) in entries {
            secret.set(&["data", &key], BASE64_STANDARD.encode(value.text()).into());
        }
    }
}

fn note_pull_secrets(account: &mut Value) {
    let names: Vec<&str> =
        account["imagePullSecrets"].items().iter().map(|item| item["name"].text()).collect();
    if !names.is_empty() {
        let names = names.join(",");
        account.set(&["metadata", "annotations", PULL_SECRETS_ANNOTATION], names.into());
    }
}

/// A blank `caBundle`, such as `Cg==`, marks the place where an injector writes.
fn drop_placeholder_ca(object: &mut Value, pointer: &str) {
    let bundle = object.pointer(pointer).and_then(|parent| parent["caBundle"].as_str());
    if bundle
        .and_then(|text| BASE64_STANDARD.decode(text).ok())
        .is_some_and(|pem| pem.trim_ascii().is_empty())
    {
        object.remove_at(pointer, "caBundle");
    }
}

/// The server keeps a deprecated copy of `serviceAccountName` and restores the name from it.
/// Owning both lets a later release drop the account.
fn mirror_service_account(workload: &mut Value) {
    for pointer in ["/spec/template/spec", "/spec/jobTemplate/spec/template/spec"] {
        if let Some(pod) = workload.pointer_mut(pointer)
            && let Some(name) = pod.get("serviceAccountName").or(pod.get("serviceAccount")).cloned()
        {
            pod.set(&["serviceAccount"], name.clone());
            pod.set(&["serviceAccountName"], name);
        }
    }
}
