//! The entries of the two webhook configurations.

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Value, json};

use super::Route;
use crate::util::json::Json;

/// Names both configurations, and the Service.
pub const NAME: &str = "mainstay";

/// How the API server reaches the webhook.
#[derive(Clone)]
pub enum Target {
    Url(http::Uri),
    /// The Service `mainstay`, in this namespace and at this port.
    Service(String, u16),
}

impl Target {
    /// The name that the API server expects in the certificate.
    pub fn host(&self) -> String {
        match self {
            Self::Url(url) => url.host().unwrap_or_default().trim_matches(['[', ']']).into(),
            Self::Service(namespace, _) => format!("{NAME}.{namespace}.svc"),
        }
    }

    fn client_config(&self, path: &str) -> Value {
        match self {
            Self::Url(url) => json!({"url": format!("{}{path}", url.to_string().trim_end_matches('/'))}),
            Self::Service(namespace, port) => {
                json!({"service": {"namespace": namespace, "name": NAME, "port": port, "path": path}})
            }
        }
    }
}

pub fn rule(operation: &str, group: &str, resources: &[&str]) -> Value {
    json!({"operations": [operation], "apiGroups": [group], "apiVersions": ["*"], "resources": resources, "scope": "*"})
}

pub fn namespaces(operator: &str, names: &[&str]) -> Value {
    json!({"matchExpressions": [{"key": "kubernetes.io/metadata.name", "operator": operator, "values": names}]})
}

/// Every default is spelt out, so that a stored configuration that is right compares equal.
/// A hook fails open unless it says otherwise.
pub fn entry(
    Route { path, mutating, .. }: Route,
    particular: &Value,
    target: &Target,
    ca_bundle: &str,
) -> Value {
    let mut entry = json!({
        "admissionReviewVersions": ["v1"],
        "clientConfig": target.client_config(path),
        "failurePolicy": "Ignore",
        "matchPolicy": "Equivalent",
        "namespaceSelector": {},
        "objectSelector": {},
        "sideEffects": if mutating { "NoneOnDryRun" } else { "None" },
        "timeoutSeconds": 5,
    });
    if mutating {
        entry.set(&["reinvocationPolicy"], "IfNeeded".into());
    }
    if !ca_bundle.is_empty() {
        entry.set(&["clientConfig", "caBundle"], BASE64_STANDARD.encode(ca_bundle).into());
    }
    json_patch::merge(&mut entry, particular);
    // Until an injector supplies the bundle, no call can succeed.
    if ca_bundle.is_empty() {
        entry.set(&["failurePolicy"], "Ignore".into());
    }
    entry
}

/// The CA certificates that a stored configuration trusts.
pub fn stored_bundle(configuration: &Value) -> String {
    let bundle = BASE64_STANDARD.decode(configuration["webhooks"][0]["clientConfig"]["caBundle"].text());
    String::from_utf8(bundle.unwrap_or_default()).unwrap_or_default()
}
